"""Explains the writes that torch refuses on the spot, from the error that it raised."""

from __future__ import annotations

import ast
from types import FrameType
from typing import Any

from torch import Tensor

from gradguard.hazards import Event, Hazard
from gradguard.tracer import graph, names, places, stacks
from gradguard.tracer.errors import only_quotes_another
from gradguard.tracer.failures import Diagnosis
from gradguard.tracer.origins import origin_of
from gradguard.tracer.tensors import storage_of
from gradguard.tracer.writes import WriteLog

_REFUSALS = (
    ("a view of a leaf Variable that requires grad is being used", "inplace-on-leaf", "view"),
    ("a leaf Variable that requires grad is being used", "inplace-on-leaf", ""),
    ("is the output of a function that returns multiple views", "inplace-on-view", "multi-output"),
    ("A view was created in no_grad mode", "inplace-on-view", "no-grad"),
    ("more than one element of the written-to tensor refers", "inplace-on-view", "expanded"),
)
# Then torch raises when the view is used, and the write lies further back.
_WRITTEN_EARLIER = "its base or another view of its base has been modified"
_MULTI_OUTPUT = ("Split", "Unbind")


def diagnose(error: BaseException, log: WriteLog) -> tuple[Diagnosis, FrameType] | None:
    """Also gives the user's frame in which torch raised."""
    if type(error) is not RuntimeError or error.__traceback__ is None:
        return None
    message = str(error)
    refusal = next((each for each in _REFUSALS if each[0] in message), None)
    stack = stacks.of_traceback(error.__traceback__)
    if refusal is None or not stack or only_quotes_another(error):
        return None
    frames = stacks.frames_of_traceback(error.__traceback__)
    frame = next(each for each in frames if stacks.is_users[each.f_code.co_filename])
    _, rule, variant = refusal
    write = None
    if _WRITTEN_EARLIER in message:
        view = next(filter(_is_invalid_view, _operands(stack, frame)), None)
        write = log.last_write(storage_of(view))
        stack = write.stack if write else stack
    target = names.written_at(stack)
    tensor = None if write else names.value_of(target, frame)
    known = issubclass(type(tensor), Tensor)
    hazard = Hazard(
        rule,
        places.event(stack),
        variant,
        tensor=ast.unparse(target) if target else "",
        origin=_split_of(tensor) if known and variant == "multi-output" else None,
        observed=True,
        shape=tuple(tensor.shape) if known and tensor is not None else None,
    )
    return Diagnosis(hazard, write), frame


def _operands(stack: stacks.Stack, frame: FrameType) -> list[Any]:
    node = places.place(*stack[:2]).node
    parts = [part for part in (ast.walk(node) if node else ()) if isinstance(part, ast.expr)]
    values = [names.value_of(part, frame) for part in parts]
    return [
        item for value in values for item in (value if type(value) in (list, tuple) else [value])
    ]


def _is_invalid_view(value: Any) -> bool:
    try:
        _ = issubclass(type(value), Tensor) and value.grad_fn
    except RuntimeError:
        return True
    return False


def _split_of(view: Any) -> Event | None:
    node = None if _is_invalid_view(view) else view.grad_fn
    while node is not None and not node.name().startswith(_MULTI_OUTPUT):
        node = next(iter(graph.children(node)), None)
    origin = None if node is None else origin_of(node)
    return places.event(origin.stack) if origin is not None and origin.stack else None
