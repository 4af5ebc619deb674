"""Reports what the gradient ledger has found, with the user's lines and names."""

from __future__ import annotations

import math

from torch import Tensor

from gradguard.gradients.records import ASSUMED_OF_STEPS_BY_HAND, BY_HAND, LedgerEntry, SilentHazard
from gradguard.hazards import Event, Hazard
from gradguard.tracer import names, places, stacks, text_guesses
from gradguard.tracer.clock import Backward, Clock
from gradguard.tracer.reporter import Reporter
from gradguard.tracer.watchers.gradient_sync import event_of

_DROPPED_BATCHES = 2  # at the start of a run, before its first real step


class SilentHazards:
    def __init__(self, clock: Clock, reporter: Reporter) -> None:
        self._clock = clock
        self._reporter = reporter
        # By the sites of a clear and a step: how often that step may still find no gradient.
        self._allowed_empty_steps: dict[object, float] = {}

    def report(self, silent: SilentHazard) -> None:
        stack = event_of(silent.blame).stack
        if not stack or self._reporter.has_blamed(stack, silent.rule):
            return
        if (
            silent.rule == "step-without-grad"
            and silent.clear
            and self._is_intended(silent.clear, stack)
        ):
            return
        recent = self._clock.backwards()
        # Iterations are counted in runs of this backward.
        counted: Backward | None = recent[-1] if recent else None
        if silent.backward and isinstance(silent.backward.event, Backward):
            counted = silent.backward.event

        def event(entry: LedgerEntry | None) -> Event | None:
            if entry is None or not (traced := event_of(entry)).stack:
                return None
            iteration = self._clock.iteration(traced.tick, counted) if counted else None
            return places.event(traced.stack, iteration)

        shapes: list[tuple[int, ...]] = []

        def is_parameter(tensor: Tensor) -> bool:
            if id(tensor) == silent.parameter:
                shapes.append(tuple(tensor.shape))
            return id(tensor) == silent.parameter

        hazard = Hazard(
            silent.rule,
            event(silent.blame) or places.event(stack),
            silent.variant,
            tensor=names.find(is_parameter).text if silent.parameter else "",
            backward=event(silent.backward),
            earlier_backward=event(silent.earlier_backward),
            step=event(silent.step),
            earlier_step=event(silent.earlier_step),
            clear=event(silent.clear),
            assumptions=(ASSUMED_OF_STEPS_BY_HAND,) if silent.variant == BY_HAND else (),
            observed=True,
            shape=shapes[0] if shapes else None,
        )
        self._reporter.report(hazard, blamed=stack)

    def _is_intended(self, clear: LedgerEntry, step: stacks.Stack) -> bool:
        key = clear.site, stacks.identity(step)
        if key not in self._allowed_empty_steps:
            if text_guesses.backward_is_conditional(event_of(clear).stack, step):
                self._allowed_empty_steps[key] = math.inf
            else:
                conditional = text_guesses.clear_is_conditional(event_of(clear).stack, step)
                self._allowed_empty_steps[key] = _DROPPED_BATCHES if conditional else 0
        self._allowed_empty_steps[key] -= 1
        return self._allowed_empty_steps[key] >= 0
