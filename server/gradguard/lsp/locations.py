"""Between spans and the client's URIs and ranges, in the texts of one view."""

from __future__ import annotations

from collections.abc import Mapping

from lsprotocol import types

from gradguard.findings import Span
from gradguard.lsp import columns
from gradguard.lsp.uris import path_of, uri_of
from gradguard.lsp.view import View
from gradguard.source.files import Content
from gradguard.source.text import split_lines


class Locator:
    def __init__(self, view: View, encoding: columns.Encoding) -> None:
        self.view = view
        self._encoding = encoding
        self._lines: dict[tuple[str, int | None], list[str]] = {}

    def with_texts(self, texts: Mapping[str, Content]) -> Locator:
        return Locator(self.view._replace(texts={**texts, **self.view.texts}), self._encoding)

    def location(self, span: Span) -> types.Location:
        """A cell of a closed notebook has no URI, so its spans lead to the notebook's top."""
        document = self.view.documents.get(span.file)
        buffer = document.buffer(span.cell) if document else None
        uri = buffer.uri if buffer else document.uri if document else uri_of(span.file)
        if self.is_unreachable(span):
            return types.Location(uri, types.Range(types.Position(0, 0), types.Position(0, 0)))
        start = self._position(span, span.line, span.column)
        end = self._position(span, span.end_line, span.end_column)
        return types.Location(uri, types.Range(start, end))

    def is_unreachable(self, span: Span) -> bool:
        document = self.view.documents.get(span.file)
        return span.cell is not None and not (document and document.buffer(span.cell))

    def span(self, uri: str, where: types.Range | types.Position) -> Span:
        path, cell = self._file_and_cell(uri)
        ends = (where.start, where.end) if isinstance(where, types.Range) else (where, where)
        span = Span(path, 0, 0, 0, 0, cell)
        start, end = (
            columns.to_index(self.line(span, position.line + 1), position.character, self._encoding)
            for position in ends
        )
        return Span(path, ends[0].line + 1, start + 1, ends[1].line + 1, end + 1, cell)

    def line(self, span: Span, number: int) -> str:
        """A line of the span's file or cell; empty if there is none."""
        if (span.file, span.cell) not in self._lines:
            content = self.view.texts.get(span.file, "")
            text = content if isinstance(content, str) else dict(content).get(span.cell or 0, "")
            self._lines[span.file, span.cell] = split_lines(text)
        lines = self._lines[span.file, span.cell]
        return lines[number - 1] if 0 < number <= len(lines) else ""

    def _position(self, span: Span, line: int, column: int) -> types.Position:
        units = columns.to_units(self.line(span, line), max(column - 1, 0), self._encoding)
        return types.Position(max(line - 1, 0), units)

    def _file_and_cell(self, uri: str) -> tuple[str, int | None]:
        for document in self.view.documents.values():
            for cell, buffer in document.code():
                if buffer.uri == uri:
                    return document.path, cell
        return path_of(uri) or uri, None
