"""Lists, tuples, sets and deques."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.choice import Choice, Option, either_or, join, selectors
from gradguard.interpreter.symbols import Scalar, Symbol
from gradguard.interpreter.values import (
    NONE,
    Arguments,
    Const,
    Method,
    Slice,
    Value,
    Visitor,
    constant,
    is_none,
    same,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

Period = tuple[int, int]  # on the host's clock: after the first time, up to the second

_ABSTRACT_KINDS = ("Sequence", "Iterable", "Collection", "Sized")


class SequenceValue(Value):
    """Each entry is present under its guard.

    An open sequence has an unknown length: its first and last entries are exact, and those after
    the first also stand for the many like them that a real run would add.
    """

    __slots__ = ("born", "born_under", "early", "entries", "kind", "limit", "open", "picks", "size")
    takes_name = True

    def __init__(
        self, m: Machine, kind: str, values: Iterable[Value] = (), open: bool = False
    ) -> None:
        self.kind = kind
        self.entries: list[Option] = [(value, TRUE) for value in values]
        self.open = open
        self.born, self.born_under = m.steps, m.path
        self.limit: int | None = None  # a deque's maxlen
        self.early: tuple[Period, ...] = ()  # see `Machine.ahead_of_time`
        self.size: Value | None = None
        self.picks: dict[Symbol, list[tuple[int, Guard]]] = {}

    def copy(self, m: Machine, kind: str = "") -> SequenceValue:
        twin = SequenceValue(m, kind or self.kind, open=self.open)
        twin.entries, twin.size = self.present(m), self.size
        return twin

    def present(self, m: Machine) -> list[Option]:
        """The entries on the current path; TRUE is the guard of those that are surely there."""
        return [(self.entries[position][0], guard) for position, guard in self._positions(m)]

    def exact(self, m: Machine) -> list[Value] | None:
        entries = self.present(m)
        if self.open or any(guard != TRUE for _, guard in entries):
            return None
        return [value for value, _ in entries]

    def frozen_parts(self) -> list[Value]:
        return [value for value, _ in self.entries]

    def add(self, m: Machine, value: Value, guard: Guard = TRUE, at: int | None = None) -> None:
        if m.path != self.born_under:
            guard = m.logic.both(guard, m.path)
        m.note_resize(self, has_grown=True)
        if self.kind == "set" and any(same(value, v) and g == TRUE for v, g in self.entries):
            return
        if len(self.entries) >= limits.COLLECTION_SIZE:
            m.give_up(reason_to_forget(self.frozen_parts()))
            self.forget()
        self.entries.insert(len(self.entries) if at is None else at, (value, guard))
        self._changed()
        if self.limit is not None and len(self.present(m)) > self.limit:
            self.remove(m, 0 if at is None else -1)

    def note_append(self, m: Machine, value: Value) -> None:
        if self.limit is None:
            m.note_append(self, self.entries, value)

    def extend(self, m: Machine, values: Value) -> None:
        other = m.collect(values)
        for value, guard in other.present(m):
            self.add(m, value, guard)
        self.open = self.open or other.open

    def remove(self, m: Machine, index: int) -> Value:
        value = self.item(m, Const(index))
        m.note_resize(self, has_grown=False)
        for position, guard in self._locate(m, index):
            self._drop(m, position, guard)
        return value

    def discard(self, m: Machine, value: Value) -> None:
        m.note_change(self.born)
        for position, (entry, _) in enumerate(self.entries):
            if entry is value:
                self._drop(m, position, TRUE)
        self.entries = [entry for entry in self.entries if entry[1]]

    def clear(self, m: Machine) -> None:
        m.note_change(self.born)
        for position in range(len(self.entries)):
            self._drop(m, position, TRUE)
        self.entries = [entry for entry in self.entries if entry[1]]
        if not m.logic.without(self.born_under, m.path):
            self.entries, self.open, self.born = [], False, m.steps

    def forget(self) -> None:
        self.entries, self.open = [], True
        self._changed()

    def doubt(self, m: Machine) -> None:
        """Some entries may have gone, and we cannot tell which."""
        self.open = True
        for position in range(len(self.entries)):
            self._drop(m, position, m.logic.variable(OPAQUE))

    def sort_keys(self, m: Machine, args: Arguments) -> list[Value]:
        """One for each entry, by the `key=` of `sorted` and its kin."""
        keys, node = self.frozen_parts(), m.node

        def compute(position: int) -> None:
            m.node = node
            keys[position] = args.keywords["key"].call(m, Arguments([keys[position]]))

        if not is_none(args.keywords.get("key")):
            for position, guard in self._positions(m):
                m.under(guard, compute, position)
        return keys

    def sort(self, m: Machine, args: Arguments) -> None:
        """Where the keys are no constants, nor tuples that start with one, the order stays."""
        keys = [
            constant(key.entries[0][0] if isinstance(key, SequenceValue) and key.entries else key)
            for key in self.sort_keys(m, args)
        ]
        kinds = set(map(type, keys))
        if (kinds <= {bool, int, float} or kinds == {str}) and len(keys) == len(self.entries):
            is_reversed = bool(constant(args.keywords.get("reverse")))
            order = sorted(range(len(keys)), key=keys.__getitem__, reverse=is_reversed)
            self.entries, self.picks = [self.entries[position] for position in order], {}

    def attr(self, m: Machine, name: str) -> Value:
        model = _METHODS.get(name)
        return Method(model, self) if model else m.unknown(name)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return int(hasattr(() if self.kind == "tuple" else [], name))

    def item(self, m: Machine, index: Value) -> Value:
        if type(index) is Choice:
            return index.spread(m, lambda option: self.item(m, option))
        if isinstance(index, Slice):
            return self._slice(m, index)
        found = [(self.entries[position][0], guard) for position, guard in self._find(m, index)]
        return m.narrow(join(m, found), strict=True)

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if isinstance(index, Slice):
            self.delete_item(m, index)
            return self.extend(m, value)
        if isinstance(index, Symbol) and self.open and not index.is_index:
            return self.add(m, value)  # a ring buffer: the other entries stay
        m.note_change(self.born)
        m.skipped_branches += self.born < m.repeating  # a later pass replaces other old entries
        found = self._find(m, index)
        if self.open and not found:
            return self.add(m, value)
        if same_value(self.item(m, index), value):
            return None
        targets = dict(found)
        if type(index) is not Const:
            # Passes of the loop that we do not make may replace any of the others.
            low = index.least() if isinstance(index, Symbol) else None
            for position, _ in self._positions(m)[max(0, int(low or 0)) :]:
                self._replace(m, position, TRUE, m.unknown() if len(targets) != 1 else None)
        for position, guard in targets.items():
            self._replace(m, position, guard, value)

    def delete_item(self, m: Machine, index: Value) -> None:
        if isinstance(number := constant(index), int):
            self.remove(m, number)
        elif isinstance(index, Slice) and index.constant() in (slice(None), slice(0, None)):
            self.clear(m)
        else:
            self.doubt(m)

    def each(self, m: Machine, visit: Visitor) -> None:
        entries = self.present(m)
        if self.open and not entries and not self.entries:
            return super().each(m, visit)
        loop = m.begin_loop()
        exact, training_events, progress, is_idle = True, m.training_events, m.progress, False
        training_sites = -1  # before the pass that stands for many
        for number, (value, guard) in enumerate(entries):
            if number == 1 and self.open:
                exact = False
                m.generalise(loop)
                training_sites = m.training_sites
            if guard == TRUE:
                visit(m.narrow(value, strict=True), exact)
            else:
                m.under(guard, visit, value, exact)
                exact = False
            if not m.path:
                break
            has_more = number + 1 < len(entries)
            if m.training_events > training_events and m.is_over_soft_limit:
                if has_more:
                    m.give_up(Reason.DROPPED_PASSES, node=loop.node)
                break
            # A sweep over settings that never gets to a tensor.
            is_idle = m.steps - loop.started > limits.IDLE_CALL and m.progress == progress
            if is_idle and type(value) is Const:
                if has_more:
                    m.give_up(Reason.IDLE_LOOP, node=loop.node)
                break
        if m.path and 0 <= training_sites < m.training_sites and not m.is_over_soft_limit:
            m.generalise(loop)  # it trained in a new place, so a further entry meets what that left
            visit(m.unknown(), False)
        if m.training_events > training_events:
            m.note_early_items(self)
        if self.open and len(entries) == 1 and m.is_over_soft_limit:
            m.give_up(Reason.DROPPED_PASSES, node=loop.node)
        m.end_loop(loop, generalise=self.open or is_idle)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        entries = self.present(m)
        if len(entries) == count:
            return [m.narrow(value, strict=True) for value, _ in entries]
        if self.open or len(entries) < count:
            return [m.unknown() for _ in range(count)]
        return super().unpack(m, count)

    def length(self, m: Machine) -> Value:
        entries = self.present(m)
        sure = sum(guard == TRUE for _, guard in entries)
        if not self.open and len(entries) - sure <= limits.OPTIONAL_ENTRIES:
            counts = _counts(m, [guard for _, guard in entries])
            return join(m, [(Const(count), guard) for count, guard in counts.items()])
        if not self.open:
            m.give_up(Reason.MANY_ALTERNATIVES)
        if self.size is None:
            self.size = Scalar(FREE if self.entries else OPAQUE, low=min(sure, 2))
        if sure or not self.entries:
            return self.size
        return either_or(m, self.truth(m), self.size, Const(0))

    def contains(self, m: Machine, value: Value) -> Guard:
        found, entries = FALSE, self.present(m)
        if self.open or not all(type(entry) is Const and g == TRUE for entry, g in entries):
            if any(same(value, entry) and guard == TRUE for entry, guard in entries):
                return TRUE
            if self.open:
                return m.logic.variable(OPAQUE)
            if len(entries) > limits.COMPARED_ENTRIES:
                m.give_up(Reason.MANY_ALTERNATIVES)
                return m.logic.variable(OPAQUE)
        for entry, guard in entries:
            found = m.logic.either(found, m.logic.both(guard, m.equal(value, entry)))
        return found

    def truth(self, m: Machine) -> Guard:
        if self.open and not self.entries:
            return self.length(m).truth(m)
        filled = FALSE
        for _, guard in self.entries:
            filled = m.logic.either(filled, guard)
        return filled

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        if other is None or type(other) is Choice or other.merges:
            return None
        if name == "add" or (name == "or" and self.kind == "set"):
            first, second = (other, self) if flipped else (self, other)
            result = m.collect(first).copy(m, self.kind)
            result.extend(m, second)
            return result
        if name == "mul":
            times, result = constant(other), self.copy(m)
            if isinstance(times, int) and times <= limits.LIST_REPEATS:
                result.entries *= times
            else:
                if isinstance(times, int):
                    m.give_up(Reason.LARGE_VALUE)
                result.entries, result.open = result.entries * 2, True
            result.size = None
            if len(result.entries) > limits.COLLECTION_SIZE:
                m.give_up(reason_to_forget(self.frozen_parts()))
                result.forget()
            return result
        return None

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        if self.kind == "tuple" or name not in ("add", "or"):
            return None
        self.note_append(m, other)
        self.extend(m, other)
        return self

    def is_instance(self, m: Machine, qualified: str) -> bool:
        name = qualified.rpartition(".")[2]
        return name.lower() == self.kind or name in _ABSTRACT_KINDS

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        if owner is not None:
            for position, (value, _) in enumerate(self.entries):
                if value.takes_name and type(value) is not SequenceValue:
                    value.take_name(owner, f"{name}[{position}]", depth)

    def _positions(self, m: Machine) -> list[tuple[int, Guard]]:
        logic, path, found = m.logic, m.path, []
        for position, (_, guard) in enumerate(self.entries):
            if guard == TRUE or logic.implies(path, guard):
                found.append((position, TRUE))
            elif logic.overlap(guard, path):
                found.append((position, guard))
        return found

    def _find(self, m: Machine, index: Value) -> list[tuple[int, Guard]]:
        if isinstance(number := constant(index), int):
            return self._locate(m, number)
        if not isinstance(index, Symbol):
            return []
        if index not in self.picks:
            low = max(0, int(index.least() or 0))
            candidates = self._positions(m)[min(low, 1) if self.open else low :]
            if len(candidates) > limits.PICKED_ENTRIES:
                m.give_up(Reason.MANY_ALTERNATIVES)
                candidates = []
            elif len(candidates) == 1 and any(other.base is index.base for other in self.picks):
                candidates = []  # `[i]` and `[i + 1]` are different entries
            # A draw from a buffer hits each entry sooner or later.
            is_draw = self.open and not index.is_index and index.base is index
            guards = selectors(m, len(candidates), index.kind if is_draw else OPAQUE)
            self.picks[index] = [
                (position, m.logic.both(there, guard))
                for (position, there), guard in zip(candidates, guards, strict=False)
            ]
        return self.picks[index]

    def _locate(self, m: Machine, index: int) -> list[tuple[int, Guard]]:
        positions = self._positions(m)
        if index < 0:
            positions, index = positions[::-1], -index - 1
        if all(guard == TRUE for _, guard in positions[: index + 1]):
            return positions[index : index + 1]
        if len(positions) > index + limits.PICKED_ENTRIES:
            m.give_up(Reason.MANY_ALTERNATIVES)
        found, before = [], {0: TRUE}
        for position, guard in positions[: index + limits.PICKED_ENTRIES]:
            if here := m.logic.both(before.get(index, FALSE), guard):
                found.append((position, here))
            before = _counts(m, [guard], before)
        return found

    def _slice(self, m: Machine, index: Slice) -> Value:
        part, bounds = self.copy(m), index.constant()
        if bounds not in (slice(None), slice(None, None, -1)):
            part.size = None
            if bounds is None or any(guard != TRUE for _, guard in part.entries):
                part.doubt(m)
                return part
        assert bounds is not None
        part.entries = part.entries[bounds]
        return part

    def _replace(self, m: Machine, position: int, guard: Guard, value: Value | None) -> None:
        if value is not None:
            old, there = self.entries[position]
            when = m.logic.both(guard, m.path)
            always = not m.logic.without(self.born_under, when)
            self.entries[position] = value if always else either_or(m, when, value, old), there

    def _drop(self, m: Machine, position: int, guard: Guard) -> None:
        value, there = self.entries[position]
        left = m.logic.without(there, m.logic.both(guard, m.path))
        self.entries[position] = value, m.logic.both(left, self.born_under)
        self._changed()

    def _changed(self) -> None:
        self.size = None
        if self.picks:
            self.picks = {}


class Lazy(Value):
    """A generator expression or a `map`: each item is computed just before it is consumed."""

    __slots__ = ("produce", "produced")

    def __init__(self, produce: Callable[[Visitor], None]) -> None:
        self.produce = produce
        self.produced: SequenceValue | None = None

    def each(self, m: Machine, visit: Visitor) -> None:
        if self.produced is not None:  # a model may look at its argument twice
            return self.produced.each(m, visit)
        produced = self.produced = SequenceValue(m, "list")

        def record(item: Value, exact: bool) -> None:
            produced.add(m, item)
            visit(item, exact and not produced.open)

        return self.produce(record)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return m.collect(self).unpack(m, count)


def same_value(a: Value, b: Value) -> bool:
    if isinstance(a, Choice) and isinstance(b, Choice):
        return {id(value) for value, _ in a.options} == {id(value) for value, _ in b.options}
    return a is b


def reason_to_forget(entries: Iterable[Value]) -> Reason:
    """Forgetting numbers or tensors only loses findings. Leaving out a layer can add one."""
    is_plain = not any(hasattr(each, "cls") for each in entries)
    return Reason.LARGE_VALUE if is_plain else Reason.FORGOTTEN_ENTRIES


def _counts(
    m: Machine, guards: list[Guard], counts: dict[int, Guard] | None = None
) -> dict[int, Guard]:
    """For each number, the guard under which just that many of the guards hold."""
    counts = counts or {0: TRUE}
    for guard in guards:
        following: dict[int, Guard] = {}
        for count, when in counts.items():
            for key, part in (
                (count + 1, m.logic.both(when, guard)),
                (count, m.logic.without(when, guard)),
            ):
                if part:
                    following[key] = m.logic.either(following.get(key, FALSE), part)
        counts = following
    return counts


def _append(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.note_append(m, args.first(m))
    sequence.add(m, args.first(m))
    return NONE


def _append_left(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.add(m, args.first(m), at=0)
    return NONE


def _insert(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    position, value = constant(args.get(0)), args.get(1) or m.unknown()
    if isinstance(position, int):
        sequence.add(m, value, at=position)
    else:
        sequence.forget()
    return NONE


def _extend(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.note_append(m, args.first(m))
    sequence.extend(m, args.first(m))
    return NONE


def _pop(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    if isinstance(index := constant(args.get(0) or Const(-1)), int):
        return sequence.remove(m, index)
    sequence.doubt(m)
    return m.unknown()


def _clear(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.clear(m)
    return NONE


def _remove(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.doubt(m)
    return NONE


def _reverse(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.entries.reverse()
    sequence.picks = {}
    return NONE


def _sort(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    sequence.sort(m, args)
    return NONE


def _rotate(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    steps, items = constant(args.get(0) or Const(1)), sequence.exact(m)
    if isinstance(steps, int) and items:
        for position in range(len(items)):
            sequence.set_item(m, Const(position), items[(position - steps) % len(items)])
    else:
        sequence.doubt(m)
    return NONE


def _index(m: Machine, sequence: SequenceValue, args: Arguments) -> Value:
    for position, value in enumerate(sequence.exact(m) or ()):
        if same(value, args.get(0)):
            return Const(position)
    return Scalar(OPAQUE, low=0)


_METHODS = {
    "append": _append,
    "add": _append,
    "appendleft": _append_left,
    "insert": _insert,
    "extend": _extend,
    "update": _extend,
    "pop": _pop,
    "popleft": lambda m, sequence, _: sequence.remove(m, 0),
    "clear": _clear,
    "remove": _remove,
    "discard": _remove,
    "reverse": _reverse,
    "index": _index,
    "rotate": _rotate,
    "sort": _sort,
    "copy": lambda m, sequence, _: sequence.copy(m),
}
