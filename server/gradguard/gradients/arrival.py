"""Where bug ends and intent begins, for the rules about gradients that never arrive.

A round is the backwards up to a step, with the steps that follow them.
"""

from __future__ import annotations

from gradguard.hazards import CutKind

# Nobody writes these in order to stop a gradient. `torch.tensor(t)` counts too.
IMPLICIT_CUTS: frozenset[CutKind] = frozenset({"gather", "checkpoint"})

ROUNDS_FOR_A_LOST_TERM = 2
ROUNDS_FOR_AN_UNAPPLIED_GRADIENT = 2
# Longer, since a network that is used behind a cut may have its own turn every few rounds.
ROUNDS_FOR_A_PARAMETER_WITHOUT_GRADIENT = 4
# In a row. A dry run, an epoch's remainder and an overflow each spoil only one.
STEPS_AFTER_A_DISCARD = 3
BACKWARDS_WITHOUT_A_STEP = 4
GRAPHS_IN_A_PILE = 10
