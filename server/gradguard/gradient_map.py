"""The gradient map: which loss reaches which parameters, past which cuts, for which optimizer.

It holds facts, not verdicts. `reports/map_report.py` prints it.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import hypot
from typing import Literal, NamedTuple

from gradguard.findings import Span
from gradguard.gaps import Gap
from gradguard.hazards import CutKind

# "never-stepped" gets gradients, and no step applies them.
Status = Literal["trained", "frozen", "unreached", "never-stepped", "unknown"]


class Place(NamedTuple):
    span: Span
    code: str


class Loss(NamedTuple):
    place: Place  # of its backward
    optimizers: tuple[int, ...] | None = None  # whose steps apply its gradient, if that is known
    status: Literal["followed", "assumed", "lost"] = "followed"  # as in `BackwardStatus`
    gaps: tuple[Gap, ...] = ()


class MapCut(NamedTuple):
    place: Place
    kind: CutKind
    loss: int  # the loss that its value goes into


class MapOptimizer(NamedTuple):
    name: str
    made: Place | None
    step: Place | None


class Group(NamedTuple):
    """Parameters to which the same happens. The numbers are positions in the map's lists."""

    name: str
    tensors: int | None  # None where the code does not tell
    values: int | None
    is_frozen: bool
    losses: tuple[int, ...]  # that reach it
    cuts: tuple[int, ...]  # that it lies behind
    optimizers: tuple[int, ...]  # that hold it
    gradient_norm: float | None = None  # only a run knows it
    made: Place | None = None
    has_gap: bool = False  # code that was not followed may reach it or step it
    is_updated_by_hand: bool = False  # no loss reaches it, and the program itself changes it


class GradientMap(NamedTuple):
    losses: tuple[Loss, ...] = ()
    groups: tuple[Group, ...] = ()
    cuts: tuple[MapCut, ...] = ()
    optimizers: tuple[MapOptimizer, ...] = ()
    gaps: tuple[str, ...] = ()  # sentences on what was not seen

    def status(self, group: Group) -> Status:
        if group.losses and any(self.optimizers[n].step for n in group.optimizers):
            return "trained"
        if group.is_frozen and not group.losses:
            return "frozen"
        return "unknown" if group.has_gap else "never-stepped" if group.losses else "unreached"


def grouped(parameters: Iterable[Group]) -> tuple[Group, ...]:
    """Joins single parameters, named by their paths, into the largest parts that are alike.

    Numbered layers that differ inside in the same way become one: `model.blocks[*].adapter`.
    So do three or more scattered parts of one module: `critic.{fc1, fc2, fc3}`, `net[{0, 2, 4}]`.
    """
    return tuple(_split([(_steps(each.name), each) for each in parameters], ""))


_Member = tuple[list[str], Group]  # with the rest of its path


def _split(members: list[_Member], name: str) -> list[Group]:
    if name and len({_facts(group) for _, group in members}) == 1:
        return [_joined(name, [group for _, group in members])]
    parts: dict[object, list[_Member]] = {}
    for path, group in members:
        parts.setdefault(path[0] if path else _facts(group), []).append((path[1:], group))
    found: dict[object, list[tuple[str, Group]]] = {}
    for step, part in parts.items():
        if not isinstance(step, str):  # they share a name, as parameters with none do
            found[step] = [("", _joined("", [group for _, group in part]))]
            continue
        for group in _split(part, step):
            rest = group.name.removeprefix(step)
            kind = "*" if step[1:-1].isdigit() else "." if step[0] == "." and not rest else step
            key = kind, rest, _facts(group)
            found.setdefault(key, []).append((step, group))
    groups = []
    for alike in found.values():
        rest = alike[0][1].name.removeprefix(alike[0][0])
        steps = [step for step, _ in alike]
        several = _several(steps, len(parts)) if len(steps) > 1 else ""
        if len(steps) < (3 if "{" in several else 2):
            groups += [group._replace(name=name + group.name) for _, group in alike]
        else:
            groups.append(_joined(name + several + rest, [group for _, group in alike]))
    return groups


def _several(steps: list[str], of: int) -> str:
    if steps[0][0] == ".":
        return f".{{{_short_list([step[1:] for step in steps])}}}"
    numbers = sorted(int(step[1:-1]) for step in steps)
    if len(numbers) == of:
        return "[*]"
    if numbers[-1] - numbers[0] + 1 == len(numbers):
        return f"[{numbers[0]}..{numbers[-1]}]"
    return f"[{{{_short_list(list(map(str, numbers)))}}}]"


def _short_list(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 4 else [*items[:2], "...", items[-1]])


def _steps(path: str) -> list[str]:
    return path.replace(".", "\0.").replace("[", "\0[").split("\0")


def _facts(group: Group) -> tuple[object, ...]:
    flags = group.is_frozen, group.has_gap, group.is_updated_by_hand
    return flags, group.losses, group.cuts, group.optimizers


def _joined(name: str, groups: list[Group]) -> Group:
    norms = [each.gradient_norm for each in groups if each.gradient_norm is not None]
    return groups[0]._replace(
        name=name,
        tensors=_total([each.tensors for each in groups]),
        values=_total([each.values for each in groups]),
        gradient_norm=hypot(*norms) if norms else None,
    )


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
