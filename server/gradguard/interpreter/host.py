"""How a library gives meaning to the code that the interpreter cannot read."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from gradguard.gaps import Reason
    from gradguard.interpreter.classes import Class
    from gradguard.interpreter.functions import Function, FunctionModel
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.modules import Module
    from gradguard.interpreter.repeated_calls import Repetition
    from gradguard.interpreter.symbols import Unknown
    from gradguard.interpreter.values import Arguments, Value


class NameGuesses(Protocol):
    """The guesses from names that the interpreter needs. The host's module gives their reasons."""

    def usual_import(self, name: str) -> str | None: ...
    def is_settings(self, name: str) -> bool: ...
    def is_settings_attribute(self, name: str) -> bool: ...
    def is_config_of_model(self, attribute: str) -> bool: ...
    def is_deliberate(self, parameter: str) -> bool: ...
    def looks_up_item(self, method: str) -> bool: ...
    def may_change_grad_mode(self, manager: str) -> bool: ...
    def may_begin_training(self, code: str) -> bool: ...
    def may_lead_to_training(self, code: str) -> bool: ...
    def may_take_part(self, code: str) -> bool: ...
    def may_use_torch(self, text: str) -> bool: ...
    def counter_selects(self, counter: str, loop: str) -> bool: ...


class Clock(Protocol):
    time: int  # grows with each event that the host records


class Host(Protocol):
    guesses: NameGuesses
    clock: Clock

    def external(self, m: Machine, qualified: str) -> Value | None:
        """The model of something imported from outside the workspace, by its dotted name."""

    def imported(self, m: Machine, module: Module) -> None:
        """Hears of the first use of one of the user's modules."""

    def is_required(self, package: str) -> bool:
        """Whether the package is surely installed wherever the host's programs run."""

    def blend(self, m: Machine, options: list[tuple[Value, int]]) -> list[tuple[Value, int]]:
        """Fewer values for several that merge, each under its guard."""

    def is_kept_apart(self, attribute: Value) -> bool:
        """Whether `vars` does not list it, as with a module's parameters."""

    def is_network_class(self, value: Value) -> bool:
        """Whether it is one of the project's own."""

    def is_plain_call(self, args: Arguments) -> bool:
        """Whether a call is handed nothing that the host tracks."""

    # For `repeated_calls`.
    def mark(self) -> object: ...
    def call_key(self, m: Machine, args: Arguments) -> Hashable: ...
    def repetition(
        self, m: Machine, args: Arguments, made: list[Value], mark: Any
    ) -> Repetition | None: ...

    def progress(self) -> int:
        """Counts the events that may bear on a finding."""

    def has_trained_anew(self, time: int, step: int) -> bool:
        """Whether there was training since then, all of it with optimizers that are as new."""

    def model_of_function(self, function: Function) -> FunctionModel | None:
        """For a function of the user's that is better known by what it is for."""

    def implied_base(self, m: Machine, cls: Class) -> Value | None:
        """A base that a class with an unknown base evidently has."""

    def call_unknown(self, m: Machine, callee: Unknown, args: Arguments) -> Value: ...

    def cut_off(self, m: Machine, code: Value, args: Arguments, reason: Reason) -> None:
        """Hears that a call of the user's own function or class is not followed."""

    def decorated(
        self, m: Machine, decorator: Unknown, args: Arguments, run: Callable[[], Value]
    ) -> Value:
        """Runs a function that has a decorator which cannot be read."""

    def rewrap(self, m: Machine, model: Value, wrapper: Unknown) -> bool:
        """For `model = wrap(model)`: whether the model now stands for the unknown wrapper."""

    def plain_callee(self, value: Value) -> Value:
        """What a wrapper that only passes its calls on is wrapped around; else the value."""

    def cached(self, m: Machine, result: Value) -> None:
        """Hears that a cache keeps this result, and may hand it out again."""

    def within_unknown(self, m: Machine, manager: Unknown, body: Callable[[Value], None]) -> None:
        """Runs a `with` body under a context manager that cannot be read."""

    # Each of these returns the value that an unknown one acts as in this use, if any.
    def actor_for_attr(self, m: Machine, value: Unknown, name: str) -> Value | None: ...
    def actor_for_item(self, m: Machine, value: Unknown, index: Value) -> Value | None: ...
    def actor_for_write(self, m: Machine, value: Unknown) -> Value | None: ...
    def actor_for_operator(
        self, m: Machine, value: Unknown, other: Value | None
    ) -> Value | None: ...
