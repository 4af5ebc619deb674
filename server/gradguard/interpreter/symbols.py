"""Values that we know only by identity, and what tests on them have established.

Asking the same question twice gives the same guard, and related questions give related guards:
`epoch < 5` implies `epoch < 10`, and `mode == "a"` excludes `mode == "b"`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, FREE, LIKELY_FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.values import (
    MISSING,
    Arguments,
    Builtin,
    Const,
    Value,
    Visitor,
    constant,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


T = TypeVar("T")
_NO_TURNS = frozenset[float]()


class Formula(NamedTuple):
    """How a symbol is computed. `operation` names an operator or a built-in, such as "mod"."""

    operation: str
    operands: tuple[Value, ...]


class Symbol(Value):
    """A value that is not known, but is the same wherever this object turns up."""

    __slots__ = (
        "_memo",
        "base",
        "cuts",
        "differences",
        "domain",
        "formula",
        "high",
        "is_index",
        "kind",
        "low",
        "offset",
        "single_passes",
        "source",
        "taken_above",
        "turn",
        "turns",
        "whole",
        "words",
    )

    def __init__(self, kind: int, low: float | None = None, high: float | None = None) -> None:
        self.kind = kind  # of the guard variables that tests on it make
        self.low, self.high = low, high
        self.whole = low is not None  # known to be an integer
        self.is_index = False  # a loop's counter, or computed from one
        self.base: Symbol = self  # this value is base + offset
        self.offset: float = 0
        # For each (bound, inclusive) that it was compared with: the guard of being below it.
        self.cuts: dict[tuple[float, bool], Guard] = {}
        self.differences: dict[Symbol, Scalar] = {}  # this value minus that one
        self.words: dict[Any, Guard] | None = None  # the same for being equal to a string
        self.formula: Formula | None = None
        self.turn: float | None = None  # of a remainder: the pass that computed it last
        self.turns: frozenset[float] = _NO_TURNS  # and those that tested it
        # Of a rising counter: the value that each `==` in the loop picks out.
        self.single_passes: dict[object, float] | None = None
        self.domain: tuple[Any, ...] | None = None  # all the values that it can have
        self.source: object = None  # symbols with one source are related, in a way not known
        self.taken_above: float | None = None  # of a period: what a remainder took it to exceed
        self._memo: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """The same operation on this value gives the same result. `key` names the operation."""
        if key not in self._memo:
            self._memo[key] = make()
        result: T = self._memo[key]
        return result

    def question(self, m: Machine, key: Hashable, kind: int) -> Guard:
        return self.remember(key, lambda: m.logic.variable(kind))

    def is_none(self, m: Machine) -> Guard:
        return FALSE

    def below(self, m: Machine, bound: float, inclusive: bool = False) -> Guard:
        if self.base is not self:
            return self.base.below(m, bound - self.offset, inclusive)
        if inclusive and self.whole and isinstance(bound, int):
            bound, inclusive = bound + 1, False
        if self.turn is not None:
            self.turns |= {self.turn}
        cuts, cut = self.cuts, (bound, inclusive)
        if cut not in cuts:
            if self.low is not None and cut <= (self.low, False):
                return FALSE
            if self.high is not None and cut >= (self.high, True):
                return TRUE
            lower = cuts.get(max((c for c in cuts if c < cut), default=cut), FALSE)
            upper = cuts.get(min((c for c in cuts if c > cut), default=cut), TRUE)
            cuts[cut] = m.logic.either(
                lower, m.logic.both(m.logic.variable(self.kind, self), upper)
            )
        return cuts[cut]

    def equals(self, m: Machine, value: Any) -> Guard:
        logic = m.logic
        if value is None:
            return self.is_none(m)
        if value is True:
            return self.truth(m)
        if isinstance(value, int | float):
            if (single := self.base.single_passes) is not None:
                single.setdefault(m.node, value - self.offset)
            equal = logic.without(self.below(m, value, True), self.below(m, value))
            return logic.without(equal, self.is_none(m))
        if not value:
            return logic.negate(self.truth(m))
        words = self.words = self.words or {}
        if value not in words:
            is_other = self._memo.get("any word", FALSE)
            words[value] = logic.without(logic.variable(self.kind, self), is_other)
            self._memo["any word"] = logic.either(is_other, words[value])
        return words[value]

    def truth(self, m: Machine) -> Guard:
        def make() -> Guard:
            return m.logic.negate(m.logic.either(self.is_none(m), self.equals(m, 0)))

        return self.remember("truth", make)

    def length(self, m: Machine) -> Value:
        return self.remember("length", lambda: Scalar(self.kind, low=0))

    def contains(self, m: Machine, value: Value) -> Guard:
        return self.question(m, ("contains", key_of(value)), OPAQUE)

    def least(self) -> float | None:
        return None if self.base.low is None else self.base.low + self.offset

    def raise_to(self, least: float) -> None:
        """Narrows the value, unless tests have already split it."""
        base = self.base
        if not base.cuts and base.high is None:
            wanted = least - self.offset
            base.low, base.whole = wanted if base.low is None else max(base.low, wanted), True

    def sibling(self, kind: int) -> Symbol:
        """A fresh value of the same sort, for the result of arithmetic."""
        return Scalar(kind)


class Scalar(Symbol):
    """A number or a string: certainly no tensor, model or container."""

    __slots__ = ()

    def attr(self, m: Machine, name: str) -> Value:
        def call(m: Machine, args: Arguments) -> Value:
            if name in ("lower", "upper", "strip"):
                return self
            key = (name, *map(key_of, args.positional))
            return self.remember(key, lambda: Scalar(OPAQUE))

        return Builtin(call)

    def item(self, m: Machine, index: Value) -> Value:
        return self.remember(("item", key_of(index)), lambda: Scalar(self.kind))

    def each(self, m: Machine, visit: Visitor) -> None:
        m.repeat(lambda number: visit(Scalar(self.kind), number == 0))

    def is_instance(self, m: Machine, qualified: str) -> bool | None:
        if self.whole and qualified.startswith("builtins."):
            return qualified == "builtins.int"
        return None if qualified.startswith(("builtins.", "numbers.", "collections.")) else False


class Unknown(Symbol):
    """Any value that comes from code which was not followed, or from a made-up caller.

    Reading an attribute or an item makes another unknown value, the same one each time. If the
    program uses it as a tensor, a network or an optimizer, the host lets it act as one.
    """

    __slots__ = (
        "attrs",
        "is_batch",
        "is_setting",
        "items",
        "made_by",
        "name",
        "named_at",
        "none_kind",
        "none_when",
        "owner",
        "qualified",
        "role",
        "stands_for_users_code",
        "tag",
        "was_updated",
    )
    takes_name = True

    def __init__(self, name: str = "", kind: int = OPAQUE, owner: Value | None = None) -> None:
        super().__init__(kind)
        self.name = name
        self.owner = owner  # the value whose attribute or item this is
        self.named_at = -1 if name else 1_000  # the call depth of the variable that named it
        self.none_kind = kind  # of the guard variable that `is None` makes
        self.none_when: Guard | None = None  # that guard, once it is made
        self.qualified = ""  # the dotted name of something imported from outside the workspace
        self.is_setting = False  # the user chooses it freely, as with parsed arguments
        self.is_batch = False  # what a data loader gives, which has no graph
        self.stands_for_users_code = False  # a function or class whose call was cut off
        self.was_updated = False  # by `+=` or its kin
        self.made_by: tuple[Unknown, Arguments] | None = None  # the call that returned it
        self.attrs: dict[str, Value] = {}
        self.items: dict[Hashable, Value] = {}
        self.role: object = None  # private to the host: what this value acts as
        self.tag: object = None  # private to the host, and passed on to this value's parts

    def attr(self, m: Machine, name: str) -> Value:
        if (known := self.attrs.get(name)) and (known := m.narrow(known)) is not MISSING:
            return known
        if self.qualified:
            return m.external(f"{self.qualified}.{name}")
        if actor := m.host.actor_for_attr(m, self, name):
            return actor.attr(m, name)
        part = self.attrs[name] = self.part(name)
        if m.host.guesses.is_config_of_model(name):
            part.take_for_settings()
        return part

    def take_for_settings(self) -> Unknown:
        """On a guess. For what is known to be the user's choice, see `setting`."""
        self.kind, self.none_kind = min(self.kind, LIKELY_FREE), min(self.none_kind, LIKELY_FREE)
        self.is_setting, self.tag = True, None
        return self

    def has_attr(self, m: Machine, name: str) -> Guard:
        return self.question(m, ("has", name), OPAQUE)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        if actor := m.host.actor_for_attr(m, self, name):
            return actor.set_attr(m, name, value)
        if m.path != TRUE and name not in self.attrs:
            self.attrs[name] = self.part(name)
        m.note_change()
        if value.takes_name:
            value.take_name(self, name, 0)
        m.store(self.attrs, name, value, TRUE)

    def call(self, m: Machine, args: Arguments) -> Value:
        owner = self.owner
        if (
            isinstance(owner, Unknown)
            and args.positional
            and m.host.guesses.looks_up_item(self.name)
        ):
            return owner.item(m, args.positional[0])
        m.give_up(Reason.UNKNOWN_CALL, self.qualified)
        return m.host.call_unknown(m, self, args)

    def item(self, m: Machine, index: Value) -> Value:
        if actor := m.host.actor_for_item(m, self, index):
            return actor.item(m, index)
        key = key_of(index)
        if key not in self.items or (known := m.narrow(self.items[key])) is MISSING:
            name = constant(index)
            known = self.items[key] = self.part(name if isinstance(name, str) else "")
        return known

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if actor := m.host.actor_for_item(m, self, index):
            return actor.set_item(m, index, value)
        if type(index) is not Const:
            self.items.clear()  # any of them may be the one that is replaced
        m.note_change()
        self.items.setdefault(key_of(index), self.part(""))
        m.store(self.items, key_of(index), value, TRUE)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        """The results of one call may be related, as in `trains_d, trains_g = kit.turn(step)`."""
        parts = super().unpack(m, count)
        for part in parts if not (self.is_setting or self.is_batch) else ():
            if isinstance(part, Unknown) and part.owner is self:
                part.source = self
        return parts

    def each(self, m: Machine, visit: Visitor) -> None:
        if self.is_setting or self.tag is not None:  # going over it again gives the same items
            m.repeat(lambda number: visit(self.item(m, Const(number)), number == 0))
        else:
            m.repeat(lambda number: visit(self.part(""), number == 0))

    def is_none(self, m: Machine) -> Guard:
        if self.none_when is None:
            self.none_when = FALSE if self.qualified else m.logic.variable(self.none_kind, self)
        return self.none_when

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        actor = m.host.actor_for_operator(m, self, other)
        return actor.operate(m, name, other, flipped) if actor else None

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        self.was_updated = True
        actor = m.host.actor_for_write(m, self)
        return actor.operate_in_place(m, name, other) if actor else None

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        m.host.within_unknown(m, self, body)

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        # The outermost name is the one that the reader knows it by.
        depth = depth if owner is None else -1
        if depth < self.named_at:
            self.name, self.named_at = name, depth
            self.owner = owner or self.owner

    def sibling(self, kind: int) -> Symbol:
        result = Unknown("", kind)
        result.tag = self.tag
        return result

    def blend(self, kind: int) -> Unknown:
        """A value that is this one on some paths, and something else on others."""
        twin = Unknown(self.name, kind)
        twin.named_at, twin.made_by, twin.is_setting = self.named_at, self.made_by, self.is_setting
        return twin

    def part(self, name: str) -> Unknown:
        """An attribute or an item. What a call hands back in parts is data, such as `done`."""
        part = Unknown(name, FREE if self.made_by else self.kind, self)
        part.none_kind, part.is_setting, part.tag = self.none_kind, self.is_setting, self.tag
        part.is_batch = self.is_batch
        return part


def key_of(value: Value, depth: int = limits.KEY_DEPTH) -> Hashable:
    """A dictionary key that is equal for values known to be equal."""
    if type(value) is Const:
        key: Hashable = value.value
        return key
    parts = getattr(value, "frozen_parts", None)
    return tuple(key_of(part, depth - 1) for part in parts()) if parts and depth else value


def batch(name: str = "") -> Unknown:
    value = Unknown(name, FREE)
    value.is_batch = True
    return value


def setting(name: str = "") -> Unknown:
    """Settings that the user can choose freely, such as parsed arguments."""
    value = Unknown(name, FREE)
    value.is_setting = True
    return value
