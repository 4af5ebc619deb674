"""Decodes torch's autograd errors, and finds the findings that a traceback points at.

messages, overwritten, reading   recognise one of torch's messages, and say what it means
arrival                          the same, for cut graphs, lost parameters and NaN
tracebacks, matching             read its frames, and find the files and findings behind them
"""

from __future__ import annotations

import re
from typing import NamedTuple

from gradguard.explain.messages import recognise
from gradguard.explain.reading import FIND_IT, RUN_IT, Reading
from gradguard.explain.tracebacks import Frame, frames
from gradguard.reports.markdown import markdown
from gradguard.reports.terminal import coloured, plain, printable, wrap
from gradguard.rules import RULES

__all__ = ["Explanation", "Frame", "decode"]

_WIDTH = 88
# Colours, and the prefix that torch.distributed puts before each line.
_NOISE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|^\[(?:rank|default)\d+\]:", re.MULTILINE)


class Explanation(NamedTuple):
    reading: Reading
    frames: tuple[Frame, ...]  # outermost first

    @property
    def rules(self) -> tuple[str, ...]:
        """Those that can cause this error, the likeliest first."""
        return self.reading.rules

    def brief(self) -> Explanation:
        """Without the general advice, for showing above a finding that names the very line."""
        return self._replace(reading=self.reading._replace(advice=(), rules=()))

    def markdown(self, *blocks: str) -> str:
        """For an editor, which may have no command line, and puts its own `blocks` first."""
        advice = tuple(item for item in self.reading.advice if item not in (FIND_IT, RUN_IT))
        parts = [f"## {markdown(self.reading.title)}", markdown(self.reading.meaning), *blocks]
        for heading, items in _sections(self.reading._replace(advice=advice, rules=())):
            parts += [f"### {heading}", "\n".join(f"- {markdown(item)}" for item in items)]
        return "\n\n".join(parts) + "\n"

    def text(self, colour: bool = False) -> str:
        paint = coloured if colour else plain
        lines = [paint(printable(self.reading.title), "bold"), ""]
        lines += wrap(printable(self.reading.meaning), _WIDTH)
        for heading, items in _sections(self.reading):
            lines += ["", paint(f"{heading}:", "bold")]
            for item in items:
                lines.append("  - " + "\n    ".join(wrap(printable(item), _WIDTH - 4)))
        return "\n".join(lines) + "\n"


def _sections(reading: Reading) -> list[tuple[str, tuple[str, ...]]]:
    pages = tuple(f"`gradguard explain {name}`: {RULES[name].summary}" for name in reading.rules)
    sections = [
        ("What the message tells you", reading.clues),
        ("What to do", reading.advice),
        ("Read more", pages),
    ]
    return [(heading, items) for heading, items in sections if items]


def decode(text: str) -> Explanation | None:
    """Explains the last autograd error in a message, a traceback or a log; None if it has none."""
    text = _NOISE.sub("", text)
    reading = recognise(text)
    return Explanation(reading, frames(text)) if reading else None
