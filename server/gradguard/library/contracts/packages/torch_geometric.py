from gradguard.library.contracts.clauses import (
    Call,
    Fresh,
    Network,
    Object,
    PassesMessages,
    Reduced,
    Runs,
)

_SAVE_THEIR_INPUT = "GCN|SAGE|GAT|GATv2|Graph|Transformer|Cheb|TAG|GatedGraph|RGCN"

RELEASE = "PyG 2.8"
CONTRACTS = {
    "MessagePassing": PassesMessages(),
    rf"({_SAVE_THEIR_INPUT})Conv|Linear|BatchNorm": Network("x", saves_to_train="x"),
    r"(SG|Edge|LG)Conv|APPNP|LayerNorm|GraphNorm": Network("x"),
    "GINE?Conv": Call(
        "nn", returns=Object({"nn": "nn"}, {"forward": Call("x", returns=Runs("nn", Fresh("x")))})
    ),
    r"global_(mean|add)_pool": Call("x", returns=Reduced("x", "sum")),
    "global_max_pool": Call("x", returns=Reduced("x", "max")),
    "scatter": Call("src index dim dim_size reduce", returns=Reduced("src", "sum", "reduce")),
    "softmax": Call("src", returns=Fresh("src")),
}
