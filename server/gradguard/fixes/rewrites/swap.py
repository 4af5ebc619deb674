"""Puts the plan's code in the place of an expression."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes.document import Document, Edit


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    node = document.find(plan.spans["expression"][0], ast.expr)
    return [document.replace(node, plan.options["code"])]
