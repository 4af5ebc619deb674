"""Reads the TOML lists that say what the benchmarks measure."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FIXTURES = Path(__file__).parent / "fixtures"

Entry = dict[str, Any]  # one TOML table; the head of each list explains its fields


def read(path: Path) -> Entry:
    return tomllib.loads(path.read_text(encoding="utf-8"))
