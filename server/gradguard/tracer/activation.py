"""The one session of a process. It starts when torch is there, and lasts while anyone listens."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from gradguard.tracer.errors import print_message, strip_tracer_frames
from gradguard.tracer.options import TracerOptions, check_torch

if TYPE_CHECKING:
    from gradguard.gradient_map import GradientMap
    from gradguard.tracer.reporter import TracedFinding
    from gradguard.tracer.session import TracerSession

Listener = Callable[["TracedFinding"], object]

session: TracerSession | None = None
_listeners: list[Listener] = []
# Called before each backward of the program. One may end the program, by raising.
before_backward: list[Callable[[], object]] = []
on_map: Callable[[GradientMap], object] | None = None  # gets it anew as the run learns more


def listen(listener: Listener) -> None:
    """Raises CannotTraceError."""
    if not _listeners:
        options = TracerOptions.from_environment()
        check_torch()
        if "torch" in sys.modules:
            _start(options)
        else:
            sys.meta_path.insert(0, _AfterTorch(options))
    _listeners.append(listener)


def stop_listening(listener: Listener) -> None:
    global session
    _listeners.remove(listener)
    if not _listeners:
        sys.meta_path[:] = [each for each in sys.meta_path if type(each) is not _AfterTorch]
        if session is not None:
            session.stop()
            session = None


def listeners() -> tuple[Listener, ...]:
    return tuple(_listeners)


def explain(error: BaseException) -> None:
    if session is not None:
        session.explain(error)


def settle(is_final: bool = False) -> None:
    """At the end of a program, a block, a test or a cell. `is_final` if no backward can follow."""
    if session is not None:
        session.settle(is_final)


def forget_reported() -> None:
    if session is not None:
        session.begin_anew()


def _start(options: TracerOptions) -> None:
    global session
    try:
        from gradguard.tracer.session import TracerSession

        session = TracerSession(options, _notify, before_backward, _show_map)
    except Exception as error:
        version = getattr(sys.modules.get("torch"), "__version__", "?")
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        print_message(f"cannot trace torch {version} ({cause}); the program runs untraced")


def _notify(traced: TracedFinding) -> None:
    for listener in listeners():
        listener(traced)


def _show_map(gradient_map: GradientMap) -> None:
    if on_map is not None:
        on_map(gradient_map)


class _AfterTorch:
    """An import hook that leaves the import as it is, and starts the session right after it."""

    def __init__(self, options: TracerOptions) -> None:
        self._options = options
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            self._follow(spec.loader)
        return spec

    def _follow(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            try:
                execute(module)
            except BaseException as error:
                strip_tracer_frames(error)
                raise
            if self in sys.meta_path:
                sys.meta_path.remove(self)
                _start(self._options)

        loader.exec_module = exec_module
