"""What a slow file shows at once after an edit, from an analysis that reads no other file.

Such findings only add to the diagnostics of the last full view. No request is answered from them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gradguard.analysis import Analysis, merge
from gradguard.checking.filtering import reportable
from gradguard.findings import Finding, Span
from gradguard.lsp.shifting import Shifts
from gradguard.lsp.view import ProjectSnapshot, ShownFinding, View, line_of
from gradguard.source.files import Content

WORTH_SECONDS = 0.3  # CPU time of a full analysis, from which its file is first analysed alone


class LocalResult(NamedTuple):
    """Of one file, analysed alone. All places lie in `text`."""

    text: Content
    found: tuple[Finding, ...]
    new: tuple[Finding, ...]  # those to show early
    refuted: tuple[Finding, ...]  # found in an earlier text, and not by its full analysis
    is_judged: bool = False  # a full view of this text has been shown


class EarlyResults:
    """Which open files are analysed alone first, and what that last gave."""

    def __init__(self) -> None:
        self.by_path: dict[str, LocalResult] = {}
        self._slow: set[str] = set()

    def record_full(self, path: str, analysis: Analysis, seconds: float) -> None:
        is_slow = seconds >= WORTH_SECONDS and bool(analysis.dependencies - {path})
        (self._slow.add if is_slow else self._slow.discard)(path)

    def next_edited(self, texts: Mapping[str, Content]) -> str | None:
        known = self._slow & self.by_path.keys()
        return min((path for path in known if self.by_path[path].text != texts[path]), default=None)

    def next_unknown(self) -> str | None:
        """A slow file must be analysed alone before any edit, to learn its false alarms."""
        return min(self._slow - self.by_path.keys(), default=None)

    def judge(self, texts: Mapping[str, Content]) -> None:
        """A full view of these texts is shown."""
        self.by_path = {
            path: result._replace(new=(), is_judged=True)
            for path, result in self.by_path.items()
            if result.text == texts[path]
        }

    def forget(self, path: str) -> None:
        self._slow.discard(path)
        self.by_path.pop(path, None)


def local_result(
    alone: Analysis, last: LocalResult | None, snapshot: ProjectSnapshot, full: View
) -> LocalResult:
    texts = snapshot.workspace.overlays
    refuted = _refuted(alone.path, last, full, texts) if last else {}
    called = frozenset(_called_elsewhere(alone.path, snapshot, texts))
    findings = merge([alone._replace(called=called)])
    new = [found._replace(fixes=()) for found in findings if line_of(found) not in refuted]
    wanted = reportable(new, snapshot.workspace, snapshot.configuration)
    return LocalResult(texts[alone.path], alone.findings, tuple(wanted), tuple(refuted.values()))


def early_view(results: Mapping[str, LocalResult], snapshot: ProjectSnapshot, full: View) -> View:
    """Only what diagnostics are made of. The same files must be open as in `full`."""
    texts = {**full.texts, **{path: doc.content for path, doc in snapshot.documents.items()}}
    findings = list(_moved(full, texts))
    taken = {line_of(shown.finding) for shown in findings}
    shifts = Shifts({path: result.text for path, result in results.items()}, texts)
    findings += [
        ShownFinding("early", moved, (path,))
        for path, result in results.items()
        for finding in result.new
        if (moved := shifts.finding(finding)) and line_of(moved) not in taken
    ]
    return View(
        documents=snapshot.documents,
        texts=texts,
        findings=findings,
        unread={path: snapshot.unread.get(path, ()) for path in full.unread},
        skipped=full.skipped,
        pyproject_errors=full.pyproject_errors,
    )


def _refuted(
    path: str, last: LocalResult, full: View, texts: Mapping[str, Content]
) -> dict[object, Finding]:
    """By line, in `texts`."""
    shifts = Shifts({path: last.text}, texts)
    doubted = [
        finding._replace(span=span)
        for finding in (*last.refuted, *(last.found if last.is_judged else ()))
        if (span := shifts.span(finding.span))
    ]
    upheld = {line_of(shown.finding) for shown in _moved(full, texts)} if doubted else set()
    return {line_of(finding): finding for finding in doubted if line_of(finding) not in upheld}


def _called_elsewhere(
    path: str, snapshot: ProjectSnapshot, texts: Mapping[str, Content]
) -> Iterator[tuple[str, int]]:
    """The functions that other files run. In the full view too, that rules out a made-up caller."""
    for other in snapshot.analyses.values():
        if other.path != path and path in other.dependencies:
            shifts = Shifts(snapshot.older_texts.get(other.path, {}), texts)
            for file, line in other.called.union(*(root.guessed_callers for root in other.roots)):
                if file == path and (span := shifts.span(Span(file, line, 1, line, 1))):
                    yield file, span.line


def _moved(view: View, texts: Mapping[str, Content]) -> Iterator[ShownFinding]:
    shifts = Shifts(view.texts, texts)
    for shown in view.findings:
        if finding := shifts.finding(shown.finding):
            yield shown._replace(finding=finding)
