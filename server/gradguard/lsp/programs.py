"""Which script an instrumented run should start, to get to a finding or a backward."""

from __future__ import annotations

import ast
import os

from gradguard.analysis import Analysis
from gradguard.lsp.project import Project
from gradguard.lsp.view import ShownFinding
from gradguard.source.files import SourceError


def program_for(shown: ShownFinding, project: Project) -> dict[str, object] | None:
    """`program` is the likeliest. With `candidates`, no script is known to get there: ask."""
    span, analyses = shown.finding.span, project.analyses
    scripts = [root for root in shown.roots if is_script(root)]
    if not scripts:
        return None

    def gets_there(root: str) -> bool:
        analysis = analyses.get(root, Analysis(root))
        pairs = zip(analysis.findings, analysis.guessed_callers, strict=True)
        return any(found.rule == shown.finding.rule and not guess for found, guess in pairs)

    if sure := list(filter(gets_there, scripts)):
        return {"program": min(sure, key=lambda path: path == span.file)}
    candidates = _acting({*scripts, *_users(span.file, project)}, project)
    return {"program": (candidates or scripts)[0], "candidates": candidates}


def program_reaching(path: str, project: Project) -> dict[str, object] | None:
    """The same for code that the analysis lost track of: only a sole candidate is taken unasked."""
    if not is_script(path):
        return None
    candidates = _acting({path, *_users(path, project)}, project)
    if len(candidates) == 1:
        return {"program": candidates[0]}
    return {"program": (candidates or [path])[0], "candidates": candidates}


def is_script(path: str) -> bool:
    return path.endswith(".py") and os.path.isfile(path)


def _users(path: str, project: Project) -> list[str]:
    return [p for p, a in project.analyses.items() if path in a.dependencies and is_script(p)]


def _acting(scripts: set[str], project: Project) -> list[str]:
    return [path for path in sorted(scripts) if _acts(path, project)]


def _acts(path: str, project: Project) -> bool:
    """Whether running it does more than import and define things."""
    try:
        body = project.workspace.fork().load(path).tree.body
    except SourceError:
        return False
    statements = (each.value if isinstance(each, ast.Expr) else each for each in body)
    return any(
        isinstance(each, ast.Call | ast.For | ast.While | ast.If | ast.With) for each in statements
    )
