"""The recorder for any torch: a dispatch mode, which sees every operation and slows them all."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import torch
from torch.utils import _python_dispatch as modes

from gradguard.tracer.errors import print_once, strip_tracer_frames
from gradguard.tracer.patches import Patches
from gradguard.tracer.recorders.targets import Targets, targets_of
from gradguard.tracer.tensors import C
from gradguard.tracer.writes import WriteLog

_NUMBER_REFUSED = "Expected a value of type 'Tensor' for argument 'self'"


class PortableRecorder:
    name = "portable"

    def __init__(self, log: WriteLog) -> None:
        self._mode = _Mode(log)
        self._patches = Patches()
        if not hasattr(modes.TorchDispatchMode, "ignore_compile_internals"):
            self._patches.observe(torch, "compile", before=self._warn)
        self._mode.__enter__()  # type: ignore[no-untyped-call]

    def switch(self, on: bool) -> bool:
        stack = modes._get_current_dispatch_mode_stack()
        was_on = self._mode in stack
        if on and not was_on and self._mode.log:
            modes._push_mode(self._mode)
        elif not on and was_on and stack[-1] is self._mode:
            modes._pop_mode()
        return was_on

    def stop(self) -> None:
        self.switch(True)
        self._mode.log = None  # other threads keep the mode until they end
        self._patches.undo()
        if modes._get_current_dispatch_mode() is self._mode:
            self._mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def _warn(self, *_: object, **__: object) -> None:
        print_once(
            "with this version of torch, tracing may disable torch.compile or miss bugs in it"
        )


class _Mode(modes.TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, log: WriteLog) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.log: WriteLog | None = log

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # our code is hidden from it already, and asking would import it

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        call, targets, bumps_in_its_parts = _operator_info(func)
        if targets is not None and self.log is not None:
            for tensor in targets.among(args, kwargs):
                self.log.record(tensor, targets.operation, sys._getframe().f_back)
        try:
            if bumps_in_its_parts:
                # `_foreach` operators. Under a mode that bump is off, and torch's error lost.
                with C._SetExcludeDispatchKeyGuard(C.DispatchKey.ADInplaceOrView, False):
                    return call(*args, **kwargs)
            return call(*args, **kwargs)
        except BaseException as error:
            if _NUMBER_REFUSED in str(error) and args and isinstance(args[0], int | float):
                # TorchScript had wrapped this number in a tensor, and torch unwrapped it for us.
                dtype = torch.float64 if isinstance(args[0], float) else None
                return call(torch.tensor(args[0], dtype=dtype, device="cpu"), *args[1:], **kwargs)
            strip_tracer_frames(error)
            raise


@cache
def _operator_info(operator: Any) -> tuple[Any, Targets | None, bool]:
    if type(operator).__name__ != "OpOverload":
        return operator, None, False
    if (targets := targets_of(operator._schema)) is None:
        return operator._op, None, False
    bumps = C._dispatch_has_kernel_for_dispatch_key(operator.name(), "ADInplaceOrView")
    return operator._op, targets, not bumps
