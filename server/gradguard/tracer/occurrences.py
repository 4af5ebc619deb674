"""Counts the runs of each write, so that a second run can stop before the one that did harm."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from gradguard.tracer import stacks


class WriteOccurrence(NamedTuple):
    """The nth time that a line runs an operation. A new run needs only the same control flow."""

    file: str
    line: int
    site: str  # the operation
    hit: int

    @classmethod
    def parse(cls, text: str) -> WriteOccurrence:
        try:
            given = json.loads(text)
            return cls(
                str(given["file"]), int(given["line"]), str(given["site"]), int(given["hit"])
            )
        except (ValueError, KeyError, TypeError):
            raise ValueError("it is not the `write` of a finding, as JSON") from None


class OccurrenceCounter:
    def __init__(
        self, target: WriteOccurrence | None, stop: Callable[[WriteOccurrence, FrameType], object]
    ) -> None:
        self._target = target
        self._stop = stop
        self._counts: Counter[tuple[str, int, str]] = Counter()
        self._paths: dict[str, str] = {}

    def count(self, caller: FrameType | None, operation: str) -> WriteOccurrence | None:
        if (frame := stacks.user_frame(caller)) is None:
            return None
        file = frame.f_code.co_filename
        if (path := self._paths.get(file)) is None:
            path = self._paths[file] = os.path.abspath(file)
        site = path, frame.f_lineno, operation
        self._counts[site] += 1
        occurrence = WriteOccurrence(*site, self._counts[site])
        if occurrence == self._target:
            self._stop(occurrence, frame)
        return occurrence
