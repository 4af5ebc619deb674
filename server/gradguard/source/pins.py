"""Reads which torch a project asks for, in the files that list its dependencies."""

from __future__ import annotations

import contextlib
import glob
import os
import re

from gradguard.source import limits
from gradguard.source.files import SourceError
from gradguard.source.imports import project_folders
from gradguard.source.text import read_bytes

_FILES = (
    *("*requirements*.txt", "requirements/*.txt", "constraints*.txt", "environment*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "uv.lock", "poetry.lock"),
)
# One pattern serves pip, conda, Poetry and lock files, since only the lower bound matters.
_LOWER_BOUND = re.compile(
    r"""(?<![\w.-])(?:py)?torch(?:\[[\w, -]{0,80}\])?[ (]{0,8}
    (?: (?:[<!]=?[ ]?[\d.*]{1,20},[ ]?){0,4} (?:={1,3}|>=?|~=)  # torch<3,>=2.4
      | =[ ]{0,8}(?:\{[ ]?version[ ]?=[ ]?)?["'][=>~^]{0,2}     # torch = "^2.4"
      | "\r?\nversion[ ]=[ ]"                                   # name = "torch", version = "2.4"
    )[ ]?(\d{1,4})(?:\.(\d{1,4}))?""",
    re.VERBOSE | re.IGNORECASE,
)


def oldest_torch(path: str) -> tuple[int, int] | None:
    """The oldest release that the nearest folder with a pin allows, for the code in this file."""
    for folder in project_folders(os.path.dirname(path)):
        names = (name for each in _FILES for name in glob.glob(each, root_dir=folder))
        if bounds := [each for name in names for each in _bounds(os.path.join(folder, name))]:
            return max(bounds)
    return None


def _bounds(path: str) -> list[tuple[int, int]]:
    with contextlib.suppress(SourceError):
        text = read_bytes(path, limits.MAX_CODE_BYTES).decode(errors="replace")
        found = _LOWER_BOUND.findall(re.sub(r"#.*", "", text))
        return [(int(major), int(minor or 0)) for major, minor in found]
    return []
