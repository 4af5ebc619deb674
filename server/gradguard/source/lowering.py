"""Rewrites new syntax as old with libcst, keeping each expression's line and byte offset.

class A[T]:         class A   :
type X[T] = v       X         = v
except* E:          except  E:
except A, B:        except A| B:
lazy import a       import      a
x[*a]               x[ a]
f"{d["k"]:>5}"      [_(d["k"])   ]      see `new_syntax.restore_strings`
"""

from __future__ import annotations

import re
from collections.abc import Callable

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from gradguard.source.text import line_starts

# By name, since the older releases of libcst that we allow lack some of these classes.
_STRINGS = ("FormattedString", "TemplatedString", "ConcatenatedString")
_FIELDS = ("FormattedStringExpression", "TemplatedStringExpression")
_LAZY_IMPORTS = ("LazyImport", "LazyImportFrom")


def lower_code(code: str, parses: Callable[[str], bool]) -> str | None:
    """None if no Python takes this code. `parses` tells whether the running one takes a part."""
    try:
        module = cst.parse_module(code)
        if module.code != code:  # positions are measured on `module.code`
            return None
        lowering = _Lowering(module, parses)
        module.visit(lowering)
    except (cst.ParserSyntaxError, cst.CSTValidationError, cst.CSTLogicError, RecursionError):
        return None
    except ImportError:  # libcst's compiled parser does not fit this Python
        return None
    return "".join(lowering.characters)


class _Lowering(cst.CSTVisitor):
    def __init__(self, module: cst.Module, parses: Callable[[str], bool]) -> None:
        self._code = module.code
        self._parses = parses
        self._positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        self._line_starts = line_starts(self._code)
        self.characters = list(self._code)  # each is replaced by as many bytes

    def on_visit(self, node: cst.CSTNode) -> bool:
        kind = type(node).__name__
        if kind in _STRINGS:
            self._string(node)
            return False
        if kind in _LAZY_IMPORTS:
            start, end = self._range(node)
            if match := re.compile(r"lazy\s+(\w+)").match(self._code, start, end):
                self._replace(start, match.end(), match[1])
        elif isinstance(node, cst.TypeParameters):
            self._replace(self._range(node.lbracket)[0], self._range(node.rbracket)[1])
            return False
        elif isinstance(node, cst.TypeAlias):
            self._replace(self._range(node)[0], self._range(node.name)[1], node.name.value)
        elif isinstance(node, (cst.ExceptHandler, cst.ExceptStarHandler)):
            self._handler(node)
        elif isinstance(node, cst.Index) and node.star:
            self._drop_star(node)
        elif isinstance(node, cst.Annotation) and isinstance(node.annotation, cst.StarredElement):
            self._drop_star(node.annotation)
        return True

    def _handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> None:
        if isinstance(node, cst.ExceptStarHandler):
            self._drop_star(node)
        if isinstance(node.type, cst.Tuple) and not node.type.lpar:
            for element in node.type.elements:
                if isinstance(element.comma, cst.Comma):
                    comma = self._code.index(",", self._range(element.value)[1])
                    self.characters[comma] = " " if element is node.type.elements[-1] else "|"

    def _drop_star(self, node: cst.CSTNode) -> None:
        self.characters[self._code.index("*", self._range(node)[0])] = " "

    def _string(self, node: cst.CSTNode) -> None:
        start, end = self._range(node)
        if self._parses(f"({self._code[start:end]})"):
            return
        expressions = _fields(node)
        self._replace(start, end, "[_", continued=False)
        self.characters[end - 1] = "]"
        for expression in expressions:
            first, last = self._range(expression)
            if expression.lpar:
                first, last = (
                    self._range(expression.lpar[0])[0],
                    self._range(expression.rpar[-1])[1],
                )
            self.characters[first:last] = self._code[first:last]
            self.characters[self._code.rindex("{", start, first)] = "("
            while self._code[last] == "\n":
                last += 1
            self.characters[last] = ")"
            expression.visit(self)

    def _replace(self, start: int, end: int, text: str = "", *, continued: bool = True) -> None:
        """Blanks a stretch and puts `text` at its start."""
        line_break = "\\\n" if continued else "\n"
        owed = len(text.encode())
        for index in range(start, end):
            character = self._code[index]
            width = len(character.encode())
            self.characters[index] = line_break if character == "\n" else " " * (width - owed)
            owed = 0 if character == "\n" else max(owed - width, 0)
        self.characters[start] = text + self.characters[start]

    def _range(self, node: cst.CSTNode) -> tuple[int, int]:
        start, end = self._positions[node].start, self._positions[node].end
        return (
            self._line_starts[start.line - 1] + start.column,
            self._line_starts[end.line - 1] + end.column,
        )


def _fields(node: cst.CSTNode) -> list[cst.BaseExpression]:
    """The expressions in a string's braces, those in format specifications included."""
    found: list[cst.BaseExpression] = []
    own = getattr(node, "expression", None) if type(node).__name__ in _FIELDS else None
    for child in node.children:
        if child is own and isinstance(child, cst.BaseExpression):
            found.append(child)
        else:
            found += _fields(child)
    return found
