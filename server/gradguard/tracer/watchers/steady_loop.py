"""Recognises a training loop that repeats itself with no finding.

Comparing every gradient at every event would slow a small model by a third. So `GradientSync`
skips events while each follows the same few others as it did in several earlier iterations. At the
first event out of order, and now and then besides, it catches up by replaying the latest events.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable

from gradguard.tracer.clock import TracedEvent

_CONTEXT = 6  # events
_REQUIRED_REPEATS = 8
_REPLAYED = 16
_MOST_SKIPPED = 1000
_MOST_PATTERNS = 4096

LedgerCall = tuple[Callable[..., object], tuple[object, ...]]


class EventPattern:
    """An event in its context, and what it has always meant to the ledger."""

    __slots__ = ("call", "context", "following", "optimizers", "repeats")

    def __init__(self, context: tuple[Hashable, ...] = ()) -> None:
        self.context = context  # the keys of the latest events, ending with its own
        self.following: dict[Hashable, EventPattern] = {}  # by the next event's key
        self.call: LedgerCall | None = None
        self.optimizers: tuple[Hashable, ...] = ()
        self.repeats = 0

    def confirm(self, call: LedgerCall) -> None:
        self.repeats = self.repeats + 1 if call == self.call else 0
        self.call = call


class SteadyLoopDetector:
    def __init__(self, replay: Callable[[list[tuple[LedgerCall, TracedEvent]]], object]) -> None:
        self.is_skipping = False
        self.is_suspended = False  # every event is skipped, and none replayed
        self.pattern = EventPattern()  # that of the latest event
        self._replay = replay
        self._patterns: dict[Hashable, EventPattern] = {}  # by context
        self._streak = 0
        self._recent: deque[tuple[EventPattern, TracedEvent]] = deque(maxlen=_REPLAYED)

    def can_skip(self, key: Hashable, event: TracedEvent) -> bool:
        """Whether this event may be skipped. If not, the skipped ones have been replayed."""
        if self.is_suspended:
            return True
        pattern = self.pattern.following.get(key) or self._pattern_after(key)
        if pattern.repeats >= _REQUIRED_REPEATS and self._streak < _MOST_SKIPPED:
            self._streak += 1
            self.is_skipping = self._streak > _REPLAYED
        else:
            self.stop_skipping()
        self.pattern = pattern
        self._recent.append((pattern, event))
        return self.is_skipping

    def stop_skipping(self) -> None:
        self._streak = 0
        if self.is_skipping:
            self.is_skipping = False
            self._replay([(pattern.call, event) for pattern, event in self._recent if pattern.call])

    def reset_pattern(self) -> None:
        """The latest event came with a hazard, or with something done by hand."""
        self.stop_skipping()
        self.pattern.repeats = -1

    def forget(self) -> None:
        self.stop_skipping()
        for pattern in (self.pattern, *self._patterns.values()):
            pattern.following.clear()
        self._patterns.clear()

    def _pattern_after(self, key: Hashable) -> EventPattern:
        context = (*self.pattern.context, key)[-_CONTEXT:]
        if context not in self._patterns:
            if len(self._patterns) >= _MOST_PATTERNS:
                self.forget()
            self._patterns[context] = EventPattern(context)
        self.pattern.following[key] = pattern = self._patterns[context]
        return pattern
