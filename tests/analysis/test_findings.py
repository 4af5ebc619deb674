"""What a finding holds, and how those of several files come together."""

import pickle

import pytest

from tests.analysis.checker import analyse_all, check

MODEL = """\
import torch

class Gate(torch.nn.Linear):
    def forward(self, x):
        gate = super().forward(x).sigmoid()
        gate *= x
        return gate
"""
TRAIN = """\
import torch
from model import Gate

gate = Gate(4, 4)
out = gate(torch.ones(4))
out.sum().backward()
"""


def places(finding):
    return {
        (each.role, each.span.file.rpartition("/")[2], each.span.line) for each in finding.related
    }


def test_the_story_crosses_files(tmp_path):
    [finding], _ = check({"model.py": MODEL, "train.py": TRAIN}, tmp_path)
    assert finding.span[:5] == (str(tmp_path / "model.py"), 6, 9, 6, 18)
    assert finding.severity == "error"
    assert "`gate`" in finding.message
    expected = {("saved", "model.py", 5), ("call", "train.py", 5), ("backward", "train.py", 6)}
    assert places(finding) >= expected


def test_a_warning_names_its_assumption(tmp_path):
    [finding], _ = check(MODEL, tmp_path)
    assert finding.severity == "warning"
    assert "a backward runs on what `forward` returns" in finding.message


def test_one_cause_is_one_finding(tmp_path):
    twice = TRAIN + "gate(torch.zeros(4)).mean().backward()\n"
    findings, _ = check({"model.py": MODEL, "a.py": twice, "b.py": TRAIN}, tmp_path)
    assert len(findings) == 1


def test_a_real_caller_overrules_a_guessed_one(tmp_path):
    caller = TRAIN.replace("4))\nout.sum()", "4)).detach()\ntorch.nn.Linear(4, 1)(out)")
    assert check({"model.py": MODEL, "train.py": caller}, tmp_path) == ([], [])


def test_an_analysis_pickles_and_lists_the_files_that_it_read(tmp_path):
    _, analysis = analyse_all({"model.py": MODEL, "train.py": TRAIN}, tmp_path, notes=True)
    assert pickle.loads(pickle.dumps(analysis)) == analysis
    assert analysis.dependencies == {str(tmp_path / "model.py"), str(tmp_path / "train.py")}


def test_a_broken_import_is_unknown_code(tmp_path):
    files = {"broken.py": "def (", "model.py": "import broken\n" + MODEL}
    findings, [skip] = check(files, tmp_path)
    assert len(findings) == 1
    assert skip.file == str(tmp_path / "broken.py")


def test_the_checked_code_never_runs(tmp_path):
    trace = tmp_path / "ran"
    check({"model.py": f"open({str(trace)!r}, 'w')\n{MODEL}", "train.py": TRAIN}, tmp_path)
    assert not trace.exists()


@pytest.mark.parametrize(
    ("code", "is_left_on"),
    [
        ("torch.autograd.set_detect_anomaly(True)", True),
        ("from torch.autograd import set_detect_anomaly as debug\ndebug(mode=True)", True),
        ("def main():\n    torch.autograd.set_detect_anomaly(True)", True),
        ("torch.autograd.set_detect_anomaly(False)", False),
        ("torch.autograd.set_detect_anomaly(args.debug)", False),
        ("if args.debug:\n    torch.autograd.set_detect_anomaly(True)", False),
        ("with torch.autograd.set_detect_anomaly(True):\n    pass", False),
    ],
)
def test_anomaly_mode(code, is_left_on, tmp_path):
    findings, _ = check(f"import torch\n{code}\n", tmp_path)
    assert [finding.rule for finding in findings] == ["anomaly-mode-left-on"] * is_left_on


def test_a_warning_names_the_option_that_is_only_guessed(tmp_path):
    text = """if True:
        import torch
        class Trainer:
            def __init__(self, cfg, repeats=1):
                self.cfg, self.repeats = cfg, repeats
            def fit(self):
                h = torch.ones(4, requires_grad=True).exp()
                if self.cfg.rescale and self.repeats < 3:
                    h *= 2
                h.sum().backward()
    """
    (finding,) = check(text, tmp_path).findings
    assert finding.message.endswith("that `cfg.rescale` is an option that may have any value)")


def test_no_error_needs_a_remainder_of_a_period_of_one(tmp_path):
    text = """if True:
        import argparse, torch
        period = argparse.ArgumentParser().parse_args().period
        h = torch.ones(4, requires_grad=True).exp()
        if 1 % period:
            h *= 2
        if period == {}:
            h.sum().backward()
    """
    severities = [
        finding.severity for n in (1, 5) for finding in check(text.format(n), tmp_path).findings
    ]
    assert severities == ["warning", "error"]


def test_a_backward_that_raises_does_not_hide_a_parameter_lost_elsewhere(tmp_path):
    source = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)
        self.body = [nn.Linear(4, 4)]

net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
penalty = net.head.weight.norm()
for _ in range(5):
    optimizer.zero_grad()
    loss = net.head(net.body[0](torch.randn(2, 4))).mean() + penalty
    loss.backward(retain_graph=True)
    optimizer.step()
"""
    findings = check(source, tmp_path).findings
    assert sorted(each.rule for each in findings) == ["stale-graph", "untrained-parameter"]
