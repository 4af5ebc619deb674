"""Reads the settings that Hydra gives a program when the command line overrides none."""

from __future__ import annotations

import os
import warnings
from typing import Any

from gradguard.source.files import SourceError
from gradguard.source.limits import MAX_SETTINGS_BYTES, MAX_SETTINGS_DEPTH
from gradguard.source.text import read_bytes

Settings = dict[str, Any]


def compose(folder: str, name: str) -> Settings:
    """The primary file with all that its `defaults` name. Raises `SourceError`."""
    return _with_defaults(folder, "", name, MAX_SETTINGS_DEPTH)


def _with_defaults(top: str, group: str, name: str, depth: int) -> Settings:
    path = os.path.join(top, group, name.removesuffix(".yaml") + ".yaml")
    own = _load(path)
    if not depth:
        raise SourceError(path, "its defaults are nested too deeply")
    defaults = own.pop("defaults", None)
    entries = [*defaults] if isinstance(defaults, list) else []
    result: Settings = {}
    for entry in entries if "_self_" in entries else [*entries, "_self_"]:
        if entry == "_self_":
            _merge(result, own)
            continue
        inner, option = (
            next(iter(entry.items()), ("", None))
            if isinstance(entry, dict)
            else str(entry).rpartition("/")[::2]
        )
        inner, has_place, place = str(inner).removeprefix("optional ").partition("@")
        # Hydra's own groups, overrides and interpolated choices name no file that we can find.
        is_file = isinstance(option, str) and "${" not in option
        if is_file and not inner.startswith(("hydra/", "override ")):
            folder = inner[1:] if inner.startswith("/") else os.path.join(group, inner)
            found = _with_defaults(top, folder, str(option), depth - 1)
            keys = place.split(".") if has_place else inner.split("/")
            for key in reversed([key for key in keys if key not in ("", "_here_", "_global_")]):
                found = {key: found}
            _merge(result, found)
    return result


def _load(path: str) -> Settings:
    """A missing file may be one that the program registers in code."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MantissaNoDotYAML1_1Warning, YAMLError

    if not os.path.exists(path):
        return {}
    reader = YAML(typ="safe", pure=True)
    reader.version = (1, 1)  # as in OmegaConf, `no` is false
    warnings.simplefilter("ignore", MantissaNoDotYAML1_1Warning)  # and `1e-4` is a number
    try:
        loaded = reader.load(read_bytes(path, MAX_SETTINGS_BYTES))
    except (YAMLError, ValueError, RecursionError):
        raise SourceError(path, "not valid YAML") from None
    return loaded if isinstance(loaded, dict) else {}


def _merge(into: Settings, other: Settings) -> None:
    for key, value in other.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        else:
            into[key] = value
