"""The request behind "Explain error": torch's message decoded, with the findings behind it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gradguard.explain import Explanation, decode
from gradguard.explain.matching import Place, locate, match
from gradguard.findings import Span
from gradguard.lsp.client import CONFIRM_WITH_RUN, SHOW_RULE
from gradguard.lsp.links import command_link, place_link
from gradguard.lsp.locations import Locator
from gradguard.lsp.programs import is_script
from gradguard.lsp.requests import field, with_files
from gradguard.lsp.session import EditorSession
from gradguard.lsp.workspace_check import check_files, workspace_files
from gradguard.reports.markdown import hyperlink, markdown
from gradguard.reports.places import place_name
from gradguard.rules import RULES
from gradguard.rules.wording.phrases import quote
from gradguard.source.files import SourceError, SourceFile


async def explain(session: EditorSession, params: object) -> object:
    explanation = decode(field(params, "text", str))
    if explanation is None:
        return None
    places = await _places(explanation, session) if explanation.frames else []
    files = {place.file for place in places}
    await check_files(session, sorted(files))

    locator = with_files(files, session, await session.locator())
    candidates = [
        shown
        for shown in locator.view.findings
        if files.intersection((shown.finding.span.file, *shown.roots))
    ]
    exact, possible = match(explanation, places, [shown.finding for shown in candidates])
    causes = [shown for shown in candidates if shown.finding in exact + possible]
    commands = session.client.commands

    def row(span: Span, text: str) -> str:
        link = hyperlink(place_name(span), place_link(locator, commands, span))
        return f"- {link}: {markdown(text)}"

    blocks = [
        *_section(
            "The cause in your code" if exact else "Possible causes in your code",
            [row(shown.finding.span, shown.finding.message) for shown in causes],
        ),
        *_section("Where torch raised it", [row(*each) for each in _raising_line(places, locator)]),
        *([] if exact or not explanation.rules else _run_offer(places, bool(causes), commands)),
    ]
    rules = dict.fromkeys(found.rule for found in exact) or explanation.rules
    pages = _section("Read more", [_rule_row(name, commands) for name in rules])
    text = "\n\n".join([(explanation.brief() if exact else explanation).markdown(*blocks), *pages])
    return {
        "markdown": text,
        "findings": [
            {
                "id": shown.id,
                "rule": shown.finding.rule,
                "message": shown.finding.message,
                "place": place_name(shown.finding.span),
                "location": locator.location(shown.finding.span),
            }
            for shown in causes
        ],
    }


def _section(heading: str, rows: Sequence[str]) -> list[str]:
    return [f"### {heading}", "\n".join(rows)] if rows else []


def _raising_line(places: Sequence[Place], locator: Locator) -> Iterator[tuple[Span, str]]:
    """The innermost of the user's, if the traceback shows one."""
    for place in [place for place in places if place.line and not place.forward][-1:]:
        span = Span(place.file, place.line or 1, 1, place.line or 1, 1, place.cell)
        yield span, quote(locator.line(span, span.line))


def _run_offer(places: Sequence[Place], has_causes: bool, commands: frozenset[str]) -> list[str]:
    failing = [place.file for place in places if not place.forward]
    text = "A real run shows which line is to blame."
    if failing and not has_causes:
        text = f"Reading your code shows no cause. {text}"
    if failing and not is_script(failing[0]):
        return [f"{text} To watch a notebook, start it with `%load_ext gradguard`."]
    if CONFIRM_WITH_RUN not in commands:
        return [f"{text} Start it with `gradguard run SCRIPT`."]
    argument: object = {"program": failing[0]} if failing else {"candidates": []}
    return [text, hyperlink("Start an instrumented run", command_link(CONFIRM_WITH_RUN, argument))]


def _rule_row(name: str, commands: frozenset[str]) -> str:
    title = hyperlink(name, command_link(SHOW_RULE, name)) if SHOW_RULE in commands else name
    return f"- {title}: {markdown(RULES[name].summary)}"


async def _places(explanation: Explanation, session: EditorSession) -> list[Place]:
    files = [entry for entry in await workspace_files(session) if isinstance(entry, str)]
    session.scheduler.take_unsaved()
    view = await session.scheduler.current_view()
    workspace = session.project.workspace.fork()

    def load(path: str) -> SourceFile | None:
        try:
            return workspace.load(path)
        except SourceError:
            return None

    everything = list(dict.fromkeys([*view.documents, *files]))
    return await session.scheduler.worker.run(lambda _: locate(explanation, everything, load))
