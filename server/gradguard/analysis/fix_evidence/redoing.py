"""The statements that would make a spoilt graph afresh, and where they would have to run."""

from __future__ import annotations

import ast

from gradguard import limits
from gradguard.analysis.fix_evidence import training
from gradguard.analysis.fix_evidence.effects import effects_of
from gradguard.analysis.fix_evidence.evaluation_index import EvaluationIndex, meeting, piece, within
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap, names, start
from gradguard.autograd.graph import Backward, Node
from gradguard.gaps import Reason
from gradguard.hazards import Redo
from gradguard.interpreter.frames import Site


def find_redo(
    index: EvaluationIndex, backward: Backward, failing: set[Node], since: float
) -> Redo | None:
    """All that leads to a failing node and ran before `since` has to run again."""
    spoilt = training.leading_to(backward, failing)
    old = [node for node in backward.reach if node in spoilt and node.time < since]
    sites = meeting(old[-1].site, backward.site) if old and not backward.is_assumed else None
    if not sites:
        return None
    end, tree = sites[1], index.tree(sites[1].frame)
    if any(_is_in_constructor(node, end) for node in old):
        return None  # to run it again would build a new model
    users = [node for node in backward.reach if node in spoilt and node.time > since]
    first = (within(users[-1].site, end.frame) if users else None) or end
    pair = tree.siblings(first.node, end.node)
    anchor = pair[0] if pair else None
    made = [within(node.site, end.frame) for node in old]
    found = {site and anchor and _repeatable(tree, site.node, anchor) for site in made}
    chosen = [statement for statement in found if statement]
    if anchor is None or len(chosen) < len(found):
        return None
    scope = end.frame.function.node if end.frame.function else end.source.tree
    statements = _completed(tree, scope, chosen, anchor)
    if len(statements) > limits.FIX_STATEMENTS:
        index.state.machine.give_up(Reason.LARGE_FIX)
        return None
    if not statements:
        return None
    if any(each.has_step or each.backwards for each in effects_of(index, end.frame, statements)):
        return None  # it would repeat an update
    return Redo(
        tuple(piece(end, statement) for statement in statements),
        tuple(end.source.span(s) for s in _unused(tree, scope, statements, anchor)),
        end.source.span(anchor),
        training.learns_only_through(index, backward, set(old)),
    )


def _is_in_constructor(node: Node, end: Site) -> bool:
    frames = {each.frame for each in node.site.stack()} - {each.frame for each in end.stack()}
    return any(frame.function and frame.function.name == "__init__" for frame in frames)


def _repeatable(tree: ParentMap, node: ast.AST, anchor: ast.stmt) -> ast.stmt | None:
    """The node's statement, with any `if` or `with` around it that holds a forward alone."""
    chosen = None
    for statement in tree.statements(node):
        if chosen is None:
            chosen = statement
        elif ParentMap.contains(statement, anchor) or _trains(statement):
            break
        elif isinstance(statement, ast.If | ast.With):
            chosen = statement
        else:
            return None  # it builds its result over the passes of a loop
    is_simple = isinstance(chosen, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.If | ast.With)
    is_call = isinstance(chosen, ast.Expr) and not _calls(chosen) & {"append", "extend"}
    is_earlier = chosen is not None and start(chosen) < start(anchor) and not _trains(chosen)
    return chosen if (is_simple or is_call) and is_earlier else None


def _completed(
    tree: ParentMap, scope: ast.AST, chosen: list[ast.stmt], anchor: ast.stmt
) -> list[ast.stmt]:
    """Adds the assignments that make no node, as views, and those that `x = f(x)` starts from."""
    assignments = [
        node
        for node in ast.walk(scope)
        if isinstance(node, ast.Assign | ast.AugAssign)
        and start(node) < start(anchor)
        and (pair := tree.siblings(node, anchor))
        and pair[0] is node
        and not _trains(node)
    ]
    assignments.sort(key=start)
    block = tree.block(anchor)
    wanted = names([*chosen, *block[block.index(anchor) :]], ast.Load)
    fresh: set[str] = set()
    result: list[ast.stmt] = []
    for statement in sorted({*assignments, *chosen}, key=start):
        loads, stores = names([statement], ast.Load), names([statement], ast.Store)
        if statement in chosen or (loads & fresh and stores & wanted and _only_selects(statement)):
            result.append(statement)
            fresh |= stores
    for _ in range(limits.FIX_STATEMENTS):
        stale = _first_stale(result, assignments)
        if stale is None:
            return result
        user, name = stale
        makers = [
            s for s in assignments if start(s) < start(user) and name in names([s], ast.Store)
        ]
        if not makers or makers[-1] in result:
            break
        result = sorted([*result, makers[-1]], key=start)
    return []


def _first_stale(
    result: list[ast.stmt], others: list[ast.Assign | ast.AugAssign]
) -> tuple[ast.stmt, str] | None:
    """A statement that would find one of its variables changed since it first ran."""
    for position, statement in enumerate(result):
        since = [statement, *(other for other in others if start(other) > start(statement))]
        changed = names(since, ast.Store) - names(result[:position], ast.Store)
        is_block = isinstance(statement, ast.If | ast.With)
        own = names([statement], ast.Store) if is_block else set()
        if found := (names([statement], ast.Load) & changed) - own:
            return statement, min(found)
    return None


def _unused(
    tree: ParentMap, scope: ast.AST, statements: list[ast.stmt], anchor: ast.stmt
) -> list[ast.stmt]:
    block = tree.block(anchor)
    served = block[block.index(anchor) :]
    loads = [n for n in ast.walk(scope) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    unused: list[ast.stmt] = []
    for statement in reversed(statements):
        stores = names([statement], ast.Store)
        targets = [n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store)]
        is_local = bool(stores) and not any(
            isinstance(n, ast.Attribute | ast.Subscript) for n in targets
        )
        is_same_block = statement in block
        readers = (
            node
            for node in loads
            if node.id in stores and not (is_same_block and start(node) > start(anchor))
        )
        places = [statement, *unused, *served]
        if is_local and all(any(ParentMap.contains(p, node) for p in places) for node in readers):
            unused.insert(0, statement)
    return unused


def _only_selects(statement: ast.stmt) -> bool:
    return not _calls(statement) & {"detach", "item", "numpy", "clone"}


def _trains(statement: ast.stmt) -> bool:
    return bool(_calls(statement) & {"backward", "step", "zero_grad"})


def _calls(statement: ast.stmt) -> set[str]:
    return {getattr(n.func, "attr", "") for n in ast.walk(statement) if isinstance(n, ast.Call)}
