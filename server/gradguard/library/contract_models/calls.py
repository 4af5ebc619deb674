"""Functions and objects that run a backward, step, write, or pass a graph on."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from gradguard.guards import OPAQUE
from gradguard.interpreter.choice import for_each_option, options_of
from gradguard.interpreter.classes import Instance, ModelledClass
from gradguard.interpreter.copying import deep_copy
from gradguard.interpreter.functions import Generator
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import (
    NONE,
    YES,
    Arguments,
    Builtin,
    Const,
    Value,
    constant,
    is_none,
)
from gradguard.library.contracts import Entry, clauses
from gradguard.library.exposure import Exposure
from gradguard.library.frameworks import wrappers
from gradguard.library.nn import module as nn_module
from gradguard.library.state import torch_state
from gradguard.library.tensor import op_dispatch, operations, roles
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.training import optimizers

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_SAVING_REDUCTIONS = ("max", "min", "mul", "prod")
_BACKWARD_OPTIONS = ("retain_graph", "create_graph")


def model_of(entry: Entry, contract: clauses.Call) -> Value:
    return Builtin(
        lambda m, args: _Application(m, entry, contract, args, {}).run(), entry.qualified
    )


def reduced(m: Machine, entry: Entry, source: Value, kind: Value | None) -> Value:
    if constant(kind) in _SAVING_REDUCTIONS:
        torch_state(m).assumed_at[m.node] = entry.claim
        return m.external("torch.amax").call(m, Arguments([source]))
    return operations.derive(m, entry.name, operand_tensors(m, source))


class _Application:
    """One call. `named` has the values that the contract's names stand for."""

    def __init__(
        self, m: Machine, entry: Entry, call: clauses.Call, args: Arguments, own: dict[str, Value]
    ) -> None:
        self.m, self.entry, self.call, self.args = m, entry, call, args
        self.named = {**own, **op_dispatch.bind(m, tuple(call.parameters.split()), args)}

    def run(self) -> Value:
        m = self.m
        if self.call.does:
            torch_state(m).assumed_at[m.node] = self.entry.claim
        # The contract says enough to find a hazard, and too little to prove a fix.
        Exposure(m, "forward", m.unknown_from(self.entry.qualified), self.args.values())
        for effect in self.call.does:
            self._do(effect)
        return self._result(self.call.returns)

    def _value(self, name: str) -> Value:
        return self.m.narrow(self.named.setdefault(name, Unknown(name)), strict=True)

    def _do(self, effect: clauses.Effect) -> None:
        m = self.m
        match effect:
            case clauses.Backward(loss):
                wrappers.take_over(m, NONE)
                options = {
                    name: self.named[name] for name in _BACKWARD_OPTIONS if name in self.named
                }
                wrappers.invoke(m, self._value(loss), "backward", Arguments((), options))
            case clauses.Step(optimizer, only_if, clears, every):
                when = self.named.get(only_if, YES).truth(m)
                if constant(self.named.get(every), 1) != 1:
                    when = m.logic.both(when, m.logic.variable(OPAQUE))
                for method in ("step", "zero_grad") if clears else ("step",):
                    m.under(when, self._call_optimizer, optimizer, method)
            case clauses.Optimise(optimizer, sources):
                given = (self.named.get(name) for name in sources.split())
                source = next((each for each in given if each and not is_none(each)), m.unknown())
                self.named[optimizer] = for_each_option(
                    m,
                    self.named.get(optimizer, NONE),
                    lambda option: wrappers.optional(option) or wrappers.optimizer_for(m, source),
                )
            case clauses.Overwrite(target, _, _):
                for_each_option(m, self._value(target), partial(self._overwrite, effect))

    def _call_optimizer(self, name: str, method: str) -> None:
        optimizer = self._value(name)
        for option, _ in options_of(optimizer):
            optimizers.optimizer_of(self.m, option)  # an unknown value takes the role
        wrappers.invoke(self.m, optimizer, method)

    def _overwrite(self, effect: clauses.Overwrite, target: Value) -> None:
        m = self.m
        if nn_module.is_any_network(target):
            target = wrappers.invoke(m, target, "parameters")
        elif isinstance(target, Generator):
            target = m.collect(target)
        for whole, guard in operand_tensors(m, target):
            for tensor in roles.covered_by(m, whole):
                written = tensor.data(m) if effect.through_data else tensor
                write = torch_state(m).tape.write(m.site(), written, "copy_", guard)
                write.restores = effect.restores
                write.variant = "library" if effect.through_data else ""

    def _result(self, result: clauses.Result) -> Value:
        m = self.m
        match result:
            case str(name):
                return self._value(name)
            case clauses.Fresh(sources):
                found = SequenceValue(m, "tuple", map(self._value, sources.split()))
                fresh = operations.derive(m, self.entry.name, operand_tensors(m, found))
                fresh.is_foreign = True
                return fresh
            case clauses.Reduced(source, default, chosen_by):
                kind = self.named.get(chosen_by, Const(default))
                return reduced(m, self.entry, self._value(source), kind)
            case clauses.Setting(dictionary, key):
                return self._value(dictionary).item(m, Const(key))
            case clauses.Runs(network, on):
                args = Arguments([self._result(on)]) if on else self.args
                return self._value(network).call(m, args)
            case clauses.Copy(network):
                return deep_copy(m, self._value(network))
            case clauses.Several(parts):
                return SequenceValue(m, "tuple", [self._result(part) for part in parts])
            case clauses.Object():
                return self._object(result)
        return m.unknown()

    def _object(self, described: clauses.Object) -> Value:
        m, entry = self.m, self.entry

        def method(call: clauses.Call, m: Machine, own: Instance, args: Arguments) -> Value:
            return _Application(m, entry, call, args, own.attrs).run()

        def delegate(m: Machine, own: Instance, args: Arguments) -> Value:
            return own.attrs[described.wraps].attr(m, str(constant(args.get(0))))

        methods = {name: partial(method, call) for name, call in described.methods.items()}
        bases = [nn_module.MODULE] if "forward" in methods else []
        special = {"__getattr__": delegate} if described.wraps else {}
        made = Instance(m, ModelledClass(entry.qualified, {**methods, **special}, *bases))
        made.open = True
        for name, result in described.attributes.items():
            made.put(m, name, self._result(result))
        if bases:
            wrappers.take_over(m, made)
        return made
