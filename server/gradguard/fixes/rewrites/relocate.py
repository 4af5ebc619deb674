"""Removes a call, and writes one behind a statement that may lie in another block or function."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes.document import Declined, Document, Edit
from gradguard.fixes.rewrites import remove


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    anchor, code = document.statement(plan.spans["after"][0]), plan.options["code"]
    if not isinstance(anchor, ast.Expr):
        raise Declined("the step's result is used")
    old, block = document.statement(plan.spans["statement"][0]), document.block(anchor)
    following = [each for each in block[block.index(anchor) + 1 :] if each is not old]
    removal = remove.rewrite(document, plan)
    if any(ast.unparse(each).startswith(code.partition("(")[0]) for each in following):
        return removal  # the same call already stands there
    if following and ast.unparse(following[0]).endswith(".update()"):  # a scaler's
        anchor = following[0]
    return [document.insert("after", anchor, document.indented(code, anchor)), *removal]
