"""`tensor[index]`, read and written."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from gradguard.autograd.graph import History
from gradguard.guards import TRUE
from gradguard.interpreter.choice import Choice, options_of
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Symbol
from gradguard.interpreter.values import Const, Slice, Value, constant, is_none
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, grad_attribute, operations, shapes, tensors
from gradguard.library.tensor.geometry import Geometry, NoElements, broadcast, dense
from gradguard.library.tensor.operands import Tensors, operand_tensors

if TYPE_CHECKING:
    from gradguard.autograd.graph import Node
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor


def read(m: Machine, tensor: Tensor, index: Value) -> Value:
    if isinstance(constant(index), str):
        return m.unknown()  # so it was a dictionary after all
    if is_basic(index):
        return _view(m, tensor, index)
    tape = torch_state(m).tape
    requires = m.logic.both(tape.grad, tensor.history.requires)
    node = tape.node(m.site(), "indexing", {"input": [(tensor, 1)]}) if requires else None
    if node:
        _save_indices(m, node, index, requires, "input")
    result = tensors.Tensor(History(m.path, node, requires)).like(tensor)
    result.is_foreign = tensor.is_foreign
    result.lay_out(tensor.geometry and shapes.attempt(_picked, tensor.geometry, _parts(index)))
    if not _index_tensors(m, index):  # an index that we cannot read may be a number
        tensor.memory.may_be_shared = result.memory.may_be_shared = True
    return derivations.record(m, result, "indexing", {"input": tensor, "index": _parts_of(index)})


def write(m: Machine, tensor: Tensor, index: Value, value: Value) -> None:
    if isinstance(constant(index), str):
        return
    tape, sources = torch_state(m).tape, operand_tensors(m, value)
    feeds = tape.requires(sources)
    requires = m.logic.both(tape.grad, m.logic.either(tensor.history.requires, feeds))
    node, is_all = None, _is_all(tensor, index)
    if requires:
        node = tape.node(m.site(), "the assignment", {"input": [(tensor, 1)], "other": sources})
        if not is_all:
            _save_indices(m, node, index, requires, "other")
    derivations.record_write(m, tensor, "index assignment", {"input": tensor, "other": value})
    write = operations.overwrite(m, tensor, "index_put_", node, requires)
    write.operation, write.is_whole = "index assignment", tensor.is_whole and is_all
    if is_all and tensor.memory.gradient_of:
        is_zero = constant(value) == 0
        grad_attribute.written(m, tensor.memory.gradient_of, "zero_" if is_zero else "copy_")
    if tensor.overlap and is_basic(index):
        part = tensor.geometry and shapes.attempt(_sliced, tensor.geometry, _parts(index))
        is_itself = any(given.memory is tensor.memory for given, _ in sources)
        if (part.overlaps() if part else is_all) and not is_itself:
            tape.refuse_overlap(write)


def is_basic(index: Value) -> bool:
    """Whether the index surely gives a view."""
    if isinstance(index, Choice):
        return all(is_basic(option) for option, _ in options_of(index))
    if isinstance(index, SequenceValue):
        parts = index.frozen_parts()
        return index.kind == "tuple" and all(
            type(p) is not SequenceValue and is_basic(p) for p in parts
        )
    if isinstance(index, Const):
        return not isinstance(index.value, bool)
    if isinstance(index, tensors.Tensor):
        return index.dtype == "int64" and index.geometry is not None and not index.geometry.shape
    return isinstance(index, Slice | Scalar) or (isinstance(index, Symbol) and index.whole)


def has_slice(index: Value) -> bool:
    return is_basic(index) and any(
        isinstance(part, Slice) or constant(part) is Ellipsis for part in _parts(index)
    )


def _view(m: Machine, tensor: Tensor, index: Value) -> Tensor:
    parts = _parts(index)
    geometry = tensor.geometry and shapes.attempt(_sliced, tensor.geometry, parts)
    skips = any(isinstance(part, Slice) and not is_none(part.step) for part in parts[:1])
    is_strided = skips or not all(map(_keeps_layout, parts[1:]))
    layout = tensors.STRIDED if is_strided else tensors.CONTIGUOUS
    view = tensor.view(m).cover(m, geometry, layout, is_whole=False)
    if tensor.geometry and not geometry:
        view.is_empty = _leaves_nothing(tensor.geometry, parts)
    return view


def _leaves_nothing(geometry: Geometry, parts: list[Value]) -> bool:
    try:
        _sliced(geometry, parts)
    except (LookupError, ValueError) as error:
        return isinstance(error, NoElements)
    return False


def _sliced(geometry: Geometry, parts: list[Value]) -> Geometry:
    dim = 0
    for position, part in enumerate(parts):
        if is_none(part):
            geometry, dim = geometry.unsqueezed(dim), dim + 1
        elif constant(part) is Ellipsis:
            dim = len(geometry.shape) - sum(not is_none(later) for later in parts[position + 1 :])
        elif isinstance(part, Slice) and (bounds := part.constant()):
            kept = range(geometry.shape[dim])[bounds]
            geometry, dim = geometry.narrowed(dim, len(kept), kept.step), dim + 1
        elif isinstance(part, Slice | Choice):
            raise LookupError
        else:
            geometry = geometry.without(dim)
    return geometry


def _picked(source: Geometry, parts: list[Value]) -> Geometry:
    """For indices that stand side by side, after any number of whole slices."""
    whole = sum(1 for _ in takewhile(_is_everything, parts))
    picks = [
        (part.geometry.shape if part.geometry and part.dtype == "int64" else None)
        if isinstance(part, tensors.Tensor)
        else (numbers := shapes.sizes_in(part)) and type(part) is SequenceValue and (len(numbers),)
        for part in parts[whole:]
    ]
    known = [shape for shape in picks if shape]
    if len(known) < len(picks):
        raise LookupError
    shape = source.shape[:whole] + broadcast(*known) + source.shape[len(parts) :]
    return dense(shape) if source.is_contiguous() or len(shape) < 2 else Geometry(shape, None)


def _parts(index: Value) -> list[Value]:
    return (
        index.frozen_parts()
        if isinstance(index, SequenceValue) and index.kind == "tuple"
        else [index]
    )


def _parts_of(index: Value) -> list[tuple[Value, int]]:
    return [(part, TRUE) for part in _parts(index) if part.merges]


def _is_all(tensor: Tensor, index: Value) -> bool:
    """Torch then assigns to the tensor itself, and not to a view of it."""
    parts, geometry = _parts(index), tensor.geometry
    if geometry and is_basic(index):
        return shapes.attempt(_sliced, geometry, parts) == geometry
    return all(_is_everything(part) or constant(part) is Ellipsis for part in parts)


def _is_everything(part: Value) -> bool:
    return isinstance(part, Slice) and part.constant() == slice(None)


def _keeps_layout(part: Value) -> bool:
    return _is_everything(part) or is_none(part)


def _index_tensors(m: Machine, index: Value) -> Tensors:
    parts = index.frozen_parts() if isinstance(index, SequenceValue) else [index]
    return [
        found
        for part in parts
        if part.merges and not is_basic(part)
        for found in operand_tensors(m, part)
    ]


def _save_indices(m: Machine, node: Node, index: Value, requires: int, user: str) -> None:
    found = _index_tensors(m, index)
    if not found:
        torch_state(m).tape.save(node, None, requires)
    for tensor, guard in found:
        torch_state(m).tape.save(
            node, tensor, m.logic.both(requires, guard), "input", (user,), True
        )
