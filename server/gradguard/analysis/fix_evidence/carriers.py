"""The variable, attribute or list that takes a graph from one iteration into the next."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal

from gradguard import limits
from gradguard.analysis.fix_evidence import text_checks, training
from gradguard.analysis.fix_evidence.detach_points import GraphLink, comes_from
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    known_tensors,
    piece,
    within,
)
from gradguard.analysis.fix_evidence.syntax_tree import called_name, jumps
from gradguard.autograd.graph import Backward, Memory
from gradguard.hazards import Carrier, Piece
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Frame, Site
from gradguard.interpreter.functions import Function
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value

Kind = Literal["tensor", "tuple", "list", "pairs", "history"]


def find_carrier(
    index: EvaluationIndex, backward: Backward, earlier: Backward, links: list[GraphLink]
) -> Carrier | None:
    if not links:
        return None
    if found := _sum(index, backward, earlier, links[0]):
        return found
    holders = _first_loads(index, backward, earlier, links)
    lists = [use for use in holders if _grows(index, use.value, earlier)]
    if lists and not all(_is_history(index, use.value, backward) for use in lists):
        return None  # a replay buffer, whose items are to be detached on their way in
    if lists:
        return _named(index, backward, "history", _with_companions(index, lists, earlier))
    used_before = {(n.site.node, target) for n in earlier.reach for target, _ in n.edges}
    if not holders or all((user.site.node, maker) in used_before for user, maker in links):
        return None  # a value from before the loop, which the first iteration must not train either
    kinds = {
        _kind(value) for use in holders for value in choices(use.value) if known_tensors(value)
    }
    kind = kinds.pop() if len(kinds) == 1 else None
    if kind is None:
        return None
    return _named(index, backward, kind, holders) or _at_use(index, kind, holders)


def logged_loss(index: EvaluationIndex, earlier: Backward, links: list[GraphLink]) -> Piece | None:
    """`total += loss`, where the loss has its own backward."""
    loss = next(iter(earlier.reach), None)
    for node in (node for link in links for node in link):
        total = _accumulator(node.site.node, index.statement(node.site))
        for use in index.operands(node.site, node.time) if loss and total else ():
            is_loss = any(comes_from(t, loss) for t in known_tensors(use.value, depth=0) if loss)
            if is_loss and total and ast.unparse(use.node) != ast.unparse(total):
                return piece(use.site)
    return None


def _sum(
    index: EvaluationIndex, backward: Backward, earlier: Backward, link: GraphLink
) -> Carrier | None:
    user, maker = link
    site, tree = user.site, index.tree(user.site.frame)
    target = _accumulator(site.node, tree.statement(site.node))
    if target is None or maker not in list(earlier.reach)[: limits.FIX_NODES_BELOW_A_SUM]:
        return None
    end = within(backward.site, site.frame)
    pair = tree.siblings(site.node, end.node) if end else None
    first = pair[0] if pair else list(tree.statements(site.node))[-1]
    return Carrier("sum", (site.source.code(target),), site.source.span(first))


def _accumulator(node: ast.AST, statement: ast.stmt | None) -> ast.expr | None:
    """The `total` of `total += x` or `total = total + x`."""
    if not isinstance(getattr(node, "op", None), ast.Add | ast.Sub):
        return None
    if isinstance(node, ast.AugAssign):
        return node.target
    if isinstance(node, ast.BinOp) and isinstance(statement, ast.Assign):
        target = statement.targets[0]
        return target if ast.unparse(target) in map(ast.unparse, (node.left, node.right)) else None
    return None


def _first_loads(
    index: EvaluationIndex, backward: Backward, earlier: Backward, links: list[GraphLink]
) -> list[Use]:
    """Where the new iteration first gets hold of each old tensor."""
    wanted: set[Memory] = {
        variable.memory
        for user, maker in links
        for variable in user.inputs
        if comes_from(variable, maker)
    }
    found = []
    for use in index.between(earlier.time, backward.time):
        is_variable = isinstance(use.node, ast.Name | ast.Attribute)
        if is_variable and (
            held := wanted.intersection(t.memory for t in known_tensors(use.value))
        ):
            wanted -= held
            found.append(use)
    return [] if wanted else found


def _kind(value: Value) -> Kind | None:
    if not isinstance(value, SequenceValue):
        return "tensor"
    parts = [option for part in value.frozen_parts() for option in choices(part)]
    if not all(known_tensors(part, depth=0) for part in parts):  # the states of stacked LSTM cells?
        return "pairs" if all(_kind(part) == "tuple" for part in parts) else None
    return "tuple" if value.kind == "tuple" else "list"


def _grows(index: EvaluationIndex, value: Value, earlier: Backward) -> bool:
    """Whether it is a list that each iteration adds to. A bounded one is a replay buffer."""
    if not isinstance(value, SequenceValue) or value.limit is not None:
        return False
    times = [use.time for use in index.uses if use.value is value and _is_appended(index, use)]
    return bool(times) and times[0] < earlier.time <= times[-1]


def _is_history(index: EvaluationIndex, value: Value, backward: Backward) -> bool:
    """Whether the list is read as a whole, and some parameter learns through its items alone."""
    for use in index.uses:
        parent = index.parent(use) if use.value is value else None
        subscript = ast.unparse(parent.slice) if isinstance(parent, ast.Subscript) else ""
        if subscript == "-1" or text_checks.draws_entries(called_name(parent)):
            return False
    items = {node for tensor in known_tensors(value) for node, _ in tensor.history.edges}
    return training.learns_only_through(index, backward, items)


def _is_appended(index: EvaluationIndex, use: Use) -> bool:
    return getattr(index.parent(use), "attr", "") in ("append", "extend")


def _with_companions(index: EvaluationIndex, lists: list[Use], earlier: Backward) -> list[Use]:
    """Rewards are read beside the log-probabilities, and must stay in step with them."""
    found = {use.value: use for use in lists}
    reads = [use for use in index.uses if use.value in found and not _is_appended(index, use)]
    owners = {_owner_code(use) for use in reads} - {""}
    statements = {index.statement(use.site) for use in reads}
    for frame in dict.fromkeys(use.frame for use in reads):
        for use in index.by_frame[frame]:
            is_new = isinstance(use.value, SequenceValue) and use.value not in found
            if is_new and isinstance(use.node, ast.Name | ast.Attribute):
                is_beside = _owner_code(use) in owners or index.statement(use.site) in statements
                is_read = is_beside and not _is_appended(index, use)
                if is_read and _grows(index, use.value, earlier):
                    found[use.value] = use
    return list(found.values())


def _owner_code(use: Use) -> str:
    return ast.unparse(use.node.value) if isinstance(use.node, ast.Attribute) else ""


def _named(
    index: EvaluationIndex,
    backward: Backward,
    kind: Kind,
    holders: list[Use],
) -> Carrier | None:
    """In the innermost function around the backward that can reach them all."""
    for site in backward.site.stack():
        names = [_name_in(index, site.frame, use) for use in holders]
        if all(names) and (statement := index.statement(site)):
            last = _end_of_update(index, site, statement) if kind == "history" else statement
            if not jumps([last]):
                resets = [
                    _reset(index, use, name) for use, name in zip(holders, names, strict=True)
                ]
                calls = tuple(dict.fromkeys(resets)) if all(resets) and kind != "history" else ()
                return Carrier(
                    kind, tuple(dict.fromkeys(names)), site.source.span(last), resets=calls
                )
    return None


def _at_use(index: EvaluationIndex, kind: Kind, holders: list[Use]) -> Carrier | None:
    """For the state of a layer that is one of many. It must never be None there."""
    nodes = list(dict.fromkeys(use.node for use in holders))
    values = (v for node in nodes for use in index.by_node[node] for v in choices(use.value))
    site, statement = holders[0].site, index.statement(holders[0].site)
    if statement is None or any(use.frame.function is not site.frame.function for use in holders):
        return None
    if not all(isinstance(node, ast.Attribute) for node in nodes) or not all(
        map(known_tensors, values)
    ):
        return None
    names = tuple(dict.fromkeys(map(site.source.code, nodes)))
    return Carrier(kind, names, site.source.span(statement), is_at_use=True)


def _reset(index: EvaluationIndex, use: Use, name: str) -> str:
    """A call of the owner's `reset` method, if that sets the attribute and was forgotten."""
    node = use.node
    owner = index.beside(use, node.value) if isinstance(node, ast.Attribute) else None
    if not (owner and isinstance(owner.value, Instance)):
        return ""
    methods = (item for base in owner.value.cls.mro for item in base.attrs.items())
    for method, function in methods:
        if not (text_checks.resets_state(method) and isinstance(function, Function)):
            continue
        signature, body = function.node.args, list(ast.walk(function.node))
        stored = {
            n.attr for n in body if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Store)
        }
        callers = (frame.caller for frame in index.by_frame if frame.function is function)
        is_forgotten = all(c and c.function and c.function.name == "__init__" for c in callers)
        path, _, attribute = name.rpartition(".")
        if (
            attribute in stored
            and is_forgotten
            and len(signature.args) - len(signature.defaults) == 1
        ):
            return f"{path}.{method}()"
    return ""


def _end_of_update(index: EvaluationIndex, site: Site, statement: ast.stmt) -> ast.stmt:
    block = index.tree(site.frame).block(statement)
    for following in block[block.index(statement) + 1 :]:
        if jumps([following]):
            break
        statement = following
    return statement


def _name_in(index: EvaluationIndex, frame: Frame, use: Use) -> str:
    node = use.node
    if isinstance(node, ast.Name):
        is_same_code = use.frame.function is frame.function and use.frame.module is frame.module
        is_list = isinstance(use.value, SequenceValue) and use.value.kind != "tuple"
        return node.id if use.frame is frame or (is_same_code and is_list) else ""
    owner = index.beside(use, node.value) if isinstance(node, ast.Attribute) else None
    for code, value in _reachable(index, frame) if owner else ():
        if owner and value is owner.value and isinstance(node, ast.Attribute):
            return f"{code}.{node.attr}"
    return ""


def _reachable(index: EvaluationIndex, frame: Frame) -> Iterator[tuple[str, Value]]:
    """The objects that a function's variables lead to, nearest first."""
    uses = index.by_frame.get(frame, ())
    level = {use.node.id: use.value for use in uses if isinstance(use.node, ast.Name)}
    for _ in range(limits.FIX_ATTRIBUTE_DEPTH):
        objects = {k: v for k, v in level.items() if isinstance(v, Instance | Unknown)}
        yield from objects.items()
        level = {
            f"{code}.{name}": part
            for code, value in objects.items()
            for name, part in value.attrs.items()
            if name.isidentifier()
        }
