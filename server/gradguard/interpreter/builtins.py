"""Python's built-in functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from gradguard import limits
from gradguard.guards import FALSE, FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter.arithmetic import bounded, too_large
from gradguard.interpreter.choice import (
    Choice,
    Option,
    either_or,
    for_each_option,
    join,
    options_of,
    selectors,
    where,
)
from gradguard.interpreter.classes import Class, Instance, Property, StaticMethod, Super
from gradguard.interpreter.dictionaries import Dictionary, fill
from gradguard.interpreter.functions import Function, Generator, Partial, Wrapped
from gradguard.interpreter.loops import Enumerate, Range, Transposed, Zip
from gradguard.interpreter.modules import Globals
from gradguard.interpreter.names import delete_attr
from gradguard.interpreter.sequences import Lazy, SequenceValue
from gradguard.interpreter.symbols import Formula, Scalar, Symbol, Unknown, key_of, setting
from gradguard.interpreter.values import (
    MISSING,
    NONE,
    Arguments,
    Builtin,
    Const,
    Flag,
    Method,
    Slice,
    Value,
    Visitor,
    constant,
    flag,
    is_none,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

Model = Callable[["Machine", Arguments], Value]


class Iterator(Value):
    """What `iter` returns. Each `next` gives a new item, as a data loader does."""

    __slots__ = ("iterable", "taken")

    def __init__(self, iterable: Value) -> None:
        self.iterable, self.taken = iterable, 0

    def each(self, m: Machine, visit: Visitor) -> None:
        (m.unknown() if self.taken else self.iterable).each(m, visit)

    def next(self, m: Machine) -> Value:
        self.taken += 1
        iterable = m.contents(self.iterable)
        if isinstance(iterable, Lazy):
            iterable = self.iterable = m.ahead_of_time(partial(m.collect, iterable))
        if isinstance(iterable, SequenceValue):
            m.note_early_items(iterable)
            return iterable.item(m, Const(self.taken - 1))
        if isinstance(iterable, Unknown):
            return iterable.part("")
        first: list[Option] = []
        is_plain = iterable.merges or isinstance(iterable, Generator | Dictionary | Enumerate | Zip)
        if is_plain and self.taken == 1:
            before = m.path

            def take(item: Value, _: bool) -> None:
                first.append((item, m.path))
                m.path = FALSE

            iterable.each(m, take)
            m.path = before
        return join(m, first)


def is_instance(m: Machine, value: Value, kind: Value) -> Guard:
    def one(value: Value, kind: Value) -> Guard:
        if isinstance(kind, SequenceValue):
            holds = FALSE
            for part in kind.frozen_parts():
                holds = m.logic.either(holds, is_instance(m, value, part))
            return holds
        answer: bool | None = None
        if isinstance(kind, Class) and not kind.qualified:
            if not isinstance(value, Unknown):
                answer = isinstance(value, Instance) and kind in value.cls.mro
        elif qualified := getattr(kind, "qualified", ""):
            answer = qualified == "builtins.object" or value.is_instance(m, qualified)
            if not answer and isinstance(kind, Unknown) and _may_derive_from(value, qualified):
                answer = None
        if answer is not None:
            return int(answer)
        if isinstance(value, Symbol):
            return value.question(m, ("instance", kind), OPAQUE)
        return m.logic.variable(OPAQUE)

    return where(m, value, lambda a: where(m, kind, lambda b: one(a, b)))


def _may_derive_from(value: Value, qualified: str) -> bool:
    """The model of a library's class leaves out most of the bases between it and its root."""
    package, name = qualified.partition(".")[0], qualified.rpartition(".")[2]
    is_base = name.startswith("_") or name.endswith(("Base", "Mixin"))
    classes = value.cls.mro[:-1] if is_base and isinstance(value, Instance) else ()
    return any(cls.qualified.startswith(f"{package}.") for cls in classes)


def _is_instance(m: Machine, args: Arguments) -> Value:
    return flag(is_instance(m, args.first(m), args.get(1) or m.unknown()))


def _is_subclass(m: Machine, args: Arguments) -> Value:
    cls, base = args.get(0), args.get(1)
    if isinstance(cls, Class) and isinstance(base, Class) and not cls.open:
        return Const(base in cls.mro)
    return m.unknown()


def _type(m: Machine, args: Arguments) -> Value:
    def one(value: Value) -> Value:
        if isinstance(value, Instance):
            return value.cls
        if isinstance(value, Const | SequenceValue | Dictionary):
            name = type(value.value).__name__ if isinstance(value, Const) else "dict"
            return m.external(
                f"builtins.{value.kind if isinstance(value, SequenceValue) else name}"
            )
        if value.merges:
            return value.attr(m, "__class__")
        return value.remember("type", Unknown) if isinstance(value, Symbol) else Unknown()

    return for_each_option(m, args.first(m), one)


def _super(m: Machine, args: Arguments) -> Value:
    cls, receiver, function = args.get(0), args.get(1), m.frame.function
    if receiver is None and function is not None:
        cls, receiver = function.owner, m.frame.arguments.get(0) if m.frame.arguments else None
    return Super(cls, receiver) if isinstance(cls, Class) and receiver else m.unknown()


def _get_attr(m: Machine, args: Arguments) -> Value:
    owner, default = args.first(m), args.get(2)

    def one(name: Value) -> Value:
        if not isinstance(text := constant(name), str):
            if isinstance(owner, Instance) and isinstance(name, Symbol):
                return m.narrow(owner.attrs.get(_computed_name(name), MISSING), strict=True)
            return m.unknown()
        if default is None or isinstance(owner, Unknown):
            return owner.attr(m, text)
        has = owner.has_attr(m, text)
        return either_or(m, has, owner.attr(m, text), default) if has else default

    return for_each_option(m, args.get(1) or m.unknown(), one)


def attribute_at_path(m: Machine, owner: Value, path: Value) -> Value:
    """For a dotted name, as `attrgetter` takes."""
    if not isinstance(text := constant(path), str):
        return m.unknown()
    for name in filter(None, text.split(".")):
        owner = owner.item(m, Const(int(name))) if name.isdecimal() else owner.attr(m, name)
    return owner


def _set_attr(m: Machine, args: Arguments) -> Value:
    owner, value = args.first(m), args.get(2) or m.unknown()
    return for_each_option(m, args.get(1) or m.unknown(), lambda n: set_named(m, owner, n, value))


def set_named(m: Machine, owner: Value, name: Value, value: Value) -> None:
    if isinstance(text := constant(name), str):
        owner.set_attr(m, text, value)
    elif isinstance(owner, Instance):
        owner.open = True
        _forget_tensors(m, owner)
        owner.put(m, _computed_name(name), value)


def _forget_tensors(m: Machine, owner: Instance) -> None:
    """A name that we cannot tell may be that of any tensor which is not registered."""
    for name, slot in list(owner.attrs.items()):
        options = (value for value, _ in options_of(slot))
        if name.isidentifier() and any(v.merges and not getattr(v, "kind", "") for v in options):
            owner.put(m, name, m.unknown())


def _computed_name(name: Value) -> str:
    if isinstance(name, Symbol):
        return str(name.remember("attribute", lambda: f"<{id(name)}>"))
    return "<computed>"


def _delete_attr(m: Machine, args: Arguments) -> Value:
    delete_attr(m, args.first(m), str(constant(args.get(1))))
    return NONE


def _has_attr(m: Machine, args: Arguments) -> Value:
    name = constant(args.get(1))
    return flag(args.first(m).has_attr(m, name)) if isinstance(name, str) else m.unknown()


def _range(m: Machine, args: Arguments) -> Value:
    bounds = args.positional or [m.unknown()]
    if len(bounds) == 1:
        bounds = [Const(0), *bounds]
    if not all(isinstance(bound, Const | Symbol) for bound in bounds):
        bounds = [b if isinstance(b, Const | Symbol) else Scalar(OPAQUE, low=0) for b in bounds]
    return Range(bounds[0], bounds[1], bounds[2] if len(bounds) > 2 else Const(1))


def _zip(m: Machine, args: Arguments) -> Value:
    if not args.open and not any(v is MISSING for a in args.positional for v, _ in options_of(a)):
        return Zip(args.positional)
    return Transposed(variadic(m, args))


def variadic(m: Machine, args: Arguments) -> SequenceValue:
    """The positional arguments, each with the guard under which a `*` supplies it."""
    items = SequenceValue(m, "list", open=args.open)
    for argument in args.positional:
        there = where(m, argument, lambda value: int(value is not MISSING))
        items.entries.append((m.narrow(argument, strict=True), there))
    return items


def _collection(kind: str) -> Model:
    def build(m: Machine, args: Arguments) -> Value:
        if not args.positional:
            return SequenceValue(m, kind)
        source = args.positional[0]
        if isinstance(source, Unknown | Transposed):
            return source  # its items keep their identity
        return for_each_option(m, source, lambda items: m.collect(items).copy(m, kind))

    return build


def dictionary(m: Machine, args: Arguments) -> Dictionary:
    fill(m, result := Dictionary(m), args)
    return result


def _reversed(m: Machine, args: Arguments) -> Value:
    def one(source: Value) -> Value:
        if isinstance(source, Range):
            return source.reversed(m)
        return m.collect(source).item(m, Slice(NONE, NONE, Const(-1)))

    return for_each_option(m, args.first(m), one)


def _sorted(m: Machine, args: Arguments) -> Value:
    result = m.collect(args.first(m)).copy(m, "list")
    result.sort(m, args)
    return result


def _map(m: Machine, args: Arguments) -> Value:
    function, node, home = args.first(m), m.node, m.frame

    def produce(visit: Visitor) -> None:
        def apply(items: Value, exact: bool) -> None:
            consumer, m.frame, m.node = m.frame, home, node
            result = function.call(m, Arguments(items.unpack(m, len(args.positional) - 1)))
            m.frame = consumer
            visit(result, exact)

        Zip(args.positional[1:]).each(m, apply)

    return Lazy(produce)


def _filter(m: Machine, args: Arguments) -> Value:
    function, source, result = args.first(m), args.get(1) or m.unknown(), SequenceValue(m, "list")
    m.generators.add(result)

    def visit(item: Value, _: bool) -> None:
        answer = item if is_none(function) else function.call(m, Arguments([item]))
        result.add(m, item, answer.truth(m))

    def compute() -> SequenceValue:
        source.each(m, visit)
        return result

    return m.ahead_of_time(compute, source)


def fold(m: Machine, items: Value, total: Value, merge: Callable[[Value, Value], Value]) -> Value:
    sequence, slot, before = m.collect(items), {"": total}, m.path

    def add(item: Value) -> None:
        m.store(slot, "", merge(m.narrow(slot[""], strict=True), item), before)

    for item, guard in sequence.present(m):
        m.under(guard, add, item)
    unsure = sequence.open and all(type(value) is Const for value, _ in options_of(slot[""]))
    return m.unknown() if unsure else slot[""]


def _sum(m: Machine, args: Arguments) -> Value:
    items = args.first(m)
    if isinstance(items, Unknown) and items.tag is not None:
        items = SequenceValue(m, "list", [items.item(m, Const(0))])
    return fold(m, items, args.get(1, "start") or Const(0), lambda a, b: m.binary("add", a, b))


def _extreme(choose: Callable[..., Any]) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        values: list[Value] | None = args.positional
        if len(args.positional) == 1:
            source = args.positional[0]
            if isinstance(source, Lazy | Generator):
                source = m.collect(source)
            if isinstance(source, SequenceValue):
                source.sort_keys(m, args)  # the key function may have effects
            values = source.exact(m) if isinstance(source, SequenceValue) else None
        if values and not args.keywords:
            if all(isinstance(constant(value), int | float) for value in values):
                return Const(choose(map(constant, values)))
            if all(isinstance(value, Const | Scalar) for value in values):
                return _computed(Formula(choose.__name__, tuple(values)))
            if all(isinstance(value, Const | Scalar | Unknown) for value in values):
                result = m.unknown()  # it may be a tensor
                result.formula = Formula(choose.__name__, tuple(values))
                return result
            if len(values) <= limits.PICKED_ENTRIES and all(value.merges for value in values):
                return join(m, zip(values, selectors(m, len(values)), strict=True))
        return m.unknown()

    return model


def _computed(formula: Formula) -> Scalar:
    result = Scalar(max(getattr(value, "kind", FREE) for value in formula.operands))
    result.formula = formula
    return result


def _quantifier(wants_all: bool) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        logic, items = m.logic, m.collect(args.first(m))
        found = logic.variable(OPAQUE) if items.open else FALSE
        for item, guard in items.present(m):
            truth = item.truth(m)
            found = logic.either(
                found, logic.both(guard, logic.negate(truth) if wants_all else truth)
            )
        return flag(logic.negate(found) if wants_all else found)

    return model


def conversion(function: Callable[..., Any]) -> Model:
    """A function from plain values to a plain value."""

    def model(m: Machine, args: Arguments) -> Value:
        rest = args.positional[1:]

        def one(value: Value) -> Value:
            if all(type(part) is Const for part in (value, *rest)) and not args.keywords:
                # `round(5, -10 ** 9)` computes that power of ten.
                if any(
                    type(constant(p)) is int and abs(constant(p)) > limits.EXPONENT for p in rest
                ):
                    return too_large(m)
                try:
                    return bounded(m, function(*map(constant, (value, *rest))))
                except (ArithmeticError, TypeError, ValueError):
                    return Scalar(OPAQUE)
            if isinstance(value, Scalar) and value.whole and function in (int, float, round):
                return value
            if function is abs and not isinstance(value, Scalar | Const):
                return m.unary("abs", value)
            if not isinstance(value, Symbol):
                return (
                    value.attr(m, "item").call(m, Arguments()) if value.merges else Scalar(OPAQUE)
                )
            formula = Formula(function.__name__, (value, *rest))
            return value.remember((function, *map(key_of, rest)), lambda: _computed(formula))

        return for_each_option(m, args.first(m), one)

    return model


def _divide_with_remainder(m: Machine, args: Arguments) -> Value:
    operands = args.first(m), args.get(1) or m.unknown()
    return SequenceValue(m, "tuple", [m.binary(name, *operands) for name in ("floordiv", "mod")])


def _next(m: Machine, args: Arguments) -> Value:
    def one(source: Value) -> Value:
        if isinstance(source, Instance) and (method := source.method("__next__")):
            return method.call(m, Arguments())
        if isinstance(source, Generator):
            # We do not know how far it has got, but with one `yield` each item is like the first.
            if source.function.text.count("yield") != 1:
                return m.unknown()
            item = Iterator(source).next(m)
            return m.unknown() if isinstance(item, Const) else item
        return (source if isinstance(source, Iterator) else Iterator(source)).next(m)

    return for_each_option(m, args.first(m), one)


def _callable(m: Machine, args: Arguments) -> Value:
    def one(value: Value) -> Guard:
        if isinstance(value, Function | Partial | Wrapped | Builtin | Method | Class):
            return TRUE
        if isinstance(value, Const | Flag | Scalar | SequenceValue | Dictionary):
            return FALSE
        return value.has_attr(m, "__call__")

    return flag(where(m, args.first(m), one))


def _slice(m: Machine, args: Arguments) -> Value:
    bounds = [NONE, *args.positional] if len(args.positional) == 1 else args.positional
    return Slice(*[*bounds, NONE, NONE, NONE][:3])


def _vars(m: Machine, args: Arguments) -> Value:
    owner = args.first(m)
    return owner if isinstance(owner, Unknown) else owner.attr(m, "__dict__")


def _execute(m: Machine, args: Arguments) -> Value:
    """Scripts run a file of settings this way, which may replace any of their constants."""
    names = m.frame.scope.names
    for name, value in names.items() if len(args.positional) == 1 else ():
        if type(value) is Const and not name.startswith("_"):
            names[name] = setting(name)
    return NONE


def _identity(m: Machine, args: Arguments) -> Value:
    """Only of an object that stands for one and the same in a real run."""
    if not (value := args.first(m)).takes_name or isinstance(value, Symbol | Choice):
        return Scalar(OPAQUE)
    return Const(m.identities.setdefault(value, len(m.identities) + 1))


def exit_program(m: Machine, args: Arguments) -> Value:
    m.frame.raised, m.path = m.logic.either(m.frame.raised, m.path), FALSE
    return NONE


MODELS: dict[str, Model] = {
    "abs": conversion(abs),
    "all": _quantifier(wants_all=True),
    "any": _quantifier(wants_all=False),
    "bool": lambda m, args: flag(args.first(m).truth(m)),
    "callable": _callable,
    "classmethod": lambda m, args: StaticMethod(args.first(m), gets_class=True),
    "delattr": _delete_attr,
    "dict": dictionary,
    "divmod": _divide_with_remainder,
    "enumerate": lambda m, args: Enumerate(args.first(m), args.get(1, "start") or Const(0)),
    "exec": _execute,
    "exit": exit_program,
    "filter": _filter,
    "float": conversion(float),
    "frozenset": _collection("set"),
    "getattr": _get_attr,
    "globals": lambda m, args: Globals(m.frame.module),
    "hasattr": _has_attr,
    "id": _identity,
    "int": conversion(int),
    "isinstance": _is_instance,
    "issubclass": _is_subclass,
    "iter": lambda m, args: Iterator(args.first(m)),
    "len": lambda m, args: args.first(m).length(m),
    "list": _collection("list"),
    "map": _map,
    "max": _extreme(max),
    "min": _extreme(min),
    "next": _next,
    "pow": lambda m, args: m.binary("pow", args.first(m), args.get(1) or m.unknown()),
    "print": lambda m, args: NONE,
    "property": lambda m, args: Property(
        args.first(m, "fget"), args.get(1, "fset"), args.get(2, "fdel")
    ),
    "quit": exit_program,
    "range": _range,
    "repr": lambda m, args: Scalar(OPAQUE),
    "reversed": _reversed,
    "round": conversion(round),
    "set": _collection("set"),
    "setattr": _set_attr,
    "slice": _slice,
    "sorted": _sorted,
    "staticmethod": lambda m, args: StaticMethod(args.first(m)),
    "sum": _sum,
    "super": _super,
    "tuple": _collection("tuple"),
    "type": _type,
    "vars": _vars,
    "zip": _zip,
}
