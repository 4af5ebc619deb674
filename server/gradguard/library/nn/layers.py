"""The layers of `torch.nn`, each built from its row of the op table."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gradguard.autograd.graph import LayerOrigin
from gradguard.guards import FALSE, TRUE
from gradguard.interpreter.choice import either_or, for_each_option
from gradguard.interpreter.classes import Class, Instance, ModelledClass, returns_none
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NO, NONE, YES, Arguments, Const, Value, constant, is_none
from gradguard.library.nn import token_embeddings
from gradguard.library.nn.module import MODULE, state_of
from gradguard.library.state import torch_state
from gradguard.library.tensor import (
    factories,
    op_dispatch,
    op_table,
    operations,
    shapes,
    tensor_api,
    tensors,
)
from gradguard.library.tensor.geometry import Geometry, dense
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class _LayerState(NamedTuple):
    row: op_table.Layer
    built_at: Site


# The private bases that programs test for: isinstance(module, _BatchNorm).
_FAMILIES = {"BatchNorm": "_BatchNorm", "Conv": "_ConvNd", "Loss": "_Loss", "Dropout": "_DropoutNd"}
# The layers that derive from another.
_PARENTS = {
    "ReLU6": "Hardtanh",
    **dict.fromkeys(("UpsamplingBilinear2d", "UpsamplingNearest2d"), "Upsample"),
    **{f"ZeroPad{rank}d": f"ConstantPad{rank}d" for rank in (1, 2, 3)},
}


@cache
def layer_class(name: str) -> Class | None:
    if name in _FAMILIES.values():
        return ModelledClass(f"torch.nn.{name}", {}, MODULE)
    usual = op_table.layer(name)
    if usual is None:
        return None

    def initialise(m: Machine, layer: Instance, args: Arguments) -> Value:
        given = op_dispatch.bind(m, usual.constructor, args)
        row = op_dispatch.variant(op_table.layer, name, given) or usual
        layer.state = _LayerState(row, m.site())
        layer.attrs["training"] = YES
        layer.attrs.update(given)
        if args.open and "inplace" in usual.constructor:
            layer.attrs.setdefault("inplace", m.unknown("inplace"))
        weight = shapes.weight_of(name, shapes.Call(row.forward, given))
        _add_state(m, layer, row, given, weight)
        return NONE

    def forward(m: Machine, layer: Instance, args: Arguments) -> Value:
        result = _forward(m, name, layer, args)
        if name == "Embedding":
            token_embeddings.after_lookup(m, layer, result)
        return result

    methods = {"__init__": initialise, "forward": forward, "reset_parameters": _reset}
    family = next((layer_class(base) for word, base in _FAMILIES.items() if word in name), None)
    family = layer_class(_PARENTS[name]) if name in _PARENTS else family
    return ModelledClass(
        f"torch.nn.{name}", {**methods, "flatten_parameters": returns_none}, family or MODULE
    )


def _add_state(
    m: Machine,
    layer: Instance,
    row: op_table.Layer,
    given: dict[str, Value],
    weight: Geometry | None,
) -> None:
    switch = given.get("affine") or given.get("elementwise_affine")
    names = row.parameters or (("weight", "bias") if switch else ())
    learns = switch.truth(m) if switch else TRUE
    is_frozen = constant(given.get("_freeze")) is True
    device = None if is_none(given.get("device")) else given["device"]
    for name in names:
        exists = learns
        if "bias" in name and "bias" in given:
            exists = m.logic.both(exists, given["bias"].truth(m))
        layer.attrs.pop(name, None)
        value = tensors.parameter(m, FALSE if is_frozen else TRUE)
        value.name, value.owner = name, layer
        if weight and name in ("weight", "bias"):
            is_alike = name == "weight" or "normalized_shape" in given
            value.lay_out(weight if is_alike else dense(weight.shape[:1]))
        value.device = device or value.device
        if "dtype" in given:
            value.dtype = tensor_api.dtype_name(given["dtype"])
        layer.attrs[name] = either_or(m, exists, value, NONE)
    for name in row.buffers:
        buffer = layer.attrs[name] = tensors.by_default(m)
        buffer.device = device or buffer.device
        buffer.kind, buffer.name, buffer.owner = "buffer", name, layer


def _forward(m: Machine, name: str, layer: Instance, args: Arguments) -> Value:
    if not isinstance(layer.state, _LayerState):
        return m.unknown()
    state, attrs, row = torch_state(m), layer.attrs, layer.state.row
    bound = op_dispatch.bind(m, row.forward.arguments, args)
    for key in (*row.parameters, *row.buffers, *row.constructor, "weight", "bias"):
        if key in attrs and key not in ("dtype", "device"):
            bound[key] = attrs.get(f"{key}_orig") or attrs[key]
            if original := attrs.get(f"{key}_original"):
                bound[key] = operations.derive(m, "", operand_tensors(m, original), keeps=FALSE)
    origin = LayerOrigin(layer.state.built_at, state.in_sequence)
    state.in_sequence = False

    def run(op: op_table.Op) -> Value:
        result = operations.Application(m, name, op, bound, origin).run()
        if name in ("RNN", "GRU", "LSTM") and constant(bound.get("batch_first", NO), True):
            for output, _ in operand_tensors(m, result.item(m, Const(0))):
                output.layout = tensors.STRIDED  # the kernels work step by step, and transpose
        return (
            for_each_option(m, result, lambda r: _with_cell_state(m, r))
            if name == "LSTM"
            else result
        )

    is_training = op_dispatch.acts_as_in_training(m, attrs, YES)
    in_place = row.forward_in_place or row.forward
    return op_dispatch.by_mode(
        m, is_training, attrs.get("inplace"), run, row.forward, in_place, row.forward_in_eval
    )


def _with_cell_state(m: Machine, result: Value) -> Value:
    """The table treats an LSTM's two states as one result."""
    output, hidden = result.unpack(m, 2)
    assert isinstance(hidden, tensors.Tensor)
    cell = operations.derive(m, "LSTM", [(hidden, TRUE)], keeps=FALSE)
    return SequenceValue(m, "tuple", [output, SequenceValue(m, "tuple", [hidden, cell])])


def _reset(m: Machine, layer: Instance, args: Arguments) -> Value:
    for _, tensor, guard in state_of(m, layer, ("parameter",)):
        m.under(guard, factories.write_quietly, m, tensor, "reset_parameters")
    return NONE


def embedding_from_pretrained(m: Machine, args: Arguments) -> Value:
    embedding = m.external("torch.nn.Embedding").call(m, Arguments())
    trains = m.logic.negate(args.flag(m, 1, "freeze", True))
    embedding.set_attr(m, "weight", tensors.parameter(m, trains))
    return embedding
