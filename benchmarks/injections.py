"""The bugs that generated_mutants.py puts into working code. Each is found by syntax alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeGuard

# The backward of each of these needs its result, so a write to that result breaks it.
ACTIVATIONS = {"relu", "sigmoid", "tanh", "softmax", "log_softmax"}
ACTIVATION_LAYERS = {"ReLU", "Sigmoid", "Tanh", "Softmax", "LogSoftmax"}
OPTIMIZER = re.compile(r"opt|scaler", re.IGNORECASE)
LEAVES_TORCH = {"cpu", "numpy", "item", "tolist"}
GRADIENTS_OFF = re.compile(r"no_grad|inference_mode")

Edit = tuple[ast.expr | ast.stmt, str]  # a node, and the text that replaces it
Code = Callable[[ast.AST], str]


class Kind(NamedTuple):
    name: str
    rules: tuple[str, ...]  # a new finding of one of these counts
    inject: Callable[[ast.Module, Code], Iterator[list[Edit]]]


def swap_step(tree: ast.Module, code: Code) -> Iterator[list[Edit]]:
    """A step changes places with the last backward before it in the same block."""
    for block in _blocks(tree):
        backward = None
        for statement in block:
            if not isinstance(statement, ast.Expr):
                continue
            call = statement.value
            if _calls(call, {"backward"}):
                backward = statement
            elif backward and _calls(call, {"step"}) and OPTIMIZER.search(code(call.func)):
                yield [(statement, code(backward)), (backward, code(statement))]
                backward = None


def drop_zero_grad(tree: ast.Module, code: Code) -> Iterator[list[Edit]]:
    for node in _with_gradients(tree):
        if isinstance(node, ast.Expr) and _calls(node.value, {"zero_grad"}):
            yield [(node, "pass")]


def drop_detach(tree: ast.Module, code: Code) -> Iterator[list[Edit]]:
    """Not where the tensor goes on to NumPy or Python, which keep no graph."""
    nodes = list(_with_gradients(tree))
    exported = {n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr in LEAVES_TORCH}
    for node in nodes:
        if (
            _calls(node, {"detach", "detach_"})
            and isinstance(node.func, ast.Attribute)
            and node not in exported
        ):
            yield [(node, f"({code(node.func.value)})")]


def write_after_activation(tree: ast.Module, code: Code) -> Iterator[list[Edit]]:
    """`relu(x)` is scaled in place; in a `Sequential`, an in-place dropout follows the layer."""
    for node in _with_gradients(tree):
        if _calls(node, ACTIVATIONS) and not code(node).startswith(("np.", "math.", "nn.relu")):
            yield [(node, f"{code(node)}.mul_(0.5)")]
        elif _calls(node, {"Sequential"}):
            for layer in node.args:
                if _calls(layer, ACTIVATION_LAYERS) and isinstance(layer.func, ast.Attribute):
                    dropout = f"{code(layer.func.value)}.Dropout(0.1, inplace=True)"
                    yield [(layer, f"{code(layer)}, {dropout}")]


KINDS = (
    Kind("swap-step", ("step-without-grad", "step-before-backward"), swap_step),
    Kind("drop-zero-grad", ("missing-zero-grad", "gradient-leak"), drop_zero_grad),
    Kind(
        "drop-detach",
        ("stale-graph", "backward-twice", "step-before-backward", "gradient-leak"),
        drop_detach,
    ),
    Kind("write-after-activation", ("inplace-on-saved",), write_after_activation),
)


def _calls(node: ast.AST, names: set[str]) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in names


def _blocks(tree: ast.Module) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                yield block


def _with_gradients(node: ast.AST) -> Iterator[ast.AST]:
    """Every node that is not plainly under `no_grad`."""
    headers = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
    headers += getattr(node, "decorator_list", [])
    if not any(GRADIENTS_OFF.search(ast.unparse(header)) for header in headers):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _with_gradients(child)
