"""`copy.copy` and `copy.deepcopy`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.interpreter.choice import Choice
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Function, Partial
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Arguments, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def shallow_copy(m: Machine, value: Value) -> Value:
    if isinstance(value, Choice):
        return value.spread(m, lambda option: shallow_copy(m, option))
    if isinstance(value, SequenceValue | Dictionary):
        return value.copy(m)
    if not isinstance(value, Instance):
        return value
    twin = Instance(m, value.cls)
    twin.attrs, twin.open, twin.state = dict(value.attrs), value.open, value.state
    twin.contents = value.contents and shallow_copy(m, value.contents)
    return twin


def deep_copy(m: Machine, value: Value, done: dict[Value, Value] | None = None) -> Value:
    done = {} if done is None else done
    if value in done:
        return done[value]
    m.tick()
    if isinstance(value, Choice):
        return Choice([(deep_copy(m, part, done), guard) for part, guard in value.options])
    if isinstance(value, Partial) and isinstance(value.function, Function):
        bound = [deep_copy(m, part, done) for part in value.bound.positional]
        return Partial(value.function, Arguments(bound, value.bound.keywords))
    if isinstance(value, Instance) and value.overrides("__deepcopy__"):
        done[value] = value.attr(m, "__deepcopy__").call(m, Arguments([Dictionary(m)]))
        return done[value]
    if isinstance(value, Unknown) and not value.qualified and not value.is_setting:
        twin: Value = Unknown("", value.kind)
    elif value.merges:
        twin = value.attr(m, "__deepcopy__").call(m, Arguments())
    else:
        twin = shallow_copy(m, value)
    done[value] = twin
    if isinstance(twin, SequenceValue):
        twin.entries = [(deep_copy(m, part, done), guard) for part, guard in twin.entries]
    elif isinstance(twin, Dictionary):
        twin.slots = {key: deep_copy(m, part, done) for key, part in twin.slots.items()}
    elif isinstance(twin, Instance) and isinstance(value, Instance):
        twin.attrs = {}
        if value.owner and value.owner in done:
            twin.take_name(done[value.owner], value.name, 0)
        for name, part in value.attrs.items():
            twin.put(m, name, deep_copy(m, part, done))
        twin.contents = value.contents and deep_copy(m, value.contents, done)
    return twin
