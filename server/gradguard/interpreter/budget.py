"""Counts the interpreter's steps, and decides which calls it can afford to follow."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING

from gradguard import limits
from gradguard.gaps import Reason
from gradguard.guards import Logic
from gradguard.interpreter.position import Position

if TYPE_CHECKING:
    from gradguard.interpreter.host import Host
    from gradguard.source.files import SourceFile


class Budget(Position):
    """The part of `Machine` that counts steps. Each limit below is a value of `steps`.

    Over the soft limit, loops make one pass and deep calls are unknown code. The hard limit ends
    the root. A shallow root is a model with no caller, which gets far fewer steps.

    The code before the first backward is set-up, with a smaller soft limit. Past it, only the calls
    that may lead to training are followed. The budget starts afresh where training may begin.
    """

    def __init__(self, host: Host, logic: Logic, cancelled: Callable[[], bool] | None) -> None:
        super().__init__(host)
        self.logic = logic
        self.steps = 1
        self.open_branches = 0  # undecided branches around the code that is running
        self.is_setting_up = True
        self.is_idling = False  # see `limits.IDLE_STRETCH`
        self.models_built = 0  # instances of the classes that the host models
        self.steps_for_layers = 0  # see `limits.STEPS_FOR_NUMBERED_LAYERS`
        self._progress = self._effort_at_progress = self._allowance = self._renewals = 0
        self._last_training = 0  # the step of the latest backward or update
        self._met: set[ast.AST] = set()
        self._cancelled = cancelled
        self._next_poll = self._soft_limit = self._hard_limit = 0
        self._shallow_limit = 0  # 0 unless the root is shallow
        self._call_limit = 0  # in a shallow root: for the call that its own code made last

    def begin_root(self, allowance: int) -> None:
        self._shallow_limit = self._call_limit = self.open_branches = 0
        self._allowance = allowance + self.steps_for_layers
        self._next_poll, self.is_setting_up = self.steps, True
        self._met.clear()
        self._renewals = limits.RENEWED_BUDGETS
        self._renew(limits.SET_UP_STEPS)

    def meet(self, node: ast.AST, source: SourceFile) -> None:
        """Hears of a loop or a function that starts. Training may begin in it."""
        is_loop = isinstance(node, ast.For | ast.While)
        if self._shallow_limit or node in self._met or not (is_loop or self.is_setting_up):
            return
        self._met.add(node)
        if self._renewals and self.host.guesses.may_begin_training(source.code(node)):
            self._renewals -= 1
            self.is_setting_up = not is_loop
            self._renew(limits.SOFT_STEPS_PER_ROOT if is_loop else limits.SET_UP_STEPS)

    def begin_training(self) -> None:
        self._last_training = self.steps
        if self.is_setting_up and not self._shallow_limit:
            self.is_setting_up = False
            self._renew(limits.SOFT_STEPS_PER_ROOT)

    def renew_for_next_pass(self) -> None:
        """A loop whose first pass has trained gets its second, whatever the first has spent."""
        if self._renewals and not self._shallow_limit:
            self._renewals -= 1
            self._renew(limits.STEPS_FOR_ANOTHER_PASS)

    def _renew(self, soft_steps: int) -> None:
        self._soft_limit = self.steps + soft_steps + self._allowance
        self._hard_limit = self.steps + limits.STEPS_PER_ROOT + self._allowance
        self.logic.forget_results()
        self.logic.is_sparing = False
        self.is_idling, self._effort_at_progress = False, self.effort

    @property
    def is_over_soft_limit(self) -> bool:
        return self.steps > self._soft_limit or self.steps > self._shallow_limit > 0

    @property
    def was_cut_short(self) -> bool:
        return self.is_over_soft_limit and not (self._shallow_limit or self.is_setting_up)

    @property
    def effort(self) -> int:
        return self.steps + self.logic.work // limits.GUARD_WORK_PER_STEP

    @property
    def progress(self) -> int:
        """Grows whenever something happens that the host cares for."""
        return self.host.progress() + self.models_built

    @property
    def _soft_guard_work(self) -> int:
        if self._shallow_limit:
            return limits.SOFT_GUARD_WORK_WHEN_SHALLOW
        return limits.SOFT_GUARD_WORK_IN_SET_UP if self.is_setting_up else limits.SOFT_GUARD_WORK

    def pass_soft_limit(self) -> None:
        self._soft_limit = 0

    def begin_shallow(self) -> None:
        """From now on, follows closely only the methods of the object that is called next."""
        self._shallow_limit = self.steps + limits.SHALLOW_ROOT_STEPS

    def end_shallow(self) -> None:
        self._shallow_limit = 0

    def reason_not_to_enter(self, node: ast.AST, source: SourceFile) -> Reason | None:
        """Why a call must be taken for unknown code; None if it can be followed."""
        self.meet(node, source)
        frame, is_late = self.frame, self.is_over_soft_limit
        is_set_up_over = is_late and self.is_setting_up and not self._shallow_limit
        is_dull = self.is_idling and not self.host.guesses.may_use_torch(source.text)
        if (is_set_up_over or is_dull) and not self.host.guesses.may_lead_to_training(
            source.code(node)
        ):
            return Reason.LONG_SET_UP if is_set_up_over else Reason.IDLE_CALL
        if frame.depth >= (limits.CALL_DEPTH_OVER_SOFT_LIMIT if is_late else limits.CALL_DEPTH):
            return Reason.CALL_DEPTH
        if self.open_branches > limits.OPEN_BRANCHES_AROUND_A_CALL:
            return Reason.OPEN_BRANCHES
        if self._is_in_long_call() and not self.host.guesses.may_take_part(source.code(node)):
            return Reason.LONG_CALL
        if not self._shallow_limit or frame.function is None:
            return None
        if not frame.is_focus:
            return None if self.steps < self._call_limit else Reason.SHALLOW_CALL
        granted = limits.SHALLOW_LATE_CALL_STEPS if is_late else limits.SHALLOW_CALL_STEPS
        self._call_limit = self.steps + granted
        return None

    def _is_in_long_call(self) -> bool:
        """A forward or a validation has its own budget, so that the loop around it is followed."""
        if self.is_setting_up or self._shallow_limit or not self.frame.started:
            return False
        cost = self.steps - max(self.frame.started, self._last_training)
        if self.is_over_soft_limit:
            return cost > limits.LATE_CALL_STEPS
        most = limits.IDLE_CALL_STEPS if self.is_idling else limits.CALL_STEPS
        return cost > most + self.steps_for_layers

    def tick(self) -> None:
        self.steps += 1
        if self.steps > self._next_poll:
            self._next_poll = self.steps + limits.STEPS_BETWEEN_POLLS
            if self._cancelled and self._cancelled():
                raise limits.Cancelled
            if (progress := self.progress) != self._progress:
                self._progress, self._effort_at_progress = progress, self.effort
            self.is_idling = self.effort - self._effort_at_progress > limits.IDLE_STRETCH
            self.logic.is_sparing = self.is_idling
            if self.logic.work > self._soft_guard_work:
                self.logic.is_sparing = True
                self._call_limit = 0
                self.pass_soft_limit()
            if self.steps > self._hard_limit:
                self.give_up(Reason.BUDGET_SPENT)
                raise limits.BudgetSpent("too many steps")
