"""Activation checkpointing, whose backward runs a part of the forward again."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gradguard.autograd.graph import Slot, Write, behind, next_memory_number
from gradguard.autograd.tape import Tape
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.hazards import Role
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import Wrapped
from gradguard.interpreter.values import Arguments, Value
from gradguard.library import modes
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, operations
from gradguard.library.tensor.operands import Tensors, operand_tensors
from gradguard.library.tensor.provenance import Provenance

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_OPTIONS = (
    *("use_reentrant", "preserve_rng_state", "context_fn"),
    *("determinism_check", "debug", "early_stop"),
)
# Each element of their gradient needs only that element of their result; the first, only its sign.
_NEEDS_SIGN = re.compile(r"(?i)(leaky_?)?relu_?")
_ELEMENTWISE = re.compile(r"(?i)([cs]?elu|sigmoid|tanh?|exp(2|m1)?|r?sqrt|reciprocal|r?pow)_?")
_CHANGES_SIGN = re.compile(r"i?(add|sub|neg|exp|sigmoid|lerp)")
# No gradient passes through the elements that these change.
_REPLACES = re.compile(
    r"(?i)fill|assignment|put|scatter_$|copy|zero|tri[lu]|cl(am|i)p|relu|hardtanh"
)
_READ_BEFORE = "what was computed from it before the write goes into the loss"
_NO_MASK = "the factor is not a mask of zeros and ones"


class _Recomputation:
    """Without reentry, a backward reads what a second run saves, and compares no versions."""

    def __init__(
        self, m: Machine, inputs: Tensors, is_reentrant: Guard, stops_early: Guard
    ) -> None:
        self._state, self._site = torch_state(m), m.site()
        self._inputs, self._is_reentrant, self._stops_early = inputs, is_reentrant, stops_early
        self._start = self._state.tape.time
        self.slots: list[Slot] = []
        self._of_tensors: list[Slot] = []  # and not of numbers, as in `x * 2`

    def take(self, slot: Slot, role: Role) -> None:
        tape, logic, node = self._state.tape, self._state.logic, slot.node
        # Torch reads the inputs, and checks them, when the first tensor from inside is needed.
        for tensor, guard in self._inputs if node.slots == [slot] else ():
            when = logic.without(logic.both(slot.when, guard), self._is_reentrant)
            kept = tape.keep(node, tensor, when, "input")
            kept.time, kept.site = self._start, self._site
        slot.recomputation, slot.counter = self, self
        self.slots.append(slot)
        if role != "internal" or "dropout" in node.operation.lower():
            self._of_tensors.append(slot)

    def spoils(self, slot: Slot, write: Write) -> Guard:
        """The second run stops at its last save, so it repeats only the writes before that."""
        logic = self._state.logic
        repeats = logic.negate(self._stops_early)
        for later in self._of_tensors:
            repeats = logic.either(repeats, later.when if later.time >= write.time else FALSE)
        return logic.both(logic.without(repeats, self._is_reentrant), self._matters(slot, write))

    def _matters(self, slot: Slot, write: Write) -> Guard:
        """Some writes that torch would refuse leave the gradient right."""
        operation = slot.node.operation if slot.role == "output" else ""
        if write.kind == "swap":
            return FALSE
        if _NEEDS_SIGN.fullmatch(operation):
            return int(bool(_CHANGES_SIGN.match(write.operation)))
        if not _ELEMENTWISE.fullmatch(operation):
            return TRUE
        if "mul" in write.operation and not write.is_scaling:
            return self._state.assumption(_NO_MASK)
        if not _REPLACES.search(write.operation):
            return TRUE
        # What has read the old value still sends a gradient through the replaced elements.
        between = (each.node for each in self.slots if slot.time < each.time < write.time)
        readers = (node for node in between if not _REPLACES.search(node.operation))
        is_read = any(slot.node in behind(reader.edges) for reader in readers)
        return self._state.assumption(_READ_BEFORE) if is_read else FALSE


def checkpoint(m: Machine, args: Arguments) -> Value:
    """The inside is computed again in the backward, so a later write harms only what it reads."""
    keywords = {k: v for k, v in args.keywords.items() if k not in _OPTIONS}
    inputs, tape = Arguments(args.positional[1:], keywords, args.open), torch_state(m).tape
    function, site = args.first(m, "function"), m.site()
    sources = [
        found for value in inputs.positional if value.merges for found in operand_tensors(m, value)
    ]
    is_reentrant = args.flag(m, None, "use_reentrant", True)
    _note_recomputation(m, is_reentrant)
    requires = m.logic.both(tape.grad, tape.requires(sources))
    entry = operations.derive(m, "checkpoint", sources, keeps=FALSE)
    if node := operations.node_of(entry):
        for tensor, guard in sources:
            tape.save(node, tensor, m.logic.both(requires, guard), "input", ("input",))
    slots: list[Slot] = []
    if is_reentrant != TRUE:
        again = _Recomputation(m, sources, is_reentrant, args.flag(m, None, "early_stop", True))
        mode, slots = modes.Mode(tape, "recomputation", again), again.slots
    elif m.surely(requires):  # it runs a backward of its own, which checks the saves inside
        mode = modes.Mode(tape, "recomputed_slots", slots)
    else:
        mode = modes.unchecked_saves(m)
    first_inside = next_memory_number()
    result = Wrapped(function, mode).call(m, inputs)
    given = {tensor.memory for tensor, _ in sources}
    # An outer checkpoint may compute again what this one reads.
    is_outermost = tape.recomputation is None and tape.recomputed_slots is None
    for slot in slots:
        slot.until, memory = tape.time, slot.memory
        if is_outermost and memory and memory.number < first_inside and memory not in given:
            _read_again(tape, slot)
    for tensor, guard in operand_tensors(m, result) if node else ():
        joint = tape.node(site, "checkpoint", {"input": [(tensor, TRUE), (entry, is_reentrant)]})
        if not any(tensor.memory is source.memory for source, _ in sources):
            tape.rebase(tensor.history, joint, m.logic.both(guard, tensor.history.requires))
    is_fed = m.logic.both(requires, m.path)
    if m.surely(is_reentrant) and not is_fed and _are_known(m, inputs):
        _drop_graph(m, result, inputs, site)
    return result


def _read_again(tape: Tape, slot: Slot) -> None:
    """Torch checks a checkpoint's inputs, but not the weights and others that it finds itself."""
    kept = tape.keep(slot.node, slot.variable, slot.when, slot.role, slot.used_by)
    kept.is_read_again, kept.needs_gpu = True, slot.needs_gpu


def _are_known(m: Machine, inputs: Arguments) -> bool:
    """Whether no input may have a graph that was lost."""
    provenance, now = Provenance(torch_state(m)), next_memory_number()
    given = [each for value in inputs.positional for each in provenance.read(value, now, m.path)]
    return not inputs.open and not any(provenance.unknowns(given, m.site()))


def _drop_graph(m: Machine, result: Value, inputs: Arguments, site: Site) -> None:
    """A reentrant checkpoint records nothing if none of its inputs requires grad."""
    for tensor, _ in operand_tensors(m, result):
        if operations.node_of(tensor):
            with m.at(site):
                given = derivations.by_position(inputs.positional)
                cut = derivations.describe(m, "checkpoint", given, "checkpoint")
            cut.hidden = tensor.history.edges
            tensor.history.rederive(cut)
            torch_state(m).has_implicit_cut = True
            torch_state(m).tape.redirect(tensor.history, [])


def checkpoint_sequential(m: Machine, args: Arguments) -> Value:
    layers = m.external("torch.nn.Sequential").call(
        m, Arguments(m.collect(args.first(m)).frozen_parts())
    )
    _note_recomputation(m, args.flag(m, 3, "use_reentrant", True))
    given = Arguments([args.get(2, "input") or m.unknown()])
    return Wrapped(layers, modes.unchecked_saves(m)).call(m, given)


def _note_recomputation(m: Machine, is_reentrant: Guard) -> None:
    torch_state(m).runs_code_in_backward = True
    torch_state(m).has_reentrant_checkpoint |= is_reentrant != FALSE
