"""A term that teaches nothing, and a parameter that never gets a gradient. Torch says nothing."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from gradguard.analysis.cuts.root import Found, Root, Step, leaves_behind
from gradguard.analysis.cuts.terms import Terms
from gradguard.autograd.graph import Backward, Derivation, Leaf
from gradguard.gradients import arrival
from gradguard.guards import TRUE, Guard
from gradguard.interpreter.values import Const, Value, is_none
from gradguard.library.tensor import derivations, roles
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.provenance import Cut, Version
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer


class _Lost(NamedTuple):
    cut: Cut
    leaves: set[Leaf]
    step: Step
    term: Version


def find(root: Root) -> Iterator[Found]:
    runs = [each for each in root.runs if each[0].entry and each[0].site.node not in root.refused]
    for each in runs if root.steps else ():
        yield from _LostTerms(root).find(each)
    yield from _never_reached(root, runs)


class _LostTerms:
    def __init__(self, root: Root) -> None:
        self._root, self._provenance = root, root.provenance
        self._terms = Terms(root.provenance)
        self._working: list[Version] = []  # the terms that teach something, in any run
        self._in_vain: set[Backward] = set()  # the runs in which no term does
        self._outlasting: set[Derivation] = set()  # cuts whose value serves in later rounds too

    def find(self, runs: list[Backward]) -> Iterator[Found]:
        root = self._root
        found = [(backward, lost) for backward in runs for lost in self._in_run(backward)]
        if not found:
            return
        # A target's own entropy only completes the term that the target is there for.
        targets = {cut.site.node for cut in self._provenance.cuts(self._working)}
        working = {each.derivation.site.key() for each in self._working if each.derivation}
        by_cut: dict[tuple[Backward, ast.AST], list[_Lost]] = {}
        for backward, lost in found:
            cut, made = lost.cut, lost.term.derivation
            is_warm_up = made and made.site.key() in working
            is_constant = cut.site.node in targets or cut.derivation in self._outlasting
            if not (is_constant or is_warm_up or _is_meant(root, cut)):
                by_cut.setdefault((backward, cut.site.node), []).append(lost)
        for (backward, _), alike in by_cut.items():
            cut, leaves, step, _ = alike[0]
            context = root.logic.both(root.context(backward), step.event.when)
            # Where branches build different models, each has terms of its own.
            anywhere = reduce(root.logic.either, (each.term.when for each in alike))
            when = root.logic.both(anywhere, context)
            if (assumptions := root.assumptions(when, context, backward)) is not None:
                assumptions += _guessed_ownership(root, step.optimizer, leaves)
                held, is_whole = root.held_by(step.optimizer), backward in self._in_vain
                yield root.severed("term", cut, leaves, backward, assumptions, step, held, is_whole)

    def _in_run(self, backward: Backward) -> Iterator[_Lost]:
        root, provenance = self._root, self._provenance
        gradient = backward.derivation and backward.derivation.inputs.get("gradient")
        steps = root.steps_after(backward)
        if not steps or (isinstance(gradient, Value) and not is_none(gradient)):
            return
        stepped = set[Leaf]().union(*(root.held_by(step.optimizer) for step in steps))
        is_open = any(step.optimizer.stand_in for step in steps)
        terms = list(self._terms.of(provenance.loss(backward)))
        idle: list[Version] = []
        for term in terms:
            learns = any(self._learns(leaf, stepped, is_open) for leaf in leaves_behind(term.edges))
            (self._working if learns else idle).append(term)
        if len(idle) == len(terms):
            self._in_vain.add(backward)
        cuts = [provenance.cuts([term]) for term in idle]
        if any(self._takes_a_term(cut, terms) for each in cuts for cut in each):
            return  # `x - x.detach() + y.detach()` has the gradient of one, the value of another
        for term, own in zip(idle, cuts, strict=True):
            for cut in sorted(own, key=lambda cut: cut.kind == "no-grad"):
                if lost := self._lost(cut, term, backward, steps):
                    yield lost
                    break

    def _learns(self, leaf: Leaf, stepped: set[Leaf], is_open: bool) -> bool:
        """With `is_open`, the step also updates parameters that we cannot list."""
        if leaf in stepped or leaf in self._root.held:
            return leaf in stepped
        state = self._root.state
        is_weight = getattr(leaf.variable, "kind", "") == "parameter"
        is_handled = leaf in state.read_gradients or leaf in state.unknown_gradients
        return is_handled or (is_open and is_weight)

    def _takes_a_term(self, cut: Cut, terms: list[Version]) -> bool:
        if cut.kind == "gradient":
            return False
        ours = {each.derivation for each in terms if each.derivation and each.edges}
        taken = self._terms.of(self._provenance.inputs(cut.derivation))
        return any(each.derivation in ours for each in taken)

    def _lost(self, cut: Cut, term: Version, backward: Backward, steps: list[Step]) -> _Lost | None:
        root, leaves = self._root, cut.leaves()
        step = next((each for each in steps if leaves & root.held_by(each.optimizer)), None)
        if step is None or not cut.site.is_placed:
            return None
        leaves &= root.held_by(step.optimizer)
        is_from_earlier_round = any(
            each.optimizer is step.optimizer
            and cut.derivation.time < each.event.time < backward.time
            for each in root.steps
        )
        if is_from_earlier_round:
            self._outlasting.add(cut.derivation)
        if is_from_earlier_round or any(self._provenance.unknowns([term], backward.site, True)):
            return None
        return _Lost(cut, leaves, step, term) if self._is_for(leaves, cut, term, backward) else None

    def _is_for(self, lost: set[Leaf], cut: Cut, term: Version, backward: Backward) -> bool:
        """Whether the term is there for the lost parameters, and not for those that it reaches."""
        root, reach = self._root, set(leaves_behind(term.edges))
        key, steps = backward.site.key(), root.steps_after(backward)
        others = [each for each in root.backwards if each.entry and each.site.key() != key]
        beside = [each for each in others if root.steps_after(each) == steps]
        if not reach:  # the value may have had a backward of its own
            return not any(to in each.reach for each in beside for to, _ in cut.edges)
        held = reach & root.held
        if held and all(held.isdisjoint(each.leaves) for each in others):
            return False  # they have no other loss
        return not lost.isdisjoint(backward.leaves) or all(
            lost.isdisjoint(each.leaves) for each in beside
        )


def _never_reached(root: Root, runs: list[list[Backward]]) -> Iterator[Found]:
    optimizers = dict.fromkeys(step.optimizer for step in root.steps)
    held = {leaf for optimizer in optimizers for leaf in root.held_by(optimizer)}
    always_idle = never_filled(root, held)
    if not (always_idle or root.state.has_implicit_cut):
        return
    explained = root.explained
    for backward in (each[0] for each in runs):
        for cut in root.cuts_of(held if root.state.has_implicit_cut else always_idle, backward):
            # Nobody switches on a checkpoint, or a second process, in order to stop gradients.
            is_optional = cut.kind in arrival.IMPLICIT_CUTS
            idle = never_filled(root, held, cut.derivation.when) if is_optional else always_idle
            for step in root.steps_after(backward) if idle else ():
                lost = (idle - explained) & root.held_by(step.optimizer)
                lost = lost and lost & cut.leaves()
                if not lost or not cut.site.is_placed or _is_meant(root, cut):
                    continue
                if not (_is_implicit(cut) or _has_own_groups(root, lost, idle, step.optimizer)):
                    continue
                if not is_all_known(root, cut):
                    continue
                when = root.logic.both(cut.derivation.when, backward.when)
                if (assumptions := root.assumptions(when, when, backward)) is not None:
                    among = idle & root.held_by(step.optimizer)
                    yield root.severed("parameter", cut, lost, backward, assumptions, step, among)


def never_filled(root: Root, leaves: set[Leaf], when: Guard = TRUE) -> set[Leaf]:
    """Those that require grad, and that nothing gives a gradient or updates by hand."""
    idle = leaves - root.state.unknown_gradients
    for runs in root.runs:
        for backward in runs:
            idle -= {leaf for leaf, got in backward.leaves.items() if root.logic.both(got, when)}
    start = root.backwards[0].time if root.backwards else 0
    return {
        leaf
        for leaf in idle
        if isinstance(tensor := leaf.variable, Tensor)
        and root.logic.both(tensor.history.requires, when)
        and not any(write.time > start and write.kind != "step" for write in tensor.memory.writes)
    }


def is_all_known(root: Root, cut: Cut | None) -> bool:
    """Whether no loss may have a graph that was lost, and the cut is surely one."""
    provenance = root.provenance
    if any(
        any(provenance.unknowns(provenance.loss(each), each.site, True))
        for runs in root.runs
        for each in runs
    ):
        return False
    return (
        cut is None
        or cut.kind != "checkpoint"
        or not root.may_be_changed(
            provenance.frozen(provenance.inputs(cut.derivation)), cut.derivation.time
        )
    )


def _has_own_groups(root: Root, lost: set[Leaf], idle: set[Leaf], optimizer: Optimizer) -> bool:
    """Not if a loop has made a group of each tensor."""
    m = root.state.machine
    groups = [
        {
            part.leaf()
            for tensor, _ in operand_tensors(m, group.item(m, Const("params")))
            for part in roles.covered_by(m, tensor)
            if part.history.requires
        }
        for group in optimizer.groups.frozen_parts()
    ]
    if optimizer.stand_in or (len(groups) > 2 and all(len(group) <= 1 for group in groups)):
        return False
    return all(group <= idle for group in groups if group & lost)


def _is_implicit(cut: Cut) -> bool:
    return cut.kind in arrival.IMPLICIT_CUTS or cut.derivation.operation == derivations.LITERAL


def _is_meant(root: Root, cut: Cut) -> bool:
    return not _is_implicit(cut) and root.is_toggled(cut)


def _guessed_ownership(root: Root, optimizer: Optimizer, leaves: set[Leaf]) -> tuple[str, ...]:
    guards = (when for tensor, when in optimizer.guessed.items() if tensor.leaf() in leaves)
    return next(map(root.logic.claims_behind, guards), ())
