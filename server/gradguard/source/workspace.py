"""The user's files as the analysis sees them: the disk, with unsaved text laid over it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from weakref import WeakValueDictionary

from gradguard.source.cache import ParseCache
from gradguard.source.files import Cell, Content, SourceError, SourceFile
from gradguard.source.imports import Resolver
from gradguard.source.loading import content_of, from_content, size_limit
from gradguard.source.project_files import files_under, project_folder
from gradguard.source.text import read_bytes

Unsaved = str | Iterable[tuple[int, str]]  # a file's text, or a notebook's numbered code cells


class Workspace:
    """Loads files and resolves imports. For one thread; hand any other a `fork()`.

    A path gives the same `SourceFile` for as long as anyone holds that, or until `invalidate`.
    """

    def __init__(self, roots: Sequence[str] = ()) -> None:
        self.roots = tuple(os.path.abspath(root) for root in roots)
        self._cache = ParseCache()
        self._overlays: dict[str, _Overlay] = {}
        self._in_use: WeakValueDictionary[str, SourceFile] = WeakValueDictionary()
        self._resolved: dict[tuple[str, str, int, tuple[str, ...]], str | None] = {}
        self._resolver: Resolver | None = None
        self._follows_imports = True

    def load(self, path: str) -> SourceFile:
        """Raises `SourceError`."""
        source = self._in_use.get(path)
        if source is None:
            path = os.path.abspath(path)
            if overlay := self._overlays.get(path):
                return overlay.load()
            source = self._in_use[path] = self._in_use.get(path) or self._cache.load(path)
        return source

    def content(self, path: str) -> Content:
        """The text or the cells, whether they parse or not. Raises `SourceError`."""
        path = os.path.abspath(path)
        if overlay := self._overlays.get(path):
            return overlay.content
        return content_of(path, read_bytes(path, size_limit(path)))[0]

    def resolve(
        self, module: str, importer: str, level: int = 0, search: Sequence[str] = ()
    ) -> str | None:
        """The module's file or a namespace package's folder; None if it is not the user's code.

        `search` holds what the program added to `sys.path`; relative entries start at the
        importer's folder. `importer` may be a namespace package's folder.
        """
        if not self._follows_imports:
            return None
        key = (module, importer, level, tuple(search))
        if key not in self._resolved:
            if self._resolver is None:
                self._resolver = Resolver(self.roots, self._overlays)
            importer = os.path.abspath(importer)
            self._resolved[key] = self._resolver.resolve(
                module, importer, level, search, self._is_script
            )
        return self._resolved[key]

    def project_files(self, path: str) -> Iterator[str]:
        """Of any kind, in the project that this file belongs to."""
        return files_under(project_folder(path, self.roots)) if self._follows_imports else iter(())

    @property
    def overlays(self) -> dict[str, Content]:
        return {path: overlay.content for path, overlay in self._overlays.items()}

    def set_overlay(self, path: str, content: Unsaved) -> None:
        """Use this in place of the file, which need not exist. Parsing waits for `load`."""
        path = os.path.abspath(path)
        if not isinstance(content, str):
            content = tuple(Cell(*cell) for cell in content)
        old = self._overlays.get(path)
        if old is None or old.content != content:
            self._overlays[path] = _Overlay(path, content)
        if old is None:
            self._forget(path)

    def remove_overlay(self, path: str) -> None:
        path = os.path.abspath(path)
        if self._overlays.pop(path, None):
            self._forget(path)

    def invalidate(self, path: str) -> None:
        """The file was changed, created or deleted on disk."""
        path = os.path.abspath(path)
        self._cache.forget(path)
        self._forget(path)

    def set_roots(self, roots: Sequence[str]) -> None:
        self.roots = tuple(os.path.abspath(root) for root in roots)
        self._forget_imports()

    def fork(self, overlays: Mapping[str, Unsaved] | None = None) -> Workspace:
        """A cheap, independent copy that shares parsed files and looks at the disk afresh."""
        fork = Workspace(self.roots)
        fork._cache = self._cache
        fork._overlays.update(self._overlays)
        for path, content in (overlays or {}).items():
            fork.set_overlay(path, content)
        return fork

    def without_imports(self) -> Workspace:
        """A fork in which no import leads to the user's code, so that a file is analysed alone."""
        fork = self.fork()
        fork._follows_imports = False
        return fork

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the roots and the unsaved text, and parses for itself."""
        return _restore, (self.roots, self.overlays)

    def _forget(self, path: str) -> None:
        self._in_use.pop(path, None)
        self._forget_imports()

    def _forget_imports(self) -> None:
        self._resolved.clear()
        self._resolver = None

    def _is_script(self, path: str) -> bool:
        try:
            source = self.load(path)
        except SourceError:
            return False
        return source.cells is not None or "__main__" in source.text


def _restore(roots: Sequence[str], overlays: Mapping[str, Content]) -> Workspace:
    return Workspace(roots).fork(overlays)


class _Overlay:
    __slots__ = ("_parsed", "content", "path")

    def __init__(self, path: str, content: Content) -> None:
        self.path = path
        self.content = content
        self._parsed: SourceFile | SourceError | None = None

    def load(self) -> SourceFile:
        if self._parsed is None:
            try:
                self._parsed = from_content(self.path, self.content)
            except SourceError as error:
                self._parsed = error.copy()
        if isinstance(self._parsed, SourceError):
            raise self._parsed.copy()
        return self._parsed
