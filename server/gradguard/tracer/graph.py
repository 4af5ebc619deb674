"""Reads an autograd graph: its nodes, and what they saved."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from gradguard.tracer import hook_periods
from gradguard.tracer.deep_graphs import SAFE_DEPTH, protect_if_deep
from gradguard.tracer.hook_periods import CAN_PEEK
from gradguard.tracer.tensors import unwrapped

Node = Any

FREED = "Trying to backward through the graph a second time"
_PREFIX = "_raw_saved_"
_OPERATIONS = {"addmm": "linear", "mm": "matmul", "bmm": "matmul", "convolution": "conv"}


class Slot(NamedTuple):
    """A place where a node keeps one tensor."""

    node: Node
    name: str  # "self", "result", "weight"; "tensors" in a custom Function
    raw: Any
    item: int | None  # in a slot that holds a list

    @property
    def is_packed(self) -> bool:
        """Checkpointing, or a hook of the user's, holds it; torch then checks no version."""
        return self.raw.unpack_hook is not None if CAN_PEEK else hook_periods.may_hold(self.node)

    def tensor(self) -> Tensor | None:
        """The saved tensor as it is now, overwritten or not."""
        if self.is_packed:
            return None
        found = self.raw.data if CAN_PEEK else self._tensor_on_older_torch()
        return unwrapped(found) if isinstance(found, Tensor) else None

    def may_hold(self, packed: object) -> bool:
        """Whether `packed`, the result of a pack hook, is kept here. Older torch cannot tell."""
        return self.raw.data is packed if CAN_PEEK else True

    def intact_tensor(self) -> Tensor | None:
        """As `tensor`, for a backward that is yet to run: it leaves the slot as it is."""
        return self.tensor() if CAN_PEEK or not (self.is_packed or self.error()) else None

    def error(self) -> str:
        """What torch would raise on using it; empty if nothing."""
        try:
            self._unpack()
        except RuntimeError as error:
            return str(error)
        return ""

    def _unpack(self) -> Any:
        custom = self.name == "tensors" and hasattr(type(self.node), "saved_tensors")
        value = getattr(self.node, "saved_tensors" if custom else f"_saved_{self.name}")
        return value if self.item is None else value[self.item]

    def _tensor_on_older_torch(self) -> Any:
        try:
            return self._unpack()
        except RuntimeError as error:
            message = str(error)
        if FREED in message:
            return None
        # Only a pack hook gets to see it. The node is spoilt already, and goes on saying so.
        seen: list[Tensor] = []

        def refuse(_: object) -> Tensor:
            raise RuntimeError(message)

        with contextlib.suppress(RuntimeError):  # an earlier failure has used up the one hook
            self.raw.register_hooks(seen.append, refuse)
        return seen.pop() if seen else None


def roots_of(outputs: Iterable[Any]) -> list[Node]:
    nodes = (each.grad_fn if isinstance(each, Tensor) else each.node for each in outputs)
    return [node for node in nodes if node is not None]


def walk(roots: Iterable[Node], up_to: Node | None = None) -> list[Node]:
    found = list(dict.fromkeys(roots))
    seen = {*found, up_to}
    for node in found:
        for child, _ in node.next_functions:
            if child is not None and child not in seen:
                seen.add(child)
                found.append(child)
    if len(found) > SAFE_DEPTH:
        for node in found:
            protect_if_deep(node, len(found))
    return found


def is_accumulator(node: Node) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def leaves_of(nodes: list[Node]) -> list[Tensor]:
    return [node.variable for node in nodes if is_accumulator(node)]


def children(node: Node) -> list[Node]:
    return [child for child, _ in node.next_functions if child is not None]


def leading_to(targets: Iterable[Node], nodes: list[Node]) -> set[Node]:
    """The targets, and those of `nodes` from which a backward goes on to one."""
    parents: dict[Node, list[Node]] = {}
    for node in nodes:
        for child in children(node):
            parents.setdefault(child, []).append(node)
    found = set(targets)
    todo = list(found)
    while todo:
        new = set(parents.get(todo.pop(), ())) - found
        found |= new
        todo.extend(new)
    return found


def running_order(roots: list[Node], inputs: Iterable[Any]) -> list[Node]:
    """The nodes that a backward runs, the one nearest the loss first."""
    nodes = walk(roots)
    if inputs := list(inputs):
        leaves = {id(each) for each in inputs}
        ends = {*roots_of(inputs), *(n for n in nodes if id(getattr(n, "variable", 0)) in leaves)}
        wanted = leading_to(ends, nodes)
        nodes = [node for node in nodes if not wanted.isdisjoint(children(node))]
    return sorted(nodes, key=lambda node: -node._sequence_nr())


def slot_names(node: Node) -> tuple[str, ...]:
    kind = type(node)
    if (names := _slot_names.get(kind.__name__)) is None:
        names = tuple(name for name in dir(kind) if name.startswith(_PREFIX))
        _slot_names[kind.__name__] = names
    return names


def slots(node: Node) -> Iterator[Slot]:
    for attribute in slot_names(node):
        try:
            raw = getattr(node, attribute)
        except RuntimeError:  # a list that was freed
            continue
        name = attribute.removeprefix(_PREFIX)
        if isinstance(raw, tuple):
            yield from (Slot(node, name, each, item) for item, each in enumerate(raw))
        elif raw is not None:
            yield Slot(node, name, raw, None)


def is_freed(node: Node) -> bool:
    for attribute in slot_names(node):
        try:
            getattr(node, attribute)
        except RuntimeError as error:
            return FREED in str(error)
    return any(
        not slot.is_packed and (not CAN_PEEK or slot.raw.data is None) and FREED in slot.error()
        for slot in slots(node)
    )


def operation(node: Node) -> str:
    """ "relu" for ReluBackward0; a custom Function keeps its own name."""
    name: str = re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2])
    if hasattr(node, "_forward_cls"):
        return "" if name in ("CompiledFunction", "CheckpointFunction") else name
    name = re.sub(r"^(Native|Cudnn|Mkldnn|Miopen)", "", name)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _OPERATIONS.get(name, name)


_slot_names: dict[str, tuple[str, ...]] = {}
