"""What a root has shown of parameters and optimizers. Each fact is worked out when first needed."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from gradguard.analysis import backward_status
from gradguard.analysis.doubts import texts_of
from gradguard.analysis.events import event
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap
from gradguard.autograd.graph import Backward, Leaf, Memory, Node, TapeEvent
from gradguard.gaps import Reason
from gradguard.gradients.log import Logged
from gradguard.guards import Guard
from gradguard.hazards import FixEvidence, Hazard, Repair
from gradguard.interpreter.choice import Choice
from gradguard.interpreter.frames import Site
from gradguard.interpreter.machine import Evaluation
from gradguard.interpreter.values import Value
from gradguard.library import name_guesses
from gradguard.library.exposure import Exposure, Reach
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor.tensors import Tensor
from gradguard.shortcuts import NeedsExactRun
from gradguard.source.files import SourceFile

RULE = "untrained-parameter"
_COPIES = ("copy_", "load_state_dict", "index assignment", "set_")
# For a hazard's guard and its statement's: what it rests on, or None if it has no witness.
Assumptions = Callable[[Guard, Guard, TapeEvent], tuple[str, ...] | None]


class Found(NamedTuple):
    hazard: Hazard
    site: Site
    synthetic_call: int
    refused: frozenset[Node | Leaf] = frozenset()  # the graph of a tensor that torch refuses


class Facts:
    def __init__(
        self, state: TorchState, made_up: Container[int], assumptions_for: Assumptions
    ) -> None:
        self.made_up = made_up  # the numbers of the made-up calls
        self.assumptions_for = assumptions_for
        self.state, self.m, self.logic = state, state.machine, state.logic
        self.steps = [each for each in state.ledger.log if each.kind == "step"]
        self.blamed: set[Tensor] = set()  # one cause, one finding
        self._trees: dict[SourceFile, ParentMap] = {}

    @cached_property
    def is_complete(self) -> bool:
        """Else what seems to be missing may lie in the part that was not followed."""
        gaps = self.m.gaps
        has_forgotten = any(gap.reason is Reason.FORGOTTEN_ENTRIES for gap in gaps)
        return not (has_forgotten or backward_status.endings(gaps))

    @cached_property
    def held(self) -> set[object]:
        """The leaves that any optimizer holds, at any time and on any path."""
        found = {leaf for step in self.steps for leaf in step.leaves}
        for optimizer in self.state.optimizers:
            found.update(tensor.leaf() for tensor in (*optimizer.ever_held, *optimizer.guessed))
        return {*found}

    @cached_property
    def used(self) -> set[object]:
        """The leaves whose gradient the program reads, or may read out of sight."""
        found = self.state.read_gradients | self.state.unknown_gradients
        asked = (each for each in self.state.tape.backwards if not (each.entry or each.is_assumed))
        return {*found, *(leaf for each in asked for leaf in each.leaves)}

    @cached_property
    def orphans(self) -> dict[Tensor, list[Backward]]:
        """The parameters that no optimizer holds, with the backwards that give them a gradient."""
        found: dict[Tensor, list[Backward]] = {}
        for backward in self.state.tape.backwards:
            for leaf in backward.leaves.keys() - self.held - self.used:
                tensor = leaf.variable
                is_parameter = isinstance(tensor, Tensor) and tensor.kind == "parameter"
                if is_parameter and self.logic.without_guesses(backward.leaves[leaf]):
                    assert isinstance(tensor, Tensor)
                    found.setdefault(tensor, []).append(backward)
        return dict(sorted(found.items(), key=lambda item: item[0].memory.number))

    def is_loaded(self, tensor: Tensor) -> bool:
        """Or copied, as a teacher is."""
        if tensor in self.state.loaded or tensor.swaps or _was_copied_into(tensor.memory):
            return True
        original = tensor.memory.copy_of
        while original and not (original in self._telling or _was_copied_into(original)):
            original = original.copy_of  # a copy of a new layer is as new
        return original is not None

    @cached_property
    def _telling(self) -> set[Memory]:
        """The memory of the parameters that are trained or loaded."""
        held = (tensor for each in self.state.optimizers for tensor in each.ever_held)
        return {each.memory for each in (*held, *self.state.loaded) if isinstance(each, Tensor)}

    @property
    def evaluations(self) -> list[Evaluation]:
        """A quick run does not keep them, so ask only once there is a suspicion."""
        if self.logic.shortcuts.were_taken:
            raise NeedsExactRun
        return self.m.evaluations

    @cached_property
    def evaluated(self) -> set[ast.AST]:
        return {node for node, _, _, _ in self.evaluations}

    def is_updated_by_hand(self, tensor: Tensor) -> bool:
        since = self.orphans[tensor][0].time
        return any(write.time > since for write in (*tensor.memory.writes, *tensor.swaps))

    def is_exposed(
        self,
        values: Iterable[object],
        but_for_schedules: bool = False,
        counts: Callable[[Exposure], bool] = lambda _: True,
    ) -> bool:
        """Whether code that was not followed could hold, step, read or load one of these."""
        wanted = set(values)
        for exposure in self.state.exposures:
            if exposure.callbacks and not wanted.isdisjoint(
                reached := self.reach.from_values(exposure.callbacks)
            ):
                texts = texts_of(exposure.callbacks, reached)
                if any(map(name_guesses.may_handle_parameters, texts)):
                    return True
            if exposure.only_reads_values or exposure.package == "wandb":
                continue
            if but_for_schedules and name_guesses.only_follows_training(_name(exposure)):
                continue
            if counts(exposure) and not wanted.isdisjoint(reached := self._reached(exposure)):
                unrun = list(texts_of([exposure.code], reached))
                if exposure.kind != "cut-off" or not unrun:
                    return True
                if any(map(name_guesses.may_handle_parameters, unrun)):
                    return True
        return False

    def _reached(self, exposure: Exposure) -> set[Value]:
        if exposure.kind in ("forward", "scope"):  # neither is handed the object around it
            return self.reach.from_values(exposure.given)
        return self.reach.of(exposure)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.m)

    def step_after(self, backward: Backward, optimizer: object = None) -> Logged | None:
        for step in self.steps:
            is_later = step.entry and event_of(step.entry).time > backward.time
            is_wanted = is_later and optimizer in (None, step.optimizer)
            if is_wanted and self.logic.both(step.when, backward.when):
                return step
        return None

    def has_gradient_at(self, step: Logged, since: Backward, leaves: frozenset[Leaf]) -> bool:
        """Whether a backward reaches one of the leaves, in the step's round."""
        assert step.entry
        until = event_of(step.entry).time
        own = (event_of(s.entry).time for s in self.steps if s.entry and s.leaves == step.leaves)
        start = max((time for time in own if time < since.time), default=0)
        runs = (each for each in self.state.tape.backwards if start < each.time < until)
        return any(not leaves.isdisjoint(each.leaves) for each in runs)

    def may_add_groups(self, step: Logged) -> bool:
        """The passes that were made may all come before the epoch that adds a group."""
        assert step.entry
        return any(
            isinstance(node, ast.Attribute)
            and node.attr == "add_param_group"
            and node.value not in self.evaluated
            for source in {site.source for site in event_of(step.entry).site.stack()}
            if "add_param_group" in source.text
            for node in ast.walk(source.tree)
        )

    def is_caught(self, site: Site) -> bool:
        """Whether a handler stands ready for the `ValueError` of an optimizer."""
        around = (s for each in site.stack() for s in self.tree(each).statements(each.node))
        handlers = (h for s in around if isinstance(s, ast.Try) for h in s.handlers)
        return any(h.type and "ValueError" in ast.unparse(h.type) for h in handlers)

    def passed_over(
        self,
        variant: str,
        blame: Site,
        name: str,
        tensor: Tensor,
        backward: Backward,
        step: Logged | None,
        repair: Repair | None = None,
        assumptions: tuple[str, ...] = (),
    ) -> Found:
        when = backward.leaves[tensor.leaf()]
        hazard = Hazard(
            RULE,
            event(blame),
            variant,
            name,
            backward=None if backward.is_assumed else event(backward.site),
            step=event(event_of(step.entry).site) if step and step.entry else None,
            assumptions=(*assumptions, *self.logic.claims_behind(when)),
            evidence=FixEvidence(repair=repair),
        )
        return Found(hazard, blame, backward.synthetic_call)

    def tree(self, site: Site) -> ParentMap:
        if site.source not in self._trees:
            self._trees[site.source] = ParentMap(site.source.tree)
        return self._trees[site.source]

    def loops_around(self, site: Site) -> list[ast.AST]:
        """Outermost first, through all calls."""
        around = (s for each in site.stack() for s in self.tree(each).statements(each.node))
        loops: list[ast.AST] = [each for each in around if isinstance(each, ast.For | ast.While)]
        return loops[::-1]

    def uses_of(self, value: Value, since: float = -1) -> Iterator[Site]:
        """The expressions that had this value, in the order of time."""
        for node, each, frame, time in self.evaluations:
            is_it = each is value or (
                type(each) is Choice and any(option is value for option, _ in each.options)
            )
            if is_it and time >= since:
                yield Site(node, frame)

    def stores_of(self, value: Value, since: float = -1) -> Iterator[tuple[Site, ast.expr]]:
        """The assignments that put it into an attribute or an item, each with its target."""
        for use in self.uses_of(value, since):
            statement = self.tree(use).parent(use.node)
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is use.node:
                for target in (
                    statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                ):
                    if isinstance(target, ast.Attribute | ast.Subscript):
                        yield Site(statement, use.frame), target


def outside_constructors(site: Site) -> Site:
    while site.frame.function and site.frame.function.name == "__init__":
        if not (site.frame.site and site.frame.site.is_placed):
            break
        site = site.frame.site
    return site


def _was_copied_into(memory: Memory) -> bool:
    return any(write.operation in _COPIES or write.kind == "swap" for write in memory.writes)


def _name(exposure: Exposure) -> str:
    site = exposure.site
    return site.source.code(getattr(site.node, "func", site.node)) if site.is_placed else ""
