"""The backward pass: which nodes run, what they find changed or freed, who gets a gradient."""

from __future__ import annotations

import heapq
from collections.abc import Hashable, Iterator
from functools import cache, reduce
from typing import TYPE_CHECKING, Protocol

from gradguard import limits
from gradguard.autograd.graph import AutogradTensor, Backward, Edge, Leaf, Node, Slot, Write
from gradguard.autograd.tape import Operand, Tape
from gradguard.gaps import Reason
from gradguard.guards import FALSE, TRUE, Guard

if TYPE_CHECKING:
    from gradguard.interpreter.frames import Site

# A view has a node of its own in torch and none here, so as a target it stands for itself.
Targets = dict[Node | Leaf | AutogradTensor, Guard]


class OperationGuesses(Protocol):
    def is_idempotent(self, operation: str) -> bool: ...


class Engine:
    """Runs backwards over the graph that the tape has recorded, and lists their failures.

    A failure is a saved slot that a write has changed, or that an earlier backward has freed.
    Whether it can really happen, and which rule it belongs to, is for `analysis/detection.py`.
    """

    def __init__(self, tape: Tape, guesses: OperationGuesses) -> None:
        self._guesses = guesses
        self.tape = tape
        self.logic = tape.logic
        self.runs: dict[Hashable, list[Backward]] = {}  # the backwards so far, by `Site.key()`

    def backward(
        self,
        site: Site,
        roots: Operand,
        retain: Guard,
        targets: Targets | None = None,
        own: Targets | None = None,
    ) -> Backward:
        """With `targets`, only the nodes that lead to one of them run.

        To fill the `.grad` of a target that is no leaf, torch also runs its node: those are `own`.
        """
        logic, tape = self.logic, self.tape
        backward = tape.stamp(Backward(), site)
        backward.failures, backward.is_assumed, backward.entry = [], False, None
        backward.is_across_gap, backward.derivation, backward.retains = False, None, retain
        runs = self.runs.setdefault(site.key(), [])
        if len(runs) > limits.EARLIER_RUNS_OF_A_BACKWARD:
            logic.give_up(Reason.OLD_BACKWARDS)
        backward.previous = runs[-limits.EARLIER_RUNS_OF_A_BACKWARD :]
        starts = [
            (target, logic.both(logic.both(guard, condition), backward.when))
            for variable, guard in roots
            for target, condition in variable.history.edges
        ]
        backward.reach, leaves = self._walk(starts)
        leads = None if targets is None else self._leads(backward.reach, targets)
        own = own or {}
        if leads is not None and targets is not None:
            needed = (
                (node, logic.both(guard, logic.either(leads[node], own.get(node, FALSE))))
                for node, guard in backward.reach.items()
            )
            backward.reach = {node: guard for node, guard in needed if guard}
            leaves = {leaf: logic.both(g, targets.get(leaf, FALSE)) for leaf, g in leaves.items()}
        backward.leaves = {}
        for leaf, guard in leaves.items():
            if leaf.variable and (when := logic.both(guard, leaf.variable.history.requires)):
                backward.leaves[leaf] = when
        # Only now, as the budget for conditions may have ended the root on the way here.
        runs.append(backward)
        tape.backwards.append(backward)
        for node, guard in backward.reach.items():
            ran = FALSE
            for slot in node.slots:
                runs_slot = guard
                if leads is not None and slot.apart_from:
                    runs_slot = logic.both(guard, self._is_passed(slot, leads, targets, own))
                ran = logic.either(ran, runs_slot)
                self._check(backward, slot, runs_slot, leads, targets)
            if node.run:
                node.run(backward, guard)
            if ran and (freed := logic.without(ran, retain)):
                node.freed.append((freed, backward))
            for target, _ in node.edges:
                if retain != TRUE and isinstance(target, Node) and target.entered_by is not None:
                    target.entered_by.add(node)
        return backward

    def graph_of_gradients(self, backward: Backward, targets: Targets | None) -> Node:
        """For `create_graph=True`: the gradients are computed from saved tensors, and keep them."""
        tape, logic = self.tape, self.logic
        leads = None if targets is None else self._leads(backward.reach, targets)
        result = tape.node(backward.site, "the gradient", {})
        for node, guard in backward.reach.items():
            for slot in node.slots:
                when = logic.both(logic.both(guard, slot.when), self._used(slot, leads, targets))
                is_recomputed = slot.recomputation or slot.is_read_again
                if not when or slot.variable is None or is_recomputed or not slot.curvature:
                    continue
                edges = [(node, TRUE)] if slot.role == "output" else slot.variable.history.edges
                result.edges += [(target, logic.both(when, g)) for target, g in edges]
                result.inputs.append(slot.variable)
                if slot.curvature > 1:
                    tape.save(result, slot.variable, when, slot.role)
        tape.save(result, None, TRUE)
        return result

    def keep_used_failures(self, backward: Backward, targets: Targets) -> None:
        """For a graph in which only the targets require grad, so that less is saved."""
        leads, both = self._leads(backward.reach, targets), self.logic.both
        used = (
            (slot, both(when, self._used(slot, leads, targets)), cause)
            for slot, when, cause in backward.failures
        )
        backward.failures = [failure for failure in used if failure[1]]

    def _walk(self, starts: list[Edge]) -> tuple[dict[Node, Guard], dict[Leaf, Guard]]:
        logic, oldest = self.logic, self.tape.start
        waiting: dict[Node, Guard] = {}
        order: list[tuple[float, Node]] = []
        reach: dict[Node, Guard] = {}
        leaves: dict[Leaf, Guard] = {}
        edges, guard, node = starts, TRUE, None
        most_work, rough = logic.work + limits.GUARD_WORK_OF_A_BACKWARD, FALSE
        is_likely = cache(logic.without_guesses)
        while True:
            if not rough and logic.work > most_work and logic.shortcuts.take():
                rough = self.tape.path()  # the rest is taken to run whenever the backward does
            for target, condition in edges:
                if rough:
                    when = rough if is_likely(condition) else FALSE
                else:
                    when = guard if condition == TRUE else logic.both(guard, condition)
                if not when:
                    continue
                if isinstance(target, Leaf):
                    leaves[target] = rough or logic.either(leaves.get(target, FALSE), when)
                elif target in waiting:
                    waiting[target] = rough or logic.either(waiting[target], when)
                elif target.time > oldest and not _is_apart(target, node):
                    waiting[target] = when
                    heapq.heappush(order, (-target.time, target))
            if not order:
                return reach, leaves
            node = heapq.heappop(order)[1]
            edges, guard = node.edges, waiting[node]
            reach[node] = guard

    def _leads(self, reach: dict[Node, Guard], targets: Targets) -> dict[Node, Guard]:
        leads: dict[Node, Guard] = {}
        has_views = any(isinstance(target, AutogradTensor) for target in targets)
        for node in reversed(reach):
            leads[node] = self._any_leads(node.edges, leads, targets)
            for variable in node.inputs if has_views else ():
                for view in _views_behind(variable, node):
                    leads[node] = self.logic.either(leads[node], targets.get(view, FALSE))
        return leads

    def _any_leads(
        self, edges: list[Edge], leads: dict[Node, Guard] | None, targets: Targets | None
    ) -> Guard:
        logic, total = self.logic, FALSE
        for target, guard in edges:
            if leads is not None and targets is not None:
                onward = leads.get(target, FALSE) if isinstance(target, Node) else FALSE
                guard = logic.both(guard, logic.either(targets.get(target, FALSE), onward))
            total = logic.either(total, guard)
        return total

    def _used(self, slot: Slot, leads: dict[Node, Guard] | None, targets: Targets | None) -> Guard:
        edges = [edge for name in slot.used_by for edge in slot.node.operands.get(name, ())]
        return self._any_leads(edges, leads, targets)

    def _is_passed(
        self, slot: Slot, leads: dict[Node, Guard], targets: Targets | None, own: Targets
    ) -> Guard:
        operands = slot.node.operands
        if slot.apart_from == ("result",):
            return leads[slot.node]
        edges = [e for name in operands if name not in slot.apart_from for e in operands[name]]
        for_result = FALSE if "result" in slot.apart_from else own.get(slot.node, FALSE)
        return self.logic.either(self._any_leads(edges, leads, targets), for_result)

    def _check(
        self,
        backward: Backward,
        slot: Slot,
        runs: Guard,
        leads: dict[Node, Guard] | None,
        targets: Targets | None,
    ) -> None:
        logic, memory, variable = self.logic, slot.memory, slot.variable
        written = memory and memory.writes and memory.writes[-1].time > slot.time
        if not (slot.node.freed or written or (variable and variable.swaps)):
            return
        intact = logic.both(runs, slot.when)
        for freed, earlier in slot.node.freed:
            if when := logic.both(intact, freed):
                backward.failures.append((slot, when, earlier))
                intact = logic.without(intact, freed)
        for write in _later_writes(slot, variable) if variable and intact else ():
            when = logic.both(intact, write.when)
            if is_silent(slot, write):
                when = logic.both(when, self._changes_values(write, slot))
                when = logic.both(when, self._used(slot, leads, targets))
            if when and slot.recomputation:
                when = logic.both(when, slot.recomputation.spoils(slot, write))
            if when:
                backward.failures.append((slot, when, write))

    def _changes_values(self, write: Write, slot: Slot) -> Guard:
        """A write that repeats what its line did before the save changes them only after a step."""
        writes = _all_writes(slot)
        earlier = [
            w.time for w in writes if w.time <= slot.time and w.site.is_same_code(write.site)
        ]
        # A weight that is recomputed in each forward only changes when an optimizer has stepped.
        is_trained = slot.variable is not None and slot.variable.history.leaf is not None
        is_idempotent = self._guesses.is_idempotent(write.operation) and not write.is_scaling
        is_repeat = earlier and (is_trained or is_idempotent)
        if write.kind == "step" or not is_repeat:
            return TRUE
        steps = (w.when for w in writes if w.kind == "step" and max(earlier) < w.time < write.time)
        return reduce(self.logic.either, steps, FALSE)


def is_silent(slot: Slot, write: Write) -> bool:
    return write.counter is not slot.counter or slot.is_read_again


def _views_behind(variable: AutogradTensor, user: Node) -> Iterator[AutogradTensor]:
    """The views whose own nodes come after `user`. A write gives each view a new node."""
    written = max((w.time for w in variable.memory.writes if w.counter), default=0)
    view: AutogradTensor | None = variable if user.time > written else None
    while view is not None:
        yield view
        view = view.parent if view.viewed_at >= written else None


def _all_writes(slot: Slot) -> list[Write]:
    assert slot.memory is not None
    variable = slot.variable
    if variable and slot.is_direct and variable.memory is not slot.memory:
        return [*slot.memory.writes, *variable.swaps]
    return slot.memory.writes


def _later_writes(slot: Slot, variable: AutogradTensor) -> Iterator[Write]:
    """Those that torch refuses, and the silent ones that reach the saved values and stay."""
    later = [write for write in _all_writes(slot) if slot.time < write.time <= slot.until]
    restored = max((write.time for write in later if write.restores), default=0)
    for write in later:
        if not is_silent(slot, write) or (
            write.time > restored
            and (write.memory is slot.memory or write.kind == "swap")
            and (write.is_whole or variable.is_whole)
        ):
            yield write


def _is_apart(call: Node, item: Node | None) -> bool:
    """Items of an unknown call's result share a graph only if an earlier backward retained it."""
    return bool(call.entered_by) and item not in (call.entered_by or ())
