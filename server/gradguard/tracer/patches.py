"""Changes to torch that can be undone, and that `torch.compile` does not see."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch.compiler import is_compiling

from gradguard.tracer import stacks
from gradguard.tracer.errors import strip_tracer_frames

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Observer = Callable[..., object]
_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self.active = True  # the program may keep a wrapper for longer than the session lasts
        self._undo: list[Callable[[], object]] = []

    def replace(self, owner: Any, name: str, value: object) -> None:
        old = vars(owner).get(name, _ABSENT)
        if isinstance(value, FunctionType) and not isinstance(getattr(owner, name), FunctionType):
            _name_after_place(value, owner, name)
        setattr(owner, name, value)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # somebody has built on ours
            if old is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, old)

        self._undo.append(restore)

    def observe(
        self,
        owner: Any,
        name: str,
        before: _Observer | None = None,
        after: _Observer | None = None,
        prepare: Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...]] | None = None,
    ) -> None:
        """`before` gets the call's arguments; `after` gets its result, then the arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        @transparent_to_compiler
        def observed(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.active:
                return original(*args, **kwargs)
            if prepare is not None:
                args = prepare(args, kwargs)
            if before is not None:
                before(*args, **kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                strip_tracer_frames(error)
                raise
            if after is not None:
                after(result, *args, **kwargs)
            return result

        is_builtin = type(original) is BuiltinFunctionType and isinstance(owner, ModuleType)
        wrapper = _Builtin(original, observed) if is_builtin else observed
        self.replace(owner, name, wrapper)
        if isinstance(owner, ModuleType):
            self._replace_imported(name, original, wrapper)

    def on_undo(self, action: Callable[[], object]) -> None:
        self._undo.append(action)

    def undo(self) -> None:
        self.active = False
        while self._undo:
            self._undo.pop()()

    def _replace_imported(self, name: str, original: object, value: object) -> None:
        """Reaches `from torch.nn.utils import clip_grad_norm_` that ran before the session."""
        for title, module in list(sys.modules.items()):
            if type(module) is ModuleType and vars(module).get(name) is original:
                file = vars(module).get("__file__") or "<"
                if title in ("__main__", "torch.nn.utils") or stacks.is_users[file]:
                    self.replace(module, name, value)


def _name_after_place(function: FunctionType, owner: Any, name: str) -> None:
    """Pickle stores a function as its place, and demands to find the same one there."""
    is_module = isinstance(owner, ModuleType)
    function.__module__ = owner.__name__ if is_module else owner.__module__
    function.__qualname__ = name if is_module else f"{owner.__qualname__}.{name}"
    function.__name__ = name


class _Builtin(functools.partial[Any]):
    """Equal to the function that it replaces, as torch looks its functions up in tables."""

    __wrapped__: Any

    def __new__(cls, original: Any, wrapper: Callable[..., Any]) -> _Builtin:
        self = super().__new__(cls, wrapper)
        functools.update_wrapper(self, original)
        return self

    def __eq__(self, other: object) -> bool:
        return bool(getattr(other, "__wrapped__", other) == self.__wrapped__)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> Any:
        return self.__wrapped__.__reduce__()


def transparent_to_compiler(function: _Function) -> _Function:
    """Marks a wrapper around the program's own work, which `torch.compile` must still reach."""
    _wrappers.add(function.__code__)
    _skip(function.__code__)
    return function


def hide_from_compiler() -> None:
    """After a graph break, dynamo would compile whichever of our functions runs next."""
    for name, module in list(sys.modules.items()):
        if name.startswith(__package__ or ""):
            for function in _functions(module):
                if function.__code__.co_filename.startswith(stacks.PACKAGE):
                    _skip(function.__code__)


def _functions(owner: object) -> Iterator[FunctionType]:
    for value in list(vars(owner).values()):
        if isinstance(value, type) and isinstance(owner, ModuleType):
            if value.__module__ == owner.__name__:
                yield from _functions(value)
        else:
            while isinstance(value, FunctionType):
                yield value
                value = getattr(value, "__wrapped__", None)


def _skip(code: CodeType) -> None:
    frames: Any = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
    if hasattr(frames, "_FrameExecStrategy"):
        action = frames._FrameAction
        callees = action.DEFAULT if code in _wrappers else action.SKIP
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, callees))
    elif hasattr(frames, "skip_code"):
        frames.skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _skip(constant)


_wrappers: set[CodeType] = set()
