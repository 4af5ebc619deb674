"""The command line of `gradguard run`."""

from __future__ import annotations

import argparse
from typing import NamedTuple

from gradguard.tracer.options import CannotTraceError

_FLAGS_WITH_A_VALUE = ("--report", "--stop-after", "-m")


class Program(NamedTuple):
    target: str
    is_module: bool
    arguments: list[str]


class RunArguments(NamedTuple):
    program: Program
    report: str | None
    stop_after: int | None
    fail_on_findings: bool
    check_nan: bool
    map: bool


def parse(argv: list[str]) -> RunArguments:
    """Raises CannotTraceError for a bad value."""
    parser = _parser()
    own = 0
    while own < len(argv) and argv[own].startswith("-"):
        flag = argv[own]
        own += 2 if flag in _FLAGS_WITH_A_VALUE else 1
        if flag == "--" or flag.startswith("-m"):
            break
    options = parser.parse_args([each for each in argv[:own] if each != "--"])
    stop_after = _count(options.stop_after)
    if options.module is not None:
        program = Program(options.module, True, argv[own:])
    elif own < len(argv):
        program = Program(argv[own], False, argv[own + 1 :])
    else:
        parser.error("name a script, a command, or a module with -m")
    flags = options.fail_on_findings, options.check_nan, options.map
    return RunArguments(program, options.report, stop_after, *flags)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradguard run",
        usage="%(prog)s [OPTION...] (SCRIPT | COMMAND | -m MODULE) [ARG...]",
        description="Runs a program unchanged, and names the line behind each autograd mistake. "
        "COMMAND is one on PATH, such as torchrun, accelerate or python. All that follows the "
        "program's name goes to the program, and the exit status is its own.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--report", metavar="FILE", help="also write the findings there, as JSON")
    add("--stop-after", metavar="N", help="end each process cleanly after N backwards")
    add("--fail-on-findings", action="store_true", help="exit with 1 if there is a finding")
    add("--check-nan", action="store_true", help="name the line of the first NaN gradient; slower")
    add("--map", action="store_true", help="at the end, print which loss reached which parameters")
    add("-m", dest="module", help="run a module, as `python -m` does")
    return parser


def _count(text: str | None) -> int | None:
    if text is None:
        return None
    if not (text.isdecimal() and len(text) < 20 and int(text)):
        raise CannotTraceError(f"--stop-after takes a number of backwards, from 1, not {text!r}")
    return int(text)
