"""Checks public repositories: some with a known bug, and some that work.

    python -m benchmarks.repositories CLONES [--only OWNER/NAME]

fixtures/repositories.toml lists them. The exit status is 1 after a crash, or a finding on working
code that the list does not have.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter, defaultdict

from benchmarks import clones, command, lists
from benchmarks.command import Finding
from benchmarks.lists import Entry
from benchmarks.releases import count_lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    clones.add_argument(parser)
    parser.add_argument("--only", metavar="OWNER/NAME", help="check one repository")
    options = parser.parse_args()
    listed = lists.read(lists.FIXTURES / "repositories.toml")
    bugs, working = (
        [entry for entry in listed[kind] if options.only in (None, entry["repo"])]
        for kind in ("bug", "working")
    )
    if not bugs and not working:
        parser.error(f"{options.only} is not listed")
    options.clones.require(
        (entry["repo"], entry[field])
        for entry in (*bugs, *working)
        for field in ("commit", "fixed")
        if field in entry
    )

    checker = Checker(options.clones)
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for bug in bugs:
        outcome = checker.judge_bug(bug)
        print(f"{bug['repo']} {bug['file']} ({bug['rules'][0]}): {outcome}", flush=True)
        tallies[f"bugs, {bug['set']}"].update(listed=1, found=outcome == "found")
    for entry in working:
        tallies[f"working code, {entry['set']}"].update(checker.judge_working(entry))
    for name, tally in tallies.items():
        print(f"{name}:", ", ".join(f"{count:,} {what}" for what, count in tally.items()))
    print(f"{len(checker.problems)} problems", *checker.problems, sep="\n")
    return bool(checker.problems)


class Checker:
    def __init__(self, source: clones.Clones) -> None:
        self.clones = source
        self.problems: list[str] = []

    def judge_bug(self, bug: Entry) -> str:
        """A bug is found on one of its lines, and its fix commit must take a finding away."""
        places = [bug, *bug.get("also", ())]
        files = {place["file"] for place in places}

        def fitting(commit: str) -> list[Finding]:
            report, _ = self._check(bug, commit)
            return [f for f in report.findings if f.rule in bug["rules"] and f.place.file in files]

        before = fitting(bug["commit"])
        if not any(_is_at(finding, place) for finding in before for place in places):
            return "missed"
        if "fixed" in bug and len(fitting(bug["fixed"])) >= len(before):
            return "still reported after its fix"
        return "found"

    def judge_working(self, entry: Entry) -> dict[str, int]:
        report, lines = self._check(entry, entry["commit"])
        others = [
            finding
            for finding in report.findings
            if not any(
                finding.rule == known["rule"] and _is_at(finding, known)
                for known in entry.get("known", ())
            )
        ]
        self.problems += [f"{entry['repo']}: not listed: {finding}" for finding in others]
        return {
            "repositories": 1,
            "lines": lines,
            "true findings": len(report.findings) - len(others),
            "other findings": len(others),
            "files not analysed in full": len({skipped.file for skipped in report.skipped}),
        }

    def _check(self, entry: Entry, commit: str) -> tuple[command.Report, int]:
        """The report, and the number of lines of Python in the repository."""
        with self.clones.unpacked(entry["repo"], commit) as folder:
            report = command.check(folder, *entry.get("check", ()))
            self.problems += [f"{entry['repo']}: {crash}" for crash in report.crashes]
            return report, count_lines(folder)


def _is_at(finding: Finding, place: Entry) -> bool:
    return finding.place.file == place["file"] and finding.place.line in place["lines"]


if __name__ == "__main__":
    sys.exit(main())
