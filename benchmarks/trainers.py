"""How fast real training repositories are checked: as a whole, and after an edit. Linux only.

    python -m benchmarks.trainers CLONES [--part check|edit] [--only OWNER/NAME] [--rounds N]

The repositories are those of fixtures/written_mutants.toml with at most 40,000 lines. `check` needs
pyflakes. `edit` types into the main trainer: the file of the drop-zero-grad mutant. All times are
CPU times, and medians of the rounds.
"""

from __future__ import annotations

import argparse
import ast
import compileall
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import clones, lists, server
from benchmarks.check_speed import CHECK, PYFLAKES, ROOT, Cost, cost_of
from benchmarks.releases import count_lines

MOST_LINES = 40_000
LEAST_TRAINER_LINES = 1000  # a shorter file counts as this long
TARGET = 30  # times ast.parse, for the first diagnostics


class EditCost(NamedTuple):
    """In seconds."""

    parse: float
    first: float
    final: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    clones.add_argument(parser)
    parser.add_argument("--part", choices=("check", "edit"), help="measure only this")
    parser.add_argument("--only", metavar="OWNER/NAME", help="measure one repository")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    trainers = {
        (mutant["repo"], mutant["commit"]): mutant["file"]
        for mutant in lists.read(lists.FIXTURES / "written_mutants.toml")["mutant"]
        if mutant["kind"] == "drop-zero-grad" and options.only in (None, mutant["repo"])
    }
    if not trainers:
        parser.error(f"{options.only} is not listed")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    options.clones.require(trainers)
    compileall.compile_dir(ROOT / "server", quiet=1)  # as an installed package is

    checks: list[list[Cost]] = []
    edits: list[EditCost] = []
    for (repo, commit), trainer in trainers.items():
        with options.clones.unpacked(repo, commit) as folder:
            lines = count_lines(folder)
            left_out = ", left out" if lines > MOST_LINES else ""
            print(f"{repo}: {lines:,} lines{left_out}", flush=True)
            if not left_out and options.part != "edit":
                checks.append(check_costs(folder, options.rounds))
                print(f"  check: {describe_check(*checks[-1])}", flush=True)
            if not left_out and options.part != "check":
                edits.append(edit_cost(folder, folder / trainer, options.rounds))
                print(f"  edit to {trainer}: {describe_edit(edits[-1])}", flush=True)
    if checks:
        print(f"check, in total: {describe_check(*map(total, zip(*checks, strict=True)))}")
    if edits:
        met = sum(cost.first <= TARGET * cost.parse for cost in edits)
        print(f"first diagnostics within {TARGET} times ast.parse: {met} of {len(edits)}")


def check_costs(folder: Path, rounds: int) -> list[Cost]:
    """Ours, and that of pyflakes."""
    # pyflakes stays outside, where no file of the repository can stand in for one of its modules.
    runs = [(cost_in(folder, [*CHECK, "."]), cost_of([*PYFLAKES, folder])) for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*c, strict=True))) for c in zip(*runs, strict=True)]


def cost_in(folder: Path, command: list[str | Path]) -> Cost:
    home = Path.cwd()
    os.chdir(folder)
    try:
        return cost_of(command)
    finally:
        os.chdir(home)


def edit_cost(folder: Path, trainer: Path, rounds: int) -> EditCost:
    text = trainer.read_text(encoding="utf-8")
    parses, firsts, finals = [], [], []
    with server.start(folder) as editor:
        uri = editor.open(trainer, text)
        editor.wait_until_idle()
        for number in range(rounds):
            parses.append(parse_seconds(text))
            before = server.cpu_spent(editor)
            server.edit(editor, uri, f"{text}\nedit = {number}\n")
            firsts.append(server.cpu_spent(editor) - before)
            # Diagnostics that stay the same are not sent again, but lenses wait for the full view.
            editor.lenses(uri)
            finals.append(server.cpu_spent(editor) - before)
            editor.wait_until_idle()
    return EditCost(*map(statistics.median, (parses, firsts, finals)))


def parse_seconds(text: str) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        ast.parse(text)
        times.append(time.process_time() - started)
    return statistics.median(times) * max(1, LEAST_TRAINER_LINES / len(text.splitlines()))


def total(costs: tuple[Cost, ...]) -> Cost:
    return Cost(sum(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))


def describe_check(ours: Cost, base: Cost) -> str:
    return (
        f"{ours.seconds / base.seconds:.1f} times pyflakes "
        f"({ours.seconds:.2f} s, {base.seconds:.2f} s), at most {ours.megabytes:.0f} MB"
    )


def describe_edit(cost: EditCost) -> str:
    return (
        f"first {cost.first / cost.parse:.0f} times ast.parse ({1000 * cost.first:.0f} ms), "
        f"final {cost.final / cost.parse:.0f} times ({1000 * cost.final:.0f} ms)"
    )


if __name__ == "__main__":
    main()
