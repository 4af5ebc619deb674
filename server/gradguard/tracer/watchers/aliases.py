"""Watches the ways in which torch itself lets values change with no write on record."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from gradguard.tracer import stacks
from gradguard.tracer.clock import Clock, SimpleEvent
from gradguard.tracer.errors import catch_internal_errors, print_once, strip_tracer_frames
from gradguard.tracer.hidden_writes import COLLECTIVE, about_to_rebind
from gradguard.tracer.patches import Patches
from gradguard.tracer.tensors import PLAIN, C, has_values, storage_of
from gradguard.tracer.writes import WriteLog

# The methods of a process group that write, under the names of every torch.
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "recv", "recv_anysource"),
    *("allgather", "_allgather_base", "all_gather_single", "gather", "scatter"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("alltoall", "alltoall_base", "all_to_all_single"),
)
# The files between a process group and its caller. The last two have the `@deprecated` wrapper.
_ON_THE_WAY = re.compile(
    rf"^{re.escape(stacks.PACKAGE)}|(distributed_c10d|c10d_logger|typing_extensions|warnings)\.py$"
)


def watch_aliases(clock: Clock, log: WriteLog, patches: Patches) -> None:
    _watch_data_assignment(clock, log, patches)
    _watch_preserved_versions(clock, log, patches)
    _watch_buffer_syncs(clock, patches)
    _watch_collectives(clock, log, patches)
    _watch_resizing(log, patches)


def _watch_data_assignment(clock: Clock, log: WriteLog, patches: Patches) -> None:
    """`tensor.data = other` moves the tensor to other memory, and a graph that saved it follows."""
    descriptor = vars(C.TensorBase)["data"]

    @catch_internal_errors
    def note(tensor: Tensor, value: Tensor, caller: FrameType) -> None:
        if type(tensor) in PLAIN and has_values(value) and not _is_set_to(tensor, value):
            write = log.describe("data", caller)._replace(storage=storage_of(value) or 0)
            log.hidden.add(about_to_rebind(write, tensor))

    def assign(tensor: Tensor, value: Tensor) -> None:
        if clock.now and not torch.compiler.is_compiling():
            note(tensor, value, sys._getframe(1))
        try:
            descriptor.__set__(tensor, value)
        except BaseException as error:
            strip_tracer_frames(error)
            raise

    patches.replace(Tensor, "data", property(descriptor.__get__, assign))


def _watch_preserved_versions(clock: Clock, log: WriteLog, patches: Patches) -> None:
    """DistributedDataParallel broadcasts buffers, and then sets their versions back."""

    @catch_internal_errors
    def note(context: Any) -> None:
        if clock.now:
            _note_writes(log, "copy_", getattr(context, "tensors", ()))

    if preserving := getattr(torch.autograd, "_unsafe_preserve_version_counter", None):
        patches.observe(preserving, "__enter__", before=note)


def _watch_buffer_syncs(clock: Clock, patches: Patches) -> None:
    """Their writes are logged as any others. This tells that they are DistributedDataParallel's."""

    def note(*_: object, **__: object) -> None:
        clock.buffer_syncs.append(SimpleEvent(clock.now, stacks.here()))

    patches.observe(DistributedDataParallel, "_sync_module_buffers", before=note)


def _watch_collectives(clock: Clock, log: WriteLog, patches: Patches) -> None:
    """A collective fills its first argument from outside the dispatcher.

    The process group is watched, as dynamo knows the public functions by their identity.
    """

    @catch_internal_errors
    def note(group: object, outputs: Any = (), *_: object, **__: object) -> None:
        callers = (each.f_code.co_filename for each in stacks.frames(sys._getframe()))
        caller = next(file for file in callers if not _ON_THE_WAY.search(file))
        # Libraries that shard gather the very values that were saved, into fresh memory.
        if clock.now and stacks.is_users[caller]:
            _note_writes(log, COLLECTIVE, _flattened(outputs))
        elif clock.now and any(
            getattr(each, "requires_grad", False) for each in _flattened(outputs)
        ):
            print_once("writes by the collectives that a library calls are not checked")

    group = getattr(torch.distributed, "ProcessGroup", None)
    for name in _COLLECTIVES:
        if hasattr(group, name):
            patches.observe(group, name, before=note)


def _watch_resizing(log: WriteLog, patches: Patches) -> None:
    def note(storage: torch.UntypedStorage, *_: object) -> None:
        log.hidden.resized[storage._cdata] = storage
        print_once(
            "silent writes to memory that is freed with `resize_`, as by FSDP, are not checked"
        )

    patches.observe(torch.UntypedStorage, "resize_", before=note)


def _note_writes(log: WriteLog, operation: str, targets: Iterable[Any]) -> None:
    if tensors := [each for each in targets if has_values(each)]:
        write = log.describe(operation, sys._getframe())
        for tensor in tensors:
            log.record_uncounted(write, tensor)


def _is_set_to(tensor: Tensor, value: Tensor) -> bool:
    return has_values(tensor) and tensor.device == value.device and tensor.is_set_to(value)


def _flattened(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [each for item in value for each in _flattened(item)]
    return [value]
