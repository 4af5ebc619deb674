"""The parts of the standard library, and of tqdm, that carry values or steer a training loop."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FREE, OPAQUE, TRUE, Guard
from gradguard.interpreter import builtins, exceptions, records
from gradguard.interpreter.builtins import Model, conversion
from gradguard.interpreter.choice import for_each_option, join, selectors
from gradguard.interpreter.classes import (
    Class,
    Instance,
    ModelledClass,
    Property,
    allocate,
    plain_set_attr,
)
from gradguard.interpreter.copying import deep_copy, shallow_copy
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Function, GeneratorContext, Partial, Wrapped
from gradguard.interpreter.loops import Range
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Unknown, setting
from gradguard.interpreter.values import (
    NO,
    NONE,
    Arguments,
    Builtin,
    Const,
    Value,
    Visitor,
    constant,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_OPERATORS = ("add", "sub", "mul", "truediv", "matmul")


def standard_model(qualified: str) -> Value | None:
    module, _, name = qualified.rpartition(".")
    model = _MODELS.get(qualified) or (builtins.MODELS.get(name) if module == "builtins" else None)
    if module == "math":
        known = getattr(math, name, None)
        if isinstance(known, float):
            return Const(known)
        model = conversion(known) if name in ("sqrt", "ceil", "floor", "log2", "log") else _scalar  # type: ignore[arg-type]
    elif module == "operator" and name.removeprefix("i") in _OPERATORS:
        model = _operator(name)
    elif module == "random" and model is None:
        model = _draw
    elif qualified.startswith("tqdm") and name in ("tqdm", "tqdm_notebook", "trange"):
        model = _count_with_progress if name == "trange" else _progress
    return Builtin(model, qualified) if model else _VALUES.get(qualified)


class _Decorator(Value):
    """A function behind `@contextmanager`."""

    def __init__(self, function: Value) -> None:
        self.function = function

    def bind(self, receiver: Value, owner: Value) -> Value:
        return _Decorator(self.function.bind(receiver, owner))

    def call(self, m: Machine, args: Arguments) -> Value:
        return GeneratorContext(self.function.call(m, args))


class _Progress(Value):
    def __init__(self, iterable: Value) -> None:
        self.iterable = iterable

    def attr(self, m: Machine, name: str) -> Value:
        return Builtin(lambda m, args: NONE)

    def each(self, m: Machine, visit: Visitor) -> None:
        self.iterable.each(m, visit)

    def length(self, m: Machine) -> Value:
        return self.iterable.length(m)


class _Path(Value):
    """A `pathlib.Path` whose text is known, as in `sys.path.append(str(Path(__file__).parent))`."""

    def __init__(self, text: str) -> None:
        self.text = text

    def attr(self, m: Machine, name: str) -> Value:
        if name == "parent":
            return _Path(os.path.dirname(self.text))
        if name == "parents":
            return SequenceValue(m, "tuple", [_Path(self._up(levels)) for levels in range(1, 7)])
        if name in ("resolve", "absolute", "as_posix", "__str__"):
            return Builtin(lambda m, args: Const(self.text) if name == "__str__" else self)
        return m.unknown(name)

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        part = constant(other)
        return _Path(os.path.join(self.text, part)) if isinstance(part, str) else m.unknown()

    def _up(self, levels: int) -> str:
        return os.path.normpath(os.path.join(self.text, *[os.pardir] * levels))


class _NullContext(Value):
    def __init__(self, value: Value) -> None:
        self.value = value

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        body(self.value)

    def only_when(self, m: Machine, guard: Guard) -> Value | None:
        return self if self.value is NONE else None


class _Cached(Partial):
    """A function under `lru_cache`. Each call runs it anew."""

    def __init__(self, function: Value) -> None:
        super().__init__(function, Arguments())

    def bind(self, receiver: Value, owner: Value) -> Value:
        return _Cached(self.function.bind(receiver, owner))

    def call(self, m: Machine, args: Arguments) -> Value:
        m.give_up(Reason.CACHED_CALL)
        m.host.cached(m, result := self.function.call(m, args))
        return result


class _PartialMethod(Partial):
    def bind(self, receiver: Value, owner: Value) -> Value:
        return Partial(self.function, self.bound.after(receiver))


class _ExitStack(Value):
    def __init__(self) -> None:
        self.at_exit: list[Value] = []  # to be called with no arguments

    def attr(self, m: Machine, name: str) -> Value:
        def enter(m: Machine, args: Arguments) -> Value:
            manager = args.first(m)
            self.at_exit.append(Partial(manager.attr(m, "__exit__"), Arguments([NONE] * 3)))
            return manager.attr(m, "__enter__").call(m, Arguments())

        def callback(m: Machine, args: Arguments) -> Value:
            self.at_exit.append(_partial(m, args))
            return args.first(m)

        model = {"enter_context": enter, "callback": callback}.get(name)
        return Builtin(model) if model else m.unknown(name)

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        entry, node = m.path, m.node
        body(self)
        after, m.path = m.path, entry
        while self.at_exit:
            m.node = node
            self.at_exit.pop().call(m, Arguments())
        m.path = after


def _scalar(m: Machine, args: Arguments) -> Value:
    return Scalar(OPAQUE)


def _draw(m: Machine, args: Arguments) -> Value:
    return Scalar(FREE)


def _operator(name: str) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        apply = m.binary if name in _OPERATORS else m.in_place
        return apply(name.removeprefix("i"), args.first(m), args.get(1) or m.unknown())

    return model


def _identity(m: Machine, args: Arguments) -> Value:
    return args.first(m)


def _progress(m: Machine, args: Arguments) -> Value:
    return _Progress(args.first(m, "iterable"))


def _count_with_progress(m: Machine, args: Arguments) -> Value:
    return _Progress(builtins.MODELS["range"](m, Arguments(args.positional)))


def _cache(m: Machine, args: Arguments) -> Value:
    wraps = args.positional and not isinstance(args.positional[0], Const)
    return _Cached(args.positional[0]) if wraps else Builtin(_cache)


def _single_dispatch(m: Machine, args: Arguments) -> Value:
    """Which overload runs is not worked out, so a call is one of unknown code."""
    dispatcher = Unknown(getattr(args.first(m), "name", ""))
    dispatcher.attrs["register"] = Builtin(lambda m, _: Builtin(_identity))
    return Partial(dispatcher, Arguments())


def _partial(m: Machine, args: Arguments) -> Value:
    return Partial(args.first(m), args.rest())


def _reduce(m: Machine, args: Arguments) -> Value:
    function, items, start = (
        args.first(m),
        m.collect(args.get(1) or m.unknown()).copy(m),
        args.get(2),
    )
    start = start or items.remove(m, 0)
    return builtins.fold(m, items, start, lambda a, b: function.call(m, Arguments([a, b])))


def _chain(m: Machine, parts: SequenceValue) -> Value:
    def compute() -> SequenceValue:
        result = SequenceValue(m, "list", open=parts.open)
        for part, guard in parts.present(m):
            m.under(guard, result.extend, m, part)
        return result

    return m.ahead_of_time(compute, *parts.frozen_parts())


def _repeat(m: Machine, args: Arguments) -> Value:
    return m.binary("mul", SequenceValue(m, "list", [args.first(m)]), args.get(1) or m.unknown())


def _deque(m: Machine, args: Arguments) -> Value:
    result = m.collect(args.get(0, "iterable") or SequenceValue(m, "list")).copy(m, "deque")
    limit = constant(args.get(1, "maxlen"))
    result.limit = limit if isinstance(limit, int) else None
    return result


def _default_dictionary(m: Machine, args: Arguments) -> Value:
    result = builtins.dictionary(m, args.rest())
    result.factory = args.get(0)
    return result


def _sample(m: Machine, args: Arguments) -> Value:
    """Any entry may be drawn, and sooner or later each is."""

    def one(population: Value) -> Value:
        result = m.collect(population).copy(m, "list")
        result.open, result.size = True, None
        if all(isinstance(value, Const | Scalar) for value in result.frozen_parts()):
            draws = [Scalar(FREE, low=0) for _ in range(2)]
            for draw in draws:
                draw.source = result  # one that is drawn may rule out the others
            result.entries = [(draw, TRUE) for draw in draws]
        return result

    return for_each_option(m, args.first(m, "population"), one)


def _choice(m: Machine, args: Arguments) -> Value:
    entries = m.collect(args.first(m)).present(m)
    if len(entries) > limits.PICKED_ENTRIES:
        m.give_up(Reason.MANY_ALTERNATIVES)
        return m.unknown()
    return join(
        m, zip((value for value, _ in entries), selectors(m, len(entries), FREE), strict=False)
    )


def _import_module(m: Machine, args: Arguments) -> Value:
    def one(name: Value) -> Value:
        if not isinstance(text := constant(name), str) or not text.strip("."):
            return m.unknown()
        level = len(text) - len(text.lstrip("."))
        return m.importer.module(m, text[level:], m.frame.module.source.path, level)

    return for_each_option(m, args.first(m), one)


def _text(value: Value | None) -> str | None:
    text = value.text if isinstance(value, _Path) else constant(value)
    return text if isinstance(text, str) else None


def _on_paths(function: Callable[..., str], result: Callable[[str], Value] = Const) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        parts = [_text(part) for part in args.positional]
        try:
            return Scalar(OPAQUE) if None in parts else result(function(*parts))
        except TypeError:
            return Scalar(OPAQUE)

    return model


def _add_search_path(m: Machine, args: Arguments) -> Value:
    if (text := _text(args.positional[-1] if args.positional else None)) is not None:
        start = os.path.dirname(m.main.source.path)
        m.importer.search.append(os.path.normpath(os.path.join(start, text)))
    return NONE


def _to_text(m: Machine, args: Arguments) -> Value:
    value = args.get(0)
    return Const(value.text) if isinstance(value, _Path) else conversion(str)(m, args)


def _is_one_of(kind: type) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        value = args.first(m)
        return m.unknown() if m.is_unknown(value) else Const(isinstance(value, kind))

    return lambda m, args: for_each_option(m, args.first(m), lambda v: model(m, Arguments([v])))


def _method_caller(m: Machine, args: Arguments) -> Value:
    name, given = str(constant(args.get(0))), args.rest()
    return Builtin(lambda m, call: call.first(m).attr(m, name).call(m, given))


def _getter(get: Callable[[Machine, Value, Value], Value]) -> Model:
    """`attrgetter` and `itemgetter`, which give a tuple for several keys."""

    def apply(m: Machine, keys: list[Value], owner: Value) -> Value:
        found = [get(m, owner, key) for key in keys]
        return found[0] if len(found) == 1 else SequenceValue(m, "tuple", found)

    return lambda m, args: Builtin(lambda m, call: apply(m, args.positional, call.first(m)))


def _take_from_heap(m: Machine, args: Arguments) -> Value:
    return args.first(m).attr(m, "pop").call(m, Arguments([Scalar(OPAQUE)]))


def _environment(m: Machine, args: Arguments) -> Value:
    variables = m.external("os.environ")
    assert isinstance(variables, Unknown)
    return variables.remember(constant(args.get(0)), setting)


def _parser(m: Machine, args: Arguments) -> Value:
    from gradguard.interpreter.argument_parser import Parser

    return Parser()


def _record_method(name: str) -> Model:
    def model(m: Machine, args: Arguments) -> Value:
        record = args.first(m)
        method = record.method(name) if isinstance(record, Instance) else None
        return method.call(m, args.rest()) if method else m.unknown()

    return model


def start_thread(m: Machine, args: Arguments) -> Value:
    """A thread or a process: its target runs when it is made, with the arguments it is given."""
    if target := args.get(None, "target"):
        passed = m.collect(args.get(None, "args") or SequenceValue(m, "tuple"))
        target.call(
            m, Arguments(passed.frozen_parts(), open=passed.open or "kwargs" in args.keywords)
        )
    return m.unknown()


def _attribute_dictionary(m: Machine, args: Arguments) -> Value:
    settings = args.get(0)
    if isinstance(settings, Dictionary) and not settings.open and not args.keywords:
        named = {key: value for key, value in settings.slots.items() if isinstance(key, str)}
        return records.NAMESPACE.call(m, Arguments((), named))
    return setting()


_MODELS: dict[str, Model] = {
    "abc.abstractmethod": _identity,
    "argparse.ArgumentParser": _parser,
    "builtins.object.__new__": allocate,
    "builtins.object.__setattr__": plain_set_attr,
    "builtins.str": _to_text,
    "collections.OrderedDict": builtins.dictionary,
    "collections.defaultdict": _default_dictionary,
    "collections.deque": _deque,
    "collections.namedtuple": records.named_tuple,
    "contextlib.ExitStack": lambda m, args: _ExitStack(),
    "contextlib.contextmanager": lambda m, args: _Decorator(args.first(m)),
    "contextlib.nullcontext": lambda m, args: _NullContext(args.get(0) or NONE),
    "contextlib.suppress": lambda m, args: exceptions.Suppress(args),
    "copy.copy": lambda m, args: shallow_copy(m, args.first(m)),
    "copy.deepcopy": lambda m, args: deep_copy(m, args.first(m)),
    "dataclasses.asdict": _record_method("_asdict"),
    "dataclasses.dataclass": records.dataclass,
    "dataclasses.field": lambda m, args: records.Field(args),
    "dataclasses.fields": records.fields_of,
    "dataclasses.replace": _record_method("_replace"),
    "easydict.EasyDict": _attribute_dictionary,
    "functools.cache": _cache,
    "functools.cached_property": lambda m, args: Property(_Cached(args.first(m))),
    "functools.lru_cache": _cache,
    "functools.partial": _partial,
    "functools.partialmethod": lambda m, args: _PartialMethod(args.first(m), args.rest()),
    "functools.reduce": _reduce,
    "functools.singledispatch": _single_dispatch,
    "functools.wraps": lambda m, args: Builtin(_identity),
    "heapq.heappop": _take_from_heap,
    "importlib.import_module": _import_module,
    "inspect.isclass": _is_one_of(Class),
    "inspect.isfunction": _is_one_of(Function),
    "itertools.chain": lambda m, args: _chain(m, builtins.variadic(m, args)),
    "itertools.chain.from_iterable": lambda m, args: _chain(m, m.collect(args.first(m))),
    "itertools.count": lambda m, a: Range(
        a.get(0, "start") or Const(0), None, a.get(1) or Const(1)
    ),
    "itertools.repeat": _repeat,
    "json.load": lambda m, args: setting(),
    "multiprocessing.Process": start_thread,
    "operator.attrgetter": _getter(builtins.attribute_at_path),
    "operator.itemgetter": _getter(lambda m, owner, key: owner.item(m, key)),
    "operator.methodcaller": _method_caller,
    "os.environ.get": _environment,
    "os.getenv": _environment,
    "os.path.abspath": _on_paths(os.path.normpath),
    "os.path.dirname": _on_paths(os.path.dirname),
    "os.path.join": _on_paths(os.path.join),
    "os.path.normpath": _on_paths(os.path.normpath),
    "os.path.realpath": _on_paths(os.path.normpath),
    "pathlib.Path": _on_paths(os.path.join, _Path),
    "random.Random": lambda m, args: m.external("random"),
    "random.choice": _choice,
    "random.choices": _sample,
    "random.sample": _sample,
    "sys.exit": builtins.exit_program,
    "sys.path.append": _add_search_path,
    "sys.path.insert": _add_search_path,
    "threading.Thread": start_thread,
    "typing.NamedTuple": records.named_tuple,
    "typing.cast": lambda m, args: args.get(1) or m.unknown(),
    "tyro.cli": lambda m, args: setting(),
    "yaml.load": lambda m, args: setting(),
    "yaml.safe_load": lambda m, args: setting(),
}
_VALUES: dict[str, Value] = {
    "argparse.Namespace": records.NAMESPACE,
    "contextlib.ContextDecorator": ModelledClass(
        "contextlib.ContextDecorator",
        {"__call__": lambda m, manager, args: Wrapped(args.first(m), manager)},
    ),
    "os.pardir": Const(os.pardir),
    "os.path.pardir": Const(os.pardir),
    "types.SimpleNamespace": records.NAMESPACE,
    "typing.TYPE_CHECKING": NO,
}
