"""`Trainer.fit`: the order in which Lightning calls a module's methods and hooks.

The user's code has no line for the backward and the step that Lightning makes. They are placed at
the last `return` of `training_step` and of `configure_optimizers`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard.framework_table import LIGHTNING_PACKAGES
from gradguard.guards import FALSE, FREE, TRUE, Guard
from gradguard.interpreter import symbols
from gradguard.interpreter.arithmetic import compare
from gradguard.interpreter.choice import for_each_option, options_of
from gradguard.interpreter.classes import Instance, ModelledClass, returns_none
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import Function, Wrapped, underlying
from gradguard.interpreter.loops import Counter
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import (
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Value,
    constant,
    is_none,
)
from gradguard.library import modes, name_guesses
from gradguard.library.frameworks import FrameworkModel, lightning_module, wrappers
from gradguard.library.frameworks.lightning_module import HOOKS, Setup
from gradguard.library.frameworks.wrappers import defines, invoke
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor import roles
from gradguard.library.tensor.operands import reachable_tensors
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_EPOCH_HOOKS = ("on_train_epoch_start", "on_train_epoch_end")
# In the order of their calls, each with its arguments after the batch.
_TRANSFER_HOOKS = {
    "on_before_batch_transfer": ("dataloader_idx",),
    "transfer_batch_to_device": ("device", "dataloader_idx"),
    "on_after_batch_transfer": ("dataloader_idx",),
}
_NO_CALLBACK = "no callback resets it between two training steps"


def _fit_without_trainer(m: Machine, module: Value) -> None:
    """Trains a module whose Trainer cannot be read, and may have any callbacks."""
    trainer = _TRAINER.call(m, Arguments())
    if isinstance(trainer, Instance) and isinstance(module, Instance):
        _Fit(m, trainer, module, m.logic.assumption(_NO_CALLBACK)).run()


class _Fit:
    def __init__(self, m: Machine, trainer: Instance, module: Instance, undisturbed: Guard) -> None:
        self.m, self.trainer, self.module = m, trainer, module
        self.undisturbed = undisturbed  # whether no callback out of sight resets the module
        self.caller = m.site()
        self.callbacks = self._find_callbacks()
        self.epoch: Value = Const(0)
        self.takes_turns = _index_parameter(self._method("training_step")) is not None
        self.turns: list[tuple[Value, Value, Guard]] = []

    def run(self) -> None:
        m, module = self.m, self.module
        module.put(m, "trainer", self.trainer)
        self._hook("setup", Const("fit"))
        if defines(module, "configure_model"):
            invoke(m, module, "configure_model")
        wrappers.take_over(m, module, constant(self.trainer.attrs.get("accelerator")) == "cpu")
        self._configure()
        self._hook("on_fit_start")
        self._hook("on_train_start")
        if any(self._is_hooked(name) for name in _EPOCH_HOOKS):
            epochs = _counter()
            m.repeat(lambda number: self._run_epoch(epochs.advance(m, not number), not number))
        else:  # one epoch can stand for any
            self._run_epoch(m.scalar(FREE, low=0), is_first=False)
        self._hook("on_train_end")

    def _configure(self) -> None:
        m, module = self.m, self.module
        found, schedulers = SequenceValue(m, "list"), SequenceValue(m, "list")
        is_known = defines(module, "configure_optimizers")
        answer = invoke(m, module, "configure_optimizers") if is_known else m.unknown()
        if _sort_configuration(m, answer, found, schedulers):
            found.entries = [(self._wrap(value), guard) for value, guard in found.entries]
            module.state = setup = Setup(found)
            setup.schedulers = schedulers
        else:
            module.state = setup = Setup(answer)
        setup.run_hook = self._hook
        self.trainer.put(m, "optimizers", setup.optimizers)
        self.turns = self._turns(setup.optimizers)

    def _turns(self, configured: Value) -> list[tuple[Value, Value, Guard]]:
        """Each optimizer with its index. Only before version 2 could there be several."""
        m = self.m
        if not isinstance(configured, SequenceValue) or not configured.entries:
            is_one = m.is_unknown(configured) and not self.takes_turns
            return [(configured if is_one else m.unknown("optimizer"), m.scalar(FREE, low=0), TRUE)]
        count = len(configured.entries) if self.takes_turns else 1
        size, indices = configured.length(m), [Const(index) for index in range(count)]
        turns = [(index, compare(m, "lt", index, size)) for index in indices]
        return [(configured.item(m, index), index, there) for index, there in turns if there]

    def _wrap(self, configured: Value) -> Value:
        """A `LightningOptimizer`."""

        def wrap(optimizer: Value) -> Value:
            if not isinstance(optimizer, Instance):
                optimizers.optimizer_of(self.m, optimizer)
                return optimizer
            own = Arguments([optimizer])
            step = Builtin(lambda m, args: self._step(optimizer, args))
            toggled = Builtin(lambda m, args: lightning_module.toggled(m, self.module, own))
            return wrappers.proxy(
                self.m, optimizer, {"optimizer": optimizer, "step": step, "toggle_model": toggled}
            )

        return for_each_option(self.m, configured, wrap)

    def _step(self, optimizer: Instance, args: Arguments) -> Value:
        given = args.get(0, "closure")

        def closure(m: Machine, _: Arguments) -> Value:
            loss = NONE if given is None or is_none(given) else given.call(m, Arguments())
            self._hook("on_before_optimizer_step", optimizer)
            return loss

        return invoke(self.m, optimizer, "step", Arguments((), {"closure": Builtin(closure)}))

    def _run_epoch(self, epoch: Value, is_first: bool) -> None:
        m = self.m
        self.epoch = epoch
        self._publish("current_epoch", epoch)
        self._hook("on_train_epoch_start")

        batches, steps = _counter(), _counter(Const(0) if is_first else m.scalar(FREE, low=0))

        def make_pass(number: int) -> None:
            self._publish("global_step", steps.advance(m, not number))
            self.trainer.put(m, "is_last_batch", m.scalar(FREE))
            self._run_batch(batches.advance(m, not number))
            m.under(m.logic.negate(self.undisturbed), _forget_carried, m, self.module)

        m.repeat(make_pass)
        self._hook("on_train_epoch_end")

    def _run_batch(self, index: Value) -> None:
        m, batch, outputs = self.m, self._transferred_batch(), self.m.unknown("outputs")
        self._hook("on_train_batch_start", batch, index)
        is_automatic = self._is_automatic()
        m.under(m.logic.negate(is_automatic), self._training_step, Arguments([batch, index]))
        for optimizer, position, there in self.turns:
            when = m.logic.both(is_automatic, there)
            m.under(when, self._optimise, optimizer, position, batch, index)
        self._hook("on_train_batch_end", outputs, batch, index)

    def _transferred_batch(self) -> Value:
        m = self.m
        batch: Value = symbols.batch("batch")
        with m.at(self.caller):
            for name, others in _TRANSFER_HOOKS.items():
                if defines(self.module, name):
                    given = [batch, *map(m.unknown, others)]
                    batch = invoke(m, self.module, name, Arguments(given))
        return batch

    def _is_automatic(self) -> Guard:
        """Lightning refuses `manual_backward` in automatic mode, so its use settles the matter."""
        declared = self.module.attr(self.m, "automatic_optimization")
        step = self._method("training_step")
        if declared is YES and step and name_guesses.optimises_by_hand(step.text):
            is_default = "automatic_optimization" not in self.module.attrs
            return FALSE if is_default else TRUE
        return declared.truth(self.m)

    def _optimise(self, optimizer: Value, position: Value, batch: Value, index: Value) -> None:
        m, module = self.m, self.module
        if isinstance(optimizer, Unknown):
            optimizers.as_optimizer(m, optimizer)

        def call(name: str, *values: Value) -> Value:
            return invoke(m, module, name, self._with_position(name, position, *values))

        def backward(loss: Value) -> None:
            if not is_none(loss):
                self._hook("on_before_backward", loss)
                call("backward", loss)
                self._hook("on_after_backward")

        def closure(m: Machine, _: Arguments) -> Value:
            result = self._training_step(
                self._with_position("training_step", position, batch, index)
            )
            loss = for_each_option(m, result, lambda option: _loss_in(m, option))
            with m.at(self._return_of("training_step")):
                self._hook("on_before_zero_grad", optimizer)
                call("optimizer_zero_grad", self.epoch, index, optimizer)
                for_each_option(m, loss, backward)
                if defines(module, "configure_gradient_clipping"):
                    call("configure_gradient_clipping", optimizer)
            return loss

        with m.at(self._return_of("configure_optimizers")):
            if self.takes_turns:
                call("toggle_optimizer", optimizer)
            if defines(module, "optimizer_step"):
                call("optimizer_step", self.epoch, index, optimizer, Builtin(closure))
            else:  # every optimizer runs the closure first, so once will do for all it may be
                closure(m, Arguments())
                for_each_option(m, optimizer, lambda option: _step_after_closure(m, option))
            if self.takes_turns:
                lightning_module.untoggle(m, module, Arguments())

    def _training_step(self, args: Arguments) -> Value:
        m = self.m
        mixed = wrappers.autocast(m, wrappers.is_mixed(m, self.trainer.attrs.get("precision")))
        step = Wrapped(self.module.attr(m, "training_step"), mixed)
        with m.at(self.caller):
            return Wrapped(step, modes.grad_mode(m, TRUE)).call(m, args)

    def _with_position(self, name: str, position: Value, *values: Value) -> Arguments:
        args = Arguments(values)
        if (at := _index_parameter(self._method(name))) is not None:
            args.positional += [self.m.unknown() for _ in range(at - len(values))]
            args.positional.insert(at, position)
        return args

    def _hook(self, name: str, *values: Value) -> None:
        m = self.m
        given = Arguments([self.trainer, self.module, *values])
        with m.at(self.caller):
            for callback, there in self.callbacks:
                m.under(there, invoke, m, callback, name, given)
            if defines(self.module, name):
                invoke(m, self.module, name, Arguments(values))

    def _is_hooked(self, name: str) -> bool:
        owners = [self.module, *(callback for callback, _ in self.callbacks)]
        return any(defines(owner, name) for owner in owners)

    def _find_callbacks(self) -> list[tuple[Value, Guard]]:
        """Those that may touch tensors or gradients: all but Lightning's own."""
        m, found = self.m, SequenceValue(self.m, "list")

        def add(value: Value) -> None:
            if isinstance(value, SequenceValue):
                for part, there in value.present(m):
                    m.under(there, for_each_option, m, part, add)
            elif not is_none(value) and _package_of(value) not in LIGHTNING_PACKAGES:
                found.add(m, value)

        for_each_option(m, self.trainer.attr(m, "callbacks"), add)
        if defines(self.module, "configure_callbacks"):
            for_each_option(m, invoke(m, self.module, "configure_callbacks"), add)
        return found.present(m)

    def _publish(self, name: str, value: Value) -> None:
        self.module.put(self.m, name, value)
        self.trainer.put(self.m, name, value)

    def _method(self, name: str) -> Function | None:
        return underlying(self.module.cls.lookup(name) or NONE)

    def _return_of(self, name: str) -> Site:
        with self.m.at(self.caller):
            return wrappers.return_site(self.m, self.module, name, "training_step")


def _sort_configuration(
    m: Machine, answer: Value, found: SequenceValue, schedulers: SequenceValue
) -> bool:
    """Takes apart what `configure_optimizers` returns. False if it cannot be read."""

    def each(value: Value, act: Callable[[Value], None]) -> None:
        for part, there in (
            value.present(m) if isinstance(value, SequenceValue) else [(value, TRUE)]
        ):
            m.under(there, for_each_option, m, part, act)

    def add_scheduler(value: Value) -> None:
        if isinstance(value, Dictionary):
            value = value.item(m, Const("scheduler"))
        if not is_none(value):
            schedulers.add(m, value)

    def add_optimizer(value: Value) -> None:
        if isinstance(value, Dictionary):
            each(value.lookup(m, Const("lr_scheduler"), NONE), add_scheduler)
            value = value.item(m, Const("optimizer"))
        if not is_none(value):
            found.add(m, value)

    def sort(value: Value) -> None:
        parts = value.exact(m) if isinstance(value, SequenceValue) else None
        if parts and len(parts) == 2 and isinstance(parts[0], SequenceValue):
            value = parts[0]
            for_each_option(m, parts[1], lambda option: each(option, add_scheduler))
        found.open |= isinstance(value, SequenceValue) and value.open
        each(value, add_optimizer)

    if any(m.is_unknown(option) for option, _ in options_of(answer)):
        return False
    for_each_option(m, answer, sort)
    return True


def _step_after_closure(m: Machine, optimizer: Value) -> None:
    def again(m: Machine, _: Arguments) -> Value:
        roles.mark_all_gradients_unknown(m)
        return m.unknown()

    is_handwritten = defines(wrappers.unwrapped(optimizer), "step")
    invoke(m, optimizer, "step", Arguments([Builtin(again)] if is_handwritten else []))


def _counter(start: Value | None = None) -> Counter:
    return Counter(start or Const(0), Const(1), None)


def _forget_carried(m: Machine, module: Instance) -> None:
    for _, part, _ in nn_module.walk(m, module):
        if isinstance(part, Instance):
            for name, slot in list(part.attrs.items()):
                held = (tensor for tensor, _ in reachable_tensors(m, slot, depth=2))
                if any(tensor.history.requires and not tensor.history.leaf for tensor in held):
                    part.put(m, name, m.unknown())


def _loss_in(m: Machine, result: Value) -> Value:
    result = m.contents(result)
    return result.lookup(m, Const("loss"), NONE) if isinstance(result, Dictionary) else result


def _index_parameter(function: Function | None) -> int | None:
    """Where a method takes the optimizer's index, not counting `self`."""
    names = [parameter.arg for parameter in function.node.args.args[1:]] if function else []
    return next((i for i, name in enumerate(names) if name_guesses.is_optimizer_index(name)), None)


def _package_of(value: Value) -> str:
    maker = value.made_by[0] if isinstance(value, Unknown) and value.made_by else None
    return maker.qualified.partition(".")[0] if maker else ""


def _initialise(m: Machine, trainer: Instance, args: Arguments) -> Value:
    trainer.open = True
    trainer.attrs.update({"callbacks": SequenceValue(m, "list"), **args.keywords})
    return NONE


def _fit(m: Machine, trainer: Instance, args: Arguments) -> Value:
    def fit(module: Value) -> None:
        if isinstance(module, Instance) and defines(module, "training_step"):
            _Fit(m, trainer, module, TRUE).run()

    return for_each_option(m, args.first(m, "model"), fit)


_TRAINER: ModelledClass = ModelledClass(
    "lightning.Trainer",
    {
        "__init__": _initialise,
        "fit": _fit,
        "from_argparse_args": Builtin(lambda m, args: _TRAINER.call(m, args)),
        **dict.fromkeys(("validate", "test", "predict"), wrappers.returns_unknown),
    },
)
_CALLBACK = ModelledClass("lightning.Callback", dict.fromkeys(HOOKS, returns_none))
MODEL = FrameworkModel(
    {"Trainer": _TRAINER, "Callback": _CALLBACK, "LightningModule": lightning_module.MODULE},
    base=lightning_module.MODULE,
    fit=_fit_without_trainer,
)
