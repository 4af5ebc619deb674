"""Follows each gradient through clears, backwards, clips and steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import reduce

from gradguard import limits
from gradguard.gaps import GiveUp, Reason
from gradguard.gradients.leaks import LeakFinder
from gradguard.gradients.records import (
    ALWAYS,
    BY_HAND,
    NEVER,
    Conditions,
    GradientState,
    GradientStates,
    LedgerEntry,
    Possibility,
    SilentHazard,
)

_FRESH: GradientStates = ((GradientState(), ALWAYS),)


class Ledger:
    """Follows the gradient of each parameter through clears, backwards, clips and steps.

    Parameters and optimizers are keys of the caller's choice. Each method takes in one event, and
    calls `report` if that event completes a hazard.
    """

    def __init__(
        self,
        report: Callable[[SilentHazard], None],
        conditions: Conditions,
        give_up: GiveUp = lambda reason: None,
    ) -> None:
        self._report = report
        self._give_up = give_up
        self._logic = conditions
        self._time = 0
        self._states: dict[Hashable, GradientStates] = {}
        self._held: dict[Hashable, Collection[Hashable]] = {}  # each optimizer's parameters
        self._backwards: deque[LedgerEntry] = deque(maxlen=limits.RECENT_BACKWARDS)
        self._cleared_optimizers: list[Hashable] = []  # cleared since the last backward
        self._just_stepped: set[Hashable] = set()  # since the last backward
        self._first_step: dict[Hashable, LedgerEntry | None] = {}  # None if it was out of sight
        # By optimizer and site: a scheduler's step that came before the optimizer's first.
        self._early_schedules: dict[tuple[Hashable, Hashable], LedgerEntry] = {}
        # Each optimizer with the sites at which it once had a gradient to apply.
        self._working_steps: set[tuple[Hashable, Hashable]] = set()
        # By optimizer: its last step that had nothing to apply, and the clear before it.
        self._empty_steps: dict[Hashable, tuple[LedgerEntry, LedgerEntry]] = {}
        self._leaks = LeakFinder(self._held, conditions)
        self._clipped_steps: set[Hashable] = set()  # the sites that once applied clipped gradients

    @property
    def cleared_optimizers(self) -> tuple[Hashable, ...]:
        """The optimizers that were cleared for the next backward."""
        return tuple(self._cleared_optimizers)

    def hold(self, optimizer: Hashable, parameters: Collection[Hashable]) -> None:
        """Says which parameters an optimizer updates; comes before its other events."""
        self._held[optimizer] = parameters

    def backward(
        self, entry: LedgerEntry, reached: dict[Hashable, int], scaled: bool = False
    ) -> None:
        """`reached` gives, for each parameter, the condition under which it gets a gradient."""
        self._tick(entry)
        entry.reach, entry.scaled = reached, scaled
        if len(cleared := self._cleared_optimizers) == 1 and self._leaks.trains(entry, cleared[0]):
            entry.optimizer = cleared[0]
        self._cleared_optimizers, self._just_stepped = [], set()
        if len(self._backwards) == self._backwards.maxlen:
            self._give_up(Reason.OLD_BACKWARDS)
        self._backwards.append(entry)

        def fill(state: GradientState) -> GradientState:
            fills = (*state.fills, entry)
            if len(fills) > limits.BACKWARDS_PER_GRADIENT:
                self._give_up(Reason.LONG_GRADIENT_HISTORY)
                fills = fills[:2] + fills[3:]
            return state._replace(fills=fills, scaled=scaled)

        groups: dict[int, list[Hashable]] = {}
        for parameter, when in reached.items():
            groups.setdefault(when, []).append(parameter)
        for when, parameters in groups.items():
            self._change(parameters, when, fill)

    def clear(
        self, entry: LedgerEntry, parameters: Iterable[Hashable], optimizer: Hashable | None = None
    ) -> None:
        self._tick(entry)
        # A clear that tidies up after the optimizer's own step says nothing of the next loss.
        if optimizer is not None and optimizer not in (
            *self._just_stepped,
            *self._cleared_optimizers,
        ):
            self._cleared_optimizers.append(optimizer)

        def empty(state: GradientState) -> GradientState:
            unused = state.fills and not (state.steps and _last(state.steps) > _last(state.fills))
            wiped = state.fills[-1] if unused else None if state.fills else state.wiped
            return GradientState(
                clear=state.clear if state.wiped and not state.fills and state.known else entry,
                wiped=wiped if state.known else None,
                renewed=state.renewed or bool(state.steps) or not state.known,
                clip=state.clip,
            )

        self._change(parameters, entry.when, empty)

    def mark_unknown(self, parameters: Iterable[Hashable], when: int = ALWAYS) -> None:
        """Code that we cannot see may have cleared, made, read or applied these gradients."""
        self._change(parameters, when, lambda _: GradientState(known=False))

    def unscale(self, parameters: Iterable[Hashable], when: int = ALWAYS) -> None:
        self._change(parameters, when, lambda state: state._replace(scaled=False))

    def clip(self, entry: LedgerEntry, parameters: Collection[Hashable]) -> None:
        self._tick(entry)
        possible = list(self._possible(parameters, entry.when))
        filled = [each for each in possible if each[1].fills]
        scaled = [each for each in filled if each[1].fills[-1].scaled]
        if scaled and all(state.scaled for _, state, _ in scaled):
            parameter, state, when = scaled[0]
            self._report(
                SilentHazard("misplaced-clip", when, entry, parameter, "scaled", state.fills[-1])
            )
        elif filled and all(self._is_spent(state, when) for _, state, when in filled):
            parameter, state, when = filled[0]
            step = state.steps[-1]
            if step.site not in self._clipped_steps:
                self._report(
                    SilentHazard("misplaced-clip", when, entry, parameter, "after-step", step=step)
                )
        entry.reach = [parameter for parameter, _, _ in filled]
        self._change(parameters, entry.when, lambda state: state._replace(clip=entry))

    def step(self, entry: LedgerEntry, optimizer: Hashable) -> None:
        self._tick(entry)
        entry.optimizer = optimizer
        for backward in self._backwards:
            if backward.optimizer is None and self._logic.both(backward.when, entry.when):
                backward.optimizer = optimizer
        self._just_stepped.add(optimizer)
        self._first_step.setdefault(optimizer, entry)
        parameters = self._held[optimizer]
        possible = list(self._possible(parameters, entry.when))
        silent = self._empty_step(entry, possible) or self._reapplied(entry, possible)
        if silent is None:
            for leak in self._leaks.at_step(entry, possible):
                self._report(leak)
        if silent := silent or self._idle_clip(entry, possible):
            self._report(silent)
        if any(state.clip and state.clip.reach for _, state, _ in possible):
            self._clipped_steps.add(entry.site)

        def apply(state: GradientState) -> GradientState:
            others = [
                s for s in state.steps[-limits.BACKWARDS_PER_GRADIENT :] if s.optimizer != optimizer
            ]
            steps = (*others, entry) if state.fills or not state.known else ()
            known = state.known or bool(state.fills)  # whatever came before, it is applied now
            return state._replace(steps=steps, clip=None, renewed=False, wiped=None, known=known)

        self._change(parameters, entry.when, apply)

    def step_by_hand(self, entry: LedgerEntry, parameter: Hashable) -> None:
        """`p -= lr * p.grad`. It has no optimizer, so all it can do wrong is to apply twice."""
        self._tick(entry)
        entry.optimizer = BY_HAND, entry.site
        if silent := self._reapplied(entry, list(self._possible([parameter], entry.when))):
            self._report(silent._replace(variant=BY_HAND))

        def apply(state: GradientState) -> GradientState:
            steps = (*state.steps[-limits.BACKWARDS_PER_GRADIENT :], entry)
            return state._replace(steps=steps, renewed=False) if state.fills else state

        self._change([parameter], entry.when, apply)

    def schedule(self, entry: LedgerEntry, optimizer: Hashable) -> None:
        """A learning-rate scheduler steps. Only for an optimizer whose whole life was seen."""
        self._tick(entry)
        if optimizer not in self._first_step:
            self._early_schedules.setdefault((optimizer, entry.site), entry)
            return
        # Waiting for the same line to run again spares the loop that fast-forwards a resumed run.
        early = self._early_schedules.pop((optimizer, entry.site), None)
        if early and (step := self._first_step[optimizer]):
            self._report(
                SilentHazard(
                    "scheduler-before-step", early.when, early, step=step, again=entry.when
                )
            )

    def close(self) -> None:
        """At the end of what can be seen: steps that only ever came just before their backward."""
        working = {optimizer for optimizer, _ in self._working_steps}
        for optimizer, (step, clear) in self._empty_steps.items():
            for backward in self._backwards if optimizer not in working else ():
                when = self._logic.both(step.when, backward.when)
                own = [p for p in self._held[optimizer] if p in backward.reach]
                if backward.time > step.time and when and own:
                    rule = "step-without-grad"
                    self._report(SilentHazard(rule, when, step, own[0], "", backward, clear=clear))
                    break

    def may_have_stepped(self, optimizer: Hashable) -> None:
        self._first_step.setdefault(optimizer, None)

    def has_gradient(self, parameter: Hashable) -> int:
        """The condition under which the parameter is known to have a gradient."""
        when = NEVER
        for state, condition in self._states.get(parameter, _FRESH):
            if state.fills:
                when = self._logic.either(when, condition)
        return when

    def awaits_step(self, parameter: Hashable, when: int) -> bool:
        """Whether its latest backward surely came after its latest step."""
        possible = [state for _, state, _ in self._possible([parameter], when) if state.fills]
        return bool(possible) and all(_last(each.fills) > _last(each.steps) for each in possible)

    def states(self, parameter: Hashable) -> GradientStates:
        return self._states.get(parameter, _FRESH)

    def share_history(self, parameter: Hashable, model: Hashable) -> None:
        self._states[parameter] = self._states.get(model, _FRESH)

    def forget(self, key: Hashable) -> None:
        """Drops a parameter or an optimizer that no longer exists."""
        self._states.pop(key, None)
        if self._held.pop(key, None) is not None:
            self._first_step.pop(key, None)
            self._empty_steps.pop(key, None)
            self._leaks.forget(key)
            self._just_stepped.discard(key)
            self._cleared_optimizers = [each for each in self._cleared_optimizers if each != key]
            self._working_steps = {site for site in self._working_steps if site[0] != key}
            self._early_schedules = {k: a for k, a in self._early_schedules.items() if k[0] != key}

    def _empty_step(self, entry: LedgerEntry, possible: list[Possibility]) -> SilentHazard | None:
        site = (entry.optimizer, entry.site)
        if any(
            state.fills or not state.known or self._backward_since(state.clear, when)
            for _, state, when in possible
        ):
            self._working_steps.add(site)
        if site not in self._working_steps:
            for parameter, state, when in possible:
                if state.clear:
                    self._empty_steps[entry.optimizer] = entry, state.clear
                if state.wiped:
                    return SilentHazard(
                        "step-without-grad",
                        when,
                        entry,
                        parameter,
                        "",
                        state.wiped,
                        clear=state.clear,
                    )
        return None

    def _reapplied(self, entry: LedgerEntry, possible: list[Possibility]) -> SilentHazard | None:
        spared = {parameter for parameter, state, _ in possible if state.renewed}
        found: SilentHazard | None = None
        for parameter, state, when in possible:
            for step in state.steps if state.known and parameter not in spared else ():
                # An optimizer that is built anew for each step clears nothing either.
                is_same = step.optimizer == entry.optimizer or step.site == entry.site
                if not is_same or _last(state.fills) <= step.time:
                    continue
                backward = state.fills[-1]
                if found is None:
                    found = SilentHazard(
                        "missing-zero-grad", when, entry, parameter, "", backward, earlier_step=step
                    )
                elif backward.site == (found.backward and found.backward.site):
                    found = found._replace(when=self._logic.either(found.when, when))
        return found

    def _idle_clip(self, entry: LedgerEntry, possible: list[Possibility]) -> SilentHazard | None:
        clipped = [(p, state, when) for p, state, when in possible if state.clip and state.fills]
        if any(state.clip and state.clip.reach for _, state, _ in clipped):
            return None
        for parameter, state, when in clipped:
            if state.known and state.clip:
                variant, backward = "before-backward", state.fills[-1]
                return SilentHazard(
                    "misplaced-clip", when, state.clip, parameter, variant, backward, step=entry
                )
        return None

    def _is_spent(self, state: GradientState, when: int) -> bool:
        return bool(state.known and state.steps) and not self._backward_since(state.steps[-1], when)

    def _backward_since(self, entry: LedgerEntry | None, when: int) -> bool:
        since = entry.time if entry else 0
        return any(b.time > since and self._logic.both(b.when, when) for b in self._backwards)

    def _possible(self, parameters: Iterable[Hashable], when: int) -> Iterator[Possibility]:
        """Each state that the parameters can be in; of those with one history, only the first."""
        seen: set[int] = set()
        for parameter in parameters:
            states = self._states.get(parameter, _FRESH)
            if id(states) not in seen:
                seen.add(id(states))
                for state, condition in states:
                    if together := self._logic.both(condition, when):
                        yield parameter, state, together

    def _change(
        self,
        parameters: Iterable[Hashable],
        when: int,
        change: Callable[[GradientState], GradientState],
    ) -> None:
        # The parameters of a network share one history, so it is worked out once for all.
        done: dict[int, tuple[GradientStates, GradientStates]] = {}
        for parameter in parameters:
            old = self._states.get(parameter, _FRESH)
            if id(old) not in done:
                new = self._changed(old, when, change)
                done[id(old)] = old, next((n for _, n in done.values() if n == new), new)
            self._states[parameter] = done[id(old)][1]

    def _changed(
        self, states: GradientStates, when: int, change: Callable[[GradientState], GradientState]
    ) -> GradientStates:
        logic, merged = self._logic, dict[GradientState, int]()
        otherwise = logic.negate(when)
        for state, condition in states:
            if inside := logic.both(condition, when):
                new = change(state)
                merged[new] = logic.either(merged.get(new, NEVER), inside)
            if outside := logic.both(condition, otherwise):
                merged[state] = logic.either(merged.get(state, NEVER), outside)
        return (
            tuple(merged.items())
            if len(merged) <= limits.GRADIENT_HISTORIES
            else self._summarised(merged)
        )

    def _summarised(self, states: dict[GradientState, int]) -> GradientStates:
        """Of the states that every rule judges alike, the latest stands for all."""
        self._give_up(Reason.LONG_GRADIENT_HISTORY)
        alike: dict[Hashable, tuple[GradientState, int]] = {}
        for state in sorted(states, key=lambda state: (_last(state.fills), _last(state.steps))):
            key = (
                frozenset(fill.site for fill in state.fills),
                frozenset(step.optimizer for step in state.steps),
                _last(state.fills) > _last(state.steps),
                state.clear and state.clear.time,
                state.wiped and state.wiped.site,
                state.clip and bool(state.clip.reach),
                (state.renewed, state.scaled, state.known),
            )
            alike[key] = state, self._logic.either(alike.get(key, (state, NEVER))[1], states[state])
        if len(alike) <= 2 * limits.GRADIENT_HISTORIES:
            return tuple(alike.values())
        # Those with the latest steps are kept, and the rest become one that is not known.
        ranked = sorted(
            alike.values(), key=lambda each: (_last(each[0].steps), _last(each[0].fills))
        )
        rest = ranked[: -limits.GRADIENT_HISTORIES]
        unknown = GradientState(known=False, renewed=any(state.renewed for state, _ in rest))
        when = reduce(self._logic.either, (when for _, when in rest))
        return (*ranked[-limits.GRADIENT_HISTORIES :], (unknown, when))

    def _tick(self, entry: LedgerEntry) -> None:
        self._time += 1
        entry.time = self._time


def _last(entries: tuple[LedgerEntry, ...]) -> int:
    return entries[-1].time if entries else 0
