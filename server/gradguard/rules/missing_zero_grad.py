"""A step applies gradients that an earlier step already applied.

In its hazard, `blame` is the step. It has `backward` and `earlier_step`, and may have the variant
"by-hand".
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, mention, tensor
from gradguard.rules.wording.story import blamed, story_event


def _word(hazard: Hazard) -> Wording:
    earlier = hazard.earlier_step
    if earlier and earlier.span != hazard.blame.span:
        first = mention(earlier, hazard, "")
    else:
        first = "an earlier step"
    whose = f" of {tensor(hazard, '')}" if hazard.tensor else ""
    return Wording(
        f"{code(hazard.blame)} applies gradients{whose} that {first} already applied: nothing "
        f"clears them before {mention(hazard.backward, hazard, 'the next backward')} adds more",
        [
            story_event(
                "earlier-step",
                earlier,
                "this step applies the gradients, and leaves them in place",
                "applies the gradients, and leaves them in place",
            ),
            story_event(
                "backward",
                hazard.backward,
                "this adds new gradients to the old ones",
                "adds new gradients to the old ones",
            ),
            blamed(
                "step",
                hazard,
                "the old gradients are applied again",
                "applies the sum, old gradients included",
            ),
        ],
        "`backward()` adds to each parameter's `.grad`, and `step()` does not empty it. Without "
        "`zero_grad()`, each step applies the sum of all gradients so far. Torch raises no error.",
    )


RULE = Rule(
    "missing-zero-grad",
    "A step applies gradients that an earlier step already applied.",
    _word,
    "Call the optimizer's `zero_grad()` once for each step: before the backward, or right after "
    "the step. If you accumulate gradients over several batches, put it right after the step.",
)
