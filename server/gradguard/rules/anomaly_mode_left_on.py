"""Anomaly detection is switched on for every run.

In its hazard, `blame` is the call. It has no other event.
"""

from __future__ import annotations

from gradguard.hazards import Hazard
from gradguard.rules.rule import Rule, Wording
from gradguard.rules.wording.phrases import code
from gradguard.rules.wording.story import blamed


def _word(hazard: Hazard) -> Wording:
    return Wording(
        f"{code(hazard.blame)} switches anomaly detection on for every run, which slows training",
        [blamed("call", hazard, "switched on here", "switches anomaly detection on")],
        "Anomaly detection records a stack trace for every operation and checks every gradient "
        "for NaN. That helps while you hunt a bug, and only costs time afterwards.",
    )


RULE = Rule(
    "anomaly-mode-left-on",
    "`set_detect_anomaly(True)` is left on, which slows every run.",
    _word,
    "Delete the line, or put it behind a debug option. The gradients stay the same.",
    severity="warning",
    on_by_default=False,
)
