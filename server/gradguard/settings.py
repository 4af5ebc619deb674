"""`[tool.gradguard]` of pyproject.toml, and what the command line or the editor lays over it."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from gradguard.patterns import Patterns
from gradguard.reports.places import display_path
from gradguard.rules import RULES

_KEYS = ("select", "ignore", "exclude", "per-file-ignores")
_DEFAULT_RULES = frozenset(name for name, rule in RULES.items() if rule.on_by_default)
_MAX_BYTES = 10_000_000


class SettingsError(Exception):
    """`str()` names the place and the mistake."""


class Settings(NamedTuple):
    """One `[tool.gradguard]` table."""

    select: frozenset[str] = _DEFAULT_RULES
    ignore: frozenset[str] = frozenset()
    exclude: Patterns | None = None
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...] = ()


class Configuration:
    """Gives each file the nearest table above it. Any method may raise `SettingsError`.

    Each pyproject.toml is read once; make a new configuration when one changes.
    """

    def __init__(self, select: Iterable[str] | None = None, ignore: Iterable[str] = ()) -> None:
        self._select = None if select is None else rule_names(select, "select")
        self._ignore = rule_names(ignore, "ignore")
        self._by_folder: dict[str, Settings] = {}

    def shows(self, rule: str, path: str, despite: Iterable[str] = ()) -> bool:
        """Whether a finding is wanted."""
        return self.is_enabled(rule, path) and self.includes(path, despite)

    def includes(self, path: str, despite: Iterable[str] = ()) -> bool:
        """The excluded paths in `despite` count all the same."""
        return not self.is_excluded(path) or any(
            path == top or path.startswith(os.path.join(top, "")) for top in despite
        )

    def excluded_among(self, named: Iterable[str]) -> list[str]:
        paths = map(os.path.abspath, named)
        return [path for path in paths if self.is_excluded(path, is_folder=os.path.isdir(path))]

    def is_enabled(self, rule: str, path: str) -> bool:
        settings = self.settings_in(os.path.dirname(path))
        selected = settings.select - settings.ignore if self._select is None else self._select
        return rule in selected - self._ignore and not any(
            rule in rules and files.cover(path) for files, rules in settings.per_file_ignores
        )

    def is_excluded(self, path: str, *, is_folder: bool = False) -> bool:
        exclude = self.settings_in(os.path.dirname(path)).exclude
        return bool(exclude and exclude.cover(path, is_folder=is_folder))

    def settings_in(self, folder: str) -> Settings:
        visited = []
        while folder not in self._by_folder:
            visited.append(folder)
            parent = os.path.dirname(folder)
            settings = self.read(os.path.join(folder, "pyproject.toml"))
            if settings is not None or parent == folder:
                self._by_folder[folder] = settings or Settings()
            else:
                folder = parent
        self._by_folder.update(dict.fromkeys(visited, self._by_folder[folder]))
        return self._by_folder[folder]

    def read(self, path: str) -> Settings | None:
        """The table in this pyproject.toml, if there is one."""
        return _read(path)


def rule_names(names: Iterable[str], where: str) -> frozenset[str]:
    """Checks the names, and spells out "all"."""
    chosen: set[str] = set()
    for name in names:
        if name.lower() == "all":
            chosen.update(RULES)
        elif name in RULES:
            chosen.add(name)
        else:
            raise SettingsError(f"{where}: {unknown('rule', name, RULES)}")
    return frozenset(chosen)


def unknown(kind: str, name: str, known: Collection[str]) -> str:
    from difflib import get_close_matches

    if close := get_close_matches(name.lower().replace("_", "-"), known, n=1):
        return f"unknown {kind} `{name}`; did you mean `{close[0]}`?"
    return f"unknown {kind} `{name}`; the {kind}s are {', '.join(known)}"


def _read(path: str) -> Settings | None:
    if not os.path.isfile(path):
        return None
    where = display_path(path)
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{where}: cannot be read: {error.strerror or error}") from None
    if len(data) > _MAX_BYTES:
        raise SettingsError(f"{where}: too large: the limit is {_MAX_BYTES:,} bytes")
    # Other tools' settings are not ours to parse or to find fault with. The nulls are UTF-16's.
    if b"gradguard" not in data.replace(b"\0", b"").lower():
        return None
    tools = _parse_toml(data, where).get("tool")
    if not isinstance(tools, dict):
        return None
    if "gradguard" in tools:
        return _settings(tools["gradguard"], os.path.dirname(path), f"{where}: tool.gradguard")
    for name in tools:
        if name.lower() == "gradguard":
            raise SettingsError(f"{where}: write [tool.gradguard], not [tool.{name}]")
    return None


def _parse_toml(data: bytes, where: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError:  # a run from the editor has only what the user's Python has
            raise SettingsError(f"{where}: on Python 3.10, install tomli to read it") from None

    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeError:
        raise SettingsError(f"{where}: not valid TOML: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{where}: not valid TOML: {error}") from None


def _settings(value: object, folder: str, where: str) -> Settings:
    table = _table(value, where)
    for key in table:
        if key not in _KEYS:
            raise SettingsError(f"{where}: {unknown('key', key, _KEYS)}")
    per_file = f"{where}.per-file-ignores"
    return Settings(
        select=_rules(table.get("select", list(_DEFAULT_RULES)), f"{where}.select"),
        ignore=_rules(table.get("ignore", []), f"{where}.ignore"),
        exclude=_patterns(table.get("exclude", []), folder, f"{where}.exclude"),
        per_file_ignores=tuple(
            (files, _rules(rules, f'{per_file}."{pattern}"'))
            for pattern, rules in _table(table.get("per-file-ignores", {}), per_file).items()
            if (files := _patterns([pattern], folder, per_file))
        ),
    )


def _table(value: object, where: str) -> dict[str, object]:
    if not isinstance(value, dict):
        raise SettingsError(f"{where}: expected a table, not {value!r}")
    return value


def _strings(value: object, where: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise SettingsError(f"{where}: expected a list of strings, not {value!r}")
    return value


def _rules(value: object, where: str) -> frozenset[str]:
    return rule_names(_strings(value, where), where)


def _patterns(value: object, folder: str, where: str) -> Patterns | None:
    # As people write paths: `./old`, or `old\runs` on Windows.
    lines = [line.replace("\\", "/") for line in _strings(value, where)]
    lines = [line[1:] if line.startswith("./") else line for line in lines]
    try:
        return Patterns(folder, lines) if lines else None
    except ValueError as error:
        raise SettingsError(f"{where}: {error}") from None
