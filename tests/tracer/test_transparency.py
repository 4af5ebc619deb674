"""Tracing changes nothing, wherever people train, and still finds the bug there."""

import gc
import sys
import traceback
import tracemalloc
import warnings

import gradguard
import pytest
import torch
from gradguard.tracer import activation, clock, hidden_writes, writes
from gradguard.tracer.recorders import fast
from gradguard.tracer.watchers import arrays

from tests.tracer.programs import TORCH, check_pair, gradguard_run, only_on, since_torch, write

TRAINING = """
        from torch.utils.checkpoint import checkpoint
        from torch.utils.data import DataLoader
        class Data(list):
            def __getitem__(self, i):
                return torch.from_numpy(np.full((4, 3), i, np.float32)).add_(torch.rand(1)), i % 3
        net = nn.ModuleList([
            nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout(0.2)),
            nn.LSTM(3, 4),
            nn.TransformerEncoderLayer(4, 2, 8),
        ])
        opt = torch.optim.AdamW(net.parameters(), foreach=True)
        workers = dict(num_workers=1, multiprocessing_context="fork")
        for batch, label in DataLoader(Data(range(8)), 2, shuffle=True, **workers):
            opt.zero_grad()
            y = checkpoint(net[2], net[1](net[0](batch))[0], use_reentrant=False)
            with torch.autocast("cpu"):
                y = checkpoint(net[2].linear1, y, use_reentrant=True)
            F.cross_entropy(y.float().tanh().prod(1), label).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            opt.step()
        result = [*net.state_dict().values(), torch.get_rng_state()]
"""


@only_on("cpu")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_weights_and_random_numbers_are_the_same_to_the_bit(run, execute):
    outcome = run(TRAINING)
    outcome.assert_clean()
    for traced, plain in zip(
        outcome.variables["result"], execute(TRAINING)[1]["result"], strict=True
    ):
        assert torch.equal(traced, plain)


@pytest.mark.parametrize(
    "failure",
    [
        "y = w.exp(); y += 1; y.sum().backward()",
        "w += 1",
        "x.copy_(torch.ones(7))",
        "x.data = 1",
        "sgd(net).step(lambda: 1 / 0)",
    ],
)
def test_errors_and_their_tracebacks_stay(run, execute, failure):
    def seen(error):
        frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
        return type(error), str(error), frames if sys.version_info >= (3, 11) else None

    assert seen(run(failure).error) == seen(execute(failure)[2])


def test_anomaly_mode_is_as_the_program_sets_it(run):
    with pytest.warns(UserWarning, match=r"(?s)forward call that caused.*\(w \* 0\).sqrt"):
        outcome = run("""
            assert not torch.is_anomaly_enabled()
            ((w * 0).sqrt() * 0).sum().backward()
            with torch.autograd.set_detect_anomaly(True):
                assert torch.is_anomaly_enabled()
                ((w * 0).sqrt() * 0).sum().backward()
        """)
    assert "returned nan values" in str(outcome.error)
    assert not torch.is_anomaly_enabled()


def test_patched_functions_still_script_pickle_and_obey_the_default_device(run):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        run("""
            import copy, pickle
            @torch.jit.script
            def scripted(a):
                return torch.as_tensor(a).clone().add_(a.data)
            assert torch.equal(scripted(x), x * 2)
            def fill(a):
                a[0] = 1
                return a
            torch.jit.trace(fill, x.clone())
            torch.nested.nested_tensor([x, x[:2]]).relu_()
            for function in (
                torch.from_numpy, torch.as_tensor, nn.utils.clip_grad_norm_, torch.Tensor.numpy,
                torch.is_anomaly_enabled, torch.set_anomaly_enabled,
            ):
                assert pickle.loads(pickle.dumps(function)) == function
            with torch.device("meta"):
                assert torch.as_tensor([1.0]).add_(1).is_meta
            pickle.dumps(copy.deepcopy((net, sgd(net))))
            with torch.inference_mode():
                torch.ones(2).add_(1).tanh_().numpy()
            net(x).sum().backward()
            torch.utils.swap_tensors(net[0].bias, nn.Parameter(torch.ones(3)))
        """).assert_clean()


def test_no_tensor_is_kept_alive_even_by_a_finding(run):
    gc.disable()
    try:
        outcome = run("""
            import weakref
            def main():
                net = mlp()
                opt = sgd(net)
                y = net(x).exp()
                y.data.mul_(2)  # @untracked-write
                y.detach().numpy()
                y.sum().backward()
                opt.step()
                kept = [weakref.ref(each) for each in (y, y.untyped_storage(), net[0].weight)]
                del y, net, opt
                return [each() for each in kept]
            alive = main()
        """)
    finally:
        gc.enable()
    outcome.assert_as_marked()
    assert outcome.variables["alive"] == [None] * 3


@pytest.mark.skipif(sys.version_info < (3, 11), reason="3.10 adds caches to functions as they age")
def test_memory_is_flat_once_the_logs_are_full(execute, monkeypatch):
    for module, limit in (
        (writes, "_KEPT_WRITES"),
        (writes, "_KEPT_STEPS"),
        (hidden_writes, "_KEPT_WRITES"),
        (clock, "_KEPT_BACKWARDS"),
    ):
        monkeypatch.setattr(module, limit, 20)
    monkeypatch.setattr(arrays, "_PAUSE_FACTOR", -1)  # else the time decides when it compares
    train = execute("""
        def train(steps):
            for _ in range(steps):
                opt = torch.optim.SGD([w], lr=0)
                opt.zero_grad()
                (w * torch.from_numpy(np.ones(3, np.float32))).relu_().sum().backward()
                opt.step()
                w.data.clamp_(-1, 1)
    """)[1]["train"]
    with gradguard.trace():
        train(50)
        tracemalloc.start()
        sizes = []
        for _ in range(2):
            train(400)
            gc.collect()
            ours = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.Filter(True, "*/server/*")]
            )
            sizes.append(sum(trace.size for trace in ours.traces))
        tracemalloc.stop()
    assert 0 < sizes[1] < sizes[0] + 4000


def test_torch_is_left_as_it_was(run):
    def state():
        owners = torch, torch.Tensor, torch.autograd, torch.optim.Optimizer, torch.nn.utils
        functions = [{k: v for k, v in vars(o).items() if callable(v)} for o in owners]
        return functions, sys.gettrace(), torch._C._len_torch_dispatch_stack()

    run("sgd(net).step()")
    before = state()
    run("x.numpy(); sgd(net).step()").assert_clean()
    assert state() == before
    assert activation.session is None
    assert not torch._C.is_anomaly_enabled()


def test_a_fast_recorder_that_fails_its_self_test_gives_way(execute, monkeypatch, capsys):
    monkeypatch.setenv("GRADGUARD_RECORDER", "fast")
    with gradguard.trace():
        assert activation.session.recorder.name == "fast"
    operators = [each for each in fast._operators_to_wrap() if each[1].operation != "tanh_"]
    monkeypatch.setattr(fast, "_operators_to_wrap", lambda: operators)
    with gradguard.trace() as trace:
        assert activation.session.recorder.name == "portable"
        execute("y = w.exp(); y.tanh_(); y.sum().backward()")
    assert [finding.severity for finding in trace.findings] == ["error"]
    assert "fails its self-test" in capsys.readouterr().err


def test_an_error_of_ours_does_not_reach_the_program(execute, monkeypatch, capsys):
    monkeypatch.setattr(clock.Clock, "begin_backward", None)
    _, variables, error = execute("[w.sum().backward() for _ in range(2)]", gradguard.trace())
    assert error is None
    assert variables["w"].grad.tolist() == [2, 2, 2]
    assert capsys.readouterr().err.count("internal error") == 1


def test_gradients_are_followed_again_after_an_error_of_ours(execute, monkeypatch, capsys):
    monkeypatch.setattr(clock.Clock, "begin_backward", clock.Clock.begin_backward)
    source = """
        from gradguard.tracer.clock import Clock
        opt, begin, Clock.begin_backward = sgd(net), Clock.begin_backward, None
        for i in range(4):
            net(x).sum().backward()
            opt.step()
            Clock.begin_backward = begin
    """
    execute(source, trace := gradguard.trace())
    assert [finding.rule for finding in trace.findings] == ["missing-zero-grad"]
    assert capsys.readouterr().err.count("internal error") == 1


def test_a_closure_keeps_its_attributes(run):
    run("""
        import inspect
        class Counting(torch.optim.SGD):
            def step(self, closure):
                closure.calls += closure.__name__ == "evaluate_loss"
                assert inspect.isfunction(closure) and not inspect.signature(closure).parameters
                closure()
                super().step()
        def evaluate_loss():
            net(x).sum().backward()
        evaluate_loss.calls = 0
        Counting(net.parameters(), lr=0.1).step(evaluate_loss)
        assert evaluate_loss.calls == 1
    """).assert_clean()


def test_the_program_does_not_take_itself_for_debugged(run):
    outcome = run("import sys; shared = torch.from_numpy(np.ones(3)); tracer = sys.gettrace()")
    assert outcome.variables["tracer"] is sys.gettrace()


def test_deep_graphs_and_threads_that_each_train_do_not_crash(tmp_path):
    write(
        tmp_path,
        main="""
        import sys, threading, torch
        def deep():
            h = torch.ones(1, requires_grad=True)
            for _ in range(10_000):
                h = h * 1.0001
            h.backward()
        def train():
            net = torch.nn.Linear(4, 8)
            opt = torch.optim.SGD(net.parameters(), 0.01)
            for i in range(500):
                opt.zero_grad()
                net(torch.ones(3, 4)).square().mean().backward()
                opt.step()
                if i == 0:
                    all_have_begun.wait()
        all_have_begun = threading.Barrier(4)
        torch.optim.SGD([torch.ones(1)], 0.1).zero_grad()
        threading.stack_size(1 << 20)
        for work in ([deep], [train] * 4):
            threads = [threading.Thread(target=each) for each in work]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        """,
    )
    done = gradguard_run(tmp_path, "main.py")
    assert done.returncode == 0
    [notice] = done.stderr.splitlines()
    assert "with several threads that train, the run does not check" in notice


def test_recording_goes_on_after_a_step_that_raised(run):
    run("""
        net(x).sum().backward()
        opt = sgd(net)
        opt.param_groups[0]["lr"] = None
        try:
            opt.step()
        except TypeError:
            w.sum().backward()
        y = w.exp()
        y += 1  # @inplace-on-saved
        y.sum().backward()
    """).assert_as_marked()


PLACES = {
    "thread": (
        """
        from concurrent.futures import ThreadPoolExecutor
        def work():
            y = w.exp()  # @saved
            y += 1  # @inplace-on-saved
            return y.sum()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda loss: loss.backward(), pool.submit(work).result()).result()
        """,
        "y += 1",
        "y = y + 1",
    ),
    "autocast": (
        """
        with torch.autocast(x.device.type):
            y = net(x).sigmoid()  # @saved
            y *= 2  # @inplace-on-saved
        y.sum().backward()
        """,
        "y *= 2",
        "y = y * 2",
    ),
    **{
        f"{where}-a-checkpoint-{reentrant}": (
            f"""
            from torch.utils.checkpoint import checkpoint
            def block(a):
                y = (a * a).exp()  {"# @saved" if where == "inside" else ""}
                {"y += 1  # @inplace-on-saved" if where == "inside" else ""}
                return y
            y = x * w
            out = checkpoint(block, y, use_reentrant={reentrant})  {"# @saved" * (where == "into")}
            {"y += 1  # @inplace-on-saved" if where == "into" else ""}
            out.sum().backward()
            """,
            "y += 1",
            "y = y + 1",
        )
        for where, reentrant in (("inside", True), ("into", True), ("into", False))
    },
}


@pytest.mark.parametrize("name", PLACES)
def test_finds_the_bug(run, name):
    check_pair(run, *PLACES[name])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_that_ends_a_thread(run):
    run("""
        import threading
        def work():
            w.zero_()  # @inplace-on-leaf
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """).assert_as_marked()


def test_threads_that_share_parameters_do_not_confuse_the_gradient_rules(run):
    run("""
        import threading
        table, turn = nn.Embedding(4, 3), threading.Barrier(2, timeout=60)
        alone = threading.Lock()  # plain torch can crash if one clears a gradient as another steps
        def work(late):
            opt = sgd(table)
            late and turn.wait()
            for _ in range(5):
                for act in (opt.zero_grad, lambda: table.weight.sum().backward(), opt.step):
                    with alone:
                        act()
                    turn.wait()
            late or turn.wait()
        threads = [threading.Thread(target=work, args=(late,)) for late in (False, True)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """).assert_clean()


def test_torch_compile_compiles_the_same_graphs_and_the_bug_is_found(run, execute):
    source = """
        torch.compiler.reset()
        graphs = []
        def backend(graph, inputs):
            graphs.append(graph.code)
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        model, opt = torch.compile(net, backend=backend, fullgraph=True), sgd(net)
        @torch.compile(backend=backend)
        def train():
            opt.zero_grad()
            loss = (w * x).relu_().sum() + net(x).sum()
            loss.backward()
            opt.step()
        train(), train()
        double = torch.compile(lambda a: torch.from_numpy(a) * 2, backend=backend, fullgraph=True)
        double(np.ones(2))
        torch.cond(x.sum() > 0, lambda a: a.sin(), lambda a: a.cos(), (x,))
        late = model(x).sum()  # @saved
        opt.zero_grad()
        model(x).sum().backward()
        opt.step()  # @step-before-backward
        try:
            late.backward()
        except RuntimeError:
            pass
    """
    outcome, plain = run(source), execute(source)[1]
    outcome.assert_as_marked()
    assert outcome.variables["graphs"] == plain["graphs"] != []
    assert torch.equal(outcome.variables["net"][0].weight, plain["net"][0].weight)


@pytest.mark.filterwarnings("ignore:Error detected in")
@pytest.mark.parametrize("recorder", ["fast"])  # torch takes a mode off while it compiles
def test_a_write_inside_compiled_code_is_found_on_its_line(run):
    source = """
        torch.compiler.reset()
        def gate(a):
            y = net(a).sigmoid()  # @saved
            y *= a  # @inplace-on-saved
            return y
        torch.compile(lambda a: gate(a) + 1, backend="aot_eager")(x).sum().backward()
    """
    check_pair(run, source, "y *= a", "y = y * a")


@pytest.mark.skipif(TORCH == (2, 6), reason="there the finding is on the compiled function's head")
def test_a_compiled_step_is_watched(run):
    source = """
        torch.compiler.reset()
        opt = sgd(net)
        @torch.compile(backend="aot_eager")
        def update():
            opt.step()  # @missing-zero-grad
            pass
        for _ in range(3):
            net(x).sum().backward()
            update()
    """
    check_pair(run, source, "pass", "opt.zero_grad()")


@since_torch(2, 5)
@pytest.mark.filterwarnings("ignore")
def test_flex_attention_gives_the_same(run, execute):
    source = """
        from torch.nn.attention.flex_attention import flex_attention
        q = torch.randn(1, 1, 16, 16)
        result = flex_attention(q, q, q)
    """
    assert torch.equal(run(source).variables["result"], execute(source)[1]["result"])


@pytest.mark.filterwarnings("ignore")
def test_lightning(run):
    pytest.importorskip("lightning")
    source = """
        import lightning
        class Automatic(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net, self.critic = mlp(), mlp()
            def training_step(self, batch):
                return self.net(batch).sum()
            def configure_optimizers(self):
                opt = sgd(self.net)
                return [opt], [torch.optim.lr_scheduler.StepLR(opt, 1)]
        class Manual(Automatic):
            def training_step(self, batch):
                opt, opt_c = self.optimizers()
                fake = self.net(batch)
                score = self.critic(fake).sum()  # @saved
                opt_c.zero_grad()
                self.manual_backward(self.critic(fake.detach()).sum())
                opt_c.step()  # @step-before-backward
                opt.zero_grad()
                self.manual_backward(score)
                opt.step()
            def configure_optimizers(self):
                return sgd(self.net), sgd(self.critic)
        quiet = dict(
            accelerator="cpu", max_epochs=2, logger=False, enable_checkpointing=False,
            enable_progress_bar=False, enable_model_summary=False,
        )
        trainer = lightning.Trainer(gradient_clip_val=1, accumulate_grad_batches=2, **quiet)
        trainer.fit(Automatic(), torch.stack([x] * 3))
        model = Manual()
        model.automatic_optimization = False
        lightning.Trainer(**quiet).fit(model, torch.stack([x] * 3))
    """
    check_pair(run, source, "backward(score)", "backward(self.critic(fake).sum())")


def test_warnings_name_the_programs_own_lines(run, execute):
    source = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            for _ in range(2):
                w[:1].std()
                w[1:2].std()
                (w * 2).grad
        places = [(each.filename == __file__, each.lineno) for each in caught]
    """
    assert run(source).variables["places"] == execute(source)[1]["places"] != []


@only_on("cpu")
def test_subclasses_are_made_as_usual_while_operators_are_watched(run, recorder):
    run(f"""
        class Own(torch.Tensor): pass
        assert type(w.as_subclass(Own) + 1) is type(nn.Parameter(w).as_subclass(Own)) is Own
        assert {recorder == "portable"} or type(Own(np.ones(2))) is type(Own([1, 2])) is Own
        assert torch.Tensor.grad is torch._C.TensorBase.grad
    """).assert_clean()
