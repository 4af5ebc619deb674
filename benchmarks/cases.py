"""Scores the checker, the fixes or the tracer on the programs under tests/cases.

    python -m benchmarks.cases check|fix|run

tests/cases/README.md describes the cases and their marks. A miss only lowers the score. A fault
breaks a promise, and makes the exit status 1.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import command, lists, programs
from benchmarks.command import Place, Report

CASES = Path(__file__).parents[1] / "tests" / "cases"
MARK = re.compile(r" *# @(.*)")
ALLOWED_OFF_THE_MARKS = 2  # one mistake can break a program in more than one place


class Case:
    def __init__(self, folder: Path) -> None:
        about = lists.read(folder / "case.toml")
        self.folder = folder
        self.is_hazard: bool = about["outcome"] != "valid"
        self.rules: list[str] = about.get("rules", [])
        self.error: str | None = about["error"] if about["outcome"] == "raises" else None

    def marked(self, word: str) -> set[Place]:
        return {
            Place(name, number)
            for name, text in _sources(self.folder / "bad").items()
            for number, line in enumerate(text.split("\n"), 1)
            if (mark := MARK.search(line)) and word in mark[1].split()
        }

    def copy(self, side: str, target: Path) -> Path:
        """Copies bad/ or good/ without the marks."""
        for name, text in _sources(self.folder / side).items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_text(MARK.sub("", text), encoding="utf-8")
        return target


@dataclass
class Score:
    miss: str | None = None
    faults: list[str] = field(default_factory=list)
    counted: list[str] = field(default_factory=list)  # further totals that this case adds to


def main() -> int:
    scorers = {"check": score_check, "fix": score_fix, "run": score_run}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=scorers)
    scorer = scorers[parser.parse_args().mode]
    cases = [Case(path.parent) for path in sorted(CASES.glob("*/*/case.toml"))]
    totals: Counter[str] = Counter()
    misses = faults = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            score = scorer(case, Path(scratch).resolve())
        for line in filter(None, [score.miss, *(f"fault: {fault}" for fault in score.faults)]):
            print(f"{case.folder.relative_to(CASES)}: {line}", flush=True)
        totals.update(score.counted)
        misses, faults = misses + bool(score.miss), faults + len(score.faults)
    hazards = sum(case.is_hazard for case in cases)
    print(f"{hazards - misses} of {hazards} hazards; {faults} faults in {len(cases)} cases")
    for name, count in totals.items():
        print(f"{count} {name}")
    return bool(faults)


def score_check(case: Case, scratch: Path) -> Score:
    good = command.check(case.copy("good", scratch / "good"))
    bad = command.check(case.copy("bad", scratch / "bad")) if case.is_hazard else None
    return _score_reports(case, good, bad)


def score_run(case: Case, scratch: Path) -> Score:
    def traced(side: str) -> tuple[programs.Run, Report]:
        path = scratch / f"{side}.json"
        result = programs.run_traced(case.copy(side, scratch / side), path)
        return result, command.parse_report(path.read_text(encoding="utf-8"))

    good_run, good = traced("good")
    bad_run, bad = traced("bad") if case.is_hazard else (None, None)
    score = _score_reports(case, good, bad)
    if good_run.error or not good_run.agrees_with(programs.run(scratch / "good")):
        score.faults.append("tracing changes the result of good/")
    if bad_run:
        ends_as_usual = case.error in (bad_run.error or "") if case.error else not bad_run.error
        if not ends_as_usual:
            score.faults.append(f"tracing changes how bad/ ends: {bad_run.error}")
    return score


def score_fix(case: Case, scratch: Path) -> Score:
    """A safe fix must keep the gradients. An unsafe one may also give those of good/."""
    if not case.is_hazard:
        return Score()
    bad = case.copy("bad", scratch / "bad")
    mended = kept = programs.run(case.copy("good", scratch / "good"))
    if case.error or "untracked-write" in case.rules:
        copied = programs.run_with_copies(bad)
        kept = mended if copied.error else copied

    def problem(right: list[programs.Run], *flags: str) -> str | None:
        fixed = case.copy("bad", scratch / "".join(["fixed", *flags]))
        left = command.check(fixed, "--fix", *flags).findings
        if _sources(fixed) == _sources(bad):
            return "no fix"
        result = programs.run(fixed)
        if result.error:
            return f"the fixed program fails: {result.error[:120]}"
        if not any(map(result.agrees_with, right)):
            return "the fixed program trains other weights"
        return f"a finding is left: {left[0]}" if left else None

    score = Score(miss=problem([kept, mended], "--unsafe-fixes"))
    safe_problem = problem([kept])
    if safe_problem is None:
        score.counted.append("mended by safe fixes alone")
    elif safe_problem != "no fix":
        score.faults.append(f"after the safe fixes, {safe_problem}")
    return score


def _score_reports(case: Case, good: Report, bad: Report | None) -> Score:
    score = Score(faults=[f"a finding on good/: {finding}" for finding in good.findings])
    skipped = [*good.skipped, *(bad.skipped if bad else ())]
    score.faults += [f"skipped {file}: {reason}" for file, reason in skipped]
    if bad is None:
        return score
    blamed, saved = case.marked("blame"), case.marked("saved")
    hits = [each for each in bad.findings if each.rule in case.rules and each.place in blamed]
    if not hits:
        score.miss = f"missed; found {', '.join(map(str, bad.findings)) or 'nothing'}"
    elif saved and saved.isdisjoint(place for hit in hits for place in (hit.place, *hit.related)):
        score.miss = "found, but the line that saves the tensor is not named"
    if sum(each.place not in blamed for each in bad.findings) > ALLOWED_OFF_THE_MARKS:
        score.faults.append("too many findings on lines that are not marked")
    return score


def _sources(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8")
        for path in folder.rglob("*.py")
    }


if __name__ == "__main__":
    sys.exit(main())
