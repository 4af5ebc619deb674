"""The .ipynb format: reads the code cells, and changes their text without touching the rest."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from typing import Any

from gradguard.source.files import Cell
from gradguard.source.text import SourceError, line_starts, split_lines

_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")


def code_cells(path: str, text: str) -> tuple[Cell, ...]:
    if not text.strip():  # Jupyter and VS Code both open an empty file as an empty notebook
        return ()
    try:
        notebook = json.loads(text)
    except json.JSONDecodeError as error:
        reason = f"not a notebook: invalid JSON on line {error.lineno}: {error.msg}"
        raise SourceError(path, reason) from None
    except (RecursionError, ValueError):
        raise SourceError(path, "not a notebook: its JSON is too deep or too large") from None

    if _field(notebook, "worksheets") is not None:
        raise SourceError(path, "a notebook of format 3: open and save it in Jupyter to update it")
    if not isinstance(cells := _field(notebook, "cells"), list):
        raise SourceError(path, "not a notebook: it has no list of cells")
    metadata = _field(notebook, "metadata")
    language = _field(metadata, "kernelspec", "language") or _field(
        metadata, "language_info", "name"
    )
    if language and not _is_python(language):
        raise SourceError(path, f"a notebook in {language}, not in Python")
    return tuple(
        Cell(number, _source(path, number, cell))
        for number, cell in enumerate(cells, 1)
        if _field(cell, "cell_type") == "code"
        and _is_python(_field(cell, "metadata", "vscode", "languageId") or "python")
    )


def with_sources(text: str, sources: Mapping[int, str]) -> str:
    """The notebook's JSON with new text in the cells of these numbers."""
    for number, (start, end) in reversed(list(_source_places(text).items())):
        if number in sources:
            text = text[:start] + _in_style_of(text[start:end], sources[number]) + text[end:]
    return text


def json_lines(text: str) -> dict[tuple[int, int], int]:
    """For a cell's number and a line in it, the line of the notebook's JSON that holds it."""
    starts = line_starts(text)
    lines: dict[tuple[int, int], int] = {}
    for number, (start, end) in _source_places(text).items():
        line = 1
        for first, last in _values(text, start) if text[start] == "[" else [(start, end)]:
            part = str(json.loads(text[first:last]))
            for within in range(len(split_lines(part.removesuffix("\n")))):
                lines.setdefault((number, line + within), bisect_right(starts, first))
            line += len(split_lines(part)) - 1
    return lines


def _source_places(text: str) -> dict[int, tuple[int, int]]:
    """Where the source of each cell that has one lies, by the cell's number."""
    cells_at = _members(text, len(text) - len(text.lstrip()))["cells"][0]
    cells = {
        number: _members(text, start)
        for number, (start, _) in enumerate(_values(text, cells_at), 1)
        if text[start] == "{"
    }
    return {number: cell["source"] for number, cell in cells.items() if "source" in cell}


def _field(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_python(language: object) -> bool:
    return "python" in str(language).lower()


def _source(path: str, number: int, cell: dict[str, Any]) -> str:
    source = cell.get("source", "")
    if isinstance(source, str):
        return source
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        return "".join(source)
    raise SourceError(path, f"not a notebook: the source of cell {number} is not text")


def _in_style_of(old: str, source: str) -> str:
    """JSON for `source`, laid out and escaped as `old` is. Unchanged lines keep their bytes."""
    if old.startswith('"'):
        return json.dumps(source, ensure_ascii=old.isascii())
    places = list(_values(old, 0))
    spelling = {json.loads(old[start:end]): old[start:end] for start, end in places}
    opening, closing = (old[: places[0][0]], old[places[-1][1] :]) if places else ("[", "]")
    separator = old[places[0][1] : places[1][0]] if len(places) > 1 else "," + opening[1:]
    lines = (
        spelling.get(line) or json.dumps(line, ensure_ascii=old.isascii())
        for line in re.findall(r"[^\n]*\n|[^\n]+", source)
    )
    return opening + separator.join(lines) + closing


def _members(text: str, start: int) -> dict[str, tuple[int, int]]:
    """Where the value of each key lies in the object that opens at `start`."""
    places = list(_values(text, start))
    keys = (json.loads(text[first:last]) for first, last in places[::2])
    return dict(zip(keys, places[1::2], strict=True))


def _values(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Where each item of the array lies that opens at `start`; for an object, keys and values."""
    decoder = json.JSONDecoder()
    end = start + 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] not in "]}":
        _, end = decoder.raw_decode(text, gap.end())
        yield gap.end(), end
