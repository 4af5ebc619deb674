"""What unknown code may do to the gradients and the state of what it is handed.

Only code that is likely to clear gradients makes them unknown. Any other is assumed to leave them
alone, and `analysis/doubts.py` names that assumption if a finding rests on it.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Function, underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Arguments, Value
from gradguard.library import name_guesses
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import roles
from gradguard.library.tensor.operands import reachable_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def apply(m: Machine, callee: Unknown, args: Arguments) -> None:
    state, name = torch_state(m), callee.name
    handed = [part for value in args.values() for part in _objects(m, value)]
    if name_guesses.clears_gradients(name):
        roles.mark_all_gradients_unknown(m)
    may_train = name_guesses.may_train_what_it_gets(name)
    if may_train and isinstance(callee.owner, Instance):
        handed.append(callee.owner)
    receiver = getattr(callee.owner, "name", "")
    # With no data to run them on, it is there to do something to them.
    is_for_them = all(nn_module.is_any_network(each) or _optimizers_in(each) for each in handed)
    if is_for_them and not name_guesses.only_measures(f"{receiver}.{name}"):
        may_train = True
        for network in filter(nn_module.is_any_network, handed):
            leaves = [t.leaf() for _, t, _ in nn_module.state_of(m, network, ("parameter",))]
            state.forget_gradients(state.with_stand_ins(*leaves))
    for value in handed:
        if isinstance(value, Tensor) and value.history.requires and not value.history.leaf:
            may_train = state.lost_a_graph = True
        if isinstance(value, Tensor) and name_guesses.detaches_in_place(name):
            state.tape.redirect(value.history, [])
        elif isinstance(value, SequenceValue) and name_guesses.may_empty_list(name):
            value.doubt(m)
        elif nn_module.is_any_network(value):
            _hand_over_network(m, name, value)
    for optimizer in dict.fromkeys(each for value in handed for each in _optimizers_in(value)):
        state.ledger.may_have_stepped(optimizer)
        if may_train:
            optimizer.mark_gradients_unknown(m)


def forget_assigned(m: Machine, method: Function, receiver: Instance) -> None:
    """A method that was cut off would have replaced these, so the old tensors must not be used."""
    pending, seen = [method], {method}
    while pending:
        function = pending.pop()
        assigned, called = _uses_of_self(function.text)
        for name in assigned & receiver.attrs.keys():
            if any(_is_computed(value) for value, _ in options_of(receiver.attrs[name])):
                receiver.put(m, name, m.unknown())
        others = {underlying(receiver.cls.lookup(name) or NONE) for name in called}
        pending += [each for each in others if each and each not in seen]
        seen.update(pending)


@lru_cache(maxsize=256)
def _uses_of_self(method: str) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes that it assigns, and the methods that it calls."""
    assigned = re.findall(r"\bself\.(\w+)(?= *(?:,[\w., ]*)?=[^=])", method)
    return frozenset(assigned), frozenset(re.findall(r"\bself\.(\w+)\(", method))


def _is_computed(value: Value) -> bool:
    if isinstance(value, Unknown):
        is_result = value.made_by is not None and roles.is_network(value.made_by[0])
        return (is_result or roles.is_tensor(value)) and not roles.is_network(value)
    return isinstance(value, Tensor) and value.kind != "parameter"


def _optimizers_in(value: Value) -> list[Optimizer]:
    """The value itself, or its attributes."""
    slots = [value, *value.attrs.values()] if isinstance(value, Instance) else [value]
    found = (
        each.state if isinstance(each, Instance) else roles.known(each).optimizer
        for slot in slots
        for each, _ in options_of(slot)
        if isinstance(each, Instance | Unknown)
    )
    return [each for each in found if isinstance(each, Optimizer)]


def _hand_over_network(m: Machine, name: str, network: Value) -> None:
    if name_guesses.may_freeze(name):
        nn_module.requires_grad_(m, network, Arguments([m.unknown()]))
    for _, part, _ in nn_module.walk(m, network) if isinstance(network, Instance) else ():
        if isinstance(part, Instance) and part.cls.node:
            for key, slot in list(part.attrs.items()):
                carried = (tensor for tensor, _ in reachable_tensors(m, slot, depth=1))
                if any(t.history.requires and t.kind != "parameter" for t in carried):
                    part.put(m, key, m.unknown())


def _objects(m: Machine, value: Value, depth: int = limits.HANDED_OVER_DEPTH) -> list[Value]:
    parts = [option for option, _ in options_of(value)]
    for part in list(parts):
        if isinstance(part, SequenceValue | Dictionary):
            inner = part.frozen_parts() if isinstance(part, SequenceValue) else part.slots.values()
            if depth:
                parts += [found for each in inner for found in _objects(m, each, depth - 1)]
            elif inner:
                m.give_up(Reason.DEEP_CONTAINER)
    return [part for part in parts if part is not NONE and part.takes_name]
