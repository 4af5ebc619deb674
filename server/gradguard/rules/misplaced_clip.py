"""Gradients are clipped before they exist, after they were applied, or while scaled.

In its hazard, `blame` is the clip. It may have `step` and `backward`. The variant is "before-
backward", "after-step" or "scaled".
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code, mention
from gradguard.rules.wording.story import blamed, story_event


def _word(hazard: Hazard) -> Wording:
    variants = {"after-step": _after_step, "scaled": _scaled}
    return variants.get(hazard.variant, _before_backward)(hazard)


def _before_backward(hazard: Hazard) -> Wording:
    return Wording(
        f"{code(hazard.blame)} runs before {mention(hazard.backward, hazard, 'the backward')} "
        f"computes the gradients, so {mention(hazard.step, hazard, 'the step')} applies them "
        "unclipped",
        [
            blamed("clip", hazard, "there is nothing to clip yet", "finds no gradients to clip"),
            story_event(
                "backward",
                hazard.backward,
                "the gradients are computed here",
                "computes the gradients",
            ),
            story_event("step", hazard.step, "applied here, unclipped", "applies them unclipped"),
        ],
        "Clipping is not a setting: it shrinks the gradients that are in `.grad` at that moment. "
        "Before the backward there are none, so it does nothing. Torch raises no error.",
    )


def _after_step(hazard: Hazard) -> Wording:
    return Wording(
        f"{code(hazard.blame)} comes too late: {mention(hazard.step, hazard, 'the step')} has "
        "already applied the gradients unclipped",
        [
            story_event(
                "backward",
                hazard.backward,
                "the gradients are computed here",
                "computes the gradients",
            ),
            story_event(
                "step", hazard.step, "applied here, unclipped", "applies the gradients unclipped"
            ),
            blamed("clip", hazard, "clipped too late", "clips them, too late"),
        ],
        "Clipping shrinks the gradients that are in `.grad` at that moment. After the step the "
        "weights have already moved, so it protects nothing. Torch raises no error.",
    )


def _scaled(hazard: Hazard) -> Wording:
    return Wording(
        f"{code(hazard.blame)} clips gradients that are still multiplied by the loss scale of "
        f"{mention(hazard.backward, hazard, 'the backward')}; the scaler's `unscale_()` must come "
        "first",
        [
            story_event(
                "backward",
                hazard.backward,
                "scaled gradients are computed here",
                "computes gradients that are multiplied by the loss scale",
            ),
            blamed("clip", hazard, "clipped while still scaled", "clips the scaled gradients"),
            story_event(
                "step",
                hazard.step,
                "divided by the scale only here",
                "divides them by the scale, which leaves almost nothing",
            ),
        ],
        "A `GradScaler` multiplies the loss, and so every gradient, by a large number (65536 at "
        "first), and divides by it at the step. A clip in between makes the real limit that many "
        "times smaller than the one you wrote. Torch raises no error.",
    )


RULE = Rule(
    "misplaced-clip",
    "Gradients are clipped before the backward, after the step, or while still scaled.",
    _word,
    "Clip after the last `backward()` and before `step()`. With a `GradScaler`, call "
    "`scaler.unscale_(optimizer)` just before the clip.",
)
