"""Writes that may have gone past the version counter, each with a way to undo it on a copy.

Undoing tells exactly whether a saved tensor changed: not if the write went to its neighbours,
put the same values there, or was reverted before the backward.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from gradguard.tracer.tensors import (
    as_stored,
    byte_range,
    has_values,
    is_capturing,
    overlap,
    same_values,
    unobserved,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from gradguard.tracer.writes import Write

_KEPT_WRITES = 4096
_KEPT_BYTES = 32 << 20
_SAMPLE = 16_384  # of a larger tensor, only so many leading elements are kept
_LARGEST_UNDO = 256 << 20
COLLECTIVE = "collective"  # the operation of a write by a process group
# These change all of their target or nothing, so a sample speaks for the whole.
_UNIFORM = frozenset({"copy_", "add_", "sub_", "mul_", "div_", "lerp_", COLLECTIVE})
_EVERYWHERE = range(1 << 62)


class Sample(NamedTuple):
    """Old values, and where in the storage they were."""

    values: Tensor
    stride: tuple[int, ...]
    offset: int


class HiddenWrite(NamedTuple):
    write: Write
    extent: range = _EVERYWHERE  # in bytes
    old: Sample | None = None  # None: take it that the values changed
    rebound: int | None = None  # for `.data = `: the one tensor that it affects


class HiddenWrites:
    def __init__(self) -> None:
        self.total = 0
        self.newest = 0  # a tick; 0 when none is kept
        self._writes: deque[HiddenWrite] = deque()
        self._bytes = 0
        # Sharding frees a storage and fills it again, so its old values mean nothing.
        self.resized: WeakValueDictionary[int, torch.UntypedStorage] = WeakValueDictionary()

    def add(self, hidden: HiddenWrite) -> None:
        if not hidden.write.stack:
            return
        self.total += 1
        self.newest = max(self.newest, hidden.write.tick)
        self._writes.append(hidden)
        self._bytes += _size(hidden)
        while self._writes and (self._bytes > _KEPT_BYTES or len(self._writes) > _KEPT_WRITES):
            self._bytes -= _size(self._writes.popleft())

    def latest(self, count: int) -> list[HiddenWrite]:
        return list(self._writes)[-count:]

    def since(self, tick: int) -> list[HiddenWrite]:
        recent = (each for each in list(self._writes) if each.write.tick >= tick)
        return [each for each in recent if each.write.storage not in self.resized]

    def clear(self) -> None:
        self._writes.clear()
        self.newest = self._bytes = 0


def about_to_write(write: Write, target: Tensor) -> HiddenWrite:
    """A target whose old values cannot be had is given up: the write then overlaps nothing."""
    if not has_values(target) or is_capturing():
        return HiddenWrite(write, range(0))
    uniform = write.operation.removeprefix("_foreach_") in _UNIFORM
    old = sample(target) if uniform or target.numel() <= _SAMPLE else None
    return HiddenWrite(write, byte_range(target), old)


def about_to_rebind(write: Write, target: Tensor) -> HiddenWrite:
    if not has_values(target) or is_capturing():
        return HiddenWrite(write, range(0))
    return HiddenWrite(write, old=sample(target), rebound=target._cdata)


def sample(tensor: Tensor, most: int = _SAMPLE) -> Sample:
    with unobserved():
        part = _leading(as_stored(tensor), most)
        return Sample(part.clone(), part.stride(), int(part.storage_offset()))


def write_that_changed(
    saved: Tensor, writes: list[HiddenWrite], relevant_part: Callable[[Tensor], Tensor]
) -> HiddenWrite | None:
    """The first of `writes` that changed `relevant_part(saved)`, unless a later one undid it."""
    if not has_values(saved) or is_capturing():
        return None
    with unobserved():
        if rebinding := next((w for w in writes if w.rebound == saved._cdata), None):
            # The tensor has moved to other memory since, so no other write concerns it.
            assert rebinding.old is not None
            same = same_values(
                relevant_part(rebinding.old.values), relevant_part(sample(saved).values)
            )
            return None if same else rebinding
        extent = byte_range(saved)
        writes = [each for each in writes if each.rebound is None and overlap(each.extent, extent)]
        unknown = next((each for each in writes if each.old is None), None)
        if unknown or not writes:
            return unknown
        return _first_to_change(as_stored(saved), writes, relevant_part)


def _first_to_change(
    saved: Tensor, writes: list[HiddenWrite], relevant_part: Callable[[Tensor], Tensor]
) -> HiddenWrite | None:
    size = saved.untyped_storage().nbytes()
    if size > _LARGEST_UNDO:
        return None
    memory = saved.as_strided((size // saved.element_size(),), (1,), 0)
    present = later = relevant_part(saved)
    first = None
    for write in reversed(writes):
        assert write.old is not None
        values, stride, offset = write.old
        if 0 in (step for step, n in zip(stride, values.shape, strict=True) if n > 1):
            continue  # an expanded tensor cannot be written back
        memory = memory.view(values.dtype).as_strided_scatter(values, values.shape, stride, offset)
        place = saved.shape, saved.stride(), saved.storage_offset()
        earlier = relevant_part(memory.view(saved.dtype).as_strided(*place))
        if not same_values(earlier, later):
            first = write
        later = earlier
    return None if same_values(later, present) else first


def _leading(tensor: Tensor, most: int) -> Tensor:
    for dimension, size in enumerate(tensor.shape):
        if tensor.numel() <= most:
            break
        tensor = tensor.narrow(dimension, 0, max(1, size * most // tensor.numel()))
    return tensor


def _size(hidden: HiddenWrite) -> int:
    return hidden.old.values.nbytes if hidden.old else 0
