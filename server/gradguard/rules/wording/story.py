"""A finding's story: its events in order, told once as related places and once as a timeline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradguard.findings import Related, Span, TimelineEntry
from gradguard.hazards import Call, Event, Hazard
from gradguard.rules.wording.phrases import code, saved_value

# A related place has a role in the story; a timeline entry has only a kind of event.
_KINDS = {
    "saved": "save",
    "earlier-backward": "backward",
    "earlier-step": "step",
    "origin": "forward",
    "reuse": "forward",
    "parameter": "forward",
    "cut": "forward",
    "keep": "forward",
    "read": "forward",
}
_DESTINATIONS = {
    "saved": "the save",
    "earlier-backward": "the earlier backward",
    "earlier-step": "the earlier step",
    "origin": "where the tensor is made",
    "reuse": "where the old graph is used",
    "call": "the switch",
    "parameter": "where the parameter is made",
    "keep": "where the graph is kept",
    "read": "where the generator is used up",
    "clear": "where the gradients are cleared",
    "scheduler": "the scheduler's step",
}


class StoryEvent(NamedTuple):
    """One event of a story."""

    role: str
    event: Event
    label: str  # stands under the code: "overwritten here"
    phrase: str  # follows the code in a sentence: "overwrites `out`"
    version: int | None = None
    blamed: bool = False
    destination: str = ""  # finishes "this call leads to", where the role's own words do not fit


def story_event(
    role: str, event: Event | None, label: str, phrase: str, version: int | None = None
) -> StoryEvent | None:
    return StoryEvent(role, event, label, phrase, version) if event else None


def blamed(
    role: str, hazard: Hazard, label: str, phrase: str, version: int | None = None
) -> StoryEvent:
    return StoryEvent(role, hazard.blame, label, phrase, version, blamed=True)


def saving(hazard: Hazard) -> StoryEvent | None:
    if not (save := hazard.save):
        return None
    value = saved_value(hazard)
    purpose = "for backward on a GPU" if save.needs_gpu else "for backward"
    label, phrase = f"{value} is saved here {purpose}", f"saves {value} {purpose}"
    return StoryEvent("saved", save.event, label, phrase, save.version)


def needing(hazard: Hazard, phrase: str) -> StoryEvent | None:
    is_implicit = hazard.backward and hazard.backward.is_implicit
    backward = "the trainer's backward on this loss" if is_implicit else "this backward"
    label = f"{backward} needs the old value"
    return story_event("backward", hazard.backward, label, phrase, hazard.version)


def in_order(
    first: StoryEvent | None, second: StoryEvent | None
) -> tuple[StoryEvent | None, StoryEvent | None]:
    """Two events that a rule allows either way round: by iteration, then by place in the code."""
    if first and second and _precedes(second.event, first.event):
        return second, first
    return first, second


def timeline(events: Sequence[StoryEvent]) -> tuple[TimelineEntry, ...]:
    return tuple(
        TimelineEntry(
            _KINDS.get(each.role, each.role),
            f"{code(each.event)} {each.phrase}",
            each.event.span,
            each.event.iteration,
            each.version,
        )
        for each in events
    )


def related_places(events: Sequence[StoryEvent]) -> tuple[Related, ...]:
    """The events other than the blamed one, in order; then calls, the most telling first."""
    places = [Related(b.role, b.label, b.event.span) for b in events if not b.blamed]
    shared = _shared_depth([each.event.calls for each in events])
    routes = [
        (each.event.calls[shared:], f"this call leads to {_destination(each)}")
        for each in sorted(events, key=lambda each: (each.role != "saved", not each.blamed))
    ]
    routes += [
        (b.event.calls[:shared], "it happens in this call") for b in events if b.role == "saved"
    ]
    # The loop that lacks a `zero_grad` may lie in another file than the step.
    elsewhere = [
        c for b in events[:1] for c in b.event.calls[:shared] if c.span.file != b.event.span.file
    ]
    routes += [(tuple(elsewhere[-1:]), "it happens in this call")]
    seen: set[Span] = {each.event.span for each in events}
    for calls, label in routes:
        for call in calls:
            if call.span not in seen:
                seen.add(call.span)
                places.append(Related("call", label, call.span))
    return tuple(places)


def stands_before(a: Event, b: Event) -> bool:
    """Whether one pass through the code comes to `a` first."""
    paths = [[*(call.span for call in event.calls), event.span] for event in (a, b)]
    for here, there in zip(*paths, strict=False):
        if here != there:
            return here.file == there.file and _end(here) < _end(there)
    return False


def _destination(event: StoryEvent) -> str:
    return event.destination or _DESTINATIONS.get(event.role, f"the {event.role}")


def _shared_depth(stacks: Sequence[tuple[Call, ...]]) -> int:
    if len(stacks) == 1:
        return 0  # a lone event's callers are all that there is to tell
    depth = 0
    for calls in zip(*stacks, strict=False):
        if any(call.span != calls[0].span for call in calls):
            break
        depth += 1
    return depth


def _precedes(a: Event, b: Event) -> bool:
    if a.iteration and b.iteration and a.iteration != b.iteration:
        return a.iteration < b.iteration
    return stands_before(a, b)


def _end(span: Span) -> tuple[int, int, int]:
    return span.cell or 0, span.end_line, span.end_column  # an inner call ends, and runs, first
