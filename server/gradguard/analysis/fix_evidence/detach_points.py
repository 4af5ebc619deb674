"""The expressions through which one graph hangs on another: where a detach would part them."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from gradguard import limits
from gradguard.analysis.fix_evidence import text_checks, training
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    known_tensors,
    piece,
)
from gradguard.analysis.fix_evidence.syntax_tree import called_name
from gradguard.autograd.graph import AutogradTensor, Backward, Leaf, Node
from gradguard.gaps import Reason
from gradguard.hazards import Piece

GraphLink = tuple[Node, Node]  # the user, and the node that made what it uses


def to_older_graph(backward: Backward, failing: set[Node], since: float) -> list[GraphLink]:
    spoilt = training.leading_to(backward, failing)
    return [
        (node, target)
        for node in reversed(backward.reach)
        for target, _ in node.edges
        if isinstance(target, Node) and target in spoilt and target.time < since < node.time
    ]


def to_foreign_graph(
    index: EvaluationIndex, backward: Backward, unwanted: Iterable[Node | Leaf]
) -> list[GraphLink]:
    """Those that keep the backward from `unwanted`, and cost its own parameters nothing."""
    own = training.leaves_of(index, training.own_optimizer(backward))
    useful = training.leading_to(backward, own)
    foreign = training.leading_to(backward, unwanted) - useful
    shared = {
        node
        for other in index.state.tape.backwards
        if other.entry and training.own_optimizer(other) is not training.own_optimizer(backward)
        for node in other.reach
    }
    # The cut lies where the graph that another loss also uses begins, if there is one.
    parted = (foreign & shared) or foreign
    found = [
        (node, target)
        for node in reversed(backward.reach)
        if node not in parted
        for target, _ in node.edges
        if isinstance(target, Node) and target in parted
    ]
    is_useful = bool(own & backward.leaves.keys())
    return found if is_useful and not any(node in shared for node, _ in found) else []


def expressions(
    index: EvaluationIndex, backward: Backward, links: list[GraphLink]
) -> tuple[Piece, ...]:
    """Nothing, unless each link has one."""
    uses = [_handover(index, backward, link) or _deposit(index, link) for link in links]
    found = dict.fromkeys(piece(use.site) for use in uses if use)
    if len(found) > limits.FIX_DETACHES:
        index.state.machine.give_up(Reason.LARGE_FIX)
        return ()
    return () if None in uses else tuple(found)


def comes_from(variable: AutogradTensor, node: Node) -> bool:
    """Also if in-place operations have since put themselves between the two."""
    history = variable.history
    pending, seen = [target for target, _ in history.edges], set[Node]()
    while pending and node not in pending:
        last = pending.pop()
        if isinstance(last, Node) and last.time > node.time and last not in seen:
            seen.add(last)
            if any(given.history is history for given in last.inputs):
                pending += [target for target, _ in last.operands.get("input", ())]
    return bool(pending)


def _handover(index: EvaluationIndex, backward: Backward, link: GraphLink) -> Use | None:
    """The outermost call that is given the tensor, short of one that also runs the backward."""
    user, maker = link
    busy = {site.frame for site in backward.site.stack()}
    found = None
    for site in user.site.stack():
        for use in index.operands(site, user.time):
            is_it = any(comes_from(tensor, maker) for tensor in known_tensors(use.value, depth=0))
            values = (v for other in index.by_node[use.node] for v in choices(other.value))
            if is_it and all(known_tensors(value, depth=0) for value in values):
                found = use
        if site.frame in busy:
            break
    return found


def _deposit(index: EvaluationIndex, link: GraphLink) -> Use | None:
    """For a tensor that arrives as one of a list, the call that first took it to be kept."""
    user, maker = link
    memories = [variable.memory for variable in user.inputs if comes_from(variable, maker)]
    for use in index.by_memory.get(memories[0], ()) if memories else ():
        tree = index.tree(use.frame)
        call = tree.parent(use.node)
        call = tree.parent(call) if isinstance(call, ast.Tuple | ast.List | ast.keyword) else call
        is_kept = text_checks.stores_its_argument(called_name(call)) and isinstance(
            tree.statement(use.node), ast.Expr
        )
        if is_kept and use.time >= maker.time and index.is_always_tensor(use.node):
            return use
    return None
