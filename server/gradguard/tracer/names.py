"""Finds what the user calls a tensor. Only reporting pays for this, and it runs no user code."""

from __future__ import annotations

import ast
import ctypes
import inspect
import re
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from sys import gettrace
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.optim.optimizer import Optimizer

from gradguard.tracer import places, stacks

_MOST_OBJECTS = 50_000
_MOST_ITEMS = 64  # of one list or dict
_DEPTH = 3  # in plain objects; modules nest freely
_TABLES = (dict, defaultdict, OrderedDict)
_SAME_MEMORY = ("data", "T", "detach", "numpy", "view", "cpu", "t")


class Name(NamedTuple):
    text: str = ""
    kind: str = ""  # "weight" or "buffer" in a module


def find(matches: Callable[[Any], bool], frames: Iterable[FrameType] | None = None) -> Name:
    """The name that a module gives to a matching tensor, or else the shortest one."""
    best = Name()
    for name, value, kind, _ in _reachable(frames):
        if issubclass(type(value), Tensor) and (kind or not best.text) and matches(value):
            best = Name(name, kind)
            if kind:
                break
    return best


def everything() -> Iterator[tuple[str, Any, FrameType]]:
    """What the user's variables lead to, nearest first, with the frame of the variable."""
    return ((name, value, frame) for name, value, _, frame in _reachable(None))


def modules(frames: Iterable[FrameType] | None = None) -> list[tuple[str, Module]]:
    """A network comes before its parts, and has the name that the outermost function gives it."""
    outermost_first = reversed(list(frames or stacks.frames(sys._getframe())))
    reachable = _reachable(outermost_first)
    found = [(name, value) for name, value, _, _ in reachable if issubclass(type(value), Module)]
    parts = {
        id(child) for _, module in found for child in vars(module).get("_modules", {}).values()
    }
    return sorted(found, key=lambda each: id(each[1]) in parts)


def steps_of(path: str) -> str:
    """ ".blocks[0].weight" for torch's "blocks.0.weight"."""
    return "".join(map(_step, path.split(".")))


def _step(key: str) -> str:
    return f"[{key}]" if key.isdigit() else "" if key == "_orig_mod" else f".{key}"


def _reachable(frames: Iterable[FrameType] | None) -> Iterator[tuple[str, Any, str, FrameType]]:
    """A tensor comes once for each of its names."""
    queue: deque[tuple[str, Any, int, str, FrameType]] = deque()
    for frame in frames or stacks.frames(sys._getframe()):
        if stacks.is_users[frame.f_code.co_filename]:
            variables = {**frame.f_globals, **variables_of(frame)}
            queue.extend((n, v, 0, "", frame) for n, v in variables.items() if _is_public_name(n))
    seen: set[int] = set()
    while queue and len(seen) < _MOST_OBJECTS:
        name, value, depth, kind, frame = queue.popleft()
        if issubclass(type(value), Tensor):
            yield name, value, kind, frame
        elif id(value) not in seen:
            seen.add(id(value))
            yield name, value, kind, frame
            queue.extend((*member, frame) for member in _members(name, value, depth))


def variable_holding(matches: Callable[[Any], bool]) -> str:
    """`cache` for `cache.layers[0].keys`; `self.cache` for `self.cache[0]`."""
    path = re.split(r"(?=[.[])", find(matches).text)
    return "".join(path[: 2 if path[0] == "self" or len(path) == 2 else 1])


def variables_of(frame: FrameType) -> dict[str, Any]:
    variables, code = frame.f_locals, frame.f_code
    copy = dict(variables)
    # Before Python 3.13 the frame keeps this snapshot, and so its tensors, until it returns.
    # Three references mean that the program does not hold it through `locals()`.
    is_snapshot = type(variables) is dict and code.co_flags & inspect.CO_OPTIMIZED
    if is_snapshot and sys.getrefcount(variables) <= 3:
        if sys.version_info >= (3, 11):  # or a line tracer would take the snapshot again
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        elif gettrace():  # it renews the snapshot at each line, and writes it back
            return copy
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return copy


def written_at(stack: stacks.Stack) -> ast.expr | None:
    """The expression that the source says is written: `x` in `x[0] += 1` or `x.data.mul_(2)`."""
    return written_by(places.place(*stack[:2]).node)


def handed_over_at(stack: stacks.Stack) -> ast.expr | None:
    """The only variable that a call is given: `x` in `self.relu(x)`."""
    node = places.place(*stack[:2]).node
    node = node.value if isinstance(node, ast.Assign | ast.Return) else node  # on Python 3.10
    given = [each for each in node.args if _base(each)] if isinstance(node, ast.Call) else []
    return _base(given[0]) if len(given) == 1 else None


def written_by(node: ast.AST | None) -> ast.expr | None:
    if isinstance(node, ast.AugAssign):
        return _base(node.target)
    if isinstance(node, ast.Assign) and not isinstance(node.targets[0], ast.Name | ast.Tuple):
        return _base(node.targets[0])
    if isinstance(node, ast.Call):
        if out := [keyword.value for keyword in node.keywords if keyword.arg == "out"]:
            return _base(out[0])
        if isinstance(node.func, ast.Attribute) and node.func.attr.endswith("_"):
            owner = ast.unparse(node.func.value)
            if owner in ("torch", "F") or owner.endswith(("init", "functional")):
                return _base(node.args[0]) if node.args else None
            return _base(node.func.value)
    return None


def value_of(node: ast.expr | None, frame: FrameType) -> Any:
    """The value of a variable or of a plain attribute; None for anything else."""
    if isinstance(node, ast.Name):
        return {**frame.f_globals, **variables_of(frame)}.get(node.id)
    if isinstance(node, ast.Attribute):
        members = _members("", value_of(node.value, frame), 0)
        return next((value for name, value, _, _ in members if name == f".{node.attr}"), None)
    return None


def _base(node: ast.expr) -> ast.expr | None:
    while True:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if node.func.attr not in _SAME_MEMORY and not node.func.attr.endswith("_"):
                return None
            node = node.func.value
        elif isinstance(node, ast.Subscript) or (
            isinstance(node, ast.Attribute) and node.attr in _SAME_MEMORY
        ):
            node = node.value
        else:
            return node if isinstance(node, ast.Name | ast.Attribute) else None


def _members(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any, int, str]]:
    kind = type(value)
    if depth >= _DEPTH or issubclass(kind, type | ModuleType | FunctionType | Optimizer):
        return
    if kind in (list, tuple, *_TABLES):
        items = value.items() if kind in _TABLES else enumerate(value)
        for key, item in list(islice(items, _MOST_ITEMS)):
            if type(key) in (int, str):
                yield f"{name}[{key!r}]", item, depth + 1, ""
        return
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return
    if issubclass(kind, Module):
        for table, role in (("_parameters", "weight"), ("_buffers", "buffer"), ("_modules", "")):
            if isinstance(members := attributes.get(table), dict):
                for key, item in list(members.items()):
                    yield name + _step(key), item, depth, role
    for key, item in attributes.items():
        if _is_public_name(key):
            yield f"{name}.{key}", item, depth + 1, ""


def _is_public_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name.startswith("_")
