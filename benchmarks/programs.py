"""Runs one of the programs under tests/cases on real torch. Not for Windows."""

from __future__ import annotations

import contextlib
import io
import math
import multiprocessing
import os
import re
import runpy
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo  # optimizers import it on first use, which would cost each child a second
from gradguard.cli.main import main as gradguard

TIMEOUT_SECONDS = 120


class Run(NamedTuple):
    error: str | None
    checksums: list[float]  # of the trained weights, from the last line that the program prints

    def agrees_with(self, other: Run) -> bool:
        return 0 < len(self.checksums) == len(other.checksums) and all(
            math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=2e-6)
            for ours, theirs in zip(self.checksums, other.checksums, strict=True)
        )


def run(folder: Path) -> Run:
    return _in_child(folder, _run_main)


def run_with_copies(folder: Path) -> Run:
    """Autograd saves a copy of each tensor, so no later write can change a gradient."""

    def start() -> None:
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
            _run_main()

    return _in_child(folder, start)


def run_traced(folder: Path, report: Path) -> Run:
    return _in_child(folder, lambda: gradguard(["run", "--report", str(report), "main.py"]))


def _run_main() -> None:
    sys.argv = ["main.py"]
    runpy.run_path("main.py", run_name="__main__")


def _in_child(folder: Path, start: Callable[[], object]) -> Run:
    """Forks, so that torch is imported once and no program affects the next."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(folder, start, sender))
    child.start()
    sender.close()
    try:
        result: Run = receiver.recv()
    except EOFError:
        result = Run(f"killed, or over {TIMEOUT_SECONDS} s", [])
    child.join()
    return result


def _child(folder: Path, start: Callable[[], object], sender: Connection) -> None:
    signal.alarm(TIMEOUT_SECONDS)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    os.chdir(folder)
    torch.set_num_threads(1)  # sums depend on the number of threads
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(folder))
    error = None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            start()
        except BaseException as raised:
            error = f"{type(raised).__name__}: {raised}"
    last_line = printed.getvalue().strip().rpartition("\n")[2]
    numbers = re.findall(r"-?\d+\.\d+(?:e[-+]?\d+)?", last_line)
    sender.send(Run(error, [float(number) for number in numbers]))
