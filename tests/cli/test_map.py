"""`gradguard map`. A run of the same program is the judge."""

import json
import re
import shutil
from pathlib import Path
from textwrap import dedent

import pytest

from tests.cli.checks import gradguard
from tests.tracer.programs import gradguard_run

PROGRAMS = Path(__file__).parents[1] / "editor" / "fixtures" / "project" / "map"
START = "import torch, kit\nfrom torch import nn\nx = torch.ones(2)\n"
TWO = "net, spare = nn.Linear(2, 2), nn.Linear(2, 2)\nopt = torch.optim.SGD(net.parameters())\n"
BACKWARD = "net(x).sum().backward()\n"


def map_of(code):
    Path("main.py").write_text(START + dedent(code))
    done = gradguard("map", "--format", "json", "main.py")
    assert (done.status, done.json["map"]["gaps"]) == (0, [])
    return done.json["map"]


def statuses(code):
    return [(group["name"], group["status"]) for group in map_of(code)["groups"]]


def facts(data):
    """By line. A run also names the object that holds a network, and misses cuts to numbers."""

    def lines(kind, numbers):
        return sorted(data[kind][n].get("step", data[kind][n])["line"] for n in numbers)

    cuts = {n for n, cut in enumerate(data["cuts"]) if cut["kind"] != "number"}
    losses = {loss["line"]: lines("optimizers", loss["optimizers"]) for loss in data["losses"]}
    return losses, {
        group["name"].removeprefix("agent."): (
            *(group["status"], group["tensors"], group["values"]),
            *(lines("losses", group["losses"]), lines("optimizers", group["optimizers"])),
            lines("cuts", cuts.intersection(group["cuts"])),
        )
        for group in data["groups"]
    }


@pytest.mark.parametrize("name", ["gan.py", "sac.py", "deep.py"])
def test_the_code_gives_the_map_of_its_run(name, tmp_path):
    shutil.copy(PROGRAMS / name, name)
    gradguard_run(tmp_path, "--map", "--report", "report.json", name)
    measured = json.loads(Path("report.json").read_text())["map"]
    assert 4 <= len(measured["groups"]) <= 6
    assert facts(gradguard("map", "--format", "json", name).json["map"]) == facts(measured)


def test_the_text():
    shutil.copy(PROGRAMS / "gan.py", "gan.py")
    assert gradguard("map", "gan.py").out == dedent("""\
        Gradient map

        loss 1: `loss_d.mean().backward()` at gan.py:19
          reaches critic
          is cut from generator and adapter by `fake.detach()` at gan.py:16
          is applied by opt_d

        loss 2: `loss_g.backward()` at gan.py:25
          reaches generator, critic and adapter
          is applied by opt_g, but not to critic and adapter

        parameters  values  status         losses             optimizer
        generator   354     trained        2                  opt_g
        critic      129     trained        1 (2 not applied)  opt_d
        features    48      frozen         -                  -
        adapter     72      NEVER STEPPED  (2 not applied)    -
    """)


@pytest.mark.parametrize(
    ("code", "of_net", "of_spare"),
    [
        (BACKWARD + "opt.step()", "trained", "unreached"),
        (BACKWARD, "never-stepped", "unreached"),
        (BACKWARD + "kit.finish(opt, x)", "unknown", "unreached"),
        (BACKWARD + "if False: opt.step()", "unknown", "unreached"),
        ("kit.loss(net(x)).backward()\nopt.step()", "trained", "unknown"),
        (BACKWARD + "opt.step()\nif False: spare(x).sum().backward()", "trained", "unknown"),
        (BACKWARD + "opt.step()\nraise SystemExit", "trained", "unreached"),
    ],
)
def test_what_unfollowed_code_may_do_is_unknown(code, of_net, of_spare):
    assert statuses(TWO + code) == [("net", of_net), ("spare", of_spare)]


def test_a_functions_caller_may_step():
    function = "def fit(net):\n    net(x).sum().backward()\n"
    assert statuses(function) == [("net", "unknown")]
    assert statuses(function + "fit(nn.Linear(2, 2))") == [("net", "never-stepped")]


def test_an_update_by_hand_trains_and_is_no_cut():
    data = map_of("""
        w = torch.ones(2, requires_grad=True)
        for _ in range(9):
            (w * x).sum().backward()
            with torch.no_grad():
                w -= w.grad
            w.grad = None
    """)
    assert [(each["name"], each["status"]) for each in data["groups"]] == [("w", "trained")]
    assert (data["optimizers"][0]["step"]["code"], data["cuts"]) == ("w -= w.grad", [])


@pytest.mark.parametrize(
    "update",
    [
        "spare.load_state_dict(net.state_dict())",
        "for p, q in zip(spare.parameters(), net.parameters()): p.data.lerp_(q.data, 0.5)",
        "for p, q in zip(spare.parameters(), net.parameters()): p.data = p.data + q.data",
    ],
)
def test_a_target_network_is_updated_by_hand(update, tmp_path):
    loop = "for _ in range(4):\n    opt.zero_grad()\n    " + BACKWARD + "    opt.step()\n"
    assert not any(each["updated_by_hand"] for each in map_of(TWO + loop)["groups"])
    assert statuses(f"{TWO}{loop}    {update}") == [("net", "trained"), ("spare", "unreached")]
    Path("kit.py").touch()
    measured = gradguard_run(tmp_path, "--map", "main.py").stderr
    for text in (gradguard("map", "main.py").out, measured):
        assert re.search(r"\nspare +6 +updated by hand", text), text


def test_a_parameter_that_each_forward_renews_is_listed_once():
    groups = map_of("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.mean = nn.LayerNorm(2), nn.Parameter(torch.ones(2))
            def forward(self, x):
                self.mean = nn.Parameter(self.mean.data.lerp(x, 0.1))
                return self.norm(x)
        net = Net()
        opt = torch.optim.SGD(net.parameters())
        for _ in range(9):
            net(x).sum().backward()
            opt.step()
    """)["groups"]
    assert [(each["name"], each["values"], each["updated_by_hand"]) for each in groups] == [
        ("net.norm", 4, False),
        ("net.mean", 2, True),
    ]


def test_a_cut_beside_an_open_path_and_a_gradient_that_is_only_cleared():
    map_of(TWO + "(net(x) + net(x).detach()).sum().backward()\nopt.zero_grad()\nopt.step()")
    text = gradguard("map", "main.py").out
    assert "has one of its paths to net cut by `net(x).detach()`" in text
    assert re.search(r"\nnet +6 +NOT APPLIED +\(1 not applied\)", text), text


def test_a_step_that_was_seen_applies_a_loss_whatever_comes_later():
    [loss] = map_of(TWO + BACKWARD + "opt.step()\nkit.clear(opt)")["losses"]
    assert loss["optimizers"] == [0]


def test_a_replaced_layer_stays_apart_from_its_successor():
    assert statuses("""
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 9, bias=False))
        opt = torch.optim.SGD(net.parameters())
        net[1] = nn.Linear(2, 3, bias=False)
        net(x).sum().backward()
        opt.step()
    """) == [
        ("net[0]", "trained"),
        ("net[1].weight", "never-stepped"),
        ("net[1].weight", "unreached"),
    ]


def test_layers_of_unknown_number_have_no_numbers_and_alike_parts_are_one_group():
    groups = map_of("""
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.width = kit.width()
                self.a, self.b, self.c, self.d = [nn.Linear(2, 2) for _ in range(4)]
                self.d.requires_grad_(False)
            def forward(self, x):
                return self.d(self.c(self.b(self.a(x))))
        net = nn.Sequential(*[Block() for _ in range(kit.depth)])
        opt = torch.optim.SGD(net.parameters())
        net(x).sum().backward()
        opt.step()
    """)["groups"]
    assert [(each["name"], each["status"], each["values"]) for each in groups] == [
        ("net[*].{a, b, c}", "trained", None),
        ("net[*].d", "frozen", None),
    ]


def test_a_model_that_is_wrapped_on_some_paths_is_one_group():
    code = "if kit.gpus: net = nn.DataParallel(net)\n" + BACKWARD + "opt.step()"
    assert dict(statuses(TWO + code)) == {"net": "trained", "spare": "unreached"}


def test_a_framework_runs_the_backward():
    assert statuses("""
        import lightning
        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.body, self.head = nn.Linear(2, 2), nn.Linear(2, 2)
            def training_step(self, batch, index):
                return self.head(self.body(x).detach()).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        model = Model()
        lightning.Trainer().fit(model, [x, x])
    """) == [("model.body", "unreached"), ("model.head", "trained")]


def test_a_lost_backward_and_a_file_that_trains_nothing_say_so():
    map_of("if False:\n    x.backward()")
    assert "is LOST at main.py:5: no path that was followed" in gradguard("map", "main.py").out
    map_of(TWO)
    assert "trains nothing" in gradguard("map", "main.py").out


@pytest.mark.parametrize("arguments", [[], ["."], ["gone.py"], ["bad.py"], ["--format=sarif", "a"]])
def test_a_bad_call(arguments):
    Path("bad.py").write_text("import torch\ndef (")
    done = gradguard("map", *arguments)
    assert (done.status, done.out) == (2, "")
    assert "error" in done.err
    assert "Traceback" not in done.err


ON_A_BACKBONE = """
    import peft, transformers
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = peft.get_peft_model(transformers.BertModel(kit.config), kit.lora)
            self.head = nn.Linear(2, 2)
        def forward(self, x):
            with torch.set_grad_enabled({}):
                out = self.encoder(x)
            return self.head(out.last_hidden_state)
    net = Classifier()
    opt = torch.optim.SGD(net.parameters())
    net(x).sum().backward()
    opt.step()
"""


def test_a_librarys_network_is_shown_behind_its_cut():
    data = map_of(ON_A_BACKBONE.format(False))
    cuts = {group["name"]: group["cuts"] for group in data["groups"]}
    assert cuts == {"net.encoder": [0], "net.head": []}


def test_a_wrapped_network_is_shown_once():
    assert statuses(ON_A_BACKBONE.format(True)) == [("net", "trained")]
    assert "it reaches `net`\n" in gradguard("check", "--verbose", "main.py").out


def test_long_names_are_told_by_what_they_share():
    map_of("""
        inner = nn.ModuleDict({"first": nn.Linear(2, 2), "second": nn.Linear(2, 2)})
        net = nn.ModuleDict({"the_base_model_of_an_adapter": inner, "head": nn.Linear(2, 2)})
        opt = torch.optim.SGD([*inner["first"].parameters(), *net["head"].parameters()])
        net["head"](inner["second"](inner["first"](x)).detach()).sum().backward()
        opt.step()
    """)
    assert (
        "is cut from 2 groups in net.the_base_model_of_an_adapter by"
        in gradguard("map", "main.py").out
    )
