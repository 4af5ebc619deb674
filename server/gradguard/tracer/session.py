"""Puts all parts of the tracer into torch, and takes them out again."""

from __future__ import annotations

import os
from collections.abc import Callable

import torch

from gradguard.gradient_map import GradientMap
from gradguard.tracer import debugger, forbidden, hook_periods, stacks
from gradguard.tracer.clock import Clock
from gradguard.tracer.errors import (
    catch_internal_errors,
    cause_chain,
    internal_error_sites,
    printed_messages,
)
from gradguard.tracer.flow.piles import PileFinder
from gradguard.tracer.flow.survey import Survey
from gradguard.tracer.occurrences import OccurrenceCounter
from gradguard.tracer.options import TracerOptions
from gradguard.tracer.origins import OriginTracker
from gradguard.tracer.patches import Patches, hide_from_compiler
from gradguard.tracer.recorders.choice import start_recorder
from gradguard.tracer.reporter import Reporter, TracedFinding
from gradguard.tracer.warning_places import keep_warnings_in_place
from gradguard.tracer.watchers.aliases import watch_aliases
from gradguard.tracer.watchers.arrays import ArrayWatcher
from gradguard.tracer.watchers.backward import BackwardWatcher
from gradguard.tracer.watchers.checkpoints import CheckpointWatcher, watch_reentrant_checkpoints
from gradguard.tracer.watchers.gradients import GradientWatcher
from gradguard.tracer.watchers.nans import NanCheck
from gradguard.tracer.watchers.steps import StepWatcher
from gradguard.tracer.watchers.threads import watch_threads
from gradguard.tracer.writes import WriteLog


class TracerSession:
    def __init__(
        self,
        options: TracerOptions,
        notify: Callable[[TracedFinding], object],
        before_backward: list[Callable[[], object]],
        on_map: Callable[[GradientMap], object],
    ) -> None:
        self._on_map = on_map if options.builds_map else None
        stacks.mark_as_library(os.path.dirname(torch.__file__))
        hide_from_compiler()
        internal_error_sites.clear()
        printed_messages.clear()
        self.clock = Clock()
        self.reporter = Reporter(notify)
        self._log = WriteLog(self.clock)
        self._patches = Patches()
        try:
            self._install(options, before_backward)
        except BaseException:
            self.stop()
            raise

    @catch_internal_errors
    def explain(self, error: BaseException) -> None:
        """For an error that ends a program, a thread, a test or a cell."""
        self._steps.close_failed_steps()
        for cause in cause_chain(error):
            if found := forbidden.diagnose(cause, self._log):
                (hazard, write), frame = found
                self.reporter.report(hazard, write.occurrence if write else None, frame=frame)
            elif refusal := self._survey.explain(cause):
                self.reporter.report(refusal[0], frame=refusal[1])

    def settle(self, is_final: bool) -> None:
        """Reports what was waiting for the program's next move. `is_final` if it has finished."""
        self._survey.settle()
        self._piles.settle(is_final)

    def begin_anew(self) -> None:
        self.reporter.forget()
        self._survey.renew()
        self._piles.renew()

    def stop(self) -> None:
        self._patches.undo()

    def _install(self, options: TracerOptions, before_backward: list[Callable[[], object]]) -> None:
        clock, log, patches, reporter = self.clock, self._log, self._patches, self.reporter
        self.recorder = recorder = start_recorder(log, options.recorder)
        patches.on_undo(recorder.stop)
        if options.counts_occurrences:
            log.count_occurrence = OccurrenceCounter(options.stop_at, debugger.stop_at_write).count
        origins = OriginTracker(clock, patches)
        self._survey = survey = Survey(clock, recorder, reporter, patches, self._on_map)
        self._piles = PileFinder(clock, log, origins, reporter.report)
        gradients = GradientWatcher(
            clock, log, reporter, survey.before_step, survey.gradients_measured, patches
        )
        self._steps = StepWatcher(log, survey, gradients, patches)
        backwards = BackwardWatcher(clock, log, origins, survey, reporter, patches)
        backwards.before_pass += (survey.before_pass, self._piles.before_pass)
        backwards.after_pass.append(survey.after_pass)
        backwards.failed_pass.append(survey.failed_pass)
        if options.checks_nan:
            NanCheck(clock, reporter, backwards, lambda: gradients.is_scaled)
        backwards.on_entry = self._steps.close_failed_steps
        backwards.counters = before_backward
        backwards.before.append(gradients.before_backward)
        backwards.after.append(gradients.after_backward)
        backwards.before_filling = gradients.before_filling
        backwards.after_filling = gradients.after_filling
        ArrayWatcher(clock, log, origins, backwards, patches)
        CheckpointWatcher(clock, log, recorder, backwards, patches)
        watch_reentrant_checkpoints(clock, log, origins, backwards, patches)
        hook_periods.watch_for_hooks(clock, patches)
        watch_aliases(clock, log, patches)
        keep_warnings_in_place(patches)
        watch_threads(recorder, self.explain, patches)
        survey.start(patches)  # last, since its patches come and go on top of the others
