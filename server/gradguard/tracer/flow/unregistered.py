"""Finds the parameters that a module keeps where `parameters()` does not look."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module, Parameter

from gradguard.tracer import graph, names

_TORCHS_OWN = frozenset(vars(Module()))
_DEPTH = 3


class Hidden(NamedTuple):
    variant: str  # "container" or "cast"
    owner: Module
    attribute: str
    name: str
    parameters: list[Tensor]
    beside: list[Tensor]  # registered with the nearest module around it that has any to train


def find(frames: Iterable[FrameType] | None = None) -> list[Hidden]:
    modules = names.modules(frames)
    below = {id(child) for _, module in modules for child in Module.children(module)}
    roots = [(name, module) for name, module in modules if id(module) not in below]
    found = [each for name, root in roots for each in _hidden_in(name, root, [], set())]
    # A list may also be a second way to layers that are registered with its own network.
    registered = {
        id(each) for _, root in roots if _holds_any(root, found) for each in Module.parameters(root)
    }
    found = [
        each._replace(parameters=[p for p in each.parameters if id(p) not in registered])
        for each in found
    ]
    return [each for each in found if each.parameters]


def _holds_any(root: Module, found: list[Hidden]) -> bool:
    owners = {id(each.owner) for each in found}
    return any(id(module) in owners for module in Module.modules(root))


def _hidden_in(name: str, module: Module, beside: list[Tensor], seen: set[int]) -> Iterator[Hidden]:
    if id(module) in seen:
        return
    seen.add(id(module))
    beside = [each for each in Module.parameters(module) if each.requires_grad] or beside
    for attribute, value in list(vars(module).items()):
        if attribute not in _TORCHS_OWN:
            variant = "cast" if type(value) is Tensor else "container"
            if parameters := list(_parameters_in(value, _DEPTH)):
                yield Hidden(variant, module, attribute, f"{name}.{attribute}", parameters, beside)
    for key, child in Module.named_children(module):
        yield from _hidden_in(name + names.steps_of(key), child, beside, seen)


def _parameters_in(value: Any, depth: int) -> Iterator[Tensor]:
    kind = type(value)
    if issubclass(kind, Parameter):
        yield value
    elif issubclass(kind, Module):
        if value.training:  # one that is put in eval mode is hidden to keep it there
            yield from Module.parameters(value)
    elif kind is Tensor:
        yield from _parameter_behind(value)
    elif depth and issubclass(kind, list | tuple | dict):
        items = dict.values(value) if issubclass(kind, dict) else value
        for item in list(items):
            if issubclass(type(item), int | float | str):
                break  # a table of plain values, which may be long
            yield from _parameters_in(item, depth - 1)


def _parameter_behind(tensor: Tensor) -> Iterator[Tensor]:
    """`nn.Parameter(...).to(...)`, or a few more such steps."""
    whole = tensor if tensor._base is None else tensor._base
    if type(whole) is Parameter:
        yield whole
    node = whole.grad_fn
    for _ in range(_DEPTH):
        if node is None or len(children := graph.children(node)) != 1:
            return
        if graph.is_accumulator(node := children[0]):
            if type(node.variable) is Parameter:
                yield node.variable
            return
