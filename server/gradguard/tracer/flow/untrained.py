"""Judges the rounds for `untrained-parameter`: gradients that nothing applies, reads or writes.

Most such parameters are meant to stay fixed. So each suspicion needs a sign of a mistake, which is
looked for during a backward, when the user's variables can be seen.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import Optimizer

from gradguard.gradients import arrival
from gradguard.hazards import Event, Hazard
from gradguard.tracer import names, places, stacks
from gradguard.tracer.flow import source, unregistered
from gradguard.tracer.flow.facts import Facts, SeenBackward, SeenOptimizer

RULE = "untrained-parameter"
_KEPT_REPLACEMENTS = 256


@dataclass
class _Suspicion:
    variant: str
    blame: Event
    name: str
    leaves: int
    old: int = 0  # what they replaced; an optimizer has to step these in vain
    rounds: int = 0


class UntrainedParameters:
    def __init__(self, facts: Facts, report: Callable[[Hazard], object]) -> None:
        self._facts = facts
        self._report = report
        self._suspicions: dict[object, _Suspicion] = {}
        self._examined = 0
        self._replacements: list[tuple[stacks.Stack, int, int]] = []  # the new leaves, the old
        self._last_backward = 0  # a tick

    def replaced(self, stack: stacks.Stack, new: int, old: int) -> None:
        self._replacements = [*self._replacements[-_KEPT_REPLACEMENTS:], (stack, new, old)]
        self._examined &= ~new

    def examine(
        self, backward: SeenBackward, leaves: list[Tensor], tick: int, touched: int
    ) -> None:
        """`touched` were written by hand since the backward before."""
        facts, bit = self._facts, self._facts.leaves.bit
        since, self._last_backward = self._last_backward, tick
        known = facts.held | facts.read | self._examined
        orphans: list[Tensor] = [
            each for each in leaves if type(each) is Parameter and not bit(each) & known
        ]
        self._look_for_missing_steps(backward)
        if not orphans:
            return
        mask = facts.leaves.mask(orphans)
        self._examined |= mask
        fresh = [each for each in orphans if not bit(each) & touched and not self._is_loaded(each)]
        found = [*self._replacing(mask, orphans), *self._rebuilt(fresh, since)]
        if len(fresh) > sum(each.leaves.bit_count() for each in found):
            found += (*self._hidden(fresh), *self._left_out(fresh))
        for suspicion in found:
            if suspicion.leaves & mask:  # one cause, one finding
                mask &= ~suspicion.leaves
                first = self._suspicions.setdefault(suspicion.blame.span, suspicion)
                first.leaves |= suspicion.leaves

    def judge_round(self) -> None:
        facts, this = self._facts, self._facts.round
        for suspicion in self._suspicions.values():
            lost = suspicion.leaves & this.fills & ~(facts.held | facts.read)
            if suspicion.rounds and suspicion.variant != "rebuilt" and lost & this.touched:
                suspicion.leaves = lost = 0
            steps = [each for each in this.steps if not suspicion.old or each.idle & suspicion.old]
            if suspicion.variant == "rebuilt":  # it has to happen again in each round
                suspicion.leaves, suspicion.rounds = 0, suspicion.rounds if lost else 0
            if not (lost and steps) or suspicion.old & this.fills:
                continue
            suspicion.rounds += 1
            if suspicion.rounds == arrival.ROUNDS_FOR_AN_UNAPPLIED_GRADIENT:
                if self._is_held_unseen(lost):
                    continue
                backward = next(each for each in this.backwards if each.fills & lost)
                hazard = Hazard(RULE, suspicion.blame, suspicion.variant, suspicion.name)
                self._report(
                    hazard._replace(
                        backward=places.event(backward.stack),
                        step=places.event(steps[0].step),
                        others=lost.bit_count() - 1 if suspicion.variant.endswith("-group") else 0,
                        observed=True,
                    )
                )

    def _replacing(self, mask: int, orphans: list[Tensor]) -> Iterator[_Suspicion]:
        facts = self._facts
        for stack, new, old in reversed(self._replacements):
            if new & mask:
                yield _Suspicion("replaced", places.event(stack), facts.name(new)[0], new, old)
        # A whole network may have been built again, or copied, after its optimizer.
        shapes = sorted(each.shape for each in orphans)
        for optimizer in list(facts.optimizers.values()):
            held = [p for g in optimizer.parameter_groups() for p in g["params"] if p.requires_grad]
            creation = facts.leaves.creation(orphans[0])
            is_twin = held and sorted(each.shape for each in held) == shapes
            if is_twin and creation and creation.stack and not optimizer.held & facts.round.fills:
                variant, place = "replaced", source.outside_constructors(creation.stack)
                if optimizer.made and self._has_network(optimizer):
                    variant, place = "wrong-network", optimizer.made
                name = facts.name(mask)[0]
                yield _Suspicion(variant, places.event(place), name, mask, optimizer.held)

    def _has_network(self, optimizer: SeenOptimizer) -> bool:
        """A network that was replaced has lost its name."""
        return bool(self._beside(optimizer.held))

    def _rebuilt(self, orphans: list[Tensor], since: int) -> Iterator[_Suspicion]:
        for orphan in orphans:
            creation = self._facts.leaves.creation(orphan)
            is_new = creation and 0 < since <= creation.tick
            if creation and is_new and creation.is_in_a_forward and creation.stack:
                made = places.event(source.outside_constructors(creation.stack))
                yield _Suspicion("rebuilt", made, "", self._facts.leaves.bit(orphan))

    def _hidden(self, orphans: list[Tensor]) -> Iterator[_Suspicion]:
        facts, ids = self._facts, set(map(id, orphans))
        for hidden in unregistered.find():
            own = [each for each in hidden.parameters if id(each) in ids]
            if own and hidden.beside and not facts.leaves.mask(hidden.beside) & ~facts.held:
                blame = source.assignment_of(type(hidden.owner), hidden.attribute, hidden.variant)
                if blame:
                    yield _Suspicion(hidden.variant, blame, hidden.name, facts.leaves.mask(own))

    def _left_out(self, orphans: list[Tensor]) -> Iterator[_Suspicion]:
        facts, mask = self._facts, self._facts.leaves.mask(orphans)
        for optimizer in list(facts.optimizers.values()):
            groups = optimizer.parameter_groups()
            if not optimizer.made or source.mentions(optimizer.made, "add_param_group"):
                continue
            if spare := optimizer.spare & mask:
                made = places.event(optimizer.made)
                yield _Suspicion("spare-group", made, facts.name(spare)[0], spare)
            for position, group in enumerate(groups):
                # A group that only spares biases from decay may well be empty.
                has_own_rate = [each.get("lr") for each in groups].count(group.get("lr")) == 1
                is_meant = has_own_rate or position in optimizer.spent_groups
                if (
                    is_meant
                    and not group["params"]
                    and (own := mask & self._beside(optimizer.held))
                ):
                    blame = source.group_of(optimizer.made, position, len(groups))
                    yield _Suspicion("empty-group", blame, facts.name(own)[0], own)

    def _beside(self, held: int) -> int:
        """All parameters of the networks that have one of these."""
        found = 0
        for _, module in names.modules():
            if (mask := self._facts.leaves.mask(Module.parameters(module))) & held:
                found |= mask
        return found

    def _look_for_missing_steps(self, backward: SeenBackward) -> None:
        facts = self._facts
        optimizers = list(facts.optimizers.values())
        stepping = 0
        for optimizer in optimizers:
            stepping |= optimizer.held if optimizer.step else 0
        for optimizer in optimizers:
            own = optimizer.held & backward.fills
            if optimizer.step or not optimizer.made or not own or own & stepping:
                continue
            if backward.fills & facts.read & (optimizer.held | ~facts.held):
                continue  # the backward is there for a gradient that the program reads
            optimizer.backwards_unapplied += 1
            enough = arrival.BACKWARDS_WITHOUT_A_STEP
            is_cleared = optimizer.clears_unapplied >= enough - 1
            is_due = optimizer.backwards_unapplied == enough and (is_cleared or stepping)
            if is_due and not self._may_step_later(optimizer, is_cleared):
                made, at = places.event(optimizer.made), places.event(backward.stack)
                name = facts.name(own)[0]
                hazard = Hazard(RULE, made, "never-stepped", name, backward=at, observed=True)
                self._report(hazard._replace(others=own.bit_count() - 1))

    def _may_step_later(self, optimizer: SeenOptimizer, is_cleared: bool) -> bool:
        """As after a warm-up. A run cannot tell, unless each `.step` in the source is another's."""
        frames = list(stacks.frames(sys._getframe()))
        frames = [each for each in frames if stacks.is_users[each.f_code.co_filename]]
        receivers = source.stepped_near(optimizer.made)
        for receiver in receivers:
            values = (names.value_of(receiver, frame) for frame in frames)
            if not self._is_another(next((v for v in values if v is not None), None), optimizer):
                return True
        return not (receivers or is_cleared)  # then a framework does the stepping

    def _is_another(self, value: Any, optimizer: SeenOptimizer) -> bool:
        if issubclass(type(value), LRScheduler):
            return True
        seen = self._facts.optimizers.get(id(value))
        return seen is not None and not seen.held & optimizer.held

    def _is_loaded(self, parameter: Tensor) -> bool:
        creation = self._facts.leaves.creation(parameter)
        return creation is None or creation.is_loaded

    def _is_held_unseen(self, mask: int) -> bool:
        """By an optimizer that was made before the session, or unpickled."""
        bit = self._facts.leaves.known_bit
        return any(
            bit(parameter) & mask
            for each in gc.get_objects()
            if issubclass(type(each), Optimizer)
            for group in vars(each).get("param_groups", ())
            for parameter in group["params"]
        )
