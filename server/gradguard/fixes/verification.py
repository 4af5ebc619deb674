"""Analyses the fixed program: the finding must be gone, and no other may take its place."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from gradguard.analysis import Analysis, analyse, merge
from gradguard.findings import Finding, FixPlan
from gradguard.fixes.document import Declined, Edit
from gradguard.source.editing import edited
from gradguard.source.files import Content, SourceError
from gradguard.source.workspace import Workspace

_ADDED_BY_FIXES = re.compile(r"\.(clone|detach|item)\(\)|[()]|(?<=backward)\(.*", re.DOTALL)


def verify(
    finding: Finding, plan: FixPlan, edits: list[Edit], workspace: Workspace, roots: Sequence[str]
) -> None:
    contents = applied(edits, workspace)
    fixed = workspace.fork(contents)
    for path in contents:
        try:
            if len(fixed.load(path).problems) > len(workspace.load(path).problems):
                raise Declined("the changed cell would not parse")
        except SourceError as error:
            raise Declined(f"the result would not parse: {error.reason}") from error
    before = [analyse(root, workspace, plans=[plan] if plan.safe else ()) for root in roots]
    after = [analyse(root, fixed) for root in roots]
    if plan.safe:
        _check_is_safe_for_all(finding, plan, before)
    if sum(len(each.skipped) for each in after) > sum(len(each.skipped) for each in before):
        raise Declined("the result could not be analysed in full")
    old = Counter(_identity(each, workspace) for each in merge(before))
    remaining = merge(after)
    new = Counter(_identity(each, fixed) for each in remaining)
    own = _identity(finding, workspace)
    if old[own] and new[own] >= old[own]:
        raise Declined("the finding would remain")
    for other in remaining:
        if (new - old)[_identity(other, fixed)]:
            raise Declined(f"it would bring a new finding: {other.message}")


def applied(edits: Iterable[Edit], workspace: Workspace) -> dict[str, Content]:
    """The new content of each file that the edits change."""
    by_file: dict[str, list[Edit]] = {}
    for edit in edits:
        by_file.setdefault(edit.span.file, []).append(edit)
    try:
        return {path: edited(workspace.content(path), part) for path, part in by_file.items()}
    except ValueError as error:
        raise Declined(str(error)) from error


def files_of(finding: Finding) -> list[str]:
    spans = [finding.span, *(r.span for r in finding.related), *(m.span for m in finding.story)]
    return list(dict.fromkeys(span.file for span in spans))


def _check_is_safe_for_all(finding: Finding, plan: FixPlan, analyses: list[Analysis]) -> None:
    """Two scripts can share the faulty line, and a plan may suit only one of them."""
    twins = [
        each for each in merge(analyses) if (each.rule, each.span) == (finding.rule, finding.span)
    ]
    if not twins:
        raise Declined("the finding is not there any more")
    if not any(own[2:] == plan[2:] for own in twins[0].fixes):
        raise Declined("it is not safe for every caller")


def _identity(finding: Finding, workspace: Workspace) -> tuple[str, str, str]:
    """What stays the same when lines move, and when a fix touches the code of another finding."""
    code = workspace.load(finding.span.file).code_at(finding.span)
    return finding.rule, finding.span.file, "".join(_ADDED_BY_FIXES.sub("", code).split())
