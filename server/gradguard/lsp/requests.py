"""The server's own requests, under `gradguard/`. docs/other-editors.md gives their shapes."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from gradguard.findings import Finding, Span
from gradguard.lsp.locations import Locator
from gradguard.lsp.runs import editor_path, in_editor_paths
from gradguard.lsp.session import EditorSession
from gradguard.lsp.shifting import Shifts, spans_of
from gradguard.lsp.timeline import shown_near, timeline_of
from gradguard.lsp.view import ShownFinding
from gradguard.reports import json_report
from gradguard.reports.brief import numbered_story
from gradguard.rules import RULES
from gradguard.source.files import SourceError

T = TypeVar("T")


def rules(_session: EditorSession, _params: object) -> object:
    return [
        {"name": rule.name, "summary": rule.summary, "onByDefault": rule.on_by_default}
        for rule in RULES.values()
    ]


def rule_page(_: EditorSession, params: object) -> object:
    rule = RULES.get(field(params, "rule", str))
    return {"markdown": rule.page()} if rule else None


async def timeline(session: EditorSession, params: object) -> object:
    locator = await session.locator()
    if data := optional(params, "finding", dict):
        [finding] = _load(session, {"version": json_report.VERSION, "findings": [data]}, params)
        return timeline_of(ShownFinding("", finding, ()), _with_files_of(finding, session, locator))
    if name := optional(params, "id", str):
        shown = locator.view.find(name) or _unshown_run_finding(name, session, locator)
        return shown and timeline_of(shown, _with_files_of(shown.finding, session, locator))
    position = field(params, "position", dict)
    point = types.Position(field(position, "line", int), field(position, "character", int))
    shown = shown_near(locator.span(field(params, "uri", str), point), locator)
    return shown and timeline_of(shown, locator)


async def run_findings(session: EditorSession, params: object) -> object:
    findings = _load(session, field(params, "report", dict), params)
    run, program = field(params, "run", str), optional(params, "program", str)
    texts = optional(params, "texts", dict) or {}
    runs = session.project.runs
    runs.begin(
        run, program, {p: field(texts, p, str) for p in texts}, session.project.documents.by_path
    )
    if not optional(params, "keepEarlier", bool):
        runs.replace_earlier(run)
    result = {"ids": runs.add(run, findings), "texts": runs.scripts_of(run)}
    session.scheduler.changed()
    await session.locator()
    return result


def run_write(session: EditorSession, params: object) -> object:
    """For a rerun: the line on disk of a write that a run saw, and the story as it stands there."""
    run = session.project.runs.find(field(params, "id", str))
    if run is None:
        return None
    line, shifts = field(params, "line", int), run.shifts_to_disk()
    path = editor_path(field(params, "file", str), session.project.workspace.roots)
    write, finding = shifts.span(Span(path, line, 1, line, 1)), shifts.finding(run.finding)
    return {"line": write and write.line, "story": numbered_story(finding or run.finding)}


async def clear_run_findings(session: EditorSession, _: object) -> None:
    session.project.runs.clear()
    session.scheduler.changed()
    await session.locator()


def field(params: object, name: str, kind: type[T]) -> T:
    value = params.get(name) if isinstance(params, dict) else None
    if not isinstance(value, kind):
        raise JsonRpcInvalidParams(f"`{name}` must be of type {kind.__name__}, not {value!r:.60}")
    return value


def optional(params: object, name: str, kind: type[T]) -> T | None:
    is_given = isinstance(params, dict) and params.get(name) is not None
    return field(params, name, kind) if is_given else None


def _load(session: EditorSession, report: dict[str, Any], params: object) -> list[Finding]:
    try:
        findings = json_report.load(report, optional(params, "cwd", str)).findings
    except ValueError as error:
        raise JsonRpcInvalidParams(str(error)) from None
    if not all(map(_is_well_formed, findings)):
        raise JsonRpcInvalidParams("not a gradguard report: a field has the wrong type")
    return [in_editor_paths(finding, session.project.workspace.roots) for finding in findings]


def _is_well_formed(finding: Finding) -> bool:
    """A bad value that got into the view would spoil every later one."""
    texts = [finding.rule, finding.severity, finding.message, finding.why]
    texts += [related.message for related in finding.related]
    texts += [entry.text for entry in finding.story]
    texts += [plan.title for plan in finding.fixes]
    numbers = [n for span in spans_of(finding) for n in (*span[1:5], span.cell or 1)]
    return all(isinstance(text, str) for text in texts) and all(
        isinstance(number, int) and 0 <= number < 2**31 for number in numbers
    )


def _unshown_run_finding(
    name: str, session: EditorSession, locator: Locator
) -> ShownFinding | None:
    """The debugger shows a finding's story even if it is ignored, or its code has been edited."""
    if (run := session.project.runs.find(name)) is None:
        return None
    finding = Shifts(run.texts, locator.view.texts).finding(run.finding)
    return finding and ShownFinding(run.id, finding, (), run._replace(finding=finding))


def _with_files_of(finding: Finding, session: EditorSession, locator: Locator) -> Locator:
    return with_files({span.file for span in spans_of(finding)}, session, locator)


def with_files(paths: Iterable[str], session: EditorSession, locator: Locator) -> Locator:
    """A locator that knows the lines of these files too."""
    texts = {}
    for path in set(paths) - locator.view.texts.keys():
        with suppress(SourceError):
            texts[path] = session.project.workspace.content(path)
    return locator.with_texts(texts)
