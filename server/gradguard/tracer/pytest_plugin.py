"""`pytest --gradguard`: a test with a finding fails. Without the flag, nothing more is imported."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gradguard.tracer.reporter import TracedFinding


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gradguard").addoption(
        "--gradguard", action="store_true", help="trace autograd, and fail a test on a finding"
    )


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("gradguard"):
        return
    from gradguard.tracer import activation
    from gradguard.tracer.options import CannotTraceError

    tracing = _Tracing()
    try:
        activation.listen(tracing.findings.append)
    except CannotTraceError as error:
        raise pytest.UsageError(f"gradguard: {error}") from None
    config.add_cleanup(lambda: activation.stop_listening(tracing.findings.append))
    config.pluginmanager.register(tracing)


class _Tracing:
    def __init__(self) -> None:
        self.findings: list[TracedFinding] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        self._attach_findings((yield).get_result())

    @pytest.hookimpl(hookwrapper=True, trylast=True)  # innermost, so that `xfail` sees the failure
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        from gradguard.tracer import activation

        if call.excinfo is not None:
            activation.explain(call.excinfo.value)
        activation.settle()
        self._attach_findings((yield).get_result())

    def _attach_findings(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        from gradguard.tracer import activation

        text = "".join(traced.text() for traced in self.findings).rstrip()
        self.findings.clear()
        activation.forget_reported()
        if text and report.passed:
            report.outcome, report.longrepr = "failed", text
        elif text:
            report.sections.append(("gradguard", text))
