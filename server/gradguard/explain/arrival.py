"""Torch's errors about gradients that cannot arrive: a cut graph, a lost parameter, a NaN."""

from __future__ import annotations

import re

from gradguard.explain.reading import RUN_IT, Reading

NAN = r"Function '([\w:]+)' returned nan values in its \d+\w\w output"
_CUT, _LOST = ("severed-graph",), ("untrained-parameter",)

ARRIVAL_READINGS: tuple[tuple[str, Reading], ...] = (
    (
        r"differentiated (?:Tensor|Variable)s?(?: at index \d+)? appears to not have been used"
        r"|differentiated input is unreachable",
        Reading(
            "The output does not depend on a tensor whose gradient was asked for",
            "`autograd.grad` follows the recorded operations from the output, and found no way to "
            "one of its inputs.",
            clues=(
                "A slice, a reshape or a `.to(...)` that is made after the forward is a new "
                "tensor, which the output never used.",
            ),
            advice=(
                RUN_IT,
                "Ask about the very tensor that went into the forward, and look for a `detach()`, "
                "`.data` or `torch.no_grad()` on the way.",
                "`allow_unused=True` gives None for that gradient. It is right only if the tensor "
                "really takes no part.",
            ),
            rules=_CUT,
        ),
    ),
    (
        r"differentiated (?:Tensor|Variable)s?(?: at index \d+)? does not require grad",
        Reading(
            "A gradient was asked for a tensor that does not require grad",
            "Torch records operations only for tensors that require grad when they are used.",
            advice=(
                RUN_IT,
                "Call `requires_grad_()` on the input before the forward, and leave frozen "
                "parameters out of the inputs.",
            ),
            rules=_CUT,
        ),
    ),
    (
        r"Inference tensors cannot be saved for backward|Inplace update to inference tensor"
        r"|Setting requires_grad=True on inference tensor|Inference tensors do not track version",
        Reading(
            "A tensor that was made in inference mode is used in training",
            "Under `torch.inference_mode()` a tensor gets no version counter, so outside that mode "
            "it can neither be saved for backward nor be written in place.",
            clues=(
                "Often a validation, such as Lightning's sanity check, is the first to fill a "
                "cache or a table that training uses afterwards.",
            ),
            advice=(RUN_IT, "Make it under `torch.no_grad()`, or `clone()` it outside the mode."),
            rules=_CUT,
        ),
    ),
    (
        r"Expected to have finished reduction in the prior iteration",
        Reading(
            "The last backward gave some parameter no gradient",
            "`DistributedDataParallel` waits for a gradient of every parameter that requires "
            "grad. It notices a missing one only at the next forward.",
            clues=("The indices in the message count in `model.parameters()`, frozen ones apart.",),
            advice=(
                RUN_IT,
                "Look for a layer that is never called, an output that the loss leaves out, or a "
                "`detach()`. Freeze what is not meant to learn, before you wrap the model.",
                "`find_unused_parameters=True` ends the error, and that parameter still does not "
                "learn. It is right where a batch uses only some of the layers.",
            ),
            rules=_CUT,
        ),
    ),
    (
        r"optimizer got an empty parameter list",
        Reading(
            "The optimizer was given no parameter",
            "`parameters()` lists only what is registered with the module, and is a generator, "
            "which is empty once it has been read.",
            advice=(
                RUN_IT,
                "Keep layers in an `nn.ModuleList` or `nn.ModuleDict`, and tensors in an "
                "`nn.Parameter`. Make a list of the parameters if you read them twice.",
            ),
            rules=_LOST,
        ),
    ),
    (
        r"can't optimize a non-leaf (?:Tensor|Variable)",
        Reading(
            "The optimizer was given the result of an operation",
            "Gradients gather only in leaves, the tensors that no operation made.",
            advice=(
                RUN_IT,
                "Cast, move and scale the tensor before `requires_grad`, or inside "
                "`nn.Parameter(...)`.",
            ),
            rules=_LOST,
        ),
    ),
)


def read_nan(node: str) -> Reading:
    name = re.sub(r"Backward\d*$", "", node.rpartition(":")[2])
    operation = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return Reading(
        "Anomaly mode found a NaN in a gradient",
        f"The backward of `{operation}` was the first to give a NaN. The cause may be an infinity "
        "from an operation nearer to the loss, or a value that was NaN in the forward already.",
        clues=(
            "The usual causes are a root or a norm at 0, a logarithm or a division at 0, and a "
            "`where` that masks such a result: its gradient of 0 times infinity is NaN.",
            "With a `GradScaler` an overflow is expected now and then, and its step is skipped. "
            "Anomaly mode stops there all the same.",
        ),
        advice=(
            "`gradguard run --check-nan SCRIPT` names the line and the value.",
            "Add a small number to the input, or clamp or mask it. Masking the result is too late.",
        ),
        rules=("non-finite-gradient",),
    )
