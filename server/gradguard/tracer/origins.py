"""Stamps each autograd node with the time and the user's stack: this names the save.

In anomaly mode torch stores the result of `format_stack()` on every new node. So the mode is
kept on, with a far cheaper function in that place, while the program sees the mode as it set it.
"""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable
from sys import gettrace
from typing import Any

import torch
import torch.fx.traceback as fx_traceback

from gradguard.tracer import compiling
from gradguard.tracer.clock import Clock
from gradguard.tracer.patches import Patches
from gradguard.tracer.stacks import PACKAGE, RESUMABLE, FrameCache, Stack, capture, library_files
from gradguard.tracer.tensors import C


class NodeOrigin(list[str], FrameCache):
    """To torch, this is the formatted stack that it asked for."""

    __slots__ = ("batch", "offset", "stack", "tick")
    batch: object
    offset: int
    stack: Stack
    tick: int

    def __bool__(self) -> bool:
        return True  # though as a list it is mostly empty


def origin_of(node: Any) -> NodeOrigin | None:
    origin = node.metadata.get("traceback_")
    return origin if type(origin) is NodeOrigin else None


def _programs_stack(frame: Any) -> list[str]:
    """For the program's own anomaly mode."""
    return [each for each in traceback.format_stack(frame) if PACKAGE not in each]


class OriginTracker:
    def __init__(self, clock: Clock, patches: Patches) -> None:
        self.before_each: Callable[[], object] | None = None
        self.when_due: Callable[[], object] = lambda: None  # it sets `due` to a later tick
        self.due = 0
        self.batch = object()  # each new stamp refers to it, so its references count those alive
        self._wanted, self._check_nan = C.is_anomaly_enabled(), C.is_anomaly_check_nan_enabled()
        self._pauses: list[int] = []  # a counter that threads can share without a lock
        format_stack, get_frame = fx_traceback.format_stack, sys._getframe

        def record_origin() -> list[str]:
            if fx_traceback.should_preserve_node_meta:  # torch.compile is tracing
                new = NodeOrigin(format_stack())
                clock.now = new.tick = clock.now + 1
                new.stack = compiling.stack() or capture(get_frame())
                return new
            try:
                caller = get_frame(1)
            except ValueError:  # a thread of torch's own
                return []
            # One call of a layer makes many nodes. They share a stamp.
            last = caller.f_trace
            if (
                type(last) is NodeOrigin
                and last.offset == caller.f_lasti
                and last.tick == clock.now
            ):
                return last
            if self.before_each is not None:
                self.before_each()
            if clock.now >= self.due:
                self.when_due()
            new = NodeOrigin(_programs_stack(caller)) if self._wanted else NodeOrigin()
            clock.now = new.tick = clock.now + 1
            new.stack, new.batch = capture(caller), self.batch
            code = caller.f_code
            # A user's frame keeps its callers in that field, and a debugger needs it for itself.
            # A generator's callers change.
            if code.co_filename in library_files and not (code.co_flags & RESUMABLE or gettrace()):
                new.offset, caller.f_trace = caller.f_lasti, new
            return new

        def set_anomaly_enabled(enabled: bool, check_nan: bool = True) -> None:
            C.set_anomaly_enabled(enabled, check_nan)  # for its check of the arguments
            self._wanted, self._check_nan = enabled, check_nan
            self._apply()

        patches.replace(fx_traceback, "format_stack", record_origin)
        patches.replace(torch, "set_anomaly_enabled", set_anomaly_enabled)
        patches.replace(torch, "is_anomaly_enabled", lambda: self._wanted)
        patches.replace(torch, "is_anomaly_check_nan_enabled", lambda: self._check_nan)
        patches.on_undo(self._stop)
        self._running = True
        self._apply()

    def pause(self) -> None:
        """In a backward the mode must be off, or torch words its errors differently."""
        self._pauses.append(1)
        C.set_anomaly_enabled(self._wanted, self._check_nan)

    def resume(self) -> None:
        self._pauses.pop()
        self._apply()

    @property
    def paused(self) -> bool:
        return bool(self._pauses)

    def _stop(self) -> None:
        self._running = False
        self._apply()

    def _apply(self) -> None:
        if self._wanted or self._pauses or not self._running:
            C.set_anomaly_enabled(self._wanted, self._check_nan)
        else:
            C.set_anomaly_enabled(True, False)
