"""What the text shows to be meant: a cut that a condition chooses, a list that is kept short.

These can only withhold a finding. `around` is the nodes that hold a line, outermost first.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container, Iterable, Sequence
from itertools import takewhile

SWITCH = re.compile(r"no_grad|inference_mode|set_grad_enabled\((mode=)?False\)")
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.For | ast.While
_FILLING = ("append", "extend")
_REMOVING = ("pop", "popleft", "popitem", "remove")


def is_toggled(code: str, around: Sequence[ast.AST], is_mode: bool) -> bool:
    """Whether a condition chooses the cut, as for a backbone that is held still in a warm-up."""
    is_switch = is_mode and re.match(r"with\b|.*set_grad_enabled", code)
    if is_switch and (not SWITCH.search(code) or " if " in code):
        return True
    words = set(re.findall(r"\w+", code)) - {"self", "torch"}
    assigned = {last_name(each.targets[0]) for each in around if isinstance(each, ast.Assign)}
    for node in reversed(around):
        if isinstance(node, _SCOPES):
            break
        if isinstance(node, ast.IfExp):
            return True
        if isinstance(node, ast.If):
            # The other way has the same value with its graph, or leaves the variable as it is.
            is_in_body = any(each in around for each in node.body)
            own, other = (node.body, node.orelse) if is_in_body else (node.orelse, node.body)
            is_alike = other and (is_mode or words & names_in(*other))
            earlier = takewhile(lambda each: each not in around, own)
            made_here = {last_name(e.targets[0]) for e in earlier if isinstance(e, ast.Assign)}
            if is_alike or words & (assigned - made_here) or _returns(node):
                return True
    return False


def is_kept_short(key: str, around: Sequence[ast.AST], scope: Iterable[ast.AST]) -> bool:
    """For the container of this name, to which the line adds."""
    tests = [each.test for each in around if isinstance(each, ast.If)]
    is_guarded = any("len(" in ast.unparse(test) and key in names_in(test) for test in tests)
    return is_guarded or is_reset(key, around) or any(_trims(node, key) for node in scope)


def resetters(key: str, nodes: Iterable[ast.AST]) -> set[str]:
    """The names of the functions that empty this attribute, or give it a new value."""
    return {
        function.name
        for function in nodes
        if isinstance(function, ast.FunctionDef)
        and any(calls(node, key, ("clear",)) or _rebinds(node, key) for node in ast.walk(function))
    }


def is_reset(key: str, around: Sequence[ast.AST], methods: Container[str] = ()) -> bool:
    """By an `if` in the same loop, as for a window of logged values. These `methods` reset it."""
    scopes = [each for each in around if isinstance(each, _SCOPES)]
    branches = [n for n in (ast.walk(scopes[-1]) if scopes else ()) if isinstance(n, ast.If)]
    for branch in branches:
        # `if total is None: total = loss` starts a sum, and resets nothing.
        starts = key in names_in(branch.test) and "len(" not in ast.unparse(branch.test)
        for node in ast.walk(branch):
            if calls(node, key, ("clear",)) or (_rebinds(node, key) and not starts):
                return True
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in methods:
                return True
    return False


def forgotten_groups(scope: Iterable[ast.AST]) -> set[str]:
    """The variables that are only ever filled, in code that writes parameter groups."""
    nodes = list(scope)
    keys = (key for node in nodes if isinstance(node, ast.Dict) for key in node.keys)
    has_groups = any(getattr(key, "value", None) == "params" for key in keys)
    if not (has_groups or any(isinstance(n, ast.keyword) and n.arg == "params" for n in nodes)):
        return set()
    filled = {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in _FILLING}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in filled]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return {node.id for node in names} - read - {"_"}


def calls(node: ast.AST, key: str, methods: tuple[str, ...]) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    return node.func.attr in methods and last_name(node.func.value) == key


def whole(node: ast.expr) -> ast.expr:
    """`table` for `table[key]` and for `table.setdefault(key, [])`."""
    while True:
        if isinstance(node, ast.Subscript):
            node = node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "setdefault":
            node = node.func.value  # type: ignore[attr-defined]
        else:
            return node


def last_name(node: ast.expr) -> str:
    node = whole(node)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def names_in(*nodes: ast.AST) -> set[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return {last_name(part) for part in parts if isinstance(part, ast.Name | ast.Attribute)}


def _rebinds(node: ast.AST, key: str) -> bool:
    is_assigned = isinstance(node, ast.Assign) and key in names_in(*node.targets)
    return is_assigned and key not in names_in(node.value)  # type: ignore[attr-defined]


def _trims(node: ast.AST, key: str) -> bool:
    if isinstance(node, ast.Delete):
        return any(isinstance(t, ast.Subscript) and last_name(t) == key for t in node.targets)
    if isinstance(node, ast.Assign) and last_name(node.targets[0]) == key:
        parts = list(ast.walk(node))
        is_ring = any(isinstance(part, ast.Mod) for part in ast.walk(node.targets[0]))
        has_slice = any(isinstance(part, ast.Slice) for part in parts)
        return is_ring or (has_slice and key in names_in(node.value))
    return calls(node, key, _REMOVING)


def _returns(branch: ast.If) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(branch))
