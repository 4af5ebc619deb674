"""Decides which text of an open document is analysed.

While a line is half-typed, it is read as it last was, and every other edit counts; in a notebook,
cell by cell. So the findings stay true, in this file and in those that import it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from gradguard.lsp.documents import OpenDocument
from gradguard.lsp.shifting import changed_lines, lines_with_ends, most_similar
from gradguard.source import limits
from gradguard.source.cells import plain_python
from gradguard.source.files import Cell, SourceError
from gradguard.source.parsing import ParseError, parse
from gradguard.source.workspace import Workspace

_HALF_TYPED_LINES = 3  # if more are left out, the user is told
_MOST_TRIALS = 24  # each parses the text


class Unread(NamedTuple):
    """A file or a cell that is not analysed as it stands."""

    reason: str
    line: int = 1
    cell: int | None = None
    has_stand_in: bool = False  # an older text

    def describe(self, subject: str) -> str:
        how = "is analysed as it was before this" if self.has_stand_in else "is not analysed:"
        return f"{subject} {how} {self.reason}"


class AcceptedText(NamedTuple):
    workspace: Workspace  # with the accepted text laid over it
    last_parsed: Mapping[str, str]  # by URI, the accepted text of each buffer that has one
    unread: tuple[Unread, ...] = ()


def accept(
    document: OpenDocument, last_parsed: Mapping[str, str], workspace: Workspace
) -> AcceptedText:
    if document.is_notebook:
        return _accept_cells(document, last_parsed, workspace)
    text = document.buffers[0].text
    trial = workspace.fork({document.path: text})
    try:
        trial.load(document.path)
    except SourceError as error:
        unread = Unread(error.reason, error.line or 1)
        if not last_parsed or error.line is None or len(text) > limits.MAX_CODE_BYTES:
            return AcceptedText(trial, {}, (unread,))
        stand_in = _stand_in(last_parsed[document.uri], text, lambda code: not _error(code))
        return AcceptedText(
            workspace.fork({document.path: stand_in}),
            {document.uri: stand_in},
            _unless_half_typed(unread, stand_in, text),
        )
    return AcceptedText(trial, {document.uri: text})


def _accept_cells(
    document: OpenDocument, last_parsed: Mapping[str, str], workspace: Workspace
) -> AcceptedText:
    cells, accepted = [], {}
    unread: tuple[Unread, ...] = ()
    for number, buffer in document.code():
        old, text = last_parsed.get(buffer.uri), buffer.text
        if text == old or not (error := _error(plain_python(text))):
            accepted[buffer.uri] = text
        elif old is None:
            unread += (Unread(str(error), error.line or 1, number),)
        else:
            new = accepted[buffer.uri] = _stand_in(old, text, lambda c: not _error(plain_python(c)))
            unread += _unless_half_typed(Unread(str(error), error.line or 1, number), new, text)
        cells.append(Cell(number or 0, accepted.get(buffer.uri, text)))
    return AcceptedText(workspace.fork({document.path: cells}), accepted, unread)


def _stand_in(old: str, new: str, parses: Callable[[str], bool]) -> str:
    """`old`, with each change towards `new` that leaves it parsing."""
    before, after = _lines(old), _lines(new)
    kept, offset = before, 0
    pending = list(changed_lines(before, after))
    for _ in range(_MOST_TRIALS):
        if not pending:
            break
        removed, added = pending.pop(0)
        trial = list(kept)
        trial[removed.start + offset : removed.stop + offset] = after[added.start : added.stop]
        if trial != after and parses("".join(trial)):
            kept, offset = trial, offset + len(added) - len(removed)
        elif len(removed) <= len(added) and 1 < len(added) <= _HALF_TYPED_LINES + 1:
            pending[:0] = _line_by_line(before, after, removed, added)
    return old if kept is before else "".join(kept)


def _line_by_line(
    before: list[str], after: list[str], removed: range, added: range
) -> Iterator[tuple[range, range]]:
    """A half-typed line may stand right beside the one that was mended."""
    position = added.start
    for index in removed:
        stop = added.stop - (removed.stop - 1 - index)  # each later line needs a partner too
        partner = most_similar(before[index], after, range(position, stop))[0]
        yield from ((range(index, index), range(n, n + 1)) for n in range(position, partner))
        yield range(index, index + 1), range(partner, partner + 1)
        position = partner + 1
    end = range(removed.stop, removed.stop)
    yield from ((end, range(n, n + 1)) for n in range(position, added.stop))


def _unless_half_typed(unread: Unread, stand_in: str, text: str) -> tuple[Unread, ...]:
    if not stand_in.strip():
        return (unread,)
    lines = _lines(text)
    changes = changed_lines(_lines(stand_in), lines)
    left_out = sum(bool(lines[index].strip()) for _, added in changes for index in added)
    return (unread._replace(has_stand_in=True),) if left_out > _HALF_TYPED_LINES else ()


def _lines(text: str) -> list[str]:
    """Each with an end, so that another can follow it."""
    *whole, last = lines_with_ends(text)
    return [*whole, f"{last}\n"] if last else whole


def _error(text: str) -> ParseError | None:
    try:
        parse(text)
    except ParseError as error:
        return error
    return None
