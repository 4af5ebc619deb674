"""Watches activation checkpoints, which run a part of the forward again inside the backward.

In a non-reentrant one torch compares no version. The backward uses what the recomputation saves,
so that is what is watched. It stops at its last save, which makes a later write harmless. It also
takes the weights as they are by then.
"""

from __future__ import annotations

import functools
import threading
from typing import Any
from weakref import WeakSet

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.compiler import is_compiling
from torch.nn import Parameter
from torch.utils import checkpoint

from gradguard.tracer import compiling, graph, stacks
from gradguard.tracer.clock import Clock, SimpleEvent
from gradguard.tracer.errors import catch_internal_errors, print_once
from gradguard.tracer.events import EventBuilder
from gradguard.tracer.hidden_write_check import ChangedSlot, harmful_write
from gradguard.tracer.hidden_writes import HiddenWrite
from gradguard.tracer.origins import OriginTracker, origin_of
from gradguard.tracer.patches import Patches, transparent_to_compiler
from gradguard.tracer.recorders import Recorder
from gradguard.tracer.tensors import PLAIN, C, storage_of
from gradguard.tracer.watchers.backward import BackwardWatcher, Pass
from gradguard.tracer.writes import WriteLog

_ELEMENTWISE = frozenset(
    {"relu", "leaky_relu", "elu", "sigmoid", "tanh", "exp", "expm1", "sqrt", "rsqrt", "reciprocal"}
)


class _Recomputation:
    def __init__(self, was_recording: bool) -> None:
        self.was_recording = was_recording
        # Each save: what the forward kept in its place, its storage, the writes to that so far.
        self.saves: list[tuple[object, int, int]] = []


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.recomputations: list[_Recomputation] = []
        self.incoming: Tensor | None = None  # the gradient of the elementwise node that is running


class CheckpointWatcher:
    def __init__(
        self,
        clock: Clock,
        log: WriteLog,
        recorder: Recorder,
        backwards: BackwardWatcher,
        patches: Patches,
    ) -> None:
        self._clock = clock
        self._log = log
        self._recorder = recorder
        self._backwards = backwards
        self._thread = _ThreadState()
        # By what the forward kept in its place: the writes to a recomputed tensor after its save.
        self._written: dict[object, list[HiddenWrite]] = {}
        # The same, for parameters. Any other tensor may have taken over a dead one's address.
        self._weights: WeakSet[object] = WeakSet()
        patches.observe(checkpoint._checkpoint_hook, "__init__", after=self._watch_unpacking)
        recomputing = checkpoint._recomputation_hook
        patches.observe(recomputing, "__init__", after=self._watch_packing)
        patches.observe(recomputing, "__enter__", before=self._begin)
        patches.observe(recomputing, "__exit__", before=self._end)
        patches.observe(saved_tensors_hooks, "__enter__", before=_mention_other_hooks)

    @catch_internal_errors
    def _watch_unpacking(self, _: object, hooks: Any, *__: object, **___: object) -> None:
        unpack, written, log = hooks.unpack_hook, self._written, self._log
        call, start = stacks.here(), self._clock.now
        writes_between = functools.lru_cache(1)(
            functools.partial(self._writes_between, start, call)
        )

        @transparent_to_compiler
        def watched_unpack(packed: object) -> Any:
            tensor = unpack(packed)
            if packed in written:
                self._judge(packed, tensor, written[packed], "checkpoint", call)
            elif log.last_step > start and (step := log.step_on(storage_of(tensor), start + 1)):
                self._judge(packed, tensor, [HiddenWrite(step)], "checkpoint")
            elif log.hidden.newest > start and packed in self._weights:
                running = self._backwards.running()
                by_storage = writes_between(running.backward.tick) if running else {}
                if writes := by_storage.get(storage_of(tensor) or 0):
                    self._judge(packed, tensor, writes)
            return tensor

        if not compiling.is_tracing():
            hooks.unpack_hook = watched_unpack

    def _writes_between(
        self, start: int, call: stacks.Stack, end: int
    ) -> dict[int, list[HiddenWrite]]:
        """The hidden ones between a checkpoint and its backward, by storage.

        Not for a weight that those two write themselves, or that has moved: offloading does that.
        """
        found: dict[int, list[HiddenWrite]] = {}
        managed = set()
        for each in self._log.hidden.since(start):
            write = each.write
            if each.rebound or write.tick >= end or stacks.lies_within(write.stack, call):
                managed.add(write.storage)
            elif write.tick > start:
                found.setdefault(write.storage, []).append(each)
        return {storage: writes for storage, writes in found.items() if storage not in managed}

    @catch_internal_errors
    def _watch_packing(self, _: object, hooks: Any, frame_ref: Any, *__: object) -> None:
        pack, watched, thread = hooks.pack_hook, self._log.watched, self._thread
        holders = iter(frame_ref().weak_holders)  # one for each save of the forward, in order

        @transparent_to_compiler
        def watched_pack(tensor: Tensor) -> Any:
            holder = next(holders, lambda: None)()
            is_watched = holder is not None and type(tensor) in PLAIN and thread.recomputations
            if is_watched and (storage := storage_of(tensor)):
                earlier = len(watched.setdefault(storage, []))
                thread.recomputations[-1].saves.append((holder, storage, earlier))
                whole = tensor if tensor._base is None else tensor._base
                if self._log.hidden.newest and type(whole) is Parameter:
                    self._weights.add(holder)
            return pack(tensor)

        hooks.pack_hook = watched_pack

    def _begin(self, _: object) -> None:
        self._thread.recomputations.append(_Recomputation(self._recorder.switch(True)))

    @catch_internal_errors
    def _end(self, *exit_arguments: object) -> None:
        this, watched = self._thread.recomputations.pop(), self._log.watched
        self._recorder.switch(this.was_recording)
        for holder, storage, earlier in this.saves:
            writes = watched.get(storage, [])[earlier:]
            if writes and (running := self._backwards.running()):
                if not self._written:
                    self._watch_incoming_gradients(running)
                    if self._forget_writes not in self._backwards.after:
                        self._backwards.after.append(self._forget_writes)
                self._written[holder] = writes
        for _, storage, _ in this.saves:
            watched.pop(storage, None)

    def _forget_writes(self, _: object) -> None:
        self._written.clear()

    def _watch_incoming_gradients(self, running: Pass) -> None:
        """In-place dropout or masking stops the gradient just where it changes the values."""

        def enter(gradients: tuple[Tensor | None, ...]) -> None:
            self._thread.incoming = gradients[0]

        def leave(*_: object) -> None:
            self._thread.incoming = None

        for node in graph.walk(graph.roots_of(running.outputs)):
            if graph.operation(node) in _ELEMENTWISE:
                running.hooks += (node.register_prehook(enter), node.register_hook(leave))

    @catch_internal_errors
    def _judge(
        self,
        packed: object,
        tensor: Tensor,
        writes: list[HiddenWrite],
        variant: str = "",
        call: stacks.Stack = (),
    ) -> None:
        """`call` is the checkpoint's, if the writes are part of its recomputation."""
        node, running = C._current_autograd_node(), self._backwards.running()
        if node is None or running is None:
            return
        slots = [slot for slot in graph.slots(node) if slot.may_hold(packed)]
        found = [harmful_write(slot, tensor, writes, self._thread.incoming) for slot in slots]
        if found and all(found) and (write := found[0]):
            if call:
                write = write._replace(
                    stack=stacks.moved(write.stack, running.backward.stack, call)
                )
            running.changed.append(ChangedSlot(slots[0], tensor, write, variant))


def watch_reentrant_checkpoints(
    clock: Clock,
    log: WriteLog,
    origins: OriginTracker,
    backwards: BackwardWatcher,
    patches: Patches,
) -> None:
    """A reentrant checkpoint builds its graph inside the backward, where stamps are paused."""
    original: Any = checkpoint.CheckpointFunction.backward

    @functools.wraps(original)
    @transparent_to_compiler
    def backward(context: Any, *args: Any) -> Any:
        if is_compiling() or not patches.active or not origins.paused:
            return original(context, *args)
        if any(not slot.is_packed and slot.error() for slot in graph.slots(context)):
            return original(context, *args)  # to raise that error in torch's usual words
        if (running := backwards.running()) and (call := origin_of(context)):
            events = EventBuilder(clock, running.backward)
            start = SimpleEvent(clock.now, events.stack_of(call))
            running.backward.recomputations.append(start)
            if log.last_step >= call.tick:
                print_once("a step between a reentrant checkpoint and its backward is not checked")
        origins.resume()
        try:
            return original(context, *args)
        finally:
            origins.pause()

    patches.replace(checkpoint.CheckpointFunction, "backward", staticmethod(backward))


@catch_internal_errors
def _mention_other_hooks(hooks: saved_tensors_hooks) -> None:
    if not (getattr(hooks.pack_hook, "__module__", None) or "").startswith(
        ("torch.", "gradguard.")
    ):
        print_once("writes to tensors that saved-tensor hooks hold are not checked")
