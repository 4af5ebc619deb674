"""The exceptions that a program expects, as in `try: h = h.detach()`, `except AttributeError:`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.guards import FALSE, OPAQUE, Guard
from gradguard.interpreter.choice import where
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NONE, Arguments, Const, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_ANY = ("Exception", "BaseException")


class Suppress(Value):
    """`contextlib.suppress`."""

    def __init__(self, args: Arguments) -> None:
        names = (getattr(each, "name", "") for each in args.positional)
        self.caught = tuple(filter(None, names))

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        body(NONE)

    def only_when(self, m: Machine, guard: Guard) -> Value | None:
        return self


def name_of(node: ast.expr | None) -> str:
    """Of the class in `raise Done()` or `except errors.Done`."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", getattr(node, "id", "")))


def caught_by(handler: ast.ExceptHandler) -> tuple[str, ...]:
    if handler.type is None:
        return _ANY
    return tuple(map(name_of, getattr(handler.type, "elts", [handler.type])))


def catches(caught: Iterable[str], exception: str) -> bool:
    bases = getattr(getattr(builtins, exception, None), "__mro__", ())
    return not {exception, *_ANY, *(base.__name__ for base in bases)}.isdisjoint(caught)


def handler_of(node: ast.Try, exception: str) -> ast.ExceptHandler | None:
    """The bases of a class that is not Python's are not known, so any handler may catch it."""
    fitting = (each for each in node.handlers if catches(caught_by(each), exception))
    possible = () if hasattr(builtins, exception) else node.handlers
    return next(fitting, None) or next(iter(possible), None)


def is_probe(body: list[ast.stmt]) -> bool:
    """Around more code, a handler is for accidents, and our doubt about a name must not end it."""
    is_simple = not any(hasattr(statement, "body") for statement in body)
    return is_simple and len(body) <= limits.PROBE_STATEMENTS


def fail(m: Machine, exception: str, when: Guard) -> bool:
    """Raises, if the program expects that here. Returns whether no path is left."""
    frame = m.frame
    if catches(frame.probes, exception) and (failing := m.logic.both(m.path, when)):
        frame.raised, frame.exception = m.logic.either(frame.raised, failing), exception
        m.path = m.logic.without(m.path, failing)
    return not m.path


def lacks_attribute(m: Machine, owner: Value, name: str) -> bool:
    """Raises where the attribute is missing. Returns whether no path is left."""

    def lacks(value: Value) -> Guard:
        if isinstance(value, Instance) and value.cls.node and not value.contents:
            return _perhaps_not(m, value.has_attr(m, name))
        is_tuple = isinstance(value, SequenceValue) and value.kind == "tuple"
        is_fixed = is_tuple or type(value) is Const
        return m.logic.negate(value.has_attr(m, name)) if is_fixed else FALSE

    return not name.startswith("__") and fail(m, "AttributeError", where(m, owner, lacks))


def lacks_key(m: Machine, container: Value, key: Value) -> bool:
    if not isinstance(container, Dictionary) or container.factory:
        return False
    return fail(m, "KeyError", _perhaps_not(m, container.contains(m, key)))


def _perhaps_not(m: Machine, is_there: Guard) -> Guard:
    """Code that was not followed may have added what seems to be missing."""
    missing = m.logic.negate(is_there)
    return missing and m.logic.both(missing, m.logic.variable(OPAQUE))
