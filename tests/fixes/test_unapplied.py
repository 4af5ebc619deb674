"""Fixes of what no step applies: each gives exactly this text, which trains on real torch."""

import pytest

from tests.fixes.fixing import each, offers, sides, weights

NETWORK = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.head = nn.Linear(4, 4)
                self.parts = {old}  # old
                self.parts = {new}  # new
            def forward(self, h):
                return self.head({use})
        model = Net()
        opt = SGD(model.parameters(), lr=0.1)
        def forward(x):
            return model(x)
"""
LAYERS = "[nn.Linear(4, 4) for _ in range(2)]"
GAINS = '{"gain": nn.Parameter(torch.ones(4))}'
CASES = {
    "list-of-layers": NETWORK.format(
        old=LAYERS, new=f"nn.ModuleList({LAYERS})", use="self.parts[1](self.parts[0](h))"
    ),
    "dictionary-of-parameters": NETWORK.format(
        old=GAINS, new=f"nn.ParameterDict({GAINS})", use='h * self.parts["gain"]'
    ),
    "cast": NETWORK.format(
        old="nn.Parameter(torch.ones(4)).double()",
        new="nn.Parameter(torch.ones(4).double())",
        use="(h * self.parts).float()",
    ),
    "non-leaf": """
        w = torch.randn(4, 4, requires_grad=True) * 0.1  # old
        w = (torch.randn(4, 4, requires_grad=True) * 0.1).detach().requires_grad_()  # new
        opt = SGD([w], lr=0.1)
        def forward(x):
            return x @ w
    """,
    "spent-generator": """
        last = net[2].parameters()  # old
        last = list(net[2].parameters())  # new
        count = sum(p.numel() for p in last)
        opt = SGD(last, lr=0.1)
        def forward(x):
            return net(x)
    """,
    "optimizer-moves": """
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        opt = SGD(model.parameters(), lr=0.1)  # old
        model[1] = nn.Linear(4, 2)
        opt = SGD(model.parameters(), lr=0.1)  # new
        def forward(x):
            return model(x)
    """,
    "optimizer-is-built-again": """
        for _ in range(2):
            opt.zero_grad()
            net(x).sum().backward()
            opt.step()
        net[2] = nn.Linear(4, 2)
        opt = SGD(net.parameters(), lr=0.1)  # new
        def forward(x):
            return net(x)
    """,
    "missing-step": """
        for _ in range(3):
            opt.zero_grad()
            net(x).sum().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            opt.step()  # new
    """,
    "left-out": """
        body, head = nn.Linear(4, 4), nn.Linear(4, 1)
        head.train()
        opt = SGD(body.parameters(), lr=0.1)  # old
        opt = SGD([*body.parameters(), *head.parameters()], lr=0.1)  # new
        def forward(x):
            return head(body(x))
    """,
    "clear-in-a-window": """
        for i in range(40):
            opt.zero_grad()  # old
            net(x).mean().backward()
            if i % 4 == 3:
                opt.step()
                opt.zero_grad()  # new
    """,
    "clear-in-a-method": """
        class Worker:
            def absorb(self, part):
                opt.zero_grad()  # old
                net(part).mean().backward()
            def commit(self):
                opt.step()
                opt.zero_grad()  # new
        worker = Worker()
        for _ in range(3):
            for part in (x, y):
                worker.absorb(part)
            worker.commit()
    """,
}


@each(CASES)
def test_the_first_plan(text, tmp_path):
    before, after = sides(text)
    plan, fixed = next(offers(before, tmp_path / "checked"))
    assert not plan.safe
    assert fixed == after
    weights(fixed, tmp_path / "run")


@pytest.mark.parametrize(
    ("container", "use"),
    [
        (LAYERS, "(self.parts + [])[0](h)"),
        ('{"a": nn.Linear(4, 4)}', 'self.parts.get("a")(h)'),
        ("{0: nn.Linear(4, 4)}", "self.parts[0](h)"),
        ('{"train": nn.Linear(4, 4)}', 'self.parts["train"](h)'),
        ("[nn.Linear(4, 4), torch.tanh]", "self.parts[1](self.parts[0](h))"),
    ],
)
def test_no_plan_where_torchs_container_would_raise(container, use, tmp_path):
    before, _ = sides(NETWORK.format(old=container, new="", use=use))
    assert not list(offers(before, tmp_path))
