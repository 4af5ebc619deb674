"""What is kept of a root, for the questions that only all checked files together can answer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from gradguard.analysis.roots import FunctionPlace
from gradguard.findings import Finding, FixPlan, Span

# These can be proven for a root with no hazard. A moved statement or an `inputs=` cannot.
KINDS_FOR_ANY_ROOT = ("out-of-place", "clone-first", "inplace-flag", "method")


class RootSummary(NamedTuple):
    name: str  # for a message: "`train` in train.py"
    functions: frozenset[Span]  # those that it ran, in any file
    guessed_callers: frozenset[FunctionPlace] = frozenset()  # those whose calls were made up
    safe_plans: tuple[FixPlan, ...] = ()  # those that are proven for this root

    def is_replaced(self, called: frozenset[FunctionPlace]) -> bool:
        """Other roots train with all that this one had to make up a caller for."""
        return bool(self.guessed_callers) and self.guessed_callers <= called

    def runs(self, plan: FixPlan) -> bool:
        """Whether it ran a function that the plan changes."""
        edited = [span for spans in plan.spans.values() for span in spans]
        return any(_contains(function, span) for function in self.functions for span in edited)


def plans_for_any_root(findings: Iterable[Finding]) -> list[FixPlan]:
    plans = (plan for finding in findings for plan in finding.fixes)
    return [plan for plan in plans if plan.safe and plan.kind in KINDS_FOR_ANY_ROOT]


def unproven_for(roots: Iterable[RootSummary], plan: FixPlan) -> list[RootSummary]:
    return [root for root in roots if plan not in root.safe_plans and root.runs(plan)]


def _contains(outer: Span, inner: Span) -> bool:
    is_same_text = (outer.file, outer.cell) == (inner.file, inner.cell)
    return is_same_text and outer.line <= inner.line <= outer.end_line
