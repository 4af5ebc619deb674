"""Stands in for a long call that is made again as it was before, such as a model's in a later pass.

The stand-in claims no less than the call could do, so it is one of the `shortcuts`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from gradguard.interpreter.values import NONE, Arguments, Value
from gradguard.shortcuts import Shortcuts

if TYPE_CHECKING:
    from gradguard.interpreter.classes import Instance
    from gradguard.interpreter.machine import Machine

# Gives values like those that the first call made, for new arguments.
Repetition = Callable[[Arguments], list[Value]]


class Change(NamedTuple):
    born: int  # the step that made the changed object
    owner: Instance | None  # if an attribute was set
    name: str
    value: Value


class CallStart(NamedTuple):
    steps: int
    changes: int
    of_host: object


class RepeatedCalls:
    def __init__(self, shortcuts: Shortcuts) -> None:
        self._shortcuts = shortcuts
        self._changes: list[Change] = []
        self._known: dict[Value, dict[Hashable, Callable[[Arguments], Value]]] = {}  # by function
        self._stored_once: set[Hashable] = set()

    def begin_root(self) -> None:
        self._changes.clear()
        self._known.clear()
        self._stored_once.clear()

    def repeat(self, m: Machine, function: Value, args: Arguments) -> Value | None:
        known = self._known.get(function)
        if not known or not (repetition := known.get((m.node, m.host.call_key(m, args)))):
            return None
        return repetition(args) if self._shortcuts.take() else None

    def note(
        self, born: int, owner: Instance | None = None, name: str = "", value: Value = NONE
    ) -> None:
        if self._shortcuts.are_allowed:
            self._changes.append(Change(born, owner, name, value))

    def start(self, m: Machine) -> CallStart | None:
        """None in an exact run, which repeats no call."""
        if not self._shortcuts.are_allowed:
            return None
        return CallStart(m.steps, len(self._changes), m.host.mark())

    def record(
        self, m: Machine, function: Value, args: Arguments, result: Value, start: CallStart
    ) -> None:
        """Keeps a long call, unless it has changed anything older than itself but attributes."""
        changes = [each for each in self._changes[start.changes :] if each.born <= start.steps]
        if any(each.owner is None for each in changes):
            return
        stores = {(each.owner, each.name): each.value for each in changes if each.owner}
        key = m.node, m.host.call_key(m, args)
        # What it has stored may change what it does next time, so that is followed too.
        if stores and (function, key) not in self._stored_once:
            self._stored_once.add((function, key))
            return
        made = m.host.repetition(m, args, [result, *stores.values()], start.of_host)

        def repeat(args: Arguments) -> Value:
            assert made
            new_result, *values = made(args)
            for (owner, name), value in zip(stores, values, strict=True):
                owner.put(m, name, value)
            return new_result

        if made:
            self._known.setdefault(function, {})[key] = repeat
