"""How many bugs the checker finds, of those that injections.py generates in working code.

    python -m benchmarks.generated_mutants CLONES [--set SET] [--cap N] [--seed N] [--kind KIND]

fixtures/generated_mutants.toml lists the repositories. A mutant is an overlay in memory. It is
found when it brings a finding of a fitting rule that the unchanged code does not have. Those that
are no bug are listed, with the reason, in fixtures/harmless_mutants.txt.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import os
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from gradguard.analysis import Analysis, analyse, merge
from gradguard.source.files import SourceError, SourceFile
from gradguard.source.workspace import Workspace

from benchmarks import clones, lists
from benchmarks.injections import KINDS, Edit, Kind

HARMLESS = lists.FIXTURES / "harmless_mutants.txt"


class Repository:
    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder
        self.workspace = Workspace([str(self.folder)])
        paths = sorted(map(str, self.folder.rglob("*.py")))
        self.unchanged = [analyse(path, self.workspace) for path in paths]

    def mutants(self, kind: Kind) -> Iterator[Mutant]:
        for analysis in self.unchanged:
            try:
                source = self.workspace.load(analysis.path)
            except SourceError:
                continue
            if "torch" in source.text and "import jax" not in source.text:
                for edits in kind.inject(source.tree, source.code):
                    yield Mutant(self, kind, source, edits)

    def new_rules(self, path: str, text: str) -> set[str]:
        """The rules that have more findings when the file holds this text."""
        workspace = self.workspace.fork({path: text})
        changed = (
            analyse(each.path, workspace) if path in each.dependencies else each
            for each in self.unchanged
        )
        return set(_count_rules(changed) - _count_rules(self.unchanged))


class Mutant(NamedTuple):
    repository: Repository
    kind: Kind
    source: SourceFile
    edits: list[Edit]

    @property
    def name(self) -> str:
        """Holds a digest of the file, so a label never outlives the code that it was made for."""
        span = self.source.span(self.edits[0][0])
        path = Path(os.path.relpath(span.file, self.repository.folder)).as_posix()
        digest = hashlib.sha256(self.source.text.encode()).hexdigest()[:6]
        return f"{self.kind.name}:{path}@{digest}:{span.line}:{span.column}"

    @property
    def text(self) -> str:
        lines = self.source.text.split("\n")
        edits = [(self.source.span(node), text) for node, text in self.edits]
        for span, text in sorted(edits, reverse=True):
            before = lines[span.line - 1][: span.column - 1]
            after = lines[span.end_line - 1][span.end_column - 1 :]
            lines[span.line - 1 : span.end_line] = [before + text + after]
        return "\n".join(lines)


def main() -> None:
    sets = lists.read(lists.FIXTURES / "generated_mutants.toml")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    clones.add_argument(parser)
    parser.add_argument("--set", choices=sets)
    parser.add_argument("--cap", type=int, help="mutants of each kind; by default the set's own")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", choices=[kind.name for kind in KINDS])
    options = parser.parse_args()
    sets = {name: entry for name, entry in sets.items() if options.set in (None, name)}
    kinds = [kind for kind in KINDS if options.kind in (None, kind.name)]
    options.clones.require(pair for entry in sets.values() for pair in entry["commits"].items())

    gc.set_threshold(200_000)
    for name, entry in sets.items():
        with ExitStack() as folders:
            repositories = [
                Repository(repo, folders.enter_context(options.clones.unpacked(repo, commit)))
                for repo, commit in entry["commits"].items()
            ]
            cap = options.cap or entry["cap"]
            rows = [_score(kind, repositories, cap, options.seed) for kind in kinds]
        heading = f"{name:24}{'sites':>7}{'drawn':>7}{'harmless':>10}{'flagged':>9}{'found':>10}"
        print("", heading, *rows, "", sep="\n", flush=True)


def _score(kind: Kind, repositories: list[Repository], cap: int, seed: int) -> str:
    """One row of the table. `flagged` counts the harmless mutants that get a finding."""
    lines = HARMLESS.read_text(encoding="utf-8").splitlines()
    harmless = {line.split()[0] for line in lines if line and not line.startswith("#")}
    sites = sorted((m for r in repositories for m in r.mutants(kind)), key=lambda m: m.name)
    drawn = random.Random(seed).sample(sites, min(cap, len(sites)))
    tally = Counter(_judge(mutant, mutant.name in harmless) for mutant in drawn)
    found = f"{tally['found']}/{tally['found'] + tally['missed']}"
    return (
        f"{kind.name:24}{len(sites):7}{len(drawn):7}"
        f"{tally['harmless'] + tally['flagged']:10}{tally['flagged']:9}{found:>10}"
    )


def _judge(mutant: Mutant, is_harmless: bool) -> str:
    """Prints the mutants that deserve a look: a bug that is missed, a harmless one flagged."""
    rules = mutant.repository.new_rules(mutant.source.path, mutant.text)
    if is_harmless:
        verdict = "flagged" if rules else "harmless"
    else:
        verdict = "found" if rules.intersection(mutant.kind.rules) else "missed"
    if verdict in ("missed", "flagged"):
        print(verdict, mutant.repository.name, mutant.name, *sorted(rules), flush=True)
    return verdict


def _count_rules(analyses: Iterable[Analysis]) -> Counter[str]:
    return Counter(finding.rule for finding in merge(analyses))


if __name__ == "__main__":
    main()
