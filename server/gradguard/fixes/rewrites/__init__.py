"""One module for each kind of plan."""

from __future__ import annotations

from collections.abc import Callable

from gradguard.findings import FixPlan
from gradguard.fixes.document import Declined, Document, Edit
from gradguard.fixes.rewrites import (
    argument,
    clone_first,
    inplace_flag,
    insert,
    merge,
    method,
    move,
    no_grad,
    out_of_place,
    redo,
    rejoin,
    relocate,
    remove,
    split_loop,
    swap,
)
from gradguard.source.workspace import Workspace

_REWRITES: dict[str, Callable[[Document, FixPlan], list[Edit]]] = {
    "argument": argument.rewrite,
    "clone-first": clone_first.rewrite,
    "inplace-flag": inplace_flag.rewrite,
    "insert": insert.rewrite,
    "merge": merge.rewrite,
    "method": method.rewrite,
    "move": move.rewrite,
    "no-grad": no_grad.rewrite,
    "out-of-place": out_of_place.rewrite,
    "redo": redo.rewrite,
    "rejoin": rejoin.rewrite,
    "relocate": relocate.rewrite,
    "remove": remove.rewrite,
    "split-loop": split_loop.rewrite,
    "swap": swap.rewrite,
}


def rewrite(plan: FixPlan, workspace: Workspace) -> list[Edit]:
    if plan.kind not in _REWRITES:  # a report of another release may hold it
        raise Declined(f"this release has no fix of the kind `{plan.kind}`")

    def run(kind: str, roles: list[str], path: str) -> list[Edit]:
        spans = {role: plan.spans[role] for role in roles}
        if kind == "method":
            spans = {role: tuple(s for s in spans[role] if s.file == path) for role in roles}
        return _REWRITES[kind](Document(workspace.load(path)), plan._replace(spans=spans))

    roles, edits = list(plan.spans), []
    if plan.kind in ("move", "redo", "split-loop") and "call" in roles:  # a backward changes too
        roles.remove("call")
        edits += run("argument", ["call"], plan.spans["call"][0].file)
    paths = dict.fromkeys(span.file for role in roles for span in plan.spans[role])
    if len(paths) != 1 and plan.kind != "method":
        raise Declined("the statements lie in different files")
    return edits + [edit for path in paths for edit in run(plan.kind, roles, path)]
