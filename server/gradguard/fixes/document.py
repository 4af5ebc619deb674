"""Finds the code that a plan names, and makes edits to whole statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from gradguard.findings import Span
from gradguard.source.files import SourceFile

N = TypeVar("N", bound=ast.AST)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module)


class Declined(Exception):
    """A fix cannot be made. The text says why."""


class Edit(NamedTuple):
    span: Span
    text: str


class Document:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.parents = {
            child: node for node in ast.walk(source.tree) for child in ast.iter_child_nodes(node)
        }

    def node(self, span: Span) -> ast.AST:
        """The innermost node with this span. A run on Python 3.10 knows only the line."""
        source = self.source
        here = [
            node
            for node in self.parents
            if isinstance(node, ast.expr | ast.stmt)
            and source.locate(node.lineno) == (span.cell, span.line)
        ]
        exact = [node for node in here if source.span(node) == span]
        statements = [node for node in here if isinstance(node, ast.stmt)]
        is_whole_line = source.code_at(span).strip() == source.line(span.line, span.cell).strip()
        if span.file != source.path or not (exact or (is_whole_line and len(statements) == 1)):
            raise Declined("the code is no longer where the finding saw it")
        node = exact[-1] if exact else statements[0]
        return node.value if isinstance(node, ast.Expr) else node

    def find(self, span: Span, kind: type[N]) -> N:
        node = self.node(span)
        if not isinstance(node, kind):
            raise Declined(f"line {span.line} has a shape that this fix does not understand")
        return node

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The node, then those around it."""
        yield node
        while node in self.parents:
            yield (node := self.parents[node])

    def statement(self, span: Span) -> ast.stmt:
        return next(n for n in self.ancestors(self.node(span)) if isinstance(n, ast.stmt))

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parents[statement]))
        return next(value for value in fields if isinstance(value, list) and statement in value)

    def scope(self, node: ast.AST) -> ast.AST:
        return next(n for n in self.ancestors(self.parents[node]) if isinstance(n, _SCOPES))

    def siblings(self, first: ast.stmt, second: ast.stmt) -> tuple[ast.stmt, ast.stmt]:
        """The two statements of one block that hold these."""
        ours, theirs = (
            [node for node in self.ancestors(each) if isinstance(node, ast.stmt)]
            for each in (first, second)
        )
        pairs = ((a, b) for a in ours for b in theirs if b in self.block(a))
        pair = next(pairs, None)
        if pair and pair[0] is not pair[1] and self.scope(first) is self.scope(second):
            return pair
        raise Declined("the statements do not follow each other in one block")

    def replace(self, node: ast.AST, text: str) -> Edit:
        return Edit(self.source.span(node), text)

    def lines(self, statement: ast.stmt) -> Span:
        """A statement with its indentation and its comment, if it has its lines to itself."""
        span, line = self.source.span(statement), self.source.line
        first, last = line(span.line, span.cell), line(span.end_line, span.cell)
        rest = last[span.end_column - 1 :].strip()
        is_elif = isinstance(statement, ast.If) and first.lstrip().startswith("elif")
        if first[: span.column - 1].strip() or rest[:1] not in ("", "#") or is_elif:
            raise Declined(f"line {span.line} holds more than one statement")
        if getattr(statement, "decorator_list", None):
            raise Declined(f"line {span.line} starts a definition")
        return span._replace(column=1, end_column=len(last) + 1)

    def with_comments(self, statement: ast.stmt) -> Span:
        """Its lines, and the comments that stand directly above it at its own indentation."""
        span, block = self.lines(statement), self.block(statement)
        before = block[: block.index(statement)]
        end_of_code = self.source.span(before[-1]) if before else None
        top = end_of_code.end_line if end_of_code and end_of_code.cell == span.cell else 0
        start, line = self.indent(statement) + "#", span.line
        while line - 1 > top and self.source.line(line - 1, span.cell).startswith(start):
            line -= 1
        return span._replace(line=line) if line > 1 else span  # those at the top are the file's

    def indent(self, statement: ast.stmt) -> str:
        span = self.source.span(statement)
        line = self.source.line(span.line, span.cell)
        return line[: len(line) - len(line.lstrip())].rpartition("\f")[2]

    def indent_step(self, statement: ast.stmt) -> str:
        """One level of indentation, as the nearest block has it."""
        for inner in (*self.ancestors(statement), *self.parents):
            outer = self.parents.get(inner)
            if not (isinstance(inner, ast.stmt) and isinstance(outer, ast.stmt)):
                continue
            if step := self.indent(inner)[len(self.indent(outer)) :]:
                return step
        return "    "

    def text(self, statement: ast.stmt, indent: str, comments: bool = False) -> str:
        """The statement's lines, at another indentation."""
        span = self.with_comments(statement) if comments else self.lines(statement)
        text, old = self.source.code_at(span), self.indent(statement)
        if indent == old:
            return text
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant | ast.JoinedStr) and node.lineno != node.end_lineno:
                raise Declined("indenting would change a string that spans lines")
        return "\n".join(
            indent + line[len(old) :] if line.strip() and line.startswith(old) else line
            for line in text.split("\n")
        )

    def indented(self, code: str, like: ast.stmt) -> str:
        return "\n".join(self.indent(like) + line for line in code.split("\n"))

    def insert(self, side: str, anchor: ast.stmt, text: str, comments: bool = False) -> Edit:
        """Whole lines, "before" or "after" a statement; with `comments`, before those too."""
        span = self.with_comments(anchor) if comments else self.lines(anchor)
        if side == "before":
            return Edit(span._replace(end_line=span.line, end_column=1), text + "\n")
        return Edit(span._replace(line=span.end_line, column=span.end_column), "\n" + text)

    def delete(self, statements: Sequence[ast.stmt], comments: bool = False) -> list[Edit]:
        edits = []
        for statement in statements:
            span = self.with_comments(statement) if comments else self.lines(statement)
            block = self.block(statement)
            lines = self.source.lines_of(span.cell)
            if statement is block[0] and all(other in statements for other in block):
                edits.append(Edit(span, self.indent(statement) + "pass"))
            elif span.end_line < len(lines):
                around = (lines[max(span.line - 2, 0)], lines[span.end_line])
                is_paragraph = span.end_line + 1 < len(lines) and not "".join(around).strip()
                end = span.end_line + 1 + is_paragraph  # one of its two blank lines goes with it
                edits.append(Edit(span._replace(end_line=end, end_column=1), ""))
            elif span.line > 1 and not any(edit.span.end_line == span.line for edit in edits):
                end_of_previous = len(lines[span.line - 2]) + 1
                edits.append(Edit(span._replace(line=span.line - 1, column=end_of_previous), ""))
            else:
                edits.append(Edit(span, ""))
        return edits
