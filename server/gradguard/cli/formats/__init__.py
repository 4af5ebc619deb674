"""What `check --format` prints. Each format's module is imported only when it is asked for."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gradguard.checking.check import CheckResult
    from gradguard.source.workspace import Workspace

FORMATS = ("text", "concise", "json", "sarif", "github")


def render(name: str, report: CheckResult, workspace: Workspace, *, colour: bool) -> str:
    if name == "text":
        from gradguard.cli.formats import full

        return full.render(report, workspace, colour)
    if name == "concise":
        from gradguard.cli.formats import concise

        return concise.render(report.findings, colour)
    if name == "github":
        from gradguard.cli.formats import github

        return github.render(report.findings)

    import json

    if name == "sarif":
        from gradguard.cli.formats import sarif

        data = sarif.dump(report.findings, report.skipped)
    else:
        from gradguard.reports import json_report

        data = json_report.dump(report.findings, report.skipped)
        data["backwards"] = list(map(json_report.dump_backward, report.backwards))
    return json.dumps(data, indent=2) + "\n"
