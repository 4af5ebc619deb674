"""A leaf that requires grad, or a view of it, is written while autograd records.

In its hazard, `blame` is the write. It may have `origin`, where the leaf came to require grad, and
the variant "view".
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, tensor
from gradguard.rules.wording.story import blamed, story_event


def _word(hazard: Hazard) -> Wording:
    leaf = "a leaf tensor that requires grad"
    target = f"a view of {leaf}" if hazard.variant == "view" else leaf
    if hazard.tensor:
        name = tensor(hazard, "")
        target = (
            f"{name}, {leaf}, through a view" if hazard.variant == "view" else f"{name}, {leaf}"
        )
    return Wording(
        f"{code(hazard.blame)} overwrites {target}; torch allows that only under `torch.no_grad()`",
        [
            story_event(
                "origin",
                hazard.origin,
                "it requires grad from here on",
                "makes a leaf that requires grad",
            ),
            blamed(
                "write",
                hazard,
                "overwritten in place here",
                "overwrites it while autograd is recording, so torch raises an error",
            ),
        ],
        "A leaf is a tensor at which the graph begins: a parameter, or a tensor that was told to "
        "require grad. Backward delivers its gradient there. A recorded in-place write would turn "
        "it into the result of an operation, and the value that the gradient belongs to would be "
        "gone. So torch refuses at once.",
    )


RULE = Rule(
    "inplace-on-leaf",
    "A leaf tensor that requires grad is overwritten outside `torch.no_grad()`.",
    _word,
    "If the write updates or initialises the tensor, put it under `with torch.no_grad():`. If it "
    "is part of the computation, give the result a new name (`y = w + 1`) or write to a "
    "`clone()`. An update written as `w = w - lr * w.grad` makes `w` a non-leaf, whose `.grad` "
    "stays `None`.",
)
