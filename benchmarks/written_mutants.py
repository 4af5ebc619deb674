"""How many of a list of bugs the checker finds, each put into a working repository in turn.

    python -m benchmarks.written_mutants CLONES [--unseen] [--only OWNER/NAME]

fixtures/written_mutants.toml lists the edits, and unseen_mutants.toml those that the checker was
not developed against. A mutant is found when it brings a finding that the unchanged code does not
have, of one of its rules and with a place in the edited file. A miss is silent if nothing was
skipped and every backward was followed.
"""

from __future__ import annotations

import argparse
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from pathlib import Path

from benchmarks import clones, command, lists
from benchmarks.command import Place
from benchmarks.lists import Entry

FOUND, MISSED, SILENT = "found", "missed", "missed in silence"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    clones.add_argument(parser)
    parser.add_argument("--only", metavar="OWNER/NAME", help="check one repository")
    parser.add_argument("--unseen", action="store_true", help="use the list of unseen mutants")
    options = parser.parse_args()
    name = "unseen_mutants.toml" if options.unseen else "written_mutants.toml"
    listed = lists.read(lists.FIXTURES / name)["mutant"]
    mutants = [mutant for mutant in listed if options.only in (None, mutant["repo"])]
    if not mutants:
        parser.error(f"{options.only} is not listed")
    options.clones.require(map(_commit_of, mutants))

    outcomes: Counter[str] = Counter()
    found: Counter[str] = Counter()
    for (repo, commit), group in groupby(mutants, _commit_of):
        with options.clones.unpacked(repo, commit) as folder:
            for mutant, outcome in _judge(list(group), folder):
                place = f"{mutant['file']}:{mutant['edits'][0][0]}"
                print(f"{repo} {place} ({mutant['kind']}): {outcome}", flush=True)
                outcomes[outcome] += 1
                found[mutant["kind"]] += outcome == FOUND
    for kind, count in Counter(mutant["kind"] for mutant in mutants).items():
        print(f"{kind:18}{found[kind]:3} of {count}")
    print(f"{outcomes[FOUND]} of {len(mutants)} found; {outcomes[SILENT]} {SILENT}")


def _commit_of(mutant: Entry) -> tuple[str, str]:
    return mutant["repo"], mutant["commit"]


def _judge(mutants: list[Entry], folder: Path) -> Iterator[tuple[Entry, str]]:
    @cache
    def unchanged(*paths: str) -> set[tuple[str, Place]]:
        return {(each.rule, each.place) for each in command.check(folder, *paths).findings}

    for mutant in mutants:
        known, path = unchanged(*mutant["check"]), folder / mutant["file"]
        original = path.read_bytes()
        path.write_bytes(_edited(original.decode(), mutant["edits"]).encode())
        report = command.check(folder, *mutant["check"])
        path.write_bytes(original)
        is_found = any(
            finding.rule in mutant["rules"]
            and (finding.rule, finding.place) not in known
            and mutant["file"] in {place.file for place in (finding.place, *finding.related)}
            for finding in report.findings
        )
        admits_doubt = report.skipped or set(report.backwards) != {"followed"}
        yield mutant, FOUND if is_found else MISSED if admits_doubt else SILENT


def _edited(text: str, edits: list[tuple[int, int, int, str]]) -> str:
    lines = text.split("\n")
    removed: list[str] = []
    for line, column, length, template in edits:
        old = lines[line - 1]
        new = re.sub(r"\$(\d)", lambda match: removed[int(match[1])], template)
        removed.append(old[column : column + length])
        lines[line - 1] = old[:column] + new + old[column + length :]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
