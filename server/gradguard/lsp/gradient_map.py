"""`gradguard/map`: the gradient map of a file or of a run, with its places in today's text."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from gradguard.analysis import Analysis, Cancelled
from gradguard.findings import Span
from gradguard.gradient_map import GradientMap
from gradguard.lsp.locations import Locator
from gradguard.lsp.programs import program_reaching
from gradguard.lsp.requests import field, optional, with_files
from gradguard.lsp.runs import editor_path
from gradguard.lsp.session import EditorSession
from gradguard.lsp.shifting import Shifts
from gradguard.lsp.worker import IsCancelled
from gradguard.reports import map_report
from gradguard.reports.places import place_name
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace

_Json = dict[str, Any]
_POSITION = ("line", "column", "end_line", "end_column")


async def gradient_map(session: EditorSession, params: object) -> object:
    if (measured := optional(params, "map", dict)) is not None:
        return await _of_run(measured, session, params)
    while True:
        with suppress(Cancelled):  # by an edit, whose diagnostics go first
            return await _of_file(field(params, "uri", str), session)


async def _of_file(uri: str, session: EditorSession) -> _Json:
    locator, project = await session.locator(), session.project
    documents = locator.view.documents
    path = next((p for p, document in documents.items() if document.uri == uri), None)
    path = path or locator.span(uri, types.Position(0, 0)).file
    script, workspace = _best_script(path, project.analyses), project.workspace.fork()
    found = await session.scheduler.worker.run(
        partial(_map_or_reason, script, workspace), in_background=True
    )
    data = map_report.dump(found)
    places = list(_places(data, os.getcwd(), session))
    locator = with_files((span.file for _, span in places), session, locator)
    _locate(places, Shifts(workspace.overlays, locator.view.texts), locator)
    return {
        "uri": documents[path].uri if path in documents else uri,
        "script": os.path.basename(script),
        "run": program_reaching(script, project),
        "map": data,
    }


async def _of_run(data: _Json, session: EditorSession, params: object) -> _Json:
    places = list(_places(data, field(params, "cwd", str), session))
    files = {span.file for _, span in places}
    ran = session.project.runs.texts_of(field(params, "run", str), files)
    locator = with_files(files, session, await session.locator())
    shifts = Shifts(ran, locator.view.texts)
    _locate(places, shifts, locator)
    return {"map": data, "changed": shifts.has_changes()}


def _best_script(path: str, analyses: Mapping[str, Analysis]) -> str:
    """The file itself, unless one that imports it has followed its training further."""

    def rank(script: str) -> tuple[object, ...]:
        backwards = analyses.get(script, Analysis(script)).backwards
        own = [each.status for each in backwards if each.span.file == path]
        reached = len(own) - own.count("lost")
        return reached, own.count("followed"), bool(backwards), script == path

    importers = sorted(each for each, analysis in analyses.items() if path in analysis.dependencies)
    return max([path, *importers], key=rank)


def _map_or_reason(path: str, workspace: Workspace, cancelled: IsCancelled) -> GradientMap:
    from gradguard.analysis.static_map import map_of  # it loads the whole analyser

    try:
        return map_of(path, workspace, cancelled)
    except SourceError as error:
        return GradientMap(gaps=(f"the file cannot be read: {error.reason}",))


def _places(data: object, folder: str, session: EditorSession) -> Iterator[tuple[_Json, Span]]:
    """Each object of the JSON that has a span. Relative paths start at `folder`."""
    if isinstance(data, dict) and "file" in data:
        path = os.path.join(folder, field(data, "file", str))
        line, column, end_line, end_column = (field(data, name, int) for name in _POSITION)
        if not all(0 <= each < 2**31 for each in (line, column, end_line, end_column)):
            raise JsonRpcInvalidParams("not a gradient map: a place is out of range")
        path = editor_path(path, session.project.workspace.roots)
        yield data, Span(path, line, column, end_line, end_column, optional(data, "cell", int))
    if isinstance(data, dict | list):
        for part in data.values() if isinstance(data, dict) else data:
            yield from _places(part, folder, session)


def _locate(places: list[tuple[_Json, Span]], shifts: Shifts, locator: Locator) -> None:
    for place, span in places:
        moved = shifts.span(span) if span.file in locator.view.texts else None
        place["place"] = place_name(moved or span)
        place["location"] = moved and locator.location(moved)
