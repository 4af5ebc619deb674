"""Shortens the user's code to a piece that fits in a sentence."""

from __future__ import annotations

import re

LIMIT = 48
# Nothing this long survives; cutting first keeps the work small for a huge literal.
_LONGEST_READ = 20_000
_TOKEN = (
    r'''(?s)""".*?"""|\'\'\'.*?\'\'\'|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|'''
    r"(?P<gap>(?:\s|#[^\r\n]*|\\\r?\n)+)|\w+|."
)
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")


def shorten(code: str) -> str:
    """One line without comments. If too long, it loses its longest brackets' contents first."""
    if len(code) <= LIMIT and code.isprintable() and "#" not in code:
        return code.strip()
    tokens = _one_line(code[:_LONGEST_READ].strip())
    pieces = _top_level(tokens)
    excess = sum(map(len, pieces)) - LIMIT
    for index in sorted(range(len(pieces)), key=lambda index: -len(pieces[index])):
        piece = pieces[index]
        if excess > 0 and piece.startswith(_OPENING) and len(piece) > len("(...)"):
            pieces[index] = f"{piece[0]}...{_CLOSING[_OPENING.index(piece[0])]}"
            excess -= len(piece) - len("(...)")
    text = "".join(pieces)
    if len(text) > LIMIT:  # the target is at the start, and the method that acts at the end
        half = (LIMIT - len(" ... ")) // 2
        head = re.sub(r"(?<=\W)\w+$", "", text[:half]) if text[half].isalnum() else text[:half]
        tail = (
            re.sub(r"^\w+(?=\W)", "", text[-half:]) if text[-half - 1].isalnum() else text[-half:]
        )
        text = f"{head.rstrip()} ... {tail.lstrip()}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _one_line(code: str) -> list[str]:
    tokens: list[str] = []
    for match in re.finditer(_TOKEN, code):
        if not match["gap"]:
            tokens.append(re.sub(r"\s*[\r\n]\s*", " ", match[0]))
            continue
        following = code[match.end() : match.end() + 1]
        if following in _CLOSING and tokens[-1:] == [","]:
            tokens.pop()  # a formatter's trailing comma
        elif tokens and tokens[-1] not in _OPENING and following not in (*_CLOSING, ".", ""):
            tokens.append(" ")
    return tokens


def _top_level(tokens: list[str]) -> list[str]:
    """The tokens, with each outermost pair of brackets joined into one piece."""
    pieces: list[list[str]] = []
    depth = 0
    for token in tokens:
        if depth == 0:
            pieces.append([])
        pieces[-1].append(token)
        depth = max(0, depth + (token in _OPENING) - (token in _CLOSING))
    return ["".join(piece) for piece in pieces]
