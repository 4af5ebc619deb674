"""The ways out of a hazard, as plain data. `gradguard.fixes` turns a plan into edits.

    writes      for in-place writes
    graphs      for graphs that are stale, or are used twice
    cuts        for graphs that are cut, or pile up
    order       for clears, clips and steps in the wrong place
    parameters  for parameters and backwards that no step applies
    parts       what they share

A rule that is in none of their `PLANNERS` tables has no fix.
"""

from __future__ import annotations

from gradguard.findings import FixPlan
from gradguard.hazards import Hazard


def plans_for(hazard: Hazard) -> tuple[FixPlan, ...]:
    """Best first. A run sees one path only, so no plan for what it saw is safe."""
    from gradguard.rules.plans import cuts, graphs, order, parameters, parts, writes  # only now

    tables = (each.PLANNERS for each in (writes, graphs, order, cuts, parameters))
    planner = next((table[hazard.rule] for table in tables if hazard.rule in table), None)
    if planner is None or hazard.variant == "unseen":
        return ()
    out_of_reach = parts.made_by_a_framework(hazard)
    plans = [
        plan._replace(safe=plan.safe and not hazard.observed)
        for plan in planner(hazard)
        if all(out_of_reach.isdisjoint(spans) for spans in plan.spans.values())
    ]
    return tuple(sorted(plans, key=lambda plan: not plan.safe))
