"""The addresses in Markdown for the client: of a place, and of one of its commands."""

from __future__ import annotations

import json
from urllib.parse import quote

from gradguard.findings import Span
from gradguard.lsp.client import SHOW_PLACE
from gradguard.lsp.locations import Locator


def place_link(locator: Locator, commands: frozenset[str], span: Span) -> str:
    location = locator.location(span)
    line, character = location.range.start.line, location.range.start.character
    if span.cell is None and "#" not in location.uri:
        return f"{location.uri}#L{line + 1},{character + 1}"
    if SHOW_PLACE not in commands:
        return location.uri  # a cell's URI needs its fragment, so it cannot name a line
    return command_link(SHOW_PLACE, place_argument(locator, span))


def place_argument(locator: Locator, span: Span) -> dict[str, object]:
    """For `SHOW_PLACE`: a cursor at the span's start."""
    location = locator.location(span)
    start = {"line": location.range.start.line, "character": location.range.start.character}
    return {"uri": location.uri, "range": {"start": start, "end": start}}


def command_link(command: str, argument: object) -> str:
    # VS Code decodes the address twice, and a URI in the argument has escapes of its own.
    text = json.dumps([argument]).replace("%", r"\u0025")
    return f"command:{command}?{quote(text, safe='')}"
