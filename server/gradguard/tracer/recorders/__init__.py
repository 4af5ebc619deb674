"""Recorders tell the write log of every in-place operation, so that a finding can name the write.

fast       kernels around the operators that write
portable   a dispatch mode, for any torch
choice     picks the fast one if its self-test passes
spare_keys what a kernel needs at a dispatch key that torch does not use
targets    which arguments an operator writes
"""

from __future__ import annotations

from typing import Protocol


class Recorder(Protocol):
    """It records from its creation on, in the thread that created it."""

    name: str

    def switch(self, on: bool) -> bool:
        """Turns recording on, or for the most part off, in this thread. Gives the old state."""

    def stop(self) -> None: ...
