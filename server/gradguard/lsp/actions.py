"""Code actions. They are listed from a finding's plans, and built only when one is chosen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lsprotocol import types

from gradguard.findings import Span
from gradguard.lsp.client import CONFIRM_WITH_RUN, SHOW_TIMELINE
from gradguard.lsp.diagnostics import diagnostic_of
from gradguard.lsp.edits import FixRefused, edit_for
from gradguard.lsp.locations import Locator
from gradguard.lsp.programs import program_for
from gradguard.lsp.requests import field
from gradguard.lsp.session import EditorSession
from gradguard.lsp.status import show_message
from gradguard.lsp.view import ShownFinding

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.gradguard"


async def code_actions(
    session: EditorSession, params: types.CodeActionParams
) -> list[types.CodeAction]:
    locator, only = await session.locator_for(params.text_document.uri), params.context.only
    selection = locator.span(params.text_document.uri, params.range)
    actions: list[types.CodeAction] = []
    if _is_asked_for(QUICK_FIX, only):
        # A cursor anywhere on the line will do, as editors without a mouse expect.
        lines = selection._replace(column=1, end_column=2**31)
        for shown in locator.view.within(selection) or locator.view.within(lines):
            actions += _quick_fixes(shown, locator, session)
    if _is_asked_for(FIX_ALL, only) and _offers_fix_all(selection, bool(only), locator):
        data = {"action": "all", "path": selection.file}
        actions.append(types.CodeAction("Apply all safe gradguard fixes", FIX_ALL, data=data))
    if session.client.resolves_edits:
        return actions
    return [built for action in actions if (built := await _built_at_once(action, session))]


async def resolve(session: EditorSession, action: types.CodeAction) -> types.CodeAction:
    if isinstance(action.data, dict) and action.edit is None:
        try:
            action.edit = await edit_for(action.data, session)
        except FixRefused as reason:
            if action.kind != FIX_ALL:  # that one runs on every save
                text = f"this fix was not applied: {reason}"
                show_message(session.server, text, types.MessageType.Warning)
            action.disabled = types.CodeActionDisabled(str(reason))
    return action


async def fix_all(session: EditorSession, params: object) -> object:
    """The code action as a request, which can say why nothing changes. `uri` may be any cell's."""
    uri = field(params, "uri", str)
    path = (await session.locator()).span(uri, types.Position(0, 0)).file
    try:
        return {"edit": await edit_for({"action": "all", "path": path}, session)}
    except FixRefused as reason:
        return {"refusal": str(reason)}


def _quick_fixes(
    shown: ShownFinding, locator: Locator, session: EditorSession
) -> Iterator[types.CodeAction]:
    diagnostics = [diagnostic_of(shown, locator, session.project.options, session.client)]

    def action(title: str, /, **data: object) -> types.CodeAction:
        return types.CodeAction(title, QUICK_FIX, diagnostics, data={"id": shown.id, **data})

    def command(title: str, name: str, **more: object) -> types.CodeAction:
        argument = {"id": shown.id, "uri": locator.location(shown.finding.span).uri, **more}
        run = types.Command(title=title, command=name, arguments=[argument])
        return types.CodeAction(title, QUICK_FIX, diagnostics, command=run)

    for index, plan in enumerate(shown.finding.fixes):
        fix = action(plan.title, action="fix", kind=plan.kind, title=plan.title)
        fix.is_preferred = index == 0 and plan.safe  # "Auto Fix" applies it without asking
        yield fix
    commands = session.client.commands
    is_confirmable = CONFIRM_WITH_RUN in commands and not shown.run
    if is_confirmable and (program := program_for(shown, session.project)):
        yield command("Confirm with an instrumented run", CONFIRM_WITH_RUN, **program)
    if SHOW_TIMELINE in commands and shown.most_detailed.story:
        yield command("Show timeline", SHOW_TIMELINE)
    yield action("Ignore this finding on this line", action="ignore")


async def _built_at_once(
    action: types.CodeAction, session: EditorSession
) -> types.CodeAction | None:
    if action.data is not None:
        try:
            action.edit = await edit_for(action.data, session)
        except FixRefused as reason:
            action.disabled, action.is_preferred = types.CodeActionDisabled(str(reason)), None
            return action if session.client.shows_disabled_actions else None
    return action


def _offers_fix_all(selection: Span, is_wanted: bool, locator: Locator) -> bool:
    """A notebook that is saved asks each cell at once, and the edit is for all, so one answers."""
    here = (s.finding for s in locator.view.findings if s.finding.span.file == selection.file)
    cells = [found.span.cell or 0 for found in here if any(plan.safe for plan in found.fixes)]
    if selection.cell is None:
        return is_wanted or bool(cells)
    return selection.cell == min(cells, default=None)


def _is_asked_for(kind: str, only: Sequence[types.CodeActionKind | str] | None) -> bool:
    names = [getattr(wanted, "value", wanted) for wanted in only or [""]]
    return any(not name or f"{kind}.".startswith(f"{name}.") for name in names)
