"""`%load_ext gradguard`: traces every cell from then on."""

from __future__ import annotations

import sys
from typing import Any

from gradguard.tracer import activation, places
from gradguard.tracer.options import CannotTraceError
from gradguard.tracer.output import FindingOutput

_outputs: dict[int, FindingOutput] = {}


def load(shell: Any) -> None:
    def cell_name(file: str) -> str | None:
        label = getattr(shell.compile, "format_code_name", lambda _: None)(file)
        return f"<{' '.join(label)}>" if label else None

    output = FindingOutput()
    try:
        activation.listen(output)
    except CannotTraceError as error:  # IPython shows this kind of error in one line
        raise sys.modules["IPython.core.error"].UsageError(f"gradguard: {error}") from None
    _outputs[id(shell)] = output
    places.name_cells(cell_name)
    shell.events.register("pre_run_cell", _before_cell)
    shell.events.register("post_run_cell", _after_cell)


def unload(shell: Any) -> None:
    if output := _outputs.pop(id(shell), None):
        shell.events.unregister("pre_run_cell", _before_cell)
        shell.events.unregister("post_run_cell", _after_cell)
        places.name_cells(None)
        activation.stop_listening(output)


def _before_cell(info: object) -> None:
    activation.forget_reported()  # running a cell again replaces its output


def _after_cell(result: Any) -> None:
    if result is not None and result.error_in_exec is not None:
        activation.explain(result.error_in_exec)
    activation.settle()
