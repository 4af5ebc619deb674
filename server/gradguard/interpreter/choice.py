"""A value that differs from path to path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, cast

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.interpreter.values import MISSING, NONE, Arguments, Value, Visitor, same

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

Option = tuple[Value, Guard]


class Choice(Value):
    """It has two or more options, whose guards exclude each other. None is itself a choice."""

    __slots__ = ("options",)
    takes_name = True

    def __init__(self, options: list[Option]) -> None:
        self.options = options

    def narrowed(self, m: Machine) -> Value:
        """What is left of the choice on the current path; MISSING if nothing is."""
        overlap, path = m.logic.overlap, m.path
        left = [o for o in self.options if o[0] is not MISSING and overlap(o[1], path)]
        if len(left) > 1:
            return self if len(left) == len(self.options) else Choice(left)
        # An option that is left only because its guard was lost need not be the value at all.
        return left[0][0] if left and not m.logic.is_lost(left[0][1]) else MISSING

    def spread(self, m: Machine, act: Callable[[Value], Value | None]) -> Value:
        """Acts on each option under its guard, and joins the results."""
        before = after = m.path
        results = []
        m.steps += 1
        for value, guard in self.options:
            if value is not MISSING and (path := m.logic.both(before, guard)):
                m.path = path
                results.append((act(value) or NONE, guard))
                if m.path != path:  # a loop body run from here may break or return
                    after = m.logic.either(m.logic.without(after, path), m.path)
        m.path = after
        return join(m, results)

    def attr(self, m: Machine, name: str) -> Value:
        if self._merges() and (merged := self.options[0][0].merged_attr(m, self, name)):
            return merged
        return self.spread(m, lambda value: value.attr(m, name))

    def bind(self, receiver: Value, owner: Value) -> Value:
        return Choice([(value.bind(receiver, owner), guard) for value, guard in self.options])

    def has_attr(self, m: Machine, name: str) -> Guard:
        return self.where(m, lambda value: value.has_attr(m, name))

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        self.spread(m, lambda target: target.set_attr(m, name, value))

    def call(self, m: Machine, args: Arguments) -> Value:
        node = m.node

        def call(value: Value) -> Value:
            m.node = node
            return value.call(m, args)

        plain = [(m.host.plain_callee(value), guard) for value, guard in self.options]
        return (
            for_each_option(m, join(m, plain), call)
            if plain != self.options
            else self.spread(m, call)
        )

    def item(self, m: Machine, index: Value) -> Value:
        return self.spread(m, lambda value: value.item(m, index))

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        self.spread(m, lambda target: target.set_item(m, index, value))

    def delete_item(self, m: Machine, index: Value) -> None:
        self.spread(m, lambda target: target.delete_item(m, index))

    def each(self, m: Machine, visit: Visitor) -> None:
        # One of several data loaders: running the loop's body for each would show nothing new.
        if all(type(value).each is Value.each or m.is_unknown(value) for value, _ in self.options):
            super().each(m, visit)
        else:
            self.spread(m, lambda value: value.each(m, visit))

    def unpack(self, m: Machine, count: int) -> list[Value]:
        columns: list[list[Option]] = [[] for _ in range(count)]

        def add(value: Value) -> None:
            for column, part in zip(columns, value.unpack(m, count), strict=True):
                column.append((part, m.path))

        self.spread(m, add)
        return [join(m, column) for column in columns]

    def length(self, m: Machine) -> Value:
        return self.spread(m, lambda value: value.length(m))

    def contains(self, m: Machine, value: Value) -> Guard:
        return self.where(m, lambda container: container.contains(m, value))

    def truth(self, m: Machine) -> Guard:
        return self.where(m, lambda value: value.truth(m))

    def where(self, m: Machine, test: Callable[[Value], Guard]) -> Guard:
        result, logic, always = FALSE, m.logic, True
        for value, guard in self.options:
            if logic.overlap(guard, m.path):
                holds = test(value)
                always = always and holds == TRUE
                result = logic.either(result, logic.both(guard, holds))
        return TRUE if always else result

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        if other is not None and other.merges:
            return other.operate(m, name, self, not flipped)
        merging = next((value for value, _ in self.options if value.merges), None)
        if merging and (self._merges() or (isinstance(other, Choice) and other._merges())):
            return merging.merged_operate(m, self, name, other, flipped)
        if other is None:
            return self.spread(m, lambda value: m.unary(name, value))
        if flipped:
            return self.spread(m, lambda value: m.binary(name, other, value))
        return self.spread(m, lambda value: m.binary(name, value, m.narrow(other)))

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value:
        return self.spread(m, lambda value: m.in_place(name, value, other))

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        """Where each manager only sets a mode, all are entered and the body runs once."""
        managers = [value.only_when(m, guard) for value, guard in self.options]

        def enter(position: int) -> None:
            if position == len(managers):
                return body(NONE)
            cast("Value", managers[position]).within(m, lambda _: enter(position + 1))

        if all(managers):
            enter(0)
        else:
            self.spread(m, lambda value: value.within(m, body))

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        for value, _ in self.options:
            value.take_name(owner, name, depth)

    def _merges(self) -> bool:
        return all(value.merges for value, _ in self.options)


def join(m: Machine, options: Iterable[Option]) -> Value:
    """One value for several that hold under guards which exclude each other."""
    merged: list[Option] = []
    for value, guard in options:
        for part, condition in value.options if type(value) is Choice else ((value, TRUE),):
            if not (condition := m.logic.both(guard, condition)):
                continue
            for index, (known, earlier) in enumerate(merged):
                if same(known, part):
                    merged[index] = known, m.logic.either(earlier, condition)
                    break
            else:
                merged.append((part, condition))
    if len(merged) == 1:
        return merged[0][0]
    if len(merged) > 1 and (merged := m.condense(merged)) and len(merged) == 1:
        return merged[0][0]
    if len(merged) > limits.ALTERNATIVES:
        m.give_up(Reason.FORGOTTEN_ALTERNATIVES)
        return m.unknown()
    return Choice(merged) if merged else m.unknown()


def either_or(m: Machine, condition: Guard, then: Value, otherwise: Value) -> Value:
    if condition <= TRUE:
        return then if condition else otherwise
    return join(m, ((then, condition), (otherwise, m.logic.negate(condition))))


def selectors(m: Machine, count: int, kind: int = OPAQUE) -> list[Guard]:
    """Guards for "one of these"."""
    guards, rest = [], TRUE
    for _ in range(count - 1):
        chosen = m.logic.variable(kind)
        guards.append(m.logic.both(rest, chosen))
        rest = m.logic.without(rest, chosen)
    return [*guards, rest]


def options_of(value: Value) -> Sequence[Option]:
    return value.options if type(value) is Choice else ((value, TRUE),)


def for_each_option(m: Machine, value: Value, act: Callable[[Value], Value | None]) -> Value:
    return value.spread(m, act) if type(value) is Choice else act(value) or NONE


def where(m: Machine, value: Value, test: Callable[[Value], Guard]) -> Guard:
    return value.where(m, test) if type(value) is Choice else test(value)
