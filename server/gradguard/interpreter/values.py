"""What every abstract value can do, and the simplest values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

# Takes an item, and whether its position in the iteration is exactly known.
Visitor = Callable[["Value", bool], None]


class Value:
    """The defaults describe a value that we know nothing useful about."""

    __slots__ = ()
    takes_name: ClassVar[bool] = False
    # Several such values on different paths can be handled as one operand (see `Choice`).
    merges: ClassVar[bool] = False

    def attr(self, m: Machine, name: str) -> Value:
        return m.unknown(name)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return m.logic.variable(OPAQUE)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        pass

    def call(self, m: Machine, args: Arguments) -> Value:
        m.give_up(Reason.UNKNOWN_CALL)
        return m.unknown()

    def item(self, m: Machine, index: Value) -> Value:
        return m.unknown()

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        pass

    def delete_item(self, m: Machine, index: Value) -> None:
        pass

    def each(self, m: Machine, visit: Visitor) -> None:
        m.repeat(lambda number: visit(m.unknown(), number == 0))

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return [self.item(m, Const(index)) for index in range(count)]

    def length(self, m: Machine) -> Value:
        return m.scalar(OPAQUE, low=0)

    def contains(self, m: Machine, value: Value) -> Guard:
        return m.logic.variable(OPAQUE)

    def truth(self, m: Machine) -> Guard:
        return TRUE

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        """The operator `__name__`, or None when this value leaves it to the other operand."""
        return None

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        return None

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        """Runs the body of a `with` statement."""
        body(self)

    def only_when(self, m: Machine, guard: Guard) -> Value | None:
        """This context manager, made to act under a guard only. None if it cannot be."""
        return self if type(self) is Value else None

    def is_instance(self, m: Machine, qualified: str) -> bool | None:
        """Whether this is an instance of a class from outside the workspace; None if unsure."""
        return None

    def bind(self, receiver: Value, owner: Value) -> Value:
        """What this class attribute gives when it is read from `receiver`, of class `owner`."""
        return self

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        """Hears of being stored in a variable (at a call depth) or in an attribute of `owner`."""

    def merged_attr(self, m: Machine, choice: Value, name: str) -> Value | None:
        return None

    def merged_operate(
        self, m: Machine, choice: Value, name: str, other: Value | None, flipped: bool
    ) -> Value | None:
        return None


class Const(Value):
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def attr(self, m: Machine, name: str) -> Value:
        return m.constant_attr(self, name)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return int(hasattr(self.value, name))

    def item(self, m: Machine, index: Value) -> Value:
        if isinstance(self.value, str):
            position = index.constant() if isinstance(index, Slice) else constant(index)
            if isinstance(position, slice) or (
                isinstance(position, int) and -len(self.value) <= position < len(self.value)
            ):
                return Const(self.value[position])
            return m.scalar(OPAQUE)
        return m.unknown()

    def each(self, m: Machine, visit: Visitor) -> None:
        if isinstance(self.value, str) and len(self.value) <= limits.UNROLLED_CHARACTERS:
            for character in self.value:
                visit(Const(character), True)
        elif self.value is not None:
            m.give_up(Reason.SUMMARISED_LOOP)
            super().each(m, visit)

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        """A host may model a context manager as a constant, as with `torch.device("cuda")`."""
        m.host.within_unknown(m, m.unknown_from("builtins.str"), body)

    def length(self, m: Machine) -> Value:
        return Const(len(self.value)) if isinstance(self.value, str) else super().length(m)

    def contains(self, m: Machine, value: Value) -> Guard:
        if isinstance(self.value, str) and isinstance(part := constant(value), str):
            return int(part in self.value)
        return super().contains(m, value)

    def truth(self, m: Machine) -> Guard:
        return TRUE if self.value else FALSE

    def is_instance(self, m: Machine, qualified: str) -> bool | None:
        if qualified.startswith(("numbers.", "collections.", "typing.")):
            numeric = isinstance(self.value, int | float)
            return numeric == qualified.startswith("numbers.") if numeric else None
        return any(qualified == f"builtins.{kind.__name__}" for kind in type(self.value).__mro__)


NONE, YES, NO = Const(None), Const(True), Const(False)
# Stands in a slot on the paths where nothing was stored.
MISSING = Value()


class Flag(Value):
    """A bool that is true under a guard."""

    __slots__ = ("guard",)

    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    def truth(self, m: Machine) -> Guard:
        return self.guard

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified in ("builtins.bool", "builtins.int")


class Slice(Value):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Value, stop: Value, step: Value) -> None:
        self.start, self.stop, self.step = start, stop, step

    def constant(self) -> slice | None:
        parts = [constant(part, "") for part in (self.start, self.stop, self.step)]
        known = all(part is None or isinstance(part, int) for part in parts) and parts[2] != 0
        return slice(*parts) if known else None


class Arguments:
    __slots__ = ("keywords", "open", "positional")

    def __init__(
        self,
        positional: Iterable[Value] = (),
        keywords: dict[str, Value] | None = None,
        open: bool = False,
    ) -> None:
        self.positional = list(positional)
        self.keywords = keywords or {}
        self.open = open  # an unknown * or ** may supply more

    def get(self, position: int | None, name: str = "") -> Value | None:
        if position is not None and position < len(self.positional):
            return self.positional[position]
        return self.keywords.get(name)

    def first(self, m: Machine, name: str = "") -> Value:
        return self.get(0, name) or m.unknown()

    def flag(self, m: Machine, position: int | None, name: str, default: bool) -> Guard:
        value = self.get(position, name)
        if value is None:
            return m.logic.variable(OPAQUE) if self.open else int(default)
        return value.truth(m)

    def after(self, *first: Value) -> Arguments:
        return Arguments([*first, *self.positional], self.keywords, self.open)

    def rest(self, skipped: int = 1) -> Arguments:
        return Arguments(self.positional[skipped:], self.keywords, self.open)

    def values(self) -> list[Value]:
        return [*self.positional, *self.keywords.values()]


class Builtin(Value):
    """A function whose model is written here and not in the user's code."""

    __slots__ = ("model", "qualified")

    def __init__(self, model: Callable[[Machine, Arguments], Value], qualified: str = "") -> None:
        self.model = model
        self.qualified = qualified

    def call(self, m: Machine, args: Arguments) -> Value:
        return self.model(m, args)

    def attr(self, m: Machine, name: str) -> Value:
        if name == "__name__" and self.qualified:
            return Const(self.qualified.rpartition(".")[2])
        return m.external(f"{self.qualified}.{name}") if self.qualified else m.unknown(name)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        if self.qualified:  # it may be a class, such as `torch.Tensor`
            patch(m, self.qualified, name, value)


class Method(Value):
    """The model of a method, bound to its receiver."""

    __slots__ = ("model", "receiver")

    def __init__(self, model: Callable[[Machine, Any, Arguments], Value], receiver: Any) -> None:
        self.model = model
        self.receiver = receiver

    def call(self, m: Machine, args: Arguments) -> Value:
        return self.model(m, self.receiver, args)


def patch(m: Machine, cls: str, name: str, value: Value) -> None:
    """For `SGD.step = step`. A method that we cannot read is taken to do what the old one did."""
    is_readable = type(value).bind is not Value.bind
    m.store(m.patches, f"{cls}.{name}", value if is_readable else MISSING, TRUE, optional=True)


def constant(value: Value | None, default: Any = None) -> Any:
    return value.value if type(value) is Const else default


def flag(guard: Guard) -> Value:
    return YES if guard == TRUE else NO if guard == FALSE else Flag(guard)


def is_none(value: Value | None) -> bool:
    return value is None or (type(value) is Const and value.value is None)


def same(a: Value | None, b: Value | None) -> bool:
    if a is b:
        return True
    if type(a) is not Const or type(b) is not Const:
        return False
    return type(a.value) is type(b.value) and bool(a.value == b.value)
