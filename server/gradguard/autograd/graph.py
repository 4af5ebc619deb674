"""The records of the model: memory, writes, nodes, saved slots and tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from gradguard.gradients.records import LedgerEntry
from gradguard.guards import FALSE, Guard
from gradguard.hazards import CutKind, Role

if TYPE_CHECKING:
    from gradguard.interpreter.frames import Site


class TapeEvent:
    """When and where something happened."""

    __slots__ = ("site", "synthetic_call", "time", "when")

    site: Site
    time: float
    when: Guard  # the paths on which it happens
    synthetic_call: int  # the number of the made-up call around it; two may run in any order


next_memory_number = count().__next__


class Memory:
    """A storage, which a tensor shares with its views. It lists who saved it and who wrote it."""

    __slots__ = (
        "computed_from",
        "copy_of",
        "gradient_of",
        "holds_gradients",
        "is_watched",
        "may_be_shared",
        "number",
        "slots",
        "writes",
    )

    def __init__(self) -> None:
        self.number = next_memory_number()  # only tells which of two is older
        self.writes: list[Write] = []
        self.slots: list[Slot] = []
        self.copy_of: Memory | None = None
        self.gradient_of: Leaf | None = None
        self.holds_gradients: tuple[Leaf, ...] = ()  # the program made it their `.grad`
        self.computed_from: Leaf | None = None  # whose gradient went into these values
        self.is_watched = False  # by a view that a write makes unusable
        self.may_be_shared = False  # with memory that the model takes for a copy


class LayerOrigin(NamedTuple):
    """Where a layer was built, such as `nn.ReLU(inplace=True)`."""

    site: Site
    in_sequence: bool  # a `Sequential` calls it, so the calling line does not name it


class Write(TapeEvent):
    """An in-place change of a tensor."""

    __slots__ = (
        "counter",
        "is_scaling",
        "is_whole",
        "kind",
        "memory",
        "operation",
        "origin",
        "restores",
        "variable",
        "variant",
    )

    variable: AutogradTensor
    memory: Memory
    operation: str
    kind: Literal["write", "step", "swap"]  # a swap is `tensor.data = ...`
    counter: object  # the version counter that it bumps; None if it bumps none
    is_whole: bool
    restores: bool  # it puts back a copy of the same memory
    origin: LayerOrigin | None  # if a layer writes
    is_scaling: bool  # it multiplies by a number, and so not by a mask
    variant: Literal["", "collective", "library", "ddp", "gradient"]  # of its hazards


class Leaf:
    """Where gradients accumulate."""

    __slots__ = ("gradient", "site", "variable")
    time = 0

    def __init__(self, variable: AutogradTensor | None) -> None:
        self.variable = variable
        self.site: Site | None = None  # where it came to require grad
        self.gradient: AutogradTensor | None = None  # its `.grad`, once the program reads that


class Node(TapeEvent):
    """An operation in the graph: torch's `grad_fn`."""

    __slots__ = ("edges", "entered_by", "freed", "inputs", "operands", "operation", "run", "slots")

    operation: str
    edges: list[Edge]
    operands: dict[str, list[Edge]]  # the edges again, by argument
    inputs: list[AutogradTensor]
    slots: list[Slot]
    freed: list[tuple[Guard, Backward]]
    # Only of an unknown call: through which items of its result a backward has freed it.
    entered_by: set[Node] | None
    run: Callable[[Backward, Guard], None] | None  # the user's own backward, if that may write


Edge = tuple[Node | Leaf, Guard]


def behind(edges: Iterable[Edge]) -> set[Node | Leaf]:
    """All that a gradient can reach through these edges, on any path."""
    pending, seen = [target for target, _ in edges], set[Node | Leaf]()
    while pending:
        if (target := pending.pop()) not in seen:
            seen.add(target)
            pending += [to for to, _ in target.edges] if isinstance(target, Node) else ()
    return seen


class Recomputation(Protocol):
    """A checkpoint whose saved tensors torch does not check."""

    def take(self, slot: Slot, role: Role) -> None:
        """Hears of each save inside it."""

    def spoils(self, slot: Slot, write: Write) -> Guard:
        """The paths on which a write inside it makes the gradient wrong."""


class Slot:
    """A tensor that a node keeps for its backward. An internal one has no variable."""

    __slots__ = (
        "apart_from",
        "counter",
        "curvature",
        "is_direct",
        "is_read_again",
        "memory",
        "needs_gpu",
        "node",
        "recomputation",
        "role",
        "site",
        "time",
        "until",
        "used_by",
        "variable",
        "when",
    )

    node: Node
    site: Site  # the node's, or that of the checkpoint whose input this is
    recomputation: Recomputation | None
    time: float
    until: float  # a later write does no harm: the backward computes the tensor again
    when: Guard
    role: Role
    variable: AutogradTensor | None
    memory: Memory | None
    counter: object
    used_by: tuple[str, ...]  # the operands whose gradient depends on the saved values
    is_direct: bool  # it sees `tensor.data = ...`
    is_read_again: bool  # by a checkpoint's second run, which takes whatever value it has then
    needs_gpu: bool  # the CPU's kernel may not save it
    # A node stands for a whole call, of which a backward with `inputs=` may run only a part. These
    # operands, or "result", can get their gradient without this slot.
    apart_from: tuple[str, ...]
    # How the gradient depends on it: 0 only by a comparison, 1 as a factor, 2 by some function.
    curvature: int


class Backward(TapeEvent):
    """One run of `backward()` or `autograd.grad`."""

    __slots__ = (
        "derivation",
        "entry",
        "failures",
        "is_across_gap",
        "is_assumed",
        "leaves",
        "previous",
        "reach",
        "retains",
    )

    retains: Guard  # whether it keeps the graph for another backward
    reach: dict[Node, Guard]  # the nodes that run, nearest to the loss first
    leaves: dict[Leaf, Guard]  # those that get a gradient
    failures: list[tuple[Slot, Guard, Write | Backward]]
    previous: list[Backward]  # earlier runs of the same code through the same calls
    is_assumed: bool
    is_across_gap: bool  # no held parameter was found behind its loss, so it is taken to reach all
    entry: LedgerEntry | None  # in the ledger, which knows its optimizer; None for `autograd.grad`
    derivation: Derivation | None  # its input "outputs" is the loss; None if it is assumed


class Switch(NamedTuple):
    """The call with which the program has switched gradients off."""

    site: Site
    kind: CutKind
    time: float
    synthetic_call: int


class Derivation:
    """The operation that gave a value, and its inputs. Unlike a node, it goes on past a cut."""

    __slots__ = (
        "cut",
        "hidden",
        "inputs",
        "number",
        "operation",
        "replaces",
        "site",
        "switch",
        "time",
        "when",
    )

    def __init__(
        self,
        site: Site,
        time: float,
        when: Guard,
        operation: str,
        inputs: Mapping[str, object],
        cut: CutKind | None = None,
    ) -> None:
        self.number = next_memory_number()  # orders those between which no event moved the time
        self.site, self.time, self.when = site, time, when
        self.operation = operation
        self.inputs = inputs  # the interpreter's values, by argument
        self.cut = cut  # why no gradient would pass, if an input had a graph
        self.switch: Switch | None = None
        self.hidden: list[Edge] | None = None  # the graph that it cuts, if not that of its inputs
        self.replaces: tuple[Derivation | None, list[Edge]] | None = None  # if it works in place


class History:
    """Where the gradient of a tensor goes. Its views share it."""

    __slots__ = ("born_under", "derivation", "edges", "leaf", "requires")

    def __init__(
        self, born_under: Guard, node: Node | None = None, requires: Guard = FALSE
    ) -> None:
        self.born_under = born_under
        self.edges: list[Edge] = [(node, requires)] if node else []
        self.requires = requires
        self.leaf: Leaf | None = None
        self.derivation: Derivation | None = None

    def rederive(self, change: Derivation) -> None:
        change.replaces, self.derivation = (self.derivation, self.edges), change

    def before(self, number: int) -> tuple[Derivation | None, list[Edge]]:
        """The derivation and the edges, without the changes in place from this one on."""
        made, edges = self.derivation, self.edges
        while made and made.replaces and made.number >= number:
            made, edges = made.replaces
        return made, edges


class Restriction:
    """Why torch refuses to write a view."""

    __slots__ = ("base", "had_graph", "kind", "site", "time", "when")

    def __init__(self, kind: str, site: Site, time: float, base: History, when: Guard) -> None:
        self.kind, self.site, self.time, self.when = kind, site, time, when
        self.base = base  # but for an overlap, torch only objects if this requires grad
        self.had_graph = bool(base.requires)  # when the view was made


class AutogradTensor:
    """What autograd knows of a tensor: its memory, its version counter and its history."""

    __slots__ = (
        "counter",
        "history",
        "is_view",
        "is_whole",
        "memory",
        "overlap",
        "parent",
        "restriction",
        "swaps",
        "viewed_at",
    )

    def __init__(self, history: History, memory: Memory | None = None) -> None:
        self.history = history
        self.memory = memory or Memory()
        self.counter: object = self.memory  # shared by views and `detach()`, but not by `.data`
        self.is_view = False
        self.is_whole = True  # it covers all of its memory
        self.parent: AutogradTensor | None = None  # what a view was taken of, and when
        self.viewed_at = 0
        self.restriction: Restriction | None = None  # why this view may not be written
        self.overlap: Restriction | None = None  # some of its elements are one place in memory
        self.swaps: tuple[Write, ...] = ()  # its `.data = ...`

    def leaf(self) -> Leaf:
        if self.history.leaf is None:
            self.history.leaf = Leaf(self)
        return self.history.leaf
