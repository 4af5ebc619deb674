"""What the user calls a network, an optimizer or a weight."""

from __future__ import annotations

from collections.abc import Iterable

from gradguard import limits
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.values import Value


def lineage(value: Value) -> list[Value]:
    """The value's owners, outermost first, and then itself."""
    chain = [value]
    while (owner := getattr(chain[-1], "owner", None)) is not None and len(
        chain
    ) < limits.NAME_PARTS:
        if owner in chain or _is_trainer(owner):
            break
        chain.append(owner)
    return chain[::-1]


def name_of(value: Value) -> str:
    """`disc.body[0].weight`. A trainer that holds the network is left out."""
    names = [getattr(part, "name", "") for part in lineage(value)]
    names = [name for name in names if name and not name.startswith("<")]
    return "".join(name if name[0] == "[" else f".{name}" for name in names).lstrip(".")


def count_others(parameters: Iterable[object]) -> int:
    """Besides the one that is named. Branches may each make a parameter of one name."""
    return max(len({name_of(each) for each in parameters if isinstance(each, Value)}) - 1, 0)


def network_of(value: Value) -> str:
    """The outermost module that has a name."""
    names = (getattr(part, "name", "") for part in lineage(value))
    return next((name for name in names if name and name[0] not in "<[" and name[-1] != ")"), "")


def _is_trainer(owner: Value) -> bool:
    if isinstance(owner, Instance):
        return not owner.cls.inherits("torch.nn.Module")
    return getattr(owner, "name", "") == "self"
