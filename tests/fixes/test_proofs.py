"""A fix is safe only if the model proves it. Real torch compares all that a program prints."""

import contextlib
import io
from textwrap import dedent, indent

import pytest
from gradguard import fixes
from gradguard.analysis import merge
from gradguard.source.workspace import Workspace

from tests.analysis.checker import analyse_all, check, write
from tests.cli import checks
from tests.fixes.fixing import offers, program, weights

KIT = """\
class Warmup:
    def __init__(self, optimizer):
        self.optimizer = optimizer
    def tick(self):
        self.optimizer.param_groups[0]["lr"] /= 2
def log_norm(network):
    print(sum(p.grad.norm().item() for p in network.parameters()))
def tap(layer):
    seen = []
    layer.register_forward_hook(lambda module, args, output: seen.append(output))
    return seen
def watch(network):
    network[0].weight.register_hook(lambda gradient: print(gradient.sum().item()))
"""
GAN = """
gen = nn.Linear(4, 4)
opt_g = SGD(gen.parameters(), lr=0.1)
{before}
for i in range(3):
    {first}
    score = net(gen(x))
    loss, loss_g = score.pow(2).mean(), -score.mean()
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()
    {between}
    opt_g.zero_grad()
    loss_g.backward()
    opt_g.step()
    {last}
{after}
"""
SWA = "torch.optim.swa_utils"
# Each with whether a safe fix can be proven.
STEPS = {
    "nothing-in-between": (True, {}),
    "a-log-of-the-loss": (True, {"before": "import logging", "between": "logging.info(loss_g)"}),
    "a-group-alias": (
        True,
        {"before": "group = opt.param_groups[0]", "between": "group['lr'] /= 2"},
    ),
    "a-group-that-the-program-wrote": (
        True,
        {
            "before": "group = {'params': net.parameters(), 'lr': 0.1}\nopt = SGD([group])",
            "between": "group['lr'] /= 2",
        },
    ),
    "a-scheduled-rate-that-is-read": (
        False,
        {
            "before": "[group] = opt.param_groups\nrates = torch.optim.lr_scheduler.StepLR(opt, 1)",
            "between": "rates.step()\n    print(group['lr'])",
        },
    ),
    "two-prints": (True, {"between": "print(net[0].weight.sum().item())\n    print(i)"}),
    "a-copy-of-a-dictionary": (
        True,
        {
            "before": "import copy\nparts = {'net': net}",
            "between": "kept = copy.deepcopy(parts)",
            "after": "print(kept['net'][0].bias)",
        },
    ),
    "a-comment-that-speaks-of-hooks": (
        True,
        {"before": "# no register_hook(), DDP or checkpoint()"},
    ),
    "averaged-weights": (
        False,
        {"before": f"ema = {SWA}.AveragedModel(net)", "between": "ema.update_parameters(net)"},
    ),
    "swalr": (False, {"before": f"swa = {SWA}.SWALR(opt, 0.01)", "between": "swa.step()"}),
    "an-installed-warm-up": (
        False,
        {"before": "import kit\nwarm = kit.Warmup(opt)", "between": "warm.tick()"},
    ),
    "an-installed-reader": (False, {"before": "import kit", "last": "kit.log_norm(net)"}),
    "an-installed-hook": (False, {"before": "import kit\nkit.watch(net)"}),
    "a-hook": (False, {"before": "net[0].bias.register_hook(print)"}),
    "a-clip-that-measures": (
        False,
        {"last": "print(nn.utils.clip_grad_norm_(net.parameters(), 1e9))"},
    ),
    "a-gradient-by-its-name": (False, {"last": "print(getattr(net[0].bias, 'grad'))"}),
    "a-private-gradient": (False, {"last": "print(net[0].bias._grad)"}),
    "an-assert-on-gradients": (False, {"last": "assert net[0].bias.grad.sum().item() < 1e9"}),
    "a-handler-that-reads-gradients": (
        False,
        {
            "before": "def dump(): print(net[0].bias.grad)",
            "last": "try: int('nan')\n    except ValueError: dump()",
        },
    ),
    "a-handler-that-only-logs": (
        True,
        {"last": "try: int('nan')\n    except ValueError: print(i)"},
    ),
    "eval": (False, {"between": "print(eval('net[0].bias.sum().item()'))"}),
    "globals": (False, {"between": "print(globals().get('net')[0].bias.sum().item())"}),
    "a-generator": (
        False,
        {
            "first": "sizes = (p.sum().item() + 1 for p in net.parameters())",
            "between": "print(sum(sizes))",
        },
    ),
    "frozen-at-first": (False, {"first": "gen.requires_grad_(i > 0)"}),
    "frozen-later": (False, {"last": "if i == 2: gen.requires_grad_(False)"}),
}
# Each with the first safe fix, if there is one.
WRITES = {
    "known-dtypes": ("h = h + y", """
        def forward(x):
            h = net(x).relu()
            h += y  # do not double count
            return h
    """),
    "a-wider-operand": ("h = (h + prior).to(h.dtype)", """
        import numpy
        prior = torch.tensor(numpy.ones(4))
        def forward(x):
            h = net(x).relu()
            h += prior
            return net(h)
    """),
    "a-later-view": ("h = h.clone()", """
        def forward(x):
            h = net(x).tanh().t()
            h.masked_fill_(x > 0, 0)
            return h.t().view(-1)
    """),
    "a-second-use-in-the-statement": ("sigmoid().clone()", """
        def forward(x):
            h = net(x).sigmoid()
            h.sub_(0.5).masked_fill_(h < 0, 0)
            return h
    """),
    "an-einsum-that-is-a-view": ("h.clone() * h.clone()", """
        def forward(x):
            s = net(x)
            h = torch.einsum("bi->ib", s)
            squared = h * h
            h += 1
            return s + squared
    """),
    "a-cache": ("t.clone()", """
        import functools
        @functools.lru_cache
        def table():
            return torch.ones(4)
        def forward(x):
            t = table()
            h = net(x) * t
            t += 1
            return h
    """),
    "a-default-argument": ("sigmoid().clone()", """
        h = net(x).sigmoid()
        def show(kept=h):
            print(kept.sum().item())
        h += 1
        h.sum().backward()
        opt.step()
        show()
    """),
    "a-generator": ("sigmoid().clone()", """
        h = net(x).sigmoid()
        sums = (each.sum().item() for each in [h])
        h += 1
        h.sum().backward()
        opt.step()
        print(list(sums))
    """),
    "locals": ("sigmoid().clone()", """
        def forward(x):
            h = net(x).sigmoid()
            logs = dict(locals())
            h += 1
            print(logs["h"].sum().item())
            return h
    """),
    "a-printed-layer": (None, """
        head = nn.Sequential(nn.Sigmoid(), nn.ReLU(inplace=True))
        print(head)
        def forward(x):
            return head(net(x))
    """),
    **{
        f"a-flag-{name}": (expected, f"""
            head = nn.Sequential(nn.Sigmoid(), nn.ReLU(inplace=True))
            print({code})
            def forward(x):
                return head(net(x))
        """)
        for name, expected, code in [
            ("that-nothing-reads", "inplace=False", "head[1].training"),
            ("that-is-read", None, "head[1].inplace"),
            ("by-its-name", None, "[getattr(layer, 'inplace', None) for layer in head]"),
            ("among-the-variables", None, "vars(head[1])['inplace']"),
            ("in-a-text", None, "'%s' % head"),
        ]
    },
    "a-hook-that-keeps-the-result": (None, """
        seen, act = {}, nn.Sigmoid()
        act.register_forward_hook(lambda m, a, out: seen.update({"act": out.detach()}))
        def forward(x):
            h = act(net(x))
            h *= 2
            print(seen["act"].sum().item())
            return h
    """),
    "an-installed-hook-on-the-layer": (None, """
        import kit
        act = nn.Sigmoid()
        seen = kit.tap(act)
        def forward(x):
            h = act(net(x))
            h *= 2
            print(seen[-1].sum().item())
            return h
    """),
    "a-global-hook": (None, """
        seen, act = [], nn.Sigmoid()
        handle = nn.modules.module.register_module_forward_hook(lambda m, a, out: seen.append(out))
        h = act(net(x))
        handle.remove()
        h *= 2
        print(seen[-1].sum().item())
        h.sum().backward()
        opt.step()
    """),
    "a-hook": (None, """
        def steer(module, args, output):
            output += 1
        net[1].register_forward_hook(steer)
        def forward(x):
            return net(x)
    """),
    "a-result-that-waits-for-finally": ("net(x).relu().clone()", """
        def forward(x):
            h = net(x).relu()
            try:
                return h
            finally:
                h += y
    """),
    "a-key": ("net(x).relu().clone()", """
        names = {}
        def forward(x):
            h = net(x).relu()
            names[h] = "hidden"
            h += y
            print(h in names)
            return h
    """),
    "an-async-closure": ("net(x).relu().clone()", """
        import asyncio
        readers = []
        def hidden(x):
            h = net(x).relu()
            async def read():
                return h.sum().item()
            readers.append(read)
            asyncio.run(read())
            return h
        def forward(x):
            h = hidden(x)
            h += y
            print(asyncio.run(readers[-1]()))
            return h
    """),
    "a-delegating-generator": ("net(x).relu().clone()", """
        def stages(h):
            yield from range(1)
            print(h.sum().item())
        def forward(x):
            h = net(x).relu()
            rest = stages(h)
            next(rest)
            h += y
            list(rest)
            return h
    """),
    **{
        f"an-alias-from-{name}": ("net(x) * scale.clone()", f"""
            def forward(x):
                scale = y * 2
                alias = {alias}
                h = net(x) * scale
                scale += 1
                return h + alias
        """)
        for name, alias in {
            "a-constructor": "torch.Tensor(scale)",
            "new": "x.new(scale)",
            "broadcasting": "torch.broadcast_tensors(x, scale)[1]",
            "atleast-2d": "torch.atleast_2d(x, scale)[1]",
        }.items()
    },
    "the-text-of-an-f-string": ("weight = weight.add(1)", """
        weight = torch.ones(4)
        print(f"{(h := net(x) * weight).shape = }")
        weight.add_(1)
        h.sum().backward()
        opt.step()
    """),
}  # fmt: skip


def behaviour(text, folder, copy_saves=False):
    """The weights and the output. The package `kit` is installed, and no part of the workspace."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        trained = weights({"main.py": text, "kit.py": KIT}, folder, copy_saves)
    return pytest.approx(trained, abs=1e-6), out.getvalue()


def safe_results(text, folder):
    """The programs that the safe fixes give; each must behave as the original reads."""
    offered = list(offers(text, folder / "checked"))
    assert offered
    safe = [fixed for plan, fixed in offered if plan.safe]
    for fixed in safe:
        trained, out = behaviour(fixed, folder / "fixed")
        assert (trained.expected, out) == behaviour(text, folder / "original", copy_saves=True)
    return safe


@pytest.mark.parametrize(("is_proven", "parts"), STEPS.values(), ids=STEPS)
def test_a_step_moves_only_past_code_that_is_known(is_proven, parts, tmp_path):
    empty = dict.fromkeys(("before", "first", "between", "last", "after"), "")
    assert bool(safe_results(program(GAN.format(**empty | parts)), tmp_path)) == is_proven


@pytest.mark.parametrize(
    ("is_proven", "opening", "closing"),
    [
        (False, "try:", "except ValueError: pass"),
        (False, "with suppress(ValueError):", ""),
        (True, "try:", "except ValueError: raise"),
        (True, "try:", "except KeyboardInterrupt: pass"),
    ],
)
def test_a_step_stays_before_an_exception_that_is_survived(is_proven, opening, closing, tmp_path):
    empty = dict.fromkeys(("before", "first", "last", "after"), "")
    loop = GAN.format(between="int('1')" if is_proven else "int('nan')", **empty)
    body = indent(loop, "    ")
    text = program(f"from contextlib import suppress\n{opening}{body}\n{closing}\n")
    assert bool(safe_results(text, tmp_path)) == is_proven


@pytest.mark.parametrize(("expected", "text"), WRITES.values(), ids=WRITES)
def test_a_rebinding_keeps_dtype_layout_and_aliases(expected, text, tmp_path):
    safe = safe_results(program(text), tmp_path)
    assert expected in safe[0] if expected else not safe


BLOCK = """\
import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.act = torch.nn.Linear(4, 4), torch.nn.Sigmoid()
    def forward(self, x):
        h = self.act(self.layer(x))
        h *= 2
        return h
"""
TRAIN = "import torch, block\nblock.Block()(torch.ones(4)).sum().backward()\n"
EVALUATE = (
    "import torch, block\nnet = block.Block()\n{}\nwith torch.no_grad():\n    net(torch.ones(4))\n"
)
KEEPS_OUTPUT = "kept = []\nnet.act.register_forward_hook(lambda m, x, out: kept.append(out))"


@pytest.mark.parametrize(("change", "is_fixed"), [("", True), (KEEPS_OUTPUT, False)])
@pytest.mark.parametrize("place", ["another file", "the same file"])
def test_a_fix_is_proven_for_every_caller(change, is_fixed, place, tmp_path, monkeypatch):
    files = {"block.py": BLOCK, "train.py": TRAIN, "evaluate.py": EVALUATE.format(change)}
    if place == "the same file":
        files = {
            "block.py": BLOCK + files["evaluate.py"].replace(", block", "").replace("block.", "")
        }
        files["block.py"] += "def train():\n    Block()(torch.ones(4)).sum().backward()\n"
    write(files, tmp_path)
    monkeypatch.chdir(tmp_path)
    checks.check("--fix", ".")
    assert ("h = h * 2" in (tmp_path / "block.py").read_text()) == is_fixed


def test_an_unproven_fix_names_the_caller_to_check(tmp_path):
    files = {"block.py": BLOCK, "train.py": TRAIN, "evaluate.py": EVALUATE.format(KEEPS_OUTPUT)}
    analyses = analyse_all(files, tmp_path)
    [finding] = merge(analyses)
    assert not finding.fixes[0].safe
    assert finding.fixes[0].title.endswith("(check that evaluate.py still computes the same)")
    [alone] = merge(analyses[:2])
    with pytest.raises(fixes.Declined, match="not safe for every caller"):
        fixes.build(alone, alone.fixes[0], Workspace([str(tmp_path)]), [a.path for a in analyses])


def titles(text, folder):
    return [plan.title for plan in check(program(text), folder).findings[0].fixes]


def test_no_fix_puts_two_steps_behind_one_backward(tmp_path):
    text = """
        h = net(x)
        h.sum().backward(retain_graph=True)
        opt.step()
        opt.zero_grad()
        h.pow(2).sum().backward()
        opt.step()
    """
    assert [title.split()[0] for title in titles(text, tmp_path)] == ["Redo"]


def test_no_grad_is_not_first_for_a_value_with_a_gradient(tmp_path):
    text = """
        table = nn.Parameter(torch.ones(4, 4))
        def forward(x):
            rows = table
            rows[0] = {}
            return rows * x
    """
    assert "no_grad" not in titles(text.format("net(x)[0]"), tmp_path)[0]
    update = "table = nn.Parameter(torch.ones(4, 4))\ntable.copy_(0.5 * net[0].weight)\n"
    assert "no_grad" in titles(update + "table.sum().backward()", tmp_path)[0]


def test_a_layer_that_is_switched_elsewhere_gets_a_copy(tmp_path):
    text = program("""
        gains, act = nn.Parameter(torch.ones(4)), nn.ReLU()
        act.inplace = True
        def forward(x):
            return net(x) * act(gains)
    """)
    assert len(check(text, tmp_path).findings) == 1
    (_, fixed), *_ = offers(text, tmp_path)
    assert "act(gains.clone())" in fixed and weights(fixed, tmp_path / "fixed")


def test_comments_move_with_their_statements(tmp_path):
    between = "\n    # Keep it bounded\n    for p in net.parameters(): p.data.clamp_(-1, 1)\n"
    parts = dict.fromkeys(("before", "first", "last", "after"), "")
    text = GAN.format(between=between, **parts).replace("opt.step()", "# Learn\n    opt.step()")
    (_, fixed), *_ = offers(program(text), tmp_path)
    moved = dedent(fixed.partition("if p.requires_grad])\n")[2]).splitlines()
    assert [line.split()[1 if "#" in line else 0] for line in moved[:4]] == [
        "Learn",
        "opt.step()",
        "Keep",
        "for",
    ]
    assert "\n\n\n    opt_g.zero_grad" not in fixed.replace("    \n", "\n")
