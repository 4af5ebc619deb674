"""The programs under fixtures/gpu. Their labels are judged only where there is a CUDA device."""

from pathlib import Path

import pytest
import torch

from tests.analysis.checker import analyse_all, check
from tests.analysis.judge import run
from tests.analysis.twins import assert_checker_agrees, assert_torch_agrees, programs

KERNELS, MOVES = (
    Path(__file__).parent / f"fixtures/gpu/{name}.md" for name in ("kernels", "moves")
)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CTC = """\
import torch
scores = torch.randn(6, 2, 4, device="cuda", requires_grad=True).log_softmax(2) * 1
targets, lengths = torch.tensor([1, 2, 2, 3], dtype=torch.int32), ((6, 6), (2, 2))
loss = torch.nn.functional.ctc_loss(scores, targets, *lengths)
scores += 1
loss.backward()
"""
MODEL = """\
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(8, 8)
    def forward(self, x):
        out, _ = self.gru(x)
        out += x
        return out
"""


@pytest.mark.parametrize("program", programs(KERNELS, MOVES))
def test_checker(program, tmp_path):
    assert_checker_agrees(program, tmp_path)


@needs_cuda
@pytest.mark.parametrize("program", programs(KERNELS, MOVES))
def test_label(program, tmp_path):
    assert_torch_agrees(program, tmp_path)


@pytest.mark.parametrize("program", programs(KERNELS))
def test_the_hazard_is_one_of_the_gpu_alone(program, tmp_path):
    text = program.variant("bad")[0]["main.py"]
    for finding in check(text, tmp_path / "cuda").findings:
        assert finding.message.startswith("on a GPU, ")
    text = text.replace('"cuda"', '"cpu"')
    assert check(text, tmp_path / "cpu").findings == []
    with torch.backends.cudnn.flags(enabled=True):  # one program switches it off
        assert run(text, tmp_path / "cpu").error is None


def test_a_model_with_no_caller_may_run_on_a_gpu(tmp_path):
    (finding,) = check(MODEL, tmp_path).findings
    assert finding.severity == "warning"
    assert "the model runs on one" in finding.message


def test_a_hover_tells_what_only_a_gpu_saves(tmp_path):
    (analysis,) = analyse_all(MODEL, tmp_path, notes=True)
    (note,) = (note for note in analysis.notes if note.operation == "GRU")
    assert "output" in {value.role for value in note.saved_on_gpu}
    assert "output" not in {value.role for value in note.saved}


def test_another_current_gpu_makes_the_move_a_copy(tmp_path):
    text = programs(MOVES)[0].values[0].variant("bad")[0]["main.py"]
    assert check("import torch\ntorch.cuda.set_device(1)\n" + text, tmp_path).findings == []


def test_cudnn_may_spare_the_input_of_the_ctc_loss(tmp_path):
    (finding,) = check(CTC, tmp_path).findings
    assert finding.severity == "warning"


@needs_cuda
def test_cudnn_does_spare_it(tmp_path):
    assert run(CTC, tmp_path).error is None
