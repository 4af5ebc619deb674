"""Stops debugpy on the user's line. Its public `breakpoint()` stops in ours, or a line late."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any

from gradguard.reports.brief import brief
from gradguard.tracer.errors import catch_internal_errors
from gradguard.tracer.occurrences import WriteOccurrence
from gradguard.tracer.output import record_line

if TYPE_CHECKING:
    from gradguard.tracer.reporter import TracedFinding


@catch_internal_errors
def stop_at_finding(traced: TracedFinding, frame: FrameType | None) -> None:
    if _debugger() is not None and frame is not None:
        _send("gradguardFinding", record_line(traced))
        _suspend_with_text(frame, traced.finding.rule, brief(traced.finding))


@catch_internal_errors
def stop_at_write(occurrence: WriteOccurrence, frame: FrameType) -> None:
    """This run has found nothing yet, so the editor hands it the story of the earlier one."""
    if _debugger() is None:
        return
    _send("gradguardWrite", occurrence._asdict())
    if story := os.environ.get("GRADGUARD_STOP_STORY"):
        _suspend_with_text(frame, "stopped before the write", story)
    else:
        _suspend(frame, "CMD_SET_BREAK", "line", None)


def _debugger() -> Any:
    pydevd = sys.modules.get("pydevd")
    debugger = pydevd.get_global_debugger() if pydevd else None
    return debugger if debugger is not None and debugger.is_attached() else None


def _send(event: str, body: object) -> None:
    sys.modules["pydevd"].send_json_message({"type": "event", "event": event, "body": body})


def _suspend_with_text(frame: FrameType, title: str, text: str) -> None:
    """The debugger is shown an exception that is never raised, as editors display those in full."""
    kind = type(f"gradguard: {title}", (Exception,), {})
    traceback = TracebackType(None, frame, frame.f_lasti, frame.f_lineno)
    _suspend(frame, "CMD_ADD_EXCEPTION_BREAK", "exception", (kind, kind(text), traceback))


def _suspend(frame: FrameType, reason: str, event: str, argument: object) -> None:
    debugger, thread, profiler = _debugger(), threading.current_thread(), sys.getprofile()
    command = getattr(sys.modules["_pydevd_bundle.pydevd_comm_constants"], reason)

    def stop(*_: object) -> None:
        sys.setprofile(profiler)
        debugger.set_suspend(thread, command)
        debugger.do_wait_suspend(thread, frame, event, argument)

    # A profile callback is not traced. A direct call would itself be stopped, in library code.
    sys.setprofile(stop)
    len("")  # any call fires it
