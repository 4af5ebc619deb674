"""The scripts and notebooks in the workspace's folders, listed again only when that may change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from itertools import islice

from gradguard.analysis import Cancelled
from gradguard.checking.discovery import discover
from gradguard.lsp.worker import IsCancelled
from gradguard.settings import Configuration

CODE_SUFFIXES = (".py", ".pyw", ".ipynb")

_MOST_FILES = 20_000
_MOST_GLANCED = 2_000  # entries of a new folder


class Listing:
    """For the worker thread alone. A cancelled walk goes on where it stopped."""

    def __init__(self) -> None:
        self._files: list[str] = []
        self._unlisted: Iterator[object] | None = None

    def files(
        self, roots: Sequence[str], configuration: Configuration, cancelled: IsCancelled
    ) -> list[str]:
        if self._unlisted is None:
            self._unlisted = islice(discover(roots, configuration), _MOST_FILES)
        for found in self._unlisted:
            if isinstance(found, str):
                self._files.append(found)
            if cancelled():
                raise Cancelled
        return self._files


def holds_code(folder: str) -> bool:
    """At a glance: a training run makes folders of checkpoints and logs all the time."""
    return any(
        name.lower().endswith(CODE_SUFFIXES) for name in islice(_names(folder), _MOST_GLANCED)
    )


def _names(top: str) -> Iterator[str]:
    """The nearest first. `os.walk` would read the whole of a data set's folder."""
    folders = [top]
    for folder in folders:
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    yield entry.name
        except OSError:
            continue
