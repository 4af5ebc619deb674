"""Which memory a tensor uses, asked without running any of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

C: Any = torch._C
PLAIN = (Tensor, torch.nn.Parameter)
_VERSIONING = C.DispatchKeySet(C.DispatchKey.ADInplaceOrView)

cuda_is_in_use: Callable[[], bool] = torch.cuda.is_initialized
# Both raise for a tensor with no storage of its own: sparse, or wrapped by `torch.func`.
storage_id: Callable[[Tensor], int] = getattr(C, "_storage_id", None) or (
    lambda tensor: tensor.untyped_storage()._cdata
)
# Where torch cannot tell, every storage counts as shared: that is slower, but as right.
storage_users: Callable[[int], int] = getattr(C, "_storage_Use_Count", lambda storage: 3)


def storage_of(value: object) -> int | None:
    if not issubclass(type(value), Tensor):
        return None
    try:
        with C.DisableTorchFunction():
            return storage_id(unwrapped(value))
    except RuntimeError:
        return None


def local_part(tensor: Any) -> Any:
    """What this rank holds of a DTensor; any other tensor itself."""
    is_sharded = type(tensor) not in PLAIN and hasattr(type(tensor), "_local_tensor")
    return tensor._local_tensor if is_sharded else tensor


def unwrapped(tensor: Any) -> Any:
    tensor = local_part(tensor)
    while C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = C._functorch.get_unwrapped(tensor)
    return tensor


def has_values(value: Any) -> bool:
    """Whether it is a plain tensor whose memory can be read. Offloading frees that memory."""
    return (
        type(value) in PLAIN
        and value.layout is torch.strided
        and not (value.is_meta or value.is_nested or value.is_quantized)
        and not C._functorch.is_functorch_wrapped_tensor(value)
        and _is_allocated(value)
    )


def _is_allocated(tensor: Tensor) -> bool:
    """Asking the storage would leave it with one more user for good, as if it were shared."""
    try:
        return tensor.data_ptr() > tensor.storage_offset() * tensor.element_size()
    except RuntimeError:
        return False


def is_capturing() -> bool:
    """While a CUDA graph is captured, a wait spoils it, and work of ours would be captured."""
    return cuda_is_in_use() and torch.cuda.is_current_stream_capturing()


def as_stored(tensor: Tensor) -> Tensor:
    """Without the lazy conjugation or negation of a view, which its memory does not show."""
    tensor = tensor.conj() if tensor.is_conj() else tensor
    return torch._neg_view(tensor) if tensor.is_neg() else tensor


def overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


def shares_memory(a: Any, b: Any) -> bool:
    """The storage alone does not tell: cuDNN keeps all weights of an RNN in one."""
    if storage_of(a) != storage_of(b):
        return False
    a, b = unwrapped(a), unwrapped(b)
    return not (has_values(a) and has_values(b)) or overlap(byte_range(a), byte_range(b))


def byte_range(tensor: Tensor) -> range:
    size = tensor.element_size()
    start = int(tensor.storage_offset()) * size
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (reach + 1) * size if tensor.numel() else start)


def same_values(a: Tensor, b: Tensor) -> bool:
    """Unlike `torch.equal`, this takes NaN for equal to itself."""
    if a.shape != b.shape:
        return False
    a, b = a.to(b.device, b.dtype).flatten(), b.flatten()
    return bool(((a == b) | ((a != a) & (b != b))).all())


@contextmanager
def unobserved() -> Iterator[None]:
    """For our own arithmetic, which neither autograd nor the program's modes may see."""
    with (
        C.DisableTorchFunction(),
        C._DisableTorchDispatch(),
        C._DisableFuncTorch(),
        C._AutoDispatchBelowAutograd(),
        C._ExcludeDispatchKeyGuard(_VERSIONING),
    ):
        yield
