"""Whether an optimizer is given a generator that has been read to its end.

The interpreter takes a generator for a list, so this looks at the expressions that it evaluated.
"""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from gradguard import limits
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import Lazy, SequenceValue
from gradguard.interpreter.values import Value
from gradguard.library.state import torch_state

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_LAZY = ("filter", "map", "chain", "from_iterable")
_READERS = ("list", "tuple", "set", "sum", "sorted", "extend")


class Spent(NamedTuple):
    made: Site
    read: Site


def hand_over(m: Machine, value: Value) -> Spent | None:
    """An optimizer reads the value. Says what has emptied it before, if anything surely has."""
    if not isinstance(value, SequenceValue | Lazy):
        return None
    state = torch_state(m)
    recent = m.evaluations[-limits.EVALUATIONS_SINCE_A_GENERATOR :]
    uses = [Site(node, frame) for node, each, frame, _ in recent if each is value]
    if len(uses) < 2 or not _makes_generator(m, uses[0].node, value):
        return None
    made, earlier = uses[0], state.read_generators.get(value)
    if earlier and m.surely(earlier[1]):
        return Spent(made, earlier[0])
    state.read_generators[value] = m.site(), m.path
    return next((Spent(made, use) for use in uses[1:-1] if _reads_all(use, made)), None)


def _makes_generator(m: Machine, node: ast.AST, value: Value) -> bool:
    if _called(node) in ("parameters", "named_parameters"):
        return value in torch_state(m).listings
    return isinstance(node, ast.GeneratorExp) or _called(node) in _LAZY


def _reads_all(use: Site, made: Site) -> bool:
    """Only under no condition that the generator's maker is not under as well."""
    around, maker = _ancestors(use), {node for site in made.stack() for node in _ancestors(site)}
    others = (node for site in use.stack() for node in _ancestors(site) if node not in maker)
    if any(isinstance(node, ast.If | ast.IfExp | ast.BoolOp | ast.Try) for node in others):
        return False
    inner = use.node
    for position, outer in enumerate(around):
        if isinstance(outer, ast.For):
            leaves_early = any(isinstance(n, ast.Break | ast.Return) for n in ast.walk(outer))
            return outer.iter is inner and not leaves_early
        if isinstance(outer, ast.comprehension):
            if outer.iter is not inner:
                return False
            if not isinstance(inner := around[position + 1], ast.GeneratorExp):
                return True
        elif outer is inner:  # the generator expression that reads it
            continue
        elif _called(outer) in (*_LAZY[:3], "enumerate"):
            inner = outer
        else:
            is_first = inner in getattr(outer, "args", [])[:1] if _called(outer) else False
            return isinstance(outer, ast.Starred) or (is_first and _called(outer) in _READERS)
    return False


def _ancestors(site: Site) -> list[ast.AST]:
    """Within its function, innermost first."""
    line = getattr(site.node, "lineno", 0)

    def search(node: ast.AST) -> list[ast.AST] | None:
        for child in ast.iter_child_nodes(node):
            if child is site.node:
                return [node]
            is_around = getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line)
            if is_around and (found := search(child)):
                return [*found, node]
        return None

    return search(site.frame.function.node if site.frame.function else site.source.tree) or []


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))
