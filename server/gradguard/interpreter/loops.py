"""Counting iterables, and how many passes a loop makes."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.arithmetic import compare
from gradguard.interpreter.choice import Choice
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Formula, Scalar, Symbol
from gradguard.interpreter.values import Const, Slice, Value, Visitor, constant

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def iterate(m: Machine, iterable: Value, loop: ast.AST, target: ast.expr, visit: Visitor) -> None:
    m.node = getattr(loop, "iter", loop)
    if isinstance(iterable, Range) and isinstance(target, ast.Name):
        numbers = iterable.exact()
        most = (
            limits.COLLECTION_SIZE if m.steps_for_layers else limits.UNROLLED_PASSES_WHEN_INDEXING
        )
        is_short = numbers is not None and 2 < len(numbers) <= most
        text = m.frame.module.source.code(loop) if is_short else ""
        indexing = m.host.guesses.counter_selects(target.id, text)
        builds = not isinstance(loop, ast.For)
        iterable.count(
            m, visit, indexing or (builds and is_short and not m.logic.shortcuts.take()), builds
        )
    else:
        iterable.each(m, visit)


class Counter:
    """The index of a loop: exact at first, then a symbol that moves on by `step` each pass.

    Code often treats the last pass apart (`i == n - 1`). When it asks, the answer is kept
    consistent: no pass follows the last, and the loop does not end before it.
    """

    def __init__(self, start: Value, step: Value, stop: Value | None, kind: int = FREE) -> None:
        self.start, self.step, self.stop, self.kind = start, step, stop, kind
        self.current: Value | None = None
        self.symbol: Scalar | None = None
        self.rising = constant(step, 1) > 0

    def visit(self, m: Machine, exact: bool, visit: Visitor) -> None:
        follows = self._has_more(m)
        index = self.advance(m, exact)
        m.under(TRUE if follows is None else follows, visit, index, exact)

    def advance(self, m: Machine, exact: bool) -> Value:
        if self.current is None:
            self.current = self.start
        else:
            self.current = m.binary("add", self.current, self.step)
        if not exact and self.symbol is None:
            self.current = self.symbol = self._symbol(m, self.current)
        return self.current

    def finish(self, m: Machine) -> None:
        if (more := self._has_more(m)) is not None and not m.surely(more):
            m.logic.rule_out(m.logic.both(m.path, more))

    def _symbol(self, m: Machine, following: Value) -> Scalar:
        symbol = Scalar(self.kind)
        symbol.whole = symbol.is_index = True
        symbol.single_passes = {} if self.rising else None
        first = following.least() if isinstance(following, Symbol) else constant(following)
        stop = self.stop
        last = constant(stop)
        last = last - (1 if self.rising else -1) if isinstance(last, int) else None
        first = first if isinstance(first, int) else None
        symbol.low, symbol.high = (first, last) if self.rising else (last, first)
        if isinstance(stop, Symbol) and self.rising:
            distance = symbol.differences[stop.base] = Scalar(self.kind, high=stop.offset - 1)
            distance.whole, distance.formula = True, Formula("sub", (symbol, stop.base))
        if type(following) is Const and first is not None and type(self.step) is Const:
            m.count_passes(symbol, first, self.step.value)
        return symbol

    def _has_more(self, m: Machine) -> Guard | None:
        """Whether another pass follows, if the code has asked anything that bears on it."""
        symbol, stop = self.symbol, self.stop
        if symbol is None or stop is None or self.current is None:
            return None
        if isinstance(stop, Symbol):
            distance = symbol.differences.get(stop.base)
            asked = bool(distance and distance.cuts)
        else:
            last = constant(stop)
            cuts = symbol.cuts if isinstance(last, int) else ()
            asked = any(abs(bound - last) <= 2 for bound, _ in cuts)
        if not asked:
            return None
        following = m.binary("add", self.current, self.step)
        return compare(m, "lt" if self.rising else "gt", following, stop)


class Range(Value):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Value, stop: Value | None, step: Value) -> None:
        self.start, self.stop, self.step = start, stop, step

    def exact(self) -> range | None:
        parts = [constant(part) for part in (self.start, self.stop, self.step)]
        known = all(isinstance(part, int) and abs(part) < 1 << 60 for part in parts)
        return range(*parts) if known and parts[2] else None

    def reversed(self, m: Machine) -> Range:
        if (numbers := self.exact()) is not None:
            return _from_range(numbers[::-1])
        if constant(self.step) != 1 or self.stop is None:
            return Range(Scalar(OPAQUE, low=0), None, Const(-1))
        self._make_long_enough()
        first, stop = (m.binary("sub", end, Const(1)) for end in (self.stop, self.start))
        return Range(first, stop, Const(-1))

    def each(self, m: Machine, visit: Visitor) -> None:
        self.count(m, visit, indexing=False)

    def count(self, m: Machine, visit: Visitor, indexing: bool, builds: bool = False) -> None:
        numbers = self.exact()
        if (numbers is not None and not numbers) or self._is_capped_to_nothing():
            return
        self._make_long_enough()
        step = self.step if isinstance(constant(self.step, 0), int) else Const(1)
        counter = Counter(_as_number(self.start), step, self.stop)
        loop, steps, training_events = m.begin_loop(), m.steps, m.training_events
        m.loop_depth, models = m.loop_depth + 1, m.models_built
        counter.visit(m, True, visit)
        indexing = indexing or bool(m.steps_for_layers and m.models_built > models)
        if numbers is not None and _is_worth_unrolling(
            m, len(numbers), m.steps - steps, indexing, builds, m.training_events > training_events
        ):
            for _ in numbers[1:]:
                if m.path:
                    counter.visit(m, True, visit)
            m.end_loop(loop, generalise=False)
        else:
            if numbers is not None:
                m.give_up(Reason.SUMMARISED_LOOP, node=loop.node)
            m.repeat(lambda _: counter.visit(m, False, visit), loop)
            counter.finish(m)

    def item(self, m: Machine, index: Value) -> Value:
        numbers, position = self.exact(), constant(index)
        if isinstance(index, Slice):
            bounds = index.constant()
            if numbers is not None and bounds is not None:
                return _from_range(numbers[bounds])
            return self.reversed(m) if bounds == slice(None, None, -1) else m.unknown()
        if numbers is not None and isinstance(position, int) and abs(position) < len(numbers):
            return Const(numbers[position])
        return Scalar(OPAQUE, low=0)

    def length(self, m: Machine) -> Value:
        if (numbers := self.exact()) is not None:
            return Const(len(numbers))
        plain = self.stop is not None and constant(self.start) == 0 and constant(self.step) == 1
        return self.stop if plain and self.stop else super().length(m)

    def _is_capped_to_nothing(self) -> bool:
        """As `range(min(0, n))` is."""
        formula, start = getattr(self.stop, "formula", None), constant(self.start)
        if not (formula and formula.operation == "min" and constant(self.step) == 1):
            return False
        caps = (constant(operand) for operand in formula.operands)
        return isinstance(start, int) and any(isinstance(c, int) and c <= start for c in caps)

    def _make_long_enough(self) -> None:
        start, stop = self.start, self.stop
        if constant(self.step) == -1 and stop is not None:
            start, stop = stop, start
        if isinstance(stop, Symbol) and isinstance(first := constant(start), int):
            stop.raise_to(first + 2)


class Enumerate(Value):
    __slots__ = ("iterable", "start")

    def __init__(self, iterable: Value, start: Value) -> None:
        self.iterable, self.start = iterable, start

    def each(self, m: Machine, visit: Visitor) -> None:
        iterable, stop = m.contents(self.iterable), None
        if type(iterable) is Choice and not all(m.is_unknown(v) for v, _ in iterable.options):
            iterable.spread(m, lambda option: Enumerate(option, self.start).each(m, visit))
            return
        if isinstance(iterable, Symbol | SequenceValue | Range):
            size = iterable.length(m)
            if isinstance(size, Symbol):
                size.raise_to(2)
            stop = m.binary("add", size, self.start)
        # A summarised list has a length that the program knows and we do not.
        counter = Counter(
            self.start, Const(1), stop, OPAQUE if type(iterable) is SequenceValue else FREE
        )

        def numbered(item: Value, exact: bool) -> None:
            counter.visit(
                m, exact, lambda index, _: visit(SequenceValue(m, "tuple", (index, item)), exact)
            )

        iterable.each(m, numbered)
        counter.finish(m)

    def length(self, m: Machine) -> Value:
        return self.iterable.length(m)


class Zip(Value):
    __slots__ = ("iterables",)

    def __init__(self, iterables: list[Value]) -> None:
        self.iterables = iterables

    def each(self, m: Machine, visit: Visitor) -> None:
        sources = [m.contents(iterable) for iterable in self.iterables]
        for position, source in enumerate(sources):
            if type(source) is Choice and not all(m.is_unknown(v) for v, _ in source.options):
                before, after = sources[:position], sources[position + 1 :]
                source.spread(m, lambda one, b=before, a=after: Zip([*b, one, *a]).each(m, visit))  # type: ignore[misc]
                return
        if not sources:
            return
        leader = min(range(len(sources)), key=lambda position: _rank(m, sources[position]))
        followers = [
            _Follower(m, source) if position != leader else None
            for position, source in enumerate(sources)
        ]

        def paired(item: Value, exact: bool) -> None:
            items = [follower.take(m, exact) if follower else item for follower in followers]
            visit(SequenceValue(m, "tuple", items), exact)

        training_events = m.training_events
        sources[leader].each(m, paired)
        for follower in followers if m.training_events > training_events else ():
            if follower and follower.items:
                m.note_early_items(follower.items)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return m.collect(self).unpack(m, count)


class Transposed(Value):
    """`zip(*rows)`, where the number of rows is not known."""

    __slots__ = ("rows",)

    def __init__(self, rows: SequenceValue) -> None:
        self.rows = rows

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return [self.item(m, Const(index)) for index in range(count)]

    def item(self, m: Machine, index: Value) -> Value:
        column = SequenceValue(m, "tuple", open=self.rows.open)
        for row, guard in self.rows.present(m):
            m.under(guard, lambda row: column.add(m, row.item(m, index)), row)
        return column

    def each(self, m: Machine, visit: Visitor) -> None:
        rows = [m.contents(row) for row, _ in self.rows.present(m)]
        widths = {
            len(row.entries) for row in rows if isinstance(row, SequenceValue) and not row.open
        }
        if len(widths) != 1:
            return super().each(m, visit)
        for index in range(widths.pop()):
            visit(self.item(m, Const(index)), True)


class _Follower:
    """Hands out the items of one of `zip`'s iterables as another one leads."""

    def __init__(self, m: Machine, source: Value) -> None:
        self.source, self.position = source, -1
        self.counter = (
            Counter(source.start, source.step, None) if isinstance(source, Range) else None
        )
        is_read = not self.counter and not isinstance(source, Symbol | Choice)
        self.items = m.ahead_of_time(lambda: m.collect(source)) if is_read else None
        self.entries = self.items.present(m) if self.items else None

    def take(self, m: Machine, exact: bool) -> Value:
        self.position += 1
        if self.counter:
            return self.counter.advance(m, exact)
        if self.entries is None:
            return self.source.item(m, Const(self.position))
        while self.position < len(self.entries):
            value, guard = self.entries[self.position]
            if m.logic.both(guard, m.path):
                return m.narrow(value, strict=True)
            self.position += 1
        return m.unknown()


def _rank(m: Machine, source: Value) -> tuple[int, int]:
    """The iterable that we know best leads; of the known ones, the shortest."""
    if isinstance(source, SequenceValue) and (source.entries or not source.open):
        return (2, 0) if source.open else (0, len(source.present(m)))
    if isinstance(source, Range):
        numbers = source.exact()
        return (4, 0) if numbers is None else (0, len(numbers))
    return (3, 0) if isinstance(source, Symbol | SequenceValue | Choice) else (1, 0)


def _is_worth_unrolling(
    m: Machine, passes: int, cost: int, indexing: bool, builds: bool, trains: bool
) -> bool:
    """`cost` is the steps of the first pass. A comprehension `builds` a list."""
    if passes == 1:
        return True
    if m.is_over_soft_limit or m.loop_depth > limits.REPEATED_LOOP_DEPTH + 1:
        return False
    if passes == 2:  # a loop that is not unrolled makes as many
        return True
    if not indexing:
        most = limits.UNROLLED_PASSES_WHEN_INDEXING if builds else limits.UNROLLED_PASSES
        return passes <= most and passes * cost <= limits.UNROLLED_STEPS
    if not trains and passes <= limits.COLLECTION_SIZE and passes * cost < m.steps_for_layers:
        return True
    most = limits.UNROLLED_PASSES if trains else limits.UNROLLED_PASSES_WHEN_INDEXING
    return passes <= limits.ALWAYS_UNROLLED_PASSES_WHEN_INDEXING or (
        passes <= most and passes * cost <= limits.UNROLLED_STEPS_WHEN_INDEXING
    )


def _as_number(value: Value) -> Value:
    """What `range` yields is an int, whatever its bound was computed from."""
    if isinstance(value, Const | Scalar):
        return value
    number = Scalar(FREE, value.least() if isinstance(value, Symbol) else None)
    number.whole = number.is_index = True
    return number


def _from_range(numbers: range) -> Range:
    return Range(Const(numbers.start), Const(numbers.stop), Const(numbers.step))
