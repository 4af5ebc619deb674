"""Asks, for each rule, the questions that its fixes depend on."""

from __future__ import annotations

from gradguard.analysis.detection import Detection
from gradguard.analysis.events import event
from gradguard.analysis.fix_evidence import (
    carriers,
    copies,
    delays,
    detach_points,
    overwrites,
    redoing,
    training,
)
from gradguard.analysis.fix_evidence.evaluation_index import EvaluationIndex
from gradguard.autograd.graph import Backward, Leaf, Node, Write
from gradguard.gradients.records import SilentHazard
from gradguard.hazards import FixEvidence
from gradguard.library.state import event_of
from gradguard.library.training.optimizers import Optimizer


def gather(index: EvaluationIndex, detection: Detection) -> FixEvidence:
    backward, cause = detection.backward, detection.cause
    if detection.hazard.evidence != FixEvidence():  # its rule has gathered its own
        return detection.hazard.evidence
    if detection.silent:
        return _of_silent_hazard(index, detection.silent)
    if backward and detection.hazard.rule == "stale-graph" and detection.reuse:
        return _of_stale_graph(index, backward, detection.reuse)
    if backward and isinstance(cause, Backward):
        return _of_second_backward(index, backward, cause)
    if not isinstance(cause, Write) or cause.variant == "ddp":
        return FixEvidence()
    if cause.variant == "gradient":
        return FixEvidence(overwrites.describe_overwrite(index, cause))
    is_weight = detection.slot is not None and detection.slot.role == "weight"
    evidence = _of_order(index, cause, backward, is_weight) if backward else FixEvidence()
    if cause.kind == "step":
        return evidence
    saved, can_copy = copies.find_saved_expressions(index, cause) if backward else ((), False)
    overwrite = overwrites.describe_overwrite(index, cause)
    return evidence._replace(overwrite=overwrite, saved=saved, can_copy=can_copy)


def _of_order(
    index: EvaluationIndex, write: Write, backward: Backward, is_weight: bool
) -> FixEvidence:
    failures = [f for f in backward.failures if f[2].site.node is write.site.node]
    failing = {slot.node for slot, _, _ in failures}
    if write.kind != "step" and not is_weight:
        delay = delays.find_delay(index, write, backward, None)
        return FixEvidence(delay=delay if delay and delay.is_exact else None)
    stepped = {cause.variable.leaf() for _, _, cause in failures if isinstance(cause, Write)}
    optimizers = training.trained_by(index, backward, stepped)
    kept = set().union(*(training.leaves_of(index, optimizer) for optimizer in optimizers))
    limit = training.limit(index, backward, optimizers)
    is_beside_the_way = bool(kept) and failing.isdisjoint(training.leading_to(backward, kept))
    found = detach_points.to_foreign_graph(index, backward, failing) if is_beside_the_way else []
    last_write = max(cause.time for _, _, cause in failures)
    return FixEvidence(
        limit=limit and limit._replace(suffices=is_beside_the_way),
        delay=delays.find_delay(index, write, backward, kept if limit else None),
        redo=redoing.find_redo(index, backward, failing, last_write),
        detach_points=detach_points.expressions(index, backward, found),
    )


def _of_stale_graph(
    index: EvaluationIndex, backward: Backward, reuse: tuple[Node, Node]
) -> FixEvidence:
    earlier = [run for run in backward.previous if run.time < reuse[0].time][-1]
    failing = {slot.node for slot, _, _ in backward.failures if slot.node.time < earlier.time}
    found = detach_points.to_older_graph(backward, failing, earlier.time)
    if not training.reached_without(backward, {maker for _, maker in found}):
        found = []  # a detach would leave the loss with no graph at all
    return FixEvidence(
        carrier=carriers.find_carrier(index, backward, earlier, found),
        logged=carriers.logged_loss(index, earlier, found),
        redo=redoing.find_redo(index, backward, failing, earlier.time),
        detach_points=detach_points.expressions(index, backward, found),
    )


def _of_second_backward(
    index: EvaluationIndex, backward: Backward, earlier: Backward
) -> FixEvidence:
    failing = {slot.node for slot, _, cause in backward.failures if cause is earlier}
    are_rivals = training.own_optimizer(earlier) is not training.own_optimizer(backward)
    found = detach_points.to_foreign_graph(index, earlier, failing) if are_rivals else []
    are_alike = bool(earlier.entry and backward.entry) and not are_rivals
    # Keeping the graph is no cure where a step has changed what it saved.
    steps = {
        slot.node: write.time
        for slot, _, _ in backward.failures
        for write in (slot.memory.writes if slot.memory else ())
        if write.kind == "step" and slot.time < write.time < backward.time
    }
    return FixEvidence(
        redo=redoing.find_redo(index, backward, set(steps), max(steps.values())) if steps else None,
        detach_points=detach_points.expressions(index, earlier, found),
        is_same_loss=are_alike and list(earlier.reach) == list(backward.reach),
    )


def _of_silent_hazard(index: EvaluationIndex, silent: SilentHazard) -> FixEvidence:
    blamed, backward = event_of(silent.blame), silent.backward and event_of(silent.backward)
    optimizer = silent.blame.optimizer or (silent.backward and silent.backward.optimizer)
    if not (isinstance(optimizer, Optimizer) and isinstance(backward, Backward)):
        return FixEvidence()
    name = training.expression_for(
        index, blamed.site, blamed.time, lambda v: training.is_only(v, optimizer)
    )
    since = event_of(silent.earlier_step).time if silent.earlier_step else backward.time
    meant = [
        run
        for run in index.state.tape.backwards
        if run.entry and since < run.time < blamed.time and silent.parameter in run.entry.reach
    ]
    own = [run for run in meant if training.own_optimizer(run) is optimizer] or meant
    evidence = FixEvidence(optimizer=name, first_backward=event(own[0].site) if own else None)
    rival = training.own_optimizer(backward)
    if silent.rule != "gradient-leak" or not (rival and isinstance(silent.parameter, Leaf)):
        return evidence
    found = detach_points.to_foreign_graph(index, backward, training.leaves_of(index, optimizer))
    return evidence._replace(
        detach_points=detach_points.expressions(index, backward, found),
        limit=training.limit(index, backward, [rival]),
    )
