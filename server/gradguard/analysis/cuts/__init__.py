"""Finds `severed-graph` and `graph-accumulation` in the records of a root that has ended.

root        what all the others ask of the root: its rounds, its gaps, the words for a cut
refusals    the cuts for which torch raises
terms       splits a loss into the numbers that it adds up
silent      a term that teaches nothing, and a parameter that never gets a gradient
piles       lists and sums that keep the graph of each iteration
evidence    what their fixes may change
"""

from __future__ import annotations

from collections.abc import Iterator

from gradguard.analysis.cuts import piles, refusals, silent
from gradguard.analysis.cuts.root import Assumptions, Found, Root
from gradguard.library.state import TorchState


def find(state: TorchState, assumptions: Assumptions, made_up: set[int]) -> Iterator[Found]:
    """One for each blamed line. `made_up` has the numbers of the made-up calls."""
    root, blamed = Root(state, assumptions, made_up), set[object]()
    for rule in (refusals, silent, piles):
        for found in rule.find(root):
            if found.hazard.blame.span not in blamed:
                blamed.add(found.hazard.blame.span)
                yield found
