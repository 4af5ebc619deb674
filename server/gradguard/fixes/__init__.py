"""Carries out fix plans, and checks the result by analysing it again.

rewrites/          one module for each kind of plan
document, syntax   edits to whole statements; libcst for a single expression
verification       analyses the fixed program
ignore             adds an ignore comment
"""

from __future__ import annotations

from collections.abc import Sequence

from gradguard.findings import Finding, FixPlan
from gradguard.fixes.document import Declined, Edit
from gradguard.fixes.ignore import ignore_line
from gradguard.fixes.rewrites import rewrite
from gradguard.fixes.verification import applied, files_of, verify
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace

__all__ = ["Declined", "Edit", "applied", "build", "files_of", "ignore_line"]


def build(
    finding: Finding, plan: FixPlan, workspace: Workspace, roots: Sequence[str] = ()
) -> list[Edit]:
    """The edits for one of a finding's plans. `roots` are the checked files that they bear on.

    Raises `Declined` for code of an unknown shape, and unless the edits end the finding and bring
    no new one.
    """
    try:
        edits = rewrite(plan, workspace)
        verify(finding, plan, edits, workspace, roots or files_of(finding))
    except SourceError as error:
        raise Declined(f"{error.path}: {error.reason}") from error
    return edits
