"""What the ledger is told, what it keeps, and what it reports."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import NamedTuple, Protocol

NEVER, ALWAYS = 0, 1
BY_HAND = "by-hand"
ASSUMED_OF_STEPS_BY_HAND = "the growing sum is not meant as momentum"
# A clip to this norm, or a larger one, is there to measure the gradients.
NORM_THAT_ONLY_MEASURES = 1e6


class Conditions(Protocol):
    def both(self, a: int, b: int) -> int: ...
    def either(self, a: int, b: int) -> int: ...
    def negate(self, a: int) -> int: ...


class Certainty:
    """The conditions of a real run."""

    def both(self, a: int, b: int) -> int:
        return a & b

    def either(self, a: int, b: int) -> int:
        return a | b

    def negate(self, a: int) -> int:
        return 1 - a


class LedgerEntry:
    """A backward, clear, clip or step. `site` is equal each time that the same code runs."""

    __slots__ = (
        "appliers",
        "event",
        "is_ordered",
        "optimizer",
        "reach",
        "scaled",
        "site",
        "time",
        "when",
    )

    def __init__(self, event: object, site: Hashable, when: int = ALWAYS) -> None:
        self.event = event  # the caller's own record, handed back in a hazard
        self.site = site
        self.when = when
        self.time = 0
        self.optimizer: Hashable | None = None  # of a backward: the one that it belongs to
        self.appliers: tuple[Hashable, ...] = ()  # and those whose steps applied its gradient
        self.reach: Collection[Hashable] = ()
        self.is_ordered = False  # `reach` starts with the parameters nearest to the loss
        self.scaled = False


class SilentHazard(NamedTuple):
    """A hazard that torch never reports. Its entries become the events of a `hazards.Hazard`."""

    rule: str
    when: int
    blame: LedgerEntry
    parameter: Hashable | None = None
    variant: str = ""
    backward: LedgerEntry | None = None
    earlier_backward: LedgerEntry | None = None
    step: LedgerEntry | None = None
    earlier_step: LedgerEntry | None = None
    clear: LedgerEntry | None = None
    again: int = NEVER  # the condition under which the blamed line ran the next time

    def other_entries(self) -> dict[str, LedgerEntry]:
        """All but `blame`, by the name of their field, which is the same in `Hazard`."""
        fields = self._asdict().items()
        return {k: v for k, v in fields if isinstance(v, LedgerEntry) and k != "blame"}


class GradientState(NamedTuple):
    """What has happened to one gradient."""

    fills: tuple[LedgerEntry, ...] = ()  # the backwards since the last clear
    steps: tuple[LedgerEntry, ...] = ()  # each optimizer's last step since then
    clear: LedgerEntry | None = None
    wiped: LedgerEntry | None = None  # a backward whose gradient that clear threw away unused
    renewed: bool = False  # cleared since a step
    clip: LedgerEntry | None = None  # the last clip since the last step
    scaled: bool = False
    known: bool = True


# Each state with the condition under which it holds.
GradientStates = tuple[tuple[GradientState, int], ...]

Possibility = tuple[Hashable, GradientState, int]  # a parameter, a state, and when it holds
