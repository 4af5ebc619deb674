"""PyG's `MessagePassing`: `propagate` hands the user's methods their arguments by name."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Instance, Model, ModelledClass
from gradguard.interpreter.functions import underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NONE, YES, Arguments, Const, Value, is_none
from gradguard.library.contract_models.calls import reduced
from gradguard.library.contracts import Entry, clauses
from gradguard.library.exposure import Exposure
from gradguard.library.frameworks.wrappers import invoke, returns_first
from gradguard.library.nn.module import MODULE
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_ENDS = {"_j": 0, "_i": 1}  # of an edge, as positions in a pair of tensors


def model_of(entry: Entry, contract: clauses.PassesMessages) -> Value:
    methods: dict[str, Model] = {
        "__init__": _initialise,
        "propagate": partial(_propagate, entry),
        "edge_updater": lambda m, layer, args: _call(m, layer, "edge_update", args),
        "message": returns_first,
        "aggregate": partial(_aggregate, entry),
        "update": returns_first,
    }
    base = ModelledClass(entry.qualified, methods, MODULE)
    base.open = True
    return base


def _initialise(m: Machine, layer: Instance, args: Arguments) -> Value:
    layer.attrs.update(training=YES, aggr=args.get(0, "aggr") or m.unknown("aggr"))
    return NONE


def _propagate(entry: Entry, m: Machine, layer: Instance, args: Arguments) -> Value:
    torch_state(m).assumed_at[m.node] = entry.claim
    # The contract says enough to find a hazard, and too little to prove a fix.
    Exposure(m, "forward", m.unknown_from(entry.qualified), args.values())
    messages = _call(m, layer, "message", args)
    return _call(m, layer, "update", args, _call(m, layer, "aggregate", args, messages))


def _call(m: Machine, layer: Instance, method: str, args: Arguments, *first: Value) -> Value:
    function = underlying(layer.cls.lookup(method) or NONE)
    own = [each.arg for each in function.node.args.args[1 + len(first) :]] if function else None
    passed = {}
    for name in own if own is not None else () if first else ["x_j"]:
        whole, end = args.keywords.get(name[:-2]), _ENDS.get(name[-2:])
        if whole is not None and end is not None:
            passed[name] = for_each_option(m, whole, partial(_for_each_edge, m, end))
        else:
            passed[name] = args.keywords.get(name) or m.unknown(name)
    return invoke(m, layer, method, Arguments(first, passed))


def _for_each_edge(m: Machine, end: int, nodes: Value) -> Value:
    """A copy of the rows at that end."""
    if isinstance(nodes, SequenceValue):
        nodes = nodes.item(m, Const(end))
    if is_none(nodes):
        return NONE
    return operations.derive(m, "index_select", operand_tensors(m, nodes))


def _aggregate(entry: Entry, m: Machine, layer: Instance, args: Arguments) -> Value:
    return reduced(m, entry, args.first(m, "inputs"), layer.attrs.get("aggr"))
