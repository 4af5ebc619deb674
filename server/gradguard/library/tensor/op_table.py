"""What torch's operations and layers save, view and write, as probed from real torch.

`python -m scripts.op_table` writes the data; docs/op-table.md explains the rows and their variants.
"""

from __future__ import annotations

import json
import os
from functools import cache
from typing import Any, Literal, NamedTuple

DATA_PATH = os.path.join(os.path.dirname(__file__), "op_table.jsonl")


class Saved(NamedTuple):
    # An argument's name; "result", or "result:N" for one of several; "internal" for a tensor that
    # the caller cannot reach (a mask, a copy), which a backward still frees. In a layer's row also
    # the name of a parameter or buffer, or "hx:N" for one item of an LSTM's state.
    what: str
    # It is saved when any of these arguments (or parameters) requires grad.
    when: tuple[str, ...]
    # False when that depends on shapes, layout or other arguments.
    always: bool
    # The gradient's value really depends on it when any of these requires grad.
    used_when: tuple[str, ...]
    # The node holds that very tensor and not a view of it, so it sees `tensor.data = ...`.
    direct: bool
    # A transposed, permuted or sliced argument is copied, and the copy is saved in its place.
    needs_contiguous: bool = False
    # Only torch's one-kernel LSTM saves it, not the step-by-step fallback of builds without oneDNN.
    needs_fused_kernel: bool = False
    # With needs_contiguous: even a 2-D argument is copied. Products never copy `weight.t()`.
    copies_matrices: bool = False
    # Where one call makes several nodes: the arguments whose gradient may bypass the node that
    # holds it, and "result" if that node may not be the last.
    apart_from: tuple[str, ...] = ()
    # Only CUDA's own kernel is sure to save it; or that kernel does not, though the CPU's does.
    needs_cuda: bool = False
    spared_by_cuda: bool = False


class Result(NamedTuple):
    # "new"         a fresh tensor
    # "view"        always shares the first argument's memory (or is that very tensor)
    # "maybe-view"  sometimes does: reshape, contiguous, float
    # "plain"       a fresh tensor that never requires grad: indices, masks, factories
    # "python"      no tensor: a number, a size, a list
    kind: Literal["new", "view", "maybe-view", "plain", "python"]
    # A "maybe-view" that only copies for the sake of layout: reshape and contiguous, but not float.
    view_if_contiguous: bool = False
    # One of several views from one node, which torch refuses to write: split, but not tensor_split.
    refuses_writes: bool = False


class Op(NamedTuple):
    # Positional order. A method's first is "input", as a function's; a layer's are forward's.
    # A name that starts with * takes the remaining positional arguments.
    arguments: tuple[str, ...]
    # Those that a gradient flows to. One may hold a list of tensors (cat, stack, einsum).
    differentiable: tuple[str, ...]
    # One entry for a single result, else one per item of the tuple.
    results: tuple[Result, ...]
    # The result is a sequence of any length, each item like results[0]: split, chunk, unbind.
    many: bool
    saves: tuple[Saved, ...]
    # The arguments (or buffers) whose version it bumps.
    writes: tuple[str, ...]
    # Those whose values it changes with no version bump: batch norm's running statistics.
    # Only the table's generator and its tests read this.
    writes_silently: tuple[str, ...] = ()


class Layer(NamedTuple):
    constructor: tuple[str, ...]  # argument names, in positional order
    parameters: tuple[str, ...]  # with default arguments: ("weight", "bias")
    buffers: tuple[str, ...]
    forward: Op  # in training mode
    forward_in_eval: Op
    forward_in_place: Op | None  # with inplace=True, in training mode


@cache
def function(name: str) -> Op | None:
    """The row of a function by its full name, such as "torch.nn.functional.relu"."""
    row = _find("function", name)
    return None if row is None else _op(row)


@cache
def method(name: str) -> Op | None:
    """The row of a Tensor method, operator or property, such as "mul_", "__add__" or "T"."""
    row = _find("method", name)
    return None if row is None else _op(row)


@cache
def layer(name: str) -> Layer | None:
    """The row of a class in torch.nn, such as "Linear"."""
    row = _find("layer", name)
    if row is None:
        return None
    forward = _op(row["forward"])
    return Layer(
        constructor=tuple(row.get("constructor", ())),
        parameters=tuple(row.get("parameters", ())),
        buffers=tuple(row.get("buffers", ())),
        forward=forward,
        forward_in_eval=_op(row["forward_in_eval"]) if "forward_in_eval" in row else forward,
        forward_in_place=_op(row["forward_in_place"]) if "forward_in_place" in row else None,
    )


def einsum(equation: str) -> Op | None:
    """The row of torch.einsum for this equation of two operands, if it is a common one.

    Its arguments are ("equation", "first", "second"). Which operand is saved, and which is copied,
    depends on the equation, so the general row is sure of nothing.
    """
    letters: dict[str, str] = {}
    renamed = (
        letters.setdefault(symbol, chr(ord("a") + len(letters))) if symbol.isalpha() else symbol
        for symbol in equation.replace(" ", "")
    )
    return function(f"torch.einsum[{''.join(renamed)}]")


def names(text: str) -> frozenset[str]:
    """A set of names, written with spaces between them."""
    return frozenset(text.split())


@cache
def _data() -> bytes:
    with open(DATA_PATH, "rb") as file:
        return file.read()


def _find(kind: str, name: str) -> dict[str, Any] | None:
    # A check needs a few dozen of the rows, so bisecting the sorted lines beats indexing them all.
    data = _data()
    key = f'["{kind}",{json.dumps(name)},'.encode()
    low, high = data.index(b"\n") + 1, len(data)  # the first line names torch's version
    while low < high:
        start = data.rindex(b"\n", 0, (low + high) // 2) + 1
        end = data.index(b"\n", start) + 1
        if data.startswith(key, start):
            row: dict[str, Any] = json.loads(data[start:end])[2]
            return row
        if data[start : start + len(key)] < key:
            low = end
        else:
            high = start
    return None


def _op(row: dict[str, Any]) -> Op:
    return Op(
        arguments=tuple(row.get("arguments", ())),
        differentiable=tuple(row.get("differentiable", ())),
        results=tuple(Result(**result) for result in row["results"]),
        many=row.get("many", False),
        saves=tuple(_saved(saved) for saved in row.get("saves", ())),
        writes=tuple(row.get("writes", ())),
        writes_silently=tuple(row.get("writes_silently", ())),
    )


def _saved(row: dict[str, Any]) -> Saved:
    return Saved(
        what=row["what"],
        when=tuple(row["when"]),
        always=row.get("always", False),
        used_when=tuple(row.get("used_when", ())),
        direct=row.get("direct", False),
        needs_contiguous=row.get("needs_contiguous", False),
        needs_fused_kernel=row.get("needs_fused_kernel", False),
        copies_matrices=row.get("copies_matrices", False),
        apart_from=tuple(row.get("apart_from", ())),
        needs_cuda=row.get("needs_cuda", False),
        spared_by_cuda=row.get("spared_by_cuda", False),
    )
