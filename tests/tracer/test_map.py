"""`gradguard run --map`."""

import json
import re
import sys

import pytest
from gradguard.gradient_map import Group, grouped
from gradguard.reports import map_report

from tests.tracer.programs import gradguard_run, write

GAN = """
    import torch
    from torch import nn
    maker, judge, eye, spare = (nn.Linear(2, 2) for _ in range(4))
    maker.bias.requires_grad_(False)
    maker_opt = torch.optim.SGD([*maker.parameters(), *spare.parameters()], 0.1)
    judge_opt = torch.optim.SGD(judge.parameters(), 0.1)
    for _ in range(3):
        fake = maker(torch.ones(2))
        judge_opt.zero_grad()
        judge(fake.detach()).sum().backward()
        judge_opt.step()
        maker_opt.zero_grad()
        (judge(fake) + eye(fake)).sum().backward()
        maker_opt.step()
    print(maker.weight.grad.norm().item())
    torch.zeros(1, requires_grad=True).sqrt().backward()
"""


def test_a_run_tells_what_reached_what_even_from_a_child(tmp_path):
    write(tmp_path, main=GAN)
    options = "--map", "--check-nan", "--report", "report.json"
    done = gradguard_run(tmp_path, *options, sys.executable, "main.py")
    report = json.loads((tmp_path / "report.json").read_text())
    assert [each["rule"] for each in report["findings"]] == ["non-finite-gradient"]
    groups = {each["name"]: each for each in report["map"]["groups"]}
    assert {name: (each["status"], each["losses"]) for name, each in groups.items()} == {
        "maker.weight": ("trained", [1]),
        "maker.bias": ("frozen", []),
        "judge": ("trained", [0, 1]),
        "eye": ("never-stepped", [1]),
        "spare": ("unreached", []),
    }
    assert groups["maker.weight"]["gradient_norm"] == pytest.approx(float(done.stdout))
    assert [each["step"]["line"] for each in report["map"]["optimizers"]] == [15, 12]
    assert [each["optimizers"] for each in report["map"]["losses"][:2]] == [[1], [0]]
    assert groups["eye"]["made"]["line"] == 4
    assert done.stderr.endswith(map_report.render(report["map"]))
    assert re.search(r"is cut from maker.weight by `.*detach.*` at main.py:11\n", done.stderr)


def test_an_update_by_hand_is_not_called_missing(tmp_path):
    program = """
        import torch
        net, w = torch.nn.Linear(2, 1), torch.ones(2, requires_grad=True)
        for _ in range(3):
            net(w + 1).sum().backward()
            for each in (w, *net.parameters()):
                each.data.sub_(each.grad)
                each.grad = None
    """
    write(tmp_path, main=program)
    text = gradguard_run(tmp_path, "--map", "main.py").stderr
    assert re.search(r"\nnet\S* +\d +unknown.*\nw +2 +unknown", text), text


def test_a_parameter_made_in_each_round_counts_once_and_a_cleared_loss_is_not_applied(tmp_path):
    program = """
        import torch
        net, book, x = torch.nn.Linear(2, 1), torch.nn.Module(), torch.ones(2)
        opt = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            book.codes = torch.nn.Parameter(torch.rand(5))
            opt.zero_grad()
            net(x).sum().backward()
            opt.step()
            net(x).mean().backward()
    """
    write(tmp_path, main=program)
    text = gradguard_run(tmp_path, "--map", "main.py").stderr
    assert re.search(r"\nnet +3 +trained +1 \(2 not applied\)", text), text
    assert re.findall(r"\nbook +(\d+) +updated by hand", text) == ["5"], text


def test_a_program_that_trains_nothing_says_so(tmp_path):
    write(tmp_path, main="pass")
    assert "nothing is trained" in gradguard_run(tmp_path, "--map", "main.py").stderr


@pytest.mark.parametrize(
    ("is_frozen", "names"),
    [
        (lambda layer, part: False, ["net"]),
        (
            lambda layer, part: layer in (0, 299),
            ["net.blocks[0]", "net.blocks[299]", "net.blocks[1..298]"],
        ),
        (lambda layer, part: part == "dense", ["net.blocks[*].dense", "net.blocks[*].adapter"]),
        (lambda layer, part: layer < 290, ["net.blocks[0..289]", "net.blocks[290..299]"]),
        (
            lambda layer, part: layer % 2,
            ["net.blocks[{0, 2, ..., 298}]", "net.blocks[{1, 3, ..., 299}]"],
        ),
    ],
)
def test_three_hundred_layers_make_a_few_groups(is_frozen, names):
    groups = grouped(
        Group(f"net.blocks[{n}].{part}.{kind}", 1, 10, bool(is_frozen(n, part)), (), (), (), 1.0)
        for n in range(300)
        for part in ("dense", "adapter")
        for kind in ("weight", "bias")
    )
    assert [group.name for group in groups] == names
    assert sum(group.values for group in groups) == 12_000
    assert groups[0].gradient_norm == pytest.approx(groups[0].tensors ** 0.5)
