"""Pinned releases of well-known packages. They are downloaded and read, never installed or run."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

RELEASES = {
    "timm": "1.0.32",
    "torchvision": "0.29.1",
    "transformers": "5.27.1",
    "diffusers": "0.43.0",
    "lightning": "2.6.6",
    "stable-baselines3": "2.9.2",
    "tianshou": "2.1.0",
    "kornia": "0.9.2",
    "peft": "0.22.0",
    "trl": "1.20.0",
}
CACHE = Path(__file__).parents[1] / ".cache" / "releases"


def sources_of(package: str) -> Path:
    """A folder with the release's Python files."""
    requirement = f"{package}=={RELEASES[package]}"
    folder = CACHE / f"{package}-{RELEASES[package]}"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            download = ["download", "--quiet", "--no-deps", "--only-binary", ":all:", requirement]
            subprocess.run([sys.executable, "-m", "pip", *download, "--dest", scratch], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                names = [name for name in wheel.namelist() if name.endswith(".py")]
                wheel.extractall(Path(scratch, "sources"), names)
            # Keeps this project's settings and ignore files from applying to the release.
            Path(scratch, "sources", "pyproject.toml").write_text("[tool.gradguard]\n")
            Path(scratch, "sources", ".git").mkdir()
            Path(scratch, "sources").rename(folder)
    return folder


def count_lines(folder: Path) -> int:
    return sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py"))
