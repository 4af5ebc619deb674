"""Writes rows as the lines that gradguard.library.tensor.op_table searches."""

from __future__ import annotations

import json
from typing import Any

import torch
from gradguard.library.tensor.op_table import Layer, Op


def header() -> str:
    return _line(["torch", torch.__version__.partition("+")[0]])


def row_line(kind: str, key: str, row: Op | Layer) -> str:
    fields = _plain(row)
    if isinstance(row, Layer) and row.forward_in_eval == row.forward:
        del fields["forward_in_eval"]
    return _line([kind, key, fields])


def _line(value: list[Any]) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def _plain(value: Any) -> Any:
    """Named tuples become objects, without their empty and false fields."""
    if hasattr(value, "_asdict"):
        return {name: _plain(item) for name, item in value._asdict().items() if item}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
