from gradguard.library.contracts.clauses import (
    Backward,
    Block,
    BuildsLayer,
    Call,
    Copy,
    Layer,
    Network,
    Object,
    Overwrite,
    Runs,
    Several,
    Step,
)

_RELU = Layer(
    "ReLU", chosen_by="act_layer", only_if="apply_act", options="inplace=inplace", is_in_place=True
)
_SCALES = Call(
    "loss optimizer clip_grad clip_mode parameters create_graph need_update",
    (Backward("loss"), Step("optimizer", only_if="need_update")),
)
_MIXES = Call("x", (Overwrite("x"),), Several(("x", None)))
_AVERAGES = Call(does=(Overwrite("module"),))

RELEASE = "timm 1.0"
CONTRACTS = {
    "Mlp": Block(
        "in_features hidden_features out_features act_layer",
        {"fc1": Layer("Linear"), "act": Layer("GELU", "act_layer"), "fc2": Layer("Linear")},
    ),
    "ConvNormAct|ConvBnAct": Block(
        "",
        {"conv": Layer("Conv2d"), "bn": Layer("BatchNorm2d"), "act": _RELU},
        unless="aa_layer norm_layer apply_norm",
    ),
    "BatchNormAct2d": Block("", {"bn": Layer("BatchNorm2d"), "act": _RELU}),
    "DropPath": Block("drop_prob", {"drop": Layer("Dropout", options="p=drop_prob")}),
    "create_act_layer": BuildsLayer("name inplace", Layer(None, "name", options="inplace=inplace")),
    "get_act_layer": BuildsLayer("name", Layer("ReLU", "name"), returns="class"),
    "create_model|GluMlp|SwiGLU|ConvMlp|PatchEmbed|LayerNorm(2d)?|SqueezeExcite|Block": Network(
        "x", saves_to_train="x", methods="forward_features"
    ),
    "Mixup": Call(returns=Object({}, {"__call__": _MIXES})),
    "NativeScaler": Call(returns=Object({}, {"__call__": _SCALES})),
    "ModelEmaV[23]": Call(
        "model",
        returns=Object(
            {"module": Copy("model")},
            {"forward": Call(returns=Runs("module")), "update": _AVERAGES, "set": _AVERAGES},
        ),
    ),
}
