"""`gradguard map`."""

from __future__ import annotations

import argparse
import json
import os

from gradguard.analysis.static_map import map_of
from gradguard.cli import console
from gradguard.reports import json_report, map_report
from gradguard.source.files import SourceError
from gradguard.source.imports import ancestors
from gradguard.source.workspace import Workspace

_NO_BACKWARD = "No backward was found, so this file trains nothing by itself."


def main(argv: list[str]) -> int:
    options = _parser().parse_args(argv)
    path, workspace = os.path.abspath(options.path), Workspace()
    if os.path.isdir(path):
        console.error(f"{options.path}: is a folder; name the script that trains")
        return 2
    if os.getcwd() in ancestors(path):
        workspace.set_roots([os.getcwd()])
    try:
        data = map_report.dump(map_of(path, workspace))
    except SourceError as error:
        console.error(f"{options.path}: {error.reason}")
        return 2
    if options.format == "json":
        console.out(json.dumps({"version": json_report.VERSION, "map": data}, indent=2) + "\n")
    else:
        console.out(map_report.render(data, _NO_BACKWARD))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gradguard map",
        description="Shows which loss reaches which parameters, and which optimizer applies it. "
        "The code is read, not run; `gradguard run --map` measures the same.",
        allow_abbrev=False,
    )
    parser.add_argument("path", metavar="PATH", help="a training script or a notebook")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    return parser
