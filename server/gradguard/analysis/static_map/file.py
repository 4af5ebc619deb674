"""Runs a file's roots, and joins what they show into one map."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from gradguard import limits
from gradguard.analysis.roots import prefilter
from gradguard.analysis.runner import RootRunner
from gradguard.analysis.static_map.cuts import RootCut
from gradguard.analysis.static_map.root import RootLoss, RootMap, RootParameter, map_of_root
from gradguard.findings import Span
from gradguard.gaps import BackwardStatus
from gradguard.gradient_map import GradientMap, Group, Loss, MapCut, MapOptimizer, Place, grouped
from gradguard.rules.wording.snippets import shorten
from gradguard.source.workspace import Workspace

T = TypeVar("T")

_NUMBERS = re.compile(r"\[[\d*{][^\]]*\]")


def map_of(
    path: str, workspace: Workspace, cancelled: Callable[[], bool] | None = None
) -> GradientMap:
    """Raises `SourceError` if the file cannot be read."""
    source = workspace.load(path)
    if not prefilter.is_worth_analysing(source):
        return GradientMap(gaps=tuple(source.problems))
    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.PYTHON_STACK))
    runner, roots = RootRunner(source, workspace, False, cancelled), list[RootMap]()

    def on_root(statuses: Mapping[ast.AST, BackwardStatus], is_made_up: bool) -> None:
        if statuses:
            roots.append(map_of_root(runner.state, statuses, is_made_up))

    runner.on_root = on_root
    runner.machine.steps_for_layers = limits.STEPS_FOR_NUMBERED_LAYERS
    runner.run(is_quick=False)  # a shortcut may skip a cut, or reach too much

    # Each backward is shown as the root that got furthest with it has seen it.
    best = sorted(runner.backwards(), key=lambda each: _order(each.span, source.path))
    roots = [root for root in roots if any(each.status is b for each in root.losses for b in best)]
    seen = {loss.status: loss for root in reversed(roots) for loss in root.losses}
    losses = [
        seen.get(each) or RootLoss(each, Place(each.span, _code_at(each.span, workspace)), None)
        for each in best
    ]
    gaps = [*source.problems, *(entry.reason for entry in runner.skipped)]
    parameters = [parameter for root in roots for parameter in root.parameters]
    return _joined(losses, parameters)._replace(gaps=tuple(dict.fromkeys(gaps)))


def _joined(losses: list[RootLoss], parameters: list[RootParameter]) -> GradientMap:
    loss_numbers = _numbered(loss.status.span for loss in losses)
    cuts = _numbered(sorted({cut for each in parameters for cut in each.cuts}, key=_cut_order))
    holders = [each for parameter in parameters for each in parameter.optimizers]
    optimizers = _optimizers(holders + [each for loss in losses for each in loss.optimizers or ()])
    optimizer_numbers = _numbered(optimizers)
    has_lost = any(loss.status.status == "lost" for loss in losses)

    def numbers_of(used: Iterable[MapOptimizer]) -> tuple[int, ...]:
        return tuple(sorted({optimizer_numbers[each.name, each.made] for each in used}))

    def single(alike: list[RootParameter]) -> Group:
        name, tensors, _, made, _ = alike[0].parameter
        sizes = {each.parameter.values for each in alike}
        # As a codebook is, whose forward puts a new parameter in the old one's place.
        if is_renewed := len({each.is_late for each in alike}) > 1:
            sizes.discard(None)
        is_changed = is_renewed or any(each.is_written for each in alike)
        group = Group(
            name,
            tensors,
            sizes.pop() if len(sizes) == 1 else None,
            all(each.is_frozen for each in alike),
            tuple(sorted({loss_numbers[span] for each in alike for span in each.losses})),
            tuple(sorted({cuts[cut] for each in alike for cut in each.cuts})),
            numbers_of(optimizer for each in alike for optimizer in each.optimizers),
            made=made,
            has_gap=has_lost or any(each.has_gap for each in alike),
        )
        status = so_far.status(group)
        return group._replace(
            has_gap=status == "unknown",
            is_updated_by_hand=is_changed and not (group.losses or group.is_frozen),
        )

    so_far = GradientMap(
        tuple(
            Loss(place, None if used is None else numbers_of(used), status.status, status.gaps)
            for status, place, used in losses
        ),
        cuts=tuple(MapCut(cut.place, cut.kind, loss_numbers[cut.loss]) for cut in cuts),
        optimizers=tuple(optimizers.values()),
    )
    groups = grouped(map(single, _same_parameters(parameters, has_lost)))
    return so_far._replace(groups=_placed(groups, parameters))


def _same_parameters(
    parameters: list[RootParameter], has_lost: bool
) -> Iterable[list[RootParameter]]:
    """A loop or another root makes a parameter again, or another branch makes one of its name.

    One that has replaced another stays apart, if surely only one of them is reached, or both
    are and only one is held.
    """
    by_maker: dict[object, list[RootParameter]] = {}
    for each in parameters:
        by_maker.setdefault((each.parameter.name, each.parameter.made), []).append(each)
    unsure = {each.parameter.name for each in parameters if has_lost or each.has_gap}
    same: dict[object, list[RootParameter]] = {}
    for alike in by_maker.values():
        is_reached = any(each.losses for each in alike)
        fate = is_reached, is_reached and any(each.optimizers for each in alike)
        name = alike[0].parameter.name
        same.setdefault(name if name in unsure else (name, fate), []).extend(alike)
    return same.values()


def _optimizers(used: list[MapOptimizer]) -> dict[tuple[str, Place | None], MapOptimizer]:
    """Likewise, each once."""
    found: dict[tuple[str, Place | None], MapOptimizer] = {}
    for each in used:
        if not found.setdefault((each.name, each.made), each).step:
            found[each.name, each.made] = each
    return found


def _placed(groups: Iterable[Group], parameters: list[RootParameter]) -> tuple[Group, ...]:
    """A group starts with its first parameter's place, and gets that of the module that it is."""
    places = {
        (_NUMBERS.sub("[]", name), each.parameter.made): place
        for each in reversed(parameters)
        for name, place in each.parameter.owners
    }
    return tuple(
        group._replace(made=places.get((_NUMBERS.sub("[]", group.name), group.made)) or group.made)
        for group in groups
    )


def _numbered(items: Iterable[T]) -> dict[T, int]:
    return {item: number for number, item in enumerate(items)}


def _code_at(span: Span, workspace: Workspace) -> str:
    return shorten(workspace.load(span.file).code_at(span))


def _order(span: Span, first_file: str = "") -> tuple[bool, str, int, int, int]:
    return span.file != first_file, span.file, span.cell or 0, span.line, span.column


def _cut_order(cut: RootCut) -> tuple[object, ...]:
    return _order(cut.loss), _order(cut.place.span), cut.kind
