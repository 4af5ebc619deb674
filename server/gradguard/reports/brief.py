"""A finding in a few lines of plain text, for the debugger's box, where an excerpt would wrap."""

from __future__ import annotations

import re

from gradguard.findings import Finding
from gradguard.reports.places import place_name

_FIRST_SENTENCE = r"(?:`[^`]*`|.)*?(?:\.(?= [A-Z`])|$)"


def brief(finding: Finding) -> str:
    """About ten lines show above the terminal, so the why comes before a story of any length."""
    why = [f"Why: {first_sentence(finding.why)}"] if finding.why else []
    return "\n".join([finding.message, *why, *numbered_story(finding)])


def numbered_story(finding: Finding) -> list[str]:
    return [f"{n}. {place_name(each.span)}: {each.text}" for n, each in enumerate(finding.story, 1)]


def first_sentence(text: str) -> str:
    sentence = re.match(_FIRST_SENTENCE, text)
    return sentence[0] if sentence else text
