"""Records the forward: nodes, saves and writes, and the writes that torch refuses on the spot."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeVar

from gradguard.autograd.graph import (
    AutogradTensor,
    Backward,
    Derivation,
    Edge,
    History,
    Leaf,
    Memory,
    Node,
    Recomputation,
    Restriction,
    Slot,
    Switch,
    TapeEvent,
    Write,
)
from gradguard.guards import FALSE, TRUE, Guard, Logic
from gradguard.hazards import Role

if TYPE_CHECKING:
    from gradguard.interpreter.frames import Site

M = TypeVar("M", bound=TapeEvent)
Operand = Iterable[tuple[AutogradTensor, Guard]]

REQUIRES_GRAD, FREEZE = "requires_grad_", "freeze"  # operations of derivations

# What these do to an expanded view is allowed, or only warned about.
_FINE_WHEN_EXPANDED = re.compile(
    r"(\w*fill\w*|zeros?|ones|constant|index_put|tri[lu]|\w*squeeze|t|transpose|swap\w+|set)_"
)


class Refusal(NamedTuple):
    """A write that raises at once."""

    write: Write
    when: Guard
    kind: str  # "leaf", the kind of the view's restriction, or "base": see `Tape.use_view`
    origin: Site | None  # where the leaf came to require grad, or where the view was made
    context: Guard  # the path of the statement that raises


class Tape:
    """Records what the forward does, as torch's autograd would see it.

    An operand is a list of tensors, each with the guard under which it is the one that is meant.
    """

    def __init__(self, logic: Logic, path: Callable[[], Guard]) -> None:
        self.logic = logic
        self.path = path  # gives the guard of the code that is running
        self.time = 0  # counts events, and stands in for torch's version counters
        self.harmless_writes = 0  # of those events: to a tensor that no graph has, with grad off
        self.start = 0  # the time at which this root began; older graphs are ignored
        self.synthetic_call = 0  # copied into each event: see `TapeEvent`
        self.grad: Guard = TRUE  # the paths on which grad mode is on
        self.switch: Switch | None = None  # None if the program did not switch it off itself
        self.was_switched_on = False  # by a call, at any time
        self.has_inferred = False  # the program has asked for inference mode
        self.checks_saves = True  # not under saved-tensor hooks
        self.recomputation: Recomputation | None = None  # the checkpoint that is running
        self.recomputed_slots: list[Slot] | None = None  # of the reentrant one that is running
        self.changed: list[AutogradTensor] = []  # written, or given another `requires_grad`
        self.refusals: list[Refusal] = []
        self.backwards: list[Backward] = []
        self.log: list[Node | Write] | None = None  # kept only for hover notes
        self.on_write: Callable[[Write], None] | None = None

    def begin_root(self) -> None:
        self.start, self.grad, self.checks_saves = self.time, TRUE, True
        self.refusals, self.backwards, self.changed, self.recomputation = [], [], [], None

    def stamp(self, event: M, site: Site, when: Guard = TRUE) -> M:
        self.time += 1
        event.site, event.time, event.synthetic_call = site, self.time, self.synthetic_call
        event.when = self.logic.both(self.path(), when)
        return event

    def requires(self, operand: Operand) -> Guard:
        """The paths on which the operand's `requires_grad` is true."""
        total = FALSE
        for variable, guard in operand:
            if requires := variable.history.requires:
                total = self.logic.either(total, self.logic.both(guard, requires))
        return total

    def flows(self, operand: Operand) -> Guard:
        """The paths on which a gradient really passes through the operand.

        A view made under `no_grad` has `requires_grad` set, and yet passes none.
        """
        total = FALSE
        for variable, guard in operand:
            for _, condition in variable.history.edges:
                total = self.logic.either(total, self.logic.both(guard, condition))
        return total

    def node(self, site: Site, operation: str, operands: dict[str, Operand]) -> Node:
        node = self.stamp(Node(), site)
        node.operation, node.slots, node.freed, node.entered_by = operation, [], [], None
        node.edges, node.operands, node.inputs, node.run = [], {}, [], None
        both = self.logic.both
        for name, operand in operands.items():
            edges = node.operands[name] = []
            for variable, guard in operand:
                if found := variable.history.edges:
                    edges += found if guard == TRUE else [(to, both(guard, g)) for to, g in found]
                    node.inputs.append(variable)
                if variable.restriction:
                    self.use_view(variable, both(guard, self.grad))
            node.edges += edges
        if self.log is not None:
            self.log.append(node)
        return node

    def save(
        self,
        node: Node,
        variable: AutogradTensor | None,
        when: Guard,
        role: Role = "internal",
        used_by: tuple[str, ...] = (),
        is_direct: bool = False,
    ) -> Slot:
        """What the operation saves, as hooks and checkpoints leave it."""
        kept = variable if self.checks_saves else None
        slot = self.keep(node, kept, when, role, used_by, is_direct)
        if self.recomputation and self.checks_saves:
            self.recomputation.take(slot, role)
        return slot

    def write(
        self,
        site: Site,
        variable: AutogradTensor,
        operation: str,
        when: Guard = TRUE,
        kind: Literal["write", "step", "swap"] = "write",
        bumps: bool = True,
    ) -> Write:
        write = self.stamp(Write(), site, when)
        self.changed.append(variable)
        write.variable, write.operation, write.kind = variable, operation, kind
        write.memory, write.counter = variable.memory, variable.counter if bumps else None
        write.is_whole, write.restores, write.origin = variable.is_whole, False, None
        write.is_scaling, write.variant = False, ""
        if kind == "swap":
            variable.swaps = (*variable.swaps, write)
        elif variable.memory.slots or variable.memory.is_watched:
            variable.memory.writes.append(write)
        else:  # nothing can depend on the earlier writes
            variable.memory.writes[:] = (write,)
            self.harmless_writes += not (self.grad or variable.history.edges)
        if write.counter is not write.memory and isinstance(write.counter, Memory):
            write.counter.writes.append(write)  # `.data = ...` gave it other memory, but no version
        if self.log is not None:
            self.log.append(write)
        if self.on_write:
            self.on_write(write)
        return write

    def check_write(self, write: Write, feeds: Guard, context: Guard) -> None:
        """Notes what torch refuses. `feeds` is whether what is written in requires grad.

        `context` is the statement's path. On a part of it, the statement may write another tensor.
        """
        logic, variable = self.logic, write.variable
        tracked = logic.both(write.when, self.grad)
        for target, guard in variable.history.edges:
            if isinstance(target, Leaf) and (when := logic.both(tracked, guard)):
                self.refusals.append(Refusal(write, when, "leaf", target.site, context))
        if restriction := variable.restriction:
            requires = self._surely(restriction, logic.either(restriction.base.requires, feeds))
            self._refuse(write, restriction, logic.both(tracked, requires), context)
        self.check_overlap(write, context)

    def check_overlap(self, write: Write, context: Guard = FALSE) -> None:
        if write.variable.overlap and not _FINE_WHEN_EXPANDED.fullmatch(write.operation):
            self.refuse_overlap(write, context)

    def refuse_overlap(self, write: Write, context: Guard = FALSE) -> None:
        if write.variable.overlap:
            self._refuse(write, write.variable.overlap, write.when, context or write.when)

    def restrict(
        self, kind: str, site: Site, base: AutogradTensor, when: Guard = TRUE
    ) -> Restriction:
        base.memory.is_watched = True
        history = base.restriction.base if base.restriction else base.history
        return Restriction(kind, site, self.time, history, when)

    def use_view(self, view: AutogradTensor, guard: Guard) -> None:
        """A restricted view may not be used in a graph once its memory has been written."""
        restriction, logic, path = view.restriction, self.logic, self.path()
        if restriction is None:
            return
        used = logic.both(
            logic.both(path, guard), self._surely(restriction, restriction.base.requires)
        )
        for write in reversed(view.memory.writes):
            if write.time <= restriction.time or not used:
                break
            is_seen = write.counter is view.counter and write.synthetic_call == self.synthetic_call
            if is_seen and (when := logic.both(logic.both(used, write.when), restriction.when)):
                self.refusals.append(Refusal(write, when, "base", restriction.site, path))

    def rebase(self, history: History, node: Node, requires: Guard) -> None:
        """From now on the gradient goes through the node of an in-place operation."""
        self.redirect(history, [(node, TRUE)], requires)

    def redirect(self, history: History, edges: list[Edge], when: Guard = TRUE) -> None:
        logic, path = self.logic, self.path()
        if logic.without(history.born_under, path):
            when = logic.both(when, path)
        new = [(target, logic.both(guard, when)) for target, guard in edges]
        new += [(target, logic.without(guard, when)) for target, guard in history.edges]
        merged: dict[Node | Leaf, Guard] = {}
        history.requires = FALSE
        for target, guard in new:
            if guard:
                merged[target] = logic.either(merged.get(target, FALSE), guard)
                history.requires = logic.either(history.requires, guard)
        history.edges = list(merged.items())

    def set_requires_grad(self, site: Site, variable: AutogradTensor, wanted: Guard) -> None:
        logic, history = self.logic, variable.history
        self.changed.append(variable)
        if variable.is_view:
            if self.flows([(variable, TRUE)]) == TRUE:
                return
            variable.history = History(history.born_under)
            variable.history.edges = [e for e in history.edges if isinstance(e[0], Node)]
            variable.history.derivation = history.derivation
            variable.is_view, history = False, variable.history
        operation = REQUIRES_GRAD if wanted else FREEZE
        history.rederive(Derivation(site, self.time, self.path(), operation, {"input": variable}))
        is_leaf = TRUE
        for target, guard in history.edges:
            if isinstance(target, Node):
                is_leaf = logic.without(is_leaf, guard)
        leaf = variable.leaf()
        leaf.site = leaf.site or site
        self.redirect(history, [(leaf, wanted)], is_leaf)

    def keep(
        self,
        node: Node,
        variable: AutogradTensor | None,
        when: Guard,
        role: Role,
        used_by: tuple[str, ...] = (),
        is_direct: bool = False,
    ) -> Slot:
        slot = Slot()
        slot.node, slot.time, slot.when = node, self.time, self.logic.both(node.when, when)
        slot.site, slot.until, slot.needs_gpu, slot.recomputation = node.site, math.inf, False, None
        if self.recomputed_slots is not None:
            self.recomputed_slots.append(slot)
        slot.used_by, slot.is_direct, slot.apart_from, slot.curvature = used_by, is_direct, (), 1
        slot.is_read_again = False
        if variable is not None:
            slot.variable, slot.memory, slot.counter = variable, variable.memory, variable.counter
            slot.role = role
            variable.memory.slots.append(slot)
        else:
            slot.variable = slot.memory = slot.counter = None
            slot.role = "internal"
        node.slots.append(slot)
        return slot

    def _surely(self, restriction: Restriction, requires: Guard) -> Guard:
        """Drops assumptions if the base had no graph: what is copied into it is likely data."""
        return requires if restriction.had_graph else self.logic.unassumed(requires)

    def _refuse(self, write: Write, why: Restriction, when: Guard, context: Guard) -> None:
        if when := self.logic.both(when, why.when):
            self.refusals.append(Refusal(write, when, why.kind, why.site, context))
