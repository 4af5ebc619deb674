"""Finds the files that import an open file, since a script can cause a finding in its model.

It reads import lines with a regular expression, because parsing a whole workspace would take
too long. A wrong guess costs one needless analysis.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from gradguard.analysis import Cancelled
from gradguard.analysis.roots import prefilter
from gradguard.lsp.uris import is_within
from gradguard.lsp.worker import IsCancelled
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace

MOST_IMPORTERS = 30  # of one open file
_MOST_REACHED = 500  # importers from which those are chosen
_MOST_NEIGHBOURS = 20_000
_MOST_BYTES = 20_000_000  # of a notebook with its outputs

_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+(?P<dots>\.*)(?P<module>[\w.]*)[ \t]+)?"
    r"import\b[ \t]*(?P<names>\([^()]*\)|(?:\\\n|[\w.,* \t])+)",
    re.MULTILINE,
)
_NAME = re.compile(r"(?:^|[,(])[\s\\]*([\w.]+)")


class _Summary(NamedTuple):
    stamp: object
    imports: tuple[tuple[str, int], ...]  # dotted names that may be modules, and their levels
    edits_path: bool
    trains: bool


class ImporterSearch:
    """For the worker thread alone. A cancelled search keeps what it has read."""

    def __init__(self) -> None:
        self._summaries: dict[str, _Summary] = {}

    def find(
        self,
        targets: Collection[str],
        listed: Collection[str],
        workspace: Workspace,
        cancelled: IsCancelled,
    ) -> dict[str, bool]:
        """Each importer among the `listed` files, and whether it trains."""
        lone = [t for t in targets if not any(is_within(t, root) for root in workspace.roots)]
        files = dict.fromkeys(chain(listed, *map(_neighbours, lone)))

        by_name: dict[str, list[tuple[str, str, int]]] = {}
        overlays = workspace.overlays
        for path in files:
            if cancelled():
                raise Cancelled
            stamp = hash(overlays[path]) if path in overlays else _stamp(path)
            if path not in self._summaries or self._summaries[path].stamp != stamp:
                self._summaries[path] = _summarise(path, stamp, workspace)
            for module, level in self._summaries[path].imports:
                by_name.setdefault(module.rpartition(".")[2], []).append((path, module, level))
        self._summaries = {path: self._summaries[path] for path in files}

        chosen: set[str] = set()
        for target in targets:
            reached = list(islice(self._importers(target, by_name, workspace), _MOST_REACHED))
            reached.sort(key=lambda path: not self._summaries[path].trains)
            chosen.update(reached[:MOST_IMPORTERS])
            if cancelled():
                raise Cancelled
        return {path: self._summaries[path].trains for path in chosen}

    def _importers(
        self, target: str, by_name: dict[str, list[tuple[str, str, int]]], workspace: Workspace
    ) -> Iterator[str]:
        """Direct and indirect ones, nearest first."""
        seen, pending = {target}, deque([target])
        while pending:
            imported = pending.popleft()
            for path, module, level in chain(*(by_name.get(n, ()) for n in _names_of(imported))):
                if path in seen:
                    continue
                found = workspace.resolve(module, path, level)
                if found == imported or (module and not found and self._summaries[path].edits_path):
                    seen.add(path)
                    pending.append(path)
                    yield path


def _names_of(path: str) -> list[str]:
    """The last part of any dotted name that means this file. `from . import x` has none."""
    folder, name = os.path.split(path)
    if name == "__init__.py":
        return [os.path.basename(folder), ""]
    return [name.removesuffix(".py")] if name.endswith(".py") else []


def _neighbours(path: str) -> Iterator[str]:
    """For a file outside any workspace folder: those beside it, and beside its packages."""
    folder = os.path.dirname(path)
    while os.path.isfile(path):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, _MOST_NEIGHBOURS):
                if entry.name.endswith((".py", ".ipynb")):
                    yield entry.path
        parent = os.path.dirname(folder)
        if parent == folder or os.path.basename(parent).endswith("-packages"):
            return
        path, folder = os.path.join(folder, "__init__.py"), parent


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size) if status.st_size <= _MOST_BYTES else None


def _summarise(path: str, stamp: object, workspace: Workspace) -> _Summary:
    try:
        content = "" if stamp is None else workspace.content(path)
    except SourceError:
        content = ""
    text = content if isinstance(content, str) else "\n".join(cell.text for cell in content)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    imports = []
    for match in _IMPORT.finditer(text):
        names = _NAME.findall(re.sub(r"#.*", "", match["names"]))
        module, level = match["module"], len(match["dots"] or "")
        if module is not None:
            imports.append((module, level))
        imports += [(f"{module}.{name}" if module else name, level) for name in names]
    return _Summary(stamp, tuple(imports), "sys.path" in text, prefilter.starts_training(text))
