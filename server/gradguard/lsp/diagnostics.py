"""Turns a view into diagnostics, and gets them to the client."""

from __future__ import annotations

import re
from collections.abc import Iterator

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from gradguard.findings import Span
from gradguard.lsp.buffers import Unread
from gradguard.lsp.client import ClientFeatures
from gradguard.lsp.locations import Locator
from gradguard.lsp.options import SEVERITIES, EditorOptions
from gradguard.lsp.view import ShownFinding
from gradguard.source.text import split_lines

SOURCE = "gradguard"


class Publisher:
    """Pushes what has changed. A client that pulls gets only what it would not ask for."""

    def __init__(self, server: LanguageServer, client: ClientFeatures) -> None:
        self._server = server
        self._client = client
        self._pulls = client.pulls
        self._pulls_cells = False
        self._current: dict[str, list[types.Diagnostic]] = {}
        self._pushed: dict[str, tuple[int | None, list[types.Diagnostic]]] = {}
        self._pulled: dict[str, list[types.Diagnostic]] = {}
        self._cells: set[str] = set()

    def publish(self, locator: Locator, options: EditorOptions) -> None:
        documents = locator.view.documents.values()
        versions = {buffer.uri: buffer.version for doc in documents for _, buffer in doc.code()}
        self._cells = {b.uri for doc in documents if doc.is_notebook for _, b in doc.code()}
        self._current = {uri: [] for uri in versions}
        for uri, diagnostic in _all_diagnostics(locator, options, self._client):
            self._current.setdefault(uri, []).append(diagnostic)

        left_to_pull = versions.keys() - (set() if self._pulls_cells else self._cells)
        pushed = {
            uri: (versions.get(uri), diagnostics)
            for uri, diagnostics in self._current.items()
            if not (self._pulls and uri in left_to_pull)
        }
        for uri in self._pushed.keys() - pushed.keys():
            self._push(uri, None, [])
        for uri, state in pushed.items():
            if self._pushed.get(uri) != state:
                self._push(uri, *state)
        self._pushed = pushed

        self._pulled = {uri: seen for uri, seen in self._pulled.items() if uri in versions}
        if self._pulls and any(self._current[uri] != seen for uri, seen in self._pulled.items()):
            self._server.workspace_diagnostic_refresh(None)

    def pull(self, uri: str) -> list[types.Diagnostic]:
        if self._pulls and uri in self._cells:
            self._pulls_cells = True
            if self._pushed.pop(uri, None):
                self._push(uri, None, [])
        self._pulled[uri] = self._current.get(uri, [])
        return self._pulled[uri]

    def expect_pull(self, uri: str) -> None:
        """The client is asking already, so a change here needs no refresh."""
        self._pulled.pop(uri, None)

    def expect_push(self, uri: str) -> None:
        """A document that is opened again may have its old version number."""
        if uri in self._pushed:
            self._pushed[uri] = (-1, [])

    def _push(self, uri: str, version: int | None, diagnostics: list[types.Diagnostic]) -> None:
        params = types.PublishDiagnosticsParams(uri, diagnostics, version)
        self._server.text_document_publish_diagnostics(params)


def diagnostic_of(
    shown: ShownFinding, locator: Locator, options: EditorOptions, client: ClientFeatures
) -> types.Diagnostic:
    finding = shown.finding
    # Such a client would list the places above the hover, which then tells them again.
    hover_tells = client.story_in_hover and options.hover != "off"
    run_suffix = " (confirmed by a run)" if shown.is_confirmed else " (seen in a run)"
    return types.Diagnostic(
        range=locator.location(finding.span).range,
        message=_with_cell_prefix(finding.message, finding.span, locator)
        + (run_suffix if shown.run else ""),
        severity=SEVERITIES.get(options.severity.get(finding.rule, finding.severity)),
        code=finding.rule,
        source=SOURCE,
        related_information=[
            types.DiagnosticRelatedInformation(
                locator.location(related.span),
                _with_cell_prefix(related.message, related.span, locator),
            )
            for related in finding.related
            if related.span.file in locator.view.texts and not hover_tells
        ],
        data={"id": shown.id, "confirmed": shown.is_confirmed},
    )


def _all_diagnostics(
    locator: Locator, options: EditorOptions, client: ClientFeatures
) -> Iterator[tuple[str, types.Diagnostic]]:
    view = locator.view
    for shown in view.findings:
        uri = locator.location(shown.finding.span).uri
        yield uri, diagnostic_of(shown, locator, options, client)

    skipped = {s.file: [Unread(s.reason)] for s in view.skipped if not s.partial}
    for path, all_unread in view.unread.items():
        first_cell = next((cell for cell, _ in view.documents[path].code()), None)
        for unread in all_unread or skipped.get(path, ()):
            line = Span(path, unread.line, 1, unread.line, 1, unread.cell or first_cell)
            text = unread.describe("This cell" if unread.cell else "This file")
            yield _notice(line, text, types.DiagnosticSeverity.Information, locator)

    for path, mistake in view.pyproject_errors.items():
        number = _line_of_mistake(mistake, str(view.texts.get(path, "")))
        line = Span(path, number, 1, number, 1)
        yield _notice(
            line, mistake.partition(".toml: ")[2], types.DiagnosticSeverity.Error, locator
        )


def _line_of_mistake(mistake: str, toml: str) -> int:
    """The line that the message gives, else the first from our table on that has the wrong name."""
    lines = split_lines(toml.rstrip())
    if given := re.search(r"\(at (?:line (\d+)|end of document)", mistake):
        return int(given[1] or len(lines))
    table = next((i for i, line in enumerate(lines) if "tool.gradguard" in line.lower()), 0)
    name = re.search(r"`(.*?)`|tool\.gradguard\.([\w-]+)|$", mistake)
    word = (name[1] or name[2] or "") if name else ""
    return 1 + next((i for i in range(table, len(lines)) if word in lines[i]), table)


def _notice(
    start: Span, message: str, severity: types.DiagnosticSeverity, locator: Locator
) -> tuple[str, types.Diagnostic]:
    """On the whole line."""
    place = locator.location(start._replace(end_column=len(locator.line(start, start.line)) + 1))
    return place.uri, types.Diagnostic(place.range, message, severity, source=SOURCE)


def _with_cell_prefix(message: str, span: Span, locator: Locator) -> str:
    needs_prefix = locator.is_unreachable(span)
    return f"cell {span.cell}, line {span.line}: {message}" if needs_prefix else message
