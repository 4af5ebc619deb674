"""The pieces that messages are made of: the user's code, names and places, in words."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gradguard.findings import Span
from gradguard.hazards import Call, Event, Hazard
from gradguard.rules.wording.snippets import shorten

_ASSUMED_BACKWARD = "a backward pass through the result"


def quote(text: str) -> str:
    """One short line between backticks: more of them than the text holds, as in Markdown."""
    text, fence = shorten(text), "`"
    while fence in text:
        fence += "`"
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"


def code(event: Event | Call) -> str:
    # A run may have no source to show: code typed at a prompt, or a file since deleted.
    return quote(event.code) if event.code.strip() else "the code"


def place(span: Span, origin: Span) -> str:
    """What to call `span` for a reader who is looking at `origin`: "line 3", "models.py:14"."""
    if span.file == origin.file:
        cell = f" of cell {span.cell}" if span.cell and span.cell != origin.cell else ""
        return f"line {span.line}{cell}"
    folder, name = os.path.split(span.file)
    if name == os.path.basename(origin.file):
        name = f"{os.path.basename(folder)}/{name}"
    return f"line {span.line} of cell {span.cell} in {name}" if span.cell else f"{name}:{span.line}"


def where(span: Span, origin: Span) -> str:
    """`place` with its preposition: "on line 3", "in models.py:14"."""
    return f"{'on' if span.file == origin.file or span.cell else 'in'} {place(span, origin)}"


def mention(event: Event | None, hazard: Hazard, otherwise: str) -> str:
    """An event with its place: "`loss.backward()` on line 31"."""
    if not event:
        return otherwise
    here, there = hazard.blame.span, event.span
    if (here.file, here.cell, here.line) == (there.file, there.cell, there.line):
        return f"{code(event)} on the same line"
    return f"{code(event)} {where(there, here)}"


def the_backward(hazard: Hazard) -> str:
    place = mention(hazard.backward, hazard, _ASSUMED_BACKWARD)
    is_implicit = hazard.backward and hazard.backward.is_implicit
    return f"the trainer's backward after {place}" if is_implicit else place


def tensor(hazard: Hazard, otherwise: str) -> str:
    return quote(hazard.tensor) if hazard.tensor.strip() else otherwise


def parameters(hazard: Hazard, otherwise: str) -> str:
    """The named one stands for all that share its fate."""
    if not hazard.others:
        return tensor(hazard, otherwise)
    rest = "another parameter" if hazard.others == 1 else "other parameters"
    return f"{quote(hazard.tensor)} and {rest}" if hazard.tensor.strip() else "several parameters"


def saved_value(hazard: Hazard) -> str:
    """The saved tensor by its name, else by its part in the operation that saved it."""
    if not (save := hazard.save):
        return tensor(hazard, "a tensor")
    part = {
        "input": "an input",
        "output": "the output",
        "weight": "a weight",
        "buffer": "a buffer",
        "gradient": "the gradient",
        "internal": "an intermediate result",
    }[save.role]
    return tensor(hazard, f"{part} of {quote(save.operation)}" if save.operation else part)


def gradients(hazard: Hazard) -> str:
    return f"the gradient of {quote(hazard.tensor)}" if hazard.tensor else "the gradients"


def listing(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def caveats(hazard: Hazard) -> str:
    """What follows every message: what it takes on trust, and what a run measured."""
    text = ""
    if assumptions := list(dict.fromkeys(hazard.assumptions)):
        text += f" (assuming that {' and that '.join(assumptions)})"
    if hazard.observed and (facts := _measurements(hazard)):
        text += f" ({'; '.join(facts)})"
    return text


def _measurements(hazard: Hazard) -> list[str]:
    facts = []
    if hazard.shape is not None:
        facts.append(f"shape {list(hazard.shape)}")
    save = hazard.save
    if save and save.version is not None and hazard.version not in (None, save.version):
        facts.append(f"saved at version {save.version}, now at version {hazard.version}")
    if now := hazard.blame.iteration:
        then = save.event.iteration if save else None
        earlier = f"saved in iteration {then}, now " if then and then != now else ""
        facts.append(f"{earlier}in iteration {now}")
    return facts
