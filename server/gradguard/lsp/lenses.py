"""The code lens above each backward: where its gradients go, or where the thread was lost."""

from __future__ import annotations

from collections.abc import Iterator

from lsprotocol import types

from gradguard.gaps import BackwardStatus
from gradguard.lsp.client import CONFIRM_WITH_RUN, SHOW_MAP, SHOW_PLACE
from gradguard.lsp.links import place_argument
from gradguard.lsp.locations import Locator
from gradguard.lsp.programs import program_reaching
from gradguard.lsp.session import EditorSession
from gradguard.reports.backwards import reason
from gradguard.reports.hover import lens_title


async def code_lenses(session: EditorSession, params: types.CodeLensParams) -> list[types.CodeLens]:
    if not session.project.options.code_lens:
        return []
    locator = await session.locator()
    here = locator.span(params.text_document.uri, types.Position(0, 0))
    return [
        types.CodeLens(locator.location(backward.span).range, command)
        for backward in locator.view.backwards.get(here.file, ())
        if (backward.span.file, backward.span.cell) == (here.file, here.cell)
        for command in _commands(backward, locator, session)
    ]


def _commands(
    backward: BackwardStatus, locator: Locator, session: EditorSession
) -> Iterator[types.Command]:
    """A command with no name is shown as plain text."""
    # VS Code draws `$(name)` as an icon, and the title quotes the user's code.
    told = types.Command(title=lens_title(backward).replace("$(", "$\u200b("), command="")
    if backward.gaps:
        told.tooltip = reason(backward.gaps[0])
        if SHOW_PLACE in session.client.commands:
            told.command = SHOW_PLACE
            told.arguments = [place_argument(locator, backward.gaps[0].span)]
    yield told
    if backward.status != "lost":
        if SHOW_MAP in session.client.commands:
            query = {"uri": locator.location(backward.span).uri}
            yield types.Command(title="Gradient map", command=SHOW_MAP, arguments=[query])
        return
    if backward.span.cell is not None:
        yield types.Command(title="check it with %load_ext gradguard", command="")
    elif CONFIRM_WITH_RUN in session.client.commands and (
        program := program_reaching(backward.span.file, session.project)
    ):
        title = "Check with an instrumented run"
        yield types.Command(title=title, command=CONFIRM_WITH_RUN, arguments=[program])
