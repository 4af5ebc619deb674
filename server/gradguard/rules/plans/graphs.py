"""Plans for a graph that outlives a step or a backward."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.findings import FixPlan
from gradguard.hazards import Carrier, Delay, Event, Hazard, Piece
from gradguard.rules.plans import parts
from gradguard.rules.wording.phrases import quote

_DETACHED = {
    "tensor": "{0} = {0}.detach()",
    "tuple": "{0} = tuple(part.detach() for part in {0})",
    "list": "{0} = [part.detach() for part in {0}]",
    "pairs": "{0} = [tuple(part.detach() for part in pair) for pair in {0}]",
}


def step_before_backward(hazard: Hazard) -> Iterator[FixPlan]:
    evidence, backward = hazard.evidence, hazard.backward
    limit, is_proven = evidence.limit, not hazard.assumptions
    if backward and limit and limit.suffices:
        yield parts.limit_backward(backward, limit, safe=limit.is_exact and is_proven)
    yield from parts.detach(hazard, "this loss no longer trains what made it")
    redo = list(parts.redo(hazard, f"after {quote(hazard.blame.code)}"))
    delay = list(_delay(hazard, evidence.delay, backward)) if backward and evidence.delay else []
    yield from delay + redo if evidence.delay and evidence.delay.keeps_order else redo + delay
    if backward and hazard.observed:
        step, anchor = parts.side_by_side(hazard.blame, backward)
        title = f"Move {quote(step.code)} after the backward (it also applies that gradient)"
        yield parts.move(title, [step], "after", anchor.span)


def _delay(hazard: Hazard, delay: Delay, backward: Event) -> Iterator[FixPlan]:
    limit = hazard.evidence.limit if delay.needs_limit else None
    moved = parts.listed(piece.code for piece in delay.statements)
    is_in_loop = delay.behind.line < delay.statements[0].span.line <= delay.behind.end_line
    title = f"Move {moved} after {'the loop' if is_in_loop else quote(delay.backward)}"
    is_safe = delay.is_exact and not hazard.assumptions
    spans = {"statements": parts.spans(delay.statements), "after": (delay.behind,)}
    options = {"condition": delay.condition} if delay.condition else {}
    if limit:
        limited = "the backward" if delay.backward in ("", backward.code) else quote(backward.code)
        title += f", and limit {limited} to {quote(limit.owner)}"
        spans["call"] = (backward.span,)
        options.update(name="inputs", value=limit.inputs)
        is_safe = is_safe and limit.is_exact
    elif delay.needs_limit:
        title += " (one step then applies the gradients of both)"
        is_safe = False
    if delay.unfollowed and (limit or not delay.needs_limit):
        title += f" (check that the new order suits {quote(delay.unfollowed)})"
    elif delay.keeps_order and not delay.is_exact and (limit or not delay.needs_limit):
        title += " (check that no hook, and no code that was not run, needs the new values)"
    elif not delay.is_exact and (limit or not delay.needs_limit):
        title += " (what runs in between sees the old values)"
    elif limit and not is_safe:
        title += parts.OTHERS_GET_NOTHING
    yield FixPlan("split-loop" if is_in_loop else "move", title, is_safe, spans, options)


def _stale_graph(hazard: Hazard) -> Iterator[FixPlan]:
    evidence = hazard.evidence
    if evidence.logged:
        title = f"Add up {quote(evidence.logged.code + '.item()')} (the sum becomes a plain number)"
        yield parts.call_method(title, "item", [evidence.logged])
    if carrier := evidence.carrier:
        if carrier.resets:
            title = (
                f"Call {parts.listed(carrier.resets)} after each backward (the state starts anew)"
            )
            yield parts.insert(title, "\n".join(carrier.resets), "after", carrier.place)
        yield _cut_off(carrier)
    redo = list(parts.redo(hazard, "inside the loop"))
    detach = list(parts.detach(hazard, "no gradient flows into the older graph"))
    yield from redo + detach if evidence.redo and evidence.redo.is_needed else detach + redo


def _cut_off(carrier: Carrier) -> FixPlan:
    names = parts.listed(carrier.names)
    if carrier.kind == "sum":
        title = f"Reset {names} in each iteration (it no longer holds earlier losses)"
        return parts.insert(title, f"{carrier.names[0]} = 0", "before", carrier.place)
    if carrier.is_at_use:
        title = f"Detach {names} before it is used (no gradient flows into earlier calls)"
        code = "\n".join(map(_DETACHED[carrier.kind].format, carrier.names))
        return parts.insert(title, code, "before", carrier.place)
    if carrier.kind == "history":
        title, line = f"Clear {names} after each update (older entries are dropped)", "{0}.clear()"
    else:
        title = f"Detach {names} after each backward (gradients stop at the iteration's start)"
        line = _DETACHED[carrier.kind]
    return parts.insert(title, "\n".join(map(line.format, carrier.names)), "after", carrier.place)


def _backward_twice(hazard: Hazard) -> Iterator[FixPlan]:
    earlier, later = hazard.earlier_backward, hazard.blame
    if not earlier:
        return
    first, second = parts.side_by_side(earlier, later)
    if hazard.evidence.is_same_loss and first != second:
        title = f"Remove the second backward, {quote(second.code)} (the loss counts once)"
        yield FixPlan("remove", title, False, {"statement": (second.span,)})
    yield from parts.detach(hazard, "the first loss no longer trains what made it")
    keep = {"name": "retain_graph", "value": "True"}
    for plan in parts.redo(hazard, "behind the step"):
        yield plan
        title = f"{plan.title}, and keep the rest of the graph"
        yield plan._replace(
            title=title, spans={**plan.spans, "call": (earlier.span,)}, options=keep
        )
    if first != second and _is_plain_backward(first) and _is_plain_backward(second):
        title = "Merge the two backwards into one, on the sum of the losses"
        yield FixPlan("merge", title, False, {"first": (first.span,), "second": (second.span,)})
    title = f"Pass `retain_graph=True` to {quote(earlier.code)} (both backwards' gradients add up)"
    yield FixPlan("argument", title, False, {"call": (earlier.span,)}, keep)


def _is_plain_backward(piece: Piece) -> bool:
    call = parts.parsed(piece.code)
    is_bare = isinstance(call, ast.Call) and not (call.args or call.keywords)
    return is_bare and piece.code.endswith(".backward()")


PLANNERS: dict[str, parts.Planner] = {
    "step-before-backward": step_before_backward,
    "stale-graph": _stale_graph,
    "backward-twice": _backward_twice,
}
