"""The checker's half of `discarded-gradient`: a whole backward that is cleared unused.

It must happen before step after step. Either the passes that were made show that, or the step
waits for the end of a window of batches while the clear does not.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Iterator
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

from gradguard.analysis import windows
from gradguard.analysis.events import event
from gradguard.analysis.untrained.facts import Facts, Found
from gradguard.autograd.graph import Backward, Leaf
from gradguard.gradients.log import Logged
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.hazards import Hazard
from gradguard.interpreter.frames import Site
from gradguard.interpreter.symbols import Unknown
from gradguard.library.exposure import Exposure
from gradguard.library.state import event_of
from gradguard.library.tensor import roles
from gradguard.library.training.optimizers import Optimizer

_NO_CALLBACK = "no callback keeps or applies the gradients"


class _Discard(NamedTuple):
    """Places in the ledger's log."""

    backward: int
    clear: int
    when: Guard


class DiscardSearch:
    def __init__(self, facts: Facts) -> None:
        self._facts, self._logic = facts, facts.logic
        self._log = facts.state.ledger.log
        self._steps: dict[Hashable, list[int]] = {}  # the runs of each line, for each optimizer
        for place, each in enumerate(self._log):
            if each.kind == "step" and each.entry:
                self._steps.setdefault((each.entry.site, each.optimizer), []).append(place)

    def find(self) -> Iterator[Found]:
        for runs in self._steps.values():
            always = self._before_each(runs)
            if story := always or self._in_a_window(runs[-1]):
                backward, clear, step = (self._log[place] for place in story)
                if found := self._found(backward, clear, step, is_window=not always):
                    yield found

    @cached_property
    def _discards(self) -> list[_Discard]:
        places = (place for place, each in enumerate(self._log) if each.kind == "backward")
        return [found for place in places for found in self._discards_of(place)]

    def _discards_of(self, place: int) -> Iterator[_Discard]:
        logic, backward = self._logic, self._log[place]
        waiting = backward.when
        if not (left := self._held_by(backward)):
            return
        for later in range(place + 1, len(self._log)):
            each = self._log[later]
            if each.kind == "backward" or not (now := logic.both(waiting, each.when)):
                continue
            if each.kind == "clear":
                if not (rest := self._left_by(each, backward, left)):
                    yield _Discard(place, later, now)
                    waiting = logic.without(waiting, each.when)
                elif now == waiting:
                    left = rest
            elif each.kind != "step" or not left.isdisjoint(each.leaves):
                waiting = logic.without(waiting, each.when)
            if not waiting:
                return

    def _held_by(self, backward: Logged) -> set[Hashable]:
        """An optimizer whose parameters cannot be listed may hold any."""
        return self._held.intersection(backward.leaves) | self._stand_ins

    @cached_property
    def _held(self) -> set[Hashable]:
        """By the optimizers that this root clears or steps."""
        return {leaf for each in self._log if each.optimizer for leaf in each.leaves}

    @cached_property
    def _stand_ins(self) -> set[Hashable]:
        return {each.stand_in for each in self._facts.state.optimizers if each.stand_in}

    def _left_by(self, clear: Logged, backward: Logged, left: set[Hashable]) -> set[Hashable]:
        """A network's clear is one for an unknown optimizer only if it covers the backward."""
        cleared = set(clear.leaves)
        if not self._stand_ins:
            return left - cleared
        weights = {leaf for leaf in _backward(backward).leaves if _is_parameter(leaf)}
        covers = clear.optimizer is None and bool(weights) and weights <= cleared
        left = left - (cleared - self._stand_ins)
        for each in self._facts.state.optimizers:
            # Until it steps, an unknown optimizer may have been taken for a network.
            own = roles.known(each.value).weights if isinstance(each.value, Unknown) else None
            if covers or each is clear.optimizer or (own and own.leaf() in cleared):
                left.discard(each.stand_in)
        return left

    def _before_each(self, runs: list[int]) -> tuple[int, int, int] | None:
        """One pair of lines loses a backward before each run of a step, but perhaps the first."""
        pairs: dict[Hashable, list[_Discard]] = {}
        for each in self._discards:
            key = (_site(self._log[each.backward]).key(), _site(self._log[each.clear]).key())
            pairs.setdefault(key, []).append(each)
        for discards in pairs.values():
            backward, clear = self._log[discards[0].backward], self._log[discards[0].clear]
            step = self._log[runs[0]]
            if self._held_by(backward).isdisjoint(step.leaves):
                continue
            own, of_backward, of_clear = (self._loops(each) for each in (step, backward, clear))
            if of_backward[: len(own)] != own or of_clear[: len(own)] != own:
                continue  # a dry run, or the remainder of an epoch
            inner = of_backward[len(own) :]
            if any(map(windows.may_retry, inner)):
                continue
            assert step.entry
            is_made_up = event_of(step.entry).synthetic_call in self._facts.made_up
            is_repeated = len(runs) > 1 or is_made_up or (inner and inner[0] in of_clear)
            if is_repeated and (story := self._in_every_round(discards, runs, bool(inner))):
                return story
        return None

    def _in_every_round(
        self, discards: list[_Discard], runs: list[int], has_inner_loop: bool
    ) -> tuple[int, int, int] | None:
        logic, log, story = self._logic, self._log, None
        together = reduce(logic.both, (log[run].when for run in runs), TRUE)
        line = _site(log[discards[0].backward]).key()
        for start, step in pairwise([-1, *runs]):
            between = [p for p in range(start + 1, step) if log[p].kind == "backward"]
            own = [p for p in between if _site(log[p]).key() == line]
            lost = [
                each
                for each in discards
                if each.backward in own and each.clear < step and self._is_sure(each, step)
            ]
            if not lost:
                # The inner loop of a later round may have made only one pass.
                if (start < 0 and len(runs) > 1) or (story and has_inner_loop and len(own) == 1):
                    continue
                return None
            when = reduce(logic.either, (each.when for each in lost))
            if story and logic.without(together, when) and not has_inner_loop:
                return None  # it hangs on the data, or on the iteration
            together = logic.both(together, when)
            story = story or (lost[0].backward, lost[0].clear, step)
        last = log[runs[-1]]
        assert last.entry
        if not story or not logic.without_guesses(together):
            return None
        witness = self._facts.assumptions_for(together, last.when, event_of(last.entry))
        return None if witness is None else story

    def _is_sure(self, discard: _Discard, step: int) -> bool:
        """It is lost whenever the step applies a later backward, and nothing reads an input's."""
        logic, log = self._logic, self._log
        backward, applied = log[discard.backward], FALSE
        for each in log[discard.clear : step]:
            if each.kind == "read" and not all(map(_is_parameter, each.leaves)):
                return False
            if each.kind == "backward" and self._is_alike(backward, each, log[step]):
                applied = logic.either(applied, each.when)
        context = logic.both(logic.both(backward.when, applied), log[step].when)
        return bool(context) and not logic.without(context, discard.when)

    def _is_alike(self, lost: Logged, applied: Logged, step: Logged) -> bool:
        """Whether the step applies the second, to parameters that the first reached too."""
        ours, theirs = _backward(lost).leaves.keys(), _backward(applied).leaves.keys()
        is_same_line = _site(lost).key() == _site(applied).key()
        if self._stand_ins.isdisjoint(step.leaves):
            is_guess = is_same_line and _backward(lost).is_across_gap
            return is_guess or not (ours & theirs).isdisjoint(step.leaves)
        # Any further network may have an optimizer that is out of sight.
        return ours <= theirs and (is_same_line or bool(ours))

    def _in_a_window(self, place: int) -> tuple[int, int, int] | None:
        """The step comes every so many batches, and a clear in the same loop leaves it only one."""
        logic, log, step = self._logic, self._log, self._log[place]
        earlier = (p for p in range(place - 1, -1, -1) if log[p].kind == "backward")
        last = next((p for p in earlier if self._is_for(log[p], step)), None)
        if last is None or (loops := self._loops(step)) != self._loops(backward := log[last]):
            return None
        if not (skipped := windows.skipped(self._facts, backward, step)):
            return None
        line = _site(backward).key()
        runs = [p for p, e in enumerate(log) if e.kind == "backward" and _site(e).key() == line]
        start = max((p for p in runs if p < last), default=-1)
        end = min((p for p in runs if p > last), default=len(log))
        left = self._held_by(backward)
        for each in log[last + 1 : end]:
            is_other_step = each.kind == "step" and each is not step
            is_use = each.kind in ("read", "unknown") or (is_other_step and left & {*each.leaves})
            if is_use and self._loops_reach(each, loops):
                skipped = logic.without(skipped, each.when)
        blamed = None
        for position in range(start + 1, end) if skipped else ():
            clear = log[position]
            if clear.kind != "clear" or (rest := self._left_by(clear, backward, left)) == left:
                continue
            if self._loops(clear) != loops or last < position < place:
                continue
            is_before = position < last
            if is_before != windows.stands_before(_site(clear), _site(backward)):
                continue  # it belongs to another pass
            before = log[start + 1 : position] if is_before else []
            if any(self._applies_first(each, clear, left - rest, step) for each in before):
                continue
            if windows.clears_within(self._facts, clear, backward, step, skipped, is_before):
                # Each optimizer may clear its own part of the backward.
                if not (left - rest).isdisjoint(step.leaves):
                    blamed = position
                if not (left := rest) and blamed is not None:
                    return last, blamed, place
        return None

    def _applies_first(
        self, other: Logged, clear: Logged, cleared: set[Hashable], step: Logged
    ) -> bool:
        """Whenever the clear runs, a step on another line has applied what the window gathered."""
        if other.kind != "step" or not other.entry or _site(other).key() == _site(step).key():
            return False
        return cleared <= {*other.leaves} and not self._logic.without(clear.when, other.when)

    def _loops_reach(self, each: Logged, loops: list[ast.AST]) -> bool:
        """A step after the loop applies only what is left over."""
        return each.entry is None or self._loops(each)[: len(loops)] == loops

    def _is_for(self, backward: Logged, step: Logged) -> bool:
        is_held = not self._held_by(backward).isdisjoint(step.leaves)
        return is_held and self._logic.both(backward.when, step.when) != FALSE

    def _loops(self, logged: Logged) -> list[ast.AST]:
        return self._facts.loops_around(_site(logged))

    def _found(
        self, backward: Logged, clear: Logged, step: Logged, is_window: bool
    ) -> Found | None:
        facts, state, done = self._facts, self._facts.state, _backward(backward)
        sites = [_site(each) for each in (backward, clear, step)]
        if not all(site.is_placed for site in sites) or event(sites[1]).is_implicit:
            return None
        calls = {
            event_of(each.entry).synthetic_call for each in (backward, clear, step) if each.entry
        }
        if len(calls) > 1 or state.runs_code_in_backward:  # a hook may use the gradients
            return None
        assert isinstance(step.optimizer, Optimizer)
        weights = [leaf.variable for leaf in done.leaves if leaf in step.leaves]
        clears = (event_of(e.entry) for e in self._log if e.kind == "clear" and e.entry)
        later = (e.time for e in clears if e.site.is_same_code(sites[1]) and e.time > done.time)
        since, until, loops = done.time, next(later, math.inf), self._loops(step)
        if until == math.inf and not loops and done.previous:
            # A framework's loop has no text that tells it from what follows: take the pass before.
            since, until = done.previous[-1].time, done.time
        # What runs only beside the step comes too late for the other batches of its window.
        own = (e for e in facts.steps if is_window and e.entry and e.optimizer is step.optimizer)
        ends = (e.when for e in own if e.entry and since <= event_of(e.entry).time < until)
        at_end = reduce(self._logic.either, ends, FALSE)
        is_sometimes = self._logic.without(backward.when, at_end) != FALSE

        def is_between(exposure: Exposure) -> bool:
            if is_sometimes and not self._logic.without(exposure.when, at_end):
                return False
            is_then = since <= exposure.time < until
            return is_then and facts.loops_around(exposure.site)[: len(loops)] == loops

        reached = [step.optimizer.value, *weights]
        if facts.is_exposed(reached, True, lambda e: is_between(e) and not _is_callback(e)):
            return None
        assumptions = self._logic.claims_behind(backward.when)
        if facts.is_exposed(reached, True, is_between):
            assumptions += (_NO_CALLBACK,)
        hazard = Hazard(
            "discarded-gradient",
            event(sites[1]),
            backward=event(sites[0]),
            step=event(sites[2]),
            assumptions=assumptions,
        )
        return Found(hazard, sites[1], done.synthetic_call)


def _site(logged: Logged) -> Site:
    assert logged.entry
    return event_of(logged.entry).site


def _backward(logged: Logged) -> Backward:
    assert logged.entry
    assert isinstance(logged.entry.event, Backward)
    return logged.entry.event


def _is_callback(exposure: Exposure) -> bool:
    """One of Lightning's that cannot be read. Nearly all of them only log or save."""
    from gradguard.library.frameworks.lightning_module import HOOKS  # plain torch needs none

    return isinstance(exposure.code, Unknown) and exposure.code.name in HOOKS


def _is_parameter(leaf: Hashable) -> bool:
    return isinstance(leaf, Leaf) and getattr(leaf.variable, "kind", "") == "parameter"
