"""The "Check workspace" command, with progress and cancel."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

from gradguard.checking.discovery import discover
from gradguard.findings import Skipped
from gradguard.lsp.session import EditorSession
from gradguard.lsp.uris import uri_of

CHECK_WORKSPACE = "gradguard.server.checkWorkspace"


async def execute_command(session: EditorSession, params: types.ExecuteCommandParams) -> object:
    if params.command != CHECK_WORKSPACE:
        raise JsonRpcInvalidParams(f"unknown command {params.command!r}")
    token = params.work_done_token
    token = await _new_token(session) if token is None else token
    check = _Check(session)
    with _progress(session, token) as report:
        task = asyncio.ensure_future(check.run(report))
        if token is not None:
            stop = session.server.work_done_progress.tokens[token]
            stop.add_done_callback(lambda _: task.cancel())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
    if not task.cancelled():
        task.result()
    return await check.summary(cancelled=task.cancelled())


async def workspace_files(session: EditorSession) -> list[str | Skipped]:
    """What `gradguard check` would find in the workspace's folders."""
    found = discover(session.project.workspace.roots, session.project.configuration())
    stop = threading.Event()
    try:
        return await asyncio.to_thread(list, takewhile(lambda _: not stop.is_set(), found))
    finally:
        stop.set()


async def check_files(
    session: EditorSession, files: Sequence[str], report: Callable[[int], None] = lambda done: None
) -> None:
    """The next view holds their findings, and from then on they are kept up to date."""
    waiting = session.project.to_check
    session.scheduler.take_unsaved()
    session.scheduler.check(files)
    while left := sum(path in waiting for path in files):
        report(len(files) - left)
        await session.scheduler.next_view()
    session.scheduler.changed()  # the last file may have been finished after that view


class _Check:
    def __init__(self, session: EditorSession) -> None:
        self._session = session
        self._files: list[str] = []
        self._skipped: list[Skipped] = []

    async def run(self, report: Callable[[int, int], None]) -> None:
        project = self._session.project
        found = await workspace_files(self._session)
        self._skipped = [entry for entry in found if isinstance(entry, Skipped)]
        self._files = files = [entry for entry in found if isinstance(entry, str)]
        project.keep_checked(files)
        project.checked_roots.clear()  # a check that is cancelled must not go on by itself
        try:
            await check_files(self._session, files, lambda done: report(done, len(files)))
            project.checked_roots = set(project.workspace.roots)
            self._session.scheduler.forget_listing()  # files may have come meanwhile
        finally:
            self._files = [path for path in files if path not in project.to_check]
            for path in files:
                project.to_check.pop(path, None)
            self._session.scheduler.changed()

    async def summary(self, cancelled: bool) -> dict[str, object]:
        view = await self._session.scheduler.current_view()
        analyses = self._session.project.analyses
        skipped = {s for path in self._files if path in analyses for s in analyses[path].skipped}
        return {
            "files": len(self._files),
            "findings": len(view.findings),
            "skipped": [
                {"uri": uri_of(entry.file), "reason": entry.reason}
                for entry in sorted(skipped.union(self._skipped))
            ],
            "cancelled": cancelled,
        }


async def _new_token(session: EditorSession) -> types.ProgressToken | None:
    if not session.client.shows_progress:
        return None
    token = str(uuid.uuid4())
    try:
        await session.server.work_done_progress.create_async(token)
    except JsonRpcException:
        return None
    return token


@contextmanager
def _progress(
    session: EditorSession, token: types.ProgressToken | None
) -> Iterator[Callable[[int, int], None]]:
    if token is None:
        yield lambda done, total: None
        return
    progress = session.server.work_done_progress

    def report(done: int, total: int) -> None:
        message, percentage = f"{done:,} of {total:,} files", 100 * done // total
        progress.report(token, types.WorkDoneProgressReport(message=message, percentage=percentage))

    title = "gradguard: checking the workspace"
    progress.begin(token, types.WorkDoneProgressBegin(title=title, cancellable=True, percentage=0))
    try:
        yield report
    finally:
        progress.end(token, types.WorkDoneProgressEnd())
        progress.tokens.pop(token, None)  # pygls 2 keeps it
