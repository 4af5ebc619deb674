"""Dictionaries."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.interpreter.choice import Choice, either_or, join, where
from gradguard.interpreter.sequences import SequenceValue, reason_to_forget
from gradguard.interpreter.symbols import Symbol, Unknown, key_of
from gradguard.interpreter.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Method,
    Value,
    Visitor,
    constant,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_KINDS = ("dict", "Dict", "Mapping", "MutableMapping", "OrderedDict", "Iterable")


class Dictionary(Value):
    """An open dictionary may hold keys that we have not seen."""

    __slots__ = ("born", "born_under", "factory", "guessed", "keys", "open", "slots")
    takes_name = True

    def __init__(self, m: Machine, entries: dict[str, Value] | None = None) -> None:
        self.slots: dict[Hashable, Value] = {**entries} if entries else {}  # type: ignore[dict-item]
        self.keys: dict[Hashable, Value] = {}  # of those that are not plain constants
        self.open = False
        self.guessed: tuple[Value, ...] = ()  # entries that are only known from being read
        self.born, self.born_under = m.steps, m.path
        self.factory: Value | None = None  # a defaultdict's

    def copy(self, m: Machine) -> Dictionary:
        twin = Dictionary(m)
        twin.slots, twin.keys = dict(self.slots), dict(self.keys)
        twin.open, twin.factory, twin.guessed = self.open, self.factory, self.guessed
        return twin

    def entries(self, m: Machine) -> list[tuple[Value, Value, Guard]]:
        found = []
        for key, slot in self.slots.items():
            if (value := m.narrow(slot)) is not MISSING:
                found.append((self.keys.get(key) or Const(key), value, presence(m, slot)))
        return found

    def view(self, m: Machine, part: Callable[[Value, Value], Value]) -> SequenceValue:
        sequence = SequenceValue(m, "list", open=self.open)
        sequence.entries = [(part(key, value), guard) for key, value, guard in self.entries(m)]
        return sequence

    def update(self, m: Machine, other: Value) -> None:
        if type(other) is Choice:
            other.spread(m, lambda option: self.update(m, option))
            return
        other = m.contents(other)
        if isinstance(other, Dictionary):
            for key, value, guard in other.entries(m):
                m.under(guard, self.set_item, m, key, value)
            self.open = self.open or other.open
        elif isinstance(other, Symbol):
            self.open = True
            for name, slot in self.slots.items():
                if type(slot) is Const:  # a default that the unknown settings may override
                    m.store(self.slots, name, other.item(m, Const(name)), self.born_under)
        else:
            pairs = m.collect(other)
            for pair, guard in pairs.present(m):
                m.under(guard, self.set_item, m, *pair.unpack(m, 2))
            self.open = self.open or pairs.open

    def lookup(self, m: Machine, key: Value, default: Value) -> Value:
        if type(key) is Choice:
            return key.spread(m, lambda option: self.lookup(m, option, default))
        slot = self.slots.get(key_of(key))
        if slot is not None and (value := m.narrow(slot)) is not MISSING:
            return value if default is MISSING else either_or(m, presence(m, slot), value, default)
        if isinstance(key, Symbol) and self._is_menu_for(m, key) and self._has_few_keys(m):
            options = [(value, m.equal(key, name)) for name, value, _ in self.entries(m)]
            if options and not self.keys and not self.open:
                other = TRUE
                for _, guard in options:
                    other = m.logic.without(other, guard)
                if default is MISSING:
                    m.logic.rule_out(m.logic.both(other, m.path))
                return join(
                    m, [*options, (options[0][0] if default is MISSING else default, other)]
                )
        unsure = self.open or (self.slots and isinstance(key, Symbol))
        return m.unknown(str(constant(key, ""))) if unsure else default

    def attr(self, m: Machine, name: str) -> Value:
        model = METHODS.get(name)
        return Method(model, self) if model else self.item(m, Const(name))

    def has_attr(self, m: Machine, name: str) -> Guard:
        return int(hasattr(dict, name))

    def item(self, m: Machine, index: Value) -> Value:
        if self.factory is not None and key_of(index) not in self.slots:
            self.set_item(m, index, self.factory.call(m, Arguments()))
        value = self.lookup(m, index, MISSING)
        is_named = type(value) is Unknown and value.name
        if is_named and type(index) is Const and index.value not in self.slots:
            self.slots[index.value] = value  # the next read gives the same value
            self.guessed += (value,)
        return m.narrow(value, strict=True)

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if type(index) is Choice:
            index.spread(m, lambda option: self.set_item(m, option, value))
            return
        m.note_change(self.born)
        key = key_of(index)
        if m.loop_depth and key not in self.slots and _is_counter(index):
            m.note_append(self, [(each, TRUE) for each in self.slots.values()], value)
        if type(index) is not Const and key not in self.slots:
            if isinstance(index, Symbol):
                self._may_replace_any(m)
            self.keys[key] = index
        if len(self.slots) >= limits.COLLECTION_SIZE:
            m.give_up(reason_to_forget(self.slots.values()))
            self.slots, self.open = {}, True
        m.store(self.slots, key, value, self.born_under, optional=True)

    def delete_item(self, m: Machine, index: Value) -> None:
        m.note_change(self.born)
        if key_of(index) in self.slots:
            m.store(self.slots, key_of(index), MISSING, self.born_under)
        elif type(index) is not Const:
            self._may_replace_any(m)

    def each(self, m: Machine, visit: Visitor) -> None:
        self.view(m, lambda key, _: key).each(m, visit)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return self.view(m, lambda key, _: key).unpack(m, count)

    def length(self, m: Machine) -> Value:
        return self.view(m, lambda key, _: key).length(m)

    def contains(self, m: Machine, value: Value) -> Guard:
        def has(key: Value) -> Guard:
            if (slot := self.slots.get(key_of(key))) is not None:
                if isinstance(slot, Symbol) and slot in self.guessed:
                    return slot.question(m, "is there", OPAQUE)
                return presence(m, slot)
            if isinstance(key, Symbol) and self._has_few_keys(m):
                return self.view(m, lambda name, _: name).contains(m, key)
            return m.logic.variable(OPAQUE) if self.open or isinstance(key, Symbol) else FALSE

        return where(m, value, has)

    def truth(self, m: Machine) -> Guard:
        return self.view(m, lambda key, _: key).truth(m)

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        if name != "or" or other is None or flipped:
            return None
        return self.copy(m).operate_in_place(m, name, other)

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        self.update(m, other)
        return self

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified.rpartition(".")[2] in _KINDS

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        for key, value in self.slots.items():
            if value.takes_name and isinstance(key, str) and type(value) is not Dictionary:
                value.take_name(owner, f"{name}[{key!r}]", depth)

    def _is_menu_for(self, m: Machine, key: Symbol) -> bool:
        """An option picks each entry in turn, and so does any name among classes of networks."""
        if isinstance(key, Unknown) and key.is_setting:
            return True
        return all(map(m.host.is_network_class, self.slots.values()))

    def _has_few_keys(self, m: Machine) -> bool:
        """Whether an unknown key can be compared with each."""
        if len(self.slots) > limits.PICKED_ENTRIES:
            m.give_up(Reason.MANY_ALTERNATIVES)
            return False
        return True

    def _may_replace_any(self, m: Machine) -> None:
        self.open = True
        for key, slot in self.slots.items():
            if key not in self.keys and type(slot) is not Const and not m.is_unknown(slot):
                self.slots[key] = m.unknown()


def presence(m: Machine, slot: Value) -> Guard:
    return where(m, slot, lambda value: int(value is not MISSING))


def _get(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    return dictionary.lookup(m, args.first(m), args.get(1, "default") or NONE)


def _pop(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    value = dictionary.lookup(m, args.first(m), args.get(1) or MISSING)
    dictionary.delete_item(m, args.first(m))
    return m.narrow(value, strict=True)


def _set_default(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    value = _get(m, dictionary, args)
    dictionary.set_item(m, args.first(m), value)
    return value


def fill(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    """The arguments of `dict(...)` and of `update`."""
    for other in args.positional[:1]:
        dictionary.update(m, other)
    for name, value in args.keywords.items():
        dictionary.set_item(m, Const(name), value)
    dictionary.open = dictionary.open or args.open
    return NONE


def _clear(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    for key in dictionary.slots:
        m.store(dictionary.slots, key, MISSING, dictionary.born_under)
    return NONE


def _pop_item(m: Machine, dictionary: Dictionary, args: Arguments) -> Value:
    dictionary.slots, dictionary.open = {}, True
    return m.unknown()


METHODS: dict[str, Callable[[Machine, Dictionary, Arguments], Value]] = {
    "get": _get,
    "pop": _pop,
    "popitem": _pop_item,
    "setdefault": _set_default,
    "update": fill,
    "clear": _clear,
    "copy": lambda m, d, _: d.copy(m),
    "keys": lambda m, d, _: d.view(m, lambda key, _: key),
    "values": lambda m, d, _: d.view(m, lambda _, value: value),
    "items": lambda m, d, _: d.view(m, lambda *pair: SequenceValue(m, "tuple", pair)),
}


def _is_counter(key: Value) -> bool:
    """A number in the first pass of a loop, and what counts the later ones."""
    formula = key.base.formula if isinstance(key, Symbol) else None
    is_number = type(key) is Const and type(key.value) is int
    return is_number or (formula is not None and formula.operation == "count")
