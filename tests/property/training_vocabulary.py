"""What random training programs are made of. Every batch and activation is 4 by 4.

`$net` is a network, `$opt` its optimizer and `$layer` one of its layers. `$part` can be frozen
without leaving a loss with no graph. `$tensor` is an activation, and `$condition` a condition.
"""

from typing import NamedTuple


class Extra(NamedTuple):
    """Code that is mixed into a program."""

    setup: str = ""  # before the loop
    use: str = ""  # somewhere in each iteration
    shown: str = ""  # an expression that is printed after the loop


class Option(NamedTuple):
    declaration: str
    command_lines: list[str]  # one for each case that the conditions can tell apart
    conditions: list[str]


IMPORTS = """\
import argparse
import copy
import io
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler, swa_utils
from torch.utils.checkpoint import checkpoint"""

NETWORKS = [
    "nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))",
    "nn.Sequential(nn.Linear(4, 4), nn.Sigmoid(), nn.Linear(4, 4))",
    "nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.2))",
]
# With its usual `eps`, Adam turns a rounding error in a gradient near zero into a whole step.
OPTIMIZERS = [
    *["torch.optim.SGD($held, lr=0.1)"] * 3,
    "torch.optim.SGD($held, lr=0.1, momentum=0.5)",
    "torch.optim.Adam($held, lr=0.05, eps=0.1)",
]
LOOPS = [
    *["for i in range($length):\n    x = torch.randn(4, 4)"] * 3,
    "batches = [torch.randn(4, 4) for _ in range($length)]\nfor i, x in enumerate(batches):",
    "for i, x in enumerate(torch.randn($length, 4, 4)):",
    "i = -1\nwhile i + 1 < $length:\n    i += 1\n    x = torch.randn(4, 4)",
]

# `$modulus` divides the program's period, `$last` is one less, and `$start` is at most LAST_START.
LAST_START = 2
COUNTER_CONDITIONS = [
    *["i % $modulus == 0", "i % $modulus != 0", "i % $modulus == $last", "i % $modulus < $last"],
    *["(i + 1) % $modulus == 0", "i % $modulus", "not i % $modulus", "i % $period == 0"],
    *["i", "not i", "i < $start", "i >= $start", "i == $start", "i + 1 > $start"],
]
EXCLUDING_CONDITIONS = [
    ("i % $modulus < $last", "i % $modulus == $last"),
    ("i % $modulus == 0", "(i + 1) % $modulus == 0"),
    ("i % $modulus", "i % $period == 0"),
    ("i < $start", "i + 1 > $start"),
    ("i == $start", "i < $start"),
    ("i", "i == 0"),
]
IMPLYING_CONDITIONS = [  # the second implies the first
    ("i % $modulus == 0", "i % $period == 0"),
    ("i % $modulus == $last", "(i + 1) % $modulus == 0"),
    ("i % $modulus", "i % $modulus == $last"),
    ("i", "i >= $start"),
    ("i + 1 > $start", "i == $start"),
]

_FLAGS = """\
$owner.add_argument("--first", action="store_true")
$owner.add_argument("--second", action="store_true")
args = parser.parse_args()"""
_FREE_FLAGS = _FLAGS.replace("$owner", "parser")
OPTIONS = [
    Option(
        'parser.add_argument("--mode", choices=["a", "b"], default="a")\n'
        "args = parser.parse_args()",
        ["", "--mode b"],
        ['args.mode == "a"', 'args.mode == "b"', 'args.mode != "a"', 'args.mode != "b"'],
    ),
    Option(
        'parser.add_argument("--every", type=int, choices=[1, 2], default=2)\n'
        "args = parser.parse_args()",
        ["", "--every 1"],
        ["args.every > 1", "args.every != 2", "i % args.every == 0", "i % args.every"],
    ),
    Option(
        'parser.add_argument("--aux", type=float, default=0.5)\nargs = parser.parse_args()',
        ["", "--aux 0", "--aux=-1"],
        ["args.aux", "not args.aux", "args.aux > 0", "args.aux == 0", "args.aux <= 0"],
    ),
    Option(
        _FREE_FLAGS,
        ["", "--first", "--second", "--first --second"],
        ["args.first", "not args.first", "args.second", "args.first and args.second"],
    ),
    *(
        Option(declaration, ["", "--first", "--second"], ["args.first", "args.second"])
        for declaration in (
            "exclusive = parser.add_mutually_exclusive_group()\n"
            + _FLAGS.replace("$owner", "exclusive"),
            _FREE_FLAGS + '\nif args.first and args.second:\n    parser.error("choose one")',
            _FREE_FLAGS + "\nassert not (args.first and args.second)",
        )
    ),
]

SCHEDULERS = [
    *(
        Extra(f"scheduler = {scheduler}", "scheduler.step()")
        for scheduler in (
            "lr_scheduler.StepLR($opt, 1, gamma=0.7)",
            "lr_scheduler.CosineAnnealingLR($opt, 5)",
            "lr_scheduler.LambdaLR($opt, lambda epoch: 1 / (1 + epoch))",
            'getattr(lr_scheduler, "Exponential" + "LR")($opt, 0.7)',
            "swa_utils.SWALR($opt, swa_lr=0.01, anneal_epochs=4)",
        )
    ),
    Extra("scheduler = lr_scheduler.ReduceLROnPlateau($opt, patience=0)", "scheduler.step(i)"),
    Extra(
        "schedulers = [lr_scheduler.ExponentialLR($opt, 0.7)]",
        "for each in schedulers:\n    each.step()",
    ),
    Extra("group = $opt.param_groups[0]", 'group["lr"] *= 0.7'),
    Extra("groups = $opt.param_groups", 'for each in groups:\n    each["lr"] = 0.1 / (i + 1)'),
    Extra(use='$opt.param_groups[0]["lr"] *= 0.7'),
    Extra(
        "class Warmup:\n"
        "    def __init__(self, optimizer):\n"
        "        self.group = optimizer.param_groups[0]\n"
        "    def update(self, count):\n"
        '        self.group["lr"] = 0.02 * (count + 1)\n'
        "warmup = Warmup($opt)",
        "warmup.update(i)",
    ),
]
AVERAGES = [
    *(
        Extra(
            f"averaged = swa_utils.AveragedModel($net{more})",
            "averaged.update_parameters($net)",
            "averaged.state_dict()",
        )
        for more in ("", ", multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5)")
    ),
    Extra(
        "ema = copy.deepcopy($net)",
        "with torch.no_grad():\n"
        "    for mean, p in zip(ema.parameters(), $net.parameters()):\n"
        "        mean.lerp_(p, 0.5)",
        "ema.state_dict()",
    ),
    Extra(
        "ema = copy.deepcopy($net)\npairs = list(zip(ema.parameters(), $net.parameters()))",
        "for mean, p in pairs:\n    mean.data.mul_(0.5).add_(p.data, alpha=0.5)",
        "ema.state_dict()",
    ),
    Extra(
        "live = $net.state_dict()\nshadow = copy.deepcopy(live)",
        "for key in shadow:\n    shadow[key] = 0.5 * shadow[key] + 0.5 * live[key]",
        "shadow",
    ),
]
_LOADED = "[torch.load(io.BytesIO(blob)) for blob in blobs]"
_SAVE = "stream = io.BytesIO()\ntorch.save({}, stream)\nblobs.append(stream.getvalue())"
SAVED_CHECKPOINTS = [
    Extra("saved = []", "saved.append(copy.deepcopy($net.state_dict()))", "saved"),
    Extra("best = {}", 'best["model"] = copy.deepcopy($net.state_dict())', "best"),
    Extra("best = {}", "best[i] = [p.detach().clone() for p in $net.parameters()]", "best"),
    Extra("saved = []", "saved.append(copy.deepcopy($opt.state_dict()))", "saved"),
    Extra(
        'state = {"model": $net.state_dict()}\nsaved = []',
        "saved.append(copy.deepcopy(state))",
        "saved",
    ),
    Extra("blobs = []", _SAVE.format("$net.state_dict()"), _LOADED),
    Extra("blobs = []", _SAVE.format('{"step": i, "model": $net.state_dict()}'), _LOADED),
]


def _hook(register, parameters, body):
    definition = f"def hook({parameters}):\n    {body}\n{register}(hook)"
    if "seen" in body:
        return Extra(f"seen = []\n{definition}", shown="seen")
    return Extra(f"shift = torch.randn(4)\n{definition}" if "shift" in body else definition)


MODULE_HOOKS = [
    *(
        _hook("$layer.register_forward_hook", "module, inputs, output", body)
        for body in (
            'print("output", output.sum().item())',
            "seen.append(output)",
            "seen.append(output.detach())",
            "output += shift",
            "output.mul_(0.5)",
            "output += shift\n    return output",
            "return output * 0.5",
        )
    ),
    _hook("$layer.register_forward_pre_hook", "module, inputs", "seen.append(inputs[0].detach())"),
    *(
        _hook("$layer.register_full_backward_hook", "module, grad_input, grad_output", body)
        for body in (
            'print("gradient", grad_output[0].norm().item())',
            "seen.append(grad_output[0].clone())",
            "seen.append([p.detach().clone() for p in $net.parameters()])",
            "return tuple(g if g is None else g * 0.5 for g in grad_input)",
        )
    ),
    *(
        _hook("next($net.parameters()).register_hook", "grad", body)
        for body in (
            'print("gradient", grad.norm().item())',
            "seen.append(grad.clone())",
            "return grad.clamp(-0.01, 0.01)",
        )
    ),
]
# torch 2.13 segfaults on a hook for a view that was just written, unless `grad_fn` is read first.
TENSOR_HOOKS = [
    Extra(setup, f"if $tensor.requires_grad:\n    $tensor.grad_fn\n    {use}", shown)
    for setup, use, shown in (
        ("", '$tensor.register_hook(lambda grad: print("hook", grad.norm().item()))', ""),
        ("", "$tensor.register_hook(lambda grad: grad * 0.5)", ""),
        ("grads = []", "$tensor.register_hook(lambda grad: grads.append(grad.clone()))", "grads"),
        (
            "retained = []",
            "$tensor.retain_grad()\n    retained.append($tensor)",
            "[each.grad for each in retained]",
        ),
    )
]
ALIASES = [
    *(
        Extra("kept = []", f"kept.append({alias})", "kept")
        for alias in ("$tensor", "$tensor.detach()", "$tensor[0]", "$tensor.detach().clone()")
    ),
    Extra("cache = {}", 'cache["last"] = $tensor', "cache"),
]
TENSOR_PRINTS = [
    Extra(use='print("value", $tensor.sum().item())'),
    Extra(use="print($tensor.dtype)"),
]
PRINTS = [
    Extra(use='print("step", i)'),
    Extra(use='print(f"iteration {i}")'),
    Extra(use='print("weights", next($net.parameters()).sum().item())'),
    Extra(use='print("lr", $opt.param_groups[0]["lr"])'),
    Extra("def log(count):\n    print('count', count)", "log(i)"),
    Extra(
        "def announce(optimizer, positional, named):\n    print('stepped')\n"
        "$opt.register_step_post_hook(announce)",
        'print("step", i)',
    ),
]
_NORMS = "[p.grad.norm().item() for p in {} if p.grad is not None]"
GRADIENT_LOGS = [
    Extra(use=f'print("norm", sum({_NORMS.format("$net.parameters()")}))'),
    Extra(use='print("norm", nn.utils.clip_grad_norm_($net.parameters(), float("inf")).item())'),
    Extra(
        "watched = list($net.parameters())\nnorms = []",
        f"norms.append({_NORMS.format('watched')})",
        "norms",
    ),
    Extra(
        f"def grad_norms(model):\n    return {_NORMS.format('model.parameters()')}",
        "print(grad_norms($net))",
    ),
    Extra(shown=_NORMS.format("$net.parameters()")),
]
FREEZES = [
    Extra(use="$part.requires_grad_(bool($condition))"),
    Extra(use="for p in $part.parameters():\n    p.requires_grad = bool($condition)"),
    Extra(use="$part.requires_grad_(i >= $start)"),
    Extra(use="if i == $start:\n    $part.requires_grad_(False)"),
    Extra("$part.requires_grad_(False)", "if i == $start:\n    $part.requires_grad_(True)"),
]
LATE_WRITES = [
    Extra(use="weight *= 0.9", shown="weight"),
    Extra(use="weight += 0.1 * x.detach()", shown="weight"),
    Extra(
        use="with torch.no_grad():\n    for p in $net.parameters():\n        p.clamp_(-0.3, 0.3)"
    ),
    Extra(use="for p in $net.parameters():\n    p.data.clamp_(-0.3, 0.3)"),
]

# A forward makes `h`, perhaps changes its layout, perhaps uses it, and then writes it.
ACTIVATIONS = ["nn.Tanh()", "nn.Sigmoid()", "nn.ReLU()", "nn.GELU()", "nn.Identity()"]
LAYOUTS = [  # and a view that works in that layout only
    ("h = h.t()", "h = h.t().view(-1).view(4, 4)"),
    ("h = h.transpose(0, 1)", "h = h.transpose(0, 1).view(2, 8).view(4, 4)"),
    ('h = torch.einsum("bi->ib", h)', "h = h.t().view(-1).view(4, 4)"),
    ("operand = operand.t()", "h = h.view(-1).view(4, 4)"),
]
USES = ["h * weight", "h * h", "h.sin()", "h + weight", "x * weight", "h.t()"]
OPERANDS = ["x", "x * weight", "torch.rand(4, 4)"]
OTHER_DTYPES = [
    "operand = operand.double()",
    "operand = operand.to(torch.bfloat16)",
    'operand = operand.to(getattr(torch, "float" + "64"))',
    "operand = operand + torch.ones(4, 4, dtype=torch.float64)",
    "h = h.bfloat16().tanh()",
]
WRITES = [
    *["h += operand", "h -= operand", "h *= operand"] * 2,
    *["h /= 2", "h += weight", "h.add_(operand)", "h.mul_(operand)", "h.clamp_(min=0.1)"],
    *["h.masked_fill_(operand > 0.5, 0)", "h[0] = 0", "h[:, :2] *= 0.5", "h[1] += operand[0]"],
    *["h = F.relu(h, inplace=True)", "F.leaky_relu(h, 0.1, inplace=True)"],
    *["h.sub_(0.5).masked_fill_(h < 0, 0)", "h = h.mul_(2) + h", "h = h + operand"],
]
