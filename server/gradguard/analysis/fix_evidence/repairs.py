"""The changes that give a lost parameter to its optimizer. Each is None where it might not run."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable

from gradguard.analysis.fix_evidence.syntax_tree import (
    ParentMap,
    called_name,
    is_path,
    names,
    start,
)
from gradguard.hazards import Piece, Repair
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import Value
from gradguard.library.nn import module as nn_module

_OF_LISTS = ("append", "extend")
_OF_DICTIONARIES = ("items", "keys", "values", "update")
_TAKE_ANY_ITERABLE = ("len", "enumerate", "zip", "reversed", "list")
# A module refuses a child that is named like one of its own attributes.
_ATTRIBUTES = {*nn_module.MODULE.attrs, *_OF_DICTIONARIES, "forward", "pop", "clear", "get", "copy"}


def registered(assignment: Site, attribute: str, container: Value) -> Repair | None:
    """`nn.ModuleList(...)` or its kin around a list or a dictionary."""
    if isinstance(container, Dictionary):
        items, shape = list(container.slots.values()), "Dict"
        keys = [key if isinstance(key, str) else "" for key in container.slots]
        if not all(key and "." not in key and key not in _ATTRIBUTES for key in keys):
            return None
    else:
        assert isinstance(container, SequenceValue)
        items, shape = container.frozen_parts(), "List"
    if all(map(nn_module.is_module, items)):
        kind = f"Module{shape}"
    elif all(getattr(item, "kind", "") == "parameter" for item in items):
        kind = f"Parameter{shape}"
    else:
        return None
    prefix, value = _nn(assignment), getattr(assignment.node, "value", None)
    if not (prefix and value and _is_after_base_constructor(assignment)):
        return None
    if getattr(container, "factory", None) or not _suits_all_uses(assignment, attribute, shape):
        return None
    piece = _piece(Site(value, assignment.frame))
    is_empty = piece.code in ("[]", "{}", "list()", "dict()")
    is_bare = isinstance(value, ast.Tuple) and not piece.code.startswith("(")
    inside = "" if is_empty else f"[{piece.code}]" if is_bare else piece.code
    return Repair("register", piece, f"{prefix}.{kind}({inside})")


def inside_parameter(site: Site) -> Repair | None:
    """`nn.Parameter(x).to(device)` becomes `nn.Parameter(x.to(device))`."""
    calls = [node for node in ast.walk(site.node) if called_name(node) == "Parameter"]
    if len(calls) != 1 or calls[0] is site.node or not isinstance(site.node, ast.expr):
        return None
    call = calls[0]
    assert isinstance(call, ast.Call)
    if not call.args or isinstance(call.args[0], ast.Starred):
        return None

    class Unwrap(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            return node.args[0] if called_name(node) == "Parameter" else self.generic_visit(node)

    inner = Unwrap().visit(copy.deepcopy(site.node))
    outer = ast.Call(call.func, [inner, *call.args[1:]], call.keywords)
    return Repair("inside", _piece(site), ast.unparse(outer))


def made_a_leaf(site: Site) -> Repair | None:
    """Only where the leaf is made in the same expression, so that nothing else loses a gradient."""
    piece = _piece(site)
    if not isinstance(site.node, ast.expr) or "requires_grad" not in piece.code:
        return None
    code = piece.code if isinstance(site.node, ast.Call | ast.Subscript) else f"({piece.code})"
    return Repair("leaf", piece, f"{code}.detach().requires_grad_()")


def listed(generator: Site) -> Repair:
    piece = _piece(generator)
    is_bracketed = isinstance(generator.node, ast.GeneratorExp)
    return Repair("list", piece, f"list{piece.code}" if is_bracketed else f"list({piece.code})")


def built_later(optimizer: Site, replacement: Site) -> Repair | None:
    """The optimizer's statement moves behind the replacement, or is repeated there."""
    for ours in optimizer.stack():
        for theirs in replacement.stack():
            is_beside = ours.frame is theirs.frame and ours.is_placed and theirs.is_placed
            if is_beside and (repair := _built_later_in_frame(ours, theirs)):
                return repair
    return _built_again_in_method(optimizer, replacement)


def _built_later_in_frame(optimizer: Site, replacement: Site) -> Repair | None:
    tree = ParentMap(optimizer.source.tree)
    made, anchor = tree.statement(optimizer.node), tree.statement(replacement.node)
    if not (isinstance(made, ast.Assign) and anchor and _lists_anew(made, optimizer)):
        return None
    piece, place = (_piece(Site(each, optimizer.frame)) for each in (made, anchor))
    block, target = tree.block(made), ast.unparse(made.targets[0])
    if made is anchor or start(made) > start(anchor):
        return None
    between = block[block.index(made) + 1 : block.index(anchor) + 1] if anchor in block else None
    if between is not None and not any(target in ast.unparse(each) for each in between):
        return Repair("later", piece, anchor=place)
    return Repair("again", piece, ast.unparse(made), place)


def _built_again_in_method(optimizer: Site, replacement: Site) -> Repair | None:
    """`self.optimizer = ...` is valid in another method if it uses no local variable."""
    ours, theirs = optimizer.frame, replacement.frame
    if not (ours.function and theirs.function and ours.arguments and theirs.arguments):
        return None
    tree = ParentMap(optimizer.source.tree)
    made, anchor = tree.statement(optimizer.node), tree.statement(replacement.node)
    is_same_object = ours.arguments.get(0) is theirs.arguments.get(0)
    if not (is_same_object and ours.module is theirs.module and isinstance(made, ast.Assign)):
        return None
    local = names([made], ast.Load) & {*ours.scope.names, *theirs.scope.names}
    if local != {"self"} or not anchor or not _lists_anew(made, optimizer):
        return None
    piece, place = _piece(Site(made, ours)), _piece(Site(anchor, theirs))
    return Repair("again", piece, ast.unparse(made), place)


def _lists_anew(statement: ast.Assign, site: Site) -> bool:
    return is_path(statement.targets[0]) and "parameters(" in site.source.code(statement)


def also_held(uses_of_network: Iterable[Site], optimizer: Site) -> Repair | None:
    """Adds a network's parameters to the list that an optimizer is given."""
    given = getattr(optimizer.node, "args", [])[:1]
    name = _name_at(uses_of_network, optimizer)
    if not (name and given and isinstance(given[0], ast.Call)):
        return None
    piece = _piece(Site(given[0], optimizer.frame))
    if "parameters()" not in piece.code:
        return None
    return Repair("hold", piece, f"[*{piece.code}, *{name}.parameters()]")


def stepped(uses_of_optimizer: Iterable[Site], backward: Site) -> Repair | None:
    """A step behind the backward, and behind a clip that follows it."""
    statement = (tree := ParentMap(backward.source.tree)).statement(backward.node)
    name = _name_at(uses_of_optimizer, backward)
    if not (name and isinstance(statement, ast.Expr)) or "scale" in ast.unparse(statement):
        return None
    block = tree.block(statement)
    anchor: ast.stmt = statement
    for following in block[block.index(statement) + 1 :]:
        if "clip_grad" not in ast.unparse(following):
            break
        anchor = following
    piece = _piece(Site(anchor, backward.frame))
    return Repair("step", piece, f"{name}.step()", piece)


def _name_at(uses: Iterable[Site], site: Site) -> str:
    """A name or an attribute by which the site's function knows a value before that line."""
    tree = ParentMap(site.source.tree)
    for use in uses:
        if use.frame is site.frame and start(use.node) < start(site.node):
            parent = tree.parent(use.node)
            if isinstance(parent, ast.Assign) and parent.value is use.node:
                if is_path(parent.targets[0]):
                    return ast.unparse(parent.targets[0])
            elif is_path(use.node):
                return ast.unparse(use.node)
    return ""


def _nn(site: Site) -> str:
    """How the file spells `torch.nn`."""
    found = ""
    for node in site.source.tree.body:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            full = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            if full == "torch.nn":
                return alias.asname or alias.name
            if full == "torch":
                found = f"{alias.asname or alias.name}.nn"
    return found


def _is_after_base_constructor(site: Site) -> bool:
    body = ast.walk(site.frame.function.node) if site.frame.function else ()
    return not any(called_name(n) == "__init__" and start(n) > start(site.node) for n in body)


def _suits_all_uses(assignment: Site, attribute: str, shape: str) -> bool:
    """Torch's containers lack some of what a list or a dictionary can do, such as `+` and `get`."""
    tree = ParentMap(assignment.source.tree)
    for node in ast.walk(assignment.source.tree):
        if not (isinstance(node, ast.Attribute) and node.attr == attribute):
            continue
        parent = tree.parent(node)
        if isinstance(parent, ast.Attribute):
            suits = parent.attr in (_OF_LISTS if shape == "List" else _OF_DICTIONARIES)
        elif isinstance(parent, ast.Call):
            suits = called_name(parent) in _TAKE_ANY_ITERABLE
        elif isinstance(parent, ast.Compare):
            suits = isinstance(parent.ops[0], ast.In | ast.NotIn)
        else:
            reads = ast.Subscript | ast.For | ast.comprehension | ast.Starred | ast.AugAssign
            suits = parent is assignment.node or isinstance(parent, reads)
        if not suits:
            return False
    return True


def _piece(site: Site) -> Piece:
    return Piece(site.source.span(site.node), site.source.code(site.node))
