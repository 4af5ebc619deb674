"""The ignore files of git that hold in a folder."""

from __future__ import annotations

import os
from itertools import pairwise

from gradguard.patterns import Patterns
from gradguard.source.imports import ancestors
from gradguard.source.text import SourceError, read_bytes, split_lines

_MAX_BYTES = 10_000_000


class GitIgnores:
    def __init__(self, files: tuple[Patterns, ...] = ()) -> None:
        self._files = files  # innermost first, as the nearest one decides

    @classmethod
    def above(cls, folder: str) -> GitIgnores:
        """Those of the repository around a folder; less those that ignore the folder itself."""
        parents = []
        for parent in ancestors(folder):
            parents.append(parent)
            if os.path.exists(os.path.join(parent, ".git")):
                break
        else:
            return cls()
        ignores = cls()
        for parent, child in pairwise(reversed(parents)):
            ignores = ignores.entering(parent)
            if ignores.match(child, is_folder=True):
                ignores = cls()
        return ignores

    def entering(self, folder: str) -> GitIgnores:
        files = self._files
        if os.path.exists(os.path.join(folder, ".git")):  # a repository obeys only its own
            files = _read(folder, os.path.join(".git", "info", "exclude"))
        return GitIgnores(_read(folder, ".gitignore") + files)

    def match(self, path: str, *, is_folder: bool) -> bool:
        verdicts = (patterns.verdict(path, is_folder=is_folder) for patterns in self._files)
        return next((verdict for verdict in verdicts if verdict is not None), False)


def _read(folder: str, name: str) -> tuple[Patterns, ...]:
    try:
        text = read_bytes(os.path.join(folder, name), _MAX_BYTES).decode("utf-8-sig", "replace")
    except SourceError:
        return ()
    lines = [line for line in split_lines(text) if line.strip() and not line.startswith("#")]
    if not lines:
        return ()
    try:
        return (Patterns(folder, lines),)
    except ValueError:  # git passes over a malformed line
        return (Patterns(folder, filter(_is_valid, lines)),)


def _is_valid(line: str) -> bool:
    try:
        Patterns("", [line])
    except ValueError:
        return False
    return True
