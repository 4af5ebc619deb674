"""A call of unknown code, and the methods that show what an unknown object is."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown, key_of
from gradguard.interpreter.values import Arguments, Const, Value
from gradguard.library import name_guesses
from gradguard.library.exposure import Exposure, is_inert_function
from gradguard.library.naming import name_of
from gradguard.library.nn import module as nn_module
from gradguard.library.nn import token_embeddings
from gradguard.library.state import torch_state
from gradguard.library.tensor import backward, roles
from gradguard.library.training import optimizers
from gradguard.library.unknown_code import forwards, hand_over, hooks, pretrained

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def call(m: Machine, callee: Unknown, args: Arguments) -> Value:
    receiver = callee.owner
    if isinstance(receiver, Unknown) and receiver.attrs.get(callee.name) is callee:
        answer = _method(m, receiver, callee, args)
        if answer is not None:
            return answer
    is_network = bool(args.values() or args.open) and forwards.is_network_call(callee)
    if not callee.stands_for_users_code:  # that has an exposure of its own
        Exposure(m, "forward" if is_network else "call", callee, args.values())
    result = _result(callee, args)
    if is_network:
        forwards.through_network(m, callee, args, result)
        token_embeddings.after_lookup(m, callee, result)
        return result
    for value in args.values():
        if value.takes_name:
            nn_module.forget_device(m, value)
    if not (is_inert_function(callee) or name_guesses.only_reads(callee.name)):
        hand_over.apply(m, callee, args)
    pretrained.after_building(m, result)
    forwards.through_other_code(m, callee, args, result)
    return result


def _method(m: Machine, receiver: Unknown, callee: Unknown, args: Arguments) -> Value | None:
    name, known_as = callee.name, name_of(receiver).rpartition(".")[2]
    role, state = roles.known(receiver), torch_state(m)
    is_optimizer = roles.is_optimizer(receiver)
    if receiver.is_setting and name_guesses.copies_settings(name):
        return Unknown().take_for_settings()
    if receiver.is_setting and name_guesses.keeps_word(name):
        return receiver
    if name == "backward":
        return backward.of_unknown(m, receiver, args)
    if name == "zero_grad":
        if not is_optimizer:
            state.cleared_unknowns.add(receiver)
            return nn_module.zero_grad(m, receiver, args)
        return optimizers.zero_grad(m, receiver, args)
    if name == "step" and (is_optimizer or receiver in state.cleared_unknowns):
        if not is_optimizer and role.works:
            return None  # an engine that is called like a model, and clears as it steps
        return optimizers.step(m, receiver, args)
    if name_guesses.is_scaler(known_as) and name in ("scale", "step", "unscale_", "get_scale"):
        if receiver not in state.guessed_scalers:
            state.guessed_scalers[receiver] = optimizers.SCALER.call(m, Arguments())
        return state.guessed_scalers[receiver].attr(m, name).call(m, args)
    if name == "step" and len(args.values()) == 1 and _is_optimizer(args.values()[0]):
        Exposure(m, "call", callee, args.values())
        return optimizers.SCALER.call(m, Arguments()).attr(m, name).call(m, args)
    if name_guesses.returns_receiver(name):
        return receiver
    if name in ("parameters", "named_parameters"):
        listing = nn_module.PARAMETERS if name == "parameters" else nn_module.NAMED_PARAMETERS
        return listing(m, receiver, args)  # type: ignore[arg-type]
    if name == token_embeddings.GETTER and (
        layer := pretrained.input_embeddings(m, receiver, callee)
    ):
        return layer
    if name == "register_forward_hook":
        return hooks.register(m, receiver, callee, args)
    if name == "requires_grad_":
        return nn_module.requires_grad_(m, receiver, args)
    if name == "load_state_dict" and roles.is_network(receiver):
        return nn_module.load_state_dict(m, receiver, args)
    if name in ("items", "values") and receiver.tag is not None:
        part = receiver.item(m, Const("<any>"))
        entry = SequenceValue(m, "tuple", (m.unknown(), part)) if name == "items" else part
        return SequenceValue(m, "list", [entry], open=True)
    if is_optimizer and not name_guesses.only_reads(name) and "state_dict" not in name:
        optimizers.as_optimizer(m, receiver).mark_gradients_unknown(m)
    return None


def _is_optimizer(value: Value) -> bool:
    return all(
        (isinstance(each, Instance) and isinstance(each.state, optimizers.Optimizer))
        or (isinstance(each, Unknown) and roles.is_optimizer(each))
        for each, _ in options_of(value)
    )


def _result(callee: Unknown, args: Arguments) -> Unknown:
    def make() -> Unknown:
        result = Unknown()
        if name_guesses.returns_settings(callee.name):
            result.take_for_settings()
        result.made_by = callee, args
        return result

    if name_guesses.always_answers_alike(callee.name):
        return callee.remember(("call", *map(key_of, args.values())), make)
    return make()
