"""Watches memory that a tensor shares with a NumPy array, whose writes never pass through torch.

The only way to see such a write is to compare the memory from one line of the user's code to the
next. That is slow, so it is done in windows: in the first iterations, then 5% of the time.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import weakref
from sys import gettrace
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.jit._builtins import _register_builtin

from gradguard.tracer import stacks
from gradguard.tracer.clock import Backward, Clock, SimpleEvent
from gradguard.tracer.errors import catch_internal_errors, print_once, report_internal_error
from gradguard.tracer.hidden_writes import HiddenWrite, Sample
from gradguard.tracer.origins import OriginTracker
from gradguard.tracer.patches import Patches
from gradguard.tracer.tensors import PLAIN, C, unobserved
from gradguard.tracer.watchers.backward import BackwardWatcher
from gradguard.tracer.writes import ARRAY, UNPLACED_ARRAY, Write, WriteLog

_MOST_BUFFERS = 32
# Of a larger buffer, so many bytes are compared, in pieces spread over it.
_MOST_COMPARED_BYTES = 1 << 16
_PIECES = 16
_WINDOW_COMPARISONS = 20_000
_WINDOW_BACKWARDS = 6
_PAUSE_FACTOR = 19  # times the window's length


class _Buffer:
    __slots__ = ("pieces", "shared_at", "storage")

    def __init__(self, storage: weakref.ref[torch.UntypedStorage], shared_at: stacks.Stack) -> None:
        self.storage = storage
        self.shared_at = shared_at
        self.pieces: list[bytes] | None = None


class ArrayWatcher:
    def __init__(
        self,
        clock: Clock,
        log: WriteLog,
        origins: OriginTracker,
        backwards: BackwardWatcher,
        patches: Patches,
    ) -> None:
        self._clock = clock
        self._log = log
        self._origins = origins
        self._backwards = backwards
        self._buffers: dict[int, _Buffer] = {}
        self._thread = threading.get_ident()
        # Where the program was at the last comparison. With no stack, lines are not traced.
        self._position = SimpleEvent(0, ())
        self._tracer, self._line_tracer = self._on_call, self._on_line
        self._comparisons_left, self._backwards_left = _WINDOW_COMPARISONS, _WINDOW_BACKWARDS
        self._opened: float | None = None
        self._reopen = 0.0
        self._observe_from_numpy(patches)
        patches.observe(Tensor, "numpy", after=self._on_to_numpy)
        self._observe_as_tensor(patches)
        patches.on_undo(self._close_window)

    def _before_backward(self, _: Backward) -> None:
        if self._comparisons_left > 0 and self._buffers:
            self._compare()

    def _after_backward(self, _: Backward) -> None:
        if self._comparisons_left > 0 and not (self._buffers or self._opened):
            return  # the window begins with the first shared buffer
        if threading.get_ident() != self._thread:
            return
        if self._comparisons_left > 0:
            self._backwards_left -= 1
            if self._backwards_left <= 0:
                self._close_window()
        elif self._clock.backward_count < _WINDOW_BACKWARDS or time.monotonic() > self._reopen:
            self._comparisons_left, self._backwards_left = _WINDOW_COMPARISONS, _WINDOW_BACKWARDS
            self._start_tracing()

    def _observe_from_numpy(self, patches: Patches) -> None:
        own = Patches()
        patches.on_undo(own.undo)
        own.observe(torch, "from_numpy", after=self._on_from_numpy)

        def step_aside(*_: object, **__: object) -> None:
            own.undo()
            print_once("with torch.compile on torch 2.3, arrays of `from_numpy` are not watched")

        if torch.__version__.startswith("2.3."):  # its dynamo fails on a wrapper of this function
            patches.observe(torch, "compile", before=step_aside)

    def _observe_as_tensor(self, patches: Patches) -> None:
        """TorchScript knows this function by its `id`."""
        _register_builtin(torch.as_tensor, "aten::as_tensor")
        patches.observe(torch, "as_tensor", after=self._on_from_numpy)
        _register_builtin(torch.as_tensor, "aten::as_tensor")
        _registered.append(torch.as_tensor)

    @catch_internal_errors
    def _on_from_numpy(self, tensor: Tensor, array: Any = None, *_: object, **__: object) -> None:
        numpy = sys.modules.get("numpy")
        if numpy is None or type(array) is not numpy.ndarray or type(tensor) not in PLAIN:
            return
        owner = array
        while isinstance(owner.base, numpy.ndarray):
            owner = owner.base
        # Mapped and shared memory can go away under an array, and must not be read then.
        if (owner.base is None or isinstance(owner.base, Tensor)) and tensor.is_cpu:
            storage = tensor.untyped_storage()
            if not storage.resizable():  # else it is a copy
                self._watch(storage)

    @catch_internal_errors
    def _on_to_numpy(self, _: object, tensor: Tensor, **__: object) -> None:
        with C.DisableTorchFunction():
            if type(tensor) in PLAIN and tensor.is_cpu and not tensor.is_inference():
                self._watch(tensor.untyped_storage())

    def _watch(self, storage: Any) -> None:
        key, buffers = storage._cdata, self._buffers
        if key in buffers or threading.get_ident() != self._thread or not storage.nbytes():
            return
        if self._before_backward not in self._backwards.before:  # most programs never get here
            self._backwards.before.insert(0, self._before_backward)
            self._backwards.after.append(self._after_backward)
        if len(buffers) >= _MOST_BUFFERS:  # the oldest ones last longest, and so do their bugs
            buffers.pop(list(buffers)[_MOST_BUFFERS // 2], None)
        buffers[key] = _Buffer(
            weakref.ref(storage, lambda _: buffers.pop(key, None)), stacks.here()
        )
        if self._comparisons_left > 0:
            self._start_tracing()

    def _start_tracing(self) -> None:
        if not self._buffers or torch.utils.data.get_worker_info():
            return
        self._opened = self._opened or time.monotonic()
        self._compare()
        if gettrace() not in (None, self._tracer):
            # A debugger has the slot. Comparing at each new node still tells when, if not where.
            self._position = SimpleEvent(self._clock.now, ())
            self._origins.before_each = self._on_new_node
            return
        if sys.gettrace is gettrace:  # programs ask it whether they are being debugged
            sys.gettrace = self._programs_tracer
        sys.settrace(self._tracer)
        frames = [
            f for f in stacks.frames(sys._getframe()) if stacks.is_users[f.f_code.co_filename]
        ]
        for frame in frames:
            frame.f_trace = self._line_tracer
        self._set_position(frames[0] if frames else None)

    def _close_window(self) -> None:
        self._comparisons_left = 0
        self._stop_tracing()
        now = time.monotonic()
        self._reopen, self._opened = now + _PAUSE_FACTOR * (now - (self._opened or now)), None
        for buffer in list(self._buffers.values()):
            buffer.pieces = None

    def _stop_tracing(self) -> None:
        self._origins.before_each = None
        if sys.gettrace == self._programs_tracer:
            sys.gettrace = gettrace
        if gettrace() is self._tracer:
            sys.settrace(None)
            for frame in stacks.frames(sys._getframe()):
                if frame.f_trace is self._line_tracer:
                    frame.f_trace = None

    def _programs_tracer(self) -> Any:
        return None if (tracer := gettrace()) is self._tracer else tracer

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._line_tracer if stacks.is_users[frame.f_code.co_filename] else None

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        try:
            if not self._buffers or gettrace() is not self._tracer:
                self._stop_tracing()
                return None
            self._compare()
            self._set_position(stacks.user_frame(frame.f_back) if event == "return" else frame)
        except Exception as error:
            self._close_window()
            report_internal_error(error)
        return self._line_tracer

    @catch_internal_errors
    def _on_new_node(self) -> None:
        self._compare()
        self._position = SimpleEvent(self._clock.now + 1, ())

    def _set_position(self, frame: FrameType | None) -> None:
        stack = (frame.f_code, -frame.f_lineno, *stacks.capture(frame)[2:]) if frame else ()
        self._position = SimpleEvent(self._clock.now, stack)

    def _compare(self) -> None:
        for key, buffer in list(self._buffers.items()):
            storage = buffer.storage()
            if storage is None:
                continue
            try:
                address, places = storage.data_ptr(), _places(storage.nbytes())
            except RuntimeError:  # the compiler's stand-in has no memory; only it is given up
                self._buffers.pop(key, None)
                continue
            old = buffer.pieces
            buffer.pieces = [ctypes.string_at(address + at.start, len(at)) for at in places]
            if old is not None and old != buffer.pieces and self._position.tick:
                for place, before, now in zip(places, old, buffer.pieces, strict=False):
                    if before != now and len(before) == len(now):
                        self._changed(key, buffer, place, before)
        self._comparisons_left -= len(self._buffers)
        if self._comparisons_left <= 0:
            self._close_window()

    def _changed(self, storage: int, buffer: _Buffer, place: range, before: bytes) -> None:
        tick, stack = self._position.tick, self._position.stack
        operation = ARRAY if stack else UNPLACED_ARRAY
        with unobserved():
            old = Sample(torch.frombuffer(bytearray(before), dtype=torch.uint8), (1,), place.start)
        write = Write(storage, -1, tick, stack or buffer.shared_at, operation)
        self._log.hidden.add(HiddenWrite(write, place, old))


def _places(size: int) -> list[range]:
    if size <= _MOST_COMPARED_BYTES:
        return [range(size)] if size else []
    length = _MOST_COMPARED_BYTES // _PIECES
    starts = ((size - length) * piece // (_PIECES - 1) for piece in range(_PIECES))
    return [range(start, start + length) for start in starts]


_registered: list[object] = []  # TorchScript's table holds ids, which must not be used again
