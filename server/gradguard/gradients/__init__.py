"""The life of gradients: cleared, filled by which backward, clipped, applied.

The checker and the tracer tell a `Ledger` what the program does, and it tells them the hazards
that torch never reports. The checker's events happen under conditions, so a parameter has one
state per condition; in a run every condition is `ALWAYS`. A hazard is reported only when no
possible path does the thing right.

- `records`: entries, gradient states and hazards.
- `ledger`: takes in the events, and finds the hazards of one optimizer.
- `log`: a ledger that keeps its events, for the checker.
- `leaks`: finds those between two optimizers.
- `discards`: finds a backward that is cleared unused.
- `arrival`: the thresholds of the rules about gradients that never arrive.
"""
