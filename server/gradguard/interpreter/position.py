"""Where the interpreter is in the program, and where it has given up."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from gradguard.gaps import Reason
from gradguard.guards import Guard
from gradguard.interpreter.frames import Frame, Site

if TYPE_CHECKING:
    from gradguard.interpreter.host import Host


class GapEvent(NamedTuple):
    """One meeting with a gap. A gap in a loop or a helper is met many times."""

    site: Site
    path: Guard
    time: int  # on the host's clock
    reason: Reason
    subject: str


class Position:
    """The base of `Machine`."""

    frame: Frame  # the call that is running
    node: ast.AST  # the operation that is being applied
    path: Guard  # the condition under which it runs

    def __init__(self, host: Host) -> None:
        self.host = host
        self.gaps: list[GapEvent] = []

    def site(self) -> Site:
        return Site(self.node, self.frame)

    @contextmanager
    def at(self, site: Site) -> Iterator[None]:
        """Whatever is recorded inside belongs to that site."""
        frame, node = self.frame, self.node
        self.frame, self.node = site.frame, site.node
        try:
            yield
        finally:
            self.frame, self.node = frame, node

    def give_up(self, reason: Reason, subject: str = "", node: ast.AST | None = None) -> None:
        """Records a gap, at the current operation unless `node` names another in this frame."""
        site = Site(node or self.node, self.frame)
        self.gaps.append(GapEvent(site, self.path, self.host.clock.time, reason, subject))
