"""Modules of other packages that stand for a few layers of torch."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gradguard.gaps import Reason
from gradguard.interpreter.choice import either_or, for_each_option
from gradguard.interpreter.classes import Class, Instance, ModelledClass
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Partial
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import (
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Value,
    constant,
    is_none,
)
from gradguard.library.contracts import Entry, clauses
from gradguard.library.exposure import Exposure
from gradguard.library.nn import layers
from gradguard.library.nn.module import MODULE
from gradguard.library.state import torch_state
from gradguard.library.tensor import op_dispatch, op_table, operations, roles
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_ACTIVATIONS = op_table.names("ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Sigmoid Tanh")
# What settings call torch's layers, in lower case and without underscores.
_LAYERS = {
    **{name.lower(): name for name in _ACTIVATIONS},
    **dict.fromkeys(("bn", "bn2d", "syncbn"), "BatchNorm2d"),
    **{"bn1d": "BatchNorm1d", "bn3d": "BatchNorm3d", "gn": "GroupNorm", "ln": "LayerNorm"},
}


def model_of(entry: Entry, contract: clauses.Block | clauses.BuildsLayer) -> Value:
    if isinstance(contract, clauses.BuildsLayer):
        return Builtin(partial(_build_layer, entry, contract), entry.qualified)
    methods = {
        "__init__": partial(_initialise, entry, contract),
        "forward": partial(_forward, entry, contract),
    }
    block = ModelledClass(entry.qualified, methods, MODULE)
    block.open = True
    return block


def _build_layer(entry: Entry, contract: clauses.BuildsLayer, m: Machine, args: Arguments) -> Value:
    torch_state(m).assumed_at[m.node] = entry.claim
    given = _bound(m, contract.parameters, args)
    if contract.returns == "class":
        choice = given.get(contract.layer.chosen_by, Const(contract.layer.default))
        return for_each_option(m, choice, partial(_class_of, m))
    layer = _layer(m, contract.layer, given, args.open)
    return layer if contract.returns == "layer" else SequenceValue(m, "tuple", [m.unknown(), layer])


def _initialise(
    entry: Entry, contract: clauses.Block, m: Machine, block: Instance, args: Arguments
) -> Value:
    given = _bound(m, contract.parameters, args)
    block.attrs["training"] = YES
    if given.keys() & set(contract.unless.split()):
        return NONE
    for name, layer in contract.layers.items():
        block.put(m, name, _layer(m, layer, given, args.open))
    block.state = contract
    return NONE


def _forward(
    entry: Entry, contract: clauses.Block, m: Machine, block: Instance, args: Arguments
) -> Value:
    if block.state is None or args.keywords.keys() & set(contract.unless.split()) or args.get(1):
        return block.attr(m, "layers").call(m, args)
    node, value = m.node, args.values()[0] if args.values() else m.unknown()
    torch_state(m).assumed_at[node] = entry.claim
    # The contract says enough to find a hazard, and too little to prove a fix.
    Exposure(m, "forward", m.unknown_from(entry.qualified), args.values())

    def run(value: Value, layer: Value) -> Value:
        m.node = node
        if isinstance(layer, Unknown) and not roles.is_network(layer):  # some activation or norm
            m.give_up(Reason.UNKNOWN_CALL)
            return operations.derive(m, entry.name, operand_tensors(m, value))
        return value if is_none(layer) else layer.call(m, Arguments([value]))

    for name in contract.layers:
        value = for_each_option(m, block.attr(m, name), partial(run, value))
    return value


def _bound(m: Machine, parameters: str, args: Arguments) -> dict[str, Value]:
    return op_dispatch.bind(m, tuple(parameters.split()), args)


def _layer(m: Machine, layer: clauses.Layer, given: dict[str, Value], is_open: bool) -> Value:
    """None if there is no such layer. With `is_open`, more arguments may have been given."""
    if is_open and layer.chosen_by and layer.chosen_by not in given:
        return m.unknown()
    pairs = (option.split("=") for option in layer.options.split())
    options: dict[str, Value] = {"inplace": YES} if layer.is_in_place else {}
    options |= {name: given[source] for name, source in pairs if source in given}

    def build(choice: Value) -> Value:
        own = choice.slots.get("inplace") if isinstance(choice, Dictionary) else None
        args = Arguments((), options | {"inplace": own} if own else options)
        return for_each_option(m, _class_of(m, choice), lambda cls: _instance(m, cls, args))

    made = for_each_option(m, given.get(layer.chosen_by, Const(layer.default)), build)
    return either_or(m, given.get(layer.only_if, YES).truth(m), made, NONE)


def _instance(m: Machine, cls: Value, args: Arguments) -> Value:
    return cls.call(m, args) if isinstance(cls, Class | Partial) else cls


def _class_of(m: Machine, choice: Value) -> Value:
    """From a class, its name, or settings with that name as their `type`."""
    if isinstance(choice, Dictionary):
        return for_each_option(m, choice.item(m, Const("type")), partial(_class_of, m))
    if isinstance(name := constant(choice), str):
        cls = layers.layer_class(_LAYERS.get(name.lower().replace("_", ""), name))
        return cls or m.unknown()
    return choice if is_none(choice) or isinstance(choice, Class | Partial) else m.unknown()
