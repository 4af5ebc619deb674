"""Wraps the call into autograd's engine: this names the backward."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.utils.hooks import RemovableHandle

from gradguard.tracer import compiling, failures, graph, stacks
from gradguard.tracer.clock import Backward, Clock
from gradguard.tracer.errors import catch_internal_errors, strip_tracer_frames
from gradguard.tracer.events import EventBuilder
from gradguard.tracer.hidden_write_check import SILENT_RULES, ChangedSlot, HiddenWriteCheck
from gradguard.tracer.origins import OriginTracker
from gradguard.tracer.patches import Patches, transparent_to_compiler
from gradguard.tracer.recorders import Recorder
from gradguard.tracer.reporter import Reporter
from gradguard.tracer.tensors import C
from gradguard.tracer.writes import WriteLog

# Which backward freed a node can only be learnt by walking the graph around each one. That is
# done for the first runs of every stack, where such bugs nearly always strike; later, inferred.
_INSPECTED_RUNS = 8

Listener = Callable[[Backward], object]


class Pass:
    """A call into the engine that has not returned."""

    __slots__ = (
        *("backward", "changed", "failed", "first_node", "freed_before", "hooks", "inputs"),
        *("is_own", "nodes", "outer", "outputs", "thread"),
    )

    def __init__(self, backward: Backward, outputs: Any, outer: Pass | None) -> None:
        self.backward = backward
        self.outer = outer  # the outermost pass, if this one runs inside it
        self.is_own = outer is None or outer.backward is not backward  # else torch started it
        self.thread = threading.get_ident()
        self.outputs = outputs
        self.inputs: Any = ()  # if it is limited to some
        self.first_node: int | None = None
        self.nodes: list[graph.Node] = []
        self.freed_before: list[graph.Node] | None = None
        self.hooks: list[RemovableHandle] = []
        self.changed: list[ChangedSlot] = []
        self.failed: Pass | None = None  # the innermost pass that raised


class BackwardWatcher:
    def __init__(
        self,
        clock: Clock,
        log: WriteLog,
        origins: OriginTracker,
        recorder: Recorder,
        reporter: Reporter,
        patches: Patches,
    ) -> None:
        # Called first of all, before the recorder is paused.
        self.on_entry: Callable[[], object] = lambda: None
        # Called before each outermost pass. One may end the program, by raising.
        self.counters: list[Callable[[], object]] = []
        # These two are called for outermost passes only, in the thread that asked for them.
        self.before: list[Listener] = []
        self.after: list[Listener] = []
        # These are called for every pass: before it, with its result, with its error.
        self.before_pass: list[Callable[[Pass], object]] = []
        self.after_pass: list[Callable[[Pass, Any], object]] = []
        self.failed_pass: list[Callable[[Pass, BaseException], object]] = []
        # These get the leaves of a backward that fills gradients, in its first runs only.
        self.before_filling: Callable[[list[torch.Tensor]], object] = lambda _: None
        self.after_filling: Callable[[Backward, list[torch.Tensor]], object] = lambda *_: None
        self._running: list[Pass] = []  # the outermost passes of all threads
        self._clock = clock
        self._log = log
        self._reporter = reporter
        self._hidden_check = HiddenWriteCheck(
            log.hidden, lambda stack: reporter.has_blamed(stack, *SILENT_RULES)
        )
        self._wrap_engine(origins, recorder, patches)
        _record_custom_backwards(recorder, patches)

    def running(self) -> Pass | None:
        """The outermost pass that this thread works for. A device's thread began none itself."""
        passes, thread = list(self._running), threading.get_ident()
        own = [each for each in passes if each.thread == thread]
        return (own or passes)[-1] if passes else None

    def _wrap_engine(self, origins: OriginTracker, recorder: Recorder, patches: Patches) -> None:
        autograd: Any = torch.autograd
        original = autograd._engine_run_backward

        @functools.wraps(original)
        @transparent_to_compiler
        def run_backward(outputs: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or compiling.is_tracing() or not patches.active:
                if is_dynamo_compiling() or not patches.active:
                    return original(outputs, *args, **kwargs)
                try:
                    return original(outputs, *args, **kwargs)
                except BaseException as error:
                    self._fail_while_compiling(error, outputs, args)
                    strip_tracer_frames(error)
                    raise
            if outermost := C._current_graph_task_id() == -1:
                for counter in self.counters:
                    counter()
            self.on_entry()
            was_recording = recorder.switch(False)
            origins.pause()
            this, fills = None, kwargs.get("accumulate_grad", False)
            try:
                this = self._begin(sys._getframe(), outermost, fills, outputs, args)
                result = original(outputs, *args, **kwargs)
                if this:
                    self._succeed(this, result)
                return result
            except BaseException as error:
                if this:
                    self._fail(this, error, outputs, args)
                strip_tracer_frames(error)
                raise
            finally:
                if this and outermost:
                    self._running.remove(this)
                    this.failed = None  # or the two would keep each other, and their graphs
                origins.resume()
                recorder.switch(was_recording)

        patches.replace(autograd, "_engine_run_backward", run_backward)

    @catch_internal_errors
    def _begin(
        self, frame: FrameType, outermost: bool, fills: bool, outputs: Any, args: tuple[Any, ...]
    ) -> Pass:
        retain_graph, create_graph = args[1], args[2]
        stack, outer = stacks.capture(frame), None if outermost else self.running()
        if outer and (stack == outer.backward.stack or not stacks.user_frame(frame)):
            backward = outer.backward
        else:
            backward = self._clock.begin_backward(stack, not retain_graph, fills)
        this = Pass(backward, outputs, outer)
        if outermost:
            for listener in self.before:
                listener(this.backward)
        inspected = this.backward.run_number <= _INSPECTED_RUNS
        has_hidden_writes = self._log.hidden.newest > 0
        if inspected or has_hidden_writes:
            this.nodes = graph.walk(graph.roots_of(outputs))
        if inspected:
            this.freed_before = failures.freed_nodes(this.nodes)
            if outermost and fills:
                self.before_filling(graph.leaves_of(this.nodes))
        if has_hidden_writes:
            events = EventBuilder(self._clock, this.backward)
            this.hooks = self._hidden_check.prepare(this.nodes, events, this.changed)
        this.inputs = args[3] if len(args) > 3 else ()
        for pass_listener in self.before_pass:
            pass_listener(this)
        if create_graph and this.is_own:
            this.first_node = C._autograd._get_sequence_nr()
        if outermost:
            self._running.append(this)
        return this

    @catch_internal_errors
    def _succeed(self, this: Pass, result: Any) -> None:
        backward = this.backward
        if this.first_node is not None:
            backward.created_nodes = range(this.first_node, C._autograd._get_sequence_nr())
        if this.freed_before is not None:
            if backward.frees:
                failures.mark_freed(this.nodes, backward)
            if backward.fills and not this.outer:
                self.after_filling(backward, graph.leaves_of(this.nodes))
        self._finish(this)
        for listener in self.after_pass:
            listener(this, result)

    @catch_internal_errors
    def _fail(self, this: Pass, error: BaseException, outputs: Any, args: tuple[Any, ...]) -> None:
        self._finish(this)
        for listener in self.failed_pass:
            listener(this, error)
        if type(error) is not RuntimeError or getattr(error, "_gradguard_explained", False):
            return
        this.nodes = _running_order(outputs, args)
        if this.outer and not this.is_own:
            # The user's frames, with the names and a place for a debugger, are in the outer thread.
            this.outer.failed = this.outer.failed or this
        elif this.backward.stack:
            failed = this.failed or this
            explained = self._explain(error, failed.nodes, failed.freed_before, this.backward)
            if explained and this.outer:
                vars(error)["_gradguard_explained"] = True

    @catch_internal_errors
    def _fail_while_compiling(self, error: BaseException, outputs: Any, args: Any) -> None:
        """The compiler derives the backward ahead of time, so no line of the user's asks for it."""
        if type(error) is RuntimeError and graph.FREED not in str(error):
            ahead = Backward(self._clock.now + 1, (), frees=False, fills=False)
            self._explain(error, _running_order(outputs, args), None, ahead)

    def _explain(
        self,
        error: BaseException,
        nodes: list[graph.Node],
        freed_before: list[graph.Node] | None,
        backward: Backward,
    ) -> bool:
        events = EventBuilder(self._clock, backward)
        if found := failures.diagnose(str(error), nodes, freed_before, events, self._log):
            self._reporter.report(found.hazard, found.write.occurrence if found.write else None)
        return found is not None

    def _finish(self, this: Pass) -> None:
        for hook in this.hooks:
            hook.remove()
        if this.is_own:
            this.backward.last_tick = self._clock.now
        if not this.outer:
            for listener in self.after:
                listener(this.backward)
        elif not this.is_own:
            this.outer.changed += this.changed
            return
        for changed_slot in this.changed:
            if not self._reporter.has_blamed(changed_slot.write.stack, *SILENT_RULES):
                hazard = changed_slot.hazard(EventBuilder(self._clock, this.backward))
                self._reporter.report(
                    hazard, changed_slot.write.occurrence, changed_slot.write.stack
                )


def _running_order(outputs: Any, args: tuple[Any, ...]) -> list[graph.Node]:
    return graph.running_order(graph.roots_of(outputs), args[3] if len(args) > 3 else ())


def _record_custom_backwards(recorder: Recorder, patches: Patches) -> None:
    """The `backward` of a custom Function is the user's code, and may write."""
    original: Any = BackwardCFunction.apply

    @functools.wraps(original)
    @transparent_to_compiler
    def apply(*args: Any) -> Any:
        if is_compiling() or not patches.active:
            return original(*args)
        was_recording = recorder.switch(True)
        try:
            return original(*args)
        except BaseException as error:
            strip_tracer_frames(error)
            raise
        finally:
            recorder.switch(was_recording)

    patches.replace(BackwardCFunction, "apply", apply)
