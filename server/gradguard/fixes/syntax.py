"""One expression or statement at a time through libcst, which keeps its comments and spaces.

`ast` has already found the place; libcst would take thirty times as long over the whole file.
"""

from __future__ import annotations

import ast
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import libcst as cst

from gradguard.fixes.document import Declined, Document

_PRIMARY = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)
_NO_SPACE = cst.SimpleWhitespace("")


def expression(document: Document, node: ast.expr) -> cst.BaseExpression:
    """It may span lines, as the brackets around it in the file allow."""
    code = document.source.code(node)
    with _parsing(document, node):
        parsed = cst.parse_expression(f"({code})")
    return parsed.with_changes(lpar=parsed.lpar[1:], rpar=parsed.rpar[:-1])


def call(document: Document, node: ast.Call) -> cst.Call:
    return cst.ensure_type(expression(document, node), cst.Call)


def statement(document: Document, node: ast.stmt) -> cst.BaseSmallStatement:
    with _parsing(document, node):
        parsed = cst.parse_statement(document.source.code(node))
    return cst.ensure_type(parsed, cst.SimpleStatementLine).body[0]


def code(node: cst.CSTNode) -> str:
    return cst.Module(body=[]).code_for_node(node)


def bracketed(node: cst.BaseExpression) -> cst.BaseExpression:
    return node if node.lpar else node.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


def method_call(receiver: cst.BaseExpression, name: str, *arguments: str) -> cst.Call:
    primary = receiver if isinstance(receiver, _PRIMARY) else bracketed(receiver)
    given = [cst.Arg(cst.parse_expression(argument)) for argument in arguments]
    return cst.Call(cst.Attribute(primary, cst.Name(name)), given)


def with_keyword(node: cst.Call, name: str, value: str) -> cst.Call:
    """Sets a keyword argument. A call with one argument a line keeps that layout."""
    given, new = list(node.args), cst.parse_expression(value)
    for position, argument in enumerate(given):
        if argument.keyword and argument.keyword.value == name:
            given[position] = argument.with_changes(value=new)
            return node.with_changes(args=given)
    added = cst.Arg(new, cst.Name(name), cst.AssignEqual(_NO_SPACE, _NO_SPACE))
    if given:
        last, gap = given[-1], node.whitespace_before_args
        ending = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else None
        if isinstance(ending, cst.ParenthesizedWhitespace):
            indent = gap.last_line if isinstance(gap, cst.ParenthesizedWhitespace) else _NO_SPACE
            given[-1] = last.with_changes(
                comma=cst.Comma(whitespace_after=ending.with_changes(last_line=indent))
            )
            closing = cst.ParenthesizedWhitespace(last_line=ending.last_line)
            added = added.with_changes(comma=cst.Comma(whitespace_after=closing))
        else:
            given[-1] = last.with_changes(
                comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=_NO_SPACE
            )
            added = added.with_changes(whitespace_after_arg=last.whitespace_after_arg)
    return node.with_changes(args=[*given, added])


@contextmanager
def _parsing(document: Document, node: ast.AST) -> Iterator[None]:
    try:
        yield
    except cst.ParserSyntaxError as error:
        raise Declined(f"libcst cannot read line {document.source.span(node).line}") from error
    except ImportError as error:  # its parser is compiled, and is loaded only now
        python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
        raise Declined(
            f"it needs libcst's parser, and there is none here for {python}; edit it by hand"
        ) from error
