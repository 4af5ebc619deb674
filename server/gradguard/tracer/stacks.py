"""The user's part of a call stack, in a form that is cheap to take and keeps no frame alive."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterator
from sys import gettrace  # the real one, which also shows our own line tracer
from types import CodeType, FrameType, TracebackType
from typing import Any

# Innermost first and flat: (code, offset, code, offset, ...). A negative offset is a line number.
Stack = tuple[Any, ...]

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_LIBRARY_FOLDERS = ("site-packages", "dist-packages", "debugpy")
RESUMABLE = 0x20 | 0x80 | 0x200  # generators and coroutines; `inspect` is slow to import


class _UserFiles(dict[str, bool]):
    """Tells, for a file name, whether it is the user's code."""

    def __init__(self) -> None:
        self.user_paths: tuple[str, ...] = ()
        self.library_folders = (PACKAGE, *_folders("stdlib", "platstdlib", "scripts"))

    def __missing__(self, file: str) -> bool:
        if file.startswith("<"):
            answer = file.startswith(("<stdin>", "<ipython-input"))
        elif file.startswith(self.user_paths):
            answer = True
        else:
            answer = not (file.startswith(self.library_folders) or _is_library(file))
        self[file] = answer
        if not answer:
            library_files.add(file)
        return answer


class FrameCache:
    """Kept in `f_trace`, a frame's one spare field, so that it goes when the frame does."""

    __slots__ = ()

    def __call__(self, *_: object) -> None:
        """Does nothing, should a debugger begin to trace while this is there."""


class _Callers(FrameCache):
    __slots__ = ("stack",)
    stack: Stack


def capture(frame: FrameType | None) -> Stack:
    """Runs for every node and write, so it walks no further than the first frame of the user's."""
    start = frame
    while frame is not None:
        code = frame.f_code
        if code.co_filename not in library_files:
            if type(cache := frame.f_trace) is _Callers:
                return (code, frame.f_lasti) + cache.stack  # noqa: RUF005  (unpacking is slower)
            if is_users[code.co_filename]:
                return (code, frame.f_lasti, *_callers(frame))
        frame = frame.f_back
    return _library_stack(start)


def _can_cache_on(frame: FrameType) -> bool:
    """A frame's callers never change, unless it is a generator's."""
    return not (frame.f_code.co_flags & RESUMABLE or gettrace())


def here() -> Stack:
    return capture(sys._getframe(1))


def of_traceback(traceback: TracebackType) -> Stack:
    """The stack at the moment when an exception was raised."""
    outer = traceback.tb_frame.f_back
    stack = capture(outer) if user_frame(outer) else ()
    for entry in entries(traceback):
        code = entry.tb_frame.f_code
        if is_users[code.co_filename]:
            stack = (code, entry.tb_lasti, *stack)
    return stack


def frames_of_traceback(traceback: TracebackType) -> list[FrameType]:
    """All frames that were running when an exception was raised, innermost first."""
    inner = [entry.tb_frame for entry in entries(traceback)]
    return [*reversed(inner), *frames(traceback.tb_frame.f_back)]


def entries(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frame(frame: FrameType | None) -> FrameType | None:
    while frame is not None and not is_users[frame.f_code.co_filename]:
        frame = frame.f_back
    return frame


def is_in_a_forward(frame: FrameType | None) -> bool:
    """Of any module, by way of its `__call__`."""
    return any(each.f_code.co_name == "_call_impl" for each in frames(frame))


def pairs(stack: Stack) -> Iterator[tuple[CodeType, int]]:
    return zip(stack[::2], stack[1::2], strict=True)


def identity(stack: Stack) -> tuple[int, ...]:
    """Equal for equal stacks. Hashing the stack itself would hash every constant of its code."""
    return (*map(id, stack[::2]), *stack[1::2])


def lies_within(inner: Stack, outer: Stack) -> bool:
    """Whether `inner` was taken during the very instruction at which `outer` was."""
    return inner[-len(outer) :] == outer


def moved(stack: Stack, old: Stack, new: Stack) -> Stack:
    """As if it had been called from `new`. A device's thread has no frames of `old` to remove."""
    return (stack[: -len(old)] if old and lies_within(stack, old) else stack) + new


def mark_as_users(path: str) -> None:
    """Counts a file or folder as the user's, wherever it is installed."""
    is_users.user_paths += (path,)
    for file in [file for file in is_users if file.startswith(path)]:
        del is_users[file]
        library_files.discard(file)


def mark_as_library(folder: str) -> None:
    is_users.library_folders += (folder + os.sep,)


def _callers(frame: FrameType) -> Stack:
    stack: Stack = ()
    unknown, caller = [(frame, 0)], frame.f_back
    while caller is not None:
        if is_users[caller.f_code.co_filename]:
            stack += (caller.f_code, caller.f_lasti)
            if type(known := caller.f_trace) is _Callers:
                stack += known.stack
                break
            unknown.append((caller, len(stack)))
        caller = caller.f_back
    for each, start in unknown:
        if each.f_trace is None and _can_cache_on(each):
            each.f_trace = cache = _Callers()
            cache.stack = stack[start:]
    return stack


def _library_stack(frame: FrameType | None) -> Stack:
    """With no frame of the user's (a library's own thread), the library's frames are the best."""
    stack: Stack = ()
    for each in frames(frame):
        file = each.f_code.co_filename
        if _is_library(file) and PACKAGE not in file and f"{os.sep}torch{os.sep}" not in file:
            stack += (each.f_code, each.f_lasti)
    return stack


def _is_library(file: str) -> bool:
    return any(
        part in _LIBRARY_FOLDERS or part.startswith("torchinductor_") for part in file.split(os.sep)
    )


def _folders(*names: str) -> list[str]:
    """On Windows, Python 3.10 imports from `lib`, where sysconfig says `Lib`."""
    folders = [*map(sysconfig.get_path, names), os.path.dirname(os.__file__)]
    return [folder + os.sep for folder in folders]


is_users = _UserFiles()
library_files: set[str] = set()  # what `is_users` has refused; a plain set is quicker to ask
