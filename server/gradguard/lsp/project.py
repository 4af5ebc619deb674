"""Which files matter, what is known of them, and what an edit makes stale."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gradguard.analysis import Analysis
from gradguard.lsp.buffers import AcceptedText, Unread
from gradguard.lsp.documents import OpenDocuments
from gradguard.lsp.options import EditorOptions, LenientConfiguration
from gradguard.lsp.runs import Runs
from gradguard.lsp.shifting import spans_of
from gradguard.lsp.uris import is_within
from gradguard.lsp.view import ProjectSnapshot
from gradguard.settings import Settings
from gradguard.source.files import Content
from gradguard.source.workspace import Workspace

# CPU time of one analysis. A slower file must not hold up the diagnostics of those that it imports.
_SLOW_SECONDS = 1.0


class Project:
    """A file is analysed because it is open, imports an open file, or was asked to be checked."""

    def __init__(
        self, documents: OpenDocuments, roots: Sequence[str], options: EditorOptions
    ) -> None:
        self.documents = documents
        self.options = options
        self.runs = Runs()
        self.workspace = Workspace(roots)  # other threads get forks
        self.analyses: dict[str, Analysis] = {}
        self.last_parsed: dict[str, Mapping[str, str]] = {}  # see `buffers.AcceptedText`
        self.to_check: dict[str, None] = {}  # the last goes first
        self.checked_roots: set[str] = set()  # in these, a new file is checked too
        # For an analysis that waits to be redone: what it read of the files edited since.
        self._older_texts: dict[str, dict[str, Content]] = {}
        self._unread: dict[str, tuple[Unread, ...]] = {}
        self._last_good_settings: dict[str, Settings | None] = {}
        self._importers: dict[str, bool] = {}  # and whether each trains
        self._checked: set[str] = set()
        self._stale: set[str] = set()
        self._blocking: set[str] = set()  # stale, and to be redone before anything is shown
        self._slow: set[str] = set()

    def configuration(self) -> LenientConfiguration:
        """The settings as they are on disk now."""
        return LenientConfiguration(self.options, self._last_good_settings)

    def next_urgent(self) -> str | None:
        """A stale analysis that bears on what an open file shows."""
        opened = self.documents.by_path
        if stale := self._blocking or (self._stale & opened.keys()) - self._slow:
            return min(stale)
        for path in self._stale & self.analyses.keys():
            spans = (span for found in self.analyses[path].findings for span in spans_of(found))
            if any(span.file in opened for span in spans):
                return path
        return None

    def next_in_background(self) -> str | None:
        return (
            min(self._stale & self.documents.by_path.keys(), default=None)
            or min((self._stale & self._importers.keys()) - self._slow, default=None)
            or min(self._stale & self._importers.keys(), default=None)
            or next(reversed(self.to_check), None)
            or next(iter(self._stale), None)
        )

    def wants_notes(self, path: str) -> bool:
        return path in self.documents.by_path or self._importers.get(path, False)

    def snapshot(self) -> ProjectSnapshot:
        return ProjectSnapshot(
            dict(self.documents.by_path),
            self.workspace.fork(),
            dict(self.analyses),
            frozenset(self._stale | self._older_texts.keys()),
            dict(self._older_texts),
            frozenset(self._checked),
            dict(self._unread),
            list(self.runs),
            self.options,
            self.configuration(),
        )

    def record(self, path: str, analysis: Analysis, seconds: float) -> None:
        opened = self.documents.by_path
        notes = tuple(note for note in analysis.notes if note.span.file in opened)
        self._stale.discard(path)
        self._blocking.discard(path)
        self._older_texts.pop(path, None)
        (self._slow.add if seconds > _SLOW_SECONDS else self._slow.discard)(path)
        if path in self.to_check:
            del self.to_check[path]
            self._checked.add(path)
        if self._is_wanted(path):
            self.analyses[path] = analysis._replace(notes=notes)

    def accept(self, path: str, accepted: AcceptedText) -> None:
        """The text of an open document is settled."""
        before = self.workspace.overlays.get(path)
        self.workspace, self.last_parsed[path] = accepted.workspace, accepted.last_parsed
        self._unread[path] = accepted.unread
        if self.workspace.overlays[path] != before:
            self._keep_older_text(path, before)
            self._stale.add(path)
            self._blocking.add(path)
            self._outdate_dependents(path, on_disk=False)

    def close(self, path: str) -> None:
        self._keep_older_text(path, self.workspace.overlays.get(path))
        self.workspace = self.workspace.fork()
        self.workspace.remove_overlay(path)
        self.last_parsed.pop(path, None)
        self._unread.pop(path, None)
        self._stale.add(path)
        self._outdate_dependents(path, on_disk=False)
        self._prune()

    def change_on_disk(self, path: str) -> None:
        self.workspace.invalidate(path)
        if path in self.analyses and path not in self.documents.by_path:
            self._stale.add(path)
        self._outdate_dependents(path, on_disk=True)

    def create_on_disk(self, path: str) -> None:
        """Any import may now mean this file or folder. Saving by renaming comes as this too."""
        self.change_on_disk(path)
        self._stale |= self._importers.keys() | self.documents.by_path.keys()

    def delete_on_disk(self, top: str) -> None:
        """`top` may be a folder."""
        for path in self.files_within(top):
            self.change_on_disk(path)
            self._checked.discard(path)
            self._importers.pop(path, None)
        self._prune()

    def files_within(self, top: str) -> set[str]:
        """Those on which anything that is shown depends, and those that may be in the works."""
        known = {*self.analyses, *self.to_check, *self._stale}.union(
            *(analysis.dependencies for analysis in self.analyses.values()),
            *(run.texts for run in self.runs),
        )
        return {path for path in known if is_within(path, top)}

    def set_roots(self, roots: Sequence[str]) -> None:
        self.workspace = self.workspace.fork()
        self.workspace.set_roots(roots)
        self.checked_roots &= set(roots)
        self.keep_checked(p for p in self._checked if any(is_within(p, root) for root in roots))
        self._stale |= self.analyses.keys()

    def set_importers(self, importers: dict[str, bool]) -> None:
        self._stale |= importers.keys() - self._importers.keys() - self.documents.by_path.keys()
        self._importers = importers
        self._prune()

    def unchecked(self, files: Iterable[str]) -> list[str]:
        """Those that have come into a folder since it was checked as a whole."""
        new = (path for path in files if path not in self._checked and path not in self.to_check)
        return [p for p in new if any(is_within(p, root) for root in self.checked_roots)]

    def keep_checked(self, paths: Iterable[str]) -> None:
        self._checked &= set(paths)
        self._prune()

    def _keep_older_text(self, path: str, text: Content | None) -> None:
        for root, analysis in self.analyses.items():
            if text is not None and path in analysis.dependencies:
                self._older_texts[root] = {path: text, **self._older_texts.get(root, {})}

    def _outdate_dependents(self, path: str, *, on_disk: bool) -> None:
        """Closed files without findings wait for a save, unless they are quick importers."""
        guessed = self.analyses.get(path, Analysis(path)).guessed_callers
        follow_typing = self.documents.by_path.keys() | (self._importers.keys() - self._slow)
        for root, analysis in self.analyses.items():
            if root == path or path not in analysis.dependencies:
                continue
            if not analysis.called.isdisjoint(guessed):  # or a false alarm would show meanwhile
                self._blocking.add(root)
            if on_disk or analysis.findings or root in follow_typing or root in self._blocking:
                self._stale.add(root)

    def _is_wanted(self, path: str) -> bool:
        return path in self.documents.by_path or path in self._importers or path in self._checked

    def _prune(self) -> None:
        self.analyses = {p: analysis for p, analysis in self.analyses.items() if self._is_wanted(p)}
        self._stale = set(filter(self._is_wanted, self._stale))
        self._blocking &= self._stale
        self._slow &= self.analyses.keys()
        self._older_texts = {p: old for p, old in self._older_texts.items() if p in self.analyses}
