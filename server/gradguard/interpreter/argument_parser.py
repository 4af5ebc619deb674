"""`argparse`: options are the user's free choice, within what the parser allows."""

from __future__ import annotations

from itertools import combinations
from typing import TYPE_CHECKING, Any

from gradguard.guards import FALSE, Guard
from gradguard.interpreter.builtins import exit_program
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown, setting
from gradguard.interpreter.values import NONE, Arguments, Builtin, Const, Method, Value, constant

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_SWITCHES = ("store_true", "store_false")


class Parser(Value):
    """Also a group of arguments. All groups of a parser fill the same namespace."""

    def __init__(self, root: Parser | None = None, is_exclusive: bool = False) -> None:
        self.root: Parser = root or self
        self.parsed: Unknown = root.parsed if root else setting()
        self.is_exclusive = is_exclusive
        self.is_required = False
        self.members: list[tuple[Value, Any]] = []  # of an exclusive group, with their defaults
        self.groups: list[Parser] = []  # the exclusive ones that `parse_args` has yet to apply
        self.names: set[str] = set()

    def attr(self, m: Machine, name: str) -> Value:
        if name in ("error", "exit"):
            return Builtin(exit_program)
        return Method(_METHODS[name], self) if name in _METHODS else m.unknown(name)


def _add_argument(m: Machine, parser: Parser, args: Arguments) -> Value:
    flags = [text for text in map(constant, args.positional) if isinstance(text, str)]
    first = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    name = constant(args.keywords.get("dest"), first.lstrip("-").replace("-", "_"))
    option = parser.parsed.attr(m, name) if name else None
    if not isinstance(option, Unknown):
        return NONE
    action = constant(args.keywords.get("action"))
    default = args.keywords.get(
        "default", Const(action == "store_false" if action in _SWITCHES else None)
    )
    # An option that two arguments fill, as `--amp` and `--no-amp` do, may have the values of both.
    is_first = name not in parser.root.names
    parser.root.names.add(name)
    is_optional = first.startswith("-") and constant(args.keywords.get("required")) is not True
    option.domain = _choices(m, args, [default] if is_optional else []) if is_first else None
    if parser.is_exclusive and is_first and type(default) is Const:
        parser.members.append((option, default.value))
    return NONE


def _choices(m: Machine, args: Arguments, defaults: list[Value]) -> tuple[Any, ...] | None:
    listed = args.keywords.get("choices")
    values = listed.exact(m) if isinstance(listed, SequenceValue) else None
    if values is None or args.open or args.keywords.keys() & {"nargs", "action"}:
        return None
    values += defaults
    return tuple(map(constant, values)) if all(type(v) is Const for v in values) else None


def _add_exclusive_group(m: Machine, parser: Parser, args: Arguments) -> Value:
    group = Parser(parser.root, is_exclusive=True)
    group.is_required = constant(args.get(0, "required")) is True
    parser.root.groups.append(group)
    return group


def _set_defaults(m: Machine, parser: Parser, args: Arguments) -> Value:
    for name in args.keywords:
        if isinstance(option := parser.parsed.attr(m, name), Unknown):
            option.domain = None
    return NONE


def _parse(m: Machine, parser: Parser, args: Arguments) -> Value:
    logic = m.logic
    while parser.root.groups:
        group = parser.root.groups.pop()
        given = [logic.negate(_is_default(m, *member)) for member in group.members]
        for first, second in combinations(given, 2):
            logic.rule_out(logic.both(first, second))
        if group.is_required and given:
            some = FALSE
            for guard in given:
                some = logic.either(some, guard)
            logic.rule_out(logic.negate(some))
    return parser.parsed


def _is_default(m: Machine, option: Value, default: Any) -> Guard:
    if isinstance(default, bool):
        return option.truth(m) if default else m.logic.negate(option.truth(m))
    return m.equal(option, Const(default))


_METHODS = {
    "add_argument": _add_argument,
    "add_argument_group": lambda m, parser, args: Parser(parser.root),
    "add_mutually_exclusive_group": _add_exclusive_group,
    "set_defaults": _set_defaults,
    "parse_args": _parse,
    "parse_known_args": lambda m, parser, args: SequenceValue(
        m, "tuple", (_parse(m, parser, args), Unknown())
    ),
}
