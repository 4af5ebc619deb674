"""Dataclasses, named tuples, namespaces, and subclasses of list and dict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.interpreter.classes import FILL_TUPLE, Class, Instance, ModelledClass, ModelledMethod
from gradguard.interpreter.dictionaries import Dictionary, fill
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Arguments, Builtin, Const, Value, constant

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


class Field(Value):
    """`dataclasses.field(...)`."""

    __slots__ = ("default", "factory", "is_positional")

    def __init__(self, args: Arguments) -> None:
        self.default = args.get(None, "default")
        self.factory = args.get(None, "default_factory")
        is_argument = constant(args.get(None, "init"), True)
        self.is_positional = is_argument and not constant(args.get(None, "kw_only"))

    def bind(self, receiver: Value, owner: Value) -> Value:
        return self.default or Unknown()


def make_record(cls: Class, is_tuple: bool) -> Class:
    fields = _field_names(cls)
    positional = [name for name in fields if getattr(cls.lookup(name), "is_positional", True)]

    def initialise(m: Machine, instance: Instance, args: Arguments) -> Value:
        for name in fields:
            default = None if args.open else instance.cls.lookup(name)
            value = args.get(positional.index(name) if name in positional else None, name)
            if value is None and isinstance(default, Field):
                default = (
                    default.factory.call(m, Arguments()) if default.factory else default.default
                )
            instance.put(m, name, value or default or Unknown(name))
        if is_tuple:
            instance.contents = SequenceValue(
                m, "tuple", [instance.attr(m, name) for name in fields]
            )
        elif finish := instance.method("__post_init__"):
            finish.call(m, Arguments())
        return NONE

    def as_dictionary(m: Machine, instance: Instance, args: Arguments) -> Dictionary:
        return Dictionary(m, {name: instance.attr(m, name) for name in fields})

    def replace(m: Machine, instance: Instance, args: Arguments) -> Value:
        keywords = {name: instance.attr(m, name) for name in fields} | args.keywords
        return instance.cls.call(m, Arguments((), keywords))

    cls.attrs.setdefault("__init__", ModelledMethod(initialise))
    if is_tuple:
        cls.attrs[FILL_TUPLE] = ModelledMethod(initialise)
    cls.attrs.setdefault("_asdict", ModelledMethod(as_dictionary))
    cls.attrs.setdefault("_replace", ModelledMethod(replace))
    return cls


def dataclass(m: Machine, args: Arguments) -> Value:
    if not args.positional:
        return Builtin(dataclass)
    cls = args.positional[0]
    return make_record(cls, is_tuple=False) if type(cls) is Class else cls


def fields_of(m: Machine, args: Arguments) -> Value:
    """`dataclasses.fields`, of which only the names are known."""
    given = args.first(m)
    cls = given.cls if isinstance(given, Instance) else given
    if not isinstance(cls, Class) or cls.open:
        return m.unknown()
    described = (Arguments((), {"name": Const(name)}, open=True) for name in _field_names(cls))
    return SequenceValue(m, "tuple", [NAMESPACE.call(m, each) for each in described])


def _field_names(cls: Class) -> list[str]:
    return list(dict.fromkeys(name for base in reversed(cls.mro) for name in base.fields))


def named_tuple(m: Machine, args: Arguments) -> Value:
    names = args.get(1, "field_names") or m.unknown()
    if isinstance(text := constant(names), str):
        fields = text.replace(",", " ").split()
    else:
        items = m.collect(names).exact(m) or [m.unknown()]
        fields = [
            constant(i.item(m, Const(0)) if isinstance(i, SequenceValue) else i) for i in items
        ]
    if not all(isinstance(field, str) for field in fields):
        return m.unknown()
    cls = Class(str(constant(args.get(0, "typename"), "")), [], {})
    cls.fields = fields
    cls.attrs["_fields"] = SequenceValue(m, "tuple", map(Const, fields))
    return make_record(cls, is_tuple=True)


def container_base(qualified: str) -> Class | None:
    name = qualified.rpartition(".")[2]
    if not qualified.startswith(("builtins.", "collections.")):
        return None
    return _DICTIONARY if name in ("dict", "OrderedDict") else _LIST if name == "list" else None


def _initialise_namespace(m: Machine, instance: Instance, args: Arguments) -> Value:
    for name, value in args.keywords.items():
        instance.put(m, name, value)
    instance.open = args.open
    return NONE


def _initialise_dictionary(m: Machine, instance: Instance, args: Arguments) -> Value:
    instance.contents = contents = Dictionary(m)
    return fill(m, contents, args)


def _initialise_list(m: Machine, instance: Instance, args: Arguments) -> Value:
    instance.contents = m.collect(args.get(0) or SequenceValue(m, "list")).copy(m, "list")
    return NONE


NAMESPACE = ModelledClass("types.SimpleNamespace", {"__init__": _initialise_namespace})
_DICTIONARY = ModelledClass("builtins.dict", {"__init__": _initialise_dictionary})
_LIST = ModelledClass("builtins.list", {"__init__": _initialise_list})
