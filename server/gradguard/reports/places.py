"""How reports name files and places."""

from __future__ import annotations

import os

from gradguard.findings import Span


def display_path(path: str) -> str:
    """Relative to the working folder, with forward slashes, if the file lies under it."""
    try:
        folder = os.path.join(os.getcwd(), "")
    except OSError:  # a traced program may have deleted its working folder
        return path
    if os.path.normcase(path).startswith(os.path.normcase(folder)):
        return path[len(folder) :].replace(os.sep, "/")
    return path


def place_name(span: Span) -> str:
    """Short, for an editor: "train.py:27", or "train.ipynb, cell 3, line 2"."""
    name = os.path.basename(span.file)
    return f"{name}, cell {span.cell}, line {span.line}" if span.cell else f"{name}:{span.line}"


def location(span: Span) -> str:
    """ "train.py:27:9", or "train.ipynb:cell 3:2:9"."""
    cell = f":cell {span.cell}" if span.cell else ""
    return f"{display_path(span.file)}{cell}:{span.line}:{span.column}"
