"""Runs a script or a module in this process, just as Python would."""

from __future__ import annotations

import builtins
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType, TracebackType

from gradguard import framework_table
from gradguard.tracer import stacks
from gradguard.tracer.arguments import Program
from gradguard.tracer.errors import strip_tracer_frames
from gradguard.tracer.options import CannotTraceError

# Packages that `-m` names only to start the user's code.
_LAUNCHERS = {"torch", "pytest", "unittest", "deepspeed", *framework_table.PACKAGES}


def set_path(program: Program) -> None:
    is_script = not program.is_module and not _is_bundle(program.target)
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
    elif program.is_module or is_script:
        return
    if is_script:
        sys.path.insert(0, os.path.dirname(os.path.realpath(program.target)))
    else:
        sys.path.insert(0, os.getcwd() if program.is_module else os.path.abspath(program.target))


def check(program: Program) -> None:
    target = program.target
    if program.is_module:
        name = target.partition(".")[0]
        spec = importlib.util.find_spec(name) if name not in ("", "__main__") else None
        if spec is None:
            raise CannotTraceError(f"cannot run {target!r}: {sys.executable} has no such module")
        if name not in _LAUNCHERS:  # it may be installed, yet it is the program
            for path in spec.submodule_search_locations or ():
                stacks.mark_as_users(os.path.join(path, ""))
    elif not _is_bundle(target):
        try:
            if not os.path.exists(target) or os.path.isfile(target):  # a pipe is read only once
                open(target, "rb").close()
        except OSError as error:
            raise CannotTraceError(f"cannot run {target!r}: {error.strerror}") from None


def run(program: Program) -> None:
    for frame in stacks.frames(sys._getframe()):
        stacks.is_users[frame.f_code.co_filename] = False
    # The new `__main__` stays in place afterwards: threads and exit handlers may still need it.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls
    sys.argv[:] = ["-m" if program.is_module else program.target, *program.arguments]
    if program.is_module:
        run_module(program.target)
    elif _is_bundle(program.target):
        run_module("__main__", alter_argv=False)
    else:
        path = os.path.join(os.getcwd(), program.target)
        vars(main).update(
            __file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path)
        )
        with io.open_code(path) as file:
            source = file.read()
        code = pkgutil.read_code(io.BytesIO(source))
        exec(code or compile(source, path, "exec", dont_inherit=True), vars(main))


def _is_bundle(path: str) -> bool:
    """A folder or a zip file, with a `__main__.py` inside."""
    return pkgutil.get_importer(path) is not None


def hide_launcher_from_traceback() -> None:
    """The error goes on to the interpreter, which alone ends a process exactly as usual."""
    usual_hook = sys.excepthook

    def excepthook(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        sys.excepthook = usual_hook
        for entry in stacks.entries(traceback):
            if entry.tb_frame.f_code is run.__code__:
                error.__traceback__ = entry.tb_next
        strip_tracer_frames(error)
        usual_hook(kind, error, error.__traceback__)

    sys.excepthook = excepthook
