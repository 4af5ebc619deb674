"""The user's functions: binding arguments, inlining calls, generators and context managers."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FREE, LIKELY_FREE, Guard
from gradguard.interpreter.choice import join
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame, Scope
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import NONE, Arguments, Const, Value, Visitor

if TYPE_CHECKING:
    from gradguard.interpreter.classes import Class
    from gradguard.interpreter.machine import Machine
    from gradguard.interpreter.modules import Module

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# Gives None to have the function run after all.
FunctionModel = Callable[["Machine", "Function", Arguments], Value | None]

_COMMAND_LINE_PACKAGES = ("click", "hydra")


class Function(Value):
    __slots__ = (
        "active",
        "attrs",
        "closure",
        "defaults",
        "is_idle",
        "leads_to_training",
        "model",
        "module",
        "name",
        "node",
        "owner",
        "started",
        "unread_decorator",
    )

    def __init__(self, m: Machine, node: FunctionNode, closure: Scope) -> None:
        self.node = node
        self.name = "<lambda>" if isinstance(node, ast.Lambda) else node.name
        self.module: Module = m.frame.module
        self.closure = closure
        enclosing = m.frame.function
        self.owner: Class | None = enclosing.owner if enclosing else None
        self.attrs: dict[str, Value] = {}
        self.active = 0
        self.started = 0  # the step at which the outermost of the active calls began
        self.model: FunctionModel | None = None  # the host's, for a function that it recognises
        self.unread_decorator: Unknown | None = None
        self.is_idle = False  # a call has cost much, and has done nothing that the host cares for
        self.leads_to_training: bool | None = None  # a guess, made at its first call
        self.defaults: dict[str, Value] = {}
        if node.args.defaults or node.args.kw_defaults:
            # Most functions are never called, so those of a module get their defaults late.
            is_late = m.frame.function is None
            for name, default in default_nodes(node.args).items():
                if not is_late or (isinstance(default, ast.Name) and m.loop_depth):
                    self.defaults[name] = m.evaluate(default)

    @property
    def text(self) -> str:
        return self.module.source.code(self.node)

    def call(self, m: Machine, args: Arguments) -> Value:
        if self.model and (result := self.model(m, self, args)):
            return result
        if self.unread_decorator:
            return m.host.decorated(m, self.unread_decorator, args, lambda: self._call(m, args))
        return self._call(m, args)

    def _call(self, m: Machine, args: Arguments) -> Value:
        # Recursion on something unknown only forks, and never gets to the bottom.
        deepest = 1 if self.active and all(map(m.is_unknown, args.positional)) else limits.RECURSION
        if self.active >= deepest or (self.active and self._has_recursed_enough(m, args)):
            return self._as_unknown(m, args, Reason.RECURSION)
        source = self.module.source
        if self.name != "__init__" and (reason := m.reason_not_to_enter(self.node, source)):
            return self._as_unknown(m, args, reason)
        is_plain = m.host.is_plain_call(args)
        if is_plain and self.is_idle:
            return self._as_unknown(m, args, Reason.IDLE_CALL)
        if result := m.repeated_calls.repeat(m, self, args):
            return result
        start, effort = m.repeated_calls.start(m), m.effort
        frame = self.frame_for(m, args)
        if self.module.is_generator(self.node):
            return Generator(self, frame)
        entry, progress = m.path, m.progress
        self.run(m, frame)
        m.path = entry
        cost = m.effort - effort
        if is_plain and cost > limits.IDLE_CALL and m.progress == progress:
            self.is_idle = self.name != "__init__"
        returns = frame.returns
        if not returns and frame.exception in m.frame.probes and m.fail(frame.exception):
            return m.unknown()
        if not returns:  # it always raises: most likely a stub that a subclass fills in
            return self._as_unknown(m, args, Reason.ALWAYS_RAISES)
        m.logic.rule_out(frame.raised)
        result = returns[0][0] if len(returns) == 1 else join(m, returns)
        if start and m.effort - effort >= limits.REPEATED_CALL:
            m.repeated_calls.record(m, self, args, result, start)
        return result

    def _has_recursed_enough(self, m: Machine, args: Arguments) -> bool:
        """A recursion over objects ends with them. Any other may branch at each level."""
        is_long = m.steps - self.started > limits.RECURSIVE_STEPS
        return is_long and not any(hasattr(each, "cls") for each in args.values())

    def _as_unknown(self, m: Machine, args: Arguments, reason: Reason) -> Value:
        m.give_up(reason, self.name)
        m.host.cut_off(m, self, args, reason)
        receiver = args.get(0) if self.owner else None
        if receiver is not None and hasattr(receiver, "cls"):
            callee, args = Unknown(self.name, owner=receiver), args.rest()
        else:
            callee = Unknown(self.name)
        callee.stands_for_users_code = True
        return m.host.call_unknown(m, callee, args)

    def run(self, m: Machine, frame: Frame) -> None:
        caller, node, body = m.frame, m.node, self.node.body
        m.frame = frame
        if not self.active:
            self.started = m.steps
        self.active += 1
        m.tick()
        if m.on_call:
            m.on_call(self)
        try:
            result = NONE if isinstance(body, list) else m.evaluate(body)
            if isinstance(body, list):
                m.run(body)
            if m.path:
                frame.returns.append((result, m.path))
        finally:
            self.active -= 1
            m.frame, m.node = caller, node

    def frame_for(self, m: Machine, args: Arguments) -> Frame:
        frame = Frame(self.module, Scope(self.closure, m.path), m.frame)
        frame.function, frame.arguments = self, args
        caller = m.frame
        on_self = caller.arguments is not None and args.get(0) is caller.arguments.get(0)
        frame.is_focus = caller.function is None or (caller.is_focus and on_self)
        if self.leads_to_training is None:
            self.leads_to_training = m.host.guesses.may_lead_to_training(self.text)
        frame.started = 0 if self.leads_to_training else caller.started or m.steps
        frame.site = site if (site := m.site()).is_placed else None
        spec, names, given = self.node.args, frame.scope.names, args.positional
        positional = spec.posonlyargs + spec.args if spec.posonlyargs else spec.args
        for parameter, value in zip(positional, given, strict=False):
            names[parameter.arg] = value
        keywords = dict(args.keywords) if args.keywords else args.keywords
        if len(given) < len(positional) or spec.kwonlyargs:
            for parameter in (*positional[len(given) :], *spec.kwonlyargs):
                name = parameter.arg
                passed = keywords.pop(name, None) if keywords else None
                names[name] = (
                    passed or (not args.open and self.default(m, name)) or self._injected(m, name)
                )
        if spec.vararg:
            names[spec.vararg.arg] = SequenceValue(m, "tuple", given[len(positional) :])
        if spec.kwarg:
            names[spec.kwarg.arg] = rest = Dictionary(m, keywords)
            rest.open = args.open
        return frame

    def _injected(self, m: Machine, name: str) -> Value:
        """A decorator such as Hydra's or click's fills in what the user has chosen."""
        if not (decorator := self.unread_decorator):
            return Unknown(name)
        maker = decorator.made_by[0] if decorator.made_by else decorator
        is_known = maker.qualified.partition(".")[0] in _COMMAND_LINE_PACKAGES
        value = Unknown(name, FREE if is_known else LIKELY_FREE)
        return value.take_for_settings() if m.host.guesses.is_settings(name) else value

    def default(self, m: Machine, name: str) -> Value | None:
        if name not in self.defaults:
            node = self.module.defaults(self.node).get(name)
            if node is None:
                return None
            scope = Scope(self.closure, m.path)
            scope.names = self.owner.attrs if self.owner else {}
            self.defaults[name] = self.module.outside_the_flow(m, scope, lambda: m.evaluate(node))
        return self.defaults[name]

    def bind(self, receiver: Value, owner: Value) -> Value:
        return self if receiver is owner else Partial(self, Arguments([receiver]))

    def attr(self, m: Machine, name: str) -> Value:
        if name in ("__name__", "__qualname__"):
            return Const(self.name)
        return m.narrow(self.attrs.setdefault(name, Unknown(name)), strict=True)

    def set_attr(self, m: Machine, name: str, value: Value) -> None:
        m.store(self.attrs, name, value, self.closure.live)

    def is_instance(self, m: Machine, qualified: str) -> bool:
        return qualified.endswith(("Callable", "FunctionType"))


class Partial(Value):
    """A bound method, or the result of `functools.partial`."""

    __slots__ = ("bound", "function")

    def __init__(self, function: Value, bound: Arguments) -> None:
        self.function, self.bound = function, bound

    def call(self, m: Machine, args: Arguments) -> Value:
        bound = self.bound
        keywords = {**bound.keywords, **args.keywords} if bound.keywords else args.keywords
        merged = Arguments(bound.positional + args.positional, keywords, bound.open or args.open)
        return self.function.call(m, merged)

    def attr(self, m: Machine, name: str) -> Value:
        return self.function if name in ("func", "__func__") else self.function.attr(m, name)


class Wrapped(Value):
    """A function that runs inside a context manager, as under `@torch.no_grad()`."""

    __slots__ = ("function", "manager")

    def __init__(self, function: Value, manager: Value) -> None:
        self.function, self.manager = function, manager

    def call(self, m: Machine, args: Arguments) -> Value:
        results: list[tuple[Value, Guard]] = []
        node = m.node

        def body(_: Value) -> None:
            m.node = node
            results.append((self.function.call(m, args), m.path))

        self.manager.within(m, body)
        result = join(m, results)
        # A generator's body runs later, and the manager must be around it then.
        if isinstance(result, Generator):
            m.give_up(Reason.UNHANDLED_SYNTAX, "a generator under a context manager", node)
            return m.unknown()
        return result

    def bind(self, receiver: Value, owner: Value) -> Value:
        return Wrapped(self.function.bind(receiver, owner), self.manager)

    def attr(self, m: Machine, name: str) -> Value:
        return self.function.attr(m, name)


class Generator(Value):
    """Runs when it is consumed, and calls its consumer at each `yield`, which keeps the order."""

    __slots__ = ("frame", "function")

    def __init__(self, function: Function, frame: Frame) -> None:
        self.function, self.frame = function, frame

    def each(self, m: Machine, visit: Visitor) -> None:
        function, consumer, start = self.function, m.frame, m.steps
        if function.active >= limits.RECURSION or consumer.depth >= limits.CALL_DEPTH:
            m.give_up(Reason.RECURSION if function.active else Reason.CALL_DEPTH, function.name)
            return super().each(m, visit)
        frame = Frame(function.module, Scope(function.closure, m.path), consumer)
        frame.function, frame.site = function, self.frame.site
        frame.scope.names.update(self.frame.scope.names)

        def on_yield(value: Value) -> None:
            m.frame = consumer
            function.active -= 1
            try:
                visit(value, m.repeating <= start)
            finally:
                function.active += 1
                m.frame = frame

        frame.on_yield = on_yield
        function.run(m, frame)
        m.path = frame.raised
        for _, guard in frame.returns:
            m.path = m.logic.either(m.path, guard)

    def unpack(self, m: Machine, count: int) -> list[Value]:
        return m.collect(self).unpack(m, count)


class GeneratorContext(Value):
    """What a `@contextmanager` function returns."""

    __slots__ = ("generator",)

    def __init__(self, generator: Value) -> None:
        self.generator = generator

    def within(self, m: Machine, body: Callable[[Value], None]) -> None:
        left: list[Guard] = []

        def visit(value: Value, _: bool) -> None:
            # The code after the yield runs on every way out of the body.
            entry = m.path
            body(value)
            left.append(m.logic.without(entry, m.path))
            m.path = entry

        if isinstance(self.generator, Generator):
            self.generator.each(m, visit)
        if not left:
            body(m.unknown())
        for guard in left:
            m.path = m.logic.without(m.path, guard)

    def call(self, m: Machine, args: Arguments) -> Value:
        return Wrapped(args.first(m), self)


def default_nodes(spec: ast.arguments) -> dict[str, ast.expr]:
    positional = (spec.posonlyargs + spec.args)[::-1]
    pairs = [
        *zip(positional, spec.defaults[::-1], strict=False),
        *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
    ]
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def underlying(value: Value) -> Function | None:
    """The user's function behind bindings and wrappers."""
    while isinstance(value, Partial | Wrapped):
        value = value.function
    return value if isinstance(value, Function) else None
