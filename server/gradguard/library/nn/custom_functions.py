"""`autograd.Function` and functional calls: the user's code under other rules."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from gradguard.autograd.graph import Backward, History
from gradguard.guards import FALSE
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import (
    Class,
    Instance,
    Model,
    ModelledClass,
    StaticMethod,
    returns_none,
)
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import Function, Wrapped, underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NONE, Arguments, Builtin, Value
from gradguard.library import modes, name_guesses
from gradguard.library.nn import module as nn_module
from gradguard.library.nn.incoming_gradients import IncomingGradient
from gradguard.library.state import torch_state
from gradguard.library.tensor import derivations, operations, tensors
from gradguard.library.tensor.operands import Tensors, operand_tensors
from gradguard.library.tensor.tensors import Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class _Context:
    def __init__(self) -> None:
        self.saved: Tensors = []
        self.given: list[Value] = []  # the same, as the program listed them
        self.site: Site | None = None
        self.constant: list[Tensor] = []
        self.dirty: list[Tensor] = []


def _record(ctx: Instance) -> _Context:
    assert isinstance(ctx.state, _Context)
    return ctx.state


def _apply(m: Machine, args: Arguments) -> Value:
    cls, inputs = args.first(m), args.rest()
    if not isinstance(cls, Class):
        return m.unknown()
    tape, site, ctx = torch_state(m).tape, m.site(), Instance(m, _CONTEXT)
    record = ctx.state = _Context()
    sources = [
        found
        for value in inputs.positional
        if not isinstance(value, SequenceValue)
        for found in operand_tensors(m, value)
    ]
    forward, setup = cls.attr(m, "forward"), cls.lookup("setup_context")
    quietly = modes.grad_mode(m, FALSE)
    result = Wrapped(forward, quietly).call(m, inputs if setup else inputs.after(ctx))
    if setup:
        given = Arguments([ctx, SequenceValue(m, "tuple", inputs.positional), result])
        Wrapped(setup.bind(cls, cls), quietly).call(m, given)
    requires = m.logic.both(tape.grad, tape.requires(sources))
    if not requires:
        return result
    torch_state(m).runs_code_in_backward = True
    node = tape.node(record.site or site, cls.name, {"input": sources})
    outputs: dict[Tensor, Tensor] = {}

    def attach(value: Value) -> Value:
        if isinstance(value, SequenceValue):
            return SequenceValue(
                m, value.kind, [for_each_option(m, v, attach) for v in value.frozen_parts()]
            )
        if m.is_unknown(value):
            return Tensor(History(m.path, node, requires))
        if not isinstance(value, Tensor) or value in record.constant:
            return value
        if value in record.dirty:
            tape.rebase(value.history, node, requires)
            return value
        if value not in outputs:
            output = outputs[value] = value.alias(History(m.path, node, requires))
            derivations.record(m, output, cls.name, {"input": sources})
            if value.is_view or any(value is source for source, _ in sources):
                output.restriction = tape.restrict("custom-function", site, output)
        return outputs[value]

    result = for_each_option(m, result, attach)
    # Torch compares versions when the backward reads the tensors, and not if it never does.
    for tensor, guard in record.saved if _reads_saved_tensors(cls) else ():
        is_input = any(tensor is source for source, _ in sources)
        role = operations.role_of(tensor) if is_input else "output"
        tape.save(node, tensor, m.logic.both(requires, guard), role, ("input",), is_input)
    own = underlying(cls.attr(m, "backward"))
    if own and name_guesses.writes_in_place(own.text):

        def run(backward: Backward) -> None:
            gradient = IncomingGradient(
                m, backward, node, result if type(result) is Tensor else None
            )
            _run_backward(m, cls, ctx, own, gradient.tensor)
            gradient.check()

        node.run = lambda backward, guard: m.under(guard, run, backward)
    return result


def _run_backward(m: Machine, cls: Class, ctx: Instance, own: Function, first: Tensor) -> None:
    """It may write its gradient or what it saved, either of which another node may need."""
    node, saved = m.node, SequenceValue(m, "tuple", _record(ctx).given)
    ctx.attrs.update(saved_tensors=saved, saved_variables=saved)
    gradients = [first, *(tensors.plain(m) for _ in own.node.args.args[2:])]
    Wrapped(cls.attr(m, "backward"), modes.grad_mode(m, FALSE)).call(
        m, Arguments([ctx, *gradients])
    )
    m.node = node


def _reads_saved_tensors(cls: Class) -> bool:
    method = cls.lookup("backward")
    function = underlying(method.bind(cls, cls)) if method else None
    return function is not None and any(
        isinstance(node, ast.Attribute) and node.attr in ("saved_tensors", "saved_variables")
        for node in ast.walk(function.node)
    )


def _save_for_backward(m: Machine, ctx: Instance, args: Arguments) -> Value:
    found = operand_tensors(m, SequenceValue(m, "tuple", args.positional))
    _record(ctx).saved += [(tensor, m.logic.both(guard, m.path)) for tensor, guard in found]
    _record(ctx).site, _record(ctx).given = m.site(), args.positional
    return NONE


def _marking(kind: str) -> Model:
    def mark(m: Machine, ctx: Instance, args: Arguments) -> Value:
        found = operand_tensors(m, SequenceValue(m, "tuple", args.positional))
        getattr(_record(ctx), kind).extend(tensor for tensor, _ in found)
        return NONE

    return mark


def functional_call(m: Machine, args: Arguments) -> Value:
    """Calls a module with other tensors in the place of its own."""
    module, replacements, given = args.first(m), args.get(1), args.get(2, "args") or NONE
    if (
        not isinstance(module, Instance)
        or not isinstance(replacements, Dictionary)
        or replacements.open
    ):
        return m.unknown()
    swapped = []
    for name, tensor, _ in nn_module.state_of(m, module, ("parameter", "buffer")):
        owner = tensor.owner
        if (
            name in replacements.slots
            and isinstance(owner, Instance)
            and tensor.name in owner.attrs
        ):
            swapped.append((owner, tensor.name, owner.attrs[tensor.name]))
            owner.attrs[tensor.name] = replacements.slots[name]
    if len(swapped) < len(replacements.slots):
        module = m.unknown()
    try:
        return module.call(
            m, Arguments(given.frozen_parts() if isinstance(given, SequenceValue) else [given])
        )
    finally:
        for owner, name, value in swapped:
            owner.attrs[name] = value


_CONTEXT = ModelledClass(
    "torch.autograd.function.FunctionCtx",
    {
        "save_for_backward": _save_for_backward,
        "mark_dirty": _marking("dirty"),
        "mark_non_differentiable": _marking("constant"),
        "set_materialize_grads": returns_none,
    },
)
FUNCTION = ModelledClass("torch.autograd.Function", {"apply": StaticMethod(Builtin(_apply), True)})
