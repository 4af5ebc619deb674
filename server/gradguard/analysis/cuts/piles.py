"""Lists and sums that keep the graph of each iteration, and that no backward starts from."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from gradguard import limits
from gradguard.analysis.cuts.root import Found, Root, around, leaves_behind
from gradguard.analysis.events import event
from gradguard.autograd.graph import Derivation, Edge, Node, behind, next_memory_number
from gradguard.gradients import arrival, intent
from gradguard.guards import FALSE, Guard
from gradguard.hazards import Hazard, Piece
from gradguard.interpreter.frames import Site
from gradguard.interpreter.loops import Range
from gradguard.interpreter.passes import Append, Moment
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value
from gradguard.library.state import Addition
from gradguard.library.tensor import derivations, roles
from gradguard.library.tensor.op_table import names
from gradguard.library.tensor.provenance import Version
from gradguard.library.tensor.tensors import Tensor

RULE = "graph-accumulation"
_SCALINGS = names("mul rmul imul mul_ div truediv itruediv div_ add radd iadd to")


class _Kept(NamedTuple):
    """What one pass of a loop adds to a pile."""

    site: Site
    when: Guard
    time: float
    moment: Moment
    values: list[Version]

    @property
    def edges(self) -> list[Edge]:
        return [edge for value in self.values for edge in value.edges]


def find(root: Root) -> Iterator[Found]:
    piles = _Piles(root)
    yield from piles.containers()
    yield from piles.sums()


class _Piles:
    def __init__(self, root: Root) -> None:
        self._root, self._provenance = root, root.provenance
        self._state, self._logic = root.state, root.logic
        self._found: set[ast.AST] = set()

    def containers(self) -> Iterator[Found]:
        last: dict[tuple[Value, ast.AST], Append] = {}
        for append in self._state.machine.appends:
            key = append.container, append.site.node
            before, last[key] = last.get(key), append
            if not before or append.site.node in self._found:
                continue
            if append.moment.repeating <= before.moment.steps or not self._is_still_there(
                before, append
            ):
                continue
            first, second = self._kept(before), self._kept(append)
            if (found := self._pile("container", first, second)) and not self._is_read(before):
                yield found

    def sums(self) -> Iterator[Found]:
        known: dict[Derivation, Addition] = {}
        for addition in self._state.additions:
            made = addition.derivation
            if addition.node in self._reached or made.site.node in self._found:
                continue
            known[made] = addition
            if not addition.moment.repeating:
                continue
            if (earlier := self._earlier_total(made)) in known:
                found = self._pile("sum", self._added(known[earlier]), self._added(addition))
            else:
                found = self._from_a_first_value(addition)
            if found:
                yield found

    def _from_a_first_value(self, addition: Addition) -> Found | None:
        """`mean = loss if mean is None else 0.9 * mean + 0.1 * loss` first adds in a later pass."""
        kept, site = self._added(addition), addition.derivation.site
        if not _is_stored_in_its_operand(site):
            return None
        by_age = sorted(kept.values, key=_first_freed)
        if len(by_age) < 2 or (since := _first_freed(by_age[0])) >= _first_freed(by_age[-1]):
            return None
        first = kept._replace(values=by_age[:1], time=since, moment=Moment(0, 0))
        found = self._pile("sum", first, kept._replace(values=by_age[-1:]))
        if found is None:
            return None
        # The first value has a graph, so to detach only the new one would not end the chain.
        whole = Piece(site.source.span(site.node), site.source.code(site.node))
        points = (whole,) if isinstance(site.node, ast.expr) else ()
        evidence = found.hazard.evidence._replace(detach_points=points)
        return found._replace(hazard=found.hazard._replace(evidence=evidence))

    def _is_still_there(self, before: Append, append: Append) -> bool:
        parts = before.value.frozen_parts() if isinstance(before.value, SequenceValue) else []
        both = self._logic.both(before.when, append.when)
        return both != FALSE and any(
            (value is before.value or value in parts) and not self._logic.without(both, there)
            for value, there in append.earlier
        )

    def _is_read(self, append: Append) -> bool:
        """Whether the backward that follows may take its loss from the list."""
        graph = _nodes(self._kept(append).edges)
        times = [each.time for node in graph for _, each in node.freed if each.time > append.time]
        own = set(ast.walk(append.site.node))
        return any(
            value is append.container and append.time <= time < max(times) and node not in own
            for node, value, _, time in (self._state.machine.evaluations if times else ())
        )

    def _kept(self, append: Append) -> _Kept:
        values = self._provenance.read(append.value, next_memory_number(), append.when)
        with_graph = [each for each in values if each.edges]
        return _Kept(append.site, append.when, append.time, append.moment, with_graph)

    def _added(self, addition: Addition) -> _Kept:
        made = addition.derivation
        inputs = self._provenance.inputs(made)
        new = [each for each in inputs if each.edges and not self._total_in(each, made)]
        return _Kept(made.site, made.when, made.time, addition.moment, new)

    def _earlier_total(self, made: Derivation) -> Derivation | None:
        totals = (self._total_in(each, made) for each in self._provenance.inputs(made))
        return next(filter(None, totals), None)

    def _total_in(
        self, value: Version, made: Derivation, depth: int = limits.STEPS_IN_A_RUNNING_SUM
    ) -> Derivation | None:
        """What the same line gave before, if the value is that or a multiple of it."""
        inner = value.derivation
        if inner is None or inner.cut or not value.edges:
            return None
        if inner.site.is_same_code(made.site):
            return inner
        inputs = self._provenance.inputs(inner) if depth and inner.operation in _SCALINGS else ()
        return next(filter(None, (self._total_in(v, made, depth - 1) for v in inputs)), None)

    def _pile(self, variant: str, first: _Kept, second: _Kept) -> Found | None:
        if not (first.values and second.values) or second.moment.repeating <= first.moment.steps:
            return None
        if any(each.value in self._state.retaining for each in second.values):
            return None  # it is kept for its `.grad`, which a detached one lacks
        is_spent = self._is_spent(first, second)
        if not (is_spent or self._is_never_used(first, second)) or self._is_short(second):
            return None
        if not is_spent and self._is_over_one_tensor(second):
            return None
        site, nodes = second.site, around(second.site)
        holder = _holder(site.node, nodes, variant)
        if holder is None or self._is_bounded(variant, holder, site, nodes):
            return None
        node = next((to for to, _ in second.edges if isinstance(to, Node)), None)
        has_graph = FALSE
        for value in second.values if self._surely_has_graph(second) else ():
            for _, guard in value.edges:
                has_graph = self._logic.either(has_graph, self._logic.both(guard, value.when))
        when = self._logic.both(has_graph, second.when)
        if node is None or (assumptions := self._root.assumptions(when, second.when, node)) is None:
            return None
        from gradguard.analysis.cuts import evidence  # healthy code needs none

        self._found.add(site.node)
        is_named = variant == "container" and node.site.is_placed
        hazard = Hazard(
            RULE,
            event(site),
            variant,
            site.source.code(holder),
            origin=event(node.site) if is_named else None,
            assumptions=assumptions,
            evidence=evidence.of_pile(self._root, site, holder, second.values, is_spent),
        )
        return Found(hazard, site, node.synthetic_call)

    def _is_spent(self, first: _Kept, second: _Kept) -> bool:
        """Each graph is freed by the backward of its own iteration, and a step lies between."""
        root = self._root
        if not any(first.time < step.event.time <= second.time for step in root.steps):
            is_by_hand = not root.steps and root.state.read_gradients
            if not (is_by_hand and any(first.time < b.time <= second.time for b in root.backwards)):
                return False
        ours, theirs = _nodes(first.edges), _nodes(second.edges)
        older = {backward for node in ours for _, backward in node.freed}
        newer = {backward for node in theirs for _, backward in node.freed}
        tops = {to for to, _ in first.edges}
        is_used_later = any(
            not tops.isdisjoint(each.reach) for each in root.backwards if each.time > second.time
        )
        return bool(older and newer) and older.isdisjoint(newer) and not is_used_later

    def _is_never_used(self, first: _Kept, second: _Kept) -> bool:
        """Each pass makes a graph of its own with gradients on, which no backward passes."""
        root, provenance = self._root, self._provenance
        ours, theirs = _nodes(first.edges), _nodes(second.edges)
        if not (ours and theirs and ours.isdisjoint(theirs)):
            return False
        if not self._reached.isdisjoint(ours | theirs):
            return False
        call = next(iter(ours)).synthetic_call
        if call in root.made_up and not any(b.synthetic_call == call for b in root.backwards):
            return False  # its caller may have gradients off
        sources = (each.variable for each in leaves_behind(second.edges))
        weights = [t for t in sources if isinstance(t, Tensor) and t.kind == "parameter"]
        if not weights or not self._awaits_no_backward(first, second):
            return False
        is_trained = any(each.leaf() in root.held for each in weights)
        if not is_trained and root.may_be_changed(weights, first.time):
            return False
        later = [each for each in root.backwards if each.time > first.time]
        is_lost = any(any(provenance.unknowns(provenance.loss(b), b.site, True)) for b in later)
        return not is_lost and not root.may_switch_mode(first.time, first.time)

    def _awaits_no_backward(self, first: _Kept, second: _Kept) -> bool:
        """A step has outdated the graph, the network is in eval mode, or the script is over."""
        root, state, leaves = self._root, self._state, set(leaves_behind(first.edges))
        for step in root.steps:
            is_between = first.time < step.event.time <= second.time
            is_sure = is_between and not self._logic.without(second.when, step.event.when)
            if is_sure and not leaves.isdisjoint(root.held_by(step.optimizer)):
                return True
        frames = [each.frame for each in second.site.stack()]
        if any(frame.function and frame.function.name == "forward" for frame in frames):
            return False  # the loop is over layers, or over the steps of a sequence
        modes = [is_eval for time, is_eval in state.mode_changes if time <= first.time]
        if modes and modes[-1]:
            return True
        is_over_batches = bool(self._batches(second) - self._batches(first))
        is_last = all(each.time < first.time for each in state.tape.backwards) and root.is_whole()
        later = (each for each in state.exposures if each.time > second.time)
        return is_over_batches and is_last and not root.made_up and all(e.is_inert for e in later)

    def _batches(self, kept: _Kept) -> set[Value]:
        values = (each.value for each in self._provenance.walk(kept.values))
        return {each for each in values if getattr(each, "is_batch", False)}

    def _is_short(self, kept: _Kept) -> bool:
        m = self._state.machine
        loop = m.repeated_loops.get(kept.moment.repeating)
        for node, value, _, _ in m.evaluations:
            if node is loop:
                numbers = value.exact() if isinstance(value, Range) else None
                shape = value.geometry.shape if isinstance(value, Tensor) and value.geometry else ()
                count = len(numbers) if numbers is not None else next(iter(shape), None)
                return count is not None and count < arrival.GRAPHS_IN_A_PILE
        return False

    def _is_over_one_tensor(self, kept: _Kept) -> bool:
        """`range(t.shape[0])` keeps no more than one call on the whole of `t` would."""
        loop = self._state.machine.repeated_loops.get(kept.moment.repeating)
        if not (isinstance(loop, ast.Call) and len(loop.args) == 1):
            return False
        count = ast.unparse(loop.args[0])
        assignments = (each for each in _scope_nodes(kept.site) if isinstance(each, ast.Assign))
        values = [each.value for each in assignments if ast.unparse(each.targets[0]) == count]
        texts = map(ast.unparse, values or loop.args)
        return all(re.fullmatch(r"[\w.]+\.(shape\[|size\()-?\d[\])]", text) for text in texts)

    def _is_bounded(self, variant: str, holder: ast.expr, site: Site, nodes: list[ast.AST]) -> bool:
        key, everywhere = intent.last_name(holder), list(ast.walk(site.source.tree))
        if isinstance(intent.whole(holder), ast.Attribute):  # so the callers can reset it too
            methods = intent.resetters(key, everywhere)
            if any(intent.is_reset(key, around(each), methods) for each in site.stack()):
                return True
        if variant == "sum":
            return intent.is_reset(key, nodes)
        return intent.is_kept_short(key, nodes, everywhere)

    def _surely_has_graph(self, kept: _Kept) -> bool:
        """A part of what unknown code gives may be a count, unless a backward has passed it."""
        for version in self._provenance.walk(kept.values):
            made, value = version.derivation, version.value
            if made and made.operation == derivations.AS_TENSOR:
                value = self._provenance.inputs(made)[0].value
            elif not any(version is each for each in kept.values):
                continue
            if isinstance(value, Unknown) and version.edges:
                is_output = value.made_by and roles.is_network(value.made_by[0])
                is_passed = made and any(to in self._reached for to, _ in version.edges)
                if not (is_output or is_passed):
                    return False
        return True

    @cached_property
    def _reached(self) -> set[Node]:
        return set[Node]().union(*(each.reach for each in self._state.tape.backwards))


def _nodes(edges: Iterable[Edge]) -> set[Node]:
    return {each for each in behind(edges) if isinstance(each, Node)}


def _scope_nodes(site: Site) -> Iterator[ast.AST]:
    function = site.frame.function
    return ast.walk(function.node if function else site.source.tree)


def _is_stored_in_its_operand(site: Site) -> bool:
    """`total += x` or `total = total + x`, which may be one side of a conditional expression."""
    node = site.node
    for each in around(site):
        if isinstance(each, ast.Assign):
            value = each.value
            sides = (value.body, value.orelse) if isinstance(value, ast.IfExp) else (value,)
            return node in sides and intent.last_name(each.targets[0]) in intent.names_in(node)
    return isinstance(node, ast.AugAssign)


def _first_freed(value: Version) -> float:
    """When a backward first freed a part of its graph."""
    times = (backward.time for node in _nodes(value.edges) for _, backward in node.freed)
    return min(times, default=math.inf)


def _holder(node: ast.AST, nodes: list[ast.AST], variant: str) -> ast.expr | None:
    """The expression for the list or the sum."""
    if isinstance(node, ast.AugAssign):
        return node.target
    method = node.func if isinstance(node, ast.Call) else None
    is_in_place = isinstance(method, ast.Attribute) and method.attr.endswith("_")
    if isinstance(method, ast.Attribute) and (variant == "container" or is_in_place):
        return method.value
    target = next((each.targets[0] for each in nodes[::-1] if isinstance(each, ast.Assign)), None)
    is_entry = variant == "container" and isinstance(node, ast.Assign)
    return target.value if is_entry and isinstance(target, ast.Subscript) else target
