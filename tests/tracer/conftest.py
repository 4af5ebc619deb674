import contextlib
import itertools
import runpy
import textwrap

import gradguard
import pytest

from tests.tracer import stand_in
from tests.tracer.programs import DEVICE, PRELUDE, Outcome, default_device


@pytest.fixture(scope="session", autouse=True)
def _install_device(tmp_path_factory):
    if DEVICE == stand_in.NAME:
        stand_in.install(stand_in.build(tmp_path_factory.mktemp("device")))


@pytest.fixture(params=["fast", "portable"])
def recorder(request, monkeypatch):
    monkeypatch.setenv("GRADGUARD_RECORDER", request.param)
    return request.param


@pytest.fixture
def execute(tmp_path):
    """Runs a program after the prelude; gives its path, variables and error."""
    numbers = itertools.count()

    def execute(source, around=None):
        path = tmp_path / f"program{next(numbers)}.py"
        path.write_text(PRELUDE + textwrap.dedent(source), "utf-8")
        try:
            with around or contextlib.nullcontext(), default_device():
                return path, runpy.run_path(str(path)), None
        except Exception as error:
            return path, {}, error

    return execute


@pytest.fixture
def run(execute, recorder, capsys):
    """Runs a program under each recorder."""

    def run(source):
        trace = gradguard.trace()
        path, variables, error = execute(source, trace)
        stderr = capsys.readouterr().err
        assert "internal error" not in stderr
        assert "runs untraced" not in stderr
        return Outcome(
            path.read_text("utf-8").split("\n"), trace.findings, variables, error, stderr
        )

    return run
