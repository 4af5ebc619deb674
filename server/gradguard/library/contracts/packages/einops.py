from gradguard.library.contracts.clauses import Call, Fresh, Rearranges, Several

RELEASE = "einops 0.8"
CONTRACTS = {
    "rearrange": Rearranges("rearrange"),
    "repeat": Rearranges("repeat"),
    "reduce": Rearranges("reduce"),
    "einsum": Rearranges("einsum"),
    "unpack": Rearranges("unpack"),
    "pack": Call("tensors", returns=Several((Fresh("tensors"), None))),
    "Rearrange": Rearranges("rearrange", is_layer=True),
    "Reduce": Rearranges("reduce", is_layer=True),
}
