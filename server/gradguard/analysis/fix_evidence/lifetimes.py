"""What a variable can hold, and whether it is read again, on every path through a function.

These go by the text, since the model only takes the paths of the callers that it knows.
"""

from __future__ import annotations

import ast

from gradguard.analysis.fix_evidence.syntax_tree import ParentMap, names

_LOOPS = (ast.For, ast.AsyncFor, ast.While)


def is_read_after(tree: ParentMap, node: ast.AST, name: str) -> bool:
    """Whether code after the node's statement may read the value that the variable has there."""
    for statement in tree.statements(node):
        block, around = tree.block(statement), tree.parent(statement)
        following = block[block.index(statement) + 1 :]
        if isinstance(around, ast.Try) and name in names([around], ast.Load):
            return True
        may_jump = any(
            isinstance(n, ast.Break | ast.Continue) for s in following for n in ast.walk(s)
        )
        outcome = _reads_first(following, name)
        if outcome or (outcome is False and not may_jump):
            return outcome
        if isinstance(around, _LOOPS):
            header = [around.test] if isinstance(around, ast.While) else []
            if name in names([*header, *around.orelse], ast.Load) or _reads_first(
                around.body, name
            ):
                return True
    return False


def assignments_before(tree: ParentMap, node: ast.AST, name: str) -> list[ast.AST] | None:
    """The statements that may have given the variable its value. None if the caller may have."""
    found: list[ast.AST] = []
    for statement in tree.statements(node):
        block, around = tree.block(statement), tree.parent(statement)
        for earlier in reversed(block[: block.index(statement)]):
            found += _binding(earlier, name)
            if _always_binds(earlier, name):
                return found
        if isinstance(around, _LOOPS):
            found += _binding(around, name)
    return None


def _reads_first(statements: list[ast.stmt], name: str) -> bool | None:
    """False if they bind the variable before they read it; None if they surely do neither."""
    for statement in statements:
        if name in names([statement], ast.Load):
            return True
        if _always_binds(statement, name):
            return False
    return None


def _always_binds(statement: ast.stmt, name: str) -> bool:
    if isinstance(statement, ast.If):
        branches = (statement.body, statement.orelse)
        return all(any(_always_binds(inner, name) for inner in branch) for branch in branches)
    if isinstance(statement, ast.With):
        return any(_always_binds(inner, name) for inner in statement.body)
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    return is_assignment and bool(_binding(statement, name))


def _binding(statement: ast.stmt, name: str) -> list[ast.AST]:
    found: list[ast.AST] = []
    for node in ast.walk(statement):
        targets = getattr(node, "targets", None) or [getattr(node, "target", None) or ast.Pass()]
        is_binding = not isinstance(node, ast.AugAssign | ast.comprehension)
        if is_binding and name in names(targets, ast.Store):
            found.append(node)
    return found
