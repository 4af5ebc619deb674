"""A bounded log of in-place writes, by storage and version. It holds none of the user's tensors."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from gradguard.tracer import compiling
from gradguard.tracer.clock import Clock
from gradguard.tracer.errors import report_internal_error
from gradguard.tracer.hidden_writes import HiddenWrite, HiddenWrites, about_to_write
from gradguard.tracer.occurrences import WriteOccurrence
from gradguard.tracer.origins import NodeOrigin
from gradguard.tracer.stacks import Stack, capture
from gradguard.tracer.tensors import PLAIN, C, storage_id, storage_of, storage_users

# The operations that are no operator of torch's.
STEP, FUSED_STEP, ARRAY, UNPLACED_ARRAY = "step", "fused step", "array", "unplaced array"
# A write is forgotten after this many later ones. Steps are kept apart: replay buffers reach far.
_KEPT_WRITES = 32_768
_KEPT_STEPS = 256


class Write(NamedTuple):
    storage: int
    version: int  # before the write
    tick: int
    stack: Stack
    operation: str
    occurrence: WriteOccurrence | None = None
    shape: tuple[int, ...] | None = None
    aliased: bool = False  # so `version` may be that of another counter


# The fields of a `Write` as a plain tuple, which is quicker to make.
_RawWrite = tuple[int, int, int, Stack, str, WriteOccurrence | None, tuple[int, ...] | None, bool]
_Count = Callable[[FrameType | None, str], WriteOccurrence | None]


class WriteLog:
    def __init__(self, clock: Clock) -> None:
        self.hidden = HiddenWrites()
        # By storage: the writes to it, for those whose versions torch will not compare.
        self.watched: dict[int, list[HiddenWrite]] = {}
        # Called before each write, when a debugger may want to stop at one.
        self.count_occurrence: _Count | None = None
        self.last_step = 0  # a tick
        self._clock = clock
        self._writes: deque[_RawWrite] = deque(maxlen=_KEPT_WRITES)
        self._steps: deque[tuple[Write, list[int]]] = deque(maxlen=_KEPT_STEPS)

    def record(self, tensor: Any, operation: str, caller: FrameType | None) -> None:
        """Comes before the write. This runs for every in-place operation, so it must be quick."""
        try:
            if type(tensor) not in PLAIN:
                return self._record_unusual(tensor, operation, caller)
            try:
                storage, version, shape = storage_id(tensor), tensor._version, tensor.shape
            except RuntimeError:
                return self._record_unusual(tensor, operation, caller)
            origin = caller and caller.f_trace
            stack = origin.stack if type(origin) is NodeOrigin else capture(caller)
            occurrence = self.count_occurrence(caller, operation) if self.count_occurrence else None
            tick = self._clock.now
            # `.data` gives a tensor that needs no gradient, and is not its storage's only user.
            aliased = not tensor.requires_grad and storage_users(storage) > 1 + tensor._is_view()
            write = (storage, version, tick, stack, operation, occurrence, (*shape,), aliased)
            self._writes.append(write)
            if tick and (aliased or "_fused_" in operation):
                self.hidden.add(about_to_write(Write(*write), tensor))
            if storage in self.watched:
                self.watched[storage].append(about_to_write(Write(*write), tensor))
        except Exception as error:
            report_internal_error(error)

    def record_step(self, step: Write, overwritten: list[int]) -> None:
        """`overwritten` holds each parameter's storage, followed by its old version."""
        self._steps.append((step, overwritten))
        self.last_step = step.tick

    def step_on(self, storage: int | None, since: int) -> Write | None:
        return next(self._steps_on(storage or 0, since), None)

    def record_uncounted(self, write: Write, tensor: Tensor) -> None:
        """For a write from outside the dispatcher, which may or may not bump the version."""
        if not tensor.is_inference():
            write = write._replace(
                storage=storage_id(tensor), version=tensor._version, aliased=True
            )
            self._writes.append(write)
            self.hidden.add(about_to_write(write, tensor))

    def describe(self, operation: str, caller: FrameType | None) -> Write:
        """A write that happens now, for the watchers that see what recorders cannot."""
        occurrence = self.count_occurrence(caller, operation) if self.count_occurrence else None
        stack = (compiling.is_tracing() and compiling.stack()) or capture(caller)
        return Write(0, -1, self._clock.now, stack, operation, occurrence)

    def overwriter(self, storage: int, version: int, since: int | None) -> Write | None:
        """The write that took a storage away from a version; failing that, the next one known."""
        if since is None:  # an address is used again and again, and only its last use can be meant
            ticks = [w.tick for w in self._writes_on(storage, 0) if w.version == version]
            if (since := max(ticks, default=None)) is None:
                return None
        found = [w for w in self._writes_on(storage, since, unplaced=True) if w.version >= version]
        found = [w for w in found if w.stack] or found  # a collective copies in a thread of its own
        return min(found, key=lambda w: (w.version, w.operation != STEP, w.aliased), default=None)

    def likely_overwriter(self, shape: tuple[int, ...], version: int, now: int) -> Write | None:
        """For a tensor of which only torch's message is known."""
        newest: dict[int, int] = {}
        for write in reversed(self.writes_since(0)):
            last = newest.setdefault(write.storage, write.version)
            if write.version == version and last == now - 1 and write.shape == shape:
                return write
        return None

    def writes_since(self, tick: int, unplaced: bool = False) -> list[Write]:
        """On a device's thread a write may have no frame of the user's, and is `unplaced`."""
        found = []
        for _ in range(3):
            try:
                for write in reversed(self._writes):
                    if write[2] < tick:
                        break
                    found.append(write)
                break
            except RuntimeError:  # another thread has written meanwhile
                found = []
        return [Write(*write) for write in reversed(found) if write[3] or unplaced]

    def last_write(self, storage: int | None) -> Write | None:
        found = reversed(self._writes_on(storage or 0, 0))
        return max(found, key=lambda write: write.tick, default=None)

    def versions_of(self, storage: int) -> set[int]:
        return {write[1] for write in list(self._writes) if write[0] == storage}

    def steps_since(self, tick: int) -> list[Write]:
        return [step for step, _ in list(self._steps) if step.tick >= tick]

    def clear(self) -> None:
        self._writes.clear()

    def _writes_on(self, storage: int, since: int, unplaced: bool = False) -> list[Write]:
        writes = (*self._steps_on(storage, since), *self.writes_since(since, unplaced))
        return [write for write in writes if write.storage == storage]

    def _steps_on(self, storage: int, since: int) -> Iterator[Write]:
        for step, overwritten in [each for each in list(self._steps) if each[0].tick >= since]:
            for each, version in zip(overwritten[::2], overwritten[1::2], strict=True):
                if each == storage:
                    yield step._replace(storage=storage, version=version)

    def _record_unusual(self, tensor: Any, operation: str, caller: FrameType | None) -> None:
        """A subclass, a nested tensor, or one inside `torch.func`."""
        if (storage := storage_of(tensor)) is None:
            return
        with C.DisableTorchFunction():
            if not tensor.is_inference():
                write = self.describe(operation, caller)
                self._writes.append(write._replace(storage=storage, version=tensor._version))
