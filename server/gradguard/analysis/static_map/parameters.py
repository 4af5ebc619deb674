"""Finds the parameters of the root that has just ended, with their names, sizes and places."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from math import prod
from typing import NamedTuple

from gradguard.analysis.static_map.places import place_of
from gradguard.gradient_map import Place
from gradguard.guards import TRUE
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value
from gradguard.library.naming import lineage, name_of
from gradguard.library.nn import containers
from gradguard.library.nn import module as nn_module
from gradguard.library.state import TorchState
from gradguard.library.tensor import roles
from gradguard.library.tensor.tensors import Tensor

UNNAMED = "(no name)"
# Names leave out their `.module`, since a model is often wrapped on some paths only.
_WRAPPERS = (containers.CLASSES["DataParallel"], containers.CLASSES["DistributedDataParallel"])


class Parameter(NamedTuple):
    name: str  # `model.blocks[0].weight`; for the weights of an unknown network, that network's
    tensors: int | None
    values: int | None
    made: Place | None
    owners: tuple[
        tuple[str, Place | None], ...
    ] = ()  # the modules around it, and where each was made


class ParameterFinder:
    def __init__(self, state: TorchState) -> None:
        self._m = state.machine
        self._guessed = set(state.guessed_weights)
        self._first_seen: dict[Value, Site] = {}
        self._times: dict[Value, float] = {}
        self._item_names: dict[Value, str] = {}  # `heads[0]`, for what a plain container holds
        self._variables: dict[Value, str] = {}  # the first variable that held each
        for node, result, frame, time in self._m.evaluations:
            for value, _ in options_of(result):
                if value.takes_name and value not in self._first_seen:
                    self._first_seen[value] = Site(node, frame)
                    self._times[value] = time if isinstance(node, ast.Call) else 0
                if isinstance(node, ast.Name) and isinstance(value, SequenceValue | Dictionary):
                    self._name_items(node.id, value)
                elif isinstance(node, ast.Name) and node.id != "self":
                    self._variables.setdefault(value, node.id)

    def find(self, used: Collection[Tensor], sites: Iterable[Site]) -> dict[Tensor, Parameter]:
        """Those that are `used`, and all others of the networks in sight of these sites."""
        scopes = {
            self._m.main.scope,
            *(each.frame.scope for site in sites for each in site.stack()),
        }
        variables = (value for scope in scopes for value in scope.names.values())
        in_sight = {each for value in variables for each, _ in options_of(value)}
        outermost = (lineage(tensor)[0] for tensor in used)
        modules = [each for each in (*self._first_seen, *outermost) if nn_module.is_module(each)]
        networks = self._outermost(modules)
        names = Counter(map(name_of, networks))
        found: dict[Tensor, Parameter] = {}
        for network in sorted(networks, key=lambda each: (not name_of(each), len(lineage(each)))):
            name = self.name(network, is_shared=names[name_of(network)] > 1)
            # A module that its owner does not list was replaced, or is hidden in a plain list.
            is_listed = network in in_sight or network in self._item_names or bool(network.owner)
            is_listed = is_listed and len(lineage(network)) == 1
            for tensor, parameter in self._inside(network, name, (), is_counted=True):
                if tensor in used or (is_listed and tensor not in self._guessed):
                    found.setdefault(tensor, parameter)
        for tensor in used:
            if tensor not in found:
                whole = tensor.owner if tensor in self._guessed and tensor.owner else tensor
                found[tensor] = self._parameter(tensor, self.name(whole), whole, is_counted=True)
        return found

    def has_seen(self, value: Value) -> bool:
        """Whether this root's code has had it in hand."""
        return value in self._first_seen

    def time(self, value: Value) -> float:
        """When a call in the user's code made it, or else 0."""
        return self._times.get(value, 0)

    def place(self, value: Value) -> Place | None:
        """Where it was first seen, which is where it was made."""
        return place_of(self._first_seen.get(value))

    def name(self, value: Value, is_shared: bool = False) -> str:
        """Several values share a name if a loop's variable gave it to them."""
        own, as_item = name_of(value), self._item_names.get(value)
        variable = self._variables.get(value, UNNAMED)
        return (as_item if is_shared else None) or own or as_item or variable

    def _name_items(self, name: str, container: SequenceValue | Dictionary) -> None:
        if isinstance(container, SequenceValue):
            keys = ("*" if container.open else str(n) for n in range(len(container.entries)))
            items = list(zip(keys, container.frozen_parts(), strict=False))
        else:
            items = [(repr(k), item) for k, item in container.slots.items() if isinstance(k, str)]
        for key, item in items:
            if item.takes_name:
                self._item_names.setdefault(item, f"{name}[{key}]")

    def _outermost(self, modules: list[Value]) -> list[Instance]:
        unique = [each for each in dict.fromkeys(modules) if isinstance(each, Instance)]
        inner = {
            part
            for module in unique
            if name_of(module) or module in self._item_names
            for _, part, _ in nn_module.members(self._m, module)
        }
        return [module for module in unique if module not in inner]

    def _inside(
        self, module: Instance, name: str, around: tuple[tuple[str, Value], ...], is_counted: bool
    ) -> Iterator[tuple[Tensor, Parameter]]:
        """In a list of unknown length, a few layers stand for all: `blocks[*]`."""
        around = (*around, (name, module))
        is_open = isinstance(module.contents, SequenceValue) and module.contents.open
        owners = tuple((path, self.place(each)) for path, each in around)
        for key, part, when in nn_module.members(self._m, module):
            path = name + (f"[{'*' if is_open else key}]" if key.isdigit() else f".{key}")
            path = name if module.cls in _WRAPPERS else path
            is_exact = is_counted and not is_open and when == TRUE
            tensor = roles.known(part).weights if isinstance(part, Unknown) else part
            if isinstance(part, Instance) and all(part is not each for _, each in around):
                yield from self._inside(part, path, around, is_exact)
            elif isinstance(tensor, Tensor) and tensor.kind == "parameter":
                yield tensor, self._parameter(tensor, path, part, is_exact)._replace(owners=owners)

    def _parameter(self, tensor: Tensor, name: str, whole: Value, is_counted: bool) -> Parameter:
        made = place_of(tensor.leaf().site) if whole is tensor else self.place(whole)
        if tensor in self._guessed or not is_counted:
            return Parameter(name, None, None, made)
        return Parameter(name, 1, tensor.geometry and prod(tensor.geometry.shape), made)
