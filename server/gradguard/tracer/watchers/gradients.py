"""Watches the calls that clear, scale, clip and apply gradients, and tells the ledger of them."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.nn.utils import clip_grad
from torch.optim import lr_scheduler
from torch.optim.optimizer import Optimizer

from gradguard.gradients.records import (
    NORM_THAT_ONLY_MEASURES,
)
from gradguard.tracer import errors, stacks
from gradguard.tracer.clock import Backward, Clock, SimpleEvent, TracedEvent
from gradguard.tracer.errors import catch_internal_errors, print_once
from gradguard.tracer.patches import Patches
from gradguard.tracer.reporter import Reporter
from gradguard.tracer.watchers.gradient_sync import (
    GradientSync,
    OptimizerKey,
    parameters_of,
)
from gradguard.tracer.watchers.silent_hazards import SilentHazards
from gradguard.tracer.watchers.steps_by_hand import StepsByHand
from gradguard.tracer.writes import WriteLog


class _ThreadState(threading.local):
    """Threads that train side by side would confuse one ledger, so each has its own."""

    by_hand: StepsByHand | None = None
    scaled = False  # the next backward starts from a scaled loss
    scale: float | None = None  # as the program last asked for it
    stepped = False

    def __init__(self, new_sync: Callable[[], GradientSync]) -> None:
        self._new_sync = new_sync

    @cached_property
    def sync(self) -> GradientSync:
        return self._new_sync()


class GradientWatcher:
    def __init__(
        self,
        clock: Clock,
        log: WriteLog,
        reporter: Reporter,
        on_step: Callable[[Optimizer, stacks.Stack], object],
        on_measure: Callable[[], object],
        patches: Patches,
    ) -> None:
        self._on_step = on_step
        self._on_measure = on_measure  # by a clip that only measures
        self._clock = clock
        self._log = log
        self._report = SilentHazards(clock, reporter).report
        self._optimizers: dict[int, OptimizerKey] = {}
        self._thread = _ThreadState(self._new_sync)
        self._syncs: weakref.WeakSet[GradientSync] = weakref.WeakSet()
        errors.after_failed_call.append(self._forget_history)
        patches.on_undo(lambda: errors.after_failed_call.remove(self._forget_history))
        patches.observe(Optimizer, "add_param_group", after=self._group_added)
        patches.observe(Optimizer, "zero_grad", after=self._optimizer_cleared)
        patches.observe(torch.nn.Module, "zero_grad", after=self._module_cleared)
        patches.observe(GradScaler, "scale", after=self._scaled)
        patches.observe(GradScaler, "get_scale", after=self._scale_read)
        patches.observe(GradScaler, "unscale_", self._unscaling, self._unscaled)
        patches.observe(GradScaler, "step", self._scaler_stepping, self._scaler_stepped)
        # Wrapping `step` itself would move the place that its warnings name.
        if updating := getattr(lr_scheduler, "_enable_get_lr_call", None):
            patches.observe(updating, "__enter__", before=self._scheduled)
        for name in ("clip_grad_norm_", "clip_grad_value_"):
            patches.observe(clip_grad, name, self._clipping, self._clipped, prepare=_listed)
        if hasattr(torch.nn.utils, name := "clip_grads_with_norm_"):  # the second half of a clip
            patches.observe(torch.nn.utils, name, self._clipping, self._clipped, prepare=_listed)
        self._capture_began = 0  # a tick
        self._training_graphs: weakref.WeakSet[object] = weakref.WeakSet()
        patches.observe(torch.cuda.CUDAGraph, "capture_begin", before=self._capturing)
        patches.observe(torch.cuda.CUDAGraph, "capture_end", after=self._captured)
        patches.observe(torch.cuda.CUDAGraph, "replay", after=self._replayed)

    @property
    def is_scaled(self) -> bool:
        """Whether the backward that begins now starts from a loss that a scaler has scaled."""
        return self._thread.scaled

    def before_filling(self, leaves: list[Tensor]) -> None:
        thread = self._thread
        if len(self._syncs) > 1:  # another thread may be using their gradients
            thread.by_hand = None
            return
        thread.by_hand = thread.by_hand or StepsByHand(self._log, self._report)
        thread.by_hand.before_backward(leaves)

    def after_filling(self, backward: Backward, leaves: list[Tensor]) -> None:
        self._thread.sync.nearest_to_loss = list(map(id, leaves))
        if self._thread.by_hand:
            self._thread.by_hand.after_backward(backward, leaves)

    def before_backward(self, backward: Backward) -> None:
        self._thread.sync.before_backward(backward, self._thread.scaled, self._optimizers)

    def after_backward(self, backward: Backward) -> None:
        thread = self._thread
        scaled, thread.scaled, thread.scale = thread.scaled, False, None
        thread.sync.after_backward(backward, scaled)

    def before_step(self, optimizer: Optimizer, step: TracedEvent) -> bool:
        """Whether the step is skipped, as one of a steady loop."""
        self._thread.stepped = True
        self._on_step(optimizer, step.stack)
        return self._thread.sync.step(step, self._key_of(optimizer))

    def accept_changes(self, optimizer: Optimizer) -> None:
        """Torch's own code has changed these gradients; any other change counts as by hand."""
        if not (sync := self._thread.sync).is_skipping:
            sync.accept_changes(parameters_of(optimizer))

    @catch_internal_errors
    def _group_added(self, _: object, optimizer: Optimizer, *__: object, **___: object) -> None:
        self._key_of(optimizer, is_new=_in_torchs_constructor())

    @catch_internal_errors
    def _optimizer_cleared(
        self, _: object, optimizer: Optimizer, *__: object, **___: object
    ) -> None:
        self._thread.sync.clear_optimizer(self._now(), self._key_of(optimizer))

    @catch_internal_errors
    def _module_cleared(
        self, _: object, module: torch.nn.Module, *__: object, **___: object
    ) -> None:
        self._thread.sync.clear_module(self._now(), module, self._optimizers)

    @catch_internal_errors
    def _scaled(self, _: object, scaler: GradScaler, *__: object, **___: object) -> None:
        self._thread.scaled = scaler.is_enabled()

    @catch_internal_errors
    def _scale_read(self, scale: float, *_: object) -> None:
        self._thread.scale = scale

    @catch_internal_errors
    def _unscaling(self, scaler: GradScaler, optimizer: Optimizer) -> None:
        if scaler.is_enabled():
            self._thread.sync.unscale(self._now(), parameters_of(optimizer))

    @catch_internal_errors
    def _unscaled(self, _: object, scaler: GradScaler, optimizer: Optimizer) -> None:
        if scaler.is_enabled():
            self.accept_changes(optimizer)

    @catch_internal_errors
    def _scaler_stepping(self, *_: object, **__: object) -> None:
        self._thread.stepped = False

    @catch_internal_errors
    def _scaler_stepped(
        self, _: object, __: object, optimizer: object, *___: object, **____: object
    ) -> None:
        # The scaler skips a step whose gradients overflowed. The program did ask for it.
        if not self._thread.stepped and isinstance(optimizer, Optimizer):
            self.before_step(optimizer, self._now())

    @catch_internal_errors
    def _scheduled(self, updating: Any) -> None:
        optimizer = updating.o.optimizer
        if isinstance(optimizer, Optimizer) and not _in_torchs_constructor():
            self._thread.sync.schedule(self._now(), self._key_of(optimizer))

    @catch_internal_errors
    def _clipping(self, parameters: Any, *args: Any, **kwargs: Any) -> None:
        limit = args[0] if args else kwargs.get("max_norm", kwargs.get("clip_value"))
        tensors = [parameters] if isinstance(parameters, Tensor) else parameters
        if not isinstance(limit, int | float) or not isinstance(tensors, list):
            return
        if self._thread.scale and limit >= self._thread.scale / 100:
            self._thread.sync.unscale(self._now(), tensors)  # the limit was scaled to match
        if limit < NORM_THAT_ONLY_MEASURES:
            self._thread.sync.clip(self._now(), tensors, self._optimizers)
        else:
            self._on_measure()

    @catch_internal_errors
    def _clipped(self, _: object, parameters: Any, *__: object, **___: object) -> None:
        if isinstance(parameters, Tensor | list) and not (sync := self._thread.sync).is_skipping:
            sync.accept_changes([parameters] if isinstance(parameters, Tensor) else parameters)

    @catch_internal_errors
    def _capturing(self, *_: object, **__: object) -> None:
        self._capture_began = self._clock.now

    @catch_internal_errors
    def _captured(self, _: object, graph: object) -> None:
        if any(backward.fills for backward in self._clock.backwards(after=self._capture_began)):
            self._training_graphs.add(graph)

    @catch_internal_errors
    def _replayed(self, _: object, graph: object) -> None:
        """Such a graph refills the gradients with no call into torch."""
        if graph in self._training_graphs and not self._thread.sync.is_suspended:
            print_once("the replays of a CUDA graph are not checked, only its capture")
            self._forget_history()
            self._thread.sync.suspend()

    def _new_sync(self) -> GradientSync:
        sync = GradientSync(self._log, self._report, lambda: len(self._syncs) > 1)
        self._syncs.add(sync)
        return sync

    def _forget_history(self) -> None:
        """After events that went unseen. A new ledger takes the gradients it finds for unknown."""
        for optimizer_key in list(self._optimizers.values()):
            optimizer_key.creating_thread = None
        self._syncs.clear()
        self._thread = _ThreadState(self._new_sync)

    def _key_of(self, optimizer: Optimizer, is_new: bool = False) -> OptimizerKey:
        key = id(optimizer)
        if (optimizer_key := self._optimizers.get(key)) is None:
            optimizers = self._optimizers
            reference = weakref.ref(optimizer, lambda _: optimizers.pop(key, None))
            optimizer_key = optimizers[key] = OptimizerKey(
                reference, threading.get_ident() if is_new else None
            )
        optimizer_key.thread = threading.get_ident()
        return optimizer_key

    def _now(self) -> SimpleEvent:
        return SimpleEvent(self._clock.now, stacks.capture(sys._getframe(3)))  # past our own frames


def _listed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """`model.parameters()` can be read only once, so the clip and we share a list of them."""
    given = args[0] if args else kwargs.get("parameters")
    if isinstance(given, Tensor) or not isinstance(given, Iterable):
        return args
    listed = list(given)
    kwargs.pop("parameters", None)
    # Torch warns of a generator that is empty, and this one still is.
    return (listed or given, *args[1:])


def _in_torchs_constructor() -> bool:
    return any(
        frame.f_code.co_name in ("__init__", "_initial_step")
        and frame.f_globals.get("__name__", "").startswith("torch.optim")
        for frame in islice(stacks.frames(sys._getframe()), 16)
    )
