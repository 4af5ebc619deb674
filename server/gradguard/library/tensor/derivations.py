"""Records what each value was computed from, with or without a graph. `provenance.py` reads it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from gradguard.autograd.graph import AutogradTensor, Derivation
from gradguard.guards import TRUE
from gradguard.hazards import CutKind
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import Value
from gradguard.library.state import torch_state
from gradguard.library.tensor.op_table import names

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

V = TypeVar("V", bound=Value)
JOINING = names("add radd iadd add_ lerp lerp_ cat concat concatenate vstack hstack")
# Operations that are no call of the program's.
AS_TENSOR = "as a tensor"  # an unknown value is used as one
THROUGH_NUMPY = "numpy"
LITERAL = "tensor literal"  # `torch.tensor(values)` and its kin


def describe(
    m: Machine, operation: str, inputs: Mapping[str, object], cut: CutKind | None = None
) -> Derivation:
    """An input is a value, or a list of values with their guards. A grad mode is a cut too."""
    tape = torch_state(m).tape
    for name, value in inputs.items():
        if type(value) is SequenceValue:  # the program may change the list later
            is_unknown = value.open and not value.entries
            inputs = {**inputs, name: Value() if is_unknown else value.entries[:]}
    made = Derivation(m.site(), tape.time, m.path, operation, inputs, cut)
    if tape.grad != TRUE and tape.switch and not m.logic.overlap(tape.grad, m.path):
        made.switch = tape.switch
        made.cut = cut or tape.switch.kind
    return made


def record(
    m: Machine, result: V, operation: str, inputs: Mapping[str, object], cut: CutKind | None = None
) -> V:
    """Of a new tensor, or of a number, an array or an unknown value."""
    made = describe(m, operation, inputs, cut)
    if isinstance(result, AutogradTensor):
        result.history.derivation = made
    else:
        torch_state(m).derivations[result] = made
    return result


def record_write(
    m: Machine,
    tensor: AutogradTensor,
    operation: str,
    inputs: Mapping[str, object],
    cut: CutKind | None = None,
) -> None:
    """Call it before the write changes the tensor's edges."""
    if getattr(tensor, "kind", "") != "parameter":  # its values are where a story starts
        made = describe(m, operation, inputs, cut)
        made.cut = cut if tensor.history.edges else made.cut  # a grad mode leaves it its graph
        tensor.history.rederive(made)


def by_position(values: Iterable[object]) -> dict[str, object]:
    return {str(position): value for position, value in enumerate(values)}
