"""How the graph goes on through a call of unknown code.

Through what looks like a network or a loss it goes on as an assumption. Through any other code it
goes on as a guess, which no finding may lean on until a backward or a step shows that the program
expects it: see `Logic.believe`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.graph import Node
from gradguard.guards import FREE, TRUE, Guard
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import Arguments, Const, Value
from gradguard.library import name_guesses
from gradguard.library.exposure import gives_no_tensor
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, operations, roles
from gradguard.library.tensor.operands import (
    Tensors,
    all_reachable_tensors,
    operand_tensors,
    reachable_tensors,
)
from gradguard.library.unknown_code import hooks, pretrained

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

_RUN_THEIR_OWNER = ("forward", "module")


def is_network_call(callee: Unknown) -> bool:
    if roles.is_network(callee) or pretrained.known(callee) or pretrained.is_run_by(callee):
        return True
    if callee.qualified or callee.is_setting or name_guesses.is_weightless(callee.name):
        return False
    if callee.name == "forward" and nn_module.is_module(callee.owner):
        return True
    maker = callee.made_by[0] if callee.made_by else None
    if (maker and _makes_network(maker)) or _is_part_of_module(callee):
        return not name_guesses.is_helper(callee.name)
    owner = callee.owner
    if isinstance(owner, Unknown) and callee.name in _RUN_THEIR_OWNER:
        return is_network_call(owner)
    return name_guesses.is_network(callee.name) and not name_guesses.is_factory(callee.name)


def through_network(m: Machine, callee: Unknown, args: Arguments, result: Unknown) -> None:
    runs_owner = callee.name in _RUN_THEIR_OWNER or pretrained.is_run_by(callee)
    whole = callee.owner if runs_owner else callee
    network = whole if isinstance(whole, Unknown) else callee
    known = None if callee.stands_for_users_code else pretrained.known(whole)
    named = pretrained.bound_arguments(m, known, args) if known else {}
    weights = [(roles.weights_of(m, network), TRUE), *_parameters(m, _wrapped_by(network))]
    inputs = all_reachable_tensors(m, named.values() if known else args.values())
    inputs += hooks.run_all(m, network, inputs, weights)
    if requires := _requires(m, inputs + weights):
        role = roles.role_of(network)
        role.works = role.works or m.logic.assumption(roles.network_claim(network))
        node = _pass_on(m, result, inputs, weights, m.logic.both(requires, role.works))
        result.kind = FREE
        if known:
            pretrained.apply(m, known, network, named, result)
        elif not callee.stands_for_users_code:
            _save_input(m, network, node, args, m.logic.both(requires, role.works))
    elif not torch_state(m).tape.grad:
        derivations.record(m, result, "", {"input": inputs, "weight": weights})


def through_other_code(m: Machine, callee: Unknown, args: Arguments, result: Unknown) -> None:
    """From its arguments, its receiver, and the networks that it is handed or belongs to."""
    state, name = torch_state(m), callee.name
    if not state.tape.grad or result.is_setting or result.tag or gives_no_tensor(callee):
        return
    is_loss = name_guesses.is_weightless(name) and not name_guesses.is_class(name)
    depth = limits.REACHABLE_DEPTH if is_loss else limits.HANDED_OVER_DEPTH
    sources = [reachable_tensors(m, value, depth) for value in args.values()]
    if isinstance(graph := callee.tag, roles.Graph) and not graph.networks:
        sources.insert(0, operand_tensors(m, callee.owner))
    sources = [each for each in sources if state.tape.requires(each)]
    networks = _networks_run_by(
        m, callee, args, is_criterion=is_loss or bool(sources and args.get(1))
    )
    is_certain = isinstance(graph, roles.Graph) and graph.is_certain
    is_sure = (is_loss or is_certain) and bool(sources) and not networks

    def guarded(tensors: Tensors, part: int) -> Tensors:
        flows = state.unknown_call_does(callee, "passes gradients on", None if is_sure else part)
        return [(tensor, m.logic.both(guard, flows)) for tensor, guard in tensors]

    # The newest guess is believed first: that of the weights, and then of the first argument.
    inputs = [
        each for part in reversed(range(len(sources))) for each in guarded(sources[part], part)
    ]
    weights = guarded(_parameters(m, networks), -1) if networks else []
    if requires := _requires(m, inputs + weights):
        node = _pass_on(m, result, inputs, weights, requires)
        result.tag = roles.Graph(node, requires, is_sure, () if sources else tuple(networks))
        result.kind = FREE if is_sure else result.kind


def _networks_run_by(
    m: Machine, callee: Unknown, args: Arguments, is_criterion: bool
) -> list[Value]:
    """A criterion is handed a prediction and a target, and has no weights."""
    networks = [*_networks_of_receiver(callee)] if args.values() else []
    if any(map(_may_be_data, args.values())) and not name_guesses.only_reads(callee.name):
        networks += [each for value in args.values() for each in _networks(value)]
        if roles.known(callee).weights or (_is_called_object(m, callee) and not is_criterion):
            networks.append(callee)
    return networks


def _pass_on(m: Machine, result: Unknown, inputs: Tensors, weights: Tensors, when: Guard) -> Node:
    node = operations.as_one_layer(m, inputs, weights, when)
    node.entered_by = set()
    result.tag = roles.Graph(node, when)
    return node


def _save_input(m: Machine, network: Unknown, node: Node, args: Arguments, when: Guard) -> None:
    """Nearly every first layer with weights keeps its input, if those weights are trained."""
    state, role = torch_state(m), roles.role_of(network)
    if name_guesses.only_measures_input(network.name):
        return
    if not _is_part_of_module(network):
        when = m.logic.both(when, role.trained)
    for tensor, guard in operand_tensors(m, args.get(0), depth=0):
        role.saves = role.saves or m.logic.assumption(roles.input_claim(network))
        saved = m.logic.both(m.logic.both(when, guard), role.saves)
        if tensor.is_float32:
            saved = m.logic.without(saved, state.autocast)
        state.tape.save(node, tensor, saved, "input", ("weight",))


def _requires(m: Machine, sources: Tensors) -> Guard:
    tape = torch_state(m).tape
    return m.logic.both(tape.grad, m.logic.roughly(tape.requires(sources)))


def _parameters(m: Machine, networks: list[Value]) -> Tensors:
    found: dict[Tensor, Guard] = {}
    for network in networks:
        if isinstance(network, Unknown):
            found[roles.weights_of(m, network, is_sure=False)] = TRUE
        else:
            found |= {t: guard for _, t, guard in nn_module.state_of(m, network, ("parameter",))}
    return list(found.items())


def _networks(value: Value) -> Iterator[Value]:
    return (option for option, _ in options_of(value) if nn_module.is_any_network(option))


def _wrapped_by(value: Unknown) -> list[Value]:
    """The networks that an object was made from, as in `wrap(model)`, unless it has a copy."""
    if value.made_by is None or name_guesses.copies_network(value.made_by[0].name + value.name):
        return []
    return [network for given in value.made_by[1].values() for network in _networks(given)]


def _networks_of_receiver(callee: Unknown) -> Iterator[Value]:
    if isinstance(graph := callee.tag, roles.Graph) and graph.networks:
        yield from graph.networks
    elif isinstance(owner := callee.owner, Unknown) and not owner.qualified:
        yield from [owner] if roles.is_network(owner) or _is_named_network(owner) else ()
        yield from _wrapped_by(owner)


def _is_named_network(value: Unknown) -> bool:
    return not value.is_setting and value.tag is None and name_guesses.is_network(value.name)


def _is_called_object(m: Machine, callee: Unknown) -> bool:
    """An argument, a variable or an attribute: not a function that is imported or inherited."""
    if callee.qualified or callee.stands_for_users_code or callee.is_setting:
        return False
    is_named = isinstance(getattr(m.node, "func", None), ast.Name | ast.Subscript)
    if m.frame.module.stars and m.frame.module.scope.names.get(callee.name) is callee:
        is_named = False  # it comes from `import *`
    is_held = isinstance(callee.owner, Instance) and not callee.owner.cls.open
    return (is_named or is_held or bool(callee.made_by)) and not name_guesses.is_factory(
        callee.name
    )


def _may_be_data(value: Value) -> bool:
    return any(
        not (isinstance(each, Const | Scalar) or getattr(each, "is_setting", False))
        and not any(_networks(each))
        for each, _ in options_of(value)
    )


def _makes_network(maker: Unknown) -> bool:
    return name_guesses.is_class(maker.name) or name_guesses.is_network(
        maker.qualified or maker.name
    )


def _is_part_of_module(callee: Unknown) -> bool:
    return (
        nn_module.is_module(callee.owner)
        and isinstance(callee.owner, Instance)
        and (not callee.owner.cls.open or name_guesses.is_network(callee.name))
    )
