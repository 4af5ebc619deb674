"""The user's code at a site, short enough for the map."""

from __future__ import annotations

import ast

from gradguard.gradient_map import Place
from gradguard.interpreter.frames import Site
from gradguard.rules.wording.snippets import shorten


def place_of(site: Site | None) -> Place | None:
    """None for what a made-up caller does. A block's first line stands for it."""
    if site is None or not site.is_placed:
        return None
    span = site.source.span(site.node)
    if isinstance(site.node, ast.stmt) and hasattr(site.node, "body"):
        end = len(site.source.line(span.line, span.cell).rstrip()) + 1
        span = span._replace(end_line=span.line, end_column=end)
    return Place(span, shorten(site.source.code_at(span)))
