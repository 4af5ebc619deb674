"""Whether a step waits for the end of a window of batches, as in gradient accumulation.

The guards show a test of a remainder, wherever it stands. The text shows a counter that is reset,
and a window whose length has the default 1.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import reduce

from gradguard.analysis.fix_evidence.syntax_tree import start
from gradguard.analysis.untrained.facts import Facts
from gradguard.gradients.log import Logged
from gradguard.guards import FALSE, Guard
from gradguard.interpreter.frames import Site
from gradguard.interpreter.symbols import Symbol
from gradguard.library.state import EndOfWindow, event_of


def skipped(facts: Facts, backward: Logged, step: Logged) -> Guard:
    """The paths on which the backward runs, and only the window keeps the step from running."""
    logic = facts.logic
    if logic.is_lost(step.when):
        return FALSE
    if own := _window_tests(facts, step.when) - _window_tests(facts, backward.when):
        possible = logic.negate(logic.whatever(logic.negate(step.when), own))
        skips = logic.without(logic.both(backward.when, possible), step.when)
        remainders = [each.equals(facts.m, 0) for each in own if isinstance(each, Symbol)]
        # What is skipped only when the remainder is 0 is the exception, and no window.
        return reduce(logic.without, remainders, skips)
    if any(map(_ends_window, _own_conditions(facts, step, backward))):
        return logic.without(backward.when, step.when) or backward.when
    return FALSE


def clears_within(
    facts: Facts, clear: Logged, backward: Logged, step: Logged, skips: Guard, is_before: bool
) -> bool:
    """Whether the clear runs on every batch, or just before the window's last backward."""
    logic = facts.logic
    if _window_tests(facts, step.when) - _window_tests(facts, backward.when):
        if is_before and not logic.without(step.when, clear.when):
            return True
        return not logic.without(skips, clear.when)
    is_sure = not logic.without(logic.either(skips, step.when), clear.when)
    return is_sure and not any(_own_conditions(facts, clear, backward))


def stands_before(first: Site, second: Site) -> bool:
    """In the text of the innermost function that leads to both."""
    pairs = zip(reversed(first.key()), reversed(second.key()), strict=False)
    return next((start(a) < start(b) for a, b in pairs if a is not b), False)


def may_retry(loop: ast.AST) -> bool:
    """Such a loop repeats a backward until it succeeds, as after an overflow."""
    ends_early = any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
    return ends_early or isinstance(loop, ast.While)


def _window_tests(facts: Facts, guard: Guard) -> set[object]:
    return {
        each
        for each in facts.logic.subjects(guard)
        if isinstance(each, EndOfWindow)
        or (isinstance(each, Symbol) and each.formula and each.formula.operation == "mod")
    }


def _own_conditions(facts: Facts, logged: Logged, other: Logged) -> Iterator[ast.If]:
    theirs = {ast.dump(each.test) for each in _conditions(facts, other)}
    return (each for each in _conditions(facts, logged) if ast.dump(each.test) not in theirs)


def _conditions(facts: Facts, logged: Logged) -> Iterator[ast.If]:
    """The `if`s around it, and those before it that jump past it."""
    assert logged.entry
    for site in event_of(logged.entry).site.stack():
        tree = facts.tree(site)
        for statement in tree.statements(site.node):
            if isinstance(statement, ast.If):
                yield statement
            block = tree.block(statement)
            for earlier in block[: block.index(statement)]:
                if isinstance(earlier, ast.If) and any(
                    isinstance(node, ast.Continue | ast.Return) for node in ast.walk(earlier)
                ):
                    yield earlier


def _ends_window(condition: ast.If) -> bool:
    """`if i % n == 0`, or `if count == n` where the branch sets `count` to 0."""
    parts = list(ast.walk(condition.test))
    if any(isinstance(getattr(node, "op", None), ast.And) for node in parts):
        return False
    if any(
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mod)
        and getattr(node.right, "value", None) != 1
        for node in parts
    ):
        return True
    compared = {
        ast.unparse(side)
        for node in parts
        if isinstance(node, ast.Compare)
        for side in (node.left, *node.comparators)
    }
    return any(
        isinstance(statement, ast.Assign)
        and isinstance(statement.value, ast.Constant)
        and statement.value.value == 0
        and ast.unparse(statement.targets[0]) in compared
        for statement in condition.body
    )
