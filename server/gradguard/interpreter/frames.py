"""Scopes, call frames, and sites: where something happened, and through which calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gradguard.guards import FALSE, Guard
from gradguard.interpreter.values import Arguments, Value

if TYPE_CHECKING:
    from gradguard.interpreter.choice import Option
    from gradguard.interpreter.functions import Function
    from gradguard.interpreter.modules import Module
    from gradguard.source.files import SourceFile


class Scope:
    __slots__ = ("is_comprehension", "live", "names", "parent")

    def __init__(self, parent: Scope | None, live: Guard, is_comprehension: bool = False) -> None:
        self.is_comprehension = is_comprehension
        self.names: dict[str, Value] = {}
        self.parent = parent
        self.live = live  # the paths on which its variables can still be read


class Frame:
    __slots__ = (
        "arguments",
        "broke",
        "caller",
        "continued",
        "depth",
        "exception",
        "function",
        "is_focus",
        "module",
        "on_yield",
        "outer_names",
        "probes",
        "raised",
        "returns",
        "scope",
        "site",
        "started",
        "statement_path",
    )

    def __init__(self, module: Module, scope: Scope, caller: Frame | None = None) -> None:
        self.module = module
        self.scope = scope
        self.caller = caller
        self.depth: int = caller.depth + 1 if caller else 0
        self.site: Site | None = None  # of the call
        self.function: Function | None = None
        self.arguments: Arguments | None = None
        self.is_focus = False  # it is the outermost call, or a method of the same object
        self.statement_path = FALSE  # on which the running statement began
        self.started = 0  # the step at which the long call around it began; see `Budget`
        self.returns: list[Option] = []
        self.raised = self.broke = self.continued = FALSE
        self.exception = ""  # the name of the class that was raised last, if that is known
        self.probes: tuple[str, ...] = ()  # the exceptions that the running statement may expect
        self.outer_names: dict[str, Scope] | None = None  # declared global or nonlocal
        self.on_yield: Callable[[Value], None] | None = None


class Site:
    """A piece of code, in one particular call of its function."""

    __slots__ = ("frame", "node")

    def __init__(self, node: ast.AST, frame: Frame) -> None:
        self.node = node
        self.frame = frame

    @property
    def source(self) -> SourceFile:
        return self.frame.module.source

    @property
    def is_placed(self) -> bool:
        """False for what a made-up caller does itself, which has no line in the file."""
        return hasattr(self.node, "lineno")

    def is_same_code(self, other: Site) -> bool:
        return self.node is other.node

    def stack(self) -> Iterator[Site]:
        """This site, then the calls that lead to it, innermost first."""
        site: Site | None = self
        while site is not None:
            yield site
            site = site.frame.site

    def key(self) -> tuple[ast.AST, ...]:
        """Equal each time that the same code runs through the same calls."""
        return tuple(site.node for site in self.stack())
