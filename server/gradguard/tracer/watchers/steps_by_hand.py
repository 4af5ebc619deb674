"""Finds `p -= lr * p.grad` with nothing that clears the gradient, in the first iterations.

No optimizer names these parameters, and none may be kept alive. So a few of each one's values are
copied after a backward. At the next, they show whether it has moved along its gradient, and whether
that gradient is still there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gradguard.gradients.ledger import Ledger
from gradguard.gradients.records import ALWAYS, Certainty, LedgerEntry, SilentHazard
from gradguard.tracer import stacks
from gradguard.tracer.clock import Backward
from gradguard.tracer.hidden_writes import sample
from gradguard.tracer.tensors import has_values, is_capturing, same_values, storage_of, unobserved
from gradguard.tracer.writes import Write, WriteLog

_SAMPLE = 64
_FEW_VALUES = 4  # fewer are parallel by chance too often, so such parameters are judged together
_PARALLEL = 0.9999  # a cosine


class _Values(NamedTuple):
    tick: int
    parameter: Tensor
    gradient: Tensor


class _Move(NamedTuple):
    key: int
    write: Write
    change: Tensor
    gradient: Tensor


class _Rate(NamedTuple):
    value: float  # the change, over the gradient
    is_telling: bool  # any constant is parallel to a uniform gradient; then the rate has to repeat

    def is_close_to(self, other: _Rate) -> bool:
        return math.isclose(self.value, other.value, rel_tol=1e-3)


class StepsByHand:
    def __init__(self, log: WriteLog, report: Callable[[SilentHazard], None]) -> None:
        self._log = log
        self._ledger = Ledger(report, Certainty())
        self._values: dict[int, _Values] = {}
        self._rates: dict[int, _Rate] = {}

    def before_backward(self, leaves: list[Tensor]) -> None:
        known = [leaf for leaf in leaves if id(leaf) in self._values]
        uncleared = [leaf for leaf in known if _can_be_read(leaf)]
        since = min((self._values[id(leaf)].tick for leaf in uncleared), default=None)
        writes = {} if since is None else self._writes_by_hand(since)
        moves = [move for leaf in uncleared if (move := self._move_of(leaf, writes))]
        # Without a step by hand, the gradient's history is of no interest, and may have gaps.
        for key in {*map(id, known)} - {move.key for move in moves}:
            self._ledger.forget(key)
        small = [move for move in moves if len(move.change) < _FEW_VALUES]
        for group in (small, *([move] for move in moves if len(move.change) >= _FEW_VALUES)):
            rate = _rate(group) if group else None
            for key, write, _, _ in group:
                earlier = self._rates.pop(key, rate)
                if rate and earlier and (rate.is_telling or rate.is_close_to(earlier)):
                    self._rates[key] = rate
                    self._ledger.step_by_hand(LedgerEntry(write, stacks.identity(write.stack)), key)
                else:
                    self._ledger.forget(key)

    def after_backward(self, backward: Backward, leaves: list[Tensor]) -> None:
        filled = [leaf for leaf in leaves if _can_be_read(leaf)]
        for leaf in filled:
            self._values[id(leaf)] = _Values(backward.tick, _few(leaf), _few(leaf.grad))
        entry = LedgerEntry(backward, backward.site)
        self._ledger.backward(entry, dict.fromkeys(map(id, filled), ALWAYS))

    def _writes_by_hand(self, since: int) -> dict[int | None, Write]:
        """The last write to each storage that is no part of an optimizer's step."""
        steps = [step.stack for step in self._log.steps_since(since)]
        rebindings = [each.write for each in self._log.hidden.since(since) if each.rebound]
        return {
            write.storage: write
            for write in (*self._log.writes_since(since), *rebindings)
            if not any(stacks.lies_within(write.stack, step) for step in steps)
        }

    def _move_of(self, leaf: Tensor, writes: dict[int | None, Write]) -> _Move | None:
        old, write = self._values[id(leaf)], writes.get(storage_of(leaf))
        if write is None or write.tick < old.tick:
            return None
        with unobserved():
            now = _few(leaf)
            if not same_values(old.gradient, _few(leaf.grad)) or now.shape != old.parameter.shape:
                return None
            values = (now, old.parameter, old.gradient)
            after, before, gradient = (each.cpu().double().flatten() for each in values)
            return _Move(id(leaf), write, after - before, gradient)


def _can_be_read(leaf: Tensor) -> bool:
    readable = leaf.grad is not None and has_values(leaf) and has_values(leaf.grad)
    return readable and leaf.is_floating_point() and not is_capturing()


def _few(tensor: Tensor | None) -> Tensor:
    assert tensor is not None
    return sample(tensor, _SAMPLE).values


def _rate(moves: list[_Move]) -> _Rate | None:
    """None unless they follow the gradient: up or down, by its values or by their signs."""
    with unobserved():
        change = torch.cat([move.change for move in moves])
        gradient = torch.cat([move.gradient for move in moves])
        signs = gradient.sign()
        for way in (gradient, signs) if signs.min() < 0 < signs.max() else (gradient,):
            if abs(change @ way) > _PARALLEL * change.norm() * way.norm():
                is_telling = way.count_nonzero() > 1 and way.min() < way.max()
                return _Rate(float(change @ way / (way @ way)), bool(is_telling))
    return None
