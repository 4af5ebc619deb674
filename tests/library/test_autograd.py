"""Fine points of autograd. Torch runs each hazard and its safe twin, and the checker must agree.

In a program, `<hazard|twin>` holds the difference, and `;;` ends a line.
"""

import re

import pytest

from tests.property.judging import check, judge
from tests.property.programs import source_of

START = [
    "w = torch.rand(4, 4, requires_grad=True)",
    "v = torch.rand(4, 4, requires_grad=True)",
    "h = w + 1",
    "x = torch.rand(4, 4) + 1",
    "cube = torch.rand(2, 4, 4) + 1",
]
BACK = " ;; y.sum().backward()"
QUIETLY = "with torch.no_grad(): "
AUTOCAST = "with torch.autocast('cpu', dtype=torch.bfloat16, enabled=<False|True>): "

RAISING = {
    # Views and copies
    "reshape of a slice": "y = h.sin() ;; h[:, <::2|:2>].reshape(-1).add_(1)" + BACK,
    "contiguous twice transposed": "y = h.sin() ;; h.t()<.t()|>.contiguous().add_(1)" + BACK,
    "result keeps the layout": "y = (h.t() * 2).exp() ;; y<.t()|>.reshape(-1).add_(1)" + BACK,
    "cast to its own type": "y = h.double().exp() ;; y.<double|float>().add_(1)" + BACK,
    "to another tensor's type": "y = h.exp() ;; y.to(x<|.double()>.dtype).add_(1)" + BACK,
    "type_as": "y = h.exp() ;; y.type_as(x<|.double()>).add_(1)" + BACK,
    "to with copy": "y = h.exp() ;; y.to('cpu', copy=<False|True>).add_(1)" + BACK,
    "another memory format": "y = h.view(1, 4, 2, 2).exp() ;; "
    "y.contiguous(<|memory_format=torch.channels_last>).add_(1)" + BACK,
    "index of no dimensions": "y = h.exp() ;; y[torch.tensor(<1|[1]>)].add_(1)" + BACK,
    # What is saved depends on the shapes
    "matmul folds or copies": "y = cube<|.transpose(0, 1)> @ w ;; cube.add_(1)" + BACK,
    "matrix times batch": "y = <w @ cube[0]|w @ cube> ;; cube.add_(1)" + BACK,
    "broadcast batches": "y = cube[:, None] @ w.expand(<1|3>, 4, 4) ;; cube.add_(1)" + BACK,
    "einsum over one element": "y = torch.einsum('ij,ij->i', w<|[:, :1]>, x) ;; x.add_(1)" + BACK,
    "LSTM on a slice": "y = nn.LSTM(4, 4)(h[<:2|::2>])[0] ;; h.add_(1)" + BACK,
    "einsum of a list": "y = torch.einsum('ij,jk->ik', [h, x]) ;; <x|h>.add_(1)" + BACK,
    "adaptive pooling": "y = F.adaptive_avg_pool2d(h[None], <2|1>) ;; h.add_(1)" + BACK,
    "fused attention": "q = h<[None, None]|[None]> ;; y = F.scaled_dot_product_attention(q, q, q)"
    " ;; y.add_(1)" + BACK,
    "attention weights": "a = nn.MultiheadAttention(4, 2) ;; y = a(x, x, x)[<0|1>] ;; "
    "for p in a.parameters(): nn.init.zeros_(p)" + BACK,
    "autocast saves a copy": AUTOCAST + "y = x @ w ;; x.add_(1)" + BACK,
    "max_norm": "e = nn.Embedding(4, 4, max_norm=<0.5|None>) ;; y = h @ e.weight ;; "
    "e(torch.arange(4))" + BACK,
    "version outlives its memory": "y = h.t() * v ;; h.data = x ;; <h|cube>.add_(1)" + BACK,
    # Expanded views
    "expand": "x[:1].expand(<4|1>, 4).add_(1)",
    "slice of an expansion": "x[0].expand(3, 4)[<:, 0|0>].mul_(2)",
    "fill of an expansion": "x[0].expand(3, 4).<sqrt_|zero_>()",
    "assignment to an expansion": "x[0].expand(4, 4)[<:, 0|0, :>] = 1.0",
    "fill of an expansion with a tensor": "x[0].expand(4, 4).fill_(<cube.sum()|1.0>)",
    "init of an expansion": "nn.init.<normal_|zeros_>(x[0].expand(4, 4))",
    # Restricted views
    "piece used after its base is written": "a, b = h.<chunk|tensor_split>(2) ;; h.mul_(2) ;; "
    "y = a * 2" + BACK,
    "piece used after its sibling is written": "a, b = h.chunk(2) ;; "
    + QUIETLY + "b<|.clone()>.mul_(2) ;; y = a * 2" + BACK,
    "no-grad view used after a write": QUIETLY + "a = h<|.detach()>[0] ;; h.mul_(2) ;; "
    "y = a * v" + BACK,
    "no-grad view seems to require grad": QUIETLY + "a = h[0]<|.clone()> ;; b = a.exp() ;; "
    "y = b + v ;; b.add_(1)" + BACK,
    "no gradient flows through a no-grad view": "with torch.<enable|no>_grad(): a = h[0] ;; "
    "y = a * x ;; x.add_(1)" + BACK,
    "view from a custom function": "<Reverse|Square>.apply(h).add_(1)",
    "assignment through a view": "h[<0|:>] = v[0] ;; y = h" + BACK + BACK,
    # Partial backwards
    "inputs runs the target's node": "y = h.exp() ;; z = y.sum() ;; y.detach().add_(1) ;; "
    "<z.backward(inputs=[y])|torch.autograd.grad(z, y)>",
    "gradient of a view": "a = h[0] ;; y = (a.sin() + h.cos()).sum() ;; b = x.clone() ;; "
    "y = y + (<a|h> * b).sum() ;; b.add_(1) ;; torch.autograd.grad(y, a)",
    "one call, several nodes": "c = nn.GRUCell(4, 4) ;; y = c(x, h) ;; x.add_(1) ;; "
    "y.sum().backward(inputs=[c.<weight_ih|weight_hh>])",
    "inputs that depend on a branch": "a = h if args.first else v + 1 ;; b = a.exp() ;; "
    "y = b.sum() ;; b<|.clone()>.add_(1) ;; torch.autograd.grad(y, a)",
    "second order saves again": "g, = torch.autograd.grad((<h.sin()|h * v>).sum(), w, "
    "create_graph=True) ;; h.add_(1) ;; y = g" + BACK,
    "no second order through a clamp": "a = h.exp() ;; g, = torch.autograd.grad("
    "(a.<sin()|clamp(min=0)> + v * v).sum(), [a, v], create_graph=True)[:1] ;; "
    "a.sum().backward() ;; y = g + v" + BACK,
    # The user's code under other rules
    "custom function": "y = <Square|Reverse>.apply(h) * 2 ;; h.add_(1)" + BACK,
    "custom function's result": "y = <Exp|Square>.apply(h) ;; y.add_(1)" + BACK,
    "reentrant checkpoint": "y = checkpoint(torch.exp, h, use_reentrant=True) ;; "
    "<h|y>.add_(1)" + BACK,
    "checkpoint that is recomputed": "y = checkpoint(torch.<sin|neg>, h, use_reentrant=False) ;; "
    "h.add_(1)" + BACK,
    "normal": "y = torch.distributions.Normal(v, h).log_prob(x) ;; <h|x>.add_(1)" + BACK,
    "categorical": "d = torch.distributions.Categorical(logits=h) ;; a = d.sample() ;; "
    "y = d.log_prob(a) ;; a<|.clone()>.zero_()" + BACK,
}  # fmt: skip
SILENT = {
    "new data for a linear layer's input": "y = F.linear(<h|h[None]>, w) ;; h.data = x" + BACK,
    "data of a factor": "y = h * x ;; <x|h>.data.add_(1)" + BACK,
    "data swapped": "y = <x * w|x.t() * w> ;; x.data = x.data + 1" + BACK,
    "data put back": "y = x * w ;; old = x.data ;; x.data = x + 1 ;; x.data = <x + 1|old>" + BACK,
    "numpy": "y = x * w ;; x.numpy()<|.copy()>[...] += 1" + BACK,
    "whole slice": "y = x[0] * w ;; x.data[<:|1>] = 5" + BACK,
}


def verdicts(program, folder):
    texts = (re.sub(r"<([^<>|]*)\|([^<>|]*)>", side, program) for side in (r"\1", r"\2"))
    return [judge(source_of(START + text.split(" ;; ")), folder).verdict for text in texts]


@pytest.mark.parametrize("name", RAISING)
def test_error_is_found_and_its_twin_is_not(name, tmp_path):
    assert verdicts(RAISING[name], tmp_path) == ["found", "quiet"]


@pytest.mark.parametrize("name", SILENT)
def test_wrong_gradient_is_found_and_its_twin_is_not(name, tmp_path):
    assert verdicts(SILENT[name], tmp_path) == ["wrong gradients found", "quiet"]


@pytest.mark.parametrize("test", ["ready.item() == 0", "not ready", "ready == 0"])
def test_a_buffer_may_switch_a_write_off(test, tmp_path):
    once = f"if {test}:\n        with torch.no_grad(): w.mul_(2); ready.fill_(1)"
    function = f"def f():\n    {once}\n    return w * v"
    lines = ["ready = nn.Buffer(torch.tensor(0))", function, "(f() + f()).sum().backward()"]
    assert judge(source_of(START + lines), tmp_path).verdict == "quiet"


@pytest.mark.parametrize("clear", ["w.grad[...] = 0", "w.grad[:] = 0", "nn.init.zeros_(w.grad)"])
def test_gradients_cleared_by_hand(clear, tmp_path):
    def rules(last):
        loop = f"for _ in range(9):\n    (w * x).sum().backward()\n    opt.step()\n    {last}"
        text = source_of([*START, "opt = torch.optim.SGD([w], lr=0.1)", loop])
        return [finding.rule for finding in check(text, tmp_path)[0]]

    assert (rules("pass"), rules(clear)) == (["missing-zero-grad"], [])


def test_a_hazard_after_an_iteration_that_is_singled_out_is_no_error(tmp_path):
    loop = """for i in range(100):
    if i == 1: v.requires_grad_(False)
    y = (w * v).sum()
    if i % 2 == 0:
        with torch.no_grad(): w.mul_(2)
    if i > 0: y.backward()"""
    text = source_of([*START, loop])
    assert judge(text, tmp_path).verdict != "false alarm"
    assert [finding.severity for finding in check(text, tmp_path)[0]] == ["warning"]


@pytest.mark.parametrize(("turn", "rules"), [(0, ["untracked-write"]), (1, [])])
def test_a_repeated_clamp_changes_the_weights_only_after_a_step(turn, rules, tmp_path):
    loop = f"""for i in range(100):
    if i % 2 == 0:
        opt.zero_grad(); (w * x).sum().backward(); opt.step()
    y = (w * v).sum()
    w.data.clamp_(-0.3, 0.3)
    if i % 2 == {turn}: y.backward()"""
    text = source_of([*START, "opt = torch.optim.SGD([w], lr=0.1)", loop])
    assert [finding.rule for finding in check(text, tmp_path)[0]] == rules
    assert judge(text, tmp_path).verdict == ("changed saves found" if rules else "quiet")
