"""Rewrites the op table: python -m scripts.op_table"""

from __future__ import annotations

import sys
from pathlib import Path

import torch
from gradguard.library.tensor.op_table import DATA_PATH

from . import encoding, rows
from .catalogue.entries import LAYERS, OPS
from .samples import Entry, LayerEntry


def main() -> int:
    if not torch._C._has_mkldnn:
        print("This torch lacks oneDNN, which nn.LSTM's row needs. Use x86-64.", file=sys.stderr)
        return 1
    lines = []
    failures = []
    entries: list[Entry | LayerEntry] = [*OPS, *LAYERS]
    for entry in entries:
        try:
            lines.append(_line(entry))
        except Exception as error:  # a new torch may break many samples: name them all
            failures.append(f"{entry.key}: {type(error).__name__}: {str(error).splitlines()[0]}")
    if failures:
        print(*failures, "The table is unchanged.", sep="\n", file=sys.stderr)
        return 1
    Path(DATA_PATH).write_bytes((encoding.header() + "".join(sorted(lines))).encode())
    print(f"Wrote {len(lines)} rows to {DATA_PATH}")
    return 0


def _line(entry: Entry | LayerEntry) -> str:
    if isinstance(entry, LayerEntry):
        return encoding.row_line("layer", entry.key, rows.layer_row(entry))
    return encoding.row_line(entry.kind, entry.key, rows.op_row(entry))


if __name__ == "__main__":
    sys.exit(main())
