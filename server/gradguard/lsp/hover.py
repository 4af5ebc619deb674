"""Hovers and inlay hints, read from the view."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lsprotocol import types

from gradguard.findings import Span
from gradguard.hazards import Note
from gradguard.lsp.client import SHOW_RULE, SHOW_TIMELINE
from gradguard.lsp.links import command_link, place_link
from gradguard.lsp.locations import Locator
from gradguard.lsp.session import EditorSession
from gradguard.lsp.view import ShownFinding, overlap
from gradguard.reports.hover import Link, finding_markdown, gaps_markdown, line_hint, note_markdown
from gradguard.reports.markdown import hyperlink
from gradguard.rules import RULES


async def hover(session: EditorSession, params: types.HoverParams) -> types.Hover | None:
    wanted = session.project.options.hover
    if wanted == "off":
        return None
    locator = await session.locator_for(params.text_document.uri)
    point = locator.span(params.text_document.uri, params.position)
    link = partial(place_link, locator, session.client.commands)
    if findings := locator.view.within(point):
        texts = [_finding_text(shown, locator, link, session) for shown in findings]
        return _hover(texts, findings[0].finding.span, locator)
    if wanted == "findings":
        return None
    notes = [note for note in locator.view.notes.get(point.file, ()) if overlap(note.span, point)]
    described = [(note.span, text) for note in notes if (text := note_markdown(note, link))]
    described += [
        (backward.span, gaps_markdown(backward, link))
        for backward in locator.view.backwards.get(point.file, ())
        if backward.gaps and overlap(backward.span, point)
    ]
    if not described:
        return None
    innermost = min((span for span, _ in described), key=_depth)
    return _hover([text for span, text in described if span == innermost], innermost, locator)


async def inlay_hints(
    session: EditorSession, params: types.InlayHintParams
) -> list[types.InlayHint]:
    if not session.project.options.inlay_hints:
        return []
    locator = await session.locator()
    visible = locator.span(params.text_document.uri, params.range)
    link = partial(place_link, locator, session.client.commands)
    by_line: dict[int, list[Note]] = {}
    for note in sorted(locator.view.notes.get(visible.file, ()), key=lambda n: n.span[3:5]):
        if note.saved and overlap(note.span, visible):
            by_line.setdefault(note.span.end_line, []).append(note)

    def end_of(line: int) -> types.Position:
        column = len(locator.line(visible, line)) + 1
        return locator.location(visible._replace(line=line, column=column)).range.start

    return [
        types.InlayHint(
            position=end_of(line),
            label=label,
            tooltip=_markup("\n\n".join(note_markdown(note, link) for note in notes)),
            padding_left=True,
        )
        for line, notes in by_line.items()
        if (label := line_hint(notes))
    ]


def _finding_text(shown: ShownFinding, locator: Locator, link: Link, session: EditorSession) -> str:
    finding = shown.finding._replace(story=shown.most_detailed.story)
    commands = session.client.commands
    # VS Code, whose client brings the commands, shows the message in the same box already.
    more = list(_command_links(shown, locator, commands))
    return finding_markdown(finding, link, message=not commands, more=more)


def _command_links(
    shown: ShownFinding, locator: Locator, commands: frozenset[str]
) -> Iterator[str]:
    if SHOW_TIMELINE in commands and shown.most_detailed.story:
        argument = {"id": shown.id, "uri": locator.location(shown.finding.span).uri}
        yield hyperlink("Show timeline", command_link(SHOW_TIMELINE, argument))
    if SHOW_RULE in commands and shown.finding.rule in RULES:
        yield hyperlink("About this rule", command_link(SHOW_RULE, shown.finding.rule))


def _depth(span: Span) -> tuple[int, ...]:
    return -span.line, -span.column, span.end_line, span.end_column


def _hover(texts: list[str], span: Span, locator: Locator) -> types.Hover:
    return types.Hover(_markup("\n\n---\n\n".join(texts)), locator.location(span).range)


def _markup(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)
