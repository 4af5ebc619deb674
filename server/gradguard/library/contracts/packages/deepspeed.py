from gradguard.library.contracts.clauses import (
    Backward,
    Call,
    Object,
    Optimise,
    Runs,
    Setting,
    Several,
    Step,
)

_ENGINE = Object(
    {
        "module": "model",
        "optimizer": "optimizer",
        "_count": Setting("config", "gradient_accumulation_steps"),
    },
    {
        "forward": Call(returns=Runs("module")),
        "backward": Call("loss", (Backward("loss"),)),
        "step": Call(does=(Step("optimizer", clears=True, every="_count"),)),
    },
    wraps="module",
)

RELEASE = "DeepSpeed 0.20"
CONTRACTS = {
    "initialize": Call(
        "args model optimizer model_parameters",
        (Optimise("optimizer", "model_parameters model"),),
        Several((_ENGINE, "optimizer", None, None)),
    ),
}
