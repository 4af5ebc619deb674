"""What would change if an in-place write made a new tensor."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradguard.analysis.events import written_expression
from gradguard.analysis.fix_evidence import references, text_checks
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    known_tensors,
    piece,
)
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap, called_name, names, start
from gradguard.analysis.fix_evidence.write_log import LoggedWrite
from gradguard.autograd.graph import Leaf, Node, Write, behind
from gradguard.hazards import Overwrite
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Scalar, Unknown
from gradguard.interpreter.values import Const, Value
from gradguard.library.tensor.numpy_arrays import Array
from gradguard.library.tensor.tensors import SOME_FLOAT, Tensor

# Their result has the dtype of the tensor that they are called on.
_NEVER_PROMOTES = re.compile(r"masked|index|scatter|squeeze|transpose|^t_|tri[lu]|relu|neg|abs")
# Autocast leaves these alone, so with a number as the operand they keep the dtype.
_NEVER_AUTOCAST = re.compile(
    r"i?(add|sub|mul|truediv|div|clamp|clip|sigmoid|tanh|round|floor|ceil)_?"
)
_MAKES_CONTIGUOUS = re.compile(r"masked|index|scatter|tri[lu]|cum|add(b?mm|mv|r)|renorm")
# On a weight, these enforce a constraint and compute nothing of the forward.
_PROJECTS = re.compile(r"clamp|clip|renorm|fill_|zero_|copy_|normal_|uniform_")


def describe_overwrite(index: EvaluationIndex, write: Write) -> Overwrite:
    switch = _switch(write)
    runs = [
        run
        for run in index.writes
        if run.write.site.node is write.site.node
        or (switch and run.write.origin and run.write.origin.site.node is switch.node)
    ]
    leaf, target = write.variable.history.leaf, written_expression(write)
    is_weight = any(
        getattr(v, "kind", "") == "parameter" for v in (write.variable, leaf and leaf.variable)
    )
    return Overwrite(
        is_private=all(_is_private(index, run, bool(switch)) for run in runs)
        and (switch is None or _is_always_followed(index, write, switch))
        and not (switch and _is_shown(index, switch)),
        keeps_dtype=all(_keeps_dtype(index, run.write) for run in runs),
        keeps_layout=all(_keeps_layout(run.write) for run in runs),
        is_item=isinstance(target, ast.Subscript) and not index.is_always_tensor(target.value),
        is_list=write.variant == "collective" and not (target and index.is_always_tensor(target)),
        is_array=_is_array(index, write),
        is_weight=is_weight,
        is_update=_is_update(index, write, is_weight),
        carries_gradient=_carries_gradient(index, write),
        is_read_later=_is_in_forward(write, index.statement(write.site) or write.site.node),
        argument=piece(write.site, target) if switch and target else None,
        switch=piece(switch) if switch else None,
    )


def _is_update(index: EvaluationIndex, write: Write, is_weight: bool) -> bool:
    site = write.site
    statement = index.statement(site) or site.node
    if text_checks.uses_gradient(site.source.code(statement)):
        return True
    if _is_in_forward(write, statement) and not (is_weight and _PROJECTS.search(write.operation)):
        return False
    others = (use.value for use in _other_operands(index, write))
    return is_weight or not any(
        t.history.requires for value in others for t in known_tensors(value)
    )


def _carries_gradient(index: EvaluationIndex, write: Write) -> bool:
    """A mix of weights, as in `tau * p + (1 - tau) * target`, has a graph that nobody needs."""
    values = [t for use in _other_operands(index, write) for t in known_tensors(use.value)]
    graph = behind(edge for tensor in values for edge in tensor.history.edges)
    own = write.variable.history.leaf
    trains_others = any(isinstance(each, Leaf) and each is not own for each in graph)
    functions = (site.frame.function for site in write.site.stack())
    is_in_forward = any(each and each.name == "forward" for each in functions)
    saved = (slot.variable for each in graph if isinstance(each, Node) for slot in each.slots)
    has_data = any(variable and not variable.history.leaf for variable in saved)
    return trains_others and (is_in_forward or has_data)


def _is_in_forward(write: Write, statement: ast.AST) -> bool:
    """Whether the function goes on to compute its result from the written variable."""
    function, target = write.site.frame.function, written_expression(write)
    while isinstance(target, ast.Subscript):
        target = target.value
    if function is None or text_checks.runs_backward(function.text):
        return False
    if not isinstance(statement, ast.Expr | ast.AugAssign) and statement is not write.site.node:
        return True
    later = [
        n
        for n in ast.walk(function.node)
        if isinstance(n, ast.stmt) and start(n) > start(statement)
    ]
    gives_result = any(isinstance(node, ast.Return) and node.value for node in later)
    return gives_result and getattr(target, "id", "") in names(later, ast.Load)


def _switch(write: Write) -> Site | None:
    """The call that asked for the write: a layer's constructor, or a function with a flag."""
    if write.origin:
        site = write.origin.site
        return site if isinstance(site.node, ast.Call) and "Norm" not in write.operation else None
    node = write.site.node
    if not isinstance(node, ast.Call) or write.operation.endswith("_"):
        return None
    is_flagged = any(keyword.arg == "inplace" for keyword in node.keywords) or any(
        isinstance(argument, ast.Constant) and argument.value is True for argument in node.args[-1:]
    )
    return write.site if is_flagged and "norm" not in write.operation else None


def _is_private(index: EvaluationIndex, run: LoggedWrite, is_switched: bool) -> bool:
    write = run.write
    site, memory = write.site, write.variable.memory
    statement = index.statement(site)
    if statement is None or write.kind != "write" or memory.may_be_shared:
        return False
    if write.variant == "collective" and getattr(site.node, "keywords", None):
        return False  # with `async_op`, the write comes later
    uses = index.by_memory.get(memory, ())
    aliases = [t for use in uses for t in known_tensors(use.value) if t.memory is memory]
    for tensor in (write.variable, *aliases):
        if getattr(tensor, "kind", "") or tensor.history.leaf:
            return False  # a copy would be no leaf, and get no `.grad`
        if tensor.history.requires and not run.has_gradients_on:
            return False  # a copy would have no graph
    if isinstance(statement, ast.AugAssign) and not _is_always_tensor(index, site, statement):
        return False
    is_statement = site.node in (statement, *_chain(getattr(statement, "value", None)))
    if isinstance(statement, ast.Assign) and site.node is not statement:
        # `x = f(x.relu_())`: the statement gives `x` a new value anyway, if it reads it no more.
        bound = {target.id for target in statement.targets if isinstance(target, ast.Name)}
        outside = [n for n in ast.walk(statement.value) if not ParentMap.contains(site.node, n)]
        rebound = bound - names((n for n in outside if isinstance(n, ast.Name)), ast.Load)
    elif (
        is_statement
        and not is_switched
        and (site.node is statement or isinstance(statement, ast.Expr))
    ):
        target = written_expression(write)
        while isinstance(target, ast.Subscript | ast.Attribute):
            is_other_view = isinstance(target, ast.Attribute) and target.attr != "data"
            if is_other_view or not index.is_always_tensor(target.value):
                return False
            target = target.value
        rebound = {target.id} if isinstance(target, ast.Name) else set()
    else:
        rebound = set()
    if not is_switched and not _is_written_directly(write):
        return False
    return references.is_private(index, memory, site, write.time, frozenset(rebound))


def _is_always_tensor(index: EvaluationIndex, site: Site, update: ast.AugAssign) -> bool:
    """A sum may start as a number or a list on another path."""
    scope = site.frame.function.node if site.frame.function else site.source.tree
    name = getattr(update.target, "id", "")
    return not any(
        isinstance(value, Const | Scalar | SequenceValue)
        for node in ast.walk(scope)
        if isinstance(node, ast.Assign)
        and any(getattr(t, "id", None) == name for t in node.targets)
        for use in index.by_node.get(node.value, ())
        for value in choices(use.value)
    )


def _is_array(index: EvaluationIndex, write: Write) -> bool:
    uses = index.by_memory.get(write.variable.memory, ())
    values = (value for use in uses for value in choices(use.value))
    return any(
        isinstance(value, Array) and value.tensor.counter is write.variable.counter
        for value in values
    )


def _chain(node: ast.AST | None) -> Iterator[ast.Call]:
    """The calls of `x.mul_(a).add_(b)`, each of which writes `x`."""
    while isinstance(node, ast.Call):
        yield node
        if not (isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_")):
            return
        node = node.func.value


def _is_written_directly(write: Write) -> bool:
    """Not as one of a list, nor through `.data = ...`, nor as an argument of another function."""
    node = write.site.node
    if isinstance(node, ast.Call) and not any(keyword.arg == "out" for keyword in node.keywords):
        return (
            getattr(node.func, "attr", "") == write.operation and "foreach" not in write.operation
        )
    return True


def _is_always_followed(index: EvaluationIndex, write: Write, switch: Site) -> bool:
    """A layer may also be called in code that the model never ran, and relied on there."""
    if not write.origin:
        return True
    holder = index.tree(switch.frame).parent(switch.node)
    if not isinstance(holder, ast.Assign | ast.AnnAssign | ast.Call | ast.List | ast.Tuple):
        return False  # a factory, which any file may call
    layers = {
        value.name
        for use in index.by_node.get(switch.node, ())
        for value in choices(use.value)
        if isinstance(value, Instance)
    }
    owner = switch.frame.function and switch.frame.function.owner
    scope = getattr(owner, "node", None) or switch.source.tree
    return all(
        node in index.by_node
        for node in ast.walk(scope)
        if isinstance(node, ast.Attribute | ast.Name)
        and isinstance(node.ctx, ast.Load)
        and getattr(node, "attr", getattr(node, "id", "")) in layers
    )


def _is_shown(index: EvaluationIndex, switch: Site) -> bool:
    """`print(model)` and a pickled model show each layer's `inplace`, and code can read it."""
    layers = {
        use.value for use in index.by_node.get(switch.node, ()) if isinstance(use.value, Instance)
    }
    printed = [
        use.value
        for use in index.uses
        if isinstance(use.value, Instance)
        and (
            isinstance(parent := index.parent(use), ast.FormattedValue)
            or called_name(parent) in ("print", "str", "repr", "ascii", "format")
            or isinstance(getattr(parent, "op", None), ast.Mod)
            or getattr(parent, "attr", "") in ("__repr__", "__str__")
            or (use.value in layers and _may_read_flag(parent))
        )
    ]
    handed = [value for each in index.state.exposures for value in each.given]
    if not layers.isdisjoint(index.reach.from_values([*printed, *handed])):
        return True
    sources = {frame.module.source for frame in index.by_frame} if layers else ()
    nodes = (node for each in sources if "inplace" in each.text for node in ast.walk(each.tree))
    return any(_reads_flag_unseen(index, node, layers) for node in nodes)


def _may_read_flag(parent: ast.AST | None) -> bool:
    is_attribute = getattr(parent, "attr", "") in ("__dict__", "extra_repr")
    return is_attribute or called_name(parent) in ("getattr", "vars")


def _reads_flag_unseen(index: EvaluationIndex, node: ast.AST, layers: set[Instance]) -> bool:
    """Whether it asks for the `inplace` of something that may be one of the layers."""
    if isinstance(node, ast.Attribute) and node.attr == "inplace":
        owners = [node.value] if isinstance(node.ctx, ast.Load) else []
    elif isinstance(node, ast.Call) and called_name(node) in ("getattr", "attrgetter"):
        is_flag = any(getattr(each, "value", "") == "inplace" for each in node.args)
        owners = node.args[:1] if is_flag else []
    else:
        return False
    for owner in owners:
        values = [value for use in index.by_node.get(owner, ()) for value in choices(use.value)]
        if not values and getattr(owner, "id", "") != "self":
            return True
        if any(value in layers or not isinstance(value, Instance) for value in values):
            return True
    return False


def _keeps_dtype(index: EvaluationIndex, write: Write) -> bool:
    if _NEVER_PROMOTES.search(write.operation):
        return True
    others = [value for use in _other_operands(index, write) for value in choices(use.value)]
    tensors = [value for value in others if not _is_number(value)]
    if not tensors and _NEVER_AUTOCAST.fullmatch(write.operation):
        return True
    if index.state.may_cast or index.is_forward_alone or index.has_unseen_hooks_on_weights:
        return False
    dtype = getattr(write.variable, "dtype", "")
    fitting = (dtype, "int64") if dtype.startswith("float") else (dtype,)
    is_known = dtype not in ("", SOME_FLOAT)
    return all(isinstance(each, Tensor) and is_known and each.dtype in fitting for each in tensors)


def _is_number(value: Value) -> bool:
    return isinstance(value, Const | Scalar) or (isinstance(value, Unknown) and value.is_setting)


def _keeps_layout(write: Write) -> bool:
    """An elementwise result has the strides of its first operand. The others are contiguous."""
    geometry = write.variable.geometry if isinstance(write.variable, Tensor) else None
    return not _MAKES_CONTIGUOUS.search(write.operation) or bool(
        geometry and geometry.is_contiguous()
    )


def _other_operands(index: EvaluationIndex, write: Write) -> list[Use]:
    target = written_expression(write)
    return [use for use in index.operands(write.site, write.time) if use.node is not target]
