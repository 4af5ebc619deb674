"""The `text` format: each finding with its source, and closing counts."""

from __future__ import annotations

from gradguard.checking.check import CheckResult
from gradguard.findings import Span
from gradguard.reports import backwards
from gradguard.reports.places import location
from gradguard.reports.terminal import printable
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace


def render(report: CheckResult, workspace: Workspace, colour: bool) -> str:
    if not report.findings:
        return _summary(report)
    from gradguard.reports import text

    def line_of(span: Span, number: int) -> str | None:
        try:
            return workspace.load(span.file).line(number, span.cell)
        except SourceError:
            return None

    return text.render(report.findings, line_of, colour) + _summary(report)


def _summary(report: CheckResult) -> str:
    if not report.analysed:  # standard error says why, and "no findings" would mislead
        return ""
    severities = [finding.severity for finding in report.findings]
    counts = [_count(severities.count(s), s) for s in ("error", "warning") if s in severities]
    statuses = {backward.status for backward in report.backwards}
    is_whole = statuses and "lost" not in statuses
    nothing = "no findings" if is_whole else "no findings in what could be followed"
    summary = f"Checked {_count(report.analysed, 'file')}: {' and '.join(counts) or nothing}."
    if skipped := {entry.file for entry in report.skipped}:
        partly = " wholly or in part" if any(entry.partial for entry in report.skipped) else ""
        summary += f" Skipped {len(skipped):,}{partly}."
    if not statuses:
        return f"{summary}\nNo backward was found, so no training step was checked.\n"
    return f"{summary}\n{printable(backwards.summary(report.backwards, _line))}.\n"


def _line(span: Span) -> str:
    return location(span).rpartition(":")[0]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
