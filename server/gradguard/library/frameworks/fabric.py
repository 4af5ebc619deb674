"""Lightning Fabric."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.guards import Guard
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Instance, ModelledClass
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NONE, Arguments, Value, constant, flag
from gradguard.library import modes
from gradguard.library.frameworks import FrameworkModel, lightning_module, wrappers
from gradguard.library.state import torch_state
from gradguard.library.tensor import roles

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def _initialise(m: Machine, fabric: Instance, args: Arguments) -> Value:
    fabric.open = True
    fabric.attrs["_accelerator"] = args.get(None, "accelerator") or NONE
    fabric.attrs["_is_mixed"] = flag(wrappers.is_mixed(m, args.get(None, "precision")))
    return NONE


def _setup(m: Machine, fabric: Instance, args: Arguments) -> Value:
    network, given = args.first(m, "module"), args.positional[1:]

    def attach(option: Value) -> None:
        wrappers.take_over(m, option, constant(fabric.attrs.get("_accelerator")) == "cpu")
        wrappers.run_in_mixed_precision(m, option, _is_mixed(m, fabric))
        if isinstance(option, Instance) and lightning_module.MODULE in option.cls.mro:
            option.state = lightning_module.Setup(SequenceValue(m, "list", given))

    for_each_option(m, network, attach)
    scheduler = wrappers.optional(args.get(None, "scheduler")) if given else None
    prepared = [network, *given, *([scheduler] if scheduler else [])]
    return m.unknown() if args.open else wrappers.one_or_all(m, prepared)


def _as_given(m: Machine, fabric: Instance, args: Arguments) -> Value:
    return m.unknown() if args.open else wrappers.one_or_all(m, args.positional)


def _backward(m: Machine, fabric: Instance, args: Arguments) -> Value:
    passed = {key: value for key, value in args.keywords.items() if key not in ("tensor", "model")}
    wrappers.take_over(m, NONE)  # what it has set up may be out of sight
    rest = Arguments(args.positional[1:], passed, args.open)
    return wrappers.invoke(m, args.first(m, "tensor"), "backward", rest)


def _clip_gradients(m: Machine, fabric: Instance, args: Arguments) -> Value:
    limit = wrappers.optional(args.get(2, "clip_val")) or args.get(3, "max_norm") or m.unknown()
    return wrappers.clip_held(m, args.get(1, "optimizer") or m.unknown(), limit)


def _launch(m: Machine, fabric: Instance, args: Arguments) -> Value:
    function = args.get(0)
    return function.call(m, args.rest().after(fabric)) if function else NONE


def _call_hook(m: Machine, fabric: Instance, args: Arguments) -> Value:
    roles.mark_all_gradients_unknown(m)  # a callback may do anything
    return NONE


def _on_its_device(m: Machine, fabric: Instance, args: Arguments) -> Value:
    return modes.Mode(torch_state(m), "default_device", None)


def _is_mixed(m: Machine, fabric: Instance) -> Guard:
    return fabric.attr(m, "_is_mixed").truth(m)


_FABRIC = ModelledClass(
    "lightning.Fabric",
    {
        "__init__": _initialise,
        "backward": _backward,
        "clip_gradients": _clip_gradients,
        "launch": _launch,
        "call": _call_hook,
        "autocast": lambda m, fabric, args: wrappers.autocast(m, _is_mixed(m, fabric)),
        **dict.fromkeys(("setup", "setup_module"), _setup),
        **dict.fromkeys(("setup_optimizers", "setup_dataloaders"), _as_given),
        "no_backward_sync": wrappers.plain_block,
        **dict.fromkeys(("init_module", "init_tensor"), _on_its_device),
        **dict.fromkeys(("all_gather", "all_reduce", "load"), wrappers.returns_unknown),
    },
)
MODEL = FrameworkModel({"Fabric": _FABRIC})
