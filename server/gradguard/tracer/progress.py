"""Counts the backwards that a process checks, and tells the run's report how far it has come."""

from __future__ import annotations

import os
import time
import weakref

from gradguard.tracer.main_thread import MainThreadExit
from gradguard.tracer.output import FindingOutput
from gradguard.tracer.report_file import End, Summary

_SHORTEST_PAUSE = 1.0  # seconds between two updates of the report
_PAUSE_SHARE = 0.02  # of the time so far, which keeps the record of a long run short


class Progress:
    """A killed process cannot speak, so the count is also written now and then on the way."""

    def __init__(self, output: FindingOutput, stop_after: int | None = None) -> None:
        self.has_stopped = False  # by `stop_after`
        self._output = output
        self._stop_after = stop_after
        self._started = self._next_update = time.monotonic()
        self._count = self._written = 0
        self._main_thread = MainThreadExit() if stop_after is not None else None
        _counting.add(self)

    def before_backward(self) -> None:
        """The stop comes before one backward too many, so that the last step is checked too."""
        if self._count == self._stop_after:
            self.has_stopped = True
            self.write("stopped")
            if self._main_thread:
                self._main_thread.request()
            raise SystemExit(0)
        self._count += 1
        if self._count.bit_count() == 1 or time.monotonic() > self._next_update:
            self.write()

    def write(self, end: End = "cut-off") -> None:
        now = time.monotonic()
        self._next_update = now + max(_SHORTEST_PAUSE, (now - self._started) * _PAUSE_SHARE)
        new, self._written = self._count - self._written, self._count
        if new or end != "cut-off":
            self._output.add_progress(Summary(new, end))

    def reset(self) -> None:
        self.has_stopped, self._count, self._written = False, 0, 0


def _reset_in_fork() -> None:
    """A fork counts for itself."""
    for progress in _counting:
        progress.reset()


_counting: weakref.WeakSet[Progress] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_fork)


def end_of(error: BaseException | None) -> End:
    """How a program ends that `error` leaves."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return "finished"
    return "cut-off" if isinstance(error, KeyboardInterrupt) else "failed"


def closing_line(findings: int, summary: Summary) -> str:
    count, end = summary
    found = f"{findings or 'no'} finding{'' if findings == 1 else 's'}"
    if count:
        checked = f"{found} in {count:,} backward{'' if count == 1 else 's'}"
    else:
        checked = f"{found}, and no backward ran" if findings else "no backward ran"
    ending = {
        "cut-off": "; the program was cut off before the end",
        "finished": "",
        "stopped": "; stopped by --stop-after",
        "failed": "; the program failed before the end",
    }
    return checked + ending[end]
