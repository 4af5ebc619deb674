"""What only the user's source text can tell: the way of a Python number, a branch not taken.

But for `derives_from`, these can only withhold a finding or choose its line.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType

from gradguard.gradients import intent
from gradguard.hazards import Event
from gradguard.tracer import places, stacks
from gradguard.tracer.stacks import Stack

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_ADDING = ("append", "appendleft", "extend", "insert")
_JOINING = ("add", "add_", "lerp", "lerp_", "cat", "concat", "concatenate", "vstack", "hstack")
_LITERALS = re.compile(r"(new_|as_)?tensor|\w*Tensor|Variable")


def derives_from(use: Stack, escape: Stack, addends: Sequence[Stack] = ()) -> bool:
    """Whether the numbers that `use` puts into a tensor come from the expression at `escape`.

    `addends` made the tensor that `use` adds a number to, and then its terms. What their makers log
    is not that number.
    """
    code, file = use[0], use[0].co_filename

    def leads_to(node: ast.AST | None, stack: Stack) -> bool:
        sources = _sources(code, file, node)
        return any(
            each.co_filename == file and _extent(_node_at(each, offset)) in sources
            for each, offset in stacks.pairs(stack)
        )

    node = _node_at(*use[:2])
    if not addends or _is_augmented(code, file, use[1]):
        return leads_to(node, escape)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        sides = [side for side in (node.left, node.right) if not leads_to(side, addends[0])]
        return leads_to(sides[0] if len(sides) == 1 else node, escape)
    # The operands cannot be told apart, as in `sum(parts)`, so the addends' calls do not count.
    calls = {call for each in addends for call in stacks.pairs(each[2:])} - set(stacks.pairs(use))
    return calls.isdisjoint(stacks.pairs(escape[2:])) and leads_to(node, escape)


def is_tensor_literal(stack: Stack) -> bool:
    node = _node_at(*stack[:2])
    return isinstance(node, ast.Call) and bool(_LITERALS.fullmatch(intent.last_name(node.func)))


def is_for_numpy(cut: Stack) -> bool:
    """Whether the same expression goes on to make an array, as in `x.detach().cpu().numpy()`."""
    place = places.place(*cut[:2])
    return any(
        isinstance(node, ast.Attribute)
        and node.attr == "numpy"
        and any(
            _extent(e) == _extent(place.node) for e in ast.walk(node) if isinstance(e, ast.expr)
        )
        for node in _around(cut[0].co_filename, place.span.line)
        if place.node
    )


def is_toggled(cut: Stack, is_mode: bool) -> bool:
    """Whether a condition chooses the cut, as for a backbone that is held still in a warm-up."""
    place = places.place(*cut[:2])
    return intent.is_toggled(place.code, _around(cut[0].co_filename, place.span.line), is_mode)


def decorator_of(switch: Stack, operation: Stack) -> Stack:
    """A decorator switches the grad mode before its function has a frame."""
    if len(operation) > len(switch) and stacks.lies_within(operation, switch):
        code = operation[-len(switch) - 2]
        for node in places.nodes_of(code):
            if isinstance(node, _Function) and node.name == code.co_name:
                for each in node.decorator_list:
                    is_own = node.decorator_list[0].lineno == code.co_firstlineno
                    if is_own and intent.SWITCH.search(ast.unparse(each)):
                        return (code, -each.lineno, *switch)
    return switch


def last_freeze(stack: Stack) -> Event | None:
    return _last_statement(stack, r"\.requires_grad( = False|_\(False\))$")


def last_switch_off(stack: Stack) -> Event | None:
    """One that stands alone, and so lasts."""
    return _last_statement(stack, r"set_grad_enabled\((mode=)?False\)$")


def _last_statement(stack: Stack, pattern: str) -> Event | None:
    for code, _ in stacks.pairs(stack):
        statements = [n for n in places.nodes_of(code) if isinstance(n, ast.Assign | ast.Expr)]
        if found := [node for node in statements if re.search(pattern, ast.unparse(node))]:
            return places.event_at(code.co_filename, max(found, key=lambda node: node.lineno))
    return None


def outside_constructors(stack: Stack) -> Stack:
    while len(stack) > 2 and stack[0].co_name in ("__init__", "<listcomp>", "<genexpr>"):
        stack = stack[2:]
    return stack


def mentions(stack: Stack, attribute: str) -> bool:
    return any(
        isinstance(node, ast.Attribute) and node.attr == attribute
        for code, _ in stacks.pairs(stack)
        for node in places.nodes_of(code)
    )


def assignment_of(owner: type, attribute: str, variant: str) -> Event | None:
    """None for `self.teacher = [teacher]`, the usual way to hide a module on purpose."""
    methods = [f for kind in owner.__mro__ for f in vars(kind).values() if type(f) is FunctionType]
    for method in methods:
        code = method.__code__
        function = _function_of(code) if stacks.is_users[code.co_filename] else None
        for node in ast.walk(function) if function else ():
            if not isinstance(node, ast.Assign | ast.AnnAssign):
                continue
            parts = (part for target in _targets(node) for part in ast.walk(target))
            if any(isinstance(part, ast.Attribute) and part.attr == attribute for part in parts):
                items: list[ast.expr] = getattr(node.value, "elts", [])
                if variant == "container" and len(items) == 1 and isinstance(items[0], ast.Name):
                    return None
                return places.event_at(code.co_filename, node)
    return None


def generator_read_twice(made: Stack) -> Event | None:
    """The expression behind the variable that an optimizer is given, if that has another use."""
    given = getattr(_node_at(*made[:2]), "args", [])[:1]
    if not (given and isinstance(given[0], ast.Name)):
        return None
    scope, name = _function_of(made[0]), given[0].id
    nodes = list(ast.walk(scope) if scope else places.nodes_of(made[0]))
    uses = [n for n in nodes if isinstance(n, ast.Name) and n.id == name]
    assigned = [n for n in nodes if isinstance(n, ast.Assign) and n.targets[0] in uses]
    if len(assigned) != 1 or len(uses) < 3:
        return None
    return places.event_at(made[0].co_filename, assigned[0].value)


def group_of(made: Stack, position: int, count: int) -> Event:
    """The dictionary that stands for one of an optimizer's groups, or else the optimizer."""
    scope = _function_of(made[0])
    groups = [
        node
        for node in (ast.walk(scope) if scope else places.nodes_of(made[0]))
        if isinstance(node, ast.Dict) and "params" in (getattr(k, "value", 0) for k in node.keys)
    ]
    if len(groups) != count:
        return places.event(made)
    groups.sort(key=lambda node: (node.lineno, node.col_offset))
    return places.event_at(made[0].co_filename, groups[position])


def forgotten_groups(code: CodeType) -> set[str]:
    scope = _function_of(code)
    return intent.forgotten_groups(ast.walk(scope) if scope else places.nodes_of(code))


def stepped_near(made: Stack) -> list[ast.expr]:
    """`x` for each `x.step` and `scaler.step(x)`, in the callers and near the optimizer."""
    found: list[ast.expr] = []
    for file in _users_files(os.path.join(os.path.dirname(made[0].co_filename), "")):
        nodes = places.nodes_in(file)
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Attribute) and node.attr == "step":
                is_scaler = node in calls and calls[node].args and "scaler" in ast.unparse(node)
                found.append(calls[node].args[0] if is_scaler else node.value)
    return found


def unbounded_keep(name: str, holder: CodeType, made: Stack) -> Event | None:
    """The statement that adds to the container of this name, unless something keeps it short."""
    key = re.sub(r"\[.*?\]", "", name).rpartition(".")[2]
    near = [holder.co_filename, *(code.co_filename for code, _ in stacks.pairs(made))]
    for file in dict.fromkeys(near + (_users_files() if "." in name else [])):
        scope = _function_of(holder) if "." not in name and key in holder.co_varnames else None
        nodes = list(ast.walk(scope)) if scope else places.nodes_in(file)
        keeps = [node for node in nodes if _adds_to(node, key) and not _detaches(node)]
        keeps.sort(key=lambda node: name not in ast.unparse(node))
        if keeps:
            keep: ast.expr | ast.stmt = keeps[0]  # type: ignore[assignment]
            is_short = intent.is_kept_short(key, _around(file, keep.lineno), nodes)
            return None if is_short else places.event_at(file, keep)
    return None


def is_unbounded_sum(stack: Stack) -> bool:
    """Not if a layer adds inside itself, as a recurrent cell does, or if the sum is reset."""
    file, place = stack[0].co_filename, places.place(*stack[:2])
    call = place.node.value if isinstance(place.node, ast.Assign) else place.node
    if isinstance(call, ast.Call) and intent.last_name(call.func) not in _JOINING:
        return False
    target = sum_target(stack)
    return not (
        target and intent.is_reset(intent.last_name(target), _around(file, place.span.line))
    )


def sum_target(stack: Stack) -> ast.expr | None:
    """Where the statement stores its sum."""
    around = _around(stack[0].co_filename, places.place(*stack[:2]).span.line)
    sums = [each for each in around if isinstance(each, ast.Assign | ast.AugAssign)]
    return _targets(sums[-1])[0] if sums else None


def _adds_to(node: ast.AST, key: str) -> bool:
    if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
        is_new_list = isinstance(node.value, ast.List) and not node.value.elts
        return intent.last_name(target) == key and not is_new_list
    is_extended = isinstance(node, ast.AugAssign) and intent.last_name(node.target) == key
    return is_extended or intent.calls(node, key, _ADDING)


def _detaches(node: ast.AST) -> bool:
    return bool(re.search(r"(\.item\(\)|\.detach\(\)|\(float\(.*\))\)?$", ast.unparse(node)))


@lru_cache(maxsize=256)
def _sources(code: CodeType, file: str, use: ast.AST | None) -> frozenset[object]:
    """All expressions whose value may go into this one. Attributes count in the whole file."""
    if use is None:
        return frozenset()
    function, everywhere = _function_of(code), places.nodes_of(code)
    local = list(ast.walk(function)) if function else everywhere
    found: set[ast.AST] = set()
    todo, followed = list[ast.AST]([use]), set[str]()
    while todo:
        for part in ast.walk(todo.pop()):
            found.add(part)
            if (
                isinstance(part, ast.Name | ast.Attribute)
                and (key := ast.unparse(part)) not in followed
            ):
                followed.add(key)
                todo += _values_of(key, local if isinstance(part, ast.Name) else everywhere)
    return frozenset(_extent(each) for each in found if isinstance(each, ast.expr))


def _extent(node: ast.expr | ast.stmt | None) -> object:
    """A file may be parsed again, so its nodes are known by their places."""
    return node and (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)


def _values_of(key: str, nodes: list[ast.AST] | list[ast.expr | ast.stmt]) -> Iterator[ast.AST]:
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            targets = [part for each in _targets(node) for part in getattr(each, "elts", [each])]
            if any(ast.unparse(intent.whole(target)) == key for target in targets):
                yield node.value
        elif isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
            is_added = method.attr in _ADDING and ast.unparse(intent.whole(method.value)) == key
            yield from [node] if is_added else ()


def _node_at(code: CodeType, offset: int) -> ast.expr | ast.stmt | None:
    return _node_in(code, code.co_filename, offset)  # equal code may stand in two files


@lru_cache(maxsize=1024)
def _node_in(code: CodeType, file: str, offset: int) -> ast.expr | ast.stmt | None:
    """Python 3.10 knows only the statement."""
    node = places.place(code, offset).node
    return node.value if isinstance(node, ast.Assign | ast.AugAssign | ast.Return) else node


@lru_cache(maxsize=1024)
def _is_augmented(code: CodeType, file: str, offset: int) -> bool:
    return isinstance(places.place(code, offset).node, ast.AugAssign)


def _function_of(code: CodeType) -> _Function | None:
    """For a comprehension, the function around it."""
    for node in reversed(places.nodes_of(code)) if code.co_name != "<module>" else ():
        if isinstance(node, _Function):
            first = min(each.lineno for each in (node, *node.decorator_list))
            if first <= code.co_firstlineno <= (node.end_lineno or 0):
                return node
    return None


def _around(file: str, line: int) -> list[ast.expr | ast.stmt]:
    """Outermost first."""
    return [n for n in places.nodes_in(file) if n.lineno <= line <= (n.end_lineno or 0)]


def _users_files(folder: str = "") -> list[str]:
    """Those on the stack, and the modules under `folder`."""
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    files = [vars(each).get("__file__") for each in modules]
    files = [each for each in files if isinstance(each, str) and each.startswith(folder)]
    files += [frame.f_code.co_filename for frame in stacks.frames(sys._getframe())]
    return [f for f in dict.fromkeys(files) if isinstance(f, str) and stacks.is_users[f]]


def _targets(node: ast.Assign | ast.AugAssign | ast.AnnAssign) -> list[ast.expr]:
    return node.targets if isinstance(node, ast.Assign) else [node.target]
