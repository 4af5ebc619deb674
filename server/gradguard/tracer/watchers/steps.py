"""Watches `optimizer.step()`, through torch's global hooks, and logs it as one write."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor
from torch.compiler import is_compiling
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from gradguard.tracer import stacks
from gradguard.tracer.errors import catch_internal_errors, strip_tracer_frames
from gradguard.tracer.hidden_writes import HiddenWrite
from gradguard.tracer.patches import Patches, transparent_to_compiler
from gradguard.tracer.recorders import Recorder
from gradguard.tracer.tensors import (
    PLAIN,
    byte_range,
    local_part,
    storage_id,
    storage_of,
    storage_users,
)
from gradguard.tracer.watchers.gradients import GradientWatcher
from gradguard.tracer.writes import FUSED_STEP, STEP, Write, WriteLog

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Step:
    """A call of `step` that has not returned. A closure splits it into several updates."""

    __slots__ = (
        "before",
        "frame",
        "is_builtin",
        "is_skipped",
        "optimizer",
        "was_recording",
        "write",
    )

    def __init__(self, optimizer: Optimizer, frame: FrameType) -> None:
        self.optimizer = id(optimizer)
        self.is_builtin = getattr(type(optimizer).step, "__module__", "").startswith("torch.optim.")
        self.frame = id(frame), frame.f_code
        self.write: Write | None = None  # while an update is under way
        self.before: list[int] = []
        self.is_skipped = False  # by the gradient watcher, in a steady loop
        self.was_recording: bool | None = None


class _ClosureProxy:
    """Is called as `evaluate`, and in all else is the program's closure."""

    __slots__ = ("__call__", "__wrapped__")

    def __init__(self, closure: Callable[..., Any], evaluate: Callable[..., Any]) -> None:
        object.__setattr__(self, "__wrapped__", closure)
        object.__setattr__(self, "__call__", evaluate)

    def __getattribute__(self, name: str) -> Any:
        is_own = name in _ClosureProxy.__slots__
        return object.__getattribute__(self, name) if is_own else getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)


class _OpenSteps(threading.local):
    def __init__(self) -> None:
        self.steps: list[_Step] = []


class StepWatcher:
    def __init__(
        self, log: WriteLog, recorder: Recorder, gradients: GradientWatcher, patches: Patches
    ) -> None:
        self._log = log
        self._recorder = recorder
        self._gradients = gradients
        self._open = _OpenSteps()

        def enter(optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments | None:
            if is_compiling():
                return None
            return self._enter(optimizer, args, kwargs, sys._getframe(1))

        def leave(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not is_compiling():
                self._leave(optimizer, sys._getframe(1))

        # Dynamo breaks its graph around every step anyway. Uncompiled, this calls our hooks.
        transparent_to_compiler(Optimizer.profile_hook_step(lambda: None))
        patches.on_undo(register_optimizer_step_pre_hook(enter).remove)
        patches.on_undo(register_optimizer_step_post_hook(leave).remove)

    def close_failed_steps(self, frame: FrameType | None = None) -> None:
        """Torch calls no hook when a step raises, so such a step is still open here."""
        if steps := self._open.steps:
            live = {(id(each), each.f_code) for each in stacks.frames(frame or sys._getframe())}
            while steps and steps[-1].frame not in live:
                self._resume_recording(steps.pop())

    @catch_internal_errors
    def _enter(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType
    ) -> _Arguments | None:
        if steps := self._open.steps:
            self.close_failed_steps(frame=frame.f_back)
            if any(step.optimizer == id(optimizer) for step in steps):
                return None  # `super().step()`
        step = _Step(optimizer, frame)
        steps.append(step)
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._around(kwargs["closure"], step, optimizer)}
        if len(args) == 2 and _takes_closure(optimizer) and callable(args[1]):
            return (args[0], self._around(args[1], step, optimizer)), kwargs
        self._begin_update(step, optimizer, frame)
        return None

    @catch_internal_errors
    def _leave(self, optimizer: Optimizer, frame: FrameType) -> None:
        steps = self._open.steps
        if len(steps) > 1:
            self.close_failed_steps(frame=frame)
        if steps and steps[-1].frame == (id(frame), frame.f_code):
            self._end_update(steps.pop(), optimizer)

    def _around(self, closure: Callable[..., Any], step: _Step, optimizer: Optimizer) -> Any:
        """With a closure, the update comes after it: that is where Lightning runs its backward."""
        begin_update, end_update = (
            catch_internal_errors(self._begin_update),
            catch_internal_errors(self._end_update),
        )

        @transparent_to_compiler
        def evaluate(*args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return closure(*args, **kwargs)
            end_update(step, optimizer)
            try:
                result = closure(*args, **kwargs)
            except BaseException as error:
                strip_tracer_frames(error)
                raise
            if step in self._open.steps:
                begin_update(step, optimizer, sys._getframe())
            return result

        # Torch's own optimizers only call it, and dynamo understands a function best.
        return evaluate if step.is_builtin else _ClosureProxy(closure, evaluate)

    def _begin_update(self, step: _Step, optimizer: Optimizer, frame: FrameType) -> None:
        step.write = self._log.describe(STEP, frame)
        step.is_skipped = self._gradients.before_step(optimizer, step.write)
        step.before = [
            parameter._version for group in optimizer.param_groups for parameter in group["params"]
        ]
        if step.is_builtin:  # its many small writes need no record of their own
            step.was_recording = self._recorder.switch(False)

    def _end_update(self, step: _Step, optimizer: Optimizer) -> None:
        self._resume_recording(step)
        write, step.write = step.write, None
        if write is None:
            return
        overwritten: list[int] = []
        versions = iter(step.before)
        for group in optimizer.param_groups:
            for parameter, version in zip(group["params"], versions, strict=False):
                if parameter._version == version:
                    if group.get("fused") and parameter.grad is not None:
                        self._note_hidden(write._replace(operation=FUSED_STEP), parameter)
                    continue
                try:
                    storage = storage_id(
                        parameter if type(parameter) in PLAIN else local_part(parameter)
                    )
                except RuntimeError:  # a sparse one
                    continue
                overwritten += (storage, version)
                # A saved `parameter.data` has a counter of its own, which no step bumps.
                if storage_users(storage) > 1:
                    self._note_hidden(write, parameter)
        if write.stack:
            self._log.record_step(write, overwritten)
        if step.is_builtin and not step.is_skipped:
            self._gradients.accept_changes(optimizer)

    def _note_hidden(self, write: Write, parameter: Tensor) -> None:
        if type(parameter) in PLAIN and (storage := storage_of(parameter)):
            extent = byte_range(parameter)
            self._log.hidden.add(HiddenWrite(write._replace(storage=storage), extent))

    def _resume_recording(self, step: _Step) -> None:
        if step.was_recording is not None:
            self._recorder.switch(step.was_recording)
            step.was_recording = None


def _takes_closure(optimizer: Optimizer) -> bool:
    function: Any = type(optimizer).step
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    return "closure" in function.__code__.co_varnames[1:2]
