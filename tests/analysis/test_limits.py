"""Any file ends. Time is counted in the interpreter's steps, so no test here reads a clock."""

import ast
import re
from pathlib import Path

import pytest
from gradguard import limits
from gradguard.analysis import Cancelled, analyse
from gradguard.autograd.engine import Engine
from gradguard.interpreter import statements
from gradguard.source.workspace import Workspace

from tests.analysis.checker import check, write
from tests.analysis.twins import programs

START = "import sys, torch\nw = torch.ones(4, requires_grad=True)\n"
HAZARD = "out = w.exp()\nout += 1\nout.sum().backward()\n"
UNCALLED = "def {}():\n    out = w.exp()\n    out += 1\n    out.sum().backward()\n"
FIXTURES = Path(__file__).parent / "fixtures"
PAGES = (
    "control_flow",
    "conditions",
    "near_misses",
    "silent_rules",
    "training_loops",
    "unfollowed_code",
)
CURES = (
    "last-layer|rollout-buffer|counted-while|replaced-afterwards|gradient-surgery|even-and-odd"
    "|one-period|whatever-its-name|idle-once|exit-stack|only-its-choices|cleared-unused"
)
RUNAWAYS = {
    "recursion": "def f(t):\n    return f(t * 2)\nf(w)\n",
    "mutual": "def f(t):\n    return g(t) + g(t)\ndef g(t):\n    return f(t)\nf(w)\n",
    "generator": "def g():\n    yield from g()\n    yield w\nlist(g())\n",
    "constructor": "class A:\n    def __init__(self):\n        self.a = A()\nA()\n",
    "getattr": "class A:\n    def __getattr__(self, n):\n        return self.b\nA().c\n",
    "list-in-itself": "a = [w]\na.append(a)\ntorch.stack(a)\nprint(a == a, sum(a))\n",
    "copy-of-a-cycle": "import copy\nd = {}\nd['d'] = d\ncopy.deepcopy(d)\n",
    "module-in-itself": "m = torch.nn.Module()\nm.m = m\nm.eval()\nm.zero_grad()\n",
    "list-that-grows": "a = [w]\nfor t in a:\n    a.append(t)\n",
    "huge-values": "a = [w] * 10**12\ns = 'a' * 10**12\nn = 9 ** 9 ** 9\nk = 1 << 10**12\n",
    "huge-range": "for i in range(10**18):\n    t = w * i\n",
    "list-that-doubles": "a = [w]\n" + "a = a + a\n" * 60,
    "tuple-that-doubles": "a = w\n" + "a = (a, a)\n" * 60 + "d = {a: 1}\n",
    "comparison-that-doubles": "a = [w]\n" + "a = [a, a]\n" * 60 + "print(a[0] == a)\n",
    "huge-rounding": "n = round(5, -10**9)\n",
    "remainder-of-none": "for i, _ in enumerate(sys.argv):\n    print(i % None == 0, 1 % None)\n",
    "long-graph": "t = w\n" + "t = t * t\n" * 2000 + "t.sum().backward()\n",
    "long-sum": "t = " + " + ".join(["w"] * 900) + "\n",
}


def lines_found(files, folder):
    findings, skipped = check(files, folder)
    assert not [skip for skip in skipped if skip.crashed]
    return [
        (folder / each.span.file).read_text().splitlines()[each.span.line - 1].strip()
        for each in findings
    ]


@pytest.mark.parametrize("code", RUNAWAYS.values(), ids=RUNAWAYS)
def test_a_hazard_is_found_after_runaway_code(code, tmp_path):
    assert lines_found(START + code + HAZARD, tmp_path) == ["out += 1"]


def test_200_branches_in_a_row(tmp_path):
    branches = "".join(f"if args.flag{i}:\n    w = w.sin()\n" for i in range(200))
    code = f"{START}import argparse\nargs = argparse.ArgumentParser().parse_args()\n{branches}"
    assert lines_found(code + HAZARD, tmp_path) == ["out += 1"]


def test_200_optional_backwards_and_steps(tmp_path):
    update = "if args.a{0}: w.exp().sum().backward()\nif args.b{0}: opt.step(); opt.zero_grad()\n"
    code = f"{START}opt = torch.optim.SGD([w])\n" + "".join(map(update.format, range(100)))
    assert lines_found(code + UNCALLED.format("train"), tmp_path) == ["out += 1"]


@pytest.mark.parametrize("source", ["range(10)", "range(len(sys.argv))", "(1, 2, 3)"])
def test_10_nested_loops(source, tmp_path):
    loops = "".join(f"{' ' * depth}for i{depth} in {source}:\n" for depth in range(10))
    body = "".join(f"{' ' * 10}{line}\n" for line in HAZARD.splitlines())
    assert lines_found(START + loops + body, tmp_path) == ["out += 1"]


def test_a_call_tree_that_doubles_in_set_up_is_cut_off(tmp_path):
    calls = "".join(f"def f{i}(t):\n    return f{i + 1}(t) + f{i + 1}(t)\n" for i in range(40))
    code = (
        f"{START}{calls}def f40(t):\n    return w.data.add_(1)\nf0(w)\n{UNCALLED.format('train')}"
    )
    findings, skipped = check(code, tmp_path)
    assert [finding.rule for finding in findings] == ["inplace-on-saved"]
    assert not skipped


@pytest.mark.parametrize(("name", "skips"), [("f", []), ("train", [(True, False)])])
def test_a_call_tree_that_doubles_in_training_costs_its_call_or_its_root(name, skips, tmp_path):
    calls = "".join(f"def f{i}(t):\n    return f{i + 1}(t) + f{i + 1}(t)\n" for i in range(40))
    calls += "def f40(t):\n    return w.data.add_(1)\n"
    code = f"{START}{calls}w.sum().backward()\nf0(w)\n{UNCALLED.format('train')}"
    findings, skipped = check(re.sub(r"\bf(?=\d)", name, code), tmp_path)
    assert [finding.rule for finding in findings] == ["inplace-on-saved"]
    assert [(skip.partial, skip.crashed) for skip in skipped] == skips


def test_a_ring_of_imports(tmp_path):
    files = {f"m{i}.py": f"from m{(i + 1) % 30} import *\nimport main\n" for i in range(30)}
    files["main.py"] = f"from m0 import *\n{START}{HAZARD}"
    assert lines_found(files, tmp_path) == ["out += 1"]


def test_a_spent_budget_adds_no_finding(tmp_path, monkeypatch):
    code = f"""{START}opt, hidden = torch.optim.SGD([w]), w
def clear():
    opt.zero_grad()
for epoch in sys.argv:
    for batch in sys.argv:
        hidden = (hidden * w).tanh()
        hidden.sum().backward()
        torch.nn.utils.clip_grad_norm_([w], 1.0)
        opt.step()
        clear()
        hidden = hidden.detach()
"""
    monkeypatch.setattr(limits, "STEPS_BETWEEN_POLLS", 1)
    monkeypatch.setattr(limits, "STEPS_PER_LINE", 0)
    was_cut_short = set()
    for budget in [*range(2, 200, 3), 5_000]:
        monkeypatch.setattr(limits, "STEPS_PER_ROOT", budget)
        findings, skipped = check(code, tmp_path)
        assert not findings
        was_cut_short.add(bool(skipped))
    assert was_cut_short == {True, False}


def test_a_budget_may_end_in_the_middle_of_a_backward(tmp_path, monkeypatch):
    walk = Engine._walk

    def walk_once(engine, starts):
        if engine.tape.backwards and hasattr(engine.tape.backwards[0], "leaves"):
            raise limits.BudgetSpent("too many branch conditions")
        return walk(engine, starts)

    monkeypatch.setattr(Engine, "_walk", walk_once)
    code = f"{START}opt = torch.optim.SGD([w])\n{HAZARD}opt.step()\nw.sum().backward()\n"
    assert lines_found(code, tmp_path) == ["out += 1"]


def test_a_method_that_is_cut_off_leaves_no_old_result_behind(tmp_path, monkeypatch):
    code = f"""{START}class Trainer:
    def predict(self):
        self.out = w.exp()
    def prepare(self):
        self.predict()
    def optimize(self):
        self.prepare()
        self.out.sum().backward()
trainer = Trainer()
trainer.predict()
for batch in sys.argv:
    trainer.optimize()
"""
    for depth in range(1, 5):
        monkeypatch.setattr(limits, "CALL_DEPTH", depth)
        assert lines_found(code, tmp_path) == []
    assert lines_found(code.replace("self.predict()", "pass"), tmp_path)


# Each has its cure in code that some limit leaves out.
CURED = [
    each.values[0].variant("good")[0]
    for each in programs(*(FIXTURES / f"{name}.md" for name in PAGES))
    if re.search(CURES, each.id)
]
# A loop makes two passes or more, counters fit into an integer, and the stack is no budget.
LOWEST = {"REPEATED_PASSES": 2, "INTEGER_SIZE": 100, "PYTHON_STACK": limits.PYTHON_STACK}


@pytest.mark.parametrize("name", [name for name in vars(limits) if name.isupper()])
def test_no_limit_adds_a_finding(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_BETWEEN_POLLS", 1)
    monkeypatch.setattr(limits, "STEPS_PER_LINE", 0)
    monkeypatch.setattr(limits, name, LOWEST.get(name, 1))
    for number, files in enumerate(CURED):
        assert lines_found({"main.py": files["main.py"]}, tmp_path / str(number)) == [], files


def test_a_crash_costs_its_root_alone(tmp_path, monkeypatch):
    def crash(m, node):
        raise ZeroDivisionError("ours")

    monkeypatch.setitem(statements.STATEMENTS, ast.Assert, crash)
    broken = UNCALLED.format("broken").replace(":\n", ":\n    assert w\n", 1)
    code = START + UNCALLED.format("first") + broken + UNCALLED.format("last")
    findings, [skip] = check(code, tmp_path)
    assert [finding.span.line for finding in findings] == [5, 14]
    assert skip.crashed and skip.partial
    assert "`broken`" in skip.reason and "ZeroDivisionError" in skip.reason


def test_cancelling(tmp_path):
    [path] = write(START + HAZARD, tmp_path)
    with pytest.raises(Cancelled):
        analyse(str(path), Workspace([str(tmp_path)]), cancelled=lambda: True)
