"""An optimizer whose parameters get gradients in a loop, and that nothing can step."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.analysis.fix_evidence import repairs
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap
from gradguard.analysis.untrained.facts import Facts, Found
from gradguard.autograd.graph import Backward
from gradguard.interpreter.outline import FunctionDefinition
from gradguard.library.naming import network_of
from gradguard.library.training.optimizers import Optimizer

_NO_STEPS = ("zero_grad", "state_dict", "load_state_dict", "param_groups")


def find(facts: Facts) -> Iterator[Found]:
    ledger = facts.state.ledger
    stepping = {step.optimizer for step in facts.steps} | ledger.stepped_unseen
    cleared = [each for each in ledger.log if each.kind == "clear"]
    for optimizer in facts.state.optimizers:
        made = optimizer.made
        if optimizer in stepping or not made or made.time < facts.state.tape.start:
            continue
        leaves = {tensor.leaf() for tensor in optimizer.ever_held}
        runs = [b for b in facts.state.tape.backwards if b.entry and leaves & b.leaves.keys()]
        runs = [each for each in runs if each.time > made.time and facts.loops_around(each.site)]
        if not runs or not made.site.is_placed or _has_other_use(facts, optimizer, runs):
            continue
        clears = [each for each in cleared if not leaves.isdisjoint(each.leaves)]
        is_cleared = sum(each.optimizer is optimizer or not facts.steps for each in clears) > 1
        is_new = not any(
            facts.is_loaded(each) or each in facts.state.guessed_weights
            for each in optimizer.ever_held
        )
        if not (is_cleared or (is_new and facts.steps)):
            continue
        if facts.is_exposed([optimizer.value, *optimizer.ever_held], but_for_schedules=True):
            continue
        if _may_step_elsewhere(facts, optimizer, runs[0]):
            continue
        tensor = next(t for t in optimizer.ever_held if t.leaf() in runs[0].leaves)
        repair = repairs.stepped(facts.uses_of(optimizer.value), runs[0].site)
        name = network_of(tensor)
        yield facts.passed_over("never-stepped", made.site, name, tensor, runs[0], None, repair)


def _has_other_use(facts: Facts, optimizer: Optimizer, runs: list[Backward]) -> bool:
    """Another optimizer applies the gradients, or the backward is there for one that is read."""
    leaves = {tensor.leaf() for tensor in optimizer.ever_held}
    others = {leaf for step in facts.steps for leaf in step.leaves}
    if leaves & others or any(each.stand_in for each in facts.state.optimizers):
        return True
    reached = {leaf for each in runs for leaf in each.leaves}
    if not facts.used.isdisjoint(leaves | (reached - others)):
        return True
    return any(write.time > runs[0].time for t in optimizer.ever_held for write in t.memory.writes)


def _may_step_elsewhere(facts: Facts, optimizer: Optimizer, backward: Backward) -> bool:
    """Whether code that was not run names it, as a step after a long warm-up would."""
    uses = list(facts.uses_of(optimizer.value))
    is_returned = any(isinstance(facts.tree(use).parent(use.node), ast.Return) for use in uses)
    if is_returned and backward.synthetic_call in facts.made_up and not facts.steps:
        return True
    names = {_last_name(use.node) for use in uses}
    rivals = {each.value for each in facts.state.optimizers if each.made} - {optimizer.value}
    others = {_last_name(node) for node, value, _, _ in facts.evaluations if value in rivals}
    sites = [*uses, *backward.site.stack()]
    own: set[ast.AST] = {site.frame.function.node for site in sites if site.frame.function}
    for site in {each.source: each for each in sites}.values():
        tree = facts.tree(site)
        for node in _in_reach(site.source.tree, own, frozenset()):
            if node in facts.evaluated or not isinstance(node.ctx, ast.Load):
                continue
            parent = tree.parent(node)
            name = _last_name(node)
            if name in names and getattr(parent, "attr", "") not in _NO_STEPS:
                return True
            is_step = getattr(parent, "attr", "") == "step"  # it may go by another name there
            if is_step and name not in others and _function_around(tree, node) in (None, *own):
                return True
    return False


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _function_around(tree: ParentMap, node: ast.AST | None) -> ast.AST | None:
    while node and not isinstance(node, FunctionDefinition):
        node = tree.parent(node)
    return node


def _in_reach(
    node: ast.AST, own: set[ast.AST], shadowed: frozenset[str]
) -> Iterator[ast.Name | ast.Attribute]:
    """All names and attributes, but for the variables of functions that never had the optimizer."""
    if isinstance(node, FunctionDefinition) and node not in own:
        inner = list(ast.walk(node))
        stored = (n for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        shadowed |= {n.id for n in stored} | {n.arg for n in inner if isinstance(n, ast.arg)}
    if isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and node.id not in shadowed):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from _in_reach(child, own, shadowed)
