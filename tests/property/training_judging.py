"""Holds the checker to its two promises on a training program: no false error, no wrong fix."""

import contextlib
import difflib
import functools

from gradguard import fixes
from gradguard.analysis import analyse, merge
from gradguard.source.workspace import Workspace

from tests.property.judging import Outcome
from tests.property.running import ERRORS, RAISING_RULES, Invalid
from tests.property.training_programs import write_training_program
from tests.property.training_running import difference, trace

TRAINING_FAILURES = ("false alarm", "wrong fix", "crashed")
_WRITE_RULES = {*RAISING_RULES, "untracked-write"}
_UNTRAINED_RULES = {"step-without-grad", "severed-graph", "untrained-parameter"}


class Original:
    """What torch does with a program. Each run is made when it is first needed."""

    def __init__(self, program):
        self.files, self.commands = program.files, program.commands
        self.trace = functools.cache(functools.partial(trace, program.files))
        text = "".join(program.files.values())
        self.has_checkpoint = "checkpoint(" in text
        # `h *= x` and `(h * x).to(h.dtype)` round their gradients at different points.
        self.tolerance = 1e-2 if "bfloat16" in text else 1e-4

    def errors(self):
        return {self.trace(command).error for command in self.commands} - {None}

    def silently_broken_rules(self):
        """The rules that may report a program on which torch raises nothing."""
        rules = set()
        for command in self.commands:
            if self.trace(command).leaves_untrained():
                rules |= _UNTRAINED_RULES
            copied = self.trace(command, copy_saves=True, recompute=False)
            if copied.saves_changed:
                # A checkpoint's recomputation reads changed values without comparing versions.
                rules |= _WRITE_RULES if self.has_checkpoint else {"untracked-write"}
        return rules

    def comparable_commands(self):
        """Where copies do not cure the error, there is no behaviour for a fix to keep."""
        return [c for c in self.commands if not self.trace(c, copy_saves=True).error]

    def fault_of(self, fixed, is_hazard_left):
        """How the fixed files differ from the original with its saved tensors copied."""
        for command in self.comparable_commands():
            fault = self._difference(fixed, command, copy_saves=False)
            if fault and self._needs_copies(command):
                fault_with_copies = self._difference(fixed, command, copy_saves=True)
                if fault_with_copies or is_hazard_left:
                    fault = fault_with_copies
                else:
                    fault = f"no finding is left, but a hazard is: {fault}"
            if fault:
                return f"{' '.join(command)}: {fault}"
        return None

    def _needs_copies(self, command):
        copied = self.trace(command, copy_saves=True, recompute=not self.has_checkpoint)
        return bool(difference(self.trace(command), copied, self.tolerance))

    def _difference(self, fixed, command, copy_saves):
        meant = self.trace(command, copy_saves=True)
        try:
            result = trace(fixed, command, copy_saves)
        except Invalid as error:
            return f"raises: {error}"
        fault = difference(result, meant, self.tolerance)
        if fault and self.has_checkpoint and not result.error:
            # Copies do not reach what a checkpoint recomputes, so a fix may rightly cure that too.
            meant = self.trace(command, copy_saves=True, recompute=False)
            if not difference(result, meant, self.tolerance):
                return None
            with contextlib.suppress(Invalid):
                result = trace(fixed, command, copy_saves, recompute=False)
                if not difference(result, meant, self.tolerance):
                    return None
        return fault


def judge_training(program, folder):
    """One outcome for the findings, and one for the safe fixes if there are findings."""
    original = Original(program)
    try:
        original.errors()
        findings, workspace, roots = _check(program.files, folder)
        outcomes = [judge_findings(original, findings)]
        if findings:
            candidates = _safely_fixed(program.files, findings, workspace, roots)
            outcomes.append(_judge_fixes(original, candidates, folder))
    except Invalid as error:
        return [Outcome("invalid", str(error))]
    except _Crash as crash:
        return [Outcome("crashed", str(crash))]
    return outcomes


def judge_findings(original, findings):
    errors = [finding for finding in findings if finding.severity == "error"]
    if raised := original.errors():
        rules = set().union(*(ERRORS[error] for error in raised))
        if any(finding.rule in rules for finding in errors):
            return Outcome("found")
        return Outcome("warned" if any(f.rule in rules for f in findings) else "missed")
    if not errors:
        return Outcome("quiet")
    broken = original.silently_broken_rules()
    for finding in errors:
        if finding.rule not in broken:
            return Outcome("false alarm", f"{finding.rule}: {finding.message}")
    return Outcome("silent hazard found")


def shrink_training(seed, failure, folder):
    """Leaves out features for as long as the verdict stays. Gives the program and its outcome."""
    program, without = write_training_program(seed), set[str]()
    for feature in reversed(program.features):
        smaller = write_training_program(seed, without | {feature})
        for outcome in judge_training(smaller, folder):
            if outcome.verdict == failure.verdict:
                program, failure, without = smaller, outcome, without | {feature}
    return program, failure


class _Crash(Exception):
    """The checker skipped some of a program."""


def _check(files, folder):
    for old in folder.glob("*.py"):
        old.unlink()
    roots = [str(folder / f"{name}.py") for name in files]
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    workspace = Workspace([str(folder)])
    analyses = [analyse(root, workspace) for root in roots]
    if skipped := [entry.reason for analysis in analyses for entry in analysis.skipped]:
        raise _Crash(skipped[0])
    return merge(analyses), workspace, roots


def _safely_fixed(files, findings, workspace, roots):
    """The title and the resulting files of each safe plan that can be built."""
    candidates = []
    for finding, plan in ((f, plan) for f in findings for plan in f.fixes if plan.safe):
        with contextlib.suppress(fixes.Declined):
            edited = fixes.applied(fixes.build(finding, plan, workspace, roots), workspace)
            texts = zip(files.items(), roots, strict=True)
            candidates.append((plan.title, {n: edited.get(root, old) for (n, old), root in texts}))
    return candidates


def _judge_fixes(original, candidates, folder):
    if candidates and not original.comparable_commands():
        return Outcome("fix not comparable")
    for title, fixed in candidates:
        # The second analysis is needed only if the fixed program cannot do without copies.
        if original.fault_of(fixed, is_hazard_left=False):
            is_left = any(finding.rule in _WRITE_RULES for finding in _check(fixed, folder)[0])
            if fault := original.fault_of(fixed, is_left):
                return Outcome("wrong fix", f"{title}: {fault}\n{_changes(original.files, fixed)}")
    return Outcome("fixed" if candidates else "no safe fix")


def _changes(files, fixed):
    before, after = ("".join(texts.values()).splitlines() for texts in (files, fixed))
    return "\n".join(f"# {line}" for line in difflib.ndiff(before, after) if line[0] in "+-")
