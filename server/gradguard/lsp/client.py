"""What the client has said that it can do."""

from __future__ import annotations

from typing import Any, NamedTuple

from lsprotocol import types

# Commands that a client may offer to carry out; see docs/other-editors.md.
CONFIRM_WITH_RUN = "gradguard.confirmWithRun"
SHOW_TIMELINE = "gradguard.showTimeline"
SHOW_RULE = "gradguard.showRule"
SHOW_MAP = "gradguard.showMap"
SHOW_PLACE = "gradguard.showPlace"


class ClientFeatures(NamedTuple):
    commands: frozenset[str]
    wants_status: bool
    story_in_hover: bool
    pulls: bool
    refreshes_hints: bool
    refreshes_lenses: bool
    resolves_edits: bool
    takes_versioned_edits: bool
    shows_disabled_actions: bool
    shows_progress: bool
    has_configuration: bool
    watches_files: bool


def read_client_features(params: types.InitializeParams) -> ClientFeatures:
    options = params.initialization_options
    options = options if isinstance(options, dict) else {}
    commands = options.get("commands")

    def capability(path: str) -> Any:
        value: object = params.capabilities
        for name in path.split("."):
            value = getattr(value, name, None)
        return value

    def can(path: str) -> bool:
        return bool(capability(path))

    resolves = capability("text_document.code_action.resolve_support.properties")
    return ClientFeatures(
        commands=frozenset(map(str, commands) if isinstance(commands, list) else ()),
        wants_status=commands is not None,
        story_in_hover=options.get("storyInHover") is True,
        # A client that cannot be told to pull again would miss what another file causes.
        pulls=can("text_document.diagnostic")
        and can("workspace.diagnostics.refresh_support")
        and not options.get("pushDiagnostics"),
        refreshes_hints=can("workspace.inlay_hint.refresh_support"),
        refreshes_lenses=can("workspace.code_lens.refresh_support"),
        resolves_edits="edit" in (resolves or ()),
        takes_versioned_edits=can("workspace.workspace_edit.document_changes"),
        shows_disabled_actions=can("text_document.code_action.disabled_support"),
        shows_progress=can("window.work_done_progress"),
        has_configuration=can("workspace.configuration"),
        watches_files=can("workspace.did_change_watched_files.dynamic_registration"),
    )
