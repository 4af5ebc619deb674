"""From a dotted name outside the workspace to its model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from gradguard.guards import FREE
from gradguard.interpreter.builtins import Model, is_instance
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.stdlib import start_thread
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import NO, Arguments, Builtin, Const, Value, flag
from gradguard.library import contract_models, frameworks, modes
from gradguard.library.nn import (
    checkpoints,
    containers,
    custom_functions,
    distributed,
    distributions,
    layers,
    transforms,
)
from gradguard.library.state import torch_state
from gradguard.library.tensor import (
    backward,
    devices,
    factories,
    grad_attribute,
    numpy_arrays,
    op_dispatch,
    op_table,
)
from gradguard.library.training import loaders, optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_DRAWS = ("choice", "randint", "random", "uniform", "permutation")
_PRUNERS = op_table.names("""identity custom_from_mask l1_unstructured ln_structured
    random_structured random_unstructured""")
_SCHEDULE_MAKER = re.compile(r"(transformers|diffusers)\..*get_(\w+_schedule\w*|scheduler)$")


def model_of(m: Machine, qualified: str) -> Value | None:
    package, name = qualified.partition(".")[0], qualified.rpartition(".")[2]
    if name == "inf" and package in ("torch", "numpy"):
        return Const(float("inf"))
    if package == "torch":
        return _torch_model(m, qualified, name)
    if package == "numpy":
        is_draw = qualified.startswith("numpy.random.") and name in _DRAWS
        return numpy_arrays.model(qualified) or (Builtin(_anything, qualified) if is_draw else None)
    if _SCHEDULE_MAKER.match(qualified):
        return Builtin(_schedule, qualified)
    if package == "transformers" and name in ("AdamW", "Adafactor"):
        return optimizers.optimizer_class(name)
    return frameworks.model_of(qualified) or contract_models.model_of(qualified)


def _torch_model(m: Machine, qualified: str, name: str) -> Value | None:
    parent = qualified.rpartition(".")[0]
    if model := _FUNCTIONS.get(name) or _BY_FULL_NAME.get(qualified):
        return Builtin(model, qualified)
    if parent == "torch.nn.utils.prune" and name in _PRUNERS:
        return Builtin(containers.compute_weight, qualified)
    if name in _VALUES:
        return _VALUES[name]
    if parent == "torch.distributed" and (model := distributed.collective(name)):
        return Builtin(model, qualified)
    if parent == "torch.Tensor":
        return Builtin(_tensor_method(name), qualified)
    if parent in ("torch", "torch.cuda") and _is_factory(name):
        return Builtin(
            factories.factory(name, Const("cuda") if "cuda" in parent else None), qualified
        )
    if op_table.function(qualified):
        return Builtin(
            lambda m, args: op_dispatch.call_row(m, op_table.function, qualified, args), qualified
        )
    if name.startswith("_foreach_") and op_table.method(method := name.removeprefix("_foreach_")):
        return Builtin(factories.for_each(method), qualified)
    if parent == "torch.nn.init" and not name.startswith(("_", "calculate")):
        return Builtin(factories.initialiser(name), qualified)
    is_class = name.lstrip("_")[:1].isupper()
    if qualified.startswith("torch.nn.") and is_class:
        return containers.CLASSES.get(name) or layers.layer_class(name)
    if qualified.startswith("torch.optim.") and is_class and "swa_utils" not in qualified:
        is_scheduler = "lr_scheduler" in qualified
        return (
            optimizers.scheduler_class(name) if is_scheduler else optimizers.optimizer_class(name)
        )
    if qualified.startswith("torch.distributions.") and is_class and "transform" not in parent:
        return distributions.distribution_class(name)
    computes = parent in ("torch.nn.functional", "torch.sparse") or name in ("spmm", "dsmm")
    if computes and not name.startswith("_") and not is_class:
        return Builtin(factories.computation(name), qualified)
    return None


def _tensor_method(name: str) -> Model:
    """Torch's own, even where the program has put another in its place."""

    def call(m: Machine, args: Arguments) -> Value:
        patched = m.patches.pop(key := f"torch.Tensor.{name}", None)
        method = args.first(m).attr(m, name)
        if patched:
            m.patches[key] = patched
        return method.call(m, args.rest())

    return call


def _is_factory(name: str) -> bool:
    made = name in factories.FLOATS or name in factories.OTHERS
    return made or name.endswith(("_like", "Tensor"))


def _identity(m: Machine, args: Arguments) -> Value:
    return args.values()[0] if args.values() else Builtin(_identity)


def _device(m: Machine, args: Arguments) -> Value:
    device = args.first(m) if len(args.values()) == 1 else m.unknown("device")
    torch_state(m).devices.update(option for option, _ in options_of(device))
    return device


def _anything(m: Machine, args: Arguments) -> Value:
    """Data: whatever the program asks of it can go either way."""
    return Unknown("", FREE)


def _schedule(m: Machine, args: Arguments) -> Value:
    optimizer = args.keywords.get("optimizer")
    optimizer = optimizer or next(
        (v for v in args.positional if not isinstance(v, Const | Scalar)), None
    )
    return optimizers.SCHEDULER.call(m, Arguments([optimizer or m.unknown()]))


def _spawn(m: Machine, args: Arguments) -> Value:
    passed = m.collect(args.get(1, "args") or m.unknown())
    given = Arguments([Scalar(FREE, low=0), *passed.frozen_parts()], open=passed.open)
    return args.first(m, "fn").call(m, given)


# By their last name: torch exports most of these from several modules.
_FUNCTIONS: dict[str, Model] = {
    "Buffer": factories.make_buffer,
    "DataLoader": loaders.data_loader,
    "TensorDataset": loaders.tensor_dataset,
    "Parameter": factories.make_parameter,
    "Process": start_thread,
    "Variable": factories.make_variable,
    "allow_mutation_on_saved_tensors": modes.unchecked_saves,
    "as_tensor": factories.as_tensor,
    "checkpoint_sequential": checkpoints.checkpoint_sequential,
    "clip_grad_norm": optimizers.clip,
    "clip_grad_norm_": optimizers.clip,
    "clip_grad_value_": optimizers.clip,
    "convert_sync_batchnorm": distributed.convert_sync_batchnorm,
    "custom_bwd": _identity,
    "custom_fwd": _identity,
    "data_parallel": containers.data_parallel,
    "einsum": op_dispatch.einsum,
    "enable_grad": modes.enable_grad,
    "from_numpy": numpy_arrays.from_numpy,
    "from_pretrained": layers.embedding_from_pretrained,
    "functional_call": custom_functions.functional_call,
    "inference_mode": modes.inference_mode,
    "is_grad_enabled": modes.is_grad_enabled,
    "is_tensor": lambda m, args: flag(is_instance(m, args.first(m), m.external("torch.Tensor"))),
    "kl_divergence": distributions.kl_divergence,
    "no_grad": modes.no_grad,
    "once_differentiable": _identity,
    "pack_padded_sequence": factories.rearrangement("pack_padded_sequence"),
    "pad_packed_sequence": factories.rearrangement("pad_packed_sequence"),
    "save_on_cpu": modes.unchecked_saves,
    "saved_tensors_hooks": modes.unchecked_saves,
    "set_detect_anomaly": modes.set_detect_anomaly,
    "set_grad_enabled": modes.set_grad_enabled,
    "spawn": _spawn,
    "spectral_norm": containers.reparametrise,
    "weight_norm": containers.reparametrise,
    "zero_gradients": grad_attribute.zero_gradients,
    **dict.fromkeys(("is_scripting", "is_tracing", "is_compiling"), lambda m, args: NO),
    **dict.fromkeys(("is_in_onnx_export", "_get_tracing_state"), lambda m, args: NO),
}
_BY_FULL_NAME: dict[str, Model] = {
    "torch.amp.autocast": modes.autocast(2),
    "torch.autocast": modes.autocast(2),
    "torch.autograd.backward": backward.backward,
    "torch.autograd.grad": backward.grad,
    "torch.compile": containers.compile_model,
    "torch.backends.cuda.sdp_kernel": modes.choose_kernels,
    "torch.backends.cudnn.flags": modes.choose_kernels,
    "torch.cpu.amp.autocast": modes.autocast(0),
    "torch.cuda.amp.autocast": modes.autocast(0),
    "torch.cuda.set_device": devices.set_device,
    "torch.device": _device,
    **{
        f"torch.func.{name}": transforms.grad
        for name in ("grad", "grad_and_value", "jacrev", "hessian")
    },
    "torch.func.jacfwd": transforms.jacfwd,
    "torch.func.vjp": transforms.vjp,
    **dict.fromkeys(("torch.func.vmap", "torch.vmap"), transforms.vmap),
    "torch.jit.script": _identity,
    "torch.nn.attention.sdpa_kernel": modes.choose_kernels,
    "torch.nn.utils.parametrizations.orthogonal": containers.compute_weight,
    "torch.nn.utils.parametrize.register_parametrization": containers.compute_weight,
    "torch.nn.utils.prune.global_unstructured": containers.compute_weights,
    "torch.set_default_device": factories.set_default_device,
    "torch.set_default_dtype": factories.set_default_dtype,
    "torch.set_default_tensor_type": factories.set_default_tensor_type,
    "torch.utils.checkpoint.checkpoint": checkpoints.checkpoint,
}
_VALUES: dict[str, Value] = {
    "Function": custom_functions.FUNCTION,
    "GradScaler": optimizers.SCALER,
    "ShardedGradScaler": optimizers.SCALER,
}
