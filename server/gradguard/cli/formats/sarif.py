"""The `sarif` format, version 2.1.0."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from gradguard import __version__
from gradguard.findings import Finding, Skipped, Span
from gradguard.reports.places import display_path
from gradguard.rules import RULES, Rule
from gradguard.source import limits, notebooks
from gradguard.source.text import SourceError, decode, read_bytes

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_WORKING_FOLDER = "%SRCROOT%"

Json = dict[str, Any]


def dump(findings: Iterable[Finding], skipped: Iterable[Skipped] = ()) -> Json:
    _notebook_lines.cache_clear()
    rules = [_rule(rule) for rule in RULES.values()]
    notifications = [_notification(entry) for entry in skipped]
    run = {
        "tool": {"driver": {"name": "gradguard", "version": __version__, "rules": rules}},
        "originalUriBaseIds": {_WORKING_FOLDER: {"uri": Path.cwd().as_uri().rstrip("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(finding) for finding in findings],
        "invocations": [
            {
                "executionSuccessful": all(entry["level"] != "error" for entry in notifications),
                "toolExecutionNotifications": notifications,
            }
        ],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(rule: Rule) -> Json:
    return {
        "id": rule.name,
        "shortDescription": _message(rule.summary),
        "fullDescription": _message(f"{rule.summary.rstrip('.')}. {rule.advice}"),
        "help": {**_message(rule.advice), "markdown": _without_placeholders(rule.page())},
        "defaultConfiguration": {"level": rule.severity, "enabled": rule.on_by_default},
    }


def _result(finding: Finding) -> Json:
    result = {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.severity,
        "message": _message(finding.message),
        "locations": [_location(finding.span)],
        "relatedLocations": [
            {"id": number, **_location(place.span), "message": _message(place.message)}
            for number, place in enumerate(finding.related, 1)
        ],
    }
    if len(finding.story) > 1:
        steps = [
            {"location": {**_location(step.span), "message": _message(step.text)}}
            for step in finding.story
        ]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    return result


def _notification(entry: Skipped) -> Json:
    return {
        "level": "error" if entry.crashed else "warning",
        "message": _message(entry.reason),
        "locations": [{"physicalLocation": {"artifactLocation": _artifact(entry.file)}}],
    }


def _location(span: Span) -> Json:
    physical: Json = {"artifactLocation": _artifact(span.file)}
    if span.cell is None:
        physical["region"] = {
            "startLine": span.line,
            "startColumn": span.column,
            "endLine": span.end_line,
            "endColumn": span.end_column,
        }
        return {"physicalLocation": physical}
    # A region is a place in the file, which for a notebook is its JSON.
    lines = _notebook_lines(span.file)
    if start := lines.get((span.cell, span.line)):
        end = lines.get((span.cell, span.end_line), start)
        physical["region"] = {"startLine": start, "endLine": end}
    return {
        "physicalLocation": physical,
        "logicalLocations": [{"name": f"cell {span.cell}"}],
        "properties": {"cell": span.cell, "line": span.line},
    }


@cache
def _notebook_lines(path: str) -> dict[tuple[int, int], int]:
    try:
        text = decode(path, read_bytes(path, limits.MAX_NOTEBOOK_BYTES))[0]
        return notebooks.json_lines(text) if notebooks.code_cells(path, text) else {}
    except SourceError:  # it came on standard input
        return {}


def _artifact(path: str) -> Json:
    shown = display_path(path)
    if os.path.isabs(shown):
        return {"uri": Path(shown).as_uri()}
    return {"uri": quote(os.fsencode(shown)), "uriBaseId": _WORKING_FOLDER}


def _message(text: str) -> Json:
    """SARIF would read `layers[0](1)` as a link, and `{0}` as a placeholder."""
    return {"text": _without_placeholders(re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text))}


def _without_placeholders(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
