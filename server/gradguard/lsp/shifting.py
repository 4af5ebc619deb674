"""Carries places from the text that was analysed over to the text that the editor shows now."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

from gradguard.findings import Finding, Span
from gradguard.rules.wording.phrases import place
from gradguard.source.files import Content
from gradguard.source.text import line_starts, split_lines

Line = tuple[int | None, int]  # the cell, and the line in it

_LEAST_SIMILARITY = 0.6  # the share of characters that an edited line keeps, or it is another
_MOST_COMPARED = 200  # lines of one rewritten stretch
_LONGEST_COMPARED = 400  # characters of a line


class Shift:
    """How one file has changed."""

    def __init__(self, old: Content, new: Content) -> None:
        old_places, self._old = _flattened(old)
        self._new_places, self._new = _flattened(new)
        self._old_index = {line: index for index, line in enumerate(old_places)}
        self._changes = list(changed_lines(self._old, self._new))

    def has_changes(self) -> bool:
        return bool(self._changes)

    def span(self, span: Span) -> Span | None:
        """None if its first line is gone."""
        start = self._point((span.cell, span.line), span.column, is_end=False)
        if start is None:
            return None
        index, column = start
        cell, line = self._new_places[index]
        end = self._point((span.cell, span.end_line), span.end_column, is_end=True)
        if end is None or end <= start or self._new_places[end[0]][0] != cell:
            end = index, max(column, len(self._new[index]) + 1)
        return Span(span.file, line, column, self._new_places[end[0]][1], end[1], cell)

    def touches(self, span: Span) -> bool:
        """Whether code on or between these lines changed. Blank and comment lines do not count."""
        first = self._old_index.get((span.cell, span.line))
        last = self._old_index.get((span.cell, span.end_line))
        if first is None or last is None:
            return True
        for old, new in self._changes:
            if old.start <= last and first < old.stop:
                lines = [self._old[index] for index in old if first <= index <= last]
                if lines or old.start > first:
                    lines += self._new[new.start : new.stop]
                if any(line.strip()[:1] not in ("", "#") for line in lines):
                    return True
        return False

    def _point(self, line: Line, column: int, is_end: bool) -> tuple[int, int] | None:
        old = self._old_index.get(line)
        new = None if old is None else self._follow(old)
        if old is None or new is None:
            return None
        return new, _column(self._old[old], self._new[new], column - 1, is_end) + 1

    def _follow(self, index: int) -> int | None:
        offset = 0
        for old, new in self._changes:
            if index < old.start:
                break
            if index in old:
                line = self._old[index]
                if self._old.count(line) == self._new.count(line) == 1:
                    return self._new.index(line)  # it was moved
                expected = new.start + index - old.start
                nearest = sorted(new, key=lambda other: abs(other - expected))[:_MOST_COMPARED]
                best, score = most_similar(line, self._new, nearest)
                return best if score >= _LEAST_SIMILARITY else None
            offset = new.stop - old.stop
        return index + offset


class Shifts:
    """How several files have changed. Places in any other file stay where they are."""

    def __init__(self, old: Mapping[str, Content], new: Mapping[str, Content]) -> None:
        self._texts = {path: (old[path], new[path]) for path in old.keys() & new.keys()}
        self._shifts: dict[str, Shift | None] = {}

    def span(self, span: Span) -> Span | None:
        shift = self._shift(span.file)
        return shift.span(span) if shift else span

    def has_changes(self) -> bool:
        return any(shift.has_changes() for shift in filter(None, map(self._shift, self._texts)))

    def touches(self, span: Span) -> bool:
        shift = self._shift(span.file)
        return bool(shift and shift.touches(span))

    def finding(self, finding: Finding) -> Finding | None:
        """With its places moved, also where its wording names them. None if its line is gone."""
        moves = {span: self.span(span) for span in spans_of(finding)}
        moved = {old: new for old, new in moves.items() if new}
        if (blamed := moved.get(finding.span)) is None:
            return None
        if all(old == new for old, new in moves.items()):
            return finding
        names = {place(old, finding.span): place(new, blamed) for old, new in moved.items()}
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        pattern = re.compile(rf"(?:{longest_first})(?!\d)")

        def reworded(text: str) -> str:
            return pattern.sub(lambda match: names[match[0]], text)

        finding = with_spans(finding, moved)
        return finding._replace(
            message=reworded(finding.message),
            why=reworded(finding.why),
            related=tuple(r._replace(message=reworded(r.message)) for r in finding.related),
            story=tuple(entry._replace(text=reworded(entry.text)) for entry in finding.story),
            fixes=tuple(plan._replace(title=reworded(plan.title)) for plan in finding.fixes),
        )

    def _shift(self, path: str) -> Shift | None:
        if path not in self._shifts:
            old, new = self._texts.get(path, ("", ""))
            self._shifts[path] = None if old == new else Shift(old, new)
        return self._shifts[path]


def spans_of(finding: Finding) -> Iterator[Span]:
    yield finding.span
    yield from (related.span for related in finding.related)
    yield from (entry.span for entry in finding.story)
    yield from (span for plan in finding.fixes for spans in plan.spans.values() for span in spans)


def with_spans(finding: Finding, new: Mapping[Span, Span]) -> Finding:
    """Leaves out whatever needs a span that `new` lacks."""
    return finding._replace(
        span=new[finding.span],
        related=tuple(r._replace(span=new[r.span]) for r in finding.related if r.span in new),
        story=tuple(m._replace(span=new[m.span]) for m in finding.story if m.span in new),
        fixes=tuple(
            plan._replace(spans={key: tuple(new[s] for s in of) for key, of in plan.spans.items()})
            for plan in finding.fixes
            if all(span in new for spans in plan.spans.values() for span in spans)
        ),
    )


def changed_lines(old: list[str], new: list[str]) -> Iterator[tuple[range, range]]:
    """Each stretch of old lines that changed, with what stands in its place."""
    head, tail = _shared_ends(old, new)  # most edits are one stretch, and difflib is slow
    matcher = SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    for tag, start, stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            yield range(head + start, head + stop), range(head + new_start, head + new_stop)


def most_similar(line: str, lines: Sequence[str], among: Iterable[int]) -> tuple[int, float]:
    """The index of the first of the best, and how similar that is, from 0 to 1."""
    scores = ((index, _similarity(line, lines[index])) for index in among)
    return max(scores, key=lambda entry: entry[1], default=(0, 0.0))


def lines_with_ends(text: str) -> list[str]:
    starts = line_starts(text)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def _flattened(content: Content) -> tuple[list[Line], list[str]]:
    places: list[Line] = []
    lines: list[str] = []
    for cell, text in [(None, content)] if isinstance(content, str) else content:
        part = split_lines(text)
        places += [(cell, number) for number in range(1, len(part) + 1)]
        lines += part
    return places, lines


def _shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items are the same at the start, and how many of the rest at the end."""
    most = min(len(old), len(new))
    head = next((i for i in range(most) if old[i] != new[i]), most)
    return head, next((i for i in range(most - head) if old[-1 - i] != new[-1 - i]), most - head)


def _similarity(old: str, new: str) -> float:
    old, new = old.strip()[:_LONGEST_COMPARED], new.strip()[:_LONGEST_COMPARED]
    ratio = SequenceMatcher(None, old, new, autojunk=False).ratio()
    kept = sum(_shared_ends(old, new))  # however much is typed into a line, its ends stay
    is_being_typed = kept > 0 and kept >= _LEAST_SIMILARITY * min(len(old), len(new))
    return max(ratio, _LEAST_SIMILARITY) if is_being_typed else ratio


def _column(old: str, new: str, index: int, is_end: bool) -> int:
    head, tail = _shared_ends(old, new)
    if index < head or (index == head and is_end):
        return index
    if index >= len(old) - tail:
        return index + len(new) - len(old)
    return len(new) - tail if is_end else head
