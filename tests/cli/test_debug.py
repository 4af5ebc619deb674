"""`GRADGUARD_DEBUG=1 gradguard check` prints gaps, and the traceback of an internal error."""

import ast

import pytest
from gradguard.analysis.roots import prefilter
from gradguard.interpreter import statements

from tests.cli.checks import BUGGY, check, check_in_process_of_its_own

GAP = "a.py:7:1: gap[unknown-call] `trainkit.lock`: it is not known what this call does\n"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    (tmp_path / "a.py").write_text(BUGGY + "import trainkit\ntrainkit.lock(x)\n")
    (tmp_path / "b.py").write_text(BUGGY + "pass\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADGUARD_DEBUG", "1")


def crash(*_):
    raise ZeroDivisionError("ours")


def test_gaps_go_to_standard_error_and_change_nothing_else(monkeypatch):
    debugged = check(".")
    monkeypatch.setenv("GRADGUARD_DEBUG", "0")
    assert GAP in debugged.err
    assert check(".") == debugged._replace(err="")


def test_gaps_come_back_from_worker_processes():
    assert GAP in check_in_process_of_its_own("--jobs", "2", ".").err


@pytest.mark.parametrize("part", ["a root", "a whole file"])
def test_an_internal_error_shows_its_traceback(part, monkeypatch):
    if part == "a root":
        monkeypatch.setitem(statements.STATEMENTS, ast.Pass, crash)
    else:
        monkeypatch.setattr(prefilter, "is_worth_analysing", crash)
    debugged = check("b.py")
    monkeypatch.delenv("GRADGUARD_DEBUG")
    plain = check("b.py")
    assert "Traceback (most recent call last):" in debugged.err and ", in crash\n" in debugged.err
    assert "Traceback" not in plain.err and "ZeroDivisionError: ours" in plain.err
    assert (debugged.status, debugged.out) == (2, plain.out)
