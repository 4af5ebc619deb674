"""Judges many programs of either generator, for the tests and for `benchmarks.fuzz`."""

import random
from collections import Counter
from pathlib import Path

from tests.property.judging import FAILURES, judge, judge_fixes, shrink
from tests.property.programs import source_of, write_program
from tests.property.training_judging import TRAINING_FAILURES, judge_training, shrink_training
from tests.property.training_programs import write_training_program


def program_numbers(seed: int, count: int) -> list[int]:
    rng = random.Random(seed)
    return [rng.getrandbits(32) for _ in range(count)]


class Survey:
    """Counts verdicts and keeps the failures. Shrinking is slow, so only the first get it."""

    def __init__(self, folder: Path, most_shrunk: int) -> None:
        self.folder, self.most_shrunk = folder, most_shrunk
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def add_operations(self, number: int) -> None:
        statements = write_program(number)
        for judged_by in (judge, judge_fixes):
            outcome = judged_by(source_of(statements), self.folder)
            self.counts[f"{judged_by.__name__} {outcome.verdict}"] += 1
            if outcome.verdict in FAILURES:
                small = []
                if len(self.failures) < self.most_shrunk:
                    small = shrink(statements, lambda text, by=judged_by: by(text, self.folder))
                self._add_failure(number, outcome, "\n".join(small))
            if not outcome.verdict.endswith("found"):
                break

    def add_training(self, number: int) -> None:
        for outcome in judge_training(write_training_program(number), self.folder):
            self.counts[outcome.verdict] += 1
            if outcome.verdict in TRAINING_FAILURES:
                listing = ""
                if len(self.failures) < self.most_shrunk:
                    small, outcome = shrink_training(number, outcome, self.folder)
                    listing = f"# features: {', '.join(small.features)}\n{small.listing()}"
                self._add_failure(number, outcome, listing)

    def table(self) -> str:
        return "\n".join(f"{count:6} {verdict}" for verdict, count in sorted(self.counts.items()))

    def _add_failure(self, number, outcome, listing):
        heading = f"# program {number}: {outcome.verdict}: {outcome.detail}"
        self.failures.append(f"{heading}\n{listing}".rstrip())
