"""Applies edits to a file's text or a notebook's cells, and shows the difference."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable, Iterator

from gradguard.findings import Span
from gradguard.source.files import Cell, Content
from gradguard.source.text import line_starts, split_lines


def edited(content: Content, edits: Iterable[tuple[Span, str]]) -> Content:
    """Raises ValueError for edits that overlap or lie outside the text.

    Line ends in the new text become the file's own. Insertions at one place keep their order.
    """
    by_cell: dict[int | None, list[tuple[Span, str]]] = {}
    for span, text in edits:
        by_cell.setdefault(span.cell, []).append((span, text))
    known = {None} if isinstance(content, str) else {cell.number for cell in content}
    if unknown := by_cell.keys() - known:
        raise ValueError(f"an edit is for cell {unknown.pop()}, which is not there")
    if isinstance(content, str):
        return _edited_text(content, by_cell.get(None, []))
    return tuple(
        Cell(number, _edited_text(text, by_cell.get(number, []))) for number, text in content
    )


def diff(before: Content, after: Content, name: str, encoding: str = "utf-8") -> bytes:
    """A unified diff, in the bytes of the file to patch; for a notebook, of each cell."""
    old, new = _sections(before, name, encoding), _sections(after, name, encoding)
    return b"".join(
        line for title in new for line in _diff_lines(old.get(title, b""), new[title], title)
    )


def _edited_text(text: str, edits: list[tuple[Span, str]]) -> str:
    if not edits:
        return text
    starts, lines = line_starts(text), split_lines(text)

    def offset(line: int, column: int) -> int:
        if (line, column) == (len(lines) + 1, 1):  # after a last line that has no end
            return len(text)
        if not (0 < line <= len(lines) and 0 < column <= len(lines[line - 1]) + 1):
            raise ValueError(f"an edit at {line}:{column} lies outside the text")
        return starts[line - 1] + column - 1

    def line_end(line: int) -> str:
        index = min(line, len(lines) - 1) - 1
        return text[starts[index] + len(lines[index]) : starts[index + 1]] if index >= 0 else "\n"

    pieces = []
    done = 0
    for span, new in sorted(edits, key=lambda edit: edit[0][1:5]):
        start, end = offset(span.line, span.column), offset(span.end_line, span.end_column)
        if not done <= start <= end:
            raise ValueError(f"edits overlap at {span.line}:{span.column}")
        pieces += [text[done:start], line_end(span.line).join(split_lines(new))]
        done = end
    return "".join(pieces) + text[done:]


def _sections(content: Content, name: str, encoding: str) -> dict[str, bytes]:
    if isinstance(content, str):
        return {name: content.encode(encoding, "backslashreplace")}
    # A cell's last line never has an end, and a diff should not remark on that.
    return {
        f"{name}:cell {n}": f"{text}\n".encode(errors="backslashreplace") for n, text in content
    }


def _diff_lines(before: bytes, after: bytes, title: str) -> Iterator[bytes]:
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", text) for text in (before, after))
    header = os.fsencode(title + "\t" if " " in title else title)  # `patch` ends a name at a space
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, header, header):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
