"""What the environment asks of the tracer, and whether it can be had. This imports no torch."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from typing import NamedTuple

from gradguard.tracer.occurrences import WriteOccurrence
from gradguard.tracer.output import RECORD

OLDEST_TORCH = (2, 3)
# `gradguard run` sets these for its flags, which so reach every process of the run.
CHECK_NAN, MAP = "GRADGUARD_CHECK_NAN", "GRADGUARD_MAP"


class CannotTraceError(RuntimeError):
    """Its text is one line for the user."""


class TracerOptions(NamedTuple):
    recorder: str | None = None
    counts_occurrences: bool = False
    stop_at: WriteOccurrence | None = None
    checks_nan: bool = False
    builds_map: bool = False

    @classmethod
    def from_environment(cls) -> TracerOptions:
        recorder = os.environ.get("GRADGUARD_RECORDER") or None
        if recorder not in (None, "fast", "portable"):
            raise CannotTraceError(f"GRADGUARD_RECORDER is {recorder!r}, not 'fast' or 'portable'")
        stop_at = os.environ.get("GRADGUARD_STOP_AT")
        try:
            target = WriteOccurrence.parse(stop_at) if stop_at else None
        except ValueError as error:
            raise CannotTraceError(f"cannot use GRADGUARD_STOP_AT: {error}") from None
        flags = (os.environ.get(name) == "1" for name in (CHECK_NAN, MAP))
        return cls(recorder, bool(target or os.environ.get(RECORD)), target, *flags)


def check_torch() -> None:
    version = _torch_version()
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    if numbers and numbers < OLDEST_TORCH:
        oldest = ".".join(map(str, OLDEST_TORCH))
        raise CannotTraceError(
            f"torch {version} in {sys.executable} is too old to trace; it takes {oldest} or newer"
        )


def _torch_version() -> str:
    """Empty if it cannot be told without importing torch."""
    if module := sys.modules.get("torch"):
        return str(getattr(module, "__version__", ""))
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise CannotTraceError(
            f"torch is not installed in {sys.executable}; "
            "install gradguard in the environment that you train in, and run it from there"
        )
    try:
        with open(os.path.join(os.path.dirname(spec.origin), "version.py"), "rb") as file:
            found = re.search(rb"""^__version__\b.*?['"]([^'"]+)""", file.read(), re.MULTILINE)
    except OSError:
        return ""
    return found[1].decode(errors="replace") if found else ""
