"""Writes that torch never notices. Torch itself judges: the gradient must really be wrong."""

import sys

import torch

from tests.tracer.programs import check_pair, named, only_on, since_torch

PAIRS = {
    "data": (
        """
        y = w.exp()  # @saved
        y.data.mul_(2)  # @untracked-write
        y.sum().backward()
        """,
        "w.exp()",
        "w.exp() + 0",
    ),
    "data-assignment": (
        """
        y = x * w  # @saved
        x.data = x + 1  # @untracked-write
        y.sum().backward()
        """,
        "x + 1",
        "x + 0",
    ),
    "a-clamp-that-changes-nothing": (
        """
        y = x * w  # @saved
        x.data.clamp_(-0.1, 0.1)  # @untracked-write
        y.sum().backward()
        """,
        "-0.1, 0.1",
        "-100, 100",
    ),
    "a-column-beside-the-saved-one": (
        """
        y = x[:3, 0] * w  # @saved
        x.data[:, 0] = 5  # @untracked-write
        y.sum().backward()
        """,
        "data[:, 0]",
        "data[:, 1]",
    ),
    "swapped-out-and-back": (
        """
        big = torch.randn(20_000, 3)
        y, backup = big @ w, big.clone()  # @saved
        big.data.copy_(torch.ones(3))  # @untracked-write
        big.data.copy_(backup + 1)
        y.sum().backward()
        """,
        "backup + 1",
        "backup",
    ),
    "late-rows-of-a-large-bank": (
        """
        bank = torch.randn(20_000, 3)
        y = bank @ w  # @saved
        bank.data.index_fill_(0, torch.tensor([19_999]), 7)  # @untracked-write
        y.sum().backward()
        """,
        "bank @ w",
        "bank.clone() @ w",
    ),
    "relu-needs-only-the-sign": (
        """
        y = F.relu(x * w)  # @saved
        y.data.mul_(-2)  # @untracked-write
        y.sum().backward()
        """,
        "-2",
        "2",
    ),
    "a-first-convolution-does-not-need-its-weight": (
        """
        conv = nn.Conv1d(4, 1, 1)
        y = conv(x * w)  # @saved
        conv.weight.data.add_(1)  # @untracked-write
        y.sum().backward()
        """,
        "x * w",
        "x",
    ),
    "a-branch-that-no-backward-reaches": (
        """
        y, z = w.exp(), w.sin()  # @saved
        y.data.zero_()  # @untracked-write
        (y + z).sum().backward()
        """,
        "(y + z)",
        "z",
    ),
    "an-old-style-optimizer": (
        """
        late = net(x * w).sum()  # @saved
        net(x).sum().backward()
        for p in net.parameters():
            p.data -= 0.1 * p.grad  # @untracked-write
        late.backward()
        """,
        "late.backward()",
        "net(x * w).sum().backward()",
    ),
    "a-conjugate-view": (
        """
        z = torch.complex(x, x + 1).conj()
        y = (z * w).imag  # @saved
        z.data.mul_(2)  # @untracked-write
        y.sum().backward()
        """,
        "mul_(2)",
        "mul_(1)",
    ),
    "released-and-restored-by-a-hook": (
        """
        y, kept = x * w, x.data  # @saved
        x.data = x * 0  # @untracked-write
        y.register_hook(lambda _: setattr(x, "data", kept + 1))
        y.sum().backward()
        """,
        "kept + 1",
        "kept",
    ),
    "numpy-view": (
        """
        y = w.exp()  # @saved
        array = y.detach().numpy()
        array[0] = 9  # @untracked-write
        y.sum().backward()
        """,
        "numpy()",
        "numpy().copy()",
    ),
    "from-numpy": (
        """
        def advance(state):
            state += 1  # @untracked-write
        state, loss = np.ones(3, np.float32), 0
        for _ in range(3):
            loss = loss + (torch.from_numpy(state) * w).sum()  # @saved
            advance(state)
        loss.backward()
        """,
        "torch.from_numpy",
        "torch.tensor",
    ),
    "as-tensor": (
        """
        state = np.ones(3, np.float32)
        shared = torch.as_tensor(state)
        state[:] = 2
        y = shared * w  # @saved
        np.negative(state, out=state)  # @untracked-write
        y.sum().backward()
        """,
        "as_tensor(state)",
        "as_tensor(state, dtype=torch.float64)",
    ),
    "fused-step": (
        """
        opt = torch.optim.Adam(net.parameters(), lr=0.5, fused=True)
        late = net(x * w).sum()  # @saved
        net(x).sum().backward()
        opt.step()  # @step-before-backward
        late.backward()
        """,
        "late.backward()",
        "late.backward(inputs=[net[2].bias])",
    ),
}

AS_SAVED = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor)


@named(
    PAIRS,
    **dict.fromkeys(("numpy_view", "from_numpy", "as_tensor"), only_on("cpu")),
    a_first_convolution_does_not_need_its_weight=only_on("cpu", "cuda"),
    a_conjugate_view=only_on("cpu", "cuda"),
    fused_step=[only_on("cpu", "cuda"), since_torch(2, 4)],
)
def test_hazard_and_twin(run, execute, name):
    source, wrong, right = PAIRS[name]
    assert check_pair(run, source, wrong, right).error is None

    def gradient_is_right(program):
        real, meant = (execute(program, around)[1]["w"].grad for around in (None, AS_SAVED))
        return real is meant is None or torch.allclose(real, meant)

    assert not gradient_is_right(source)
    assert gradient_is_right(source.replace(wrong, right))


def test_a_bug_in_a_loop_is_reported_once(run):
    outcome = run("""
        for _ in range(20):
            y = w.exp()
            y.data.mul_(2)  # @untracked-write
            y.sum().backward()
    """)
    outcome.assert_as_marked()


@only_on("cpu")
def test_writes_between_iterations_and_to_running_statistics_are_meant(run):
    run("""
        net = nn.Sequential(nn.utils.spectral_norm(nn.Linear(3, 3)), nn.BatchNorm1d(3))
        opt, state, batch = sgd(net), net.state_dict(), np.ones((4, 3), np.float32)
        for i in range(4):
            batch[:] = np.arange(12).reshape(4, 3) * (i + 1)
            opt.zero_grad()
            (net(torch.from_numpy(batch)) - net(x)).square().sum().backward()
            opt.step()
            for p in net.parameters():
                p.data.clamp_(-0.1, 0.1)
    """).assert_clean()


@only_on("cpu")
def test_with_another_line_tracer_the_array_is_blamed_where_it_is_shared(run):
    def other_tool(*_):
        return None

    before = sys.gettrace()
    sys.settrace(other_tool)
    try:
        outcome = run("""
            y = w.exp()
            array = y.detach().numpy()  # @untracked-write
            array[0] = 9
            y.sum().backward()
        """)
        assert sys.gettrace() is other_tool
    finally:
        sys.settrace(before)
    outcome.assert_as_marked()
    assert outcome.findings[0].severity == "warning"


def test_freed_memory_is_given_up_and_all_else_is_still_checked(run):
    run("""
        opt, weight = sgd(net), net[2].weight
        for _ in range(2):
            y, kept = net(x), weight.detach().clone()
            weight.untyped_storage().resize_(0)
            weight.untyped_storage().resize_(kept.nbytes)
            weight.data.copy_(kept)
            y.sum().backward()
            weight.untyped_storage().resize_(0)
            weight.data = kept
            opt.step()  # @missing-zero-grad
    """).assert_as_marked()
