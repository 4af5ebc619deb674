"""Builds the gradient map from what the survey has seen."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from math import isfinite
from operator import or_

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import UninitializedParameter
from torch.optim.optimizer import Optimizer

from gradguard.gradient_map import GradientMap, Group, Loss, MapCut, MapOptimizer, Place, grouped
from gradguard.tracer import names, places, stacks
from gradguard.tracer.flow.cuts import Cut
from gradguard.tracer.flow.facts import Facts, SeenBackward, SeenOptimizer
from gradguard.tracer.flow.severed import place_of
from gradguard.tracer.tensors import has_values, is_capturing, local_part, unobserved

_UNNAMED = "(no name)"
_BY_HAND = "what the program's own updates of parameters do"


@dataclass
class _Parameter:
    name: str
    values: int
    is_frozen: bool
    made: Place | None
    norm: float | None = None
    sizes: set[float] = field(default_factory=set)  # the norms of its values, while it is unreached
    losses: set[Place] = field(default_factory=set)  # whose gradients its `.grad` holds now


class MapBuilder:
    def __init__(self, facts: Facts) -> None:
        self.gaps: set[str] = set()
        self._facts = facts
        self._parameters: dict[int, _Parameter] = {}  # by bit
        self._losses: dict[Place, int] = {}  # with the leaves that each fills
        self._cuts: dict[tuple[object, Place], tuple[Cut, int]] = {}
        self._optimizers: dict[SeenOptimizer, str] = {}
        self._by_hand = 0  # the program has read their gradients, and written them
        self._refilled = 0  # by more than one backward, unlike an input
        self._cleared: set[Place] = set()  # losses whose gradients were seen to go
        self._found_by_steps: set[Place] = set()  # even as zeros
        self._applied: set[tuple[Place, SeenOptimizer | None]] = set()

    def before_backward(self) -> None:
        """A gradient can be cleared in many ways, so this looks at what is left."""
        facts = self._facts
        self._by_hand |= facts.round.touched & facts.read & facts.filled & ~facts.held
        for _, tensor in self._in_sight().values():
            known = self._parameters.get(self._facts.leaves.bit(tensor))
            if known and known.losses and not _norm(tensor):
                self._cleared |= known.losses
                known.losses.clear()

    def after_backward(self, backward: SeenBackward) -> None:
        loss = _place(backward.stack)
        self._refilled |= self._losses.get(loss, 0) & backward.fills
        self._losses[loss] = self._losses.get(loss, 0) | backward.fills
        reached = reduce(or_, self._losses.values())
        for cut, behind in backward.marks.items():
            _, earlier = self._cuts.get((cut.site, loss), (cut, 0))
            self._cuts[cut.site, loss] = cut, earlier | behind
        for name, tensor in self._in_sight().values():
            bit = self._facts.leaves.bit(tensor)
            if (known := self._parameters.get(bit)) is None:
                creation = self._facts.leaves.creation(tensor)
                made = _place(creation.stack) if creation and creation.stack else None
                known = self._parameters[bit] = _Parameter(name, tensor.numel(), True, made)
            if bit & backward.fills:
                known.losses.add(loss)
            known.is_frozen &= not tensor.requires_grad
            if tensor.requires_grad and not bit & reached and len(known.sizes) < 2:
                size = _norm_of(tensor)
                known.sizes.update([size] if size is not None and isfinite(size) else [])
            if bit & backward.fills and not bit & self._stepped():
                known.norm = _norm(tensor)

    def before_step(self, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            for tensor in group["params"]:
                if known := self._parameters.get(self._facts.leaves.bit(tensor)):
                    known.norm = _norm(tensor)
                    self._found_by_steps |= known.losses if known.norm is not None else set()
                    seen = self._facts.optimizers.get(id(optimizer))
                    self._applied.update((loss, seen) for loss in known.losses if known.norm)

    def build(self) -> GradientMap:
        losses, reached = list(self._losses), reduce(or_, self._losses.values(), 0)
        cuts = [
            (cut, behind, losses.index(loss)) for (_, loss), (cut, behind) in self._cuts.items()
        ]

        def group(bits: list[int]) -> Group:
            last, mask = self._parameters[bits[-1]], sum(bits)
            is_idle = not (mask & reached or last.is_frozen)
            is_given_gradients = is_idle and last.norm is not None  # by the program itself
            is_changed = len(bits) > 1 or len(last.sizes) > 1
            return Group(
                last.name,
                1,
                last.values,
                last.is_frozen,
                tuple(n for n, fills in enumerate(self._losses.values()) if fills & mask),
                tuple(n for n, (_, behind, _) in enumerate(cuts) if behind & mask),
                tuple(n for n, seen in enumerate(self._optimizers) if seen.held & mask),
                last.norm,
                last.made,
                has_gap=bool(mask & self._by_hand) or is_given_gradients,
                is_updated_by_hand=is_idle and is_changed and not is_given_gradients,
            )

        # A line that makes a parameter anew in each round counts once.
        same: dict[object, list[int]] = {}
        for bit, each in self._parameters.items():
            fate = bool(bit & reached), bool(bit & self._facts.held)
            key = bit if each.name == _UNNAMED else (each.name, each.made, fate)
            same.setdefault(key, []).append(bit)
        return GradientMap(
            tuple(Loss(loss, self._appliers(loss)) for loss in losses),
            grouped(map(group, same.values())),
            tuple(MapCut(Place(*place_of(cut)[:2]), cut.kind, loss) for cut, _, loss in cuts),
            tuple(
                MapOptimizer(name, *(_place(s) if s else None for s in (seen.made, seen.step)))
                for seen, name in self._optimizers.items()
            ),
            (*sorted(self.gaps), *([_BY_HAND] if self._by_hand else [])),
        )

    def _appliers(self, loss: Place) -> tuple[int, ...] | None:
        """None if no step was seen to apply it, and it was not seen to be cleared unused."""
        if (
            loss in self._cleared - self._found_by_steps
            and not self._losses[loss] & self._facts.read
        ):
            return ()
        seen = enumerate(self._optimizers)
        return tuple(n for n, each in seen if (loss, each) in self._applied) or None

    def _stepped(self) -> int:
        mask = 0
        for seen in self._optimizers:
            mask |= seen.held if seen.step else 0
        return mask

    def _in_sight(self) -> dict[int, tuple[str, Tensor]]:
        """By id: the networks' parameters, other leaves that matter, and what optimizers hold."""
        facts, found = self._facts, dict[int, tuple[str, Tensor]]()
        for name, module in names.modules():
            for path, tensor in Module.named_parameters(module):
                found.setdefault(id(tensor), (name + names.steps_of(path), tensor))
        optimizers: dict[int, str] = {}
        for name, value, _ in names.everything():
            if issubclass(type(value), Tensor) and id(value) not in found:
                bit = facts.leaves.known_bit(value)
                if bit & facts.held or (bit and type(value) is torch.nn.Parameter):
                    found[id(value)] = name, value
                elif bit & facts.read & self._refilled:  # a plain tensor that serves as a weight
                    found[id(value)] = name, value
                    self._by_hand |= bit
            elif id(value) in facts.optimizers:
                optimizers.setdefault(id(value), name)
        for key, seen in list(facts.optimizers.items()):
            self._optimizers.setdefault(seen, optimizers.get(key, type(seen.reference()).__name__))
            for group in seen.parameter_groups():
                for tensor in group["params"]:
                    found.setdefault(id(tensor), (_UNNAMED, tensor))
        return {k: v for k, v in found.items() if not isinstance(v[1], UninitializedParameter)}


def _place(stack: stacks.Stack) -> Place:
    return Place(*places.place(*stack[:2])[:2])


def _norm(parameter: Tensor) -> float | None:
    return _norm_of(parameter.grad)


def _norm_of(whole: Tensor | None) -> float | None:
    with unobserved():
        values = local_part(whole)
        if values is not None and values.is_sparse:
            values = values.coalesce()._values()
        if not has_values(values) or is_capturing():
            return None
        return float(torch.linalg.vector_norm(values.abs().float()))
