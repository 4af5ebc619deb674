"""`with gradguard.trace():`"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from gradguard.findings import Finding
from gradguard.tracer import activation
from gradguard.tracer.output import FindingOutput
from gradguard.tracer.progress import Progress, end_of
from gradguard.tracer.report_file import ReportFile

if TYPE_CHECKING:
    from gradguard.tracer.reporter import TracedFinding


class Trace:
    """`findings` grows as they are made, and stays after the block."""

    def __init__(self, report: str | os.PathLike[str] | None = None) -> None:
        self.findings: list[Finding] = []
        self._report_path = report

    def __enter__(self) -> Trace:
        report = None if self._report_path is None else ReportFile.begin(self._report_path)
        # Under `gradguard run`, pytest or another block, findings are printed already.
        self._output = FindingOutput(report, quiet=bool(activation.listeners()))
        activation.listen(self._on_finding)
        activation.forget_reported()
        self._progress = Progress(FindingOutput(report, quiet=True))
        activation.before_backward.append(self._progress.before_backward)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is not None:
                activation.explain(error)
            activation.settle(is_final=end_of(error) == "finished")
            self._progress.write(end_of(error))
        finally:
            activation.before_backward.remove(self._progress.before_backward)
            activation.stop_listening(self._on_finding)

    def _on_finding(self, traced: TracedFinding) -> None:
        self.findings.append(traced.finding)
        self._output(traced)
