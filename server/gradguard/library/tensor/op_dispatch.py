"""Chooses the op table's row for a call, and binds the call's arguments to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from gradguard.guards import TRUE, Guard
from gradguard.interpreter.builtins import variadic
from gradguard.interpreter.choice import Choice, options_of, where
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Symbol, Unknown
from gradguard.interpreter.values import NO, YES, Arguments, Const, Flag, Value, constant, is_none
from gradguard.library.tensor import op_table, operations, roles, shapes
from gradguard.library.tensor.op_table import Op, names
from gradguard.library.tensor.operands import operand_tensors

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

Row = TypeVar("Row")

# The arguments whose value selects a variant of a row. These variants claim less than the plain
# row, so they are also for values that we cannot read.
_CAUTIOUS_FLAGS = names(
    "log_target label_smoothing ord n s batch_first bidirectional proj_size norm_first"
)
_FLAGS = _CAUTIOUS_FLAGS | names(
    "max_norm hard as_tuple track_running_stats return_indices return_inverse return_counts"
)
_WORDS = ("mode", "padding", "padding_mode", "p", "ord")
_ALIASES = {"x": "input", "self": "input", "axis": "dim", "src": "other", "exponent": "other"}
_EVALUATES_BY_DEFAULT = ("batch_norm", "alpha_dropout", "rrelu")


def call_row(m: Machine, find: Callable[[str], Op | None], name: str, args: Arguments) -> Value:
    """Calls the function or method `name`, which has a row."""
    short = name.rpartition(".")[2]
    op = find(name)
    assert op is not None
    if short.startswith("atleast_") and len(args.positional) > 1:
        each = (call_row(m, find, name, Arguments([value])) for value in args.positional)
        return SequenceValue(m, "tuple", each)
    if short in ("max", "min", "median", "nanmedian", "where"):
        op = _overload(m, find, name, args) or op
    elif len(op.arguments) > 1 and _has_scalar_operand(m, short, op, args):
        op = find(f"{name}[scalar]") or op
    bound = bind(m, op.arguments, args)
    op = variant(find, name, bound) or op
    if short == "scaled_dot_product_attention" and _is_fused_attention(bound):
        op = find(f"{name}[4d]") or op

    def run(row: Op) -> Value:
        result = operations.Application(
            m, short.strip("_") if "__" in short else short, row, bound
        ).run()
        return _into(m, short, result, out) if (out := args.keywords.get("out")) else result

    if "inplace" not in op.arguments and "training" not in op.arguments:
        return run(op)
    in_place, evaluating = find(f"{name}[inplace]") or op, find(f"{name}[eval]") or op
    default = NO if any(word in short for word in _EVALUATES_BY_DEFAULT) else YES
    is_training = TRUE
    if "training" in op.arguments:
        is_training = acts_as_in_training(m, bound, default)
    return by_mode(m, is_training, bound.get("inplace"), run, op, in_place, evaluating)


def acts_as_in_training(m: Machine, given: dict[str, Value], default: Value) -> Guard:
    """A dropout with a rate of 0 does not."""
    writes = constant(given.get("inplace", NO), True)
    is_off = where(m, given.get("p", YES), lambda rate: _is_zero(m, rate, writes))
    is_training = given.get("training", default).truth(m) if is_off != TRUE else TRUE
    return m.logic.without(is_training, is_off)


def _is_zero(m: Machine, rate: Value, writes: bool) -> Guard:
    """A rate that we cannot tell matters only where it decides whether there is a write."""
    if not (writes and isinstance(rate, Symbol)):
        return int(constant(rate) == 0)
    if isinstance(rate, Unknown) and rate.is_setting:
        return rate.below(m, 0, inclusive=True)
    claim = "the dropout rate is not 0"
    return m.logic.negate(rate.remember(claim, lambda: m.logic.assumption(claim)))


def by_mode(
    m: Machine,
    is_training: Guard,
    in_place: Value | None,
    run: Callable[[Op], Value],
    usual: Op,
    writing: Op,
    evaluating: Op,
) -> Value:
    """Runs the row that fits on each path."""
    logic = m.logic
    writes = in_place.truth(m) if in_place else 0
    if evaluating is usual or evaluating == usual:
        is_training = TRUE
    if is_training == TRUE and writes <= TRUE:
        return run(writing if writes else usual)
    rows = (usual, writing, evaluating)
    guards = (
        logic.without(is_training, writes),
        logic.both(is_training, writes),
        logic.negate(is_training),
    )
    choice = Choice([(Const(index), guard) for index, guard in enumerate(guards)])
    return choice.spread(m, lambda index: run(rows[constant(index)]))


def variant(find: Callable[[str], Row | None], name: str, bound: dict[str, Value]) -> Row | None:
    for argument, value in reversed(bound.items()):
        if argument in _WORDS and isinstance(word := constant(value), str):
            row = find(f"{name}[{word}]")
        elif argument in _FLAGS and constant(value, argument in _CAUTIOUS_FLAGS):
            row = find(f"{name}[{argument}]")
        elif argument == "output_size" and (sizes := shapes.sizes_in(value)):
            row = find(f"{name}[{'global' if max(sizes) == 1 else 'local'}]")
        else:
            continue
        if row is not None:
            return row
    return None


def bind(m: Machine, parameters: tuple[str, ...], args: Arguments) -> dict[str, Value]:
    bound: dict[str, Value] = {}
    for position, (name, value) in enumerate(zip(parameters, args.positional, strict=False)):
        if name[0] == "*":
            bound[name[1:]] = variadic(m, args.rest(position))
            break
        bound[name] = value
    for name, value in args.keywords.items():
        bound[name if name in parameters else _ALIASES.get(name, name)] = value
    return bound


def einsum(m: Machine, args: Arguments) -> Value:
    equation, listed = constant(args.get(0)), args.get(1)
    if isinstance(listed, SequenceValue) and (operands := listed.exact(m)):
        args = Arguments([args.positional[0], *operands])
    if len(args.positional) == 2 and (order := _permutation(equation)) is not None:
        dims = SequenceValue(m, "tuple", map(Const, order))
        return call_row(
            m, op_table.function, "torch.permute", Arguments([args.positional[1], dims])
        )
    op = op_table.einsum(equation) if isinstance(equation, str) else None
    # Torch sums over a dimension of size 1 first, and then saves the sum.
    found = map(shapes.geometry_of, args.positional[1:])
    if op and len(args.positional) == 3 and not any(g and 1 in g.shape for g in found):
        return operations.Application(m, "einsum", op, bind(m, op.arguments, args)).run()
    result = call_row(m, op_table.function, "torch.einsum", args)
    if len(args.positional) == 2:  # a diagonal is a view too
        for tensor, _ in operand_tensors(
            m, SequenceValue(m, "tuple", [result, args.positional[1]])
        ):
            tensor.memory.may_be_shared = True
    return result


def _permutation(equation: object) -> list[int] | None:
    """The order of the dimensions, if an einsum only rearranges them."""
    before, _, after = str(equation).replace(" ", "").partition("->")
    if before.isalpha() and sorted(after) == sorted(set(before)) == sorted(before):
        return [before.index(letter) for letter in after]
    return None


def _overload(
    m: Machine, find: Callable[[str], Op | None], name: str, args: Arguments
) -> Op | None:
    second = args.get(1, "other")
    if name.endswith("where"):
        return find(f"{name}[alone]") if len(args.values()) == 1 else None
    if second is not None and not _is_number(m, second, by_default=True):
        return find(f"{name}[other]")
    has_dim = second is not None or "dim" in args.keywords or "axis" in args.keywords
    return find(f"{name}[dim]") if has_dim else None


def _is_fused_attention(bound: dict[str, Value]) -> bool:
    found = [shapes.geometry_of(bound.get(name)) for name in ("query", "key", "value")]
    fitting = [g.shape for g in found if g and g.strides and g.strides[3:] == (1,)]
    is_plain = is_none(bound.get("attn_mask")) and constant(bound.get("dropout_p", NO)) == 0
    return is_plain and len(fitting) == 3 and len({(*s[:2], s[3]) for s in fitting}) == 1


def _has_scalar_operand(m: Machine, name: str, op: Op, args: Arguments) -> bool:
    position = {"lerp": 2, "scatter": 3}.get(name.rstrip("_"), 1)
    if name.startswith(("clamp", "clip")):
        bounds = [value for value in args.values()[1:] if not is_none(value)]
        return all(_is_number(m, value, by_default=True) for value in bounds)
    value = args.get(position, op.arguments[min(position, len(op.arguments) - 1)])
    value = value or args.keywords.get("exponent") or args.keywords.get("value")
    # Products save an operand only if it is a tensor, so there it costs nothing to suppose one.
    return value is not None and _is_number(m, value, "mul" not in name and "div" not in name)


def _is_number(m: Machine, value: Value, by_default: bool) -> bool:
    return all(
        isinstance(part, Const | Scalar | Flag)
        or (isinstance(part, Unknown) and by_default and not roles.is_tensor(part))
        for part, _ in options_of(value)
    )


def _into(m: Machine, name: str, result: Value, out: Value) -> Value:
    for tensor, guard in operand_tensors(m, out, is_sure=True):
        m.under(guard, operations.overwrite, m, tensor, name)
        made = shapes.geometry_of(result)
        if not (made and tensor.geometry and made.shape == tensor.geometry.shape):
            tensor.lay_out(None)  # torch resizes it
    return result if is_none(out) else out
