"""The other files of a file's project, for facts that no import leads to."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from gradguard.source.imports import ancestors

NEVER_SEARCHED = frozenset(
    {"__MACOSX", "__pycache__", "__pypackages__", "dist-packages", "node_modules", "site-packages"}
)
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


def project_folder(path: str, roots: Sequence[str]) -> str:
    """The nearest around the file that is open, current or a repository; else its own."""
    folder, home = os.path.dirname(path), os.path.expanduser("~")
    around = [each for each in ancestors(folder) if each not in (home, os.path.dirname(each))]
    opened = roots or (os.getcwd(),)
    tops = (each for each in around if each in opened or os.path.exists(os.path.join(each, ".git")))
    return next(tops, folder)


def files_under(top: str) -> Iterator[str]:
    """Those near the top first. Hidden folders and installed packages are left out."""
    folders = [top]
    for folder in folders:
        _, inner, names = next(os.walk(folder), ("", [], []))
        if folder == top or not any(mark in names or mark in inner for mark in ENVIRONMENT_MARKS):
            yield from (os.path.join(folder, name) for name in sorted(names))
            wanted = (name for name in sorted(inner) if name not in NEVER_SEARCHED)
            paths = (os.path.join(folder, name) for name in wanted if not name.startswith("."))
            folders += (path for path in paths if not os.path.islink(path))
