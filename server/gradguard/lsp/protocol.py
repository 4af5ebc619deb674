"""pygls, with the few changes that this server needs."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any

import attrs
from lsprotocol import types
from pygls.protocol import LanguageServerProtocol, lsp_method

# pygls would keep its own copy of each document, split its lines at form feeds, and leak a future
# with every edit. For a command, it would drop the progress token.
_REPLACED_HANDLERS = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
    types.NOTEBOOK_DOCUMENT_DID_OPEN,
    types.NOTEBOOK_DOCUMENT_DID_CHANGE,
    types.NOTEBOOK_DOCUMENT_DID_CLOSE,
    types.WORKSPACE_EXECUTE_COMMAND,
)


@attrs.define
class _CustomRequest:
    """Keeps the parameters as plain JSON."""

    id: Any
    method: str
    jsonrpc: str
    params: Any = None


class ServerProtocol(LanguageServerProtocol):
    amend_capabilities: Callable[[types.ServerCapabilities], None]
    _is_initialized = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        for method in _REPLACED_HANDLERS:
            del self.fm.builtin_features[method]

    @lsp_method(types.INITIALIZE)
    def lsp_initialize(
        self, params: types.InitializeParams
    ) -> Generator[Any, Any, types.InitializeResult]:
        result = yield from super().lsp_initialize(params)
        self.amend_capabilities(result.capabilities)
        self._is_initialized = True
        return result

    def handle_message(self, message: Any) -> None:
        """Before `initialize`, the protocol wants requests refused and notifications dropped."""
        if self._is_initialized or getattr(message, "method", "") in (types.INITIALIZE, types.EXIT):
            super().handle_message(message)
        elif hasattr(message, "id") and hasattr(message, "method"):
            code = types.ErrorCodes.ServerNotInitialized
            self._send_response(
                message.id, None, types.ResponseError(code, "send `initialize` first")
            )

    def get_message_type(self, method: str) -> type[Any] | None:
        if method.startswith("gradguard/") and method in self.fm.features:
            return _CustomRequest
        return super().get_message_type(method)
