"""Puts hazards into words. docs/adding-a-rule.md shows how to add a rule.

inplace_on_saved, ...   one module for each rule, with its manual page beside it as Markdown
rule                    what each of those provides
wording/                what they build their messages from
plans/                  their fixes, as plain data
"""

from __future__ import annotations

from collections.abc import Mapping

from gradguard.findings import Finding
from gradguard.hazards import Hazard
from gradguard.rules import (
    anomaly_mode_left_on,
    backward_twice,
    gradient_leak,
    inplace_on_leaf,
    inplace_on_saved,
    inplace_on_view,
    misplaced_clip,
    missing_zero_grad,
    scheduler_before_step,
    stale_graph,
    step_before_backward,
    step_without_grad,
    untracked_write,
)
from gradguard.rules.plans import plans_for
from gradguard.rules.rule import Rule, worded_in
from gradguard.rules.wording.phrases import caveats
from gradguard.rules.wording.story import related_places, timeline

__all__ = ["RULES", "Rule", "describe"]

_WORDED_ON_DEMAND = (
    Rule(
        "severed-graph",
        "The graph is cut between trained parameters and a loss, or a term of it.",
        worded_in("severed_graph"),
        "Keep the value a tensor of the graph all the way to the loss: drop the cut, join losses "
        "with `torch.stack`, and use a smooth form of a threshold. `requires_grad_()` on the "
        "result only hides the error.",
        severity="warning",
        raising=("no-graph", "frozen", "unused", "inference", "unused-by-ddp"),
    ),
    Rule(
        "untrained-parameter",
        "A parameter gets gradients that no step applies.",
        worded_in("untrained_parameter"),
        "Register it with its module (`nn.ModuleList`, `nn.ParameterDict`, a cast inside "
        "`nn.Parameter(...)`), and build the optimizer once the model is complete. If it is meant "
        "to stay fixed, say so with `requires_grad_(False)`.",
        severity="warning",
        raising=("no-parameters", "spent", "non-leaf"),
    ),
    Rule(
        "discarded-gradient",
        "A backward's gradient is cleared before any step applies it.",
        worded_in("discarded_gradient"),
        "Clear once for each step: right after it, or before the first backward that it applies.",
        severity="warning",
    ),
    Rule(
        "graph-accumulation",
        "Graphs pile up in a value that is never differentiated.",
        worded_in("graph_accumulation"),
        "Keep `value.detach()` or `value.item()`, and evaluate under `torch.no_grad()`.",
        severity="warning",
    ),
    Rule(
        "non-finite-gradient",
        "An operation's gradient is NaN or infinite.",
        worded_in("non_finite_gradient"),
        "Keep the operation's input away from the value at which it has no derivative: add a "
        "small number, or clamp or mask the input. Masking the result is too late.",
        needs_a_run=True,
    ),
)

RULES: Mapping[str, Rule] = {
    rule.name: rule
    for rule in (
        inplace_on_saved.RULE,
        step_before_backward.RULE,
        stale_graph.RULE,
        backward_twice.RULE,
        inplace_on_leaf.RULE,
        inplace_on_view.RULE,
        untracked_write.RULE,
        step_without_grad.RULE,
        missing_zero_grad.RULE,
        gradient_leak.RULE,
        misplaced_clip.RULE,
        scheduler_before_step.RULE,
        *_WORDED_ON_DEMAND,
        anomaly_mode_left_on.RULE,
    )
}


def describe(hazard: Hazard) -> Finding:
    rule = RULES[hazard.rule]
    wording = rule.word(hazard)
    events = [each for each in wording.events if each]
    severity = "error" if hazard.variant in rule.raising else rule.severity
    setting = "on a GPU, " if hazard.save and hazard.save.needs_gpu else ""
    return Finding(
        rule=rule.name,
        severity="warning" if hazard.assumptions else severity,
        message=setting + wording.message + caveats(hazard),
        span=hazard.blame.span,
        related=related_places(events),
        fixes=plans_for(hazard),
        label=next(each.label for each in events if each.blamed),
        story=timeline(events),
        why=wording.why,
    )
