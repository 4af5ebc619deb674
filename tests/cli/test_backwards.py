"""What `check` says of the backwards that it followed, or could not."""

import pytest

from tests.cli.checks import CLEAN, check
from tests.source.helpers import notebook, write

NEVER = "if False:\n    y.sum().backward()\n"
WHY = "no path that was followed leads here"
ASSUMED = """\
import torch, trainkit
net = torch.nn.Linear(2, 1)
trainkit.loss(net(torch.ones(2))).backward()
"""
UNKNOWN = "`trainkit.loss`: it is not known what this call does"


def test_the_json_report_has_each_backward_with_its_gaps():
    write(".", {"a.py": CLEAN, "b.py": ASSUMED})
    result = check()
    followed = {"file": "a.py", "line": 5, "column": 1, "end_line": 5, "end_column": 19}
    line = {"file": "b.py", "line": 3, "column": 1, "end_line": 3}
    gap = {"reason": UNKNOWN, **line, "end_column": 34}
    assert result.status == 0
    assert result.json["backwards"] == [
        {**followed, "status": "followed", "gaps": []},
        {**line, "end_column": 45, "status": "assumed", "gaps": [gap]},
    ]


def test_a_backward_in_a_notebook_has_its_cell():
    write(".", {"a.ipynb": notebook(None, CLEAN, NEVER)})
    lost = check().json["backwards"][1]
    assert (lost["status"], lost["cell"], lost["gaps"][0]["cell"]) == ("lost", 3, 3)
    assert "1 lost at a.ipynb:cell 3:2 (" in check(format="text").out


def test_a_backward_in_an_imported_file_counts_once_unless_that_is_excluded():
    script = "import torch, engine\nengine.fit(torch.ones(3, requires_grad=True))\n"
    write(".", {"train.py": script, "engine.py": "def fit(x):\n    x.exp().sum().backward()\n"})

    def statuses(*paths):
        return [(each["file"], each["status"]) for each in check(*paths).json["backwards"]]

    assert statuses("train.py") == statuses() == [("engine.py", "followed")]
    write(".", {"pyproject.toml": "[tool.gradguard]\nexclude = ['engine.py']"})
    assert statuses() == []
    assert statuses("train.py", "engine.py") == [("engine.py", "followed")]


@pytest.mark.parametrize(
    ("text", "second_line"),
    [
        ("x = 1\n", "No backward was found, so no training step was checked."),
        (CLEAN + NEVER, f"2 backwards: 1 followed, 1 lost at a.py:7 ({WHY})."),
        (CLEAN + NEVER * 2, f"3 backwards: 1 followed, 2 lost, the first at a.py:7 ({WHY})."),
    ],
    ids=["none", "one lost", "two lost"],
)
def test_a_check_that_lost_its_way_is_no_all_clear_but_passes(text, second_line):
    write(".", {"a.py": text})
    out = f"Checked 1 file: no findings in what could be followed.\n{second_line}\n"
    assert check(format="text") == (0, out, "")


def test_verbose_lists_the_gaps_and_keeps_a_report_for_programs_clean():
    write(".", {"a.py": ASSUMED})
    listed = (
        f"a.py:3:1: backward followed on assumptions; it reaches `net`\n  a.py:3:1: {UNKNOWN}\n"
    )
    assert check("--verbose", format="text").out == check(format="text").out + listed
    assert check("-v") == check()._replace(err=listed)


def test_a_file_name_cannot_steer_the_terminal():
    write(".", {"a\x1b[2J.py": CLEAN + NEVER})
    assert "\x1b" not in check("--verbose", format="text").out
