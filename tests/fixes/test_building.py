"""What `build` and `ignore_line` do to the text, and when they decline."""

import pytest
from gradguard import fixes
from gradguard.checking.check import check_paths
from gradguard.findings import FixPlan
from gradguard.hazards import Event, Hazard, Save
from gradguard.rules import describe
from gradguard.settings import Configuration
from gradguard.source.workspace import Workspace

from tests.analysis.checker import check
from tests.fixes.fixing import offers, program, weights

RESIDUAL = "def forward(x):\n    h = net(x).relu()\n    {}\n    return h\n"
TWICE = "out = net(x)\n{}\nprint(1)\nout.sum().backward()\n"


def first_fix(text, folder):
    return next(offers(text, folder))[1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("h+=x  # skip 'é'", "h = h+x  # skip 'é'"),
        ("h *= x if y is None else y", "h = h * (x if y is None else y)"),
        ("h /= x * y", "h = h / (x * y)"),
        ("h += -x * y", "h = h + -x * y"),
        ("h **= -1 + 3", "h = h ** (-1 + 3)"),
        ("h *= (x +  # why\n        y)", "h = h * (x +  # why\n        y)"),
        ("s = '🔥'; h.add_( x )", "s = '🔥'; h = h.add( x )"),
        ("if x.sum() > 0: h += 1", "if x.sum() > 0: h = h + 1"),
    ],
)
def test_out_of_place_keeps_the_rest(old, new, tmp_path):
    assert first_fix(program(RESIDUAL.format(old)), tmp_path) == program(RESIDUAL.format(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("out.backward(y)", "out.backward(y, retain_graph=True)"),
        ("out.backward(y, retain_graph=False)", "out.backward(y, retain_graph=True)"),
        (
            "out.backward(\n    y,  # seed\n)",
            "out.backward(\n    y,  # seed\n    retain_graph=True,\n)",
        ),
    ],
)
def test_a_keyword_follows_the_layout(old, new, tmp_path):
    assert first_fix(program(TWICE.format(old)), tmp_path) == program(TWICE.format(new))


@pytest.mark.parametrize(
    ("imports", "expected"),
    [
        ("from torch import nn", "import torch\nfrom torch import nn\n{}\twith torch.no_grad():"),
        (
            "import torch as th\nfrom torch import nn",
            "from torch import nn\n{}\twith th.no_grad():",
        ),
    ],
)
def test_no_grad_finds_or_imports_torch_and_keeps_tabs(imports, expected, tmp_path):
    start = "layer = nn.Linear(2, 2)\nif layer:\n"
    fixed = first_fix(f"{imports}\n{start}\tlayer.weight.zero_()\n", tmp_path)
    assert fixed.endswith(expected.format(start) + "\n\t\tlayer.weight.zero_()\n")


def test_the_flag_is_turned_off_in_another_file(tmp_path):
    files = {
        "blocks.py": "from torch import nn\nhead = nn.Sequential(nn.Tanh(), nn.ReLU(True))\n",
        "main.py": program("from blocks import head\nhead(net(x)).sum().backward()"),
    }
    assert first_fix(files, tmp_path) == files["blocks.py"].replace("True", "False")


@pytest.mark.parametrize(
    ("kind", "role", "options", "reason"),
    [
        ("insert", "after", {"code": "pass"}, "would remain"),
        ("insert", "after", {"code": "h +"}, "would not parse"),
        (
            "insert",
            "before",
            {"code": "h = h.clone(); opt.step(); net[0].bias += 1"},
            "new finding",
        ),
        ("inplace-flag", "call", {}, "does not understand"),
        ("teleport", "call", {}, "no fix of the kind"),
    ],
)
def test_a_bad_plan_is_declined(kind, role, options, reason, tmp_path):
    (finding,) = check(program(RESIDUAL.format("h += x")), tmp_path).findings
    plan = FixPlan(kind, "", False, {role: (finding.span,)}, options)
    with pytest.raises(fixes.Declined, match=reason):
        fixes.build(finding, plan, Workspace([str(tmp_path)]))


def test_a_plan_for_older_text_is_declined(tmp_path):
    text = program(RESIDUAL.format("h += x"))
    (finding,) = check(text, tmp_path).findings
    workspace = Workspace([str(tmp_path)]).fork({finding.span.file: "\n\n" + text})
    with pytest.raises(fixes.Declined):
        fixes.build(finding, finding.fixes[0], workspace)


def test_what_only_a_run_saw_has_unsafe_fixes(tmp_path):
    (seen,) = check(program(RESIDUAL.format("h += x")), tmp_path).findings
    write = Event(seen.span, "h += x")
    hazard = Hazard("inplace-on-saved", write, save=Save(write, "relu", "output"), observed=True)
    finding, workspace = describe(hazard), Workspace([str(tmp_path)])
    assert not any(plan.safe for plan in finding.fixes)
    assert [edit.text for edit in fixes.build(finding, finding.fixes[0], workspace)] == [
        "h = h + x"
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("h += x", "h += x  # gradguard: ignore[inplace-on-saved]"),
        ("h += x  # skip", "h += x  # skip  # gradguard: ignore[inplace-on-saved]"),
        ("h += \\\n  x", "h += \\\n  x  # gradguard: ignore[inplace-on-saved]"),
        (
            "h += x  # gradguard: ignore[stale-graph]",
            "h += x  # gradguard: ignore[stale-graph, inplace-on-saved]",
        ),
    ],
)
def test_ignore_line_silences_the_finding(old, new, tmp_path):
    (finding,) = check(program(RESIDUAL.format(old)), tmp_path).findings
    workspace = Workspace([str(tmp_path)])
    contents = fixes.applied([fixes.ignore_line(finding, workspace)], workspace)
    assert contents == {finding.span.file: program(RESIDUAL.format(new))}
    assert not check_paths([str(tmp_path)], workspace.fork(contents), Configuration()).findings


def test_a_forbidden_view_can_be_cloned_where_it_is_made(tmp_path):
    text = program(
        "def forward(x):\n    h = net(x)[:1].expand(4, 4)\n    h.add_(x)\n    return h\n"
    )
    cloned = text.replace("expand(4, 4)", "expand(4, 4).clone()")
    assert cloned in [fixed for _, fixed in offers(text, tmp_path)]
    assert weights(cloned, tmp_path / "cloned")


def test_the_only_statement_of_a_block_leaves_a_pass(tmp_path):
    start = "import torch\nif __name__ == '__main__':\n    "
    assert first_fix(start + "torch.autograd.set_detect_anomaly(True)", tmp_path) == start + "pass"
