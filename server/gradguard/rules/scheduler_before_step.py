"""A learning-rate scheduler steps before its optimizer ever has.

In its hazard, `blame` is the scheduler's step, and `step` the optimizer's first.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, mention
from gradguard.rules.wording.story import blamed, story_event


def _word(hazard: Hazard) -> Wording:
    step = mention(hazard.step, hazard, "the optimizer's step")
    return Wording(
        f"{code(hazard.blame)} runs before {step} ever has, "
        "so the schedule's first learning rate is skipped",
        [
            blamed(
                "scheduler",
                hazard,
                "the learning rate moves on here",
                "moves on to the schedule's second learning rate",
            ),
            story_event(
                "step",
                hazard.step,
                "the first update comes only here",
                "makes the first update, with that rate",
            ),
        ],
        "A scheduler sets the first learning rate when it is made, and each `step()` moves on to "
        "the next. Stepping it first shifts the whole schedule by one. Torch only warns.",
    )


RULE = Rule(
    "scheduler-before-step",
    "The scheduler steps before the optimizer ever has, which skips the first learning rate.",
    _word,
    "Step the scheduler after the optimizer: at the end of the batch or of the epoch, whichever "
    "the schedule counts. Each rate then comes one step later than it does now.",
    severity="warning",
)
