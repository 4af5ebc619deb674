"""The analysis of one file, and the merging of several."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from gradguard import limits
from gradguard.analysis.root_summary import RootSummary, plans_for_any_root, unproven_for
from gradguard.analysis.roots import FunctionPlace, prefilter
from gradguard.findings import Finding, FixPlan, Skipped, Span
from gradguard.gaps import BackwardStatus, Gap, Reason, best_statuses
from gradguard.hazards import Note
from gradguard.shortcuts import NeedsExactRun
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace


class Analysis(NamedTuple):
    path: str
    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[Note, ...] = ()
    dependencies: frozenset[str] = frozenset()
    # For each finding, the function whose caller was made up; None if it was the program's own.
    guessed_callers: tuple[FunctionPlace | None, ...] = ()
    # The functions of other files that this one trains with, and so shows the real caller of.
    called: frozenset[FunctionPlace] = frozenset()
    gaps: tuple[Gap, ...] = ()
    roots: tuple[RootSummary, ...] = ()
    backwards: tuple[BackwardStatus, ...] = ()  # this file's, and those of others that it runs


def analyse(
    path: str,
    workspace: Workspace,
    *,
    notes: bool = False,
    gaps: bool = False,
    cancelled: Callable[[], bool] | None = None,
    plans: Sequence[FixPlan] = (),
) -> Analysis:
    """Notes and gaps are listed only if asked for. Any result may lie in an imported file.

    `plans` are safe fixes from other files, which this file's roots then try to prove too.
    """
    try:
        source = workspace.load(path)
    except SourceError as error:
        return Analysis(path, skipped=(Skipped(error.path, error.reason),))
    skipped = [Skipped(source.path, reason, partial=True) for reason in source.problems]
    if not notes and not prefilter.is_worth_analysing(source):
        rejected = Gap(Span(source.path, 1, 1, 1, 1), Reason.REJECTED_FILE)
        return Analysis(
            source.path,
            skipped=tuple(skipped),
            dependencies=frozenset([source.path]),
            gaps=(rejected,) if gaps else (),
        )

    from gradguard.analysis.runner import RootRunner

    sys.setrecursionlimit(max(sys.getrecursionlimit(), limits.PYTHON_STACK))

    def run(plans: Sequence[FixPlan], is_quick: bool) -> RootRunner:
        runner = RootRunner(source, workspace, notes, cancelled, gaps, plans)
        runner.run(is_quick)
        return runner

    def run_again(plans: Sequence[FixPlan]) -> RootRunner:
        gc.collect(0)  # the earlier run is full of cycles, and as large as this one will be
        return run(plans, is_quick=False)

    runner = None
    with suppress(NeedsExactRun):
        runner = run(plans, is_quick=not plans)
    runner = runner or run_again(plans)
    if unproven := runner.plans_for_earlier_roots():
        del runner
        runner = run_again([*plans, *unproven])
    return Analysis(
        source.path,
        findings=tuple(finding for finding, _ in runner.findings),
        skipped=tuple(dict.fromkeys(skipped + runner.skipped)),
        notes=runner.notes(),
        dependencies=frozenset(runner.machine.importer.loaded),
        guessed_callers=tuple(caller for _, caller in runner.findings),
        called=runner.called_elsewhere(),
        gaps=runner.gaps(),
        roots=tuple(runner.roots),
        backwards=runner.backwards(),
    )


def with_plans_proven(
    analyses: Iterable[Analysis], workspace: Workspace, cancelled: Callable[[], bool] | None = None
) -> list[Analysis]:
    """Analyses again each file that runs the code of a safe fix which it did not offer itself."""
    analyses = list(analyses)
    plans = plans_for_any_root(finding for analysis in analyses for finding in analysis.findings)
    for position, analysis in enumerate(analyses if plans else ()):
        own = plans_for_any_root(analysis.findings)
        if unproven := [p for p in plans if p not in own and unproven_for(analysis.roots, p)]:
            again = analyse(analysis.path, workspace, cancelled=cancelled, plans=unproven)
            analyses[position] = analysis._replace(roots=again.roots)
    return analyses


def merge(analyses: Iterable[Analysis]) -> list[Finding]:
    """One finding for each cause. A made-up caller gives way to a real one in another file."""
    analyses = list(analyses)
    called = frozenset[FunctionPlace]().union(*(analysis.called for analysis in analyses))
    # A subclass in another file shows more of an inherited method than its own class does.
    inherited = {
        place
        for analysis in analyses
        for root in analysis.roots
        for place in root.guessed_callers
        if place[0] != analysis.path
    }
    best: dict[object, Finding] = {}
    for analysis in analyses:
        for finding, caller in zip(analysis.findings, analysis.guessed_callers, strict=True):
            known = best.get(key := (finding.rule, finding.span))
            is_best = known is None or (finding.severity, known.severity) == ("error", "warning")
            is_inherited = caller is not None and caller in inherited and caller[0] == analysis.path
            if is_best and caller not in called and not is_inherited:
                best[key] = finding
    roots = [root for each in analyses for root in each.roots if not root.is_replaced(called)]
    findings = (_safe_for_all(finding, roots) for finding in best.values())
    return sorted(findings, key=lambda finding: (_start(finding.span), finding.rule))


def merge_backwards(analyses: Iterable[Analysis]) -> list[BackwardStatus]:
    """One for each backward, from the file whose analysis followed it best."""
    statuses = best_statuses(status for analysis in analyses for status in analysis.backwards)
    return sorted(statuses, key=lambda status: _start(status.span))


def merge_gaps(analyses: Collection[Analysis]) -> list[Gap]:
    """Code that its own file's analysis left out is no gap if another file's has run it."""
    entered = {span for each in analyses for root in each.roots for span in root.functions}
    files = {span.file for span in entered}
    gaps = {
        gap
        for analysis in analyses
        for gap in analysis.gaps
        if not (gap.reason is Reason.REJECTED_FUNCTION and gap.span in entered)
        and not (gap.reason is Reason.REJECTED_FILE and gap.span.file in files)
    }
    return sorted(gaps, key=lambda gap: (_start(gap.span), gap.reason.name, gap.subject))


def _safe_for_all(finding: Finding, roots: list[RootSummary]) -> Finding:
    """A fix stays safe only if it is proven for every root that runs the code which it changes."""
    plans = []
    for plan in finding.fixes:
        if plan.safe and (others := unproven_for(roots, plan)):
            title = f"{plan.title} (check that {others[0].name} still computes the same)"
            plan = plan._replace(title=title, safe=False)
        plans.append(plan)
    return finding._replace(fixes=tuple(sorted(plans, key=lambda plan: not plan.safe)))


def _start(span: Span) -> tuple[str, int, int, int]:
    return span.file, span.cell or 0, span.line, span.column
