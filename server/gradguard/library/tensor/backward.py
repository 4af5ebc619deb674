"""`backward` and `autograd.grad`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.engine import Targets
from gradguard.autograd.graph import Backward, History, Node
from gradguard.gaps import Reason
from gradguard.gradients.records import LedgerEntry
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.hazards import CutKind
from gradguard.interpreter.choice import options_of, where
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Arguments, Value, is_none
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, roles, shapes, tensors
from gradguard.library.tensor.operands import Tensors, operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

REGISTER_HOOK = "torch.Tensor.register_hook"


def backward_method(m: Machine, loss: Value, args: Arguments) -> Value:
    return backward(m, args.after(loss))


def of_unknown(m: Machine, receiver: Unknown, args: Arguments) -> Value:
    """`engine.backward(loss)` if the argument has a graph or the receiver none, else the usual."""
    given = args.get(0, "loss")
    if given is None or not (given.merges or getattr(given, "tag", None) or not receiver.tag):
        return backward_method(m, receiver, args)
    if receiver.tag and not torch_state(m).tape.requires(operand_tensors(m, given)):
        return backward_method(m, receiver, args)
    torch_state(m).watches_gradients = torch_state(m).may_cast = True
    runs = torch_state(m).unknown_call_does(receiver, "runs a backward on its argument")
    return backward(m, Arguments([given], args.keywords, args.open), runs)


def backward(m: Machine, args: Arguments, when: Guard = TRUE) -> Value:
    """Takes the arguments of `torch.autograd.backward`, or of the method after its tensor."""
    state = torch_state(m)
    roots = operand_tensors(m, args.get(0, "tensors"), is_sure=True)
    roots = [(tensor, m.logic.both(guard, when)) for tensor, guard in roots]
    inputs = args.get(4, "inputs")
    targets = own = None
    if not is_none(inputs) or args.open:
        wanted = operand_tensors(m, _listed(m, inputs or m.unknown()))
        targets = _targets(m, wanted)
        # A result whose geometry we cannot follow may be a view, whose own node saves nothing.
        own = _targets(m, [entry for entry in wanted if entry[0].geometry])
    done = _run(m, roots, args, 2, targets, own)
    reached: dict[Hashable, Guard] = dict(done.leaves.items())
    if len(guards := set(reached.values())) > limits.ROUGH_GRADIENT_CONDITIONS:
        likely = {guard for guard in guards if m.logic.without_guesses(guard)}
        if m.logic.shortcuts.take():
            reached = {
                leaf: done.when if guard in likely else guard for leaf, guard in reached.items()
            }
    has_gap = not done.leaves or any(node.entered_by is not None for node in done.reach)
    if targets is None and has_gap and any(tensor.is_foreign for tensor, _ in roots):
        _reach_across_gap(m, done, reached)
    reached.update(dict.fromkeys(state.with_stand_ins(), done.when))
    is_scaled = any(tensor.is_scaled for tensor, _ in roots)
    done.entry = LedgerEntry(done, done.site.key(), done.when)
    done.entry.is_ordered = True
    state.ledger.backward(done.entry, reached, is_scaled)
    return NONE


def _reach_across_gap(m: Machine, done: Backward, reached: dict[Hashable, Guard]) -> None:
    """A loss from unknown code, with no held parameter behind it, is meant to train those."""
    state, both = torch_state(m), m.logic.both
    held = [tensor for optimizer in state.optimizers for tensor in optimizer.parameters(m)]
    if held and not any(tensor.leaf() in reached for tensor in held):
        done.is_across_gap = True
        when = both(done.when, m.logic.assumption("this loss reaches the trained parameters"))
        for tensor in held:
            if trained := both(when, tensor.history.requires):
                reached[tensor.leaf()] = trained


def register_hook(m: Machine, owner: Value, args: Arguments) -> Value:
    """A hook on a tensor or a module. It is not run, and counts as a callback of unknown code."""
    m.give_up(Reason.SKIPPED_HOOK)
    torch_state(m).runs_code_in_backward = True
    hook = Arguments(args.values()[:1])
    m.host.call_unknown(m, m.unknown_from(REGISTER_HOOK), hook)
    return m.unknown_from("torch.utils.hooks.RemovableHandle")


def grad(m: Machine, args: Arguments) -> Value:
    wanted = _listed(m, args.get(1, "inputs") or m.unknown())
    targets = _targets(m, operand_tensors(m, wanted))
    done = _run(m, operand_tensors(m, args.get(0, "outputs"), is_sure=True), args, 3, targets)
    creates = args.flag(m, 4, "create_graph", False)
    tolerates = args.flag(m, 6, "allow_unused", False) or "materialize_grads" in args.keywords
    if done.derivation and not tolerates:
        done.derivation.inputs = {**done.derivation.inputs, "inputs": wanted.copy(m)}
    entries = wanted.present(m) or [(m.unknown(), TRUE)] * wanted.open
    engine = torch_state(m).engine
    # The gradients of a whole network are used together, so one graph does for all.
    shared = None
    if creates and len(entries) > limits.SEPARATE_GRADIENT_GRAPHS:
        m.give_up(Reason.SHARED_GRADIENT_GRAPH)
        shared = engine.graph_of_gradients(done, targets)
    result = SequenceValue(m, "tuple", open=wanted.open)
    outputs = {"input": args.get(0, "outputs")}
    for value, guard in entries:
        node = shared
        if creates and not shared:
            node = engine.graph_of_gradients(done, _targets(m, operand_tensors(m, value)))
        gradient = _gradient(m, value, node, creates)
        cut: CutKind | None = None if creates else "gradient"
        result.entries.append((derivations.record(m, gradient, "grad", outputs, cut), guard))
    return result


def _gradient(m: Machine, of: Value, node: Node | None, creates: Guard) -> Value:
    requires = FALSE
    for _, guard in node.edges if node else ():
        requires = m.logic.either(requires, guard)
    requires = m.logic.both(creates, TRUE if m.surely(requires) else requires)
    tensor = tensors.Tensor(History(m.path, node if requires else None, requires))
    tensor.is_foreign = creates != FALSE
    if geometry := shapes.geometry_of(of):
        tensor.lay_out(geometry._replace(strides=None))
    return tensor


def _listed(m: Machine, inputs: Value) -> SequenceValue:
    """`inputs=` takes one tensor, or any iterable of them."""
    is_one = all(
        option.merges or (isinstance(option, Unknown) and roles.is_tensor(option))
        for option, _ in options_of(inputs)
    )
    return SequenceValue(m, "tuple", [inputs]) if is_one else m.collect(inputs)


def _run(
    m: Machine,
    roots: Tensors,
    args: Arguments,
    at: int,
    targets: Targets | None,
    own: Targets | None = None,
) -> Backward:
    """`at` is the position of `retain_graph` among the arguments."""
    state, site = torch_state(m), m.site()
    creates = args.flag(m, at + 1, "create_graph", False)
    given = args.get(at, "retain_graph") or args.keywords.get("retain_variables")

    def retains(value: Value) -> Guard:
        if isinstance(value, Unknown):  # whoever passes it on has thought about it
            return m.logic.variable(OPAQUE)
        return creates if is_none(value) else value.truth(m)

    retain = where(m, given or (m.unknown() if args.open else NONE), retains)
    state.count_training_event(site.key())
    for root, guard in roots:
        state.tape.use_view(root, guard)
    m.logic.believe(state.tape.requires(roots))
    done = state.engine.backward(site, roots, retain, targets, own)
    inputs = {"outputs": roots, "gradient": args.get(at - 1) or _given_gradient(args)}
    done.derivation = derivations.describe(m, "backward", inputs)
    return done


def _given_gradient(args: Arguments) -> Value | None:
    return next(filter(None, map(args.keywords.get, ("gradient", "grad_tensors"))), None)


def _targets(m: Machine, inputs: Tensors) -> Targets:
    targets: Targets = {}
    for tensor, guard in inputs:
        torch_state(m).tape.use_view(tensor, guard)
        if tensor.is_view:
            targets[tensor] = m.logic.either(targets.get(tensor, FALSE), guard)
            continue
        for part in roles.covered_by(m, tensor):
            for target, when in part.history.edges:
                there = m.logic.both(guard, when)
                targets[target] = m.logic.either(targets.get(target, FALSE), there)
    return targets
