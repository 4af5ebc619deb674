"""Describes the model's records in the user's own words."""

from __future__ import annotations

import ast

from gradguard.autograd.graph import Slot, Write
from gradguard.hazards import Call, Event, Hazard, Save
from gradguard.interpreter.frames import Site
from gradguard.interpreter.values import Value
from gradguard.library import name_guesses
from gradguard.library.naming import name_of

_OPERATOR_NAMES = {
    **dict.fromkeys(("truediv", "rtruediv"), "div"),
    **{f"r{name}": name for name in ("add", "sub", "mul", "pow")},
    **{f"i{name}": f"{name}_" for name in ("add", "sub", "mul", "pow")},
    "itruediv": "div_",
}


def event(site: Site, iteration: int | None = None) -> Event:
    calls = [Call(s.source.span(s.node), s.source.code(s.node)) for s in site.stack()]
    is_implicit = isinstance(site.node, ast.Return | ast.FunctionDef | ast.AsyncFunctionDef)
    return Event(calls[0].span, calls[0].code, tuple(reversed(calls[1:])), iteration, is_implicit)


def save_of(slot: Slot, iteration: int | None = None) -> Save:
    name = operation_name(slot.node.operation) if slot.site is slot.node.site else "checkpoint"
    return Save(event(slot.site, iteration), name, slot.role, needs_gpu=slot.needs_gpu)


def with_carrier(hazard: Hazard) -> Hazard:
    """Names what takes the old graph to the blamed line, if the search for a fix has found it."""
    evidence = hazard.evidence
    if hazard.rule != "stale-graph":
        return hazard
    names = [
        *(evidence.carrier.names if evidence.carrier else ()),
        *(point.code for point in evidence.detach_points),
    ]
    shown = (name for name in names if name != hazard.blame.code and name in hazard.blame.code)
    return hazard._replace(tensor=next(shown, ""))


def operation_name(operation: str) -> str:
    return _OPERATOR_NAMES.get(operation, operation)


def written_name(write: Write) -> str:
    variable = write.variable
    if (
        isinstance(variable, Value)
        and getattr(variable, "owner", None)
        and (name := name_of(variable))
    ):
        return name
    if write.kind == "step":
        return getattr(variable, "name", "")
    target = written_expression(write)
    return write.site.source.code(target) if target else ""


def written_expression(write: Write) -> ast.expr | None:
    """The expression for the tensor that a write changes."""
    node = write.site.node
    target: ast.expr | None = None
    if isinstance(node, ast.AugAssign | ast.AnnAssign):
        target = node.target
    elif isinstance(node, ast.Assign):
        target = next((t for t in node.targets if not isinstance(t, ast.Name)), None)
    elif isinstance(node, ast.Call) and not (write.origin and write.origin.in_sequence):
        out = [keyword.value for keyword in node.keywords if keyword.arg == "out"]
        is_function = write.origin or write.variant == "collective"
        is_method = not is_function and getattr(node.func, "attr", "") == write.operation
        if is_method and isinstance(node.func, ast.Attribute) and not _is_library(node.func.value):
            target = node.func.value
        else:
            target = next(iter(out + node.args), None)
    if isinstance(target, ast.Subscript) and write.operation == "index assignment":
        target = target.value
    if isinstance(target, ast.Attribute) and target.attr == "data":
        target = target.value
    return None if isinstance(target, ast.List) else target


def _is_library(node: ast.expr) -> bool:
    name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
    return name_guesses.is_torch_module(name)
