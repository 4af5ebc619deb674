"""The meaning of each kind of statement."""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, OPAQUE, TRUE, Guard
from gradguard.interpreter import definitions, exceptions, names
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.expressions import OPERATORS, condition, test
from gradguard.interpreter.frames import Scope
from gradguard.interpreter.functions import Function
from gradguard.interpreter.loops import iterate
from gradguard.interpreter.outline import bound_name
from gradguard.interpreter.symbols import Unknown, key_of
from gradguard.interpreter.values import MISSING, NONE, Const, Value

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine


def _assign(m: Machine, node: ast.Assign) -> None:
    value = m.evaluate(node.value)
    for target in node.targets:
        if type(node.value) is ast.BinOp and type(value) is Const:
            _note_counter(m, target)
        wrapped = definitions.rewrapped(m, target, value) if type(value) is Unknown else None
        names.assign(m, target, wrapped or value, node)


def _annotated_assign(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is not None:
        names.assign(m, node.target, m.evaluate(node.value), node)


def _augmented_assign(m: Machine, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Name):
        owner = index = None
        old = names.load(m, target)
    else:
        owner = m.evaluate(target.value)
        index = m.evaluate(target.slice) if isinstance(target, ast.Subscript) else None
        m.node = target
        old = owner.item(m, index) if index else owner.attr(m, target.attr)  # type: ignore[union-attr]
    operand = m.evaluate(node.value)
    m.node = node
    new = m.in_place(OPERATORS[type(node.op)], old, operand)
    _note_counter(m, target, owner, index)
    if isinstance(target, ast.Name):
        names.bind(m, target.id, new)
    elif owner and index:
        owner.set_item(m, index, new)
    elif owner and isinstance(target, ast.Attribute) and new is not old:
        owner.set_attr(m, target.attr, new)


def _note_counter(
    m: Machine, target: ast.expr, owner: Value | None = None, index: Value | None = None
) -> None:
    """A number that a loop computes from pass to pass must not stay a constant."""
    slots: dict[Any, Value]
    if isinstance(target, ast.Name):
        slots, key = names.scope_of(m, target.id).names, target.id
    elif isinstance(target, ast.Attribute):
        if owner is None and isinstance(target.value, ast.Name):
            owner = names.load(m, target.value)
        if not isinstance(owner, Instance | Unknown):
            return
        slots, key = owner.attrs, target.attr
    elif isinstance(owner, Dictionary) and index:
        return m.note_counter(owner.slots, key_of(index), owner.slots.get(key_of(index), MISSING))
    else:
        return
    m.note_counter(slots, key, slots.get(key, MISSING))


def _delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            m.evaluate(target.value).delete_item(m, m.evaluate(target.slice))
        elif isinstance(target, ast.Attribute):
            owner = m.evaluate(target.value)
            m.node = node
            names.delete_attr(m, owner, target.attr)
        elif isinstance(target, ast.Name):
            names.bind(m, target.id, MISSING)


def _if(m: Machine, node: ast.If) -> None:
    leaves = isinstance(node.body[-1], ast.Return | ast.Continue | ast.Break)
    size = limits.EXIT_CONDITION_SIZE if leaves else limits.CONDITION_SIZE
    holds = condition(m, node.test, size)
    if holds <= TRUE and (node.orelse if holds else node.body) and _may_count(node.test):
        m.skipped_branches += 1
    if not holds and _tests_setting(m, node.test):
        m.with_unused_settings.add(m.frame.function)
    if m.logic.awaits_preference(holds):
        _note_usual_way(m, node, holds)
    if holds:
        m.entered.add(node.body[0])
    _branch(m, holds, lambda: m.run(node.body), lambda: m.run(node.orelse))


def _note_usual_way(m: Machine, node: ast.If, holds: Guard) -> None:
    """An early exit is the exception, and code for an optional value is there to be run."""
    if isinstance(node.body[-1], ast.Return | ast.Continue) and not node.orelse:
        if len(node.body) <= limits.EARLY_EXIT_STATEMENTS:
            m.logic.prefer(m.logic.negate(holds), f"the exit on line {_line(m, node)} is not taken")
    elif _tests_presence(node.test):
        m.logic.prefer(holds, f"the test on line {_line(m, node)} holds")
    elif isinstance(node.test, ast.Attribute) and not m.host.guesses.is_deliberate(node.test.attr):
        m.logic.prefer(holds, f"`{node.test.attr}` is set")


def _tests_setting(m: Machine, test: ast.expr) -> bool:
    """As `self.config.use_gate` does."""
    owner = test.value if isinstance(test, ast.Attribute) else None
    return m.host.guesses.is_settings(getattr(owner, "attr", "") or getattr(owner, "id", ""))


def _tests_presence(test: ast.expr) -> bool:
    """`x is not None`, or `len(x) > 0`."""
    if not isinstance(test, ast.Compare):
        return False
    is_zero = getattr(test.comparators[0], "value", None) == 0
    return isinstance(test.ops[0], ast.IsNot) or (isinstance(test.ops[0], ast.Gt) and is_zero)


def _line(m: Machine, node: ast.stmt) -> int:
    return m.frame.module.source.locate(node.lineno)[1]


def _may_count(test: ast.expr) -> bool:
    if isinstance(test, ast.Compare):
        is_text = isinstance(getattr(test.comparators[0], "value", 0), str)
        return not is_text and not isinstance(test.ops[0], ast.Is | ast.IsNot)
    if isinstance(test, ast.UnaryOp):
        return _may_count(test.operand)
    return not isinstance(test, ast.Name | ast.Attribute)


def _branch(
    m: Machine, holds: Guard, then: Callable[[], None], otherwise: Callable[[], None]
) -> None:
    if holds <= TRUE:
        return then() if holds else otherwise()
    logic, before, frame = m.logic, m.path, m.frame
    yes = logic.both(before, holds)
    if not yes or yes == before:
        return then() if yes else otherwise()
    raised, frame.raised = frame.raised, FALSE
    m.path = yes
    m.open_branches += 1
    then()
    after_yes = m.path
    m.open_branches -= 1  # the arms of an `elif` chain are not inside each other
    m.path = no = logic.without(before, holds)
    otherwise()
    m.path = before if (after_yes, m.path) == (yes, no) else logic.either(after_yes, m.path)
    if frame.raised and m.path:
        logic.rule_out(frame.raised)
        m.path, frame.raised = logic.either(m.path, frame.raised), FALSE
    frame.raised = logic.either(raised, frame.raised)


def _match(m: Machine, node: ast.Match) -> None:
    subject = m.evaluate(node.subject)

    def matches(pattern: ast.pattern) -> Guard:
        if isinstance(pattern, ast.MatchValue):
            return m.equal(subject, m.evaluate(pattern.value))
        if isinstance(pattern, ast.MatchSingleton):
            return m.equal(subject, Const(pattern.value))
        if isinstance(pattern, ast.MatchOr):
            holds = FALSE
            for part in pattern.patterns:
                holds = m.logic.either(holds, matches(part))
            return holds
        if isinstance(pattern, ast.MatchAs):
            if pattern.name:
                names.bind(m, pattern.name, subject)
            return matches(pattern.pattern) if pattern.pattern else TRUE
        m.give_up(Reason.UNHANDLED_SYNTAX, type(pattern).__name__, pattern)
        for inner in ast.walk(pattern):
            if name := getattr(inner, "name", None):
                names.bind(m, name, m.unknown(name))
        return m.logic.variable(OPAQUE)

    def try_case(position: int) -> None:
        if position < len(node.cases):
            case = node.cases[position]
            holds = matches(case.pattern)
            holds = m.logic.both(holds, test(m, case.guard)) if case.guard else holds
            _branch(m, holds, lambda: m.run(case.body), lambda: try_case(position + 1))

    try_case(0)


def _loop_body(m: Machine, body: list[ast.stmt]) -> None:
    frame = m.frame
    outer, frame.continued = frame.continued, FALSE
    m.run(body)
    m.path, frame.continued = m.logic.either(m.path, frame.continued), outer


def _for(m: Machine, node: ast.For) -> None:
    def visit(item: Value, _: bool) -> None:
        # As in a loop over seeds or data sets, the next pass would train anew in the same way.
        if m.steps - started > limits.REPEATED_TRAINING and m.host.has_trained_anew(time, started):
            return m.give_up(Reason.REPEATED_TRAINING, node=node.iter)
        m.loop_items.append((node, frame.module.source, item))
        names.assign(m, node.target, item)
        _loop_body(m, node.body)

    iterable, frame = m.evaluate(node.iter), m.frame
    m.meet(node, frame.module.source)
    started, time = m.steps, m.host.clock.time
    outer, frame.broke = frame.broke, FALSE
    iterate(m, iterable, node, node.target, visit)
    broke, frame.broke = frame.broke, outer
    m.run(node.orelse)
    m.path = m.logic.either(m.path, broke)


def _while(m: Machine, node: ast.While) -> None:
    logic, frame = m.logic, m.frame
    finished = FALSE

    def make_pass(number: int) -> None:
        nonlocal finished
        holds = condition(m, node.test)
        if number or not logic.both(m.path, holds):  # an undecided loop is never empty
            finished = logic.either(finished, logic.without(m.path, holds))
            m.path = logic.both(m.path, holds)
        _loop_body(m, node.body)

    m.meet(node, frame.module.source)
    outer, frame.broke = frame.broke, FALSE
    m.node = node
    loop, started = m.begin_loop(), m.steps
    m.loop_depth += 1
    make_pass(0)
    # A short counted loop is followed to its end. `while True` is decided too, but never ends.
    is_counted = isinstance(node.test, ast.Compare)
    for _ in range(limits.UNROLLED_PASSES if is_counted else 0):
        holds = test(m, node.test) if m.path else FALSE
        if holds == FALSE:
            m.end_loop(loop, generalise=False)
            break
        if holds != TRUE or m.steps - started > limits.UNROLLED_STEPS:
            if holds == TRUE:
                m.give_up(Reason.SUMMARISED_LOOP, node=node)
            m.repeat(make_pass, loop)
            break
        _loop_body(m, node.body)
    else:
        if is_counted:
            m.give_up(Reason.SUMMARISED_LOOP, node=node)
        m.repeat(make_pass, loop)
    broke, frame.broke = frame.broke, outer
    goes_on = m.path and logic.both(m.path, condition(m, node.test))
    if broke or finished or goes_on != m.path:
        logic.rule_out(goes_on)  # the loop is not left on these paths
    m.path = logic.either(m.path, finished)
    m.run(node.orelse)
    m.path = logic.either(m.path, broke)


def _break(m: Machine, node: ast.Break) -> None:
    m.frame.broke, m.path = m.logic.either(m.frame.broke, m.path), FALSE


def _continue(m: Machine, node: ast.Continue) -> None:
    m.frame.continued, m.path = m.logic.either(m.frame.continued, m.path), FALSE


def _return(m: Machine, node: ast.Return) -> None:
    value, frame = m.evaluate(node.value) if node.value else NONE, m.frame
    frame.returns.append((value, m.path))
    m.path = FALSE


def _raise(m: Machine, node: ast.Raise) -> None:
    if node.exc:
        m.frame.exception = exceptions.name_of(node.exc)
    m.frame.raised, m.path = m.logic.either(m.frame.raised, m.path), FALSE


def _assert(m: Machine, node: ast.Assert) -> None:
    # Checks of shapes teach us nothing; checks of options rule out their bad combinations.
    if any(isinstance(inner, ast.Call | ast.Subscript) for inner in ast.walk(node.test)):
        if any(_calls_own_code(m, inner) for inner in ast.walk(node.test)):
            m.evaluate(node.test)
            return None
        return m.give_up(Reason.SKIPPED_ASSERT, node=node)
    fails = m.logic.without(m.path, test(m, node.test))
    if fails != m.path:
        m.logic.rule_out(fails)


def _calls_own_code(m: Machine, node: ast.AST) -> bool:
    callee = node.func if isinstance(node, ast.Call) else None
    if isinstance(callee, ast.Attribute) and getattr(callee.value, "id", "") == "self":
        owner = m.frame.scope.names.get("self")
        return isinstance(owner, Instance) and owner.overrides(callee.attr)
    return isinstance(callee, ast.Name) and isinstance(names.load(m, callee), Function)


def _try(m: Machine, node: ast.Try) -> None:
    """Handlers run only where the body is known to raise, or imports an optional package."""
    frame, entry = m.frame, m.path
    raised, frame.raised = frame.raised, FALSE
    if package := _optional_package(m, node):
        m.path = m.logic.both(entry, m.importer.is_installed(m, package))
        frame.raised = m.logic.without(entry, m.path)
    recovering = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
    caught = tuple(name for each in recovering for name in exceptions.caught_by(each))
    _attempt(m, node.body, caught)
    chosen = exceptions.handler_of(node, frame.exception) if frame.raised else None
    m.run(node.orelse)
    for handler in recovering:
        if handler is not chosen:
            m.give_up(Reason.SKIPPED_HANDLER, node=handler)
    if chosen:
        survived, m.path, frame.raised = m.path, frame.raised, FALSE
        m.run(chosen.body)
        m.path = m.logic.either(m.path, survived)
    frame.raised = m.logic.either(raised, frame.raised)
    if node.finalbody:
        after, m.path = m.path, entry
        m.run(node.finalbody)
        m.path = m.logic.both(m.path, after)


def _attempt(m: Machine, body: list[ast.stmt], caught: tuple[str, ...]) -> None:
    frame = m.frame
    frame.exception = ""
    if not (caught and exceptions.is_probe(body)):
        return m.run(body)
    frame.probes = caught
    for statement in body:
        m.run([statement])
        m.path = m.logic.without(m.path, frame.raised)  # `a or b` and its kin restore the path
    frame.probes = ()


def _optional_package(m: Machine, node: ast.Try) -> str:
    """One that the body imports, that may be missing, and that the program can do without."""
    if not node.handlers or isinstance(node.handlers[0].body[-1], ast.Raise):
        return ""
    for statement in node.body:
        if isinstance(statement, ast.Import | ast.ImportFrom) and not getattr(
            statement, "level", 0
        ):
            name = getattr(statement, "module", None) or statement.names[0].name
            package, importer = name.partition(".")[0], m.frame.module.source.path
            is_there = package in sys.stdlib_module_names or m.host.is_required(package)
            if not is_there and m.importer.local(package, importer) is None:
                return package
    return ""


def _with(m: Machine, node: ast.With, position: int = 0) -> None:
    if position == len(node.items):
        return m.run(node.body)
    item = node.items[position]

    def body(value: Value) -> None:
        if item.optional_vars:
            names.assign(m, item.optional_vars, value)
        _with(m, node, position + 1)

    manager = m.evaluate(item.context_expr)
    m.node = item.context_expr
    if isinstance(manager, exceptions.Suppress) and item is node.items[-1]:
        frame = m.frame
        raised, frame.raised = frame.raised, FALSE
        _attempt(m, node.body, manager.caught)
        m.path, frame.raised = m.logic.either(m.path, frame.raised), raised
    else:
        manager.within(m, body)


def _import(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        name = alias.name if alias.asname else bound_name(alias)
        module = m.importer.module(m, name, m.frame.module.source.path)
        names.bind(m, bound_name(alias), module)


def _import_from(m: Machine, node: ast.ImportFrom) -> None:
    importer, package = m.frame.module, node.module or ""
    module = m.importer.module(m, package, importer.source.path, node.level)
    for alias in node.names:
        if alias.name == "*":
            importer.stars.append(module)
            continue
        value = None
        if module is importer or (isinstance(module, Unknown) and not module.qualified):
            submodule = f"{package}.{alias.name}".lstrip(".")
            value = m.importer.local(submodule, importer.source.path, node.level)
        names.bind(m, bound_name(alias), value or module.attr(m, alias.name))


def _declare(m: Machine, node: ast.Global | ast.Nonlocal) -> None:
    frame = m.frame
    frame.outer_names = frame.outer_names or {}
    m.note_change()
    for name in node.names:
        scope: Scope | None = frame.scope.parent if isinstance(node, ast.Nonlocal) else None
        while scope is not None and name not in scope.names:
            scope = scope.parent
        if scope is None:
            frame.module.find(m, name)
        frame.outer_names[name] = scope or frame.module.scope


def _expression(m: Machine, node: ast.Expr) -> None:
    if type(node.value) is not ast.Constant:
        m.evaluate(node.value)


def _unhandled(m: Machine, node: ast.stmt) -> None:
    m.give_up(Reason.UNHANDLED_SYNTAX, type(node).__name__, node)


STATEMENTS: dict[type, Callable[[Machine, Any], object]] = defaultdict(
    lambda: _unhandled,
    {
        ast.Pass: lambda m, _: None,
        ast.Expr: _expression,
        ast.Assign: _assign,
        ast.AnnAssign: _annotated_assign,
        ast.AugAssign: _augmented_assign,
        ast.Delete: _delete,
        ast.If: _if,
        ast.Match: _match,
        ast.For: _for,
        ast.AsyncFor: _for,
        ast.While: _while,
        ast.Break: _break,
        ast.Continue: _continue,
        ast.Return: _return,
        ast.Raise: _raise,
        ast.Assert: _assert,
        ast.Try: _try,
        getattr(ast, "TryStar", ast.Try): _try,
        ast.With: _with,
        ast.AsyncWith: _with,
        ast.Import: _import,
        ast.ImportFrom: _import_from,
        ast.Global: _declare,
        ast.Nonlocal: _declare,
        ast.FunctionDef: definitions.define_function,
        ast.AsyncFunctionDef: definitions.define_function,
        ast.ClassDef: definitions.define_class,
    },
)
