"""The cuts for which torch raises."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.analysis.cuts import silent
from gradguard.analysis.cuts.root import RULE, Found, Root, around, describe_parameter
from gradguard.analysis.events import event
from gradguard.autograd.graph import Backward, Derivation, Leaf, Node, TapeEvent, behind
from gradguard.autograd.tape import FREEZE, REQUIRES_GRAD
from gradguard.guards import TRUE, Guard
from gradguard.hazards import Hazard
from gradguard.interpreter.frames import Site
from gradguard.interpreter.values import Value
from gradguard.library.naming import lineage
from gradguard.library.nn.module import state_of
from gradguard.library.tensor import derivations
from gradguard.library.tensor.provenance import Cut, Version
from gradguard.library.tensor.tensors import Tensor

_STAY_OFF = "no library call switches gradients on again"
_ADDS_NO_GRAPH = "the code on the way that gradguard cannot read has no weights of its own"


def find(root: Root) -> Iterator[Found]:
    for runs in root.all_runs:
        found = next(filter(None, (_without_graph(root, each) for each in runs)), None)
        found = found or _unused(root, runs[0])
        if found and not _expects_error(runs[0].site):
            root.refused.add(runs[0].site.node)
            yield found
    yield from _unused_by_ddp(root)
    if root.state.tape.has_inferred:
        yield from _inference_tensors(root)


def _without_graph(root: Root, backward: Backward) -> Found | None:
    provenance = root.provenance
    loss = provenance.loss(backward)
    if any(version.edges for version in loss):
        return None
    cuts, frozen = provenance.last_cuts(loss), provenance.frozen(loss)
    if not (cuts or frozen) or root.may_be_changed(frozen, backward.time):
        return None
    if (assumptions := _assumptions(root, loss, backward)) is None:
        return None
    if not cuts:
        return _all_frozen(root, frozen, backward, assumptions)
    switch = loss[0].derivation and loss[0].derivation.switch  # then no other cut matters
    hidden = [cut for cut in cuts if switch and cut.site is switch.site]
    cut = _likeliest(root, hidden or cuts, root.held)
    if cut is None:
        return None
    if switch := cut.derivation.switch:
        calls = (e for e in root.state.exposures if switch.time <= e.time <= cut.derivation.time)
        if any(each.takes_only_flags for each in calls) and not _is_scoped(switch.site):
            assumptions += (_STAY_OFF,)
    leaves = cut.leaves()
    return root.severed("no-graph", cut, leaves & root.held or leaves, backward, assumptions)


def _all_frozen(
    root: Root, frozen: set[Tensor], backward: Backward, assumptions: tuple[str, ...]
) -> Found | None:
    assert backward.derivation
    changes = [tensor.history.before(backward.derivation.number)[0] for tensor in frozen]
    freezes = [each for each in changes if each and each.operation == FREEZE]
    is_open = any(optimizer.stand_in for optimizer in root.state.optimizers)
    if not freezes or not root.held or is_open:
        return None
    site = max(freezes, key=lambda each: each.number).site
    if not site.is_placed:
        return None
    hazard = Hazard(RULE, event(site), "frozen", backward=event(backward.site))
    return Found(hazard._replace(assumptions=assumptions), backward.site, backward.synthetic_call)


def _unused(root: Root, backward: Backward) -> Found | None:
    """`autograd.grad` is asked about a tensor that its output does not depend on."""
    provenance = root.provenance
    if not backward.derivation or "inputs" not in backward.derivation.inputs:
        return None
    loss = provenance.loss(backward)
    reach = behind(edge for each in loss for edge in each.edges)
    for wanted in provenance.operand(backward.derivation, "inputs") if reach else ():
        targets = {target for target, _ in wanted.edges}
        is_late = _is_taken_later(wanted, loss)
        if (targets & reach and not is_late) or not isinstance(wanted.value, Tensor):
            continue
        if targets:
            cuts = [cut for cut in provenance.cuts(loss) if targets & behind(cut.edges)]
        else:
            cuts = provenance.last_cuts([wanted])
        if wanted.when != backward.when:
            continue  # it is one of several choices
        assumptions = _assumptions(root, loss if targets else [wanted], backward)
        if assumptions is None:
            continue
        if not is_late and (cut := _likeliest(root, cuts, set())):
            leaves = {each for each in targets if isinstance(each, Leaf)}
            return root.severed("unused", cut, leaves, backward, assumptions)
        if is_late or _is_marked_later(wanted, loss):
            hazard = Hazard(RULE, event(backward.site), "unused", assumptions=assumptions)
            return Found(hazard, backward.site, backward.synthetic_call)
    return None


def _is_taken_later(wanted: Version, loss: list[Version]) -> bool:
    """As in `grad(u, x[:, 0])`: the slice is a new tensor, which `u` cannot depend on."""
    tensor = wanted.value
    if not (isinstance(tensor, Tensor) and tensor.is_view) or tensor.is_whole:
        return False
    times = [to.time for each in loss for to, _ in each.edges]
    is_computed = all(isinstance(to, Node) for each in loss for to, _ in each.edges)
    is_direct = any(getattr(each.value, "is_view", True) for each in loss)
    return is_computed and not is_direct and tensor.viewed_at >= max(times)


def _is_marked_later(wanted: Version, loss: list[Version]) -> bool:
    """It came to require grad only after the forward."""
    made = wanted.derivation
    if made is None or made.operation != REQUIRES_GRAD or not made.replaces or made.replaces[1]:
        return False
    return all(each.derivation and each.derivation.number < made.number for each in loss)


def _unused_by_ddp(root: Root) -> Iterator[Found]:
    m, by_module = root.state.machine, dict[Value, list[TapeEvent]]()
    for module, forward in root.state.synchronised_forwards:
        by_module.setdefault(module, []).append(forward)
    for module, (first, *later) in by_module.items():
        path, m.path = m.path, TRUE
        parameters = [tensor for _, tensor, _ in state_of(m, module, ("parameter",))]
        m.path, leaves = path, {tensor.leaf() for tensor in parameters}
        idle = silent.never_filled(root, leaves)
        for backward in (runs[0] for runs in root.runs) if idle else ():
            following = next((each for each in later if each.time >= backward.time), None)
            is_of_module = backward.entry and not leaves.isdisjoint(backward.leaves)
            if not (following and is_of_module and first.time < backward.time):
                continue
            cut = _likeliest(root, root.cuts_of(idle, backward), idle)
            lost = cut.leaves() & idle if cut else _left_out(root, parameters, idle, backward)
            tensors = [each for each in parameters if each.leaf() in lost]
            when = root.logic.both(root.logic.both(first.when, following.when), backward.when)
            if not lost or any(root.logic.without(when, t.history.requires) for t in tensors):
                continue
            if not silent.is_all_known(root, cut) or root.may_be_changed(tensors, backward.time):
                continue
            when = root.logic.both(when, cut.derivation.when if cut else TRUE)
            if (assumptions := root.assumptions(when, backward.when, backward)) is None:
                continue
            if cut:
                yield root.severed("unused-by-ddp", cut, lost, backward, assumptions)
            else:
                name, origin = describe_parameter(lost)
                hazard = Hazard(RULE, event(following.site), "unused-by-ddp", name, origin=origin)
                yield Found(hazard._replace(assumptions=assumptions), backward.site, 0)


def _left_out(
    root: Root, parameters: list[Tensor], idle: set[Leaf], backward: Backward
) -> set[Leaf]:
    """Those of whole layers. A loop that was not followed in full may use any layer of a list."""
    if backward.synthetic_call in root.made_up or not root.is_whole():
        return set()
    used = {tensor.owner for tensor in parameters if tensor.leaf() not in idle}
    return {
        tensor.leaf()
        for tensor in parameters
        if tensor.owner not in used
        and tensor not in root.state.guessed_weights
        and all(getattr(part, "name", "").isidentifier() for part in lineage(tensor)[1:])
        and not any(getattr(part, "open", False) for part in lineage(tensor))
    }


def _inference_tensors(root: Root) -> Iterator[Found]:
    """They may be neither saved nor written outside inference mode."""
    tape = root.state.tape
    for node in dict.fromkeys(node for backward in tape.backwards for node in backward.reach):
        for slot in node.slots:
            if isinstance(slot.variable, Tensor):
                yield from _used_outside(root, slot.variable, node, slot.when)
    for tensor in dict.fromkeys(tape.changed):
        if not (isinstance(tensor, Tensor) and tensor.memory.writes):
            continue
        write, made = tensor.memory.writes[-1], tensor.history.derivation
        if made and made.replaces and made.site.is_same_code(write.site) and write.counter:
            is_inside = made.switch and made.switch.kind == "inference"
            if not is_inside and (made.switch or _surely_recorded(root, made)):
                yield from _used_outside(root, tensor, write, write.when)


def _surely_recorded(root: Root, made: Derivation) -> bool:
    """In a mode that only some paths have, a derivation has no switch."""
    return not any(
        isinstance(node, ast.With) and "inference_mode" in ast.unparse(node.items[0])
        for site in made.site.stack()
        for node in around(site)
    )


def _used_outside(root: Root, tensor: Tensor, use: TapeEvent, when: Guard) -> Iterator[Found]:
    made = _made_in_inference_mode(root, tensor)
    if not (made and made.switch and made.switch.synthetic_call == use.synthetic_call):
        return
    if root.may_switch_mode(made.time, use.time) or not made.switch.site.is_placed:
        return
    when = root.logic.both(when, made.when)
    assumptions = root.assumptions(when, use.when, use) if when else None
    if assumptions is not None and not _expects_error(use.site):
        blame, write = event(made.switch.site), event(use.site)
        hazard = Hazard(RULE, blame, "inference", write=write, cut="inference")
        yield Found(hazard._replace(assumptions=assumptions), use.site, use.synthetic_call)


def _made_in_inference_mode(root: Root, tensor: Tensor) -> Derivation | None:
    """A view, and what may be the input itself, is an inference tensor only if its input is."""
    while (made := tensor.history.before(0)[0]) and not tensor.swaps:
        sources = [each.value for each in root.provenance.operand(made, "input")]
        source = sources[0] if len(sources) == 1 else None
        is_alias = isinstance(source, Tensor) and source.memory is tensor.memory
        if not is_alias and not (tensor.memory.may_be_shared and made.inputs):
            is_inferred = made.switch and made.switch.kind == "inference"
            return made if is_inferred and made.operation != derivations.AS_TENSOR else None
        if not isinstance(source, Tensor) or not (is_alias or made.switch):
            break
        tensor = source
    return None


def _assumptions(root: Root, values: list[Version], backward: Backward) -> tuple[str, ...] | None:
    """None if one of the values may have a graph that was lost."""
    provenance = root.provenance
    if not values or any(provenance.unknowns(values, backward.site, through_calls=True)):
        return None
    found = root.assumptions(values[0].when, root.context(backward), backward)
    if found is not None and any(provenance.unknowns(values, backward.site)):
        return (*found, _ADDS_NO_GRAPH)
    return found


def _likeliest(root: Root, cuts: list[Cut], wanted: set[Leaf]) -> Cut | None:
    """Of several cuts, a target's or a teacher's is the least likely to be the mistake."""
    cuts = [cut for cut in cuts if cut.site.is_placed]
    if not cuts:
        return None
    cut = max(cuts, key=lambda cut: (not wanted.isdisjoint(cut.leaves()), cut.kind != "no-grad"))
    made = cut.derivation
    if made.switch and root.may_switch_mode(made.switch.time, made.time):
        return None
    return cut


def _is_scoped(switch: Site) -> bool:
    """A `with` or a decorator, and no statement of its own."""
    return not any(isinstance(node, ast.Expr) for node in around(switch))


def _expects_error(site: Site) -> bool:
    """A test that expects the error, or code that first asks whether there is a graph."""
    for each in site.stack():
        for node in around(each):
            if isinstance(node, ast.With) and "raises" in ast.unparse(node.items[0]).lower():
                return True
            test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
            if "requires_grad" in test or "grad_fn" in test:
                return True
            if isinstance(node, ast.Try) and node.handlers and len(node.body) <= 2:
                return each is site
    return False
