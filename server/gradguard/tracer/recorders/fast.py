"""The fast recorder: kernels around the operators that write. All others pay nothing.

Most kernels sit at the dispatch key where torch bumps versions, and call the kernel that they
replace. Arithmetic cannot: Python numbers reach a kernel there in a form that it cannot hand on.
It sits at a spare key above autograd instead, with the optimizers' operators, and is dispatched
anew. That key is per thread, so the bulk of the writes in a backward or a step can be passed over.
Before torch 2.9 a kernel cannot call the one that it replaces, so there all sit at the spare key.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from gradguard.tracer.errors import strip_tracer_frames
from gradguard.tracer.recorders.spare_keys import (
    WRITES_KEY,
    let_others_fall_through,
    operands_of,
    with_tensors,
)
from gradguard.tracer.recorders.targets import Targets, targets_of
from gradguard.tracer.tensors import C
from gradguard.tracer.writes import WriteLog

_VERSION_KEY = "ADInplaceOrView"
_ARITHMETIC = frozenset(
    name + suffix for name in ("add", "sub", "mul", "div", "floor_divide") for suffix in ("", "_")
)
_OPTIMIZING = ("lerp_", "addcmul_", "addcdiv_", "_foreach_", "_fused_")
# These write to no argument, but their kernels do in-place arithmetic three times or more on their
# own tensors. One kernel of ours around the whole turns the spare key off for all of that.
_WITH_SCRATCH_WORK = ("binary_cross_entropy_with_logits", "_trilinear", "linalg_matrix_exp")
_CAN_CALL_REPLACED = hasattr(torch.library, "get_kernel")

_Kernel = Callable[..., Any]


class FastRecorder:
    name = "fast"

    def __init__(self, log: WriteLog) -> None:
        self._spare = C._parse_dispatch_key(WRITES_KEY)
        self._libraries: list[Any] = []
        try:
            self._register(log)
        except BaseException:
            self.stop()
            raise
        self.switch(True)

    def switch(self, on: bool) -> bool:
        was_on: bool = C._dispatch_tls_is_dispatch_key_included(self._spare)
        C._dispatch_tls_set_dispatch_key_included(self._spare, on and bool(self._libraries))
        return was_on

    def stop(self) -> None:
        self.switch(False)
        while self._libraries:
            self._libraries.pop()._destroy()

    def _register(self, log: WriteLog) -> None:
        operators = _operators_to_wrap()
        let_others_fall_through(WRITES_KEY)
        library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        self._libraries.append(library)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns that a kernel is replaced
            for operator, targets, original in operators:
                if original is None:
                    kernel, key = _spare_kernel(log, operator, targets), WRITES_KEY
                else:
                    kernel, key = _version_kernel(log, operator, targets, original), _VERSION_KEY
                options = {"with_keyset": True, "allow_override": True} if original else {}
                library.impl(operator, kernel, key, **options)


@cache
def _operators_to_wrap() -> list[tuple[Any, Targets, _Kernel | None]]:
    """Each with torch's own kernel, or None if ours goes to the spare key."""
    found: list[tuple[Any, Targets, _Kernel | None]] = []
    for name, overload in _operator_names():
        if targets := targets_of(C._get_schema(f"aten::{name}", overload)):
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            if name in _ARITHMETIC or name.startswith(_OPTIMIZING) or not _CAN_CALL_REPLACED:
                found.append((operator, targets, None))
            else:
                original = torch.library.get_kernel(operator, _VERSION_KEY).call_boxed
                found.append((operator, targets, original))
    for name in _WITH_SCRATCH_WORK:
        found.append((getattr(torch.ops.aten, name).default, Targets(name, (), ()), None))
    return found


def _operator_names() -> Iterator[tuple[str, str]]:
    has_kernel = C._dispatch_has_kernel_for_dispatch_key
    for full in C._dispatch_get_all_op_names():
        namespace, _, rest = full.partition("::")
        name, _, overload = rest.partition(".")
        in_bulk = name.startswith(("_foreach_", "_fused_")) and name.endswith("_")
        if namespace != "aten" or not (in_bulk or has_kernel(full, _VERSION_KEY)):
            continue
        if not has_kernel(full, "CompositeImplicitAutograd"):  # else its parts are recorded
            yield name, overload


def _spare_kernel(log: WriteLog, operator: Any, targets: Targets) -> _Kernel:
    record, get_frame, operation = log.record, sys._getframe, targets.operation
    only_first = _writes_only_first(targets)
    # Arithmetic takes the numbers as they come.
    operands = [] if operation in _ARITHMETIC else operands_of(operator, targets.positions)
    dispatch, no_overrides = _quickest_call(operator, operation), C.DisableTorchFunction
    include, spare = C._dispatch_tls_set_dispatch_key_included, C._parse_dispatch_key(WRITES_KEY)
    is_excluded, versions = C._dispatch_tls_is_dispatch_key_excluded, C.DispatchKey.ADInplaceOrView

    def kernel(*args: Any, **kwargs: Any) -> Any:
        try:
            include(spare, False)
            with no_overrides():
                if is_excluded(versions):
                    pass  # another kernel's scratch work
                elif only_first:
                    record(args[0], operation, get_frame().f_back)
                else:
                    for tensor in targets.among(args, kwargs):
                        record(tensor, operation, get_frame().f_back)
                if operands:
                    args = with_tensors(args, operands, operation)
                return dispatch(*args, **kwargs)
        except BaseException as error:
            strip_tracer_frames(error)
            raise
        finally:
            include(spare, True)

    return kernel


def _version_kernel(log: WriteLog, operator: Any, targets: Targets, original: _Kernel) -> _Kernel:
    record, get_frame, operation = log.record, sys._getframe, targets.operation
    only_first = _writes_only_first(targets)
    operands = operands_of(operator, targets.positions)

    def kernel(keys: object, *args: Any, **kwargs: Any) -> Any:
        if only_first:
            record(args[0], operation, get_frame().f_back)
        else:
            for tensor in targets.among(args, kwargs):
                record(tensor, operation, get_frame().f_back)
        if operands:
            args = with_tensors(args, operands, operation)
        try:
            return original(keys, *args, **kwargs)
        except BaseException as error:
            strip_tracer_frames(error)
            raise

    return kernel


def _quickest_call(operator: Any, operation: str) -> _Kernel:
    """A tensor's method reaches the same operator, and parses its arguments faster."""
    is_method = operation in _ARITHMETIC and operator._overloadname == "Tensor"
    call: _Kernel = getattr(C.TensorBase, operation) if is_method else operator._op
    return call


def _writes_only_first(targets: Targets) -> bool:
    return targets[1:] == ((0,), ()) and not targets.operation.startswith("_")
