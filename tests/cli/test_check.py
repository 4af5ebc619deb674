import io
import sys

import pytest
from gradguard import __version__
from gradguard.checking import check as checking

from tests.cli.checks import BUGGY, CLEAN, check, gradguard
from tests.source.helpers import notebook, write

MODEL = """\
def activate(x):
    y = x.exp()
    y += 1
    return y
"""
TRAIN = """\
import torch
from lib.model import activate
activate(torch.ones(3, requires_grad=True)).sum().backward()
"""


def test_exit_status_says_whether_there_are_findings():
    write(".", {"good.py": CLEAN, "sub/bad.py": BUGGY})
    summary = "Checked 1 file: no findings.\n1 backward: 1 followed.\n"
    assert check("good.py", format="text") == (0, summary, "")
    result = check()
    assert (result.status, result.places, result.err) == (1, [("sub/bad.py", 4, 1)], "")


def test_a_broken_file_is_named_and_the_others_are_checked():
    write(".", {"good.py": CLEAN, "old.py": "\n\nprint 'x'"})
    result = check()
    [skipped] = result.json["skipped"]
    assert (result.status, skipped["file"]) == (0, "old.py")
    assert skipped["reason"].startswith("syntax error on line 3: ")
    assert "skipped old.py: syntax error on line 3" in check(format="concise").err
    assert check("old.py").status == 2


def test_a_missing_path_is_a_bad_call_and_the_others_are_checked():
    write(".", {"bad.py": BUGGY})
    result = check("nothing.py", "bad.py")
    assert (result.status, result.places) == (2, [("bad.py", 4, 1)])
    assert result.err == "gradguard: error: nothing.py: No such file or directory\n"


def test_an_empty_folder_gets_a_word():
    assert check(format="text") == (
        0,
        "",
        "gradguard: warning: found no Python file or notebook to check\n",
    )


def test_a_crash_costs_one_file(monkeypatch):
    analyse = checking.analyse
    monkeypatch.setattr(
        checking,
        "analyse",
        lambda path, *rest, **more: (
            1 / 0 if path.endswith("a.py") else analyse(path, *rest, **more)
        ),
    )
    write(".", {"a.py": CLEAN, "b.py": BUGGY})
    result = check()
    assert (result.status, result.places) == (2, [("b.py", 4, 1)])
    assert "a.py: internal error: ZeroDivisionError" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check --select stale", "--select: unknown rule `stale`"),
        ("check --format xml", "invalid choice: 'xml'"),
        ("check --unsafe-fixes", "needs --fix or --diff"),
        ("check --fix -", "cannot write to standard input"),
        ("check --diff --format json", "cannot print json"),
        ("check --stdin-filename a.py b.py", "takes no path"),
        ("check --jobs 0", "a number from 1"),
        ("chek", "did you mean `check`?"),
        (".", "did you mean `gradguard check .`?"),
        ("", "usage: gradguard COMMAND"),
    ],
)
def test_a_bad_call(arguments, message):
    result = gradguard(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_bad_settings():
    write(".", {"good.py": CLEAN, "pyproject.toml": "[tool.gradguard]\nignor = []"})
    message = "pyproject.toml: tool.gradguard: unknown key `ignor`; did you mean `ignore`?"
    assert check() == (2, "", f"gradguard: error: {message}\n")


def test_version():
    assert gradguard("--version") == (0, f"gradguard {__version__}\n", "")


def test_select_ignore_and_comments():
    write(".", {"a.py": BUGGY, "b.py": BUGGY.replace("+= 1", "+= 1  # gradguard: ignore")})
    assert check("a.py", "--select", "stale-graph,inplace-on-saved", "b.py").places == [
        ("a.py", 4, 1)
    ]
    assert check("--select", "stale-graph").status == 0
    assert check("--ignore", "stale-graph", "--ignore", "inplace-on-saved").status == 0


def test_a_finding_in_an_imported_file_shows_there_unless_that_is_excluded():
    write(".", {"train.py": TRAIN, "lib/model.py": MODEL})
    assert check("train.py").places == check().places == [("lib/model.py", 3, 5)]
    write(".", {"pyproject.toml": "[tool.gradguard]\nexclude = ['lib']"})
    assert check("train.py").places == check().places == []


def test_force_exclude():
    write(".", {"a.py": BUGGY, "pyproject.toml": "[tool.gradguard]\nexclude = ['a.py']"})
    assert check("a.py").status == 1
    assert check("--force-exclude", "a.py", format="text") == (0, "", "")


def test_a_file_outside_the_working_folder_has_its_full_path(tmp_path, monkeypatch):
    write(".", {"a.py": BUGGY, "sub/b.py": ""})
    monkeypatch.chdir("sub")
    assert check("../a.py").places == [(str(tmp_path / "a.py"), 4, 1)]


@pytest.mark.parametrize(
    ("arguments", "text", "place"),
    [
        (["-"], BUGGY, ("<stdin>", 4, 1)),
        (["--stdin-filename", "sub/new.py"], BUGGY, ("sub/new.py", 4, 1)),
        (["--stdin-filename", "train.py", "-"], TRAIN, ("lib/model.py", 3, 5)),
        (["--stdin-filename", "a.ipynb"], notebook(BUGGY), ("a.ipynb", 4, 1)),
    ],
    ids=["unnamed", "named", "over a file", "notebook"],
)
def test_standard_input(monkeypatch, arguments, text, place):
    write(".", {"train.py": "", "lib/model.py": MODEL})
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert check(*arguments).places == [place]


@pytest.mark.parametrize(
    ("content", "column"),
    [
        (BUGGY.replace("\n", "\r\n").encode("utf-8-sig"), 1),
        (BUGGY.replace("\n", "\r").encode(), 1),
        (BUGGY.replace("y", "é").encode(), 1),
        (BUGGY.replace("y += 1", "\fif True:\t'🔥'; y += 1").encode(), 16),
        (BUGGY.replace("y += 1", 'type T[U] = f"{"é"}"; y += 1').encode(), 23),
    ],
    ids=["BOM and CRLF", "CR", "names", "emoji", "new syntax"],
)
def test_any_spelling_gives_the_same_finding(content, column):
    write(".", {"a b/c d.py": content})
    assert check().places == [("a b/c d.py", 4, column)]


def test_state_flows_through_a_notebook_past_a_broken_cell():
    first, second = BUGGY.split("y += 1\n")
    write(".", {"a.ipynb": notebook(None, first, "oops(", "!ls\n%time y += 1", second)})
    result = check()
    [finding] = result.json["findings"]
    assert (finding["cell"], finding["line"], finding["column"]) == (4, 2, 7)
    assert {place["cell"] for place in finding["related"]} == {2, 5}
    text = check(format="text")
    assert "skipped part of a.ipynb: syntax error on line 1 of cell 3" in text.err
    assert "%time y += 1" in text.out


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_several_processes_give_the_same_report(monkeypatch, start):
    if start == "spawn":  # as on macOS and Windows
        monkeypatch.setattr("threading.active_count", lambda: 2)
    write(".", {"a.py": BUGGY, "b.py": "(", "train.py": TRAIN, "lib/model.py": MODEL})
    alone = check("--jobs", "1")
    assert len(alone.places) == 2
    assert check("--jobs", "2") == alone
