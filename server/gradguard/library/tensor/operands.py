"""Finds the tensors in a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import TRUE, Guard
from gradguard.interpreter.choice import Choice, Option
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value
from gradguard.library.tensor import roles, tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

Tensors = list[tuple["Tensor", Guard]]


def operand_tensors(
    m: Machine, value: Value | None, is_sure: bool = False, depth: int = limits.OPERAND_DEPTH
) -> Tensors:
    """A tensor, or those in a sequence. With `is_sure`, an unknown value here must be a tensor."""
    if type(value) is tensors.Tensor:
        return [(value, TRUE)]
    if type(value) is Unknown:
        tensor = roles.tensor_for(m, value, is_sure)
        return [(tensor, TRUE)] if tensor else []
    if isinstance(value, tensors.Pieces):
        return [(value.first, TRUE)]
    if isinstance(value, Instance) and isinstance(value.contents, SequenceValue):
        value = value.contents
    if type(value) is Choice:
        parts = [option for option in value.options if m.logic.overlap(option[1], m.path)]
    elif isinstance(value, SequenceValue):
        parts, depth, is_sure = _within_depth(m, value.present(m), depth), depth - 1, False
    else:
        return []
    both = m.logic.both
    return [
        (tensor, both(guard, inner))
        for part, guard in parts
        for tensor, inner in operand_tensors(m, part, is_sure, depth)
    ]


def reachable_tensors(m: Machine, value: Value, depth: int = limits.REACHABLE_DEPTH) -> Tensors:
    """Also those in dictionaries and records: what a function hands over or gives back."""
    if isinstance(value, Instance) and "training" not in value.attrs and value.state is None:
        parts = [(part, TRUE) for part in (*value.attrs.values(), value.contents) if part]
    elif isinstance(value, Dictionary):
        parts = [(part, guard) for _, part, guard in value.entries(m)]
    elif isinstance(value, SequenceValue):
        parts = value.present(m)
    elif isinstance(value, Choice):
        parts, depth = value.options, depth + 1
    elif isinstance(value, Unknown) and value.tag is None and value.role is None:
        return []
    else:
        return operand_tensors(m, value, depth=0)
    return [
        (tensor, m.logic.both(guard, inner))
        for part, guard in _within_depth(m, parts, depth)
        for tensor, inner in reachable_tensors(m, part, depth - 1)
    ]


def all_reachable_tensors(m: Machine, values: Iterable[Value]) -> Tensors:
    return [found for value in values for found in reachable_tensors(m, value)]


def _within_depth(m: Machine, parts: list[Option], depth: int) -> list[Option]:
    if parts and not depth:
        m.give_up(Reason.DEEP_CONTAINER)
        return []
    return parts


def one_tensor(m: Machine, value: Value | None) -> Tensor | None:
    if isinstance(value, Unknown):
        return roles.tensor_for(m, value, is_sure=True)
    return value if isinstance(value, tensors.Tensor) else None
