"""Whether code that was not followed could have changed what a hazard rests on.

That is the grad mode, a `requires_grad`, a gradient, or the contents of a container. What the code
is called decides nothing here: only when it ran, and what it could reach.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from gradguard.autograd.graph import Backward, Edge, Leaf, Node, Slot, TapeEvent, Write, behind
from gradguard.autograd.tape import Refusal
from gradguard.gaps import Reason
from gradguard.gradients.records import SilentHazard
from gradguard.guards import Guard
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.functions import Function, underlying
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import Value, constant
from gradguard.library import name_guesses
from gradguard.library.exposure import Exposure, Reach
from gradguard.library.naming import lineage, name_of
from gradguard.library.nn.module import is_module
from gradguard.library.state import TorchState, event_of
from gradguard.library.tensor import tensor_api
from gradguard.library.tensor.tensors import Tensor
from gradguard.rules.wording.snippets import shorten

_LOSES_EFFECTS = (
    *(Reason.DROPPED_PASSES, Reason.IDLE_LOOP, Reason.REPEATED_TRAINING),
    Reason.FORGOTTEN_ALTERNATIVES,
)


class Doubt(NamedTuple):
    assumption: str  # finishes "assuming that ..."
    is_likely: bool  # the code more likely cures the hazard than not, so there is no finding


class _Access(NamedTuple):
    """Code that was not followed, and the values that it could get at."""

    exposure: Exposure
    values: set[Value]
    unrun: list[Value]  # the user's own functions that it would have run


class Doubts:
    def __init__(self, state: TorchState) -> None:
        self._state = state

    def of_refusal(self, refusal: Refusal) -> Iterator[Doubt]:
        write = refusal.write
        if refusal.kind != "expanded":  # torch refuses that in any mode
            yield from self._about_mode(write, refusal.when)
            leaves = _leaves_behind(write.variable.history.edges)
            yield from self._about_freezing(leaves, write.time, refusal.when)
        yield from self._about_wrappers([write], write.variable)
        yield from self._about_replaced_code(write, refusal.when)

    def of_failure(
        self, backward: Backward, slot: Slot, cause: Write | Backward, old: Node | None
    ) -> Iterator[Doubt]:
        """`old` is the node of an earlier iteration that this one builds on."""
        node, when = slot.node, backward.when
        yield from self._about_mode(node, when)
        if old is not None or slot.role in ("weight", "buffer"):
            yield from self._about_order([node, cause])
        needed_by = [edge for name in slot.used_by for edge in node.operands.get(name, ())]
        leaves = _leaves_behind(needed_by or node.edges)
        if backward.leaves.keys() - leaves:  # else freezing them would leave the loss no graph
            yield from self._about_freezing(leaves, node.time, when)
        if isinstance(cause, Write) and cause.kind == "step":
            yield from self._about_gradient(cause.variable.leaf(), node.time, cause.time, when)
        if slot.role != "weight" or old is not None:  # no variable can stand for another weight
            until = backward.time if old or isinstance(cause, Backward) else cause.time
            # A loop in another function cannot put a new tensor into the writer's variable.
            is_replaceable = old or slot.role != "input"
            yield from self._about_limits(
                node.time, until, [cause, node] if is_replaceable else [cause]
            )
        if old is not None:
            yield from self._about_carrier(old, backward)
        elif isinstance(cause, Write) and cause.kind != "step" and slot.role != "weight":
            yield from self._about_replacing(slot, cause)
            yield from self._about_layers(node.time, when)
        written = cause.variable if isinstance(cause, Write) else None
        yield from self._about_wrappers([node, cause, backward], written)
        yield from self._about_replaced_code(backward if old else cause, when)

    def of_silent_hazard(self, silent: SilentHazard) -> Iterator[Doubt]:
        entries = (silent.blame, *silent.other_entries().values())
        events = sorted(map(event_of, entries), key=lambda each: each.time)
        yield from self._about_limits(events[0].time, events[-1].time, events)
        yield from self._about_order(events)
        if isinstance(silent.parameter, Leaf):
            runs_backward = silent.rule in ("step-without-grad", "misplaced-clip")
            yield from self._about_gradient(
                silent.parameter, events[0].time, events[-1].time, silent.when, runs_backward
            )
        yield from self._about_wrappers(events, getattr(silent.parameter, "variable", None))
        yield from self._about_patches(events[-1], silent.when)

    def _about_wrappers(self, events: Iterable[TapeEvent], tensor: object) -> Iterator[Doubt]:
        """After `f = wrap(f)`, that `f` still runs, and still has its weights, is assumed."""
        involved: list[object] = [*lineage(tensor)] if isinstance(tensor, Tensor) else []
        involved += _involved(events)
        involved += [cls for each in involved if isinstance(each, Instance) for cls in each.cls.mro]
        for wrapped, wrapper in self._state.machine.rewrapped.items():
            if wrapped in involved and wrapper.made_by:
                maker = wrapper.made_by[0]
                name = f"`{name}`" if (name := maker.qualified or maker.name) else "a wrapper"
                yield Doubt(f"{name} does not change what it wraps", False)

    def _about_replaced_code(self, event: TapeEvent, when: Guard) -> Iterator[Doubt]:
        """Whether other code may run in place of what the model ran, or around it."""
        yield from self._about_patches(event, when)
        if isinstance(event, Write) and event.kind != "step":
            yield from self._about_conversions(event, when)
        own = (event.operation, f"__{event.operation}__") if isinstance(event, Write) else ()
        for cls in self._state.machine.intercepting:
            bases = {name.rpartition(".")[2] for each in cls.mro for name in each.unread_bases}
            is_tensor = not bases.isdisjoint(("Tensor", "Parameter"))
            if is_tensor and any(map(cls.lookup, own)):
                yield Doubt("", is_likely=True)
            elif any(_changes_operations(name, is_tensor) for name in cls.attrs):
                yield Doubt(f"`{cls.name}` does not change what torch's operations do", False)
            elif cls.instance and cls.lookup("__getattribute__"):
                held = self._reach.from_values(cls.instance.attrs.values())
                if any(isinstance(each, Tensor) or is_module(each) for each in held):
                    yield Doubt(f"`{cls.name}.__getattribute__` gives what was stored", False)

    def _about_conversions(self, write: Write, when: Guard) -> Iterator[Doubt]:
        """Code that was handed a network may have swapped a layer or a method, or added a hook."""
        running = set(filter(is_module, _involved([write])))
        built_at = write.origin and write.origin.site

        def writes(value: Value) -> bool:
            state = value.state if isinstance(value, Instance) else None
            return value in running or getattr(state, "built_at", "") is built_at

        for each in self._exposures(when):
            if each.time < write.time and each.kind == "call":
                networks = () if each.is_inert else filter(is_module, each.given)
                is_for_all = ".register_module_forward" in getattr(each.code, "qualified", "")
                if is_for_all or any(map(writes, self._reach.from_values(networks))):
                    yield Doubt(f"{_name(each)} leaves the network's layers as they are", False)

    def _about_patches(self, event: TapeEvent, when: Guard) -> Iterator[Doubt]:
        """`mock.patch` finds its target by a name, so it can replace anything."""
        running = {each.name for each in _involved([event]) if isinstance(each, Function)}
        for each in self._exposures(when):
            if each.time < event.time and "mock.patch" in getattr(each.code, "qualified", ""):
                names = {str(constant(value)).rpartition(".")[2] for value in each.given}
                yield Doubt(f"{_name(each)} replaces none of this code", bool(names & running))

    def _about_order(self, events: list[TapeEvent]) -> Iterator[Doubt]:
        """What a generator was made to do ahead of time may really come after the rest."""
        for since, until in self._state.machine.out_of_order:
            if len({since < each.time <= until for each in events}) > 1:
                yield Doubt("", is_likely=True)

    def _about_limits(
        self, since: float, until: float, events: Iterable[TapeEvent]
    ) -> Iterator[Doubt]:
        """What a limit left out in the middle of the story may be its cure. A limit adds none."""
        frames = {site.frame for event in events for site in event.site.stack()}
        for gap in self._state.machine.gaps:
            is_within = since <= gap.time < until and gap.site.frame in frames
            is_earlier = gap.reason is Reason.FORGOTTEN_ENTRIES and gap.time < until
            if is_earlier or (is_within and gap.reason in _LOSES_EFFECTS):
                yield Doubt("", is_likely=True)

    def _about_mode(self, event: TapeEvent, when: Guard) -> Iterator[Doubt]:
        """A backward shows that gradients were on, in its scope and for each node that it runs."""
        backwards = [each for each in self._state.tape.backwards if not each.is_assumed]
        nodes, time = (node for each in backwards for node in each.reach), event.time
        proven = [node.time for node in nodes if not node.site.is_same_code(event.site)]
        since = max((t for t in proven if t < time), default=self._state.tape.start)
        until = min((t for t in proven if t > time), default=math.inf)
        switches = []
        for each in self._exposures(when):
            if each.kind == "scope" and each.time < time <= each.until and not each.is_inert:
                if not any(each.time < backward.time <= each.until for backward in backwards):
                    yield Doubt(f"{_name(each)} leaves gradients on", False)
            elif since <= each.time < until and self._may_switch_mode(each):
                switches.append(each)
        # Whatever turns them off must turn them on again, before the next node that is proven.
        if until == math.inf or any(each.time >= time for each in switches):
            for each in (each for each in switches if each.time < time):
                yield Doubt(f"{_name(each)} leaves gradients on", each.kind == "cut-off")

    def _may_switch_mode(self, exposure: Exposure) -> bool:
        if exposure.kind == "cut-off":
            return any(
                map(
                    name_guesses.may_switch_grad_mode,
                    texts_of([exposure.code], self._reach.of(exposure)),
                )
            )
        return exposure.takes_only_flags

    def _about_freezing(self, leaves: set[Leaf], time: float, when: Guard) -> Iterator[Doubt]:
        tensors = {leaf.variable for leaf in leaves}
        name = next(filter(None, (name_of(t) for t in tensors if isinstance(t, Tensor))), "")
        claim = f"does not freeze `{name}`" if len(tensors) == 1 and name else "freezes no weights"
        if tensors:
            yield from self._doubts(
                0, time, when, lambda found: tensors <= found, "requires_grad", claim
            )

    def _about_gradient(
        self, leaf: Leaf, since: float, until: float, when: Guard, by_backward: bool = False
    ) -> Iterator[Doubt]:
        def reaches(found: set[Value]) -> bool:
            losses = (each for each in found if isinstance(each, Tensor) and not each.history.leaf)
            is_reached = isinstance(leaf.variable, Tensor) and leaf.variable in found
            return is_reached or (by_backward and any(t.history.edges for t in losses))

        return self._doubts(since, until, when, reaches, "gradient", "leaves the gradients alone")

    def _about_carrier(self, old: Node, backward: Backward) -> Iterator[Doubt]:
        """A container may hold the tensor of a later pass by now, so that counts as well."""

        def reaches(found: set[Value]) -> bool:
            edges = (
                edge for each in found if isinstance(each, Tensor) for edge in each.history.edges
            )
            return any(isinstance(to, Node) and to.site.is_same_code(old.site) for to, _ in edges)

        claim = "neither drops nor detaches the old tensor"
        return self._doubts(old.time, backward.time, backward.when, reaches, "carrier", claim)

    def _about_replacing(self, slot: Slot, write: Write) -> Iterator[Doubt]:
        """A decorator can swap an argument or a result for a copy; other code, only an entry."""
        for access in self._accesses(slot.time, write.time, write.when):
            exposure = access.exposure
            if exposure.kind == "scope":
                is_crossed = not exposure.time < slot.time < write.time <= exposure.until
                held = exposure.given if is_crossed else []
            else:
                held = [part for each in access.values for part in _entries(each)]
            if any(isinstance(each, Tensor) and each.memory is slot.memory for each in held):
                yield _doubt(access, "tensor", "does not put a copy in the tensor's place")

    def _about_layers(self, until: float, when: Guard) -> Iterator[Doubt]:
        """A function that was cut off may have put other layers into a network."""
        for each in self._exposures(when):
            if each.kind == "cut-off" and each.time < until and any(map(is_module, each.given)):
                texts = texts_of([each.code], ())
                if any(name_guesses.may_be_the_cure(text, "layer") for text in texts):
                    yield Doubt("", is_likely=True)

    def _doubts(
        self,
        since: float,
        until: float,
        when: Guard,
        reaches: Callable[[set[Value]], bool],
        subject: str,
        claim: str,
    ) -> Iterator[Doubt]:
        for access in self._accesses(since, until, when):
            if reaches(access.values):
                yield _doubt(access, subject, claim)

    def _accesses(self, since: float, until: float, when: Guard) -> Iterator[_Access]:
        for each in self._exposures(when):
            if each.time >= until or each.kind == "forward":
                continue
            # A scope's code runs at its start and at its end.
            is_between = each.time >= since or since <= each.until < until
            if is_between and not each.is_inert:
                yield _Access(
                    each, self._reach.of(each), [each.code] if each.kind == "cut-off" else []
                )
            if each.callbacks:
                yield _Access(each, self._reach.from_values(each.callbacks), each.callbacks)

    def _exposures(self, when: Guard) -> Iterator[Exposure]:
        both = self._state.logic.both
        return (each for each in self._state.exposures if both(each.when, when))

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self._state.machine)


def _involved(events: Iterable[TapeEvent]) -> Iterator[Value]:
    """The functions that are running, and the objects whose methods they are."""
    for frame in (site.frame for event in events for site in event.site.stack()):
        if frame.function:
            yield frame.function
            if frame.function.owner and frame.arguments and (receiver := frame.arguments.get(0)):
                yield receiver


def _changes_operations(method: str, is_of_tensor: bool) -> bool:
    if method in ("__torch_function__", "__torch_dispatch__"):
        return True
    return is_of_tensor and method != "__deepcopy__" and tensor_api.is_attribute(method)


def _doubt(access: _Access, subject: str, claim: str) -> Doubt:
    texts = texts_of(access.unrun, access.values)
    is_likely = any(name_guesses.may_be_the_cure(text, subject) for text in texts)
    return Doubt(f"{_name(access.exposure)} {claim}", is_likely)


def _name(exposure: Exposure) -> str:
    site = exposure.site
    if exposure.kind == "scope" and (maker := getattr(exposure.code, "made_by", None)):
        return f"`{maker[0].qualified or maker[0].name}`"
    if exposure.kind == "scope" or not site.is_placed:
        name = getattr(exposure.code, "qualified", "") or getattr(exposure.code, "name", "")
        return f"`{name}`" if name else "a decorator or context manager"
    return f"`{shorten(site.source.code(getattr(site.node, 'func', site.node)))}`"


def texts_of(starts: Iterable[Value], reached: Iterable[Value]) -> Iterator[str]:
    """Of these functions, and of the reachable ones that they call by name."""
    pending = [function for function in map(underlying, starts) if function]
    others = {each for each in reached if isinstance(each, Function)}.difference(pending)
    while pending:
        yield (text := pending.pop().text)
        called = {each for each in others if f"{each.name}(" in text}
        others -= called
        pending += called


def _entries(value: Value) -> Iterable[Value]:
    """Those that can be replaced."""
    if isinstance(value, SequenceValue):
        return value.frozen_parts() if value.kind != "tuple" else ()
    if isinstance(value, Dictionary):
        return value.slots.values()
    return value.attrs.values() if isinstance(value, Instance) else ()


def _leaves_behind(edges: Iterable[Edge]) -> set[Leaf]:
    return {each for each in behind(edges) if isinstance(each, Leaf)}
