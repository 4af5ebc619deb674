"""Findings of instrumented runs, kept beside the text that ran."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gradguard.findings import Finding, Span
from gradguard.lsp.shifting import Shifts, spans_of, with_spans
from gradguard.lsp.uris import is_within, normal_path
from gradguard.source.files import Content, SourceError
from gradguard.source.loading import from_content
from gradguard.source.workspace import Workspace

_BLOCKS = (ast.For, ast.AsyncFor, ast.While, ast.FunctionDef, ast.AsyncFunctionDef)


class RunFinding(NamedTuple):
    id: str
    finding: Finding
    program: str | None
    texts: Mapping[str, Content]  # what ran
    code: tuple[Span, ...]  # an edit here voids the finding

    def follow(self, texts: Mapping[str, Content]) -> Finding | None:
        """The finding in these texts; None while its code is edited, so an undo brings it back."""
        shifts = Shifts(self.texts, texts)
        return None if any(map(shifts.touches, self.code)) else shifts.finding(self.finding)

    def shifts_to_disk(self) -> Shifts:
        """From what ran to what would run now."""
        return Shifts(self.texts, _read(self.texts))


class _Run(NamedTuple):
    program: str | None
    texts: dict[str, Content]  # each file as it was on disk when the server first looked
    findings: dict[tuple[str, str, int], RunFinding]  # several ranks report the same one


class Runs:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def __iter__(self) -> Iterator[RunFinding]:
        return (found for run in self._runs.values() for found in run.findings.values())

    def begin(
        self,
        name: str,
        program: str | None,
        texts: Mapping[str, Content],
        open_files: Iterable[str],
    ) -> None:
        """`texts` are known to be what ran. The user may edit and save open files meanwhile."""
        if name not in self._runs:
            self._runs[name] = _Run(program, {**_read(open_files), **texts}, {})

    def replace_earlier(self, name: str) -> None:
        """Drops the other runs of this one's program."""
        program = self._runs[name].program
        self._runs = {n: r for n, r in self._runs.items() if n == name or r.program != program}

    def add(self, name: str, findings: Iterable[Finding]) -> list[str]:
        """Gives each finding's id, which is the same in a new server that is told the same."""
        run, ids = self._runs[name], []
        for finding in findings:
            run.texts.update(_read({span.file for span in spans_of(finding)} - run.texts.keys()))
            key = finding.rule, finding.span.file, finding.span.line
            if key not in run.findings:
                run.findings[key] = _run_finding(f"run-{name}-{len(run.findings)}", finding, run)
            ids.append(run.findings[key].id)
        return ids

    def scripts_of(self, name: str) -> dict[str, str]:
        """The texts that a client must keep, to tell a new server of this run."""
        return {
            path: text for path, text in self._runs[name].texts.items() if isinstance(text, str)
        }

    def texts_of(self, name: str, paths: Iterable[str]) -> dict[str, Content]:
        """As they ran. Of a run that was cleared, as they are on disk."""
        texts = self._runs[name].texts if name in self._runs else {}
        texts.update(_read(set(paths) - texts.keys()))
        return texts

    def find(self, name: str) -> RunFinding | None:
        return next((found for found in self if found.id == name), None)

    def clear(self) -> None:
        self._runs.clear()


def in_editor_paths(finding: Finding, roots: Sequence[str]) -> Finding:
    spans = {span: span._replace(file=editor_path(span.file, roots)) for span in spans_of(finding)}
    return with_spans(finding, spans)


def editor_path(path: str, roots: Sequence[str]) -> str:
    """A program knows its files by their real paths, and the editor maybe through a link."""
    path = normal_path(path)
    if not any(is_within(path, root) for root in roots):
        for root in roots:
            if is_within(path, real := normal_path(os.path.realpath(root))):
                return root + path[len(real) :]
    return path


def same_cause(one: Finding, other: Finding) -> bool:
    """A run and the analysis may blame different frames of the same write."""

    def leads_to(finding: Finding, blamed: Span) -> bool:
        calls = [related.span for related in finding.related if related.role == "call"]
        return any(
            span.file == blamed.file
            and span.cell == blamed.cell
            and span.line <= blamed.line <= span.end_line
            for span in (finding.span, *calls)
        )

    return one.rule == other.rule and (leads_to(one, other.span) or leads_to(other, one.span))


def _read(paths: Iterable[str]) -> dict[str, Content]:
    texts = {}
    for path in paths:
        with suppress(SourceError):  # code typed at a prompt has no file
            texts[path] = Workspace().content(path)
    return texts


def _run_finding(name: str, finding: Finding, run: _Run) -> RunFinding:
    files = {span.file for span in spans_of(finding)}
    texts = {path: text for path, text in run.texts.items() if path in files}
    places = [finding.span, *(related.span for related in finding.related)]
    code = (*places, _enclosing_block(finding.span, places, texts.get(finding.span.file, "")))
    # Nothing but the run speaks for these plans, so none is safe.
    plans = tuple(plan._replace(safe=False) for plan in finding.fixes)
    return RunFinding(name, finding._replace(fixes=plans), run.program, texts, code)


def _enclosing_block(blamed: Span, places: list[Span], content: Content) -> Span:
    """The loop or function around the blamed line, since a cure may only add a line to it."""
    try:
        source = from_content(blamed.file, content)
    except SourceError:
        return blamed
    blocks = [source.span(node) for node in ast.walk(source.tree) if isinstance(node, _BLOCKS)]
    around = [b for b in blocks if b.cell == blamed.cell and b.line <= blamed.line <= b.end_line]
    if around:
        return max(around)
    near = [span for span in places if (span.file, span.cell) == (blamed.file, blamed.cell)]
    return min(near)._replace(end_line=max(span.end_line for span in near))
