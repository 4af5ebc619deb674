"""Plans for the silent rules: a clear, clip or step that is missing or in the wrong place."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.findings import FixPlan
from gradguard.hazards import Event, Hazard
from gradguard.rules.plans import parts
from gradguard.rules.wording.phrases import quote


def _step_without_grad(hazard: Hazard) -> Iterator[FixPlan]:
    if not (hazard.clear and hazard.backward):
        return
    clear, step = parts.side_by_side(hazard.clear, hazard.blame)
    early_step, backward = parts.side_by_side(hazard.blame, hazard.backward)
    effect = "(the step gets a gradient to apply)"
    if parts.comes_before(early_step.span, backward.span):
        title = f"Move {quote(early_step.code)} after {quote(backward.code)} {effect}"
        yield parts.move(title, [early_step], "after", backward.span)
    early_clear, backward = parts.side_by_side(hazard.clear, hazard.backward)
    if parts.comes_before(clear.span, step.span):
        title = f"Move {quote(clear.code)} after {quote(step.code)} {effect}"
        yield parts.move(title, [clear], "after", step.span)
    if parts.comes_before(backward.span, early_clear.span):
        title = f"Move {quote(early_clear.code)} before {quote(backward.code)} {effect}"
        yield parts.move(title, [early_clear], "before", backward.span)


def _missing_zero_grad(hazard: Hazard) -> Iterator[FixPlan]:
    effect = "gradients no longer add up over steps"
    yield from _clear_before(hazard, hazard.evidence.first_backward, effect)
    if clear := _clear_of(hazard):
        title = f"Add {quote(clear)} after the step ({effect})"
        yield parts.insert(title, clear, "after", hazard.blame.span)


def _gradient_leak(hazard: Hazard) -> Iterator[FixPlan]:
    evidence = hazard.evidence
    own = hazard.earlier_backward if hazard.observed else evidence.first_backward
    yield from _clear_before(hazard, own, "the other loss's gradient is dropped")
    yield from parts.detach(hazard, "the other loss no longer trains what made it")
    if hazard.backward and evidence.limit:
        yield parts.limit_backward(hazard.backward, evidence.limit)


def _clear_before(hazard: Hazard, backward: Event | None, effect: str) -> Iterator[FixPlan]:
    if backward and (clear := _clear_of(hazard)):
        anchor, step = parts.side_by_side(backward, hazard.blame)
        if any(call.span == hazard.blame.span for call in backward.calls):  # the step's closure
            title = f"Add {quote(clear)} before {quote(backward.code)} ({effect})"
            yield parts.insert(title, clear, "before", backward.span)
        elif step.span == hazard.blame.span and parts.comes_before(anchor.span, step.span):
            title = f"Add {quote(clear)} before {quote(anchor.code)} ({effect})"
            places = {"before": (anchor.span,), "beside": (step.span,)}
            yield FixPlan("insert", title, False, places, {"code": clear})


def _misplaced_clip(hazard: Hazard) -> Iterator[FixPlan]:
    step, effect = hazard.step, "(the clip takes effect)"
    unscale = _unscale_for(step) if step else ""
    if hazard.variant == "scaled":
        if unscale := unscale or _unscale_from(hazard):
            title = f"Add {quote(unscale)} before the clip (its limit applies to true gradients)"
            yield parts.insert(title, unscale, "before", hazard.blame.span)
    elif step:
        clip, anchor = parts.side_by_side(hazard.blame, step)
        title = f"Move the clip to just before {quote(anchor.code)} {effect}"
        plan = parts.move(title, [clip], "before", anchor.span)
        yield plan._replace(options={"prelude": unscale}) if unscale else plan
        if unscale:  # the program may unscale already
            yield plan._replace(title=f"Move the clip alone before {quote(anchor.code)} {effect}")


def _scheduler_before_step(hazard: Hazard) -> Iterator[FixPlan]:
    if hazard.step:
        schedule, step = parts.side_by_side(hazard.blame, hazard.step)
        title = f"Move {quote(schedule.code)} after the optimizer's step (the first rate is used)"
        yield parts.move(title, [schedule], "after", step.span)


def _anomaly_mode(hazard: Hazard) -> Iterator[FixPlan]:
    title = f"Remove {quote(hazard.blame.code)} (backward no longer stops at a NaN)"
    yield FixPlan("remove", title, False, {"statement": (hazard.blame.span,)})


def _clear_of(hazard: Hazard) -> str:
    receiver, argument = _step_parts(hazard.blame)
    optimizer = hazard.evidence.optimizer or (argument if _is_scaler(receiver) else receiver)
    return f"{optimizer}.zero_grad()" if optimizer else ""


def _unscale_for(step: Event) -> str:
    scaler, optimizer = _step_parts(step)
    return f"{scaler}.unscale_({optimizer})" if _is_scaler(scaler) and optimizer else ""


def _unscale_from(hazard: Hazard) -> str:
    scaler, found, _ = (hazard.backward.code if hazard.backward else "").partition(".scale(")
    optimizer = hazard.evidence.optimizer
    return f"{scaler}.unscale_({optimizer})" if found and optimizer else ""


def _is_scaler(receiver: str) -> bool:
    """A run has only the text to tell `scaler.step(optimizer)` from `optimizer.step(closure)`."""
    return "scale" in receiver


def _step_parts(step: Event) -> tuple[str, str]:
    """The receiver and the first argument of `optimizer.step()` or `scaler.step(optimizer)`."""
    call = parts.parsed(step.code)
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return "", ""
    return ast.unparse(call.func.value), ast.unparse(call.args[0]) if call.args else ""


PLANNERS: dict[str, parts.Planner] = {
    "step-without-grad": _step_without_grad,
    "missing-zero-grad": _missing_zero_grad,
    "gradient-leak": _gradient_leak,
    "misplaced-clip": _misplaced_clip,
    "scheduler-before-step": _scheduler_before_step,
    "anomaly-mode-left-on": _anomaly_mode,
}
