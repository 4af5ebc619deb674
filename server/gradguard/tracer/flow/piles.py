"""Finds graphs that pile up in a container or a running sum: `graph-accumulation`.

A stamp lives as long as its node, so the number of stamps shows for free when graphs grow. The
user's variables are searched only when that number reaches a new high.
"""

from __future__ import annotations

import ast
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import Parameter

from gradguard.gradients import intent
from gradguard.gradients.arrival import GRAPHS_IN_A_PILE
from gradguard.hazards import Hazard
from gradguard.tracer import graph, names, places, stacks
from gradguard.tracer.clock import Clock
from gradguard.tracer.errors import catch_internal_errors
from gradguard.tracer.flow import source
from gradguard.tracer.origins import OriginTracker, origin_of
from gradguard.tracer.tensors import C
from gradguard.tracer.watchers.backward import Pass
from gradguard.tracer.writes import WriteLog

RULE = "graph-accumulation"
_GROWTH, _LEAST_GROWTH = 1.25, 6  # of the stamps, from one search to the next
_MOST_OBJECTS = 10_000
_LOOKED_AT = 4 * GRAPHS_IN_A_PILE  # of a container's last items
_NEAR = 64  # nodes
_MOST_SITES = 1 << 16
_JOINING = frozenset({"add", "sub", "cat", "lerp"})
_BLENDING = _JOINING | {"mul", "div", "to_copy"}


class _Pile(NamedTuple):
    variant: str
    name: str
    nodes: list[graph.Node]  # one for each graph, the newest first
    stack: stacks.Stack  # that makes them
    frame: Any  # whose variable leads to it


class _BackwardHook:
    """A hook on a pile's node: a backward calls it, and it dies with the node."""

    def __init__(self, on_backward: Callable[[], object]) -> None:
        self._on_backward = on_backward

    def __call__(self, _: object) -> None:
        self._on_backward()


class PileFinder:
    def __init__(
        self,
        clock: Clock,
        log: WriteLog,
        origins: OriginTracker,
        report: Callable[[Hazard], object],
    ) -> None:
        self._clock = clock
        self._log = log
        self._origins = origins
        self._report = report
        self.renew()
        self._differentiated: set[object] = set()  # the stacks and the lines that made such nodes
        # Piles that a backward may yet start from, as an episode's log-probabilities.
        self._waiting: dict[object, tuple[Hazard, weakref.ref[_BackwardHook]]] = {}
        origins.when_due = self._count

    def renew(self) -> None:
        self._origins.batch = object()  # older graphs may go at any moment, and hide a growth
        self._next_search_at = float(GRAPHS_IN_A_PILE)
        self._judged: set[object] = set()
        self._origins.due = 0

    def before_pass(self, this: Pass) -> None:
        if this.freed_before is not None and len(self._differentiated) < _MOST_SITES:
            for origin in map(origin_of, this.nodes):
                if origin is not None:
                    self._differentiated.add(stacks.identity(origin.stack))
                    self._differentiated.add(stacks.identity(origin.stack[:2]))

    @catch_internal_errors
    def settle(self, is_final: bool = False) -> None:
        for place, (hazard, hook) in list(self._waiting.items()):
            if is_final or hook() is None:
                self._waiting.pop(place, None)
                if place not in self._differentiated:
                    self._report(hazard)

    @catch_internal_errors
    def _count(self) -> None:
        count = sys.getrefcount(self._origins.batch)
        is_high = count >= self._next_search_at
        if is_high:
            self._next_search_at = max(count * _GROWTH, count + _LEAST_GROWTH)
        self._origins.due = self._clock.now + int(self._next_search_at - count) + 1
        if is_high and not is_compiling() and C._current_graph_task_id() == -1:
            with C.DisableTorchFunction():
                self._search()
        if self._waiting:
            self.settle()

    def _search(self) -> None:
        piles = []
        for name, value, frame in islice(names.everything(), _MOST_OBJECTS):
            kind = type(value)
            if kind is Tensor:
                pile = _sum(name, value, frame)
            elif kind is list or (kind is deque and value.maxlen is None):
                pile = _container(name, reversed(value), frame)
            else:
                is_table = issubclass(kind, dict)
                pile = _container(name, reversed(dict.values(value)), frame) if is_table else None
            if pile:
                piles.append(pile)
        for pile in sorted(piles, key=lambda each: bool(_other_holder(each))):
            self._judge(pile)

    def _judge(self, pile: _Pile) -> None:
        key = pile.variant, stacks.identity(pile.stack)
        if key in self._judged:
            return
        if self._is_spent(pile):
            self._judged.add(key)
            if hazard := _hazard(pile):
                self._report(hazard)
        elif (key, "unused") not in self._judged:
            self._judged.add((key, "unused"))
            if self._seems_unused(pile) and (hazard := _hazard(pile)):
                place = _place(pile)
                hook = _BackwardHook(lambda: self._waiting.pop(place, None))
                pile.nodes[-1].register_prehook(hook)
                self._waiting[place] = hazard, weakref.ref(hook)

    def _is_spent(self, pile: _Pile) -> bool:
        """The graphs come from many iterations, and no backward could pass them any more."""
        first, last = (_tick(node) for node in (pile.nodes[-1], pile.nodes[0]))
        events = self._log.steps_since(0) or self._clock.backwards()
        between = {each.tick for each in events if first <= each.tick < last}
        near = _nodes_near(pile.nodes[1])
        return len(between) >= GRAPHS_IN_A_PILE - 1 and any(map(graph.is_freed, near))

    def _seems_unused(self, pile: _Pile) -> bool:
        """Separate runs of one network, made where no loss is, and kept outside any forward."""
        if _place(pile) in self._differentiated or stacks.is_in_a_forward(pile.frame):
            return False
        newest, second, third = pile.nodes[:3]
        one, other = _own_nodes(newest, second), _own_nodes(second, third)
        leaves = [{id(e) for e in graph.leaves_of(n) if type(e) is Parameter} for n in (one, other)]
        inner = [{node for node in each if not graph.is_accumulator(node)} for each in (one, other)]
        are_separate = 2 * len(inner[0] & inner[1]) < len(inner[0])
        return bool(leaves[0]) and leaves[0] == leaves[1] and are_separate


def _other_holder(pile: _Pile) -> str:
    """The sum's own variable, if the pile was found through a result of it, such as an average."""
    target = source.sum_target(pile.stack) if pile.variant == "sum" else None
    if not isinstance(target, ast.Name | ast.Attribute | ast.Subscript):
        return ""
    is_own = re.search(rf"\b{intent.last_name(target)}(\[.*\])?$", pile.name)
    return "" if is_own else ast.unparse(target)


def _place(pile: _Pile) -> object:
    """A network's last line is the same in training and in an evaluation; their callers differ."""
    return stacks.identity(pile.stack[:2] if pile.variant == "sum" else pile.stack)


def _tick(node: graph.Node) -> int:
    origin = origin_of(node)
    return origin.tick if origin else 0


def _node_of(tensor: Tensor) -> graph.Node | None:
    """Not a view's own: the node that is being made now may be that one, and holds its lock."""
    return (tensor if tensor._base is None else tensor._base).grad_fn


def _container(name: str, items: Iterable[Any], frame: Any) -> _Pile | None:
    by_stack: dict[object, dict[graph.Node, stacks.Stack]] = {}
    last = list(islice(items, _LOOKED_AT))
    for item in last if len(last) >= GRAPHS_IN_A_PILE else ():
        parts = item.values() if type(item) is dict else item
        for part in (
            islice(parts, 16)
            if issubclass(type(item), list | tuple) or type(item) is dict
            else (item,)
        ):
            node = _node_of(part) if type(part) is Tensor else None
            if node is not None and (origin := origin_of(node)) and origin.stack:
                by_stack.setdefault(stacks.identity(origin.stack), {})[node] = origin.stack
    for nodes in by_stack.values():
        if len(nodes) >= GRAPHS_IN_A_PILE:
            return _Pile("container", name, list(nodes), next(iter(nodes.values())), frame)
    return None


def _sum(name: str, tensor: Tensor, frame: Any) -> _Pile | None:
    node = _node_of(tensor)
    first = _find(node, lambda each: graph.operation(each) in _JOINING) if node else None
    if first is None or not (origin := origin_of(first)) or not origin.stack:
        return None

    def is_link(node: graph.Node) -> bool:
        other = origin_of(node)
        return (
            other is not None and other.stack[:2] == origin.stack[:2] and type(node) is type(first)
        )

    links = [first]
    while len(links) < GRAPHS_IN_A_PILE:
        found = (_find(child, is_link) for child in graph.children(links[-1]))
        if (link := next((each for each in found if each is not None), None)) is None:
            return None
        links.append(link)
    return _Pile("sum", name, links, origin.stack, frame)


def _find(node: graph.Node, test: Callable[[graph.Node], bool], depth: int = 3) -> Any:
    """Through the few operations that blend a sum with its next value."""
    if graph.operation(node) not in _BLENDING:
        return None
    if test(node):
        return node
    found = (_find(child, test, depth - 1) for child in graph.children(node)) if depth else ()
    return next((each for each in found if each is not None), None)


def _nodes_near(root: graph.Node) -> list[graph.Node]:
    found = [root]
    for node in found:
        if len(found) < _NEAR:
            found += graph.children(node)
    return found


def _own_nodes(root: graph.Node, earlier: graph.Node) -> list[graph.Node]:
    return graph.walk([root], up_to=earlier)


def _hazard(pile: _Pile) -> Hazard | None:
    made = places.event(pile.stack)
    if pile.variant == "sum":
        if not source.is_unbounded_sum(pile.stack):
            return None
        return Hazard(RULE, made, "sum", _other_holder(pile) or pile.name, observed=True)
    if (keep := source.unbounded_keep(pile.name, pile.frame.f_code, pile.stack)) is None:
        return None
    origin = None if made.span[:2] == keep.span[:2] else made
    return Hazard(RULE, keep, "container", pile.name, origin=origin, observed=True)
