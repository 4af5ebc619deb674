"""Operators and comparisons on constants and symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.choice import Choice, where
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Formula, Scalar, Symbol, Unknown, key_of
from gradguard.interpreter.values import Const, Flag, Value, constant, flag

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

COMPARISONS = frozenset(("eq", "ne", "lt", "le", "gt", "ge"))


def binary(m: Machine, name: str, left: Value, right: Value) -> Value:
    if type(left) is Const and type(right) is Const:
        return _fold(m, name, left.value, right.value)
    if result := left.operate(m, name, right, False) or right.operate(m, name, left, True):
        return result
    if name in COMPARISONS:
        return flag(compare(m, name, left, right))
    if name in ("and", "or") and Flag in (type(left), type(right)):
        merge = m.logic.both if name == "and" else m.logic.either
        return flag(merge(left.truth(m), right.truth(m)))
    if name == "mod" and isinstance(text := constant(left), str):
        parts = right.frozen_parts() if isinstance(right, SequenceValue) else []
        known = parts and all(type(part) is Const for part in parts)
        return _fold(m, name, text, tuple(map(constant, parts))) if known else Scalar(OPAQUE)
    return _calculate(m, name, left, right) or m.unknown()


def unary(m: Machine, name: str, value: Value) -> Value:
    if type(value) is Const:
        return _fold(m, name, value.value)
    if result := value.operate(m, name, None, False):
        return result
    return _derive(name, value) if isinstance(value, Symbol) else m.unknown()


def compare(m: Machine, name: str, left: Value, right: Value) -> Guard:
    if type(left) is Choice:
        return left.where(m, lambda value: compare(m, name, value, right))
    if type(right) is Choice:
        return right.where(m, lambda value: compare(m, name, left, value))
    if name in ("eq", "ne"):
        guard = equal(m, left, right)
        return guard if name == "eq" else m.logic.negate(guard)
    if name in ("gt", "ge"):
        left, right = right, left
    inclusive = name in ("le", "ge")
    a, b = _number(left), _number(right)
    if a is not None and b is not None:
        return int(a <= b if inclusive else a < b)
    if isinstance(left, Symbol) and b is not None:
        return left.below(m, b, inclusive)
    if isinstance(right, Symbol) and a is not None:
        return m.logic.negate(right.below(m, a, not inclusive))
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        return compare(m, "le" if inclusive else "lt", *difference(left, right))
    return m.logic.variable(OPAQUE)


def equal(m: Machine, left: Value, right: Value) -> Guard:
    if left is right:
        return TRUE
    if Choice in (type(left), type(right)):
        return where(m, left, lambda a: where(m, right, lambda b: equal(m, a, b)))
    if type(left) is Const:
        if type(right) is Const:
            return int(left.value == right.value)
        left, right = right, left
    if type(right) is Const:
        if isinstance(left, Flag):
            return {True: left.guard, False: m.logic.negate(left.guard)}.get(right.value, FALSE)
        if isinstance(left, Symbol):
            return _remainder_is(m, left, right) or left.equals(m, right.value)
        return FALSE
    if isinstance(left, Symbol) and isinstance(right, Symbol):
        if guard := _remainder_is(m, left, right):
            return guard
        if _is_named(left) and _is_named(right):
            return FALSE
        return equal(m, *difference(left, right))
    if isinstance(left, SequenceValue) and isinstance(right, SequenceValue):
        ours, theirs = left.exact(m), right.exact(m)
        if ours is not None and theirs is not None:
            guard = int(len(ours) == len(theirs))
            if _is_nested_deeply(left, limits.KEY_DEPTH):
                m.give_up(Reason.DEEP_CONTAINER)
                return m.logic.both(guard, m.logic.variable(OPAQUE))
            for a, b in zip(ours, theirs, strict=False):
                m.tick()
                guard = m.logic.both(guard, equal(m, a, b))
            return guard
        return m.logic.variable(OPAQUE)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Symbol):
            return one.question(m, ("is", key_of(other)), OPAQUE)
    return m.logic.variable(OPAQUE) if Flag in (type(left), type(right)) else FALSE


def difference(left: Symbol, right: Symbol) -> tuple[Value, Value]:
    """Two values that compare as these do, one of them a constant."""
    a, b = left.base, right.base
    if a is b:
        return Const(left.offset), Const(right.offset)
    if a in b.differences:
        return difference(right, left)[::-1]

    if b not in a.differences:
        # A counter and a number that is not its loop's bound may be related in ways we miss.
        a.differences[b] = Scalar(OPAQUE if a.is_index or b.is_index else max(a.kind, b.kind))
        a.differences[b].whole = a.whole and b.whole
        a.differences[b].formula = Formula("sub", (a, b))
    return a.differences[b], Const(right.offset - left.offset)


def shifted(symbol: Symbol, amount: float) -> Symbol:
    base, offset = symbol.base, symbol.offset + amount
    if not offset:
        return base

    def make() -> Symbol:
        result = base.sibling(base.kind)
        result.base, result.offset = base, offset
        result.whole, result.is_index = base.whole, base.is_index
        return result

    return base.remember(("plus", offset), make)


def _calculate(m: Machine, name: str, left: Value, right: Value) -> Value | None:
    a, b = _number(left), _number(right)
    if isinstance(left, Symbol) and b is not None and name in ("add", "sub"):
        return shifted(left, b if name == "add" else -b)
    if isinstance(right, Symbol) and a is not None:
        if name == "add":
            return shifted(right, a)
        is_free = right.base.domain is None and not right.base.cuts
        if name == "mod" and a == 0:
            return left
        if name == "mod" and 0 < a <= 2 and is_free:
            m.give_up(Reason.LONG_PERIOD)
            right.base.taken_above = max(a - right.offset, right.base.taken_above or 0)
            return left
    if name == "mod" and isinstance(left, Symbol) and isinstance(right, Symbol | Const):
        if isinstance(remainder := _remainder(left, right), Symbol):
            # A pass is known by how far the counter has moved since this code first saw it.
            first = left.base.remember(("offset at", m.node), lambda: left.offset)
            remainder.turn = left.offset - first
        return remainder
    if not isinstance(left, Symbol | Const | Flag) or not isinstance(right, Symbol | Const | Flag):
        return None
    if not isinstance(left, Symbol) and not isinstance(right, Symbol):
        return Scalar(OPAQUE)
    return _derive(name, left, right)


def _derive(name: str, *operands: Value) -> Symbol:
    symbols = [value for value in operands if isinstance(value, Symbol)]

    def make() -> Symbol:
        unknowns = [value for value in symbols if isinstance(value, Unknown)]
        unknown = max(unknowns, key=lambda each: each.tag is not None) if unknowns else symbols[0]
        result = unknown.sibling(max(value.kind for value in symbols))
        result.is_index = any(value.is_index for value in symbols)
        result.formula = Formula(name, operands)
        return result

    return symbols[0].remember((name, *map(key_of, operands)), make)


def _remainder(value: Symbol, period: Value) -> Value:
    size = constant(period)
    if isinstance(size, int) and size > 0:
        if size == 1:
            return Const(0)
        value = shifted(value.base, value.offset % size)

    def make() -> Scalar:
        # "Every so often" does happen, whatever the counter is.
        result = Scalar(FREE, 0, size - 1 if isinstance(size, int) else None)
        result.formula = Formula("mod", (value, period))
        return result

    return value.remember(("mod", key_of(period)), make)


def _remainder_is(m: Machine, value: Symbol, wanted: Value) -> Guard | None:
    """`t % k == k - 1` is the same test as `(t + 1) % k == 0`."""
    if value.formula is None or value.formula.operation != "mod":
        return None
    counter, period = value.formula.operands
    if not isinstance(counter, Symbol) or (type(period) is Const and _number(period) is None):
        return None
    if isinstance(period, Symbol) and isinstance(wanted, Symbol) and wanted.base is period.base:
        shift = period.offset - wanted.offset
    elif (number := _number(wanted)) is not None and 0 <= number < constant(
        period, limits.INTEGER_SIZE
    ):
        shift = -number
    else:
        return None
    moved = _remainder(shifted(counter, shift), period)
    assert isinstance(moved, Symbol)
    moved.turn = value.turn
    return moved.equals(m, 0)


def _is_nested_deeply(value: Value, depth: int) -> bool:
    if not isinstance(value, SequenceValue):
        return False
    return not depth or any(
        _is_nested_deeply(part, depth - 1) for part in set(value.frozen_parts())
    )


def _is_named(value: Symbol) -> bool:
    return isinstance(value, Unknown) and bool(value.qualified)


def _number(value: Value) -> float | None:
    number = constant(value)
    return number if isinstance(number, int | float) and number == number else None


def _fold(m: Machine, name: str, *operands: Any) -> Value:
    sizes = [abs(x) for x in operands if isinstance(x, int)]
    grows = name in ("pow", "lshift") or any(isinstance(x, str | bytes) for x in operands)
    if grows and name in ("pow", "lshift", "mul") and sizes and sizes[-1] > limits.EXPONENT:
        return too_large(m)
    function: Callable[..., Any] = getattr(operator, f"__{name}__")
    if name == "mod" and isinstance(operands[0], str | bytes) and not is_tame(operands[0]):
        return too_large(m)
    try:
        return bounded(m, function(*operands))
    except (ArithmeticError, TypeError, ValueError):
        return Unknown()


def is_tame(template: str | bytes) -> bool:
    """A format string without a width that could fill the memory."""
    digits = 0
    for character in str(template):
        digits = digits + 1 if character.isdigit() else 0
        if digits > limits.FORMAT_WIDTH_DIGITS or character == "*":
            return False
    return True


def bounded(m: Machine, value: Any) -> Value:
    too_long = isinstance(value, str | bytes) and len(value) > limits.TEXT_SIZE
    too_big = type(value) is int and abs(value) > limits.INTEGER_SIZE
    return too_large(m) if too_long or too_big else Const(value)


def too_large(m: Machine) -> Value:
    """Stands for a constant that is not computed."""
    m.give_up(Reason.LARGE_VALUE)
    return Scalar(OPAQUE)
