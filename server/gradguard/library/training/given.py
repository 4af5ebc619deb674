"""What an optimizer is given, kept for `untrained-parameter`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gradguard.autograd.graph import Node, TapeEvent
from gradguard.guards import FALSE, Guard
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.values import Value
from gradguard.library.state import torch_state
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.generators import Spent

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class Group(NamedTuple):
    written: Dictionary  # the program's own, of which the optimizer keeps a copy
    is_empty: bool
    spent: Spent | None
    meant: list[Tensor]  # what the spent generator had


class Refused(NamedTuple):
    """Torch raises a `ValueError`, if the model's view of the value is complete."""

    event: TapeEvent
    when: Guard
    given: Value
    tensor: Tensor | None = None  # one that is no leaf; else the list is empty
    spent: Spent | None = None


def now(m: Machine) -> TapeEvent:
    """It takes no time on the tape."""
    tape, event = torch_state(m).tape, TapeEvent()
    event.site, event.time, event.when = m.site(), tape.time, m.path
    event.synthetic_call = tape.synthetic_call
    return event


def note_empty(m: Machine, given: Value, spent: Spent | None) -> None:
    torch_state(m).refused_by_optimizers.append(Refused(now(m), m.path, given, spent=spent))


def note_non_leaves(m: Machine, parameters: Value, there: Guard) -> None:
    for tensor, guard in operand_tensors(m, parameters):
        has_node = FALSE
        for target, condition in tensor.history.edges:
            if tensor.is_view or isinstance(target, Node):
                has_node = m.logic.either(has_node, condition)
        if has_node and (when := m.logic.both(m.logic.both(has_node, guard), there)):
            refused = Refused(now(m), m.logic.both(when, m.path), parameters, tensor)
            torch_state(m).refused_by_optimizers.append(refused)
            return
