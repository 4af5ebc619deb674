"""`--check-nan`."""

import pytest

from tests.tracer.programs import DEVICE, check_pair, named

PAIRS = {
    "root-behind-a-mask": (
        """
        root = w.sqrt()  # @non-finite-gradient
        torch.where(w > 0, root, 0).sum().backward()
        """,
        "w.sqrt()",
        "w.clamp(min=1e-6).sqrt()",
        ("`sqrt` gives nan where its result is nan", "Mask the input"),
    ),
    "distance-to-itself": (
        """
        y = net(x)
        distance = (y[:, None] - y).square().sum(-1).sqrt()  # @non-finite-gradient
        distance.mean().backward()
        """,
        ".sqrt()",
        ".add(1e-8).sqrt()",
        ("`sqrt` gives inf where its result is 0", "under the root"),
    ),
    "angle-of-parallel-vectors": (
        """
        angle = (w * 0 + 1).acos()  # @non-finite-gradient
        torch.autograd.grad(angle.sum(), w)
        """,
        "+ 1",
        "+ 0.5",
        ("its input is 1", "-1 and 1"),
    ),
    "forward-that-was-nan-already": (
        """
        y = net(x - float("nan"))  # @non-finite-gradient
        y.square().mean().backward()
        """,
        'float("nan")',
        "1",
        ("is nan in the forward already", "at the data"),
    ),
    "inside-a-reentrant-checkpoint": (
        """
        def block(y):
            return (y * 0).sqrt()  # @non-finite-gradient
        torch.utils.checkpoint.checkpoint(block, w, use_reentrant=True).sum().backward()
        """,
        "y * 0",
        "y * y",
        ("its result is 0", "root"),
    ),
}


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.setenv("GRADGUARD_CHECK_NAN", "1")


@named(PAIRS)
def test_the_forward_line_is_named_with_its_value_and_cause(run, checking, name):
    source, wrong, right, (value, cause) = PAIRS[name]
    [finding] = check_pair(run, source, wrong, right).findings
    assert value in finding.message
    assert cause in finding.why


def test_nothing_is_checked_unless_asked(run):
    run(PAIRS["distance-to-itself"][0]).assert_clean()


def test_an_infinity_that_is_masked_before_a_leaf_is_harmless(run, checking):
    outcome = run("w.relu().mul(0.5).sqrt().sum().backward()")
    outcome.assert_clean()
    assert outcome.variables["w"].min() < 0


@pytest.mark.skipif(DEVICE not in ("cpu", "cuda"), reason="the scaler has no kernels there")
def test_the_steps_that_a_scaler_skips_are_no_finding(run, checking):
    outcome = run("""
        opt, scaler = sgd(net), torch.amp.GradScaler(x.device.type, init_scale=2.0**127)
        for _ in range(3):
            opt.zero_grad()
            scaler.scale(1e3 * net(x).square().sum()).backward()
            scaler.step(opt)
            scaler.update()
    """)
    outcome.assert_clean()
    assert outcome.variables["scaler"].get_scale() == 2.0**124
