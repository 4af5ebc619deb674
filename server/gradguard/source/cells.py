"""A notebook's code cells as one syntax tree, with IPython's own syntax taken out."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence

from gradguard.lexing import logical_line_end
from gradguard.source.files import Cell
from gradguard.source.parsing import ParseError, parse
from gradguard.source.text import split_lines

# Other cell magics hand their body to another language, another process or a file.
_PYTHON_CELL_MAGICS = frozenset(
    {"capture", "debug", "memit", "prun", "px", "snakeviz", "time", "timeit", "wandb"}
)
_CELL_MAGIC = re.compile(r"\s*%%(\w*)")

_TARGET = r"""(?:[\w.,()* \t]|\[[\w"' ,:]*\])+=[ \t]*"""
_TIMED = re.compile(
    rf"[ \t]*(?P<target>{_TARGET})?"
    r"(?P<magic>%(?:time|timeit|prun|memit)(?:[ \t]+-[nrpl] ?\d+|[ \t]+--?[a-z-]+)*[ \t]+)"
    r"(?=[^\s#])"
)
_ESCAPED = re.compile(
    rf"(?P<indent>[ \t]*)(?:(?P<target>{_TARGET})(?:!|%\w)|[!%?]|[\w.*]+\?\??[ \t]*$)(?:\\\n|.)*",
    re.MULTILINE,
)
# IPython takes these without their `%` when they are all that a cell holds.
_AUTOMAGIC = re.compile(
    r"\s*(?:cat|cd|conda|cp|env|load|load_ext|ls|mamba|matplotlib|mkdir|mv|pip|pwd|rm|run|uv)"
    r"[ \t]+[^\s=(\[].*\s*"
)


def parse_cells(cells: Sequence[Cell]) -> tuple[ast.Module, list[str]]:
    """The tree, whose lines count through all cells, and why any cell is missing from it."""
    body: list[ast.stmt] = []
    problems = []
    lines_before = 0
    for number, text in cells:
        code, shifts = _mask(text)
        try:
            tree = parse(code)
        except ParseError as error:
            problems.append(error.describe(number))
        else:
            _move(tree, lines_before, shifts)
            body += tree.body
        lines_before += code.count("\n") + 1
    return ast.Module(body, []), problems


def plain_python(text: str) -> str:
    """A cell without magics. Columns move only after `%time` and in a cell that is indented."""
    return _mask(text)[0]


def _mask(text: str) -> tuple[str, dict[int, int]]:
    """Also gives how many characters, all ASCII, were taken from the start of each line."""
    lines = split_lines(text)
    text = "\n".join(lines)
    magic = _CELL_MAGIC.match(text)
    if (magic and magic[1] not in _PYTHON_CELL_MAGICS) or _AUTOMAGIC.fullmatch(text):
        return "\n" * (len(lines) - 1), {}

    shifts = dict(_dedent(lines))
    text = "\n".join(line[shifts.get(number, 0) :] for number, line in enumerate(lines, 1))
    if not any(mark in text for mark in "%!?"):
        return text, shifts

    statements = []
    start, number = 0, 1
    while start <= len(text):
        statement, end, shift = _statement(text, start)
        statements.append(statement)
        shifts[number] = shifts.get(number, 0) + shift
        start, number = end + 1, number + statement.count("\n") + 1
    return "\n".join(statements), shifts


def _dedent(lines: list[str]) -> Iterator[tuple[int, int]]:
    """IPython takes the first statement's indentation off every line."""
    code = (line for line in lines if line.strip() and not line.lstrip().startswith(("#", "%%")))
    first = next(code, "")
    if indent := first[: len(first) - len(first.lstrip(" \t"))]:
        for number, line in enumerate(lines, 1):
            if line.startswith(indent):
                yield number, len(indent)


def _statement(text: str, start: int) -> tuple[str, int, int]:
    """The logical line at `start` as Python, its end, and how far it moved to the left."""
    if timed := _TIMED.match(text, start):
        end = logical_line_end(text, timed.end())
        head, rest = text[start : timed.start("magic")], text[timed.end() : end]
        width = len(timed["magic"])
        if not timed["target"]:
            return head + rest, end, width
        if timed["magic"].split()[0] == "%time":  # the others give a measurement
            return head + " " * width + rest, end, 0
    if escaped := _ESCAPED.match(text, start):
        code = escaped["target"] + "get_ipython()" if escaped["target"] else "pass"
        return escaped["indent"] + code + "\n" * escaped[0].count("\n"), escaped.end(), 0
    end = logical_line_end(text, start)
    return text[start:end], end, 0


def _move(tree: ast.Module, lines_before: int, shifts: dict[int, int]) -> None:
    for node in ast.walk(tree):
        if "lineno" in (place := vars(node)):
            place["col_offset"] += shifts.get(place["lineno"], 0)
            place["end_col_offset"] += shifts.get(place["end_lineno"], 0)
            place["lineno"] += lines_before
            place["end_lineno"] += lines_before
