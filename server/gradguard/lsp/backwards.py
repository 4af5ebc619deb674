"""The backwards that bear on each open file, placed in the text as it is now."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from gradguard.analysis import Analysis, merge_backwards
from gradguard.gaps import BackwardStatus
from gradguard.lsp.shifting import Shifts


def backwards_for(
    paths: Collection[str],
    analyses: Mapping[str, Analysis],
    shifts: Shifts,
    older: Mapping[str, Shifts],
) -> dict[str, list[BackwardStatus]]:
    """For each of `paths`, its own and those that it runs in other files.

    `shifts` lead from the analysed texts, and `older` from what a stale analysis has read. That
    counts too, or a lens would flicker between what its file knows and what an importer does.
    """
    moved = {}
    for root in sorted(root for root, analysis in analyses.items() if analysis.backwards):
        backwards = analyses[root].backwards
        if root in older:
            backwards = tuple(each for each in backwards if not older[root].touches(each.span))
        moved[root] = Analysis(root, backwards=tuple(_moved(backwards, older.get(root, shifts))))
    best = merge_backwards(moved.values())
    found = {}
    for path in paths:
        runs = {each.span for each in moved.get(path, Analysis(path)).backwards}
        found[path] = [each for each in best if each.span.file == path or each.span in runs]
    return found


def _moved(backwards: Iterable[BackwardStatus], shifts: Shifts) -> Iterator[BackwardStatus]:
    for backward in backwards:
        if span := shifts.span(backward.span):
            places = ((gap, shifts.span(gap.span)) for gap in backward.gaps)
            gaps = tuple(gap._replace(span=place) for gap, place in places if place)
            yield backward._replace(span=span, gaps=gaps)
