"""One connection: follows the client's documents, settings and folders."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Iterable
from contextlib import suppress

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from gradguard.lsp.client import read_client_features
from gradguard.lsp.diagnostics import Publisher
from gradguard.lsp.documents import OpenDocuments
from gradguard.lsp.listing import CODE_SUFFIXES, holds_code
from gradguard.lsp.locations import Locator
from gradguard.lsp.options import read_options
from gradguard.lsp.project import Project
from gradguard.lsp.scheduler import Scheduler
from gradguard.lsp.status import Status
from gradguard.lsp.uris import path_of
from gradguard.lsp.view import View

_MOST_WAIT_SECONDS = 1.0
_SECTION = "gradguard"
_SETTINGS_FILES = ("pyproject.toml", ".gitignore")
_WATCHERS = [
    *(types.FileSystemWatcher(f"**/*{suffix}") for suffix in CODE_SUFFIXES),
    *(types.FileSystemWatcher(f"**/{name}") for name in _SETTINGS_FILES),
    # A folder comes, goes or is renamed with no event for the files in it.
    types.FileSystemWatcher("**/*", types.WatchKind.Create | types.WatchKind.Delete),
]

_log = logging.getLogger(__name__)


class EditorSession:
    def __init__(self, server: LanguageServer, params: types.InitializeParams) -> None:
        self.server = server
        self.client = read_client_features(params)
        self._encoding = server.workspace.position_encoding or types.PositionEncodingKind.Utf16
        given = params.initialization_options
        self._initial_settings = given.get("settings") if isinstance(given, dict) else None
        folders = [folder.uri for folder in params.workspace_folders or ()]
        roots = _paths(folders or [server.workspace.root_uri or ""])
        self._documents = OpenDocuments(self._encoding)
        self.project = Project(self._documents, roots, read_options(self._initial_settings))
        self._publisher = Publisher(server, self.client)
        self._status = Status(server, self.client.wants_status)
        self._locator = Locator(View(), self._encoding)
        # A pull has one answer, which waits for the full view.
        show_early = None if self.client.pulls else self._show_early
        self.scheduler = Scheduler(self.project, self._show, show_early, self._status.set_busy)

    async def locator(self) -> Locator:
        """The view of the latest text, with the means to name its places."""
        await self.scheduler.current_view()
        return self._locator

    async def locator_for(self, uri: str) -> Locator:
        """Like `locator`, but a slow analysis of another file holds up no answer about this one."""
        with suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(self.locator(), _MOST_WAIT_SECONDS)
        path = self._locator.span(uri, types.Position(0, 0)).file
        shown = self._locator.view.documents.get(path)
        is_unchanged = shown and shown == self._documents.by_path.get(path)
        return self._locator if is_unchanged else await self.locator()

    async def initialized(self, _: types.InitializedParams) -> None:
        if self.client.watches_files:
            options = types.DidChangeWatchedFilesRegistrationOptions(_WATCHERS)
            watch = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            self.server.client_register_capability(types.RegistrationParams([watch]))
        await self.did_change_configuration(types.DidChangeConfigurationParams(None))

    async def pull_diagnostics(
        self, params: types.DocumentDiagnosticParams
    ) -> types.RelatedFullDocumentDiagnosticReport:
        self._publisher.expect_pull(params.text_document.uri)
        await self.scheduler.current_view()
        items = self._publisher.pull(params.text_document.uri)
        return types.RelatedFullDocumentDiagnosticReport(items=items)

    def did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        self._opened(self._documents.open(params.text_document, self._untitled_folder()))

    def did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if path := self._documents.change(params):
            self.scheduler.edited(path)

    def did_save(self, params: types.DidSaveTextDocumentParams) -> None:
        self._saved(params.text_document.uri)

    def did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        if path := self._documents.close(params.text_document.uri):
            self.scheduler.closed(path)

    def did_open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._opened(self._documents.open_notebook(params, self._untitled_folder()))

    def did_change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        if path := self._documents.change_notebook(params):
            self.scheduler.edited(path)

    def did_save_notebook(self, params: types.DidSaveNotebookDocumentParams) -> None:
        self._saved(params.notebook_document.uri)

    def did_close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        if path := self._documents.close(params.notebook_document.uri):
            self.scheduler.closed(path)

    def did_change_watched_files(self, params: types.DidChangeWatchedFilesParams) -> None:
        if [event for event in params.changes if self._on_disk(event)]:
            self.scheduler.changed(importers=True)

    def did_change_workspace_folders(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        added = _paths(folder.uri for folder in params.event.added)
        removed = _paths(folder.uri for folder in params.event.removed)
        kept = [root for root in self.project.workspace.roots if root not in removed + added]
        self.project.set_roots(kept + added)
        self.scheduler.forget_listing()
        self.scheduler.changed(importers=True)

    async def did_change_configuration(self, params: types.DidChangeConfigurationParams) -> None:
        section = params.settings.get(_SECTION) if isinstance(params.settings, dict) else None
        if section is None and self.client.has_configuration:
            section = await self._ask_for_settings()
        if section is None:
            return
        options = read_options(section or self._initial_settings)
        previous, self.project.options = self.project.options, options
        if options.check_on == "type":
            self.scheduler.take_unsaved()
        if options != previous or options.settings_errors:
            self.scheduler.changed()
        if options.inlay_hints != previous.inlay_hints:
            self._refresh_hints()
        if options.code_lens != previous.code_lens:
            self._refresh_lenses()

    async def _ask_for_settings(self) -> object:
        params = types.ConfigurationParams([types.ConfigurationItem(section=_SECTION)])
        try:
            answer = await self.server.workspace_configuration_async(params)
        except JsonRpcException as error:
            _log.warning("The editor did not give its settings: %s", error)
            return None
        return answer[0] if answer else None

    def _on_disk(self, event: types.FileEvent) -> bool:
        """Whether the event matters; a training run deletes checkpoints all the time."""
        path = path_of(event.uri)
        if path is None:
            return False
        is_code = path.lower().endswith(CODE_SUFFIXES)
        if os.path.basename(path) in _SETTINGS_FILES:
            self.scheduler.forget_listing()
        elif event.type == types.FileChangeType.Deleted:
            if not is_code and not self.project.files_within(path):
                return False
            self.project.delete_on_disk(path)
            self.scheduler.forget_listing()
        elif event.type == types.FileChangeType.Created:
            if not is_code and not holds_code(path):
                return False
            self.project.create_on_disk(path)
            self.scheduler.forget_listing()
        elif not is_code:
            return False
        else:
            self.project.change_on_disk(path)
            self.scheduler.take_unsaved([path])
        return True

    def _opened(self, path: str) -> None:
        for buffer in self._documents.by_path[path].buffers:
            self._publisher.expect_push(buffer.uri)
        if not self.client.watches_files:
            self.scheduler.forget_listing()
        self.scheduler.opened(path)

    def _saved(self, uri: str) -> None:
        if not self.client.watches_files:
            self.scheduler.forget_listing()
        if (path := self._documents.path(uri)) in self._documents.by_path:
            self.scheduler.saved(path)

    def _untitled_folder(self) -> str:
        return next(iter(self.project.workspace.roots), os.path.abspath(os.sep))

    def _show(self, view: View) -> None:
        previous, self._locator = self._locator.view, Locator(view, self._encoding)
        self._publisher.publish(self._locator, self.project.options)
        self._status.set_view(view)
        if self.project.options.inlay_hints and view.notes != previous.notes:
            self._refresh_hints()
        if self.project.options.code_lens and _lenses_differ(view, previous):
            self._refresh_lenses()

    def _show_early(self, view: View) -> None:
        self._publisher.publish(Locator(view, self._encoding), self.project.options)

    def _refresh_lenses(self) -> None:
        if self.client.refreshes_lenses:
            self.server.workspace_code_lens_refresh(None)

    def _refresh_hints(self) -> None:
        if self.client.refreshes_hints:
            self.server.workspace_inlay_hint_refresh(None)


def _lenses_differ(view: View, previous: View) -> bool:
    """The run that a lost backward offers depends on which scripts import its file."""
    lost = {b.span.file for each in view.backwards.values() for b in each if b.status == "lost"}
    return view.backwards != previous.backwards or view.importers(lost) != previous.importers(lost)


def _paths(uris: Iterable[str]) -> list[str]:
    return [path for uri in uris if (path := path_of(uri))]
