"""Sets a keyword argument of a backward, of a checkpoint or of DDP."""

from __future__ import annotations

import ast

from gradguard.findings import FixPlan
from gradguard.fixes import syntax
from gradguard.fixes.document import Declined, Document, Edit

# Each takes these keywords, or hands them on to torch.
_BACKWARDS = ("backward", "manual_backward", "grad")


def rewrite(document: Document, plan: FixPlan) -> list[Edit]:
    node, name = document.find(plan.spans["call"][0], ast.Call), plan.options["name"]
    callee = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
    keywords = [keyword.arg for keyword in node.keywords]
    is_wrapper = name in ("broadcast_buffers", "use_reentrant")
    if (callee not in _BACKWARDS and not is_wrapper) or None in keywords:
        raise Declined(f"this call may not take `{name}=`")
    if name != "use_reentrant" and any(isinstance(each, ast.Starred) for each in node.args):
        raise Declined(f"this call may already have `{name}=`")
    if name == "inputs" and (name in keywords or callee == "grad"):
        raise Declined("the backward already has its `inputs`")
    if name != "use_reentrant" and len(node.args) > (
        4 if is_wrapper else 2 if callee == "grad" else 1
    ):
        raise Declined("the call takes its options by position")
    changed = syntax.with_keyword(syntax.call(document, node), name, plan.options["value"])
    if name == "create_graph" and "retain_graph" in keywords:  # the new graph needs the old one
        changed = syntax.with_keyword(changed, "retain_graph", "True")
    return [document.replace(node, syntax.code(changed))]
