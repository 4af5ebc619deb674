"""Runs both the checker and the tracer on every case, so that they cannot drift apart."""

import re
import runpy
import shutil
import sys

import gradguard
import pytest
import torch

from tests.analysis.checker import check
from tests.analysis.test_cases import CASES, MARK, each, sources
from tests.tracer.programs import default_device

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def traced(tmp_path, monkeypatch, capsys):
    """Runs the main.py in `tmp_path`; gives the findings, and the error that ended it."""

    def traced():
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(sys, "argv", ["main.py"])
        monkeypatch.chdir(tmp_path)
        error = None
        try:
            with gradguard.trace() as trace, torch.set_grad_enabled(True), default_device():
                runpy.run_path(str(tmp_path / "main.py"), run_name="__main__")
        except (RuntimeError, ValueError) as raised:
            error = raised
        finally:
            torch.autograd.set_detect_anomaly(False)
            for name, module in list(sys.modules.items()):
                if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                    del sys.modules[name]
        notices = re.findall(r"gradguard: (?!on rank).*", capsys.readouterr().err)
        assert not notices
        return trace.findings, error

    return traced


def lines(finding):
    return {place.span[:2] for place in (finding, *finding.related)}


def agree(one, other):
    """They may blame different lines of one story, such as a call and the write inside it."""
    return one.rule == other.rule and (one.span[:2] in lines(other) or other.span[:2] in lines(one))


@each(CASES)
def test_a_correct_program_gets_no_finding_from_a_run_either(case, tmp_path, traced):
    shutil.copytree(case / "good", tmp_path, dirs_exist_ok=True)
    assert traced() == ([], None)


@each([case for case in CASES if (case / "bad").is_dir()])
def test_both_tell_of_the_same_hazards(case, tmp_path, traced):
    files = {name: MARK.sub("", text) for name, text in sources(case / "bad").items()}
    read, _ = check(files, tmp_path)
    seen, error = traced()
    assert seen
    assert [one.message for one in seen if not any(agree(one, other) for other in read)] == []
    if error is None:  # else the run has not come to the later ones
        assert [one.message for one in read if not any(agree(one, other) for other in seen)] == []
