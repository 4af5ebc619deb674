"""Shapes and strides, computed as torch does. They decide whether a result is a view or a copy."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

Shape = tuple[int, ...]


class NoElements(IndexError):
    """No geometry describes an empty tensor."""


class Geometry(NamedTuple):
    shape: Shape
    strides: Shape | None  # None when only the shape is known

    def is_contiguous(self) -> bool:
        if self.strides is None:
            return False
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True

    def overlaps(self) -> bool:
        """Whether several elements are one place in memory."""
        pairs = zip(self.shape, self.strides or (), strict=False)
        return any(size > 1 and stride == 0 for size, stride in pairs)

    def axis(self, dim: int) -> int:
        """Raises IndexError, as every method here does for arguments that torch would refuse."""
        return range(len(self.shape))[dim]

    def permuted(self, dims: Sequence[int]) -> Geometry:
        shape, strides = self
        return Geometry(tuple(shape[d] for d in dims), strides and tuple(strides[d] for d in dims))

    def swapped(self, first: int, second: int) -> Geometry:
        dims = list(range(len(self.shape)))
        dims[first], dims[second] = dims[second], dims[first]
        return self.permuted(dims)

    def without(self, *dims: int) -> Geometry:
        dropped = [self.axis(dim) for dim in dims]
        return self.permuted([d for d in range(len(self.shape)) if d not in dropped])

    def narrowed(self, dim: int, size: int, step: int = 1) -> Geometry:
        shape, strides = self
        if size < 1:
            raise NoElements
        return Geometry(
            replaced(shape, dim, size), strides and replaced(strides, dim, strides[dim] * step)
        )

    def unsqueezed(self, dim: int) -> Geometry:
        shape, strides = self
        at = range(len(shape) + 1)[dim]
        if strides is not None:
            strides = (*strides[:at], strides[at] * shape[at] if shape[at:] else 1, *strides[at:])
        return Geometry((*shape[:at], 1, *shape[at:]), strides)

    def expanded(self, sizes: Shape) -> Geometry:
        added = len(sizes) - len(self.shape)
        if added < 0:
            raise IndexError("too few sizes")
        old = (1,) * added + self.shape
        shape = tuple(was if size == -1 else size for was, size in zip(old, sizes, strict=True))
        if self.strides is None:
            return Geometry(shape, None)
        steps = zip(old, shape, (0,) * added + self.strides, strict=True)
        return Geometry(shape, tuple(stride if was == size else 0 for was, size, stride in steps))

    def resolve(self, sizes: Shape) -> Shape:
        """Fills in the -1 of a new shape."""
        total, given = prod(self.shape), abs(prod(sizes)) or 1
        shape = tuple(total // given if size == -1 else size for size in sizes)
        if prod(shape) != total:
            raise IndexError("another number of elements")
        return shape

    def viewed_as(self, shape: Shape) -> Geometry | None:
        """The same elements in another shape, or None if that takes a copy."""
        if self.is_contiguous():
            return dense(shape)
        if self.strides is None:
            return None
        runs: list[list[int]] = []  # of evenly spaced elements, innermost first: count and stride
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1][0] *= size
            elif size != 1:
                runs.append([size, stride])
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = runs.pop(0)
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Geometry(shape, tuple(reversed(strides)))


def dense(shape: Sequence[int], order: Sequence[int] | None = None) -> Geometry:
    """A fresh tensor. `order` lists its dimensions, innermost first."""
    strides, step = [0] * len(shape), 1
    for dim in reversed(range(len(shape))) if order is None else order:
        if shape[dim] < 1:
            raise NoElements
        strides[dim] = step
        step *= shape[dim]
    return Geometry(tuple(shape), tuple(strides))


def replaced(numbers: Shape, position: int, number: int) -> Shape:
    changed = list(numbers)
    changed[position] = number
    return tuple(changed)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    return tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True)))


def elementwise(operands: Sequence[Geometry]) -> Geometry:
    """The result lies in memory as the operands do, and the earlier operand decides."""
    shape = broadcast(*(operand.shape for operand in operands))
    if len(shape) < 2 or all(operand.is_contiguous() for operand in operands):
        return dense(shape)
    known = [strides for operand in operands if (strides := operand.expanded(shape).strides)]
    if len(known) < len(operands):
        return Geometry(shape, None)

    def compare(a: int, b: int) -> int:
        for strides in known:
            if strides[a] and strides[b] and (strides[a] != strides[b] or shape[a] > shape[b]):
                return strides[a] - strides[b] or 1
        return 0

    # Torch's own insertion sort: the comparison is no total order, so another sort would differ.
    order = list(reversed(range(len(shape))))
    for start in range(1, len(order)):
        moving = start
        for other in reversed(range(start)):
            if (result := compare(order[other], order[moving])) < 0:
                break
            if result:
                order[other], order[moving], moving = order[moving], order[other], other
    return dense(shape, order)


def product(left: Geometry, right: Geometry) -> Geometry:
    a, b = left.shape, right.shape
    return dense(broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ()))


def product_copies(left: Geometry, right: Geometry, trained: Sequence[bool]) -> tuple[bool, bool]:
    """Which factors `matmul` copies, to make matrices or one batch of them."""
    a, b = len(left.shape), len(right.shape)
    if max(a, b) <= 2:
        return False, False
    if a == b == 3 and left.shape[0] != right.shape[0]:
        if left.shape[0] == 1 and trained[0]:
            return product_copies(left.without(0), right, trained)
        if right.shape[0] == 1 and trained[1]:
            return product_copies(left, right.without(0), trained)
    if b <= 2 and trained[1]:
        return not left.viewed_as(left.resolve((-1, left.shape[-1]))), False
    if a <= 2 and trained[0]:
        return False, not right.swapped(-1, -2).viewed_as(right.resolve((-1, right.shape[-2])))
    batch = broadcast(left.shape[:-2], right.shape[:-2])
    first, second = (
        not factor.expanded(batch + factor.shape[-2:]).viewed_as((prod(batch), *factor.shape[-2:]))
        for factor in (left, right)
    )
    return first, second
