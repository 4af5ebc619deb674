"""Each backward is reported as followed, assumed or lost, with its gaps."""

import pytest
from gradguard import limits
from gradguard.analysis import merge_backwards
from gradguard.gaps import Reason

from tests.analysis.checker import analyse_all

START = """\
import kit, torch
from torch import nn
net, critic = nn.Linear(4, 4), nn.Linear(4, 1)
opt = torch.optim.SGD(net.parameters())
"""
LOOP = """\
for x in kit.batches():
    opt.zero_grad()
    {loss}.backward()
    {between}
    opt.step()
"""


def loop(loss="critic(net(x))", between="pass"):
    return START + LOOP.format(loss=loss, between=between)


def statuses(files, folder):
    return merge_backwards(analyse_all(files, folder))


def reasons(status):
    return [(gap.reason, gap.span.line) for gap in status.gaps]


def test_a_followed_backward_names_its_networks_from_the_loss_back(tmp_path):
    [status] = statuses(loop(between="kit.log(x)"), tmp_path)
    assert (status.status, status.gaps, status.networks) == ("followed", (), ("critic", "net"))
    assert status.span.line == 7


def test_unknown_code_on_the_way_is_an_assumption(tmp_path):
    [status] = statuses(loop("kit.loss(net(x))"), tmp_path)
    assert (status.status, reasons(status)) == ("assumed", [(Reason.UNKNOWN_CALL, 7)])
    assert (status.gaps[0].subject, status.networks) == ("kit.loss", ("net",))


def test_unknown_code_that_may_clear_is_an_assumption(tmp_path):
    [status] = statuses(loop(between="kit.clear(opt)"), tmp_path)
    assert (status.status, reasons(status)) == ("assumed", [(Reason.UNKNOWN_GRADIENTS, 8)])


def test_a_loss_from_nowhere_is_lost(tmp_path):
    [status] = statuses("def finish(loss):\n    loss.backward()", tmp_path)
    assert (status.status, reasons(status)) == ("lost", [(Reason.UNKNOWN_LOSS, 2)])


def test_a_backward_whose_cut_is_reported_was_followed(tmp_path):
    [status] = statuses(loop("net(x).argmax().float()"), tmp_path)
    assert (status.status, status.gaps) == ("followed", ())


def test_a_backward_that_no_path_reaches_is_lost(tmp_path):
    [status] = statuses(START + "if False:\n    net(kit.x).backward()", tmp_path)
    assert (status.status, reasons(status)) == ("lost", [(Reason.NOT_REACHED, 6)])


def test_a_loop_that_is_cut_short_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SOFT_BACKWARDS_PER_ROOT", 0)
    monkeypatch.setattr(limits, "RENEWED_BUDGETS", 0)
    [status] = statuses(loop(), tmp_path)
    assert (status.status, reasons(status)) == ("lost", [(Reason.DROPPED_PASSES, 5)])


def test_the_file_that_followed_it_best_counts(tmp_path):
    files = {
        "helper.py": "def finish(loss):\n    loss.backward()",
        "main.py": START + "from helper import finish\nfinish(net(kit.x))",
    }
    [status] = statuses(files, tmp_path)
    assert (status.status, status.span.file) == ("followed", str(tmp_path / "helper.py"))


@pytest.mark.parametrize(
    "code",
    [
        "# loss.backward()",
        "TEXT = 'loss.backward()'",
        "class F:\n    def backward(ctx, g):\n        return kit.kernels.backward(g)",
    ],
)
def test_what_only_looks_like_a_backward_is_left_out(code, tmp_path):
    assert statuses(START + code, tmp_path) == []


def test_a_framework_has_a_backward_too(tmp_path):
    code = """\
import lightning, torch
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return self.net(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
"""
    [status] = statuses(code, tmp_path)
    assert status.status == "followed"
