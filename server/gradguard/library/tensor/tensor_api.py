"""A tensor's attributes, operators, and the methods that the op table cannot describe."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard.autograd.graph import Leaf, Memory
from gradguard.guards import FALSE, OPAQUE, TRUE
from gradguard.interpreter.choice import Choice, either_or, options_of
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import (
    NO,
    NONE,
    Arguments,
    Builtin,
    Const,
    Method,
    Value,
    flag,
    same,
)
from gradguard.library import name_guesses
from gradguard.library.state import CPU, torch_state
from gradguard.library.tensor import (
    backward,
    derivations,
    devices,
    grad_attribute,
    numpy_arrays,
    op_dispatch,
    op_table,
    operations,
    shapes,
    tensors,
)
from gradguard.library.tensor.geometry import Geometry
from gradguard.library.tensor.operands import one_tensor, operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

_PROPERTIES = ("T", "mT", "H", "mH", "real", "imag")
_FACTS = ("is_cuda", "is_leaf", "is_sparse", "layout")
_DTYPES = {
    tensors.SOME_FLOAT: tensors.SOME_FLOAT,
    **dict.fromkeys(("float", "float32", "FloatTensor"), "float32"),
    **dict.fromkeys(("double", "float64", "DoubleTensor"), "float64"),
    **dict.fromkeys(("long", "int64", "LongTensor"), "int64"),
}
_UNSURE = ("", tensors.SOME_FLOAT)
_INTEGERS = ("int", "long", "bool", "byte")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


class _DataType(Scalar):
    """A tensor's dtype. Code that we cannot see may have cast a model, so it decides no branch."""

    __slots__ = ("qualified",)

    def __init__(self, dtype: str) -> None:
        super().__init__(OPAQUE)
        self.qualified = f"torch.{dtype}"


def attribute(m: Machine, tensor: Tensor, name: str) -> Value:
    if model := _METHODS.get(name):
        return Method(model, tensor)
    if getter := _GETTERS.get(name):
        return getter(m, tensor)
    if name in _FACTS:
        return tensor.unknown_scalar(name)
    if name == "reinforce":  # not in `_METHODS`, or it would make a tensor of an unknown agent
        return Method(_reinforce, tensor)
    if op_table.method(name) is None:
        return (
            Builtin(lambda m, _: tensors.foreign(m)) if name.startswith("new") else m.unknown(name)
        )
    method = _from_table(tensor, name)
    return method.call(m, Arguments()) if name in _PROPERTIES else method


def shared_method(choice: Value, name: str) -> Value | None:
    """One operation can take the tensors of all paths, so their results need no choice."""
    if name == "backward":
        return Method(backward.backward_method, choice)
    if name in _METHODS or name in _PROPERTIES or op_table.method(name) is None:
        return None
    return _from_table(choice, name)


def is_attribute(name: str) -> bool:
    return name in _METHODS or name in _GETTERS or name in _FACTS or bool(op_table.method(name))


def set_attribute(m: Machine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "requires_grad":
        _set_requires_grad(m, tensor, value.truth(m))
    elif name in ("grad", "_grad"):
        grad_attribute.assigned(m, tensor.leaf(), value)
    elif name == "data":
        _swap_data(m, tensor, value)
    else:
        tensor.attrs_set = tensor.attrs_set or {}
        tensor.attrs_set.setdefault(name, m.unknown(name))  # for the paths that do not set it
        m.store(tensor.attrs_set, name, value, tensor.history.born_under)


def operator(
    m: Machine, value: Value, name: str, other: Value | None, flipped: bool
) -> Value | None:
    operands = [value] if other is None else [value, other]
    if flipped and other is not None:
        if any(option.merges for option, _ in options_of(other)) or name == "matmul":
            operands.reverse()
        else:
            name = _MIRRORED.get(name, f"r{name}")
    if op_table.method(f"__{name}__") is None:
        return None
    return op_dispatch.call_row(m, op_table.method, f"__{name}__", Arguments(operands))


def convert(
    m: Machine, tensor: Tensor, device: Value | None, dtype: Value | None, copies: bool = False
) -> Value:
    """`to`, which returns the tensor itself when nothing changes."""
    wanted = tensor.dtype if dtype is None else dtype_name(dtype)
    keeps_type = dtype is None or (wanted == tensor.dtype and wanted not in _UNSURE)
    stays = FALSE
    if keeps_type and not copies:
        stays = TRUE if device is None else devices.are_same(m, device, tensor.device)
    if stays == TRUE:
        return tensor
    return either_or(m, stays, tensor, _converted(m, tensor, device, dtype, copies))


def _converted(
    m: Machine, tensor: Tensor, device: Value | None, dtype: Value | None, copies: bool = False
) -> Tensor:
    wanted = tensor.dtype if dtype is None else dtype_name(dtype)
    is_integer = any(word in getattr(dtype, "qualified", "").lower() for word in _INTEGERS)
    result = operations.derive(m, "to", [] if is_integer else [(tensor, TRUE)], keeps=FALSE)
    if is_integer:
        derivations.record(m, result, "to", {"input": tensor}, "discrete")
    result.like(tensor)
    result.device, result.dtype = device or tensor.device, wanted
    if not copies and (wanted in _UNSURE or tensor.dtype in (*_UNSURE, wanted)):
        tensor.memory.may_be_shared = result.memory.may_be_shared = True
        if tensor.geometry != result.geometry and result.geometry:
            result.lay_out(Geometry(result.geometry.shape, None))
    return result


def dtype_name(dtype: Value) -> str:
    found = {getattr(option, "qualified", "").rpartition(".")[2] for option, _ in options_of(dtype)}
    return _DTYPES.get(found.pop(), "") if len(found) == 1 else ""


def device_of_type(kind: Value) -> Value | None:
    """`torch.cuda.FloatTensor` names a device too. None for a dtype, which leaves it as it is."""
    names = {getattr(option, "qualified", "") for option, _ in options_of(kind)}
    if all(name and not name.endswith("Tensor") for name in names):
        return None
    return CPU if all(name.count(".") == 1 for name in names) else Unknown()


def device_and_type(m: Machine, args: Arguments) -> tuple[Value | None, Value | None]:
    device, dtype = args.keywords.get("device"), args.keywords.get("dtype")
    state = torch_state(m)
    for value in args.positional[:2]:
        options = [option for option, _ in options_of(value)]
        if found := [option for option in options if isinstance(option, tensors.Tensor)]:
            first = found[0]
            is_alike = found == options and all(
                t.dtype == first.dtype and same(t.device, first.device) for t in found
            )
            return (is_alike and first.device) or Unknown(), _DataType(first.dtype * is_alike)
        is_type = isinstance(options[0], Scalar) or "torch." in getattr(options[0], "qualified", "")
        if is_type and getattr(options[0], "qualified", "").endswith("Tensor"):
            device = device or device_of_type(value)
        if is_type or name_guesses.is_dtype(getattr(value, "name", "")):
            dtype = value
        elif device is None:
            device = value
            if any(m.is_unknown(option) and option not in state.devices for option in options):
                state.may_cast = True  # it may be a dtype after all
    return device, dtype


def _from_table(receiver: Value, name: str) -> Value:
    return Builtin(
        lambda m, args: op_dispatch.call_row(m, op_table.method, name, args.after(receiver))
    )


def _to(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    device, dtype = device_and_type(m, args)
    if "memory_format" in args.keywords:
        result = _converted(m, tensor, Unknown(), dtype).lay_out(None)
        result.device, result.layout = device or tensor.device, tensors.STRIDED
        return result
    return convert(m, tensor, device, dtype, args.flag(m, None, "copy", False) != FALSE)


def _cast(dtype: str) -> Callable[[Machine, Tensor, Arguments], Value]:
    return lambda m, tensor, _: convert(m, tensor, None, _DataType(dtype))


def _type_as(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    device, dtype = device_and_type(m, args)
    return convert(m, tensor, device or Unknown(), dtype or Unknown())


def _dtype(m: Machine, tensor: Tensor) -> Value:
    if tensor.dtype_value is None or tensor.dtype_value[0] != tensor.dtype:
        tensor.dtype_value = tensor.dtype, _DataType(tensor.dtype)
    return tensor.dtype_value[1]


def _rank(m: Machine, tensor: Tensor) -> Value:
    return Const(len(tensor.geometry.shape)) if tensor.geometry else tensor.unknown_scalar("ndim")


def _resize_(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    tensor.lay_out(None)
    return tensor


def _type(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    if not args.values():
        return Scalar(OPAQUE)
    return convert(m, tensor, device_of_type(args.first(m)), args.first(m))


def _size(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    shape, dim = tensor.sizes(m), args.get(0, "dim")
    return shape if dim is None else shape.item(m, dim)


def _set_requires_grad(m: Machine, tensor: Tensor, wanted: int) -> None:
    if tensor.is_foreign and wanted and not tensor.history.requires:
        # It is a leaf only if it came without a graph. If not, the call changes nothing.
        tape = torch_state(m).tape
        is_leaf = m.logic.assumption("the tensor had no graph when it was told to require grad")
        node = tape.node(m.site(), "", {})
        tape.redirect(tensor.history, [(node, wanted)], m.logic.negate(is_leaf))
    torch_state(m).tape.set_requires_grad(m.site(), tensor, wanted)


def _requires_grad_(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    _set_requires_grad(m, tensor, args.flag(m, 0, "requires_grad", True))
    return tensor


def _retain_grad(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    torch_state(m).watches_gradients = True
    torch_state(m).retaining.add(tensor)
    return NONE


def _reinforce(m: Machine, sample: Tensor, args: Arguments) -> Value:
    """Before torch 0.4, a reward gave a sample a gradient for what it was drawn from."""
    tape, made = torch_state(m).tape, sample.history.derivation
    sample.is_foreign = True
    if made is not None and not made.switch:
        given = (each for each in made.inputs.values() if isinstance(each, Value | list))
        values = (Choice(each) if isinstance(each, list) else each for each in given)
        drawn = operations.derive(
            m, "reinforce", [t for v in values for t in operand_tensors(m, v)]
        )
        tape.redirect(sample.history, drawn.history.edges)
        made.cut = None
    return NONE


def _set_item(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    tensor.set_item(m, args.first(m), args.get(1) or m.unknown())
    return NONE


def _detach_(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    derivations.record_write(m, tensor, "detach_", {"input": tensor}, "detach")
    torch_state(m).tape.redirect(tensor.history, [])
    return tensor


def _data(m: Machine, tensor: Tensor) -> Value:
    return derivations.record(m, tensor.data(m), "data", {"input": tensor}, "detach")


def _item(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    return derivations.record(m, tensor.number(), "item", {"input": tensor}, "number")


def _numpy(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    if m.frame.probes and "force" not in args.keywords:
        m.fail("RuntimeError", m.logic.both(tensor.history.requires, torch_state(m).tape.grad))
    shared = derivations.record(m, tensor.data(m), "numpy", {"input": tensor}, "number")
    return numpy_arrays.Array(shared)


def _deep_copy(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    twin = tensors.plain(m).like(tensor).lay_out(tensor.geometry)
    twin.kind, twin.memory.copy_of = tensor.kind, tensor.memory
    if tensor.history.leaf:
        torch_state(m).tape.set_requires_grad(m.site(), twin, tensor.history.requires)
    return twin


def _swap_data(m: Machine, tensor: Tensor, value: Value) -> None:
    source = one_tensor(m, value)
    if tensor.memory.gradient_of:
        return grad_attribute.written(m, tensor.memory.gradient_of, "copy_")
    if source is not None and source.memory is not tensor.memory:
        grad_attribute.flows_into(m, source, tensor)
    tensor.rearrange(m, source.geometry if source else None)
    tensor.overlap = None
    if source is not None and source.dtype not in ("", tensor.dtype):
        tensor.dtype = ""
    if source is not None and source.memory is tensor.memory:
        return None
    torch_state(m).tape.write(m.site(), tensor, "data", kind="swap", bumps=False)
    restored = source.memory.copy_of if source else None
    if restored is not None and any(slot.variable is tensor for slot in restored.slots):
        tensor.memory = restored
    else:
        # Sharing the source's memory is only sure if this happens on every path.
        is_sure = source is not None and m.path == tensor.history.born_under
        was_ours = source is not None and source.memory is tensor.counter
        tensor.memory = source.memory if source and (is_sure or was_ours) else Memory()
    return None


def _requires_grad(m: Machine, tensor: Tensor) -> Value:
    requires = tensor.history.requires
    return (
        tensor.unknown_scalar("requires_grad")
        if tensor.is_foreign and not requires
        else flag(requires)
    )


def _grad_fn(m: Machine, tensor: Tensor) -> Value:
    has_node = m.logic.variable(OPAQUE) if tensor.is_foreign else FALSE
    for target, guard in tensor.history.edges:
        if not isinstance(target, Leaf):
            has_node = m.logic.either(has_node, guard)
    return either_or(m, has_node, Value(), NONE)


def _new(m: Machine, tensor: Tensor, args: Arguments) -> Tensor:
    result = tensors.plain(m, tensor.device, "" if "dtype" in args.keywords else tensor.dtype)
    if given := args.get(0, "data"):
        derivations.record(m, result, derivations.LITERAL, {"input": given}, "detach")
    if requires := args.keywords.get("requires_grad", NO).truth(m):
        torch_state(m).tape.set_requires_grad(m.site(), result, requires)
    return result


def _new_or_alias(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    """Unlike `new_tensor`, `new` does not copy a tensor that it is given."""
    result = _new(m, tensor, args)
    if isinstance(given := args.get(0), tensors.Tensor):
        given.memory.may_be_shared = result.memory.may_be_shared = True
    return result


def _new_of_size(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    return _new(m, tensor, args).lay_out(shapes.of_sizes(args.positional))


def _new_full(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    return _new(m, tensor, args).lay_out(shapes.of_sizes(args.positional[:1]))


def _set_(m: Machine, tensor: Tensor, args: Arguments) -> Value:
    for source, _ in operand_tensors(m, args.get(0)):
        source.memory.may_be_shared = True
    operations.overwrite(m, tensor, "set_")
    tensor.memory = Memory()
    return tensor.lay_out(None)


_METHODS: dict[str, Callable[[Machine, Tensor, Arguments], Value]] = {
    "__deepcopy__": _deep_copy,
    "backward": backward.backward_method,
    "cpu": lambda m, tensor, _: convert(m, tensor, CPU, None),
    "cuda": lambda m, tensor, args: convert(
        m, tensor, args.get(0, "device") or Const("cuda"), None
    ),
    "__getitem__": lambda m, tensor, args: tensor.item(m, args.first(m)),
    "__setitem__": _set_item,
    "detach_": _detach_,
    "dim": lambda m, tensor, _: _rank(m, tensor),
    "double": _cast("float64"),
    "float": _cast("float32"),
    "long": _cast("int64"),
    "new_full": _new_full,
    "item": _item,
    "numpy": _numpy,
    "requires_grad_": _requires_grad_,
    "retain_grad": _retain_grad,
    **dict.fromkeys(
        ("register_hook", "register_post_accumulate_grad_hook"), backward.register_hook
    ),
    "set_": _set_,
    "share_memory_": lambda m, tensor, _: tensor,
    "size": _size,
    "to": _to,
    "type": _type,
    "type_as": _type_as,
    "new": _new_or_alias,
    "new_tensor": _new,
    **dict.fromkeys(("new_zeros", "new_ones", "new_empty"), _new_of_size),
    **dict.fromkeys(("resize_", "resize_as_"), _resize_),
}
_GETTERS: dict[str, Callable[[Machine, Tensor], Value]] = {
    "__class__": lambda m, tensor: m.external("torch.Tensor") if not tensor.kind else m.unknown(),
    "data": _data,
    "device": lambda m, tensor: tensor.device or m.unknown("device"),
    "dtype": _dtype,
    **dict.fromkeys(("grad", "_grad"), grad_attribute.of),
    "grad_fn": _grad_fn,
    "ndim": _rank,
    "requires_grad": _requires_grad,
    "shape": lambda m, tensor: tensor.sizes(m),
}
