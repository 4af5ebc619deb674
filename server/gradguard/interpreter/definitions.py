"""`def` and `class` statements, with their decorators."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from gradguard.gaps import Reason
from gradguard.interpreter import names, records
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Class, Instance, Property, StaticMethod
from gradguard.interpreter.frames import Scope
from gradguard.interpreter.functions import Function, Partial, Wrapped, underlying
from gradguard.interpreter.outline import Definition, FunctionDefinition
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Arguments, Builtin, Const, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

# Bases that add nothing to an instance.
_INERT_BASES = ("builtins.object", "abc.", "typing.", "typing_extensions.")
_METACLASS = "<metaclass>"


def define_function(m: Machine, node: FunctionDefinition, closure: Scope | None = None) -> Function:
    function = Function(m, node, closure or m.frame.scope)
    function.model = m.host.model_of_function(function)
    names.bind(m, node.name, _decorate(m, node, function) if node.decorator_list else function)
    return function


def define_class(m: Machine, node: ast.ClassDef) -> None:
    bases = [options_of(m.evaluate(base))[0][0] for base in node.bases]
    frame, outer = m.frame, m.frame.scope
    frame.scope = body = Scope(outer, m.path)
    methods = []
    try:
        for statement in node.body:
            if isinstance(statement, FunctionDefinition):
                methods.append(define_function(m, statement, outer))
            else:
                m.run([statement])
    finally:
        frame.scope = outer
    cls = Class(node.name, [base for base in bases if isinstance(base, Class)], body.names)
    cls.node, cls.source = node, frame.module.source
    cls.fields = [
        statement.target.id
        for statement in node.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
        if not _is_class_variable(statement.annotation)
    ]
    for method in methods:
        method.owner = cls
    for name, value in list(cls.attrs.items()):
        if isinstance(value, Instance) and (hook := value.method("__set_name__")):
            m.node = node
            hook.call(m, Arguments([cls, Const(name)]))
    _apply_metaclass(m, cls, node, methods)
    for base, expression in zip(bases, node.bases, strict=True):
        _inherit(m, cls, base, expression)
    if cls.open and isinstance(implied := m.host.implied_base(m, cls), Class):
        cls.mro += [ancestor for ancestor in implied.mro if ancestor not in cls.mro]
    if cls.open or cls.lookup("__getattribute__"):
        m.intercepting.append(cls)
    if hook := cls.lookup("__init_subclass__", after=cls):
        keywords = {
            k.arg: m.evaluate(k.value) for k in node.keywords if k.arg and k.arg != "metaclass"
        }
        m.node = node
        (underlying(hook.bind(cls, cls)) or hook).call(m, Arguments([cls], keywords))
    names.bind(m, node.name, _decorate(m, node, cls))


def _is_class_variable(annotation: ast.expr) -> bool:
    kind = annotation.value if isinstance(annotation, ast.Subscript) else annotation
    return getattr(kind, "attr", getattr(kind, "id", "")) in ("ClassVar", "KW_ONLY")


def _apply_metaclass(m: Machine, cls: Class, node: ast.ClassDef, methods: list[Function]) -> None:
    """One of the program's that builds its classes is not run. It may wrap any method."""
    for meta in (m.evaluate(each.value) for each in node.keywords if each.arg == "metaclass"):
        if isinstance(meta, Class) and (meta.lookup("__new__") or meta.lookup("__init__")):
            cls.attrs[_METACLASS] = Unknown(meta.name)
    if isinstance(wrapper := cls.lookup(_METACLASS), Unknown):
        m.give_up(Reason.UNKNOWN_DECORATOR, wrapper.name, node)
        for method in methods:
            method.unread_decorator = method.unread_decorator or wrapper


def rewrapped(m: Machine, target: ast.expr, value: Unknown) -> Value | None:
    """For `f = wrap(f)` with unknown code: `f`, which runs as if under an unknown decorator."""
    old: Value | None = value
    while isinstance(old, Unknown) and old.made_by:
        old = old.made_by[1].get(0, "model")
    if old is None or not (isinstance(old, Instance | Class) or underlying(old)):
        return None
    text = m.frame.module.source.code(target)
    if isinstance(old, Class):
        if not old.node or old.name != text:
            return None
    elif not text.replace(".", "").isidentifier() or m.evaluate(target) is not old:
        return None
    elif function := underlying(old):
        function.unread_decorator = value
    elif not m.host.rewrap(m, old, value):
        return None
    m.rewrapped[underlying(old) or old] = value
    return old


def _inherit(m: Machine, cls: Class, base: Value, expression: ast.expr) -> None:
    """Takes what can be taken from a base that is no class of ours."""
    if isinstance(base, Class):
        return
    qualified = base.qualified if isinstance(base, Unknown | Builtin) else ""
    if qualified.endswith(".NamedTuple"):
        records.make_record(cls, is_tuple=True)
    elif container := records.container_base(qualified):
        cls.mro.append(container)
    elif not qualified.startswith(_INERT_BASES) and not _is_subscripted_typing(base):
        m.give_up(Reason.UNKNOWN_BASE, qualified, expression)
        cls.open = True
        cls.unread_bases.append(qualified)


def _is_subscripted_typing(base: Value) -> bool:
    owner = base.owner if isinstance(base, Unknown) else None
    return isinstance(owner, Unknown) and owner.qualified.startswith(_INERT_BASES)


def _decorate(m: Machine, node: Definition, value: Value) -> Value:
    for expression in reversed(node.decorator_list):
        decorator = m.evaluate(expression)
        if isinstance(decorator, Unknown):
            # One that we cannot read must not hide the function, but it may change the mode.
            source = decorator.made_by[0] if decorator.made_by else decorator
            m.give_up(Reason.UNKNOWN_DECORATOR, source.qualified or source.name, expression)
            if function := underlying(value):
                function.unread_decorator = decorator
            if isinstance(value, Function) and m.host.guesses.may_change_grad_mode(source.name):
                value = Wrapped(value, source)
            continue
        m.node = expression
        result = decorator.call(m, Arguments([value]))
        if isinstance(value, Class):
            value = result if isinstance(result, Class) else value
        elif (
            underlying(result)
            or isinstance(result, Property | StaticMethod)
            or _is_modelled(result)
        ):
            value = result
        elif function := underlying(value):  # what it returns may do anything around the function
            m.give_up(Reason.UNKNOWN_DECORATOR, node=expression)
            function.unread_decorator = result if isinstance(result, Unknown) else m.unknown()
    return value


def _is_modelled(value: Value) -> bool:
    return isinstance(value, Partial) or type(value).bind is not Value.bind
