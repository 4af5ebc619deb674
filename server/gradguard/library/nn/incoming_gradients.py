"""The gradient that a custom Function's `backward` is handed, which may not be its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradguard.autograd.graph import Backward, Node, Restriction, Slot
from gradguard.guards import FALSE, Guard
from gradguard.library.state import torch_state
from gradguard.library.tensor import tensors
from gradguard.library.tensor.tensors import Tensor

if TYPE_CHECKING:
    from gradguard.interpreter.machine import Machine

_ADDITIONS = ("add", "radd", "iadd", "add_")
_MANY_TERMS = "the sum is over more than one number"
_ALIKE = "the two terms have the same shape and dtype"


class IncomingGradient:
    """Most operations compute a new gradient. A `sum` expands its own, and `+` passes it on."""

    def __init__(self, m: Machine, backward: Backward, node: Node, output: Tensor | None) -> None:
        self.tensor = tensors.plain(m)
        self._m, self._backward = m, backward
        self._shared: Slot | None = None
        users = _users(backward, node)
        if len(users) != 1 or output not in users[0].inputs:
            return
        state, user = torch_state(m), users[0]
        if user.operation == "sum":
            when = m.logic.both(backward.reach[user], state.assumption(_MANY_TERMS))
            history = self.tensor.history
            self.tensor.overlap = Restriction("gradient", user.site, state.tape.time, history, when)
        elif user.operation in _ADDITIONS and (waits := self._other_term_waits(user, node)):
            holder = state.tape.node(user.site, user.operation, {})
            when = m.logic.both(waits, state.assumption(_ALIKE))
            self._shared = state.tape.save(holder, self.tensor, when, "gradient")
            self._shared.counter = None  # torch keeps no version of a gradient that waits

    def check(self) -> None:
        """Call this when the `backward` has run."""
        if slot := self._shared:
            for write in self.tensor.memory.writes:
                if write.counter and (when := self._m.logic.both(slot.when, write.when)):
                    write.variant = "gradient"
                    self._backward.failures.append((slot, when, write))

    def _other_term_waits(self, addition: Node, node: Node) -> Guard:
        """Newer nodes run first, and a second gradient for the other term makes a new tensor."""
        logic, backward = self._m.logic, self._backward
        if getattr(addition.site.node, "keywords", ()) or any(v.is_view for v in addition.inputs):
            return FALSE  # `alpha=` and a view each put another operation in between
        waits = FALSE
        for edges in addition.operands.values():
            for other, guard in edges if all(to is not node for to, _ in edges) else ():
                if isinstance(other, Node) and other.time < node.time and other in backward.reach:
                    sooner = [user for user in _users(backward, other) if user.time > node.time]
                    waits = logic.either(waits, guard if sooner == [addition] else FALSE)
        return logic.both(waits, backward.reach[addition])


def _users(backward: Backward, node: Node) -> list[Node]:
    return [user for user in backward.reach if any(to is node for to, _ in user.edges)]
