"""Traces the Python processes that the program starts: spawned workers, torchrun's ranks.

A forked child inherits the session. Any other finds `startup/sitecustomize.py` on its path.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
from types import TracebackType
from typing import Any

from gradguard.tracer import activation, stacks
from gradguard.tracer.errors import strip_tracer_frames
from gradguard.tracer.options import CannotTraceError
from gradguard.tracer.output import FindingOutput
from gradguard.tracer.progress import Progress
from gradguard.tracer.report_file import ReportFile

_PARENT = "GRADGUARD_PARENT"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")

_inherited: FindingOutput | None = None
_progress: Progress | None = None


def count_backwards(output: FindingOutput, stop_after: int | None) -> Progress:
    """In this process and in its forks, in place of any count for a parent's run."""
    global _progress
    if _progress is not None:
        activation.before_backward.remove(_progress.before_backward)
    _progress = Progress(output, stop_after)
    activation.before_backward.append(_progress.before_backward)
    activation.on_map = output.set_map
    atexit.register(_finish)
    _watch_processes()
    return _progress


def trace_children(report: ReportFile | None, stop_after: int | None) -> None:
    claimed = stacks.is_users.user_paths
    os.environ[_PARENT] = json.dumps({"report": report, "claimed": claimed, "stop": stop_after})
    folders = os.environ.get("PYTHONPATH", "")
    if _STARTUP not in folders.split(os.pathsep):
        os.environ["PYTHONPATH"] = _STARTUP + os.pathsep + folders if folders else _STARTUP


def join_parent() -> None:
    global _inherited
    if _PARENT not in os.environ:
        return
    parent = json.loads(os.environ[_PARENT])
    for path in parent["claimed"]:
        stacks.mark_as_users(path)
    output = FindingOutput(ReportFile(*parent["report"]) if parent["report"] else None)
    try:
        activation.listen(output)
    except CannotTraceError:
        return  # some other Python, which has no torch to trace
    _inherited = output
    usual_hook = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        activation.explain(error)
        usual_hook(kind, error, traceback)

    sys.excepthook = excepthook
    count_backwards(output, parent.get("stop"))


def leave_parent() -> ReportFile | None:
    """For a child that is itself `gradguard run`. Gives the parent's report."""
    global _inherited
    output, _inherited = _inherited, None
    if output is None:
        return None
    activation.stop_listening(output)
    return output.report


def _finish(has_failed: bool = False) -> None:
    if _progress is not None:
        failed = has_failed or hasattr(sys, "last_value")  # Python sets that for an uncaught error
        activation.settle(is_final=not (failed or _progress.has_stopped) and _inherited is not None)
        _progress.write()


def _watch_processes() -> None:
    """A process prints the error that ends it by itself, and `mp.spawn` turns it into an exit."""
    from multiprocessing.process import BaseProcess

    bootstrap = BaseProcess._bootstrap  # type: ignore[attr-defined]
    if bootstrap.__module__ == __name__:
        return

    def watched_bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        original = process.run

        def run() -> None:
            del process.run
            try:
                original()
            except BaseException as error:
                activation.explain(error)
                strip_tracer_frames(error)
                _finish(has_failed=True)
                raise
            _finish()  # such a process runs no exit handlers

        process.run = run
        return bootstrap(process, *args, **kwargs)

    BaseProcess._bootstrap = watched_bootstrap  # type: ignore[attr-defined]
