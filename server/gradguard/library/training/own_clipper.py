"""A gradient clipper that the project wrote itself counts as torch's own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.gaps import Reason
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.functions import Function
from gradguard.interpreter.values import Arguments, Value, constant
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import tensors
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def clip(m: Machine, function: Function, args: Arguments) -> Value | None:
    """None if the first argument holds no parameters, so that the function must be run."""
    if any(constant(value) is False for value in args.values()):
        return None  # a flag may tell it only to measure
    given = args.get(int(function.owner is not None)) or args.keywords.get("parameters")
    if given is not None and nn_module.is_module(given):
        given = nn_module.PARAMETERS(m, given, Arguments())  # type: ignore[arg-type]
    parts = (
        (found for option, _ in options_of(given) for found in operand_tensors(m, option))
        if given
        else ()
    )
    if given is None or not any(tensor.kind == "parameter" for tensor, _ in parts):
        return None
    state = torch_state(m)
    state.assumed_at[m.node] = f"`{function.name}` clips the gradients"
    state.watches_gradients = True
    m.give_up(Reason.OWN_CLIPPER, function.name)
    m.host.cut_off(m, function, args, Reason.OWN_CLIPPER)
    limit = args.get(int(function.owner is not None) + 1, "max_norm")
    optimizers.clip(m, Arguments([given, limit or m.unknown()]))
    return tensors.plain(m)
