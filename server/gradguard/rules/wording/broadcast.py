"""DistributedDataParallel's broadcast of buffers, as a check, a run and `explain` tell it."""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.wording.phrases import code, mention, saved_value, the_backward
from gradguard.rules.wording.story import StoryEvent, blamed, needing, saving, story_event

CAUSE = (
    "Before each forward pass, `DistributedDataParallel` overwrites the model's buffers, such as a "
    "`BatchNorm`'s running statistics, with those of the first process. So a second forward pass "
    "overwrites what the first saved for backward."
)
RAISES = "Before torch 2.12 that raises an error."
CURES = (
    "Pass `broadcast_buffers=False` to `DistributedDataParallel`, or join the inputs into one "
    "forward pass. For batch norms, `nn.SyncBatchNorm.convert_sync_batchnorm(model)` also cures it."
)


def message(hazard: Hazard) -> str:
    saved = f"{mention(hazard.save.event, hazard, '')} saved and " if hazard.save else ""
    return (
        f"{code(hazard.blame)} makes `DistributedDataParallel` overwrite {saved_value(hazard)}, "
        f"which {saved}{the_backward(hazard)} still needs"
    )


def story(hazard: Hazard, outcome: str) -> list[StoryEvent | None]:
    phrase = "will broadcast the buffers before each forward pass"
    return [
        story_event("origin", hazard.origin, f"this {phrase}", phrase),
        saving(hazard),
        blamed(
            "write",
            hazard,
            "the buffers are overwritten before this forward pass",
            f"first overwrites {saved_value(hazard)} with that of the first process",
        ),
        needing(hazard, outcome),
    ]
