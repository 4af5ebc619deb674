"""`tensor.grad`, and what handling it by hand means for the ledger."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.autograd.graph import Leaf
from gradguard.guards import OPAQUE
from gradguard.interpreter.choice import either_or
from gradguard.interpreter.sequences import Lazy
from gradguard.interpreter.values import NONE, Arguments, Value, is_none
from gradguard.library import name_guesses
from gradguard.library.state import torch_state
from gradguard.library.tensor import tensors
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor


def of(m: Machine, tensor: Tensor) -> Value:
    leaf = tensor.leaf()
    torch_state(m).ledger.read(leaf, m.path)
    gradient = leaf.gradient
    torch_state(m).read_gradients.add(leaf)
    if not isinstance(gradient, tensors.Tensor):
        gradient = leaf.gradient = tensors.plain(m).like(tensor)
        gradient.memory.gradient_of = leaf
    exists = torch_state(m).ledger.has_gradient(leaf)
    if m.surely(exists):
        return gradient
    return either_or(m, m.logic.either(exists, m.logic.variable(OPAQUE)), gradient, NONE)


def assigned(m: Machine, leaf: Leaf, value: Value) -> None:
    if isinstance(value, tensors.Tensor) and value is leaf.gradient:
        return
    state = torch_state(m)
    if is_none(value):
        state.ledger.clear(state.ledger_entry(), state.with_stand_ins(leaf))
    else:
        state.forget_gradients(state.with_stand_ins(leaf))
        for tensor, _ in operand_tensors(m, value):
            tensor.memory.holds_gradients += (leaf,)
    leaf.gradient = None


def zero_gradients(m: Machine, args: Arguments) -> Value:
    """Of `torch.autograd.gradcheck`, before torch 1.9. It takes a tensor or any iterable."""
    given = args.first(m, "x")
    for tensor, guard in operand_tensors(m, m.collect(given) if type(given) is Lazy else given):
        m.under(guard, written, m, tensor.leaf(), "zero_")
    return NONE


def flows_into(m: Machine, source: Tensor, target: Tensor) -> None:
    """Writing a leaf with something made of its own gradient is a step by hand."""
    leaf = source.memory.gradient_of or source.memory.computed_from
    if leaf and leaf.variable and leaf.variable.memory is target.memory:
        torch_state(m).ledger.step_by_hand(torch_state(m).ledger_entry(), leaf)


def written(m: Machine, leaf: Leaf, operation: str) -> None:
    state = torch_state(m)
    if operation in ("zero_", "zeros_", "fill_"):
        state.ledger.clear(state.ledger_entry(), state.with_stand_ins(leaf))
    elif state.is_in_own_step or name_guesses.keeps_gradient(operation):
        return
    elif state.ledger.awaits_step(leaf, m.path):  # an average over ranks, a clip, or an unscaling
        m.note_change()
        state.ledger.unscale(state.with_stand_ins(leaf), m.path)
    else:  # it may be a decay that stands in for clearing
        state.forget_gradients(state.with_stand_ins(leaf))
