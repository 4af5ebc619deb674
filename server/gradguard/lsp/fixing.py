"""Carries out a chosen code action on the worker thread. Imports libcst, so it is loaded late."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gradguard import fixes
from gradguard.analysis import analyse, merge
from gradguard.checking.filtering import reportable
from gradguard.findings import Finding, FixPlan
from gradguard.lsp.worker import IsCancelled
from gradguard.settings import Configuration
from gradguard.source.files import Content
from gradguard.source.workspace import Workspace

Contents = dict[str, Content]  # the new text of each file that changes

_MOST_FIXES = 100


def fixed(finding: Finding, plan: FixPlan, roots: Sequence[str], workspace: Workspace) -> Contents:
    return fixes.applied(fixes.build(finding, plan, workspace, roots), workspace)


def ignored(finding: Finding, workspace: Workspace) -> Contents:
    return fixes.applied([fixes.ignore_line(finding, workspace)], workspace)


def all_fixed(
    path: str,
    roots: Sequence[str],
    workspace: Workspace,
    configuration: Configuration,
    cancelled: IsCancelled,
) -> Contents:
    """Safe fixes that stay within the file, since this runs whenever it is saved.

    Raises `Declined` if none is made.
    """
    contents: Contents = {}
    for _ in range(_MOST_FIXES):
        current = workspace.fork(contents)
        findings = merge([analyse(root, current, cancelled=cancelled) for root in roots])
        here = [finding for finding in findings if finding.span.file == path]
        try:
            contents = _first_safe_fix(reportable(here, current, configuration), roots, current)
        except fixes.Declined:
            if not contents:
                raise
            break
    return contents


def _first_safe_fix(
    findings: Iterable[Finding], roots: Sequence[str], workspace: Workspace
) -> Contents:
    refusal = fixes.Declined("no finding here has a safe fix within the file")
    for finding in findings:
        for plan in finding.fixes:
            try:
                contents = fixed(finding, plan, roots, workspace) if plan.safe else {}
            except fixes.Declined as reason:
                refusal = reason
                continue
            if contents.keys() == {finding.span.file}:
                return contents
    raise refusal
