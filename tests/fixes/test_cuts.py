"""Fixes for cuts and piles of graphs: each gives this text, which trains on real torch."""

import pytest

from tests.analysis.checker import check
from tests.fixes.fixing import each, offers, program, sides, weights

LOOP = """
        for _ in range(12):
            out = net(x)
            loss = F.mse_loss(out, y)
{}
            opt.zero_grad()
            loss.backward()
            opt.step()
{}
"""


def loop(before="", after="", start=""):
    def indented(lines, depth):
        return "\n".join(" " * depth + line for line in lines.split("\n"))

    return indented(start, 8) + LOOP.format(indented(before, 12), indented(after, 12))


def change(old, new):
    return f"{old}  # old\n{new}  # new"


CUTS = {
    "detach": loop(
        change("loss = loss + (out - 1).detach().std()", "loss = loss + (out - 1).std()")
    ),
    "another-backward-detaches-it-again": loop(
        change("kept = out.detach()", "kept = out")
        + "\nother_opt.zero_grad()\nother(kept.detach()).mean().backward()\n"
        "other_opt.step()\nloss = loss + kept.std()",
        start="other = nn.Linear(4, 1)\nother_opt = SGD(other.parameters(), lr=0.1)",
    ),
    "data": loop(change("loss = loss + out.data.std()", "loss = loss + out.std()")),
    "item": loop(change("loss = loss + out.std().item()", "loss = loss + out.std()")),
    "stack": loop(
        change(
            "loss = torch.tensor([loss, out.std()], requires_grad=True).sum()",
            "loss = torch.stack([loss, out.std()]).sum()",
        )
    ),
    "clone": loop(
        change(
            "loss = torch.tensor(loss, dtype=torch.float64)",
            "loss = loss.clone().to(dtype=torch.float64)",
        )
    ),
    "create-graph": loop(
        change(
            "(g,) = torch.autograd.grad(loss, net[0].weight)",
            "(g,) = torch.autograd.grad(loss, net[0].weight, create_graph=True)",
        )
        + "\nloss = net(x).mean() + g.norm()"
    ),
    "checkpoint": loop(
        change(
            "loss = checkpoint(net, x, use_reentrant=True).mean()",
            "loss = checkpoint(net, x, use_reentrant=False).mean()",
        ),
        start="from torch.utils.checkpoint import checkpoint",
    ),
    "block": loop(
        "with torch.no_grad():  # old\n    # The spread.  # old\n    extra = out.std()  # old\n"
        "# The spread.  # new\nextra = out.std()  # new\nloss = loss + extra"
    ),
    "decorator": loop(
        "loss = loss + spread(out)",
        start="@torch.no_grad()  # old\ndef spread(values):\n    return values.std()",
    ),
}
PILES = {
    "sum": loop(
        after=change("total += loss * 4", "total += (loss * 4).detach()"), start="total = 0"
    ),
    "list": loop(after=change("seen.append(out)", "seen.append(out.detach())"), start="seen = []"),
    "record": loop(
        after=change("seen.append((loss, 1))", "seen.append((loss.detach(), 1))"), start="seen = []"
    ),
    "average-from-the-first-loss": loop(
        after=change(
            "mean = loss if mean is None else 0.9 * mean + 0.1 * loss",
            "mean = loss if mean is None else (0.9 * mean + 0.1 * loss).detach()",
        ),
        start="mean = None",
    ),
}
WITHOUT_A_FIX = {
    "numpy-follows": loop("loss = loss + out.detach().numpy().std()"),
    "numpy-beside": loop("kept = out.detach()\nloss = loss + kept.std()\nshown = kept.numpy()"),
    "threshold-follows": loop("loss = loss + (out.detach() > 0).float().mean()"),
    "graph-is-freed": loop("kept = out.detach()\nloss.backward()\nloss = kept.std()"),
    "another-backward-uses-it": loop(
        "kept = out.detach()\nother_opt.zero_grad()\nother(kept).mean().backward()\n"
        "other_opt.step()\nloss = loss + kept.std()",
        start="other = nn.Linear(4, 1)\nother_opt = SGD(other.parameters(), lr=0.1)",
    ),
    "a-number-in-the-list": loop("loss = loss + torch.tensor([out.std(), 1.0]).sum()"),
    "a-write-in-the-block": loop(
        "with torch.no_grad():\n    net[0].bias.clamp_(-1, 1)\n    extra = net(x).std()\n"
        "loss = net(y).std() + extra"
    ),
}


@each(CUTS)
def test_a_cut_is_taken_out(text, tmp_path):
    old, new = sides(text)
    ((plan, fixed),) = offers(old, tmp_path)
    assert (fixed, plan.safe) == (new, False)
    weights(fixed, tmp_path / "fixed")


@each(PILES)
def test_detaching_a_spent_graph_is_safe(text, tmp_path):
    old, new = sides(text)
    ((plan, fixed),) = offers(old, tmp_path)
    assert (fixed, plan.safe) == (new, True)
    assert weights(fixed, tmp_path / "new") == pytest.approx(weights(old, tmp_path / "old"))


def test_a_meter_gets_a_detached_tensor_from_its_caller(tmp_path):
    meter = "class Meter:\n    sum = 0\n    def add(self, value):\n        self.sum += value * 2\n"
    calls = change("meter.add(loss)", "meter.add(loss.detach())")
    old, new = sides(loop(after=calls, start=f"{meter}meter = Meter()\nMeter().add(1.0)"))
    ((plan, fixed),) = offers(old, tmp_path)
    assert (fixed, plan.safe) == (new, False)
    weights(fixed, tmp_path / "fixed")


@each(WITHOUT_A_FIX)
def test_no_fix_where_the_program_would_raise_or_stay_cut(text, tmp_path):
    (finding,) = check(program(text), tmp_path).findings
    assert (finding.rule, finding.fixes) == ("severed-graph", ())
