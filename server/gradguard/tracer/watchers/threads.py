"""Follows the program into the threads that it starts, and sees the errors that end them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from gradguard.tracer.patches import Patches
from gradguard.tracer.recorders import Recorder


def watch_threads(
    recorder: Recorder, explain: Callable[[BaseException], object], patches: Patches
) -> None:
    def starts(_: threading.Thread) -> None:
        recorder.switch(True)

    def ends(*_: object) -> None:
        recorder.switch(False)

    def fails(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value is not None:
            explain(failure.exc_value)

    patches.observe(threading.Thread, "_bootstrap_inner", starts, ends)
    patches.observe(threading, "excepthook", before=fails)
