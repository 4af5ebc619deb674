"""Finds a backward that is cleared unused before step after step. Sets of leaves are bit masks."""

from __future__ import annotations

from collections.abc import Hashable

from gradguard.gradients.arrival import STEPS_AFTER_A_DISCARD
from gradguard.gradients.records import ALWAYS, LedgerEntry, SilentHazard

_KEPT_BACKWARDS = 256


class _Fill:
    """A backward that nothing has used so far."""

    __slots__ = ("backward", "clear", "held", "left", "others")

    def __init__(self, backward: LedgerEntry, held: int, others: int) -> None:
        self.backward = backward
        self.held = held  # its leaves that an optimizer holds
        self.left = held  # those of them that are not cleared yet
        self.others = others  # an input's gradient can be read even after the clear
        self.clear: LedgerEntry | None = None  # the one that took the last of them


class DiscardFinder:
    def __init__(self) -> None:
        self._fills: list[_Fill] = []
        # By optimizer, then by the sites of the backward and the clear: steps in a row.
        self._streaks: dict[Hashable, dict[Hashable, int]] = {}

    def backward(self, entry: LedgerEntry, held: int, others: int) -> None:
        if held:
            self._fills = [*self._fills[-_KEPT_BACKWARDS:], _Fill(entry, held, others)]

    def read(self, leaves: int) -> None:
        """A clip is no read."""
        self._fills = [fill for fill in self._fills if not (fill.left | fill.others) & leaves]

    def clear(self, entry: LedgerEntry, leaves: int) -> None:
        for fill in self._fills:
            if fill.left and not fill.left & ~leaves:
                fill.clear = entry
            fill.left &= ~leaves

    def step(self, entry: LedgerEntry, optimizer: Hashable, leaves: int) -> list[SilentHazard]:
        """`leaves` are those that have a gradient. A step with none is another rule's."""
        if not leaves:
            self._fills = []
        lost: dict[Hashable, tuple[LedgerEntry, LedgerEntry]] = {
            (fill.backward.site, fill.clear.site): (fill.backward, fill.clear)
            for fill in self._fills
            if fill.clear and fill.held & leaves
        }
        self._fills = [f for f in self._fills if not (f.held if f.clear else f.left) & leaves]
        before = self._streaks.get(optimizer, {})
        self._streaks[optimizer] = streaks = {key: before.get(key, 0) + 1 for key in lost}
        return [
            SilentHazard("discarded-gradient", ALWAYS, clear, backward=backward, step=entry)
            for key, (backward, clear) in lost.items()
            if streaks[key] == STEPS_AFTER_A_DISCARD
        ]
