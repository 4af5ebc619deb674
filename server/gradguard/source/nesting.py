"""Finds code that is nested past the limit, at almost no cost for ordinary files."""

from __future__ import annotations

import ast
from itertools import accumulate

from gradguard.source.limits import MAX_TREE_DEPTH

# Python 3.10 builds the tree for `a + b + ...` by unguarded recursion in C, and so does 3.11 under
# a high recursion limit. Any stack holds this many levels.
_HARMLESS_CHAIN = 8_000


def overlong_chain(text: str) -> int | None:
    """Before parsing: the line of a chain of operators or calls that could crash the parser."""
    if sum(map(text.count, "-+*/%@&|^<>.([")) < _HARMLESS_CHAIN:
        return None
    from gradguard.lexing import tokens

    current, longest = [0], [0]  # for each open bracket
    for kind, start, _, depth in tokens(text):
        while len(current) > depth + 1:
            inner = max(current.pop(), longest.pop())
            current[-1] = max(current[-1], inner)
        while len(current) <= depth:
            current.append(0)
            longest.append(0)
        if kind in ("operator", "open"):
            current[-1] += 1
            if current[-1] >= _HARMLESS_CHAIN:
                return text.count("\n", 0, start) + 1
        elif kind == "separator" or (kind == "newline" and depth == 0):
            longest[-1] = max(longest[-1], current[-1])
            current[-1] = 0
    return None


def too_deep(tree: ast.Module, text: str) -> int | None:
    """After parsing: the line at which the tree is deeper than the limit."""
    starts = [0, 0, *accumulate(len(line) + 1 for line in text.split("\n"))]
    pending: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
    while pending:
        node, depth, line = pending.pop()
        if isinstance(node, (ast.stmt, ast.expr)):
            line = node.lineno
            end = starts[node.end_lineno or line] + (node.end_col_offset or 0)
            if depth + end - starts[line] - node.col_offset < MAX_TREE_DEPTH:
                continue  # each level takes at least a character
        if depth > MAX_TREE_DEPTH:
            return line
        pending += [(child, depth + 1, line) for child in ast.iter_child_nodes(node)]
    return None
