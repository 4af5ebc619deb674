"""How many passes a loop of unknown length makes, and what becomes unknown between them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FREE, Guard, Logic
from gradguard.interpreter.budget import Budget
from gradguard.interpreter.choice import Choice, Option, options_of
from gradguard.interpreter.frames import Site
from gradguard.interpreter.host import Host
from gradguard.interpreter.repeated_calls import RepeatedCalls
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Formula, Scalar
from gradguard.interpreter.values import MISSING, Const, Value, constant


class Loop(NamedTuple):
    """What to restore when a loop ends."""

    repeating: int
    depth: int
    counters: int
    grown: int
    resized: int
    started: int
    activity: int
    time: int
    training_sites: int
    coverage: int
    pass_number: Scalar | None
    node: ast.AST


class Moment(NamedTuple):
    """How far the loops had got."""

    steps: int
    repeating: int  # see `Passes`


class Append(NamedTuple):
    """The program adds to a list or a dictionary."""

    site: Site
    when: Guard
    time: int  # on the host's clock
    moment: Moment
    container: Value
    value: Value
    earlier: list[Option]  # the last entries before it


class Passes(Budget):
    """The part of `Machine` that runs loops.

    A loop of unknown length makes two or three passes. The first is exact. Each later one stands
    for any later pass, so counters and the lengths of growing lists are unknown in it.
    """

    def __init__(self, host: Host, logic: Logic, cancelled: Callable[[], bool] | None) -> None:
        super().__init__(host, logic, cancelled)
        self.repeating = 0  # when the innermost pass that stands for many began
        self.loop_depth = 0  # of such passes
        self.pass_number: Scalar | None = None  # which of the many that pass is, from 0
        # The host counts here: what makes a loop worth repeating, and the first time at each place.
        self.training_events = self.training_sites = 0
        self.objects_built = 0
        self.skipped_branches = 0  # that a counter kept us out of, and may not in a later pass
        self.entered: set[ast.stmt] = set()  # the first statements of the branches taken so far
        self.repeated_calls = RepeatedCalls(logic.shortcuts)
        self.appends: list[Append] = []
        self.repeated_loops: dict[int, ast.AST] = {}  # by each value that `repeating` has had
        self._counters: list[tuple[dict[Any, Value], Any, Value]] = []
        self._grown: list[SequenceValue] = []
        self._resized: list[tuple[SequenceValue, bool]] = []  # and whether it grew
        self._repeated: set[tuple[ast.AST, ...]] = set()

    def begin_root(self, allowance: int) -> None:
        super().begin_root(allowance)
        self.repeating = self.loop_depth = 0
        self.pass_number = None
        self.repeated_calls.begin_root()
        self._counters.clear()
        self._grown.clear()
        self._resized.clear()
        self._repeated.clear()

    def begin_loop(self) -> Loop:
        self.steps += 1
        marks = (
            len(self._counters),
            len(self._grown),
            len(self._resized),
            self.steps,
            self._activity(),
            self.host.clock.time,
            self.training_sites,
        )
        return Loop(
            self.repeating, self.loop_depth, *marks, self._coverage(), self.pass_number, self.node
        )

    def generalise(self, loop: Loop) -> None:
        """From here on a pass stands for any later one: counters and lengths become unknown."""
        self.steps += 1
        self.repeating, self.loop_depth = self.steps, loop.depth + 1
        self.repeated_loops[self.repeating] = loop.node
        self.pass_number = Scalar(FREE, low=0)
        counters = self._counters[loop.counters :]
        latest = {(id(slots), key): old for slots, key, old in counters}
        for slots, key, old in counters:
            numbers = [constant(value) for value, _ in options_of(slots.get(key, MISSING))]
            if all(type(number) in (int, float) for number in numbers):
                rising = min(numbers) >= constant(old, 0) and type(numbers[0]) is int
                counter = slots[key] = Scalar(FREE, low=min(numbers) if rising else None)
                step = numbers[0] - constant(latest[id(slots), key], 0)
                if rising and len(numbers) == 1 and step > 0:
                    self.count_passes(counter, numbers[0], step)
        del self._counters[loop.counters :]
        for sequence in self._grown[loop.grown :]:
            sequence.open = sequence.open or sequence.born < loop.started
        del self._grown[loop.grown :]

    def count_passes(self, counter: Scalar, first: int, step: int) -> None:
        """Relates the counters of one loop to each other."""
        if self.pass_number is not None:
            counter.formula = Formula("count", (self.pass_number, Const(first), Const(step)))

    def end_loop(self, loop: Loop, generalise: bool) -> None:
        if generalise:
            self.generalise(loop)
        self.repeating, self.loop_depth = loop.repeating, loop.depth
        self.pass_number = loop.pass_number

    def drained(self, loop: Loop) -> list[SequenceValue]:
        """The older lists that this loop has taken entries from, and has added none to."""
        resized = self._resized[loop.resized :]
        grown = {sequence for sequence, has_grown in resized if has_grown}
        return [s for s in dict(resized) if s not in grown and s.born < loop.started]

    def note_change(self, born: int = 0) -> None:
        """Of an object that was made at this step; by default, of something that lasts."""
        self.repeated_calls.note(born)

    def note_resize(self, sequence: SequenceValue, has_grown: bool) -> None:
        self.note_change(sequence.born)
        if self.loop_depth:
            self._resized.append((sequence, has_grown))
        if self.repeating > sequence.born:
            sequence.open = True
        elif self.loop_depth and not sequence.open:
            self._grown.append(sequence)

    def moment(self) -> Moment:
        return Moment(self.steps, self.repeating)

    def note_append(self, container: Value, entries: list[Option], value: Value) -> None:
        if not isinstance(value, Const | Scalar):
            earlier, time = entries[-limits.COMPARED_ENTRIES :], self.host.clock.time
            self.appends.append(
                Append(self.site(), self.path, time, self.moment(), container, value, earlier)
            )

    def note_counter(self, slots: dict[Any, Value], key: Any, old: Value) -> None:
        if type(old) is Const and type(old.value) in (int, float):
            self._counters.append((slots, key, old))
        elif type(old) is Choice:
            self._counters.append((slots, key, Const(0)))

    def repeat(self, make_pass: Callable[[int], object], loop: Loop | None = None) -> None:
        """Runs a loop of unknown length. With `loop`, its first pass is already made.

        The second pass meets what the first left behind. If something happens for the first time
        in the second (an update every tenth step), a third meets what that left.
        """
        if loop is None:
            loop = self.begin_loop()
            self.loop_depth += 1
            make_pass(0)
        for number in range(1, limits.REPEATED_PASSES):
            if not self.path:
                break
            if (
                self.is_over_soft_limit
                and number == 1
                and self.training_sites > loop.training_sites
            ):
                self.renew_for_next_pass()
            if self.is_over_soft_limit or loop.depth >= limits.REPEATED_LOOP_DEPTH:
                self.give_up(Reason.DROPPED_PASSES, node=loop.node)
                break
            if self.is_idling and self.host.clock.time == loop.time:
                self.give_up(Reason.IDLE_LOOP, node=loop.node)
                break
            if loop.depth and self._activity() == loop.activity:
                break
            if number == 1 and self._has_nothing_new(loop):
                break
            self.generalise(loop)
            training_sites = self.training_sites
            make_pass(number)
            if training_sites == self.training_sites:
                break
        else:  # the last pass trained in a new place, and no pass meets what it left
            self.give_up(Reason.DROPPED_PASSES, node=loop.node)
        self.end_loop(loop, generalise=True)

    def _has_nothing_new(self, loop: Loop) -> bool:
        """The batches of a later epoch: an earlier pass of the outer loop has shown the rest."""
        key = Site(loop.node, self.frame).key()
        is_known = key in self._repeated
        self._repeated.add(key)
        return is_known and bool(loop.repeating) and loop.coverage == self._coverage()

    def _coverage(self) -> int:
        return self.skipped_branches + self.training_sites + len(self.entered)

    def _activity(self) -> int:
        return self.objects_built + self.skipped_branches + self.host.clock.time
