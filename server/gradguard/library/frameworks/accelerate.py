"""Hugging Face Accelerate."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.guards import FALSE, FREE, TRUE, Guard
from gradguard.interpreter.choice import either_or, for_each_option, where
from gradguard.interpreter.classes import Instance, ModelledClass, returns_none
from gradguard.interpreter.values import (
    NO,
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Value,
    constant,
    flag,
    is_none,
)
from gradguard.library.frameworks import FrameworkModel, wrappers
from gradguard.library.state import EndOfWindow
from gradguard.library.tensor import roles
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def _initialise(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    given = args.keywords
    is_open = args.open or "gradient_accumulation_plugin" in given
    steps = m.scalar(FREE, low=1) if is_open else Const(1)
    accelerator.open = True
    accelerator.attrs.update(
        sync_gradients=YES,
        gradient_accumulation_steps=given.get("gradient_accumulation_steps", steps),
        step_scheduler_with_optimizer=given.get("step_scheduler_with_optimizer", YES),
        native_amp=flag(wrappers.is_mixed(m, given.get("mixed_precision"))),
        _is_on_cpu=YES if constant(given.get("cpu")) is True else NO,
        _has_engine=NO if is_none(given.get("deepspeed_plugin")) else YES,
    )
    return NONE


def _prepare(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    def prepare(value: Value) -> Value:
        if not isinstance(value, Instance):
            return value
        if isinstance(value.state, optimizers.Optimizer):
            gated = {name: _when_synced(accelerator, value, name) for name in ("step", "zero_grad")}
            return wrappers.proxy(m, value, {"optimizer": value, **gated})
        if optimizers.SCHEDULER in value.cls.mro:
            follows = accelerator.attr(m, "step_scheduler_with_optimizer").truth(m)
            step = either_or(
                m, follows, _when_synced(accelerator, value, "step"), value.attr(m, "step")
            )
            return wrappers.proxy(m, value, {"scheduler": value, "step": step})
        wrappers.take_over(m, value, stays_on_cpu=accelerator.attrs.get("_is_on_cpu") is YES)
        wrappers.run_in_mixed_precision(m, value, _is_mixed(m, accelerator))
        return value

    if args.open:
        return m.unknown()
    return wrappers.one_or_all(m, [for_each_option(m, value, prepare) for value in args.positional])


def _prepare_one(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    return _prepare(m, accelerator, Arguments(args.values()[:1]))


def _when_synced(accelerator: Instance, inner: Instance, name: str) -> Value:
    """A method that does nothing while gradients are being accumulated."""

    def call(m: Machine, args: Arguments) -> Value:
        synced = accelerator.attr(m, "sync_gradients").truth(m)
        m.under(synced, wrappers.invoke, m, inner, name, args)
        return NONE

    return Builtin(call)


def _accumulate(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    def decide() -> None:
        steps = accelerator.attr(m, "gradient_accumulation_steps")
        always = where(m, steps, lambda option: TRUE if constant(option) == 1 else FALSE)
        is_due = m.logic.either(always, m.logic.variable(FREE, EndOfWindow()))
        accelerator.put(m, "sync_gradients", flag(is_due))

    return wrappers.Block(decide)


def _backward(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    passed = {name: value for name, value in args.keywords.items() if name not in ("loss", "model")}
    wrappers.take_over(m, NONE)  # what it has prepared may be out of sight
    wrappers.invoke(m, args.first(m, "loss"), "backward", Arguments((), passed, args.open))
    if accelerator.attr(m, "_has_engine") is YES:  # DeepSpeed's backward also steps and clears
        roles.mark_all_gradients_unknown(m)
    return NONE


def _clip(m: Machine, accelerator: Instance, args: Arguments) -> Value:
    return optimizers.clip(m, args)


def _is_mixed(m: Machine, accelerator: Instance) -> Guard:
    return accelerator.attr(m, "native_amp").truth(m)


def _launch(m: Machine, args: Arguments) -> Value:
    given = args.get(1, "args")
    passed = m.collect(given).exact(m) if given else []
    return args.first(m, "function").call(m, Arguments(passed or (), open=passed is None))


_ACCELERATOR = ModelledClass(
    "accelerate.Accelerator",
    {
        "__init__": _initialise,
        "prepare": _prepare,
        "accumulate": _accumulate,
        "backward": _backward,
        "unwrap_model": wrappers.returns_first,
        "autocast": lambda m, accelerator, args: wrappers.autocast(m, _is_mixed(m, accelerator)),
        **dict.fromkeys(("prepare_model", "prepare_optimizer", "prepare_scheduler"), _prepare_one),
        **dict.fromkeys(("clip_grad_norm_", "clip_grad_value_"), _clip),
        **dict.fromkeys(("no_sync", "trigger_sync_in_backward"), wrappers.plain_block),
        **dict.fromkeys(("unscale_gradients", "register_for_checkpointing"), returns_none),
        **dict.fromkeys(
            ("gather", "gather_for_metrics", "reduce", "get_state_dict"), wrappers.returns_unknown
        ),
    },
)
MODEL = FrameworkModel({"Accelerator": _ACCELERATOR, "notebook_launcher": Builtin(_launch)})
