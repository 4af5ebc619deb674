"""What the findings about gradients that never arrive say, in a check and in a run."""

from textwrap import dedent

import pytest

from tests.analysis.checker import check
from tests.tracer.programs import NEEDS_COLUMNS, PRELUDE, named

LOOP = """
def train(loss, opt):
    for _ in range(12):
        opt.zero_grad()
        loss().backward()
        opt.step()
"""
# Each program, with words of its finding.
SAYINGS = {
    "a-term": (
        "train(lambda: net(x).sum() + net(x).detach().std(), sgd(net))",
        "a term of `loss().backward()`",
    ),
    "the-whole-loss": (
        "train(lambda: net(x).detach().std().requires_grad_(), sgd(net))",
        "so `loss().backward()`",
    ),
    "one-parameter": (
        "train(lambda: net(x).sum() + net[2].bias.data.norm(), sgd(net))",
        "to `net[2].bias`, though",
    ),
    "each-parameter-in-a-loop": (
        "train(lambda: net(x).sum() + sum(p.data.norm() for p in net.parameters()), sgd(net))",
        "to `net[0].weight` and other parameters, though",
    ),
    "numpy": (
        """
        def loss():
            return net(x).sum() + torch.from_numpy(net(x).detach().cpu().numpy()).std()
        train(loss, sgd(net))
        """,
        "out of the graph for NumPy",
    ),
}
SPENT = """
def build():
    body = net[0].parameters()
    print(len(list(body)))
    groups = [{"params": body, "lr": 0.01}, {"params": net[2].parameters()}]
    return torch.optim.SGD(groups, lr=0.1)
train(lambda: net(x).sum(), build())
"""


@pytest.fixture(params=["check", "run"])
def finding_of(request, run, tmp_path):
    def find(code):
        code = LOOP + dedent(code)
        outcome = run(code) if request.param == "run" else check(PRELUDE + code, tmp_path)
        [finding] = outcome.findings
        return finding

    return find


def calls_of(finding):
    return [place.message for place in finding.related if place.role == "call"]


@named(SAYINGS, numpy=NEEDS_COLUMNS)
def test_the_message(finding_of, name):
    code, words = SAYINGS[name]
    assert words in finding_of(code).message


def test_the_call_of_a_decorated_function_leads_to_its_cut(finding_of):
    finding = finding_of("""
        @torch.no_grad()
        def spread():
            return net(x).std()
        train(lambda: net(x).sum() + spread(), sgd(net))
    """)
    assert "this call leads to the cut" in calls_of(finding)


def test_an_empty_group_loses_parameters_and_makes_none(finding_of):
    finding = finding_of(SPENT)
    assert "`net[0].weight` and another parameter" in finding.message
    assert "this call leads to where the parameter is made" not in calls_of(finding)


def test_the_checker_shows_what_uses_a_generator_up(tmp_path):
    text = PRELUDE + LOOP + SPENT
    [finding] = check(text, tmp_path).findings
    [read] = [place.span for place in finding.related if place.role == "read"]
    assert "list(body)" in text.splitlines()[read.line - 1]


def test_a_run_names_the_sum_and_not_its_average(run):
    [finding] = run("""
        class Meter:
            mean = total = 0
            def add(self, value):
                self.mean = 0
                self.total += value
                self.mean = self.total / 2
        meter, opt = Meter(), sgd(net)
        for _ in range(40):
            loss = net(x).sum()
            meter.add(loss)
            opt.zero_grad()
            loss.backward()
            opt.step()
    """).findings
    assert "to `meter.total` each time" in finding.message
