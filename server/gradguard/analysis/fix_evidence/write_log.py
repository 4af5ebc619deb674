"""Each write of a root, with what held at that time. It is read only if a hazard shows."""

from __future__ import annotations

from typing import NamedTuple

from gradguard.autograd.graph import Write
from gradguard.gradients.records import GradientStates
from gradguard.library.state import TorchState


class LoggedWrite(NamedTuple):
    write: Write
    has_gradients_on: bool
    gradients: GradientStates  # of the parameter, if the write is a step


def logged(state: TorchState, write: Write) -> LoggedWrite:
    gradients = state.ledger.states(write.variable.history.leaf) if write.kind == "step" else ()
    return LoggedWrite(write, state.machine.surely(state.tape.grad), gradients)
