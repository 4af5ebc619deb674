"""Keeps choices small, by giving up differences that cannot matter to a finding."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FREE, TRUE
from gradguard.interpreter.choice import Choice, Option
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Symbol, Unknown
from gradguard.interpreter.values import MISSING, Const, Flag, Value, constant

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def condense(m: Machine, options: list[Option]) -> list[Option]:
    """Values that we know next to nothing about are not worth telling apart."""
    merging = [option for option in options if option[0].merges]
    if len(merging) > limits.MERGED_ALTERNATIVES:
        # A store puts its value first, and the lines after it must read that very tensor.
        rest = [option for option in options if not option[0].merges]
        options = [*rest, merging[0], *m.host.blend(m, merging[1:])]
    vague = [option for option in options if _is_vague(option[0])]
    plain = [o for o in options if type(o[0]) is Const and type(o[0].value) in (int, float, str)]
    if len(plain) > limits.PLAIN_ALTERNATIVES or (vague and len(plain) > 1):
        m.give_up(Reason.MANY_ALTERNATIVES)
        vague += plain
    if len(vague) < 2:
        return options
    bases = [value.base for value, _ in vague if isinstance(value, Symbol)]
    if len(set(bases)) == 1 and len(bases) == len(vague) <= limits.PLAIN_ALTERNATIVES:
        return options  # a counter that has moved on some paths only
    unknown = next((value for value, _ in vague if isinstance(value, Unknown)), None)
    kind = max(getattr(value, "kind", FREE) for value, _ in vague)
    merged = unknown.blend(kind) if unknown else Scalar(kind)
    for base in bases:
        base.source = merged.source = merged.source or base.source or merged
    rest = [option for option in options if option not in vague]
    return [*rest, (merged, reduce(m.logic.either, (g for _, g in vague)) if rest else TRUE)]


def is_too_complex(m: Machine, choice: Choice) -> bool:
    """A choice among plain data that costs more to keep track of than it can be worth."""
    options = choice.options
    # As `total += n` in a branch leaves it: the number that it began with, or an unknown one.
    is_sum = any(_is_vague(v) for v, _ in options) and any(constant(v) == 0 for v, _ in options)
    return (
        (len(options) > 2 or is_sum)
        and m.logic.is_complex(options[-1][1], m.path)
        and all(map(_is_plain_data, (value for value, _ in options)))
    )


def _is_vague(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.role is None and value.tag is None and not value.qualified
    return type(value) is Scalar


def _is_plain_data(value: Value, depth: int = limits.PLAIN_DATA_DEPTH) -> bool:
    if isinstance(value, SequenceValue | Choice | Dictionary):
        parts = value.entries if isinstance(value, SequenceValue) else getattr(value, "options", ())
        inner = value.slots.values() if isinstance(value, Dictionary) else (v for v, _ in parts)
        return depth > 0 and all(_is_plain_data(part, depth - 1) for part in inner)
    return value is MISSING or isinstance(value, Const | Flag) or _is_vague(value)
