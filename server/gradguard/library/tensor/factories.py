"""Functions that make tensors, and the helpers that write many at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.gaps import Reason
from gradguard.guards import FALSE, TRUE
from gradguard.interpreter.builtins import Model
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NO, NONE, Arguments, Const, Value, constant
from gradguard.library.state import torch_state
from gradguard.library.tensor import (
    derivations,
    grad_attribute,
    numpy_arrays,
    op_dispatch,
    op_table,
    operations,
    roles,
    shapes,
    tensor_api,
    tensors,
)
from gradguard.library.tensor.geometry import dense
from gradguard.library.tensor.op_table import names
from gradguard.library.tensor.operands import one_tensor, operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

FLOATS = names("zeros ones empty rand randn eye linspace logspace Tensor FloatTensor")
OTHERS = frozenset(["tensor", "full", "arange", "randint", "randperm"])


def factory(name: str, device: Value | None = None) -> Model:
    def make(m: Machine, args: Arguments) -> Value:
        like = one_tensor(m, args.get(0)) if name.endswith("_like") else None
        if name.endswith("Tensor") and isinstance(given := args.get(0), tensors.Tensor):
            if given.history.requires:
                return given.view(m)
            alias = tensors.foreign(m)
            given.memory.may_be_shared = alias.memory.may_be_shared = True
            return alias
        tensor = tensors.by_default(m, is_float=name in FLOATS)
        if like:
            tensor.like(like)
        elif not args.open:
            shapes.attempt(_describe, tensor, name, args)
            if tensor.dtype == tensors.FLOAT32:
                tensor.dtype = torch_state(m).default_dtype
        if name.endswith(("tensor", "Tensor")) and (data := args.get(0, "data")):
            derivations.record(m, tensor, derivations.LITERAL, {"input": data}, "detach")
        else:  # only the mode matters
            derivations.record(m, tensor, name, {})
        given_device, dtype = tensor_api.device_and_type(m, Arguments((), args.keywords))
        tensor.device = given_device or device or tensor.device
        tensor.dtype = tensor.dtype if dtype is None else tensor_api.dtype_name(dtype)
        if "requires_grad" in args.keywords:
            wanted = args.keywords.get("requires_grad", NO).truth(m)
            torch_state(m).tape.set_requires_grad(m.site(), tensor, wanted)
        for out, guard in operand_tensors(m, args.keywords.get("out"), is_sure=True):
            m.under(guard, operations.overwrite, m, out, name)
            return out.lay_out(None)
        return tensor

    return make


def _describe(tensor: Tensor, name: str, args: Arguments) -> None:
    """Gives a new tensor the shape and the dtype that its factory's arguments show."""
    given = args.positional
    sizes = [args.keywords["size"]] if "size" in args.keywords else given
    if name == "tensor" or (name.endswith("Tensor") and given and type(given[0]) is SequenceValue):
        shape, types = shapes.of_data(args.get(0, "data"))
        sizes = []
        tensor.lay_out(dense(shape))
        tensor.dtype = tensor.dtype or (_dtype_of(types) if name == "tensor" else "")
    elif name == "full":
        sizes = sizes[:1]
        tensor.dtype = _dtype_of({type(constant(args.get(1, "fill_value")))})
    elif name in ("randint", "randperm"):
        sizes, tensor.dtype = sizes[-1:], "int64"
    elif name == "arange":
        bounds = [constant(value) for value in given]
        tensor.dtype = _dtype_of(set(map(type, bounds)))
        is_known = tensor.dtype and not args.keywords.keys() & {"start", "end", "step"}
        is_whole = is_known and all(bound % 1 == 0 and abs(bound) < 1e9 for bound in bounds)
        sizes = [Const(len(range(*map(int, bounds[:3]))))] if is_whole else []
    elif name == "eye":
        sizes = (given * 2)[:2] if "m" not in args.keywords else []
    elif name.endswith("space"):
        sizes = [args.get(2, "steps") or NONE]
    elif name.endswith("_like"):
        return
    if sizes:
        tensor.lay_out(shapes.of_sizes(sizes))


def _dtype_of(types: set[type]) -> str:
    if not types or not types <= {int, float}:
        return ""
    return tensors.FLOAT32 if float in types else "int64"


def set_default_device(m: Machine, args: Arguments) -> Value:
    if constant(args.get(0, "device")) != "cpu":
        torch_state(m).default_device = None
    return NONE


def set_default_dtype(m: Machine, args: Arguments) -> Value:
    if tensor_api.dtype_name(args.first(m)) != tensors.FLOAT32:
        torch_state(m).default_dtype = ""
    return NONE


def set_default_tensor_type(m: Machine, args: Arguments) -> Value:
    if getattr(args.get(0), "qualified", constant(args.get(0))) != "torch.FloatTensor":
        torch_state(m).default_device, torch_state(m).default_dtype = None, ""
    return NONE


def as_tensor(m: Machine, args: Arguments) -> Value:
    device, dtype = args.get(2, "device"), args.get(1, "dtype")

    def one(source: Value) -> Value:
        if isinstance(source, Unknown) and roles.is_tensor(source):
            source = one_tensor(m, source) or source
        if isinstance(source, numpy_arrays.Array):
            source = numpy_arrays.from_numpy(m, Arguments([source]))
        if isinstance(source, tensors.Tensor):
            return tensor_api.convert(m, source, device, dtype)
        if isinstance(source, Unknown):
            return derivations.record(m, tensors.foreign(m), "as_tensor", {"input": source})
        given = {"input": source}
        return derivations.record(m, tensors.plain(m), derivations.LITERAL, given, "detach")

    return for_each_option(m, args.first(m, "data"), one)


def make_parameter(m: Machine, args: Arguments) -> Value:
    requires = args.flag(m, 1, "requires_grad", True)
    source = args.get(0, "data")
    return tensors.parameter(m, requires, source if isinstance(source, tensors.Tensor) else None)


def make_buffer(m: Machine, args: Arguments) -> Value:
    buffer = one_tensor(m, args.get(0, "data")) or tensors.plain(m)
    buffer.kind = "buffer"
    return buffer


def make_variable(m: Machine, args: Arguments) -> Value:
    """`Variable(x)` is `x.detach()`, and may require grad."""
    requires = args.flag(m, 1, "requires_grad", False)

    def one(source: Value) -> Value:
        tensor = one_tensor(m, source)
        result = tensor.detach(m) if tensor else tensors.plain(m)
        derivations.record(m, result, derivations.LITERAL, {"input": source}, "detach")
        if requires:
            torch_state(m).tape.set_requires_grad(m.site(), result, requires)
        return result

    return for_each_option(m, args.first(m, "data"), one)


def initialiser(name: str) -> Model:
    """`nn.init`, which writes with gradients off."""

    def initialise(m: Machine, args: Arguments) -> Value:
        target = args.first(m, "tensor")
        write_quietly(m, target, name)
        return target

    return initialise


def write_quietly(m: Machine, target: Value, operation: str) -> None:
    tape = torch_state(m).tape
    for tensor, guard in operand_tensors(m, target, is_sure=True):
        tape.check_overlap(tape.write(m.site(), tensor, operation, guard))
        if tensor.memory.gradient_of:
            m.under(guard, grad_attribute.written, m, tensor.memory.gradient_of, operation)


def for_each(name: str) -> Model:
    """`torch._foreach_add_` and its kin apply a method along lists."""

    def apply(m: Machine, args: Arguments) -> Value:
        columns = [m.collect(a) if isinstance(a, SequenceValue) else a for a in args.positional]
        targets = m.collect(args.first(m))
        results = SequenceValue(m, "list", open=targets.open)

        def one(position: int, tensor: Value) -> None:
            rest = [
                column.entries[position][0]
                if isinstance(column, SequenceValue) and position < len(column.entries)
                else column
                for column in columns[1:]
            ]
            call = Arguments([tensor, *rest], args.keywords)
            tape = torch_state(m).tape
            start, result = tape.time, op_dispatch.call_row(m, op_table.method, name, call)
            node = operations.node_of(result) if isinstance(result, tensors.Tensor) else None
            if node and node.time > start:  # the method saves a number as a tensor; these do not
                node.slots = [slot for slot in node.slots if slot.variable]
            results.add(m, result)

        for position, (tensor, guard) in enumerate(targets.entries):
            m.under(guard, one, position, tensor)
        return NONE if name.endswith("_") else results

    return apply


def rearrangement(name: str) -> Model:
    """Carries the graph on, and may or may not copy: einops, packed sequences."""

    def apply(m: Machine, args: Arguments) -> Value:
        sources = operand_tensors(m, args.get(0, "input"), is_sure=False)
        result = operations.derive(m, name, sources, keeps=FALSE)
        result.layout, result.memory.may_be_shared = tensors.STRIDED, True
        for source, _ in sources:
            source.memory.may_be_shared = True
        if name == "pad_packed_sequence":
            return SequenceValue(m, "tuple", [result, tensors.plain(m)])
        return result

    return apply


def computation(name: str) -> Model:
    """A torch function with no row: the graph goes on, and what it saves is not known."""

    def apply(m: Machine, args: Arguments) -> Value:
        m.give_up(Reason.UNKNOWN_OPERATION, name)
        sources = [found for value in args.values() for found in operand_tensors(m, value)]
        result = operations.derive(m, name, sources, keeps=FALSE if not sources else TRUE)
        for tensor in (result, *(source for source, _ in sources)):
            tensor.memory.may_be_shared = True
        return result

    return apply
