"""Values that only a guess takes for options, such as the fields of a parameter named `cfg`."""

from __future__ import annotations

from gradguard.guards import Guard
from gradguard.interpreter.machine import Machine
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.library.naming import name_of


class LikelyOptions:
    def __init__(self, m: Machine) -> None:
        self._m = m

    def at_default(self, subject: object) -> Guard | None:
        """Where a constructor's parameter has the value that its author gave it."""
        if not isinstance(subject, Symbol) or subject not in self._m.opened_defaults:
            return None
        return subject.equals(self._m, self._m.opened_defaults[subject][1])

    def claim(self, subjects: list[object]) -> str:
        names = [f"`{name}`" for name in dict.fromkeys(map(self._name, subjects)) if name]
        if len(names) == 1:
            return f"{names[0]} is an option that may have any value"
        return f"{' and '.join(names) or 'the tested values'} are options that may have any values"

    def _name(self, subject: object) -> str:
        if not isinstance(subject, Symbol):
            return ""
        if subject in self._m.opened_defaults:
            return self._m.opened_defaults[subject][0]
        if subject.formula:
            return next(filter(None, map(self._name, subject.formula.operands)), "")
        return name_of(subject) if isinstance(subject, Unknown) else ""
