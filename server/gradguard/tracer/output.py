"""Where findings go, the moment they are made: standard error, the report, the editor's record."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from gradguard.reports import json_report
from gradguard.tracer.errors import print_lines, print_message
from gradguard.tracer.report_file import ReportFile, Summary, with_paths

if TYPE_CHECKING:
    from gradguard.gradient_map import GradientMap
    from gradguard.tracer.reporter import TracedFinding

RECORD = "GRADGUARD_RECORD"


class FindingOutput:
    def __init__(self, report: ReportFile | None = None, quiet: bool = False) -> None:
        """A quiet one writes to its report alone."""
        self.report = report
        self._count = 0
        self._summary = Summary()
        self._map: dict[str, Any] | None = None
        self._quiet = quiet
        record = None if quiet else os.environ.get(RECORD)
        self.record = os.path.abspath(record) if record else None

    def __call__(self, traced: TracedFinding) -> None:
        self._count += 1
        is_new = True
        try:
            if self.record:
                with open(self.record, "ab", buffering=0) as file:  # one write: ranks share it
                    file.write(json.dumps(record_line(traced)).encode() + b"\n")
            if self.report:
                is_new = self.report.add(traced)
        except OSError as error:
            print_message(f"cannot write {error.filename or 'the report'}: {error.strerror}")
        if self._quiet:
            return
        if is_new or traced.rank is None:
            _print(traced)
        else:
            print_message(f"rank {traced.rank} has the same {traced.finding.rule} finding")

    def add_progress(self, progress: Summary) -> None:
        self._summary = self._summary.joined(progress)
        if self.report:
            with contextlib.suppress(OSError):  # said when a finding is lost by it
                self.report.add_progress(progress)

    def set_map(self, gradient_map: GradientMap) -> None:
        from gradguard.reports import map_report

        self._map = map_report.dump(gradient_map)
        if self.report:
            with contextlib.suppress(OSError):
                self.report.set_map(self._map, os.getpid())

    def print_map(self) -> None:
        from gradguard.reports import map_report

        data = (self.report and self.report.gradient_map()) or self._map
        print_lines(map_report.render(data or {}))

    def totals(self) -> tuple[int, Summary]:
        """The number of findings and the summary: the whole run's, if it has a report."""
        count, summary = (self.report and self.report.totals()) or (0, self._summary)
        return count or self._count, summary


def record_line(traced: TracedFinding) -> dict[str, Any]:
    line: dict[str, Any] = with_paths(json_report.dump_finding(traced.finding), None)
    write = traced.write._asdict() if traced.write else None
    return {**line, "run": {"text": traced.text(), "rank": traced.rank, "write": write}}


def _print(traced: TracedFinding) -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # no standard error
        on_terminal = getattr(sys.stderr, "isatty", bool)()
        text = traced.text(colour=on_terminal and not os.environ.get("NO_COLOR"))
        rank = "" if traced.rank is None else f"gradguard: on rank {traced.rank}\n"
        # On a terminal, the program's standard output may have left the cursor in mid-line too.
        print_lines(("\n" if on_terminal else "") + rank + text)
