"""The rules about gradients that never arrive. Each hazard stands beside its mended twin."""

import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from gradguard.tracer.flow import survey

from tests.tracer.programs import check_pair, named, only_on

HELPERS = """
        def train(loss, opt, rounds=6):
            for _ in range(rounds):
                opt.zero_grad()
                loss().backward()
                opt.step()
"""

# Each program, with the text that makes it wrong and the text that mends it.
HAZARDS = {
    "numbers-summed-and-wrapped-again": (
        """
        def loss():
            total = 0.0
            for row in x:
                total += net(row).square().mean().item()  # @severed-graph
            return torch.tensor(total / 4, requires_grad=True)
        train(loss, sgd(net))
        """,
        ".item()  # @severed-graph\n            return torch.tensor(total / 4, requires_grad=True)",
        "\n            return total / 4",
    ),
    "number-added-to-a-loss-that-is-logged": (
        """
        def task():
            value = net(x).square().mean()
            print(value.item())
            return value
        def loss():
            value = task()
            penalty = net[0].weight.abs().sum().item()  # @severed-graph
            value = value + 0.1 * penalty
            return value
        train(loss, sgd(net))
        """,
        ".item()  #",
        "  #",
    ),
    "number-from-the-same-call-as-the-loss": (
        """
        def both():
            penalty = net[0].weight.abs().sum().item()  # @severed-graph
            return net(x).square().mean(), penalty
        def loss():
            value, extra = both()
            value += 0.1 * extra
            return value
        train(loss, sgd(net))
        """,
        ".item()",
        "",
    ),
    "argmax-before-the-loss": (
        """
        guess = net(x).argmax(dim=1).float()  # @severed-graph
        F.mse_loss(guess, x[:, 0]).backward()
        """,
        "argmax(dim=1)",
        "softmax(dim=1)[:, 0]",
    ),
    "error-silenced-with-requires-grad": (
        """
        def loss():
            value = net(x).detach().square().mean()  # @severed-graph
            value.requires_grad = True
            return value
        train(loss, sgd(net))
        """,
        ".detach().square().mean()  # @severed-graph\n            value.requires_grad = True",
        ".square().mean()",
    ),
    "penalty-added-as-a-number": (
        """
        def loss():
            penalty = net[0].weight.abs().sum().item()  # @severed-graph
            return net(x).square().mean() + 0.01 * penalty
        train(loss, sgd(net))
        """,
        ".item()",
        "",
    ),
    "penalty-on-the-weights-data": (
        """
        def loss():
            value = net(x).square().mean()
            for p in net.parameters():
                value += 0.01 * p.data.norm()  # @severed-graph
            return value
        train(loss, sgd(net))
        """,
        "p.data",
        "p",
    ),
    "gradient-penalty-without-create-graph": (
        """
        def loss():
            mixed = x.clone().requires_grad_()
            [slope] = torch.autograd.grad(net(mixed).sum(), mixed)  # @severed-graph
            return net(x).mean() + 10 * (slope.norm(dim=1) - 1).square().mean()
        train(loss, sgd(net))
        """,
        "mixed)  #",
        "mixed, create_graph=True)  #",
    ),
    "perceptual-term-under-no-grad": (
        """
        eye = mlp().requires_grad_(False)
        def loss():
            out = net(x)
            with torch.no_grad():  # @severed-graph
                seen = eye(out)
            return F.l1_loss(out, x) + F.mse_loss(seen, eye(x))
        train(loss, sgd(net))
        """,
        "torch.no_grad()",
        "torch.enable_grad()",
    ),
    "actor-judged-on-a-sample": (
        """
        critic = mlp()
        actor_opt, critic_opt = sgd(net), sgd(critic)
        for _ in range(6):
            train(lambda: critic(x).square().mean(), critic_opt, 1)
            action = torch.distributions.Normal(net(x), 1.0).sample()  # @severed-graph
            actor_opt.zero_grad()
            (-critic(action).mean()).backward()
            actor_opt.step()
        """,
        ".sample",
        ".rsample",
    ),
    "matrix-written-as-a-literal": (
        """
        angle = nn.Parameter(torch.tensor(0.3))
        def loss():
            turn = torch.tensor([angle.cos(), angle.sin(), angle])  # @severed-graph
            return (net(x) @ turn).square().mean()
        train(loss, torch.optim.SGD([angle, *net.parameters()], lr=0.1))
        """,
        "torch.tensor([",
        "torch.stack([",
    ),
    "everything-frozen": (
        """
        opt = sgd(net)
        for p in net.parameters():
            p.requires_grad = False  # @severed-graph
        net(x).sum().backward()
        """,
        "= False",
        "= True",
    ),
    "gradients-left-off-after-a-late-validation": (
        """
        opt = sgd(net)
        with torch.enable_grad():
            for epoch in range(2):
                train(lambda: net(x).sum(), opt, 20)
                torch.set_grad_enabled(False)  # @severed-graph
        """,
        "(False)",
        "(True)",
    ),
    "gradient-asked-through-a-cut": (
        """
        point = x.clone().requires_grad_()
        out = net(point.detach())  # @severed-graph
        torch.autograd.grad(out.sum(), point)
        """,
        ".detach()",
        "",
    ),
    "features-from-inference-mode": (
        """
        with torch.inference_mode():  # @severed-graph
            features = mlp()(x)
        net(features).sum().backward()
        """,
        "inference_mode",
        "no_grad",
    ),
    "heads-in-a-plain-list": (
        """
        class Heads(nn.Module):
            def __init__(self):
                super().__init__()
                self.trunk = mlp()
                self.heads = list()  # @untrained-parameter
                for _ in range(2):
                    self.heads.append(nn.Linear(3, 1))
            def forward(self, x):
                return sum(head(self.trunk(x)) for head in self.heads)
        model = Heads()
        train(lambda: model(x).square().mean(), sgd(model))
        """,
        "list()",
        "nn.ModuleList()",
    ),
    "parameter-scaled-after-wrapping": (
        """
        class Gate(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = mlp()
                self.gain = nn.Parameter(torch.ones(3)).unsqueeze(0)  # @untrained-parameter
        model = Gate()
        train(lambda: (model.body(x) * model.gain).square().mean(), sgd(model))
        """,
        ")).unsqueeze(0)",
        ").unsqueeze(0))",
    ),
    "network-built-again-after-its-optimizer": (
        """
        opt = sgd(net)
        net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))  # @untrained-parameter
        train(lambda: net(x).square().mean(), opt)
        """,
        ", opt)",
        ", sgd(net))",
    ),
    "head-replaced-late-in-the-run": (
        """
        opt = sgd(net)
        for task in range(2):
            train(lambda: net(x).square().mean(), opt, 20)
            net[2] = nn.Linear(3, 5)  # @untrained-parameter
            pass
        """,
        "pass",
        "opt = sgd(net)",
    ),
    "layer-built-in-each-forward": (
        """
        class Head(nn.Module):
            def forward(self, y):
                return nn.Linear(3, 3)(y)  # @untrained-parameter
        train(lambda: Head()(net(x)).square().mean(), sgd(net))
        """,
        "nn.Linear(3, 3)(y)",
        "net(y)",
    ),
    "group-from-a-spent-generator": (
        """
        last = (net[2].parameters())
        count = len(list(last))
        groups = [{"params": net[0].parameters()}, {"params": last}]  # @untrained-parameter
        train(lambda: net(x).square().mean(), torch.optim.SGD(groups, lr=0.1))
        """,
        "last = (",
        "last = list(",
    ),
    "group-never-handed-over": (
        """
        body, head = {"params": list(net[0].parameters())}, {"params": list(net[2].parameters())}
        opt = torch.optim.SGD([body], lr=0.1)  # @untrained-parameter
        train(lambda: net(x).square().mean(), opt)
        """,
        "[body]",
        "[body, head]",
    ),
    "list-never-made-a-group": (
        """
        weights, biases = [], []
        for name, p in net.named_parameters():
            if name.endswith("bias"):
                biases.append(p)
            else:
                weights.append(p)
        opt = torch.optim.SGD([{"params": weights}], lr=0.1)  # @untrained-parameter
        train(lambda: net(x).square().mean(), opt)
        """,
        "weights}]",
        'weights}, {"params": biases}]',
    ),
    "optimizer-of-the-wrong-twin": (
        """
        twin = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
        opt = torch.optim.SGD(net.parameters(), lr=0.1)  # @untrained-parameter
        train(lambda: twin(x).square().mean(), opt)
        """,
        "SGD(net.",
        "SGD(twin.",
    ),
    "every-layer-in-a-plain-list": (
        """
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = list(mlp())  # @untrained-parameter
        model = Stack()
        sgd(model)
        """,
        "list(",
        "nn.ModuleList(",
    ),
    "tower-with-its-own-rate-under-no-grad": (
        """
        head = mlp()
        groups = [{"params": net.parameters(), "lr": 0.01}, {"params": head.parameters()}]
        @torch.no_grad()  # @severed-graph
        def encode():
            return net(x)
        train(lambda: head(encode()).square().mean(), torch.optim.SGD(groups, lr=0.1))
        """,
        "no_grad",
        "enable_grad",
    ),
    "checkpoint-that-no-input-feeds": (
        """
        from torch.utils.checkpoint import checkpoint
        def loss():
            hidden = checkpoint(net[0], x, use_reentrant=True)  # @severed-graph
            return net[2](hidden).square().mean()
        train(loss, sgd(net))
        """,
        "=True",
        "=False",
    ),
    "second-optimizer-forgotten": (
        """
        decoder = mlp()
        first = sgd(net)
        second = torch.optim.Adam(decoder.parameters())  # @untrained-parameter
        for _ in range(6):
            first.zero_grad(), second.zero_grad()
            decoder(net(x)).square().mean().backward()
            first.step()
        """,
        "first.step()",
        "first.step(), second.step()",
    ),
    "non-leaf-given-to-an-optimizer": (
        """
        image = torch.randn(3, requires_grad=True) * 0.1  # @untrained-parameter
        torch.optim.Adam([image])
        """,
        ", requires_grad=True) * 0.1",
        ").mul(0.1).requires_grad_()",
    ),
    "cleared-between-the-real-and-the-fake-batch": (
        """
        opt = sgd(net)
        for _ in range(5):
            opt.zero_grad()
            net(x).mean().backward()
            net.zero_grad()  # @discarded-gradient
            net(-x).square().mean().backward()
            opt.step()
        """,
        "net.zero_grad()",
        "pass",
    ),
    "cleared-in-each-of-many-micro-batches": (
        """
        opt = sgd(net)
        for i in range(100):
            if True: opt.zero_grad()  # @discarded-gradient
            net(x).square().mean().backward()
            if i % 25 == 24:
                opt.step()
        """,
        "if True",
        "if i % 25 == 0",
    ),
    "losses-logged-in-a-table-of-lists": (
        """
        import collections
        class Log:
            def __init__(self):
                self.values = collections.defaultdict(list)
            def add(self, key, value):
                self.values[key].append(value)  # @graph-accumulation
        log, opt = Log(), sgd(net)
        for _ in range(30):
            loss = net(x).square().mean()
            train(lambda: loss, opt, 1)
            log.add("loss", loss)
        """,
        '"loss", loss',
        '"loss", loss.item()',
    ),
    "validation-loss-summed-with-gradients-on": (
        """
        def validate():
            total = 0
            for _ in range(25):
                total += F.mse_loss(net(x), x)  # @graph-accumulation
            return float(total.detach())
        train(lambda: net(x).square().mean(), sgd(net))
        validate()
        """,
        "def validate",
        "@torch.no_grad()\n        def validate",
    ),
    "moving-average-of-the-loss": (
        """
        smooth, opt = 0.0, sgd(net)
        for _ in range(30):
            loss = net(x).square().mean()
            train(lambda: loss, opt, 1)
            smooth = 0.9 * smooth + 0.1 * loss  # @graph-accumulation
        """,
        "0.1 * loss",
        "0.1 * loss.detach()",
    ),
}

CORRECT = {
    "soft-actor-critic": """
        import copy
        critic, log_alpha = nn.Linear(6, 1), torch.zeros(1, requires_grad=True)
        target = copy.deepcopy(critic)
        opts = sgd(net), sgd(critic), torch.optim.SGD([log_alpha], lr=0.01)
        def act():
            normal = torch.distributions.Normal(net(x), 1.0)
            action = normal.rsample()
            return torch.cat([x, action.tanh()], 1), normal.log_prob(action).sum(1, keepdim=True)
        for step in range(12):
            alpha = log_alpha.exp().item()
            with torch.no_grad():
                pair, log_p = act()
                goal = 1 + 0.9 * (target(pair) - alpha * log_p)
            train(lambda: F.mse_loss(critic(pair), goal), opts[1], 1)
            if step % 2:
                pair, log_p = act()
                opts[0].zero_grad()
                (alpha * log_p.mean() - critic(pair).mean()).backward()
                opts[0].step()
                opts[2].zero_grad()
                (-log_alpha * (log_p.detach() - 3).mean()).sum().backward()
                opts[2].step()
            for p, q in zip(critic.parameters(), target.parameters()):
                q.data.lerp_(p.data, 0.01)
    """,
    "teacher-hidden-in-a-list-and-moved-by-average": """
        import copy
        class Distilled(nn.Module):
            def __init__(self):
                super().__init__()
                self.student = mlp()
                self.teachers = [copy.deepcopy(self.student)]
        model = Distilled()
        opt = sgd(model)
        for _ in range(8):
            train(lambda: F.mse_loss(model.student(x), model.teachers[0](x + 1)), opt, 1)
            with torch.no_grad():
                for p, q in zip(model.student.parameters(), model.teachers[0].parameters()):
                    q.lerp_(p, 0.1)
    """,
    "backbone-held-still-in-a-warm-up": """
        head = mlp()
        groups = [{"params": net.parameters(), "lr": 0.01}, {"params": head.parameters()}]
        opt = torch.optim.SGD(groups, lr=0.1)
        for epoch in range(2):
            def loss():
                with torch.set_grad_enabled(epoch > 0):
                    features = net(x)
                return head(features).square().mean()
            train(loss, opt, 10)
    """,
    "discriminator-that-starts-late": """
        judge = mlp()
        opt, judge_opt = sgd(net), sgd(judge)
        for step in range(14):
            opt.zero_grad(), judge_opt.zero_grad()
            (F.l1_loss(net(x), x) - (step > 10) * judge(net(x)).mean()).backward()
            opt.step()
            if step > 10:
                judge_opt.zero_grad()
                (judge(net(x).detach()).mean() - judge(x).mean()).backward()
                judge_opt.step()
    """,
    "both-losses-of-a-gan-in-one-backward": """
        judge = mlp()
        opt, judge_opt = sgd(net), sgd(judge)
        for step in range(12):
            fake = net(x)
            (judge(fake.detach()).mean() + F.l1_loss(fake, x)).backward()
            opt.step(), opt.zero_grad()
            if step % 4 == 3:
                judge_opt.step(), judge_opt.zero_grad()
    """,
    "varying-constant-added-to-a-loss-that-logs-a-metric": """
        sizes = iter(range(2, 100))
        def task():
            out = net(x)
            print(out.abs().max().item())
            return out.square().mean()
        train(lambda: task() + 0.9189 * next(sizes), sgd(net))
        train(lambda: sum([task(), 0.9189 * next(sizes)]), sgd(net))
    """,
    "gradient-handed-across-a-cut": """
        opt = sgd(net)
        for _ in range(6):
            opt.zero_grad()
            out = net(x)
            cached = out.detach().requires_grad_()
            (cached @ cached.T).logsumexp(1).mean().backward()
            out.backward(cached.grad)
            opt.step()
    """,
    "value-of-one-loss-and-gradient-of-another": """
        def loss():
            out = net(x)
            hard, soft = (out > 0).float().mean(), out.sigmoid().mean()
            return hard + soft - soft.detach()
        train(loss, sgd(net))
    """,
    "long-episodes-before-each-backward": """
        opt, log_probs = sgd(net), []
        for length in (3, 40, 25, 60):
            for _ in range(length):
                policy = torch.distributions.Categorical(logits=net(x[0]))
                log_probs.append(policy.log_prob(policy.sample()))
            if length < 60:
                train(lambda: -torch.stack(log_probs).sum(), opt, 1)
                del log_probs[:]
    """,
    "loss-summed-over-time-steps": """
        cell = nn.GRUCell(3, 3)
        def loss():
            state, total = None, 0
            for _ in range(30):
                state = cell(x, state)
                total = total + state.square().mean()
            return total
        loss()
        train(loss, sgd(cell), 3)
    """,
    "outer-loss-gathered-over-inner-steps": """
        critic, total = mlp(), 0
        critic_opt = sgd(critic)
        for _ in range(30):
            total = total + net(x).square().mean()
            train(lambda: critic(x).square().mean(), critic_opt, 1)
        train(lambda: total, sgd(net), 1)
    """,
    "window-of-losses-reset-when-it-is-printed": """
        opt, window, running = sgd(net), [], 0
        for step in range(60):
            loss = net(x).square().mean()
            train(lambda: loss, opt, 1)
            window.append(loss)
            running += loss
            if step % 25 == 24:
                window, running = [], 0
    """,
    "sharpness-aware-step": """
        opt = sgd(net)
        for _ in range(6):
            net(x).square().mean().backward()
            with torch.no_grad():
                shifts = [0.05 * p.grad for p in net.parameters()]
                torch._foreach_add_(list(net.parameters()), shifts)
            opt.zero_grad()
            net(x).square().mean().backward()
            with torch.no_grad():
                torch._foreach_sub_(list(net.parameters()), shifts)
            opt.step(), opt.zero_grad()
    """,
    "attention-map-from-a-hook-in-each-iteration": """
        opt, maps = sgd(net), []
        for _ in range(6):
            hidden = net[0](x)
            hidden.register_hook(maps.append)
            net[2](hidden).sum().backward()
            opt.zero_grad()
            (net(x) * maps.pop()).square().mean().backward()
            opt.step(), opt.zero_grad()
    """,
    "fixed-filter-built-in-each-forward": """
        class Blur(nn.Module):
            def forward(self, y):
                mix = nn.Linear(3, 3, bias=False)
                mix.weight.data = torch.full((3, 3), 1 / 3)
                return mix(y)
        train(lambda: Blur()(net(x)).square().mean(), sgd(net))
    """,
    "adapters-behind-a-checkpoint-whose-input-requires-grad": """
        from torch.utils.checkpoint import checkpoint
        def loss():
            fed = x.clone().requires_grad_()
            return checkpoint(net, fed, use_reentrant=True).square().mean()
        train(loss, sgd(net))
    """,
    "custom-function-that-computes-in-numpy": """
        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, y):
                context.save_for_backward(y)
                return torch.tensor((y.detach().cpu().numpy() ** 2).sum())
            @staticmethod
            def backward(context, gradient):
                return 2 * gradient * context.saved_tensors[0]
        train(lambda: 0.1 * Square.apply(net(x)) + net(x).mean(), sgd(net))
    """,
    "losses-balanced-by-their-own-values": """
        def loss():
            a, b = net(x).square().mean(), net(x).abs().mean()
            weight = a.item() / (b.item() + 1e-8)
            return a / a.detach() + weight * b + 1e-8
        train(loss, sgd(net))
    """,
    "backbone-under-no-grad-with-a-group-for-each-tensor": """
        head = mlp()
        groups = [{"params": [p]} for p in (*net.parameters(), *head.parameters())]
        def loss():
            with torch.no_grad():
                features = net(x)
            return head(features).square().mean()
        train(loss, torch.optim.SGD(groups, lr=0.1))
    """,
    "codebook-term-kept-for-a-fixed-codebook": """
        book = torch.randn(5, 3)
        def loss():
            z = net(x)
            code = book[torch.cdist(z, book).argmin(dim=1)]
            return F.mse_loss(code, z.detach()) + 0.25 * F.mse_loss(z, code)
        train(loss, sgd(net))
    """,
    "random-network-for-each-round-of-distilling-data": """
        def loss():
            eye = mlp()
            return F.mse_loss(eye(w), eye(x).mean(0))
        train(loss, torch.optim.SGD([w], lr=0.1))
    """,
    "attack-through-a-twin-of-a-network-with-an-idle-layer": """
        twin, opt = mlp(), sgd(net)
        for _ in range(6):
            forged = x.clone().requires_grad_()
            twin(forged).sum().backward()
            train(lambda: net[0](x + forged.grad).square().mean(), opt, 1)
    """,
    "backward-to-measure-a-losss-gradient-norm": """
        opt = sgd(net)
        for _ in range(6):
            opt.zero_grad()
            net(x).abs().mean().backward()
            size = nn.utils.clip_grad_norm_(net.parameters(), float("inf"))
            train(lambda: net(x).abs().mean() / size, opt, 1)
    """,
    "only-one-of-many-tries-is-differentiated": """
        def loss():
            tries = []
            for shift in range(30):
                tries.append(net(x + shift / 30).square().mean())
            return tries[0]
        train(loss, sgd(net), 2)
    """,
    "error-caught-on-purpose": """
        try:
            net(x).detach().sum().backward()
        except RuntimeError:
            pass
    """,
}


@named(HAZARDS)
@pytest.mark.filterwarnings("ignore:Converting a tensor", "ignore:None of the inputs")
def test_a_hazard_is_found_and_its_twin_is_not(run, recorder, name):
    if (recorder, name) == ("portable", "features-from-inference-mode"):
        pytest.skip("in inference mode a dispatch mode hides the operators")
    source, wrong, right = HAZARDS[name]
    outcome = check_pair(run, (HELPERS if "train(" in source else "") + source, wrong, right)
    assert outcome.findings[0].severity == ("error" if outcome.error else "warning")


@named(CORRECT, loss_summed_over_time_steps=only_on("cpu", "cuda"))
def test_a_correct_program_gets_no_finding(run, name):
    run(HELPERS + CORRECT[name]).assert_clean()


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_long_generation_hides_no_cut_after_it(run, monkeypatch, mode):
    monkeypatch.setattr(survey, "_OPERATORS", 400)
    monkeypatch.setattr(survey, "_OPERATORS_WITHOUT_GRAD", 100)
    source = f"""{HELPERS}
        def loss():
            with torch.{mode}():
                sampled = x
                for _ in range(500):
                    sampled = sampled.sin()
            value = net(sampled.clone()).square().mean()
            penalty = net[0].weight.abs().sum().item()  # @severed-graph
            return value + penalty
        train(loss, sgd(net))
    """
    check_pair(run, source, ".item()", "")


def test_a_pile_is_found_though_older_graphs_go_meanwhile(run):
    source = HELPERS + HAZARDS["validation-loss-summed-with-gradients-on"][0]
    older = run("graphs = [w * 2 for _ in range(500)]").variables["graphs"]
    with mock.patch.object(torch, "older", older, create=True):
        run("        torch.older.clear()" + source).assert_as_marked()


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


DISTRIBUTED = {
    "gathered-embeddings": (
        """
        scale = nn.Parameter(torch.ones(()))
        def loss():
            own, parts = net(x), [torch.zeros(4, 3)]
            torch.distributed.all_gather(parts, own)  # @severed-graph
            return (scale * torch.cat(parts)).square().mean()
        train(loss, torch.optim.SGD([scale, *net.parameters()], lr=0.1))
        """,
        "cat(parts)",
        "cat([own, *parts[1:]])",
    ),
    "cut-that-ddp-waits-behind": (
        """
        class Probe(nn.Sequential):
            def forward(self, x):
                return self[1](self[0](x).detach())  # @severed-graph
        model = nn.parallel.DistributedDataParallel(Probe(mlp(), mlp()))
        train(lambda: model(x).sum(), sgd(model))
        """,
        ".detach()",
        "",
    ),
    "layer-that-ddp-waits-for": (
        """
        net[0].spare = nn.Linear(3, 3)
        model = nn.parallel.DistributedDataParallel(net)
        train(lambda: model(x).sum(), sgd(model))  # @severed-graph
        """,
        "nn.Linear(3, 3)",
        "nn.Linear(3, 3).requires_grad_(False)",
    ),
}


@only_on("cpu")
@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@named(DISTRIBUTED)
def test_a_distributed_hazard_names_its_parameter(run, one_rank, name):
    source, wrong, right = DISTRIBUTED[name]
    [finding] = check_pair(run, HELPERS + source, wrong, right).findings
    assert ".weight`" in finding.message


def test_the_survey_ends_and_leaves_nothing_behind(run):
    outcome = run(f"""{HELPERS}
        def is_watched():
            key = torch._C._parse_dispatch_key("TESTING_ONLY_GenericWrapper")
            is_on = torch._C._dispatch_tls_is_dispatch_key_included(key)
            return is_on, "grad" in vars(torch.Tensor)
        before = is_watched()
        train(lambda: net(x).sum(), sgd(net), 12)
        after = is_watched()
    """)
    assert (outcome.variables["before"], outcome.variables["after"]) == ((True,) * 2, (False,) * 2)


@only_on("cpu")
def test_a_run_says_that_it_does_not_look_under_compile(run):
    outcome = run(f"""{HELPERS}
        model = torch.compile(net, backend="eager")
        train(lambda: model(x).sum(), sgd(net))
    """)
    assert outcome.stderr.count("does not check whether each gradient arrives") == 1
