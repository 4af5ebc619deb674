"""What goes with a library's models: their adapters, and the records that they return."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gradguard.guards import FALSE
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Instance, ModelledClass
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.values import Arguments, Builtin, Value, constant
from gradguard.library.contracts import Entry, clauses
from gradguard.library.exposure import Exposure
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def model_of(entry: Entry, contract: clauses.Adapter | clauses.Record) -> Value:
    if isinstance(contract, clauses.Adapter):
        return Builtin(partial(_adapt, entry, contract), entry.qualified)
    return Builtin(_record, entry.qualified)


def _adapt(entry: Entry, contract: clauses.Adapter, m: Machine, args: Arguments) -> Value:
    """Which layers get adapters is not known, so all but the embeddings are assumed to train."""
    state, node = torch_state(m), m.node

    def adapt(network: Value) -> Value:
        m.node, maker = node, m.unknown_from(entry.qualified)
        if not (isinstance(network, Instance) and nn_module.is_module(network)):
            return maker.call(m, Arguments([network]))
        Exposure(m, "call", maker, [network])
        network.open, trains = True, m.logic.assumption(f"`{entry.name}` trains these layers")
        for _, tensor, guard in nn_module.state_of(m, network, ("parameter",)):
            layer = tensor.owner
            is_frozen = isinstance(layer, Instance) and layer.cls.inherits("torch.nn.Embedding")
            wanted = FALSE if is_frozen else trains
            m.under(guard, state.tape.set_requires_grad, m.site(), tensor, wanted)
        return network

    return for_each_option(m, args.first(m, contract.network), adapt)


def _record(m: Machine, args: Arguments) -> Value:
    record = Instance(m, _RECORD)
    record.attrs.update(args.keywords)
    record.contents, record.open = Dictionary(m, args.keywords), True
    return record


def _field(m: Machine, record: Instance, args: Arguments) -> Value:
    """Positions count only the fields that are not None, and a loss comes first."""
    if isinstance(key := constant(args.get(0)), str):
        return record.attr(m, key)
    loss = record.attrs.get("loss")
    return loss if key == 0 and loss and loss.merges else m.unknown()


_RECORD = ModelledClass("ModelOutput", {"__getitem__": _field})
