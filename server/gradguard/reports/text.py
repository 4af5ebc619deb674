"""The report for people: each finding with its source lines and labelled places, like rustc's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from gradguard.findings import Finding, Related, Span, TimelineEntry
from gradguard.reports.excerpt import Label, LineOf, Paint, excerpt
from gradguard.reports.places import location
from gradguard.reports.terminal import coloured, plain, printable, wrap

_PROSE_WIDTH = 88
_MOST_CALLS = 3  # shown as source; a deep stack would bury the story


def render(
    findings: Iterable[Finding], line_of: LineOf, colour: bool = False, *, in_editor: bool = False
) -> str:
    """Each finding ends with an empty line.

    `line_of(span, n)` gives line n of the span's file or cell, or None if it cannot be read.
    An editor may have no command line to refer to.
    """
    paint = coloured if colour else plain
    blocks = ("\n".join(_rows(finding, line_of, paint, in_editor)) for finding in findings)
    return "".join(f"{block}\n\n" for block in blocks)


def _rows(finding: Finding, line_of: LineOf, paint: Paint, in_editor: bool) -> Iterator[str]:
    heading = paint(printable(f"{finding.severity}[{finding.rule}]"), finding.severity)
    yield heading + paint(f": {printable(finding.message)}", "bold")

    sources: dict[tuple[str, int | None], list[Label]] = {_source(finding.span): []}
    unshown: list[Label] = []
    for label in _events(finding):
        readable = line_of(label.span, label.span.line) is not None
        (sources.setdefault(_source(label.span), []) if readable else unshown).append(label)
    calls = [place for place in finding.related if place.role == "call"]
    shown = [call for call in calls if sources.get(_source(call.span))][:_MOST_CALLS]
    for call in shown:
        sources[_source(call.span)].append(Label(call.span, call.message, "frame"))

    gutter = len(str(max([finding.span.end_line, *(p.span.end_line for p in finding.related)])))
    indent, margin = " " * gutter, paint(f"{'':{gutter}} |", "frame")
    for index, labels in enumerate(sources.values()):
        arrow, span = (":::", labels[0].span) if index else ("-->", finding.span)
        yield f"{indent}{paint(arrow, 'frame')} {printable(location(span))}"
        yield margin
        if labels:
            yield from excerpt(labels, line_of, gutter, paint)
            yield margin

    def note(kind: str, lines: list[str]) -> Iterator[str]:
        title = paint(f"{kind}:", "help" if kind == "help" else "bold")
        yield f"{indent} {paint('=', 'frame')} {title} {lines[0]}"
        yield from (f"{indent}   {' ' * len(kind)}  {line}" for line in lines[1:])

    for label in unshown:
        yield from note("note", [printable(f"{location(label.span)}: {label.text}")])
    for chain in _chains(call for call in calls if call not in shown):
        yield from note("note", wrap(printable(chain), _PROSE_WIDTH))
    if finding.why:
        yield from note("why", wrap(printable(finding.why), _PROSE_WIDTH))
    for plan in finding.fixes:
        kind = "safe fix" if plan.safe else "unsafe fix"
        yield from note("help", wrap(printable(f"{kind}: {plan.title}"), _PROSE_WIDTH))
    if not in_editor:
        hint = f"for the ways out, run `gradguard explain {finding.rule}`"
        yield from note("help", [printable(hint)])


def _chains(calls: Iterable[Related]) -> Iterator[str]:
    """A sentence for the calls that lead to one event, outermost first."""
    for message, chain in groupby(calls, lambda call: call.message):
        places = [location(call.span) for call in chain]
        if len(places) > 1:
            message = message.replace("this call", "this chain of calls")
        yield f"{' -> '.join(places)}: {message}"


def _events(finding: Finding) -> list[Label]:
    """The finding's own place and its related events, numbered in the story's order."""
    own = Label(finding.span, finding.label, finding.severity)
    others = [Label(p.span, p.message, "frame") for p in finding.related if p.role != "call"]
    spans = [entry.span for entry in finding.story]
    for index in reversed(range(len(others) + 1)):
        labels = [*others[:index], own, *others[index:]]
        if others and [label.span for label in labels] == spans:
            several = len({entry.iteration for entry in finding.story} - {None}) > 1
            return [
                label._replace(text=f"{number}. {label.text}{_details(entry, several)}")
                for number, (label, entry) in enumerate(zip(labels, finding.story, strict=True), 1)
            ]
    return [own, *others]


def _details(entry: TimelineEntry, with_iteration: bool) -> str:
    details = []
    if with_iteration and entry.iteration is not None:
        details.append(f"iteration {entry.iteration}")
    if entry.version is not None:
        details.append(f"version {entry.version}")
    return f" ({', '.join(details)})" if details else ""


def _source(span: Span) -> tuple[str, int | None]:
    return span.file, span.cell
