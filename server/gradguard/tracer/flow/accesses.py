"""Sees the program use `.grad` and `.data`, which no operator shows."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gradguard.tracer import stacks
from gradguard.tracer.errors import strip_tracer_frames
from gradguard.tracer.patches import Patches
from gradguard.tracer.tensors import C

_TORCH = os.path.dirname(torch.__file__)
# Steps, clears, clips and scalers are events of their own.
_NOT_THE_PROGRAM = (
    stacks.PACKAGE,
    *(os.path.join(_TORCH, *part.split("/")) for part in ("optim", "amp", "nn/", "cuda/amp")),
)


class _Watched:
    """Stands for one of torch's descriptors. The class still gives torch's, which tables hold."""

    def __init__(self, name: str, listener: Callable[[Tensor, Any], object]) -> None:
        self._original = getattr(Tensor, name)
        self._listener = listener

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None:
            return self._original
        try:
            value = self._original.__get__(tensor)
        except BaseException as error:
            strip_tracer_frames(error)
            raise
        self._tell(tensor, value)
        return value

    def __set__(self, tensor: Tensor, value: Any) -> None:
        try:
            self._original.__set__(tensor, value)
        except BaseException as error:
            strip_tracer_frames(error)
            raise
        if value is not None:
            self._tell(tensor, None)

    def __delete__(self, tensor: Tensor) -> None:
        self._original.__delete__(tensor)

    def _tell(self, tensor: Tensor, value: Any) -> None:
        if not (is_compiling() or sys._getframe(2).f_code.co_filename.startswith(_NOT_THE_PROGRAM)):
            with C.DisableTorchFunction():
                self._listener(tensor, value)


def watch_accesses(
    on_gradient: Callable[[Tensor], object],
    on_data: Callable[[Tensor, Tensor | None], object],
    patches: Patches,
) -> None:
    """`on_data` gets what `.data` gave, or None if it was assigned."""
    patches.replace(Tensor, "grad", _Watched("grad", lambda tensor, _: on_gradient(tensor)))
    patches.replace(Tensor, "data", _Watched("data", on_data))
