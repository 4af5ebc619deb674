"""One optimizer's step applies gradients left by another optimizer's loss.

In its hazard, `blame` is the step. `backward` is the other optimizer's, and `earlier_backward` its
own.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, gradients, tensor, the_backward
from gradguard.rules.wording.story import blamed, in_order, story_event


def _word(hazard: Hazard) -> Wording:
    left = f"the gradient that {the_backward(hazard)} left in {tensor(hazard, 'its parameters')}"
    return Wording(
        f"{code(hazard.blame)} also applies {left}, though that loss belongs to another optimizer",
        [
            *in_order(
                story_event(
                    "backward",
                    hazard.backward,
                    "another optimizer's loss leaves gradients here",
                    f"is for another optimizer, but also adds to {gradients(hazard)}",
                ),
                story_event(
                    "earlier-backward",
                    hazard.earlier_backward,
                    "the step's own loss adds its gradients here",
                    "adds the gradients that are meant for the step",
                ),
            ),
            blamed("step", hazard, "both are applied here", "applies the sum of both"),
        ],
        "`backward()` adds a gradient to every parameter that helped to compute the loss, "
        "whichever optimizer holds it. Unless that is cleared, the step trains the network on "
        "the other loss as well: a discriminator, say, learns to help the generator. Torch "
        "raises no error.",
    )


RULE = Rule(
    "gradient-leak",
    "One optimizer's step also applies gradients left by the loss of another optimizer.",
    _word,
    "Call this optimizer's `zero_grad()` after the other backward and before its own, or limit "
    "the other backward to its own parameters with `inputs=`. If both losses are meant to train "
    "these parameters, ignore the finding on this line.",
    severity="warning",
)
