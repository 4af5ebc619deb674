"""Tells code from strings and comments.

`tokenize` gives up on magics, on half-typed code and on the f-strings of a newer Python. This never
fails, and knows only as much as its callers need.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
      | (?P<string>(?P<template>\b(?:[ft]r?|r[ft]))?(?P<quote>'''|\"\"\"|'|"))
      | (?P<open>[(\[{]) | (?P<close>[)\]}]) | (?P<newline>\n) | (?P<continuation>\\\n)
      | (?P<separator>[,;:=]) | (?P<operator>[-+*/%@&|^<>.~])""",
    re.VERBOSE | re.IGNORECASE,
)
_IN_STRING = re.compile(r"""\\[^{]|['"\n{}]""")


class Token(NamedTuple):
    kind: str  # a group of `_TOKEN`; names and numbers give no token
    start: int
    end: int
    depth: int  # of brackets and of f-strings' fields around it


class Comment(NamedTuple):
    line: int
    column: int  # from 0
    text: str


class LogicalLine(NamedTuple):
    """A simple statement or the head of a compound one, over however many lines."""

    first: int
    last: int
    comments: tuple[Comment, ...]


def logical_lines(text: str) -> Iterator[LogicalLine]:
    """Covers every line, blank ones too."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
    first = line = 1
    counted = 0
    comments: list[Comment] = []
    for kind, start, end, depth in tokens(text):
        if kind == "comment" or (kind == "newline" and depth == 0):
            line += text.count("\n", counted, start)
            counted = start
            if kind == "comment":
                column = start - text.rfind("\n", 0, start) - 1
                comments.append(Comment(line, column, text[start:end]))
            else:
                yield LogicalLine(first, line, tuple(comments))
                first, comments = line + 1, []
    if first <= (last := text.count("\n")):  # something was left open
        yield LogicalLine(first, last, tuple(comments))


def logical_line_end(text: str, start: int) -> int:
    ends = (token for token in tokens(text, start) if token.kind == "newline" and not token.depth)
    return next((token.start for token in ends), len(text))


def tokens(text: str, position: int = 0) -> Iterator[Token]:
    """Of a text whose lines end in "\\n". The code inside f-strings is included."""
    stack: list[_Open] = []
    while True:
        if stack and stack[-1].in_text:
            position = _read_text(text, position, stack)
            continue
        match = _TOKEN.search(text, position)
        if match is None:
            return
        kind, position = match.lastgroup or "", match.end()
        if kind == "close" and stack:
            stack.pop()
        yield Token(kind, match.start(), position, len(stack))
        if kind == "open":
            stack.append(_BRACKET)
        elif kind == "string":
            stack.append(_Open(True, match["quote"], has_fields=bool(match["template"])))
        elif match[0] == ":" and stack and stack[-1] is _FIELD:
            stack[-1] = _FORMAT


class _Open(NamedTuple):
    in_text: bool
    closer: str = ""
    has_fields: bool = False


_BRACKET = _Open(False)
_FIELD = _Open(False, "}")
_FORMAT = _Open(True, "}", has_fields=True)  # what follows the colon in a field


def _read_text(text: str, position: int, stack: list[_Open]) -> int:
    """Reads to the end of the string, or to its next field."""
    inside = stack[-1]
    while match := _IN_STRING.search(text, position):
        start, position = match.span()
        if text.startswith(inside.closer, start):
            stack.pop()
            return start + len(inside.closer)
        if match[0] == "\n" and len(inside.closer) == 1:  # never closed
            stack.pop()
            return start
        if match[0] == "{" and inside.has_fields:
            if inside is _FORMAT or not text.startswith("{", position):
                stack.append(_FIELD)
                return position
            position += 1
    stack.clear()
    return len(text)
