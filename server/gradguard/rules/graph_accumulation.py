"""Graphs pile up in a value that is never differentiated.

In its hazard, `blame` adds to `tensor`, which is a "container" or a running "sum": the variants.
`origin` may make the value that is added.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Wording
from gradguard.rules.wording.phrases import code, tensor
from gradguard.rules.wording.story import blamed, story_event


def word(hazard: Hazard) -> Wording:
    holder = tensor(hazard, f"a {hazard.variant}")
    return Wording(
        f"{code(hazard.blame)} adds a value to {holder} each time, together with its graph, so "
        "the graphs pile up in memory",
        [
            story_event(
                "origin", hazard.origin, "a value with a graph is made here", "makes the value"
            ),
            blamed("keep", hazard, "its graph is kept here", f"keeps its graph in {holder}"),
        ],
        "A tensor keeps alive every operation that led to it. A backward frees what those saved, "
        "but not the operations themselves; with no backward, every activation stays too. "
        "`eval()` and `.cpu()` do not change that. For a log or a result, the values alone "
        "will do.",
    )
