"""Carries out the contracts of installed packages: each kind in `contracts/clauses.py` has a file.

    calls           functions and objects that run a backward, step, write, or pass a graph on
    blocks          modules that stand for a few layers of torch
    networks        adapters, and the records that models return
    losses          modules that return several losses
    rearranging     einops
    messages        PyG's message passing
    instantiating   Hydra's `instantiate`

A large model stays an unknown network, which `unknown_code/pretrained.py` knows more about.
"""

from __future__ import annotations

from importlib import import_module

from gradguard.interpreter.values import Value
from gradguard.library import contracts

# By the name of the clause. A file is imported on first use, as most programs need none.
_FILES = {
    "Call": "calls",
    "Block": "blocks",
    "BuildsLayer": "blocks",
    "Adapter": "networks",
    "Record": "networks",
    "Losses": "losses",
    "Rearranges": "rearranging",
    "PassesMessages": "messages",
    "Instantiates": "instantiating",
}


def model_of(qualified: str) -> Value | None:
    entry = contracts.find(qualified)
    if entry is None or not (file := _FILES.get(type(entry.contract).__name__)):
        return None
    model: Value = import_module(f"{__name__}.{file}").model_of(entry, entry.contract)
    return model
