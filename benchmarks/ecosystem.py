"""Checks pinned releases of ten packages, and compares the findings with the expected ones.

    python -m benchmarks.ecosystem [PACKAGE...]

fixtures/ecosystem.toml lists each finding that has been read. A true one names a program under
fixtures/ecosystem/ that shows the same situation on torch; those are run here too.
"""

from __future__ import annotations

import argparse
import subprocess
import sys

from benchmarks import command, lists
from benchmarks.releases import RELEASES, count_lines, sources_of

LINES_PER_FALSE_WARNING = 100_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help=", ".join(RELEASES))
    packages = parser.parse_args().packages or list(RELEASES)
    listed = lists.read(lists.FIXTURES / "ecosystem.toml").get("finding", [])
    expected = {(entry["file"], entry["line"], entry["rule"]): entry for entry in listed}
    problems, false_warnings, total = [], 0, 0
    print(f"{'package':28}{'lines':>10}{'true':>6}{'false':>7}{'cut short':>11}")
    for package in packages:
        folder = sources_of(package)
        report, lines = command.check(folder), count_lines(folder)
        verdicts = []
        for finding in report.findings:
            entry = expected.get((*finding.place, finding.rule))
            verdicts.append(bool(entry and "shown_by" in entry))
            if entry is None:
                problems.append(f"not read yet: {finding}")
            elif "shown_by" not in entry and finding.severity == "error":
                problems.append(f"false error: {finding}")
        problems += report.crashes
        false_warnings, total = false_warnings + verdicts.count(False), total + lines
        counts = verdicts.count(True), verdicts.count(False), len({s.file for s in report.skipped})
        name = f"{package} {RELEASES[package]}"
        print("{:28}{:10,}{:6}{:7}{:11}".format(name, lines, *counts), flush=True)
    programs = sorted({entry["shown_by"] for entry in listed if "shown_by" in entry})
    problems += [f"{name} does not show its hazard" for name in programs if not shows_hazard(name)]
    if false_warnings * LINES_PER_FALSE_WARNING >= total:
        problems.append("too many false warnings")
    print(f"{false_warnings} false warnings in {total:,} lines", *problems, sep="\n")
    return bool(problems)


def shows_hazard(name: str) -> bool:
    """Each program asserts that torch raises, or that the gradient is wrong."""
    return subprocess.run([sys.executable, lists.FIXTURES / "ecosystem" / name]).returncode == 0


if __name__ == "__main__":
    sys.exit(main())
