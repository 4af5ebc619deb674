"""A saved tensor is changed where the version counter does not see it.

In its hazard, `blame` is the write. It has `save`, and may have `backward`, and the variant
"checkpoint" (the write is inside one), "recomputed" (it comes after one), "collective", "library"
or "ddp". In "gradient", `save` is an addition that shares a gradient.
"""

from __future__ import annotations

from gradguard.hazards import Event, Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording import broadcast
from gradguard.rules.wording.needs import why_saved
from gradguard.rules.wording.phrases import code, mention, saved_value, the_backward
from gradguard.rules.wording.story import blamed, needing, saving, story_event

_SILENT = "torch cannot see this write, so the gradient is silently wrong"
_WHERE = {"checkpoint": "inside a checkpoint ", "recomputed": "because of a checkpoint "}
_NOT_COUNTED = {
    "": "a write through `.data` or a NumPy array is not counted",
    "library": "this call writes through `.data`, and such a write is not counted",
    "checkpoint": "inside a non-reentrant checkpoint it does not compare the counts",
    "recomputed": "a checkpoint redoes its forward pass in backward, and checks only its arguments",
    "collective": "a collective such as `all_reduce` writes its result without being counted",
}


def _word(hazard: Hazard) -> Wording:
    value = saved_value(hazard)
    if hazard.variant == "ddp":
        return Wording(
            f"{broadcast.message(hazard)}; {_SILENT}",
            broadcast.story(hazard, "silently uses the new value in place of the old"),
            f"{broadcast.CAUSE} Since 2.12, torch does not count this write. {broadcast.CURES}",
        )
    if hazard.variant == "gradient" and hazard.save:
        return _of_shared_gradient(hazard, hazard.save.event)
    return Wording(
        f"{code(hazard.blame)} changes {value}, which {the_backward(hazard)} still needs; "
        + _WHERE.get(hazard.variant, "")
        + _SILENT,
        [
            saving(hazard),
            blamed("write", hazard, "changed here, unseen by torch", f"changes {value} unseen"),
            needing(hazard, "silently uses the new value in place of the old"),
        ],
        f"{why_saved(hazard.save)} Torch counts the writes to a tensor to catch such changes, but "
        f"{_NOT_COUNTED.get(hazard.variant, _NOT_COUNTED[''])}. Nothing is raised, and the "
        "gradient is computed from values that the forward pass never saw.",
    )


def _of_shared_gradient(hazard: Hazard, addition: Event) -> Wording:
    value, phrase = saved_value(hazard), "hands one gradient tensor to both of its terms"
    return Wording(
        f"{code(hazard.blame)} changes {value}, which {mention(addition, hazard, '')} also hands "
        f"to its other term; {_SILENT}",
        [
            story_event("saved", addition, f"in backward, this {phrase}", phrase),
            blamed("write", hazard, "changed here, unseen by torch", f"changes {value} unseen"),
            needing(hazard, "silently gives the other term the changed gradient"),
        ],
        "The gradient that a custom `backward` gets is not its own: an addition passes the same "
        "tensor to both terms. Torch does not check for writes to it, so write to a `clone()`.",
    )


RULE = Rule(
    "untracked-write",
    "A saved tensor is changed where torch cannot see it, so the gradient is silently wrong.",
    _word,
    "Move the write after the backward (or before the forward pass), or let the forward pass "
    "use a `clone()`. Swapping `.data` for `torch.no_grad()` does not mend it, but makes torch "
    "raise an error instead of training on a wrong gradient.",
)
