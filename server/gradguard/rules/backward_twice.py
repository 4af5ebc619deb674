"""A second backward reaches saved tensors that the first one freed.

In its hazard, `blame` is the second backward. It has `save` and `earlier_backward`.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.needs import why_saved
from gradguard.rules.wording.phrases import code, mention
from gradguard.rules.wording.story import blamed, saving, story_event


def _word(hazard: Hazard) -> Wording:
    earlier = hazard.earlier_backward
    if earlier and earlier.span == hazard.blame.span:
        first = "an earlier run of this line"
    else:
        first = mention(earlier, hazard, "an earlier backward")
    shared = mention(hazard.save.event if hazard.save else None, hazard, "the graph")
    return Wording(
        f"{code(hazard.blame)} goes back through {shared} a second time, "
        f"but {first} has already freed the values saved there",
        [
            saving(hazard),
            story_event(
                "earlier-backward",
                earlier,
                "this backward frees the saved values",
                "uses the saved values, then frees them",
            ),
            blamed(
                "backward",
                hazard,
                "needed again here",
                "needs them again, so torch raises an error",
            ),
        ],
        f"{why_saved(hazard.save)} To spare memory, a backward frees each saved value once it "
        "has used it, so a second backward through the same operation raises an error.",
    )


RULE = Rule(
    "backward-twice",
    "A second backward reaches saved tensors that the first one freed.",
    _word,
    "If both losses should train the shared part, add them and call `backward()` once, or pass "
    "`retain_graph=True` to the first backward: the gradients are the same. If one loss should "
    "not train it (a discriminator's loss and the generator), `detach()` the shared tensor for "
    "that loss.",
)
