"""`gradguard run`: starts the program with the tracer waiting for torch, and sums up at its end."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
import threading

from gradguard.settings import Configuration, SettingsError
from gradguard.tracer import activation, arguments, children, command, python_program
from gradguard.tracer.arguments import Program, RunArguments
from gradguard.tracer.errors import print_message
from gradguard.tracer.options import CHECK_NAN, MAP, CannotTraceError, TracerOptions, check_torch
from gradguard.tracer.output import RECORD, FindingOutput
from gradguard.tracer.progress import Progress, closing_line, end_of
from gradguard.tracer.report_file import ReportFile

_FINDINGS, _BAD_CALL = 1, 2


def main(argv: list[str]) -> int:
    inherited = children.leave_parent()
    try:
        given = arguments.parse(argv)
        TracerOptions.from_environment()
        _check_settings(given.program)
        if (path := command.find(given.program)) is None:
            python_program.set_path(given.program)
            python_program.check(given.program)
            check_torch()
        run = _Run(given, inherited)
        if path is not None:
            return _run_command(run, path, given.program)
        activation.listen(run.output)
    except CannotTraceError as error:
        print_message(str(error))
        return _BAD_CALL
    return _run_python(run, given.program)


class _Run:
    def __init__(self, given: RunArguments, inherited: ReportFile | None) -> None:
        self._fails_on_findings = given.fail_on_findings
        self._process = os.getpid()
        self._scratch: str | None = None
        on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._sums_up = bool(on_terminal or given.stop_after or given.fail_on_findings)
        _check_record(os.environ.get(RECORD))
        report = _begin_report(given.report) if given.report else inherited
        self._prints_map = given.map
        os.environ.update(
            {n: "1" for n, on in ((CHECK_NAN, given.check_nan), (MAP, given.map)) if on}
        )
        if report is None and (self._sums_up or given.map):
            report = self._begin_scratch_report()
        self.output = FindingOutput(report)
        atexit.register(self.close)  # first, so that it runs last
        self.progress: Progress = children.count_backwards(self.output, given.stop_after)
        children.trace_children(report, given.stop_after)

    def status_after_success(self) -> int:
        if not self._fails_on_findings or os.getpid() != self._process:
            return 0
        threading._shutdown()  # type: ignore[attr-defined]  # the program's threads may yet find one
        return _FINDINGS if self.output.totals()[0] else 0

    def close(self) -> None:
        if os.getpid() != self._process:
            return
        if self._prints_map:
            self.output.print_map()
        if self._sums_up:
            print_message(closing_line(*self.output.totals()))
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _begin_scratch_report(self) -> ReportFile | None:
        """The processes of a run add up their counts in a report, so there has to be one."""
        try:
            self._scratch = tempfile.mkdtemp(prefix="gradguard-")
            tempfile.tempdir = None  # the program may yet set TMPDIR
            return ReportFile.begin(os.path.join(self._scratch, "report.json"))
        except OSError:
            return None


def _run_python(run: _Run, program: Program) -> int:
    try:
        python_program.run(program)
    except BaseException as error:
        activation.explain(error)
        if end_of(error) != "finished":
            activation.settle()
            run.progress.write(end_of(error))
            python_program.hide_launcher_from_traceback()
            raise
    activation.settle(is_final=not run.progress.has_stopped)
    run.progress.write("finished")
    return run.status_after_success()


def _run_command(run: _Run, path: str, program: Program) -> int:
    status = command.run(path, program)
    if status < 0:
        run.close()
        command.end_by_signal(-status)
    run.progress.write("failed" if status else "finished")
    return status or run.status_after_success()


def _check_settings(program: Program) -> None:
    """A mistake in them should not wait for the first finding."""
    try:
        script = "." if program.is_module else os.path.dirname(program.target)
        Configuration().settings_in(os.path.abspath(script))
    except SettingsError as error:
        if not isinstance(error.__context__, ImportError):  # no mistake, so the run goes on
            raise CannotTraceError(str(error)) from None


def _begin_report(path: str) -> ReportFile:
    if path.endswith(".py"):  # most likely the report's name was left out
        raise CannotTraceError(f"--report {path!r} would overwrite a Python file")
    try:
        return ReportFile.begin(path)
    except OSError as error:
        raise CannotTraceError(f"cannot write the report {path!r}: {error.strerror}") from None


def _check_record(path: str | None) -> None:
    try:
        if path:
            open(path, "ab").close()
    except OSError as error:
        raise CannotTraceError(f"cannot write the record {path!r}: {error.strerror}") from None
