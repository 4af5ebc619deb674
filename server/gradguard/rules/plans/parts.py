"""The plans that several rules share, and what they need to know of events."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from gradguard.findings import FixPlan, Span
from gradguard.hazards import Event, Hazard, Limit, Piece
from gradguard.rules.wording.phrases import quote

Planner = Callable[[Hazard], Iterator[FixPlan]]
Side = Literal["before", "after"]

OTHERS_GET_NOTHING = " (no other parameter gets its gradient)"


def insert(title: str, code: str, side: Side, anchor: Span, safe: bool = False) -> FixPlan:
    return FixPlan("insert", title, safe, {side: (anchor,)}, {"code": code})


def move(title: str, moved: Sequence[Piece], side: Side, anchor: Span) -> FixPlan:
    return FixPlan("move", title, False, {"statements": spans(moved), side: (anchor,)})


def call_method(title: str, method: str, pieces: Sequence[Piece], safe: bool = False) -> FixPlan:
    return FixPlan("method", title, safe, {"expressions": spans(pieces)}, {"method": method})


def limit_backward(backward: Event, limit: Limit, safe: bool = False) -> FixPlan:
    title = f"Limit {quote(backward.code)} to the parameters of {quote(limit.owner)}"
    title += "" if safe else OTHERS_GET_NOTHING
    options = {"name": "inputs", "value": limit.inputs}
    return FixPlan("argument", title, safe, {"call": (backward.span,)}, options)


def detach(hazard: Hazard, effect: str) -> Iterator[FixPlan]:
    if detach_points := hazard.evidence.detach_points:
        yield call_method(
            f"Detach {listed(p.code for p in detach_points)} ({effect})", "detach", detach_points
        )


def redo(hazard: Hazard, when: str) -> Iterator[FixPlan]:
    if found := hazard.evidence.redo:
        verb = "Move" if len(found.unused) == len(found.statements) else "Redo"
        title = f"{verb} {quote(found.statements[0].code)} {when} (it then sees the new weights)"
        places = {
            "statements": spans(found.statements),
            "unused": found.unused,
            "before": (found.before,),
        }
        yield FixPlan("redo", title, False, places)


def side_by_side(first: Event, second: Event) -> tuple[Piece, Piece]:
    """The two events as the innermost function that leads to both has them."""
    ours, theirs = ([*map(Piece._make, e.calls), Piece(e.span, e.code)] for e in (first, second))
    pairs = list(zip(ours, theirs, strict=False))
    return next((pair for pair in pairs if pair[0].span != pair[1].span), pairs[-1])


def made_by_a_framework(hazard: Hazard) -> set[Span]:
    """The places that stand for a backward or a step which the user's code does not call."""
    events = (hazard.backward, hazard.earlier_backward, hazard.step, hazard.clear)
    return {e.span for e in events if e and e.is_implicit}


def comes_before(first: Span, second: Span) -> bool:
    return (first.cell or 0, *first[1:3]) < (second.cell or 0, *second[1:3])


def parsed(code: str) -> ast.AST | None:
    """The expression or statement that an event's code is."""
    for text in (f"({code}\n)", code):
        try:
            statement = ast.parse(text).body[0]
        except (SyntaxError, ValueError, IndexError):
            continue
        return statement.value if isinstance(statement, ast.Expr) else statement
    return None


def spans(pieces: Iterable[Piece]) -> tuple[Span, ...]:
    return tuple(piece.span for piece in pieces)


def listed(codes: Iterable[str]) -> str:
    first, *others = map(quote, dict.fromkeys(codes))
    if len(others) > 1:
        return f"{first} and {len(others)} more"
    return " and ".join([first, *others])
