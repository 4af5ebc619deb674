"""The five rules about the state of gradients, on real runs."""

import pytest
import torch
from gradguard.tracer import hidden_writes, tensors
from gradguard.tracer.watchers import gradient_sync, steps_by_hand

from tests.tracer.programs import check_pair, named, only_on, since_torch

GAN = """
        critic = mlp()
        opt, opt_c = sgd(net), sgd(critic)
"""

PAIRS = {
    "never-cleared": (
        """
        opt = sgd(net)
        for _ in range(3):
            pass
            net(x).sum().backward()
            opt.step()  # @missing-zero-grad
        """,
        "pass",
        "net.zero_grad(set_to_none=False)",
    ),
    "never-cleared-though-clipped-by-hand": (
        """
        opt = sgd(net)
        for _ in range(3):
            net(x).sum().backward()
            for p in net.parameters():
                p.grad.data.clamp_(-1, 1)
            opt.step()  # @missing-zero-grad
            pass
        """,
        "pass",
        "[p.grad.data.zero_() for p in net.parameters()]",
    ),
    "closure-that-does-not-clear": (
        """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=3)
        def closure():
            pass
            loss = net(x).square().sum()
            loss.backward()
            return loss
        opt.step(closure=closure)  # @missing-zero-grad
        """,
        "pass",
        "opt.zero_grad()",
    ),
    "one-lapse-in-a-long-steady-run": (
        """
        opt = sgd(net)
        for i in range(100):
            if i != 90:
                opt.zero_grad()
            net(x).sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1)
            opt.step()  # @missing-zero-grad
            pass
        """,
        "pass",
        "[p.grad.data.zero_() for p in net.parameters() if i == 89]",
    ),
    "cleared-before-the-step": (
        """
        opt = sgd(net)
        net(x).sum().backward()
        opt.zero_grad()
        opt.step()  # @step-without-grad
        """,
        "opt.zero_grad()",
        "mlp().zero_grad()",
    ),
    "cleared-under-a-condition-that-always-holds": (
        """
        opt = sgd(net)
        for i in range(4):
            net(x).sum().backward()
            if i >= 0:
                opt.zero_grad()
            opt.step()  # @step-without-grad
            opt.zero_grad()
        """,
        ">= 0",
        "== 0",
    ),
    "cleared-by-hand-before-the-step": (
        """
        opt = sgd(net)
        net(x).sum().backward()
        for p in net.parameters():
            p.grad = None
        opt.step()  # @step-without-grad
        """,
        "net.parameters():",
        "net[2].parameters():",
    ),
    "leak": (
        GAN
        + """
        for _ in range(2):
            opt.zero_grad()
            (-critic(net(x))).sum().backward()
            opt.step()
            pass
            critic(x).sum().backward()
            opt_c.step()  # @gradient-leak
            opt_c.zero_grad()
        """,
        "pass",
        "critic.zero_grad()",
    ),
    "leak-that-begins-late-with-no-new-line": (
        GAN
        + """
        for i in range(220):
            critic.requires_grad_(i > 50)
            opt.zero_grad()
            (-critic(net(x))).sum().backward()
            opt.step()
            critic.requires_grad_(True)
            critic(x).sum().backward()
            opt_c.step()  # @gradient-leak
            opt_c.zero_grad()
        """,
        "i > 50",
        "False",
    ),
    "clip-before-backward": (
        """
        from torch.nn.utils import clip_grad_norm_
        opt = sgd(net)
        loss = net(x).sum()
        clip_grad_norm_(parameters=net.parameters(), max_norm=1)  # @misplaced-clip
        loss.backward()
        opt.step()
        """,
        "loss = net(x).sum()",
        "net(x).sum().backward(); loss = net(x).sum()",
    ),
    "clip-after-step-unless-it-only-measures": (
        """
        opt = sgd(net)
        net(x).sum().backward()
        opt.step()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)  # @misplaced-clip
        """,
        "1.0",
        "float('inf')",
    ),
    "clip-to-a-norm-that-only-measures": (
        """
        opt = sgd(net)
        net(x).sum().backward()
        opt.step()
        nn.utils.clip_grad_norm_(net.parameters(), 1e5)  # @misplaced-clip
        """,
        "1e5",
        "1e6",
    ),
    "clip-in-two-calls": (
        """
        opt = sgd(net)
        net(x).sum().backward()
        norm = nn.utils.get_total_norm([p.grad for p in net.parameters()])
        opt.step()
        nn.utils.clip_grads_with_norm_(net.parameters(), 1.0, norm)  # @misplaced-clip
        """,
        "opt.step()",
        "pass",
    ),
    **{
        f"step-by-hand-{number}": (
            f"""
            for _ in range(3):
                (net(x) * w).square().mean().backward()
                with torch.no_grad():
                    for p in net.parameters():
                        {step}  # @missing-zero-grad
                        pass
            """,
            "pass",
            clear,
        )
        for number, (step, clear) in enumerate(
            [
                ("p -= 0.1 * p.grad", "p.grad = None"),
                ("p.data.add_(p.grad.sign(), alpha=-0.1)", "p.grad.data.zero_()"),
                ("p.data = p.data - 0.1 * p.grad", "p.grad *= 0"),
            ]
        )
    },
    "clip-on-scaled-gradients": (
        """
        opt, scaler = sgd(net), torch.amp.GradScaler(x.device.type)
        scaler.scale(net(x).sum()).backward()
        pass
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)  # @misplaced-clip
        scaler.step(opt)
        """,
        "pass",
        "scaler.unscale_(opt)",
    ),
    "scheduler-first": (
        """
        opt = sgd(net)
        schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(opt, 2)
        for epoch in range(3):
            if epoch >= 0:
                schedule.step()  # @scheduler-before-step
            opt.zero_grad()
            net(x).sum().backward()
            opt.step()
        """,
        ">= 0",
        "> 0",
    ),
}

MEANT = {
    "accumulation-with-a-remainder": """
        opt = sgd(net)
        for epoch in range(12):
            for i in range(7):
                net(x).sum().backward()
                if i % 3 == 2 or i == 6:
                    opt.step()
                    opt.zero_grad(set_to_none=epoch % 2 == 0)
    """,
    "gradients-assigned-by-hand": """
        opt = sgd(net)
        for _ in range(3):
            net(x).sum().backward()
            kept = [p.grad.clone() for p in net.parameters()]
            opt.zero_grad()
            for p, g in zip(net.parameters(), kept):
                p.grad = g
            opt.step()
            for p in net.parameters():
                p.grad.data = torch.zeros_like(p)
    """,
    "a-scaler-that-skips-its-first-steps": """
        opt, scaler = sgd(net), torch.amp.GradScaler(x.device.type, init_scale=2.0**126)
        schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
        for _ in range(12):
            opt.zero_grad()
            scaler.scale(net(x).sum() * 4).backward()
            nn.utils.clip_grad_value_(net.parameters(), 3e38)
            scaler.step(opt)
            scaler.update()
            schedule.step()
    """,
    "a-limit-scaled-to-match": """
        opt, scaler = sgd(net), torch.amp.GradScaler(x.device.type)
        scaler.scale(net(x).sum()).backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5 * scaler.get_scale())
        scaler.step(opt)
    """,
    "a-new-scheduler-for-each-phase": """
        opt = sgd(net)
        for _ in range(3):
            schedule = torch.optim.lr_scheduler.StepLR(opt, 1)
            opt.zero_grad()
            net(x).sum().backward()
            opt.step()
            schedule.step()
    """,
    "a-new-optimizer-for-each-step": """
        for _ in range(30):
            net = mlp()
            opt = sgd(net)
            net(x).sum().backward()
            opt.step()
    """,
    "an-optimizer-that-clears-in-its-step": """
        class Tidy(torch.optim.SGD):
            def step(self):
                super().step()
                self.zero_grad()
        sgd(net)
        opt = Tidy(net.parameters(), lr=0.1)
        for _ in range(3):
            net(x).sum().backward()
            opt.step()
    """,
    "steps-inside-the-backward": """
        opts = {p: torch.optim.SGD([p], lr=0.1) for p in net[0].parameters()}
        def update(p):
            opts[p].step()
            opts[p].zero_grad()
        for p in opts:
            p.register_post_accumulate_grad_hook(update)
        for _ in range(30):
            net(x).sum().backward()
    """,
    "a-gradient-of-zeros-that-is-rescaled": """
        opt = sgd(net)
        for advantage in (0, 1, 0):
            (advantage * net(x)).sum().backward()
            torch._foreach_mul_([p.grad for p in net.parameters()], 0.5)
            opt.step()
            opt.zero_grad()
    """,
    "a-target-network-whose-gradients-nothing-uses": """
        target, opt = mlp(), sgd(net)
        for _ in range(6):
            opt.zero_grad()
            (net(x) - target(x)).square().sum().backward()
            opt.step()
            for mine, theirs in zip(target.parameters(), net.parameters()):
                mine.data.add_(0.1 * (theirs.data - mine.data))
    """,
    "a-constant-shift-of-a-tensor-with-a-uniform-gradient": """
        for _ in range(6):
            w.sum().backward()
            w.data += 1
    """,
    "sparse-gradients": """
        table = nn.Embedding(5, 3, sparse=True)
        opt = torch.optim.SparseAdam(table.parameters())
        for _ in range(3):
            opt.zero_grad()
            table(torch.tensor([1, 2])).sum().backward()
            table.weight.grad.mul_(0.5)
            opt.step()
    """,
}


@pytest.mark.filterwarnings("ignore:Detected call of")
@named(
    PAIRS,
    scheduler_first=since_torch(2, 4),
    clip_in_two_calls=since_torch(2, 6),
    clip_on_scaled_gradients=only_on("cpu", "cuda"),
)
def test_hazard_and_twin(run, name):
    assert check_pair(run, *PAIRS[name]).error is None


@pytest.mark.filterwarnings("ignore:Detected call of")
@named(
    MEANT,
    a_scaler_that_skips_its_first_steps=only_on("cpu", "cuda"),
    a_limit_scaled_to_match=only_on("cpu", "cuda"),
    sparse_gradients=only_on("cpu", "cuda"),
)
def test_what_is_meant_gets_no_finding(run, name):
    run(MEANT[name]).assert_clean()


def test_the_story_names_the_parameter_and_the_iterations(run):
    [finding] = run(PAIRS["one-lapse-in-a-long-steady-run"][0]).findings
    assert "net[0].weight" in "".join(moment.text for moment in finding.story) + finding.message
    assert [moment.iteration for moment in finding.story] == [90, 91, 91]


@only_on("cpu")
def test_gradients_that_a_replayed_graph_refills_are_not_judged(run, monkeypatch):
    class Graph:
        """As torch's `CUDAGraph` to the tracer, which cannot see what a replay does either."""

        capture_begin = capture_end = replay = lambda self: None

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    outcome = run("""
        opt, graph = sgd(net), torch.cuda.CUDAGraph()
        graph.capture_begin()
        net(x).sum().backward()
        graph.capture_end()
        for _ in range(3):
            graph.replay()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            opt.step()
        for _ in range(3):
            net(x).sum().backward()
            opt.step()  # @missing-zero-grad
    """)
    outcome.assert_as_marked()
    assert outcome.stderr.count("replays of a CUDA graph are not checked") == 1


@only_on("cpu")
def test_no_values_are_read_while_a_graph_is_captured(run, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr(tensors, "cuda_is_in_use", lambda: True)
    for module in (hidden_writes, gradient_sync, steps_by_hand):
        monkeypatch.setattr(module, "unobserved", None)  # all reading of values goes through it
    run("""
        opt = sgd(net)
        for _ in range(2):
            opt.zero_grad()
            y = net(x).exp()
            y.data.mul_(1)
            x.data = x + 0
            y.sum().backward()
            net[0].weight.grad.div_(2)
            opt.step()
    """).assert_clean()


def test_a_clip_before_its_own_backward_is_found_after_another_networks(run):
    source = """
        critic = mlp()
        opt, critic_opt = sgd(net), sgd(critic)
        for _ in range(3):
            opt.zero_grad(), critic_opt.zero_grad()
            net(x).sum().backward()
            nn.utils.clip_grad_norm_(critic.parameters(), 1.0)  # @misplaced-clip
            critic(x).sum().backward()
            opt.step(), critic_opt.step()
    """
    check_pair(run, source, "(critic.parameters()", "(net.parameters()")
