"""Tells the user what is going on: the status bar, messages and the log."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gradguard.gaps import BackwardStatus
from gradguard.lsp.view import View
from gradguard.reports.backwards import summary
from gradguard.reports.places import place_name

STATUS = "gradguard/status"

_log = logging.getLogger(__name__)


class Status:
    def __init__(self, server: LanguageServer, is_wanted: bool) -> None:
        self._server = server
        self._is_wanted = is_wanted
        self._view = View()
        self._is_busy = False
        self._sent: dict[str, object] = {}

    def set_busy(self, is_busy: bool) -> None:
        self._is_busy = is_busy
        self._send()

    def set_view(self, view: View) -> None:
        """With auto save, a setting that is being typed is another mistake at each pause."""
        if view.settings_errors and not (self._view.settings_errors or self._is_wanted):
            show_message(self._server, "; ".join(view.settings_errors), types.MessageType.Error)
        logged = _skip_messages(self._view)
        for message in _skip_messages(view):
            if message not in logged:
                _log.warning("%s", message)
        self._view = view
        self._send()

    def _send(self) -> None:
        view = self._view
        status: dict[str, object] = {
            "state": "busy" if self._is_busy else "error" if view.settings_errors else "idle",
            "findings": len(view.findings),
            "message": "\n".join([*view.settings_errors, *_skip_messages(view)]),
            "backwards": {view.documents[p].uri: _counts(b) for p, b in view.backwards.items()},
        }
        if self._is_wanted and status != self._sent:
            self._sent = status
            self._server.protocol.notify(STATUS, status)


class ClientLog(logging.Handler):
    def __init__(self, server: LanguageServer) -> None:
        super().__init__()
        self._server = server

    def emit(self, record: logging.LogRecord) -> None:
        is_error = record.levelno >= logging.ERROR
        kind = types.MessageType.Error if is_error else types.MessageType.Warning
        self._server.window_log_message(types.LogMessageParams(kind, self.format(record)))


def show_message(server: LanguageServer, text: str, kind: types.MessageType) -> None:
    # VS Code makes a link of `[text](command:...)` in a message, and the text may be the user's.
    text = text.replace("](", "] (")
    server.window_show_message(types.ShowMessageParams(kind, f"gradguard: {text}"))


def _counts(backwards: Sequence[BackwardStatus]) -> dict[str, object]:
    text = summary(backwards, place_name) if backwards else "No backward was found in this file"
    lost = sum(backward.status == "lost" for backward in backwards)
    return {"count": len(backwards), "lost": lost, "summary": text}


def _skip_messages(view: View) -> list[str]:
    messages = [
        f"{os.path.basename(entry.file)} is "
        f"{'analysed only in part' if entry.partial else 'not analysed'}: {entry.reason}"
        for entry in view.skipped
    ]
    messages += [
        unread.describe(os.path.basename(path))
        for path, all_unread in view.unread.items()
        for unread in all_unread
        if unread.cell is None
    ]
    return list(dict.fromkeys(messages))
