"""Moves statements before or behind another one of the same block."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes.document import Declined, Document, Edit


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    """Each statement takes along the `if` or loop around it, as far as the anchor's block."""
    side = "before" if "before" in plan.spans else "after"
    target = document.statement(plan.spans[side][0])
    named = [document.statement(span) for span in plan.spans["statements"]]
    pairs = [document.siblings(statement, target) for statement in named]
    moved, anchor = list(dict.fromkeys(ours for ours, _ in pairs)), pairs[0][1]
    if any(theirs is not anchor for _, theirs in pairs):
        raise Declined("the statements do not follow each other in one block")
    indent, lines = document.indent(anchor), []
    if condition := plan.options.get("condition"):  # they leave their `if`, and get one like it
        moved, indent = named, document.indent(named[0])
        header = f"if ({condition}):" if "\n" in condition else f"if {condition}:"
        lines.append(document.indent(anchor) + header)
    if any(map(_jumps, moved)) or (side == "after" and isinstance(anchor, ast.Return)):
        raise Declined("a `return`, `break` or `continue` stands in the way")
    block = document.block(anchor)
    following = block[block.index(anchor) + 1 :][:1] if side == "after" else []
    if not plan.safe and list(map(ast.dump, following)) == list(map(ast.dump, moved)):
        return document.delete(moved)  # the same call already stands there
    if prelude := plan.options.get("prelude"):
        lines.append(document.indented(prelude, anchor))
    lines += [document.text(statement, indent, comments=True) for statement in moved]
    inserted = document.insert(side, anchor, "\n".join(lines), comments=True)
    return [inserted, *document.delete(moved, comments=True)]


def _jumps(statement: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Return | ast.Break | ast.Continue) for node in ast.walk(statement)
    )
