"""Ties a traceback to the workspace: its frames to files, and its error to findings. No file IO."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from gradguard.explain import Explanation, Frame
from gradguard.findings import Finding, Span

_INSTALLED = {"site-packages", "dist-packages"}


class Source(Protocol):
    """What this module needs of a `source.files.SourceFile`."""

    @property
    def cells(self) -> Sequence[tuple[int, str]] | None: ...
    def lines_of(self, cell: int | None) -> Sequence[str]: ...


class Place(NamedTuple):
    """Where a frame is in the workspace."""

    file: str
    line: int | None  # None if the file no longer holds the frame's code
    cell: int | None = None
    forward: bool = False


class Matches(NamedTuple):
    exact: list[Finding]  # they fail on a line of the traceback
    possible: list[Finding]  # only if none does: others that would raise this kind of error


def locate(
    explanation: Explanation, files: Iterable[str], load: Callable[[str], Source | None]
) -> list[Place]:
    """The places in `files` that the traceback passes through. Analyse the files of these.

    A frame matches by the longest common end of the path, so it may come from another machine,
    and by its code, so lines may have moved since. `load` gives None for a file it cannot read.
    """
    by_name: dict[str, list[str]] = {}
    for file in files:
        name = "" if file.endswith(".ipynb") else _parts(file)[-1]
        by_name.setdefault(name, []).append(file)
    places: list[Place] = []
    for frame in explanation.frames:
        candidates = by_name.get(_parts(frame.file)[-1], [])
        ranked = [entry for file in candidates for entry in _ranked(frame, file, load)]
        best = max((rank for rank, _ in ranked), default=None)
        places += [place for rank, place in ranked if rank == best]
    return list(dict.fromkeys(places))


def match(
    explanation: Explanation, places: Sequence[Place], findings: Iterable[Finding]
) -> Matches:
    """Picks the error's causes from the findings in the files of `places`."""
    candidates = [finding for finding in findings if finding.rule in explanation.rules]
    exact = [finding for finding in candidates if _fails_at(finding, places)]
    return Matches(exact, [] if exact else candidates)


def _ranked(
    frame: Frame, file: str, load: Callable[[str], Source | None]
) -> Iterator[tuple[tuple[bool, int, int], Place]]:
    theirs, ours = _parts(frame.file), _parts(file)
    shared = _common_end(theirs, ours)
    # torch's own tensor.py is not the user's; their package, once installed, is.
    if _INSTALLED.intersection(theirs[: max(0, len(theirs) - shared - 1)]):
        return
    if not (source := load(file)):
        return
    if not frame.code:
        if frame.file:
            yield (True, shared, 0), Place(file, frame.line, None, frame.forward)
        return
    cells = [None] if source.cells is None else [number for number, _ in source.cells]
    for cell in cells:
        for number, line in enumerate(source.lines_of(cell), 1):
            if _statement(line) == _statement(frame.code):
                yield (
                    (True, shared, -abs(number - frame.line)),
                    Place(file, number, cell, frame.forward),
                )
    if frame.file and shared == len(theirs):
        yield (False, shared, 0), Place(file, None, None, frame.forward)


def _fails_at(finding: Finding, places: Sequence[Place]) -> bool:
    failing = [place for place in places if not place.forward]
    last = finding.story[-1] if finding.story else None
    if last and last.kind == "backward":
        return _covers(last.span, failing)
    # The backward is only assumed, or the write itself raises.
    forward = [place for place in places if place.forward]
    saves = [entry.span for entry in finding.story if entry.kind == "save"]
    return any(_covers(span, forward) for span in saves) or _covers(finding.span, failing)


def _covers(span: Span, places: Sequence[Place]) -> bool:
    return any(
        (place.file, place.cell) == (span.file, span.cell)
        and span.line <= (place.line or 0) <= span.end_line
        for place in places
    )


def _statement(line: str) -> str:
    return line.partition("  #")[0].strip()


def _parts(path: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", path) if part not in ("", ".", "..", "~")] or [""]


def _common_end(a: Sequence[str], b: Sequence[str]) -> int:
    count = 0
    while count < min(len(a), len(b)) and a[-1 - count] == b[-1 - count]:
        count += 1
    return count
