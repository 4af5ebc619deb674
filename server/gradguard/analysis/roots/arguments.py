"""Makes up the arguments of a function that nothing in sight calls."""

from __future__ import annotations

import ast
import re

from gradguard.analysis.roots import prefilter
from gradguard.guards import FALSE, FREE, LIKELY_FREE, OPAQUE
from gradguard.interpreter.choice import either_or
from gradguard.interpreter.functions import Function, default_nodes
from gradguard.interpreter.machine import Machine
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import Arguments, Const, Value
from gradguard.library import name_guesses
from gradguard.library.state import torch_state
from gradguard.library.tensor import roles

_PLAIN_TYPES = ("int", "float", "str", "bool")


def invented_arguments(
    m: Machine, function: Function, skipped: int, trains: bool, is_forward: bool
) -> Arguments:
    """Defaults stay, but an optional argument may be given: its author wrote that branch."""
    spec = function.node.args
    defaults = default_nodes(spec)
    args, is_constructor = Arguments(), function.name == "__init__"
    # Settings that it looks up in **kwargs are as unknown as its other arguments.
    looks_up = spec.kwarg and rf"{spec.kwarg.arg}(\[|\.get|\.pop)"
    args.open = bool(looks_up and re.search(looks_up, function.text))
    is_helper = not prefilter.is_trained_on(function.name)  # any argument may have the graph
    gets_graph = is_forward and not _gets_only_data(function)
    for position, parameter in enumerate(
        [*spec.posonlyargs, *spec.args, *spec.kwonlyargs][skipped:]
    ):
        name, default = parameter.arg, defaults.get(parameter.arg)
        is_optional = isinstance(default, ast.Constant) and default.value is None
        is_zero = isinstance(default, ast.Constant) and default.value == 0
        if is_constructor and is_zero and name_guesses.is_dropout_rate(name):
            args.keywords[name] = _dropout_rate(m, name, trains)
            continue
        if is_constructor and (option := _option(m, name, default, trains)):
            args.keywords[name] = option
            continue
        if default is not None and (
            not is_optional or is_constructor or name_guesses.is_cache(name)
        ):
            if args.open and (known := function.default(m, name)):
                args.keywords[name] = known
            continue
        value = _invent(function, parameter, trains and not is_constructor)
        if isinstance(value, Unknown):
            if is_optional or trains:
                value.none_kind = FREE
            if is_optional and name_guesses.is_ground_truth(name):
                value.none_when = FALSE
            is_first = position == 0 or (is_helper and not is_optional)
            if (
                gets_graph
                and name != "self"
                and not value.is_setting
                and _is_activation(name, is_first, is_optional)
            ):
                _assume_graph(m, value)
        if parameter in spec.posonlyargs:
            args.positional.append(value)
        else:
            args.keywords[name] = value
    return args


def _gets_only_data(function: Function) -> bool:
    cls = function.owner
    if not (cls and cls.node and cls.source):
        return False
    if function.name == "forward" and name_guesses.is_whole_model(cls.name):
        return True
    return name_guesses.is_data_transform(cls.name, cls.source.code(cls.node))


def _option(m: Machine, name: str, default: ast.expr | None, trains: bool) -> Value | None:
    """A constructor's flag is there to be set. So is a trainer's count that defaults to 1."""
    value = default.value if isinstance(default, ast.Constant) else None
    if type(value) is bool and not name_guesses.is_deliberate(name):
        option = Scalar(LIKELY_FREE, 0, 1)
    elif trains and type(value) is int and value == 1:
        option = Scalar(LIKELY_FREE, low=1)
    else:
        return None
    m.opened_defaults[option] = name, int(value)
    return option


def _dropout_rate(m: Machine, name: str, trains: bool) -> Value:
    """At 0, a dropout returns its input. A model with no caller gives only warnings anyway."""
    is_set = m.logic.assumption(f"`{name}` is set above 0") if trains else m.logic.variable(FREE)
    return either_or(m, is_set, Const(0.1), Const(0))


def _invent(function: Function, parameter: ast.arg, is_free: bool) -> Value:
    name = parameter.arg
    annotation = function.module.source.code(parameter.annotation) if parameter.annotation else ""
    if annotation in _PLAIN_TYPES:
        return Scalar(OPAQUE)
    value = Unknown(name, FREE if is_free else OPAQUE)
    if name_guesses.is_settings(name) or name_guesses.is_settings_class(annotation):
        value.take_for_settings()
    return value


def _is_activation(name: str, is_first: bool, is_optional: bool) -> bool:
    return not name_guesses.is_data(name) and (
        is_first or (not is_optional and name_guesses.is_activation(name))
    )


def _assume_graph(m: Machine, value: Unknown) -> None:
    node = torch_state(m).tape.node(m.site(), "", {})
    value.tag = roles.Graph(node, m.logic.assumption(f"`{value.name}` requires grad"))
