"""Follows values from the cut that took them out of the graph, and splits a loss into its terms."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils.checkpoint import CheckpointFunction

from gradguard.hazards import CutKind
from gradguard.tracer import graph, stacks
from gradguard.tracer.errors import catch_internal_errors
from gradguard.tracer.flow import source
from gradguard.tracer.flow.leaves import Leaves
from gradguard.tracer.flow.operators import WRITING
from gradguard.tracer.origins import origin_of
from gradguard.tracer.patches import Patches
from gradguard.tracer.tensors import PLAIN, C

_TERMS = "gradguard_terms"
_MOST_CUTS = 8  # behind one value
_MOST_TERMS = 64
_MOST_ESCAPES = 32
_SUMS = frozenset({"add", "sub", "rsub", "stack", "cat"})
_SCALINGS = frozenset({"mul", "div", "neg", "sum", "mean", "clone", "_to_copy"})
_GATHERS = ("allgather", "_allgather_base", "all_gather_single")
_ON_THE_WAY = (stacks.PACKAGE, os.path.dirname(torch.__file__) + os.sep)
_DEFAULT_DEVICE = os.path.join(_ON_THE_WAY[1], "utils", "_device.py")  # it passes calls on
_VERSIONS = C.DispatchKey.ADInplaceOrView


class Cut:
    __slots__ = ("is_foreign", "kind", "operation", "site", "stack", "steps", "terms")

    def __init__(self, kind: CutKind, stack: stacks.Stack, is_foreign: bool, steps: int) -> None:
        self.kind = kind
        self.stack = stack
        self.site = kind, id(stack[0]), stack[1]
        self.is_foreign = is_foreign  # a library other than torch does it
        self.steps = steps  # of all optimizers, before it
        self.operation = stack  # under a switch of the grad mode: the first that it hid
        self.terms: set[int] = set()  # the numbers of those whose value it took


Marks = Mapping[Cut, int]  # the cuts that a value came through, each with the leaves behind it
_NONE: Marks = {}


class Term(NamedTuple):
    reach: int
    marks: Marks
    number: int | None = None  # that of its node


class _Switch(NamedTuple):
    stack: stacks.Stack
    is_foreign: bool


class _Modes(threading.local):
    def __init__(self) -> None:
        self.no_grad: deque[_Switch] = deque(maxlen=8)
        self.inference: _Switch | None = None
        self.checkpoint: _Switch | None = None  # a reentrant one, with no input that requires grad


class CutTracker:
    """Listens to the operators, from when `patches` begin until they are undone."""

    def __init__(
        self,
        leaves: Leaves,
        patches: Patches,
        goes_on: Callable[[], bool],
        on_write: Callable[[Tensor], object],
    ) -> None:
        self.steps = 0
        self.refused: tuple[int, Marks] | None = None  # an error's id, and its inference tensor's
        self._leaves = leaves
        self._goes_on = goes_on
        self._on_write = on_write
        self._modes = _Modes()
        self._cuts: dict[object, Cut] = {}
        # By a tensor's address, which the weak reference keeps from being used again.
        self._marks: dict[int, tuple[Any, Marks]] = {}
        self._sweep_at = 1024
        # By site: values that left for Python or NumPy since the last step.
        self._escapes: dict[object, tuple[stacks.Stack, Marks]] = {}
        self._numbers: dict[object, float] = {}  # by site: the last one added to a loss
        patches.observe(torch.set_grad_enabled, "__init__", after=self._switched)
        patches.observe(torch.inference_mode, "__enter__", before=self._inferring)
        patches.observe(CheckpointFunction, "apply", self._checkpointing, self._checkpointed)
        for name in ("tolist", "numpy"):
            patches.observe(Tensor, name, before=self._converted)
        group = getattr(torch.distributed, "ProcessGroup", None)
        for name in _GATHERS:
            if hasattr(group, name):
                patches.observe(group, name, before=self._gathering)

    def marks(self, tensor: Tensor) -> Marks:
        entry = self._marks.get(tensor._cdata)
        return entry[1] if entry else _NONE

    def terms(self, tensor: Tensor) -> tuple[Term, ...]:
        whole, reach = tensor if tensor._base is None else tensor._base, self._leaves.reach(tensor)
        if not reach or whole.grad_fn is None or whole.numel() != tensor.numel():
            return (Term(reach, self.marks(tensor)),)
        return self._terms_at(whole.grad_fn) or (
            Term(reach, self.marks(tensor), whole.grad_fn._sequence_nr()),
        )

    def stepped(self) -> None:
        self.steps += 1
        self._cuts.clear()
        self._escapes.clear()

    def cut_by_data(self, tensor: Tensor, data: Tensor) -> None:
        if type(tensor) in PLAIN and _is_recording():
            self._mark(data, self._with_cut("detach", [tensor], self.marks(tensor)))

    def cut_by_gradient(self, outputs: list[Tensor], gradients: Iterable[Any]) -> None:
        marks = self._with_cut("gradient", outputs, _NONE, takes_value=False)
        for gradient in gradients:
            self._mark(gradient, marks)

    def before(self, operation: str, args: tuple[Any, ...]) -> Callable[[Any], object] | None:
        if not self._goes_on() or C._functorch.peek_interpreter_stack() is not None:
            return None
        tensors = _tensors_in(args)
        marks = _joined([self.marks(each) for each in tensors]) if self._marks else _NONE
        if operation == "_local_scalar_dense":
            self._escape(tensors, marks)
            return None
        if torch.is_inference_mode_enabled():
            marks = self._switched_off("inference", self._modes.inference, tensors, marks)
            return partial(self._mark_all, marks)
        if operation == "lift_fresh":  # the end of `torch.tensor(...)` and its kin
            return partial(self._mark_all, self._escaped_into_caller())
        if C._dispatch_tls_is_dispatch_key_excluded(_VERSIONS):
            return None  # another kernel's scratch work
        if operation in WRITING and issubclass(type(args[0]), Parameter):
            self._on_write(args[0])
            return None
        attached = [each for each in tensors if each.requires_grad]
        if attached and torch.is_grad_enabled():
            terms = self._terms_of(operation.rstrip("_"), args, tensors, attached)
            return partial(self._recorded, operation, attached, marks, terms)
        if attached and C._is_fwd_grad_enabled():
            switch = self._modes.no_grad[-1] if self._modes.no_grad else None
            marks = self._switched_off("no-grad", switch, attached, marks)
        elif attached and self._modes.checkpoint:  # else a custom Function, which has a backward
            marks = self._switched_off("checkpoint", self._modes.checkpoint, attached, marks)
        return partial(self._mark_all, marks, is_write=operation in WRITING) if marks else None

    @catch_internal_errors
    def failed(self, error: BaseException, args: tuple[Any, ...]) -> None:
        with C.DisableTorchFunction():
            if found := [each for each in _tensors_in(args) if each.is_inference()]:
                self.refused = id(error), _joined([self.marks(each) for each in found])

    def _recorded(
        self, operation: str, attached: list[Tensor], marks: Marks, terms: list[Term], result: Any
    ) -> None:
        for output in _tensors_in((result,)):
            if not output.requires_grad:
                kind: CutKind = "detach" if operation == "detach" else "discrete"
                self._mark(output, self._with_cut(kind, attached, marks))
                continue
            self._mark(output, marks, operation in WRITING)
            if terms and output._base is None and output.grad_fn is not None:
                self._leaves.reach(output)  # which makes it safe to touch the node of a deep graph
                node: Any = output.grad_fn
                node.metadata[_TERMS, self._leaves.token] = tuple(terms)

    def _terms_of(
        self, operation: str, args: tuple[Any, ...], tensors: list[Tensor], attached: list[Tensor]
    ) -> list[Term]:
        """Only single numbers make terms: `(y - target.detach()).mean()` is one."""
        if operation in _SUMS and all(each.numel() == 1 for each in tensors):
            terms = [term for each in tensors for term in self.terms(each)]
            if type(args[-1]) is float and (marks := self._added_number(attached[0], args[-1])):
                terms.append(Term(0, marks))
            return terms if len(terms) <= _MOST_TERMS else []
        is_linear = len(attached) == 1 and (operation != "div" or attached[0] is args[0])
        if operation in _SCALINGS and is_linear:
            value = attached[0]
            if all(each.numel() == 1 for each in tensors):
                return list(self.terms(value))
            if value._base is None and value.grad_fn is not None:  # perhaps a stack of terms
                return list(self._terms_at(value.grad_fn))
        return []

    def _terms_at(self, node: Any) -> tuple[Term, ...]:
        terms: tuple[Term, ...] = node.metadata.get((_TERMS, self._leaves.token), ())
        return terms

    def _added_number(self, tensor: Tensor, number: float) -> Marks:
        """One that is the same each time is a constant of the formula."""
        site = stacks.identity(stacks.here())
        last, self._numbers[site] = self._numbers.get(site, number), number
        return self._escaped_into_caller(self._makers(tensor)) if number != last else _NONE

    def _makers(self, tensor: Tensor) -> list[stacks.Stack]:
        """Of a tensor and, if it is a sum, of its terms."""
        root = (tensor if tensor._base is None else tensor._base).grad_fn
        nodes = [] if root is None else [root]
        for node in nodes:
            if len(nodes) < _MOST_TERMS and self._terms_at(node):
                nodes += graph.children(node)
        return [origin.stack for node in nodes if (origin := origin_of(node))]

    def _switched_off(
        self, kind: CutKind, switch: _Switch | None, tensors: list[Tensor], marks: Marks
    ) -> Marks:
        is_marked = kind == "inference" and any(cut.kind == kind for cut in marks)
        if is_marked and not any(each.requires_grad for each in tensors):
            return marks
        if switch is None or switch.is_foreign:
            return self._with_cut(kind, tensors, marks, foreign=switch is not None)
        return self._with_cut(kind, tensors, marks, switch.stack)

    def _with_cut(
        self,
        kind: CutKind,
        tensors: list[Tensor],
        marks: Marks,
        stack: stacks.Stack = (),
        foreign: bool = False,
        takes_value: bool = True,
    ) -> Marks:
        behind = 0
        for tensor in tensors:
            behind |= self._leaves.reach(tensor)
        if not (behind or kind == "inference"):
            return marks
        here = _here()
        foreign = foreign or (not stack and here.is_foreign)
        if not (stack := stack or here.stack):
            return marks
        key = kind, foreign, stacks.identity(stack)
        if (cut := self._cuts.get(key)) is None:
            cut = self._cuts[key] = Cut(kind, stack, foreign, self.steps)
            cut.operation = here.stack
        for tensor in tensors if takes_value else ():
            if tensor.requires_grad and tensor.numel() == 1:
                cut.terms.update(t.number for t in self.terms(tensor) if t.number is not None)
        return _joined([marks, {cut: behind}])

    def _mark_all(self, marks: Marks, result: Any, is_write: bool = False) -> None:
        for output in _tensors_in((result,)):
            self._mark(output, marks, is_write)

    def _mark(self, tensor: Any, marks: Marks, is_write: bool = False) -> None:
        if not marks or type(tensor) is not Tensor:
            return
        self._marks[tensor._cdata] = C._WeakTensorRef(tensor), marks
        if is_write and (base := tensor._base) is not None:
            self._mark(base, _joined([self.marks(base), marks]))
        if len(self._marks) > self._sweep_at:
            for key, (reference, _) in list(self._marks.items()):
                if reference.expired():
                    self._marks.pop(key, None)
            self._sweep_at = 2 * len(self._marks) + 1024

    def _escape(self, tensors: list[Tensor], marks: Marks) -> None:
        if C._is_fwd_grad_enabled() and (marks := self._with_cut("number", tensors, marks)):
            site = stacks.identity(stack := stacks.here())
            _, earlier = self._escapes.pop(site, ((), _NONE))
            self._escapes[site] = stack, _joined([earlier, marks])
            if len(self._escapes) > _MOST_ESCAPES:
                del self._escapes[next(iter(self._escapes))]

    def _escaped_into_caller(self, addends: Sequence[stacks.Stack] = ()) -> Marks:
        """No operator shows the way of a Python number, so the source has to."""
        if not self._escapes or (caller := _caller((stacks.PACKAGE, _DEFAULT_DEVICE))) is None:
            return _NONE
        if not stacks.is_users[caller.f_code.co_filename]:
            return _NONE
        use = stacks.capture(caller)
        escapes = list(self._escapes.values())
        return _joined([marks for at, marks in escapes if source.derives_from(use, at, addends)])

    @catch_internal_errors
    def _converted(self, tensor: Tensor, *_: object, **__: object) -> None:
        if type(tensor) in PLAIN:
            with C.DisableTorchFunction():
                self._escape([tensor], self.marks(tensor))

    @catch_internal_errors
    def _gathering(self, _: object, outputs: Any = (), inputs: Any = (), *__: object) -> None:
        if _is_recording():
            with C.DisableTorchFunction():
                given = _tensors_in((inputs,))
                marks = self._with_cut("gather", given, _joined(list(map(self.marks, given))))
                for part in outputs if isinstance(outputs, list) else [outputs]:
                    self._mark_all(marks, part, is_write=True)

    def _switched(self, _: object, switch: Any, *__: object, **___: object) -> None:
        switches, is_on = self._modes.no_grad, torch.is_grad_enabled()
        if switch.prev and not is_on:
            switches.append(_here())
        elif is_on and not switch.prev and switches:
            switches.pop()

    def _inferring(self, _: object) -> None:
        if not torch.is_inference_mode_enabled():
            self._modes.inference = _here()

    def _checkpointing(self, *args: Any) -> None:
        with C.DisableTorchFunction():
            is_fed = any(isinstance(each, Tensor) and each.requires_grad for each in args)
        # Even a library's checkpoint is not there to stop a gradient.
        dead = torch.is_grad_enabled() and not is_fed
        self._modes.checkpoint = _Switch(stacks.here(), False) if dead else None

    def _checkpointed(self, *_: object) -> None:
        self._modes.checkpoint = None


def _is_recording() -> bool:
    """Not inside a custom Function, whose own backward bridges whatever it cuts."""
    return bool(C._is_fwd_grad_enabled()) and C._functorch.peek_interpreter_stack() is None


def _caller(skipped: tuple[str, ...]) -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(skipped):
        frame = frame.f_back
    return frame


def _here() -> _Switch:
    frame = _caller(_ON_THE_WAY)
    return _Switch(stacks.capture(frame), not (frame and stacks.is_users[frame.f_code.co_filename]))


def _tensors_in(args: tuple[Any, ...]) -> list[Tensor]:
    found = []
    for value in args:
        if type(value) in PLAIN:
            found.append(value)
        elif type(value) in (list, tuple):
            found += [each for each in value if type(each) in PLAIN]
    return found


def _joined(several: list[Marks]) -> Marks:
    found: Marks = _NONE
    for marks in several:
        if not found:
            found = marks
        elif marks and marks is not found:
            both = {**found, **{cut: mask | found.get(cut, 0) for cut, mask in marks.items()}}
            if len(both) > _MOST_CUTS:  # the value of an earlier round matters least
                kept = sorted(both, key=lambda cut: cut.steps)[-_MOST_CUTS:]
                both = {cut: both[cut] for cut in kept}
            found = both
    return found
