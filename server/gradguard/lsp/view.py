"""What the editor shows at one moment: findings, notes and backwards, in the text as it is now."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from gradguard.analysis import Analysis, merge
from gradguard.checking.filtering import reportable
from gradguard.findings import Finding, Skipped, Span
from gradguard.gaps import BackwardStatus
from gradguard.hazards import Note
from gradguard.lsp.backwards import backwards_for
from gradguard.lsp.buffers import Unread
from gradguard.lsp.documents import OpenDocument
from gradguard.lsp.options import EditorOptions, LenientConfiguration
from gradguard.lsp.runs import RunFinding, same_cause
from gradguard.lsp.shifting import Shifts, spans_of
from gradguard.source.files import Content, SourceError
from gradguard.source.workspace import Workspace

_IDS = (f"{os.getpid()}-{number}" for number in count(1))  # a client may outlive the server


class ShownFinding(NamedTuple):
    id: str  # lasts while the finding stays on its line
    finding: Finding
    roots: tuple[str, ...]  # the files whose analysis gives it; none if only a run saw it
    run: RunFinding | None = None  # with its finding in today's places

    @property
    def is_confirmed(self) -> bool:
        return bool(self.roots and self.run)

    @property
    def most_detailed(self) -> Finding:
        """The telling that knows the real iterations and versions, if there is one."""
        return self.run.finding if self.run and self.run.finding.story else self.finding


class View(NamedTuple):
    documents: Mapping[str, OpenDocument] = {}
    texts: Mapping[str, Content] = {}  # of the open files, and of all that findings point into
    findings: Sequence[ShownFinding] = ()
    notes: Mapping[str, Sequence[Note]] = {}
    backwards: Mapping[str, Sequence[BackwardStatus]] = {}  # see `backwards_for`
    unread: Mapping[str, Sequence[Unread]] = {}  # in open files
    skipped: Sequence[Skipped] = ()  # in open files
    settings_errors: Sequence[str] = ()  # in the editor's settings and in any pyproject.toml
    pyproject_errors: Mapping[str, str] = {}  # the latter again, by path
    once_confirmed: frozenset[str] = frozenset()  # run findings that have had a static twin
    dependencies: Mapping[str, frozenset[str]] = {}  # for each analysed file, those that it read

    def importers(self, paths: Iterable[str]) -> list[str]:
        """The analysed files that are one of these, or import one."""
        wanted = set(paths)
        return sorted(path for path, read in self.dependencies.items() if read & wanted)

    def find(self, name: object) -> ShownFinding | None:
        return next(
            (s for s in self.findings if name == s.id or (s.run and name == s.run.id)), None
        )

    def within(self, span: Span) -> list[ShownFinding]:
        return [shown for shown in self.findings if overlap(shown.finding.span, span)]


class ProjectSnapshot(NamedTuple):
    """A snapshot for the worker thread."""

    documents: Mapping[str, OpenDocument]
    workspace: Workspace  # with the texts that were analysed
    analyses: Mapping[str, Analysis]
    stale: frozenset[str]  # analyses that wait to be redone; none has a finding in an open file
    older_texts: Mapping[str, Mapping[str, Content]]  # what those read, where that has changed
    checked: frozenset[str]  # closed files whose findings were asked for
    unread: Mapping[str, Sequence[Unread]]
    runs: Sequence[RunFinding]
    options: EditorOptions
    configuration: LenientConfiguration


def build_view(snapshot: ProjectSnapshot, previous: View) -> View:
    configuration = snapshot.configuration
    wanted = [path for path in snapshot.documents if not configuration.is_excluded(path)]
    ran = {path for run in snapshot.runs for path in run.texts}
    static = list(_static_findings(snapshot, configuration))
    mentioned = {span.file for finding, _ in static for span in spans_of(finding)}
    backwards = _backwards(snapshot, wanted)
    mentioned |= {g.span.file for each in backwards.values() for b in each for g in b.gaps}
    texts = _texts(mentioned | ran, snapshot)
    shifts = Shifts(snapshot.workspace.overlays, texts)

    ids = _ids_by_line(previous, texts)
    findings = [
        ShownFinding(ids.pop(line_of(moved), "") or next(_IDS), moved, roots)
        for finding, roots in static
        if finding.span.file in texts  # else it was deleted while an analysis read it
        if (moved := shifts.finding(finding))
    ]
    once_confirmed = previous.once_confirmed & {run.id for run in snapshot.runs}
    for run in _run_findings(snapshot, texts, configuration):
        matches = [i for i, shown in enumerate(findings) if same_cause(shown.finding, run.finding)]
        if matches:
            findings[matches[0]] = _confirmed(findings[matches[0]], run)
            once_confirmed |= {run.id} if findings[matches[0]].roots else set()
        elif run.id not in once_confirmed or all(texts.get(p) == t for p, t in run.texts.items()):
            # Otherwise an edit elsewhere has cured its twin, and so this one too.
            findings.append(ShownFinding(run.id, run.finding, (), run))

    skipped = {entry for path in wanted for entry in snapshot.analyses[path].skipped}
    mistakes = configuration.mistakes
    for path in mistakes:
        with suppress(SourceError):
            texts[path] = snapshot.workspace.content(path)
    return View(
        documents=snapshot.documents,
        texts=texts,
        findings=findings,
        notes=_notes(snapshot, wanted, shifts),
        backwards=backwards,
        unread={path: snapshot.unread.get(path, ()) for path in wanted},
        skipped=sorted(skipped),
        settings_errors=[*snapshot.options.settings_errors, *mistakes.values()],
        pyproject_errors=mistakes,
        once_confirmed=once_confirmed,
        dependencies={path: each.dependencies for path, each in snapshot.analyses.items()},
    )


def overlap(one: Span, other: Span) -> bool:
    """Ends count, since a cursor stands there after typing."""
    return (
        one.file == other.file
        and one.cell == other.cell
        and (one.line, one.column) <= (other.end_line, other.end_column)
        and (other.line, other.column) <= (one.end_line, one.end_column)
    )


def line_of(finding: Finding) -> object:
    return finding.rule, finding.span.file, finding.span.cell, finding.span.line


def _static_findings(
    snapshot: ProjectSnapshot, configuration: LenientConfiguration
) -> Iterator[tuple[Finding, tuple[str, ...]]]:
    """As `gradguard check` reports them, but not those of a file that only imports an open one."""
    analyses = [snapshot.analyses[path] for path in sorted(snapshot.analyses)]
    roots: dict[object, list[str]] = {}
    for analysis in analyses:
        for finding in analysis.findings:
            roots.setdefault(line_of(finding), []).append(analysis.path)
    asked_for = snapshot.checked | snapshot.documents.keys()
    findings = [
        finding
        for finding in merge(analyses)
        if finding.span.file in asked_for or asked_for.intersection(roots[line_of(finding)])
    ]
    for finding in reportable(findings, snapshot.workspace, configuration):
        yield finding, tuple(dict.fromkeys(roots[line_of(finding)]))


def _run_findings(
    snapshot: ProjectSnapshot, texts: Mapping[str, Content], configuration: LenientConfiguration
) -> Iterator[RunFinding]:
    for run in snapshot.runs:
        finding = run.follow(texts) if run.finding.span.file in texts else None
        if finding is None:
            continue
        # Ignore comments are read from the text that parsed.
        analysed = Shifts(texts, snapshot.workspace.overlays).finding(finding) or finding
        if reportable([analysed], snapshot.workspace, configuration):
            yield run._replace(finding=finding)


def _backwards(snapshot: ProjectSnapshot, paths: Sequence[str]) -> dict[str, list[BackwardStatus]]:
    analysed, texts = snapshot.workspace.overlays, _texts((), snapshot)
    older = {root: Shifts({**analysed, **old}, texts) for root, old in snapshot.older_texts.items()}
    return backwards_for(paths, snapshot.analyses, Shifts(analysed, texts), older)


def _confirmed(shown: ShownFinding, run: RunFinding) -> ShownFinding:
    severity = "error" if run.finding.severity == "error" else shown.finding.severity
    return shown._replace(finding=shown.finding._replace(severity=severity), run=run)


def _texts(paths: Iterable[str], snapshot: ProjectSnapshot) -> dict[str, Content]:
    texts = {path: document.content for path, document in snapshot.documents.items()}
    for path in set(paths) - texts.keys():
        with suppress(SourceError):
            texts[path] = snapshot.workspace.load(path).content
    return texts


def _ids_by_line(previous: View, texts: Mapping[str, Content]) -> dict[object, str]:
    shifts = Shifts(previous.texts, texts)
    return {
        line_of(shown.finding._replace(span=span)): shown.id
        for shown in previous.findings
        if shown.roots and (span := shifts.span(shown.finding.span))
    }


def _notes(
    snapshot: ProjectSnapshot, paths: Sequence[str], shifts: Shifts
) -> dict[str, list[Note]]:
    fresh = [analysis for path, analysis in snapshot.analyses.items() if path not in snapshot.stale]
    blamed = [finding.span for analysis in fresh for finding in analysis.findings]
    blamed += [run.finding.span for run in snapshot.runs]
    best: dict[str, dict[tuple[str, Span], Note]] = {path: {} for path in paths}
    # A script that runs a model knows more than the model's own file: where the backward is.
    for analysis in sorted(fresh, key=lambda analysis: analysis.path):
        for note in analysis.notes:
            if (of_file := best.get(note.span.file)) is not None:
                current = of_file.setdefault((note.kind, note.span), note)
                if note.until and not current.until:
                    of_file[note.kind, note.span] = note
    return {
        path: [
            note._replace(span=span, until=note.until and shifts.span(note.until))
            for note in of_file.values()
            # An ignored finding does not make its write safe.
            if note.kind != "safe-write" or not any(overlap(note.span, b) for b in blamed)
            if not shifts.touches(note.span) and (span := shifts.span(note.span))
        ]
        for path, of_file in best.items()
    }
