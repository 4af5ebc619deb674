"""An optimizer's step overwrites weights that a later backward needs.

In its hazard, `blame` is the step. It has `save` and `backward`, and may have `earlier_backward`
and the variant "fused" or "checkpoint".
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.needs import why_saved
from gradguard.rules.wording.phrases import code, tensor, the_backward
from gradguard.rules.wording.story import blamed, in_order, needing, saving, story_event


def _word(hazard: Hazard) -> Wording:
    weights = tensor(hazard, "weights")
    which = f"{weights}, which" if hazard.tensor else "weights that"
    message = f"{code(hazard.blame)} overwrites {which} {the_backward(hazard)} still needs"
    if hazard.variant == "fused":
        message += "; a fused optimizer hides this from torch, so the gradient is silently wrong"
        outcome = "silently uses the new value in place of the old"
        ending = (
            "A fused optimizer does not tell torch of the write, so nothing is raised: "
            "backward mixes the new weights with the old activations."
        )
    elif hazard.variant == "checkpoint":
        message += "; a checkpoint hides this from torch, so the gradient is silently wrong"
        outcome = "silently uses the new value in place of the old"
        ending = "A checkpoint redoes the forward pass with the new weights, and raises nothing."
    else:
        outcome = "needs the old value, so torch raises an error"
        ending = "Torch notices at backward, and raises an error."
    earlier = story_event(
        "earlier-backward",
        hazard.earlier_backward,
        "the step applies this backward's gradients",
        "computes the gradients for the step",
    )
    return Wording(
        message,
        [
            *in_order(saving(hazard), earlier),
            blamed("step", hazard, "overwritten by this step", f"overwrites {weights} in place"),
            needing(hazard, outcome),
        ],
        f"{why_saved(hazard.save)} An optimizer's step overwrites weights in place, so the "
        f"values that the forward pass used are gone. {ending}",
    )


RULE = Rule(
    "step-before-backward",
    "`optimizer.step()` overwrites weights that a later backward still needs.",
    _word,
    "To train both losses against the old weights, limit the later backward to its own "
    "parameters with `inputs=` and, if that is not enough, move the step after it. To train "
    "against the new weights, redo the forward pass after the step. Moving the step without "
    "`inputs=` stops the error, but adds the second loss to the first optimizer's gradients.",
)
