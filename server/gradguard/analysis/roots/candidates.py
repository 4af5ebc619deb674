"""The functions and classes of a file that are worth running with no caller."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Container, Iterable, Mapping

from gradguard.analysis.roots import prefilter
from gradguard.interpreter.outline import Definition, FunctionDefinition
from gradguard.source.files import SourceFile

_WORD = re.compile(r"\w+")
_OWN_METHOD = re.compile(r"\bself\.(\w+)")


class Candidates:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.nodes = {node.name: node for node in _definitions(source.tree.body)}
        texts = self.texts = {name: source.code(node) for name, node in self.nodes.items()}
        self.mentions = {
            name: texts.keys() & set(_WORD.findall(text)) - {name} for name, text in texts.items()
        }
        self.users = _inverse(self.mentions)
        self._helpers: dict[ast.ClassDef, list[str]] = {}

    def trainers(self) -> list[Definition]:
        """Those that may reach a backward. Callers come first: they know the real arguments."""
        seeds = [name for name, text in self.texts.items() if prefilter.may_train(text)]
        names = _closure(seeds, self.users) if seeds else set()
        found = [node for name, node in reversed(self.nodes.items()) if name in names]
        # Where two mention each other, the caller is likely the one that needs fewer arguments.
        return sorted(found, key=lambda n: (1, _required(n)) if n.name in self.users else (0, 0))

    def writers(self) -> list[Definition]:
        """Those that write in place; a forward or a loss may do so through helper functions."""
        functions = [n for n, node in self.nodes.items() if isinstance(node, FunctionDefinition)]
        helpers = {
            name: [u for u in self.users.get(name, ()) if u in functions] for name in functions
        }
        writing = _closure([n for n in functions if prefilter.writes(self.texts[n])], helpers)
        building = _closure(
            [n for n in functions if prefilter.builds_in_place_layer(self.texts[n])], helpers
        )

        def is_writer(node: Definition) -> bool:
            if not isinstance(node, ast.ClassDef):
                return node.name in writing and (
                    prefilter.is_trained_on(node.name)
                    or prefilter.is_patched_forward(self.texts[node.name])
                    or self._is_lone_helper(node, self.users)
                )
            if (
                prefilter.builds_in_place_layer(self.texts[node.name])
                or self.mentions[node.name] & building
            ):
                return True
            if self.helpers_of(node) or prefilter.builds_layer_in_forward(self.texts[node.name]):
                return True
            text = self._forward_text(node)
            return prefilter.writes(text) or not writing.isdisjoint(_WORD.findall(text))

        return [node for node in self.nodes.values() if is_writer(node)]

    def _is_lone_helper(self, node: FunctionDefinition, used: Container[str]) -> bool:
        """A helper that its own file uses is judged with the arguments that it gets there."""
        return node.name not in used and prefilter.may_be_differentiated(
            node.name, self.source.code(node)
        )

    def users_of(self, node: Definition) -> list[Definition]:
        """The nearest classes and loss functions that use it."""
        found, pending, seen = [], [node.name], {node.name}
        while pending:
            for name in self.users.get(pending.pop(), ()):
                if name not in seen:
                    seen.add(name)
                    if isinstance(self.nodes[name], ast.ClassDef) or prefilter.is_trained_on(name):
                        found.append(self.nodes[name])
                    else:
                        pending.append(name)
        return found

    def helpers_of(self, cls: ast.ClassDef) -> list[str]:
        """Its methods that write, are neither a forward nor a loss, and that it does not use."""
        if cls not in self._helpers:
            self._helpers[cls] = self._find_helpers(cls)
        return self._helpers[cls]

    def _find_helpers(self, cls: ast.ClassDef) -> list[str]:
        if not prefilter.writes(text := self.texts[cls.name]):
            return []
        used = set(_OWN_METHOD.findall(text))
        return [
            node.name
            for node in cls.body
            if isinstance(node, FunctionDefinition)
            and not prefilter.is_trained_on(node.name)
            and self._is_lone_helper(node, used)
            and prefilter.writes(self.source.code(node))
        ]

    def _methods(self, cls: ast.ClassDef) -> dict[str, str]:
        return {n.name: self.source.code(n) for n in cls.body if isinstance(n, FunctionDefinition)}

    def _forward_text(self, cls: ast.ClassDef) -> str:
        methods = self._methods(cls)
        uses = {
            name: methods.keys() & set(_OWN_METHOD.findall(text)) for name, text in methods.items()
        }
        starts = [
            name
            for name in methods
            if prefilter.is_trained_on(name) or prefilter.is_part_of_forward(name)
        ]
        edits = prefilter.parameter_edits(methods.get("__init__", ""), self.texts[cls.name])
        return "\n".join([*(methods[name] for name in _closure(starts, uses)), *edits])


def entry_points(texts: Mapping[str, str]) -> list[str]:
    """Of a class's methods, those that no other method uses."""
    used = {
        other
        for name, text in texts.items()
        for other in _OWN_METHOD.findall(text)
        if other != name
    }
    return [name for name in texts if name not in used and not name.startswith("__")]


def callers_of(names: Iterable[str], texts: Mapping[str, str]) -> set[str]:
    """These methods, and those that lead to them."""
    return _closure(names, _inverse({n: _OWN_METHOD.findall(text) for n, text in texts.items()}))


def _required(node: Definition) -> float:
    if isinstance(node, ast.ClassDef):
        return math.inf  # a function builds it
    return len(node.args.args) - len(node.args.defaults)


def _definitions(body: list[ast.stmt]) -> list[Definition]:
    found: list[Definition] = []
    for node in body:
        if isinstance(node, Definition):
            found.append(node)
        elif isinstance(node, ast.If | ast.Try):
            found += _definitions(node.body)
    return found


def _inverse(links: Mapping[str, Iterable[str]]) -> dict[str, list[str]]:
    inverse: dict[str, list[str]] = {}
    for name, others in links.items():
        for other in others:
            inverse.setdefault(other, []).append(name)
    return inverse


def _closure(seeds: Iterable[str], links: Mapping[str, Iterable[str]]) -> set[str]:
    pending = list(seeds)
    found = set(pending)
    while pending:
        for name in links.get(pending.pop(), ()):
            if name not in found:
                found.add(name)
                pending.append(name)
    return found
