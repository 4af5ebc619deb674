"""The meaning of each kind of expression."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import FALSE, TRUE, Guard
from gradguard.interpreter import exceptions, names, strings
from gradguard.interpreter.choice import Option, either_or, join, where
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame, Scope
from gradguard.interpreter.functions import Function
from gradguard.interpreter.loops import iterate
from gradguard.interpreter.sequences import Lazy, SequenceValue
from gradguard.interpreter.symbols import Symbol
from gradguard.interpreter.values import (
    MISSING,
    NONE,
    Arguments,
    Const,
    Flag,
    Slice,
    Value,
    Visitor,
    constant,
    flag,
)

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip


def test(m: Machine, node: ast.expr) -> Guard:
    """The guard under which a condition holds."""
    if type(node) is ast.BoolOp:
        logic, before, wants_all = m.logic, m.path, type(node.op) is ast.And
        undecided = TRUE
        for operand in node.values:
            holds = test(m, operand)
            undecided = logic.both(undecided, holds if wants_all else logic.negate(holds))
            m.path = logic.both(before, undecided)
            if not m.path:
                break
        m.path = before
        return undecided if wants_all else logic.negate(undecided)
    if type(node) is ast.UnaryOp and type(node.op) is ast.Not:
        return m.logic.negate(test(m, node.operand))
    return m.evaluate(node).truth(m)


def condition(m: Machine, node: ast.expr, size: int = limits.CONDITION_SIZE) -> Guard:
    """As `test`, for a branch: a complex guard is replaced by a simple one that says nothing."""
    holds = test(m, node)
    if (simple := m.logic.simplified(holds, size)) != holds:
        m.give_up(Reason.COMPLEX_CONDITION, node=node)
    return simple


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    owner = m.evaluate(node.value)
    m.node = node
    if m.frame.probes and exceptions.lacks_attribute(m, owner, node.attr):
        return m.unknown()
    return owner.attr(m, node.attr)


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    container, index = m.evaluate(node.value), m.evaluate(node.slice)
    m.node = node
    if m.frame.probes and exceptions.lacks_key(m, container, index):
        return m.unknown()
    return container.item(m, index)


def _slice(m: Machine, node: ast.Slice) -> Value:
    return Slice(
        *(m.evaluate(part) if part else NONE for part in (node.lower, node.upper, node.step))
    )


def _call(m: Machine, node: ast.Call) -> Value:
    callee = m.evaluate(node.func)
    args = Arguments()
    for argument in node.args:
        if type(argument) is ast.Starred:
            _spread_positional(m, args, m.evaluate(argument.value))
        else:
            args.positional.append(m.evaluate(argument))
    for keyword in node.keywords:
        value = m.evaluate(keyword.value)
        if keyword.arg is None:
            _spread_keywords(m, args, value)
        else:
            args.keywords[keyword.arg] = value
    m.node = node
    return m.unknown() if m.frame.probes and not m.path else callee.call(m, args)


def _spread_positional(m: Machine, args: Arguments, value: Value) -> None:
    items = m.collect(value)
    for item, guard in items.present(m):
        # A model that takes any number of arguments can tell that this one may be absent.
        args.positional.append(either_or(m, guard, item, MISSING))
    args.open = args.open or items.open


def _spread_keywords(m: Machine, args: Arguments, value: Value) -> None:
    value = m.contents(value)
    if not isinstance(value, Dictionary):
        args.open = True
        return
    for key, item, guard in value.entries(m):
        if isinstance(name := constant(key), str):
            args.keywords[name] = item if m.surely(guard) else m.unknown(name)
    args.open = args.open or value.open


def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = m.evaluate(node.left), m.evaluate(node.right)
    m.node = node
    return m.binary(OPERATORS[type(node.op)], left, right)


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if type(node.op) is ast.Not:
        return flag(test(m, node))
    operand = m.evaluate(node.operand)
    m.node = node
    return m.unary(OPERATORS[type(node.op)], operand)


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    logic, before = m.logic, m.path
    results: list[Option] = []
    for operand in node.values:
        value = m.evaluate(operand)
        goes_on = FALSE
        if operand is not node.values[-1]:
            truth = value.truth(m)
            goes_on = logic.both(m.path, truth if type(node.op) is ast.And else logic.negate(truth))
        m.path = logic.without(m.path, goes_on)
        if m.path:
            results.append((m.narrow(value, strict=True), m.path))
        m.path = goes_on
        if not goes_on:
            break
    m.path = before
    result = join(m, results)
    is_flag = all(type(v) is Flag or type(constant(v)) is bool for v, _ in results)
    return flag(result.truth(m)) if is_flag else result


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    holds, before = condition(m, node.test), m.path
    results: list[Option] = []
    for branch, guard in ((node.body, holds), (node.orelse, m.logic.negate(holds))):
        m.path = m.logic.both(before, guard)
        if m.path:
            results.append((m.evaluate(branch), guard))
    m.path = before
    return results[0][0] if len(results) == 1 else join(m, results)


def _compare(m: Machine, node: ast.Compare) -> Value:
    left, result = m.evaluate(node.left), TRUE
    for operator, operand in zip(node.ops, node.comparators, strict=True):
        right = m.evaluate(operand)
        m.node = node
        kind = type(operator)
        if kind in OPERATORS:
            value = m.binary(OPERATORS[kind], left, right)
            if len(node.ops) == 1:
                return value
            holds = value.truth(m)
        elif kind is ast.In or kind is ast.NotIn:
            holds = right.contains(m, left)
        else:
            holds = _identical(m, left, right)
        if kind is ast.NotIn or kind is ast.IsNot:
            holds = m.logic.negate(holds)
        left, result = right, m.logic.both(result, holds)
    return flag(result)


def _identical(m: Machine, left: Value, right: Value) -> Guard:
    def one(a: Value, b: Value) -> Guard:
        if type(a) is Const and type(b) is Const:
            return int(type(a.value) is type(b.value) and a.value == b.value)
        may_equal = isinstance(a, Symbol | Flag) or isinstance(b, Symbol | Flag)
        return m.equal(a, b) if may_equal else int(a is b)

    return where(m, left, lambda a: where(m, right, lambda b: one(a, b)))


def _sequence(m: Machine, node: ast.List | ast.Tuple | ast.Set) -> Value:
    result = SequenceValue(m, "tuple" if type(node) is ast.Tuple else type(node).__name__.lower())
    for element in node.elts:
        if type(element) is ast.Starred:
            result.extend(m, m.evaluate(element.value))
        else:
            result.entries.append((m.evaluate(element), TRUE))
    return result


def _dictionary(m: Machine, node: ast.Dict) -> Value:
    result = Dictionary(m)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            result.update(m, m.evaluate(value))
        else:
            result.set_item(m, m.evaluate(key), m.evaluate(value))
    return result


def _comprehension(
    m: Machine, node: ast.ListComp | ast.SetComp | ast.GeneratorExp
) -> SequenceValue:
    result = SequenceValue(m, "set" if type(node) is ast.SetComp else "list")

    def add() -> None:
        value, m.node = m.evaluate(node.elt), node
        result.note_append(m, value)
        result.add(m, value)

    _generate(m, node, add)
    return result


def _generator(m: Machine, node: ast.GeneratorExp) -> Value:
    home, scope = m.frame, m.frame.scope

    def produce(visit: Visitor) -> None:
        consumer, frame = m.frame, Frame(home.module, scope, home.caller)
        frame.function, frame.arguments, frame.site = home.function, home.arguments, home.site

        def emit() -> None:
            item = m.evaluate(node.elt)
            m.frame = consumer
            visit(item, True)
            m.frame = frame

        m.frame = frame
        _generate(m, node, emit)
        m.frame = consumer

    if isinstance(node.elt, ast.Call):
        return Lazy(produce)
    m.generators.add(result := m.ahead_of_time(lambda: _comprehension(m, node)))
    return result


def _dictionary_comprehension(m: Machine, node: ast.DictComp) -> Value:
    result = Dictionary(m)
    _generate(m, node, lambda: result.set_item(m, m.evaluate(node.key), m.evaluate(node.value)))
    return result


def _generate(
    m: Machine,
    node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp,
    emit: Callable[[], None],
) -> None:
    def level(depth: int) -> None:
        if depth == len(node.generators):
            return emit()
        clause = node.generators[depth]

        def visit(item: Value, _: bool) -> None:
            m.tick()
            m.frame.scope.live = m.path  # nothing reads the variable of an earlier pass
            names.assign(m, clause.target, item)
            holds = TRUE
            for condition in clause.ifs:
                holds = m.logic.both(holds, test(m, condition))
            m.under(holds, level, depth + 1)

        iterate(m, m.evaluate(clause.iter), node, clause.target, visit)

    frame, scope = m.frame, m.frame.scope
    frame.scope = Scope(scope, m.path, is_comprehension=True)
    try:
        level(0)
    finally:
        frame.scope = scope


def _named(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.evaluate(node.value)
    frame, inner = m.frame, m.frame.scope
    while frame.scope.is_comprehension and frame.scope.parent:
        frame.scope = frame.scope.parent
    names.assign(m, node.target, value)
    frame.scope = inner
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value, consume = m.evaluate(node.value) if node.value else NONE, m.frame.on_yield
    if consume and type(node) is ast.YieldFrom:
        value.each(m, lambda item, _: consume(item))
    elif consume:
        consume(value)
    return m.unknown()


def _unhandled(m: Machine, node: ast.expr) -> Value:
    m.give_up(Reason.UNHANDLED_SYNTAX, type(node).__name__, node)
    return m.unknown()


EXPRESSIONS: dict[type, Callable[[Machine, Any], Value]] = defaultdict(
    lambda: _unhandled,
    {
        ast.Name: names.load,
        ast.Constant: lambda m, node: Const(node.value),
        ast.Attribute: _attribute,
        ast.Subscript: _subscript,
        ast.Slice: _slice,
        ast.Call: _call,
        ast.BinOp: _binary,
        ast.UnaryOp: _unary,
        ast.BoolOp: _boolean,
        ast.IfExp: _conditional,
        ast.Compare: _compare,
        ast.List: _sequence,
        ast.Tuple: _sequence,
        ast.Set: _sequence,
        ast.Dict: _dictionary,
        ast.ListComp: _comprehension,
        ast.SetComp: _comprehension,
        ast.GeneratorExp: _generator,
        ast.DictComp: _dictionary_comprehension,
        ast.JoinedStr: strings.formatted,
        ast.Lambda: lambda m, node: Function(m, node, m.frame.scope),
        ast.NamedExpr: _named,
        ast.Await: lambda m, node: m.evaluate(node.value),
        ast.Yield: _yield,
        ast.YieldFrom: _yield,
    },
)
