"""The JSON report. Its fields are public: add to them, and never rename or drop one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from gradguard.findings import Finding, FixPlan, Related, Skipped, Span, TimelineEntry
from gradguard.reports.backwards import reason
from gradguard.reports.places import display_path

if TYPE_CHECKING:
    from gradguard.gaps import BackwardStatus

VERSION = 1


class Report(NamedTuple):
    findings: list[Finding]
    skipped: list[Skipped]


def dump(findings: Iterable[Finding], skipped: Iterable[Skipped] = ()) -> dict[str, Any]:
    return {
        "version": VERSION,
        "findings": [dump_finding(finding) for finding in findings],
        "skipped": [{**entry._asdict(), "file": display_path(entry.file)} for entry in skipped],
    }


def load(report: Mapping[str, Any], folder: str | None = None) -> Report:
    """Undoes `dump`. `folder` is where the report was made, if not in the working folder.

    Raises ValueError for anything that is not a report.
    """
    try:
        if report["version"] != VERSION:
            raise ValueError(f"the report has version {report['version']!r}, not {VERSION}")
        return Report(
            [load_finding(finding, folder) for finding in report["findings"]],
            [
                Skipped(
                    _absolute(entry["file"], folder),
                    entry["reason"],
                    entry.get("partial", False),
                    entry.get("crashed", False),
                )
                for entry in report.get("skipped", ())
            ],
        )
    except KeyError as error:
        raise ValueError(f"not a gradguard report: the field {error} is missing") from error
    except (TypeError, AttributeError) as error:
        raise ValueError(f"not a gradguard report: {error}") from error


def dump_finding(finding: Finding) -> dict[str, Any]:
    return {
        "rule": finding.rule,
        "severity": finding.severity,
        "message": finding.message,
        **_dump_span(finding.span),
        "related": [
            {"role": place.role, "message": place.message, **_dump_span(place.span)}
            for place in finding.related
        ],
        "fixes": [_dump_plan(plan) for plan in finding.fixes],
        "label": finding.label,
        "story": [_dump_timeline_entry(entry) for entry in finding.story],
        "why": finding.why,
    }


def load_finding(data: Mapping[str, Any], folder: str | None = None) -> Finding:
    return Finding(
        rule=data["rule"],
        severity=data["severity"],
        message=data["message"],
        span=_load_span(data, folder),
        related=tuple(
            Related(place["role"], place["message"], _load_span(place, folder))
            for place in data.get("related", ())
        ),
        fixes=tuple(_load_plan(plan, folder) for plan in data.get("fixes", ())),
        label=data.get("label", ""),
        story=tuple(_load_timeline_entry(entry, folder) for entry in data.get("story", ())),
        why=data.get("why", ""),
    )


def dump_backward(backward: BackwardStatus) -> dict[str, Any]:
    gaps = [{"reason": reason(gap), **_dump_span(gap.span)} for gap in backward.gaps]
    return {**_dump_span(backward.span), "status": backward.status, "gaps": gaps}


def _dump_timeline_entry(entry: TimelineEntry) -> dict[str, Any]:
    known = {"iteration": entry.iteration, "version": entry.version}
    return {
        "kind": entry.kind,
        "text": entry.text,
        **_dump_span(entry.span),
        **{key: value for key, value in known.items() if value is not None},
    }


def _load_timeline_entry(data: Mapping[str, Any], folder: str | None) -> TimelineEntry:
    span = _load_span(data, folder)
    return TimelineEntry(
        data["kind"], data["text"], span, data.get("iteration"), data.get("version")
    )


def _dump_plan(plan: FixPlan) -> dict[str, Any]:
    return {
        "title": plan.title,
        "safe": plan.safe,
        "kind": plan.kind,
        "spans": {name: [_dump_span(s) for s in spans] for name, spans in plan.spans.items()},
        "options": dict(plan.options),
    }


def _load_plan(data: Mapping[str, Any], folder: str | None) -> FixPlan:
    spans = {
        name: tuple(_load_span(span, folder) for span in spans)
        for name, spans in data.get("spans", {}).items()
    }
    options = dict(data.get("options", {}))
    return FixPlan(data.get("kind", ""), data["title"], data["safe"], spans, options)


def _dump_span(span: Span) -> dict[str, Any]:
    data = {**span._asdict(), "file": display_path(span.file)}
    if span.cell is None:
        del data["cell"]
    return data


def _load_span(data: Mapping[str, Any], folder: str | None) -> Span:
    position = data["line"], data["column"], data["end_line"], data["end_column"]
    return Span(_absolute(data["file"], folder), *position, data.get("cell"))


def _absolute(path: str, folder: str | None) -> str:
    if os.path.isabs(path) or path.startswith("<"):  # "<stdin>" and its like are not paths
        return path
    return os.path.abspath(os.path.join(folder or "", path))
