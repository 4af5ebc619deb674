"""The expressions whose values get saved, and whether a copy could stand in for each."""

from __future__ import annotations

import ast

from gradguard import limits
from gradguard.analysis.fix_evidence import references
from gradguard.analysis.fix_evidence.evaluation_index import (
    EvaluationIndex,
    Use,
    choices,
    is_followed,
    known_tensors,
    piece,
)
from gradguard.autograd.graph import Slot, Write
from gradguard.gaps import Reason
from gradguard.hazards import Piece
from gradguard.interpreter.frames import Site
from gradguard.interpreter.symbols import Unknown
from gradguard.library.tensor.tensors import Tensor


def find_saved_expressions(index: EvaluationIndex, write: Write) -> tuple[tuple[Piece, ...], bool]:
    """For all that this line overwrites; nothing if some of it has no expression, as a weight."""
    found: dict[ast.AST, tuple[Piece, bool]] = {}
    for backward in index.state.tape.backwards:
        for slot, _, cause in backward.failures:
            if not (isinstance(cause, Write) and cause.site.node is write.site.node):
                continue
            is_inside = any(call.is_same_code(slot.site) for call in list(cause.site.stack())[1:])
            if slot.role == "gradient" or (slot.site is not slot.node.site and is_inside):
                return (), False  # a checkpoint would write to the copy of its input
            if slot.is_read_again:
                return (), False  # the second run would copy the new value
            is_result = slot.role == "output"
            uses = _results(index, slot, cause) if is_result else _operands(index, slot)
            if not uses:
                return (), False
            for use, site in uses:
                if use.node not in found:
                    check = _can_copy_result if is_result else _can_copy_operand
                    is_exact = _can_be_cloned(index, use) and check(index, use.node, site)
                    found[use.node] = piece(use.site), is_exact and not _updates(slot, use, site)
    if len(found) > limits.FIX_CLONES:
        index.state.machine.give_up(Reason.LARGE_FIX)
        return (), False
    pieces = sorted(each for each, _ in found.values())
    return tuple(pieces), all(is_exact for _, is_exact in found.values())


def can_copy(index: EvaluationIndex, use: Use) -> bool:
    """Whether a clone of this expression changes nothing, be it an operand or a result."""
    tree, operation = index.tree(use.frame), index.parent(use)
    while isinstance(operation, ast.Attribute | ast.keyword | ast.Tuple | ast.List):
        operation = tree.parent(operation)
    is_operand = isinstance(operation, ast.Call | ast.BinOp | ast.UnaryOp | ast.AugAssign)
    return _can_be_cloned(index, use) and (
        _can_copy_result(index, use.node, use.site)
        or (
            is_operand
            and _can_copy_operand(index, use.node, Site(operation or use.node, use.frame))
        )
    )


def _can_be_cloned(index: EvaluationIndex, use: Use) -> bool:
    """An f-string may print the expression's own text, as `f"{x = }"` does."""
    statement = index.statement(use.site) or use.node
    strings = (node for node in ast.walk(statement) if isinstance(node, ast.JoinedStr))
    is_quoted = any(use.node in ast.walk(string) for string in strings)
    return index.is_always_tensor(use.node) and not is_quoted


def _operation(slot: Slot) -> Site:
    """For a custom Function, its call: a copy made inside has no graph for a second derivative."""
    site: Site = slot.site
    is_inside = getattr(getattr(site.node, "func", None), "attr", "") == "save_for_backward"
    return (site.frame.site or site) if is_inside else site


def _operands(index: EvaluationIndex, slot: Slot) -> list[tuple[Use, Site]]:
    site = _operation(slot)
    return [
        (use, site)
        for use in index.operands(site, slot.node.time)
        if any(
            tensor is slot.variable or tensor.memory is slot.memory
            for tensor in known_tensors(use.value, depth=0)
        )
    ]


def _results(index: EvaluationIndex, slot: Slot, write: Write) -> list[tuple[Use, Site]]:
    site = _operation(slot)
    uses = index.by_node.get(site.node, ())
    use = next((u for u in uses if u.frame is site.frame and u.time >= slot.node.time), None)
    is_it = use and any(t.memory is slot.memory for t in known_tensors(use.value, depth=0))
    is_it = is_it and isinstance(site.node, ast.Call | ast.BinOp)
    return [(use, site)] if use and is_it and use.time < write.time else []


def _can_copy_operand(index: EvaluationIndex, node: ast.AST, site: Site) -> bool:
    """Each time, the operation must leave the tensor as it is and make a new one."""
    if not isinstance(site.node, ast.Call) and _may_be_a_number(index, node, site):
        return False
    written = [run.write for run in index.writes]
    for use in index.by_node[node]:
        memories = {tensor.memory for tensor in known_tensors(use.value)}
        whole = index.beside(use, site.node)
        if isinstance(site.node, ast.Call):
            callees = choices(index.callee(whole or use, site.node))
            if not whole or any(isinstance(c, Unknown) or is_followed(c) for c in callees):
                return False
        if whole and any(tensor.memory in memories for tensor in known_tensors(whole.value)):
            return False
        until = whole.time if whole else _own_write(written, use, site)
        if any(use.time < w.time <= until and w.variable.memory in memories for w in written):
            return False
    return True


def _own_write(written: list[Write], use: Use, site: Site) -> float:
    """When a statement such as `x *= y` writes."""
    own = (w.time for w in written if w.site.node is site.node and w.time > use.time)
    return next(own, use.time)


def _may_be_a_number(index: EvaluationIndex, node: ast.AST, site: Site) -> bool:
    """An operator also takes numbers, which a caller that the model did not see may pass."""
    function = site.frame.function
    if not (function and isinstance(node, ast.Name)):
        return False
    parameters = [n.arg for n in ast.walk(function.node.args) if isinstance(n, ast.arg)]
    if node.id not in parameters:
        return False
    return not any(
        isinstance(part, ast.Attribute) and getattr(part.value, "id", "") == node.id
        for part in ast.walk(function.node)
    ) and any(
        part not in index.by_node
        and getattr(part, "attr", getattr(part, "id", "")) == function.name
        for source in {site.source, index.state.machine.main.source}
        for part in ast.walk(source.tree)
    )


def _can_copy_result(index: EvaluationIndex, node: ast.AST, site: Site) -> bool:
    """Each time, nothing else may refer to the result: an in-place ReLU returns its input."""
    if references.may_be_hooked(index, index.by_node[node]):
        return False
    for use in index.by_node[node]:
        for tensor in known_tensors(use.value):
            is_new = index.by_memory[tensor.memory][0] is use
            if tensor.kind or not (is_new or _is_only_reference(index, tensor, use)):
                return False
    return True


def _is_only_reference(index: EvaluationIndex, tensor: Tensor, use: Use) -> bool:
    statement = index.statement(use.site)
    is_whole_value = isinstance(statement, ast.Assign) and statement.value is use.node
    targets = getattr(statement, "targets", ()) if is_whole_value else ()
    rebound = frozenset(target.id for target in targets if isinstance(target, ast.Name))
    return not tensor.memory.may_be_shared and references.is_private(
        index, tensor.memory, use.site, use, rebound
    )


def _updates(slot: Slot, use: Use, site: Site) -> bool:
    """Batch norm changes the statistics that it is given, and the model sees no write."""
    first = next(iter(getattr(site.node, "args", ())), None)
    name = slot.node.operation
    return (
        name in ("batch_norm", "instance_norm") and slot.role != "output" and use.node is not first
    )
