"""A whole backward is cleared before any step applies it.

In its hazard, `blame` is the clear. It has the `backward` that is lost, and the next `step`.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Wording
from gradguard.rules.wording.phrases import code, mention
from gradguard.rules.wording.story import blamed, story_event


def word(hazard: Hazard) -> Wording:
    backward = mention(hazard.backward, hazard, "a backward")
    step = mention(hazard.step, hazard, "a step")
    return Wording(
        f"{code(hazard.blame)} clears what {backward} computed, before {step} can apply it",
        [
            story_event(
                "backward", hazard.backward, "gradients are computed here", "computes gradients"
            ),
            blamed("clear", hazard, "thrown away here, unused", "throws them away, unused"),
            story_event(
                "step", hazard.step, "only later gradients are applied", "applies only later ones"
            ),
        ],
        "Each `backward()` adds to `.grad`, and `step()` applies the sum. `zero_grad()` between "
        "them removes all that came before it, so that loss or that part of the batch trains "
        "nothing. Torch raises no error.",
    )
