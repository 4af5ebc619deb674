"""Says of each backward whether it was followed, followed across gaps, or lost."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from gradguard.analysis.gap_list import gap_of
from gradguard.autograd.graph import Backward
from gradguard.findings import Span
from gradguard.gaps import BackwardStatus, Gap, Reason
from gradguard.hazards import Hazard
from gradguard.interpreter.position import GapEvent
from gradguard.library.naming import name_of, network_of
from gradguard.library.state import TorchState
from gradguard.library.tensor.tensors import Tensor
from gradguard.source.files import SourceFile

_CALL = re.compile(r"\.(?:manual_)?backward\(")
_ENDS_ROOT = (Reason.BUDGET_SPENT, Reason.INTERNAL_ERROR)
# An operation with one of these was not followed, so its node in the graph is a guess.
_HIDES_OPERATION = (
    *(Reason.UNKNOWN_CALL, Reason.UNKNOWN_OPERATION, Reason.CALL_DEPTH, Reason.OPEN_BRANCHES),
    *(Reason.SHALLOW_CALL, Reason.IDLE_CALL, Reason.RECURSION, Reason.ALWAYS_RAISES),
    *(Reason.LONG_SET_UP, Reason.LONG_CALL),
)


def statuses_in_root(state: TorchState, hazards: Iterable[Hazard]) -> dict[ast.AST, BackwardStatus]:
    """Of the root that has just ended, by the backward's place in the syntax tree."""
    severed = {h.backward.span for h in hazards if h.rule == "severed-graph" and h.backward}
    runs: dict[ast.AST, list[Backward]] = {}
    for backward in state.tape.backwards:
        if backward.entry and backward.site.is_placed:
            runs.setdefault(backward.site.node, []).append(backward)
    gaps = state.machine.gaps if runs else []
    hidden = {gap.site.node: gap for gap in gaps if gap.reason in _HIDES_OPERATION}
    return {node: _status(state, each, hidden, severed) for node, each in runs.items()}


def unreached(
    source: SourceFile, reached: Collection[Span], entered: Collection[Span], endings: list[Gap]
) -> Iterator[BackwardStatus]:
    """`entered` are the functions that some root ran. `endings` say why roots ended early."""
    if not _CALL.search(source.text):
        return
    for call, function in _backward_calls(source.tree, None):
        if (span := source.span(call)) not in reached:
            cause = Gap(span, Reason.NOT_REACHED)
            if function and source.span(function) not in entered:
                cause = Gap(source.span(function), Reason.REJECTED_FUNCTION, function.name)
            yield BackwardStatus(span, "lost", (*endings[:1], cause))


def endings(gaps: Iterable[GapEvent]) -> list[Gap]:
    return [gap_of(gap) for gap in gaps if gap.reason in _ENDS_ROOT]


def _status(
    state: TorchState, runs: list[Backward], hidden: dict[ast.AST, GapEvent], severed: set[Span]
) -> BackwardStatus:
    first, last = runs[0], runs[-1]
    span = first.site.source.span(first.site.node)
    later = [gap for gap in state.machine.gaps if gap.time >= first.time]
    frames = {site.frame for site in first.site.stack()}
    cut = [
        gap
        for gap in (later if len(runs) == 1 else ())
        if gap.reason in _ENDS_ROOT
        or (gap.reason is Reason.DROPPED_PASSES and gap.site.frame in frames)
    ]
    is_expected = cache(state.logic.without_guesses)
    crossed = [
        gap
        for run in runs
        for node, when in run.reach.items()
        if (gap := hidden.get(node.site.node)) and is_expected(when)
    ]
    crossed += [g for g in later if g.reason is Reason.UNKNOWN_GRADIENTS and g.time < last.time]
    gaps = tuple(dict.fromkeys(map(gap_of, dict.fromkeys((*cut, *crossed)))))
    variables = [
        leaf.variable for run in runs for leaf, when in run.leaves.items() if is_expected(when)
    ]
    weights = [each for each in variables if isinstance(each, Tensor)]
    guessed = set(state.guessed_weights)  # they have no name but that of their network
    names = (network_of(each) or ("" if each in guessed else name_of(each)) for each in weights)
    networks = tuple(dict.fromkeys(filter(None, names)))
    is_understood = bool(weights) or span in severed  # a finding says why it reaches none
    if not is_understood:
        gaps = (*gaps, Gap(span, Reason.UNKNOWN_LOSS))
    is_lost = cut or not (is_understood or any(run.entry and run.entry.appliers for run in runs))
    return BackwardStatus(
        span, "lost" if is_lost else "assumed" if gaps else "followed", gaps, networks
    )


def _backward_calls(
    parent: ast.AST, function: ast.FunctionDef | ast.AsyncFunctionDef | None
) -> Iterator[tuple[ast.Call, ast.FunctionDef | ast.AsyncFunctionDef | None]]:
    """Each with the function around it. A custom Function's `backward` only calls its kernels."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            if not any(parameter.arg == "ctx" for parameter in node.args.args[:1]):
                yield from _backward_calls(node, node)
            continue
        if isinstance(node, ast.Call) and _CALL.match(f".{getattr(node.func, 'attr', '')}("):
            yield node, function
        yield from _backward_calls(node, function)
