"""What the rules about cuts ask of a root: its rounds, its gaps, and the words for a cut."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, reduce
from typing import NamedTuple

from gradguard.analysis import backward_status
from gradguard.analysis.events import event
from gradguard.autograd.graph import Backward, Edge, Leaf, Node, TapeEvent
from gradguard.gradients import intent
from gradguard.guards import TRUE, Guard
from gradguard.hazards import Event, Hazard
from gradguard.interpreter.frames import Site
from gradguard.library.exposure import Reach
from gradguard.library.naming import count_others, name_of
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor.provenance import Cut, Provenance
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer

RULE = "severed-graph"
# For a hazard's guard, its context and its event: what it rests on, or None with no witness.
Assumptions = Callable[[Guard, Guard, TapeEvent], tuple[str, ...] | None]


class Found(NamedTuple):
    hazard: Hazard
    site: Site  # where it shows
    synthetic_call: int


class Step(NamedTuple):
    event: TapeEvent
    optimizer: Optimizer


class Root:
    def __init__(self, state: TorchState, assumptions: Assumptions, made_up: set[int]) -> None:
        self.state, self.logic = state, state.logic
        self.assumptions = assumptions
        self.made_up = made_up
        self.provenance = Provenance(state)
        self.is_quick = state.logic.shortcuts.were_taken
        self.backwards = [each for each in state.tape.backwards if each.derivation]
        self.steps = [
            Step(event_of(entry), entry.optimizer)
            for entry in state.steps
            if isinstance(entry.optimizer, Optimizer)
        ]
        self.refused: set[ast.AST] = set()  # the backwards that raise
        self.explained: set[Leaf] = set()  # a cut has been blamed for these
        self._held: dict[Optimizer, set[Leaf]] = {}

    @cached_property
    def all_runs(self) -> list[list[Backward]]:
        """Those of each backward."""
        runs: dict[object, list[Backward]] = {}
        for backward in self.backwards:
            runs.setdefault(backward.site.key(), []).append(backward)
        return [*runs.values()]

    @cached_property
    def runs(self) -> list[list[Backward]]:
        """After the first, a quick run's shortcuts may take a gradient past a cut."""
        return [self._beside(each[0]) if self.is_quick else each for each in self.all_runs]

    def context(self, backward: Backward) -> Guard:
        """The paths on which its line runs."""
        return reduce(self.logic.either, (each.when for each in self._beside(backward)))

    def _beside(self, backward: Backward) -> list[Backward]:
        """A loss that is a number on some paths has a run for each of its values."""
        group: list[Backward] = []
        for each in next(runs for runs in self.all_runs if backward in runs):
            if any(self.logic.both(each.when, other.when) for other in group):
                if backward in group:
                    break
                group = []
            group.append(each)
        return group

    def is_whole(self) -> bool:
        """Whether the root was followed to its end."""
        return not backward_status.endings(self.state.machine.gaps)

    def held_by(self, optimizer: Optimizer) -> set[Leaf]:
        if optimizer not in self._held:
            m = self.state.machine
            path, m.path = m.path, TRUE
            tensors = (*optimizer.parameters(m), *optimizer.guessed)
            self._held[optimizer], m.path = {tensor.leaf() for tensor in tensors}, path
        return self._held[optimizer]

    @cached_property
    def held(self) -> set[Leaf]:
        return set[Leaf]().union(*map(self.held_by, self.state.optimizers))

    def steps_after(self, backward: Backward) -> list[Step]:
        """Those of its round: up to the first backward that follows a step."""
        steps = [
            step
            for step in self.steps
            if step.event.time > backward.time
            and step.event.synthetic_call == backward.synthetic_call
            and self.logic.both(step.event.when, backward.when)
        ]
        later = (b.time for b in self.backwards if steps and b.time > steps[0].event.time)
        end = next(later, float("inf"))
        return [step for step in steps if step.event.time < end]

    def cuts_of(self, leaves: set[Leaf], backward: Backward) -> list[Cut]:
        """Those on the way to its loss that have one of these behind them."""
        cuts = self.provenance.cuts_before(backward)
        if leaves.isdisjoint(leaves_behind(edge for cut in cuts for edge in cut.edges)):
            return []
        return [cut for cut in cuts if not leaves.isdisjoint(leaves_behind(cut.edges))]

    def may_be_changed(self, tensors: Collection[Tensor], until: float) -> bool:
        """Whether code that was not followed could get at one of these."""
        return bool(tensors) and any(
            not self._reach.of(each).isdisjoint(tensors)
            for each in self.state.exposures
            if each.time <= until and each.kind != "forward" and not each.is_inert
        )

    def may_switch_mode(self, since: float, at: float) -> bool:
        """Whether code that was not followed may have set the grad mode in between."""
        return any(
            (each.kind == "scope" and each.time <= at <= each.until)
            or (each.kind == "cut-off" and since <= each.time <= at)
            for each in self.state.exposures
            if not each.is_inert
        )

    def is_toggled(self, cut: Cut) -> bool:
        site = cut.site
        return intent.is_toggled(site.source.code(site.node), around(site), cut.kind == "no-grad")

    def severed(
        self,
        variant: str,
        cut: Cut,
        lost: set[Leaf],
        backward: Backward,
        assumptions: tuple[str, ...],
        step: Step | None = None,
        among: Collection[Leaf] = (),
        is_whole_loss: bool = False,
    ) -> Found:
        """Of `among`, those behind the same line's other cuts are lost too, as in a loop."""
        from gradguard.analysis.cuts import evidence  # healthy code needs none

        self.explained.update(lost)
        alike = (c for c in self.provenance.cuts_before(backward) if c.site.node is cut.site.node)
        lost = lost | set(leaves_behind(e for c in alike for e in c.edges)).intersection(among)
        name, origin = describe_parameter(lost)
        hazard = Hazard(
            RULE,
            _event_of(cut),
            variant,
            name,
            backward=event(backward.site),
            step=event(step.event.site) if step else None,
            origin=origin,
            cut=cut.kind,
            others=count_others(each.variable for each in lost),
            is_whole_loss=is_whole_loss,
            is_for_numpy=evidence.is_for_numpy(self, cut, backward),
            assumptions=assumptions,
            evidence=evidence.of_cut(self, cut, backward),
        )
        return Found(hazard, backward.site, backward.synthetic_call)

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.state.machine)


def _event_of(cut: Cut) -> Event:
    """A decorator is evaluated once, but it cuts in a call of its function."""
    for site in cut.derivation.site.stack():
        function = site.frame.function
        if function and cut.site.node in getattr(function.node, "decorator_list", ()):
            return event(cut.site)._replace(calls=event(site).calls)
    return event(cut.site)


def describe_parameter(leaves: Iterable[Leaf]) -> tuple[str, Event | None]:
    """The name of the oldest, and where it is made."""
    tensors = [each.variable for each in leaves if isinstance(each.variable, Tensor)]
    if not tensors:
        return "", None
    first = min(tensors, key=lambda tensor: tensor.memory.number)
    site = first.leaf().site
    return name_of(first), event(site) if site and site.is_placed else None


def leaves_behind(edges: Iterable[Edge]) -> Iterator[Leaf]:
    pending, seen = [target for target, _ in edges], set[Node | Leaf]()
    while pending:
        if (target := pending.pop()) not in seen:
            seen.add(target)
            if isinstance(target, Leaf):
                yield target
            else:
                pending += [to for to, _ in target.edges]


def around(site: Site) -> list[ast.AST]:
    """The nodes that hold the site's line, outermost first."""
    line, found = getattr(site.node, "lineno", 0), list[ast.AST]()
    pending: list[ast.AST] = [site.source.tree]
    while pending:
        for child in ast.iter_child_nodes(pending.pop(0)):
            if not hasattr(child, "lineno"):
                pending.append(child)
            elif child.lineno <= line <= getattr(child, "end_lineno", 0):
                found.append(child)
                pending.append(child)
    return found
