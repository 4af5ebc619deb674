"""What all parts pass to each other: places in the user's code, and what is wrong there.

These are named tuples because they hash, pickle, and cost almost nothing to import.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

Severity = Literal["error", "warning"]


class Span(NamedTuple):
    """Lines and columns count from 1, columns in code points; `end_column` is one past the end."""

    file: str  # absolute, except in reports
    line: int
    column: int
    end_line: int
    end_column: int
    cell: int | None = None  # in a notebook: from 1, Markdown cells counted; lines count in it


class Related(NamedTuple):
    """A further place in a finding's story."""

    role: str  # "saved", "backward", "write", "call", ...
    message: str
    span: Span


class TimelineEntry(NamedTuple):
    """One entry of a finding's timeline."""

    kind: str  # "forward", "save", "write", "step", "backward", "clear", "clip", ...
    text: str
    span: Span
    iteration: int | None = None
    version: int | None = None  # the tensor's, after this entry


class FixPlan(NamedTuple):
    """A fix as plain data; `gradguard.fixes` builds the edit on demand."""

    kind: str
    title: str
    safe: bool
    spans: Mapping[str, tuple[Span, ...]] = {}
    options: Mapping[str, str] = {}


class Finding(NamedTuple):
    rule: str
    severity: Severity
    message: str
    span: Span
    related: tuple[Related, ...] = ()
    fixes: tuple[FixPlan, ...] = ()  # best first
    label: str = ""  # a few words under the primary span: "overwritten here"
    story: tuple[TimelineEntry, ...] = ()  # in the order in which it happens
    why: str = ""  # why this harms the gradient, for a beginner


class Skipped(NamedTuple):
    """A file that was not analysed, or only in part."""

    file: str
    reason: str
    partial: bool = False
    crashed: bool = False  # an error of ours, not a fault of the file
    traceback: str = ""  # of that error
