"""Takes a cut out of the graph's way: a `detach()`, a `torch.tensor(...)`, a `no_grad`."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes import syntax
from gradguard.fixes.document import Declined, Document, Edit


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    node, how = document.find(plan.spans["cut"][0], ast.expr), plan.options["how"]
    if how == "mode":
        return _without_mode(document, node)
    if how == "drop":
        member = node.func if isinstance(node, ast.Call) else node
        if not isinstance(member, ast.Attribute):
            raise Declined("this is no method of a tensor")
        return [document.replace(node, _operand(document, member.value))]
    if not (isinstance(node, ast.Call) and len(node.args) == 1):
        raise Declined("the call takes its options by position")
    options = {each.arg: document.source.code(each.value) for each in node.keywords}
    options.pop("requires_grad", None)
    if not options.keys() <= {"dtype", "device"}:
        raise Declined("the call has options that this fix does not understand")
    if how == "clone":
        joined = f"{_operand(document, node.args[0])}.clone()"
    elif ast.unparse(node.func).startswith("torch."):
        joined = f"torch.stack({document.source.code(node.args[0])})"
    else:
        raise Declined("the line does not name `torch`")
    cast = ", ".join(f"{name}={value}" for name, value in options.items())
    return [document.replace(node, f"{joined}.to({cast})" if cast else joined)]


def _operand(document: Document, node: ast.expr) -> str:
    called = syntax.method_call(syntax.expression(document, node), "f")
    return syntax.code(called).removesuffix(".f()")


def _without_mode(document: Document, node: ast.expr) -> list[Edit]:
    parent = document.parents[node]
    if isinstance(parent, ast.withitem) and isinstance(block := document.parents[parent], ast.With):
        if block.body[0].lineno == block.lineno or len(block.items) > 1:
            raise Declined("the block does not have its lines to itself")
        indent = document.indent(block)
        body = (document.text(statement, indent, comments=True) for statement in block.body)
        return [Edit(document.lines(block), "\n".join(body))]
    span = document.source.span(node)
    if document.source.line(span.line, span.cell).strip() != f"@{document.source.code(node)}":
        raise Declined("the decorator does not have its line to itself")
    return [Edit(span._replace(column=1, end_line=span.line + 1, end_column=1), "")]
