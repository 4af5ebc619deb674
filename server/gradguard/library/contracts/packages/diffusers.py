from gradguard.library.contracts.clauses import Call, Fresh, Network, Object, Overwrite, Record

_NOISED = Call("sample noise", returns=Fresh("sample noise"))
_DENOISED = Fresh("model_output sample")
_SCHEDULER = {
    "add_noise": Call("original_samples noise", returns=Fresh("original_samples noise")),
    "get_velocity": _NOISED,
    "scale_noise": _NOISED._replace(parameters="sample timestep noise"),
    "step": Call(
        "model_output timestep sample",
        returns=Object({"prev_sample": _DENOISED, "pred_original_sample": _DENOISED}, {}),
    ),
}
_AVERAGE = {
    "store": Call(),
    "step": Call(),
    "copy_to": Call("parameters", (Overwrite("parameters", through_data=True),)),
    "restore": Call("parameters", (Overwrite("parameters", through_data=True, restores=True),)),
}

RELEASE = "diffusers 0.43"
CONTRACTS = {
    r"(?!Base)\w+Output": Record(),
    "EMAModel": Call(returns=Object({}, _AVERAGE)),
    r"\w+Scheduler": Call(returns=Object({}, _SCHEDULER)),
    r"Autoencoder\w+": Network("x", saves_to_train="x", tensors="sample", methods="encode decode"),
    r"UNet\w+Model|\w*Transformer\dDModel": Network(
        "sample timestep encoder_hidden_states",
        saves_to_train="sample hidden_states encoder_hidden_states",
        tensors="sample",
    ),
}
