"""Plans for a parameter that no step updates, and for a gradient that is cleared unused."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.findings import FixPlan
from gradguard.hazards import Hazard
from gradguard.rules.plans import parts
from gradguard.rules.wording.phrases import quote

# By the kind of repair. `old` is the code that changes, and `new` what is written.
_TITLES = {
    "register": "Keep it in {container} (it is trained, and checkpoints get new keys)",
    "inside": "Move the operation inside `Parameter(...)` (the result is what is trained)",
    "leaf": "Make the result a leaf (it is what is trained)",
    "list": "Make {old} a list (it can be read again, so its parameters are trained)",
    "hold": "Give these parameters to the optimizer too (they are trained)",
    "later": "Build the optimizer after {anchor} (the new parameters are trained)",
    "again": "Build the optimizer again after {anchor} (its state is reset; check its scheduler)",
    "step": "Add {new} after {anchor} (its parameters are trained)",
}


def _untrained_parameter(hazard: Hazard) -> Iterator[FixPlan]:
    if not (repair := hazard.evidence.repair):
        return
    piece, anchor = repair.piece, repair.anchor
    title = _TITLES[repair.kind].format(
        old=quote(piece.code),
        new=quote(repair.code),
        container=quote(repair.code.partition("(")[0]),
        anchor=anchor and quote(anchor.code),
    )
    if anchor is None:
        yield FixPlan("swap", title, False, {"expression": (piece.span,)}, {"code": repair.code})
    elif repair.code:
        yield parts.insert(title, repair.code, "after", anchor.span)
    else:
        yield parts.move(title, [piece], "after", anchor.span)


def _discarded_gradient(hazard: Hazard) -> Iterator[FixPlan]:
    if not hazard.step:
        return
    effect = "(the step applies every backward since the last one)"
    _, outer_step = parts.side_by_side(hazard.blame, hazard.step)
    for step in dict.fromkeys([hazard.step[:2], outer_step[:2]]):
        if clear := _clear_beside(step[1], hazard.blame.code):
            # The edit writes the clear only if it does not stand there already.
            new = "it" if clear == hazard.blame.code else quote(clear)
            old = quote(hazard.blame.code)
            title = f"Remove {old} here, as {new} belongs after {quote(step[1])} {effect}"
            places = {"statement": (hazard.blame.span,), "after": (step[0],)}
            yield FixPlan("relocate", title, False, places, {"code": clear})
            return


def _clear_beside(step: str, clear: str) -> str:
    """The clear of the optimizer that `optimizer.step()` or `scaler.step(optimizer)` names."""
    call, old = parts.parsed(step), parts.parsed(clear)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return ""
    receiver = ast.unparse(call.func.value)
    if call.func.attr != "step" or not isinstance(old, ast.Call):
        return ""
    if call.args or call.keywords:
        if "scale" not in receiver or not call.args:
            return ""  # a closure clears by itself
        receiver = ast.unparse(call.args[0])
    return clear if clear.startswith(f"{receiver}.zero_grad(") else f"{receiver}.zero_grad()"


PLANNERS: dict[str, parts.Planner] = {
    "untrained-parameter": _untrained_parameter,
    "discarded-gradient": _discarded_gradient,
}
