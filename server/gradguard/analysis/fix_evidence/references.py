"""Whether anything else refers to a tensor, and would miss a write that goes to a new one.

The question is about every caller, so a tensor that the function did not make itself is shared.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.analysis.fix_evidence import lifetimes, text_checks
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    is_followed,
    known_tensors,
    within,
)
from gradguard.analysis.fix_evidence.syntax_tree import (
    ParentMap,
    end,
    looks_up_variables,
    names,
    start,
)
from gradguard.autograd.graph import Memory
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Frame, Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.library.tensor.tensors import Pieces, Tensor

Holder = tuple[Frame, str]

# These make something of their operands and let go of them, or have an entry of their own.
_PASSING = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp, ast.Slice),
    *(ast.Lambda, ast.FormattedValue, ast.Expr, ast.If, ast.While, ast.Assert),
)
_WATCHERS = ("register_hook", "retain_grad", "data_ptr", "storage", "untyped_storage")
_SHARES_ITS_SCOPE = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.Lambda,
    ast.GeneratorExp,
    ast.Yield,
    ast.YieldFrom,
    ast.Global,
    ast.Nonlocal,
)


def is_private(
    index: EvaluationIndex,
    memory: Memory,
    site: Site,
    moment: Use | float,
    rebound: frozenset[str] = frozenset(),
) -> bool:
    """Whether, at this moment, only the site and the variables `rebound` there lead to the memory.

    What a call's hooks do has the same time as its result, so a use goes by its position.
    """
    uses = index.by_memory.get(memory, [])
    if isinstance(moment, Use):
        earlier = [use for use in uses if use.position < moment.position]
    else:
        earlier = [use for use in uses if use.time < moment]
    if earlier and not _is_made_in(index, earlier[0], site.frame):
        return False
    if may_be_hooked(index, earlier) or _is_read_again_in_statement(index, site, rebound):
        return False
    if not earlier and not isinstance(site.node, ast.Call):
        return False  # it is a hook's argument; only a call can make a tensor and write it at once
    holders: set[Holder] = set()
    for use in earlier:
        for holder in _holders(index, use):
            if holder is None:
                return False
            holders.add(holder)
    later = uses[len(earlier) :]
    return all(
        _is_followed_throughout(index, frame, name)
        and (frame is not site.frame or _is_always_own(index, site, name, memory))
        and (
            (frame is site.frame and name in rebound)
            or _is_done_with(index, (frame, name), site, later)
        )
        for frame, name in holders
    ) and not _waits_in_expression(index, site, earlier)


def may_be_hooked(index: EvaluationIndex, uses: list[Use]) -> bool:
    """A hook that was not followed may keep what goes into a layer, or comes out of it."""
    for use in uses if index.unseen_hooks or index.has_global_hooks else ():
        for call in (use.node, index.parent(use)):
            callees = choices(index.callee(use, call)) if isinstance(call, ast.Call) else ()
            layers = {each for each in callees if isinstance(each, Instance)}
            if layers and (index.has_global_hooks or layers & index.unseen_hooks):
                return True
    return False


def _is_read_again_in_statement(
    index: EvaluationIndex, site: Site, rebound: frozenset[str]
) -> bool:
    """In `x.sub_(1).mul_(x > 0)` the second `x` would not be the new tensor yet."""
    later = (
        node for node in ast.walk(index.statement(site) or site.node) if isinstance(node, ast.Name)
    )
    return any(node.id in rebound and start(node) >= end(site.node) for node in later)


def _is_made_in(index: EvaluationIndex, first: Use, frame: Frame) -> bool:
    if isinstance(first.node, ast.Call) and _may_return_its_input(index, first, first.node):
        return False
    is_computed = isinstance(first.node, ast.Call | ast.BinOp | ast.UnaryOp | ast.Compare)
    is_known = all(
        isinstance(v, Tensor) and not v.kind and not v.name for v in choices(first.value)
    )
    return is_computed and is_known and within(first.site, frame) is not None


def _may_return_its_input(index: EvaluationIndex, use: Use, call: ast.Call) -> bool:
    """As dropout does in eval mode, which the model may never have entered."""
    callees = choices(index.callee(use, call))
    kinds = [
        c.cls.name if isinstance(c, Instance) else getattr(c, "qualified", "") for c in callees
    ]
    is_dropout = any(map(text_checks.is_dropout, [*kinds, getattr(call.func, "attr", "")]))
    return is_dropout and not all(isinstance(a, ast.Call | ast.BinOp) for a in call.args[:1])


def _holders(index: EvaluationIndex, use: Use) -> Iterator[Holder | None]:
    """The variables that get this value. None stands for any other way of keeping it."""
    tree = index.tree(use.frame)
    parent = tree.parent(use.node)
    if isinstance(parent, ast.keyword | ast.Starred):
        parent = tree.parent(parent)
    if isinstance(parent, ast.Attribute):
        if parent.attr in _WATCHERS or not _is_called_at_once(index, use, parent):
            yield None
    elif isinstance(parent, ast.Call):
        if _keeps_argument(index, use, parent):
            yield None
    elif isinstance(parent, ast.AugAssign):
        if isinstance(use.value, SequenceValue):
            yield None
    elif isinstance(parent, ast.Assign | ast.AnnAssign):
        for target in parent.targets if isinstance(parent, ast.Assign) else [parent.target]:
            yield from _targets(index, use, target)
    elif isinstance(parent, ast.Tuple | ast.List | ast.ListComp):
        whole = index.beside(use, parent)  # the log has a list as it ends up, so it may have left
        inside = known_tensors(whole.value) if whole else []
        if not set(known_tensors(use.value)) <= set(inside):
            yield None
    elif isinstance(parent, ast.Return):
        if any(each.finalbody for each in tree.guarding(parent)):
            yield None  # the result waits while that block runs
    elif isinstance(parent, ast.Subscript):
        if parent.slice is use.node and _is_keyed(index, parent.value):
            yield None
    elif not isinstance(parent, _PASSING):
        yield None


def _is_keyed(index: EvaluationIndex, container: ast.expr) -> bool:
    """A dictionary keeps its keys, and tells tensors apart by identity."""
    values = (value for use in index.by_node.get(container, ()) for value in choices(use.value))
    return any(isinstance(value, Dictionary | Instance) for value in values)


def _targets(index: EvaluationIndex, use: Use, target: ast.expr) -> Iterator[Holder | None]:
    if isinstance(target, ast.Name):
        yield use.frame, target.id
    elif isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _targets(index, use, part)
    elif not (isinstance(target, ast.Subscript) and index.is_always_tensor(target.value)):
        yield None  # a tensor copies what is assigned to a part of it; all else keeps it


def _is_called_at_once(index: EvaluationIndex, use: Use, attribute: ast.Attribute) -> bool:
    """A bound method that is put aside keeps its tensor."""
    call = index.tree(use.frame).parent(attribute)
    if isinstance(call, ast.Call) and call.func is attribute:
        result = index.beside(use, call)
        return result is None or not isinstance(result.value, Unknown)
    return attribute.attr in (
        "data",
        "T",
        "mT",
        "shape",
        "ndim",
        "dtype",
        "device",
        "requires_grad",
    )


def _keeps_argument(index: EvaluationIndex, use: Use, call: ast.Call) -> bool:
    callee, result = index.callee(use, call), index.beside(use, call)
    if is_followed(callee):  # its statements are in the log, but not what a closure captures
        called = (f for f in index.by_frame if f.site and f.site.node is call)
        return any(_shares_its_scope(frame) for frame in called)
    if getattr(call.func, "id", "") in ("print", "len", "float", "int"):
        return False
    receiver = index.beside(use, call.func.value) if isinstance(call.func, ast.Attribute) else None
    if receiver and isinstance(receiver.value, SequenceValue | Dictionary):
        return True
    if result is None or any(isinstance(option, Unknown) for option in choices(callee)):
        return True
    return not all(isinstance(v, Tensor | SequenceValue | Pieces) for v in choices(result.value))


def _is_followed_throughout(index: EvaluationIndex, frame: Frame, name: str) -> bool:
    """A branch that the model never took may give the variable another tensor, or read it."""
    tree = index.tree(frame)
    for node in ast.walk(_scope(frame)):
        if isinstance(node, ast.Global | ast.Nonlocal) and name in node.names:
            return False
        if _captures(node, name):
            return False
        if frame.function and isinstance(node, ast.Name) and node.id == name:
            statement = tree.statement(node)
            if statement and not any(part in index.by_node for part in ast.walk(statement)):
                return False
            if isinstance(node.ctx, ast.Load) and node not in index.by_node:
                return False
    return True


def _captures(node: ast.AST, name: str) -> bool:
    """These take the variable's value at once, where the model takes it later or never."""
    if isinstance(node, ast.arguments):
        return name in names([*node.defaults, *filter(None, node.kw_defaults)], ast.Load)
    if isinstance(node, ast.GeneratorExp):
        return name in names([node.generators[0].iter], ast.Load)
    return looks_up_variables(node)


def _is_always_own(index: EvaluationIndex, site: Site, name: str, memory: Memory) -> bool:
    """Where the model always took `if wide: x = f(x)`, another caller's `x` may be shared."""
    assignments = lifetimes.assignments_before(index.tree(site.frame), site.node, name)
    if assignments is None:
        return False
    for assignment in assignments:
        value = getattr(assignment, "value", None)
        if value is None:
            return False
        for use in index.by_node.get(value, ()):
            tensors = known_tensors(use.value) if use.frame is site.frame else []
            for first in (index.by_memory[t.memory][0] for t in tensors if t.memory is not memory):
                if isinstance(value, ast.Name) or not _is_made_in(index, first, site.frame):
                    return False
    return True


def _is_done_with(index: EvaluationIndex, holder: Holder, site: Site, later: list[Use]) -> bool:
    frame, name = holder
    if frame.function is None:
        return False  # other modules and cells can read a global
    if _shares_its_scope(frame):
        return False
    if frame is not site.frame:
        return True  # it has returned, since the tensor was made within the site's frame
    statement = index.statement(site) or site.node
    is_renewed = isinstance(statement, ast.Assign) and name in names(statement.targets, ast.Store)
    if not is_renewed and lifetimes.is_read_after(index.tree(frame), site.node, name):
        return False
    return not any(use.frame is frame and getattr(use.node, "id", "") == name for use in later)


def _waits_in_expression(index: EvaluationIndex, site: Site, earlier: list[Use]) -> bool:
    """In `x + x.relu_()` the first operand is a reference too."""
    statement = index.statement(site)
    return statement is None or any(
        use.frame is site.frame
        and isinstance(use.node, ast.Name)
        and ParentMap.contains(statement, use.node)
        and not ParentMap.contains(site.node, use.node)
        for use in earlier
    )


def _shares_its_scope(frame: Frame) -> bool:
    scope = _scope(frame)
    takes_any_keyword = bool(frame.function and frame.function.node.args.kwarg)
    inner = (node for node in ast.walk(scope) if node is not scope)
    return takes_any_keyword or any(isinstance(node, _SHARES_ITS_SCOPE) for node in inner)


def _scope(frame: Frame) -> ast.AST:
    return frame.function.node if frame.function else frame.module.source.tree
