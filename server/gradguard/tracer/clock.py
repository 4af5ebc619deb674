"""The order of things: a clock, and the backward passes so far."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Hashable
from typing import Protocol

from gradguard.tracer.stacks import Stack, identity

_KEPT_BACKWARDS = 1024


class TracedEvent(Protocol):
    @property
    def tick(self) -> int: ...
    @property
    def stack(self) -> Stack: ...


class SimpleEvent:
    __slots__ = ("stack", "tick")

    def __init__(self, tick: int, stack: Stack) -> None:
        self.tick = tick
        self.stack = stack


class Backward:
    """One call of `backward()` or `autograd.grad()`."""

    __slots__ = (
        "created_nodes",
        "fills",
        "frees",
        "last_tick",
        "optimizers",
        "previous_tick",
        "recomputations",
        "run_number",
        "site",
        "stack",
        "tick",
    )

    def __init__(self, tick: int, stack: Stack, frees: bool, fills: bool) -> None:
        self.tick = tick
        self.last_tick: float = math.inf  # a checkpoint makes nodes while the backward runs
        self.recomputations: list[SimpleEvent] = []  # each one's start, and its checkpoint's call
        self.stack = stack
        self.frees = frees
        self.fills = fills  # the `.grad` of its leaves, which `autograd.grad` does not
        self.site = identity(stack)
        self.run_number = 1  # how often this stack has run
        self.previous_tick = 0  # the tick of its last run
        self.optimizers: Collection[Hashable] = ()  # the optimizers cleared for it
        self.created_nodes: range | None = None  # with `create_graph`: the numbers of its new nodes


class Clock:
    def __init__(self) -> None:
        # Each new node and each backward moves the clock; all else happens at its present time.
        self.now = 0
        self.backward_count = 0
        # When DistributedDataParallel broadcast its buffers.
        self.buffer_syncs: deque[SimpleEvent] = deque(maxlen=_KEPT_BACKWARDS)
        self._recent: deque[Backward] = deque(maxlen=_KEPT_BACKWARDS)
        self._latest: dict[tuple[int, ...], Backward] = {}

    def begin_backward(self, stack: Stack, frees: bool, fills: bool) -> Backward:
        self.now += 1
        self.backward_count += 1
        backward = Backward(self.now, stack, frees, fills)
        if previous := self._latest.pop(backward.site, None):
            backward.run_number = previous.run_number + 1
            backward.previous_tick = previous.tick
        elif len(self._latest) >= _KEPT_BACKWARDS:
            self._latest.pop(next(iter(self._latest)), None)
        self._latest[backward.site] = backward
        self._recent.append(backward)
        return backward

    def backwards(self, after: int = 0, before: Backward | None = None) -> list[Backward]:
        end = before.tick if before else self.now + 1
        return [backward for backward in list(self._recent) if after < backward.tick < end]

    def previous_iteration(self, backward: Backward) -> int:
        """The tick of its last run; a loop over several optimizers is all one iteration."""
        runs = [run for run in self.backwards(before=backward) if run.site == backward.site]
        for run in reversed(runs):
            if not (run.optimizers and backward.optimizers) or {*run.optimizers} & {
                *backward.optimizers
            }:
                return run.tick
        return 0 if runs else backward.previous_tick

    def iteration(self, tick: int, backward: Backward) -> int | None:
        """Iterations are counted in runs of one backward; what follows it at once is its own."""
        runs = [run for run in self.backwards() if run.site == backward.site]
        if not runs or (tick < runs[0].tick and runs[0].run_number > 1):
            return None  # too long ago
        later = (run.run_number for run in runs if run.last_tick >= tick)
        return next(later, runs[-1].run_number + 1)
