"""`.cpu()` returns its tensor only where that is surely on the CPU. No GPU judges these here."""

import pytest

from tests.analysis.checker import check

PROGRAM = """\
import torch
from torch import nn
{before}
net = {net}
probs = net({x}).sigmoid()
shown = probs.detach().cpu()
shown[shown > 0.5] = 1
probs.sum().backward()
"""
ON_THE_CPU = {"before": "", "net": "nn.Linear(4, 1)", "x": "torch.randn(8, 4)"}
MAY_BE_ELSEWHERE = {
    "default-device": {"before": "torch.set_default_device('cuda')"},
    "default-type": {"before": "torch.set_default_tensor_type('torch.cuda.FloatTensor')"},
    "argument": {"net": "nn.Linear(4, 1, device='cuda')", "x": "torch.cuda.FloatTensor(8, 4)"},
    "type": {"net": "nn.Linear(4, 1).type(torch.cuda.FloatTensor)"},
    "block": {"before": "with torch.device('cuda'): made = nn.Linear(4, 1)", "net": "made"},
    "data-parallel": {"net": "nn.DataParallel(nn.Linear(4, 1))"},
    "unknown-code": {
        "before": "import kit\nmade = nn.Linear(4, 1)\nkit.place(made)",
        "net": "made",
    },
    "accelerate": {
        "before": "import accelerate",
        "net": "accelerate.Accelerator().prepare(nn.Linear(4, 1))",
    },
    "fabric": {"before": "import lightning", "net": "lightning.Fabric().setup(nn.Linear(4, 1))"},
}
STAYS = {
    "plain": {},
    "default-device": {"before": "torch.set_default_device('cpu')"},
    "accelerate": {
        "before": "import accelerate",
        "net": "accelerate.Accelerator(cpu=True).prepare(nn.Linear(4, 1))",
    },
}
LIGHTNING = """\
import lightning, torch
class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(4, 1)
    def training_step(self, batch, index):
        probs = self.net(batch).sigmoid()
        probs.detach().cpu().round_()
        return probs.sum()
lightning.Trainer(accelerator={!r}).fit(Net(), loader)
"""


def rules_found(text, folder):
    return [finding.rule for finding in check(text, folder).findings]


@pytest.mark.parametrize("change", MAY_BE_ELSEWHERE.values(), ids=MAY_BE_ELSEWHERE)
def test_a_tensor_that_may_have_been_moved_is_copied(change, tmp_path):
    assert rules_found(PROGRAM.format(**ON_THE_CPU | change), tmp_path) == []


@pytest.mark.parametrize("change", STAYS.values(), ids=STAYS)
def test_a_tensor_on_the_cpu_is_not(change, tmp_path):
    assert rules_found(PROGRAM.format(**ON_THE_CPU | change), tmp_path) == ["inplace-on-saved"]


@pytest.mark.parametrize(("accelerator", "count"), [("cpu", 1), ("gpu", 0), ("auto", 0)])
def test_lightning_moves_its_module(accelerator, count, tmp_path):
    assert len(rules_found(LIGHTNING.format(accelerator), tmp_path)) == count


@pytest.mark.parametrize(("device", "count"), [("cpu", 1), ("cuda", 1), ("mps", 0)])
def test_an_lstm_on_mps_does_not_save_its_output(device, count, tmp_path):
    text = f"import torch\nlstm = torch.nn.LSTM(8, 8).to({device!r})\n"
    text += f"out, _ = lstm(torch.ones(5, 2, 8).to({device!r}))\n"
    assert len(rules_found(text + "out += 1\nout.sum().backward()", tmp_path)) == count
