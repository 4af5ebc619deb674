"""Words each hazard once, and hands it to whoever listens."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from gradguard.findings import Finding, Span
from gradguard.hazards import Hazard
from gradguard.reports import text
from gradguard.rules import describe
from gradguard.tracer import debugger, places, stacks
from gradguard.tracer.filtering import is_wanted
from gradguard.tracer.occurrences import WriteOccurrence
from gradguard.tracer.output import RECORD


class TracedFinding(NamedTuple):
    finding: Finding
    rank: int | None
    write: WriteOccurrence | None

    def text(self, colour: bool = False) -> str:
        in_editor = bool(os.environ.get(RECORD))  # which installs no `gradguard` command
        return text.render([self.finding], places.line_of, colour, in_editor=in_editor)


class Reporter:
    def __init__(self, notify: Callable[[TracedFinding], object]) -> None:
        self._notify = notify
        self._reported: set[tuple[str, Span]] = set()
        # The same, in a form that spares a bug in a loop all the work. It keeps the code alive.
        self._blamed: dict[tuple[str, int, int], object] = {}

    def report(
        self,
        hazard: Hazard,
        write: WriteOccurrence | None = None,
        blamed: stacks.Stack = (),
        frame: FrameType | None = None,
    ) -> None:
        """A debugger stops in `frame`; by default, in the user's present one."""
        if blamed:
            self._blamed[hazard.rule, id(blamed[0]), blamed[1]] = blamed[0]
        key = hazard.rule, hazard.blame.span
        if key in self._reported:
            return
        self._reported.add(key)
        if not is_wanted(*key):
            return
        traced = TracedFinding(describe(hazard), _rank(), write)
        self._notify(traced)
        debugger.stop_at_finding(traced, frame or stacks.user_frame(sys._getframe()))

    def has_blamed(self, stack: stacks.Stack, *rules: str) -> bool:
        return any((rule, id(stack[0]), stack[1]) in self._blamed for rule in rules)

    def forget(self) -> None:
        """From now on, report again what has been reported."""
        self._reported.clear()
        self._blamed.clear()


def _rank() -> int | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None
