"""Torch frees the nodes that Python has seen by recursion, which a deep graph overflows."""

from __future__ import annotations

import threading
from typing import Any, ClassVar

SAFE_DEPTH = 1000  # even on the small stack of a thread
_CHILDREN = "gradguard_children"


def protect_if_deep(node: Any, depth: int) -> None:
    if depth > SAFE_DEPTH:
        node.metadata[_CHILDREN] = _FreedInALoop(node.next_functions)


class _FreedInALoop:
    """Keeps a node's children a little longer than the node does, and frees them in a loop."""

    __slots__ = ("children",)
    _waiting: ClassVar[list[object]] = []
    _freeing = threading.Lock()

    def __init__(self, children: object) -> None:
        self.children = children

    def __del__(self) -> None:
        self._waiting.append(self.children)
        del self.children
        if self._freeing.acquire(blocking=False):
            try:
                while self._waiting:
                    self._waiting.pop()
            finally:
                self._freeing.release()
