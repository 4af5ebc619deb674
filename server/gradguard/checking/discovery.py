"""Finds the Python files and notebooks under the given paths."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from gradguard.checking.gitignore import GitIgnores
from gradguard.findings import Skipped
from gradguard.settings import Configuration
from gradguard.source.project_files import ENVIRONMENT_MARKS, NEVER_SEARCHED

_SUFFIXES = (".py", ".pyw", ".ipynb")

# Entered only where there is code right inside: `data` is as often a package as a data set.
_USUALLY_DATA = frozenset(
    {
        *("build", "checkpoints", "ckpt", "ckpts", "data", "dataset", "datasets", "dist"),
        *("lightning_logs", "log", "logs", "mlruns", "multirun", "output", "outputs", "results"),
        *("runs", "venv", "wandb", "weights"),
    }
)
_GLANCE = 1_000  # entries that are looked at to tell code from data
_GLANCE_FOLDERS = 50


def discover(paths: Iterable[str], configuration: Configuration) -> Iterator[str | Skipped]:
    """Absolute paths, each file once, neighbours together. A path that is named always counts."""
    seen = set()
    links = []
    for found in _candidates(paths, configuration):
        if isinstance(found, Skipped):
            yield found
        elif os.path.islink(found):
            links.append(found)  # last, so that a file is reported under its own name
        elif (real := _identity(found)) not in seen:
            seen.add(real)
            yield found
    for link in links:
        if (real := _identity(link)) not in seen:
            seen.add(real)
            yield link


def _identity(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def _candidates(paths: Iterable[str], configuration: Configuration) -> Iterator[str | Skipped]:
    for path in map(os.path.abspath, paths):
        if os.path.isdir(path):
            yield from _crawl(path, configuration)
        else:
            yield path


def _crawl(top: str, configuration: Configuration) -> Iterator[str | Skipped]:
    obeys_exclude = not configuration.is_excluded(top, is_folder=True)
    pending = [(top, GitIgnores.above(top), False)]
    while pending:
        folder, ignores, among_data = pending.pop()
        try:
            files, folders = _list(folder)
        except OSError as error:
            yield Skipped(folder, f"cannot be read: {error.strerror or error}")
            continue
        if folder != top and not files and _is_data_set(folders):
            yield Skipped(folder, "looks like a data set; name it to check it, or exclude it")
            continue
        ignores = ignores.entering(folder)
        among_data = among_data and not os.path.isfile(os.path.join(folder, "__init__.py"))

        for path, is_folder in [(f, False) for f in files] + [(f, True) for f in folders[::-1]]:
            if ignores.match(path, is_folder=is_folder) or (
                obeys_exclude and configuration.is_excluded(path, is_folder=is_folder)
            ):
                continue
            if not is_folder:
                yield path
            elif not any(os.path.exists(os.path.join(path, mark)) for mark in ENVIRONMENT_MARKS):
                doubtful = among_data or os.path.basename(path).lower() in _USUALLY_DATA
                if not doubtful or _holds_code(path):
                    pending.append((path, ignores, doubtful))


def _list(folder: str) -> tuple[list[str], list[str]]:
    """Code files and subfolders. Links to folders lead to data or in circles, and are left out."""
    files, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in NEVER_SEARCHED:
                    folders.append(entry.path)
            elif entry.name.lower().endswith(_SUFFIXES):
                files.append(entry.path)
    return sorted(files), sorted(folders)


def _holds_code(folder: str) -> bool:
    """Whether code or a package lies right inside."""
    names = _glance(folder)
    return any(name.endswith(_SUFFIXES) for name in names) or any(
        os.path.isfile(os.path.join(folder, name, "__init__.py"))
        for name in ("", *filter(str.isidentifier, names))
    )


def _is_data_set(folders: list[str]) -> bool:
    """Whether these are like ImageNet's classes: many folders, full of files that are not code."""
    if len(folders) < 2 * _GLANCE_FOLDERS:
        return False
    sample = folders[:: len(folders) // _GLANCE_FOLDERS]
    names = [name for folder in sample for name in _glance(folder)]
    return len(names) >= _GLANCE and not any(name.endswith(_SUFFIXES) for name in names)


def _glance(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in islice(entries, _GLANCE)]
    except OSError:
        return []
