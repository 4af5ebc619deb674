"""The editor's settings, laid over those of pyproject.toml."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from lsprotocol import types

from gradguard.settings import Configuration, Settings, SettingsError, rule_names

SEVERITIES = {severity.name.lower(): severity for severity in types.DiagnosticSeverity}


class EditorOptions(NamedTuple):
    select: frozenset[str] = frozenset()  # empty: as pyproject.toml says
    ignore: frozenset[str] = frozenset()
    severity: Mapping[str, str] = {}
    check_on: str = "type"
    hover: str = "all"
    inlay_hints: bool = False
    code_lens: bool = True
    settings_errors: tuple[str, ...] = ()


class LenientConfiguration(Configuration):
    """Notes a mistake in a pyproject.toml, where `check` would stop, and goes on.

    The file's last good settings hold meanwhile. `last_good` outlives this object for that.
    """

    def __init__(self, options: EditorOptions, last_good: dict[str, Settings | None]) -> None:
        super().__init__(options.select or None, options.ignore)
        self.mistakes: dict[str, str] = {}  # by path
        self._last_good = last_good

    def read(self, path: str) -> Settings | None:
        try:
            self._last_good[path] = super().read(path)
        except SettingsError as error:
            self.mistakes[path] = str(error)
        return self._last_good.get(path)


def read_options(section: object) -> EditorOptions:
    """A wrong value is noted and left out. Unknown keys are the client's own."""
    values = section if isinstance(section, dict) else {}
    settings_errors = []

    def wrong(key: str, expected: str, value: object) -> None:
        settings_errors.append(f"the setting gradguard.{key}: expected {expected}, not {value!r}")

    def rules(key: str, names: object) -> frozenset[str]:
        if not isinstance(names, list):
            wrong(key, "a list of rules", names)
            return frozenset()
        known: set[str] = set()
        for name in names:
            try:
                known |= rule_names([str(name)], f"the setting gradguard.{key}")
            except SettingsError as error:
                settings_errors.append(str(error))
        return frozenset(known)

    def is_among(key: str, value: object, allowed: Collection[object]) -> bool:
        if value not in list(allowed):
            wrong(key, " or ".join(f"`{str(choice).lower()}`" for choice in allowed), value)
        return value in list(allowed)

    def choice(key: str, *allowed: object) -> object:
        value = values.get(key)
        return value if value is not None and is_among(key, value, allowed) else allowed[0]

    levels = values.get("severity") or {}
    if not isinstance(levels, dict):
        wrong("severity", "a table of rules", levels)
        levels = {}
    return EditorOptions(
        select=rules("select", values.get("select") or []),
        ignore=rules("ignore", values.get("ignore") or []),
        severity={
            rule: level
            for name, level in levels.items()
            if is_among("severity", level, SEVERITIES)
            for rule in rules("severity", [name])
        },
        check_on=str(choice("checkOn", "type", "save")),
        hover=str(choice("hover", "all", "findings", "off")),
        inlay_hints=bool(choice("inlayHints", False, True)),
        code_lens=bool(choice("codeLens", True, False)),
        settings_errors=tuple(settings_errors),
    )
