"""An operation's gradient is NaN or infinite.

In its hazard, `blame` is the forward operation, `values` says what it gave for which value, and it
has `backward`. The variant is a key of `_CAUSES`.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Wording
from gradguard.rules.wording.phrases import code, mention
from gradguard.rules.wording.story import blamed, story_event

_CAUSES = {
    "masked": "A later `where` or mask drops this value, but its gradient of 0 still passes "
    "through the operation, and 0 times infinity is NaN. Mask the input, not only the result.",
    "root": "The slope of a root, and so of a norm or a distance that is written with one, is "
    "infinite at 0, and a negative number has no root. Add a small number under the root.",
    "pole": "A logarithm or a division has an infinite slope at 0. Clamp the input, or use a "
    "stable form such as `log_softmax`.",
    "edge": "The slope is infinite at -1 and 1, and rounding can go past them. Clamp the input "
    "to just inside that range.",
    "forward": "The forward had a value that was not finite already, and this is the first "
    "operation that kept one. Look at what makes its input, and at the data.",
    "": "The operation has no finite derivative at this value, or the result overflows its dtype.",
}


def word(hazard: Hazard) -> Wording:
    backward = mention(hazard.backward, hazard, "the backward")
    values = f": {hazard.values}" if hazard.values else ""
    return Wording(
        f"{code(hazard.blame)} is where the gradient of {backward} stops being finite{values}",
        [
            blamed("origin", hazard, "its gradient is not finite", "has no finite gradient"),
            story_event(
                "backward", hazard.backward, "it spreads from there", "spreads that to the leaves"
            ),
        ],
        _CAUSES[hazard.variant],
    )
