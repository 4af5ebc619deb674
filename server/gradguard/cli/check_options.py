"""The arguments of `gradguard check`."""

from __future__ import annotations

import argparse
import os

from gradguard.cli.formats import FORMATS

STDIN = "-"


class Options(argparse.Namespace):
    paths: list[str]
    format: str
    select: list[str] | None
    ignore: list[str]
    force_exclude: bool
    stdin_filename: str | None
    jobs: int | None
    fix: bool
    unsafe_fixes: bool
    diff: bool
    verbose: bool


def parse_options(argv: list[str]) -> Options:
    """Exits with status 2 on a bad call."""
    parser = _parser()
    # On old Pythons, intermixed parsing forgets a `--`.
    parse = parser.parse_args if "--" in argv else parser.parse_intermixed_args
    options = parse(argv, Options())
    if options.stdin_filename is not None and options.paths not in ([], [STDIN]):
        parser.error("--stdin-filename takes no path but -")
    options.paths = options.paths or ["." if options.stdin_filename is None else STDIN]
    if STDIN in options.paths and options.fix and not options.diff:
        parser.error("--fix cannot write to standard input; use --diff")
    if options.unsafe_fixes and not (options.fix or options.diff):
        parser.error("--unsafe-fixes needs --fix or --diff")
    if options.diff and options.format not in ("text", "concise"):
        parser.error(f"--diff prints a diff, so it cannot print {options.format}")
    if os.name == "nt":
        options.paths = [match for path in options.paths for match in _expand(path)]
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradguard check",
        usage="gradguard check [OPTION...] [PATH...]",
        description="Analyses files, folders and notebooks without running them.",
        epilog="Exit status: 0 no finding, 1 findings, 2 bad call, bad settings or internal error.",
        allow_abbrev=False,  # or each new option would break someone's abbreviation
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=26, width=80),
    )
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="default: this folder; - is standard input")
    add("--format", choices=FORMATS, default="text", metavar="NAME", help=", ".join(FORMATS))
    add(
        "--select",
        type=_names,
        action="extend",
        metavar="RULES",
        help="report only these rules (with commas between), or `all`",
    )
    add(
        "--ignore",
        type=_names,
        action="extend",
        default=[],
        metavar="RULES",
        help="do not report these rules",
    )
    add("--fix", action="store_true", help="apply each finding's best fix, if that is safe")
    add("--unsafe-fixes", action="store_true", help="also those that choose among meanings")
    add("--diff", action="store_true", help="print the fixes as a diff, and write nothing")
    add("-v", "--verbose", action="store_true", help="list each backward, with its gaps")
    add("--force-exclude", action="store_true", help="apply `exclude` to named paths too")
    add("--stdin-filename", metavar="PATH", help="read standard input as this file")
    add("-j", "--jobs", type=_count, metavar="N", help="processes to use; default: all cores")
    return parser


def _names(text: str) -> list[str]:
    if names := text.replace(",", " ").split():
        return names
    raise argparse.ArgumentTypeError("expected a rule's name")


def _count(text: str) -> int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"expected a number from 1, not {text!r}")


def _expand(path: str) -> list[str]:
    """The shells of Windows leave `*.py` to the program."""
    if "*" not in path and "?" not in path:
        return [path]
    from glob import glob

    return sorted(glob(path, recursive=True)) or [path]
