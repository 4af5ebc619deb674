"""Modules that are built from networks and return several losses, as torchrl's do."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gradguard.autograd.graph import History
from gradguard.gaps import Reason
from gradguard.interpreter.classes import Instance, ModelledClass, returns_self
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, YES, Arguments, Value
from gradguard.library.contracts import Entry, clauses
from gradguard.library.exposure import Exposure
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import op_dispatch, operations, roles, tensors
from gradguard.library.tensor.operands import Tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

# `actor_network_params` lists the parameters of `actor_network`.
_PARAMETERS = ModelledClass(
    "tensordict.TensorDictParams",
    {
        "flatten_keys": returns_self,
        "values": lambda m, own, args: own.attr(m, "parameters").call(m, Arguments()),
    },
    nn_module.MODULE,
)


def model_of(entry: Entry, contract: clauses.Losses) -> Value:
    methods = {
        "__init__": partial(_initialise, entry, contract),
        "forward": partial(_forward, entry, contract),
    }
    module = ModelledClass(entry.qualified, methods, nn_module.MODULE)
    module.open = True
    return module


def _initialise(
    entry: Entry, contract: clauses.Losses, m: Machine, module: Instance, args: Arguments
) -> Value:
    networks, own = contract.networks.split(), contract.own.split()
    given = op_dispatch.bind(m, tuple(networks), args)
    module.attrs["training"] = YES
    for name in networks:
        network = Unknown(name) if name in own or name not in given else given[name]
        if isinstance(network, Unknown):
            roles.role_of(network).claim = entry.claim
            roles.weights_of(m, network)
        module.put(m, name, network)
        module.put(m, f"{name}_params", listed := Instance(m, _PARAMETERS))
        listed.attrs[name] = network
    for name in own:
        if name not in networks:
            module.put(m, name, tensors.parameter(m))
    return NONE


def _forward(
    entry: Entry, contract: clauses.Losses, m: Machine, module: Instance, args: Arguments
) -> Value:
    state, losses = torch_state(m), Dictionary(m)
    losses.open, state.assumed_at[m.node] = True, entry.claim
    m.give_up(Reason.UNKNOWN_CALL, entry.qualified)
    Exposure(m, "forward", m.unknown_from(entry.qualified), args.values())
    for loss in contract.losses:
        weights = _weights(m, module, loss.trains)
        requires = m.logic.both(state.tape.grad, state.tape.requires(weights))
        is_network = loss.trains in contract.networks.split()
        if is_network:
            node = operations.as_one_layer(m, [], weights, requires)
        else:
            node = state.tape.node(m.site(), "", {"weight": weights})
        for tensor, guard in _weights(m, module, loss.also_saves):
            state.tape.save(node, tensor, m.logic.both(requires, guard), "weight", ("weight",))
        for key in loss.keys.split():
            losses.slots[key] = value = tensors.Tensor(History(m.path, node, requires))
            value.is_foreign = True
    return losses


def _weights(m: Machine, module: Instance, names: str) -> Tensors:
    found: Tensors = []
    for name in names.split():
        held = nn_module.state_of(m, module.attr(m, name), ("parameter",))
        found += [(tensor, guard) for _, tensor, guard in held]
    return found
