"""Runs the tracer's tests on other versions of torch, and prints the table of docs/runs.md.

    python scripts/test_torch_versions.py [--environments FOLDER] [VERSION...] [-- PYTEST_ARG...]

Each version comes from conda-forge, by micromamba, into an environment of about 2 GB that is kept.
Exits with 1 if a test fails.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSIONS = {
    "2.3": ("2.3.1", "3.10"),
    "2.4": ("2.4.1", "3.10"),
    "2.6": ("2.6.0", "3.12"),
    "2.8": ("2.8.0", "3.12"),
    "2.10": ("2.10.0", "3.14"),
    "2.14": ("2.14.1", "3.13"),
}
# These need a debugger, Jupyter, a compiler, torch's own test tools or the checker's packages.
LEFT_OUT = ("debugger", "hosts", "devices", "operators", "cases")


def environment(folder: Path, version: str) -> Path:
    """Gives its Python."""
    torch, python = VERSIONS[version]
    prefix = folder / f"torch-{version}"
    if not (prefix / "bin/pytest").exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is not on PATH; it is needed to install other versions of torch")
        packages = [f"python={python}", f"pytorch={torch}=cpu*", "numpy", "pytest"]
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge"]
        if subprocess.run([*command, *packages]).returncode:
            sys.exit(f"torch {torch} could not be installed into {prefix}")
    return prefix / "bin/python"


def run_tests(python: Path, arguments: list[str]) -> subprocess.CompletedProcess[str]:
    ignored = [f"--ignore-glob=*/test_{name}*.py" for name in LEFT_OUT]
    # The portable recorder is only the fallback, and before torch 2.10 it has known limits.
    command = [str(python), "-m", "pytest", "-q", "--tb=short", "-k", "not portable", *ignored]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "server"), "OMP_NUM_THREADS": "1"}
    command += arguments or ["tests/tracer"]
    return subprocess.run(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)


def main(argv: list[str]) -> int:
    split = argv.index("--") if "--" in argv else len(argv)
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("versions", nargs="*", metavar="VERSION", help=", ".join(VERSIONS))
    default = Path.home() / ".cache/gradguard"
    parser.add_argument("--environments", type=Path, default=default, metavar="FOLDER")
    options = parser.parse_args(argv[:split])
    if unknown := set(options.versions) - set(VERSIONS):
        parser.error(f"no such version: {', '.join(sorted(unknown))}")
    print("| torch | Python | Tests |\n|---|---|---|", flush=True)
    failed = False
    for version in options.versions or VERSIONS:
        done = run_tests(environment(options.environments.resolve(), version), argv[split + 1 :])
        if done.returncode:
            failed = True
            print(done.stdout, file=sys.stderr, flush=True)
        last = done.stdout.strip().rpartition("\n")[2].partition(" in ")[0]
        print(f"| {' | '.join(VERSIONS[version])} | {last} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
