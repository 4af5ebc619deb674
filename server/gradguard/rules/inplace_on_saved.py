"""A tensor that backward needs is written in place.

In its hazard, `blame` is the write. It has `save`, and may have `backward`. In the variant
"unseen" a run has missed the write, and `blame` is the save. In "ddp", `blame` is a second forward,
and `origin` may be the wrapper.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording import broadcast
from gradguard.rules.wording.needs import why_saved
from gradguard.rules.wording.phrases import code, mention, quote, saved_value, the_backward
from gradguard.rules.wording.story import blamed, needing, saving


def _word(hazard: Hazard) -> Wording:
    value = saved_value(hazard)
    if hazard.variant == "unseen":
        return Wording(
            f"{code(hazard.blame)} saves {value}, which is overwritten before "
            f"{the_backward(hazard)} needs it",
            [
                blamed("saved", hazard, "saved here, and overwritten later", f"saves {value}"),
                needing(hazard, "needs the old value, so torch raises an error"),
            ],
            f"{why_saved(hazard.save)} Look for the write between these two lines.",
        )
    if hazard.variant == "ddp":
        return Wording(
            broadcast.message(hazard),
            broadcast.story(hazard, "needs the old value, so torch raises an error"),
            f"{broadcast.CAUSE} {broadcast.RAISES} {broadcast.CURES}",
        )
    saved = f"{mention(hazard.save.event, hazard, '')} saved and " if hazard.save else ""
    inside = f", by {quote(hazard.inner_write)} inside the call" if hazard.inner_write else ""
    cause = " A layer with `inplace=True` is the usual cause." if inside else ""
    return Wording(
        f"{code(hazard.blame)} overwrites {value}, which {saved}{the_backward(hazard)} still needs",
        [
            saving(hazard),
            blamed(
                "write",
                hazard,
                f"overwritten in place here{inside}",
                f"overwrites {value} in place{inside}",
            ),
            needing(hazard, "needs the old value, so torch raises an error"),
        ],
        f"{why_saved(hazard.save)} Torch keeps the tensor itself, not a copy, so a write to it "
        "or to any slice or view of it destroys the old value. Torch notices at backward, "
        f"and raises an error.{cause}",
    )


RULE = Rule(
    "inplace-on-saved",
    "A tensor saved for backward is overwritten in place before that backward.",
    _word,
    "Make a new tensor instead of overwriting the old one (`x = x + y`, `inplace=False`), or "
    "`clone()` it first. If other code must see the write, do it after the backward. Writing "
    "through `.data` only hides the error, and the gradient comes out wrong.",
)
