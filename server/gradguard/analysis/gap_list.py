"""Turns the machine's meetings with gaps into the list that an `Analysis` returns."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator

from gradguard.analysis.root_summary import RootSummary
from gradguard.findings import Span
from gradguard.gaps import Gap, Reason
from gradguard.interpreter.position import GapEvent
from gradguard.rules.wording.snippets import shorten
from gradguard.source.files import SourceFile

_ABOUT_CALLS = (Reason.UNKNOWN_CALL, Reason.UNKNOWN_GRADIENTS)


class GapList:
    """Holds each gap once, however often it was met."""

    def __init__(self, source: SourceFile) -> None:
        self._source = source
        self._met: dict[tuple[ast.AST, Reason, str], GapEvent] = {}

    def add(self, events: Iterable[GapEvent]) -> None:
        for event in events:
            self._met[event.site.node, event.reason, event.subject] = event

    def gaps(self, roots: Iterable[RootSummary]) -> tuple[Gap, ...]:
        met = map(gap_of, self._met.values())
        entered = {function for root in roots for function in root.functions}
        return (*met, *self._never_entered(self._source.tree, entered))

    def _never_entered(self, parent: ast.AST, entered: Collection[Span]) -> Iterator[Gap]:
        """The outermost such functions."""
        for node in ast.iter_child_nodes(parent):
            if (
                isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
                and (span := self._source.span(node)) not in entered
            ):
                yield Gap(span, Reason.REJECTED_FUNCTION, node.name)
            elif not isinstance(node, ast.expr):
                yield from self._never_entered(node, entered)


def gap_of(event: GapEvent) -> Gap:
    """An unknown call with no dotted name is known by its text, such as `writer.add_scalar`."""
    source, node, subject = event.site.source, event.site.node, event.subject
    if not subject and event.reason in _ABOUT_CALLS and isinstance(node, ast.Call):
        subject = shorten(source.code(node.func))
    return Gap(source.span(node), event.reason, subject)
