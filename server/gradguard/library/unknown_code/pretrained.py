"""An unknown network that has a contract: which arguments and results it saves."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from gradguard.autograd.graph import Node
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Class, Instance, ModelledClass, StaticMethod
from gradguard.interpreter.symbols import Unknown, setting
from gradguard.interpreter.values import Arguments, Builtin, Const, Value
from gradguard.library import contracts
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import op_dispatch, roles
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.contracts.clauses import Network


class Known(NamedTuple):
    contract: Network
    claim: str
    is_adapted: bool = False  # so its own weights are frozen


def known(network: Value | None) -> Known | None:
    """By the class that made it, or by the base of the user's class."""
    made_by = network.made_by if isinstance(network, Unknown) else None
    names = [made_by[0].qualified] if made_by else []
    if isinstance(network, Instance):
        names = [name for cls in network.cls.mro for name in cls.unread_bases]
    if (entry := next(filter(None, map(contracts.find, names)), None)) is None:
        return None
    from gradguard.library.contracts import clauses  # plain torch needs none

    if isinstance(entry.contract, clauses.Network):
        return Known(entry.contract, entry.claim)
    if isinstance(entry.contract, clauses.Adapter) and made_by:
        given = made_by[1].get(0, entry.contract.network)
        if base := known(options_of(given)[0][0] if given else None):
            return base._replace(is_adapted=True)
    return None


def implied_base(cls: Class) -> Class | None:
    """For the user's subclass of such a network."""
    if not (entries := list(filter(None, map(contracts.find, cls.unread_bases)))):
        return None
    from gradguard.library.contracts import clauses  # plain torch needs none

    return _LOADABLE if any(isinstance(e.contract, clauses.Network) for e in entries) else None


def _load(m: Machine, args: Arguments) -> Value:
    """The constructor gets settings from the checkpoint, and may get any other argument."""
    given = [args.keywords.get("config") or setting("config"), *args.positional[2:]]
    keywords = {name: value for name, value in args.keywords.items() if name != "config"}
    network = args.first(m).call(m, Arguments(given, keywords, open=True))
    nn_module.forget_device(m, network)
    return network


_LOADABLE = ModelledClass(
    "PreTrainedModel",
    {"from_pretrained": StaticMethod(Builtin(_load), gets_class=True)},
    nn_module.MODULE,
)


def after_building(m: Machine, network: Unknown) -> None:
    """Its weights require grad until the program says otherwise."""
    if found := known(network):
        roles.role_of(network).claim = found.claim
        roles.note_trained(m, roles.weights_of(m, network))


def input_embeddings(m: Machine, network: Unknown, getter: Unknown) -> Value | None:
    """As it is now: frozen or trained along with the whole."""
    if not (found := known(network)):
        return None
    layer = Unknown(f"{getter.name}()", owner=network)
    layer.made_by = getter, Arguments()
    roles.role_of(layer).claim = found.claim
    roles.weights_of(m, network)
    weight = layer.attrs["weight"] = roles.weights_of(m, layer)
    weight.name = "weight"
    if found.is_adapted:
        torch_state(m).tape.set_requires_grad(m.site(), weight, FALSE)
    return layer


def is_run_by(method: Unknown) -> bool:
    """As `vae.encode` runs `vae`."""
    found = known(method.owner) if isinstance(method.owner, Unknown) else None
    return found is not None and method.name in found.contract.methods.split()


def bound_arguments(m: Machine, found: Known, args: Arguments) -> dict[str, Value]:
    """By name, with the entries that the contract names of a batch that is passed as `**batch`."""
    contract = found.contract
    others = (f"argument {position}" for position in range(len(args.positional)))
    bound = op_dispatch.bind(m, (*contract.parameters.split(), *others), args)
    for keyword in getattr(m.node, "keywords", ()) if args.open else ():
        if keyword.arg is None and isinstance(keyword.value, ast.Name):
            batch = m.evaluate(keyword.value)
            for name in f"{contract.saves} {contract.saves_to_train}".split():
                if isinstance(batch, Unknown) and not batch.is_setting:
                    bound.setdefault(name, batch.item(m, Const(name)))
    cache = bound.get(contract.keeps_graph_in)
    if isinstance(cache, Unknown) and cache.attrs:  # the program may have detached or emptied it
        del bound[contract.keeps_graph_in]
    return bound


def apply(
    m: Machine, found: Known, network: Unknown, bound: dict[str, Value], result: Unknown
) -> None:
    """`result` has the graph of the call."""
    contract, tape, graph = found.contract, torch_state(m).tape, result.tag
    assert isinstance(graph, roles.Graph)

    def saves(name: str) -> Guard:
        claim = f"saves its {'argument' if name in bound else 'result'} `{name}`"
        return m.logic.both(graph.requires, torch_state(m).unknown_call_does(network, claim))

    def after(node: Node) -> Node:
        later = tape.node(m.site(), "", {})
        later.edges = [(node, TRUE)]
        return later

    is_trained = FALSE if found.is_adapted else roles.weights_of(m, network).history.requires
    for names, when in ((contract.saves, TRUE), (contract.saves_to_train, is_trained)):
        for name in names.split():
            for tensor, guard in operand_tensors(m, bound.get(name), is_sure=True, depth=0):
                saved = m.logic.both(m.logic.both(guard, when), saves(name))
                if tensor.is_float32:
                    saved = m.logic.without(saved, torch_state(m).autocast)
                tape.save(graph.node, tensor, saved, "input", ("weight",))
    # One way into the call's node, since all the results share its graph.
    first = after(graph.node)
    result.tag = last = roles.Graph(after(first), graph.requires, is_certain=True)
    for name in contract.earlier_results.split():
        part = _field(result, name, last._replace(node=first, saver=(last.node, saves(name))))
        part.items[-1] = final = part.part("")
        by_head = m.logic.both(saves(name), is_trained) if contract.has_head else FALSE
        final.tag = last._replace(node=first, saver=(last.node, by_head)) if by_head else last
    for name in contract.saved_results.split():
        own = after(first)
        _field(result, name, last._replace(node=own, saver=(own, saves(name))))
    for name in contract.tensors.split():
        roles.role_of(_field(result, name, last)).is_sure = True
    if isinstance(cache := bound.get(contract.keeps_graph_in), Unknown) and cache.made_by:
        cache.tag, roles.role_of(cache).tensor = last, None


def _field(result: Unknown, name: str, graph: roles.Graph) -> Unknown:
    part = result.attrs[name] = result.items[name] = result.part(name)
    part.tag = graph
    return part
