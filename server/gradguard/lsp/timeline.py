"""A finding's story as data, for the client's timeline view."""

from __future__ import annotations

from gradguard.findings import Span, TimelineEntry
from gradguard.lsp.locations import Locator
from gradguard.lsp.view import ShownFinding, overlap
from gradguard.reports.places import place_name


def timeline_of(shown: ShownFinding, locator: Locator) -> dict[str, object]:
    finding = shown.finding
    return {
        "id": shown.id,
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        "why": finding.why,
        "confirmed": shown.run is not None or not shown.roots,
        "location": locator.location(finding.span),
        "events": [_event(entry, locator) for entry in shown.most_detailed.story],
    }


def shown_near(point: Span, locator: Locator) -> ShownFinding | None:
    def distance(shown: ShownFinding) -> tuple[bool, int, int]:
        span = shown.finding.span
        cells = abs((span.cell or 0) - (point.cell or 0))
        return not overlap(span, point), cells, abs(span.line - point.line)

    in_file = (shown for shown in locator.view.findings if shown.finding.span.file == point.file)
    return min(in_file, key=distance, default=None)


def _event(entry: TimelineEntry, locator: Locator) -> dict[str, object]:
    return {
        "kind": entry.kind,
        "text": entry.text,
        "code": locator.line(entry.span, entry.span.line).strip(),
        "place": place_name(entry.span),
        "location": locator.location(entry.span),
        "iteration": entry.iteration,
        "version": entry.version,
    }
