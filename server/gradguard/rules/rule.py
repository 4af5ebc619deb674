"""What each rule's module provides."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradguard.findings import Severity
from gradguard.hazards import Hazard
from gradguard.rules.wording.story import StoryEvent


class Wording(NamedTuple):
    """Every text is plain, except that code stands between backticks (see `phrases.quote`)."""

    message: str
    events: Sequence[StoryEvent | None]  # in the order of time; None for a missing event
    why: str


def worded_in(module: str) -> Callable[[Hazard], Wording]:
    """The `word` of a rule's module, imported on demand: a clean check must start quickly."""

    def word(hazard: Hazard) -> Wording:
        from importlib import import_module

        wording: Wording = import_module(f"{__package__}.{module}").word(hazard)
        return wording

    return word


class Rule(NamedTuple):
    name: str
    summary: str
    word: Callable[[Hazard], Wording]
    advice: str  # the ways out and how they differ, in a few sentences
    severity: Severity = "error"  # of a finding that rests on no assumption
    on_by_default: bool = True
    raising: tuple[str, ...] = ()  # variants that are errors whatever `severity` says
    needs_a_run: bool = False  # `gradguard check` does not report it

    @property
    def page_path(self) -> str:
        return os.path.join(os.path.dirname(__file__), self.name.replace("-", "_") + ".md")

    def page(self) -> str:
        """The manual page, as Markdown."""
        with open(self.page_path, encoding="utf-8") as file:
            return file.read()
