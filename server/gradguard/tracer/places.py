"""From a stack to the user's source text. Only reporting pays for this."""

from __future__ import annotations

import ast
import linecache
import os
import warnings
from collections.abc import Callable
from functools import lru_cache
from itertools import islice
from types import CodeType
from typing import NamedTuple

from gradguard.findings import Span
from gradguard.hazards import Call, Event
from gradguard.tracer import stacks

_Node = ast.expr | ast.stmt


class SourcePlace(NamedTuple):
    span: Span
    code: str
    node: _Node | None


def event(stack: stacks.Stack, iteration: int | None = None) -> Event:
    own, *callers = (place(code, offset) for code, offset in stacks.pairs(stack))
    calls = dict.fromkeys(Call(c.span, c.code) for c in reversed(callers) if c.span != own.span)
    return Event(own.span, own.code, tuple(calls), iteration)


def place(code: CodeType, offset: int) -> SourcePlace:
    file = code.co_filename
    line, end_line, column, end_column = _position(code, offset)
    nodes = nodes_in(file)
    if column is None or end_column is None:
        node = _statement(nodes, line)
    else:
        node = _expression(nodes, (line, column), (end_line, end_column)) or _statement(nodes, line)
    return _place_of(file, node, line)


def event_at(file: str, node: _Node) -> Event:
    return Event(*_place_of(file, node, node.lineno)[:2])


def _place_of(file: str, node: _Node | None, line: int) -> SourcePlace:
    name, lines = _name(file), linecache.getlines(file)
    if node is None or isinstance(getattr(node, "body", None), list):
        # No source, or the head of a block: the line stands for it.
        row = linecache.getline(file, line).rstrip()
        start = len(row) - len(row.lstrip())
        span = Span(name, line, start + 1, line, len(row) + 1)
        return SourcePlace(span, row.strip() or f"line {line}", None)
    last = node.end_lineno or node.lineno
    span = Span(
        name,
        node.lineno,
        _column(lines[node.lineno - 1], node.col_offset),
        last,
        _column(lines[last - 1], node.end_col_offset or 0),
    )
    return SourcePlace(span, ast.get_source_segment("".join(lines), node) or "", node)


def nodes_of(code: CodeType) -> list[_Node]:
    """All of the file that `code` is from."""
    return nodes_in(code.co_filename)


def nodes_in(file: str) -> list[_Node]:
    return _nodes("".join(linecache.getlines(file)))


def text_of(span: Span) -> str:
    """All of the file that `span` lies in."""
    return "".join(linecache.getlines(_files.get(span.file, span.file)))


def line_of(span: Span, number: int) -> str | None:
    row = linecache.getline(_files.get(span.file, span.file), number)
    return row.rstrip("\r\n") if row else None


def name_cells(namer: Callable[[str], str | None] | None) -> None:
    """`namer` gives the name that the user knows for a file that is really a notebook's cell."""
    global _cell_namer
    _cell_namer = namer


def _name(file: str) -> str:
    cell = _cell_namer(file) if _cell_namer else None
    name = cell or (file if file.startswith("<") else os.path.abspath(file))
    _files[name] = file
    return name


def _position(code: CodeType, offset: int) -> tuple[int, int, int | None, int | None]:
    if offset < 0:
        return -offset, -offset, None, None
    if hasattr(code, "co_positions"):  # Python 3.11 and newer
        for line, end_line, column, end_column in islice(code.co_positions(), offset // 2, None):
            if line is not None:
                return line, end_line or line, column, end_column
    found = (n for start, end, n in code.co_lines() if start <= offset < end and n is not None)
    number = next(found, code.co_firstlineno)
    return number, number, None, None


@lru_cache(maxsize=16)
def _nodes(text: str) -> list[_Node]:
    """Outer nodes come before inner ones."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, _Node)]


def _expression(nodes: list[_Node], start: tuple[int, int], end: tuple[int, int]) -> _Node | None:
    # A method call that is spread over lines starts, for Python, at the method's name.
    found = [
        node
        for node in nodes
        if (node.end_lineno, node.end_col_offset) == end and (node.lineno, node.col_offset) <= start
    ]
    if not found:
        return None
    if isinstance(getattr(found[-1], "ctx", None), ast.Store):
        return _statement(nodes, start[0])
    return found[-1]


def _statement(nodes: list[_Node], line: int) -> _Node | None:
    found = [
        node
        for node in nodes
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if not found:
        return None
    return found[-1].value if isinstance(found[-1], ast.Expr) else found[-1]


def _column(row: str, byte: int) -> int:
    return len(row.encode()[:byte].decode(errors="ignore")) + 1


_files: dict[str, str] = {}
_cell_namer: Callable[[str], str | None] | None = None
