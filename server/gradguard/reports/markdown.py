"""Turns wording into Markdown in which the user's text stays text."""

from __future__ import annotations

import re

_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)")
# Markup anywhere, list markers at the start, and what renderers turn into links by themselves.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$@]|^[-+=]|(?<=^\d)[.)]|:(?=//)|(?<=www)\.")


def markdown(text: str) -> str:
    """Keeps the code between backticks as code, and escapes everything else."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    pieces, position = [], 0
    for span in _CODE_SPAN.finditer(text):
        pieces += [escape(text[position : span.start()]), span[0]]
        position = span.end()
    return "".join(pieces) + escape(text[position:])


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text)


def hyperlink(text: str, target: str) -> str:
    target = re.sub(r"[\x00-\x20()<>\\`]", lambda match: f"%{ord(match[0]):02X}", target)
    return f"[{markdown(text)}]({target})"
