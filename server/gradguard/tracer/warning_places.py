"""A warning names the frame that called torch. Where that is a wrapper of ours, it is moved on."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from gradguard.tracer import stacks
from gradguard.tracer.patches import Patches


def keep_warnings_in_place(patches: Patches) -> None:
    show = warnings._showwarnmsg  # type: ignore[attr-defined]  # what Python itself calls

    def show_at_the_caller(warning: Any) -> None:
        frames = stacks.frames(sys._getframe(1))
        own = next((f for f in frames if f.f_code.co_filename == warning.filename), None)
        callers = (f for f in frames if not f.f_code.co_filename.startswith(stacks.PACKAGE))
        if not warning.filename.startswith(stacks.PACKAGE) or not (caller := next(callers, None)):
            return show(warning)  # type: ignore[no-any-return]
        assert own is not None
        own.f_globals.pop("__warningregistry__", None)  # the next one may be another line's
        warnings.warn_explicit(
            warning.message,
            warning.category,
            caller.f_code.co_filename,
            caller.f_lineno,
            caller.f_globals.get("__name__", "<string>"),
            caller.f_globals.setdefault("__warningregistry__", {}),
        )

    patches.replace(warnings, "_showwarnmsg", show_at_the_caller)
