"""NumPy arrays, which can share memory with a tensor and write it behind its version counter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.guards import FREE
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.interpreter.values import NONE, Arguments, Builtin, Value, Visitor
from gradguard.library.state import CPU, torch_state
from gradguard.library.tensor import derivations, indexing, roles, shapes, tensors
from gradguard.library.tensor.op_table import names

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

_MAKERS = names("""array zeros ones empty full eye arange linspace zeros_like ones_like empty_like
    full_like stack concatenate rand randn""")
_VIEWS = ("reshape", "ravel", "view", "squeeze", "transpose")


class Array(Symbol):
    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(FREE)
        self.tensor = tensor

    def overwrite(self, m: Machine, operation: str, is_whole: bool = True) -> None:
        write = torch_state(m).tape.write(m.site(), self.tensor, operation, bumps=False)
        write.is_whole = write.is_whole and is_whole

    def attr(self, m: Machine, name: str) -> Value:
        if name in _VIEWS:
            return Builtin(lambda m, _: self._view(m))
        if name in ("copy", "astype"):
            return Builtin(lambda m, _: fresh(m, Arguments([self])))
        if name in ("fill", "sort"):
            return Builtin(lambda m, _: self.overwrite(m, name) or NONE)  # type: ignore[func-returns-value]
        return self._view(m) if name == "T" else _computed(m, m.unknown(name), [self])

    def item(self, m: Machine, index: Value) -> Value:
        if not indexing.has_slice(index):
            return _computed(m, Unknown("", FREE), [self])  # a number, or a copy
        part = self._view(m)
        part.tensor.is_whole = False
        return part

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        self.overwrite(m, "index assignment", is_whole=False)

    def each(self, m: Machine, visit: Visitor) -> None:
        m.repeat(lambda number: visit(Unknown("", FREE), number == 0))

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value:
        self.overwrite(m, f"i{name}")
        return self

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified.endswith("ndarray")

    def sibling(self, kind: int) -> Symbol:
        return Unknown("", kind)

    def _view(self, m: Machine) -> Array:
        return Array(_computed(m, self.tensor.data(m).lay_out(None), [self]))


def fresh(m: Machine, args: Arguments) -> Array:
    return Array(_computed(m, tensors.plain(m, CPU), args.values()))


def _computed(m: Machine, result: derivations.V, sources: list[Value]) -> derivations.V:
    inputs = derivations.by_position(sources)
    return derivations.record(m, result, derivations.THROUGH_NUMPY, inputs, "number")


def _of_shape(m: Machine, args: Arguments) -> Array:
    array = fresh(m, args)
    if "order" not in args.keywords:
        array.tensor.lay_out(shapes.of_sizes(args.positional[:1]))
    return array


def from_numpy(m: Machine, args: Arguments) -> Value:
    def share(source: Value) -> Value:
        if isinstance(source, Unknown):
            role = roles.role_of(source)
            source = role.array = role.array or fresh(m, args)
        if not isinstance(source, Array):
            return _computed(m, tensors.plain(m, CPU), [source])
        tensor = _computed(m, source.tensor.data(m), [source])
        tensor.name = ""
        return tensor

    return for_each_option(m, args.first(m), share)


def _copy_to(m: Machine, args: Arguments) -> Value:
    if isinstance(target := args.first(m), Array):
        target.overwrite(m, "copyto")
    return NONE


def _with_out(m: Machine, args: Arguments) -> Value:
    out = args.keywords.get("out")
    if isinstance(out, Unknown):
        out = roles.known(out).array
    if isinstance(out, Array):
        out.overwrite(m, "out")
    return out or _computed(m, Unknown("", FREE), args.values())


def model(qualified: str) -> Value | None:
    name = qualified.rpartition(".")[2]
    if name in ("copyto", "shuffle"):
        return Builtin(_copy_to, qualified)
    if name in ("add", "subtract", "multiply", "divide", "clip", "maximum", "minimum"):
        return Builtin(_with_out, qualified)
    if name in ("zeros", "ones", "empty"):
        return Builtin(_of_shape, qualified)
    return Builtin(fresh, qualified) if name in _MAKERS else None
