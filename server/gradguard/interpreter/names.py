"""Reading and binding names, and assigning to targets."""

from __future__ import annotations

import ast
import builtins
from typing import TYPE_CHECKING

from gradguard.interpreter.choice import Choice, for_each_option
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Scope
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown, setting
from gradguard.interpreter.values import MISSING, NONE, Const, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def load(m: Machine, node: ast.Name) -> Value:
    name = node.id
    scope: Scope | None = m.frame.scope
    while scope is not None:
        value = scope.names.get(name)
        if value is not None:
            if type(value) is Choice:
                value = value.narrowed(m)
            return Unknown(name) if value is MISSING else value
        scope = scope.parent
    module = m.frame.module
    if found := module.find(m, name):
        return m.narrow(found, strict=True)
    if hasattr(builtins, name):
        return m.external(f"builtins.{name}")
    if usual := m.host.guesses.usual_import(name):
        return m.external(usual)
    unknown = module.scope.names[name] = setting(name)
    unknown.is_setting = m.host.guesses.is_settings(name)
    return unknown


def scope_of(m: Machine, name: str) -> Scope:
    frame = m.frame
    return frame.outer_names.get(name, frame.scope) if frame.outer_names else frame.scope


def bind(m: Machine, name: str, value: Value) -> None:
    scope = scope_of(m, name)
    if m.path == scope.live:
        scope.names[name] = value
    else:
        m.store(scope.names, name, value, scope.live)


def delete_attr(m: Machine, owner: Value, name: str) -> None:
    def one(option: Value) -> None:
        if isinstance(option, Instance):
            option.delete_attr(m, name)
        else:
            option.set_attr(m, name, NONE)

    for_each_option(m, owner, one)


def assign(m: Machine, target: ast.expr, value: Value, statement: ast.AST | None = None) -> None:
    """`statement` is what a write into a tensor is blamed on."""
    if type(target) is ast.Name:
        if value.takes_name and statement:  # a loop's variable is no name to know it by
            value.take_name(None, target.id, m.frame.depth)
        bind(m, target.id, value)
    elif type(target) is ast.Attribute:
        owner = m.evaluate(target.value)
        m.node = statement or target
        owner.set_attr(m, target.attr, value)
    elif type(target) is ast.Subscript:
        container, index = m.evaluate(target.value), m.evaluate(target.slice)
        m.node = statement or target
        container.set_item(m, index, value)
    elif isinstance(target, ast.Tuple | ast.List):
        m.node = statement or target
        for part, item in zip(target.elts, _unpack(m, target.elts, value), strict=True):
            assign(m, part.value if isinstance(part, ast.Starred) else part, item, statement)


def _unpack(m: Machine, targets: list[ast.expr], value: Value) -> list[Value]:
    star = next((i for i, part in enumerate(targets) if isinstance(part, ast.Starred)), None)
    if star is None:
        return value.unpack(m, len(targets))
    after = len(targets) - star - 1

    def middle(option: Value) -> Value:
        items = option.exact(m) if isinstance(option, SequenceValue) else None
        return SequenceValue(m, "list", (items or [])[star : -after or None], open=items is None)

    return [
        *(value.item(m, Const(index)) for index in range(star)),
        for_each_option(m, value, middle),
        *(value.item(m, Const(index - after)) for index in range(after)),
    ]
