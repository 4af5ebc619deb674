"""Makes up the calls of a function or a class whose real caller is out of sight."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from gradguard.analysis.roots import prefilter
from gradguard.analysis.roots.arguments import invented_arguments
from gradguard.analysis.roots.candidates import callers_of, entry_points
from gradguard.guards import FALSE, TRUE
from gradguard.interpreter.choice import for_each_option
from gradguard.interpreter.classes import Class, Instance, StaticMethod
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.functions import Function, Partial, underlying
from gradguard.interpreter.machine import Machine
from gradguard.interpreter.outline import own_nodes
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import YES, Arguments, Value
from gradguard.library import frameworks, name_guesses
from gradguard.library.nn import module as nn_module
from gradguard.library.state import TorchState
from gradguard.library.tensor import roles
from gradguard.library.tensor.operands import reachable_tensors


class SyntheticCaller:
    """Makes up the calls of one root, and numbers them, since their real order is not known."""

    def __init__(self, state: TorchState) -> None:
        self.state = state
        self.synthetic_calls: dict[int, Function] = {}
        self.wrote_an_input = False  # so whether that is safe is for the real caller to show

    def call_function(self, callee: Value, function: Function, trains: bool) -> None:
        if not trains:
            self.state.machine.begin_shallow()
        self._call(callee, function, 0, trains)

    def call_method(self, cls: Class, name: str, function: Function, trains: bool) -> None:
        m = self.state.machine
        if not trains:
            m.begin_shallow()
        method = self._instance(cls, trains).attr(m, name)
        if not trains:
            m.begin_shallow()
        self._call(method, function, _bound(cls, name), trains)

    def train(self, cls: Class, methods: Mapping[str, Function], training: list[str]) -> None:
        """Calls each entry point, and again, so that what one call leaves meets the next."""
        m, tape = self.state.machine, self.state.tape
        instance = self._instance(cls, trains=True)
        texts = {name: function.text for name, function in methods.items()}
        stepping = [name for name, text in texts.items() if prefilter.uses_optimizer(text)]
        names, leading = entry_points(texts), callers_of([*training, *stepping], texts)
        for _ in range(2):
            trained = False
            for name in list(names):
                before = len(tape.backwards)
                if name not in leading:
                    m.begin_shallow()  # it only prepares, or tidies up
                self._call(instance.attr(m, name), methods[name], _bound(cls, name), True, False)
                m.end_shallow()
                done = tape.backwards[before:]
                has_own_loop = any(each.previous and each.previous[-1] in done for each in done)
                # A later call may take another branch, as for each task after the first.
                if has_own_loop and name not in callers_of(self._unreached(methods), texts):
                    names.remove(name)
                elif done:
                    trained = True
                if m.was_cut_short:
                    return
            if not trained:
                return

    def _unreached(self, methods: Mapping[str, Function]) -> list[str]:
        """Those with a backward of their own, of which none has run."""
        ran = {site.frame.function for b in self.state.tape.backwards for site in b.site.stack()}
        others = (name for name, function in methods.items() if function not in ran)
        return [name for name in others if name_guesses.may_begin_training(methods[name].text)]

    def drive(self, cls: Class, step: Function | None, driver: frameworks.Driver) -> None:
        """Trains a class as its framework would."""
        instance = self._instance(cls, trains=True)
        self._begin_call(step)
        driver.fit(self.state.machine, instance)

    def _instance(self, cls: Class, trains: bool) -> Value:
        m, known = self.state.machine, cls.instance
        if known is not None and known.born_under == TRUE and not trains:
            if nn_module.is_module(known):
                nn_module.MODULE.attr(m, "train").call(m, Arguments([known, YES]))
            return known
        self._begin_call(None)
        function = underlying(initialise) if (initialise := cls.lookup("__init__")) else None
        args = (
            invented_arguments(m, function, 1, trains, False) if function else Arguments(open=True)
        )
        instance = cls.call(m, args)
        if isinstance(instance, Instance):
            instance.open = True  # whoever builds it may also set it up further
            for part in (instance, *instance.attrs.values()):
                nn_module.forget_device(m, part)
        return instance

    def _call(
        self, callee: Value, function: Function, bound: int, trains: bool, alone: bool = True
    ) -> None:
        m, tape = self.state.machine, self.state.tape
        self._begin_call(function)
        is_forward = prefilter.is_trained_on(function.name) or (alone and not trains)
        before, refused = len(tape.backwards), len(tape.refusals)
        args = invented_arguments(m, function, bound, trains, is_forward)
        buffers = _buffers_of_weightless(m, callee)
        result = callee.call(m, args)
        if len(tape.backwards) > before:
            return
        name = function.name
        if not (alone and (prefilter.is_trained_on(name) or prefilter.is_part_of_forward(name))):
            del tape.refusals[refused:]  # its caller may well have gradients off
        if not (is_forward and alone):
            return
        if any(tape.requires(reachable_tensors(m, owner.attrs[name])) for owner, name in buffers):
            return  # it keeps running statistics with no detach, so it is meant for plain data
        self.wrote_an_input = any(map(_is_written, args.values()))
        trained = for_each_option(m, result, lambda option: _losses(m, option, function))
        claim = m.logic.assumption(f"a backward runs on what `{function.name}` returns")
        roots = [(t, m.logic.both(guard, claim)) for t, guard in reachable_tensors(m, trained)]
        if prefilter.is_trained_on(name):  # its author expects a graph
            m.logic.believe(tape.requires(roots))
        site = Site(function.node, m.frame)
        self.state.engine.backward(site, roots, retain=FALSE).is_assumed = True

    def _begin_call(self, function: Function | None) -> None:
        m, tape = self.state.machine, self.state.tape
        m.path, m.node, tape.grad = TRUE, m.main.source.tree, TRUE
        tape.synthetic_call += 1
        if function:
            self.synthetic_calls[tape.synthetic_call] = function


def _losses(m: Machine, result: Value, function: Function) -> Value:
    """If some of what is returned is called a loss, the rest is only looked at."""
    named: list[tuple[object, Value]] = []
    if isinstance(result, Dictionary):
        named = [*result.slots.items()]
    elif isinstance(result, Instance):
        named = [*result.attrs.items()]
    elif isinstance(result, SequenceValue):
        for node in own_nodes(function.node):
            parts = getattr(node.value, "elts", ()) if isinstance(node, ast.Return) else ()
            if len(parts) == len(result.entries):
                names = map(function.module.source.code, parts)
                named = [*zip(names, result.frozen_parts(), strict=True)]
    losses = [value for name, value in named if name_guesses.is_loss_part(str(name))]
    return SequenceValue(m, "tuple", losses) if losses else result


def _buffers_of_weightless(m: Machine, method: Value) -> list[tuple[Instance, str]]:
    """Those of the method's module, if it has no parameter."""
    module = method.bound.get(0) if isinstance(method, Partial) else None
    if not isinstance(module, Instance) or nn_module.state_of(m, module, ("parameter",)):
        return []
    members = nn_module.members(m, module)
    return [(module, name) for name, value, _ in members if value.merges and name in module.attrs]


def _is_written(argument: Value) -> bool:
    if not isinstance(argument, Unknown):
        return False
    tensor = roles.known(argument).tensor
    was_updated = argument.was_updated or bool(tensor and tensor.memory.writes)
    return was_updated or any(map(_is_written, argument.items.values()))


def _bound(cls: Class, name: str) -> int:
    """How many of a method's parameters its binding fills."""
    method = cls.lookup(name)
    return 0 if isinstance(method, StaticMethod) and not method.gets_class else 1
