"""The cuts on the way to a root's losses, and the parameters behind each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gradguard.analysis.static_map.places import place_of
from gradguard.autograd.graph import Backward, Edge, Leaf, behind
from gradguard.findings import Span
from gradguard.gaps import BackwardStatus
from gradguard.gradient_map import Place
from gradguard.hazards import CutKind
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor.provenance import Cut, Provenance
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer


class RootCut(NamedTuple):
    place: Place
    kind: CutKind
    loss: Span


class _Steps(NamedTuple):
    """Of one optimizer."""

    parameters: frozenset[Tensor]
    times: frozenset[float]

    def has_one_between(self, start: float, end: float) -> bool:
        return any(start < time < end for time in self.times)


def cuts_by_parameter(
    state: TorchState,
    backwards: Mapping[BackwardStatus, list[Backward]],
    held: Mapping[Optimizer, Iterable[Tensor]],
) -> dict[Tensor, set[RootCut]]:
    """As in a run, a cut does not count for parameters that were stepped since."""
    provenance = Provenance(state)
    optimizers = [_steps(state, optimizer, tensors) for optimizer, tensors in held.items()]
    # A grad mode cuts each operation under it. Their graphs are walked together.
    edges: dict[tuple[RootCut, tuple[_Steps, ...]], list[Edge]] = {}
    for status, runs in backwards.items():
        for end, cut in ((run.time, cut) for run in runs for cut in provenance.cuts_before(run)):
            if (place := place_of(cut.site)) and not _writes_parameter(cut):
                stepped = tuple(
                    o for o in optimizers if o.has_one_between(cut.derivation.time, end)
                )
                key = RootCut(place, cut.kind, status.span), stepped
                edges.setdefault(key, []).extend(cut.edges)
    found: dict[Tensor, set[RootCut]] = {}
    for (shown, stepped), starts in edges.items():
        for tensor in (each.variable for each in behind(starts) if isinstance(each, Leaf)):
            if isinstance(tensor, Tensor) and not any(tensor in o.parameters for o in stepped):
                found.setdefault(tensor, set()).add(shown)
    return found


def _writes_parameter(cut: Cut) -> bool:
    """An update by hand, under `no_grad`."""
    tensors = (target.variable for target, _ in cut.edges if isinstance(target, Leaf))
    writes = (write for each in tensors if each for write in each.memory.writes)
    return any(write.site.is_same_code(cut.derivation.site) for write in writes)


def _steps(state: TorchState, optimizer: Optimizer, parameters: Iterable[Tensor]) -> _Steps:
    times = (event_of(step).time for step in state.steps if step.optimizer is optimizer)
    return _Steps(frozenset(parameters), frozenset(times))
