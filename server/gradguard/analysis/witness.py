"""Looks for values of counters and options under which a hazard's conditions hold together.

The interpreter gives each test a guard of its own, so `i % 6 < 5` and `i % 6 == 5` look
independent. Here real numbers are tried, and only the outcomes that some of them give are kept.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial, reduce
from itertools import chain, pairwise, product
from typing import Any

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard, Logic
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.interpreter.values import Const, Value

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "mod", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("truediv", "floordiv")},
    **{"and": operator.and_, "int": int, "float": float, "min": min, "max": max},
    **{"ceil": math.ceil, "floor": math.floor},
    "count": lambda number, first, step: first + number * step,
}
_OTHER_WORD = "\0"  # a string that the program does not test for
_RAISES = object()  # in place of a value that the program would fail to compute
_NOT_UNDONE = "the iterations in between do not undo it"
_SHORT_PERIOD = "the first iterations go the same way with a period of 1 or 2"
_NEARBY = (-2, -1, 0, 1, 2)


class WitnessSearch:
    def __init__(self, logic: Logic) -> None:
        self._logic = logic
        self._known: dict[frozenset[Symbol], Guard] = {}

    def __call__(self, hazard: Guard, context: Guard) -> Iterator[Guard]:
        """For each group of related values, the outcomes of their tests that can really occur."""
        if _needs_tests_that_may_agree(self._logic, hazard):
            self._logic.give_up(Reason.UNDECIDED_HAZARD)
            yield FALSE
        tested = [
            each for each in self._logic.subjects(hazard, context) if isinstance(each, Symbol)
        ]
        if sum(_is_computed(each) and _inputs(each) == [each] for each in tested) > 1:
            self._logic.give_up(Reason.NO_WITNESS)  # their formulas are too large to relate
            yield FALSE
        for group in _groups(tested):
            if len(group) > 1 or _can_be_restricted(group[0]):
                if (key := frozenset(group)) not in self._known:
                    self._known[key] = self._possible_in_any_passes(group)
                yield self._known[key]
        for counter in dict.fromkeys(part for each in tested for part in _parts(each)):
            if isinstance(counter, Symbol) and counter.single_passes:
                yield self._before_skipped_pass(counter, counter.single_passes.values())
        for period in tested:
            if period.taken_above is not None:
                yield self._long_enough(period, period.taken_above)

    def _long_enough(self, period: Symbol, number: float) -> Guard:
        """`1 % n` was taken for 1, so what followed from that is not known for an `n` of 1."""
        logic = self._logic
        is_short = [guard for cut, guard in period.cuts.items() if cut <= (number + 1, False)]
        is_long = logic.negate(reduce(logic.either, is_short, FALSE))
        return logic.either(is_long, logic.assumption(_SHORT_PERIOD))

    def _before_skipped_pass(self, counter: Symbol, singled_out: Iterable[float]) -> Guard:
        """One pass stands for any late one, so what `if epoch == 5:` did is not known after it."""
        skipped = [each for each in singled_out if counter.low is None or each >= counter.low]
        before = counter.cuts.get((min(skipped, default=math.inf) + 1, False))
        if before is None:
            return TRUE
        return self._logic.either(before, self._logic.assumption(_NOT_UNDONE))

    def _possible_in_any_passes(self, group: list[Symbol]) -> Guard:
        """Two passes in a row also stand for two that lie a period apart.

        The passes between those were not made. They do nothing new if the loop tests for one
        remainder only; a test for another may undo the hazard.
        """
        logic, in_a_row = self._logic, self._possible(group)
        turns = sorted({turn for symbol in group for turn in symbol.turns})
        if len(turns) < 2:
            return in_a_row
        apart = TRUE
        for turn in turns:
            own = [symbol for symbol in group if turn in symbol.turns or not symbol.turns]
            apart = logic.both(apart, self._possible(own))
        if any(sum(turn in symbol.turns for symbol in group) > 1 for turn in turns):
            apart = logic.both(apart, logic.assumption(_NOT_UNDONE))
        return logic.either(in_a_row, apart)

    def _possible(self, group: list[Symbol]) -> Guard:
        logic = self._logic
        inputs = list(dict.fromkeys(each for symbol in group for each in _inputs(symbol)))
        candidates = [_candidates(each, group, is_alone=len(inputs) == 1) for each in inputs]
        if is_partial := math.prod(map(len, candidates)) > limits.WITNESS_TRIES:
            logic.give_up(Reason.NO_WITNESS)  # values that are found are real all the same
            most = int(limits.WITNESS_TRIES ** (1 / len(candidates)) / 2)
            candidates = [each[:most] for each in candidates]
        distances = [d for symbol in group for d in _bounds_of(symbol, inputs)]
        tries = list(product(*candidates))
        columns = {each: [values[i] for values in tries] for i, each in enumerate(inputs)}
        outcomes = [_outcomes_of_each(each, _column(each, columns, len(tries))) for each in group]
        outcomes += [
            [None if value is _RAISES else () for value in _column(each, columns, len(tries))]
            for each in distances
        ]
        tests = [guard for symbol in group for guard in _tests(symbol)]
        possible = FALSE
        for row in dict.fromkeys(zip(*outcomes, strict=True)):
            if None not in row:
                together = TRUE
                for guard, holds in zip(tests, chain(*filter(None, row)), strict=True):
                    together = logic.both(together, guard if holds else logic.negate(guard))
                possible = logic.either(possible, together)
        # With no values at all, our reading of them is what is wrong.
        return possible if possible or is_partial else TRUE


def _needs_tests_that_may_agree(logic: Logic, hazard: Guard) -> bool:
    """`mask.any()` and `mask.sum() > 0` test one tensor, and no values can be tried for that."""
    by_source: dict[object, list[Symbol]] = {}
    for symbol in logic.subjects(hazard):
        if isinstance(symbol, Symbol):
            for source in {each.source for each in _inputs(symbol)} - {None}:
                by_source.setdefault(source, []).append(symbol)
    return any(
        not any(logic.whatever(hazard, {*symbols} - {*kept}) for kept in groups)
        for symbols in by_source.values()
        if len(groups := _groups(symbols)) > 1
    )


def _can_be_restricted(symbol: Symbol) -> bool:
    """Comparisons of one plain value with numbers are related already."""
    kinds_of_test = bool(symbol.cuts) + bool(symbol.words) + (_none_test(symbol) is not None)
    return kinds_of_test > 1 or symbol.domain is not None or _is_computed(symbol)


def _is_computed(symbol: Symbol) -> bool:
    formula = symbol.formula
    return (
        formula is not None
        and formula.operation in _OPERATIONS
        and all(isinstance(operand, Symbol | Const) for operand in formula.operands)
    )


def _parts(symbol: Symbol) -> list[Value]:
    """The symbol, and all that it is computed from."""
    found: dict[Value, None] = {}
    pending: list[Value] = [symbol]
    while pending and len(found) < limits.FORMULA_SIZE:
        if (value := pending.pop()) not in found:
            found[value] = None
            if isinstance(value, Symbol) and value.base is not value:
                pending.append(value.base)
            elif isinstance(value, Symbol) and value.formula and _is_computed(value):
                pending += value.formula.operands
    return [symbol] if pending else list(found)


def _inputs(symbol: Symbol) -> list[Symbol]:
    symbols = (part for part in _parts(symbol) if isinstance(part, Symbol))
    return [each for each in symbols if each.base is each and not _is_computed(each)] or [symbol]


def _groups(symbols: Iterable[Symbol]) -> list[list[Symbol]]:
    """Two symbols are in one group if they share an input."""
    groups: list[tuple[set[Symbol], list[Symbol]]] = []
    for symbol in symbols:
        inputs, members = set(_inputs(symbol)), [symbol]
        for other in [group for group in groups if group[0] & inputs]:
            groups.remove(other)
            inputs, members = inputs | other[0], other[1] + members
        groups.append((inputs, members))
    return [members for _, members in groups]


def _bounds_of(symbol: Symbol, inputs: list[Symbol]) -> Iterator[Symbol]:
    """A counter stays below the end of its loop, whether or not the program tests that."""
    for part in _parts(symbol):
        for distance in part.differences.values() if isinstance(part, Symbol) else ():
            if distance.high is not None and set(_inputs(distance)) <= set(inputs):
                yield distance


def _candidates(variable: Symbol, group: list[Symbol], is_alone: bool) -> list[Any]:
    """Small numbers, and those at which some test changes its outcome."""
    if variable.domain is not None:
        return list(variable.domain)
    parts = {part for each in group if variable in _inputs(each) for part in _parts(each)}
    symbols = [part for part in parts if isinstance(part, Symbol)]
    constants = {part.value for part in parts if isinstance(part, Const)}
    constants |= {each.offset for each in symbols} | {each.low for each in symbols}
    constants = {abs(each) for each in constants if isinstance(each, int | float) and each}
    bounds = {bound for each in symbols for bound, _ in each.cuts}
    marks = {each for each in constants | bounds if abs(each) < limits.INTEGER_SIZE}
    small = limits.WITNESS_NUMBERS_OF_SEVERAL
    if is_alone:
        factors = [int(each) for each in constants if 1 < each < limits.INTEGER_SIZE]
        marks = _combined(marks, factors)
        small = max(small, min(2 * int(max(marks, default=0)), limits.WITNESS_NUMBERS))
    numbers: set[Any] = {*range(-1, small), *(int(a) + b for a in marks for b in _NEARBY)}
    has_remainder = any(each.formula and each.formula.operation == "mod" for each in symbols)
    if not variable.whole and not has_remainder:
        edges = sorted({0, *marks})
        numbers |= {*edges, *((a + b) / 2 for a, b in pairwise([*edges, edges[-1] + 1]))}
    others: list[Any] = [*variable.words, _OTHER_WORD] if variable.words else []
    if _none_test(variable) is not None:
        others.append(None)
    return [*sorted(each for each in numbers if _is_in_range(variable, each)), *others]


def _combined(marks: set[float], factors: list[int]) -> set[float]:
    """`i // 100 > 7` changes near a product, and `i % 100 == 7` holds again after each period."""
    cycle, starts = math.lcm(*factors), {0, *marks}
    return {
        *marks,
        *(mark * factor for mark in marks for factor in factors),
        *(mark // factor for mark in marks for factor in factors),
        *(mark + factor for mark in starts for factor in factors),
        *(mark - factor for mark in marks for factor in factors),
        *((mark // cycle + 1) * cycle + rest for mark in starts for rest in starts),
    }


def _column(value: Value, known: dict[Symbol, list[Any]], tries: int) -> list[Any]:
    """What it is in each try. Most tries repeat the operands of another, and are looked up."""
    if not isinstance(value, Symbol):
        assert isinstance(value, Const)
        return [value.value] * tries
    if value not in known:
        formula = value.formula if value.base is value else None
        operands = formula.operands if formula else (value.base,)
        compute = lru_cache(maxsize=None, typed=True)(partial(_computed, value))
        known[value] = list(map(compute, *(_column(each, known, tries) for each in operands)))
    return known[value]


def _computed(symbol: Symbol, *operands: Any) -> Any:
    if _RAISES in operands:
        return _RAISES
    try:
        if symbol.base is not symbol:
            return _as_number(operands[0]) + symbol.offset
        assert symbol.formula is not None
        result = _OPERATIONS[symbol.formula.operation](*map(_as_number, operands))
        return result if _is_in_range(symbol, result) else _RAISES
    except (ArithmeticError, TypeError, ValueError):
        return _RAISES


def _as_number(value: Any) -> Any:
    """Truth is tested as a comparison with 0, also that of a string or of None."""
    return value if isinstance(value, int | float) else int(bool(value))


def _is_in_range(symbol: Symbol, number: float) -> bool:
    is_too_low = symbol.low is not None and number < symbol.low
    return not is_too_low and (symbol.high is None or number <= symbol.high)


def _tests(symbol: Symbol) -> list[Guard]:
    """Each test that was made on the symbol."""
    is_none = _none_test(symbol)
    tests = [*symbol.cuts.values(), *(symbol.words or {}).values()]
    return tests if is_none is None else [*tests, is_none]


def _outcomes_of_each(symbol: Symbol, values: list[Any]) -> list[tuple[bool, ...] | None]:
    """Which of `_tests` each value passes; None where the program would raise."""
    known = {each: tuple(_outcomes(symbol, each)) for each in set(values) - {_RAISES}}
    return list(map(known.get, values))


def _outcomes(symbol: Symbol, value: Any) -> Iterator[bool]:
    number = _as_number(value)
    for bound, inclusive in symbol.cuts:
        yield number <= bound if inclusive else number < bound
    for word in symbol.words or ():
        yield value == word
    if _none_test(symbol) is not None:
        yield value is None


def _none_test(symbol: Symbol) -> Guard | None:
    """Where it cannot be told whether a value is None, no value that is tried settles that."""
    return symbol.none_when if isinstance(symbol, Unknown) and symbol.none_kind < OPAQUE else None
