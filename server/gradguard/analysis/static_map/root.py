"""What the root that has just ended shows of losses, parameters and optimizers."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import cache, cached_property
from typing import NamedTuple

from gradguard.analysis import backward_status
from gradguard.analysis.static_map.cuts import RootCut, cuts_by_parameter
from gradguard.analysis.static_map.parameters import UNNAMED, Parameter, ParameterFinder
from gradguard.analysis.static_map.places import place_of
from gradguard.autograd.graph import Backward
from gradguard.findings import Span
from gradguard.gaps import BackwardStatus, Reason
from gradguard.gradient_map import MapOptimizer, Place
from gradguard.guards import TRUE
from gradguard.interpreter.classes import Instance
from gradguard.library.naming import lineage, name_of
from gradguard.library.nn import module as nn_module
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer

_BY_HAND = "an update by hand"


class RootLoss(NamedTuple):
    status: BackwardStatus
    place: Place
    optimizers: list[MapOptimizer] | None  # that apply its gradient


class RootParameter(NamedTuple):
    parameter: Parameter
    is_frozen: bool
    losses: list[Span]
    cuts: set[RootCut]
    optimizers: list[MapOptimizer]
    has_gap: bool
    is_written: bool  # by the program itself, once training has begun
    is_late: bool  # it was made only then


class RootMap(NamedTuple):
    losses: list[RootLoss]
    parameters: list[RootParameter]


def map_of_root(
    state: TorchState, statuses: Mapping[ast.AST, BackwardStatus], is_made_up: bool
) -> RootMap:
    state.machine.path = TRUE  # the script may have ended in an exit
    return _Reader(state, statuses, is_made_up).read()


class _Reader:
    def __init__(
        self, state: TorchState, statuses: Mapping[ast.AST, BackwardStatus], is_made_up: bool
    ) -> None:
        m = state.machine
        self._state, self._is_made_up = state, is_made_up
        self._is_expected = cache(state.logic.without_guesses)
        self._finder = ParameterFinder(state)
        self._runs: dict[BackwardStatus, list[Backward]] = {}
        for backward in state.tape.backwards:
            if backward.entry and (status := statuses.get(backward.site.node)):
                self._runs.setdefault(status, []).append(backward)
        self._start = min(runs[0].time for runs in self._runs.values())
        self._reached = {status: self._reached_by(runs) for status, runs in self._runs.items()}
        self._appliers = {
            status: [each for run in runs if run.entry for each in run.entry.appliers]
            for status, runs in self._runs.items()
        }
        self._held = {each: {**each.guessed, **each.parameters(m)} for each in state.optimizers}
        self._optimizers = {each: self._describe(each) for each in state.optimizers}
        self._lost_gradients = bool(backward_status.endings(m.gaps)) or any(
            gap.reason is Reason.UNKNOWN_GRADIENTS and gap.time >= self._start for gap in m.gaps
        )
        self._handed_over = {
            value for each in state.exposures if not each.is_inert for value in each.given
        }

    def read(self) -> RootMap:
        reached = {tensor: None for each in self._reached.values() for tensor in each}
        held = {
            tensor: None
            for optimizer, tensors in self._held.items()
            if self._finder.has_seen(optimizer.value) or not reached.keys().isdisjoint(tensors)
            for tensor in tensors
            if tensor.history.leaf and (tensor.kind or tensor.history.requires)
        }
        by_hand = {t: step for t in reached if t not in held and (step := self._step_by_hand(t))}
        trained = (t for t in reached if t.kind == "parameter" or t in held or t in by_hand)
        # Any unknown attribute of a module is guessed to have weights, be it only a size.
        known = (t for t in held if t not in self._state.guessed_weights)
        cuts = cuts_by_parameter(self._state, self._runs, self._held)
        cut_off = (t for t in self._state.guessed_weights if t in cuts)
        shown = (*trained, *known, *cut_off, *self._frozen_unknown_networks())
        used = dict.fromkeys(t for t in shown if t in held or not self._is_wrapped(t))
        sites = [runs[0].site for runs in self._runs.values()]
        parameters = [
            self._parameter(tensor, parameter, cuts.get(tensor, set()), by_hand.get(tensor))
            for tensor, parameter in self._finder.find(used, sites).items()
        ]
        return RootMap([self._loss(status, by_hand) for status in self._runs], parameters)

    def _is_wrapped(self, tensor: Tensor) -> bool:
        """An unknown network with no name: only its wrapper is known, as in `adapt(build())`."""
        is_guess = tensor in self._state.guessed_weights
        return is_guess and self._finder.name(tensor.owner or tensor) == UNNAMED

    def _loss(self, status: BackwardStatus, by_hand: dict[Tensor, MapOptimizer]) -> RootLoss:
        place = place_of(self._runs[status][0].site)
        assert place
        appliers = [self._optimizers[o] for o in self._appliers[status] if isinstance(o, Optimizer)]
        appliers += [step for tensor, step in by_hand.items() if tensor in self._reached[status]]
        # If all that hold its parameters were seen to apply it, no gap can hide another.
        holders = (o for o, held in self._held.items() if held.keys() & self._reached[status])
        is_complete = bool(appliers) and all(self._optimizers[o] in appliers for o in holders)
        is_known = status.status != "lost" and (is_complete or not self._lost_gradients)
        is_known = is_known and (bool(appliers) or not self._may_step_unseen([*self._held]))
        return RootLoss(status, place, appliers if is_known else None)

    def _parameter(
        self, tensor: Tensor, parameter: Parameter, cuts: set[RootCut], by_hand: MapOptimizer | None
    ) -> RootParameter:
        losses = [status.span for status, reached in self._reached.items() if tensor in reached]
        holders = [optimizer for optimizer, held in self._held.items() if tensor in held]
        if tensor in self._state.guessed_weights:
            has_gap = True  # it may have no weights, or be frozen already
        elif losses:
            has_gap = self._may_step_unseen(holders) or (not holders and self._has_open_optimizer())
        else:
            has_gap = self._state.lost_a_graph or any(s.status != "followed" for s in self._runs)
        optimizers = [by_hand] if by_hand else [self._optimizers[each] for each in holders]
        writes = (*tensor.memory.writes, *tensor.swaps)
        is_written = any(each.time > self._start and each.kind != "step" for each in writes)
        is_frozen, is_late = not tensor.history.requires, self._finder.time(tensor) > self._start
        return RootParameter(
            parameter, is_frozen, losses, cuts, optimizers, has_gap, is_written, is_late
        )

    def _reached_by(self, runs: list[Backward]) -> dict[Tensor, None]:
        return {
            leaf.variable: None
            for run in runs
            for leaf, when in run.leaves.items()
            if isinstance(leaf.variable, Tensor) and self._is_expected(when)
        }

    def _may_step_unseen(self, optimizers: list[Optimizer]) -> bool:
        if self._lost_gradients or any(each.value in self._handed_over for each in optimizers):
            return True
        if optimizers and self._has_unreached_step:
            return True
        # A function's real caller may step, unless the function has shown that it does so itself.
        return self._is_made_up and (bool(optimizers) or not any(self._appliers.values()))

    def _has_open_optimizer(self) -> bool:
        """One whose parameters cannot be listed."""
        appliers = (each for of_loss in self._appliers.values() for each in of_loss)
        return any(
            each.stand_in or any(map(self._is_unidentified, self._held[each]))
            for each in set(appliers)
            if isinstance(each, Optimizer)
        )

    def _is_unidentified(self, tensor: Tensor) -> bool:
        """Unknown weights that no loss reaches: they may be parameters known by another name."""
        is_reached = any(tensor in reached for reached in self._reached.values())
        is_guess = tensor in self._state.guessed_weights
        return is_guess and not is_reached and not nn_module.is_module(lineage(tensor)[0])

    @cached_property
    def _has_unreached_step(self) -> bool:
        """The code around the backwards calls a `step` that no followed path leads to."""
        evaluated = {node for node, *_ in self._state.machine.evaluations}
        sources = {site.source for runs in self._runs.values() for site in runs[0].site.stack()}
        calls = (n for each in sources for n in ast.walk(each.tree) if isinstance(n, ast.Call))
        return any(getattr(c.func, "attr", "") == "step" and c not in evaluated for c in calls)

    def _frozen_unknown_networks(self) -> list[Tensor]:
        return [
            weights
            for weights in self._state.guessed_weights
            if not weights.history.requires and weights.owner and len(lineage(weights)) == 2
            if self._finder.has_seen(weights.owner) and name_of(weights.owner)
        ]

    def _step_by_hand(self, tensor: Tensor) -> MapOptimizer | None:
        """The program reads its gradient, and then writes it."""
        writes = [each for each in tensor.memory.writes if each.time > self._start]
        is_read = tensor.leaf() in self._state.read_gradients
        place = place_of(writes[0].site) if writes and is_read else None
        return place and MapOptimizer(_BY_HAND, None, place)

    def _describe(self, optimizer: Optimizer) -> MapOptimizer:
        value = optimizer.value
        steps = (event_of(each).site for each in self._state.steps if each.optimizer is optimizer)
        name, step = self._finder.name(value), place_of(next(steps, None))
        if not isinstance(value, Instance):  # its constructor is out of sight
            return MapOptimizer(name, None, step)
        return MapOptimizer(
            value.cls.name if name == UNNAMED else name, self._finder.place(value), step
        )
