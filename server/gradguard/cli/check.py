"""`gradguard check`."""

from __future__ import annotations

import os
import sys

from gradguard.checking.check import CheckResult, check_paths
from gradguard.cli import console
from gradguard.cli.check_options import STDIN, Options, parse_options
from gradguard.cli.formats import render
from gradguard.findings import Skipped
from gradguard.reports import backwards
from gradguard.reports.places import location
from gradguard.reports.terminal import printable
from gradguard.settings import Configuration, SettingsError, rule_names
from gradguard.source.files import SourceError
from gradguard.source.imports import ancestors
from gradguard.source.loading import content_of, size_limit
from gradguard.source.text import too_large
from gradguard.source.workspace import Workspace


def main(argv: list[str]) -> int:
    options = parse_options(argv)
    try:
        return _check(options)
    except SettingsError as error:
        console.error(str(error))
        return 2


def _check(options: Options) -> int:
    configuration = Configuration(
        None if options.select is None else rule_names(options.select, "--select"),
        rule_names(options.ignore, "--ignore"),
    )
    workspace = Workspace()
    paths, unusable = _inputs(options, workspace, configuration)
    if any(os.getcwd() in ancestors(path) for path in paths):
        workspace.set_roots([os.getcwd()])

    is_debugging = os.environ.get("GRADGUARD_DEBUG", "") not in ("", "0")

    def check(workspace: Workspace) -> CheckResult:
        with console.Progress() as progress:
            return check_paths(
                paths,
                workspace,
                configuration,
                jobs=options.jobs,
                gaps=is_debugging,
                progress=progress,
            )

    if options.fix or options.diff:
        from gradguard.cli.fix import apply_fixes

        report = apply_fixes(check, workspace, unsafe=options.unsafe_fixes, diff=options.diff)
    else:
        report = check(workspace)

    if is_debugging:
        _print_gaps_and_tracebacks(report)
    _tell_of_trouble(report, unusable, options)
    if not options.diff:
        whole = report._replace(skipped=unusable + report.skipped)
        console.out(render(options.format, whole, workspace, colour=console.wants_colour()))
    if options.verbose:
        _list_backwards(report, options)
    if unusable or any(entry.crashed for entry in report.skipped):
        return 2
    if report.skipped and not report.analysed:
        return 2
    return 1 if report.findings else 0


def _inputs(
    options: Options, workspace: Workspace, configuration: Configuration
) -> tuple[list[str], list[Skipped]]:
    """The absolute paths to check, and those that are not there."""
    paths, unusable = [], []
    for name in dict.fromkeys(options.paths):
        path = os.path.abspath(options.stdin_filename or "<stdin>" if name == STDIN else name)
        try:
            if name == STDIN:
                _read_stdin(path, workspace)
            else:
                os.lstat(name)
        except SourceError as error:
            unusable.append(Skipped(path, error.reason))
        except OSError as error:
            unusable.append(Skipped(path if name else "''", error.strerror or str(error)))
        else:
            is_folder = os.path.isdir(path)
            if not (options.force_exclude and configuration.is_excluded(path, is_folder=is_folder)):
                paths.append(path)
    return paths, unusable


def _read_stdin(path: str, workspace: Workspace) -> None:
    if os.path.isdir(path):
        raise SourceError(path, "is a folder, and --stdin-filename takes a file's name")
    data = sys.stdin.buffer.read(size_limit(path) + 1) if sys.stdin else b""
    if len(data) > size_limit(path):
        raise too_large(path, size_limit(path))
    workspace.set_overlay(path, content_of(path, data)[0])


def _list_backwards(report: CheckResult, options: Options) -> None:
    """The other formats, and a diff, are read by programs."""
    write = console.out if options.format == "text" and not options.diff else console.note
    for line in backwards.details(report.backwards):
        write(f"{printable(line)}\n")


def _print_gaps_and_tracebacks(report: CheckResult) -> None:
    for span, reason, subject in report.gaps:
        name = f" `{subject}`:" if subject else ""
        console.note(printable(f"{location(span)}: gap[{reason.label}]{name} {reason.value}"))
    for entry in report.skipped:
        for line in entry.traceback.splitlines():
            console.note(printable(line))


def _tell_of_trouble(report: CheckResult, unusable: list[Skipped], options: Options) -> None:
    for entry in unusable:
        console.error(f"{console.display_path(entry.file)}: {entry.reason}")
    for entry in report.skipped:
        name = console.display_path(entry.file)
        if entry.crashed:
            console.error(f"{name}: {entry.reason}")
        elif options.format != "json" or not report.analysed:
            console.warn(f"skipped {'part of ' if entry.partial else ''}{name}: {entry.reason}")
    for warning in report.warnings:
        console.warn(warning)
    if not (report.files or report.skipped or unusable or options.force_exclude):
        console.warn("found no Python file or notebook to check")
