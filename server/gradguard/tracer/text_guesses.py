"""What the tracer guesses from the user's source text, where the run itself cannot tell.

A guess can withhold a finding or move one of its lines. It never causes a finding. Each has a
test in tests/tracer/test_text_guesses.py that fails without it.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from gradguard.tracer import names, places
from gradguard.tracer.stacks import Stack

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_ADDING_METHODS = ("append", "appendleft", "extend", "insert", "add", "update")


def backward_is_conditional(clear: Stack, step: Stack) -> bool:
    """Whether an `if` between a `zero_grad` and the step mentions a backward.

    Then a step with no gradient is probably intended, as for a discriminator that is trained only
    after a warm-up. The run cannot tell, since it does not see the branch that was not taken.
    """
    branches, cleared, stepped = _branches(clear, step)
    return any(
        cleared < branch.lineno and _end(branch) < stepped and "backward" in ast.unparse(branch)
        for branch in branches
    )


def clear_is_conditional(clear: Stack, step: Stack) -> bool:
    """Whether a `zero_grad` is inside an `if` that ends before the step.

    Then it probably drops a bad batch on purpose, such as one whose gradients are NaN. The run
    sees only that a gradient was cleared before its step.
    """
    branches, cleared, stepped = _branches(clear, step)
    return any(branch.lineno <= cleared <= _end(branch) < stepped for branch in branches)


def checkpoint_call(stack: Stack) -> Stack:
    """Cuts a stack at the innermost call whose text has "checkpoint" in it, if there is one.

    That call saved the checkpoint's inputs. It makes no node of its own, so the run knows only
    the stacks of the nodes that were made inside the checkpointed function.
    """
    calls = (stack[start:] for start in range(0, len(stack), 2))
    return next((call for call in calls if "checkpoint" in places.place(*call[:2]).code), stack)


def write_to_argument(write: Stack) -> Stack:
    """Moves a write from a compiled function's first line to its only write to an argument.

    Compiled code runs as one call, which dynamo puts on that line.
    """
    if not write or write[1] < 0:
        return write
    code, line = write[0], places.place(*write[:2]).span.line
    for function in places.nodes_of(code) if line == code.co_firstlineno else ():
        if isinstance(function, _Function) and line == _start(function) < function.body[0].lineno:
            arguments = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
            lines = {
                node.lineno
                for node in ast.walk(function)
                if isinstance(node, ast.expr | ast.stmt)
                and getattr(names.written_by(node), "id", None) in arguments
            }
            if len(lines) == 1:
                return (code, -lines.pop(), *write[2:])
    return write


def call_that_passes_tensor(use: Stack, backward: Stack, name: str) -> Stack:
    """Cuts a stack at the line that brings a tensor of an earlier iteration into this one.

    The tensor's first `use` may be deep in a helper, or in a `forward`, that only got it as an
    argument. The mistake is then the caller's. Those frames have returned, so only their source
    can tell. `name` is what the tensor is called now, if anything still refers to it.
    """
    # A function that also runs the backward is part of the training loop, so it keeps the blame.
    while (
        len(use) > 2
        and use[0] not in backward[::2]
        and _uses_only_arguments(use, name.rpartition(".")[2])
    ):
        use = use[2:]
    return use


def _changes_its_object(method: str) -> bool:
    """Containers' usual methods and torch's trailing underscore show that an object is state."""
    return method in _ADDING_METHODS or (method.endswith("_") and not method.endswith("__"))


def _branches(clear: Stack, step: Stack) -> tuple[list[ast.If], int, int]:
    """The `if`s of the file in which the two stacks diverge, and the line of each stack there."""
    for depth in range(2, min(len(clear), len(step)) + 1, 2):
        if clear[-depth] is not step[-depth]:
            break
        if clear[1 - depth] != step[1 - depth]:
            code = step[-depth]
            cleared, stepped = (places.place(code, s[1 - depth]).span.line for s in (clear, step))
            return [n for n in places.nodes_of(code) if isinstance(n, ast.If)], cleared, stepped
    return [], 0, 0


def _start(function: _Function) -> int:
    return min(each.lineno for each in (function, *function.decorator_list))


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _uses_only_arguments(stack: Stack, name: str) -> bool:
    """Whether the operands come from the function's arguments, and from no state that it keeps.

    State is a global or an attribute that is called `name`, or that the file changes. An
    attribute of an attribute counts too, since its class may be in another file.
    """
    use = places.place(*stack[:2]).node
    if use is None:
        return False
    nodes = places.nodes_of(stack[0])
    around = [n for n in nodes if isinstance(n, _Function) and use in ast.walk(n)]
    if not around:
        return False
    function = around[-1]
    arguments = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    state = {name.partition("[")[0], *_changed_state(nodes)}
    passed_in = False
    for operand in _sources(use, function):
        if isinstance(operand, ast.Attribute):
            if operand.attr in state or isinstance(operand.value, ast.Attribute):
                return False
        elif operand.id in arguments:
            passed_in = passed_in or operand.id != "self"
        elif operand.id in state and operand.id not in stack[0].co_varnames:
            return False  # a global
    return passed_in


def _sources(use: ast.AST, function: _Function) -> Iterator[ast.Name | ast.Attribute]:
    """The operands of `use`, and those of whatever is assigned to them."""
    todo, followed = [use], set[str]()
    while todo:
        for operand in _operands(todo.pop()):
            yield operand
            if isinstance(operand, ast.Name) and operand.id not in followed:
                followed.add(operand.id)
                todo.extend(_assigned_to(operand.id, function))


def _operands(node: ast.AST) -> Iterator[ast.Name | ast.Attribute]:
    parts = list(ast.walk(node))
    called = [part.func for part in parts if isinstance(part, ast.Call)]
    return (p for p in parts if isinstance(p, ast.Name | ast.Attribute) and p not in called)


def _assigned_to(variable: str, function: _Function) -> Iterator[ast.expr]:
    for node in ast.walk(function):
        if isinstance(node, ast.Assign):
            targets, value = node.targets, node.value
        elif isinstance(node, ast.For | ast.comprehension):
            targets, value = [node.target], node.iter
        else:
            continue
        parts = (part for target in targets for part in ast.walk(target))
        if any(isinstance(part, ast.Name) and part.id == variable for part in parts):
            yield value


def _changed_state(nodes: list[ast.expr | ast.stmt]) -> Iterator[str]:
    """The names of the attributes and variables that any function but `__init__` changes."""
    for function in nodes:
        if isinstance(function, _Function) and function.name != "__init__":
            for node in ast.walk(function):
                if isinstance(node, ast.Attribute):
                    if isinstance(node.ctx, ast.Store):
                        yield node.attr
                    elif _changes_its_object(node.attr):
                        yield _last_name(node.value)
                elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                    yield _last_name(node.value)
                elif isinstance(node, ast.Global | ast.Nonlocal):
                    yield from node.names


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
