"""From a chosen code action to a workspace edit."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from lsprotocol import types

from gradguard.findings import Span
from gradguard.lsp.locations import Locator
from gradguard.lsp.options import LenientConfiguration
from gradguard.lsp.session import EditorSession
from gradguard.lsp.shifting import changed_lines, lines_with_ends, spans_of
from gradguard.lsp.view import View
from gradguard.lsp.worker import IsCancelled
from gradguard.source.files import Content, SourceError
from gradguard.source.text import split_lines
from gradguard.source.workspace import Workspace


class FixRefused(Exception):
    """`str()` says why there is no edit."""


async def edit_for(action: Mapping[str, Any], session: EditorSession) -> types.WorkspaceEdit:
    """`action` is the data of a listed code action."""
    session.scheduler.take_unsaved()
    locator = await session.locator()
    view, workspace = locator.view, session.project.workspace.fork()
    configuration = session.project.configuration()

    def build(cancelled: IsCancelled) -> dict[str, tuple[Content, Content]]:
        from gradguard import fixes

        try:
            contents = _new_contents(action, view, workspace, configuration, cancelled)
            _require_analysed(contents, view, workspace)
            return {path: (workspace.content(path), new) for path, new in contents.items()}
        except (fixes.Declined, SourceError) as reason:
            raise FixRefused(str(reason)) from None

    changes = await session.scheduler.worker.run(build)
    if any(session.project.documents.by_path.get(p) != view.documents.get(p) for p in changes):
        raise FixRefused("the file changed while the fix was being made")
    edits = [edit for path in changes for edit in _document_edits(path, *changes[path], locator)]
    if session.client.takes_versioned_edits:
        return types.WorkspaceEdit(document_changes=edits)
    return types.WorkspaceEdit(
        changes={
            edit.text_document.uri: [e for e in edit.edits if isinstance(e, types.TextEdit)]
            for edit in edits
        }
    )


def _new_contents(
    action: Mapping[str, Any],
    view: View,
    workspace: Workspace,
    configuration: LenientConfiguration,
    cancelled: IsCancelled,
) -> dict[str, Content]:
    from gradguard.lsp import fixing

    if action.get("action") == "all":
        path = str(action.get("path"))
        _require_analysed([path], view, workspace)
        return fixing.all_fixed(path, view.importers([path]), workspace, configuration, cancelled)

    shown = view.find(action.get("id"))
    if shown is None:
        raise FixRefused("the finding is gone")
    _require_analysed((span.file for span in spans_of(shown.finding)), view, workspace)
    if action.get("action") == "ignore":
        return fixing.ignored(shown.finding, workspace)
    for plan in shown.finding.fixes:
        if (plan.kind, plan.title) == (action.get("kind"), action.get("title")):
            roots = view.importers(span.file for spans in plan.spans.values() for span in spans)
            return fixing.fixed(shown.finding, plan, roots, workspace)
    raise FixRefused("the code has changed since this fix was offered")


def _require_analysed(paths: Iterable[str], view: View, workspace: Workspace) -> None:
    """While a line is half-typed, the workspace holds an older text than the editor."""
    for path in paths:
        if path in view.documents and workspace.content(path) != view.texts[path]:
            raise FixRefused(f"{os.path.basename(path)} has a syntax error; mend that first")


def _document_edits(
    path: str, old: Content, new: Content, locator: Locator
) -> Iterator[types.TextDocumentEdit]:
    locator, document = locator.with_texts({path: old}), locator.view.documents.get(path)
    for (cell, before), (_, after) in zip(_texts(old), _texts(new), strict=True):
        places = list(replacements(Span(path, 1, 1, 1, 1, cell), before, after))
        if not places:
            continue
        if locator.is_unreachable(places[0][0]):
            raise FixRefused(f"open {os.path.basename(path)} first")
        buffer = document.buffer(cell) if document else None
        identifier = types.OptionalVersionedTextDocumentIdentifier(
            locator.location(places[0][0]).uri, buffer.version if buffer else None
        )
        edits = [types.TextEdit(locator.location(span).range, text) for span, text in places]
        yield types.TextDocumentEdit(identifier, edits)


def replacements(top: Span, before: str, after: str) -> Iterator[tuple[Span, str]]:
    """Whole lines, with their ends."""
    old, new = lines_with_ends(before), lines_with_ends(after)
    for removed, added in changed_lines(old, new):
        is_last = removed.stop == len(old)  # which has no end
        end = (len(old), len(split_lines(before)[-1]) + 1) if is_last else (removed.stop + 1, 1)
        start = min((removed.start + 1, 1), end)
        yield Span(top.file, *start, *end, top.cell), "".join(new[added.start : added.stop])


def _texts(content: Content) -> Iterable[tuple[int | None, str]]:
    return [(None, content)] if isinstance(content, str) else content
