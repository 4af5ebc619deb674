"""Wherever the analysis stops knowing, it records the place and the reason."""

import ast

import pytest
from gradguard import limits
from gradguard.analysis import analyse, merge_gaps
from gradguard.gaps import Reason
from gradguard.interpreter import statements
from gradguard.source.workspace import Workspace

from tests.analysis.checker import write

START = """\
import argparse, torch, trainkit
from torch import nn
args = argparse.ArgumentParser().parse_args()
w = torch.ones(4, requires_grad=True)
opt = torch.optim.SGD([w])
w.exp().sum().backward()
"""
MODEL = "import torch\nfrom torch import nn"
FORWARD = "    def forward(self, x):\n        x += 1\n        return x"
BUSY = "; ".join(["n = 1"] * 250)
LONG = "; ".join(["w.exp()"] * 6_500)


def numbered(template, count, between="\n"):
    return between.join(template.format(i=i, next=i + 1, indent=" " * i) for i in range(count))


def program(reason, *lines):
    """The gap lies on the line that ends in `# gap`. `START` comes first, unless an import does."""
    return reason, "\n".join(lines)


PROGRAMS = [
    program(Reason.UNKNOWN_CALL, "trainkit.lock(w)  # gap"),
    program(Reason.UNKNOWN_CALL, "torch.not_in_any_table(w)  # gap"),
    program(Reason.UNKNOWN_CONTEXT, "with trainkit.untracked():  # gap", "    pass"),
    program(Reason.UNKNOWN_DECORATOR, "@trainkit.wrap  # gap", "def f(): pass", "f()"),
    program(Reason.UNKNOWN_BASE, "class A(trainkit.Base): pass  # gap", "A()"),
    program(Reason.UNKNOWN_OPERATION, "nn.functional.not_in_any_table(w)  # gap"),
    program(Reason.SKIPPED_ASSERT, "assert w.mul_(2).all()  # gap"),
    program(
        Reason.EARLY_ITEMS,
        "for loss in (w.exp().sum() * n for n in (1, 2)): loss.backward()  # gap",
    ),
    program(Reason.UNHANDLED_SYNTAX, "match args.sizes:", "    case [a, b]: pass  # gap"),
    program(Reason.REJECTED_FILE, "import os  # gap", "def name(): return os.name"),
    program(Reason.REJECTED_FUNCTION, "def f(x):  # gap", "    def inner(): pass", "    x += 1"),
    program(
        Reason.REJECTED_FUNCTION,
        "class A:",
        "    def used(self): pass",
        "    async def f(self): pass  # gap",
        "A().used()",
    ),
    program(
        Reason.LARGE_MODULE,
        "import torch  # gap",
        f"TEXT = '{'x' * 9000}'",
        "class A(torch.nn.Module):",
        FORWARD,
    ),
    program(
        Reason.SKIPPED_HANDLER,
        "try: w.exp()",
        "except KeyError: raise",
        "except ValueError: w = w.clone()  # gap",
    ),
    program(Reason.PARAMETER_TABLE, "net = nn.Linear(4, 4)", "net._parameters['bias'] = w  # gap"),
    program(
        Reason.SKIPPED_HOOK,
        "net = nn.ReLU()",
        "net.register_forward_hook(print)",
        "net(w)",
        "net.register_full_backward_hook(print)  # gap",
    ),
    program(
        Reason.CALL_DEPTH,
        numbered("def f{i}(t): f{next}(t)", 47),
        "def f47(t): f48(t)  # gap",
        "def f48(t): pass",
        "f0(w)",
    ),
    program(
        Reason.OPEN_BRANCHES,
        "def f(): pass",
        numbered("{indent}if args.a{i}:", 8),
        "        f()  # gap",
    ),
    program(
        Reason.SHALLOW_CALL,
        MODEL,
        "def last(): pass",
        "def build():",
        f"    {BUSY}",
        "    last()  # gap",
        "class A(nn.Module):",
        "    def __init__(self): build()",
        FORWARD,
    ),
    program(Reason.IDLE_CALL, f"def f(): {BUSY}", "f()", "f()  # gap"),
    program(Reason.RECURSION, "def f(t): return f(t * 2)  # gap", "f(w)"),
    program(Reason.ALWAYS_RAISES, "def f(): raise NotImplementedError", "f()  # gap"),
    program(Reason.SUMMARISED_LOOP, "for i in range(3): pass", "for i in range(99): pass  # gap"),
    program(Reason.SUMMARISED_LOOP, "i = 0", "while i < 100: i += 1  # gap"),
    program(
        Reason.DROPPED_PASSES,
        numbered("{indent}for a{i} in args.a{i}:", 5),
        "     for b in args.b: w.exp()  # gap",
    ),
    program(Reason.IDLE_LOOP, "for name in ('a', 'b'):  # gap", f"    {BUSY}"),
    program(
        Reason.MANY_ALTERNATIVES,
        "t = w",
        numbered("if args.a{i}: t = w.exp()", 5),
        "if args.b: t = w.sin()  # gap",
    ),
    program(Reason.LARGE_VALUE, "few = [w] * 3", "many = [w] * 100  # gap"),
    program(Reason.LARGE_VALUE, "n = 2 ** 8", "n = 2 ** 1000  # gap"),
    program(Reason.DEEP_CONTAINER, "trainkit.f([[w]])", "trainkit.f([[[w]]])  # gap"),
    program(Reason.COMPLEX_CONDITION, f"if {numbered('args.a{i}', 30, ' or ')}: pass  # gap"),
    program(
        Reason.MANY_RAISING_PATHS,
        "y = w.exp()",
        numbered("assert args.a != 'x'", 61),
        "if args.a != 'x': y += 1",
        "y.sum().backward()  # gap",
    ),
    program(
        Reason.UNDECIDED_HAZARD,
        "y = w[w > 0].exp()",
        "if y.shape[0] > 1: y += 1",
        "y.sum().backward()  # gap",
    ),
    program(
        Reason.UNDECIDED_HAZARD,
        "y, picked = w.exp(), w.argsort().unique()",
        "for i in picked:",
        "    y[i].backward(retain_graph=bool(i != picked[-1]))  # gap",
    ),
    program(Reason.POSSIBLE_ALIAS, "y = w.exp()", "y += 1", "y.to(args.device).add_(1)  # gap"),
    program(
        Reason.CACHED_CALL,
        "import functools, torch",
        "@functools.lru_cache(8)",
        "def f(): pass",
        "f()  # gap",
    ),
    program(Reason.ZEROED_GRADIENTS, "opt.zero_grad(True)", "opt.zero_grad(False)  # gap"),
    program(Reason.FORGOTTEN_ENTRIES, "many = [nn.ReLU()] * 30", "many = many * 30  # gap"),
    program(
        Reason.FORGOTTEN_ALTERNATIVES,
        "net = nn.ReLU()",
        numbered("if args.a == 'a{i}': net = nn.ReLU()", 12) + "  # gap",
    ),
    program(
        Reason.NO_WITNESS,
        "y = w.exp()",
        f"if {numbered('args.a{i}', 6, ' + ')} > 3: y += 1",
        "y.sum().backward()  # gap",
    ),
    program(
        Reason.LONG_SET_UP,
        "import torch",
        "def build(): pass",
        "[torch.nn.ReLU() for a in '0123456789abcdef' for b in '0123456789abcdef'",
        "    for c in '0123456789abcdef' for d in '01234567']",
        "build()  # gap",
    ),
    program(Reason.LONG_CALL, "def f(): pass", f"def g(): f(); {LONG}; f()  # gap", "g()", "f()"),
    program(
        Reason.RECURSION,
        "def f(t, n):",
        f"    {BUSY.replace('n =', 'k =')}",
        "    return f(t * 2, n - 1) if n else t  # gap",
        "f(w, 2)",
    ),
    program(
        Reason.REPEATED_TRAINING,
        f"def fit(opt): w.exp().sum().backward(); opt.step(); {LONG}",
        "for epoch in (1, 2): fit(opt)",
        "for seed in (1, 2): fit(torch.optim.SGD([w]))  # gap",
    ),
    program(Reason.LONG_PERIOD, "1 % args.period  # gap"),
    program(
        Reason.OWN_CLIPPER,
        "def clip_gradients(parameters):",
        "    for p in parameters: p.grad.clamp_(-1, 1)",
        "clip_gradients(nn.Linear(4, 4).parameters())  # gap",
    ),
    program(Reason.UNKNOWN_GRADIENTS, "trainkit.clear(opt)  # gap"),
    program(Reason.LONG_GRADIENT_HISTORY, numbered("w.sum().backward()", 6) + "  # gap"),
    program(Reason.OLD_BACKWARDS, numbered("w.sum().backward()", 16) + "  # gap"),
    program(
        Reason.SHARED_GRADIENT_GRAPH,
        "torch.autograd.grad(w.sum(), [w] * 4, create_graph=True)  # gap",
    ),
    program(
        Reason.LARGE_FIX,
        "y = w * 2",
        numbered("a{i} = y.sin()", 9),
        "y += 1",
        f"({numbered('a{i}', 9, ' + ')}).sum().backward()  # gap",
    ),
]


def gaps_of(code, folder, **options):
    [path] = write(code, folder)
    return analyse(str(path), Workspace([str(folder)]), gaps=True, **options).gaps


def assert_gap_on_marked_line(reason, code, folder):
    code = code if code.startswith("import") else START + code
    marked = {n for n, line in enumerate(code.splitlines(), 1) if line.endswith("# gap")}
    assert {gap.span.line for gap in gaps_of(code, folder) if gap.reason is reason} == marked


@pytest.mark.parametrize(("reason", "code"), PROGRAMS, ids=[each.label for each, _ in PROGRAMS])
def test_a_gap_is_recorded_where_it_lies(reason, code, tmp_path):
    assert_gap_on_marked_line(reason, code, tmp_path)


def test_a_spent_budget_is_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_PER_ROOT", 10)
    monkeypatch.setattr(limits, "STEPS_PER_LINE", 0)
    code = "; ".join(["w.exp()"] * 200) + "  # gap"
    assert_gap_on_marked_line(Reason.BUDGET_SPENT, code, tmp_path)


def test_an_internal_error_is_a_gap(tmp_path, monkeypatch):
    monkeypatch.setitem(statements.STATEMENTS, ast.Pass, lambda m, node: 1 / 0)
    assert_gap_on_marked_line(Reason.INTERNAL_ERROR, "def f(): pass\nf()  # gap", tmp_path)


def test_a_project_that_is_too_large_to_search_is_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SEARCHED_FILES", 0)
    code = "trainkit.load().embed_tokens(w).add_(1)  # gap"
    assert_gap_on_marked_line(Reason.LARGE_PROJECT, code, tmp_path)


@pytest.mark.parametrize("text", ["model: [", "defaults: [config]"])
def test_settings_that_cannot_be_read_are_a_gap(text, tmp_path):
    write({"config.yaml": text}, tmp_path)
    code = "import hydra\n@hydra.main('.', 'config')\ndef main(cfg):\n"
    code += "    hydra.utils.instantiate(cfg.model)  # gap\nmain()"
    assert_gap_on_marked_line(Reason.UNREADABLE_SETTINGS, code, tmp_path)


def test_every_reason_has_a_program():
    tested = {reason for reason, _ in PROGRAMS} | {Reason.BUDGET_SPENT, Reason.INTERNAL_ERROR}
    tested |= {Reason.LARGE_PROJECT, Reason.UNREADABLE_SETTINGS}
    only_of_backwards = {Reason.UNKNOWN_LOSS, Reason.NOT_REACHED}  # see test_backward_status.py
    assert tested | only_of_backwards == set(Reason)


def test_code_that_is_followed_in_full_has_no_gap(tmp_path):
    code = START + "def update():\n    opt.step()\n    opt.zero_grad()\nif args.train: update()"
    assert gaps_of(code, tmp_path) == ()


def test_a_gap_that_is_met_often_is_listed_once_with_its_subject(tmp_path):
    [gap] = gaps_of(START + "for n in (1, 2, 3): trainkit.lock(n)", tmp_path)
    assert (gap.subject, gap.span.column) == ("trainkit.lock", 21)


def test_a_gap_may_lie_in_an_imported_file(tmp_path):
    write({"helpers.py": "import trainkit\ndef lock(w):\n    trainkit.lock(w)"}, tmp_path)
    [gap] = gaps_of(START + "from helpers import lock\nlock(1)", tmp_path)
    assert (gap.span.file, gap.span.line) == (str(tmp_path / "helpers.py"), 3)


def test_a_method_of_an_unknown_value_is_named_with_its_receiver(tmp_path):
    [gap] = gaps_of(START + "args.writer.flush()", tmp_path)
    assert gap.subject == "args.writer.flush"


def test_code_that_another_file_runs_is_no_gap(tmp_path):
    files = {
        "main.py": START + "import plain, writing\nplain.f()\nwriting.f(w * 2)",
        "plain.py": "def f(): pass",
        "writing.py": "import torch\ndef f(x): x += 1\ndef unused(): pass",
    }
    workspace = Workspace([str(tmp_path)])
    analyses = [analyse(str(path), workspace, gaps=True) for path in write(files, tmp_path)]
    assert [len(each.gaps) for each in analyses] == [0, 1, 2]
    assert [gap.subject for gap in merge_gaps(analyses)] == ["unused"]


def test_code_that_is_run_only_for_hovers_changes_no_gap(tmp_path):
    code = START + "class A(nn.Module):\n    def forward(self, x): return trainkit.f(x)"
    assert gaps_of(code, tmp_path, notes=True) == gaps_of(code, tmp_path) != ()


@pytest.mark.parametrize(("argument", "roots"), [("args", 1), ("args, w", 2)])
def test_a_main_function_is_not_run_again_with_made_up_settings(argument, roots, tmp_path):
    code = f"{START}def train({argument}):\n    trainkit.loss().backward()\ntrain({argument})"
    [path] = write(code, tmp_path)
    assert len(analyse(str(path), Workspace([str(tmp_path)])).roots) == roots


def test_of_two_functions_that_mention_each_other_the_caller_is_run(tmp_path):
    code = """import torch
def setup(size=4):
    fit(torch.nn.Linear(size, size), torch.ones(size))
def fit(model, x):
    model(x).sum().backward()
    return setup
"""
    assert not gaps_of(code, tmp_path)
