"""What code that was not followed could reach, and when it ran.

Recording an exposure costs almost nothing. What it reaches is worked out only for a hazard: by
`analysis/doubts.py` for the finding, and by `analysis/fix_evidence/` for its fixes.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal

from gradguard.interpreter.choice import Choice
from gradguard.interpreter.classes import Class, Instance, Property, StaticMethod
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Scope
from gradguard.interpreter.functions import Function, Partial, Wrapped
from gradguard.interpreter.modules import Module
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.interpreter.values import Const, Method, Value
from gradguard.library.state import torch_state
from gradguard.library.tensor import roles

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

# call: of unknown code. forward: of an unknown network. cut-off: of the user's own function.
# scope: an unknown context manager or decorator, around code that was followed.
Kind = Literal["call", "forward", "cut-off", "scope"]

# Their code may read what it is handed and may call a callback. It changes no grad mode, no
# `requires_grad` and no gradient, but in the functions of torch that have a model.
_INERT_PACKAGES = sys.stdlib_module_names | {
    *("matplotlib", "numpy", "pandas", "tensorboardX", "torch", "tqdm", "wandb"),
}
_WITHOUT_TENSORS = _INERT_PACKAGES - {"torch", "importlib", "pickle", "functools", "builtins"}


class Exposure:
    __slots__ = ("code", "given", "keeper", "kind", "site", "time", "until", "when")

    def __init__(self, m: Machine, kind: Kind, code: Value, given: Iterable[Value]) -> None:
        state = torch_state(m)
        self.kind, self.code, self.given = kind, code, list(given)
        self.site, self.when = m.site(), m.path
        self.time = self.until = state.tape.time  # it comes after the event with this time
        self.keeper = _keeper(code)
        state.exposures.append(self)

    @property
    def package(self) -> str:
        return package_of(self.code)

    @property
    def is_inert(self) -> bool:
        return self.package in _INERT_PACKAGES

    @property
    def takes_only_flags(self) -> bool:
        """A library's switch is a function of the package, and takes at most a flag."""
        is_function = isinstance(self.keeper, str) and self.kind == "call"
        return is_function and all(type(value) is Const for value in self.given)

    @property
    def only_reads_values(self) -> bool:
        """Torch's other functions, and wandb, may also write a tensor, or put a hook on it."""
        is_saving = getattr(self.code, "qualified", "") == "torch.save"
        return is_saving or (self.is_inert and self.package not in ("torch", "wandb"))

    @property
    def callbacks(self) -> list[Value]:
        """The code may call these at any later time."""
        given = self.given if self.kind == "call" and self.package != "inspect" else ()
        found = [each for each in given if isinstance(each, Function | Partial | Wrapped | Method)]
        # After `f = decorate(f)`, the function runs when the program calls it.
        return [each for each in found if not self._decorates(each)]

    def _decorates(self, value: Value) -> bool:
        wrapper: Value | None = value.unread_decorator if isinstance(value, Function) else None
        while isinstance(wrapper, Unknown) and wrapper.made_by:
            if wrapper.made_by[0] is self.code:
                return True
            wrapper = wrapper.made_by[1].get(0)
        return False


def package_of(value: Value) -> str:
    """Of an unknown function, or of the one that made the object whose method this is."""
    seen: set[Value] = set()
    while isinstance(value, Unknown) and not value.qualified and value not in seen:
        seen.add(value)
        value = value.made_by[0] if value.made_by else value.owner or value
    return value.qualified.partition(".")[0] if isinstance(value, Unknown) else ""


def is_inert_function(callee: Unknown) -> bool:
    return callee.qualified.partition(".")[0] in _INERT_PACKAGES


def gives_no_tensor(callee: Unknown) -> bool:
    return package_of(callee) in _WITHOUT_TENSORS


def _keeper(code: Value) -> Hashable:
    """Who may remember the arguments: a method's object, or a function's package."""
    seen: set[Value] = set()
    while isinstance(code, Unknown) and not code.made_by and code not in seen:
        seen.add(code)
        if code.qualified:
            return None if is_inert_function(code) else package_of(code)
        code = code.owner if isinstance(code.owner, Unknown) else code
    return code if isinstance(code, Unknown) else None


class Reach:
    """Finds the values that can be got at from others, as they are when a root has ended."""

    def __init__(self, m: Machine) -> None:
        self._m = m
        self._kept: dict[Hashable, list[Value]] = {}
        for exposure in torch_state(m).exposures:
            if exposure.keeper is not None and exposure.kind != "forward":
                self._kept.setdefault(exposure.keeper, []).extend(exposure.given)
        self._known: dict[Exposure, set[Value]] = {}

    def of(self, exposure: Exposure) -> set[Value]:
        """What it was given, now or in another call, and the object whose method it is."""
        if exposure not in self._known:
            code, keeper = exposure.code, exposure.keeper
            owner = code.owner if isinstance(code, Unknown) and not code.made_by else None
            starts = [code, *exposure.given, *self._kept.get(keeper, ())]
            starts += [each for each in (keeper, owner) if isinstance(each, Value)]
            self._known[exposure] = self.from_values(starts)
        return self._known[exposure]

    def from_values(self, values: Iterable[Value]) -> set[Value]:
        pending, found = list(values), set[Value]()
        while pending:
            if type(value := pending.pop()) is not Const and value not in found:
                found.add(value)
                pending += self._parts(value)
        return found

    def _parts(self, value: Value) -> Iterable[Value]:
        if isinstance(value, Choice):
            return (option for option, _ in value.options)
        if isinstance(value, SequenceValue):
            return value.frozen_parts()
        if isinstance(value, Dictionary):
            return value.slots.values()
        if isinstance(value, Instance):
            return filter(None, (*value.attrs.values(), value.contents, value.cls))
        if isinstance(value, Class):
            return (part for base in value.mro if base.node for part in base.attrs.values())
        if isinstance(value, Function):
            return self._free_variables(value)
        if isinstance(value, Partial):
            return (value.function, *value.bound.values())
        if isinstance(value, Wrapped | StaticMethod):
            return (value.function,)
        if isinstance(value, Property):
            return (value.getter,)
        if isinstance(value, Method):
            return (value.receiver,) if isinstance(value.receiver, Value) else ()
        return self._parts_of_unknown(value) if isinstance(value, Unknown) else ()

    def _parts_of_unknown(self, value: Unknown) -> Iterator[Value]:
        role = roles.known(value)
        yield from filter(
            None, (role.tensor, role.weights, role.optimizer and role.optimizer.groups)
        )
        yield from (part for part in value.attrs.values() if not isinstance(part, Symbol))
        yield from self._kept.get(value, ())
        if value.made_by and not roles.is_tensor(value):  # it may hold what it was made from
            maker, args = value.made_by
            yield from args.values()
            if isinstance(keeper := _keeper(maker), Value):
                yield keeper

    def _free_variables(self, function: Function) -> Iterator[Value]:
        names, attributes = function.module.mentions(function.node)
        for name in names:
            scope: Scope | None = function.closure
            while scope is not None and name not in scope.names:
                scope = scope.parent
            value = scope.names[name] if scope else self._unused_function(function.module, name)
            if isinstance(value, Module):
                yield from (v for k, v in value.scope.names.items() if k in attributes)
            elif value is not None:
                yield value
        yield from function.defaults.values()

    def _unused_function(self, module: Module, name: str) -> Value | None:
        """A module binds a name only when it is first used."""
        is_function = any(
            isinstance(s, ast.FunctionDef) for s in module.outline.behind.get(name, ())
        )
        return module.find(self._m, name) if is_function else None
