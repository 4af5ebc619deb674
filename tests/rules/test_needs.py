"""What the explanations say about gradients, checked on torch."""

import re

import pytest
import torch
from gradguard.rules.wording.needs import purpose


@pytest.mark.parametrize(
    "name", ["sigmoid", "tanh", "exp", "sqrt", "rsqrt", "reciprocal", "log", "square"]
)
def test_the_stated_slope_and_the_saved_tensor_are_torchs(name):
    x = torch.tensor([0.5, 2.0], requires_grad=True)
    y = getattr(torch, name)(x)
    role = "output" if hasattr(y.grad_fn, "_saved_result") else "input"
    slope = re.findall("`(.*?)`", purpose(name, role))[-1]
    y.sum().backward()
    assert torch.allclose(x.grad, eval(slope, {"x": x, "y": y}))


def test_any_spelling_of_an_operation_is_known():
    assert purpose("nn.LeakyReLU", "input") == purpose("leaky_relu_", "input") is not None
    assert purpose("ConvTranspose2d", "weight") == purpose("linear", "weight") is not None
    assert purpose("my_op", "input") is None
