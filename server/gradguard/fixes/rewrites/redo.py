"""Repeats the statements of a forward at a later place, and drops those that become useless."""

from __future__ import annotations

from gradguard.findings import FixPlan
from gradguard.fixes.document import Declined, Document, Edit


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    anchor = document.statement(plan.spans["before"][0])
    statements = [document.statement(span) for span in plan.spans["statements"]]
    if any(document.scope(statement) is not document.scope(anchor) for statement in statements):
        raise Declined("the forward runs in another function")
    unused = [document.statement(span) for span in plan.spans.get("unused", ())]
    indent = document.indent(anchor)
    text = "\n".join(document.text(each, indent, comments=each in unused) for each in statements)
    inserted = document.insert("before", anchor, text, comments=True)
    return [*document.delete(unused, comments=True), inserted]
