"""`LightningModule`: what its methods do. `lightning_trainer` is what calls them."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard.framework_table import LIGHTNING_MODULE
from gradguard.guards import FALSE, OPAQUE, Guard
from gradguard.interpreter.choice import for_each_option, join, options_of
from gradguard.interpreter.classes import (
    Instance,
    Model,
    ModelledClass,
    StaticMethod,
    returns_none,
)
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NO, NONE, YES, Arguments, Builtin, Const, Value, constant
from gradguard.library.frameworks import wrappers
from gradguard.library.frameworks.wrappers import invoke
from gradguard.library.nn import module as nn_module
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.library.tensor.tensors import Tensor

# The hooks that a module shares with callbacks, and that run during training.
HOOKS = (
    "setup",
    "on_fit_start",
    "on_train_start",
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_train_epoch_end",
    "on_train_end",
)


class Setup:
    """What a Trainer or a Fabric has given a module."""

    def __init__(self, optimizers: Value) -> None:
        self.optimizers = optimizers
        self.schedulers: Value | None = None
        self.run_hook: Callable[..., None] = lambda name, *values: None
        self.before_toggle: dict[Tensor, Value] = {}  # each parameter's `requires_grad`


def toggle(m: Machine, module: Instance, args: Arguments) -> Value:
    """Freezes what only the other optimizers hold."""
    setup = _setup_of(m, module)
    own, is_own_known = _held(m, args.first(m, "optimizer"))
    held, are_all_known = _held(m, m.collect(setup.optimizers))
    if not (is_own_known and are_all_known):  # it may freeze anything but what we know to be own
        maybe = m.logic.variable(OPAQUE)
        held = {tensor: maybe for _, tensor, _ in nn_module.state_of(m, module, ("parameter",))}
    setup.before_toggle = {tensor: tensor.attr(m, "requires_grad") for tensor in held}
    for tensor, when in held.items():
        frozen = m.logic.without(when, own.get(tensor, FALSE))
        m.under(frozen, tensor.set_attr, m, "requires_grad", NO)
    return NONE


def untoggle(m: Machine, module: Instance, args: Arguments) -> Value:
    for tensor, before in _setup_of(m, module).before_toggle.items():
        tensor.set_attr(m, "requires_grad", before)
    return NONE


def toggled(m: Machine, module: Instance, args: Arguments) -> Value:
    return wrappers.Block(
        lambda: invoke(m, module, "toggle_optimizer", args),
        lambda: invoke(m, module, "untoggle_optimizer", args),
    )


def _setup_of(m: Machine, module: Instance) -> Setup:
    if not isinstance(module.state, Setup):
        module.state = Setup(m.unknown("optimizers"))
    return module.state


def _held(m: Machine, given: Value) -> tuple[dict[Tensor, Guard], bool]:
    """The parameters of one or more optimizers, and whether that is surely all of them."""
    entries = given.present(m) if isinstance(given, SequenceValue) else options_of(given)
    held: dict[Tensor, Guard] = {}
    is_complete = not (isinstance(given, SequenceValue) and given.open)
    for entry, there in entries:
        for option, chosen in options_of(entry):
            optimizer = optimizers.optimizer_of(m, option)
            is_complete &= optimizer is not None and optimizer.stand_in is None
            for tensor, when in optimizer.parameters(m).items() if optimizer else ():
                when = m.logic.both(when, m.logic.both(there, chosen))
                held[tensor] = m.logic.either(held.get(tensor, FALSE), when)
    return held, is_complete


def _alone_or_listed(m: Machine, values: Value) -> Value:
    def shape(option: Value) -> Value:
        if not isinstance(option, SequenceValue) or not (entries := option.present(m)):
            return NONE if isinstance(option, SequenceValue) and not option.open else option
        is_alone = m.equal(option.length(m), Const(1))
        return join(m, [(entries[0][0], is_alone), (option, m.logic.negate(is_alone))])

    return m.narrow(for_each_option(m, values, shape), strict=True)


def _optimizers(m: Machine, module: Instance, args: Arguments) -> Value:
    return _alone_or_listed(m, _setup_of(m, module).optimizers)


def _schedulers(m: Machine, module: Instance, args: Arguments) -> Value:
    return _alone_or_listed(m, _setup_of(m, module).schedulers or m.unknown("schedulers"))


def _manual_backward(m: Machine, module: Instance, args: Arguments) -> Value:
    setup, loss = _setup_of(m, module), args.first(m, "loss")
    passed = {name: value for name, value in args.keywords.items() if name != "loss"}
    # Before version 1.3 the optimizer came second.
    rest = [v for v in args.positional[1:] if not isinstance(v, Instance) and not m.is_unknown(v)]
    setup.run_hook("on_before_backward", loss)
    invoke(m, module, "backward", Arguments([loss, *rest], passed, args.open))
    setup.run_hook("on_after_backward")
    return NONE


def _backward(m: Machine, module: Instance, args: Arguments) -> Value:
    # Before version 2 the optimizer and its index followed the loss.
    is_old = len(args.positional) >= 3 and not args.positional[1].merges
    return invoke(m, args.first(m, "loss"), "backward", args.rest(3 if is_old else 1))


def _optimizer_step(m: Machine, module: Instance, args: Arguments) -> Value:
    optimizer = args.get(2, "optimizer") or m.unknown()
    # Before version 2 the optimizer's index came between the two.
    closure = args.get(None, "optimizer_closure") or next(
        (value for value in args.positional[3:] if isinstance(value, Builtin)), m.unknown()
    )
    return invoke(m, optimizer, "step", Arguments((), {"closure": closure}))


def _optimizer_zero_grad(m: Machine, module: Instance, args: Arguments) -> Value:
    return invoke(m, args.get(2, "optimizer") or m.unknown(), "zero_grad")


def _clip_gradients(m: Machine, module: Instance, args: Arguments) -> Value:
    limit = wrappers.optional(args.get(1, "gradient_clip_val"))
    if limit and constant(limit) != 0:
        wrappers.clip_held(m, args.first(m, "optimizer"), limit)
    return NONE


def _set_frozen(is_frozen: bool) -> Model:
    def model(m: Machine, module: Instance, args: Arguments) -> Value:
        trains = Arguments([NO if is_frozen else YES])
        nn_module.requires_grad_(m, module, trains)
        return invoke(m, module, "train", trains)

    return model


def _save_hyperparameters(m: Machine, module: Instance, args: Arguments) -> Value:
    names = [constant(value) for value in args.positional]
    if args.positional and not isinstance(names[0], str):
        saved = args.positional[0]
    else:
        given = _constructor_arguments(m)
        saved = Dictionary(m, {k: v for k, v in given.items() if not names or k in names})
        saved.open = True
    if isinstance(saved, Dictionary):
        contents, saved = saved.copy(m), Instance(m, _HYPERPARAMETERS)
        saved.contents, saved.open = contents, True
    module.put(m, "hparams", saved)
    return NONE


def _constructor_arguments(m: Machine) -> dict[str, Value]:
    """Those of the running `__init__`, and of the subclasses' that called it."""
    found: dict[str, Value] = {}
    frame: Frame | None = m.frame
    while frame and frame.function and frame.function.name == "__init__":
        spec: ast.arguments = frame.function.node.args
        variables = frame.scope.names
        for parameter in [*spec.posonlyargs, *spec.args, *spec.kwonlyargs][1:]:
            found[parameter.arg] = variables.get(parameter.arg) or m.unknown()
        if spec.kwarg and isinstance(rest := variables.get(spec.kwarg.arg), Dictionary):
            found.update({key: value for key, value in rest.slots.items() if isinstance(key, str)})
        receiver, frame = _receiver(frame), frame.caller
        if frame and _receiver(frame) is not receiver:
            break
    return found


def _receiver(frame: Frame) -> Value | None:
    return frame.arguments.get(0) if frame.arguments else None


def _load_from_checkpoint(m: Machine, args: Arguments) -> Value:
    return args.first(m).call(m, Arguments((), args.keywords, open=True))


_HYPERPARAMETERS = ModelledClass("lightning.AttributeDict", {})
MODULE = ModelledClass(
    LIGHTNING_MODULE.qualified,
    {
        "automatic_optimization": YES,
        "optimizers": _optimizers,
        "lr_schedulers": _schedulers,
        "manual_backward": _manual_backward,
        "backward": _backward,
        "optimizer_step": _optimizer_step,
        "optimizer_zero_grad": _optimizer_zero_grad,
        "toggle_optimizer": toggle,
        "untoggle_optimizer": untoggle,
        "toggled_optimizer": toggled,
        "freeze": _set_frozen(True),
        "unfreeze": _set_frozen(False),
        "save_hyperparameters": _save_hyperparameters,
        "load_from_checkpoint": StaticMethod(Builtin(_load_from_checkpoint), gets_class=True),
        "all_gather": wrappers.returns_unknown,
        **dict.fromkeys(("clip_gradients", "configure_gradient_clipping"), _clip_gradients),
        **dict.fromkeys((*HOOKS, "log", "log_dict", "print"), returns_none),
    },
    nn_module.MODULE,
)
