"""Gaps: the places where the analysis stopped knowing, each with its reason.

The interpreter records them through `Machine.give_up`. `GRADGUARD_DEBUG=1` prints them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Literal, NamedTuple

from gradguard.findings import Span


class Reason(Enum):
    # Code outside the workspace that has no model, and methods of unknown values
    UNKNOWN_CALL = "it is not known what this call does"
    UNKNOWN_CONTEXT = "it is not known what this context manager does"
    UNKNOWN_DECORATOR = "it is not known what this decorator does"
    UNKNOWN_BASE = "it is not known what this base class adds"
    UNKNOWN_OPERATION = "it is not known what this torch function saves"
    PARAMETER_TABLE = "what the program does with a module's `_parameters` is not followed"
    UNHANDLED_SYNTAX = "this syntax is not interpreted"

    # Code that can be read, and was not run
    REJECTED_FILE = "the text of this file shows no training and no in-place write"
    REJECTED_FUNCTION = "no analysed code calls this function, and it was not run by itself"
    LARGE_MODULE = "this file only defines things, so its top level was not run in order"
    UNREADABLE_SETTINGS = "the file that says which class is built here cannot be read"
    LARGE_PROJECT = "the project has too many files to search them all for the model's set-up"
    SKIPPED_HANDLER = "this exception handler was not run"
    SKIPPED_ASSERT = "the calls in this assert were not run"
    OWN_CLIPPER = "this function is taken for a copy of torch's gradient clipper, and was not run"
    SKIPPED_HOOK = "this hook was not run: it is for the backward"
    CALL_DEPTH = "this call is nested in too many calls"
    OPEN_BRANCHES = "this call is nested in too many undecided branches"
    SHALLOW_CALL = "the calls of a model with no caller are followed for a few steps only"
    LONG_SET_UP = "the code before the training loop had spent its budget"
    LONG_CALL = "the call around this one had spent its budget"
    IDLE_CALL = "an earlier call of this function took long and touched no tensor"
    RECURSION = "this recursion was not followed further"
    ALWAYS_RAISES = "this function always raises, so something else must take its place"

    # Loops
    SUMMARISED_LOOP = "this counted loop costs too much to follow pass by pass"
    DROPPED_PASSES = "the later passes of this loop were not made"
    REPEATED_TRAINING = "the later passes of this loop were not made: each is a long training"
    IDLE_LOOP = "this loop took long and touched no tensor, so it was ended early"
    EARLY_ITEMS = "these items were computed all at once, where the program computes each when due"
    LONG_PERIOD = "the first iterations are taken to come before this period is over"

    # Values and conditions
    MANY_ALTERNATIVES = "this value differs on too many paths"
    FORGOTTEN_ALTERNATIVES = "this value differs on so many paths that it is taken for unknown"
    LARGE_VALUE = "this collection or constant is too large to keep exactly"
    FORGOTTEN_ENTRIES = "this collection grew so large that its entries were forgotten"
    DEEP_CONTAINER = "the deeper levels of this container were not searched"
    COMPLEX_CONDITION = "this condition is too complex to relate to the others"
    UNDECIDED_HAZARD = "whether this fails depends on a condition that cannot be told"
    NO_WITNESS = "these conditions test too many related values to try them all"
    POSSIBLE_ALIAS = "the written tensor may share its memory with another, as after `.to(device)`"
    CACHED_CALL = "this call may give an earlier result, and is taken to make a new one"
    MANY_RAISING_PATHS = "only the latest paths that raise were ruled out"

    # Gradients
    UNKNOWN_GRADIENTS = "this code may clear or change gradients out of sight"
    UNKNOWN_LOSS = "no parameter was found behind this loss"
    NOT_REACHED = "no path that was followed leads here"
    LONG_GRADIENT_HISTORY = "a part of what happened to these gradients was forgotten"
    ZEROED_GRADIENTS = "the next step may change parameters whose gradients are only zeros"
    OLD_BACKWARDS = "only the latest backwards were consulted"
    SHARED_GRADIENT_GRAPH = "so many gradients are taken to share one graph"

    # Whole roots, and fixes
    BUDGET_SPENT = "the budget was spent, so the rest was not followed"
    INTERNAL_ERROR = "an internal error ended the analysis of this root"
    LARGE_FIX = "a fix would have to change too many places"

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


class Gap(NamedTuple):
    span: Span
    reason: Reason
    subject: str = ""  # the name of what was not followed, if it has one


class BackwardStatus(NamedTuple):
    """How well one backward in the checked code was followed."""

    span: Span
    # Followed from the parameters to the loss with no gap; the same across gaps that assumptions
    # bridge; or never reached, or cut off.
    status: Literal["followed", "assumed", "lost"]
    gaps: tuple[Gap, ...] = ()  # the most telling first
    networks: tuple[str, ...] = ()  # those that get gradients, in the user's names


def best_statuses(statuses: Iterable[BackwardStatus]) -> list[BackwardStatus]:
    """One for each backward: what the root that got furthest has seen."""

    def rank(each: BackwardStatus) -> tuple[int, bool]:
        return ("followed", "assumed", "lost").index(each.status), not each.networks

    found: dict[Span, BackwardStatus] = {}
    for status in sorted(statuses, key=rank):
        found.setdefault(status.span, status)
    return list(found.values())


# How the parts that know no sites report a gap. The machine adds the site.
GiveUp = Callable[[Reason], None]
