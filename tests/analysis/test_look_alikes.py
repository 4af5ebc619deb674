"""Code that only looks as if it had a hazard gets no finding."""

import pytest

from tests.analysis.checker import check

MODEL = """\
{imports}
class Block({base}):
    def forward(self, x):
        out = self.fc(x).relu()
        out += x
        return out
"""
STATISTICS = """\
import torch
class Statistics(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(1))
        self.register_buffer("total", torch.zeros(1))
    def forward(self, x):
        mean = (self.total * x.mean() + self.mean) / 2
        self.mean = {}
        self.total += 1
        return x - mean
"""


@pytest.mark.parametrize(
    ("imports", "base", "count"),
    [
        ("from torch import nn", "nn.Module", 1),
        ("import tensorflow\nfrom torch import nn", "nn.Module", 1),
        ("import mlx.nn as nn", "nn.Module", 0),
        ("from tinygrad import Tensor", "", 0),
        ("import paddle, torch", "paddle.nn.Layer", 0),
        ("from mindspore import nn", "nn.Cell", 0),
        ("import jax\nfrom flax import linen", "linen.Module", 0),
    ],
)
def test_another_framework(imports, base, count, tmp_path):
    assert len(check(MODEL.format(imports=imports, base=base), tmp_path).findings) == count


@pytest.mark.parametrize(("kept", "count"), [("mean", 0), ("mean.detach()", 1)])
def test_running_statistics_that_expect_no_graph(kept, count, tmp_path):
    assert len(check(STATISTICS.format(kept), tmp_path).findings) == count
