"""The writes of `torch.distributed`: its collectives, and DDP's broadcast of buffers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from gradguard.autograd.graph import LayerOrigin, TapeEvent
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.interpreter.builtins import Model
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.values import NONE, YES, Arguments, Value, is_none
from gradguard.library.nn.module import is_module, state_of
from gradguard.library.state import SynchronisedForward, torch_state
from gradguard.library.tensor import derivations
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_DIFFER = "the processes hold different values in it"
_RECEIVES = "the backend does not count this write; if it does, torch raises an error"
# The argument that each one overwrites, and what has to be assumed for a silent change.
_COLLECTIVES = {
    **dict.fromkeys(("all_reduce", "reduce", "recv", "irecv"), ("tensor", "")),
    **dict.fromkeys(("broadcast", "scatter"), ("tensor", _DIFFER)),
    "all_to_all_single": ("output", ""),
    "all_gather": ("tensor_list", _RECEIVES),
    "all_gather_into_tensor": ("output_tensor", _RECEIVES),
    "all_to_all": ("output_tensor_list", _RECEIVES),
    **dict.fromkeys(("reduce_scatter", "reduce_scatter_tensor"), ("output", _RECEIVES)),
}
_TOLERATE_UNUSED = ("find_unused_parameters", "static_graph")
_FIRST_SAFE_TORCH = (2, 12)  # from here on, DDP puts the buffers' versions back
_OLD_TORCH = "torch is older than 2.12, which the project's requirements allow"


def collective(name: str) -> Model | None:
    if name not in _COLLECTIVES:
        return None
    argument, claim = _COLLECTIVES[name]

    def run(m: Machine, args: Arguments) -> Value:
        state = torch_state(m)
        sent = {tensor.memory for tensor, _ in operand_tensors(m, args.get(1), depth=1)}
        for tensor, when in operand_tensors(m, args.get(0, argument)):
            if name.startswith("all_gather") and tensor.memory not in sent:
                local = args.get(1, "tensor") or args.get(1, "input_tensor")
                derivations.record_write(m, tensor, name, {"input": local}, "gather")
                state.has_implicit_cut = True
            if tensor.memory.slots and tensor.memory not in sent:
                if doubt := claim or (_DIFFER if _keeps_equal_values(args) else ""):
                    when = m.logic.both(when, state.assumption(doubt))
                write = state.tape.write(m.site(), tensor, name, when, bumps=False)
                write.variant = "collective"
        return m.host.call_unknown(m, m.unknown_from(f"torch.distributed.{name}"), args)

    return run


def _keeps_equal_values(args: Arguments) -> bool:
    """A mean or a maximum of equal values changes nothing, unlike a sum."""
    names = (getattr(value, "qualified", "") for value in args.values())
    return any("ReduceOp." in name and not name.endswith(".SUM") for name in names)


class BufferBroadcast:
    """Before a forward, DistributedDataParallel overwrites each buffer with that of rank 0."""

    def __init__(self, m: Machine, args: Arguments) -> None:
        self._m, self._site, self._module = m, m.site(), args.first(m, "module")
        given = (args.get(None, "forward_sync_buffers"), args.get(4, "broadcast_buffers"))
        switch = next((each for each in given if each and not is_none(each)), None)
        self._is_on = switch.truth(m) if switch else args.flag(m, None, "", True)
        tolerates = (args.flag(m, None, name, False) for name in _TOLERATE_UNUSED)
        self._waits_for_all = not any(tolerates) and len(args.positional) <= 4
        # A forward inside `no_sync()` asks for no broadcast before the next one.
        self.unsynchronised: list[tuple[float, float]] = []

    def run(self, wrapper: Instance) -> None:
        m, state = self._m, torch_state(self._m)
        if self._waits_for_all:
            event = TapeEvent()
            event.site, event.time, event.when = m.site(), state.tape.time, m.path
            state.synchronised_forwards.append(SynchronisedForward(self._module, event))
        switch = wrapper.attrs.get("broadcast_buffers", YES)
        for buffer, when in self.saved_buffers():
            if wrapper.born_under != TRUE:  # as under `if world_size > 1:`
                m.logic.prefer(wrapper.born_under, "the run is distributed")
            when = m.logic.both(m.logic.both(when, switch.truth(m)), state.assumption(_OLD_TORCH))
            write = state.tape.write(m.site(), buffer, "broadcast", when)
            write.variant, write.origin = "ddp", LayerOrigin(self._site, in_sequence=False)

    def saved_buffers(self) -> Iterator[tuple[Tensor, Guard]]:
        """Those that a graph still needs. The broadcast of the others is of no account."""
        m, module = self._m, self._module
        if not self._is_on or getattr(module, "open", False):
            return  # unknown code may have converted its layers
        if "_ddp_params_and_buffers_to_ignore" in getattr(module, "attrs", ()):
            return
        for _, buffer, there in state_of(m, module, ("buffer",)):
            if self._is_needed(buffer) and self._may_be_old_torch:
                when = m.logic.without(
                    m.logic.both(there, self._is_on), _is_synchronised(m, buffer)
                )
                yield from [(buffer, when)] if when else ()

    def _is_needed(self, buffer: Tensor) -> bool:
        last = buffer.memory.slots[-1] if buffer.memory.slots else None
        if last is None or last.node.freed or last.until <= torch_state(self._m).tape.time:
            return False
        return not any(start < last.time <= end for start, end in self.unsynchronised)

    @cached_property
    def _may_be_old_torch(self) -> bool:
        from gradguard.source.pins import oldest_torch  # few programs get this far

        return (oldest_torch(self._site.source.path) or (0, 0)) < _FIRST_SAFE_TORCH


class NoSync(Value):
    def __init__(self, broadcast: BufferBroadcast) -> None:
        self.broadcast = broadcast

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        tape, blocks = torch_state(m).tape, self.broadcast.unsynchronised
        blocks.append((start := tape.time, float("inf")))
        try:
            body(NONE)
        finally:
            blocks[-1] = start, tape.time

    def only_when(self, m: Machine, guard: Guard) -> Value:
        return self


def convert_sync_batchnorm(m: Machine, args: Arguments) -> Value:
    module, converted = args.first(m, "module"), torch_state(m).sync_batch_norms
    for _, buffer, _ in state_of(m, module, ("buffer",)):
        if buffer.owner and "BatchNorm" in _class_names(buffer.owner):
            converted[buffer.owner] = m.logic.either(converted.get(buffer.owner, FALSE), m.path)
    return module


def _is_synchronised(m: Machine, buffer: Tensor) -> Guard:
    """In training, on several processes, SyncBatchNorm does not save its running statistics."""
    layer = buffer.owner
    if not (isinstance(layer, Instance) and is_module(layer)):
        return FALSE
    converted = torch_state(m).sync_batch_norms.get(layer, FALSE)
    is_sync = TRUE if "SyncBatchNorm" in _class_names(layer) else converted
    return m.logic.both(is_sync, layer.attrs.get("training", YES).truth(m))


def _class_names(layer: Value) -> str:
    """Of its bases in torch."""
    bases = layer.cls.mro if isinstance(layer, Instance) else ()
    return " ".join(base.name for base in bases if base.node is None)
