"""The facts of a hazard, as the checker and the tracer see them. `rules/` puts them into words."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gradguard.findings import Span

Role = Literal["input", "output", "weight", "buffer", "internal", "gradient"]  # of a saved tensor
# How a value leaves the graph. "discrete" is an operation with no derivative, such as `argmax`;
# "gradient" is `autograd.grad` without `create_graph`; "gather" is `all_gather`.
CutKind = Literal[
    "detach", "number", "discrete", "no-grad", "inference", "gradient", "gather", "checkpoint"
]


class Call(NamedTuple):
    span: Span
    code: str


class Event(NamedTuple):
    """Something that the program does."""

    span: Span
    code: str  # the source text of `span`
    calls: tuple[Call, ...] = ()  # the user's calls that lead here, outermost first
    iteration: int | None = None  # from 1, where it helps to tell two events apart
    is_implicit: bool = False  # a framework does it, and `span` is only the nearest user code


class Save(NamedTuple):
    """An operation keeping a tensor for its backward."""

    event: Event
    operation: str  # "relu", "mul", "Linear"; empty when the code is not known
    role: Role
    version: int | None = None
    needs_gpu: bool = False  # on the CPU the operation may not keep it


class Piece(NamedTuple):
    """An expression or a statement that a fix may change."""

    span: Span
    code: str


class Overwrite(NamedTuple):
    """What hangs on a write being in place."""

    is_private: bool = False  # nothing else refers to the tensor, so a new one can take its place
    keeps_dtype: bool = False  # the out-of-place form would not promote it
    keeps_layout: bool = False  # nor give it other strides, on which a later `view` may rely
    is_item: bool = False  # of a list or dictionary: `x[i] += y` is no write to a part of `x`
    is_list: bool = False  # of tensors, all of which are written
    is_array: bool = False  # the write goes through NumPy
    is_weight: bool = False  # a new tensor would not take its place in the network
    is_update: bool = False  # the write is no part of a forward
    carries_gradient: bool = False  # what is written in comes from a forward, and has its graph
    is_read_later: bool = False  # the function computes its result from the written variable
    argument: Piece | None = None  # what is handed to the layer or the function that writes it
    switch: Piece | None = None  # the call that says `inplace=True`


class Limit(NamedTuple):
    """The parameters that a backward is there to train."""

    owner: str  # the network or optimizer that holds them
    inputs: str  # an expression for them, valid at the backward
    is_exact: bool  # no step ever applies a gradient that it gives to any other
    suffices: bool = False  # limited to them, it runs no operation whose saved tensor has changed


class Delay(NamedTuple):
    """Statements that could run behind the backward."""

    statements: tuple[Piece, ...]
    behind: Span
    is_exact: bool  # they and the statements that they pass are independent
    backward: str = ""  # the last one that they pass
    needs_limit: bool = False  # or else the backward would add to the gradients that they apply
    condition: str = ""  # of the `if` that they are taken out of
    keeps_order: bool = False  # as far as their effects are known, they are independent
    unfollowed: str = ""  # a statement among all these whose effects are not known


class Redo(NamedTuple):
    """The statements that make a stale graph, and the place where they would make a fresh one."""

    statements: tuple[Piece, ...]
    unused: tuple[Span, ...]  # those of them whose first result nothing would use any more
    before: Span
    is_needed: bool = False  # some trained parameter gets its gradient through them alone


class Carrier(NamedTuple):
    """What takes a graph into the next iteration."""

    kind: Literal["tensor", "tuple", "list", "pairs", "sum", "history"]  # a history keeps growing
    names: tuple[str, ...]  # expressions that are valid at `place`
    place: Span  # of a sum, where an iteration first adds to it; else where an iteration ends
    is_at_use: bool = False  # no name reaches it there, so `place` is where it is used again
    resets: tuple[str, ...] = ()  # calls that the program has for resetting it, and never makes


class Repair(NamedTuple):
    """What gives a lost parameter to an optimizer. `rules/plans/parameters.py` lists the kinds."""

    kind: str
    piece: Piece
    code: str = ""  # takes its place, or goes behind `anchor`; with none, `piece` moves there
    anchor: Piece | None = None


class FixEvidence(NamedTuple):
    """The evidence of what a fix may change. Only the checker has any."""

    overwrite: Overwrite = Overwrite()
    saved: tuple[Piece, ...] = ()  # the expressions for all that is saved and then overwritten
    can_copy: bool = False  # a copy of each would do, on every path
    limit: Limit | None = None
    delay: Delay | None = None
    redo: Redo | None = None
    detach_points: tuple[Piece, ...] = ()  # through which a loss reaches the other graph
    carrier: Carrier | None = None
    logged: Piece | None = None  # the loss, where it is added to a sum that keeps its graph
    optimizer: str = ""  # an expression for the step's optimizer, valid at the step
    first_backward: Event | None = None  # of those whose gradients the step is meant to apply
    is_same_loss: bool = False  # two backwards start from one tensor
    # How a cut can be taken out of the way, so that the program still runs.
    rejoin: Literal["drop", "stack", "clone", "mode", "gradient", "checkpoint"] | None = None
    is_never_differentiated: bool = False  # no backward can pass the `detach_points`
    repair: Repair | None = None


class Hazard(NamedTuple):
    """`blame` is the event to change. Each rule's module says which other events it needs.

    A missing `backward` means that one is assumed on what a function returns.
    """

    rule: str
    blame: Event
    variant: str = ""
    tensor: str = ""  # in the user's words: "out", "disc.fc.weight"; may be empty
    save: Save | None = None
    write: Event | None = None
    backward: Event | None = None
    earlier_backward: Event | None = None
    step: Event | None = None
    earlier_step: Event | None = None
    clear: Event | None = None
    origin: Event | None = None
    read: Event | None = None  # it uses up a generator
    cut: CutKind | None = None  # what `blame` does to the graph
    others: int = 0  # parameters that share the fate of `tensor`; the checker may know only some
    is_whole_loss: bool = False  # no term of it teaches anything
    is_for_numpy: bool = False  # the cut value goes on as an array
    # Clauses that finish "assuming that ...". Any of them makes the finding a warning.
    assumptions: tuple[str, ...] = ()
    evidence: FixEvidence = FixEvidence()
    # What only a run knows.
    observed: bool = False
    shape: tuple[int, ...] | None = None
    version: int | None = None  # the one that the backward found
    inner_write: str = ""  # the operator that writes, if a library runs it inside the blamed call
    values: str = ""  # of a non-finite gradient: "`sqrt` gives inf where its result is 0"


class SavedValue(NamedTuple):
    """What an operation keeps for its backward, in a `Note`."""

    name: str  # of a weight or a buffer, or an input as the call spells it
    role: Role = "weight"
    operation: str = ""  # the one that keeps it, if the note is about several


class Note(NamedTuple):
    """A fact about healthy code, for hovers and inlay hints.

    saves       `operation` keeps `saved` (maybe none) until the backward at `until`, if known
    safe-write  `names` holds the tensor; `reason` is "unsaved" (nothing has saved it), "released"
                (the backward at `until` is done with it) or "unreached" (no backward needs it)
    step        the step overwrites the parameters of `names`
    backward    `names` get gradients
    """

    kind: Literal["saves", "safe-write", "step", "backward"]
    span: Span
    names: tuple[str, ...] = ()
    operation: str = ""
    reason: str = ""
    until: Span | None = None
    saved: tuple[SavedValue, ...] = ()
    saved_on_gpu: tuple[SavedValue, ...] = ()  # besides those
