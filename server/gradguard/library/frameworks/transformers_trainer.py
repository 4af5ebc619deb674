"""transformers' `Trainer`, and trl's trainers, which derive from it.

The user's code has no line for the backward. It is placed at the last `return` of `compute_loss`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.framework_table import TRANSFORMERS_TRAINER
from gradguard.guards import TRUE
from gradguard.interpreter import symbols
from gradguard.interpreter.choice import either_or, for_each_option
from gradguard.interpreter.classes import Instance, ModelledClass, returns_none
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Wrapped, underlying
from gradguard.interpreter.loops import Counter
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NO, NONE, Arguments, Const, Value, is_none
from gradguard.library import modes
from gradguard.library.frameworks import FrameworkModel, wrappers
from gradguard.library.frameworks.wrappers import defines, invoke
from gradguard.library.state import torch_state
from gradguard.library.tensor import op_dispatch, roles
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_PARAMETERS = ("model", "args")
_NO_CALLBACK = "the `Trainer` runs this in each step, and no callback resets what it keeps"
_SUBCLASSES = "Seq2Seq SFT DPO GRPO KTO RLOO Reward Distillation CPO ORPO GKD OnlineDPO"


def _initialise(m: Machine, trainer: Instance, args: Arguments) -> Value:
    given = op_dispatch.bind(m, _PARAMETERS, args)
    optimizer = given.get("optimizers", SequenceValue(m, "tuple", [NONE])).item(m, Const(0))
    trainer.attrs.update(
        args=Unknown("args").take_for_settings(),
        accelerator=m.external("accelerate.Accelerator").call(m, Arguments()),
        state=Instance(m, _STATE),
        compute_loss_func=given.get("compute_loss_func", NONE),
        _callbacks=given.get("callbacks", NONE),
    )
    trainer.put(m, "model", for_each_option(m, given.get("model", NONE), lambda v: _model(m, v)))
    trainer.put(m, "optimizer", optimizer)
    return NONE


def _model(m: Machine, given: Value) -> Value:
    """One that is out of sight, or that trl loads by its name, is some model of transformers."""
    if isinstance(given, Instance) or (isinstance(given, Unknown) and given.made_by):
        return given
    return m.unknown_from("transformers.PreTrainedModel").call(m, Arguments())


def _train(m: Machine, trainer: Instance, args: Arguments) -> Value:
    model, caller = trainer.attr(m, "model"), m.site()
    for_each_option(m, model, lambda option: _take_over(m, option))
    invoke(m, trainer, "create_optimizer")
    _run_callbacks(m, trainer, "on_train_begin")
    steps = Counter(Const(0), Const(1), None)

    def make_pass(number: int) -> None:
        trainer.attr(m, "state").set_attr(m, "global_step", steps.advance(m, not number))
        _run_callbacks(m, trainer, "on_step_begin")
        step = Wrapped(trainer.attr(m, "training_step"), modes.grad_mode(m, TRUE))
        before = _steps_so_far(m)
        step.call(m, Arguments([model, _batch(m)], open=True))
        has_stepped = _steps_so_far(m) > before and not _ends_in_a_backward(m)
        _run_callbacks(m, trainer, "on_pre_optimizer_step")
        own_step = wrappers.return_site(m, trainer, *TRANSFORMERS_TRAINER.steps)
        with m.at(caller if caller.is_placed else own_step):
            if not has_stepped:  # else the subclass means this step to find no gradient
                for_each_option(m, trainer.attr(m, "optimizer"), lambda option: _step(m, option))
            _run_callbacks(m, trainer, "on_optimizer_step")
            invoke(m, model, "zero_grad")
        _run_callbacks(m, trainer, "on_step_end")

    m.repeat(make_pass)
    return m.unknown()


def _take_over(m: Machine, model: Value) -> None:
    if isinstance(model, Unknown):
        roles.weights_of(m, model)
    wrappers.take_over(m, model)


def _step(m: Machine, value: Value) -> None:
    if not is_none(value):
        optimizers.step(m, value, Arguments())


def _steps_so_far(m: Machine) -> int:
    return m.training_events - len(torch_state(m).tape.backwards)


def _ends_in_a_backward(m: Machine) -> bool:
    kinds = (each.kind for each in reversed(torch_state(m).ledger.log))
    return next((kind for kind in kinds if kind in ("backward", "step")), None) == "backward"


def _batch(m: Machine) -> Value:
    batch = Dictionary(m, {name: symbols.batch(name) for name in ("input_ids", "labels")})
    batch.open = True
    return batch


def _run_callbacks(m: Machine, trainer: Instance, hook: str) -> None:
    def run(callback: Value) -> None:
        if defines(callback, hook):
            own = [trainer.attr(m, "args"), trainer.attr(m, "state"), m.unknown("control")]
            named = {name: trainer.attr(m, name) for name in ("model", "optimizer")}
            invoke(m, callback, hook, Arguments(own, named, open=True))

    for callback, there in m.collect(trainer.attr(m, "_callbacks")).present(m):
        m.under(there, for_each_option, m, callback, run)


def _add_callback(m: Machine, trainer: Instance, args: Arguments) -> Value:
    callbacks = m.collect(trainer.attr(m, "_callbacks")).copy(m)
    callbacks.add(m, args.first(m, "callback"))
    trainer.put(m, "_callbacks", callbacks)
    return NONE


def _create_optimizer(m: Machine, trainer: Instance, args: Arguments) -> Value:
    def chosen(given: Value) -> Value:
        return wrappers.optional(given) or wrappers.optimizer_for(m, trainer.attr(m, "model"))

    trainer.put(m, "optimizer", for_each_option(m, trainer.attr(m, "optimizer"), chosen))
    return trainer.attr(m, "optimizer")


def _training_step(m: Machine, trainer: Instance, args: Arguments) -> Value:
    given = [args.first(m, "model"), args.get(1, "inputs") or m.unknown()]
    loss = invoke(m, trainer, "compute_loss", Arguments(given))
    site = wrappers.return_site(m, trainer, "compute_loss")
    if trainer.state is _NO_CALLBACK:
        torch_state(m).assumed_at[site.node] = _NO_CALLBACK
    with m.at(site):
        invoke(m, loss, "backward")
    return invoke(m, loss, "detach")


def _compute_loss(m: Machine, trainer: Instance, args: Arguments) -> Value:
    model, inputs = args.first(m, "model"), args.get(1, "inputs") or m.unknown()
    if defines(trainer, "_compute_loss"):  # trl's
        return invoke(m, trainer, "_compute_loss", Arguments([model, inputs]))
    entries = inputs.entries(m) if isinstance(inputs, Dictionary) else []
    named = {str(getattr(key, "value", "")): value for key, value, _ in entries}
    node = m.node
    outputs = model.call(m, Arguments((), named, open=True))
    m.node, own = node, trainer.attr(m, "compute_loss_func")
    if underlying(own):
        loss = own.call(m, Arguments([outputs, m.unknown("labels")]))
    else:
        loss = for_each_option(m, outputs, lambda option: _loss_in(m, option))
    with_outputs = (args.get(2, "return_outputs") or NO).truth(m)
    return either_or(m, with_outputs, SequenceValue(m, "tuple", [loss, outputs]), loss)


def _loss_in(m: Machine, outputs: Value) -> Value:
    return outputs.item(m, Const(0 if isinstance(outputs, SequenceValue) else "loss"))


def _train_without_script(m: Machine, trainer: Value) -> None:
    if isinstance(trainer, Instance):
        if "model" not in trainer.attrs:  # its constructor does not call the base's
            _initialise(m, trainer, Arguments())
        trainer.state = _NO_CALLBACK
        _train(m, trainer, Arguments())


_STATE = ModelledClass("transformers.TrainerState", {})
_TRAINER = ModelledClass(
    TRANSFORMERS_TRAINER.qualified,
    {
        "__init__": _initialise,
        "train": _train,
        "training_step": _training_step,
        "compute_loss": _compute_loss,
        "create_optimizer": _create_optimizer,
        "add_callback": _add_callback,
        "_prepare_inputs": wrappers.returns_first,
        "compute_loss_context_manager": wrappers.plain_block,
        **dict.fromkeys(("log", "save_model", "save_state"), returns_none),
        **dict.fromkeys(("evaluate", "predict", "prediction_step"), wrappers.returns_unknown),
    },
)
_STATE.open = _TRAINER.open = True
MODEL = FrameworkModel(
    {f"{prefix}Trainer": _TRAINER for prefix in ("", *_SUBCLASSES.split())},
    fit=_train_without_script,
)
