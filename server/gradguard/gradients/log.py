"""A ledger that also keeps its events, for the rules that the checker judges when a root ends."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Literal, NamedTuple

from gradguard.gaps import GiveUp
from gradguard.gradients.ledger import Ledger
from gradguard.gradients.records import ALWAYS, Conditions, LedgerEntry, SilentHazard

# A read is of `.grad`. "unknown" is code out of sight, which may have done anything to them.
Kind = Literal["backward", "clear", "step", "read", "unknown"]


class Logged(NamedTuple):
    kind: Kind
    leaves: Collection[Hashable]
    when: int
    entry: LedgerEntry | None = None  # of a backward, a clear or a step
    optimizer: Hashable | None = None  # whose own clear or step it is


class LoggedLedger(Ledger):
    def __init__(
        self, report: Callable[[SilentHazard], None], conditions: Conditions, give_up: GiveUp
    ) -> None:
        super().__init__(report, conditions, give_up)
        self.log: list[Logged] = []
        self.stepped_unseen: set[Hashable] = set()

    def backward(
        self, entry: LedgerEntry, reached: dict[Hashable, int], scaled: bool = False
    ) -> None:
        self.log.append(Logged("backward", reached, entry.when, entry))
        super().backward(entry, reached, scaled)

    def clear(
        self, entry: LedgerEntry, parameters: Iterable[Hashable], optimizer: Hashable | None = None
    ) -> None:
        self.log.append(Logged("clear", leaves := [*parameters], entry.when, entry, optimizer))
        super().clear(entry, leaves, optimizer)

    def step(self, entry: LedgerEntry, optimizer: Hashable) -> None:
        self.log.append(Logged("step", self._held[optimizer], entry.when, entry, optimizer))
        super().step(entry, optimizer)

    def mark_unknown(self, parameters: Iterable[Hashable], when: int = ALWAYS) -> None:
        self.log.append(Logged("unknown", leaves := [*parameters], when))
        super().mark_unknown(leaves, when)

    def may_have_stepped(self, optimizer: Hashable) -> None:
        self.stepped_unseen.add(optimizer)
        super().may_have_stepped(optimizer)

    def read(self, parameter: Hashable, when: int) -> None:
        self.log.append(Logged("read", (parameter,), when))
