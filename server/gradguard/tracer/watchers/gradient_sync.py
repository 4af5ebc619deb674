"""Keeps the gradient ledger true to the real `.grad` of every parameter that an optimizer holds.

No hook is put on a tensor. Instead each gradient's identity and version are compared at every
event: what changed during a backward was reached by it; what changed in between was done by hand.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, cast

from torch import Tensor
from torch.nn import Module
from torch.optim.optimizer import Optimizer

from gradguard.gradients.ledger import Ledger
from gradguard.gradients.records import ALWAYS, Certainty, LedgerEntry, SilentHazard
from gradguard.tracer.clock import Backward, SimpleEvent, TracedEvent
from gradguard.tracer.hidden_writes import COLLECTIVE
from gradguard.tracer.stacks import identity
from gradguard.tracer.tensors import (
    PLAIN,
    has_values,
    is_capturing,
    local_part,
    storage_of,
    unobserved,
)
from gradguard.tracer.watchers.steady_loop import EventPattern, LedgerCall, SteadyLoopDetector
from gradguard.tracer.writes import Write, WriteLog

_GradVersion = tuple[int, int] | None
_CHANGED_BY_HAND = (0, 0)
# After these a gradient still is what the backwards made of it, only larger or smaller.
_RESCALING = frozenset(
    {"mul_", "div_", "clamp_", "clamp_min_", "clamp_max_", "nan_to_num_", COLLECTIVE}
)


class OptimizerKey:
    """An optimizer's key in the ledger."""

    __slots__ = ("creating_thread", "optimizer", "thread")

    def __init__(self, optimizer: weakref.ref[Optimizer], creating_thread: int | None) -> None:
        self.optimizer = optimizer
        self.creating_thread = creating_thread  # None if it may have stepped unseen
        # The last to use it. Reading a `.grad` while another thread replaces it crashes torch.
        self.thread = creating_thread


_Optimizers = Mapping[int, OptimizerKey]


def event_of(entry: LedgerEntry) -> TracedEvent:
    return cast("TracedEvent", entry.event)


def parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class GradientSync:
    """Parameters go by their `id`: torch refuses to swap a tensor that has a weak reference."""

    def __init__(
        self, log: WriteLog, report: Callable[[SilentHazard], None], is_shared: Callable[[], bool]
    ) -> None:
        self._thread = threading.get_ident()
        self._log = log
        self._report = report
        self._is_shared = is_shared
        self._ledger = Ledger(self._on_silent_hazard, Certainty())
        self._loop = SteadyLoopDetector(self._replay_skipped)
        self._backward_pattern: EventPattern | None = None  # None if that backward is skipped
        self._replaying = False
        self._held: dict[OptimizerKey, dict[int, None]] = {}
        self._orders: dict[OptimizerKey, list[int]] = {}
        self._versions: dict[int, _GradVersion] = {}
        self._applied: set[int] = set()  # stepped since their last backward
        self._last_backward = 0
        self._hidden_seen = 0
        # The leaves of the backward that just ran, nearest first, if its graph was walked.
        self.nearest_to_loss: list[int] = []

    @property
    def is_skipping(self) -> bool:
        return self._loop.is_skipping

    @property
    def is_suspended(self) -> bool:
        return self._loop.is_suspended

    def suspend(self) -> None:
        """Until the next backward. Only for a ledger with no history."""
        self._loop.is_suspended = True

    def before_backward(self, backward: Backward, scaled: bool, optimizers: _Optimizers) -> None:
        loop = self._loop
        loop.is_suspended = False
        if loop.can_skip((backward.site, scaled), backward):
            self._backward_pattern = None
        else:
            self._backward_pattern = loop.pattern
            self._detect_changes_by_hand(self._update_optimizers(optimizers))
            loop.pattern.optimizers = self._ledger.cleared_optimizers
        backward.optimizers = loop.pattern.optimizers

    def after_backward(self, backward: Backward, scaled: bool) -> None:
        order, self.nearest_to_loss = self.nearest_to_loss, []
        if self._backward_pattern is None:
            return
        versions, emptied = self._versions, []
        reached: dict[Hashable, int] = {}
        for parameter in self._all_parameters():
            key, version = id(parameter), _grad_version(parameter)
            if versions.get(key, version) != version:
                versions[key] = version
                if version is None:
                    emptied.append(key)  # by a hook, or by another thread
                else:
                    reached[key] = ALWAYS
        if emptied:
            self._ledger.mark_unknown(emptied)
            self._loop.reset_pattern()
        self._backward_pattern.confirm((self._record_backward, (reached, scaled)))
        entry = LedgerEntry(backward, backward.site)
        if order:
            entry.is_ordered = True
            reached = {**{key: ALWAYS for key in order if key in reached}, **reached}
        self._record_backward(entry, reached, scaled)

    def step(self, step: TracedEvent, optimizer_key: OptimizerKey) -> bool:
        """Whether it is skipped."""
        if self._loop.can_skip(("step", optimizer_key, identity(step.stack)), step):
            return True
        self._detect_changes_by_hand(self._parameters(optimizer_key))
        self._record(step, self._record_step, optimizer_key)
        return False

    def clear_optimizer(self, clear: TracedEvent, optimizer_key: OptimizerKey) -> None:
        if not self._loop.can_skip(("clear", optimizer_key, identity(clear.stack)), clear):
            self.accept_changes(self._parameters(optimizer_key))
            self._record(clear, self._ledger.clear, self._held[optimizer_key], optimizer_key)

    def clear_module(self, clear: TracedEvent, module: Module, optimizers: _Optimizers) -> None:
        if not self._loop.can_skip(("clear", id(module), identity(clear.stack)), clear):
            self._update_optimizers(optimizers)
            parameters: list[Tensor] = list(Module.parameters(module))
            self.accept_changes(parameters)
            self._record(clear, self._record_clear, self._keys(parameters))

    def clip(self, clip: TracedEvent, parameters: list[Tensor], optimizers: _Optimizers) -> None:
        if not self._loop.can_skip(("clip", identity(clip.stack)), clip):
            self._update_optimizers(optimizers)
            self._detect_changes_by_hand(parameters)
            self._record(clip, self._ledger.clip, self._keys(parameters))

    def unscale(self, unscale: TracedEvent, parameters: list[Tensor]) -> None:
        if not self._loop.can_skip(("unscale", identity(unscale.stack)), unscale):
            self._detect_changes_by_hand(parameters)
            self._record(unscale, self._record_unscale, self._keys(parameters))

    def schedule(self, schedule: TracedEvent, optimizer_key: OptimizerKey) -> None:
        if not self._loop.can_skip(("schedule", optimizer_key, identity(schedule.stack)), schedule):
            self._parameters(optimizer_key)
            self._record(schedule, self._ledger.schedule, optimizer_key)

    def accept_changes(self, parameters: list[Tensor]) -> None:
        """The gradients' latest changes are those of a call that we watched."""
        self._notice_hidden_writes()
        for parameter in parameters:
            if (key := id(parameter)) in self._versions:
                self._versions[key] = _grad_version(parameter)

    def _record(self, event: TracedEvent, method: Callable[..., object], *details: object) -> None:
        self._loop.pattern.confirm((method, details))
        method(LedgerEntry(event, identity(event.stack)), *details)

    def _record_backward(
        self, entry: LedgerEntry, reached: dict[Hashable, int], scaled: bool
    ) -> None:
        if reached:  # `autograd.grad` leaves gradients alone
            self._applied.difference_update(reached)
            self._last_backward = event_of(entry).tick
            self._ledger.backward(entry, reached, scaled)

    def _record_step(self, entry: LedgerEntry, optimizer_key: OptimizerKey) -> None:
        self._applied.update(self._held[optimizer_key])
        self._ledger.step(entry, optimizer_key)

    def _record_unscale(self, _: LedgerEntry, keys: list[int]) -> None:
        self._ledger.unscale(keys)

    def _record_clear(self, entry: LedgerEntry, keys: list[int]) -> None:
        """Clearing a module, or by hand, says whose loss comes next, as an optimizer does."""
        self._ledger.clear(entry, keys)
        for optimizer_key, held in self._held.items():
            if not held.keys().isdisjoint(keys):
                self._ledger.clear(entry, (), optimizer_key)

    def _on_silent_hazard(self, silent: SilentHazard) -> None:
        if not self._replaying:
            self._loop.reset_pattern()
            self._report(silent)

    def _replay_skipped(self, missed: list[tuple[LedgerCall, TracedEvent]]) -> None:
        self._ledger.mark_unknown(self._versions)
        self._replaying = True
        try:
            for (method, details), event in missed:
                method(LedgerEntry(event, identity(event.stack)), *details)
        finally:
            self._replaying = False
        # Whatever is not as those events would leave it was done by hand.
        watched = [event.stack for _, event in missed]
        writes = self._log.writes_since(self._last_backward)
        written = {write.storage for write in writes if write.stack not in watched}
        self._hidden_seen = self._log.hidden.total
        for parameter in self._all_parameters():
            if (key := id(parameter)) in self._versions:
                version = _grad_version(parameter)
                as_expected = (version is not None) == bool(self._ledger.has_gradient(key))
                if version is not None and written and storage_of(parameter.grad) in written:
                    as_expected = False
                elif version is not None and not as_expected:  # `zero_grad(set_to_none=False)`
                    as_expected = _is_zero(parameter.grad) is True
                self._versions[key] = version if as_expected else _CHANGED_BY_HAND

    def _detect_changes_by_hand(self, parameters: list[Tensor]) -> None:
        """Tells the ledger what the program has done to gradients by hand."""
        self._notice_hidden_writes()
        versions, changed = self._versions, []
        for parameter in parameters:
            key = id(parameter)
            if key in versions and (version := _grad_version(parameter)) != versions[key]:
                versions[key] = version
                changed.append((key, parameter.grad))
        if changed:
            self._loop.reset_pattern()
            self._record_changes_by_hand(changed)

    def _record_changes_by_hand(self, changed: list[tuple[int, Tensor | None]]) -> None:
        writes: dict[int | None, list[Write]] = {}
        if any(gradient is not None for _, gradient in changed):
            for write in self._log.writes_since(self._last_backward):
                writes.setdefault(write.storage, []).append(write)
        cleared, rescaled, unknown = list[int](), list[int](), list[int]()
        clear = SimpleEvent(self._last_backward, ())
        for key, gradient in changed:
            own = writes.get(storage_of(gradient), [])
            operations = {write.operation.removeprefix("_foreach_") for write in own}
            if gradient is None or _is_cleared(gradient, own):
                cleared.append(key)
                clear = SimpleEvent(own[-1].tick, own[-1].stack) if own else clear
            elif own and operations <= _RESCALING and key not in self._applied:
                # Zeros may be a true gradient, or a clear spelt `*= 0`.
                (rescaled if _is_zero(gradient) is False else unknown).append(key)
            else:
                unknown.append(key)
        self._ledger.unscale(rescaled)
        # What another thread clears is no mistake of this one.
        self._ledger.mark_unknown(unknown + cleared if self._is_shared() else unknown)
        if cleared:
            self._record_clear(LedgerEntry(clear, identity(clear.stack)), cleared)

    def _notice_hidden_writes(self) -> None:
        """`p.grad.data.zero_()` leaves the version as it was."""
        hidden = self._log.hidden
        if hidden.total == self._hidden_seen:
            return
        new = hidden.latest(hidden.total - self._hidden_seen)
        self._hidden_seen = hidden.total
        storages = {each.write.storage for each in new if each.write.operation != COLLECTIVE}
        for parameter in self._all_parameters():
            gradient = parameter.grad
            if gradient is not None and storage_of(gradient) in storages:
                self._versions[id(parameter)] = _CHANGED_BY_HAND

    def _keys(self, parameters: list[Tensor]) -> list[int]:
        return [key for key in map(id, parameters) if key in self._versions]

    def _update_optimizers(self, optimizers: _Optimizers) -> list[Tensor]:
        """Takes note of new, changed and dead optimizers. Gives all their parameters."""
        for dead in [
            optimizer_key for optimizer_key in self._held if optimizer_key.optimizer() is None
        ]:
            self._set_parameters(dead, [])
            del self._held[dead], self._orders[dead]
            self._ledger.forget(dead)
        return [
            each
            for optimizer_key in list(optimizers.values())
            if optimizer_key.thread == self._thread
            for each in self._parameters(optimizer_key)
        ]

    def _all_parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = []
        for optimizer_key in self._held:
            optimizer = optimizer_key.optimizer()
            if optimizer is not None and optimizer_key.thread == self._thread:
                for group in optimizer.param_groups:
                    parameters += group["params"]
        return parameters

    def _parameters(self, optimizer_key: OptimizerKey) -> list[Tensor]:
        if (optimizer := optimizer_key.optimizer()) is None:
            return []
        parameters = parameters_of(optimizer)
        keys = list(map(id, parameters))
        if keys != self._orders.get(optimizer_key):
            if optimizer_key not in self._orders:
                # These may have the ids of a dead optimizer's parameters, so that goes first.
                self._update_optimizers({})
                if optimizer_key.creating_thread != self._thread:
                    self._ledger.may_have_stepped(optimizer_key)
            self._set_parameters(optimizer_key, keys)
        return parameters

    def _set_parameters(self, optimizer_key: OptimizerKey, keys: list[int]) -> None:
        self._loop.forget()
        old = self._held.get(optimizer_key, {})
        self._orders[optimizer_key] = keys
        self._held[optimizer_key] = held = dict.fromkeys(keys)
        self._ledger.hold(optimizer_key, held)
        for key in old:
            if not any(key in others for others in self._held.values()):
                self._ledger.forget(key)
                self._applied.discard(key)
                del self._versions[key]
        for key in keys:
            self._versions.setdefault(key, None)


def _grad_version(parameter: Tensor) -> _GradVersion:
    gradient = parameter.grad
    if gradient is None:
        return None
    if type(gradient) in PLAIN:
        return gradient._cdata, gradient._version
    # FSDP adds to the local part of a DTensor, which has a count of its own.
    return gradient._cdata, gradient._version + local_part(gradient)._version


def _is_cleared(gradient: Tensor, writes: list[Write]) -> bool:
    """Values alone do not tell: a gradient of zeros is still a gradient."""
    if not writes or writes[-1].shape not in (None, gradient.shape):
        return False
    operation = writes[-1].operation
    return operation.endswith("zero_") or (operation == "fill_" and _is_zero(gradient) is True)


def _is_zero(gradient: Any) -> bool | None:
    """None if it cannot be told."""
    values = local_part(gradient)
    if not has_values(values) or is_capturing():
        return None
    with unobserved():
        return not values.any()
