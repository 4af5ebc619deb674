"""Runs the interpreter on a file's roots, and turns what the model saw into findings.

file                        the way in: `analyse` one file, `merge` several
roots/                      which code is run, and the callers that are made up for it
runner, root_summary        runs each root within its budget; what is kept of it
detection, events           which observations are hazards, and their places and names
untrained/                  parameters that no step updates
discards, windows           a backward that is cleared unused; a step that waits for a window
witness, doubts             whether real values show a hazard; whether unseen code may undo it
likely_options              the options that are only guessed, and what a warning says of them
look_alikes                 code for other frameworks, which only looks like torch's
fix_evidence/               what a fix may change
backward_status             how well each backward was followed
static_map/                 the gradient map; it is built only on demand
hover_notes                 facts about healthy code, for the editor
gap_list, internal_errors   where the analysis stopped knowing, or failed
"""

from gradguard.analysis.file import (
    Analysis,
    analyse,
    merge,
    merge_backwards,
    merge_gaps,
    with_plans_proven,
)
from gradguard.limits import Cancelled

__all__ = [
    "Analysis",
    "Cancelled",
    "analyse",
    "merge",
    "merge_backwards",
    "merge_gaps",
    "with_plans_proven",
]
