"""Calls `gradguard check` as a user would, and reads its JSON report."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple


class Place(NamedTuple):
    file: str  # relative to the folder where the command ran
    line: int


class Finding(NamedTuple):
    rule: str
    severity: str
    place: Place
    related: tuple[Place, ...]

    def __str__(self) -> str:
        return f"{self.place.file}:{self.place.line} {self.severity}[{self.rule}]"


class Skipped(NamedTuple):
    """A file that was not analysed, or only in part."""

    file: str
    reason: str


class Report(NamedTuple):
    findings: list[Finding]
    skipped: list[Skipped]
    backwards: list[str]  # the status of each

    @property
    def crashes(self) -> list[str]:
        return [f"{file}: {reason}" for file, reason in self.skipped if "internal" in reason]


def check(folder: Path, *arguments: str) -> Report:
    """Runs in `folder`, on all of it unless `arguments` name paths."""
    # Not `python -m gradguard`, which would let the checked folder's files replace modules.
    program = shutil.which("gradguard", path=sysconfig.get_path("scripts"))
    if program is None:
        sys.exit(f"gradguard is not installed for {sys.executable}; run scripts/install")
    command = [program, "check", "--format", "json", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")
    if not done.stdout:
        sys.exit(f"gradguard gave no report on {folder}:\n{done.stderr}")
    return parse_report(done.stdout)


def parse_report(text: str) -> Report:
    report = json.loads(text)
    findings = [
        Finding(
            each["rule"],
            each["severity"],
            Place(each["file"], each["line"]),
            tuple(Place(span["file"], span["line"]) for span in each["related"]),
        )
        for each in report["findings"]
    ]
    skipped = [Skipped(each["file"], each["reason"]) for each in report["skipped"]]
    return Report(findings, skipped, [each["status"] for each in report.get("backwards", ())])
