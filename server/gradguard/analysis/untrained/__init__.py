"""The checker's half of `untrained-parameter`.

facts       which parameters are held, which get gradients in vain, and what unseen code can reach
hiding      the parameters that a module keeps where `parameters()` does not look
refusals    an empty list or a tensor that is no leaf, for which an optimizer raises
orphans     gradients that no optimizer holds, with a sign that this is a mistake
rebuilt     layers that are built anew in each forward
unstepped   an optimizer that never steps
"""

from __future__ import annotations

from collections.abc import Iterator

from gradguard.analysis.untrained.facts import Facts, Found

__all__ = ["Facts", "Found", "find"]


def find(facts: Facts) -> Iterator[Found]:
    stepping = {step.optimizer for step in facts.steps}
    all_step = stepping.issuperset(facts.state.optimizers)
    if all_step and not (facts.state.refused_by_optimizers or facts.orphans):
        return
    # Healthy code needs none of these, and importing them is a part of a small check's time.
    from gradguard.analysis.untrained import orphans, rebuilt, refusals, unstepped

    refused = list(refusals.find(facts))
    yield from refused
    if any(not each.hazard.assumptions for each in refused):
        return  # the program gets no further
    yield from rebuilt.find(facts)
    if facts.is_complete:
        yield from orphans.find(facts)
        yield from unstepped.find(facts)
