"""Path patterns in the syntax of .gitignore. The tracer reads them too, so no package is used."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_PART = re.compile(
    r"""(?P<folders>(?:^|(?<=/))(?:\*{2,}/)+) | (?P<rest>(?:^|(?<=/))\*{2,}$) | (?P<name>\*+)
      | (?P<one>\?) | \[(?P<negated>[!^])?(?P<set>\]?(?:\[:\w+:\]|\\.|[^]\\])*)\]
      | \\(?P<escaped>.) | (?P<plain>[^\\[]) | .""",
    re.VERBOSE | re.DOTALL,
)
_WILDCARDS = {"folders": "(?:.*/)?", "rest": ".+", "name": "[^/]*", "one": "[^/]"}
_SET_ITEM = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class Patterns:
    """Patterns that are relative to one folder. Raises ValueError for a malformed one."""

    __slots__ = ("_patterns", "_prefix")

    def __init__(self, folder: str, lines: Iterable[str]) -> None:
        self._prefix = os.path.join(folder, "")
        self._patterns = [pattern for pattern in map(_compile, lines) if pattern][::-1]

    def verdict(self, path: str, *, is_folder: bool = False) -> bool | None:
        """True if this very entry matches, False if a `!` pattern lets it off, else None."""
        if not self._is_below(path):
            return None
        relative = path[len(self._prefix) :].replace(os.sep, "/")
        for regex, matches, folders_only in self._patterns:
            if (is_folder or not folders_only) and regex.fullmatch(relative):
                return matches
        return None

    def cover(self, path: str, *, is_folder: bool = False) -> bool:
        """Whether the entry matches, or a folder that it lies in."""
        while self._is_below(path):
            if self.verdict(path, is_folder=is_folder):
                return True
            path, is_folder = os.path.dirname(path), True
        return False

    def _is_below(self, path: str) -> bool:
        prefix = os.path.normcase(self._prefix)
        return len(path) > len(prefix) and os.path.normcase(path).startswith(prefix)


class _Pattern(NamedTuple):
    regex: re.Pattern[str]
    matches: bool  # False after a `!`
    folders_only: bool


def _compile(line: str) -> _Pattern | None:
    text = re.sub(r"(?<!\\) +$", "", line)
    if not text or text.startswith("#"):
        return None
    matches, text = not text.startswith("!"), text.removeprefix("!")
    folders_only, text = text.endswith("/"), text.removesuffix("/")
    try:
        if not text and not folders_only:
            raise ValueError("it names nothing")
        regex = "".join(map(_translate, _PART.finditer(text.removeprefix("/"))))
        anywhere = "" if "/" in text else _WILDCARDS["folders"]
        return _Pattern(re.compile(anywhere + regex, re.DOTALL), matches, folders_only)
    except (re.error, ValueError) as error:
        raise ValueError(f"{line!r} is no valid pattern: {error}") from None


def _translate(part: re.Match[str]) -> str:
    if part.lastgroup in _WILDCARDS:
        return _WILDCARDS[part.lastgroup]
    if part["set"]:
        items = "".join(map(_set_item, _SET_ITEM.finditer(part["set"])))
        return f"(?!/)[{'^' if part['negated'] else ''}{items}]"
    if literal := part["escaped"] or part["plain"]:
        return re.escape(literal)
    raise ValueError(f"nothing completes its `{part[0]}`")


def _set_item(item: re.Match[str]) -> str:
    name, first, last = item.groups()
    if name is None:
        return re.escape(first) + (f"-{re.escape(last)}" if last else "")
    if name not in _CLASSES:
        raise ValueError(f"there is no class `{name}`")
    return _CLASSES[name]
