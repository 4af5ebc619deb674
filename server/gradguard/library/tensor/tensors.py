"""Tensors as the interpreter sees them."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.graph import AutogradTensor, History, Memory, Restriction
from gradguard.gaps import Reason
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.classes import patched_or
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar
from gradguard.interpreter.values import MISSING, Arguments, Const, Value, Visitor
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations
from gradguard.library.tensor.geometry import Geometry, elementwise

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

# How a tensor lies in its memory. Some operations save a copy of an input that is not contiguous.
CONTIGUOUS, MATRIX, STRIDED = 0, 1, 2
FLOAT32, SOME_FLOAT = "float32", "floating"


class Tensor(AutogradTensor, Value):
    """A tensor with no values: autograd's record of it, and what is known of its type and shape."""

    __slots__ = (
        "_scalars",
        "attrs_set",
        "device",
        "dtype",
        "dtype_value",
        "geometry",
        "is_empty",
        "is_foreign",
        "is_from_buffer",
        "is_scaled",
        "kind",
        "layout",
        "name",
        "owner",
        "source",
    )
    takes_name = True
    merges = True

    def __init__(self, history: History, memory: Memory | None = None) -> None:
        AutogradTensor.__init__(self, history, memory)
        self.device: Value | None = None  # None where we cannot tell
        self.dtype = ""  # such as "float32"; empty where we cannot tell
        self.geometry: Geometry | None = None  # only known from constant sizes
        self.layout = CONTIGUOUS  # a guess, where the geometry is not known
        self.is_empty = False  # a slice has left it no elements, which no geometry describes
        self.is_foreign = False  # it comes from code that we cannot read, and may carry a graph
        self.kind = ""  # "parameter" or "buffer"
        self.name = ""  # of a parameter, buffer or leaf, in its owner
        self.owner: Value | None = None
        self.source: Memory = self.memory  # the one tensor that it was computed from, or itself
        self.is_scaled = False  # a loss that a `GradScaler` has scaled
        self.is_from_buffer = False  # the result of a test on a buffer
        self.attrs_set: dict[str, Value] | None = None  # attributes that the program gave it
        self.dtype_value: tuple[str, Value] | None = None  # what `.dtype` gave, for which `dtype`
        self._scalars: dict[str, Scalar] | None = None

    @property
    def is_float32(self) -> bool:
        return self.dtype == FLOAT32

    @is_float32.setter
    def is_float32(self, value: bool) -> None:
        self.dtype = FLOAT32 if value else ""

    def like(self, other: Tensor) -> Tensor:
        """Makes this fresh tensor resemble another, as `empty_like` does."""
        self.device, self.dtype, self.layout = other.device, other.dtype, other.layout
        return self.lay_out(other.geometry and elementwise([other.geometry]))

    def lay_out(self, geometry: Geometry | None) -> Tensor:
        self.geometry = geometry
        if geometry is not None:
            strided = MATRIX if len(geometry.shape) <= 2 else STRIDED
            self.layout = CONTIGUOUS if geometry.is_contiguous() else strided
        return self

    def rearrange(self, m: Machine, geometry: Geometry | None) -> None:
        """For the operations that change a tensor's own shape."""
        is_sure = m.logic.implies(self.history.born_under, m.path) and not m.repeating
        self.lay_out(geometry if is_sure or geometry == self.geometry else None)

    def alias(self, history: History) -> Tensor:
        """The same memory and version, with another history."""
        twin = Tensor(history, self.memory)
        twin.device, twin.dtype = self.device, self.dtype
        twin.geometry, twin.layout, twin.overlap = self.geometry, self.layout, self.overlap
        twin.source, twin.is_empty = self.source, self.is_empty
        twin.counter, twin.is_whole = self.counter, self.is_whole
        twin.kind, twin.name, twin.owner = "", self.name, self.owner
        return twin

    def detach(self, m: Machine) -> Tensor:
        return self.alias(History(m.path))

    def data(self, m: Machine) -> Tensor:
        twin = self.detach(m)
        twin.counter = object()
        return twin

    def view(self, m: Machine, refuses_writes: bool = False) -> Tensor:
        """Of all of this tensor, until `cover` says otherwise."""
        tape = torch_state(m).tape
        is_tracked = m.surely(tape.grad)
        view = self.alias(self.history if is_tracked else History(m.path))
        view.is_view, view.is_foreign = True, self.is_foreign
        view.parent, view.viewed_at = self, tape.time
        if self.restriction:
            tape.use_view(self, tape.grad)
        if not is_tracked:
            derivations.record(m, view, "view", {"input": self})
            if tape.grad:
                tape.redirect(view.history, self.history.edges, tape.grad)
            view.history.requires = self.history.requires  # though no gradient flows through it
            view.restriction = tape.restrict("no-grad", m.site(), self, m.logic.negate(tape.grad))
        elif refuses_writes:
            view.restriction = tape.restrict("multi-output", m.site(), self)
        else:
            view.restriction = self.restriction
        return view

    def cover(self, m: Machine, geometry: Geometry | None, layout: int, is_whole: bool) -> Tensor:
        """Says which elements this new view shows. The last two are for want of a geometry."""
        before, overlap = self.geometry, self.overlap
        self.layout, self.overlap = max(self.layout, layout), None
        self.lay_out(geometry)
        if geometry and geometry.overlaps():
            time = torch_state(m).tape.time
            self.overlap = overlap or Restriction("expanded", m.site(), time, self.history, TRUE)
        elif geometry and before and not overlap:
            is_whole = prod(geometry.shape) == prod(before.shape)
        self.is_whole = self.is_whole and is_whole
        return self

    def sizes(self, m: Machine) -> Value:
        if self.geometry is None:
            return self.unknown_scalar("shape")
        return SequenceValue(m, "tuple", map(Const, self.geometry.shape))

    def unknown_scalar(self, attribute: str, kind: int = OPAQUE) -> Scalar:
        """The value of one of torch's attributes, such as `is_cuda`; the same one each time."""
        self._scalars = self._scalars or {}
        if attribute not in self._scalars:
            self._scalars[attribute] = Scalar(kind)
        return self._scalars[attribute]

    def attr(self, m: Machine, name: str) -> Value:
        if self.attrs_set and (value := m.narrow(self.attrs_set.get(name, MISSING))) is not MISSING:
            return value
        if m.patches and (patched := m.patches.get(f"torch.Tensor.{name}")):
            plain = tensor_api.attribute(m, self, name)
            return patched_or(m, patched, plain).bind(self, MISSING)
        return tensor_api.attribute(m, self, name)

    def merged_attr(self, m: Machine, choice: Value, name: str) -> Value | None:
        is_patched = m.patches and f"torch.Tensor.{name}" in m.patches
        return None if is_patched else tensor_api.shared_method(choice, name)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return int(tensor_api.is_attribute(name) or name in (self.attrs_set or ()))

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        tensor_api.set_attribute(m, self, name, value)

    def item(self, m: Machine, index: Value) -> Value:
        return indexing.read(m, self, index)

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        indexing.write(m, self, index, value)

    def each(self, m: Machine, visit: Visitor) -> None:
        if self.is_empty:
            m.give_up(Reason.DROPPED_PASSES)
        else:
            self._rows(m).each(m, visit)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return self._rows(m).unpack(m, count)

    def length(self, m: Machine) -> Value:
        return self.sizes(m).item(m, Const(0))

    def truth(self, m: Machine) -> Guard:
        return self.number().truth(m)

    def number(self) -> Value:
        """What `item()` gives. Data is free, but a buffer may be a switch that flips once."""
        number = self.unknown_scalar("item", OPAQUE if self.is_state() else FREE)
        number.source = self.source
        return number

    def is_state(self) -> bool:
        """A buffer, or the result of a test on one."""
        return self.kind == "buffer" or self.is_from_buffer

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        return tensor_api.operator(m, self, name, other, flipped)

    def merged_operate(
        self, m: Machine, choice: Value, name: str, other: Value | None, flipped: bool
    ) -> Value | None:
        return tensor_api.operator(m, choice, name, other, flipped)

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        if m.patches and f"torch.Tensor.__i{name}__" in m.patches:
            return self.attr(m, f"__i{name}__").call(m, Arguments([other]))
        return tensor_api.operator(m, self, f"i{name}", other, False)

    def is_instance(self, m: Machine, qualified: str) -> bool | None:
        name = qualified.rpartition(".")[2]
        if name == "Parameter":
            return self.kind == "parameter"
        if name.endswith("Tensor") and name != "Tensor":
            return None
        return name in ("Tensor", "Variable", "Iterable")

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        if not self.name and (self.kind or (self.history.leaf and not self.is_view)):
            self.name, self.owner = name, owner

    def _rows(self, m: Machine) -> Value:
        shape = self.geometry.shape if self.geometry else ()
        rows = Pieces(m, self, True, self.geometry.without(0) if self.geometry and shape else None)
        if shape and shape[0] <= limits.UNROLLED_ROWS:
            return SequenceValue(m, "tuple", [rows.another() for _ in range(shape[0])])
        if shape:
            m.give_up(Reason.LARGE_VALUE)
        return rows


class Pieces(Value):
    """The views that `split`, `chunk` or `unbind` give, however many."""

    __slots__ = ("first", "made")

    def __init__(
        self, m: Machine, base: Tensor, refuses_writes: bool, geometry: Geometry | None = None
    ) -> None:
        self.first = base.view(m, refuses_writes).cover(m, geometry, STRIDED, is_whole=False)
        self.made: dict[object, Tensor] = {}

    def another(self) -> Tensor:
        first = self.first
        piece = first.alias(first.history)
        piece.is_view, piece.parent, piece.viewed_at = True, first.parent, first.viewed_at
        piece.restriction, piece.is_foreign = first.restriction, first.is_foreign
        return piece

    def item(self, m: Machine, index: Value) -> Value:
        if not isinstance(index, Const | Scalar) and not m.is_unknown(index):
            return self
        key = index.value if isinstance(index, Const) else index
        if key not in self.made:
            self.made[key] = self.another()
        return self.made[key]

    def each(self, m: Machine, visit: Visitor) -> None:
        m.repeat(lambda number: visit(self.item(m, Const(number)), number == 0))

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified == "builtins.tuple"


def plain(m: Machine, device: Value | None = None, dtype: str = "") -> Tensor:
    """A fresh tensor with no graph."""
    tensor = Tensor(History(m.path))
    tensor.device, tensor.dtype = device, dtype
    return tensor


def by_default(m: Machine, is_float: bool = True) -> Tensor:
    """A fresh tensor, as torch makes it when it is given no device and no dtype."""
    state = torch_state(m)
    return plain(m, state.default_device, state.default_dtype if is_float else "")


def foreign(m: Machine) -> Tensor:
    tensor = plain(m)
    tensor.is_foreign = True
    return tensor


def parameter(m: Machine, requires: Guard = TRUE, source: Tensor | None = None) -> Tensor:
    tensor = source.detach(m) if source else by_default(m)
    tensor.kind, tensor.name, tensor.owner = "parameter", "", None
    leaf, history = tensor.leaf(), tensor.history
    leaf.site = m.site()
    history.edges, history.requires = [(leaf, requires)] if requires != FALSE else [], requires
    return tensor


# These two define what a tensor can do, in terms of the classes above.
from gradguard.library.tensor import indexing, tensor_api  # noqa: E402
