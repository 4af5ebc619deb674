"""What CUDA's own kernels save. On meta tensors they need no GPU, and make their real nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from gradguard.library.tensor.op_table import Op, Saved
from torch.utils._python_dispatch import TorchDispatchMode

from .graph import slots_behind, slots_holding

Tensors = dict[str, torch.Tensor]
Make = Callable[..., torch.Tensor]  # from a name in the row, and sizes
# Calls a kernel as torch does on CUDA, and gives the results by their names in the row.
Kernel = Callable[[Make], Tensors]

aten = torch.ops.aten
_BATCH, _STEPS, _WIDTH = 2, 3, 8
_RNN_MODES = {"RNN": (1, 1), "LSTM": (2, 4), "GRU": (3, 3)}  # cuDNN's number, and the gates


def with_cuda_saves(name: str, variant: str, op: Op) -> Op:
    """Adds the saves that only CUDA is sure to make, and marks those that it does not make."""
    kernels = _kernels(name, variant)
    if not kernels:
        return op
    found = {cause: [_saved_by(each, cause) for each in kernels] for cause in op.differentiable}
    by_all = {cause: set.intersection(*saved) for cause, saved in found.items()}
    ever = set[str]().union(*(each for saved in found.values() for each in saved), ["internal"])
    saves = [
        each._replace(spared_by_cuda=each.always and each.what not in ever) for each in op.saves
    ]
    return op._replace(saves=(*saves, *_only_on_cuda(op, by_all)))


def _only_on_cuda(op: Op, by_cause: dict[str, set[str]]) -> Iterator[Saved]:
    anywhere = {
        (saved.what, cause)
        for saved in op.saves
        for cause in saved.when
        if saved.always and not (saved.needs_contiguous and not saved.what.startswith("result"))
    }
    for what in sorted(set[str]().union(*by_cause.values())):
        when = tuple(
            c for c, saved in by_cause.items() if what in saved and (what, c) not in anywhere
        )
        if when:
            # Meta tensors have no values, so no gradient is claimed to use them.
            yield Saved(what, when, always=True, used_when=(), direct=False, needs_cuda=True)


def _saved_by(kernel: Kernel, cause: str) -> set[str]:
    given: Tensors = {}

    def make(name: str, *sizes: int) -> torch.Tensor:
        requires = name.partition(":")[0] == cause
        given[name] = torch.empty(sizes, device="meta", requires_grad=requires)
        return given[name]

    results = kernel(make)
    slots = slots_behind(list(results.values())[:1])
    return {name for name, tensor in (given | results).items() if slots_holding(tensor, slots)}


def _kernels(name: str, variant: str) -> list[Kernel]:
    """All that torch may choose from, for the calls that the row stands for."""
    if name in _RNN_MODES:
        orders = {"": [False], "batch_first": [True]}.get(variant, [False, True])
        return [partial(_recurrent, name, variant, batch_first) for batch_first in orders]
    if name in ("LSTMCell", "GRUCell"):
        return [partial(_cell, name)]
    if name.endswith("scaled_dot_product_attention"):
        return [partial(_attention, kernel) for kernel in _ATTENTION]
    return [_ctc_loss] if name.endswith(("ctc_loss", "CTCLoss")) else []


def _recurrent(name: str, variant: str, batch_first: bool, make: Make) -> Tensors:
    mode, gates = _RNN_MODES[name]
    suffixes = ("_l0", "_l0_reverse") if variant == "bidirectional" else ("_l0",)
    projection = _WIDTH // 2 if variant == "proj_size" else 0
    rows, hidden = gates * _WIDTH, projection or _WIDTH
    shapes = {
        "weight_ih": (rows, _WIDTH),
        "weight_hh": (rows, hidden),
        "bias_ih": (rows,),
        "bias_hh": (rows,),
        **({"weight_hr": (projection, _WIDTH)} if projection else {}),
    }
    weights = [make(part + end, *sizes) for end in suffixes for part, sizes in shapes.items()]
    has_cell = name == "LSTM"
    output, state, *_ = aten._cudnn_rnn(
        make("input", _BATCH, _BATCH, _WIDTH),
        weights,
        len(shapes),
        None,
        make("hx:0" if has_cell else "hx", len(suffixes), _BATCH, hidden),
        make("hx:1", len(suffixes), _BATCH, _WIDTH) if has_cell else None,
        mode,
        hidden_size=_WIDTH,
        proj_size=projection,
        num_layers=1,
        batch_first=batch_first,
        dropout=0.0,
        train=True,
        bidirectional=len(suffixes) == 2,
        batch_sizes=[],
        dropout_state=None,
    )
    return {"result:0": output, "result:1": state}


def _cell(name: str, make: Make) -> Tensors:
    has_cell = name == "LSTMCell"
    rows = (4 if has_cell else 3) * _WIDTH
    hidden = make("hx:0" if has_cell else "hx", _BATCH, _WIDTH)
    gates = (
        make("input", _BATCH, _WIDTH) @ make("weight_ih", rows, _WIDTH).t(),
        hidden @ make("weight_hh", rows, _WIDTH).t(),
    )
    biases = make("bias_ih", rows), make("bias_hh", rows)
    if has_cell:
        h, c, _ = aten._thnn_fused_lstm_cell(*gates, make("hx:1", _BATCH, _WIDTH), *biases)
        return {"result:0": h, "result:1": c}
    with _EmptyResults():
        return {"result": aten._thnn_fused_gru_cell(*gates, hidden, *biases)[0]}


_ATTENTION: list[Callable[..., Any]] = [
    partial(aten._scaled_dot_product_flash_attention),
    partial(aten._scaled_dot_product_efficient_attention, attn_bias=None, compute_log_sumexp=True),
    partial(aten._scaled_dot_product_cudnn_attention, attn_bias=None, compute_log_sumexp=True),
]


def _attention(kernel: Callable[..., Any], make: Make) -> Tensors:
    heads = [make(name, _BATCH, 2, _STEPS, _WIDTH) for name in ("query", "key", "value")]
    return {"result": kernel(*heads, dropout_p=0.1)[0]}


def _ctc_loss(make: Make) -> Tensors:
    targets, lengths = torch.ones(_BATCH, dtype=torch.int32, device="meta"), [1] * _BATCH
    log_probs = make("log_probs", _STEPS, _BATCH, _WIDTH)
    with _EmptyResults():
        losses, _ = aten._cudnn_ctc_loss(
            log_probs, targets, [_STEPS] * _BATCH, lengths, 0, True, False
        )
    return {"result": losses.mean()}


class _EmptyResults(TorchDispatchMode):
    """Stands in, below autograd, for the kernels that have no meta version."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in (aten._thnn_fused_gru_cell, aten._cudnn_ctc_loss):
            return torch.empty_like(args[0]), torch.empty_like(args[0])
        return func(*args, **(kwargs or {}))
