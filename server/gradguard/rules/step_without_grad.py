"""A step has no gradient to apply.

In its hazard, `blame` is the step. It has `clear`, and the `backward` whose gradient was thrown
away.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, gradients, mention
from gradguard.rules.wording.story import blamed, stands_before, story_event


def _word(hazard: Hazard) -> Wording:
    clear = mention(hazard.clear, hazard, "`zero_grad()`")
    backward = mention(hazard.backward, hazard, "the backward")
    if hazard.backward and stands_before(hazard.blame, hazard.backward):
        cause = f"it runs before {backward}, and {clear} clears that gradient before the next step"
    else:
        cause = f"{clear} clears what {backward} computed before any step uses it"
    return Wording(
        f"{code(hazard.blame)} has no gradient to apply: {cause}",
        [
            story_event(
                "backward",
                hazard.backward,
                "the gradients are computed here",
                f"computes {gradients(hazard)}",
            ),
            story_event(
                "clear", hazard.clear, "thrown away here, unused", "throws that away, unused"
            ),
            blamed("step", hazard, "nothing is left to apply", "finds no gradient to apply"),
        ],
        "`backward()` puts gradients into each parameter's `.grad`, `step()` applies what it "
        "finds there, and `zero_grad()` empties it. A step that finds nothing raises no error: "
        "the loop runs, and the model learns nothing from the loss.",
    )


RULE = Rule(
    "step-without-grad",
    "A step has no gradient to apply, so the model silently does not learn.",
    _word,
    "Keep the order `zero_grad()`, `backward()`, `step()`. Clearing right after the step works "
    "as well; clearing between the backward and the step never does.",
)
