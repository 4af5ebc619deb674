"""Which parameters a backward is there to train, and how the code at hand can name them."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Container, Iterable
from functools import reduce

from gradguard import limits
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    is_clip,
    is_imported,
    known_tensors,
)
from gradguard.analysis.fix_evidence.syntax_tree import called_name, is_path
from gradguard.autograd.graph import Backward, Leaf, Node, Write
from gradguard.gaps import Reason
from gradguard.guards import FALSE, TRUE
from gradguard.hazards import Limit
from gradguard.interpreter.frames import Site
from gradguard.interpreter.values import Value, is_none
from gradguard.library.nn import module as nn_module
from gradguard.library.training.optimizers import Optimizer

_NOT_RUN = (Reason.SKIPPED_ASSERT, Reason.SKIPPED_HANDLER)


def own_optimizer(backward: Backward) -> Optimizer | None:
    optimizer = backward.entry and backward.entry.optimizer
    return optimizer if isinstance(optimizer, Optimizer) else None


def leaves_of(index: EvaluationIndex, optimizer: Optimizer | None) -> set[Leaf]:
    if optimizer is None:
        return set()
    return {t.leaf() for t in (*optimizer.parameters(index.state.machine), *optimizer.guessed)}


def leading_to(backward: Backward, ends: Iterable[Node | Leaf]) -> set[Node | Leaf]:
    """The ends, and the backward's nodes from which a gradient flows to one."""
    found = set(ends)
    for node in reversed(backward.reach):
        if any(target in found for target, _ in node.edges):
            found.add(node)
    return found


def learns_only_through(
    index: EvaluationIndex, backward: Backward, cut: Container[Node | Leaf]
) -> bool:
    """Whether a detach at these nodes would leave one of its own parameters without a gradient."""
    own = leaves_of(index, own_optimizer(backward))
    return bool((own & backward.leaves.keys()) - reached_without(backward, cut))


def reached_without(backward: Backward, cut: Container[Node | Leaf]) -> set[Leaf]:
    pending: list[Node | Leaf] = [node for node in list(backward.reach)[:1] if node not in cut]
    reached = set(pending)
    while pending:
        for target, _ in getattr(pending.pop(), "edges", ()):
            if target not in reached and target not in cut:
                reached.add(target)
                pending.append(target)
    return {leaf for leaf in backward.leaves if leaf in reached}


def trained_by(index: EvaluationIndex, backward: Backward, spared: set[Leaf]) -> list[Optimizer]:
    """Its own optimizer, and the others that apply its gradient and hold nothing of `spared`."""
    own = own_optimizer(backward)
    taken, applied = leaves_of(index, own), _applied(index, [backward])
    if own is None or taken & spared:
        return []
    others = ((other, leaves_of(index, other)) for other in index.state.optimizers)
    return [own] + [o for o, held in others if held & applied and not held & (taken | spared)]


def limit(index: EvaluationIndex, backward: Backward, optimizers: list[Optimizer]) -> Limit | None:
    """Reentrant checkpointing refuses `inputs=`."""
    if not optimizers or backward.is_assumed or index.state.has_reentrant_checkpoint:
        return None
    runs = [run for run in index.state.tape.backwards if run.site.node is backward.site.node]
    is_single = all(own_optimizer(run) in (optimizers[0], None) for run in runs)
    named = [_parameters(index, backward, optimizer, is_single) for optimizer in optimizers]
    found = [each for each in named if each]
    if len(found) < len(named):
        return None
    kept = set().union(*(leaves_of(index, optimizer) for optimizer in optimizers))
    is_exact = (
        is_single and _loses_nothing(index, runs, kept) and _is_never_empty(index, runs, kept)
    )
    return Limit(found[0][0], " + ".join(inputs for _, inputs in found), is_exact)


def expression_for(
    index: EvaluationIndex, site: Site, time: float, is_wanted: Callable[[Value], bool]
) -> str:
    """How the site's function names a value, in an expression that is valid at the site."""
    uses = index.by_frame.get(site.frame, [])
    fitting = [use for use in uses if is_path(use.node) and is_wanted(use.value)]
    for use in sorted(fitting, key=lambda use: (use.time >= time, abs(use.time - time))):
        if _is_valid_at(index, use, site):
            return site.source.code(use.node)
    return ""


def is_only(value: Value, optimizer: Optimizer) -> bool:
    """On the paths where it is not None."""
    return [option for option in choices(value) if not is_none(option)] == [optimizer.value]


def _is_valid_at(index: EvaluationIndex, use: Use, site: Site) -> bool:
    """Its variables must not be bound anew between the two places, nor only in a branch."""
    tree = index.tree(site.frame)
    wanted = {node.id for node in ast.walk(use.node) if isinstance(node, ast.Name)}
    here = getattr(site.node, "lineno", 0)
    first, last = sorted((use.node.lineno, here))
    scope = site.frame.function.node if site.frame.function else site.source.tree
    for node in ast.walk(scope):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in wanted:
            statement, pair = tree.statement(node), tree.siblings(node, site.node)
            if first <= node.lineno <= last:
                return False
            is_loop = isinstance(statement, ast.For) or not isinstance(statement, ast.Assign)
            if pair and is_loop and pair[0] is not pair[1] and node.lineno < here:
                return False
    return True


def _parameters(
    index: EvaluationIndex, backward: Backward, optimizer: Optimizer, is_single: bool
) -> tuple[str, str] | None:
    """The owner's name, and an expression for those of its parameters that `inputs=` accepts."""
    m, site = index.state.machine, backward.site
    held = optimizer.parameters(m)

    def is_its_network(value: Value) -> bool:
        if not nn_module.is_module(value) or optimizer.stand_in or set(held.values()) != {TRUE}:
            return False
        return {t: g for _, t, g in nn_module.state_of(m, value, ("parameter",))} == held

    if is_single and (network := expression_for(index, site, backward.time, is_its_network)):
        return network, f"[p for p in {network}.parameters() if p.requires_grad]"
    if name := expression_for(index, site, backward.time, lambda v: is_only(v, optimizer)):
        return name, f'[p for g in {name}.param_groups for p in g["params"] if p.requires_grad]'
    return None


def is_stepped_again(index: EvaluationIndex, backward: Backward, step: Write) -> bool:
    """Whether other code steps the same parameter after this backward, and before the next."""
    following = (each.time for each in index.state.tape.backwards if each.time > backward.time)
    until = min(following, default=math.inf)
    return step.kind == "step" and any(
        write.kind == "step"
        and write.variable is step.variable
        and write.site.key() != step.site.key()
        for write, *_ in index.writes
        if backward.time < write.time < until
    )


def _applied(index: EvaluationIndex, backwards: list[Backward]) -> set[Leaf]:
    """The parameters that a step changes with a gradient from one of these."""
    entries, both = [backward.entry for backward in backwards], index.state.logic.both
    return {
        run.write.variable.leaf()
        for run in index.writes
        for state, when in run.gradients
        if both(when, run.write.when) and any(fill in entries for fill in state.fills)
    }


def _is_never_empty(index: EvaluationIndex, runs: list[Backward], kept: set[Leaf]) -> bool:
    """Torch refuses an empty `inputs=`, as it would be while those parameters are frozen.

    If they are frozen at the end, the last pass may have done that, and more passes may follow.
    """
    logic = index.state.logic
    at_the_end = [leaf.variable.history.requires for leaf in kept if leaf.variable]
    return not any(
        reduce(logic.without, (run.leaves.get(leaf, FALSE) for leaf in kept), run.when)
        or reduce(logic.without, at_the_end, run.when)
        for run in runs
    )


def _loses_nothing(index: EvaluationIndex, runs: list[Backward], kept: set[Leaf]) -> bool:
    """Whether every gradient that these give to others is cleared before anything uses it."""
    state = index.state
    dropped = {leaf for run in runs for leaf in run.leaves} - kept
    is_watched = state.watches_gradients or state.runs_code_in_backward
    if is_watched or index.has_unseen_hooks_on_weights:
        return False
    if any(each.stand_in for each in state.optimizers):
        return False
    if dropped & (_applied(index, runs) | state.read_gradients):
        return False
    if any(_may_read_gradients(gap.site) for gap in state.machine.gaps if gap.reason in _NOT_RUN):
        return False
    last_steps = {run.write.variable.leaf(): run for run in index.writes if run.gradients}
    has_real_caller = all(isinstance(site.node, ast.expr) for site in runs[0].site.stack())
    for leaf in dropped:
        if step := last_steps.get(leaf):  # the next call or pass must start with a clear
            states = [s for s, when in step.gradients if state.logic.both(when, step.write.when)]
            if not all(
                s.known and s.clear and len(s.fills) < limits.BACKWARDS_PER_GRADIENT for s in states
            ):
                return False
        elif not has_real_caller:
            return False
    return not any(_reads_gradients(index, use, dropped, kept) for use in index.uses)


def _may_read_gradients(site: Site) -> bool:
    """For code that was not run, with the functions of its file that it calls."""
    functions = [n for n in ast.walk(site.source.tree) if isinstance(n, ast.FunctionDef)]
    pending = [site.node]
    while pending:
        nodes = list(ast.walk(pending.pop()))
        if any(
            isinstance(n, ast.Attribute) and n.attr == "grad" and type(n.ctx) is ast.Load
            for n in nodes
        ):
            return True
        called = set(map(called_name, nodes))
        pending += [each for each in functions if each.name in called]
        functions = [each for each in functions if each.name not in called]
    return False


def _reads_gradients(index: EvaluationIndex, use: Use, dropped: set[Leaf], kept: set[Leaf]) -> bool:
    """A clip does, if its norm is used, or if it scales the kept gradients by the size of all."""
    node = use.node
    if isinstance(node, ast.Attribute) and node.attr == "grad":
        owner = index.beside(use, node.value)
        if owner is None or is_imported(owner.value):  # `torch.autograd.grad`
            return False
        leaves = {tensor.history.leaf for tensor in known_tensors(owner.value)}
        return bool(leaves & dropped) or (not leaves and "autograd" not in ast.unparse(node))
    if not (isinstance(node, ast.Call) and is_clip(index.callee(use, node))):
        return False
    given = index.operands(use.site, use.time + 1)
    leaves = {tensor.history.leaf for operand in given for tensor in known_tensors(operand.value)}
    is_used = not isinstance(index.parent(use), ast.Expr)
    return not leaves or bool(leaves & dropped and (is_used or leaves & kept))
