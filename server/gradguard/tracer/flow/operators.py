"""Kernels around the operators that compute values, at a spare dispatch key above autograd.

Unlike a torch function mode or a dispatch mode, the key changes no choice that torch makes, and it
can be switched off at any moment. Then it costs nothing.
"""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from gradguard.tracer.errors import report_internal_error, strip_tracer_frames
from gradguard.tracer.patches import Patches, transparent_to_compiler
from gradguard.tracer.recorders.spare_keys import (
    SURVEY_KEY,
    WRITES_KEY,
    let_others_fall_through,
    operands_of,
    with_tensors,
)
from gradguard.tracer.tensors import C

_ARITHMETIC = ("add", "sub", "mul", "div", "floor_divide")  # these take numbers as they come
WRITING = frozenset(
    {
        *("add_", "sub_", "mul_", "div_", "copy_", "lerp_", "fill_"),
        *("index_put_", "index_add_", "masked_fill_", "scatter_", "scatter_add_"),
    }
)
# Their results do not depend on their input's values, or are torch's own business.
_SKIPPED_PARTS = (
    *("backward", "_like", "new_", "_foreach", "_fused_", "_fw_", "_dual", "_nested"),
    *("_functional", "mkldnn_re", "pin", "alias", "_lazy_", "set", "resize"),
    *("sparse", "quantize", "_test_", "_assert", "sym_", "_amp_"),
)
_PLAIN_TYPES = frozenset(
    {"Tensor", "int", "float", "bool", "number", "complex", "str", "Device", "Generator"}
)


class Listener(Protocol):
    def before(self, operation: str, args: tuple[Any, ...]) -> Callable[[Any], object] | None:
        """May give a function, which then gets the result."""

    def failed(self, error: BaseException, args: tuple[Any, ...]) -> None: ...


_listener: Listener | None = None


class Operators:
    def __init__(self, patches: Patches) -> None:
        self._key = C._parse_dispatch_key(SURVEY_KEY)
        self._threads: set[int] = set()
        _register()
        guards = Patches()
        # For a subclass, these insist on a result that Python has never seen.
        for name in ("_make_subclass", "__new__"):
            guards.replace(Tensor, name, staticmethod(self._unwatched(getattr(Tensor, name))))

        def stop() -> None:
            self.listen(None)
            if self._threads <= {threading.get_ident()}:  # another thread may still have the key
                guards.undo()

        patches.on_undo(stop)

    def listen(self, listener: Listener | None) -> None:
        global _listener
        _listener = listener
        self.switch(True)

    def switch(self, on: bool) -> None:
        """For this thread. With no listener, and inside a backward, it stays off."""
        if on := on and _listener is not None and C._current_graph_task_id() == -1:
            self._threads.add(threading.get_ident())
        C._dispatch_tls_set_dispatch_key_included(self._key, on)

    def _unwatched(self, original: Callable[..., Any]) -> Callable[..., Any]:
        keys = C.DispatchKeySet(self._key).add(C._parse_dispatch_key(WRITES_KEY))

        @functools.wraps(original)
        @transparent_to_compiler
        def unwatched(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling() or (args and args[0] is Tensor):
                return original(*args, **kwargs)
            try:
                with C._ExcludeDispatchKeyGuard(keys):
                    return original(*args, **kwargs)
            except BaseException as error:
                strip_tracer_frames(error)
                raise

        return unwatched


@functools.cache
def _register() -> object:
    """Never undone: without the key they do nothing, and another thread may be inside one."""
    let_others_fall_through(SURVEY_KEY)
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    for name, overload in _operator_names():
        library.impl(
            f"{name}.{overload}" if overload else name, _kernel(name, overload), SURVEY_KEY
        )
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_spare_data_workers)
    return library


def _spare_data_workers() -> None:
    """A fork that trains gets the key back with its first backward."""
    C._dispatch_tls_set_dispatch_key_included(C._parse_dispatch_key(SURVEY_KEY), False)


def _operator_names() -> Iterator[tuple[str, str]]:
    for full in C._dispatch_get_all_op_names():
        namespace, _, rest = full.partition("::")
        name, _, overload = rest.partition(".")
        if namespace != "aten" or "out" in overload or (name[-1] == "_" and name not in WRITING):
            continue
        if any(part in name for part in _SKIPPED_PARTS):
            continue
        if C._dispatch_has_kernel_for_dispatch_key(full, "CompositeImplicitAutograd"):
            continue  # its parts are seen
        if _is_plain(C._get_schema(f"aten::{name}", overload)):
            yield name, overload


def _is_plain(schema: Any) -> bool:
    """It computes tensors from tensors, and its arguments survive the trip through Python."""
    if schema.is_mutable and schema.name[len("aten::") :] not in WRITING:
        return False
    kinds = {str(each.type).rpartition("[")[2].rstrip("]") for each in schema.arguments}
    returns = "".join(str(each.type) for each in schema.returns)
    return (
        "Tensor" in kinds and kinds <= _PLAIN_TYPES and ("Tensor" in returns or returns == "number")
    )


def _kernel(name: str, overload: str) -> Callable[..., Any]:
    include, key = C._dispatch_tls_set_dispatch_key_included, C._parse_dispatch_key(SURVEY_KEY)

    @functools.cache
    def resolved() -> tuple[Any, list[int]]:
        operator = getattr(getattr(torch.ops.aten, name), overload or "default")
        return operator._op, [] if name.rstrip("_") in _ARITHMETIC else operands_of(operator)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        listener = _listener
        try:
            include(key, False)
            with C.DisableTorchFunction():
                call, operands = resolved()
                try:
                    after = listener.before(name, args) if listener else None
                except Exception as error:
                    after = None
                    report_internal_error(error)
                if operands:
                    args = with_tensors(args, operands, name)
                result = call(*args, **kwargs)
                if after is not None:
                    try:
                        after(result)
                    except Exception as error:
                        report_internal_error(error)
                return result
        except BaseException as error:
            if listener:
                listener.failed(error, args)
            strip_tracer_frames(error)
            raise
        finally:
            include(key, _listener is not None)

    return kernel
