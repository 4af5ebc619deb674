"""In words: how well the backwards were followed, so that "no findings" says what it is worth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from gradguard.reports.places import location

if TYPE_CHECKING:
    from gradguard.findings import Span
    from gradguard.gaps import BackwardStatus, Gap

_WORDS = {"followed": "followed", "assumed": "followed on assumptions", "lost": "lost"}


def summary(backwards: Sequence[BackwardStatus], name_of: Callable[[Span], str]) -> str:
    """ "3 backwards: 2 followed, 1 lost at train.py:22 (why)". There must be at least one."""
    statuses = [backward.status for backward in backwards]
    counts = [f"{statuses.count(s):,} {words}" for s, words in _WORDS.items() if s in statuses]
    text = f"{len(statuses):,} backward{'s' * (len(statuses) > 1)}: {', '.join(counts)}"
    if not (lost := [backward for backward in backwards if backward.status == "lost"]):
        return text
    gap = next(iter(lost[0].gaps), None)
    where = f"{name_of(gap.span)} ({reason(gap)})" if gap else name_of(lost[0].span)
    return f"{text}{', the first' * (len(lost) > 1)} at {where}"


def details(backwards: Sequence[BackwardStatus]) -> Iterator[str]:
    """A line for each backward, and below it one for each of its gaps."""
    for span, status, gaps, networks in backwards:
        names = ", ".join(f"`{name}`" for name in networks)
        yield f"{location(span)}: backward {_WORDS[status]}{names and f'; it reaches {names}'}"
        yield from (f"  {location(gap.span)}: {reason(gap)}" for gap in gaps)


def reason(gap: Gap) -> str:
    return f"`{gap.subject}`: {gap.reason.value}" if gap.subject else gap.reason.value
