"""Reads what an autograd graph has saved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch


class Slot(NamedTuple):
    """One saved tensor of one node."""

    node: Any
    attribute: str
    position: int | None  # in a saved list

    def tensor(self) -> Any:
        """What the node holds, with no check of its version."""
        return self._raw().data

    def is_stale(self) -> bool:
        """Whether backward would refuse it, or the list that it is in."""
        try:
            getattr(self.node, self.attribute.removeprefix("_raw"))
        except RuntimeError:
            return True
        return False

    def _raw(self) -> Any:
        raw = getattr(self.node, self.attribute)
        return raw if self.position is None else raw[self.position]


def slots_behind(tensors: Iterable[torch.Tensor]) -> list[Slot]:
    slots = []
    for node in _walk(tensor.grad_fn for tensor in tensors):
        for attribute in _saved_attributes(node.__class__):
            raw = getattr(node, attribute)
            positions = range(len(raw)) if isinstance(raw, tuple) else (None,)
            slots += [Slot(node, attribute, position) for position in positions]
    return [slot for slot in slots if slot.tensor() is not None]


def slots_holding(tensor: torch.Tensor, slots: list[Slot]) -> list[Slot]:
    """Those that a write makes stale. Shared memory is not enough: the counter may be another."""
    candidates = [slot for slot in slots if shares_memory(slot.tensor(), tensor)]
    if not candidates:
        return []
    with torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor):
        torch.autograd.graph.increment_version(tensor)
        return [slot for slot in candidates if slot.is_stale()]


def leaves_behind(nodes: Iterable[Any]) -> set[int]:
    """The ids of the tensors whose gradients come through these nodes."""
    return {id(node.variable) for node in _walk(nodes) if hasattr(node, "variable")}


def shares_memory(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(first.untyped_storage()._cdata == second.untyped_storage()._cdata)


def _walk(nodes: Iterable[Any]) -> Iterator[Any]:
    seen = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(following for following, _ in node.next_functions)
            yield node


@cache
def _saved_attributes(node_type: type) -> tuple[str, ...]:
    return tuple(name for name in dir(node_type) if name.startswith("_raw_saved_"))
