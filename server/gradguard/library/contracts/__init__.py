"""What the classes and functions of installed packages do, as data. Their source is never read.

    clauses     what a contract can say
    packages/   one file for each package, imported when a program first names that package

`contract_models/` and `unknown_code/pretrained.py` carry the contracts out.
"""

from __future__ import annotations

import os
import re
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gradguard.library.contracts.clauses import Contract

# These give an instance of their class, as its constructor does.
_CONSTRUCTORS = re.compile(r"\.(from_pretrained|_?from_config)$")


class Entry(NamedTuple):
    """A contract, for one of the names that it covers."""

    contract: Contract
    qualified: str
    release: str  # that it was checked against, such as "einops 0.8"

    @property
    def name(self) -> str:
        return self.qualified.rpartition(".")[2]

    @property
    def claim(self) -> str:
        """Finishes "assuming that ..."."""
        return f"`{self.name}` works as in {self.release}"


def find(qualified: str) -> Entry | None:
    """By the last name alone: packages export one class from many modules."""
    package = qualified.partition(".")[0]
    return _find(package, qualified) if f"{package}.py" in _files() else None


@cache
def _files() -> frozenset[str]:
    return frozenset(os.listdir(os.path.join(os.path.dirname(__file__), "packages")))


@cache
def _find(package: str, qualified: str) -> Entry | None:
    module = import_module(f"{__name__}.packages.{package}")
    qualified = _CONSTRUCTORS.sub("", qualified)
    for pattern, contract in module.CONTRACTS.items():
        if re.fullmatch(pattern, qualified.rpartition(".")[2]):
            return Entry(contract, qualified, module.RELEASE)
    return None
