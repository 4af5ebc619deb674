import json
import os
import subprocess
import sys

import pytest
from gradguard.cli.formats import concise, github, sarif
from gradguard.findings import Finding, Related, Skipped, Span

from tests.cli.checks import BUGGY, check
from tests.source.helpers import write


@pytest.fixture(autouse=True)
def buggy_file(in_tmp_path):
    write(".", {"a.py": BUGGY})


def finding(name, message, cell=None):
    span = Span(os.path.abspath(name), 2, 3, 2, 9, cell)
    return Finding("stale-graph", "warning", message, span, (Related("saved", "saved", span),))


def test_text_shows_the_three_places():
    out = check(format="text").out
    assert all(line in out for line in BUGGY.splitlines()[2:])
    assert out.endswith("\nChecked 1 file: 1 error.\n1 backward: 1 followed.\n")
    assert "\x1b" not in out


def test_concise():
    [line] = check(format="concise").out.splitlines()
    assert line.startswith("a.py:4:1: error[inplace-on-saved]: ")
    assert concise.render([finding("a\nb.py", "\x1b[2J", cell=3)], colour=False) == (
        "a\\nb.py:cell 3:2:3: warning[stale-graph]: \\x1b[2J\n"
    )


def test_github():
    [line] = check(format="github").out.splitlines()
    assert line.startswith(
        "::error title=gradguard (inplace-on-saved),file=a.py,line=4,endLine=4,col=1,endColumn=7::"
    )


def test_github_keeps_the_users_text_out_of_the_command():
    assert github.render([finding("a,b:\n.ipynb", "5%\n::error::x", cell=3)]) == (
        "::warning title=gradguard (stale-graph),file=a%2Cb%3A%0A.ipynb::"
        "a,b:\\n.ipynb:cell 3:2:3: 5%25\\n::error::x%0Aa,b:\\n.ipynb:cell 3:2:3: saved\n"
    )


def test_sarif(tmp_path):
    log = check(format="sarif").json
    [run] = log["runs"]
    [result] = run["results"]
    assert (log["version"], run["columnKind"]) == ("2.1.0", "unicodeCodePoints")
    assert run["originalUriBaseIds"] == {"%SRCROOT%": {"uri": tmp_path.as_uri() + "/"}}
    rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
    assert rule["id"] == result["ruleId"] == "inplace-on-saved"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "a.py", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 4, "startColumn": 1, "endLine": 4, "endColumn": 7},
    }
    related = [place["physicalLocation"]["region"] for place in result["relatedLocations"]]
    assert sorted(region["startLine"] for region in related) == [3, 5]


@pytest.mark.parametrize("source", [BUGGY, BUGGY.splitlines(keepends=True)], ids=["text", "lines"])
def test_sarif_counts_a_notebooks_lines_in_its_json(tmp_path, source):
    cells = [{"cell_type": "markdown"}, {"cell_type": "code", "source": source}]
    text = json.dumps({"cells": cells}, indent=1)
    (tmp_path / "a.py").unlink()
    (tmp_path / "a.ipynb").write_text(text)
    [result] = check(format="sarif").json["runs"][0]["results"]
    [place] = result["locations"]
    assert "+= 1" in text.splitlines()[place["physicalLocation"]["region"]["startLine"] - 1]
    assert place["properties"] == {"cell": 2, "line": 4}


@pytest.mark.parametrize(
    ("head", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("# coding: gbk\n", "gbk")]
)
def test_a_diff_applies_whatever_the_code_page(tmp_path, head, encoding):
    text = head + BUGGY.replace("+= 1", "+= 1  # 激活").replace("\n", "\r\n")
    (tmp_path / "a.py").write_bytes(text.encode(encoding))
    command = [sys.executable, "-m", "gradguard", "check", "--diff"]
    patch = subprocess.run(
        command, env={**os.environ, "PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    subprocess.run(["git", "apply", "-p0"], input=patch.stdout, check=True, capture_output=True)
    assert (tmp_path / "a.py").read_bytes() == text.replace("+= 1", "= y + 1").encode(encoding)


def test_sarif_escapes_paths_and_messages():
    crash = Skipped(os.path.abspath("/far/é.py"), "oops", crashed=True)
    [run] = sarif.dump([finding("a #1:.py", "`net[0](1)`, `x[0]`, {0}")], [crash])["runs"]
    [result], [invocation] = run["results"], run["invocations"]
    assert result["message"]["text"] == r"`net\[0\](1)`, `x[0]`, {{0}}"
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "a%20%231%3A.py"
    [place] = invocation["toolExecutionNotifications"][0]["locations"]
    assert place["physicalLocation"]["artifactLocation"] == {"uri": "file:///far/%C3%A9.py"}
    assert not invocation["executionSuccessful"]
