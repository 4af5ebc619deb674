"""Runs a command from PATH as a child, which is traced as any other child is."""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from itertools import takewhile

from gradguard.tracer.arguments import Program
from gradguard.tracer.options import CannotTraceError

_PYTHON = re.compile(r"python[\d.]*t?(\.exe)?", re.IGNORECASE)
_SKIPS_STARTUP = re.compile(r"-[bBdiOPqsuvx]*[EIS]")
# A scheduler or `kill` sends these to us alone. A terminal sends Ctrl-C to the child as well.
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def find(program: Program) -> str | None:
    """The path of the command that `program` names. A file of that name is a script, and wins."""
    target = program.target
    is_python = _PYTHON.fullmatch(os.path.basename(target))
    is_here = os.path.isfile(target) or os.path.isfile(os.path.join(target, "__main__.py"))
    if program.is_module or (is_here and not (is_python and os.path.dirname(target))):
        return None
    path = shutil.which(target)
    if path and is_python:
        for flag in takewhile(lambda each: each.startswith("-"), program.arguments):
            if _SKIPS_STARTUP.match(flag):
                raise CannotTraceError(
                    f"cannot trace `python {flag}`: it would not load the tracer"
                )
    return path


def run(path: str, program: Program) -> int:
    """Gives the exit status; a negative one names the signal that ended the command."""
    try:
        child = subprocess.Popen([path, *program.arguments], close_fds=False)
    except OSError as error:
        raise CannotTraceError(f"cannot run {program.target!r}: {error.strerror}") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in _PASSED_ON:
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: child.send_signal(number))
    return child.wait()


def end_by_signal(number: int) -> None:
    """Ends this process as the command ended, which a shell tells from an exit."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
