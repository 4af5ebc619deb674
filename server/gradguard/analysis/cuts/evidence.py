"""What the fixes of a cut, and of a pile of graphs, may change."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from gradguard.analysis.cuts.root import Root, around
from gradguard.analysis.fix_evidence.syntax_tree import ParentMap
from gradguard.autograd.graph import Backward, Derivation, behind
from gradguard.autograd.tape import REQUIRES_GRAD
from gradguard.guards import TRUE
from gradguard.hazards import FixEvidence, Piece
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.frames import Site
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import Value
from gradguard.library.tensor import derivations, roles
from gradguard.library.tensor.provenance import Cut, Version
from gradguard.library.tensor.tensors import Tensor

_DROPPED = ("detach", "data", "item")
# These refuse a tensor that requires grad, or do something else with a tensor than with a number.
_NEED_A_PLAIN_VALUE = ("numpy", derivations.THROUGH_NUMPY, REQUIRES_GRAD, derivations.LITERAL)


def of_cut(root: Root, cut: Cut, backward: Backward) -> FixEvidence:
    made, node = cut.derivation, cut.site.node
    if _serves_another_backward(root, cut, backward):
        return FixEvidence()
    if cut.kind in ("gradient", "checkpoint"):
        is_direct = cut.kind == "checkpoint" or not _was_freed(cut, backward, but_by=node)
        return FixEvidence(rejoin=cut.kind if is_direct else None)
    if _was_freed(cut, backward) or not _is_only_way(root, cut, backward):
        return FixEvidence()
    if cut.kind == "no-grad":
        return FixEvidence(rejoin="mode" if _is_plain_switch(cut) else None)
    if made.operation in _DROPPED and _ends_in(node, made.operation):
        return FixEvidence(rejoin="drop" if _stays_a_tensor(root, cut) else None)
    given = made.inputs.get("input")
    if made.operation == derivations.LITERAL and isinstance(given, list):
        are_tensors = all(_is_tensor(part) for part, _ in given)
        return FixEvidence(rejoin="stack" if are_tensors else None)
    is_copy = (
        made.operation == derivations.LITERAL and isinstance(given, Value) and _is_tensor(given)
    )
    return FixEvidence(rejoin="clone" if is_copy else None)


def is_for_numpy(root: Root, cut: Cut, backward: Backward) -> bool:
    """Whether the cut value becomes an array on its way to the loss."""
    way = root.provenance.walk(root.provenance.loss(backward), cut.derivation.time)
    arrays = (v.derivation for v in way if v.derivation and v.derivation.operation == "numpy")
    return cut.kind == "detach" and any(_follows(root, each, cut) for each in arrays)


def of_pile(
    root: Root, site: Site, holder: ast.expr, values: list[Version], is_spent: bool
) -> FixEvidence:
    """The added tensors. A function that is handed one may be handed numbers by other callers."""
    found = list(_expressions(root, site, holder, values))
    if not found:
        return FixEvidence()
    is_own = all(each.frame is site.frame for each in found) and any(
        each.site.frame is site.frame for each in root.backwards
    )
    pieces = (Piece(each.source.span(each.node), each.source.code(each.node)) for each in found)
    return FixEvidence(detach_points=tuple(pieces), is_never_differentiated=is_spent and is_own)


def _expressions(root: Root, site: Site, holder: ast.expr, values: list[Version]) -> Iterator[Site]:
    wanted, text = [each.value for each in values], site.source.code(holder)
    evaluated = _evaluated(root, site)
    for node, value in evaluated.items():
        is_added = any(option in wanted for option in _tensors_of(value))
        if not is_added or site.source.code(node) == text or not _is_tensor(value):
            continue
        if any(
            ParentMap.contains(outer, node) and outer is not node and given is value
            for outer, given in evaluated.items()
        ):
            continue
        parts = [
            (inner, given)
            for inner, given in evaluated.items()
            if ParentMap.contains(node, inner) and isinstance(inner, ast.Name) and _has_graph(given)
        ]
        call = site.frame.site
        passed = _passed(root, call, parts[0][1]) if call and len(parts) == 1 else None
        is_argument = (
            site.frame.arguments and parts and parts[0][1] in site.frame.arguments.values()
        )
        if not is_argument:
            yield Site(node, site.frame)
        elif passed:
            yield passed


def _passed(root: Root, call: Site, value: Value) -> Site | None:
    found = [node for node, given in _evaluated(root, call).items() if given is value]
    return Site(found[-1], call.frame) if found and _is_tensor(value) else None


def _evaluated(root: Root, site: Site) -> dict[ast.expr, Value]:
    """The parts of the site's code, each with its last value in the site's frame."""
    inner = set(ast.walk(site.node)) - {site.node}
    evaluations = root.state.machine.evaluations
    return {n: value for n, value, frame, _ in evaluations if frame is site.frame and n in inner}


def _tensors_of(value: Value) -> Iterator[Value]:
    for option, _ in options_of(value):
        yield (isinstance(option, Unknown) and roles.known(option).tensor) or option


def _is_tensor(value: Value) -> bool:
    return all(
        isinstance(each, Tensor) or (isinstance(each, Unknown) and roles.is_tensor(each))
        for each, _ in options_of(value)
    )


def _has_graph(value: Value) -> bool:
    return any(isinstance(each, Tensor) and each.history.edges for each in _tensors_of(value))


def _was_freed(cut: Cut, backward: Backward, but_by: ast.AST | None = None) -> bool:
    return any(
        earlier.site.node not in (backward.site.node, but_by)
        for node in behind(cut.edges)
        for _, earlier in getattr(node, "freed", ())
    )


def _serves_another_backward(root: Root, cut: Cut, backward: Backward) -> bool:
    """Without the cut, both would run through one graph, and the first would free it."""

    def is_other_cut(version: Version) -> bool:
        made = version.derivation
        return bool(made and made.cut and Cut(made, []).site.node is not cut.site.node)

    others = (each for each in root.backwards if each.site.key() != backward.site.key())
    together = (each for each in others if root.logic.both(each.when, backward.when))
    losses = (version for each in together for version in root.provenance.loss(each))
    way = root.provenance.walk(losses, skip=is_other_cut)
    return any(version.derivation is cut.derivation for version in way)


def _is_only_way(root: Root, cut: Cut, backward: Backward) -> bool:
    """Whether the graph would get through to the loss, once this cut is gone."""
    provenance = root.provenance
    for version in provenance.walk(provenance.loss(backward), cut.derivation.time):
        made = version.derivation
        if made is None or made.number <= cut.derivation.number:
            continue
        is_same = made.site.node is cut.site.node or (
            made.switch and made.switch.site.node is cut.site.node and made.cut == cut.kind
        )
        is_obstacle = made.operation in _NEED_A_PLAIN_VALUE or (made.cut and not is_same)
        if is_obstacle and not is_same and _follows(root, made, cut):
            return False
    return True


def _follows(root: Root, made: Derivation, cut: Cut) -> bool:
    earlier = root.provenance.walk(root.provenance.inputs(made), cut.derivation.time)
    return any(each.derivation is cut.derivation for each in earlier)


def _stays_a_tensor(root: Root, cut: Cut) -> bool:
    """Nothing else in the program turns the cut value into an array, or hands it to a library."""
    provenance, evaluations = root.provenance, root.state.machine.evaluations
    since = cut.derivation.time
    for node, value, _, time in evaluations:
        is_array = isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "numpy"
        is_library = isinstance(value, Unknown) and value.made_by and not value.tag
        if since <= time and (is_array or is_library):
            versions = provenance.read(value, sys.maxsize, TRUE)  # as it is in the end
            if any(each.derivation is cut.derivation for each in provenance.walk(versions, since)):
                return False
    return True


def _is_plain_switch(cut: Cut) -> bool:
    """A decorator, or a `with` of its own, around code that neither writes nor leaves torch."""
    nodes = around(cut.site)
    block = next((n for n in reversed(nodes) if isinstance(n, ast.With)), None)
    if block is None or block.items[0].context_expr is not cut.site.node:
        function = next(
            (
                each
                for each in ast.walk(cut.site.source.tree)
                if cut.site.node in getattr(each, "decorator_list", ())
            ),
            None,
        )
        return function is not None and not any(map(_needs_no_grad, ast.walk(function)))
    return len(block.items) == 1 and not any(map(_needs_no_grad, ast.walk(block)))


def _needs_no_grad(node: ast.AST) -> bool:
    name = node.attr if isinstance(node, ast.Attribute) else ""
    is_write = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_write or isinstance(node, ast.AugAssign) or name == "numpy" or name.endswith("_")


def _ends_in(node: ast.AST, name: str) -> bool:
    member = node.func if isinstance(node, ast.Call) and not node.args else node
    return isinstance(member, ast.Attribute) and member.attr == name
