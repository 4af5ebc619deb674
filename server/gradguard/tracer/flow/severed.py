"""Judges a round for `severed-graph`: a term that teaches nothing, a parameter never reached."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from types import FrameType

from gradguard.gradients import arrival
from gradguard.hazards import Event, Hazard
from gradguard.tracer import places
from gradguard.tracer.flow import source
from gradguard.tracer.flow.cuts import Cut, Term
from gradguard.tracer.flow.facts import Facts, SeenBackward, SeenOptimizer
from gradguard.tracer.stacks import Stack

RULE = "severed-graph"


def place_of(cut: Cut) -> Event:
    return places.event(source.decorator_of(cut.stack, cut.operation))


def hazard_of(
    cut: Cut,
    variant: str,
    lost: int,
    backward: Stack,
    facts: Facts,
    frames: list[FrameType] | None = None,
) -> Hazard:
    name, made = facts.name(lost, frames)
    return Hazard(
        RULE,
        place_of(cut),
        variant,
        name,
        backward=places.event(backward),
        origin=made,
        cut=cut.kind,
        others=max(lost.bit_count() - 1, 0),
        is_for_numpy=cut.kind == "detach" and source.is_for_numpy(cut.stack),
        observed=True,
    )


class SeveredGraphs:
    def __init__(self, facts: Facts, report: Callable[[Hazard], object]) -> None:
        self._facts = facts
        self._report = report
        self._rounds: Counter[object] = Counter()  # in which a suspicion has held

    def judge_round(self) -> None:
        this, found = self._facts.round, {}
        stepped = 0
        for optimizer in this.steps:
            stepped |= optimizer.held
        for backward in this.backwards:
            for cut, lost in self._lost_terms(backward, stepped).items():
                found["term", cut.site, backward.site] = backward, cut, lost
            for cut, behind in backward.marks.items():
                if lost := self._never_reached(cut, behind):
                    found["parameter", cut.site, backward.site] = backward, cut, lost
        for key, (backward, cut, lost) in found.items():
            self._rounds[key] += 1
            needed = arrival.ROUNDS_FOR_A_LOST_TERM
            if key[0] == "parameter":
                needed = arrival.ROUNDS_FOR_A_PARAMETER_WITHOUT_GRADIENT
            if self._rounds[key] == needed and (_is_implicit(cut) or not _is_toggled(cut)):
                step = next(each.step for each in this.steps if each.held & lost)
                is_whole = all(self._is_idle(term, backward, stepped) for term in backward.terms)
                hazard = hazard_of(cut, key[0], lost, backward.stack, self._facts)
                self._report(hazard._replace(step=places.event(step), is_whole_loss=is_whole))

    def _lost_terms(self, backward: SeenBackward, stepped: int) -> dict[Cut, int]:
        terms = [term for term in backward.terms if self._is_idle(term, backward, stepped)]
        working = [term for term in backward.terms if not any(term is each for each in terms)]
        numbers = {term.number for term in backward.terms}
        if any(not cut.terms.isdisjoint(numbers) for term in terms for cut in term.marks):
            return {}  # `x - x.detach() + y.detach()` has the gradient of one, the value of another
        # A target's own entropy only completes the term that the target is there for.
        targets = {cut.site for term in working for cut in term.marks}
        lost: dict[Cut, int] = {}
        for term in terms:
            cuts = [c for c, behind in term.marks.items() if behind & stepped and not c.is_foreign]
            if cuts and targets.isdisjoint(cut.site for cut in cuts):
                cut = cuts[-1]
                behind = term.marks[cut] & stepped
                if self._is_meant_for(behind, term, backward):
                    lost[cut] = lost.get(cut, 0) | behind
        return lost

    def _is_idle(self, term: Term, backward: SeenBackward, stepped: int) -> bool:
        facts, reach = self._facts, term.reach and term.reach | backward.nested
        return not reach & (stepped | (facts.read & ~facts.held))

    def _is_meant_for(self, behind: int, term: Term, backward: SeenBackward) -> bool:
        facts = self._facts
        if not term.reach:
            return True
        if held := term.reach & facts.held:  # unless they have another loss, the term is theirs
            others = (mask for site, mask in facts.fills_by_site.items() if site != backward.site)
            if not any(mask & held for mask in others):
                return False
        return bool(backward.fills & behind or not facts.round.fills & behind)

    def _never_reached(self, cut: Cut, behind: int) -> int:
        facts = self._facts
        if cut.is_foreign or behind & facts.round.touched:
            return 0
        for optimizer in facts.round.steps:
            idle = optimizer.idle & ~facts.filled
            if behind & idle and (
                _is_implicit(cut) or _has_own_groups(behind & idle, idle, optimizer)
            ):
                return behind & idle
        return 0


def _has_own_groups(leaves: int, idle: int, optimizer: SeenOptimizer) -> bool:
    """Not if a loop has made a group of each tensor."""
    if len(optimizer.groups) > 2 and all(group.bit_count() <= 1 for group in optimizer.groups):
        return False
    return all(not group & ~idle for group in optimizer.groups if group & leaves)


def _is_implicit(cut: Cut) -> bool:
    return cut.kind in arrival.IMPLICIT_CUTS or source.is_tensor_literal(cut.stack)


def _is_toggled(cut: Cut) -> bool:
    return source.is_toggled(cut.stack, is_mode=cut.kind == "no-grad")
