"""Optimizers, schedulers, clipping and the gradient scaler."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.autograd.graph import Leaf, TapeEvent
from gradguard.gradients.records import NORM_THAT_ONLY_MEASURES
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.choice import for_each_option, options_of
from gradguard.interpreter.classes import Class, Instance, ModelledClass, returns_none
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Wrapped, underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import (
    NONE,
    Arguments,
    Const,
    Method,
    Value,
    constant,
    flag,
    is_none,
)
from gradguard.library import modes, name_guesses
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations, roles, tensors
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training import generators, ownership
from gradguard.library.training import given as given_to

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_LBFGS = "torch.optim.LBFGS"  # it calls its closure several times in each step


class Optimizer:
    """What an optimizer holds, as far as we can tell. `value` is what the program calls."""

    def __init__(self, m: Machine, value: Value, groups: SequenceValue | None = None) -> None:
        state = torch_state(m)
        self.value = value
        self.groups = groups or SequenceValue(m, "list", open=True)
        self.fused: Guard = FALSE
        self.synthetic_call = state.tape.synthetic_call if groups else -1
        self.hooks: list[Value] = []  # run after each step
        self.guessed: dict[Tensor, Guard] = {}
        self.made: TapeEvent | None = None  # if its constructor was followed
        self.given_groups: list[given_to.Group] = []
        self.ever_held: dict[Tensor, Guard] = {}
        self.stand_in: Leaf | None = None  # for the parameters that we cannot list
        if self.groups.open and not self.groups.entries:
            self.add_stand_in(m)
        state.optimizers.append(self)

    def add_stand_in(self, m: Machine) -> None:
        self.stand_in = self.stand_in or Leaf(None)
        torch_state(m).ledger.share_history(self.stand_in, torch_state(m).any_parameter)

    def parameters(self, m: Machine) -> dict[Tensor, Guard]:
        found: dict[Tensor, Guard] = {}
        for group, there in self.groups.present(m):
            given = operand_tensors(m, group.item(m, Const("params")))
            covered = roles.covered_by_each(m, (held for held, _ in given))
            for held, guard in given:
                for tensor in covered[held]:
                    roles.note_trained(m, tensor)
                    when = m.logic.both(there, guard)
                    found[tensor] = m.logic.either(found.get(tensor, FALSE), when)
        self.ever_held.update(found)
        return found

    def leaves(self, m: Machine) -> dict[Leaf, None]:
        leaves = dict.fromkeys(tensor.leaf() for tensor in self.parameters(m))
        if self.stand_in:
            leaves[self.stand_in] = None
        torch_state(m).ledger.hold(self, leaves)
        return leaves

    def zero_grad(self, m: Machine) -> None:
        state = torch_state(m)
        leaves = [*self.leaves(m)]
        if isinstance(self.value, Unknown) and isinstance(self.value.owner, Unknown):
            # It may be the optimizer inside a wrapper that is stepped in its place.
            wrappers = (each for each in state.optimizers if each.value is self.value.owner)
            leaves += [each.stand_in for each in wrappers if each.stand_in]
        state.ledger.clear(state.ledger_entry(), leaves, self)

    def mark_gradients_unknown(self, m: Machine) -> None:
        m.steps += limits.STEPS_TO_FORGET_GRADIENTS
        torch_state(m).forget_gradients(self.leaves(m))
        torch_state(m).ledger.may_have_stepped(self)

    def step(self, m: Machine, args: Arguments) -> Value:
        state, node = torch_state(m), m.node
        loss: Value = NONE
        if (closure := args.get(0, "closure")) and not is_none(closure):
            if isinstance(closure, Unknown):
                self.mark_gradients_unknown(m)
            is_repeated = isinstance(self.value, Instance) and self.value.cls.inherits(_LBFGS)
            for _ in range(2 if is_repeated else 1):
                loss = Wrapped(closure, modes.grad_mode(m, TRUE)).call(m, Arguments())
                m.node = node
                if is_repeated:  # it reads the gradients after each call
                    state.ledger.read(state.any_parameter, m.path)
        if self.stand_in and not self.guessed and not self.parameters(m):
            self.guessed = ownership.guess(m, self)
        self.write_parameters(m)
        self.leaves(m)
        state.step(self)
        state.count_training_event(m.site().key())
        for hook in self.hooks:
            hook.call(m, Arguments([self.value, m.unknown(), m.unknown()]))
        return loss

    def write_parameters(self, m: Machine) -> None:
        """Those that have a gradient. The program expects that they do, so guesses are believed."""
        state, site, logic = torch_state(m), m.site(), m.logic
        believed = set[Guard]()
        for tensor, held in {**self.guessed, **self.parameters(m)}.items():
            when = logic.both(held, state.ledger.has_gradient(tensor.leaf()))
            if when not in believed:
                believed.add(when)
                logic.believe(when)
            for guard, bumps in ((logic.negate(self.fused), True), (self.fused, False)):
                if logic.both(logic.both(when, guard), m.path):
                    state.tape.write(site, tensor, "step", logic.both(when, guard), "step", bumps)


def optimizer_of(m: Machine, value: Value | None) -> Optimizer | None:
    if isinstance(value, Unknown):
        return as_optimizer(m, value)
    state = value.state if isinstance(value, Instance) else None
    return state if isinstance(state, Optimizer) else None


def as_optimizer(m: Machine, value: Unknown) -> Optimizer:
    """Gives an unknown value the role of an optimizer."""
    role = roles.role_of(value)
    role.optimizer = role.optimizer or _guessed_optimizer(m, value)
    return role.optimizer


def _guessed_optimizer(m: Machine, value: Unknown) -> Optimizer:
    """It holds the parameters or the model that it was made from, if we saw that."""
    for given in value.made_by[1].values() if value.made_by else ():
        if nn_module.is_module(given):
            given = nn_module.PARAMETERS(m, given, Arguments())  # type: ignore[arg-type]
        if isinstance(given, SequenceValue) and any(
            _holds_parameters(v) for v in given.frozen_parts()
        ):
            optimizer = Optimizer(m, value, SequenceValue(m, "list"))
            add_groups(m, optimizer, given, Dictionary(m))
            optimizer.synthetic_call = -1
            return optimizer
    return Optimizer(m, value)


def _holds_parameters(value: Value) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, Dictionary) and "params" in value.slots)


def add_groups(m: Machine, optimizer: Optimizer, given: Value, defaults: Dictionary) -> None:
    def add(option: Value) -> None:
        items = m.collect(option)
        entries = items.present(m)
        groups = [(group, guard) for group, guard in entries if isinstance(group, Dictionary)]
        if is_flat := not groups:
            spent = generators.hand_over(m, option) if optimizer.made else None
            if optimizer.made and (spent or not (entries or items.open)):
                given_to.note_empty(m, option, spent)
            groups = [(Dictionary(m, {"params": items}), TRUE)]
        elif len(groups) < len(entries):
            optimizer.add_stand_in(m)
        for group, guard in groups:
            held = group.item(m, Const("params"))
            parameters = (
                SequenceValue(m, "list", [held]) if held.merges else m.collect(held).copy(m)
            )
            parts = [part for entry in parameters.frozen_parts() for part, _ in options_of(entry)]
            if not all(part.merges for part in parts) or (parameters.open and not parts):
                optimizer.add_stand_in(m)
            if optimizer.made:
                given_to.note_non_leaves(m, parameters, guard)
            if optimizer.made and not is_flat:
                _note_group(m, optimizer, group, held, parameters)
            complete = defaults.copy(m)
            complete.update(m, group)
            complete.slots["params"], complete.open = parameters, True
            optimizer.groups.add(m, complete, guard)

    for_each_option(m, given, add)


def _note_group(
    m: Machine, optimizer: Optimizer, group: Dictionary, held: Value, parameters: SequenceValue
) -> None:
    """Empties `parameters` if they come from a spent generator."""
    meant: list[Tensor] = []
    if spent := generators.hand_over(m, held):
        meant, parameters.entries = [tensor for tensor, _ in operand_tensors(m, parameters)], []
    is_empty = not (parameters.entries or parameters.open)
    optimizer.given_groups.append(given_to.Group(group, is_empty, spent, meant))


def _initialise(m: Machine, instance: Instance, args: Arguments) -> Value:
    groups = instance.attrs["param_groups"] = SequenceValue(m, "list")
    optimizer = instance.state = Optimizer(m, instance, groups)
    optimizer.made = given_to.now(m)
    defaults = args.get(1, "defaults")
    if not isinstance(defaults, Dictionary):
        defaults = Dictionary(m, {k: v for k, v in args.keywords.items() if k != "params"})
    instance.attrs["defaults"] = defaults
    if "fused" in args.keywords:
        optimizer.fused = args.flag(m, None, "fused", False)
    add_groups(m, optimizer, args.first(m, "params"), defaults)
    optimizer.parameters(m)
    own = underlying(instance.cls.lookup("step") or NONE)
    is_update = own and name_guesses.applies_gradients_itself(own.text)
    if own and is_update and not name_guesses.needs_no_gradient(own.text):
        instance.attrs["step"] = Method(_own_step, instance)
    return NONE


def _own_step(m: Machine, instance: Instance, args: Arguments) -> Value:
    """The ledger hears of a step, and then the subclass's own method makes its writes."""
    state, optimizer, method = torch_state(m), instance.state, instance.method("step")
    assert isinstance(optimizer, Optimizer)
    assert method
    own = Wrapped(method, modes.Mode(state, "is_in_own_step", True))
    if not all(map(is_none, args.values())):  # with a closure, the backward is still to come
        return own.call(m, args)
    node, claim = m.node, f"`{instance.cls.name}.step` works as torch's optimizers do"
    state.assumed_at[node] = claim
    optimizer.leaves(m)
    state.step(optimizer)
    state.count_training_event(m.site().key())
    result, m.node = own.call(m, args), node
    # Which weights it writes may hang on ranks and shapes. Through `.data`, torch sees no write.
    if (function := underlying(method)) and ".data" not in function.text:
        works = state.unknown_call_does(method, "updates the parameters in place")
        m.under(works, optimizer.write_parameters, m)
    return result


def _add_param_group(m: Machine, instance: Instance, args: Arguments) -> Value:
    if optimizer := optimizer_of(m, instance):
        add_groups(m, optimizer, SequenceValue(m, "list", args.values()[:1]), Dictionary(m))
        optimizer.parameters(m)
    return NONE


def _add_hook(m: Machine, instance: Instance, args: Arguments) -> Value:
    if optimizer := optimizer_of(m, instance):
        optimizer.hooks.append(args.first(m, "hook"))
    return m.unknown()


def zero_grad(m: Machine, value: Value, args: Arguments) -> Value:
    nn_module.note_kept_zeros(m, args)
    if optimizer := optimizer_of(m, value):
        optimizer.zero_grad(m)
    else:  # a subclass that never ran the base's constructor
        roles.mark_all_gradients_unknown(m)
    return NONE


def step(m: Machine, value: Value, args: Arguments) -> Value:
    optimizer = optimizer_of(m, value)
    return optimizer.step(m, args) if optimizer else m.unknown()


OPTIMIZER = ModelledClass(
    "torch.optim.Optimizer",
    {
        "__init__": _initialise,
        "add_param_group": _add_param_group,
        "register_step_post_hook": _add_hook,
        "zero_grad": zero_grad,
        "step": step,
        "load_state_dict": returns_none,
        "state_dict": lambda m, instance, args: Unknown("", OPAQUE, owner=instance),
    },
)


@cache
def optimizer_class(name: str) -> Class:
    return OPTIMIZER if name == "Optimizer" else ModelledClass(f"torch.optim.{name}", {}, OPTIMIZER)


def _initialise_scheduler(m: Machine, scheduler: Instance, args: Arguments) -> Value:
    scheduler.attrs["optimizer"] = args.first(m, "optimizer")
    return NONE


def _schedule(m: Machine, scheduler: Instance, args: Arguments) -> Value:
    state = torch_state(m)

    def one(value: Value) -> None:
        optimizer = optimizer_of(m, value) if isinstance(value, Instance) else None
        # With an epoch or a metric, the order does not shift the schedule.
        if (
            optimizer
            and optimizer.synthetic_call == state.tape.synthetic_call
            and not args.values()
        ):
            state.ledger.schedule(state.ledger_entry(), optimizer)

    return for_each_option(m, scheduler.attr(m, "optimizer"), one)


SCHEDULER = ModelledClass(
    "torch.optim.lr_scheduler.LRScheduler",
    {
        "__init__": _initialise_scheduler,
        "step": _schedule,
        **dict.fromkeys(("state_dict", "get_last_lr", "get_lr"), lambda m, _, args: m.unknown()),
        "load_state_dict": returns_none,
    },
)


@cache
def scheduler_class(name: str) -> Class:
    is_base = name.endswith("LRScheduler")
    return (
        SCHEDULER if is_base else ModelledClass(f"torch.optim.lr_scheduler.{name}", {}, SCHEDULER)
    )


def clip(m: Machine, args: Arguments) -> Value:
    limit = args.get(1, "max_norm") or args.get(1, "clip_value")
    for_each_option(m, args.first(m, "parameters"), lambda given: _clip(m, given, limit))
    return tensors.plain(m)


def _clip(m: Machine, given: Value, limit: Value | None) -> None:
    state = torch_state(m)
    held = operand_tensors(m, given if given.merges else m.collect(given))
    leaves = [part.leaf() for tensor, _ in held for part in roles.covered_by(m, tensor)]
    if any(tensor in state.guessed_weights for tensor, _ in held):
        leaves = state.with_stand_ins(*leaves)
    # With no real limit the call only measures. With the scale in the limit it is right as it is.
    only_measures = (
        constant(limit, 0) >= NORM_THAT_ONLY_MEASURES
        if isinstance(constant(limit), int | float)
        else False
    )
    if leaves and not only_measures and not _depends_on_scale(m, limit):
        state.ledger.clip(state.ledger_entry(), leaves)


class _Scale(Scalar):
    __slots__ = ()

    def sibling(self, kind: int) -> Scalar:
        return _Scale(kind)

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        return _Scale(OPAQUE) if name == "mul" and other and not other.merges else None


def _depends_on_scale(m: Machine, limit: Value | None) -> bool:
    return any(isinstance(option, _Scale) for option, _ in options_of(limit or NONE))


def _initialise_scaler(m: Machine, scaler: Instance, args: Arguments) -> Value:
    scaler.attrs["enabled"] = flag(args.flag(m, None, "enabled", True))
    return NONE


def _scale(m: Machine, scaler: Instance, args: Arguments) -> Value:
    loss = args.first(m, "outputs")
    if not m.logic.both(scaler.attr(m, "enabled").truth(m), m.path):
        return loss
    scaled = operations.derive(m, "scale", operand_tensors(m, loss, is_sure=True))
    scaled.is_scaled = True
    return scaled


def _unscale(m: Machine, scaler: Instance, args: Arguments) -> Value:
    def one(value: Value) -> None:
        state = torch_state(m)
        if optimizer := optimizer_of(m, value):
            leaves = [*optimizer.leaves(m), *(t.leaf() for t in state.guessed_weights)]
            if optimizer.stand_in:  # it may hold any of them
                leaves += [
                    leaf
                    for done in state.recent_backwards(limits.RECENT_BACKWARDS_FOR_UNSCALING)
                    for leaf in done.leaves
                ]
            state.ledger.unscale(state.with_stand_ins(*leaves), m.path)
        elif not is_none(value):
            roles.mark_all_gradients_unknown(m)

    return for_each_option(m, args.first(m, "optimizer"), one)


def _scaler_step(m: Machine, scaler: Instance, args: Arguments) -> Value:
    node, optimizer = m.node, args.first(m, "optimizer")
    _unscale(m, scaler, args)
    method = optimizer.attr(m, "step")
    m.node = node
    return method.call(m, Arguments(args.positional[1:]))


SCALER = ModelledClass(
    "torch.amp.GradScaler",
    {
        "__init__": _initialise_scaler,
        "scale": _scale,
        "unscale_": _unscale,
        "step": _scaler_step,
        "get_scale": lambda m, scaler, args: _Scale(FREE),
        "is_enabled": lambda m, scaler, args: scaler.attr(m, "enabled"),
        "state_dict": lambda m, scaler, args: m.unknown(),
        **dict.fromkeys(("update", "load_state_dict"), returns_none),
    },
)
