"""The facts of a hazard in a backward: when and where things happened, and what was saved."""

from __future__ import annotations

import ast
import sys
from typing import Literal

import torch

from gradguard.hazards import Event, Save
from gradguard.tracer import graph, names, places, stacks, text_guesses
from gradguard.tracer.clock import Backward, Clock, TracedEvent
from gradguard.tracer.origins import origin_of
from gradguard.tracer.tensors import shares_memory, storage_of
from gradguard.tracer.writes import STEP, Write


class EventBuilder:
    """Places what happened in the iterations of one backward."""

    def __init__(self, clock: Clock, backward: Backward) -> None:
        self.clock = clock
        self.backward = backward

    def event(self, traced: TracedEvent | None) -> Event | None:
        return self.known_event(traced) if traced is not None and self.stack_of(traced) else None

    def known_event(self, traced: TracedEvent) -> Event:
        return places.event(self.stack_of(traced), self.clock.iteration(traced.tick, self.backward))

    def stack_of(self, traced: TracedEvent) -> stacks.Stack:
        """What a reentrant checkpoint does in the backward is shown under the checkpoint's call."""
        for call in reversed(self.backward.recomputations):
            if call.tick < traced.tick:
                return stacks.moved(traced.stack, self.backward.stack, call.stack)
        is_write = isinstance(traced, Write) and traced.operation != STEP
        return text_guesses.write_to_argument(traced.stack) if is_write else traced.stack

    def is_buffer_sync(self, write: Write) -> bool:
        syncs = list(self.clock.buffer_syncs)
        return any((each.tick, each.stack) == (write.tick, write.stack) for each in syncs)

    def origin(self, node: graph.Node) -> TracedEvent | None:
        """A node that a backward made has no stamp, but a number that tells which one did."""
        if (origin := origin_of(node)) is not None:
            return origin
        if not node.next_functions:
            return None
        makers = [each for each in self.clock.backwards() if each.created_nodes is not None]
        number = node._sequence_nr()
        maker = next((each for each in makers if number in (each.created_nodes or ())), None)
        # On a GPU the backward has threads of its own, which count for themselves.
        return maker or next((each for each in reversed(makers) if not each.created_nodes), None)

    def save(
        self, node: graph.Node, slot: str, name: names.Name, version: int | None = None
    ) -> Save | None:
        event = self.event(self.origin(node))
        operation = graph.operation(node)
        if operation == "matmul" and name.kind == "weight" and name.text.endswith(".weight"):
            operation = "linear"
        return Save(event, operation, _role(slot, name), version) if event else None


def name_of(tensor: torch.Tensor | None, write: Write | None) -> names.Name:
    known = tensor is not None and storage_of(tensor)
    name = names.find(lambda each: shares_memory(each, tensor)) if known else names.Name()
    if not name.kind and write and (target := names.written_at(write.stack)):
        return names.Name(ast.unparse(target))
    if not name.kind and name.text and write and _has_returned(write.stack):
        # That is a caller's name for it, which may mean something else where it is written.
        given = names.handed_over_at(write.stack)
        return names.Name(given.id) if isinstance(given, ast.Name) else name
    return name


def _has_returned(stack: stacks.Stack) -> bool:
    return all(frame.f_code is not stack[0] for frame in stacks.frames(sys._getframe()))


def _role(slot: str, name: names.Name) -> Literal["input", "output", "weight", "buffer"]:
    if name.kind:
        return "weight" if name.kind == "weight" else "buffer"
    return "output" if slot.startswith(("result", "output")) else "input"
