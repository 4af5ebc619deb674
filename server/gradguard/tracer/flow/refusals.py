"""Explains the errors that torch raises for a cut graph, and for what an optimizer is given."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from gradguard.hazards import Hazard
from gradguard.tracer import names, places, stacks
from gradguard.tracer.flow import severed, source, unregistered, untrained
from gradguard.tracer.flow.cuts import Cut, CutTracker, Marks
from gradguard.tracer.flow.facts import Facts
from gradguard.tracer.origins import origin_of

_NO_GRAPH = "does not require grad and does not have a grad_fn"
_UNUSED = re.compile(r"differentiated Tensors?.*(not have been used in the graph|not require grad)")
_INFERENCE = re.compile(r"Inference tensors cannot be saved|Inplace update to inference tensor")
_DDP = "Expected to have finished reduction in the prior iteration"


def of_backward(
    message: str,
    stack: stacks.Stack,
    outputs: list[Tensor],
    inputs: list[Tensor],
    facts: Facts,
    cuts: CutTracker | None,
) -> Hazard | None:
    def marks(tensors: Iterable[Tensor]) -> Marks:
        return {c: m for each in tensors for c, m in (cuts.marks(each) if cuts else {}).items()}

    if _NO_GRAPH in message:
        found = marks(each for each in outputs if not each.requires_grad)
        if not (found or torch.is_grad_enabled()) and (switch := source.last_switch_off(stack)):
            here = places.event(stack)  # it came after the survey
            return Hazard(
                severed.RULE, switch, "no-graph", backward=here, cut="no-grad", observed=True
            )
        return _frozen(stack, facts) or _severed("no-graph", found, facts.held, stack, facts)
    if _UNUSED.search(message):
        wanted = reached = 0
        for tensor in inputs:
            wanted |= facts.leaves.reach(tensor)
        for tensor in outputs:
            reached |= facts.leaves.reach(tensor)
        wanted = (wanted & ~reached) or wanted
        found = {cut: behind for cut, behind in marks(outputs).items() if behind & wanted}
        found = found or marks(each for each in inputs if not each.requires_grad)
        return _severed("unused", found, wanted, stack, facts)
    return None


def of_error(
    error: BaseException,
    stack: stacks.Stack,
    frames: list[FrameType],
    facts: Facts,
    cuts: CutTracker | None,
) -> Hazard | None:
    """`frames` are those of its traceback, innermost first."""
    message, here = str(error), places.event(stack)
    if _INFERENCE.search(message):
        marks = cuts.refused[1] if cuts and cuts.refused and cuts.refused[0] == id(error) else {}
        if cut := next((each for each in reversed(list(marks)) if each.kind == "inference"), None):
            blame = severed.place_of(cut)
            return Hazard(severed.RULE, blame, "inference", write=here, cut=cut.kind, observed=True)
        return Hazard(severed.RULE, here, "inference", observed=True)
    if _DDP in message:
        return _unused_by_ddp(stack, frames, facts)
    if "optimizer got an empty parameter list" in message:
        for hidden in unregistered.find(frames):
            kept = source.assignment_of(type(hidden.owner), hidden.attribute, hidden.variant)
            if kept and not hidden.beside:
                hazard = Hazard(untrained.RULE, kept, "no-parameters", hidden.name, origin=here)
                return hazard._replace(observed=True)
        is_lazy = isinstance(names.variables_of(frames[0]).get("params"), Iterator)
        if is_lazy and (spent := source.generator_read_twice(stack)):
            return Hazard(untrained.RULE, spent, "spent", origin=here, observed=True)
        return Hazard(untrained.RULE, here, "no-parameters", observed=True)
    if "can't optimize a non-leaf Tensor" in message:
        given: Any = names.variables_of(frames[0]).get("param")
        origin = origin_of(given.grad_fn) if isinstance(given, Tensor) else None
        if origin is None or not origin.stack:
            return Hazard(untrained.RULE, here, "non-leaf", observed=True)
        name = names.find(lambda each: each is given, frames).text
        blame = places.event(origin.stack)
        return Hazard(untrained.RULE, blame, "non-leaf", name, origin=here, observed=True)
    return None


def _severed(
    variant: str,
    marks: Marks,
    wanted: int,
    stack: stacks.Stack,
    facts: Facts,
    frames: list[FrameType] | None = None,
) -> Hazard:
    """Of several cuts, a target's or a teacher's is the least likely to be the mistake."""

    def likelihood(cut: Cut) -> tuple[bool, ...]:
        return bool(marks[cut] & wanted), not cut.is_foreign, cut.kind != "no-grad"

    if not marks:
        return Hazard(severed.RULE, places.event(stack), variant, observed=True)
    cut = max(reversed(list(marks)), key=likelihood)
    return severed.hazard_of(cut, variant, marks[cut] & wanted or marks[cut], stack, facts, frames)


def _frozen(stack: stacks.Stack, facts: Facts) -> Hazard | None:
    groups = [g for each in list(facts.optimizers.values()) for g in each.parameter_groups()]
    if not groups or any(each.requires_grad for group in groups for each in group["params"]):
        return None
    if (blame := source.last_freeze(stack)) is None:
        return None
    return Hazard(severed.RULE, blame, "frozen", backward=places.event(stack), observed=True)


def _unused_by_ddp(stack: stacks.Stack, frames: list[FrameType], facts: Facts) -> Hazard:
    wrapper = names.variables_of(frames[0]).get("self")
    parameters = wrapper.parameters() if hasattr(type(wrapper), "parameters") else ()  # type: ignore[union-attr]
    unused = facts.leaves.mask(each for each in parameters if each.requires_grad)
    if backward := next(reversed(facts.round.backwards), None):
        unused &= ~backward.fills
        if marks := {cut: behind for cut, behind in backward.marks.items() if behind & unused}:
            return _severed("unused-by-ddp", marks, unused, backward.stack, facts, frames)
    name, made = facts.name(unused, frames) if backward else ("", None)
    return Hazard(
        severed.RULE, places.event(stack), "unused-by-ddp", name, origin=made, observed=True
    )
