"""The interpreter's state, and the primitives that every construct is built from."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from gradguard.gaps import Reason
from gradguard.guards import OPAQUE, TRUE, Guard, Logic
from gradguard.interpreter import arithmetic, condensing, exceptions, strings
from gradguard.interpreter.choice import Choice, Option, join
from gradguard.interpreter.classes import Class, Instance
from gradguard.interpreter.expressions import EXPRESSIONS
from gradguard.interpreter.frames import Frame
from gradguard.interpreter.functions import Function
from gradguard.interpreter.host import Host
from gradguard.interpreter.modules import Importer, Module
from gradguard.interpreter.passes import Loop, Passes
from gradguard.interpreter.sequences import Period, SequenceValue
from gradguard.interpreter.statements import STATEMENTS
from gradguard.interpreter.stdlib import standard_model
from gradguard.interpreter.symbols import Scalar, Symbol, Unknown
from gradguard.interpreter.values import MISSING, Const, Value
from gradguard.source.files import SourceFile
from gradguard.source.workspace import Workspace

# An expression, its value, its frame, and the time on the host's clock when it had that value.
Evaluation = tuple[ast.expr, Value, Frame, int]


class Machine(Passes):
    """Runs the user's code on abstract values. It is the `m` that nearly every function takes.

    It takes both sides of an undecided branch, one after the other, in one shared state: `path`
    says on which paths the running code lies, and `store` keeps a slot's old value for the others.
    Its bases hold the position and the gaps (`Position`), the step counts (`Budget`) and the loops
    (`Passes`). All knowledge of torch comes from `host`.
    """

    def __init__(
        self,
        source: SourceFile,
        workspace: Workspace,
        host: Host,
        logic: Logic,
        cancelled: Callable[[], bool] | None = None,
    ) -> None:
        super().__init__(host, logic, cancelled)
        self.path = TRUE
        self.importer = Importer(workspace, source)
        self.main: Module = self.importer.main
        self.frame = Frame(self.main, self.main.scope)
        self.node = source.tree
        self.structure_version = 1  # grows when an object comes to hold other objects
        self.evaluations: list[Evaluation] = []  # of this root, for the evidence behind its fixes
        self.loop_items: list[tuple[ast.For, SourceFile, Value]] = []  # what each pass was given
        self.generators: set[Value] = set()  # lists that stand for one; their uses are all kept
        self.out_of_order: set[Period] = set()  # see `note_early_items`
        self.patches: dict[str, Value] = {}  # the program's own methods for a library's classes
        self.on_call: Callable[[Function], None] | None = None
        # The functions in which a setting that is off has kept this file out of a branch.
        self.with_unused_settings: set[Function | None] = set()
        # The parameters whose default a made-up caller has left open: each name, and that default.
        self.opened_defaults: dict[Symbol, tuple[str, int]] = {}
        self.rewrapped: dict[Value, Unknown] = {}  # after `f = wrap(f)`: the wrapper of each
        self.intercepting: list[Class] = []  # their methods may be called out of our sight
        self.identities: dict[Value, int] = {}  # what `id` has answered
        self._shortcuts = logic.shortcuts
        self._externals: dict[str, Value] = {}
        logic.give_up = self.give_up

    def begin_root(self, allowance: int) -> None:
        super().begin_root(allowance)
        self.path, self.frame = TRUE, Frame(self.main, self.main.scope)

    def end_loop(self, loop: Loop, generalise: bool) -> None:
        super().end_loop(loop, generalise)
        for sequence in self.drained(loop) if generalise else ():
            sequence.doubt(self)  # the passes that were not made may take the rest

    def evaluate(self, node: ast.expr) -> Value:
        value = EXPRESSIONS[type(node)](self, node)
        # After a shortcut, any fix comes from another run.
        if not self._shortcuts.were_taken or value in self.generators:
            self.evaluations.append((node, value, self.frame, self.host.clock.time))
        return value

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if not self.path:
                return
            self.tick()
            self.frame.statement_path = self.path
            STATEMENTS[type(statement)](self, statement)

    # Paths

    def under(self, guard: Guard, act: Callable[..., Any], *args: Any) -> None:
        """Acts on the paths where the guard holds, and leaves the others alone."""
        if guard == TRUE:
            act(*args)
            return
        before = self.path
        if inside := self.logic.both(before, guard):
            self.path = inside
            act(*args)
            left = self.path
            self.path = (
                before
                if left == inside
                else self.logic.either(left, self.logic.without(before, guard))
            )

    def surely(self, guard: Guard) -> bool:
        return guard == TRUE or self.logic.implies(self.path, guard)

    def fail(self, exception: str, when: Guard = TRUE) -> bool:
        return exceptions.fail(self, exception, when)

    def narrow(self, value: Value, strict: bool = False) -> Value:
        """The value on the current path. If it has none: MISSING, or with `strict` an unknown."""
        if type(value) is Choice:
            value = value.narrowed(self)
        return Unknown() if strict and value is MISSING else value

    def condense(self, options: list[Option]) -> list[Option]:
        return condensing.condense(self, options)

    def store(
        self, slots: dict[Any, Value], key: Any, value: Value, live: Guard, optional: bool = False
    ) -> None:
        """Binds on the current path. `live` holds the paths on which the slot can be read.

        An optional slot remembers where it is absent, since programs ask (`hasattr`, `in`).
        """
        path = self.path
        if path != live and (others := self.logic.without(live, path)):
            old = slots.get(key, MISSING if optional else value)
            if old is not value:
                value = join(self, ((value, path), (old, others)))
                if type(value) is Choice and condensing.is_too_complex(self, value):
                    self.give_up(Reason.MANY_ALTERNATIVES)
                    value = Unknown()
        slots[key] = value

    # Values

    def collect(self, value: Value) -> SequenceValue:
        """All items of an iterable. The result may be the value itself: do not change it."""
        value = self.contents(value)
        if isinstance(value, SequenceValue):
            return value
        result = SequenceValue(self, "list")
        if isinstance(value, Unknown) and value.tag is None:
            result.open, result.size = True, value.length(self)
        else:
            value.each(self, lambda item, _: result.add(self, item))
        return result

    def ahead_of_time(self, compute: Callable[[], SequenceValue], *sources: Value) -> SequenceValue:
        """A list that stands for a lazy iterator over `sources`, whose items are computed now."""
        since = self.host.clock.time
        items = compute()
        inherited = [s for each in sources if isinstance(each, SequenceValue) for s in each.early]
        if (until := self.host.clock.time) > since:
            inherited.append((since, until))
        items.early += tuple(each for each in inherited if each not in items.early)
        return items

    def note_early_items(self, items: SequenceValue) -> None:
        """Other work comes between these items, so the order of events is not the real one."""
        if items.early:
            self.give_up(Reason.EARLY_ITEMS)
            self.out_of_order.update(items.early)

    def contents(self, value: Value) -> Value:
        """The list or dictionary inside an object that is one by inheritance."""
        if isinstance(value, Instance) and value.contents and not value.overrides("__iter__"):
            return value.contents
        return value

    def unknown(self, name: str = "") -> Unknown:
        return Unknown(name)

    def is_unknown(self, value: Value) -> bool:
        return type(value) is Unknown

    def scalar(self, kind: int, low: float | None = None) -> Scalar:
        return Scalar(kind, low)

    def external(self, qualified: str) -> Value:
        value = self._externals.get(qualified)
        if value is None:
            value = self.host.external(self, qualified) or standard_model(qualified)
            value = self._externals[qualified] = value or self.unknown_from(qualified)
        return value

    def unknown_from(self, qualified: str) -> Unknown:
        value = Unknown(qualified.rpartition(".")[2], OPAQUE)
        value.qualified = qualified
        return value

    def constant_attr(self, value: Const, name: str) -> Value:
        return strings.attribute(self, value, name)

    def binary(self, name: str, left: Value, right: Value) -> Value:
        return arithmetic.binary(self, name, left, right)

    def unary(self, name: str, value: Value) -> Value:
        return arithmetic.unary(self, name, value)

    def in_place(self, name: str, target: Value, other: Value) -> Value:
        return target.operate_in_place(self, name, other) or self.binary(name, target, other)

    def equal(self, left: Value, right: Value) -> Guard:
        return arithmetic.equal(self, left, right)
