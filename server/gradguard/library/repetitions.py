"""What a long call does to the graph, in one node. See `interpreter/repeated_calls.py`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from gradguard import limits
from gradguard.autograd.graph import History, Leaf, Node, next_memory_number
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.interpreter.choice import Choice
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Function
from gradguard.interpreter.repeated_calls import Repetition
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.interpreter.values import MISSING, Arguments, Const, Flag, Value
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations, roles
from gradguard.library.tensor.operands import Tensors, all_reachable_tensors
from gradguard.library.tensor.tensors import Pieces, Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class Mark(NamedTuple):
    """The state of the tape when a call starts."""

    time: int
    memory_number: int
    changed: int


def mark(m: Machine) -> Mark:
    tape = torch_state(m).tape
    return Mark(tape.time, next_memory_number(), len(tape.changed))


def call_key(m: Machine, args: Arguments) -> Hashable:
    """Equal for calls that take the same branches, as far as their arguments decide that."""
    parts = (_key(value, limits.KEY_DEPTH) for value in args.values())
    return bool(torch_state(m).tape.grad), *args.keywords, *parts


def _key(value: Value, depth: int) -> Hashable:
    if isinstance(value, Tensor):
        return bool(value.history.requires)
    if isinstance(value, Symbol):
        return bool(getattr(value, "tag", None)), value.kind
    if isinstance(value, SequenceValue | Dictionary | Choice) and depth:
        return tuple(_key(part, depth - 1) for part in _parts(value))
    if isinstance(value, Const):
        return repr(value.value)
    return value.node if isinstance(value, Function) else value


def _parts(value: SequenceValue | Dictionary | Choice) -> list[Value]:
    if isinstance(value, Choice):
        return [option for option, _ in value.options]
    return value.frozen_parts() if isinstance(value, SequenceValue) else [*value.slots.values()]


def repetition(m: Machine, args: Arguments, made: list[Value], start: Mark) -> Repetition | None:
    """None if the call has written an older tensor, or gives what cannot be made anew."""
    tape = torch_state(m).tape
    for tensor in tape.changed[start.changed :]:
        is_statistic = getattr(tensor, "kind", "") == "buffer" and not tensor.memory.slots
        if tensor.memory.number < start.memory_number and not is_statistic:
            return None
    if not all(_is_data(value, limits.REACHABLE_DEPTH) for value in made):
        return None
    given = {to for tensor, _ in _inputs(m, args) for to, _ in tensor.history.edges}
    pending = [to for tensor, _ in all_reachable_tensors(m, made) for to, _ in tensor.history.edges]
    seen, weights = set[Node | Leaf](), Tensors()
    while pending:
        if (target := pending.pop()) in seen or target in given:
            continue
        seen.add(target)
        if isinstance(target, Leaf):
            weight = target.variable
            if isinstance(weight, Tensor) and weight.memory.number < start.memory_number:
                weights.append((weight, TRUE))
        elif target.time > start.time:
            pending += [to for to, _ in target.edges]
        elif not given:
            return None  # it builds on a graph that it was not handed

    def repeat(args: Arguments) -> list[Value]:
        inputs = _inputs(m, args)
        requires = m.logic.both(tape.grad, tape.requires(inputs + weights))
        node = operations.as_one_layer(m, inputs, weights, requires) if requires else None
        return [_anew(m, value, node, requires) for value in made]

    return repeat


def _inputs(m: Machine, args: Arguments) -> Tensors:
    given = (value for value in args.values() if not isinstance(value, Instance))
    return all_reachable_tensors(m, given)


def _is_data(value: Value, depth: int) -> bool:
    if isinstance(value, SequenceValue | Dictionary | Choice):
        inner = depth if isinstance(value, Choice) else depth - 1
        return depth > 0 and all(_is_data(part, inner) for part in _parts(value))
    if isinstance(value, Unknown):
        return not (roles.is_network(value) or roles.known(value).optimizer)
    is_plain = value is MISSING or isinstance(value, Const | Flag | Symbol | Pieces)
    return is_plain or (isinstance(value, Tensor) and not value.kind)


def _anew(m: Machine, value: Value, node: Node | None, requires: Guard) -> Value:
    if isinstance(value, Choice):  # its guards belong to the first call
        value = max(_parts(value), key=lambda v: (v.merges, v.takes_name, v is not MISSING))
    if isinstance(value, Pieces):
        value = SequenceValue(m, "tuple", [value.first] * 2, open=True)
    if isinstance(value, Tensor):
        has_graph = node and value.history.requires
        tensor = Tensor(
            History(m.path, node, requires) if has_graph else History(m.path, None, FALSE)
        )
        tensor.is_foreign = value.is_foreign
        return tensor.like(value)
    if isinstance(value, SequenceValue):
        parts = [_anew(m, part, node, requires) for part in value.frozen_parts()]
        return SequenceValue(m, value.kind, parts, value.open)
    if isinstance(value, Dictionary):
        twin = value.copy(m)
        twin.slots = {key: _anew(m, part, node, requires) for key, part in value.slots.items()}
        return twin
    if isinstance(value, Unknown) and isinstance(graph := value.tag, roles.Graph):
        unknown = value.blend(value.kind)
        unknown.tag = graph._replace(node=node, requires=requires) if node else None
        return unknown
    return value.sibling(value.kind) if isinstance(value, Symbol) else value
