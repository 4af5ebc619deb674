"""Code for MLX, tinygrad and their like reads like torch's, but a write does no harm there."""

from __future__ import annotations

import ast

from gradguard.interpreter.frames import Site
from gradguard.source.files import SourceFile

_PACKAGES = frozenset(
    (
        *("chainer", "flax", "jax", "jittor", "keras", "megengine", "mindspore", "mlx", "mxnet"),
        *("oneflow", "paddle", "tensorflow", "tinygrad"),
    )
)


def is_for_another_framework(site: Site) -> bool:
    """The site's class derives from one of theirs, or its file imports one and not torch."""
    owner = site.frame.function and site.frame.function.owner
    if owner and any(_package(name) in _PACKAGES for c in owner.mro for name in c.unread_bases):
        return True
    imported = _imported(site.source)
    return not imported.isdisjoint(_PACKAGES) and not any("torch" in name for name in imported)


def _imported(source: SourceFile) -> set[str]:
    found: set[str] = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Import):
            found.update(_package(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            found.add(_package(node.module))
    return found


def _package(name: str) -> str:
    return name.partition(".")[0]
