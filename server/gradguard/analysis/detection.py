"""Decides which of the model's observations are hazards, and under which rule."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from gradguard import limits
from gradguard.analysis import cuts, look_alikes
from gradguard.analysis.doubts import Doubt, Doubts
from gradguard.analysis.events import event, save_of, written_name
from gradguard.analysis.likely_options import LikelyOptions
from gradguard.autograd.engine import is_silent
from gradguard.autograd.graph import Backward, Leaf, Node, Slot, TapeEvent, Write
from gradguard.autograd.tape import Refusal
from gradguard.findings import Span
from gradguard.gaps import Reason
from gradguard.gradients.records import ASSUMED_OF_STEPS_BY_HAND, BY_HAND, SilentHazard
from gradguard.guards import FALSE, TRUE, Guard, Witnessed
from gradguard.hazards import Event, Hazard
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import Function
from gradguard.interpreter.values import Value
from gradguard.library.naming import name_of, network_of
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor.operands import reachable_tensors

if TYPE_CHECKING:
    from gradguard.analysis.untrained import Facts, Found

Cause = Write | Backward
_BETWEEN_CALLS = "nothing resets it between two calls of `{}`"


class Detection(NamedTuple):
    """A hazard, with the model's records of it."""

    hazard: Hazard
    site: Site  # where it shows
    synthetic_call: int
    backward: Backward | None = None
    slot: Slot | None = None
    cause: Cause | None = None
    reuse: tuple[Node, Node] | None = None  # the new work, and the old node that it builds on
    silent: SilentHazard | None = None


class HazardDetector:
    """Reads the records of a root that has ended, and keeps one hazard for each cause."""

    def __init__(self, state: TorchState, synthetic_calls: Mapping[int, Function]) -> None:
        self.state = state
        self.logic = state.logic
        self.synthetic_calls = synthetic_calls  # the made-up calls
        self.blamed_writes: set[ast.AST] = set()
        self.undecided: list[Site] = []  # causes that hang on something we cannot tell
        self._refused_writes: set[ast.AST] = set()
        self._reported: set[Hashable] = set()
        self._failing: set[Hashable] = set()  # the backwards that raise
        self._severed: set[Span] = set()  # those that a cut keeps from their parameters

    def detections(self) -> Iterator[Detection]:
        """Each is a warning, or is left out, if code that was not followed may undo it."""
        unapplied = self._unapplied()
        refused = {each for found in unapplied for each in found.refused}
        for detection, doubts in self._observed():
            if detection.slot and detection.slot.node in refused:
                continue  # torch raises before this graph is used
            site = detection.cause.site if detection.cause else detection.site
            if look_alikes.is_for_another_framework(site):
                continue
            found = list(doubts)
            if any(doubt.is_likely for doubt in found):
                self.undecided.append(site)
                continue
            hazard = detection.hazard
            claims = (self.state.assumed_at.get(each.node) for each in _sites(detection))
            assumptions = tuple(dict.fromkeys((*hazard.assumptions, *filter(None, claims))))
            assumptions = assumptions or tuple(doubt.assumption for doubt in found[:1])
            yield detection._replace(hazard=hazard._replace(assumptions=assumptions))
        for each in unapplied:
            if look_alikes.is_for_another_framework(each.site):
                continue
            if not self._is_moot(each.hazard) and self._is_new(each.hazard.rule, each.site.node):
                yield Detection(each.hazard, each.site, each.synthetic_call)

    def _unapplied(self) -> list[Found]:
        """The parameters and the backwards that no step applies."""
        state, m = self.state, self.state.machine
        if not (state.tape.backwards or state.refused_by_optimizers):
            return []
        from gradguard.analysis import discards, untrained

        path, m.path = m.path, TRUE
        try:
            return [*untrained.find(self._facts), *discards.DiscardSearch(self._facts).find()]
        finally:
            m.path = path

    @cached_property
    def _facts(self) -> Facts:
        from gradguard.analysis.untrained import Facts

        return Facts(self.state, self.synthetic_calls, self._assumptions)

    def _is_moot(self, hazard: Hazard) -> bool:
        """Whether mending a reported cause may well mend this too."""
        if not hazard.backward:
            return False
        failing = [
            each
            for each in self.state.tape.backwards
            if each.site.key() in self._failing and each.site.is_placed
            if event(each.site).span == hazard.backward.span
        ]
        if hazard.rule == "discarded-gradient":
            return bool(failing) or hazard.backward.span in self._severed
        # A parameter is lost whatever its backward does, unless the same line makes that raise.
        blame = hazard.blame.span
        sites = (slot.node.site for each in failing for slot, _, _ in each.failures)
        spans = (event(site).span for site in sites if site.is_placed)
        return any(s.file == blame.file and blame.line <= s.line <= blame.end_line for s in spans)

    def _observed(self) -> Iterator[tuple[Detection, Iterable[Doubt]]]:
        """Consequences of a reported cause are left out."""
        doubts = Doubts(self.state)
        tape = self.state.tape
        for refusal in tape.refusals:
            if hazard := self._refused(refusal):
                write = refusal.write
                yield (
                    Detection(hazard, write.site, write.synthetic_call, cause=write),
                    doubts.of_refusal(refusal),
                )
        for backward in tape.backwards:
            for found in self._failed(backward):
                assert found.slot and found.cause
                old = found.reuse[1] if found.reuse else None
                yield found, doubts.of_failure(backward, found.slot, found.cause, old)
        self.state.ledger.close()
        silent_hazards = self.state.silent_hazards
        # An optimizer of the project's own may show both at its call and at its write.
        by_hand = {each.backward for each in silent_hazards if each.variant == BY_HAND}
        for silent in silent_hazards:
            if (
                silent.backward in by_hand
                and event_of(silent.blame).site.node in self.state.assumed_at
            ):
                continue
            if hazard := self._silent(silent):
                blame = event_of(silent.blame)
                yield (
                    Detection(hazard, blame.site, blame.synthetic_call, silent=silent),
                    doubts.of_silent_hazard(silent),
                )
        for hazard, site, call in cuts.find(self.state, self._assumptions, {*self.synthetic_calls}):
            if site.key() not in self._failing:
                if hazard.rule == "severed-graph" and hazard.backward:
                    self._severed.add(hazard.backward.span)
                yield Detection(hazard, site, call), ()
        for rule, site in self.state.direct_hazards:
            yield Detection(Hazard(rule, event(site)), site, 0), ()

    def _assumptions(self, when: Guard, context: Guard, at: TapeEvent) -> tuple[str, ...] | None:
        with self.state.machine.at(at.site):
            return self.logic.assumptions_for(
                when, context, at.time, self._witnessed, LikelyOptions(self.state.machine)
            )

    def _witnessed(self, hazard: Guard, context: Guard) -> Iterable[Guard]:
        return self._witness_search(hazard, context) if self.logic.subjects(hazard, context) else ()

    @cached_property
    def _witness_search(self) -> Witnessed:
        from gradguard.analysis.witness import WitnessSearch  # most hazards depend on no test

        return WitnessSearch(self.logic)

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self._reported
        self._reported.add(key)
        return is_new

    def _refused(self, refusal: Refusal) -> Hazard | None:
        write = refusal.write
        if write.site.node in self.blamed_writes:
            return None
        assumptions = self._assumptions(refusal.when, refusal.context, write)
        if assumptions is None and (always := self._on_any_tensor(refusal)) != refusal.when:
            assumptions = self._assumptions(always, refusal.context, write)
        if assumptions is None:
            return None
        self.blamed_writes.add(write.site.node)
        self._refused_writes.add(write.site.node)
        is_leaf = refusal.kind == "leaf"
        return Hazard(
            "inplace-on-leaf" if is_leaf else "inplace-on-view",
            event(_blamed_site(write)),
            variant=("view" if write.variable.is_view else "") if is_leaf else refusal.kind,
            tensor=written_name(write),
            origin=_event_if_placed(refusal.origin),
            assumptions=assumptions,
        )

    def _on_any_tensor(self, refusal: Refusal) -> Guard:
        """Where it cannot be told which of several tensors a statement writes, all may refuse."""
        alike = (
            each.when
            for each in self.state.tape.refusals
            if (each.kind, each.context) == (refusal.kind, refusal.context)
            and each.write.site.is_same_code(refusal.write.site)
        )
        return reduce(self.logic.either, alike)

    def _failed(self, backward: Backward) -> Iterator[Detection]:
        # One line may be the cause through different tensors on different paths.
        causes: dict[tuple[ast.AST, type], list[tuple[Slot, Guard, Cause]]] = {}
        for slot, when, cause in backward.failures:
            if slot.node.site.node in self._refused_writes:
                continue  # torch never makes that node
            if self._is_kept_until_last_pass(slot.node, cause, backward):
                with self.state.machine.at(backward.site):
                    self.logic.give_up(Reason.UNDECIDED_HAZARD)
                continue
            causes.setdefault((cause.site.node, type(cause)), []).append((slot, when, cause))
        explained_before = 0.0
        blamed_slots: set[Slot] = set()
        for failures in causes.values():
            failures = [f for f in failures if f[0].node.time > explained_before]
            # Where the checkpoint is optional, the error without it is the plainer story.
            failures.sort(key=lambda failure: bool(_checkpoint_variant(failure[0])))
            failures = [f for f in failures if not self.logic.is_lost(f[1])] or failures[:1]
            total = FALSE
            for _, when, _ in failures:
                total = self.logic.either(total, when)
            assumptions = self._assumptions(total, backward.when, backward) if total else None
            if assumptions is None:
                self.undecided += [cause.site for _, _, cause in failures[:1]]
                continue
            slot, cause, assumptions = self._clearest(failures, backward, assumptions)
            if not assumptions and self._may_never_coincide(total, backward, cause):
                assumptions = ("the conditions around these lines can hold together",)
            earlier = _earlier_run(backward, slot.node)
            reuse = _first_reuse(backward, slot.node, earlier) if earlier else None
            if reuse and reuse[1].site.node in self._refused_writes:
                continue  # nor does a leaf come to carry a graph through that node
            is_stale = reuse is not None and (isinstance(cause, Backward) or cause.kind == "step")
            if cause.synthetic_call != backward.synthetic_call:
                if not (is_stale and earlier and cause.synthetic_call == earlier.synthetic_call):
                    continue
                assumptions += (
                    _BETWEEN_CALLS.format(self.synthetic_calls[backward.synthetic_call].name),
                )
            self._failing.add(backward.site.key())
            if is_stale and earlier and reuse:
                explained_before = earlier.time
                hazard = self._stale(backward, slot, cause, self._handover(reuse, earlier))
            elif isinstance(cause, Backward):
                explained_before = cause.time
                hazard = self._twice(backward, slot, cause)
            elif slot in blamed_slots and (
                cause.kind != "step" or cause.site.node in self.state.assumed_at
            ):
                continue  # the first write is the one to mend; then we look again
            else:
                hazard = self._overwritten(backward, slot, cause)
                if not is_silent(slot, cause):
                    blamed_slots.update(failure[0] for failure in failures)
            if hazard:
                hazard = hazard._replace(assumptions=assumptions)
                yield Detection(
                    hazard, backward.site, backward.synthetic_call, backward, slot, cause, reuse
                )

    def _is_kept_until_last_pass(self, node: Node, cause: Cause, backward: Backward) -> bool:
        """A loop decides `retain_graph` anew in each pass, for a graph that was made before it.

        That is how one writes "all but the last", in more ways than we can tie to the loop's end.
        """
        if not (isinstance(cause, Backward) and cause in backward.previous):
            return False
        if cause.retains in (FALSE, backward.retains):
            return False
        loops = self._facts.loops_around(backward.site)
        return bool(loops) and loops[-1] not in self._facts.loops_around(node.site)

    def _may_never_coincide(self, fails: Guard, backward: Backward, cause: Cause) -> bool:
        """It fails only sometimes, and the backward's own test may rule out just those times."""
        is_sometimes = self.logic.without(backward.when, fails) != FALSE
        return is_sometimes and self.logic.has_own_unsure_tests(backward.when, cause.when)

    def _clearest(
        self,
        failures: list[tuple[Slot, Guard, Cause]],
        backward: Backward,
        assumptions: tuple[str, ...],
    ) -> tuple[Slot, Cause, tuple[str, ...]]:
        """The failure nearest to the loss that needs no more assumptions than all together."""
        for slot, when, cause in failures[: limits.COMPARED_FAILURES]:
            own = self._assumptions(when, backward.when, backward)
            if own is not None and bool(own) == bool(assumptions):
                return slot, cause, own
        return failures[0][0], failures[0][2], assumptions

    def _stale(self, backward: Backward, slot: Slot, cause: Cause, reuse: Site) -> Hazard | None:
        if not self._is_new("carried", backward.site.node):
            return None
        is_freed = isinstance(cause, Backward)
        return Hazard(
            "stale-graph",
            event(reuse, 2),
            variant="freed" if is_freed else "overwritten",
            save=save_of(slot, 1),
            write=None if is_freed else event(cause.site, 1),
            earlier_backward=event(cause.site, 1) if is_freed else None,
            backward=event(backward.site, 2),
        )

    def _twice(self, backward: Backward, slot: Slot, earlier: Backward) -> Hazard | None:
        if not self._is_new("carried", backward.site.node):
            return None
        return Hazard(
            "backward-twice",
            event(backward.site),
            save=save_of(slot),
            backward=event(backward.site),
            earlier_backward=event(earlier.site),
        )

    def _overwritten(self, backward: Backward, slot: Slot, write: Write) -> Hazard | None:
        if write.site.node in self.blamed_writes:
            return None
        self.blamed_writes.add(write.site.node)
        silent = is_silent(slot, write)
        hazard = Hazard(
            "untracked-write" if silent else "inplace-on-saved",
            event(_blamed_site(write)),
            variant=write.variant or _checkpoint_variant(slot),
            tensor=written_name(write),
            save=save_of(slot),
            write=event(write.site),
            backward=None if backward.is_assumed else event(backward.site),
            origin=_event_if_placed(write.origin.site) if write.origin else None,
        )
        if write.kind != "step":
            return hazard
        applied = [b for b in self.state.tape.backwards if slot.node.time < b.time < write.time]
        return hazard._replace(
            rule="step-before-backward",
            variant="checkpoint" if slot.is_read_again else "fused" if silent else "",
            earlier_backward=event(applied[-1].site) if applied else None,
        )

    def _handover(self, reuse: tuple[Node, Node], earlier: Backward) -> Site:
        """The outermost call that is handed the old tensor: there the user can detach it."""
        consumer, old = reuse
        carried = [v.memory for v in consumer.inputs if not v.history.leaf]
        site: Site = consumer.site
        m = self.state.machine
        while (call := site.frame.site) and (given := site.frame.arguments):
            values: list[Value] = [v for v in given.values() if not hasattr(v, "attrs")]
            tensors = [tensor for value in values for tensor, _ in reachable_tensors(m, value, 1)]
            if not any(
                t.memory in carried and any(to is old for to, _ in t.history.edges) for t in tensors
            ):
                break
            if any(outer.frame is site.frame for outer in self._sites_of_backwards(earlier)):
                break
            site = call
        return site

    def _sites_of_backwards(self, earlier: Backward) -> Iterator[Site]:
        later = (b for b in self.state.tape.backwards if b is earlier or earlier in b.previous)
        return (site for backward in later for site in backward.site.stack())

    def _skips_a_fresh_start(self, silent: SilentHazard) -> bool:
        """Under `if step > 0`, a line runs in the first pass only when a run is resumed."""
        logic = self.logic
        is_same_counter = {*logic.subjects(silent.when)} & {*logic.subjects(silent.again)}
        return bool(is_same_counter and logic.without(silent.again, silent.when))

    def _assumptions_of_silent(self, silent: SilentHazard) -> tuple[str, ...] | None:
        blame = event_of(silent.blame)
        if (found := self._assumptions(silent.when, silent.when, blame)) is not None:
            return tuple(dict.fromkeys(found + self.logic.claims_behind(silent.when)))
        if silent.rule != "missing-zero-grad":
            return None
        # No path clears the gradients. Only which parameters get one is too complex to tell.
        paths = (entry.when for entry in silent.other_entries().values())
        when = reduce(self.logic.both, paths, blame.when)
        found = self._assumptions(when, when, blame) if when else None
        return None if found is None else (*found, "both backwards reach the same parameters")

    def _silent(self, silent: SilentHazard) -> Hazard | None:
        entries, blame = silent.other_entries(), event_of(silent.blame)
        synthetic_call = blame.synthetic_call
        if any(entry.site in self._failing for entry in entries.values()):
            return None
        if (assumptions := self._assumptions_of_silent(silent)) is None:
            self.undecided.append(blame.site)
            return None
        if self._skips_a_fresh_start(silent):
            return None
        leaf = silent.parameter if isinstance(silent.parameter, Leaf) else None
        weights = leaf.variable if leaf and isinstance(leaf.variable, Value) else None
        is_guess = any(getattr(each.event, "is_across_gap", False) for each in entries.values())
        if silent.rule == "gradient-leak" and (weights is None or is_guess):
            return None
        if any(event_of(entry).synthetic_call != synthetic_call for entry in entries.values()):
            if (
                silent.rule != "missing-zero-grad"
                or weights is None
                or synthetic_call not in self.synthetic_calls
            ):
                return None
            assumptions += (_BETWEEN_CALLS.format(self.synthetic_calls[synthetic_call].name),)
        if leaf and (weights is None or weights in self.state.guessed_weights):
            assumptions += ("the code that gradguard cannot read leaves the gradients alone",)
        if silent.variant == BY_HAND:
            assumptions += (ASSUMED_OF_STEPS_BY_HAND,)
        if not self._is_new(silent.rule, blame.site.node):
            return None
        events: dict[str, Any] = {
            field: event(event_of(entry).site) for field, entry in entries.items()
        }
        name = (network_of(weights) or name_of(weights)) if weights else ""
        return Hazard(
            silent.rule, event(blame.site), silent.variant, name, assumptions=assumptions, **events
        )


def _sites(detection: Detection) -> Iterator[Site]:
    """Of all that happens in the hazard's story."""
    slot, cause, silent = detection.slot, detection.cause, detection.silent
    entries = (silent.blame, *silent.other_entries().values()) if silent else ()
    events = (slot and slot.node, cause, detection.backward, *map(event_of, entries))
    yield from (each.site for each in events if each)
    if isinstance(cause, Write) and cause.origin:
        yield cause.origin.site


def _event_if_placed(site: Site | None) -> Event | None:
    return event(site) if site and site.is_placed else None


def _blamed_site(write: Write) -> Site:
    """A layer inside a Sequential is only ever named where it is built."""
    origin = write.origin
    return origin.site if origin and origin.in_sequence and origin.site.is_placed else write.site


def _earlier_run(backward: Backward, node: Node) -> Backward | None:
    """The last time that this same backward ran, if that was after the node was made."""
    # A loop over several optimizers runs the same line again within one iteration.
    owner = backward.entry and backward.entry.optimizer
    same = (
        b
        for b in backward.previous
        if not (owner and b.entry and b.entry.optimizer not in (None, owner))
    )
    return next((b for b in reversed(list(same)) if b.time > node.time), None)


def _first_reuse(backward: Backward, failing: Node, earlier: Backward) -> tuple[Node, Node] | None:
    """The first forward work since `earlier` that builds on the old graph, and the node it uses."""
    leads = {failing}
    for node in reversed(backward.reach):
        for target, _ in node.edges:
            if isinstance(target, Node) and target in leads:
                if node.time > earlier.time and node.site.is_placed:
                    return node, target
                leads.add(node)
    return None


def _checkpoint_variant(slot: Slot) -> str:
    return "recomputed" if slot.is_read_again else "checkpoint" if slot.recomputation else ""
