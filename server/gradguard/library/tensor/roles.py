"""The roles that unknown values take from their use: tensor, network, optimizer, array."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from gradguard.autograd.graph import Derivation, Edge, History, Node
from gradguard.guards import OPAQUE, TRUE, Guard
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value
from gradguard.library import name_guesses
from gradguard.library.naming import name_of
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.numpy_arrays import Array
    from gradguard.library.tensor.tensors import Tensor
    from gradguard.library.training.optimizers import Optimizer


class Graph(NamedTuple):
    """The tag of an unknown value, and of its parts, whose tensors carry a graph."""

    node: Node
    requires: Guard
    is_tensor: bool = True  # else it may be anything that holds tensors, or was computed from them
    # If the graph comes from these alone, the value may be a wrapper that runs them at each call.
    networks: tuple[Value, ...] = ()
    is_certain: bool = False  # a contract says so, and its methods too pass the graph on
    saver: tuple[Node, Guard] | None = None  # saves these tensors, under this guard


class Role:
    """What an unknown value has been used as."""

    __slots__ = (
        "array",
        "claim",
        "is_network",
        "is_sure",
        "optimizer",
        "saves",
        "tensor",
        "trained",
        "weights",
        "works",
    )

    def __init__(self) -> None:
        self.tensor: Tensor | None = None
        self.is_sure = False  # that it is a tensor, and no number or list
        self.is_network = False  # more is known than that it was called, or is named like one
        self.weights: Tensor | None = None  # one tensor for all of a network's
        self.trained: Guard = TRUE  # whether those require grad
        self.works: Guard | None = None  # whether gradients flow through calls to it
        self.saves: Guard | None = None  # whether those calls save their input
        self.claim = ""  # what findings assume of a network that has a contract
        self.optimizer: Optimizer | None = None
        self.array: Array | None = None


_NO_ROLE = Role()


def known(value: Unknown) -> Role:
    """The role so far, only to be read."""
    return value.role if isinstance(value.role, Role) else _NO_ROLE


def role_of(value: Unknown) -> Role:
    """The role, to be added to."""
    if not isinstance(value.role, Role):
        value.role = Role()
    return value.role


def is_tensor(value: Unknown) -> bool:
    return (isinstance(value.tag, Graph) and value.tag.is_tensor) or known(value).is_sure


def is_optimizer(value: Unknown) -> bool:
    known_as = name_of(value).rpartition(".")[2]  # for `optimizers[0]`, more than its own name
    return known(value).optimizer is not None or name_guesses.is_optimizer(known_as)


def is_network(value: Unknown) -> bool:
    return known(value).is_network


def tensor_for(m: Machine, value: Unknown, is_sure: bool) -> Tensor | None:
    if value.qualified or value.is_setting:
        return None
    role = role_of(value)
    role.is_sure = role.is_sure or is_sure
    if role.tensor is None:
        role.tensor = tensor = tensors.foreign(m)
        tensor.history.born_under = TRUE
        if isinstance(graph := value.tag, Graph):
            # Each item of a result has a node of its own: see `Node.entered_by`.
            item = torch_state(m).tape.node(graph.node.site, graph.node.operation, {})
            item.edges, item.time = (
                [(graph.node, TRUE)],
                graph.node.time + _TIME_BETWEEN_ITEMS * item.time,
            )
            item.when, item.synthetic_call = TRUE, graph.node.synthetic_call
            tensor.history = History(TRUE, item, graph.requires)
            if graph.saver:
                torch_state(m).tape.save(graph.saver[0], tensor, graph.saver[1], "output")
        given = {"input": value}
        tensor.history.derivation = Derivation(m.site(), 0, TRUE, derivations.AS_TENSOR, given)
    return role.tensor


def weights_of(m: Machine, network: Unknown, is_sure: bool = True) -> Tensor:
    """Whether they require grad cannot be told until an optimizer turns out to hold them."""
    role = role_of(network)
    if is_sure and not role.is_network:
        role.is_network = True
        m.structure_version += 1  # it now counts as a submodule
    if role.weights is None:
        role.trained = m.logic.variable(OPAQUE)
        role.weights = tensors.parameter(m, role.trained)
        role.weights.owner, role.weights.device = network, None
        role.weights.name = "parameters()"
        role.weights.history.born_under = TRUE
        torch_state(m).guessed_weights.append(role.weights)
        for owner in owners(network):
            if whole := known(owner).weights:  # frozen or trained along with the whole
                role.trained = known(owner).trained
                edges: list[Edge] = [(role.weights.leaf(), whole.history.requires)]
                torch_state(m).tape.redirect(role.weights.history, edges)
                break
    return role.weights


def covered_by(m: Machine, tensor: Tensor) -> list[Tensor]:
    """A parameter; for the weights of an unknown network, also those of its parts."""
    return covered_by_each(m, [tensor])[tensor]


def covered_by_each(m: Machine, parameters: Iterable[Tensor]) -> dict[Tensor, list[Tensor]]:
    """In one search, since an optimizer may hold the weights of hundreds of unknown networks."""
    found: dict[Tensor, list[Tensor]] = {}
    for each in parameters:
        is_whole = isinstance(each.owner, Unknown) and known(each.owner).weights is each
        found[each] = [] if is_whole else [each]
    by_network = {each.owner: parts for each, parts in found.items() if not parts}
    for weights in torch_state(m).guessed_weights if by_network else ():
        if isinstance(own := weights.owner, Unknown):
            for network in dict.fromkeys((own, *owners(own))):
                is_covered = network is not own or known(own).weights is weights
                if is_covered and network in by_network:
                    by_network[network].append(weights)
    return found


def note_trained(m: Machine, tensor: Tensor) -> None:
    network = tensor.owner
    if isinstance(network, Unknown) and known(network).weights is tensor:
        m.logic.assume(known(network).trained, network_claim(network))


def network_claim(network: Unknown) -> str:
    return known(network).claim or f"{_subject(network)} is a network that saves its weights"


def input_claim(network: Unknown) -> str:
    return f"{_subject(network)} saves its input, as most layers do"


def _subject(network: Unknown) -> str:
    return f"`{name}`" if (name := name_of(network)) else "unknown code on the way"


def may_be_submodule(value: Unknown, name: str) -> bool:
    if is_network(value):
        return True
    if value.qualified or value.is_setting or is_tensor(value) or name_guesses.is_weightless(name):
        return False
    return value.made_by is not None or name_guesses.is_network(name)


def mark_all_gradients_unknown(m: Machine) -> None:
    state = torch_state(m)
    state.forget_gradients(state.with_stand_ins())
    for optimizer in state.optimizers:
        optimizer.mark_gradients_unknown(m)


def owners(value: Unknown) -> list[Unknown]:
    found: list[Unknown] = []
    while isinstance(value.owner, Unknown) and value.owner not in found:
        found.append(value := value.owner)
    return found


# An item comes right after its call, however late the program first looks at it.
_TIME_BETWEEN_ITEMS = 1e-9
