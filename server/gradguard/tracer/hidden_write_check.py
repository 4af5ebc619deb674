"""Finds saved tensors that were changed unseen by torch, before a backward uses them."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradguard.hazards import Hazard
from gradguard.tracer import graph, hidden_writes, stacks
from gradguard.tracer.clock import TracedEvent
from gradguard.tracer.errors import report_internal_error
from gradguard.tracer.events import EventBuilder, name_of
from gradguard.tracer.failures import backward_of_step
from gradguard.tracer.hidden_writes import COLLECTIVE, HiddenWrite, HiddenWrites
from gradguard.tracer.tensors import C, storage_of
from gradguard.tracer.writes import ARRAY, FUSED_STEP, STEP, UNPLACED_ARRAY, Write

SILENT_RULES = ("untracked-write", "step-before-backward")
# After so many backwards that reach nothing older than the hidden writes, those are let go.
_MOST_IDLE_BACKWARDS = 16
_NEVER = -1
# Where a saved tensor serves just one input's gradient: (node, slot, that input's position).
_SINGLE_USE_SLOTS = [
    (re.compile(node), slot, position)
    for node, slot, position in (
        (r"(Mul|Mm|Bmm|Mv|Dot)Backward0", "self", 1),
        (r"(Mul|Mm|Bmm|Mv|Dot)Backward0", "other|mat2|vec|tensor", 0),
        (r"(Addmm|Addmv|Baddbmm)Backward0", "mat1|mat|batch1", 2),
        (r"(Addmm|Addmv|Baddbmm)Backward0", "mat2|vec|batch2", 1),
        (r"ConvolutionBackward0", "input", 1),
        (r"ConvolutionBackward0|\w+NormBackward0", "weight", 0),
        (r"\w+NormBackward0", "bias", _NEVER),
        (r"DivBackward\d", "self", 1),
        # Saved for its shape alone.
        (r"\w*(Pool|Pad)\w*Backward0|(NllLoss\w*|Gather|Take|Mean)Backward\d", "self", _NEVER),
    )
]
_UNTRACED = "the write goes through the array that is shared here (another tool traces the lines)"

_ByTarget = dict[int, list[HiddenWrite]]  # by storage, or by the tensor that was rebound


class ChangedSlot(NamedTuple):
    slot: graph.Slot
    tensor: Tensor
    write: Write
    variant: str = ""

    def hazard(self, events: EventBuilder) -> Hazard:
        name = name_of(self.tensor, self.write)
        whole = self.tensor._base if name.kind and self.tensor._base is not None else self.tensor
        variant = "collective" if self.write.operation == COLLECTIVE else self.variant
        hazard = Hazard(
            "untracked-write",
            events.known_event(self.write),
            "ddp" if events.is_buffer_sync(self.write) else variant,
            tensor=name.text,
            save=events.save(self.slot.node, self.slot.name, name, self.tensor._version),
            backward=events.event(events.backward),
            assumptions=(_UNTRACED,) if self.write.operation == UNPLACED_ARRAY else (),
            observed=True,
            shape=tuple(whole.shape),
            version=self.tensor._version,
        )
        if self.write.operation != (STEP if self.variant else FUSED_STEP):
            return hazard
        earlier = events.event(backward_of_step(self.write, events))
        variant = self.variant or "fused"
        return hazard._replace(
            rule="step-before-backward", variant=variant, earlier_backward=earlier
        )


class HiddenWriteCheck:
    def __init__(self, writes: HiddenWrites, is_reported: Callable[[stacks.Stack], bool]) -> None:
        self._writes = writes
        self._is_reported = is_reported
        self._idle = 0

    def prepare(
        self, nodes: list[graph.Node], events: EventBuilder, changed: list[ChangedSlot]
    ) -> list[RemovableHandle]:
        """Suspects go into `changed` as the backward comes to them. Gives the hooks to remove."""
        newest = self._writes.newest
        old = [
            (node, origin)
            for node in nodes
            if graph.slot_names(node)
            and (origin := events.origin(node)) is not None
            and origin.tick <= newest
        ]
        self._idle = 0 if old else self._idle + 1
        if self._idle > _MOST_IDLE_BACKWARDS:
            self._writes.clear()
            self._idle = 0
        if not old:
            return []
        by_target = self._by_target(min(origin.tick for _, origin in old))
        hooks = []
        for node, origin in old if by_target else ():
            for slot in graph.slots(node):
                if _writes_to(slot.intact_tensor(), origin, by_target):
                    hooks.append(node.register_prehook(self._hook_for(slot, origin, changed)))
        return hooks

    def _by_target(self, tick: int) -> _ByTarget:
        by_target: _ByTarget = {}
        for each in self._writes.since(tick):
            if not self._is_reported(each.write.stack):
                by_target.setdefault(each.rebound or each.write.storage, []).append(each)
        return by_target

    def _hook_for(
        self, slot: graph.Slot, origin: TracedEvent, changed: list[ChangedSlot]
    ) -> Callable[[object], None]:
        """Judges as the node is about to run, since the program's hooks may restore the tensor."""

        def hook(_: object) -> None:
            try:
                tensor = slot.intact_tensor()
                writes = _writes_to(tensor, origin, self._by_target(origin.tick))
                # If the slot has an error, torch will raise it, and `failures` explains that.
                judged = writes and not slot.error()
                if tensor is not None and judged and (write := harmful_write(slot, tensor, writes)):
                    changed.append(ChangedSlot(slot, tensor, write))
            except Exception as error:  # only this tensor is given up
                report_internal_error(error)

        return hook


def harmful_write(
    slot: graph.Slot, tensor: Tensor, writes: list[HiddenWrite], incoming: Tensor | None = None
) -> Write | None:
    """For a node that is about to run: the write that has changed what its gradient uses.

    `incoming` is the gradient that an elementwise node gets. Where it is zero, no value matters.
    """
    if not _is_used(slot):
        return None
    # One write can be seen in several ways; the step, then the operator, know most about it.
    steps = [each for each in writes if each.write.operation == FUSED_STEP]
    exact = [each for each in writes if each.write.operation not in (ARRAY, UNPLACED_ARRAY)]
    relevant_part = partial(_relevant_part, slot, incoming)
    found = hidden_writes.write_that_changed(tensor, steps or exact or writes, relevant_part)
    return found.write if found else None


def _writes_to(
    tensor: Tensor | None, origin: TracedEvent, by_target: _ByTarget
) -> list[HiddenWrite]:
    if tensor is None:
        return []
    writes = [*by_target.get(storage_of(tensor) or 0, ()), *by_target.get(tensor._cdata, ())]
    return [each for each in writes if _follows(each.write, origin)]


def _follows(write: Write, origin: TracedEvent) -> bool:
    """A node is stamped before its operation runs, so that operation's own writes tie with it."""
    if write.tick == origin.tick:
        return not stacks.lies_within(write.stack, origin.stack)
    return write.tick > origin.tick


def _input_that_needs(slot: graph.Slot) -> int | None:
    if slot.name.startswith("running_") and getattr(slot.node, "_saved_training", False):
        return _NEVER
    kind = type(slot.node).__name__
    found = (
        n
        for node, name, n in _SINGLE_USE_SLOTS
        if node.fullmatch(kind) and slot.name in name.split("|")
    )
    return next(found, None)


def _relevant_part(slot: graph.Slot, incoming: Tensor | None, values: Tensor) -> Tensor:
    if type(slot.node).__name__ in ("ReluBackward0", "LeakyReluBackward0", "LeakyReluBackward1"):
        values = values > 0
    if incoming is not None and incoming.shape == values.shape:
        values = values.masked_fill(incoming == 0, 0)
    return values


def _is_used(slot: graph.Slot) -> bool:
    if (position := _input_that_needs(slot)) in (None, _NEVER):
        return position is None
    input_node = slot.node.next_functions[position][0]
    try:
        return input_node is not None and C._will_engine_execute_node(input_node)
    except RuntimeError:  # torch does not answer for a leaf that `autograd.grad` asks about
        return True
