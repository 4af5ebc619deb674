"""Decides what the worker does next, and when the result is shown.

Open files come first and are shown together. Their importers and a workspace check follow, one
file at a time. Any change stops the step in progress, so no result outlives its text.
An edited file that is slow is first analysed alone: see `early`.
"""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import TypeVar

from gradguard.analysis import Analysis, Cancelled, analyse
from gradguard.findings import Skipped
from gradguard.lsp.buffers import AcceptedText, Unread, accept
from gradguard.lsp.early import EarlyResults, LocalResult, early_view, local_result
from gradguard.lsp.importers import ImporterSearch
from gradguard.lsp.listing import Listing
from gradguard.lsp.project import Project
from gradguard.lsp.view import ProjectSnapshot, View, build_view
from gradguard.lsp.worker import IsCancelled, Worker

T = TypeVar("T")

DEBOUNCE_SECONDS = 0.1
_OPENING_SECONDS = 0.3  # how long a newly opened file waits to hear from its importers
_BACKGROUND_SECONDS = 0.4  # between views while background work goes on
_ANALYSER = "gradguard.analysis.runner"  # `analyse` imports it on first use

_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self,
        project: Project,
        show: Callable[[View], None],
        show_early: Callable[[View], None] | None,
        set_busy: Callable[[bool], None],
    ) -> None:
        self.view = View()
        self.worker = Worker()
        self._project = project
        self._show = show
        self._show_early = show_early
        self._set_busy = set_busy
        self._early = EarlyResults()
        self._search = ImporterSearch()
        self._listing = Listing()
        self._wants_new_files = False
        self._wants_importers = False
        self._edited: dict[str, None] = {}
        self._unsaved: set[str] = set()  # edits that wait, when checking on save
        self._start_at = 0.0
        self._show_at: float | None = None  # None while the view is complete
        self._stop = threading.Event()
        self._has_work = asyncio.Event()
        self._is_current = asyncio.Event()
        self._is_current.set()
        self._shown = asyncio.Condition()
        self._task = asyncio.ensure_future(self._run())

    def opened(self, path: str) -> None:
        self._edited[path] = None
        self.changed(importers=True)
        self._show_at = time.monotonic() + _OPENING_SECONDS
        asyncio.get_running_loop().call_later(_OPENING_SECONDS, self._end_opening)

    def edited(self, path: str) -> None:
        if self._project.options.check_on == "save":
            self._unsaved.add(path)
        else:
            self._edited[path] = None
        self._start_at = time.monotonic() + DEBOUNCE_SECONDS
        self.changed()

    def take_unsaved(self, paths: Iterable[str] | None = None) -> None:
        """Analyse edits that were waiting for a save; all of them, by default."""
        if taken := self._unsaved.intersection(self._unsaved if paths is None else paths):
            self._unsaved -= taken
            self._edited.update(dict.fromkeys(taken))
            self.changed()

    def saved(self, path: str) -> None:
        self._unsaved.discard(path)
        self._edited[path] = None
        self._project.change_on_disk(path)
        self.changed(importers=True)

    def closed(self, path: str) -> None:
        self._edited.pop(path, None)
        self._unsaved.discard(path)
        self._early.forget(path)
        self._project.close(path)
        self.changed(importers=True)

    def changed(self, *, importers: bool = False) -> None:
        """Call after any change to the project."""
        self._wants_importers |= importers
        self._show_at = 0.0
        self._is_current.clear()
        self._stop.set()
        self._has_work.set()

    def forget_listing(self) -> None:
        """Files may have come or gone."""
        self._listing, self._wants_new_files = Listing(), bool(self._project.checked_roots)

    def check(self, paths: Iterable[str]) -> None:
        """In the background, ahead of earlier requests."""
        for path in reversed(list(paths)):
            self._project.to_check.pop(path, None)
            self._project.to_check[path] = None
        self._has_work.set()

    async def current_view(self) -> View:
        """Waits for the open files' latest edits, and for nothing in the background."""
        while not self._is_current.is_set():
            await self._is_current.wait()
        return self.view

    async def next_view(self) -> View:
        async with self._shown:
            await self._shown.wait()
        return self.view

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            await self._has_work.wait()
            self._set_busy(True)
            while self._has_work.is_set():
                while (delay := self._start_at - time.monotonic()) > 0:
                    await asyncio.sleep(delay)
                self._stop = threading.Event()
                # An analysis keeps nearly all that it makes until it ends. Collecting it takes a
                # third as long again, so that waits until the result is shown.
                gc.disable()
                try:
                    await self._step()
                except Cancelled:
                    continue
                except Exception:  # no request may wait for ever; the next change tries again
                    _log.exception("Internal error")
                    self._is_current.set()
                    self._has_work.clear()
                finally:
                    if self._stop.is_set() or not self._is_about_to_show():
                        gc.enable()
            self._set_busy(False)

    async def _step(self) -> None:
        project = self._project
        if self._edited:
            await self._accept(next(iter(self._edited)))
        elif path := self._next_early():
            await self._analyse_early(path)
        elif path := project.next_urgent():
            await self._analyse(path, in_background=False)
        elif self._show_at is not None and self._show_at <= time.monotonic():
            await self._build_view()
        elif self._is_current.is_set() and (path := self._early.next_unknown()):
            await self._learn_false_alarms(path)
        elif self._wants_importers:
            await self._find_importers()
        elif self._wants_new_files:
            await self._check_new_files()
        elif path := project.next_in_background():
            await self._analyse(path, in_background=True)
        elif self._show_at is not None:
            await self._build_view()
        else:
            self._has_work.clear()

    async def _accept(self, path: str) -> None:
        project = self._project
        document, workspace = project.documents.by_path[path], project.workspace.fork()
        last_parsed = project.last_parsed.get(path, {})
        accepted = await self._work(
            lambda _: accept(document, last_parsed, workspace),
            lambda why: AcceptedText(workspace.fork({path: ""}), {}, (Unread(why),)),
        )
        del self._edited[path]
        project.accept(path, accepted)

    async def _analyse(self, path: str, in_background: bool) -> None:
        workspace, notes = self._project.workspace.fork(), self._project.wants_notes(path)
        if notes and _ANALYSER not in sys.modules:  # or its import makes the first file look slow
            await self._work(lambda _: import_module(_ANALYSER), lambda _: None, in_background)
        started = time.process_time()
        analysis = await self._work(
            lambda cancelled: analyse(path, workspace, notes=notes, cancelled=cancelled),
            lambda why: Analysis(path, skipped=(Skipped(path, why, crashed=True),)),
            in_background,
        )
        seconds = time.process_time() - started
        self._project.record(path, analysis, seconds)
        if self._show_early and path in self._project.documents.by_path:
            self._early.record_full(path, analysis, seconds)
        self._show_soon()

    def _next_early(self) -> str | None:
        """None after a file was opened or closed, since the last view is then no base."""
        project = self._project
        if (
            self._is_current.is_set()
            or self.view.documents.keys() != project.documents.by_path.keys()
        ):
            return None
        return self._early.next_edited(project.workspace.overlays)

    async def _analyse_early(self, path: str) -> None:
        snapshot, full, results = self._project.snapshot(), self.view, dict(self._early.by_path)

        def work(cancelled: IsCancelled) -> View:
            results[path] = _analyse_alone(path, results[path], snapshot, full, cancelled)
            return early_view(results, snapshot, full)

        view = await self._work(work, lambda _: None)
        if view is None:
            self._early.forget(path)
        elif self._show_early:
            self._early.by_path[path] = results[path]
            self._show_early(view)

    async def _learn_false_alarms(self, path: str) -> None:
        work = partial(_analyse_alone, path, None, self._project.snapshot(), self.view)
        if result := await self._work(work, lambda _: None, in_background=True):
            self._early.by_path[path] = result
            self._early.judge(self._project.workspace.overlays)
        else:
            self._early.forget(path)

    async def _find_importers(self) -> None:
        targets, workspace = list(self._project.documents.by_path), self._project.workspace.fork()
        list_files = self._lister()

        def find(cancelled: IsCancelled) -> dict[str, bool]:
            return self._search.find(targets, list_files(cancelled), workspace, cancelled)

        importers = await self._work(find, lambda _: {}, in_background=True) if targets else {}
        self._wants_importers = False
        self._project.set_importers(importers)
        self._show_soon()

    async def _check_new_files(self) -> None:
        """And those that import them: a renamed module may be what they were missing."""
        listed = await self._work(self._lister(), lambda _: [], in_background=True)
        new, workspace = self._project.unchecked(listed), self._project.workspace.fork()

        def find(cancelled: IsCancelled) -> dict[str, bool]:
            return self._search.find(new, listed, workspace, cancelled) if new else {}

        importers = await self._work(find, lambda _: {}, in_background=True)
        self._wants_new_files = False
        self.check([*new, *importers])

    def _lister(self) -> Callable[[IsCancelled], list[str]]:
        project = self._project
        return partial(self._listing.files, project.workspace.roots, project.configuration())

    async def _build_view(self) -> None:
        snapshot, previous = self._project.snapshot(), self.view
        self.view = await self._work(
            lambda _: build_view(snapshot, previous),
            lambda why: View(snapshot.documents, settings_errors=[why]),
        )
        self._early.judge(snapshot.workspace.overlays)
        self._show_at = None
        self._is_current.set()
        self._show(self.view)
        async with self._shown:
            self._shown.notify_all()

    async def _work(
        self,
        work: Callable[[IsCancelled], T],
        fallback: Callable[[str], T],
        in_background: bool = False,
    ) -> T:
        """An error of ours costs this step alone."""
        try:
            return await self.worker.run(work, self._stop, in_background=in_background)
        except Cancelled:
            raise
        except Exception as error:
            _log.exception("Internal error")
            if self._stop.is_set():
                raise Cancelled from None
            return fallback(f"internal error: {type(error).__name__}: {error}")

    def _is_about_to_show(self) -> bool:
        return self._show_at == 0.0 and self._has_work.is_set() and not self._project.next_urgent()

    def _show_soon(self) -> None:
        if self._show_at is None:
            self._show_at = time.monotonic() + _BACKGROUND_SECONDS

    def _end_opening(self) -> None:
        if not self._is_current.is_set():
            self._show_at = 0.0
            self.worker.stop_background_work()


def _analyse_alone(
    path: str,
    last: LocalResult | None,
    snapshot: ProjectSnapshot,
    full: View,
    cancelled: IsCancelled,
) -> LocalResult:
    alone = analyse(path, snapshot.workspace.without_imports(), notes=False, cancelled=cancelled)
    return local_result(alone, last, snapshot, full)
