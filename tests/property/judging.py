"""Compares the checker's findings on a program with what torch does."""

import contextlib
import re
from typing import NamedTuple

import torch
from gradguard import fixes
from gradguard.analysis import analyse, merge
from gradguard.analysis.runner import RootRunner
from gradguard.library.tensor.tensors import SOME_FLOAT, Tensor
from gradguard.source.workspace import Workspace

from tests.property.programs import source_of
from tests.property.running import (
    ERRORS,
    RAISING_RULES,
    Invalid,
    command_lines,
    run,
    same_gradients,
)

FAILURES = ("missed", "false alarm", "crashed", "wrong fix")


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


def check(text, folder):
    path = folder / "main.py"
    path.write_text(text)
    workspace = Workspace([str(folder)])
    analysis = analyse(str(path), workspace)
    assert not analysis.skipped, analysis.skipped
    return merge([analysis]), workspace


def judge(text, folder):
    try:
        runs = {flags: run(text, flags) for flags in command_lines(text)}
    except Invalid:
        return Outcome("invalid")
    try:
        findings, _ = check(text, folder)
    except AssertionError as error:
        return Outcome("crashed", str(error))
    rules = {finding.rule for finding in findings if finding.severity == "error"}
    if errors := {result.error for result in runs.values() if result.error}:
        is_found = any(rules & ERRORS[error] for error in errors)
        if is_found:
            return Outcome("found")
        return (
            Outcome("missed", min(errors))
            if _is_modelled(text, errors)
            else Outcome("missed, known")
        )
    if rules & RAISING_RULES:
        return Outcome("false alarm", min(rules & RAISING_RULES))
    return _judge_silent(text, runs) if "untracked-write" in rules else Outcome("quiet")


def judge_fixes(text, folder):
    """Each safe fix must give the gradients of the original with its saved tensors copied."""
    try:
        text += _reading_results(run(text, copy_saves=True).names)
        meant = {flags: run(text, flags, copy_saves=True) for flags in command_lines(text)}
    except Invalid:
        return Outcome("invalid")
    if any(result.error for result in meant.values()):
        return Outcome("invalid")  # torch refuses it for a cause that copies do not cure
    findings, workspace = check(text, folder)
    results = []
    for finding, plan in ((f, plan) for f in findings for plan in f.fixes if plan.safe):
        with contextlib.suppress(fixes.Declined):
            (content,) = fixes.applied(fixes.build(finding, plan, workspace), workspace).values()
            results.append((plan.title, content))
    for title, fixed in results:
        # While another hazard is left, the fixed program needs the copies too.
        is_left = any(
            f.rule in {*RAISING_RULES, "untracked-write"} for f in check(fixed, folder)[0]
        )
        for flags, original in meant.items():
            try:
                result = run(fixed, flags, copy_saves=is_left)
            except Invalid as error:
                return Outcome("wrong fix", f"{title}: {error}")
            if result.error or not same_gradients(result, original):
                return Outcome("wrong fix", f"{title}: {result.error or 'other gradients'}")
    return Outcome("fixed" if results else "no safe fix")


def wrong_geometries(text, folder):
    """The variables whose shape, strides or dtype the checker believes it knows, and does not."""
    try:
        result = run(text)
    except Invalid:
        return {}
    path = folder / "main.py"
    path.write_text(text)
    workspace = Workspace([str(folder)])
    runner = RootRunner(workspace.load(str(path)), workspace, notes=False, cancelled=None)
    runner.run(is_quick=False)
    wrong = {}
    for name, model in runner.machine.main.scope.names.items():
        real = result.names.get(name)
        if result.error or not (isinstance(model, Tensor) and torch.is_tensor(real)):
            continue
        shape, strides = model.geometry or (real.shape, None)
        steps = zip(shape, strides or real.stride(), real.stride(), strict=False)
        same_steps = all(size == 1 or ours == theirs for size, ours, theirs in steps)
        same_type = model.dtype == SOME_FLOAT or model.dtype in str(real.dtype)
        if shape != real.shape or not same_steps or not same_type:
            wrong[name] = (model.geometry, model.dtype), (real.shape, real.stride(), real.dtype)
    return wrong


def shrink(statements, outcome_of):
    """Drops statements for as long as the outcome stays the same."""
    wanted = outcome_of(source_of(statements))
    for position in reversed(range(len(statements))):
        shorter = statements[:position] + statements[position + 1 :]
        if outcome_of(source_of(shorter)) == wanted:
            statements = shorter
    return statements


def _is_modelled(text, errors):
    """The two gaps that docs/random-programs.md lists."""
    if errors == {"more than one element of the written-to tensor"}:
        return "autograd.grad" not in text
    return not re.search(r"inputs=\[[^]]*t\d", text)


def _reading_results(names):
    """A fix may change what the program never looks at, so the program looks."""
    lines = [f"print({name}, {name}.grad)" for name in names if re.fullmatch(r"w\d+", name)]
    for name in filter(re.compile(r"net\d+").fullmatch, names):
        lines += [f"for p in {name}.parameters():\n    print(p, p.grad)"]
    return "\n".join(lines) + "\n"


def _judge_silent(text, runs):
    try:
        copied = {flags: run(text, flags, copy_saves=True) for flags in runs}
    except Invalid:
        return Outcome("invalid")
    if not all(same_gradients(runs[flags], copied[flags]) for flags in runs):
        return Outcome("wrong gradients found")
    if any(
        g is not None and g.isnan().any() for r in copied.values() for g in r.gradients().values()
    ):
        return Outcome("invalid")
    # The backward read changed values, but they met a zero, or only their sign mattered.
    if any(result.saves_changed for result in copied.values()):
        return Outcome("changed saves found")
    return Outcome("false alarm", "untracked-write")
