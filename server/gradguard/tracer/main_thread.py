"""Ends the main thread from another, as `--stop-after` must when a thread runs the backwards.

It takes a signal, since nothing else ends the main thread's wait for the one that trains.
Programs leave SIGURG alone, and by default it does nothing.
"""

from __future__ import annotations

import signal
import threading
import time
from types import FrameType

from gradguard.tracer import stacks

_MOST_SIGNALS = 500
_SECONDS_BETWEEN_SIGNALS = 0.02


class MainThreadExit:
    """Does nothing on Windows, or if it is made in another thread."""

    def __init__(self) -> None:
        self._is_requested = self._is_handled = False
        self._can_signal = hasattr(signal, "SIGURG") and _in_main_thread()
        if self._can_signal:
            signal.signal(signal.SIGURG, self._on_signal)

    def request(self) -> None:
        if not self._can_signal or _in_main_thread() or self._is_requested:
            return
        self._is_requested = True
        main = threading.main_thread().ident
        # Python sleeps through a signal that comes just before a wait begins, so it is repeated.
        for _ in range(_MOST_SIGNALS):
            if self._is_handled or not main or signal.getsignal(signal.SIGURG) != self._on_signal:
                return
            signal.pthread_kill(main, signal.SIGURG)
            time.sleep(_SECONDS_BETWEEN_SIGNALS)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._is_requested or self._is_handled:
            return
        self._is_handled = True
        is_ending = any(each.f_code.co_name == "_shutdown" for each in stacks.frames(frame))
        if not is_ending and threading.main_thread().is_alive():
            raise SystemExit(0)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
