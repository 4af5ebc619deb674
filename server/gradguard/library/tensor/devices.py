"""Which device a tensor is on, and so which of torch's kernels an operation runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.guards import FALSE, TRUE, Guard
from gradguard.interpreter.choice import options_of, where
from gradguard.interpreter.values import NONE, Arguments, Const, Value, constant, same
from gradguard.library.state import torch_state
from gradguard.library.tensor import shapes

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

ATTENTION = "scaled_dot_product_attention"
# The first two follow a message that starts with "on a GPU".
_ON_A_GPU = "the model runs on one"
_FUSES_ATTENTION = "it runs on one and torch picks a fused attention kernel, as it mostly does"
_NO_CUDNN_CTC = "the targets are not `int32`, for which cuDNN's kernel saves less"
_FIRST_GPU = "`cuda` means `cuda:0`, so that on a GPU the move from one to the other copies nothing"


def of_result(sources: list[Tensor]) -> Value | None:
    """An operand on the CPU proves nothing, unless it is a weight: a wrapper may have moved it."""
    known = [source for source in sources if source.device is not None]
    for source in known:
        if constant(source.device) != "cpu":
            return source.device
    is_sure = len(known) == len(sources) or any(source.kind == "parameter" for source in known)
    return known[0].device if known and is_sure else None


def of_kernel(sources: list[Tensor]) -> Value | None:
    """A kernel's operands are all on one device. A layer's weights tell it best."""
    telling = [source for source in sources if source.kind == "parameter"] or sources
    return of_result([source for source in telling if source.device is not None])


def are_same(m: Machine, a: Value, b: Value | None) -> Guard:
    """The paths on which a move from one to the other is known to change nothing."""
    ours, theirs = options_of(m.narrow(a)), options_of(m.narrow(b or NONE))
    if len(ours) != len(theirs):
        return FALSE
    pairs = list(zip(ours, theirs, strict=True))
    if all(same(x, y) and (g == h or len(pairs) == 1) for (x, g), (y, h) in pairs):
        return TRUE
    if len(pairs) > 1:
        return FALSE
    names = {_name(ours[0][0]), _name(theirs[0][0])}
    if names == {"cuda", "cuda:0"} and not torch_state(m).chooses_gpu:
        return torch_state(m).assumption(_FIRST_GPU)
    return int(len(names) == 1 and "" not in names)


def is_other_kind(m: Machine, device: Value | None) -> Guard:
    """The paths on which it is a device such as MPS, whose LSTM saves other tensors."""
    return where(m, device or NONE, lambda each: int(_kind(each) not in ("", "cpu", "cuda")))


def runs_cuda_kernel(
    m: Machine, operation: str, bound: dict[str, Value], device: Value | None
) -> Guard:
    """The paths on which the saves that a row marks with `needs_cuda` are made."""
    state, kinds = torch_state(m), _kinds(m, device)
    if not kinds & {"cuda", ""} or not _leaves_kernels_to_torch(m):
        return FALSE
    if operation == ATTENTION:
        return state.assumption(_FUSES_ATTENTION) if _may_fuse(bound) else FALSE
    return TRUE if kinds == {"cuda"} else state.assumption(_ON_A_GPU)


def avoids_cuda_kernel(m: Machine, bound: dict[str, Value], device: Value | None) -> Guard:
    """The same for `spared_by_cuda`. Only the CTC loss has such a save."""
    targets = bound.get("targets")
    geometry = shapes.geometry_of(targets)
    is_unfit = getattr(targets, "dtype", "") == "int64" or (geometry and len(geometry.shape) != 1)
    if is_unfit or not _kinds(m, device) & {"cuda", ""}:
        return TRUE
    return torch_state(m).assumption(_NO_CUDNN_CTC)


def set_device(m: Machine, args: Arguments) -> Value:
    torch_state(m).chooses_gpu |= _name(args.first(m, "device")) != "cuda:0"
    return NONE


def _leaves_kernels_to_torch(m: Machine) -> bool:
    cudnn = m.external("torch.backends.cudnn")
    is_off = any(constant(each) is False for each, _ in options_of(cudnn.attr(m, "enabled")))
    return not (is_off or torch_state(m).chooses_kernels)


def _may_fuse(bound: dict[str, Value]) -> bool:
    """The fused kernels take four dimensions, in heads of a size that suits the hardware."""
    for name in ("query", "key", "value"):
        geometry = shapes.geometry_of(bound.get(name))
        if geometry and (len(geometry.shape) != 4 or geometry.shape[3] % 8):
            return False
        if getattr(bound.get(name), "dtype", "") == "float64":
            return False
    return True


def _kinds(m: Machine, device: Value | None) -> set[str]:
    return {_kind(each) for each, _ in options_of(m.narrow(device or NONE))}


def _kind(device: Value) -> str:
    return _name(device).partition(":")[0]


def _name(device: Value) -> str:
    """As torch prints it; empty if it is not known."""
    given = device.value if isinstance(device, Const) else None
    return f"cuda:{given}" if type(given) is int else given if isinstance(given, str) else ""
