"""Runs one call on real torch, under each requires_grad pattern, and records what happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch

from .graph import Slot, leaves_behind, shares_memory, slots_behind, slots_holding
from .layouts import Layout, contiguous, laid_out
from .samples import Call, Spec
from .signatures import name_at

ResultKind = Literal["new", "view", "other-view", "plain", "python"]


class Place(NamedTuple):
    """A tensor's argument, and its position if that is a list. A tuple counts as one tensor."""

    name: str
    position: int = 0


class Subject(NamedTuple):
    run: Callable[..., Any]
    arguments: tuple[str, ...]
    call: Call
    state: Mapping[str, torch.Tensor]  # a layer's parameters and buffers
    many: bool = False


@dataclass
class Trial:
    """What one forward did. A list argument counts only if each of its tensors does."""

    places: list[Place]
    floating: list[Place]
    results: list[ResultKind]
    writes: set[str]
    writes_silently: set[str]
    refusing_writes: list[bool]
    differentiable: bool = False
    saved: set[str] = field(default_factory=set)
    partly_saved: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)
    direct: set[str] = field(default_factory=set)
    apart: dict[str, set[str]] = field(default_factory=dict)


class Observation(NamedTuple):
    without_grad: Trial
    alone: dict[Place, Trial]  # by the one tensor that requires grad
    together: Trial  # all of those require grad


def observe(subject: Subject, layout: Layout = contiguous, with_use: bool = True) -> Observation:
    without_grad = _Forward(subject, (), layout).trial()
    alone = {}
    for place in without_grad.floating:
        try:
            trial = _Forward(subject, (place,), layout).trial(with_use)
        except RuntimeError as error:
            if not _refuses_gradient(error):
                raise
        else:
            if trial.differentiable:
                alone[place] = trial
    if len(alone) > 1:
        together = _Forward(subject, tuple(alone), layout).trial()
    else:
        together = next(iter(alone.values()), without_grad)
    return Observation(without_grad, alone, together)


def _refuses_gradient(error: RuntimeError) -> bool:
    refusals = ("not differentiable", "derivative for", "require grad", "requires grad")
    return any(refusal in str(error) for refusal in refusals)


class _Forward:
    """One call on fresh tensors, of which those at `requiring` require grad."""

    def __init__(self, subject: Subject, requiring: Sequence[Place], layout: Layout) -> None:
        torch.default_generator.manual_seed(0)
        self._requiring = requiring
        self._layout = layout
        self._leaves: list[torch.Tensor] = []
        self._leaf_names: dict[int, str] = {}
        self._inputs: dict[str, list[torch.Tensor]] = {}
        self._tuples: set[str] = set()
        args = [
            self._build(value, name_at(subject.arguments, position))
            for position, value in enumerate(subject.call.args)
        ]
        kwargs = {name: self._build(value, name) for name, value in subject.call.kwargs.items()}
        for name, tensor in subject.state.items():
            self._inputs[name] = [tensor.requires_grad_(Place(name) in requiring)]
            if tensor.requires_grad:
                self._leaves.append(tensor)
                self._leaf_names[id(tensor)] = name

        before = [
            (name, tensor, tensor._version, tensor.detach().clone())
            for name, tensors in self._inputs.items()
            for tensor in tensors
        ]
        returned = subject.run(*args, **kwargs)
        self._writes = {name for name, tensor, version, _ in before if tensor._version != version}
        self._changed = {name for name, tensor, _, old in before if not torch.equal(tensor, old)}

        several = isinstance(returned, tuple | list) and _tensors_in(returned) and not subject.many
        items = {f"result:{n}": item for n, item in enumerate(returned)} if several else {}
        self._results = {
            name: _tensors_in(item) for name, item in (items or {"result": returned}).items()
        }

    def trial(self, with_use: bool = False) -> Trial:
        inputs = {
            self._place(name, position): tensor
            for name, tensors in self._inputs.items()
            for position, tensor in enumerate(tensors)
        }
        trial = Trial(
            places=list(inputs),
            floating=[
                place
                for place, tensor in inputs.items()
                if tensor.is_floating_point() or tensor.is_complex()
            ],
            results=[self._kind(tensors) for tensors in self._results.values()],
            writes=self._writes,
            writes_silently=self._changed - self._writes,
            refusing_writes=[any(map(_refuses_writes, group)) for group in self._results.values()],
        )
        # Backward starts from the first result that has a graph: a layer's output, not its state.
        graphs = ([t for t in tensors if t.requires_grad] for tensors in self._results.values())
        for outputs in graphs:
            if outputs and self._leaves and not trial.differentiable:
                self._outputs = outputs
                self._seeds = [torch.rand_like(output) + 0.5 for output in outputs]
                self._record_saves(trial, with_use)
        return trial

    def _place(self, name: str, position: int) -> Place:
        return Place(name, 0 if name in self._tuples else position)

    def _build(self, value: Any, name: str) -> Any:
        if isinstance(value, list | tuple) and any(isinstance(item, Spec) for item in value):
            if isinstance(value, tuple):
                self._tuples.add(name)
            return type(value)(self._build(item, name) for item in value)
        if not isinstance(value, Spec):
            return value
        tensor = value.make()
        siblings = self._inputs.setdefault(name, [])
        if self._place(name, len(siblings)) in self._requiring:
            self._leaves.append(tensor.requires_grad_())
            self._leaf_names[id(tensor)] = name
        siblings.append(laid_out(tensor, self._layout))
        return siblings[-1]

    def _kind(self, tensors: list[torch.Tensor]) -> ResultKind:
        if not tensors:
            return "python"
        inputs = [tensor for group in self._inputs.values() for tensor in group]
        if inputs and all(shares_memory(tensor, inputs[0]) for tensor in tensors):
            return "view"
        if any(shares_memory(tensor, other) for tensor in tensors for other in inputs):
            return "other-view"
        return "new" if any(tensor.requires_grad for tensor in tensors) else "plain"

    def _record_saves(self, trial: Trial, with_use: bool) -> None:
        slots = slots_behind(self._outputs)
        unexplained = [slot for slot in slots if not slot.is_stale()]
        if len(unexplained) < len(slots):
            # The operation overwrote what it had saved, so no backward can run.
            trial.differentiable = True
            trial.saved = set(self._writes)
            return
        gradients = self._gradients(retain_graph=True)
        trial.differentiable = any(gradient is not None for gradient in gradients)
        if not trial.differentiable:
            return

        # After an in-place operation the written argument is the result, and is saved as that.
        written = {name: group for name, group in self._inputs.items() if name in self._writes}
        others = {name: group for name, group in self._inputs.items() if name not in written}
        for name in self._tuples & others.keys():
            if len(others[name]) > 1:
                others |= {f"{name}:{n}": [tensor] for n, tensor in enumerate(others.pop(name))}
        for name, tensors in {**others, **self._results, **written}.items():
            held = [slots_holding(tensor, unexplained) for tensor in tensors]
            if not any(held):
                continue
            unexplained = [slot for slot in unexplained if not any(slot in h for h in held)]
            (trial.saved if all(held) else trial.partly_saved).add(name)
            trial.apart[name] = self._apart_from([slot for group in held for slot in group])
            if all(map(_sees_new_data, tensors, held)):
                trial.direct.add(name)
            if with_use and self._gradients_depend_on(tensors, gradients):
                trial.used.add(name)
        if unexplained or (not slots and self._backward_frees()):
            trial.saved.add("internal")
        if unexplained:
            trial.apart["internal"] = self._apart_from(unexplained)

    def _apart_from(self, slots: list[Slot]) -> set[str]:
        nodes = [slot.node for slot in slots]
        reached = leaves_behind(nodes)
        apart = {name for leaf, name in self._leaf_names.items() if leaf not in reached}
        is_last = any(output.grad_fn in nodes for output in self._outputs)
        return apart if is_last else apart | {"result"}

    def _gradients(self, retain_graph: bool) -> Sequence[torch.Tensor | None]:
        return torch.autograd.grad(
            self._outputs, self._leaves, self._seeds, retain_graph=retain_graph, allow_unused=True
        )

    def _gradients_depend_on(
        self, tensors: list[torch.Tensor], gradients: Sequence[torch.Tensor | None]
    ) -> bool:
        for shift in (3.0, -7.0, 7.0):  # on either side of every activation's kinks
            with _scrambled(tensors, shift):
                changed = self._gradients(retain_graph=True)
            for old, new in zip(gradients, changed, strict=True):
                if old is None or new is None:
                    continue
                noise = 1e-3 * float(old.abs().nan_to_num(posinf=0).max())
                if not torch.allclose(old, new, rtol=0, atol=noise, equal_nan=True):
                    return True
        return False

    def _backward_frees(self) -> bool:
        """Some nodes show no slots and still cannot run twice, such as a write to a view."""
        self._gradients(retain_graph=False)
        try:
            self._gradients(retain_graph=False)
        except RuntimeError:
            return True
        return False


def _tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _refuses_writes(tensor: torch.Tensor) -> bool:
    autograd: Any = torch._C._autograd
    several = autograd.CreationMeta.MULTI_OUTPUT_NODE
    return tensor._is_view() and autograd._get_creation_meta(tensor) == several


def _sees_new_data(tensor: torch.Tensor, slots: list[Slot]) -> bool:
    original = tensor.data
    tensor.data = original.clone()
    seen = any(shares_memory(slot.tensor(), tensor) for slot in slots)
    tensor.data = original
    return seen


@contextmanager
def _scrambled(tensors: list[torch.Tensor], shift: float) -> Iterator[None]:
    """Gives the tensors other values for a while, behind autograd's back."""
    originals = [tensor.data.clone() for tensor in tensors]
    for tensor in tensors:
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.data.copy_((torch.rand_like(tensor) - 0.5) * 8 + shift)
        else:
            tensor.data.zero_()  # stays a valid index
    yield
    for tensor, original in zip(tensors, originals, strict=True):
        tensor.data.copy_(original)
