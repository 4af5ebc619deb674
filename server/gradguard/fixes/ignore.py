"""The comment that silences a finding."""

from __future__ import annotations

from gradguard.findings import Finding, Span
from gradguard.fixes.document import Declined, Edit
from gradguard.ignoring import IGNORE_COMMENT
from gradguard.lexing import logical_lines
from gradguard.source.cells import plain_python
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace


def ignore_line(finding: Finding, workspace: Workspace) -> Edit:
    """Adds the rule to the ignore comment that is there, or else adds a comment."""
    span = finding.span
    try:
        source = workspace.load(span.file)
    except SourceError as error:
        raise Declined(f"{error.path}: {error.reason}") from error
    text = source.text if span.cell is None else plain_python(source.text_of(span.cell))
    found = (each for each in logical_lines(text) if each.first <= span.line <= each.last)
    statement = next(found, None)
    if statement is None:
        raise Declined("the code is no longer where the finding saw it")

    def at(number: int, offset: int, new: str) -> Edit:
        return Edit(Span(span.file, number, offset + 1, number, offset + 1, span.cell), new)

    for comment in statement.comments:
        match = IGNORE_COMMENT.search(comment.text)
        if (
            match
            and match["rules"]
            and comment.line in (statement.first, statement.last, span.line)
        ):
            start = source.line(comment.line, span.cell).rindex(comment.text)
            end = match.start("rules") + len(match["rules"].rstrip(", "))
            return at(comment.line, start + end, f", {finding.rule}")
    # Only the last line surely ends outside a string, and in no backslash.
    lines = text.splitlines()[statement.first - 1 : statement.last]
    is_plain = not any(mark in line for line in lines for mark in ('"""', "'''", "\\"))
    number = span.line if is_plain else statement.last
    return at(number, len(source.line(number, span.cell)), f"  # gradguard: ignore[{finding.rule}]")
