"""What a statement reads and changes, in all its calls. Independent statements may swap."""

from __future__ import annotations

import ast
from bisect import bisect_right
from collections.abc import Hashable, Iterable

from gradguard import limits
from gradguard.analysis.fix_evidence import text_checks, training
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    is_clip,
    is_followed,
    is_imported,
    known_tensors,
)
from gradguard.analysis.fix_evidence.syntax_tree import (
    ParentMap,
    called_name,
    looks_up_variables,
    names,
    start,
)
from gradguard.autograd.graph import Backward, Leaf
from gradguard.gaps import Reason
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame
from gradguard.interpreter.functions import Generator
from gradguard.interpreter.modules import Globals
from gradguard.interpreter.sequences import Lazy, SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import MISSING, Value
from gradguard.library.exposure import Exposure
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor import roles
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer

_SHAPE = ("shape", "size", "dim", "ndim", "dtype", "device", "numel", "requires_grad")
_GENERATOR, _MODE, _OUTPUT = "the random generator", "train or eval", "what is printed or logged"
# These gaps hide no effect of a statement. Unknown calls are judged by their exposures.
_HARMLESS_GAPS = (
    *(Reason.UNKNOWN_CALL, Reason.UNKNOWN_CONTEXT, Reason.SUMMARISED_LOOP, Reason.LARGE_FIX),
    *(Reason.COMPLEX_CONDITION, Reason.UNDECIDED_HAZARD, Reason.NO_WITNESS),
    *(Reason.MANY_RAISING_PATHS, Reason.OLD_BACKWARDS, Reason.LONG_GRADIENT_HISTORY),
    Reason.ZEROED_GRADIENTS,
)


def effects_of(index: EvaluationIndex, frame: Frame, statements: list[ast.stmt]) -> list[Effects]:
    """Of each statement, over all the times that the frame's function ran."""
    found = [Effects(index, statement) for statement in statements]
    function, callers = getattr(frame.function, "node", None), dict[Frame, Effects | None]()

    def owner(node: ast.AST, inside: Frame) -> Effects | None:
        if inside.module is frame.module and getattr(inside.function, "node", None) is function:
            position = bisect_right(statements, start(node), key=start) - 1
            is_held = position >= 0 and ParentMap.contains(statements[position], node)
            return found[position] if is_held else None
        if inside not in callers:
            callers[inside] = owner(inside.site.node, inside.site.frame) if inside.site else None
        return callers[inside]

    for use in index.uses:
        if effects := owner(use.node, use.frame):
            effects.note(use)
    for write, *_ in index.writes:
        if effects := owner(write.site.node, write.site.frame):
            variable = write.variable
            effects.changes.update((variable.memory.gradient_of or variable.memory, variable))
            effects.has_step |= write.kind == "step"
    for backward in index.state.tape.backwards:
        if effects := owner(backward.site.node, backward.site.frame):
            effects.backwards.append(backward)
    for exposure in index.state.exposures:
        if effects := owner(exposure.site.node, exposure.site.frame):
            effects.note_exposure(exposure)
    for gap in index.state.machine.gaps:
        if gap.reason not in _HARMLESS_GAPS and (effects := owner(gap.site.node, gap.site.frame)):
            effects.is_followed = False
    return found


class Effects:
    """Values are known by their memory, gradients by their leaf, other state by object or name."""

    def __init__(self, index: EvaluationIndex, statement: ast.stmt) -> None:
        self._index = index
        self.statement = statement
        self.reads: set[Hashable] = {("name", name) for name in names([statement], ast.Load)}
        self.changes: set[Hashable] = {("name", name) for name in _bound(statement)}
        self.backwards: list[Backward] = []  # the gradients that they give are not in `changes`
        self.has_step = False
        self.is_followed = True  # else it may have any other effect too

    def touches(self, things: Iterable[Hashable]) -> bool:
        return any(thing in self.reads or thing in self.changes for thing in things)

    def depends_on(self, other: Effects) -> bool:
        return self.touches(other.changes) or other.touches(self.changes)

    def note_exposure(self, exposure: Exposure) -> None:
        self.is_followed &= exposure.is_inert and not exposure.callbacks
        self.changes.update((_GENERATOR, _OUTPUT))
        reached = self._index.reach.of(exposure)
        self._note_all(reached, self.reads if exposure.only_reads_values else self.changes)

    def _note_all(self, values: Iterable[Value], effects: set[Hashable]) -> None:
        for value in values:
            if isinstance(value, Tensor):
                effects.update((value, value.memory.gradient_of or value.memory))
            elif isinstance(value, SequenceValue | Dictionary):
                self.reads.add(value)
            elif optimizer := _optimizer(value):
                effects.add(optimizer)

    def note(self, use: Use) -> None:
        node, parent = use.node, self._index.parent(use)
        if isinstance(node, ast.Name) and node.id not in use.frame.scope.names:
            self.reads.add(("name", node.id))
        self.changes.update(("name", name) for name in use.frame.outer_names or ())
        if isinstance(node, ast.Call):
            self._note_call(use, node)
        if looks_up_variables(node) or isinstance(use.value, Globals) or self._resumes(use):
            self.is_followed = False
        attribute = parent.attr if isinstance(parent, ast.Attribute) else ""
        is_stored = not isinstance(getattr(parent, "ctx", ast.Load()), ast.Load) and (
            getattr(parent, "value", None) is node
        )
        if attribute:
            (self.changes if is_stored else self.reads).add(("attribute", attribute))
        for value in choices(use.value):
            if is_stored and not attribute:
                self.changes.add(value)
            self._note_value(use, value, parent, attribute)

    def _resumes(self, use: Use) -> bool:
        """The log has a generator's work at the statement that made it, not where it is done."""
        state, value = self._index.state, use.value
        is_lazy = isinstance(value, Lazy | Generator) or (
            value in state.machine.generators and value not in state.listings
        )
        return is_lazy and isinstance(use.node, ast.Name | ast.Attribute)

    def _note_call(self, use: Use, call: ast.Call) -> None:
        for callee in choices(self._index.callee(use, call)):
            name = getattr(callee, "qualified", "").rpartition(".")[2] or called_name(call)
            if name == "print":
                self.changes.add(_OUTPUT)
            if not is_followed(callee) and text_checks.draws_random_numbers(name):
                self.changes.add(_GENERATOR)

    def _note_value(self, use: Use, value: Value, parent: ast.AST | None, attribute: str) -> None:
        index = self._index
        if isinstance(parent, ast.keyword | ast.Starred):
            parent = index.tree(use.frame).parent(parent)
        call = index.tree(use.frame).parent(parent) if parent and attribute else parent
        is_called = isinstance(call, ast.Call) and call.func in (use.node, parent)
        callee = index.callee(use, call) if isinstance(call, ast.Call) else None
        is_unseen = callee is not None and not is_followed(callee) and (is_called or not attribute)
        action = called_name(call) if is_unseen else ""
        optimizer = _optimizer(value)
        if optimizer:
            if action in ("zero_grad", "unscale_"):
                self.changes.update(training.leaves_of(index, optimizer))
            elif is_unseen or attribute in ("param_groups", "state"):
                self.changes.add(optimizer)
                self.reads.update(index.reach.from_values([optimizer.groups, *_groups(optimizer)]))
                for leaf in training.leaves_of(index, optimizer) if action == "step" else ():
                    self.reads.add(leaf)
                    self.changes.add(leaf.variable and leaf.variable.memory)
        elif nn_module.is_module(value) or _is_unknown_network(value):
            if is_unseen or isinstance(parent, ast.For | ast.comprehension):
                self._note_network(value, action, is_forward=is_called and not attribute)
        elif tensors := known_tensors(value):
            if attribute == "grad" or (is_unseen and callee and is_clip(callee)):
                self.changes.update(tensor.leaf() for tensor in tensors)
            elif attribute not in _SHAPE:
                self.reads.update(t.memory.gradient_of or t.memory for t in tensors)
                self.reads.update(tensors)
        if isinstance(value, SequenceValue | Dictionary | Instance | Unknown) and not optimizer:
            self._note_object(value, parent, attribute if is_called and is_unseen else "")
        is_read_whole = (is_unseen and not attribute and not is_called) or isinstance(
            parent, ast.FormattedValue
        )
        if isinstance(value, Unknown) or (is_read_whole and not isinstance(value, Tensor)):
            self._note_all(index.reach.from_values([value]), self.reads)

    def _note_network(self, network: Value, action: str, is_forward: bool) -> None:
        m = self._index.state.machine
        state = [tensor for _, tensor, _ in nn_module.state_of(m, network, ("parameter", "buffer"))]
        leaves: list[Leaf] = [tensor.leaf() for tensor in state if tensor.kind == "parameter"]
        if action == "zero_grad":
            self.changes.update(leaves)
        elif action in ("train", "eval"):
            self.changes.add(_MODE)
        elif is_forward:
            self.reads.update([_MODE, *(tensor.memory for tensor in state)])
            self.changes.update(tensor.memory for tensor in state if tensor.kind == "buffer")
            self.changes.add(_GENERATOR)
        elif not action.endswith("parameters") or action.startswith("reset"):
            self.reads.update([*leaves, *(tensor.memory for tensor in state)])

    def _note_object(self, value: Value, parent: ast.AST | None, method: str) -> None:
        if nn_module.is_module(value) or is_imported(value):
            return
        is_drawn_from = isinstance(parent, ast.For | ast.comprehension) and not isinstance(
            value, SequenceValue | Dictionary
        )
        if is_drawn_from:  # a loader may shuffle
            self.changes.add(_GENERATOR)
        is_scaler = isinstance(value, Instance) and value.cls.inherits("torch.amp.GradScaler")
        changes = (
            method == "update"
            if is_scaler
            else bool(method) and text_checks.may_change_its_object(method)
        )
        (self.changes if changes else self.reads).add(value)
        scheduled = value.attrs.get("optimizer") if isinstance(value, Instance) and method else None
        for optimizer in filter(None, map(_optimizer, choices(scheduled) if scheduled else ())):
            self.changes.update((optimizer, *_groups(optimizer)))


def _groups(optimizer: Optimizer) -> list[Value]:
    """Torch keeps the program's own dictionaries, where the model has copies."""
    return [*optimizer.groups.frozen_parts(), *(each.written for each in optimizer.given_groups)]


def _optimizer(value: Value) -> Optimizer | None:
    """Also for a part of one that has no model, such as its `state`."""
    for _ in range(limits.NAME_PARTS):
        if isinstance(value, Unknown):
            if optimizer := roles.known(value).optimizer:
                return optimizer
            value = value.owner or MISSING
    state = value.state if isinstance(value, Instance) else None
    return state if isinstance(state, Optimizer) else None


def _is_unknown_network(value: Value) -> bool:
    return isinstance(value, Unknown) and roles.is_network(value)


def _bound(statement: ast.stmt) -> set[str]:
    """A comprehension's variables are its own."""
    inner = [node.target for node in ast.walk(statement) if isinstance(node, ast.comprehension)]
    own = {node for target in inner for node in ast.walk(target)}
    return {
        node.id
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in own
    }
