"""Looks for crashes of the analyser, and for false errors and wrong fixes on random programs.

    python -m benchmarks.fuzz [stdlib] [torch] [cuts] [operations] [training] [--seed S] [--count N]

`stdlib` and `torch` analyse every source file of the standard library and of the installed torch.
`cuts` analyses the test cases and examples, each cut off at random places and with lines dropped.
`operations` and `training` have torch judge the two kinds of program in docs/random-programs.md.
"""

from __future__ import annotations

import argparse
import gc
import importlib.util
import random
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gradguard.analysis import analyse
from gradguard.source.workspace import Workspace

from tests.property.surveys import Survey, program_numbers

ROOT = Path(__file__).parents[1]
CUTS_PER_FILE = 8

Job = tuple[Path, Workspace, str]  # and what to call it


def main() -> int:
    corpora = {"stdlib": standard_library, "torch": torch_sources, "cuts": cuts}
    generators = {"operations": Survey.add_operations, "training": Survey.add_training}
    known = [*corpora, *generators]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="what to run; all by default")
    parser.add_argument("--seed", type=int, default=0, help="which random programs")
    parser.add_argument("--count", type=int, default=1000, help="how many of each generator")
    parser.add_argument("--shrink", type=int, default=10, help="how many failures to shrink")
    parser.add_argument(
        "--program", type=int, action="append", help="only this one, by a failure's number"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"{unknown[0]} is none of {', '.join(known)}")
    if options.count < 1:
        parser.error("--count must be at least 1")

    gc.set_threshold(200_000)
    numbers = options.program or program_numbers(options.seed, options.count)
    failures = 0
    for name in options.names or known:
        if name in corpora:
            failures += count_crashes(name, corpora[name]())
        else:
            failures += count_failures(name, generators[name], numbers, options.shrink)
    print(f"{failures} failures")
    return bool(failures)


def count_crashes(name: str, jobs: Iterator[Job]) -> int:
    files = crashes = 0
    for path, workspace, title in jobs:
        files += 1
        for skipped in analyse(str(path), workspace, notes=name == "cuts").skipped:
            if skipped.crashed:
                crashes += 1
                print(f"{title}: {skipped.reason}", flush=True)
    print(f"{name}: {files} files, {crashes} crashes", flush=True)
    return crashes


def count_failures(
    name: str, add: Callable[[Survey, int], None], numbers: list[int], most_shrunk: int
) -> int:
    start = time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        survey = Survey(Path(scratch).resolve(), most_shrunk)
        for number in numbers:
            shown = len(survey.failures)
            add(survey, number)
            for failure in survey.failures[shown:]:
                print(failure, end="\n\n", flush=True)
    seconds = (time.process_time() - start) / len(numbers)
    print(f"{name}: {len(numbers)} programs, {seconds:.3f} CPU seconds each")
    print(survey.table(), flush=True)
    return len(survey.failures)


def standard_library() -> Iterator[Job]:
    return sources_under(Path(sysconfig.get_paths()["stdlib"]))


def torch_sources() -> Iterator[Job]:
    spec = importlib.util.find_spec("torch")
    assert spec and spec.origin, "torch is not installed"
    return sources_under(Path(spec.origin).parent)


def sources_under(folder: Path) -> Iterator[Job]:
    workspace = Workspace([str(folder)])
    for path in sorted(folder.rglob("*.py")):
        if "site-packages" not in path.relative_to(folder).parts:
            yield path, workspace, str(path)


def cuts() -> Iterator[Job]:
    draw = random.Random(0)
    originals = sorted([*(ROOT / "tests" / "cases").rglob("*.py"), *ROOT.glob("examples/*.py")])
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "cut.py")
        for original in originals:
            text = original.read_text()
            for number in range(CUTS_PER_FILE):
                lines = text[: draw.randrange(len(text) + 1)].split("\n")
                if number % 2:  # most cuts inside a line are syntax errors
                    lines = [line for line in text.split("\n") if draw.random() > 0.04]
                path.write_text("\n".join(lines[: None if number % 4 == 0 else -1]))
                yield path, Workspace([scratch, str(original.parent)]), f"{original}, cut {number}"


if __name__ == "__main__":
    sys.exit(main())
