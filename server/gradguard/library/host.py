"""Plugs torch into the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import reduce
from typing import TYPE_CHECKING

from gradguard import framework_table, limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, TRUE, Logic
from gradguard.interpreter.choice import Choice, Option, options_of
from gradguard.interpreter.classes import Class, Instance
from gradguard.interpreter.functions import Function, FunctionModel, Wrapped
from gradguard.interpreter.host import Clock, NameGuesses
from gradguard.interpreter.repeated_calls import Repetition
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Arguments, Builtin, Value
from gradguard.library import catalogue, frameworks, modes, name_guesses, repetitions
from gradguard.library.exposure import Exposure
from gradguard.library.nn import containers
from gradguard.library.nn import module as nn_module
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor import operations, roles, tensor_api
from gradguard.library.tensor.operands import operand_tensors, reachable_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training import own_clipper
from gradguard.library.unknown_code import calls, forwards, hand_over, pretrained

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.modules import Module

# Sparse tensors have these too, but they mostly belong to a dictionary or to what `max` returns.
_NOT_OF_RESULTS = ("values", "indices")


class TorchHost(TorchState):
    guesses: NameGuesses = name_guesses

    def __init__(self, logic: Logic) -> None:
        super().__init__(logic)
        self.clock: Clock = self.tape

    def external(self, m: Machine, qualified: str) -> Value | None:
        return catalogue.model_of(m, qualified)

    def imported(self, m: Machine, module: Module) -> None:
        modes.switch_off_at_import(m, module)

    def is_required(self, package: str) -> bool:
        return package in ("torch", "numpy", "tqdm", *framework_table.PACKAGES)

    def blend(self, m: Machine, options: list[Option]) -> list[Option]:
        """No other tensor can stand for a leaf: it is held, frozen and cleared by identity."""
        m.give_up(Reason.MANY_ALTERNATIVES)
        leaves = [option for option in options if _is_trainable(option[0])]
        results = [option for option in options if option not in leaves]
        if len(leaves) >= limits.PICKED_ENTRIES:
            leaves = [(m.unknown(), reduce(m.logic.either, (guard for _, guard in leaves)))]
        if len(results) > 1:
            guard = reduce(m.logic.either, (guard for _, guard in results))
            results = [(self._one_for_all(m, results), guard)]
        return [*leaves, *results]

    def _one_for_all(self, m: Machine, options: list[Option]) -> Value:
        sources = operand_tensors(m, Choice(options))
        with_graph = modes.grad_mode(m, TRUE)
        blended = Wrapped(
            Builtin(lambda m, _: operations.derive(m, "", sources, FALSE)), with_graph
        )
        result = blended.call(m, Arguments())
        for tensor, _ in (*sources, *operand_tensors(m, result)):
            tensor.memory.may_be_shared = True
        return result

    def is_kept_apart(self, attribute: Value) -> bool:
        return any(getattr(each, "kind", "") == "parameter" for each, _ in options_of(attribute))

    def is_network_class(self, value: Value) -> bool:
        return isinstance(value, Class) and bool(value.node) and nn_module.MODULE in value.mro

    def is_plain_call(self, args: Arguments) -> bool:
        return not any(
            type(value) is Choice or value.merges or nn_module.is_module(value)
            for value in args.positional
        )

    def mark(self) -> object:
        return repetitions.mark(self.machine)

    def call_key(self, m: Machine, args: Arguments) -> Hashable:
        return repetitions.call_key(m, args)

    def repetition(
        self, m: Machine, args: Arguments, made: list[Value], mark: repetitions.Mark
    ) -> Repetition | None:
        return repetitions.repetition(m, args, made, mark)

    def progress(self) -> int:
        return self.tape.time - self.tape.harmless_writes

    def has_trained_anew(self, time: int, step: int) -> bool:
        used = {
            each.optimizer
            for each in self.ledger.log
            if each.kind == "step" and each.entry and event_of(each.entry).time > time
        }
        new = {o for o in self.optimizers if isinstance(o.value, Instance) and o.value.born > step}
        return bool(used) and used <= new

    def model_of_function(self, function: Function) -> FunctionModel | None:
        is_clipper = "clip" in function.name and name_guesses.is_own_clipper(function.text)
        return own_clipper.clip if is_clipper else None

    def implied_base(self, m: Machine, cls: Class) -> Value | None:
        is_module = cls.lookup("forward") and not cls.lookup("backward")
        implied = frameworks.implied_base(cls) or pretrained.implied_base(cls)
        return implied or (nn_module.MODULE if is_module else None)

    def call_unknown(self, m: Machine, callee: Unknown, args: Arguments) -> Value:
        return calls.call(m, callee, args)

    def cut_off(self, m: Machine, code: Value, args: Arguments, reason: Reason) -> None:
        if reason is not Reason.RECURSION:  # the outer call has shown what it does
            Exposure(m, "cut-off", code, args.values())
            if isinstance(code, Function) and isinstance(receiver := args.get(0), Instance):
                hand_over.forget_assigned(m, code, receiver)
        if reason not in (Reason.RECURSION, Reason.IDLE_CALL) and isinstance(code, Function):
            for optimizer in self.optimizers:
                self.ledger.may_have_stepped(optimizer)
            if name_guesses.may_be_the_cure(code.text, "gradient"):
                roles.mark_all_gradients_unknown(m)

    def decorated(
        self, m: Machine, decorator: Unknown, args: Arguments, run: Callable[[], Value]
    ) -> Value:
        exposure = Exposure(m, "scope", decorator, args.values())
        exposure.given.append(result := run())
        exposure.until = self.tape.time
        return result

    def rewrap(self, m: Machine, model: Value, wrapper: Unknown) -> bool:
        if not (isinstance(model, Instance) and nn_module.is_module(model)):
            return False
        forward, model.open = model.attr(m, "forward"), True

        def run(m: Machine, args: Arguments) -> Value:
            return self.decorated(m, wrapper, args, lambda: forward.call(m, args))

        model.put(m, "forward", Builtin(run))
        return True

    def plain_callee(self, value: Value) -> Value:
        return containers.plain_callee(value)

    def cached(self, m: Machine, result: Value) -> None:
        for tensor, _ in reachable_tensors(m, result):
            tensor.memory.may_be_shared = True

    def within_unknown(self, m: Machine, manager: Unknown, body: Callable[[Value], None]) -> None:
        maker = manager.made_by[0] if manager.made_by else manager
        m.give_up(Reason.UNKNOWN_CONTEXT, maker.qualified or maker.name)
        exposure, entered = Exposure(m, "scope", manager, ()), m.unknown()
        entered.made_by = manager.made_by  # `with open(...) as file`

        def run(_: Value) -> None:
            modes.Mode(self, "default_device", None).within(m, lambda _: body(entered))

        if name_guesses.is_autocast(maker.name):
            modes.casting(m, TRUE).within(m, run)
        elif name_guesses.may_change_grad_mode(maker.name):
            modes.unsure_grad_mode(m).within(m, run)
        else:
            run(manager)
        exposure.until = self.tape.time

    def actor_for_attr(self, m: Machine, value: Unknown, name: str) -> Value | None:
        if name == "backward" and not roles.is_tensor(value):
            return None  # its argument tells whether it is a loss, or is handed one
        if array := roles.known(value).array:
            return array
        if value.is_setting or roles.is_network(value) or not tensor_api.is_attribute(name):
            return None
        is_common = name_guesses.is_common_attribute(name)
        if name in _NOT_OF_RESULTS or (is_common and not roles.is_tensor(value)):
            return None
        if name.startswith("requires_grad") and forwards.is_network_call(value):
            return None
        return roles.tensor_for(m, value, is_sure=not is_common)

    def actor_for_item(self, m: Machine, value: Unknown, index: Value) -> Value | None:
        role = roles.known(value)
        if role.array:
            return role.array
        by_several = isinstance(index, SequenceValue) and index.kind == "tuple"
        if role.is_sure or (value.tag is not None and (by_several or index.merges)):
            return roles.tensor_for(m, value, is_sure=True)
        return None

    def actor_for_write(self, m: Machine, value: Unknown) -> Value | None:
        role = roles.known(value)
        if role.array:
            return role.array
        # A saved result is a tensor, but for a tuple of them, which has items by now.
        is_saved = isinstance(value.tag, roles.Graph) and value.tag.saver and not value.items
        return roles.tensor_for(m, value, is_sure=True) if role.is_sure or is_saved else None

    def actor_for_operator(self, m: Machine, value: Unknown, other: Value | None) -> Value | None:
        if isinstance(other, SequenceValue):
            return None
        with_tensor = other is not None and other.merges
        is_data = isinstance(other, Unknown) and not other.is_setting and not other.formula
        if with_tensor or (value.tag is not None and is_data) or roles.is_tensor(value):
            return roles.tensor_for(m, value, False)
        return None


def _is_trainable(value: Value) -> bool:
    if not isinstance(value, Tensor) or value.is_view:
        return False
    return value.kind == "parameter" or bool(value.history.leaf and value.history.requires)
