"""The examples on the manual pages run on torch and through the analysis.

An example states its outcome in comments: `# <--` on the line to blame, `raises RuntimeError`
where torch raises, and `# prints ...` after each `print`.
"""

import contextlib
import re
import runpy
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import gradguard
import pytest
import torch
from gradguard.analysis import analyse, merge
from gradguard.explain import decode
from gradguard.rules import RULES
from gradguard.source.workspace import Workspace

from scripts.rule_lists import LISTS

ROOT = Path(__file__).parents[2]
SECTIONS = ["What happens", "Example", "Mended", "Fixes to avoid", "Fix safety", "Known limits"]


class Example(NamedTuple):
    rule: str
    section: str
    code: str

    def lines_with(self, mark):
        return [n for n, line in enumerate(self.code.splitlines(), 1) if mark in line]

    @property
    def prints(self):
        return re.findall(r"# prints (.*)", self.code)


EXAMPLES = [
    Example(rule.name, section.partition("\n")[0], code)
    for rule in RULES.values()
    for section in rule.page().split("\n## ")
    for code in re.findall(r"(?s)```python\n(.*?)```", section)
]


def each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda e: f"{e.rule}: {e.section}")


@pytest.mark.parametrize("name", RULES)
def test_a_page_has_a_bug_and_a_mended_twin_that_differ_in_outcome(name):
    page = RULES[name].page()
    assert page.startswith(f"# {name}\n\n{RULES[name].summary}\n")
    assert re.findall(r"(?m)^## (.*)", page) == SECTIONS
    (buggy,) = [e for e in EXAMPLES if (e.rule, e.section) == (name, "Example")]
    twins = [e for e in EXAMPLES if (e.rule, e.section) == (name, "Mended")]
    assert twins
    for twin in twins:
        assert not twin.lines_with("raises")
        assert buggy.lines_with("raises") or [] != buggy.prints != twin.prints != []


@each(EXAMPLES)
def test_an_example_does_on_torch_what_it_says(example, capsys, monkeypatch):
    monkeypatch.delenv("DETECT_ANOMALY", raising=False)
    raised = []
    # The examples set anomaly mode and the seed; both are put back afterwards.
    with (
        torch.autograd.set_detect_anomaly(False),
        torch.random.fork_rng(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler")
        try:
            exec(compile(example.code, "example.py", "exec"), {})
        except RuntimeError as error:
            frames = traceback.extract_tb(error.__traceback__)
            raised = [frame.lineno for frame in frames if frame.filename == "example.py"]
            assert example.rule in decode(str(error)).rules
    assert raised == example.lines_with("raises RuntimeError")
    assert capsys.readouterr().out.splitlines() == example.prints


@each([example for example in EXAMPLES if example.section in ("Example", "Mended")])
def test_the_marked_line_is_reported_and_nothing_else(example, tmp_path, monkeypatch):
    path = tmp_path / "example.py"
    path.write_text(example.code)
    findings = merge([analyse(str(path), Workspace([str(tmp_path)]))])
    if RULES[example.rule].needs_a_run:
        assert not findings
        monkeypatch.setenv("GRADGUARD_CHECK_NAN", "1")
        with contextlib.suppress(RuntimeError), torch.random.fork_rng(), gradguard.trace() as run:
            runpy.run_path(str(path))
        findings = run.findings
    expected = [(example.rule, line) for line in example.lines_with("# <--")]
    assert [(finding.rule, finding.span.line) for finding in findings] == expected
    assert len(expected) == (example.section == "Example")


@pytest.mark.parametrize("name", LISTS)
def test_the_lists_of_rules_are_up_to_date(name):
    text = (ROOT / name).read_text("utf-8")
    assert LISTS[name](text) == text, "run scripts/rule_lists.py"
    assert LISTS[name](text.replace("stale-graph", "gone")).count("stale-graph") > 0
