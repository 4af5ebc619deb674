"""Programs where the obvious fix trains other weights. Whatever is called safe must not."""

from tests.fixes.fixing import assert_keeps_gradients, each, offers, program

WRITES = {
    "alias": """
        def forward(x):
            h = net(x).relu()
            skip = h
            h += 1
            return h * skip
    """,
    "the-caller-sees-the-write": """
        def shift(h):
            h += 1
        def forward(x):
            h = net(x).relu()
            shift(h)
            return h
    """,
    "base-of-a-view": """
        def forward(x):
            h = net(x).relu()
            row = h[0]
            row += 1
            return h
    """,
    "taken-out-of-a-list": """
        def forward(x):
            h = net(x).relu()
            kept = [h]
            h += 1
            return h * kept.pop()
    """,
    "dictionary": """
        def forward(x):
            h = net(x).relu()
            kept = {"h": h}
            h += 1
            return h * kept["h"]
    """,
    "closure": """
        def later(t):
            return lambda: t * 2
        def forward(x):
            h = net(x).relu()
            twice = later(h)
            h += 1
            return h + twice()
    """,
    "maybe-a-view": """
        def forward(x):
            h = net(x).relu()
            flat = h.to(y.dtype)
            h += 1
            return h * flat
    """,
    "under-no-grad": """
        def forward(x):
            h = net(x).sigmoid()
            with torch.no_grad():
                h.clamp_(0.45, 0.55)
            return h
    """,
    "through-data-under-no-grad": """
        def forward(x):
            h = net(x).sigmoid()
            with torch.no_grad():
                h.data.clamp_(0.45, 0.55)
            return h
    """,
    "through-numpy": """
        def forward(x):
            h = net(x).sigmoid()
            total = h.sum()
            values = h.detach().numpy()
            values[0] = 1
            return total * float(values.sum())
    """,
    "a-leaf-through-data": """
        w = torch.ones(4, requires_grad=True)
        loss = (net(x) * w).sum()
        w.data.mul_(2)
        loss.backward()
        net[0].bias.grad += w.grad
        opt.step()
    """,
    "earlier-operand": """
        def forward(x):
            h = net(x).tanh()
            return h + h.relu_()
    """,
    "comparison-keeps-its-dtype": """
        def forward(x):
            h = net(x).sigmoid()
            total = h.sum()
            h.gt_(0.5)
            return total * (1 - h)
    """,
    "shared-layer-whose-result-is-dropped": """
        act = nn.ReLU(inplace=True)
        def forward(x):
            h = act(net(x).tanh())
            other = net(y)
            act(other)
            return h + other
    """,
    "the-saving-layer-writes-too": """
        act = nn.ReLU(inplace=True)
        def forward(x):
            before = net(x)
            h = act(before)
            h += 1
            return h * before
    """,
    "sometimes-a-number": """
        scale = torch.ones(4)
        def scaled(h, factor):
            return h * factor
        def forward(x):
            h = scaled(net(x), scale) + scaled(net(y), 2.0)
            scale.mul_(0.5)
            return h
    """,
}
_LOOP = """
    gen = nn.Linear(4, 4)
    opt_g = SGD(gen.parameters(), lr=0.1)
    for i in range(4):
        loss = net(gen(x)).pow(2).mean()
        {}
        net(y).mean().backward()
        opt.step()
        {}
        opt_g.zero_grad()
        loss.backward()
        {}
        opt_g.step()
"""
STEPS = {
    "the-new-weights-are-used": _LOOP.format(
        "opt.zero_grad()", "loss = loss + net(gen(y)).mean()", ""
    ),
    "the-new-weights-are-measured": _LOOP.format(
        "opt.zero_grad()", "with torch.no_grad(): x = net(x)", ""
    ),
    "the-other-gradient-is-applied": _LOOP.format("", "opt.zero_grad()", ""),
    "one-clip-for-both": _LOOP.format(
        "opt.zero_grad()", "", "nn.utils.clip_grad_norm_([*net.parameters(), gen.weight], 0.01)"
    ),
    "the-other-gradient-is-read": _LOOP.format(
        "opt.zero_grad()", "", "gen.weight.grad += net[0].weight.grad"
    ),
    "an-early-continue": _LOOP.format("opt.zero_grad()", "if i == 1: continue", ""),
    "the-rate-changes": _LOOP.format("opt.zero_grad()", "opt.param_groups[0]['lr'] /= 2", ""),
}


@each(WRITES | STEPS)
def test_safe_plans_keep_the_gradients(text, tmp_path):
    original = program(text)
    for plan, fixed in list(offers(original, tmp_path)):
        if plan.safe:
            assert_keeps_gradients(original, fixed, tmp_path)


def test_reentrant_checkpointing_gets_no_inputs(tmp_path):
    text = _LOOP.format("opt.zero_grad()", "", "").replace(
        "net(gen(x))", "net(torch.utils.checkpoint.checkpoint(F.relu, gen(x), use_reentrant=True))"
    )
    found = list(offers(program(text), tmp_path))
    assert found
    assert not any(plan.safe or "inputs=" in fixed for plan, fixed in found)


UNSEEN_PATHS = {
    "the-caller-s-tensor": """
        def block(h, wide):
            if wide:
                h = h.relu()
            h += 1
            return h
    """,
    "an-alias": """
        def block(h, wide):
            h = h.relu()
            skip = h
            if wide:
                skip = skip * 2
            h += 1
            return h * skip
    """,
    "a-second-pass": """
        def block(h, wide):
            h, total = h.relu(), 0
            for _ in [0] * wide:
                total = total + h.add_(1)
            return total
    """,
}


@each(UNSEEN_PATHS)
def test_safe_plans_suit_a_caller_that_was_not_checked(text, tmp_path):
    call = "block(h, True)"
    original = program(text) + program(f"def forward(x):\n h = net(x)\n return h + {call}\n")
    safe = [fixed for plan, fixed in offers(original, tmp_path) if plan.safe]
    assert safe
    for fixed in safe:
        for other in ("block(h, False)", "block(h, 2)"):
            assert_keeps_gradients(*(t.replace(call, other) for t in (original, fixed)), tmp_path)


def test_no_plan_builds_the_model_again_in_the_loop(tmp_path):
    text = program("""
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(4, 1)
                self.penalty = self.layer.weight.pow(2).sum()
        model = Model()
        for _ in range(3):
            (model.layer(x).sum() + model.penalty).backward()
    """)
    assert [plan.title.split()[0] for plan, _ in offers(text, tmp_path)] == ["Detach"]
