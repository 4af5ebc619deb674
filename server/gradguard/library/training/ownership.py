"""Guesses which networks an optimizer updates, when its constructor is out of sight."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.guards import Guard
from gradguard.interpreter.values import Value
from gradguard.library import name_guesses
from gradguard.library.naming import lineage, name_of
from gradguard.library.state import torch_state
from gradguard.library.tensor import roles, tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor
    from gradguard.library.training.optimizers import Optimizer


def guess(m: Machine, optimizer: Optimizer) -> dict[Tensor, Guard]:
    """By their names; else the unknown network nearest to the loss that no other optimizer has."""
    state = torch_state(m)
    recent = [
        done
        for done in state.recent_backwards(limits.RECENT_BACKWARDS_FOR_OWNERSHIP)
        if m.logic.both(done.when, m.path)
    ]
    reached = [
        leaf.variable
        for done in reversed(recent)
        for leaf, when in done.leaves.items()
        if isinstance(leaf.variable, tensors.Tensor)
        and leaf.variable.kind == "parameter"
        and m.logic.without_guesses(when)
    ]
    name = name_of(optimizer.value)
    networks = {tensor: network for tensor in reached if (network := _named_like(tensor, name))}
    if not networks and recent:
        taken = {tensor for other in state.optimizers for tensor in other.guessed}
        for tensor in reached:
            is_free = tensor in state.guessed_weights and tensor not in taken
            is_rival = name_guesses.belongs_to_another_optimizer(name_of(tensor), name)
            if is_free and not is_rival and tensor.leaf() in recent[-1].leaves and tensor.owner:
                networks = {tensor: tensor.owner}
                break
    claims: dict[Value, Guard] = {}
    for tensor, network in networks.items():
        roles.note_trained(m, tensor)
        if network not in claims:
            claim = f"`{name}` updates `{name_of(network)}`"
            claims[network] = m.logic.assumption(claim)
    return {tensor: claims[network] for tensor, network in networks.items()}


def _named_like(tensor: Tensor, optimizer: str) -> Value | None:
    for owner in lineage(tensor)[:-1]:
        if name_guesses.is_named_after(optimizer, getattr(owner, "name", "")):
            return owner
    return None
