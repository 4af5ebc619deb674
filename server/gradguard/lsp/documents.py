"""The files and notebooks that are open in the editor."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from lsprotocol import types

from gradguard.lsp import columns
from gradguard.lsp.uris import name_in, path_of
from gradguard.source.files import Cell, Content


class Buffer(NamedTuple):
    """A text with a URI of its own: a file, or one cell."""

    uri: str
    version: int
    text: str
    is_python: bool = True


class OpenDocument(NamedTuple):
    """Immutable, so that the worker thread can hold on to it."""

    uri: str
    path: str  # invented, for an untitled buffer
    buffers: tuple[Buffer, ...]  # one for a file; every cell of a notebook, Markdown too
    is_notebook: bool = False

    @property
    def content(self) -> Content:
        if not self.is_notebook:
            return self.buffers[0].text
        return tuple(Cell(cell or 0, buffer.text) for cell, buffer in self.code())

    def code(self) -> Iterator[tuple[int | None, Buffer]]:
        """The buffers that hold Python, each with the cell number that spans give it."""
        for number, buffer in enumerate(self.buffers, 1):
            if buffer.is_python:
                yield (number if self.is_notebook else None), buffer

    def buffer(self, cell: int | None) -> Buffer | None:
        return next((buffer for number, buffer in self.code() if number == cell), None)


class OpenDocuments:
    """Follows the client's notifications. Each method gives the path of what it changed."""

    def __init__(self, encoding: columns.Encoding) -> None:
        self.by_path: dict[str, OpenDocument] = {}
        self._encoding = encoding
        self._paths: dict[str, str] = {}  # by URI

    def open(self, item: types.TextDocumentItem, folder: str) -> str:
        """An untitled buffer finds its imports and settings as if it lay in `folder`."""
        buffer = Buffer(item.uri, item.version, item.text)
        return self._put(OpenDocument(item.uri, self._path_for(item.uri, folder), (buffer,)))

    def change(self, params: types.DidChangeTextDocumentParams) -> str | None:
        document = self._get(params.text_document.uri)
        if document is None or document.is_notebook:
            return None
        buffer = self._changed(document.buffers[0], params.text_document, params.content_changes)
        return self._put(document._replace(buffers=(buffer,)))

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams, folder: str) -> str:
        notebook = params.notebook_document
        texts = {item.uri: _cell_buffer(item) for item in params.cell_text_documents}
        path = self._path_for(notebook.uri, folder)
        return self._put(
            OpenDocument(notebook.uri, path, _cell_buffers(notebook.cells, texts), True)
        )

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> str | None:
        document, cells = self._get(params.notebook_document.uri), params.change.cells
        if document is None or cells is None or not (cells.structure or cells.text_content):
            return None  # running a cell changes its metadata alone
        buffers = list(document.buffers)
        if cells.structure:
            array = cells.structure.array
            texts = {buffer.uri: buffer for buffer in buffers}  # a moved cell is not opened again
            texts |= {item.uri: _cell_buffer(item) for item in cells.structure.did_open or ()}
            removed = slice(array.start, array.start + array.delete_count)
            buffers[removed] = _cell_buffers(array.cells or (), texts)
        for edit in cells.text_content or ():
            for index, buffer in enumerate(buffers):
                if buffer.uri == edit.document.uri:
                    buffers[index] = self._changed(buffer, edit.document, edit.changes)
        return self._put(document._replace(buffers=tuple(buffers)))

    def close(self, uri: str) -> str | None:
        if document := self._get(uri):
            del self._paths[uri], self.by_path[document.path]
        return document.path if document else None

    def path(self, uri: str) -> str | None:
        return self._paths.get(uri) or path_of(uri)

    def _get(self, uri: str) -> OpenDocument | None:
        return self.by_path.get(self._paths.get(uri, ""))

    def _put(self, document: OpenDocument) -> str:
        self._paths[document.uri] = document.path
        self.by_path[document.path] = document
        return document.path

    def _path_for(self, uri: str, folder: str) -> str:
        if path := self.path(uri):
            return path
        # In brackets, so that no import and no real file can be mistaken for it.
        names = (f"<{name_in(uri)}{f' {number}' if number > 1 else ''}>" for number in count(1))
        paths = (os.path.join(folder, name) for name in names)
        return next(path for path in paths if path not in self.by_path)

    def _changed(
        self,
        buffer: Buffer,
        identifier: types.VersionedTextDocumentIdentifier,
        changes: Iterable[types.TextDocumentContentChangeEvent],
    ) -> Buffer:
        text = buffer.text
        for change in changes:
            text = columns.changed(text, change, self._encoding)
        return buffer._replace(version=identifier.version, text=text)


def _cell_buffer(item: types.TextDocumentItem) -> Buffer:
    return Buffer(item.uri, item.version, item.text, is_python=item.language_id == "python")


def _cell_buffers(
    cells: Iterable[types.NotebookCell], texts: dict[str, Buffer]
) -> tuple[Buffer, ...]:
    """A cell whose text the client keeps to itself still counts in the numbering."""
    return tuple(
        texts[cell.document]
        if cell.document in texts and cell.kind == types.NotebookCellKind.Code
        else Buffer(cell.document, 0, "", is_python=False)
        for cell in cells
    )
