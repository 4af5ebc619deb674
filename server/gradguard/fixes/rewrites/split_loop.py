"""Takes the steps out of a loop over several losses, so that all backwards come first."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes.document import Declined, Document, Edit


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    """A step that depends on the loop's variables gets a second loop."""
    loop = document.find(plan.spans["after"][0], ast.For)
    steps = [document.statement(span) for span in plan.spans["statements"]]
    if loop.orelse or any(step not in loop.body for step in steps):
        raise Declined("the step does not run once in each pass of the loop")
    used = set().union(*(_names(step, ast.Load) for step in steps))
    if used & set().union(*(_names(statement, ast.Store) for statement in loop.body)):
        raise Declined("the step uses a variable that the loop computes")
    if not used & _names(loop.target, ast.Store):
        return _one_step(document, loop, steps)
    code = document.source.code
    lines = [document.indented(f"for {code(loop.target)} in {code(loop.iter)}:", loop)]
    lines += [document.text(step, document.indent(step), comments=True) for step in steps]
    return _without(document, loop, steps, "\n".join(lines))


def _one_step(document: Document, loop: ast.For, steps: list[ast.stmt]) -> list[Edit]:
    """One optimizer for all losses: its `zero_grad` has to leave the loop as well."""
    indent = document.indent(loop)
    clears = [
        statement
        for statement in loop.body
        if isinstance(statement, ast.Expr) and ".zero_grad(" in document.source.code(statement)
    ]
    moved = (document.text(clear, indent, comments=True) for clear in clears)
    edits = [document.insert("before", loop, text, comments=True) for text in moved]
    text = "\n".join(document.text(step, indent, comments=True) for step in steps)
    return edits + _without(document, loop, sorted(steps + clears, key=loop.body.index), text)


def _without(document: Document, loop: ast.For, gone: list[ast.stmt], tail: str) -> list[Edit]:
    if loop.body[-1] in gone:
        return [
            *document.delete(gone[:-1], comments=True),
            Edit(document.with_comments(gone[-1]), tail),
        ]
    return [*document.delete(gone, comments=True), document.insert("after", loop, tail)]


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}
