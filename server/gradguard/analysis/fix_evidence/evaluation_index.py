"""Indexes the machine's evaluations: which values an expression had, and where a tensor was."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from gradguard import limits
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap, end
from gradguard.analysis.fix_evidence.write_log import LoggedWrite
from gradguard.autograd.graph import Memory
from gradguard.hazards import Piece
from gradguard.interpreter.choice import Choice, options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Frame, Site
from gradguard.interpreter.functions import Function, Partial, Wrapped
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import MISSING, Builtin, Value
from gradguard.library.exposure import Reach
from gradguard.library.state import TorchState
from gradguard.library.tensor import backward, roles
from gradguard.library.tensor.numpy_arrays import Array
from gradguard.library.tensor.tensors import Pieces, Tensor
from gradguard.library.training import optimizers
from gradguard.source.files import SourceFile


class Use(NamedTuple):
    """One evaluation of an expression. `time` is the tape's, when it had its value."""

    node: ast.expr
    value: Value
    frame: Frame
    time: int
    position: int

    @property
    def site(self) -> Site:
        return Site(self.node, self.frame)


class EvaluationIndex:
    def __init__(self, state: TorchState, writes: list[LoggedWrite]) -> None:
        self.state = state
        self.writes = writes
        self.uses = [
            Use(*entry, position) for position, entry in enumerate(state.machine.evaluations)
        ]
        self.by_node: dict[ast.AST, list[Use]] = {}
        self.by_frame: dict[Frame, list[Use]] = {}
        for use in self.uses:
            self.by_node.setdefault(use.node, []).append(use)
            self.by_frame.setdefault(use.frame, []).append(use)
        self._trees: dict[SourceFile, ParentMap] = {}

    @cached_property
    def by_memory(self) -> dict[Memory, list[Use]]:
        found: dict[Memory, list[Use]] = {}
        memories: dict[Value, set[Memory]] = {}
        for use in self.uses:
            if use.value not in memories:
                memories[use.value] = {tensor.memory for tensor in known_tensors(use.value)}
            for memory in memories[use.value]:
                found.setdefault(memory, []).append(use)
        return found

    def tree(self, frame: Frame) -> ParentMap:
        source = frame.module.source
        if source not in self._trees:
            self._trees[source] = ParentMap(source.tree)
        return self._trees[source]

    def parent(self, use: Use) -> ast.AST | None:
        return self.tree(use.frame).parent(use.node)

    def statement(self, site: Site) -> ast.stmt | None:
        return self.tree(site.frame).statement(site.node)

    def between(self, since: float, until: float) -> list[Use]:
        first, last = (bisect_left(self.uses, t, key=lambda use: use.time) for t in (since, until))
        return self.uses[first:last]

    def before(self, node: ast.AST, frame: Frame, time: float) -> Use | None:
        """The last evaluation that came before the event at this time."""
        uses = self.by_node.get(node, [])
        count = bisect_left(uses, time, key=lambda use: use.time)
        return next((uses[i] for i in range(count - 1, -1, -1) if uses[i].frame is frame), None)

    def beside(self, use: Use, node: ast.AST) -> Use | None:
        """The evaluation of another part of the same expression, or of the whole."""
        uses = self.by_node.get(node, [])
        at = bisect_left(uses, use.position, key=lambda other: other.position)
        is_earlier = end(node) <= end(use.node) and not ParentMap.contains(node, use.node)
        order = range(at - 1, -1, -1) if is_earlier else range(at, len(uses))
        return next((uses[i] for i in order if uses[i].frame is use.frame), None)

    def operands(self, site: Site, time: float) -> Iterator[Use]:
        """What the operation at this site was given, for its event at this time."""
        for node in _operands(site.node):
            if use := self.before(node, site.frame, time):
                yield use

    def callee(self, use: Use, call: ast.Call) -> Value:
        found = self.beside(use, call.func)
        return found.value if found else Unknown()

    def is_always_tensor(self, node: ast.AST) -> bool:
        values = (value for use in self.by_node.get(node, ()) for value in choices(use.value))
        return all(isinstance(value, Tensor) for value in values)

    def has_run(self, node: ast.AST) -> bool:
        """Whether the model went through every branch of it. Other callers may take the rest."""
        names = (n for n in ast.walk(node) if isinstance(n, ast.Name))
        return all(n in self.by_node or not isinstance(n.ctx, ast.Load) for n in names)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.state.machine)

    @cached_property
    def unseen_hooks(self) -> set[Value]:
        """What code that was not followed could have put a hook on, or may get at by a callback."""
        found: set[Value] = set()
        for each in self.state.exposures:
            found |= self.reach.from_values(each.callbacks)
            if each.kind in ("call", "cut-off") and not each.only_reads_values:
                found |= self.reach.of(each)
        return found

    @cached_property
    def has_unseen_hooks_on_weights(self) -> bool:
        weights = (each for each in self.unseen_hooks if isinstance(each, Tensor))
        return self.has_global_hooks or any(each.history.leaf for each in weights)

    @cached_property
    def has_global_hooks(self) -> bool:
        """A function of torch's that is handed a callback may run it for any module or step."""
        calls = (each for each in self.state.exposures if each.callbacks and each.keeper is None)
        names = {getattr(each.code, "qualified", "") for each in calls} - {backward.REGISTER_HOOK}
        return any(name.startswith("torch.") for name in names)

    @property
    def is_forward_alone(self) -> bool:
        """The code that trains with this root is out of sight, and may do anything around it."""
        return any(each.is_assumed for each in self.state.tape.backwards)


def piece(site: Site, node: ast.AST | None = None) -> Piece:
    node = node or site.node
    return Piece(site.source.span(node), site.source.code(node))


def within(site: Site, frame: Frame) -> Site | None:
    """The site, or the call in this frame that leads to it."""
    return next((outer for outer in site.stack() if outer.frame is frame), None)


def meeting(first: Site, second: Site) -> tuple[Site, Site] | None:
    """Both sites as the innermost call that leads to both has them."""
    for ours in first.stack():
        if theirs := within(second, ours.frame):
            return (ours, theirs) if ours.is_placed and theirs.is_placed else None
    return None


def choices(value: Value) -> list[Value]:
    return [option for option, _ in options_of(value) if option is not MISSING]


def known_tensors(value: Value, depth: int = limits.FIX_LIST_DEPTH) -> list[Tensor]:
    """Those that a value is or lists. Unlike the library's look-ups, it changes nothing."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Choice):
        return [tensor for option in choices(value) for tensor in known_tensors(option, depth)]
    if isinstance(value, SequenceValue) and depth:
        return [
            tensor for part in value.frozen_parts() for tensor in known_tensors(part, depth - 1)
        ]
    if isinstance(value, Pieces):
        return [value.first]
    if isinstance(value, Array):
        return [value.tensor]
    if isinstance(value, Unknown):
        role = roles.known(value)
        return known_tensors(role.array or role.tensor or MISSING)
    return []


def is_imported(value: Value) -> bool:
    return bool(getattr(value, "qualified", None))


def is_followed(callee: Value) -> bool:
    """Whether a call runs the user's own code, so that the log shows what it does."""
    if isinstance(callee, Choice):
        return all(map(is_followed, choices(callee)))
    while isinstance(callee, Partial | Wrapped):
        callee = callee.function
    if isinstance(callee, Instance):
        return callee.overrides("forward") or callee.overrides("__call__")
    return isinstance(callee, Function)


def is_clip(callee: Value) -> bool:
    return any(
        isinstance(each, Builtin) and each.model is optimizers.clip for each in choices(callee)
    )


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    parts: list[ast.expr] = []
    if isinstance(node, ast.Call):
        parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        if isinstance(node.func, ast.Attribute):
            parts.insert(0, node.func.value)
    elif isinstance(node, ast.BinOp):
        parts = [node.left, node.right]
    elif isinstance(node, ast.UnaryOp):
        parts = [node.operand]
    elif isinstance(node, ast.Subscript):
        parts = [node.value, node.slice]
    elif isinstance(node, ast.AugAssign | ast.Assign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = [node.value, *(t.slice for t in targets if isinstance(t, ast.Subscript))]
    while parts:
        part = parts.pop(0)
        if isinstance(part, ast.Tuple | ast.List):
            parts[:0] = part.elts
        else:
            yield part.value if isinstance(part, ast.Starred) else part
