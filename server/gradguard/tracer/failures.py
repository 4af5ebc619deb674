"""Explains a backward that torch has failed: finds the save, and what spoilt it."""

from __future__ import annotations

import re
from typing import NamedTuple

from torch import Tensor

from gradguard.hazards import Event, Hazard, Save
from gradguard.tracer import graph, names, text_guesses
from gradguard.tracer.clock import Backward, SimpleEvent, TracedEvent
from gradguard.tracer.events import EventBuilder, name_of
from gradguard.tracer.graph import Node
from gradguard.tracer.tensors import storage_of
from gradguard.tracer.writes import STEP, Write, WriteLog

_OVERWRITTEN = re.compile(
    r"modified by an inplace operation: \[\S+ \[([\d, ]*)\]\].*?"
    r"is at version (\d+); expected version (\d+)"
)
_FREED_BY = "gradguard_freed_by"
_UNSEEN = "the write is one that a run cannot see, such as an extension's"


class Diagnosis(NamedTuple):
    hazard: Hazard
    write: Write | None = None


def freed_nodes(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if graph.slot_names(node) and graph.is_freed(node)]


def mark_freed(nodes: list[Node], backward: Backward) -> None:
    for node in freed_nodes(nodes):
        node.metadata.setdefault(_FREED_BY, backward)


def diagnose(
    message: str,
    nodes: list[Node],
    freed_before: list[Node] | None,
    events: EventBuilder,
    log: WriteLog,
) -> Diagnosis | None:
    """`nodes` are in running order. `freed_before` is None if nobody looked before the backward."""
    if graph.FREED in message:
        return _freed(nodes, freed_before, events)
    if found := _OVERWRITTEN.search(message):
        return _overwritten(found, nodes, events, log)
    return None


def _freed(
    nodes: list[Node], freed_before: list[Node] | None, events: EventBuilder
) -> Diagnosis | None:
    backward = events.backward
    freed = freed_nodes(nodes)
    if freed_before is not None:
        before = set(freed_before)
        freed = [node for node in freed if node in before]
    # The failed backward has freed nodes too, on its way. Those must not be taken for the cause.
    marked = [node for node in freed if _FREED_BY in node.metadata]
    candidates = marked if marked and freed_before is None else freed
    for node in candidates:
        if earlier := _backward_that_freed(node, events):
            break
    else:
        if not freed:
            return None
        node, earlier = freed[0], None
    slot = next((name.rpartition("_saved_")[2] for name in graph.slot_names(node)), "")
    save = events.save(node, slot, names.Name())
    hazard = Hazard(
        "backward-twice",
        events.known_event(backward),
        save=save,
        earlier_backward=events.event(earlier),
        observed=True,
    )
    if stale := _stale(node, nodes, save, events):
        hazard = stale._replace(variant="freed", earlier_backward=hazard.earlier_backward)
    return Diagnosis(hazard)


def _backward_that_freed(node: Node, events: EventBuilder) -> Backward | None:
    known: Backward | None = node.metadata.get(_FREED_BY)
    origin = events.origin(node)
    if known or origin is None:
        return known
    since = events.clock.backwards(after=origin.tick, before=events.backward)
    return next((backward for backward in since if backward.frees), None)


def _overwritten(
    found: re.Match[str], nodes: list[Node], events: EventBuilder, log: WriteLog
) -> Diagnosis | None:
    shape = tuple(int(size) for size in re.findall(r"\d+", found[1]))
    version, expected = int(found[2]), int(found[3])
    slot, tensor = _overwritten_slot(found[0], version, nodes)
    origin = events.origin(slot.node) if slot else None
    if storage := storage_of(tensor):
        write = log.overwriter(storage, expected, origin.tick if origin else None)
    else:
        write = log.likely_overwriter(shape, expected, version)
    write = write if write and events.stack_of(write) else None
    name = name_of(tensor, write if write and write.stack else None)
    if name.kind and tensor is not None and tensor._base is not None:
        shape = tuple(tensor._base.shape)  # torch names a weight's transpose
    if slot:
        save = events.save(slot.node, slot.name, name, expected)
    else:
        save = _checkpoint(nodes, write, events, expected) if write else None
    blame = events.event(write) or (save.event if save else None)
    if blame is None:
        return None
    hazard = Hazard(
        "inplace-on-saved",
        blame,
        "unseen" if write is None else "ddp" if events.is_buffer_sync(write) else "",
        tensor=name.text,
        save=save,
        backward=events.event(events.backward),
        assumptions=() if write else (_UNSEEN,),
        observed=True,
        shape=shape,
        version=version,
        inner_write=write.operation if write and _is_inside_a_call(write, blame) else "",
    )
    if slot and (stale := _stale(slot.node, nodes, save, events)):
        hazard = stale._replace(variant="overwritten", write=events.event(write), version=version)
    elif write and write.operation == STEP:
        earlier = backward_of_step(write, events)
        hazard = hazard._replace(
            rule="step-before-backward", earlier_backward=events.event(earlier)
        )
    return Diagnosis(hazard, write)


def _is_inside_a_call(write: Write, blame: Event) -> bool:
    """The user's line shows no write, and no `inplace=True` either."""
    is_shown = not write.stack or names.written_at(write.stack) or "inplace" in blame.code
    return not is_shown and write.operation != STEP and blame.code.endswith(")")


def backward_of_step(step: Write, events: EventBuilder) -> Backward | None:
    earlier = events.clock.backwards(before=events.backward)
    return next((backward for backward in reversed(earlier) if backward.tick <= step.tick), None)


def _overwritten_slot(
    message: str, version: int, nodes: list[Node]
) -> tuple[graph.Slot | None, Tensor | None]:
    for node in nodes:
        for slot in graph.slots(node):
            if not slot.is_packed and message in slot.error():
                tensor = slot.tensor()
                # Every item of a list gives the error of the one that is spoilt.
                if slot.item is None or tensor is None or tensor._version == version:
                    return slot, tensor
    return None, None


def _checkpoint(nodes: list[Node], write: Write, events: EventBuilder, version: int) -> Save | None:
    """A checkpoint keeps its inputs outside the graph. The stamps of its nodes show the call."""
    for node in nodes:
        origin = events.origin(node)
        if origin is None or origin.tick > write.tick or not origin.stack:
            continue
        if any(slot.is_packed for slot in graph.slots(node)):
            call = SimpleEvent(origin.tick, text_guesses.checkpoint_call(origin.stack))
            return Save(events.known_event(call), "", "input", version)
    return None


def _stale(
    failed: Node, nodes: list[Node], save: Save | None, events: EventBuilder
) -> Hazard | None:
    """The graph is stale if this backward has run since the save, and newer work consumes it."""
    backward, origin = events.backward, events.origin(failed)
    previous = events.clock.previous_iteration(backward)
    if origin is None or previous < origin.tick:
        return None
    reaching = graph.leading_to([failed], nodes)
    origins = {node: events.origin(node) for node in reaching}
    old = {n for n, o in origins.items() if o is not None and o.tick < previous}
    joins: list[tuple[TracedEvent, Node, Node]] = [
        (made, node, child)
        for node, made in origins.items()
        if made is not None and made.stack and node not in old
        for child in graph.children(node)
        if child in old
    ]
    if not joins:
        return None
    consumer, joined, carried = min(joins, key=lambda join: join[0].tick)
    name = names.find(lambda tensor: _is_made_by(tensor, carried)).text
    blamed = text_guesses.call_that_passes_tensor(consumer.stack, backward.stack, name)
    if not name and graph.operation(joined) == "cat":
        name = _cache_holding(joined)
    return Hazard(
        "stale-graph",
        events.known_event(SimpleEvent(consumer.tick, blamed)),
        tensor=name,
        save=save,
        backward=events.event(backward),
        observed=True,
    )


def _cache_holding(joined: Node) -> str:
    """A cache has let go of the old tensor, and holds it joined to the new one in its place."""
    return names.variable_holding(lambda tensor: _is_made_by(tensor, joined))


def _is_made_by(tensor: Tensor, node: Node) -> bool:
    try:
        return tensor.grad_fn is node
    except RuntimeError:  # a forbidden view
        return False
