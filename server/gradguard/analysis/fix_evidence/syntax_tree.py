"""Where a node stands in its file: its parent, its statement and its block."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterable, Iterator

_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)


class ParentMap:
    """Maps a top-level statement only when asked about it."""

    def __init__(self, tree: ast.Module) -> None:
        self._tree = tree
        self._parents: dict[ast.AST, ast.AST] = {}

    def parent(self, node: ast.AST) -> ast.AST | None:
        if node not in self._parents and (line := getattr(node, "lineno", None)):
            body = self._tree.body
            first = bisect_left(body, line, key=lambda top: top.end_lineno or 0)
            for top in body[first:]:
                if top not in self._parents:
                    self._parents[top] = self._tree
                    for outer in ast.walk(top):
                        self._parents.update(dict.fromkeys(ast.iter_child_nodes(outer), outer))
                if (top.end_lineno or 0) > line or node in self._parents:
                    break
        return self._parents.get(node)

    def statements(self, node: ast.AST | None) -> Iterator[ast.stmt]:
        """Those that hold the node, innermost first, as far as its function."""
        while node is not None and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if isinstance(node, ast.stmt):
                yield node
            node = self.parent(node)

    def statement(self, node: ast.AST) -> ast.stmt | None:
        return next(self.statements(node), None)

    def guarding(self, node: ast.AST) -> Iterator[ast.Try]:
        """The `try` statements of the node's function that hold it."""
        return (each for each in self.statements(node) if isinstance(each, ast.Try))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parent(statement) or self._tree))
        return next((v for v in fields if isinstance(v, list) and statement in v), [statement])

    def siblings(self, first: ast.AST, second: ast.AST) -> tuple[ast.stmt, ast.stmt] | None:
        """The statements of the innermost block that holds both nodes. They may be one."""
        others = list(self.statements(second))
        for ours in self.statements(first):
            block = self.block(ours)
            if theirs := next((other for other in others if other in block), None):
                return ours, theirs
        return None

    @staticmethod
    def contains(outer: ast.AST, inner: ast.AST) -> bool:
        return start(outer) <= start(inner) and end(inner) <= end(outer)


def start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def names(nodes: Iterable[ast.AST], use: type[ast.expr_context]) -> set[str]:
    """The variables that these load, or store. `x += y` does both."""
    found = set()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, use):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
    return found


def jumps(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(inner, _JUMPS) for outer in nodes for inner in ast.walk(outer))


def looks_up_variables(node: ast.AST) -> bool:
    """A call that gets at variables which it does not name."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return False
    is_bare_vars = node.func.id == "vars" and not node.args
    return is_bare_vars or node.func.id in ("locals", "globals", "eval", "exec")


def called_name(node: ast.AST | None) -> str:
    """The last word of what a call calls."""
    function = getattr(node, "func", None)
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def is_path(node: ast.AST) -> bool:
    """`a.b["c"]`: evaluating it once more has no effect."""
    if isinstance(node, ast.Subscript):
        return is_path(node.value) and isinstance(node.slice, ast.Constant | ast.Name)
    return is_path(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def end(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
