"""Unpacks the source of public repositories from git clones, to be read and never run."""

from __future__ import annotations

import argparse
import io
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

SUFFIXES = (".py", ".ipynb", ".yaml", ".yml")


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "clones",
        type=Clones,
        metavar="CLONES",
        help="a folder with a git clone of each repository, at or just below OWNER+NAME",
    )


class Clones:
    """A folder of clones. Only their commits are read: a work tree is neither needed nor used."""

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)

    def require(self, commits: Iterable[tuple[str, str]]) -> None:
        """Exits, with the commands that bring them, if any (repository, commit) is missing."""
        commands = []
        for repo, commit in commits:
            url, git_dir = f"https://github.com/{repo}", self._git_dir(repo)
            if git_dir is None:
                commands.append(["git", "clone", "--bare", url, str(self._home(repo))])
            elif not self._has(repo, commit):
                commands.append(["git", "--git-dir", str(git_dir), "fetch", url, commit])
        if commands:
            heading = f"Clones or commits are missing from {self.folder}. These commands get them:"
            sys.exit("\n".join([heading, *dict.fromkeys(map(shlex.join, commands))]))

    @contextmanager
    def unpacked(self, repo: str, commit: str) -> Iterator[Path]:
        """A temporary folder with the commit's source and settings files."""
        files = list(self._files(repo, commit))
        request = "".join(f"{blob}\n" for blob, _ in files).encode()
        blobs = io.BytesIO(self._git(repo, "cat-file", "--batch", stdin=request))
        with tempfile.TemporaryDirectory() as scratch:
            for _, name in files:
                size = blobs.readline().split()[-1]
                if size == b"missing":
                    print(f"{repo}: the clone lacks {name}", file=sys.stderr)
                    continue
                path = Path(scratch, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(blobs.read(int(size)))
                blobs.readline()  # the line end that follows each blob
            yield Path(scratch).resolve()

    def _files(self, repo: str, commit: str) -> Iterator[tuple[str, str]]:
        """The blob and path of each plain file; no links, submodules or paths that lead out."""
        for entry in self._git(repo, "ls-tree", "-rz", commit).decode().split("\0"):
            if entry.endswith(SUFFIXES):
                about, name = entry.split("\t", 1)
                mode, _, blob = about.split()
                if mode.startswith("100") and ".." not in Path(name).parts:
                    yield blob, name

    def _has(self, repo: str, commit: str) -> bool:
        answer = self._git(repo, "cat-file", "--batch-check", stdin=f"{commit}\n".encode())
        return b" commit " in answer

    def _home(self, repo: str) -> Path:
        return self.folder / repo.replace("/", "+")

    def _git_dir(self, repo: str) -> Path | None:
        heads = (
            head for depth in ("", "*/", "*/*/") for head in self._home(repo).glob(f"{depth}HEAD")
        )
        return next((head.parent for head in heads), None)

    def _git(self, repo: str, *arguments: str, stdin: bytes = b"") -> bytes:
        command = ["git", "--git-dir", str(self._git_dir(repo)), *arguments]
        return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout
