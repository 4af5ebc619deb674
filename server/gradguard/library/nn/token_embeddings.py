"""The output of a frozen token embedding, which Hugging Face's checkpointing turns into a leaf.

The hook is mostly installed by a training script that the model's file never names. So each lookup
may give a leaf, and only if one is then written does the project get searched for that set-up.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.graph import Leaf
from gradguard.gaps import Reason
from gradguard.guards import OPAQUE
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import underlying
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Value
from gradguard.library import name_guesses
from gradguard.library.naming import lineage
from gradguard.library.state import torch_state
from gradguard.library.tensor.operands import operand_tensors
from gradguard.source.files import SourceError

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

GETTER = "get_input_embeddings"


def after_lookup(m: Machine, layer: Instance | Unknown, result: Value) -> None:
    if not _is_token_embedding(layer):
        return
    state = torch_state(m)
    state.embeds_as_leaf = is_leaf = state.embeds_as_leaf or m.logic.variable(OPAQUE)
    if "weight" in layer.attrs and not state.tape.synthetic_call:  # a script shows what it trains
        trains = state.tape.requires(operand_tensors(m, layer.attrs["weight"]))
        is_leaf = m.logic.without(is_leaf, trains)
    for tensor, _ in operand_tensors(m, result, is_sure=True) if is_leaf else ():
        history, leaf = tensor.history, Leaf(None)
        leaf.site = m.site()
        history.edges = [*history.edges, (leaf, is_leaf)]
        history.requires = m.logic.either(history.requires, is_leaf)


def settle(m: Machine) -> None:
    """When a root has ended: assumes the leaf, if one was written and the project makes one."""
    state = torch_state(m)
    is_leaf = state.embeds_as_leaf
    refusals = state.tape.refusals if is_leaf else ()
    write = next((r.write for r in refusals if not m.logic.without(r.when, is_leaf)), None)
    if write is None:
        return
    hook, is_frozen = "", False
    for path, text in _project_texts(m, write.site):
        if not hook and (call := name_guesses.hooks_embedding(text)):
            hook = f"`{call}` in {os.path.basename(path)}"
        is_frozen = is_frozen or name_guesses.freezes_weights(text)
        if hook and is_frozen:
            m.logic.assume(is_leaf, f"the embedding is frozen, so {hook} makes its output a leaf")
            return


def _is_token_embedding(layer: Instance | Unknown) -> bool:
    if isinstance(layer, Unknown):
        is_fetched = layer.made_by is not None and layer.made_by[0].name == GETTER
        return is_fetched or name_guesses.is_token_embedding(layer.name)
    name = layer.name
    for owner in lineage(layer)[:-1]:
        if isinstance(owner, Instance) and owner.cls.open:  # the hook comes from its base
            getter = underlying(owner.cls.lookup(GETTER) or NONE)
            if f".{name}" in getter.text if getter else name_guesses.is_token_embedding(name):
                return True
    return False


def _project_texts(m: Machine, site: Site) -> Iterator[tuple[str, str]]:
    workspace, main = m.importer.workspace, m.main.source
    yield main.path, main.text
    others = islice(listed := workspace.project_files(main.path), limits.SEARCHED_FILES)
    for path in (path for path in others if path.endswith(".py")):
        try:
            yield path, str(workspace.content(path))
        except SourceError:
            continue  # reported when that file is checked itself
    if next(listed, None):
        with m.at(site):
            m.give_up(Reason.LARGE_PROJECT)
