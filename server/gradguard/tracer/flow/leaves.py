"""Sets of leaves as bit masks, which keep no tensor alive, and where each parameter was made."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.nn import Module, Parameter

from gradguard.tracer import graph, stacks
from gradguard.tracer.clock import Clock
from gradguard.tracer.deep_graphs import protect_if_deep
from gradguard.tracer.errors import catch_internal_errors
from gradguard.tracer.patches import Patches

_REACH = "gradguard_reach"
_MOST_LEAVES = 1 << 15
_MOST_CREATIONS = 1 << 15
_COPYING = ("__deepcopy__", "_rebuild_parameter", "_rebuild_parameter_with_state")


class Creation:
    __slots__ = ("is_in_a_forward", "is_loaded", "stack", "tick")

    def __init__(
        self, stack: stacks.Stack, tick: int, is_in_a_forward: bool, is_loaded: bool
    ) -> None:
        self.stack = stack
        self.tick = tick
        self.is_in_a_forward = is_in_a_forward  # by a layer of torch's, while another runs
        self.is_loaded = is_loaded  # or copied: its values come from elsewhere


class Leaves:
    def __init__(self, clock: Clock, patches: Patches) -> None:
        self._clock = clock
        self._positions: dict[int, int] = {}  # by `_key`
        self._count = 0
        self._creations: dict[int, Creation] = {}
        self.token = object()  # in the keys of what nodes remember: a graph may outlive the session
        patches.observe(Parameter, "__new__", after=self._created)
        patches.observe(Module, "load_state_dict", after=self._loaded)

    @property
    def is_full(self) -> bool:
        return self._count > _MOST_LEAVES

    def bit(self, leaf: Tensor) -> int:
        if (position := self._positions.get(key := _key(leaf))) is None:
            position = self._positions[key] = self._count
            self._count += 1
        return 1 << position

    def known_bit(self, tensor: Tensor) -> int:
        position = self._positions.get(_key(tensor))
        return 0 if position is None else 1 << position

    def mask(self, leaves: Iterable[Tensor]) -> int:
        mask = 0
        for leaf in leaves:
            mask |= self.bit(leaf)
        return mask

    def creation(self, parameter: Tensor) -> Creation | None:
        return self._creations.get(_key(parameter))

    def reach(self, tensor: Tensor) -> int:
        """The leaves that a backward from here would come to."""
        if not tensor.requires_grad:
            return 0
        base = tensor._base  # asking a view for its node can make one, or raise
        tensor = base if base is not None and base.requires_grad else tensor
        return self.bit(tensor) if tensor.grad_fn is None else self.reach_of(tensor.grad_fn)

    def reach_of(self, root: graph.Node) -> int:
        """Each node remembers its answer, so all calls together walk a graph once."""
        memo, todo = (_REACH, self.token), [root]
        while todo:
            node = todo[-1]
            if memo in node.metadata:
                todo.pop()
                continue
            mask, depth, waiting = 0, 0, len(todo)
            for child in graph.children(node):
                if graph.is_accumulator(child):
                    mask |= self.bit(child.variable)
                elif known := child.metadata.get(memo):
                    mask, depth = mask | known[0], max(depth, known[1])
                else:
                    todo.append(child)
            if len(todo) == waiting:
                node.metadata[memo] = mask, depth + 1
                protect_if_deep(node, depth)
        return int(root.metadata[memo][0])

    @catch_internal_errors
    def _created(self, parameter: Any, *_: object, **__: object) -> None:
        key, maker = _key(parameter), sys._getframe(3)
        self._positions.pop(key, None)  # a dead one had this address
        if len(self._creations) >= _MOST_CREATIONS:
            self._creations.pop(next(iter(self._creations)), None)
        is_by_a_layer = maker.f_globals.get("__name__", "").startswith("torch.nn.modules.")
        is_in_a_forward = is_by_a_layer and stacks.is_in_a_forward(maker)
        is_copy = maker.f_code.co_name in _COPYING
        self._creations[key] = Creation(
            stacks.capture(maker), self._clock.now, is_in_a_forward, is_copy
        )

    @catch_internal_errors
    def _loaded(self, _: object, module: Module, *__: object, **___: object) -> None:
        for parameter in Module.parameters(module):
            if creation := self.creation(parameter):
                creation.is_loaded = True


def _key(leaf: object) -> int:
    """Only a parameter's creation is seen, so no other tensor may take over a parameter's key."""
    return id(leaf) if issubclass(type(leaf), Parameter) else -id(leaf)
