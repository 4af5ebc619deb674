"""The state that torch keeps for a running program."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from gradguard import limits
from gradguard.autograd.engine import Engine
from gradguard.autograd.graph import Backward, Derivation, Leaf, Node, TapeEvent
from gradguard.autograd.tape import Tape
from gradguard.gaps import Reason
from gradguard.gradients.log import LoggedLedger
from gradguard.gradients.records import LedgerEntry, SilentHazard
from gradguard.guards import FALSE, Guard, Logic
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Const
from gradguard.library import name_guesses

if TYPE_CHECKING:
    from gradguard.interpreter.frames import Site
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.passes import Moment
    from gradguard.interpreter.sequences import SequenceValue
    from gradguard.interpreter.values import Value
    from gradguard.library.exposure import Exposure
    from gradguard.library.tensor.tensors import Tensor
    from gradguard.library.training.given import Refused
    from gradguard.library.training.optimizers import Optimizer


CPU = Const("cpu")


class EndOfWindow:
    """The subject of one test, by a framework, for the last batch before a step."""


class Listing(NamedTuple):
    """A call of `parameters()` or `named_parameters()`."""

    module: Value
    time: int
    members: list[tuple[str, Value, Guard]]


class DirectHazard(NamedTuple):
    """A hazard that one call shows by itself, with no graph and no gradient involved."""

    rule: str
    site: Site


class Addition(NamedTuple):
    """A sum, or a concatenation, that has a graph."""

    derivation: Derivation
    node: Node
    moment: Moment


class SynchronisedForward(NamedTuple):
    """One of DistributedDataParallel, after which it waits for the gradient of each parameter."""

    module: Value
    event: TapeEvent


class TorchState:
    """The models of autograd and of gradients, and what `begin_root` resets for each root."""

    machine: Machine

    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.tape = Tape(logic, lambda: self.machine.path)
        logic.clock = lambda: self.tape.time
        self.engine = Engine(self.tape, name_guesses)
        self.walks: dict[Value, tuple[int, list[tuple[str, Value, Guard]]]] = {}  # by module
        self.derivations: dict[Value, Derivation] = {}  # of the values that are no tensors
        self.optimizers: list[Optimizer] = []
        self.loaded: set[Value] = set()  # the parameters that `load_state_dict` may have written
        self.guessed_weights: list[Tensor] = []  # one for each unknown network
        self.guessed_scalers: dict[Value, Value] = {}  # the `GradScaler` that an unknown acts as
        self.sync_batch_norms: dict[Value, Guard] = {}  # the layers that were converted
        self.cleared_unknowns: set[Value] = set()  # their `zero_grad` was called, so they may step
        self.hooked_layers: list[tuple[Unknown, SequenceValue]] = []  # of unknown networks
        self.embeds_as_leaf: Guard = FALSE  # see `nn/token_embeddings.py`
        self.settings_files: dict[tuple[str, str], dict[str, Any]] = {}  # by folder and name
        self._suppositions: dict[Hashable, Guard] = {}
        self.exposures: list[Exposure] = []  # of all roots: what a module's code did, lasts
        self.devices: set[Value] = set()  # the values that went through `torch.device`
        self.default_device: Value | None = CPU  # None once the program may have changed it
        self.default_dtype = "float32"  # empty once it may have
        self.chooses_gpu = False  # the program may have made another GPU than the first current
        self.chooses_kernels = False  # it may have switched CUDA's own kernels off
        # What a fix must reckon with, once any root has shown it.
        self.runs_code_in_backward = False  # a hook, or a recomputation
        self.has_reentrant_checkpoint = False
        self.retaining: set[Value] = set()  # the tensors on which `retain_grad()` was called
        self.watches_gradients = False  # something waits for, or keeps, gradients out of sight
        self.may_cast = False  # a framework or autocast may give tensors other dtypes
        # Gets every gradient: what an optimizer that we first meet at its step would have seen.
        self.any_parameter = Leaf(None)
        self.begin_root()

    def begin_root(self) -> None:
        self.tape.begin_root()
        self.engine.runs.clear()
        self.silent_hazards: list[SilentHazard] = []
        self.ledger = LoggedLedger(self.silent_hazards.append, self.logic, self._give_up)
        self.listings: dict[Value, Listing] = {}  # by the generator that the call gave
        self.read_generators: dict[Value, tuple[Site, Guard]] = {}  # by an optimizer
        self.refused_by_optimizers: list[Refused] = []
        self.put_in_training: dict[Value, None] = {}  # the networks whose `train()` was called
        self.assumed_at: dict[ast.AST, str] = {}  # what the model of this call rests on
        self.is_in_own_step = False  # of an optimizer that the project wrote
        self.autocast: Guard = FALSE
        self.steps: list[LedgerEntry] = []  # of optimizers
        self.read_gradients: set[Leaf] = set()  # the program has asked for their `.grad`
        self.unknown_gradients: set[Leaf] = set()  # see `forget_gradients`
        self.has_implicit_cut = False  # a gather, or a checkpoint that records nothing
        self.additions: list[Addition] = []
        self.synchronised_forwards: list[SynchronisedForward] = []
        self.mode_changes: list[tuple[float, bool]] = []  # each one's time; true for `eval()`
        self.direct_hazards: list[DirectHazard] = []
        self.lost_a_graph = False  # to code that we cannot read, which may well pass it on
        self.has_evaluated = False  # something was put in eval mode
        self.in_sequence = False  # the layer being called is not named on the calling line
        self._seen: set[Hashable] = set()

    def ledger_entry(self, when: Guard = 1) -> LedgerEntry:
        """An entry for the ledger, at the current site."""
        site = self.machine.site()
        self.machine.note_change()
        event = self.tape.stamp(TapeEvent(), site, when)
        return LedgerEntry(event, site.key(), event.when)

    def step(self, optimizer: Optimizer) -> None:
        self.steps.append(self.ledger_entry())
        self.ledger.step(self.steps[-1], optimizer)

    def assumption(self, claim: str) -> Guard:
        """One about the whole program: the same claim gives the same guard."""
        if claim not in self._suppositions:
            self._suppositions[claim] = self.logic.assumption(claim)
        return self._suppositions[claim]

    def unknown_call_does(self, callee: Value, what: str, part: int | None = None) -> Guard:
        """An assumption about the unknown code that is being called.

        For one `part` of what the code is given, it is only a guess.
        """
        site = self.machine.site()
        is_lasting = (
            isinstance(callee, Unknown) and (callee.qualified or callee.owner) and not callee.tag
        )
        if (key := (callee if is_lasting else site.node, what, part)) not in self._suppositions:
            called = getattr(site.node, "func", None)
            text = site.source.code(called) if called else ""
            subject = f"`{text}`" if text.replace(".", "").isidentifier() else "unknown code"
            make = self.logic.assumption if part is None else self.logic.guess
            self._suppositions[key] = make(f"{subject} {what}")
        return self._suppositions[key]

    def forget_gradients(self, leaves: Iterable[Leaf]) -> None:
        """Code that was not followed may have cleared, made or applied these gradients."""
        self._give_up(Reason.UNKNOWN_GRADIENTS)
        self.machine.note_change()
        self.unknown_gradients.update(leaves := [*leaves])
        self.ledger.mark_unknown(leaves, self.machine.path)

    def with_stand_ins(self, *leaves: Leaf) -> list[Leaf]:
        """These, and what stands for the parameters of optimizers that may hold them."""
        guessed = [each.stand_in for each in self.optimizers if each.stand_in]
        return [*leaves, *guessed, self.any_parameter]

    def recent_backwards(self, count: int) -> list[Backward]:
        if len(self.tape.backwards) > count:
            self._give_up(Reason.OLD_BACKWARDS)
        return self.tape.backwards[-count:]

    def count_training_event(self, key: Hashable) -> None:
        """Tells the interpreter that the loops around here train something."""
        self.machine.training_events += 1
        self.machine.note_change()
        self.machine.begin_training()
        if len(self.tape.backwards) > limits.SOFT_BACKWARDS_PER_ROOT:
            self.machine.pass_soft_limit()
        if key not in self._seen:
            self._seen.add(key)
            self.machine.training_sites += 1

    def _give_up(self, reason: Reason) -> None:
        self.machine.give_up(reason)


def event_of(entry: LedgerEntry) -> TapeEvent:
    return cast("TapeEvent", entry.event)


def torch_state(m: Machine) -> TorchState:
    return cast("TorchState", m.host)
