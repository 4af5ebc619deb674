"""`--check-nan`: finds the node at which a gradient stops being finite on its way to a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from gradguard.hazards import Hazard
from gradguard.tracer import graph
from gradguard.tracer.clock import Clock
from gradguard.tracer.errors import catch_internal_errors
from gradguard.tracer.events import EventBuilder
from gradguard.tracer.reporter import Reporter
from gradguard.tracer.tensors import C, has_values, is_capturing, local_part, unobserved
from gradguard.tracer.watchers.backward import BackwardWatcher, Pass

RULE = "non-finite-gradient"
_CAUSES = {
    **dict.fromkeys(("sqrt", "rsqrt", "pow", "std", "norm", "linalg_vector_norm"), "root"),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "div", "reciprocal", "xlogy"), "pole"),
    **dict.fromkeys(("acos", "asin", "atanh"), "edge"),
}


class _Source(NamedTuple):
    node: graph.Node
    variant: str
    values: str


class NanCheck:
    def __init__(
        self,
        clock: Clock,
        reporter: Reporter,
        backwards: BackwardWatcher,
        is_scaled: Callable[[], bool],
    ) -> None:
        self._clock = clock
        self._reporter = reporter
        self._is_scaled = is_scaled
        self._has_reported = False  # after the first, the weights are spoilt and all is NaN
        self._watched: dict[Pass, _PassCheck] = {}
        backwards.before_pass.append(self._before)
        backwards.after_pass.append(self._after)
        backwards.failed_pass.append(lambda this, _: self._watched.pop(this, None))

    @catch_internal_errors
    def _before(self, this: Pass) -> None:
        # A scaler expects overflows, and skips their steps.
        is_wanted = this.outer in self._watched if this.outer else not self._is_scaled()
        is_plain = C._functorch.peek_interpreter_stack() is None and not is_capturing()
        if is_wanted and is_plain and not self._has_reported:
            self._watched[this] = _PassCheck(this)

    @catch_internal_errors
    def _after(self, this: Pass, _: object) -> None:
        if (check := self._watched.pop(this, None)) is None or check.arrived is None:
            return
        if outer := self._watched.get(this.outer):  # type: ignore[arg-type]
            outer.arrived = outer.arrived or check.arrived  # its thread has the user's frames
            return
        events = EventBuilder(self._clock, this.backward)
        node, variant, values = check.arrived
        backward = events.event(this.backward)
        if blame := events.event(events.origin(node)) or backward:
            self._has_reported = True
            hazard = Hazard(RULE, blame, variant, backward=backward, observed=True, values=values)
            self._reporter.report(hazard)


class _PassCheck:
    """A value that a later mask drops does no harm, so each is followed until it arrives."""

    def __init__(self, this: Pass) -> None:
        self.arrived: _Source | None = None
        self._sources: dict[graph.Node, _Source] = {}  # by the node that it was handed to
        self._ends = set(graph.roots_of(this.inputs))
        nodes = graph.walk(graph.roots_of(this.outputs))
        # A forward that was not finite spoils the backward far from its cause.
        spoilt = _first_not_finite(this.outputs) is not None
        self._in_forward = _earliest_not_finite(nodes) if spoilt else None
        for node in nodes:
            if not graph.is_accumulator(node):
                this.hooks.append(node.register_hook(partial(self._ran, node)))

    @catch_internal_errors
    def _ran(self, node: graph.Node, given: Any, received: Any) -> None:
        for (child, _), gradient in zip(node.next_functions, given, strict=False):
            if child is None or self.arrived or (found := _first_not_finite([gradient])) is None:
                continue
            source = self._sources.get(node) if _first_not_finite(received) else None
            source = source or self._in_forward or _describe(node, gradient, *found, received)
            self._sources.setdefault(child, source)
            if graph.is_accumulator(child) or child in self._ends:
                self.arrived = source


def _first_not_finite(tensors: Iterable[Any]) -> tuple[int, Any] | None:
    """Its position, and its value."""
    for tensor in map(local_part, tensors):
        if has_values(tensor) and (tensor.is_floating_point() or tensor.is_complex()):
            with unobserved():
                if not (finite := tensor.isfinite()).all():
                    position = int(finite.flatten().byte().argmin())
                    return position, tensor.flatten()[position].item()
    return None


def _earliest_not_finite(nodes: list[graph.Node]) -> _Source | None:
    """An infinite input is often a mask, so a NaN comes first."""
    found = []
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        for slot in graph.slots(node):
            if value := _first_not_finite([slot.intact_tensor()]):
                text = f"{_its(node, slot)} is {value[1]} in the forward already"
                found.append((value[1] == value[1], _Source(node, "forward", text)))
    return min(found, key=lambda each: each[0])[1] if found else None


def _describe(
    node: graph.Node, gradient: Tensor, position: int, value: Any, received: Any
) -> _Source:
    def at_position(tensor: Any) -> Any:
        if not has_values(tensor) or (tensor.shape != gradient.shape and tensor.numel() != 1):
            return None
        with unobserved():
            return tensor.flatten()[position if tensor.numel() > 1 else 0].item()

    operation = graph.operation(node)
    variant = _CAUSES.get(operation, "")
    slots = [(slot, at_position(slot.intact_tensor())) for slot in graph.slots(node)]
    known = [f"{_part(slot)} is {number + 0:.4g}" for slot, number in slots if number is not None]
    values = f"`{operation or 'it'}` gives {value}" + (
        f" where {' and '.join(known)}" * bool(known)
    )
    is_masked = received and at_position(received[0]) == 0
    return _Source(node, "masked" if is_masked else variant, values)


def _part(slot: graph.Slot) -> str:
    names = {"self": "its input", "other": "its second input", "result": "its result"}
    return names.get(slot.name, f"its `{slot.name}`")


def _its(node: graph.Node, slot: graph.Slot) -> str:
    part = "the result" if slot.name.startswith("result") else "an input"
    return f"{part} of `{graph.operation(node) or 'the operation'}`"
