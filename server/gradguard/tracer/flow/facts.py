"""What the survey has seen of backwards and optimizers. Sets of leaves are bit masks."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch import Tensor
from torch.optim.optimizer import Optimizer

from gradguard.hazards import Event
from gradguard.tracer import names, places
from gradguard.tracer.flow.cuts import Marks, Term
from gradguard.tracer.flow.leaves import Leaves
from gradguard.tracer.stacks import Stack


@dataclass(eq=False)
class SeenOptimizer:
    reference: weakref.ref[Optimizer]
    made: Stack = ()
    step: Stack = ()  # its latest
    step_number: int = 0  # of that one, among the steps of all optimizers
    groups: list[int] = field(default_factory=list)  # the leaves of each that require grad
    held: int = 0  # frozen ones too
    idle: int = 0  # at its latest step, these could learn and had no gradient
    spent_groups: list[int] = field(default_factory=list)  # positions: given as an empty iterator
    spare: int = 0  # the leaves of the groups in its maker's variables, when it was made
    backwards_unapplied: int = 0  # before its first step
    clears_unapplied: int = 0

    def parameter_groups(self) -> list[dict[str, Any]]:
        return getattr(self.reference(), "param_groups", [])


@dataclass(eq=False)
class SeenBackward:
    stack: Stack
    site: tuple[int, ...]
    fills: int
    terms: list[Term]
    marks: Marks
    nested: int = 0  # reached by backwards inside it, as a reentrant checkpoint's


@dataclass
class Round:
    backwards: list[SeenBackward] = field(default_factory=list)
    steps: list[SeenOptimizer] = field(default_factory=list)
    fills: int = 0
    touched: int = 0  # written by hand, or reached through `.data`


@dataclass
class Facts:
    leaves: Leaves
    optimizers: dict[int, SeenOptimizer] = field(default_factory=dict)
    round: Round = field(default_factory=Round)
    held: int = 0  # now or earlier
    read: int = 0  # the program has used their gradients
    fills_by_site: dict[tuple[int, ...], int] = field(default_factory=dict)
    filled: int = 0  # ever

    def name(self, mask: int, frames: list[FrameType] | None = None) -> tuple[str, Event | None]:
        """Of one of these leaves, with the line that made it."""
        found: list[Tensor] = []

        def matches(tensor: Tensor) -> bool:
            if self.leaves.known_bit(tensor) & mask:
                found.append(tensor)
            return bool(found) and found[-1] is tensor

        text = names.find(matches, frames).text
        creation = self.leaves.creation(found[-1]) if found else None
        return text, places.event(creation.stack) if creation and creation.stack else None
