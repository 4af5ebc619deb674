"""`gradguard server`: which message goes to which function."""

from __future__ import annotations

import gc
import inspect
import logging
import sys
from collections.abc import Callable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gradguard import __version__
from gradguard.lsp import actions, explain, gradient_map, hover, lenses, requests, workspace_check
from gradguard.lsp.protocol import ServerProtocol
from gradguard.lsp.session import EditorSession
from gradguard.lsp.status import ClientLog

Handler = Callable[[EditorSession, Any], object]

_HANDLERS: dict[str, Handler] = {
    types.INITIALIZED: EditorSession.initialized,
    types.TEXT_DOCUMENT_DID_OPEN: EditorSession.did_open,
    types.TEXT_DOCUMENT_DID_CHANGE: EditorSession.did_change,
    types.TEXT_DOCUMENT_DID_SAVE: EditorSession.did_save,
    types.TEXT_DOCUMENT_DID_CLOSE: EditorSession.did_close,
    types.NOTEBOOK_DOCUMENT_DID_OPEN: EditorSession.did_open_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE: EditorSession.did_change_notebook,
    types.NOTEBOOK_DOCUMENT_DID_SAVE: EditorSession.did_save_notebook,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE: EditorSession.did_close_notebook,
    types.WORKSPACE_DID_CHANGE_CONFIGURATION: EditorSession.did_change_configuration,
    types.WORKSPACE_DID_CHANGE_WATCHED_FILES: EditorSession.did_change_watched_files,
    types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: EditorSession.did_change_workspace_folders,
    types.TEXT_DOCUMENT_DIAGNOSTIC: EditorSession.pull_diagnostics,
    types.TEXT_DOCUMENT_HOVER: hover.hover,
    types.TEXT_DOCUMENT_INLAY_HINT: hover.inlay_hints,
    types.TEXT_DOCUMENT_CODE_LENS: lenses.code_lenses,
    types.TEXT_DOCUMENT_CODE_ACTION: actions.code_actions,
    types.CODE_ACTION_RESOLVE: actions.resolve,
    types.WORKSPACE_EXECUTE_COMMAND: workspace_check.execute_command,
    "gradguard/explain": explain.explain,
    "gradguard/fixAll": actions.fix_all,
    "gradguard/map": gradient_map.gradient_map,
    "gradguard/rules": requests.rules,
    "gradguard/rulePage": requests.rule_page,
    "gradguard/timeline": requests.timeline,
    "gradguard/runFindings": requests.run_findings,
    "gradguard/runWrite": requests.run_write,
    "gradguard/clearRunFindings": requests.clear_run_findings,
}
_OPTIONS = {
    types.TEXT_DOCUMENT_CODE_ACTION: types.CodeActionOptions(
        code_action_kinds=[actions.QUICK_FIX, actions.FIX_ALL], resolve_provider=True
    ),
    types.TEXT_DOCUMENT_CODE_LENS: types.CodeLensOptions(resolve_provider=False),
    types.TEXT_DOCUMENT_DIAGNOSTIC: types.DiagnosticOptions(
        identifier="gradguard", inter_file_dependencies=True, workspace_diagnostics=False
    ),
}
# Every cell, not only Python's: messages name cells by the numbers that the editor shows.
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    notebook_selector=[
        types.NotebookDocumentFilterWithCells(
            cells=[types.NotebookCellLanguage("python"), types.NotebookCellLanguage("*")]
        )
    ],
    save=True,
)


def main() -> int:
    """Serves on standard input and output until the client says `exit` or goes away."""
    server = Server()
    stdout, sys.stdout = sys.stdout, sys.stderr  # a stray print would break the protocol
    sys.setswitchinterval(0.001)  # an answer changes threads several times
    logging.getLogger("gradguard").addHandler(ClientLog(server))
    logging.getLogger("pygls").setLevel(logging.ERROR)  # it warns of every late cancellation
    gc.freeze()  # lsprotocol's many classes would slow down every collection
    server.start_io(sys.stdin.buffer, stdout.buffer)
    return 0 if server.was_shut_down else 1


class Server(LanguageServer):
    session: EditorSession
    was_shut_down = False

    def __init__(self) -> None:
        super().__init__(
            "gradguard",
            __version__,
            text_document_sync_kind=types.TextDocumentSyncKind.Full,
            notebook_document_sync=_NOTEBOOKS,
            protocol_cls=ServerProtocol,
        )
        assert isinstance(self.protocol, ServerProtocol)
        self.protocol.amend_capabilities = self._amend
        self.feature(types.INITIALIZE)(lambda params: self._initialize(params))
        self.feature(types.SHUTDOWN)(lambda _: self._shut_down())
        for method, handler in _HANDLERS.items():
            self.feature(method, _OPTIONS.get(method))(self._with_session(handler))

    def _amend(self, capabilities: types.ServerCapabilities) -> None:
        commands = [workspace_check.CHECK_WORKSPACE]
        capabilities.execute_command_provider = types.ExecuteCommandOptions(commands, True)
        if not self.session.client.pulls:
            capabilities.diagnostic_provider = None

    def _initialize(self, params: types.InitializeParams) -> None:
        self.session = EditorSession(self, params)

    def _shut_down(self) -> None:
        self.was_shut_down = True
        self.session.scheduler.stop()

    def _with_session(self, handler: Handler) -> Callable[[Any], object]:
        """pygls tells coroutines from plain handlers by their definition."""

        def call(params: Any) -> Any:
            return handler(self.session, params)

        async def call_async(params: Any) -> object:
            return await call(params)

        return call_async if inspect.iscoroutinefunction(handler) else call
