"""Classes and their instances, the user's and those that a library models."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.interpreter.choice import Choice, either_or, for_each_option
from gradguard.interpreter.dictionaries import Dictionary, presence
from gradguard.interpreter.functions import Function, Partial
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import (
    MISSING,
    NONE,
    Arguments,
    Builtin,
    Const,
    Method,
    Value,
    Visitor,
    constant,
    patch,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.sequences import SequenceValue
    from gradguard.source.files import SourceFile

Model = Callable[["Machine", "Instance", Arguments], Value]
FILL_TUPLE = "<fill>"  # the method of a named tuple that its `__new__` runs


class Class(Value):
    __slots__ = (
        "attrs",
        "fields",
        "instance",
        "mro",
        "name",
        "node",
        "open",
        "qualified",
        "source",
        "unread_bases",
    )

    def __init__(self, name: str, bases: list[Class], attrs: dict[str, Value]) -> None:
        self.name = name
        self.qualified = ""  # of a modelled class
        self.node: ast.ClassDef | None = None
        self.source: SourceFile | None = None
        self.attrs = attrs
        self.mro: list[Class] = [self, *_linearise(bases)]
        self.open: bool = any(base.open for base in bases)  # it has a base that we cannot read
        self.unread_bases: list[str] = []  # the dotted names of its own such bases
        self.fields: list[str] = []  # its annotated attributes, for dataclasses
        self.instance: Instance | None = None  # the latest

    def lookup(self, name: str, after: Class | None = None) -> Value | None:
        mro = self.mro[self.mro.index(after) + 1 :] if after in self.mro else self.mro
        for cls in mro:
            if (value := cls.attrs.get(name)) is not None:
                return value
        return None

    def find(self, m: Machine, name: str) -> Value | None:
        """As `lookup`, with what the program has assigned to the classes of a library."""
        for cls in self.mro:
            if patched := m.patches.get(f"{cls.qualified}.{name}"):
                return patched_or(m, patched, self.lookup(name) or m.unknown(name))
            if name in cls.attrs:
                break
        return self.lookup(name)

    def inherits(self, qualified: str) -> bool:
        return any(cls.qualified == qualified for cls in self.mro)

    def attr(self, m: Machine, name: str) -> Value:
        if name in ("__name__", "__qualname__"):
            return Const(self.name)
        value = self.lookup(name)
        if value is None:
            value = self.attrs[name] = Unknown(name)
            return value
        return m.narrow(value, strict=True).bind(self, self)

    def has_attr(self, m: Machine, name: str) -> Guard:
        return TRUE if self.lookup(name) else m.logic.variable(OPAQUE)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        m.note_change()
        if self.qualified:  # models are shared between analyses
            patch(m, self.qualified, name, value)
        else:
            m.store(self.attrs, name, value, TRUE)

    def item(self, m: Machine, index: Value) -> Value:
        return self  # Generic[T]

    def call(self, m: Machine, args: Arguments) -> Value:
        if self.node and self.source and (reason := m.reason_not_to_enter(self.node, self.source)):
            m.give_up(reason, self.name)
            m.host.cut_off(m, self, args, reason)
            callee = Unknown(self.name)
            callee.stands_for_users_code = True
            return m.host.call_unknown(m, callee, args)
        if not self.open and isinstance(new := self.lookup("__new__"), Function):
            made = new.call(m, args.after(self))
            return for_each_option(m, made, lambda each: self._finish_new(m, each, args))
        return self._initialise(m, Instance(m, self), args)

    def _finish_new(self, m: Machine, made: Value, args: Arguments) -> Value:
        if m.is_unknown(made):
            return self._initialise(m, Instance(m, self), args)
        if not (isinstance(made, Instance) and self in made.cls.mro) or made.contents:
            return made  # another kind of object, or a tuple, which is complete
        return made.cls._initialise(m, made, args)

    def _initialise(self, m: Machine, instance: Instance, args: Arguments) -> Instance:
        m.objects_built += 1
        m.models_built += bool(self.mro[-1].qualified)
        if self.node:
            self.instance = instance
        if initialise := self.lookup("__init__"):
            initialise.bind(instance, self).call(m, args)
        elif self.open:
            instance.attrs.update(args.keywords)
        return instance

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified == "builtins.type"


class Instance(Value):
    __slots__ = (
        "attrs",
        "born",
        "born_under",
        "cls",
        "contents",
        "name",
        "named_at",
        "open",
        "owner",
        "state",
    )
    takes_name = True

    def __init__(self, m: Machine, cls: Class) -> None:
        self.cls = cls
        self.attrs: dict[str, Value] = {}
        self.born, self.born_under = m.steps, m.path
        self.open = cls.open  # it may have attributes that we did not see being set
        self.contents: Value | None = None  # the list or dictionary that it also is
        self.state: object = None  # private to the model of its base class
        self.name, self.named_at = "", 1_000
        self.owner: Value | None = None

    def method(self, name: str) -> Value | None:
        value = self.cls.lookup(name)
        return value.bind(self, self.cls) if value else None

    def overrides(self, name: str) -> bool:
        return isinstance(self.cls.lookup(name), Function)

    def put(self, m: Machine, name: str, value: Value) -> None:
        if self.attrs.get(name) is not value:
            m.repeated_calls.note(self.born, self, name, value)
        if value.takes_name:
            value.take_name(self, name, 0)
        if value.takes_name or name not in self.attrs or self.attrs[name].takes_name:
            m.structure_version += 1
        m.store(self.attrs, name, value, self.born_under, optional=True)

    def attr(self, m: Machine, name: str) -> Value:
        slot = self.attrs.get(name)
        if slot is not None and type(slot) is not Choice and slot is not MISSING:
            return slot
        inherited = self.cls.find(m, name) if m.patches else self.cls.lookup(name)
        if slot is not None and (value := m.narrow(slot)) is not MISSING:
            if inherited is None:
                return value
            return either_or(m, presence(m, slot), value, self._bound(m, inherited))
        return self._bound(m, inherited) if inherited else self._absent(m, name)

    def has_attr(self, m: Machine, name: str) -> Guard:
        if self.cls.lookup(name):
            return TRUE
        slot = self.attrs.get(name)
        if isinstance(slot, Unknown) and slot.owner is self and slot.name == name and self.open:
            return slot.question(m, "exists", OPAQUE)
        if slot is not None:
            return presence(m, slot)
        return m.logic.variable(OPAQUE) if self.open or self.overrides("__getattr__") else FALSE

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        inherited = self.cls.lookup(name)
        if isinstance(inherited, Property) and inherited.setter:
            inherited.setter.call(m, Arguments([self, value]))
        elif isinstance(inherited, Instance) and (setter := inherited.method("__set__")):
            setter.call(m, Arguments([self, value]))
        elif name == "__class__" and isinstance(value, Class):
            self.cls = value
        elif intercept := self.method("__setattr__"):
            intercept.call(m, Arguments([Const(name), value]))
        else:
            self.put(m, name, value)

    def delete_attr(self, m: Machine, name: str) -> None:
        inherited = self.cls.lookup(name)
        if isinstance(inherited, Property) and inherited.deleter:
            inherited.deleter.call(m, Arguments([self]))
        elif isinstance(inherited, Instance) and (deleter := inherited.method("__delete__")):
            deleter.call(m, Arguments([self]))
        else:
            self.put(m, name, MISSING)
            if intercept := self.method("__delattr__"):
                intercept.call(m, Arguments([Const(name)]))

    def call(self, m: Machine, args: Arguments) -> Value:
        return (self.method("__call__") or self._absent(m, "__call__")).call(m, args)

    def item(self, m: Machine, index: Value) -> Value:
        if method := self.method("__getitem__"):
            return method.call(m, Arguments([index]))
        if self.contents:
            return self.contents.item(m, index)
        name = index.value if isinstance(index, Const) else None
        return self.attr(m, name) if isinstance(name, str) else m.unknown()

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if method := self.method("__setitem__"):
            method.call(m, Arguments([index, value]))
        elif self.contents:
            self.contents.set_item(m, index, value)

    def delete_item(self, m: Machine, index: Value) -> None:
        if method := self.method("__delitem__"):
            method.call(m, Arguments([index]))
        elif self.contents:
            self.contents.delete_item(m, index)

    def each(self, m: Machine, visit: Visitor) -> None:
        iterator: Value | None = self.contents
        if method := self.method("__iter__"):
            iterator = method.call(m, Arguments())
        if isinstance(iterator, Instance) and (following := iterator.method("__next__")):
            m.repeat(lambda number: visit(following.call(m, Arguments()), number == 0))
        elif iterator is not None and iterator is not self:
            iterator.each(m, visit)
        else:
            super().each(m, visit)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return m.collect(self).unpack(m, count)

    def length(self, m: Machine) -> Value:
        if method := self.method("__len__"):
            return method.call(m, Arguments())
        return self.contents.length(m) if self.contents else super().length(m)

    def contains(self, m: Machine, value: Value) -> Guard:
        if method := self.method("__contains__"):
            return method.call(m, Arguments([value])).truth(m)
        return self.contents.contains(m, value) if self.contents else super().contains(m, value)

    def truth(self, m: Machine) -> Guard:
        if method := self.method("__bool__") or self.method("__len__"):
            return method.call(m, Arguments()).truth(m)
        return self.contents.truth(m) if self.contents else TRUE

    def operate(self, m: Machine, name: str, other: Value | None, flipped: bool) -> Value | None:
        method = self.method(f"__{'r' if flipped else ''}{name}__")
        return method.call(m, Arguments([other] if other else [])) if method else None

    def operate_in_place(self, m: Machine, name: str, other: Value) -> Value | None:
        return self.operate(m, f"i{name}", other, False)

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        enter, leave = self.method("__enter__"), self.method("__exit__")
        if not (enter and leave):
            bases = (m.external(name) for cls in self.cls.mro for name in cls.unread_bases if name)
            if base := next((each for each in bases if isinstance(each, Builtin)), None):
                return base.call(m, Arguments(open=True)).within(m, body)
            return m.host.within_unknown(m, Unknown(self.cls.name), body)
        entry, node = m.path, m.node
        body(enter.call(m, Arguments()))
        after, m.path, m.node = m.path, entry, node
        leave.call(m, Arguments([NONE, NONE, NONE]))
        m.path = after

    def is_instance(self, m: Machine, qualified: str) -> bool | None:
        if self.cls.inherits(qualified) or (
            self.contents and self.contents.is_instance(m, qualified)
        ):
            return True
        return None if self.cls.open or qualified.startswith(("collections.", "typing.")) else False

    def take_name(self, owner: Value | None, name: str, depth: int) -> None:
        # The outermost name is the one that the reader knows it by.
        depth = depth if owner is None else -1
        if depth < self.named_at and owner is not self:
            self.name, self.named_at, self.owner = name, depth, owner

    def _bound(self, m: Machine, inherited: Value) -> Value:
        inherited = m.narrow(inherited, strict=True)
        if isinstance(inherited, Property):
            return inherited.getter.call(m, Arguments([self]))
        if isinstance(inherited, Instance) and (getter := inherited.method("__get__")):
            return getter.call(m, Arguments([self, self.cls]))
        return inherited.bind(self, self.cls)

    def _absent(self, m: Machine, name: str) -> Value:
        if name == "__class__":
            return self.cls
        if name == "__dict__":
            return _Attributes(m, self)
        if not name.startswith("__") and (fallback := self.method("__getattr__")):
            return fallback.call(m, Arguments([Const(name)]))
        if self.contents and self.contents.has_attr(m, name) == TRUE:
            return self.contents.attr(m, name)
        if isinstance(self.contents, Dictionary) and name in self.contents.slots:
            return self.contents.item(m, Const(name))
        value = Unknown(name, OPAQUE, self)
        if m.host.guesses.is_settings_attribute(name):
            value.take_for_settings()
        if name not in self.attrs:
            self.attrs[name] = value
        return value


class _Attributes(Dictionary):
    """An instance's `__dict__`."""

    __slots__ = ("instance",)

    def __init__(self, m: Machine, instance: Instance) -> None:
        super().__init__(m)
        self.instance, self.open = instance, instance.open
        self.slots, self.born_under = instance.attrs, instance.born_under  # type: ignore[assignment]

    def set_item(self, m: Machine, index: Value, value: Value) -> None:
        if type(index) is Const and isinstance(index.value, str):
            self.instance.put(m, index.value, value)
        else:
            self.instance.open = True

    def view(self, m: Machine, part: Callable[[Value, Value], Value]) -> SequenceValue:
        shown = self.copy(m)
        shown.slots = {k: v for k, v in self.slots.items() if not m.host.is_kept_apart(v)}
        return shown.view(m, part)

    def update(self, m: Machine, other: Value) -> None:
        super().update(m, other)
        self.instance.open = self.instance.open or self.open


class Super(Value):
    __slots__ = ("after", "receiver")

    def __init__(self, after: Class, receiver: Value) -> None:
        self.after, self.receiver = after, receiver

    def attr(self, m: Machine, name: str) -> Value:
        receiver = self.receiver
        cls = receiver.cls if isinstance(receiver, Instance) else receiver
        if isinstance(cls, Class) and (value := cls.lookup(name, self.after)):
            if isinstance(value, Property):
                return value.getter.call(m, Arguments([receiver]))
            return value.bind(receiver, cls)
        if name in ("__init__", "__init_subclass__"):
            return Builtin(lambda m, args: NONE)
        if name == "__new__":
            return Builtin(allocate)
        if name == "__setattr__":
            return Builtin(lambda m, args: plain_set_attr(m, args.after(receiver)))
        if name == "__delitem__" and isinstance(receiver, Instance) and receiver.contents:
            return Method(_delete_item, receiver.contents)
        if isinstance(receiver, Instance) and receiver.contents:
            return receiver.contents.attr(m, name)
        return Unknown(name, OPAQUE, receiver)


class Property(Value):
    __slots__ = ("deleter", "getter", "setter")

    def __init__(
        self, getter: Value, setter: Value | None = None, deleter: Value | None = None
    ) -> None:
        self.getter, self.setter, self.deleter = getter, setter, deleter

    def attr(self, m: Machine, name: str) -> Value:
        if name == "setter":
            return Builtin(lambda m, args: Property(self.getter, args.first(m), self.deleter))
        if name == "deleter":
            return Builtin(lambda m, args: Property(self.getter, self.setter, args.first(m)))
        return self.getter if name == "fget" else Builtin(lambda m, args: self)


class StaticMethod(Value):
    __slots__ = ("function", "gets_class")

    def __init__(self, function: Value, gets_class: bool = False) -> None:
        self.function, self.gets_class = function, gets_class

    def bind(self, receiver: Value, owner: Value) -> Value:
        return Partial(self.function, Arguments([owner])) if self.gets_class else self.function

    def call(self, m: Machine, args: Arguments) -> Value:
        return self.function.call(m, args)


class ModelledMethod(Value):
    __slots__ = ("model",)

    def __init__(self, model: Model) -> None:
        self.model = model

    def bind(self, receiver: Value, owner: Value) -> Value:
        return Method(self.model, receiver) if isinstance(receiver, Instance) else self

    def call(self, m: Machine, args: Arguments) -> Value:
        receiver = args.get(0)  # called on the class: nn.Module.__init__(self)
        return (
            self.model(m, receiver, args.rest()) if isinstance(receiver, Instance) else m.unknown()
        )


class ModelledClass(Class):
    """Shared between analyses, so nothing is ever stored in it."""

    __slots__ = ()

    def __init__(self, qualified: str, methods: Mapping[str, Model | Value], *bases: Class) -> None:
        attrs = {k: v if isinstance(v, Value) else ModelledMethod(v) for k, v in methods.items()}
        super().__init__(qualified.rpartition(".")[2], list(bases), attrs)
        self.qualified = qualified

    def attr(self, m: Machine, name: str) -> Value:
        known = self.lookup(name) or name in ("__name__", "__qualname__")
        return super().attr(m, name) if known else m.external(f"{self.qualified}.{name}")


def patched_or(m: Machine, patched: Value, plain: Value) -> Value:
    """The program's own method on the paths where it has been assigned, else the library's."""
    return either_or(m, presence(m, patched), m.narrow(patched), plain)


def allocate(m: Machine, args: Arguments) -> Value:
    """`object.__new__`, and that of a named tuple, which fills it."""
    if not isinstance(cls := args.get(0), Class):
        return m.unknown()
    instance = Instance(m, cls)
    if fill := instance.method(FILL_TUPLE):
        fill.call(m, args.rest())
    return instance


def _delete_item(m: Machine, container: Value, args: Arguments) -> Value:
    container.delete_item(m, args.first(m))
    return NONE


def plain_set_attr(m: Machine, args: Arguments) -> Value:
    """`object.__setattr__`."""
    instance, name = args.get(0), constant(args.get(1))
    if isinstance(instance, Instance):
        if isinstance(name, str):
            instance.put(m, name, args.get(2) or m.unknown())
        else:
            instance.open = True
    return NONE


def returns_self(m: Machine, instance: Instance, args: Arguments) -> Value:
    return instance


def returns_none(m: Machine, instance: Instance, args: Arguments) -> Value:
    return NONE


def _linearise(bases: list[Class]) -> list[Class]:
    """Each ancestor at its last place in a depth-first walk: Python's order in all usual cases."""
    walk = [ancestor for base in bases for ancestor in base.mro]
    return list(dict.fromkeys(reversed(walk)))[::-1]
