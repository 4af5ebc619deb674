"""Finds the statements that only a newer Python parses, and has them rewritten in place.

This goes one statement at a time: libcst is some thirty times slower than `ast`, and a plain syntax
error elsewhere in the file is then reported at its own line.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from gradguard.lexing import logical_lines, tokens
from gradguard.source import limits

_MAY_BE_NEW = re.compile(
    r"""\b(?:def|class)[\s\\]+\w+[\s\\]*\[  # type parameters
      | \b(?:type|lazy)\s+\w
      | \bexcept\b[^:]*[*,]
      | (?i:\b(?:[ft]r?|r[ft]))["']
      | [\[,:]\s*\*                         # a star in an annotation or a subscript""",
    re.VERBOSE,
)
_STRING_START = re.compile(rb"""\w{0,2}["']""")

# What must stand before and after a line for it to parse alone, by its first word.
_FRAMES = {
    "elif": ("if _: pass\n", ""),
    "else": ("if _: pass\n", ""),
    "except": ("try: pass\n", ""),
    "finally": ("try: pass\n", ""),
    "try": ("", "\nfinally: pass"),
    "@": ("", "\ndef _(): pass"),
}


def lower(text: str, parse: Callable[[str], ast.Module]) -> str:
    """The text in syntax that `parse` knows, with every expression where it was."""
    lines = text.split("\n")
    for first, last, _ in logical_lines(text):
        statement = "\n".join(lines[first - 1 : last])
        if _MAY_BE_NEW.search(statement) and (lowered := _lower_statement(statement, parse)):
            lines[first - 1 : last] = lowered.split("\n")
    return "\n".join(lines)


def restore_strings(tree: ast.Module, original: str) -> ast.Module:
    """Turns the `[_(a)(b)]` that stands for `f"{a}{b}"` into a string of unknown value."""
    lines = original.encode().split(b"\n")
    for node in reversed(list(ast.walk(tree))):  # inner strings first
        for name, value in ast.iter_fields(node):
            if isinstance(value, list):
                value[:] = [_restored(item, lines) for item in value]
            else:
                setattr(node, name, _restored(value, lines))
    return tree


def _restored(node: object, lines: list[bytes]) -> object:
    if not isinstance(node, ast.List):
        return node
    if not _STRING_START.match(lines[node.lineno - 1], node.col_offset):
        return node
    fields: list[ast.expr] = []
    call = node.elts[0]
    while isinstance(call, ast.Call):
        fields[:0] = call.args
        call = call.func
    parts: list[ast.expr] = [
        ast.copy_location(ast.FormattedValue(value, -1, None), node) for value in (call, *fields)
    ]
    if isinstance(call, ast.Name):
        call.id = "<text>"  # never bound, unlike `_`
    return ast.copy_location(ast.JoinedStr(parts), node)


def _lower_statement(statement: str, parse: Callable[[str], ast.Module]) -> str | None:
    code = statement.lstrip(" \t\f")
    before, after = _frame(code)
    if _parses(before + code + after, parse) or not _is_small(code):
        return None
    from gradguard.source.lowering import lower_code

    lowered = lower_code(before + code + after, lambda part: _parses(part, parse))
    if lowered is None:
        return None
    return statement[: -len(code)] + lowered[len(before) : len(lowered) - len(after)]


def _frame(code: str) -> tuple[str, str]:
    word = re.match(r"@|\w*", code)
    keyword = word[0] if word else ""
    before, after = _FRAMES.get(keyword, ("", ""))
    marks = [token for token in tokens(code) if token.kind != "comment"]
    rest = code[marks[-1].start :].partition("#")[0] if marks else ""
    if rest.strip() != ":":
        return before, after
    if keyword == "match":
        return "", "\n case _: pass"
    if keyword == "case":
        return "match _:\n ", "\n  pass"
    return before, "\n pass" + after


def _is_small(code: str) -> bool:
    """Also false for brackets left open: half-typed code is not worth importing libcst for."""
    marks = list(tokens(code + "\n"))
    keywords = re.findall(r"\b(?:and|or|not|if|lambda|await|for)\b", code)
    return (
        len(marks) + len(keywords) <= limits.MAX_LOWERED_TOKENS
        and all(token.depth <= limits.MAX_LOWERED_BRACKETS for token in marks)
        and marks[-1].kind == "newline"
        and marks[-1].depth == 0
    )


def _parses(code: str, parse: Callable[[str], ast.Module]) -> bool:
    try:
        parse(code)
    except SyntaxError:
        return False
    return True
