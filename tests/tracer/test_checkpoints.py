"""Activation checkpoints. Torch judges the silent writes: the gradient must really be wrong."""

import pytest
import torch

from tests.tracer.programs import check_pair, named

PROGRAM = """
        from torch.utils.checkpoint import checkpoint
        def block(a):
            BODY
        for _ in range(2):
            out = checkpoint(block, x * w, use_reentrant=False)
            out.square().sum().backward()
"""
HARMFUL = {
    "residual-after-relu": "h = a.relu(); h += a.cos(); return net(h)",
    "through-data": "h = a.sigmoid(); h.data.mul_(2); return net(h)",
    "dropout-after-sigmoid": "return net(F.dropout(a.sigmoid(), inplace=True))",
    "mask-after-softmax": "h = a.softmax(1); h[:, 0] = 0; return net(h)",
}
HARMLESS = {
    "after-the-last-save": "h = a.sigmoid(); h += a; return h",
    "dropout-after-relu": "return net(F.dropout(a.relu(), inplace=True))",
    "mask-after-tanh": "h = a.tanh(); h[0] = 1; return net(h)",
    "changes-nothing": "h = a.sigmoid(); h.relu_(); return net(h)",
    "before-the-save": "h = a + 1; h.mul_(2); return net(h.exp_())",
}


def gradient_is_right(execute, source):
    as_saved = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor)
    unchecked = source.replace("checkpoint(block, x * w, use_reentrant=False)", "block(x * w)")
    real, meant = execute(source)[1]["w"].grad, execute(unchecked, as_saved)[1]["w"].grad
    return torch.allclose(real, meant)


@named(HARMFUL)
def test_a_write_inside_that_spoils_the_gradient(run, execute, name):
    source = PROGRAM.replace("BODY", f"{HARMFUL[name]}  # @untracked-write @saved")
    outcome = run(source)
    outcome.assert_as_marked()
    assert "checkpoint" in outcome.findings[0].why
    assert not gradient_is_right(execute, source)


@named(HARMLESS)
def test_a_write_inside_that_leaves_the_gradient_right(run, execute, name):
    source = PROGRAM.replace("BODY", HARMLESS[name])
    outcome = run(source)
    outcome.assert_clean()
    assert not outcome.stderr
    assert gradient_is_right(execute, source)


@pytest.mark.parametrize(
    ("reentrant", "rule"), [(True, "inplace-on-saved"), (False, "untracked-write")]
)
def test_a_write_by_a_layer_is_blamed_on_the_checkpoints_call(run, reentrant, rule):
    source = f"""
        from torch.utils.checkpoint import checkpoint
        block = nn.Sequential(nn.Tanh(), nn.ELU(inplace=True), nn.Linear(3, 3))
        y = checkpoint(block, x * w, use_reentrant={reentrant})  # @{rule} @saved
        checkpoint(net, y, use_reentrant={reentrant}).sum().backward()
    """
    check_pair(run, source, "inplace=True", "")


def test_a_reentrant_checkpoint_keeps_its_save_and_its_iteration(run):
    outcome = run("""
        from torch.utils.checkpoint import checkpoint
        def block(a, i):
            y = a.sigmoid()  # @saved
            return y.add_(1) if i == 2 else y  # @inplace-on-saved
        for i in range(3):
            y = checkpoint(net, x * w, use_reentrant=True)
            checkpoint(block, y, i, use_reentrant=True).sum().backward()
    """)
    outcome.assert_as_marked()
    assert [entry.iteration for entry in outcome.findings[0].story] == [3, 3, 3]


def test_a_checkpoint_hides_no_write_outside_it(run):
    run("""
        from torch.utils.checkpoint import checkpoint
        y = checkpoint(torch.sin, w, use_reentrant=False).exp()  # @saved
        y.data.mul_(2)  # @untracked-write
        y.sum().backward()
    """).assert_as_marked()


def test_the_programs_own_saved_tensor_hooks_are_mentioned_once(run):
    outcome = run("""
        for _ in range(2):
            with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach(), lambda t: t):
                w.exp().sum().backward()
    """)
    outcome.assert_clean()
    assert outcome.stderr.count("saved-tensor hooks hold are not checked") == 1


def test_a_step_between_the_forward_and_its_recomputation(run):
    source = """
        from torch.utils.checkpoint import checkpoint
        opt = sgd(net)
        late = checkpoint(net, x * w, use_reentrant=False).sum()  # @saved
        checkpoint(net, x, use_reentrant=False).sum().backward()
        opt.step()  # @step-before-backward
        late.backward()
    """
    fresh = "checkpoint(net, x, use_reentrant=False).sum().backward()"
    [finding] = check_pair(run, source, "late.backward()", fresh).findings
    assert "a checkpoint hides this" in finding.message


AROUND = """
        from torch.utils.checkpoint import checkpoint
        weight = net[2].weight
        def block(a):
            INSIDE
            return net(a)  # @saved
        for _ in range(2):
            BEFORE
            out = checkpoint(block, x * w, use_reentrant=False)
            AFTER
            out.square().sum().backward()
"""
HARMLESS_AROUND = {
    "before-the-forward": {"BEFORE": "weight.data.mul_(2)"},
    "changes-nothing": {"AFTER": "weight.data.clamp_(-9, 9)"},
    "undone": {"AFTER": "weight.data.neg_(); weight.data.neg_()"},
    "masked-in-the-forward": {"INSIDE": "a = a.sin(); weight.data[0] = 0"},
    "loaded-by-the-forward": {
        "INSIDE": "a = a.sin(); weight.data.fill_(0.5)",
        "AFTER": "weight.data.zero_()",
    },
    "other-tensors": {"AFTER": "for each in [x + n for n in range(9)]: each.data.mul_(2)"},
}


def around(**lines):
    source = AROUND
    for place in ("INSIDE", "BEFORE", "AFTER"):
        source = source.replace(place, lines.get(place, "pass"))
    return source


def test_a_weight_written_between_the_forward_and_its_recomputation(run, execute):
    source = around(AFTER="weight.data.mul_(2)  # @untracked-write")
    outcome = run(source)
    outcome.assert_as_marked()
    assert "changes `net[2].weight`" in outcome.findings[0].message
    assert not gradient_is_right(execute, source)


@named(HARMLESS_AROUND)
def test_a_write_to_a_weight_that_leaves_the_gradient_right(run, execute, name):
    source = around(**HARMLESS_AROUND[name])
    run(source).assert_clean()
    assert gradient_is_right(execute, source)


@pytest.mark.parametrize(
    ("unseen", "notice"),
    [
        ("opt.step()", "a step between a reentrant checkpoint and its backward"),
        ("torch.ones(1).untyped_storage().resize_(0)", "freed with `resize_`"),
    ],
)
def test_a_run_says_once_where_it_cannot_see(run, unseen, notice):
    source = """
        opt = sgd(mlp())
        for _ in range(2):
            y = torch.utils.checkpoint.checkpoint(net, w, use_reentrant=True)
            UNSEEN
            y.sum().backward()
    """
    assert run(source.replace("UNSEEN", unseen)).stderr.count(notice) == 1
    assert run(source.replace("UNSEEN", "pass")).stderr == ""
