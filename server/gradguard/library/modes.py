"""Grad modes, autocast, and the other switches that change what operations record."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from gradguard.autograd.graph import Switch
from gradguard.autograd.tape import Tape
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.hazards import CutKind
from gradguard.interpreter.functions import Wrapped
from gradguard.interpreter.values import NONE, Arguments, Builtin, Value, constant, flag
from gradguard.library.state import DirectHazard, torch_state

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.modules import Module

Body = Callable[[Value], None]


class Mode(Value):
    """Sets an attribute of the tape or of `TorchState`, as a context manager or a decorator."""

    def __init__(self, holder: object, name: str, value: Any) -> None:
        self.holder, self.name, self.value = holder, name, value
        self.before: Any = None  # set once the mode is on

    def switch_on(self, m: Machine) -> None:
        """Takes effect at once, and only on the current path."""
        m.note_change()
        self.before = getattr(self.holder, self.name)
        is_guard = type(self.value) is int
        value = m.logic.choose(m.path, self.value, self.before) if is_guard else self.value
        setattr(self.holder, self.name, value)

    def switch_off(self) -> None:
        if self.before is not None:
            setattr(self.holder, self.name, self.before)
            self.before = None

    def within(self, m: Machine, body: Body) -> None:
        self.switch_off()
        before = getattr(self.holder, self.name)
        setattr(self.holder, self.name, self.value)
        try:
            body(NONE)
        finally:
            setattr(self.holder, self.name, before)

    def only_when(self, m: Machine, guard: Guard) -> Value | None:
        if type(self.value) is not int or self.before is not None:
            return None
        return _PartialMode(self, guard)

    def call(self, m: Machine, args: Arguments) -> Value:
        self.switch_off()
        return Wrapped(args.first(m), self)

    def attr(self, m: Machine, name: str) -> Value:
        def switch(m: Machine, args: Arguments) -> Value:
            self.switch_on(m) if name == "__enter__" else self.switch_off()
            return NONE

        return Builtin(switch) if name in ("__enter__", "__exit__") else m.unknown(name)


class _GradMode(Mode):
    """Also tells the tape which line is to blame for the operations that it hides."""

    def __init__(self, tape: Tape, enabled: Guard, switch: Switch | None) -> None:
        super().__init__(tape, "grad", enabled)
        self._blame = Mode(tape, "switch", switch)
        self._tape, self._outer = tape, tape.switch

    def switch_on(self, m: Machine) -> None:
        super().switch_on(m)
        self._outer, self._tape.switch = self._tape.switch, self._blame.value

    def switch_off(self) -> None:
        if self.before is not None:
            self._tape.switch = self._outer
        super().switch_off()

    def within(self, m: Machine, body: Body) -> None:
        self.switch_off()
        outer = self._tape.switch
        if self.value == FALSE and outer and outer.kind == "inference" and not self._tape.grad:
            return super().within(m, body)  # that mode goes on inside a `no_grad`
        return self._blame.within(m, lambda _: Mode.within(self, m, body))


class _PartialMode(Value):
    def __init__(self, mode: Mode, guard: Guard) -> None:
        self.mode, self.guard = mode, guard

    def within(self, m: Machine, body: Body) -> None:
        holder, name = self.mode.holder, self.mode.name
        value = m.logic.choose(self.guard, self.mode.value, getattr(holder, name))
        Mode(holder, name, value).within(m, body)


class _AnomalySwitch(Value):
    def __init__(self, m: Machine, args: Arguments) -> None:
        self.hazard = DirectHazard("anomaly-mode-left-on", m.site())
        hazards = torch_state(m).direct_hazards
        if constant(args.get(0, "mode")) is not True:
            hazards[:] = [each for each in hazards if each.rule != self.hazard.rule]
        elif m.path == TRUE:
            hazards.append(self.hazard)

    def within(self, m: Machine, body: Body) -> None:
        if self.hazard in (hazards := torch_state(m).direct_hazards):
            hazards.remove(self.hazard)
        body(NONE)


def grad_mode(m: Machine, enabled: Guard, cut: CutKind | None = None) -> Mode:
    """With `cut`, the program itself asks for the mode."""
    tape = torch_state(m).tape
    tape.has_inferred |= cut == "inference"
    tape.was_switched_on |= enabled != FALSE
    switch = Switch(m.site(), cut, tape.time, tape.synthetic_call) if cut else None
    return _GradMode(tape, enabled, switch)


def unsure_grad_mode(m: Machine) -> Mode:
    return grad_mode(m, m.logic.both(torch_state(m).tape.grad, m.logic.variable(OPAQUE)))


def unchecked_saves(m: Machine, args: Arguments | None = None) -> Mode:
    """Under saved-tensor hooks torch compares no versions."""
    return Mode(torch_state(m).tape, "checks_saves", False)


def no_grad(m: Machine, args: Arguments) -> Value:
    mode = grad_mode(m, FALSE, "no-grad")
    return mode.call(m, args) if args.positional else mode


def enable_grad(m: Machine, args: Arguments) -> Value:
    mode = grad_mode(m, TRUE)
    return mode.call(m, args) if args.positional else mode


def inference_mode(m: Machine, args: Arguments) -> Value:
    if args.positional and args.positional[0].has_attr(m, "__bool__") != TRUE:
        given = args.positional[0]
        if type(given).call is not Value.call and not m.is_unknown(given):
            return grad_mode(m, FALSE, "inference").call(m, args)
    return grad_mode(m, m.logic.negate(args.flag(m, 0, "mode", True)), "inference")


def set_grad_enabled(m: Machine, args: Arguments) -> Value:
    mode = grad_mode(m, args.flag(m, 0, "mode", True), "no-grad")
    mode.switch_on(m)
    return mode


def switch_off_at_import(m: Machine, module: Module) -> None:
    """A module runs only when it is first used, so any switch before that may have come later."""
    if "set_grad_enabled" in module.source.text and not torch_state(m).tape.was_switched_on:
        for statement in module.source.tree.body:
            call = statement.value if isinstance(statement, ast.Expr) else None
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "set_grad_enabled":
                module.outside_the_flow(m, module.scope, partial(m.run, [statement]))


def is_grad_enabled(m: Machine, args: Arguments) -> Value:
    return flag(torch_state(m).tape.grad)


def autocast(position: int) -> Callable[[Machine, Arguments], Value]:
    return lambda m, args: casting(m, args.flag(m, position, "enabled", True))


def casting(m: Machine, when: Guard) -> Mode:
    torch_state(m).may_cast |= when != FALSE
    return Mode(torch_state(m), "autocast", when)


def choose_kernels(m: Machine, args: Arguments) -> Value:
    """`cudnn.flags` and `sdpa_kernel`, which may switch CUDA's own kernels off."""
    return Mode(torch_state(m), "chooses_kernels", True)


def set_detect_anomaly(m: Machine, args: Arguments) -> Value:
    return _AnomalySwitch(m, args)
