"""Decides which findings and backwards the user wants to see."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from gradguard.findings import Finding, Span
from gradguard.gaps import BackwardStatus
from gradguard.reports.places import location
from gradguard.rules import RULES
from gradguard.settings import Configuration, unknown
from gradguard.source.files import SourceError
from gradguard.source.workspace import Workspace

if TYPE_CHECKING:
    from gradguard.ignoring import IgnoreComment


def reportable(
    findings: Iterable[Finding],
    workspace: Workspace,
    configuration: Configuration,
    named: Sequence[str] = (),
    warn: Callable[[str], None] | None = None,
) -> list[Finding]:
    """Applies the settings and the ignore comments of the file in which each finding lies.

    `named` paths count even if they are excluded. `warn` hears of a comment that would have
    silenced a finding, had it named a rule that exists.
    """
    wanted = configuration.excluded_among(named)
    comments: dict[str, list[IgnoreComment]] = {}
    kept = []
    for finding in findings:
        path = finding.span.file
        if not configuration.shows(finding.rule, path, wanted):
            continue
        if path not in comments:
            comments[path] = _comments_in(path, workspace)
        if not any(comment.silences(finding.rule, finding.span) for comment in comments[path]):
            kept.append(finding)
            if warn:
                _warn_of_typos(finding, comments[path], warn)
    return kept


def reportable_backwards(
    backwards: Iterable[BackwardStatus], configuration: Configuration, named: Sequence[str] = ()
) -> list[BackwardStatus]:
    """Those in the files whose findings would be reported."""
    wanted = configuration.excluded_among(named)
    return [each for each in backwards if configuration.includes(each.span.file, wanted)]


def _comments_in(path: str, workspace: Workspace) -> list[IgnoreComment]:
    try:
        source = workspace.load(path)
    except SourceError:
        return []
    if source.cells is None and "gradguard" not in source.text:
        return []  # and spares the start of most checks these two imports
    from gradguard.ignoring import ignore_comments
    from gradguard.source.cells import plain_python

    if source.cells is None:
        return list(ignore_comments(source.text))
    return [
        comment
        for number, text in source.cells
        for comment in ignore_comments(plain_python(text), number)
    ]


def _warn_of_typos(
    finding: Finding, comments: list[IgnoreComment], warn: Callable[[str], None]
) -> None:
    for comment in comments:
        if comment._replace(rules=None).silences(finding.rule, finding.span):
            line = Span(finding.span.file, comment.line, 1, comment.line, 1, comment.cell)
            for name in comment.rules or ():
                if name not in RULES:
                    warn(f"{location(line).removesuffix(':1')}: {unknown('rule', name, RULES)}")
