"""The user's lines while `torch.compile` traces a graph, when no frame of theirs is running.

It runs the graph on stand-in tensors to derive the backward, and that is where torch raises.
"""

from __future__ import annotations

import re
from functools import lru_cache

import torch.fx.traceback as fx_traceback

from gradguard.tracer.stacks import Stack, is_users

_FRAME = re.compile(r'^ *File "(.+)", line (\d+)', re.MULTILINE)


def is_tracing() -> bool:
    return fx_traceback.should_preserve_node_meta


def stack() -> Stack:
    """That of the operation which is being traced, as dynamo noted it."""
    return _parsed(fx_traceback.current_meta.get("stack_trace") or "")


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Stack:
    found: Stack = ()
    for file, line in _FRAME.findall(text):
        if is_users[file]:
            found = (compile("", file, "exec"), -int(line), *found)
    return found
