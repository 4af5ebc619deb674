"""Plans for a graph that is cut, and for graphs that pile up."""

from __future__ import annotations

from collections.abc import Iterator

from gradguard.findings import FixPlan
from gradguard.hazards import Hazard
from gradguard.rules.plans import parts
from gradguard.rules.wording.phrases import quote

_FLOWS = "(gradients then flow through it)"
_KEYWORDS = {
    "gradient": ("create_graph", "True", "(the gradients can then be differentiated)"),
    "checkpoint": ("use_reentrant", "False", "(the parameters inside then get gradients)"),
}
_TITLES = {
    "drop": "Remove {member} from {}",
    "stack": "Use `torch.stack` in place of {}",
    "clone": "Use `clone()` in place of {}",
    "mode": "Remove {}",
}


def _severed_graph(hazard: Hazard) -> Iterator[FixPlan]:
    blame, rejoin = hazard.blame, hazard.evidence.rejoin
    if rejoin in _KEYWORDS:
        name, value, effect = _KEYWORDS[rejoin]
        options = {"name": name, "value": value}
        title = f"Pass `{name}={value}` {effect}"
        yield FixPlan("argument", title, False, {"call": (blame.span,)}, options)
    elif rejoin:
        member = quote("." + blame.code.rpartition(".")[2].strip())
        title = f"{_TITLES[rejoin].format(quote(blame.code), member=member)} {_FLOWS}"
        yield FixPlan("rejoin", title, False, {"cut": (blame.span,)}, {"how": rejoin})


def _graph_accumulation(hazard: Hazard) -> Iterator[FixPlan]:
    if points := hazard.evidence.detach_points:
        is_safe = hazard.evidence.is_never_differentiated and not hazard.assumptions
        title = f"Detach {parts.listed(point.code for point in points)}"
        title += "" if is_safe else " (check that no backward needs it)"
        yield parts.call_method(title, "detach", points, is_safe)


PLANNERS: dict[str, parts.Planner] = {
    "severed-graph": _severed_graph,
    "graph-accumulation": _graph_accumulation,
}
