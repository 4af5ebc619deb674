"""Hydra's `instantiate`, for settings that are written out or come from Hydra's files."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from gradguard.gaps import Reason
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame
from gradguard.interpreter.functions import Partial
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NO, Arguments, Builtin, Const, Value, constant
from gradguard.library import name_guesses
from gradguard.library.contracts import Entry, clauses
from gradguard.library.state import torch_state
from gradguard.source import hydra_config
from gradguard.source.files import SourceError

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_MAKE_SETTINGS = ("omegaconf.OmegaConf.create", "omegaconf.DictConfig")


def model_of(entry: Entry, contract: clauses.Instantiates) -> Value:
    def instantiate(m: Machine, args: Arguments) -> Value:
        node = m.node

        def one(given: Value) -> Value:
            m.node, settings = node, _written_out(m, given)
            if (built := _build(m, contract.key, settings, args.rest())) is not None:
                return built
            return m.unknown_from(entry.qualified).call(m, args)

        return for_each_option(m, args.first(m, "config"), one)

    return Builtin(instantiate, entry.qualified)


def _build(m: Machine, key: str, settings: Value, args: Arguments) -> Value | None:
    """None if the settings name no target."""
    if not isinstance(settings, Dictionary):
        return None
    entries = {str(name): value for name, value in settings.slots.items()} | args.keywords
    if not isinstance(name := constant(entries.get(key)), str):
        return None
    node, is_recursive = m.node, constant(entries.get("_recursive_"), True)
    keywords = {}
    for option, value in entries.items():
        if not (option.startswith("_") and option.endswith("_")):
            inner = _build(m, key, value, Arguments()) if is_recursive else None
            keywords[option] = inner or value
    target, m.node = _imported(m, name), node
    given = Arguments(args.positional, keywords, args.open or "_args_" in entries)
    if constant(entries.get("_partial_", NO)) is True:
        return Partial(target, given)
    return target.call(m, given)


def _imported(m: Machine, dotted: str) -> Value:
    module, _, name = dotted.rpartition(".")
    if module == "__main__":
        return m.main.attr(m, name)
    if not module:
        return m.unknown(name)
    found = m.importer.local(module, m.main.source.path)
    if found is None and m.importer.local(module.partition(".")[0], m.main.source.path):
        found = _imported(m, module)  # a class, whose method is the target
    return found.attr(m, name) if found else m.external(dotted)


def _written_out(m: Machine, settings: Value) -> Value:
    """A dictionary, if the program or its files show what the settings hold."""
    keys: list[str] = []
    top = settings
    while isinstance(top, Unknown) and isinstance(top.owner, Unknown) and not top.made_by:
        keys.insert(0, top.name)
        top = top.owner
    if not isinstance(top, Unknown):
        return settings
    if top.made_by and top.made_by[0].qualified in _MAKE_SETTINGS:
        found = top.made_by[1].first(m)
        for key in keys:
            found = found.item(m, Const(key))
        return found
    data: Any = _of_main(m) if top.is_setting else _composed_by_hand(m, top)
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return _as_value(m, data, settings)


def _as_value(m: Machine, data: Any, setting: Value) -> Value:
    """Plain values stay settings, as the command line may give others."""
    if not (isinstance(data, dict) and "_target_" in data):
        return setting
    entries = Dictionary(m)
    for key, value in data.items():
        is_fixed = value is None or str(key).startswith("_") or name_guesses.is_deliberate(str(key))
        is_written = is_fixed and isinstance(value, str | bool | None) and "${" not in str(value)
        option = setting.attr(m, str(key))
        entries.slots[key] = Const(value) if is_written else _as_value(m, value, option)
    return entries


def _of_main(m: Machine) -> hydra_config.Settings | None:
    """Those of the `@hydra.main` function that is running."""
    frame: Frame | None = m.frame
    while frame:
        decorator = frame.function and frame.function.unread_decorator
        if decorator and decorator.made_by and decorator.made_by[0].qualified == "hydra.main":
            args = decorator.made_by[1]
            path, name = constant(args.get(0, "config_path")), constant(args.get(1, "config_name"))
            return _compose(m, frame.module.source.path, path, name)
        frame = frame.caller
    return None


def _composed_by_hand(m: Machine, settings: Unknown) -> hydra_config.Settings | None:
    """By `hydra.compose` with no overrides, in the folder that `hydra.initialize` has named."""
    maker, args = settings.made_by or (settings, Arguments())
    if maker.qualified != "hydra.compose" or args.get(1, "overrides"):
        return None
    for exposure in reversed(torch_state(m).exposures):
        made_by = getattr(exposure.code, "made_by", None)
        if made_by and made_by[0].qualified == "hydra.initialize":
            path, name = made_by[1].get(0, "config_path"), args.get(0, "config_name")
            return _compose(m, exposure.site.source.path, constant(path), constant(name))
    return None


def _compose(m: Machine, script: str, path: object, name: object) -> hydra_config.Settings | None:
    if not isinstance(name, str):
        return None
    folder = os.path.join(os.path.dirname(script), str(path or ""))
    composed = torch_state(m).settings_files
    if (folder, name) not in composed:
        try:
            composed[folder, name] = hydra_config.compose(folder, name)
        except SourceError as error:
            m.give_up(Reason.UNREADABLE_SETTINGS, f"{os.path.basename(error.path)}: {error.reason}")
            composed[folder, name] = {}
    return composed[folder, name]
