"""Decides which findings the user wants to see, by the same settings and comments as a check."""

from __future__ import annotations

import os
import sys

from gradguard.findings import Span
from gradguard.ignoring import ignore_comments
from gradguard.settings import Configuration, SettingsError
from gradguard.tracer import places
from gradguard.tracer.errors import print_once


def is_wanted(rule: str, span: Span) -> bool:
    comments = ignore_comments(places.text_of(span))
    return _is_selected(rule, span.file) and not any(c.silences(rule, span) for c in comments)


def _is_selected(rule: str, file: str) -> bool:
    """Read anew each time, as a notebook's session outlasts a change of the settings."""
    configuration = Configuration()
    path = os.path.join(os.getcwd(), file)  # a cell has no file, and counts as in the folder
    try:
        return configuration.shows(rule, path, configuration.excluded_among(_program()))
    except SettingsError as error:
        print_once(f"{error}; these settings are not applied")
        return True


def _program() -> list[str]:
    """The script that runs was named by the user, so it counts even if it is excluded."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    return [file] if isinstance(file, str) else []
