"""`# gradguard: ignore[RULE, ...]` comments, which the checker and the tracer both obey."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gradguard.findings import Span
from gradguard.lexing import logical_lines

# Without brackets it silences every rule; with a bracket left open, none.
IGNORE_COMMENT = re.compile(
    r"#\s*gradguard\s*:\s*ignore(?:\s*\[(?P<rules>[^\]]*)\]|(?![\w-]|\s*[\[(=]))"
)


class IgnoreComment(NamedTuple):
    cell: int | None
    line: int
    rules: tuple[str, ...] | None  # None for all
    statement: tuple[int, int]  # its first and last line

    def silences(self, rule: str, span: Span) -> bool:
        first, last = self.statement
        return (
            (self.rules is None or rule in self.rules or "all" in self.rules)
            and span.cell == self.cell
            and first <= span.line <= last
            and (self.line in self.statement or span.line <= self.line <= span.end_line)
        )


def ignore_comments(text: str, cell: int | None = None) -> Iterator[IgnoreComment]:
    for first, last, comments in logical_lines(text) if "gradguard" in text else ():
        for comment in comments:
            for match in IGNORE_COMMENT.finditer(comment.text):
                names = match["rules"]
                rules = None if names is None else tuple(names.replace(",", " ").split())
                yield IgnoreComment(cell, comment.line, rules, (first, last))
