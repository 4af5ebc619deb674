"""package.json repeats a few facts of the Python package."""

import json
from pathlib import Path

import gradguard

MANIFEST = json.loads((Path(__file__).parents[2] / "package.json").read_text(encoding="utf-8"))


def test_the_extension_has_the_version_of_the_package():
    assert MANIFEST["version"] == gradguard.__version__
