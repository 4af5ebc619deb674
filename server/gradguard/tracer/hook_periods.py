"""Notes when saved-tensor hooks are on, for older torch, whose nodes do not show it."""

from __future__ import annotations

from collections import deque
from typing import Any

from gradguard.tracer.clock import Clock
from gradguard.tracer.origins import origin_of
from gradguard.tracer.patches import Patches
from gradguard.tracer.tensors import C

# Older torch cannot show a saved tensor without unpacking it, which runs the user's hooks.
CAN_PEEK = hasattr(C._autograd.SavedTensor, "data")
_KEPT_PERIODS = 1024

_ended: deque[range] = deque(maxlen=_KEPT_PERIODS)  # of ticks
_starts: list[int] = []


def watch_for_hooks(clock: Clock, patches: Patches) -> None:
    def begin(*_: object) -> None:
        _starts.append(clock.now + 1)

    def end() -> None:
        if _starts:
            _ended.append(range(_starts.pop(), clock.now + 1))

    if not CAN_PEEK:
        patches.observe(C._autograd, "_push_saved_tensors_default_hooks", begin)
        patches.observe(C._autograd, "_pop_saved_tensors_default_hooks", end)
        patches.on_undo(_ended.clear)
        patches.on_undo(_starts.clear)


def may_hold(node: Any) -> bool:
    """Whether hooks may have been on when the node was made."""
    periods, starts = list(_ended), _starts[:1]
    if (origin := origin_of(node)) is None:
        return bool(periods or starts)
    if len(periods) == _KEPT_PERIODS and origin.tick < periods[0].stop:
        return True
    return any(origin.tick in each for each in periods) or any(origin.tick >= s for s in starts)
