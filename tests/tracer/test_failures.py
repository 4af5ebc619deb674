"""Backward passes that torch fails: each hazard beside its twin, under both recorders."""

import sys

import pytest

from tests.tracer.programs import NEEDS_COLUMNS, check_pair, named, only_on

WRITES = [
    "y += 1",
    "y[0] = 1",
    "y[:, 1].mul_(2)",
    "y[y > 1] = 0",
    "F.relu(y, inplace=True)",
    "y.unsqueeze_(0)",
    "y.detach().clamp_(max=1)",
    "torch.add(x, 1, out=y.detach())",
    "torch._foreach_lerp_([y.detach()], [x], 0.5)",
    "nn.init.normal_(y)",
]


@pytest.mark.parametrize("write", WRITES)
def test_names_the_write(run, write):
    outcome = run(f"""
        y = (x * w).exp()  # @saved
        loss = y.sum()
        {write}  # @inplace-on-saved
        y.detach().add_(1)
        loss.backward()
    """)
    outcome.assert_as_marked()
    span = outcome.findings[0].span
    assert outcome.lines[span.line - 1][span.column - 1 : span.end_column - 1] == write


@pytest.mark.parametrize(
    ("layers", "given", "titles"),
    [
        pytest.param(
            "nn.Dropout(inplace=True)", "y", ["Clone `y` before the write"], marks=NEEDS_COLUMNS
        ),
        ("nn.Sigmoid(), nn.Dropout(inplace=True)", "w", []),  # a clone of `w` would not help
    ],
)
def test_names_a_write_inside_a_layer(run, layers, given, titles):
    [finding] = run(f"""
        head = nn.Sequential({layers})
        y = (x * w).tanh()
        head({given}).sum().backward()
    """).findings
    assert "by `mul_` inside the call" in finding.label
    assert "`inplace=True`" in finding.why
    assert [fix.title.partition(" (")[0] for fix in finding.fixes] == titles


def test_tells_the_name_shape_versions_iteration_and_calls(run):
    outcome = run("""
        class Trainer:
            def __init__(self):
                self.critic = mlp()
            def loss(self):
                return self.critic(x * w).sum()  # @saved
        trainer = Trainer()
        opt = sgd(trainer.critic)
        for i in range(5):
            opt.zero_grad()
            loss = trainer.loss()  # @call
            trainer.loss().backward()
            if i == 2:
                opt.step()  # @step-before-backward
            loss.backward()
    """)
    outcome.assert_as_marked()
    [finding] = outcome.findings
    assert "`trainer.critic[2].weight`" in finding.message
    assert "[3, 3]" in finding.message
    assert {moment.iteration for moment in finding.story} == {3}
    assert [moment.version for moment in finding.story if moment.version] == [1, 2]
    assert outcome.marked("call") <= {r.span.line for r in finding.related if r.role == "call"}
    assert "step-before-backward" in outcome.stderr


def test_a_generator_is_placed_under_its_present_caller(run):
    outcome = run("""
        def activations():
            while True:
                yield w.exp()  # @saved
        def first(source):
            return next(source)
        source = activations()
        first(source)
        y = next(source)  # @call
        y += 1  # @inplace-on-saved
        y.sum().backward()
    """)
    outcome.assert_as_marked()
    calls = {r.span.line for r in outcome.findings[0].related if r.role == "call"}
    assert calls >= outcome.marked("call")
    assert not any("first(" in r.message for r in outcome.findings[0].related)


def test_columns_count_code_points_and_calls_span_lines(run):
    outcome = run("""
        y = w.exp()
        é = "😋"; (y  # @inplace-on-saved
            .mul_(2))
        y.sum().backward()
    """)
    outcome.assert_as_marked()
    assert outcome.findings[0].span.column == 11


PAIRS = {
    "embedding-renormalises": (
        """
        table = nn.Embedding(5, 3, max_norm=0.5)
        a = (table.weight * x[0]).sum() + (table.weight * w).sum()  # @saved
        b = table(torch.tensor([1]))  # @inplace-on-saved
        (a + b.sum()).backward()
        """,
        "table.weight * w",
        "table.weight.clone() * w",
    ),
    "load-state-dict": (
        """
        loss = net(x).sum()  # @saved
        net.load_state_dict(mlp().state_dict())  # @inplace-on-saved
        loss.backward()
        """,
        "net.load",
        "mlp().load",
    ),
    "custom-function": (
        """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a, b):
                ctx.save_for_backward(a, b)
                return a * b
            @staticmethod
            def backward(ctx, grad):
                a, b = ctx.saved_tensors
                return grad * b, grad * a
        a, b = w + 1, w + 2
        y = Square.apply(a, b)  # @saved
        b += 1  # @inplace-on-saved
        y.sum().backward()
        """,
        "b += 1",
        "b = b + 1",
    ),
    "write-inside-a-custom-backward": (
        """
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, a):
                ctx.a = a.detach()
                return a * 2
            @staticmethod
            def backward(ctx, grad):
                return grad * ctx.a.mul_(2)  # @inplace-on-saved
        y = w.exp()  # @saved
        Scale.apply(y).sum().backward()
        """,
        "mul_",
        "mul",
    ),
    "saved-by-a-double-backward": (
        """
        scale = torch.ones(3, requires_grad=True)
        [slope] = torch.autograd.grad((w**3).sum(), w, create_graph=True)  # @saved
        with torch.no_grad():
            w -= 1  # @inplace-on-saved
        slope.sum().backward()
        """,
        "w -= 1",
        "scale -= 1",
    ),
    "inside-torch-func": (
        """
        def f(a):
            y = a.exp()  # @saved
            y += 1  # @inplace-on-saved
            return y.sum()
        torch.func.grad(f)(x)
        """,
        "y += 1",
        "y = y + 1",
    ),
    "only-the-nodes-that-inputs-needs": (
        """
        a = w.exp()
        v = torch.ones(3, requires_grad=True)
        b = v.exp()  # @saved
        c = w.exp()
        loss = (a + b + c).sum()
        c += 1
        b += 1  # @inplace-on-saved
        loss.backward(inputs=[v])
        """,
        "b += 1",
        "a += 1",
    ),
    "user-defined-optimizer": (
        """
        class Plain(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self):
                for p in self.param_groups[0]["params"]:
                    p -= 0.1 * p.grad
        opt = Plain(net.parameters(), {})
        late = net(x).sum()  # @saved
        net(x).sum().backward()
        opt.step()  # @step-before-backward
        late.backward()
        """,
        "late.backward()",
        "net(x).sum().backward()",
    ),
    "step-with-a-closure": (
        """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=3)
        def closure():
            opt.zero_grad()
            loss = net(x).square().sum()
            loss.backward()
            return loss
        late = net(x).sum()  # @saved
        opt.step(closure)  # @step-before-backward
        late.backward()
        """,
        "late.backward()",
        "pass",
    ),
    "a-loop-over-optimizers-is-one-iteration": (
        """
        heads = [mlp(), mlp()]
        opts = [torch.optim.SGD([*net.parameters(), *h.parameters()], lr=0.1) for h in heads]
        shared = net(x)  # @saved
        for head, opt in zip(heads, opts):
            opt.zero_grad()
            head(shared).sum().backward(retain_graph=True)
            opt.step()  # @step-before-backward
        """,
        "head(shared)",
        "head(net(x))",
    ),
    "hidden-state-is-blamed-where-it-is-kept": (
        """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.h = nn.GRUCell(3, 3), None
            def forward(self, x):
                self.h = self.cell(x, self.h)  # @stale-graph @saved
                return self.h
        model = Model()
        opt = sgd(model)
        for _ in range(3):
            model(x).sum().backward(retain_graph=True)
            opt.step()
            opt.zero_grad()
            pass
        """,
        "pass",
        "model.h = model.h.detach()",
    ),
    "stale-graph-that-begins-late": (
        """
        opt, total = sgd(net), 0
        for i in range(40):
            loss = net(x).square().sum()  # @saved
            total = total + loss if i > 30 else loss  # @stale-graph
            opt.zero_grad()
            total.backward()
            opt.step()
        """,
        "total + loss",
        "total.detach() + loss",
    ),
    "backward-twice-names-the-shared-part": (
        """
        shared = net(x)  # @saved
        first, second = shared.square().sum(), shared.exp().sum()
        first.backward()
        second.backward()  # @backward-twice
        """,
        "first.backward()",
        "first.backward(retain_graph=True)",
    ),
    "backward-twice-after-autograd-grad": (
        """
        y = w.exp()  # @saved
        net(x).sum().backward()
        torch.autograd.grad(y.sum(), w)  # @earlier
        (y * y).sum().backward()  # @backward-twice
        """,
        "y.sum(), w",
        "y.sum(), w, retain_graph=True",
    ),
}


@named(PAIRS, hidden_state_is_blamed_where_it_is_kept=only_on("cpu", "cuda"))
def test_hazard_and_twin(run, name):
    outcome = check_pair(run, *PAIRS[name])
    assert isinstance(outcome.error, RuntimeError)
    related = outcome.findings[0].related
    assert outcome.marked("earlier") <= {r.span.line for r in related if "earlier" in r.role}


def test_an_error_that_the_program_catches_is_reported_once(run):
    outcome = run("""
        for _ in range(3):
            y = w.exp()
            y += 1  # @inplace-on-saved
            try:
                y.sum().backward()
            except RuntimeError:
                pass
    """)
    outcome.assert_as_marked()
    assert outcome.stderr.count("error[inplace-on-saved]") == 1


def test_a_write_that_nobody_saw_is_a_warning_at_the_save(run):
    outcome = run("""
        y = w.exp()  # @inplace-on-saved
        torch.autograd.graph.increment_version(y)
        y.sum().backward()
    """)
    outcome.assert_as_marked()
    assert outcome.findings[0].severity == "warning"


@pytest.mark.parametrize(("rules", "count"), [("[inplace-on-saved]", 0), ("[stale-graph]", 1)])
def test_ignore_comment(run, rules, count):
    outcome = run(f"""
        y = w.exp()
        y += 1  # gradguard: ignore{rules}
        y.sum().backward()
    """)
    assert len(outcome.findings) == count
    assert outcome.error


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("print(  # gradguard: ignore\n    y.add_(1),\n)", 0),
        # Python 3.10 has no columns, so there a run blames the whole statement.
        (
            "print(\n    1,  # gradguard: ignore\n    y.add_(1),\n)",
            int(sys.version_info >= (3, 11)),
        ),
        ("y += len('# gradguard: ignore')", 1),
    ],
)
def test_an_ignore_comment_reaches_as_far_as_in_a_check(run, source, count):
    assert len(run(f"y = w.exp()\n{source}\ny.sum().backward()").findings) == count


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ("ignore = ['inplace-on-saved']", 0),
        ("select = ['stale-graph']", 0),
        ("exclude = ['program*.py']", 0),
        ("per-file-ignores = {'program*.py' = ['inplace-on-saved']}", 0),
        ("per-file-ignores = {'other.py' = ['inplace-on-saved']}", 1),
        ("ignore = ['inplace']", 1),
    ],
)
def test_the_settings_apply(run, tmp_path, settings, count):
    (tmp_path / "pyproject.toml").write_text(f"[tool.gradguard]\n{settings}")
    outcome = run("y = w.exp(); y += 1; y.sum().backward()")
    assert len(outcome.findings) == count
    assert ("unknown rule" in outcome.stderr) == ("'inplace'" in settings)


def test_an_earlier_tensor_at_the_same_address_is_never_blamed(run):
    run("""
        for _ in range(50):
            torch.ones(3).mul_(2)
            y = w.exp()
            if _ == 49:
                y.detach().add_(1)  # @inplace-on-saved
            y.sum().backward()
            y.detach().add_(1)
            del y
    """).assert_as_marked()


def test_parameters_in_one_storage_keep_their_names(run):
    outcome = run("""
        flat = torch.randn(18)
        net[0].weight.data, net[2].weight.data = flat.view(2, 3, 3)
        y = net(x * w)
        with torch.no_grad():
            net[2].weight.clamp_(-0.01, 0.01)  # @inplace-on-saved
        y.sum().backward()
    """)
    outcome.assert_as_marked()
    assert "overwrites `net[2].weight`" in outcome.findings[0].message


def test_a_carried_cache_is_named_by_its_variable(run):
    [finding] = run("""
        class Cache:
            def __init__(self):
                self.layers = [x]
            def update(self, keys):
                self.layers[0] = torch.cat([self.layers[0], keys])
                return self.layers[0]
        past = Cache()
        for _ in range(2):
            past.update(net(x)).sum().backward()
    """).findings
    assert finding.rule == "stale-graph"
    assert "`past`" in finding.message


def test_a_tensor_has_the_name_that_the_writing_function_gives_it(run):
    outcome = run("""
        def activate(hidden):
            return nn.ReLU(inplace=True)(hidden)  # @inplace-on-saved
        features = w.exp()
        activate(features).sum().backward()
    """)
    outcome.assert_as_marked()
    assert "overwrites `hidden`" in outcome.findings[0].message


def test_a_write_that_went_unseen_is_not_put_on_the_save(run):
    outcome = run("""
        y = w.exp()  # @inplace-on-saved
        torch.autograd.graph.increment_version(y)
        y.sum().backward()
    """)
    outcome.assert_as_marked()
    [finding] = outcome.findings
    assert (finding.severity, finding.fixes) == ("warning", ())
    assert "saves `y`, which is overwritten before" in finding.message
