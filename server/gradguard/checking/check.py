"""A whole check: find the files, analyse them, and keep the findings that are wanted."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gradguard.analysis import (
    Analysis,
    analyse,
    merge,
    merge_backwards,
    merge_gaps,
    with_plans_proven,
)
from gradguard.analysis.internal_errors import skipped_for
from gradguard.checking.discovery import discover
from gradguard.checking.filtering import reportable, reportable_backwards
from gradguard.findings import Finding, Skipped
from gradguard.gaps import BackwardStatus, Gap
from gradguard.settings import Configuration
from gradguard.source.workspace import Workspace

_BYTES_PER_WORKER = 200_000  # for less, starting a process costs more than it saves


class CheckResult(NamedTuple):
    findings: list[Finding]
    backwards: list[BackwardStatus]
    skipped: list[Skipped]
    files: list[str]  # all that were to be checked
    analysed: int  # how many of them were, wholly or in part
    warnings: list[str]
    gaps: list[Gap]  # only if asked for
    dependencies: dict[str, frozenset[str]]  # for each analysed file, those that it has read


def check_paths(
    paths: Sequence[str],
    workspace: Workspace,
    configuration: Configuration,
    *,
    jobs: int | None = None,
    gaps: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> CheckResult:
    """`progress` hears how many files of how many are done. Raises `SettingsError`."""
    found = list(discover(paths, configuration))
    files = [entry for entry in found if isinstance(entry, str)]
    skipped = [entry for entry in found if isinstance(entry, Skipped)]
    for path in files:  # a mistake in the settings should not wait for the analysis
        configuration.settings_in(os.path.dirname(path))

    analyses: dict[str, Analysis] = {}
    for done, result in enumerate(_analyse_all(files, _Analyser(workspace, gaps), jobs), 1):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            analyses[result.path] = result
            skipped += result.skipped
        if progress:
            progress(done, len(files))

    refused = {entry.file for entry in skipped if not entry.partial}
    in_order = [analyses[path] for path in sorted(analyses)]  # whichever finished first
    merged = merge(with_plans_proven(in_order, workspace))
    warnings: list[str] = []
    findings = reportable(merged, workspace, configuration, paths, warnings.append)
    analysed = len(analyses.keys() - refused)
    met = merge_gaps(analyses.values())
    dependencies = {analysis.path: analysis.dependencies for analysis in in_order}
    return CheckResult(
        findings,
        reportable_backwards(merge_backwards(in_order), configuration, paths),
        sorted(set(skipped)),
        files,
        analysed,
        list(dict.fromkeys(warnings)),
        met,
        dependencies,
    )


def _analyse_all(
    files: list[str], analyser: _Analyser, jobs: int | None
) -> Iterator[Analysis | Skipped]:
    size = sum(map(_size, files))
    workers = min(jobs or min(_cores(), size // _BYTES_PER_WORKER), len(files))
    if workers <= 1:
        yield from map(analyser, files)
        return
    from gradguard.checking.workers import Lost, map_in_workers

    for result in map_in_workers(analyser, files, workers):
        if isinstance(result, Lost):
            yield Skipped(result.item, f"its worker process {result.cause}", crashed=True)
        else:
            yield result


class _Analyser:
    def __init__(self, workspace: Workspace, gaps: bool) -> None:
        self._workspace = workspace
        self._gaps = gaps

    def __call__(self, path: str) -> Analysis | Skipped:
        try:
            with _one_collection():
                return analyse(path, self._workspace, gaps=self._gaps)
        except Exception as error:  # an error of ours must cost this file alone
            return skipped_for(error, path)


@contextmanager
def _one_collection() -> Iterator[None]:
    """An analysis keeps nearly all that it makes until it ends, so garbage is sought only then.

    What is left, the syntax trees above all, becomes old and is not searched again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(0)
            gc.enable()


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):  # a cluster's job may use few of the machine's cores
        return len(os.sched_getaffinity(0))
    return min(os.cpu_count() or 1, 60)  # Windows waits on at most 63 pipes
