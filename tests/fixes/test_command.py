"""`gradguard check --fix`, `--unsafe-fixes` and `--diff`."""

import json
import os

import pytest
from gradguard.cli import check
from gradguard.source import writing

from tests.fixes.fixing import assert_keeps_gradients, program, sides

TWO_WRITES = """
    def forward(x):
        h = net(x).relu()
        h += x  # old
        h = h + x  # new
        h = h.exp()
        h *= 2  # old
        h = h * 2  # new
        return h
"""
THREE_NETWORKS = """
    b, c = nn.Linear(4, 4), nn.Linear(4, 4)
    opt_b, opt_c = SGD(b.parameters(), lr=0.1), SGD(c.parameters(), lr=0.1)
    for _ in range(3):
        out = net(b(c(x)))
        opt.zero_grad()
        out.mean().backward(retain_graph=True)
        opt.step()
        opt_b.zero_grad()
        out.pow(2).mean().backward(retain_graph=True)
        opt_b.step()
        opt_c.zero_grad()
        out.abs().mean().backward()
        opt_c.step()
"""
NO_CLEAR = """
    for _ in range(3):
        opt.zero_grad()  # new
        net(x).mean().backward()
        opt.step()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "train.py"


@pytest.mark.parametrize(
    ("start", "encoding", "line_end"),
    [("# é\n", "utf-8-sig", "\r\n"), ("# coding: latin-1\n# é\n", "latin-1", "\r")],
)
def test_fix_changes_nothing_else_and_only_once(start, encoding, line_end, script, capsys):
    old, new = ((start + t).replace("\n", line_end).encode(encoding) for t in sides(TWO_WRITES))
    script.write_bytes(old)
    script.chmod(0o750)
    assert check.main(["--fix"]) == 0
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (new, 0o750)
    assert "Made 2 fixes." in capsys.readouterr().err
    os.utime(script, (0, 0))
    assert check.main(["--fix"]) == 0
    assert script.stat().st_mtime == 0


def test_an_unsafe_fix_needs_its_flag(script, capsys):
    old, new = sides(NO_CLEAR)
    script.write_text(old)
    assert check.main(["--fix"]) == 1
    assert script.read_text() == old
    assert "--unsafe-fixes" in capsys.readouterr().err
    assert check.main(["--fix", "--unsafe-fixes"]) == 0
    assert script.read_text() == new


def test_a_fix_that_is_dropped_is_named_with_its_reason(script, capsys):
    text = program("""
        for _ in range(3):
            with torch.no_grad(): extra = net(x).std()
            opt.zero_grad()
            (net(y).mean() + extra).backward()
            opt.step()
    """)
    script.write_text(text)
    assert check.main(["--fix", "--unsafe-fixes"]) == 1
    dropped, total = capsys.readouterr().err.splitlines()[:2]
    assert dropped.startswith('train.py: Dropped the fix "Remove `torch.no_grad()`')
    assert dropped.endswith("because the block does not have its lines to itself")
    assert (total, script.read_text()) == ("Made 0 fixes.", text)


def test_safe_fixes_come_before_any_unsafe_one(script, tmp_path):
    original = program(THREE_NETWORKS)
    script.write_text(original)
    assert check.main(["--fix", "--unsafe-fixes"]) == 0
    assert_keeps_gradients(original, script.read_text(), tmp_path)


def test_diff_writes_nothing(script, capsys):
    old, _ = sides(TWO_WRITES)
    script.write_text(old)
    check.main(["--diff"])
    assert "-    h += x\n+    h = h + x\n" in capsys.readouterr().out
    assert script.read_text() == old


def test_an_ignored_finding_is_not_fixed(script):
    text = sides(NO_CLEAR)[0].replace("opt.step()", "opt.step()  # gradguard: ignore")
    script.write_text(text)
    assert check.main(["--fix", "--unsafe-fixes"]) == 0
    assert script.read_text() == text


def test_a_file_that_changes_meanwhile_is_left_alone(script, monkeypatch, capsys):
    old, _ = sides(TWO_WRITES)
    script.write_text(old)
    write = writing.write

    def edit_then_write(source, content):
        script.write_text(old + "# edited\n")
        write(source, content)

    monkeypatch.setattr(writing, "write", edit_then_write)
    assert check.main(["--fix"]) == 2
    assert script.read_text() == old + "# edited\n"
    assert "not fixed" in capsys.readouterr().err


def test_a_notebook_keeps_its_outputs_and_magics(script):
    def notebook(text):
        cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}]
        for part in ("%matplotlib inline\n" + text).split("\n\n"):
            output = {"output_type": "stream", "name": "stdout", "text": ["kept\n"]}
            code = {"cell_type": "code", "execution_count": 7, "metadata": {"tags": ["a"]}}
            cells.append({**code, "outputs": [output], "source": part.splitlines(keepends=True)})
        whole = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
        return json.dumps(whole, indent=1) + "\n"

    path = script.with_suffix(".ipynb")
    for snippet in (TWO_WRITES, NO_CLEAR):
        old, new = map(notebook, sides(snippet))
        path.write_text(old)
        assert check.main(["--fix", "--unsafe-fixes"]) == 0
        assert path.read_text() == new
