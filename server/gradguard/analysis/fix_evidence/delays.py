"""Whether a step or a write can wait until the backward is done."""

from __future__ import annotations

import ast
from collections.abc import Hashable

from gradguard.analysis.fix_evidence import text_checks, training
from gradguard.analysis.fix_evidence.effects import Effects, effects_of
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    known_tensors,
    meeting,
    piece,
    within,
)
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap, called_name, jumps, names, start
from gradguard.autograd.graph import Backward, Leaf, Write
from gradguard.hazards import Delay
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue


def find_delay(
    index: EvaluationIndex, write: Write, backward: Backward, kept: set[Leaf] | None
) -> Delay | None:
    """`kept` are the parameters that the backward can be limited to."""
    if backward.is_assumed or not (sites := meeting(write.site, backward.site)):
        return None
    if training.is_stepped_again(index, backward, write):
        return None  # moved behind the backward, this step would repeat that update
    site, tree = sites[0], index.tree(sites[0].frame)
    if not (pair := tree.siblings(site.node, sites[1].node)):
        return None
    moved, anchor = pair
    if start(anchor) < start(moved):
        return _out_of_loop(index, site, moved, backward)
    block, last = tree.block(moved), backward
    for later in _failing(index, write):
        there = within(later.site, site.frame)
        other = tree.siblings(site.node, there.node) if there else None
        if other and other[0] is moved and start(other[1]) > start(anchor):
            anchor, last = other[1], later
    if moved is anchor or jumps([moved]):
        return None
    passed = block[block.index(moved) + 1 : block.index(anchor) + 1]
    statements, condition = [moved, *passed], None
    if isinstance(moved, ast.If) and (tail := _tail(tree, moved, site.node)):
        statements, condition = [*tail, *passed], moved.test
    effects = effects_of(index, site.frame, statements)
    group, others = _divided(effects, len(statements) - len(passed), condition is None)
    if any(
        _feeds(ours, [theirs for theirs in others if _precedes(ours, theirs)]) for ours in group
    ):
        return None
    if any(ours.backwards for ours in group):
        return None  # the step cannot leave the function that also has its backward
    needs_limit = any(ours.touches(backward.leaves) for ours in group)
    for theirs in others:
        for each in theirs.backwards:
            is_limited = needs_limit and kept and each.site.node is backward.site.node
            theirs.changes |= (
                each.leaves.keys() & (kept or ()) if is_limited else each.leaves.keys()
            )
    unfollowed = next((each.statement for each in effects if not each.is_followed), None)
    has_hooks = index.state.runs_code_in_backward or index.has_unseen_hooks_on_weights
    keeps_order = (
        not any(
            ours.depends_on(theirs)
            for ours in group
            for theirs in others
            if _precedes(ours, theirs)
        )
        and not jumps(passed)
        and not _goes_on_after_an_exception(index, Site(moved, site.frame))
        and (condition is None or _stays_true(index, site, condition, [moved, *passed]))
    )
    is_seen = not (unfollowed or has_hooks) and all(map(index.has_run, statements))
    return Delay(
        tuple(piece(site, ours.statement) for ours in group),
        site.source.span(anchor),
        keeps_order and is_seen,
        piece(last.site).code,
        needs_limit,
        site.source.code(condition) if condition else "",
        keeps_order,
        site.source.code(unfollowed) if unfollowed else "",
    )


def _goes_on_after_an_exception(index: EvaluationIndex, site: Site) -> bool:
    """Any statement that a step passes may raise, and the step would then be left out."""
    for outer in site.stack():
        for around in index.tree(outer.frame).statements(outer.node):
            managers = (item.context_expr for item in getattr(around, "items", ()))
            if any(called_name(manager) == "suppress" for manager in managers):
                return True
            if isinstance(around, ast.Try) and any(map(_recovers, around.handlers)):
                return True
    return False


def _recovers(handler: ast.ExceptHandler) -> bool:
    """An interrupt comes at no particular statement, so no order of them is kept for it."""
    last = handler.body[-1]
    ends = isinstance(last, ast.Raise) or called_name(getattr(last, "value", None)) == "exit"
    return not ends and getattr(handler.type, "id", "") != "KeyboardInterrupt"


def _tail(tree: ParentMap, branch: ast.If, write: ast.AST) -> list[ast.stmt]:
    """The end of an `if` from the write on, where its start has a backward that must stay."""
    inner = next((each for each in tree.statements(write) if each in branch.body), None)
    position = branch.body.index(inner) if inner else 0
    has_backward = any(map(text_checks.runs_backward, map(ast.unparse, branch.body[:position])))
    return branch.body[position:] if has_backward else []


def _divided(
    effects: list[Effects], count: int, may_grow: bool
) -> tuple[list[Effects], list[Effects]]:
    """The first statements with those that must follow them, as a scheduler does; and the rest."""
    group, others = effects[:count], []
    for position, each in enumerate(effects[count:-1], count):
        stays = each.backwards or jumps([each.statement]) or _feeds(each, effects[position + 1 :])
        if may_grow and not stays and any(map(each.depends_on, group)):
            group.append(each)
        else:
            others.append(each)
    return group, [*others, effects[-1]]


def _feeds(earlier: Effects, later: list[Effects]) -> bool:
    """Whether it sets a variable or an attribute, or fills a list, that the others read."""
    loops = [each.statement for each in later if isinstance(each.statement, ast.For)]
    given = {
        thing for thing in earlier.changes if isinstance(thing, tuple | SequenceValue | Dictionary)
    }
    given -= {("name", name) for name in names([loop.target for loop in loops], ast.Store)}
    given -= {("attribute", name) for name in ("data", "grad", "requires_grad")}
    return any(given & each.reads for each in later)


def _precedes(first: Effects, second: Effects) -> bool:
    return start(first.statement) < start(second.statement)


def _stays_true(
    index: EvaluationIndex, site: Site, test: ast.expr, statements: list[ast.stmt]
) -> bool:
    """Whether a second test of the condition, after these statements, is sure to agree."""
    parts = list(ast.walk(test))
    values = [use.value for part in parts for use in index.by_node.get(part, ())]
    if any(isinstance(p, ast.Call | ast.NamedExpr) for p in parts) or any(
        map(known_tensors, values)
    ):
        return False
    read: set[Hashable] = {("name", name) for name in names([test], ast.Load)}
    read.update(("attribute", part.attr) for part in parts if isinstance(part, ast.Attribute))
    read.update(value for value in values if isinstance(value, SequenceValue | Dictionary))
    return not any(read & each.changes for each in effects_of(index, site.frame, statements))


def _failing(index: EvaluationIndex, write: Write) -> list[Backward]:
    backwards = index.state.tape.backwards
    return [each for each in backwards if any(cause is write for _, _, cause in each.failures)]


def _out_of_loop(
    index: EvaluationIndex, site: Site, step: ast.stmt, backward: Backward
) -> Delay | None:
    """One pass of a loop over losses steps, and the next pass has the backward that suffers."""
    loop = index.tree(site.frame).parent(step)
    if not isinstance(loop, ast.For):
        return None
    runs = (run for run in index.state.tape.backwards if run.site.node is backward.site.node)
    optimizers = {training.own_optimizer(run) for run in runs}
    held = [training.leaves_of(index, optimizer) for optimizer in optimizers]
    are_apart = len(held) > 1 and sum(map(len, held)) == len(set().union(*held))
    return Delay(
        (piece(site, step),),
        site.source.span(loop),
        are_apart,
        needs_limit=True,
        keeps_order=are_apart,
    )
