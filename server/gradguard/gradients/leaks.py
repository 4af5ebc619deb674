"""Finds a gradient that one optimizer applies, though its loss was meant for another."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from gradguard.gradients.records import Conditions, LedgerEntry, Possibility, SilentHazard


class _Step(NamedTuple):
    entry: LedgerEntry
    possible: list[Possibility]  # the gradients that it found


class LeakFinder:
    def __init__(
        self, held: Mapping[Hashable, Collection[Hashable]], conditions: Conditions
    ) -> None:
        self._held = held  # each optimizer's parameters, which the ledger keeps up to date
        self._logic = conditions
        self._latest_steps: dict[Hashable, _Step] = {}  # by optimizer

    def at_step(self, entry: LedgerEntry, possible: list[Possibility]) -> Iterator[SilentHazard]:
        """A gradient has leaked only once the optimizer that it was meant for applies it too."""
        fills = dict.fromkeys(fill for _, state, _ in possible for fill in state.fills)
        for fill in fills:
            if entry.optimizer not in fill.appliers:
                fill.appliers += (entry.optimizer,)
        self._latest_steps[entry.optimizer] = step = _Step(entry, possible)
        others = (each for each in self._latest_steps.values() if each is not step)
        for other in others if any(len(fill.appliers) > 1 for fill in fills) else ():
            for victim, owner in ((step, other), (other, step)):
                if leak := self._leak(victim, owner) or self._leak_by_reach(victim, owner):
                    yield leak

    def forget(self, optimizer: Hashable) -> None:
        self._latest_steps.pop(optimizer, None)

    def _leak_by_reach(self, victim: _Step, owner: _Step) -> SilentHazard | None:
        """Where the clears do not tell whose loss is whose, what each backward trains does.

        A generator's loss is all that trains the generator, and reaches it through the
        discriminator, which has a loss of its own. A shared trunk lies behind the other's head.
        """
        ours, theirs = victim.entry.optimizer, owner.entry.optimizer
        meant = {fill for _, state, _ in owner.possible for fill in state.fills}
        held, held_by_owner = self._held.get(ours, ()), self._held.get(theirs, ())
        for parameter, state, when in victim.possible:
            own = [fill for fill in state.fills if not self.trains(fill, theirs)]
            leaked = [fill for fill in state.fills if fill in meant]
            if not own or state.steps or not meant or set(leaked) != meant:
                continue
            fill = leaked[-1]
            first = next((p for p in fill.reach if p in held or p in held_by_owner), None)
            trained = [p for p in held if p in own[-1].reach]
            is_on_the_way = fill.is_ordered and first in held and first not in held_by_owner
            if is_on_the_way and all(p in fill.reach for p in trained):
                fill.optimizer, own[-1].optimizer = theirs, ours
                when = self._logic.both(when, owner.entry.when)
                return SilentHazard(
                    "gradient-leak", when, victim.entry, parameter, "", fill, own[-1]
                )
        return None

    def trains(self, backward: LedgerEntry, optimizer: Hashable) -> bool:
        return any(parameter in backward.reach for parameter in self._held.get(optimizer, ()))

    def _leak(self, victim: _Step, owner: _Step) -> SilentHazard | None:
        """The victim's step applies a backward that came after a clear of the owner alone."""
        (entry, possible), rival = victim, owner.entry.optimizer
        for parameter, state, when in possible:
            own = [fill for fill in state.fills if fill.optimizer == entry.optimizer]
            if not own or len(own) == len(state.fills) or state.steps:
                continue
            for fill in state.fills:
                is_rivals = fill.optimizer == rival and rival in fill.appliers
                if not is_rivals or parameter in self._held.get(rival, ()):
                    continue
                sometimes_cleared = any(
                    other == parameter and (not s.known or (s.wiped and s.wiped.optimizer == rival))
                    and not any(f.optimizer == rival for f in s.fills)
                    for other, s, _ in possible
                )  # fmt: skip
                if not sometimes_cleared and not self._is_trunk(own[-1], rival):
                    return SilentHazard("gradient-leak", when, entry, parameter, "", fill, own[-1])
        return None

    def _is_trunk(self, own: LedgerEntry, rival: Hashable) -> bool:
        """A loss that also trains a third optimizer's head marks a trunk, shared on purpose."""
        return any(
            optimizer not in (own.optimizer, rival) and any(p in own.reach for p in parameters)
            for optimizer, parameters in self._held.items()
        )
