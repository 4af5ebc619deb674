"""Each guess from the source text, with a program whose findings depend on it."""

import pytest

from tests.tracer.programs import check_pair, only_on


def test_a_step_may_lack_a_gradient_while_its_backward_is_switched_off(run):
    source = """
        critic = mlp()
        opt, opt_c = sgd(net), sgd(critic)
        for i in range(8):
            opt.zero_grad()
            critic(net(x)).sum().backward()
            opt.step()
            opt_c.zero_grad()
            if i > 5:
                critic(x).sum()
            opt_c.step()  # @step-without-grad
    """
    check_pair(run, source, "critic(x).sum()", "critic(x).sum().backward()")


def test_a_first_batch_may_be_dropped_by_a_conditional_clear(run):
    source = """
        opt = sgd(net)
        for scale in (float("nan"), 1, 1):
            opt.zero_grad()
            (net(x).sum() * scale).backward()
            is_bad = nn.utils.clip_grad_norm_(net.parameters(), 1).isnan()
            pass; opt.zero_grad()
            opt.step()  # @step-without-grad
    """
    check_pair(run, source, "pass;", "if is_bad:")


def test_the_input_of_a_checkpoint_is_saved_at_the_call_and_not_inside_it(run):
    run("""
        from torch.utils.checkpoint import checkpoint
        def block(a):
            return (a * a).exp()
        y = x * w
        out = checkpoint(block, y, use_reentrant=False)  # @saved
        y += 1  # @inplace-on-saved
        out.sum().backward()
    """).assert_as_marked()


def test_an_old_tensor_is_blamed_on_the_caller_that_passes_it(run):
    source = """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = nn.GRUCell(3, 3)
            def forward(self, x, h):
                inputs = x, h
                return self.cell(*inputs)  # @saved
        model, h = Model(), None
        opt = sgd(model)
        for _ in range(3):
            h = model(x, h)  # @stale-graph
            opt.zero_grad()
            h.sum().backward()
            opt.step()
            pass
    """
    check_pair(run, source, "pass", "h = h.detach()")


def test_a_function_that_runs_the_backward_keeps_the_blame(run):
    run("""
        def train(h):
            h = net(h)  # @stale-graph
            h.sum().backward()
            return h
        h = x
        for _ in range(2):
            h = train(h)
    """).assert_as_marked()


# How a `forward` reads its old output, and how it keeps the new one.
KEPT = {
    "attribute": ("self._last", "self._last = h"),
    "item": ("self._all[-1]", "self._all[-1] = h"),
    "appended": ("self._all[-1]", "self._all.append(h)"),
    "in-place": ("self._last", "self._last.copy_(h)"),
    "global": ("_shared", "keep_global(h)"),
    "attribute-of-an-attribute": ("self._inner.last", "setattr(self._inner, 'last', h)"),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_function_that_keeps_the_old_tensor_itself_keeps_the_blame(run, name):
    read, keep = KEPT[name]
    run(f"""
        _shared = x
        def keep_global(h):
            global _shared
            _shared = h
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self._last, self._all = x.clone(), [x]
                self._inner = nn.Identity()
                self._inner.last = x
            def forward(self, x):
                h = net(x + {read})  # @stale-graph
                {keep}
                return h
        model = Model()
        for _ in range(2):
            model(x).sum().backward()
    """).assert_as_marked()


def test_a_function_that_reads_the_old_tensor_by_its_name_keeps_the_blame(run):
    run("""
        cached = w.exp()
        def forward(x):
            return x * cached  # @stale-graph
        for _ in range(2):
            forward(x).sum().backward()
    """).assert_as_marked()


@only_on("cpu")
def test_a_compiled_function_is_blamed_where_it_writes_its_argument(run, recorder):
    if recorder == "portable":
        pytest.skip("it does not see into compiled code")
    source = """
        @torch.compile(backend="eager")
        def double(h):
            z = h + 1
            h.mul_(2)  # @inplace-on-saved
            return z
        h = w * 1
        y = h * h
        (y + double(h)).sum().backward()
    """
    check_pair(run, source, "mul_", "mul")
