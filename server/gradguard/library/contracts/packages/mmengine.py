from gradguard.library.contracts.clauses import Backward, Call, Object, Step

_WRAPPER = {
    "update_params": Call(
        "loss", (Backward("loss"), Step("optimizer", clears=True, every="_count"))
    ),
    "backward": Call("loss", (Backward("loss"),)),
}

RELEASE = "mmengine 0.10"
CONTRACTS = {
    "OptimWrapper": Call(
        "optimizer accumulative_counts",
        returns=Object(
            {"optimizer": "optimizer", "_count": "accumulative_counts"}, _WRAPPER, wraps="optimizer"
        ),
    ),
}
