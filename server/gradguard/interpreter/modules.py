"""The user's modules. Only a script runs in order; a name of any other is bound when it is used."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from gradguard.gaps import Reason
from gradguard.guards import OPAQUE, TRUE, Guard
from gradguard.interpreter.frames import Frame, Scope
from gradguard.interpreter.functions import FunctionNode, default_nodes
from gradguard.interpreter.outline import outline_of, own_nodes
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Const, Value, constant
from gradguard.source.files import SourceError, SourceFile
from gradguard.source.workspace import Workspace

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

T = TypeVar("T")


class Module(Value):
    def __init__(self, source: SourceFile, is_main: bool) -> None:
        self.source = source
        self.scope = Scope(None, TRUE)
        self.scope.names["__name__"] = Const("__main__" if is_main else "imported")
        self.scope.names["__file__"] = Const(source.path)
        self.outline = outline_of(source)
        self.stars: list[Value] = []
        self._has_stars = False
        self._is_unused = not is_main
        self._done: set[ast.stmt] = set()
        self._looking_for: set[str] = set()

    def run_as_script(self, m: Machine, in_order: bool) -> None:
        statements = self.outline.in_order
        if not (in_order or self.outline.has_flow):
            m.give_up(Reason.LARGE_MODULE)
            statements = [each for each in statements[-1:] if _starts_program(each)]
        self._done.update(statements)
        m.run(statements)

    def find(self, m: Machine, name: str) -> Value | None:
        """A global of this module, or one that it star-imports."""
        names = self.scope.names
        if name in names or name in self._looking_for:
            return names.get(name)
        if self._is_unused:
            self._is_unused = False
            m.host.imported(m, self)
        self._looking_for.add(name)
        try:
            self._define(m, name)
            if name not in names and (value := self._from_stars(m, name)):
                names[name] = value
        finally:
            self._looking_for.discard(name)
        return names.get(name)

    def attr(self, m: Machine, name: str) -> Value:
        value = self.find(m, name)
        if value is None and os.path.basename(self.source.path) == "__init__.py":
            value = m.importer.local(name, self.source.path, level=1)
        if value is None:
            value = self.scope.names[name] = Unknown(name)
        return m.narrow(value, strict=True)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return TRUE if self.find(m, name) else m.logic.variable(OPAQUE)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        self.find(m, name)
        m.note_change()
        m.store(self.scope.names, name, value, TRUE)

    def outside_the_flow(self, m: Machine, scope: Scope, act: Callable[[], T]) -> T:
        """Does now what Python did at import time, before any branch or loop was entered."""
        saved = m.frame, m.path, m.node, m.repeating, m.loop_depth
        m.frame, m.path, m.repeating, m.loop_depth = Frame(self, scope, m.frame), TRUE, 0, 0
        try:
            return act()
        finally:
            m.frame, m.path, m.node, m.repeating, m.loop_depth = saved

    def is_generator(self, node: FunctionNode) -> bool:
        outline = self.outline
        if not outline.has_yield:
            return False
        if node not in outline.generators:
            kinds = (ast.Yield, ast.YieldFrom)
            outline.generators[node] = any(isinstance(inner, kinds) for inner in own_nodes(node))
        return outline.generators[node]

    def defaults(self, node: FunctionNode) -> dict[str, ast.expr]:
        if node not in self.outline.defaults:
            self.outline.defaults[node] = default_nodes(node.args)
        return self.outline.defaults[node]

    def mentions(self, node: FunctionNode) -> tuple[set[str], set[str]]:
        """The names in a function, other than parameters, and the attributes."""
        if node not in self.outline.mentions:
            nodes = list(ast.walk(node))
            names = {each.id for each in nodes if isinstance(each, ast.Name)}
            names -= {each.arg for each in nodes if isinstance(each, ast.arg)}
            attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
            self.outline.mentions[node] = names, attributes
        return self.outline.mentions[node]

    def _define(self, m: Machine, name: str) -> None:
        for statement in self.outline.behind.get(name, ()):
            if statement not in self._done:
                self._done.add(statement)
                self.outside_the_flow(m, self.scope, partial(m.run, [statement]))

    def _from_stars(self, m: Machine, name: str) -> Value | None:
        if not self._has_stars:
            self._has_stars = True
            self.stars[:0] = [
                m.importer.module(m, star.module or "", self.source.path, star.level)
                for star in self.outline.stars
            ]
        for star in reversed(self.stars):
            if isinstance(star, Module) and not name.startswith("_"):
                if value := star.find(m, name):
                    return value
            elif isinstance(star, Unknown) and star.qualified:
                value = star.attr(m, name)
                if not isinstance(value, Unknown):
                    return value
        return None


class Globals(Value):
    """What `globals()` gives."""

    def __init__(self, module: Module) -> None:
        self.module = module

    def item(self, m: Machine, index: Value) -> Value:
        name = constant(index)
        found = self.module.find(m, name) if isinstance(name, str) else None
        return m.narrow(found, strict=True) if found else m.unknown()

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if isinstance(name := constant(index), str):
            self.module.set_attr(m, name, value)


class Namespace(Value):
    """A folder of modules with no __init__.py."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def attr(self, m: Machine, name: str) -> Value:
        return m.importer.local(name, self.folder, level=1) or Unknown(name)


class Importer:
    def __init__(self, workspace: Workspace, main: SourceFile) -> None:
        self.workspace = workspace
        self.main = Module(main, is_main=True)
        self.search: list[str] = []  # what the program added to sys.path
        self.loaded: dict[str, Value | None] = {main.path: self.main}
        self._installed: dict[str, Guard] = {}

    def module(self, m: Machine, name: str, importer: str, level: int = 0) -> Value:
        return self.local(name, importer, level) or (Unknown(name) if level else m.external(name))

    def is_installed(self, m: Machine, package: str) -> Guard:
        if package not in self._installed:
            self._installed[package] = m.logic.assumption(f"`{package}` is installed")
        return self._installed[package]

    def local(self, name: str, importer: str, level: int = 0) -> Value | None:
        path = self.workspace.resolve(name, importer, level, self.search)
        if path is None and not level and importer != self.main.source.path:
            path = self.workspace.resolve(name, self.main.source.path, 0, self.search)
        if path is None:
            return None
        if path not in self.loaded:
            self.loaded[path] = self._load(path)
        return self.loaded[path]

    def _load(self, path: str) -> Value | None:
        if not path.endswith((".py", ".pyi")):
            return Namespace(path)
        try:
            return Module(self.workspace.load(path), is_main=False)
        except SourceError:
            return None  # reported when that file is checked itself


def _starts_program(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(call, ast.Call) and not any(isinstance(a, ast.Dict) for a in call.args)
