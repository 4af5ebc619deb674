"""Watches every operator and gradient, but only in the first rounds of each training loop."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Module, Parameter
from torch.nn.modules import module as modules
from torch.optim.optimizer import Optimizer

from gradguard.gradient_map import GradientMap
from gradguard.gradients.discards import DiscardFinder
from gradguard.gradients.records import LedgerEntry
from gradguard.hazards import Hazard
from gradguard.tracer import graph, names, places, stacks
from gradguard.tracer.clock import Clock
from gradguard.tracer.errors import catch_internal_errors, only_quotes_another, print_once
from gradguard.tracer.flow import refusals, source
from gradguard.tracer.flow.accesses import watch_accesses
from gradguard.tracer.flow.cuts import CutTracker, Marks, Term
from gradguard.tracer.flow.facts import Facts, Round, SeenBackward, SeenOptimizer
from gradguard.tracer.flow.leaves import Leaves
from gradguard.tracer.flow.mapping import MapBuilder
from gradguard.tracer.flow.operators import Operators
from gradguard.tracer.flow.severed import SeveredGraphs
from gradguard.tracer.flow.untrained import UntrainedParameters
from gradguard.tracer.patches import Patches
from gradguard.tracer.recorders import Recorder
from gradguard.tracer.reporter import Reporter
from gradguard.tracer.tensors import PLAIN, C
from gradguard.tracer.watchers.backward import Pass

# The survey lasts so long after anything new: a backward's line, an optimizer, a replaced layer.
_ROUNDS = 8
_BACKWARDS = 256
_OPERATORS = 100_000  # it goes on after these, without following cuts
# So many in a row are no forward pass but a generation or an evaluation, whose rest is passed over.
_OPERATORS_WITHOUT_GRAD = 30_000
_MOST_RESTARTS = 64
_MOST_OPERATORS = 1_000_000
_COMPILED = (
    "with torch.compile, the run does not check whether each gradient arrives, "
    "nor a clip inside compiled code"
)
_TOO_MANY_LOOPS = (
    "after so many different loops, the run no longer checks whether each gradient arrives"
)
_THREADS = "with several threads that train, the run does not check whether each gradient arrives"


class Survey:
    """The watchers of backwards and steps pause the recorder through this, so it pauses too."""

    def __init__(
        self,
        clock: Clock,
        recorder: Recorder,
        reporter: Reporter,
        patches: Patches,
        on_map: Callable[[GradientMap], object] | None,
    ) -> None:
        self.name, self.stop = recorder.name, recorder.stop
        self._recorder = recorder
        self._reporter = reporter
        self._facts = facts = Facts(Leaves(clock, patches))
        self._severed = SeveredGraphs(facts, reporter.report)
        self._untrained = UntrainedParameters(facts, reporter.report)
        self._discards = DiscardFinder()
        self._map = MapBuilder(facts) if on_map else None
        self._on_map = on_map
        self._operators = Operators(patches)
        self._active: Patches | None = None  # those that last only while the survey runs
        self._cuts: CutTracker | None = None
        self._rounds_left = self._backwards_left = self._operators_left = 0
        self._restarts = self._operators_seen = 0
        self._without_grad = 0  # operators in a row
        self._is_hooked = False  # a tensor has got a hook since the last backward
        self._given_up = ""  # why
        self._thread: threading.Thread | None = None  # of the latest backward
        self._running: SeenBackward | None = None
        self._refusal: tuple[object, Hazard] | None = None  # with what tells torch's error
        patches.observe(Optimizer, "add_param_group", self._adding_group, self._group_added)
        patches.observe(torch, "compile", before=lambda *_, **__: self._give_up(_COMPILED))
        patches.on_undo(modules.register_module_parameter_registration_hook(self._replacing).remove)
        patches.on_undo(modules.register_module_module_registration_hook(self._replacing).remove)

    def start(self, patches: Patches) -> None:
        patches.on_undo(self._end)
        self._restart()

    def switch(self, on: bool) -> bool:
        if self._active:
            self._operators.switch(on and self._operators_left > 0)
        return self._recorder.switch(on)

    @catch_internal_errors
    def settle(self) -> None:
        """Judges the last round, which no further backward will end."""
        self._end_round()
        if self._map and self._on_map:
            self._on_map(self._map.build())

    @catch_internal_errors
    def renew(self) -> None:
        """For the next test or cell, which is a program of its own."""
        self._restarts = self._operators_seen = 0
        self._restart()

    def before_pass(self, this: Pass) -> None:
        if self._active or this.backward.run_number == 1:
            self._before_pass(this)

    def after_pass(self, this: Pass, result: Any) -> None:
        if self._active and not this.outer:
            self._after_pass(this, result)

    @catch_internal_errors
    def _before_pass(self, this: Pass) -> None:
        backward = this.backward
        if not backward.fills or C._functorch.peek_interpreter_stack() is not None:
            return
        if this.outer:
            if self._running:
                self._running.nested |= self._facts.leaves.mask(_leaves_filled(this))
            return
        if backward.run_number == 1:
            self._restart()
        if self._active and self._is_alone():
            with C.DisableTorchFunction():
                self._begin_backward(this)
        if self._given_up:
            print_once(self._given_up)
        elif self._restarts > _MOST_RESTARTS and not self._active:
            print_once(_TOO_MANY_LOOPS)

    @catch_internal_errors
    def _after_pass(self, this: Pass, result: Any) -> None:
        if C._functorch.peek_interpreter_stack() is not None:
            return
        facts, (seen, self._running) = self._facts, (self._running, None)
        with C.DisableTorchFunction():
            if seen:
                seen.fills |= seen.nested
                facts.round.fills |= seen.fills
                facts.filled |= seen.fills
                facts.fills_by_site[seen.site] = facts.fills_by_site.get(seen.site, 0) | seen.fills
                if self._map:
                    self._map.after_backward(seen)
            elif self._cuts and this.first_node is None and not this.backward.fills:
                self._cuts.cut_by_gradient(_plain(this.outputs), result or ())

    @catch_internal_errors
    def failed_pass(self, this: Pass, error: BaseException) -> None:
        self._running = None
        if type(error) is RuntimeError and (stack := this.backward.stack):
            self._update_optimizers()
            tensors = _plain(this.outputs), _plain(this.inputs)
            with C.DisableTorchFunction():
                hazard = refusals.of_backward(str(error), stack, *tensors, self._facts, self._cuts)
            self._refusal = ((id(error), str(error)), hazard) if hazard else None

    def explain(self, error: BaseException) -> tuple[Hazard, FrameType] | None:
        """Only an error that ends something counts: programs also catch these on purpose."""
        traceback = error.__traceback__
        if type(error) not in (RuntimeError, ValueError) or traceback is None:
            return None
        stack, frames = stacks.of_traceback(traceback), stacks.frames_of_traceback(traceback)
        frame = next((each for each in frames if stacks.is_users[each.f_code.co_filename]), None)
        if not (stack and frame) or only_quotes_another(error):
            return None
        if self._refusal and self._refusal[0] == (id(error), str(error)):
            hazard, self._refusal = self._refusal[1], None
            return hazard, frame
        found = refusals.of_error(error, stack, frames, self._facts, self._cuts)
        return (found, frame) if found else None

    def before_step(self, optimizer: Optimizer, stack: stacks.Stack) -> None:
        seen = self._seen(optimizer)
        seen.step = stack or seen.step
        if self._active and stack:
            self._step(optimizer, seen)
            if not self._facts.round.backwards:  # as for the replays of a CUDA graph
                self._backwards_left -= 1
                if self._backwards_left < 0:
                    self._end()

    def gradients_measured(self) -> None:
        self._discards.read(-1)

    def _begin_backward(self, this: Pass) -> None:
        facts, backward = self._facts, this.backward
        touched = facts.round.touched
        if facts.round.steps:
            self._end_round()
        self._backwards_left -= 1
        if min(self._rounds_left, self._backwards_left) < 0 or facts.leaves.is_full:
            self._end()
            self.settle()
            return
        self._listen_again()  # torch also switches the grad mode in ways that are not seen
        if not backward.stack:
            return
        self._update_optimizers()
        if self._map:
            self._map.before_backward()
        leaves = _leaves_filled(this)
        terms, marks = self._current_terms(_plain(this.outputs))
        seen = SeenBackward(backward.stack, backward.site, facts.leaves.mask(leaves), terms, marks)
        self._running = seen
        facts.round.backwards.append(seen)
        facts.round.fills |= seen.fills
        hooked = facts.leaves.mask(each for each in leaves if _has_hooks(each))
        facts.read |= hooked
        # A hook gets the gradients, and may be all that the backward is for.
        is_hooked, self._is_hooked = self._is_hooked or bool(hooked), False
        if not (is_hooked or any("BackwardHook" in type(node).__name__ for node in this.nodes)):
            entry = LedgerEntry(backward.stack, backward.site)
            self._discards.backward(entry, seen.fills & facts.held, seen.fills & ~facts.held)
        self._untrained.examine(seen, leaves, backward.tick, touched)

    def _current_terms(self, outputs: list[Tensor]) -> tuple[list[Term], Marks]:
        """A value from before a parameter's last step is an old one, and is meant to be fixed."""
        if (cuts := self._cuts) is None:
            return [], {}
        optimizers = list(self._facts.optimizers.values())

        def current(marks: Marks) -> Marks:
            found = dict(marks)
            for cut in marks:
                for optimizer in optimizers:
                    found[cut] &= ~optimizer.held if optimizer.step_number > cut.steps else -1
            return {cut: behind for cut, behind in found.items() if behind}

        terms = [term for each in outputs for term in cuts.terms(each)]
        marks = {cut: behind for each in outputs for cut, behind in cuts.marks(each).items()}
        terms = [term._replace(marks=current(term.marks)) for term in terms]
        return terms, {**current(marks), **{c: m for t in terms for c, m in t.marks.items()}}

    def _step(self, optimizer: Optimizer, seen: SeenOptimizer) -> None:
        facts, leaves = self._facts, self._facts.leaves
        self._update(seen)
        seen.idle = filled = 0
        with C.DisableTorchFunction():
            for group in optimizer.param_groups:
                can_learn = type(rate := group.get("lr")) not in (int, float) or rate != 0
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        filled |= leaves.bit(parameter)
                    elif can_learn and parameter.requires_grad:
                        seen.idle |= leaves.bit(parameter)
            if self._map:
                self._map.before_step(optimizer)
        facts.filled |= filled
        if self._cuts:
            self._cuts.stepped()
            seen.step_number = self._cuts.steps
        if seen not in facts.round.steps:
            facts.round.steps.append(seen)
        for silent in self._discards.step(LedgerEntry(seen.step, None), seen, filled):
            entries = {"blame": silent.blame, **silent.other_entries()}
            events: Any = {role: places.event(each.event) for role, each in entries.items()}  # type: ignore[arg-type]
            self._reporter.report(Hazard(silent.rule, observed=True, **events))

    def _end_round(self) -> None:
        facts = self._facts
        if facts.round.backwards and facts.round.steps:
            self._severed.judge_round()
            self._untrained.judge_round()
            self._rounds_left -= 1
        facts.round = Round()

    def _restart(self) -> None:
        self._restarts += 1
        if self._given_up or self._restarts > _MOST_RESTARTS or C._current_graph_task_id() != -1:
            return
        self._rounds_left, self._backwards_left = _ROUNDS, _BACKWARDS
        self._operators_left = min(_OPERATORS, _MOST_OPERATORS - self._operators_seen)
        if self._active is None:
            self._active = patches = Patches()
            self._discards, self._facts.round = DiscardFinder(), Round()
            for optimizer in list(self._facts.optimizers.values()):
                optimizer.step_number = 0
            self._cuts = CutTracker(self._facts.leaves, patches, self._count_operator, self._touch)
            watch_accesses(self._gradient_used, self._data_used, patches)
            patches.observe(Tensor, "register_hook", before=self._hooking)
            for owner in (Optimizer, Module):
                patches.observe(owner, "zero_grad", before=self._clearing)
            patches.observe(torch.set_grad_enabled, "__init__", after=self._listen_again)
            patches.observe(torch.inference_mode, "__exit__", after=self._listen_again)
        self._without_grad = 0
        self._operators.listen(self._cuts if self._operators_left > 0 else None)

    def _end(self) -> None:
        patches, self._active, self._cuts = self._active, None, None
        self._operators.listen(None)
        if patches:
            patches.undo()

    def _give_up(self, reason: str) -> None:
        self._given_up = reason
        self._end()
        if self._map:
            self._map.gaps.add(reason)

    def _is_alone(self) -> bool:
        other, self._thread = self._thread, threading.current_thread()
        if other not in (None, self._thread) and other and other.is_alive():
            self._give_up(_THREADS)
        return not self._given_up

    def _count_operator(self) -> bool:
        self._operators_left -= 1
        self._operators_seen += 1
        self._without_grad = 0 if torch.is_grad_enabled() else self._without_grad + 1
        is_generating = self._without_grad >= _OPERATORS_WITHOUT_GRAD
        if is_compiling():  # it was set up before the session, or this is an export
            self._give_up(_COMPILED)
        elif is_generating or self._operators_left < 0 or self._facts.leaves.is_full:
            self._operators.listen(None)
        return self._active is not None and self._operators_left >= 0

    def _listen_again(self, *_: object, **__: object) -> None:
        """After a stretch that was passed over. Its operators do not count against this loop."""
        if self._without_grad >= _OPERATORS_WITHOUT_GRAD and torch.is_grad_enabled():
            left, self._without_grad = self._operators_left + self._without_grad, 0
            self._operators_left = min(left, _MOST_OPERATORS - self._operators_seen)
            self._operators.listen(self._cuts if self._operators_left > 0 else None)

    def _hooking(self, *_: object, **__: object) -> None:
        self._is_hooked = True

    def _touch(self, parameter: Tensor) -> None:
        self._facts.round.touched |= self._facts.leaves.bit(parameter)

    @catch_internal_errors
    def _gradient_used(self, tensor: Tensor) -> None:
        if tensor._base is not None or not tensor.is_leaf:
            self._discards.read(-1)  # it may be on the way of any backward
        elif bit := self._facts.leaves.known_bit(tensor):
            self._facts.read |= bit
            self._discards.read(bit)

    @catch_internal_errors
    def _data_used(self, tensor: Tensor, data: Tensor | None) -> None:
        if issubclass(type(tensor), torch.nn.Parameter):
            self._touch(tensor)
        if data is not None and self._cuts and self._operators_left > 0:
            self._cuts.cut_by_data(tensor, data)

    @catch_internal_errors
    def _clearing(self, owner: Optimizer | Module, *_: object, **__: object) -> None:
        facts = self._facts
        if isinstance(owner, Module):
            mask = facts.leaves.mask(Module.parameters(owner))
        else:
            mask = self._update(self._seen(owner))
        for optimizer in list(facts.optimizers.values()):
            optimizer.clears_unapplied += bool(optimizer.held & mask & facts.round.fills)
        if stack := stacks.here():
            self._discards.clear(LedgerEntry(stack, stacks.identity(stack)), mask)

    @catch_internal_errors
    def _adding_group(self, optimizer: Optimizer, param_group: Any) -> None:
        seen = self._seen(optimizer)
        if not optimizer.param_groups:
            seen.made = stacks.here()
            seen.spare = self._groups_in_variables()
            self._restart()
        if isinstance(param_group, dict) and isinstance(param_group.get("params"), Iterator):
            seen.spent_groups.append(len(optimizer.param_groups))

    @catch_internal_errors
    def _group_added(self, _: object, optimizer: Optimizer, *__: object, **___: object) -> None:
        if not self._facts.leaves.is_full:
            self._update(self._seen(optimizer))

    def _groups_in_variables(self) -> int:
        """The leaves of all parameter groups in the variables of the optimizer's maker."""
        frame, mask = stacks.user_frame(sys._getframe()), 0
        if frame is None or not self._active:
            return 0
        lists = {}
        for name, value in names.variables_of(frame).items():
            if type(value) is dict and type(group := value.get("params")) in (list, tuple):
                mask |= self._facts.leaves.mask(_plain(group))
            elif type(value) is list and value and type(value[0]) is Parameter:
                lists[name] = value
        forgotten = source.forgotten_groups(frame.f_code) if lists else ()
        for name, value in lists.items():
            if name in forgotten:
                mask |= self._facts.leaves.mask(_plain(value))
        return mask

    @catch_internal_errors
    def _note_replacement(self, module: Module, name: str, new: Any) -> None:
        tables = vars(module).get("_parameters", {}), vars(module).get("_modules", {})
        old = next((table[name] for table in tables if name in table), None)
        if old is None or new is None or old is new or self._restarts > _MOST_RESTARTS:
            return
        leaves = self._facts.leaves
        before, after = (
            leaves.mask(Module.parameters(each) if isinstance(each, Module) else [each])
            for each in (old, new)
        )
        lost = before & ~after & self._facts.held
        caller = next(f for f in stacks.frames(sys._getframe()) if not _is_on_the_way(f))
        # Libraries that shard swap parameters all the time.
        if lost and after & ~before and stacks.is_users[caller.f_code.co_filename]:
            self._untrained.replaced(stacks.here(), after & ~before, lost)
            self._restart()

    def _replacing(self, module: Module, name: str, new: Any) -> None:
        if not is_compiling() and self._facts.held and not self._given_up:
            self._note_replacement(module, name, new)

    def _seen(self, optimizer: Optimizer) -> SeenOptimizer:
        key, optimizers = id(optimizer), self._facts.optimizers
        if (seen := optimizers.get(key)) is None:
            reference = weakref.ref(optimizer, lambda _: optimizers.pop(key, None))
            seen = optimizers[key] = SeenOptimizer(reference)
        return seen

    def _update_optimizers(self) -> None:
        for seen in list(self._facts.optimizers.values()):
            self._update(seen)

    def _update(self, seen: SeenOptimizer) -> int:
        mask, groups = self._facts.leaves.mask, [g["params"] for g in seen.parameter_groups()]
        with C.DisableTorchFunction():
            seen.groups = [mask(each for each in group if each.requires_grad) for group in groups]
        seen.held = mask(each for group in groups for each in group)
        self._facts.held |= seen.held
        return seen.held


def _plain(values: Any) -> list[Tensor]:
    return [each for each in values if type(each) in PLAIN]


def _leaves_filled(this: Pass) -> list[Tensor]:
    this.nodes = this.nodes or graph.walk(graph.roots_of(this.outputs))
    leaves = graph.leaves_of(this.nodes)
    leaves += [each for each in _plain(this.outputs) if each.requires_grad and each.is_leaf]
    wanted = set(map(id, this.inputs))
    return [each for each in leaves if id(each) in wanted] if wanted else leaves


def _has_hooks(leaf: Tensor) -> bool:
    return bool(leaf._backward_hooks or getattr(leaf, "_post_accumulate_grad_hooks", None))


def _is_on_the_way(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__", "")
    return bool(name.startswith(("gradguard.", "torch.nn.modules.")))
