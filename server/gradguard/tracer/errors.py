"""Keeps the tracer out of the program's way: its errors, and its frames in tracebacks."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from gradguard.tracer import stacks

_P = ParamSpec("_P")
_T = TypeVar("_T")

internal_error_sites: set[tuple[str, int]] = set()  # the places of our errors in this session
after_failed_call: list[Callable[[], object]] = []  # it may have missed an event of the program
printed_messages: set[str] = set()  # by `print_once`, in this session


def catch_internal_errors(function: Callable[_P, _T]) -> Callable[_P, _T | None]:
    """An error in `function` is mentioned once, and the call gives None."""

    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            for listener in after_failed_call:
                listener()
            report_internal_error(error)
            return None

    wrapper.__wrapped__ = function  # type: ignore[attr-defined]
    return wrapper


def report_internal_error(error: Exception) -> None:
    if isinstance(error, RecursionError):  # the program is about to meet its own
        return
    places = [
        (entry.tb_frame.f_code.co_filename, entry.tb_lineno)
        for entry in stacks.entries(error.__traceback__)
    ]
    if places and not stacks.is_users[places[-1][0]]:
        file, line = [place for place in places if place[0].startswith(stacks.PACKAGE)][-1]
        if (file, line) not in internal_error_sites:
            internal_error_sites.add((file, line))
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            print_message(
                f"internal error at {os.path.basename(file)}:{line} ({cause}); "
                "the program goes on, but a finding may be missed"
            )
        return
    raise error  # the user's signal handler interrupted us, say with a time limit


def print_lines(text: str) -> None:
    """An open tqdm bar leaves the cursor at the end of its line, even in a pipe or a file."""
    with contextlib.suppress(AttributeError, OSError, ValueError):  # no standard error
        bars = getattr(getattr(sys.modules.get("tqdm"), "tqdm", None), "_instances", None)
        sys.stderr.write("\n" + text.removeprefix("\n") if bars else text)
        sys.stderr.flush()


def print_message(message: str) -> None:
    print_lines(f"gradguard: {message}\n")


def print_once(message: str) -> None:
    if message not in printed_messages:
        printed_messages.add(message)
        print_message(message)


def strip_tracer_frames(error: BaseException) -> None:
    """Takes our frames out of the error's traceback. A bare `raise` adds none again."""
    for each in cause_chain(error):
        kept = [
            entry
            for entry in stacks.entries(each.__traceback__)
            if not entry.tb_frame.f_code.co_filename.startswith(stacks.PACKAGE)
        ]
        for entry, following in zip(kept, [*kept[1:], None], strict=False):
            entry.tb_next = following
        each.__traceback__ = kept[0] if kept else None


def only_quotes_another(error: BaseException) -> bool:
    """As the error that a worker's parent raises, which has the real one in its text."""
    return "Traceback (most recent call last)" in str(error)


def cause_chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
