"""Standard output and standard error: colour, progress, and readers that go away."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import time
from typing import TextIO

from gradguard.reports.places import display_path
from gradguard.reports.terminal import printable

__all__ = ["OutputError", "Progress", "display_path", "error", "note", "out", "prepare", "warn"]


class OutputError(Exception):
    """Standard output takes no more, as on a full disk."""


class Progress:
    """A line on the terminal that counts files, once a run has taken long enough to need it."""

    DELAY = 0.5
    INTERVAL = 0.1

    def __init__(self) -> None:
        self._due = time.monotonic() + self.DELAY
        self._width = 0

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._width:
            _write(sys.stderr, f"\r{'':{self._width}}\r")

    def __call__(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._due and _is_terminal(sys.stderr):
            line = f"Checked {done:,} of {total:,} files"
            self._due, self._width = now + self.INTERVAL, len(line)
            _write(sys.stderr, f"\r{line}")


def prepare() -> None:
    """No name in the user's code may fail to print."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", newline="\n")


def out(text: str | bytes) -> None:
    """To standard output; bytes are not re-encoded. `gradguard check | head` is no error."""
    failure = _write(sys.stdout, text)
    if failure and not isinstance(failure, BrokenPipeError):
        raise OutputError(f"cannot write the output: {failure.strerror or failure}")


def note(text: str) -> None:
    """Writes lines to standard error."""
    _write(sys.stderr, text.removesuffix("\n") + "\n")


def warn(message: str) -> None:
    note(f"gradguard: warning: {printable(message)}")


def error(message: str) -> None:
    note(f"gradguard: error: {printable(message)}")


def wants_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0"):
        return True
    # The old Windows console would print the codes; every newer terminal sets one of these.
    capable = os.name != "nt" or any(map(os.environ.get, ("WT_SESSION", "TERM_PROGRAM", "TERM")))
    return capable and _is_terminal(sys.stdout)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def _write(stream: TextIO | None, text: str | bytes) -> OSError | None:
    if stream is None:  # closed before the start
        return None
    try:
        if isinstance(text, bytes):
            stream.buffer.write(text)
        else:
            stream.write(text)
        stream.flush()
    except OSError as failure:
        # Python flushes again as it exits, and would complain.
        with contextlib.suppress(OSError), open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), stream.fileno())
        return failure
    return None
