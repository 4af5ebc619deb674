"""`torch.distributions`. Its methods pass the graph on, and keep tensors of their own."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from gradguard.guards import TRUE
from gradguard.interpreter.classes import Class, Instance, Model, ModelledClass
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Arguments, Value, is_none
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, op_dispatch, op_table, operations, tensors
from gradguard.library.tensor.operands import Tensors, operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_ARGUMENTS = {
    "Normal": ("loc", "scale"),
    "Laplace": ("loc", "scale"),
    "MultivariateNormal": ("loc", "covariance_matrix"),
    "Categorical": ("probs", "logits"),
    "OneHotCategorical": ("probs", "logits"),
    "Bernoulli": ("probs", "logits"),
    "Independent": ("base_dist",),
    "TransformedDistribution": ("base_dist",),
}


def _sources(m: Machine, distribution: Value | None) -> Tensors:
    if not isinstance(distribution, Instance):
        return operand_tensors(m, distribution)
    parts = distribution.state if isinstance(distribution.state, list) else []
    return [found for part in parts for found in _sources(m, part)]


def _method(m: Machine, value: Value, name: str, *operands: Value) -> Value:
    return op_dispatch.call_row(m, op_table.method, name, Arguments([value, *operands]))


@cache
def distribution_class(name: str) -> Class:
    def initialise(m: Machine, instance: Instance, args: Arguments) -> Value:
        given = {
            **dict(zip(_ARGUMENTS.get(name, ("first", "second")), args.positional, strict=False)),
            **args.keywords,
        }
        given = {key: value for key, value in given.items() if not is_none(value)}
        if name.endswith("Categorical"):
            for key in {"probs", "logits"} & given.keys():
                # The constructor normalises, and that saves what it was given.
                raw = given[key]
                total = _method(m, raw, "sum" if key == "probs" else "logsumexp")
                given[key] = _method(m, raw, "div" if key == "probs" else "sub", total)
        instance.attrs.update(given)
        instance.state = list(given.values())
        if name == "Normal":
            instance.attrs.update(
                mean=given.get("loc", Unknown()), stddev=given.get("scale", Unknown())
            )
        return NONE

    def derived(method: str) -> Model:
        def model(m: Machine, instance: Instance, args: Arguments) -> Value:
            sources = _sources(m, instance)
            scale = instance.attrs.get("scale") if name == "Normal" else None
            if scale is not None and method != "rsample":
                sources = operand_tensors(m, _method(m, scale, "log")) + sources * (
                    method == "log_prob"
                )
            given = operand_tensors(m, args.get(0, "value")) if method == "log_prob" else []
            # A Normal's sample is loc + noise * scale, which keeps nothing for the sake of loc.
            is_shift = scale is not None and method == "rsample"
            keeps = torch_state(m).tape.requires(operand_tensors(m, scale)) if is_shift else TRUE
            result = operations.derive(m, f"{name}.{method}", sources + given, keeps)
            node = operations.node_of(result) if name == "Categorical" else None
            for tensor, guard in given:
                if node and tensor.dtype == "int64":  # any other is cast first
                    when = m.logic.both(guard, result.history.requires)
                    torch_state(m).tape.save(node, tensor, when, "input", ("input",))
            return result

        return model

    def sample(m: Machine, instance: Instance, args: Arguments) -> Value:
        drawn = tensors.plain(m, dtype="int64" if name == "Categorical" else "")
        return derivations.record(m, drawn, "sample", {"input": _sources(m, instance)}, "discrete")

    def absent(m: Machine, instance: Instance, args: Arguments) -> Value:
        key = getattr(args.get(0), "value", "")
        if key in ("probs", "logits", "variance"):
            return derived(key)(m, instance, args)
        return m.unknown(key)

    methods = {method: derived(method) for method in ("log_prob", "entropy", "rsample")}
    return ModelledClass(
        f"torch.distributions.{name}",
        {
            **methods,
            "__init__": initialise,
            "__getattr__": absent,
            "sample": sample,
        },
    )


def kl_divergence(m: Machine, args: Arguments) -> Value:
    return operations.derive(
        m, "kl_divergence", [s for part in args.values() for s in _sources(m, part)]
    )
