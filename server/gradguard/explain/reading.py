"""What one of torch's messages means."""

from __future__ import annotations

from typing import NamedTuple


class Reading(NamedTuple):
    """Every text is plain, except that code stands between backticks."""

    title: str
    meaning: str
    clues: tuple[str, ...] = ()  # what the details of this one message give away
    advice: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()  # the likeliest first


RUN_IT = "`gradguard run SCRIPT` watches a real run and names the line."
FIND_IT = (
    "`gradguard check` looks for the line by reading your code. If it finds nothing, "
    "`gradguard run SCRIPT` watches a real run and names it."
)
