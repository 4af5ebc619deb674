"""What the frameworks put around the user's networks, optimizers and blocks of code."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from gradguard.guards import TRUE, Guard
from gradguard.interpreter.choice import for_each_option, where
from gradguard.interpreter.classes import Instance, ModelledClass
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame, Scope, Site
from gradguard.interpreter.functions import Wrapped, underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NONE, Arguments, Builtin, Const, Value, constant, is_none
from gradguard.library import modes
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import operations
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class Block(Value):
    """A context manager."""

    def __init__(
        self, enter: Callable[[], object] | None = None, leave: Callable[[], object] | None = None
    ) -> None:
        self.enter, self.leave = enter, leave

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        entry, node = m.path, m.node
        if self.enter:
            self.enter()
        body(NONE)
        if self.leave:  # also on the paths that return from the body
            after, m.path, m.node = m.path, entry, node
            self.leave()
            m.path = after

    def only_when(self, m: Machine, guard: Guard) -> Value | None:
        return None if self.enter or self.leave else self


def plain_block(m: Machine, owner: Instance, args: Arguments) -> Value:
    return Block()


def returns_unknown(m: Machine, owner: Instance, args: Arguments) -> Value:
    """For a method that only reads what it is handed, which unknown code is not trusted to do."""
    return m.unknown()


def returns_first(m: Machine, owner: Instance, args: Arguments) -> Value:
    return next(iter(args.values()), NONE)


def optional(value: Value | None) -> Value | None:
    return None if is_none(value) else value


def one_or_all(m: Machine, values: list[Value]) -> Value:
    return values[0] if len(values) == 1 else SequenceValue(m, "tuple", values)


def invoke(m: Machine, receiver: Value, name: str, args: Arguments | None = None) -> Value:
    """Calls a method, as if the current operation did."""
    node = m.node
    method = receiver.attr(m, name)
    m.node = node
    result = method.call(m, args or Arguments())
    m.node = node
    return result


def defines(owner: Value, name: str) -> bool:
    """Whether the user wrote this method, decorated or not."""
    return isinstance(owner, Instance) and underlying(owner.cls.lookup(name) or NONE) is not None


def return_site(m: Machine, owner: Instance, *methods: str) -> Site:
    """The last `return` of the first of these that the user wrote; else the current site."""
    caller = m.site()
    for function in filter(None, (underlying(owner.cls.lookup(name) or NONE) for name in methods)):
        frame = Frame(function.module, Scope(function.closure, m.path), caller.frame)
        frame.function, frame.site = function, caller if caller.is_placed else None
        return Site(_last_return(function.node), frame)
    return caller


def _last_return(function: ast.AST) -> ast.AST:
    def returns(node: ast.AST) -> Iterator[ast.Return]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Return) and not isinstance(child.value, ast.Constant | None):
                yield child
            elif not isinstance(child, ast.FunctionDef | ast.expr):
                yield from returns(child)

    return max(returns(function), key=lambda node: node.lineno, default=function)


def optimizer_for(m: Machine, trained: Value) -> Value:
    """One that a framework makes, for a network or for a list of parameters."""

    def listed(option: Value) -> Value:
        is_network = nn_module.is_any_network(option)
        return invoke(m, option, "parameters") if is_network else option

    return optimizers.OPTIMIZER.call(m, Arguments([for_each_option(m, trained, listed)]))


def proxy(m: Machine, inner: Instance, own: dict[str, Value]) -> Instance:
    """Has attributes of its own, and otherwise stands for `inner`."""
    outer = Instance(m, _PROXY)
    outer.state = inner.state
    outer.attrs.update(own, __wrapped__=inner)
    return outer


def unwrapped(value: Value) -> Value:
    return value.attrs.get("__wrapped__", value) if isinstance(value, Instance) else value


def take_over(m: Machine, network: Value, stays_on_cpu: bool = False) -> None:
    """A framework may move a network, cast it, and wrap it for several devices."""
    state = torch_state(m)
    state.watches_gradients = state.may_cast = True
    if not stays_on_cpu:
        nn_module.forget_device(m, network)


def clip_held(m: Machine, optimizer: Value, limit: Value) -> Value:
    """Clips the gradients of all that an optimizer holds."""

    def clip(option: Value) -> Value:
        known = optimizers.optimizer_of(m, option)
        held = SequenceValue(m, "list", known.parameters(m) if known else ())
        return optimizers.clip(m, Arguments([held, limit]))

    return for_each_option(m, optimizer, clip)


def is_mixed(m: Machine, precision: Value | None) -> Guard:
    """Whether a precision setting asks for autocast. One that is left open may well not."""

    def asks(option: Value) -> Guard:
        name = str(constant(option))
        return int(name in ("16", "fp16", "bf16") or name.endswith("-mixed"))

    return where(m, precision or NONE, asks)


def autocast(m: Machine, when: Guard) -> modes.Mode:
    return modes.casting(m, m.logic.either(when, torch_state(m).autocast))


def run_in_mixed_precision(m: Machine, network: Value, when: Guard) -> None:
    """Its forward runs under autocast, and what it returns is cast back, which copies."""
    if not (when and isinstance(network, Instance) and nn_module.is_module(network)):
        return
    original = network.attr(m, "forward")

    def forward(m: Machine, args: Arguments) -> Value:
        return _cast(m, Wrapped(original, autocast(m, TRUE)).call(m, args))

    m.under(when, network.put, m, "forward", Builtin(forward))


def _cast(m: Machine, result: Value) -> Value:
    def cast(value: Value) -> Value:
        if isinstance(value, Tensor):
            return operations.derive(m, "float", operand_tensors(m, value))
        if isinstance(value, SequenceValue):
            value = value.copy(m)
            value.entries = [(_cast(m, part), guard) for part, guard in value.entries]
        elif isinstance(value, Dictionary):
            value = value.copy(m)
            value.slots = {key: _cast(m, part) for key, part in value.slots.items()}
        return value

    return for_each_option(m, result, cast)


def _delegate(m: Machine, outer: Instance, args: Arguments) -> Value:
    name = args.first(m)
    return unwrapped(outer).attr(m, name.value) if isinstance(name, Const) else m.unknown()


_PROXY = ModelledClass("proxy", {"__getattr__": _delegate})
_PROXY.open = True
