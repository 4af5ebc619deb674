"""Follows a value back through its derivations: to the cuts on its way, and what is behind them."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from gradguard import limits
from gradguard.autograd.graph import Backward, Derivation, Edge, Leaf, behind
from gradguard.guards import Guard
from gradguard.hazards import CutKind
from gradguard.interpreter.choice import Choice, options_of
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Symbol, Unknown
from gradguard.interpreter.values import MISSING, Const, Flag, Slice, Value
from gradguard.library import name_guesses
from gradguard.library.tensor import derivations, roles
from gradguard.library.tensor.numpy_arrays import Array
from gradguard.library.tensor.tensors import Pieces, Tensor

if TYPE_CHECKING:
    from gradguard.library.state import TorchState

_TAKES_LABELS = re.compile(r"(?i)cross_?entropy|nll|bce")
_WITHOUT_GRAPHS = ("math", "numpy", "random", "scipy", "sklearn", "skimage", "cv2")


class Version(NamedTuple):
    """A value as it was at one moment: a tensor may be written in place later."""

    value: Value
    derivation: Derivation | None
    edges: list[Edge]  # its graph; those that no path to the reader has are left out
    read_at: int  # the number of the derivation that read it
    when: Guard  # the paths on which that did


Skip = Callable[[Version], bool]  # leaves a value out of a walk, and what is only behind it


class Cut(NamedTuple):
    """An operation that was handed a graph, and gave a value without it."""

    derivation: Derivation
    edges: list[Edge]

    @property
    def kind(self) -> CutKind:
        assert self.derivation.cut
        return self.derivation.cut

    @property
    def site(self) -> Site:
        """For a grad mode, where it was switched."""
        switch = self.derivation.switch
        return switch.site if switch and switch.kind == self.kind else self.derivation.site

    def leaves(self) -> set[Leaf]:
        return {each for each in behind(self.edges) if isinstance(each, Leaf)}


class Provenance:
    def __init__(self, state: TorchState) -> None:
        self._state = state
        self._both = state.logic.both
        self._inputs: dict[Derivation, list[Version]] = {}
        self._cuts: dict[Backward, list[Cut]] = {}

    def cuts_before(self, backward: Backward) -> list[Cut]:
        """Those that any value on the way to its loss came through, the latest first."""
        if backward not in self._cuts:
            self._cuts[backward] = self.cuts(self.loss(backward))
        return self._cuts[backward]

    def loss(self, backward: Backward) -> list[Version]:
        return self.operand(backward.derivation, "outputs") if backward.derivation else []

    def cuts(self, starts: Iterable[Version], skip: Skip | None = None) -> list[Cut]:
        found = []
        for version in self.walk(starts, skip=skip):
            made = version.derivation
            if made and made.cut and (cut := self.cut_of(made)):
                found.append(cut)
        return sorted(found, key=lambda cut: -cut.derivation.number)

    def last_cuts(self, starts: Iterable[Version]) -> list[Cut]:
        """For values with no graph: the cuts after which none came back. The latest is first."""
        return self.cuts(starts, skip=lambda version: bool(version.edges))

    def cut_of(self, made: Derivation) -> Cut | None:
        edges = made.hidden or [edge for each in self.inputs(made) for edge in each.edges]
        return Cut(made, edges) if edges else None

    def frozen(self, starts: Iterable[Version]) -> set[Tensor]:
        """The parameters behind these values that did not require grad."""
        found = (each.value for each in self.walk(starts) if not each.edges)
        return {each for each in found if isinstance(each, Tensor) and each.kind == "parameter"}

    def unknowns(
        self, starts: Iterable[Version], user: Site, through_calls: bool = False
    ) -> Iterator[Value]:
        """The sources of these values that may have a graph which was lost.

        A batch has none. Nor has what a loop around the `user` of the values is given. With
        `through_calls`, a network, a loss or a library's function has only the graph of its inputs.
        """
        pending, seen, drawn = list(starts), set[object](), self._drawn_around(user)
        while pending:
            version = pending.pop()
            made, value = version.derivation, version.value
            if (made or value) in seen or (made and made.cut):
                continue
            seen.add(made or value)
            if made:
                names = [n for n in made.inputs if not _is_label(made, n)]
                pending += [each for name in names for each in self.operand(made, name)]
            elif isinstance(value, Tensor):
                if value.is_foreign or value.memory.gradient_of:
                    yield value
            elif not isinstance(value, Unknown):
                yield from () if isinstance(value, Symbol) or _is_option(value) else (value,)
            elif _was_given_graph(value):
                yield value
            elif value.formula or value.base is not value:
                pending += self.sources(version)
            elif self._is_plain(value, drawn):
                continue
            elif through_calls and (arguments := _arguments_of_call(value)) is not None:
                at, when = version.read_at, version.when
                pending += [each for given in arguments for each in self.read(given, at, when)]
            else:
                yield value

    def _is_plain(self, value: Unknown, drawn: set[Value]) -> bool:
        part: Value | None = value
        for _ in range(limits.NAME_PARTS):
            if not isinstance(part, Unknown):
                break
            made, package = self._state.derivations.get(part), part.qualified.partition(".")[0]
            if part.is_batch or part.is_setting or part in drawn or (made and made.cut):
                return True
            if package:
                return part is value or package in _WITHOUT_GRAPHS
            part = part.made_by[0] if part.made_by else part.owner
        return False

    def _drawn_around(self, user: Site) -> set[Value]:
        places = [(each.source, each.node) for each in user.stack() if each.is_placed]
        pending = [
            item
            for loop, source, item in self._state.machine.loop_items
            if any(source is file and _contains(loop, node) for file, node in places)
        ]
        drawn = set[Value]()
        while pending:
            if (item := pending.pop()) not in drawn:
                drawn.add(item)
                pending += item.frozen_parts() if isinstance(item, SequenceValue) else ()
        return drawn

    def walk(
        self, starts: Iterable[Version], since: float = 0, skip: Skip | None = None
    ) -> Iterator[Version]:
        """These and all that they were computed from, but for what is older than `since`."""
        pending, seen = list(starts), set[object]()
        while pending:
            version = pending.pop()
            made = version.derivation
            if (key := made or version.value) in seen or (skip and skip(version)):
                continue
            seen.add(key)
            if made is None or made.time >= since or made.operation == derivations.AS_TENSOR:
                yield version
                pending += self.sources(version)

    def sources(self, version: Version) -> list[Version]:
        if version.derivation:
            return self.inputs(version.derivation)
        parts = _parts_of_symbol(version.value) if isinstance(version.value, Symbol) else ()
        return [each for part in parts for each in self.read(part, version.read_at, version.when)]

    def inputs(self, made: Derivation) -> list[Version]:
        if made not in self._inputs:
            self._inputs[made] = [each for name in made.inputs for each in self.operand(made, name)]
        return self._inputs[made]

    def operand(self, made: Derivation, name: str) -> list[Version]:
        value = made.inputs.get(name, MISSING)
        if made.operation == derivations.AS_TENSOR and isinstance(value, Unknown):
            return [self._of_symbol(value, made.number, made.when)]
        return list(self.read(value, made.number, made.when))

    def read(
        self, value: object, at: int, when: Guard, depth: int = limits.REACHABLE_DEPTH
    ) -> Iterator[Version]:
        """One version for each path, and for each item of a container. Constants have none."""
        if isinstance(value, Array):
            value = value.tensor
        elif isinstance(value, Pieces):
            value = value.first
        elif isinstance(value, Unknown):
            value = roles.known(value).tensor or value
        if isinstance(value, Tensor):
            made, edges = value.history.before(at)
            yield Version(value, made, [e for e in edges if self._both(e[1], when)], at, when)
        elif isinstance(value, Symbol):
            yield self._of_symbol(value, at, when)
        elif isinstance(value, Choice | list):
            for part, guard in value if isinstance(value, list) else value.options:
                if there := self._both(when, guard):
                    yield from self.read(part, at, there, depth)
        elif isinstance(value, SequenceValue) and depth and (value.entries or not value.open):
            yield from self.read(value.entries, at, when, depth - 1)
        elif isinstance(value, Dictionary) and depth and not value.open:
            for part in value.slots.values():
                yield from self.read(part, at, when, depth - 1)
        elif isinstance(value, Value) and not (value is MISSING or isinstance(value, Const | Flag)):
            yield Version(value, None, [], at, when)

    def _of_symbol(self, value: Symbol, at: int, when: Guard) -> Version:
        graph = getattr(value, "tag", None)
        edges: list[Edge] = [(graph.node, graph.requires)] if isinstance(graph, roles.Graph) else []
        return Version(value, self._state.derivations.get(value), edges, at, when)


def _was_given_graph(value: Unknown) -> bool:
    """After `out[:, :2] *= scale`, any part of `out` may have a graph that its source had not."""
    holders = (value, *roles.owners(value))
    items = (item for holder in holders for item in holder.items.values())
    options = (option for item in items for option, _ in options_of(item))
    return any(isinstance(each, Tensor) and each.history.requires for each in options)


def _arguments_of_call(value: Unknown) -> list[Value] | None:
    """If the value is the result of a network, a loss or a library's function, or a part of one."""
    for _ in range(limits.NAME_PARTS):
        if value.made_by is None and isinstance(value.owner, Unknown):
            value = value.owner
    if value.made_by is None or value.made_by[0].stands_for_users_code:
        return None
    callee, args = value.made_by
    is_loss = name_guesses.is_weightless(callee.name)
    is_known = callee.qualified or is_loss or roles.is_network(callee)
    return args.values() if is_known and not args.open and args.values() else None


def _is_label(made: Derivation, argument: str) -> bool:
    return argument == "target" and bool(_TAKES_LABELS.search(made.operation))


def _is_option(value: Value) -> bool:
    """Such as a dtype, or a slice."""
    return isinstance(value, Slice) or bool(getattr(value, "qualified", ""))


def _contains(loop: ast.For, node: ast.AST) -> bool:
    return loop.lineno <= getattr(node, "lineno", 0) <= (loop.end_lineno or 0)


def _parts_of_symbol(value: Symbol) -> Iterable[Value]:
    if value.base is not value:
        return (value.base,)
    if value.formula:
        return value.formula.operands
    if not isinstance(value, Unknown):
        return ()
    if value.made_by:
        return (value.made_by[0], *value.made_by[1].values())
    return (value.owner,) if isinstance(value.owner, Unknown) else ()
