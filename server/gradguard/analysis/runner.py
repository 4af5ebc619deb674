"""Runs a file: the module itself, then each function and class that it did not reach."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from gradguard import limits
from gradguard.analysis import backward_status
from gradguard.analysis.detection import HazardDetector
from gradguard.analysis.events import with_carrier
from gradguard.analysis.fix_evidence import EvidenceGatherer
from gradguard.analysis.gap_list import GapList
from gradguard.analysis.hover_notes import HoverNotes
from gradguard.analysis.internal_errors import skipped_for
from gradguard.analysis.root_summary import (
    KINDS_FOR_ANY_ROOT,
    RootSummary,
    plans_for_any_root,
    unproven_for,
)
from gradguard.analysis.roots import FunctionPlace, prefilter
from gradguard.analysis.roots.calls import SyntheticCaller
from gradguard.analysis.roots.candidates import Candidates
from gradguard.findings import Finding, FixPlan, Skipped, Span
from gradguard.gaps import BackwardStatus, Gap, Reason, best_statuses
from gradguard.guards import FALSE, Logic
from gradguard.hazards import Note
from gradguard.interpreter.classes import Class
from gradguard.interpreter.functions import Function, underlying
from gradguard.interpreter.machine import Machine
from gradguard.interpreter.outline import Definition
from gradguard.interpreter.symbols import Unknown
from gradguard.interpreter.values import MISSING, Value
from gradguard.library import frameworks
from gradguard.library.host import TorchHost
from gradguard.library.nn import token_embeddings
from gradguard.library.state import TorchState
from gradguard.rules import describe
from gradguard.shortcuts import NeedsExactRun
from gradguard.source.files import SourceFile
from gradguard.source.workspace import Workspace

_MODULE = "the module"


class RootRunner:
    """Analyses one file. All its roots share one machine, so that each definition is run once."""

    def __init__(
        self,
        source: SourceFile,
        workspace: Workspace,
        notes: bool,
        cancelled: Callable[[], bool] | None,
        gaps: bool = False,
        plans: Sequence[FixPlan] = (),
    ) -> None:
        logic = Logic()
        self.source = source
        self.state = TorchHost(logic)
        self.machine = self.state.machine = Machine(source, workspace, self.state, logic, cancelled)
        self.machine.on_call = self._on_call
        self.findings: list[tuple[Finding, FunctionPlace | None]] = []
        self.skipped: list[Skipped] = []
        self.roots: list[RootSummary] = []
        # Hears of each root as it ends: its backwards, and whether its caller was made up.
        self.on_root: Callable[[Mapping[ast.AST, BackwardStatus], bool], None] | None = None
        self._candidates = Candidates(source)
        self._statuses: list[BackwardStatus] = []
        self._endings: list[Gap] = []  # why roots ended early
        self._gatherer = EvidenceGatherer(self.state)
        self._hover_notes = HoverNotes(self.state) if notes else None
        self._gap_list = GapList(source) if gaps else None
        self._plans = plans  # of other roots, to be proven for each that runs their code
        self._unasked: list[FixPlan] = []
        self._allowance = limits.STEPS_PER_LINE * source.text.count("\n")
        self._reached: set[ast.AST] = set()  # functions that need no made-up caller any more
        self._methods_trained: set[Function] = set()  # of the classes that were built and trained
        self._trained_with: set[Function] = set()
        # What the script calls with settings alone: a made-up caller would only do the same again.
        self._mains: set[Function] = set()
        self._called: dict[Function, bool] = {}  # in this root: whether ever with gradients on
        self._wrote_an_input = self._only_notes = False

    def run(self, is_quick: bool) -> None:
        """A quick run raises `NeedsExactRun` if it sees a hazard after a shortcut."""
        m, text = self.machine, self.source.text
        m.logic.shortcuts.are_allowed = is_quick
        # In a large library most top-level statements are tables, needed only if they are read.
        in_order = len(text) < limits.SMALL_FILE or self.source.cells or prefilter.may_train(text)
        self._root(_MODULE, lambda _: m.main.run_as_script(m, bool(in_order)))
        candidates = self._candidates
        for node in candidates.trainers():
            self._run_definition(node, trains=True)
        pending = candidates.writers()
        for node in pending:
            if self._run_definition(node, trains=False):
                pending += [user for user in candidates.users_of(node) if user not in pending]
        # Every other forward has something to say on hover. It comes last and adds no finding,
        # so that the editor and the command line agree.
        self._only_notes = True
        for node in candidates.nodes.values() if self._hover_notes else ():
            if node not in pending and m.steps < limits.STEPS_FOR_NOTES:
                self._run_definition(node, trains=False)

    def notes(self) -> tuple[Note, ...]:
        return self._hover_notes.notes() if self._hover_notes else ()

    def gaps(self) -> tuple[Gap, ...]:
        return self._gap_list.gaps(self.roots) if self._gap_list else ()

    def backwards(self) -> tuple[BackwardStatus, ...]:
        reached = {status.span for status in self._statuses}
        entered = {function for root in self.roots for function in root.functions}
        others = backward_status.unreached(self.source, reached, entered, self._endings)
        return (*best_statuses(self._statuses), *others)

    def plans_for_earlier_roots(self) -> list[FixPlan]:
        """Safe plans that came too late for a root which runs their code. It takes another run."""
        return self._unasked

    def called_elsewhere(self) -> frozenset[FunctionPlace]:
        others = (f for f in self._trained_with if f.module is not self.machine.main)
        inherited = {place for root in self.roots for place in root.guessed_callers}
        return frozenset(map(_place, others)) - inherited

    def _run_definition(self, node: Definition, trains: bool) -> bool:
        """Returns whether a caller could show more: a finding to be unreal, or a write unsafe."""
        m, found = self.machine, len(self.findings)
        self._wrote_an_input = False
        looked_up: list[Value | None] = []
        self._guarded(f"`{node.name}`", lambda: looked_up.append(m.main.find(m, node.name)))
        value = m.narrow(looked_up[0] or MISSING) if looked_up else MISSING
        if isinstance(value, Unknown) and not isinstance(node, ast.ClassDef):
            value = Function(m, node, m.main.scope)  # its name was given to an unknown wrapper
        function = self._signature(node, value, trains)
        is_wanted = not self._only_notes or prefilter.is_trained_on(node.name)
        if isinstance(value, Class) and value.node is node:
            self._run_class(value, trains)
        elif is_wanted and node not in self._reached and function:
            self._root(f"`{node.name}`", SyntheticCaller.call_function, value, function, trains)
        return self._wrote_an_input or len(self.findings) > found

    def _signature(self, node: Definition, value: Value, trains: bool) -> Function | None:
        """The function whose parameters to make up. The name may hold a decorator's wrapper."""
        function = underlying(value)
        if function is None or function.node is node:
            return function
        if isinstance(node, ast.ClassDef) or not (trains and node.decorator_list):
            return None
        m, passes_on_any = self.machine, function.node.args.vararg
        return Function(m, node, m.main.scope) if passes_on_any else function

    def _run_class(self, cls: Class, trains: bool) -> None:
        if cls.inherits("torch.autograd.Function") or cls.inherits("torch.optim.Optimizer"):
            return
        methods = {
            name: function
            for base in reversed(cls.mro)
            for name, value in base.attrs.items()
            if base.node and (function := underlying(value.bind(cls, cls)))
        }

        def unreached(names: Iterable[str]) -> list[str]:
            return [n for n in names if n in methods and methods[n].node not in self._reached]

        if driver := frameworks.driver_of(cls):
            if unreached([driver.step]):
                self._root(
                    f"`{cls.name}`", SyntheticCaller.drive, cls, methods[driver.step], driver
                )
        elif trains and (training := self._training_methods(methods)) and unreached(training):
            own_file = {f for f in methods.values() if f.module is self.machine.main}
            new = own_file - self._methods_trained
            is_new = any(methods[name] in new for name in training)
            if is_new or any(prefilter.takes_part_in_training(f.text) for f in new):
                self._methods_trained |= new
                self._root(f"`{cls.name}`", SyntheticCaller.train, cls, methods, training)
        own = [name for name, function in methods.items() if function.module is self.machine.main]
        if trains:
            names = [name for name in own if prefilter.runs_backward(methods[name].text)]
        else:
            is_model = cls.inherits("torch.nn.Module") or prefilter.is_trained_on(cls.name)
            names = [n for n in own if prefilter.is_trained_on(n) and (is_model or n != "__call__")]
            names += (
                self._candidates.helpers_of(cls.node) if cls.node and not self._only_notes else []
            )
        for name in names:
            if unreached([name]) and not (trains and methods[name] in self._methods_trained):
                title = f"`{cls.name}.{name}`"
                self._root(title, SyntheticCaller.call_method, cls, name, methods[name], trains)

    def _training_methods(self, methods: dict[str, Function]) -> list[str]:
        """Those with a backward, or else those that may leave it to a helper."""
        texts = {name: function.text for name, function in methods.items()}
        found = [name for name, text in texts.items() if prefilter.runs_backward(text)]
        return found or [
            name
            for name, text in texts.items()
            if name != "__init__" and prefilter.may_pass_loss_to_helper(text)
        ]

    def _root(self, name: str, run: Callable[..., object], *args: object) -> None:
        m, state = self.machine, self.state
        if m.steps > limits.STEPS_PER_FILE + self._allowance:  # its functions count as rejected
            self._skip("the file has too much code to follow in full")
            return
        m.logic.start_afresh()
        state.begin_root()
        self._gatherer.begin_root()
        m.appends.clear()
        m.loop_items.clear()
        m.generators.clear()
        m.out_of_order.clear()
        m.gaps[:] = [gap for gap in m.gaps if gap.reason is Reason.FORGOTTEN_ENTRIES]  # these last
        state.tape.log = [] if self._hover_notes else None
        self._called, caller = {}, SyntheticCaller(state)
        self._guarded(name, lambda: run(caller, *args))
        self._guarded(name, lambda: self._conclude(name, caller))

    def _guarded(self, name: str, work: Callable[[], object]) -> None:
        """Whatever goes wrong costs this root alone."""
        m = self.machine
        m.begin_root(self._allowance)
        m.logic.forget_results()
        try:
            work()
            if m.was_cut_short and self.state.tape.time > self.state.tape.start:
                self._skip(f"{name} is so long that its last loops were followed only once")
        except limits.BudgetSpent as spent:
            self._skip(f"{name} was followed only in part: {spent}")
        except RecursionError:
            m.give_up(Reason.BUDGET_SPENT)
            self._skip(f"{name} was followed only in part: too deeply nested")
        except (limits.Cancelled, NeedsExactRun):
            raise
        except Exception as error:
            m.give_up(Reason.INTERNAL_ERROR)
            self.skipped.append(skipped_for(error, self.source.path, name))
        if self._gap_list and not self._only_notes:
            self._gap_list.add(m.gaps)

    def _conclude(self, name: str, synthetic_caller: SyntheticCaller) -> None:
        state, synthetic_calls = self.state, synthetic_caller.synthetic_calls
        token_embeddings.settle(self.machine)
        detector = HazardDetector(state, synthetic_calls)
        detections = list(detector.detections())
        if (detections or self.findings) and not self._only_notes:
            if state.logic.shortcuts.were_taken:
                raise NeedsExactRun
            state.logic.shortcuts.are_allowed = False  # fixes are proven for every root
        if self._hover_notes:
            self._hover_notes.record(detector)
        if self._only_notes:
            return
        statuses = backward_status.statuses_in_root(state, (each.hazard for each in detections))
        self._statuses += statuses.values()
        if self.on_root:
            self.on_root(statuses, name != _MODULE)
        self._endings += backward_status.endings(self.machine.gaps)
        # If what follows fails, the root stays on record as one for which nothing is proven.
        self.roots.append(self._summary(name, synthetic_calls.values()))
        made_up = set(synthetic_calls.values())
        for function in self._left_open(detector, statuses) - made_up:
            self._called.pop(function, None)
            if not (
                prefilter.is_trained_on(function.name) or prefilter.runs_backward(function.text)
            ):
                self._reached.add(function.node)  # what it calls is enough to judge alone
        self._replace_made_up_callers(self._called.keys() - made_up)
        found = len(self.findings)
        for detection in detections:
            caller = synthetic_calls.get(detection.synthetic_call)
            hazard = with_carrier(self._gatherer.with_evidence(detection))
            self.findings.append((describe(hazard), _place(caller) if caller else None))
        self._prove_plans(found)
        self._wrote_an_input |= synthetic_caller.wrote_an_input
        self._note_reached(is_script=name == _MODULE)

    def _left_open(
        self, detector: HazardDetector, statuses: Mapping[ast.AST, BackwardStatus]
    ) -> set[Function]:
        """The functions that this root ran, and that must still be judged alone."""
        # A model's settings are there to be changed, so one caller's do not show it to be safe.
        untried = {
            f
            for f in self.machine.with_unused_settings
            if f and prefilter.is_trained_on(f.name) and prefilter.writes(f.text)
        }
        unsure = _undecided(self.state, detector, self._called) | self._cut_short(statuses)
        return (unsure - self._mains) | untried

    def _replace_made_up_callers(self, called: set[Function]) -> None:
        """This root shows a real caller of what earlier ones had to make one up for."""
        has_trained = bool(self.state.tape.backwards)
        places = frozenset(_place(f) for f in called if has_trained or not _is_judged_alone(f))
        if has_trained and all(backward.is_assumed for backward in self.state.tape.backwards):
            places -= {place for each, place in self.findings if not self._has_run(each.span)}
        if places:
            self.findings = [entry for entry in self.findings if entry[1] not in places]
            self.roots = [root for root in self.roots if not root.is_replaced(places)]

    def _has_run(self, span: Span) -> bool:
        """A caller that is itself made up says nothing of a line that its own defaults skip."""
        return any(
            node.lineno == span.line and frame.module.source.path == span.file
            for node, _, frame, _ in self.machine.evaluations
        )

    def _prove_plans(self, found: int) -> None:
        """Notes which fixes are safe for this root. Its own findings start at `found`."""
        root = self.roots[-1]
        proven = [plan for finding, _ in self.findings[found:] for plan in finding.fixes]
        for plan in (*self._plans, *plans_for_any_root(each for each, _ in self.findings[:found])):
            if plan.kind in KINDS_FOR_ANY_ROOT and plan not in proven and root.runs(plan):
                proven += [plan] if self._gatherer.proves(plan) else []
        self._unasked += [
            plan
            for plan in plans_for_any_root(each for each, _ in self.findings[found:])
            if plan not in self._plans and unproven_for(self.roots[:-1], plan)
        ]
        self.roots[-1] = root._replace(safe_plans=tuple(plan for plan in proven if plan.safe))

    def _note_reached(self, is_script: bool) -> None:
        backwards = self.state.tape.backwards
        # A demo that only calls a model says nothing about how it is trained.
        is_demo = not backwards and not self.state.has_evaluated
        for function, with_gradients in self._called.items():
            if not (is_demo and with_gradients and prefilter.is_trained_on(function.name)):
                self._reached.add(function.node)
        if any(not backward.is_assumed for backward in backwards):
            self._trained_with.update(self._called)
        else:  # a helper is not assumed to be trained with, once a script or `no_grad` uses it
            helpers = (f for f, has_graph in self._called.items() if is_script or not has_graph)
            self._trained_with.update(f for f in helpers if not _is_judged_alone(f))

    def _cut_short(self, statuses: Mapping[ast.AST, BackwardStatus]) -> set[Function]:
        """The functions whose training was not followed to its end. They are judged alone too."""
        if backward_status.endings(self.machine.gaps):
            return {function for function in self._called if prefilter.may_train(function.text)}
        return {
            site.frame.function
            for backward in self.state.tape.backwards
            if (status := statuses.get(backward.site.node)) and status.status == "lost"
            for site in backward.site.stack()
            if site.frame.function
        }

    def _summary(self, name: str, guessed: Iterable[Function]) -> RootSummary:
        file = os.path.basename(self.source.path)
        return RootSummary(
            f"{name} in {file}" if name != _MODULE else file,
            frozenset(map(_span, self._called)),
            frozenset(map(_place, guessed)),
        )

    def _on_call(self, function: Function) -> None:
        if not self.roots and _is_main(self.machine):
            self._mains.add(function)
        if not self._called.get(function):
            self._called[function] = self.state.tape.grad != FALSE

    def _skip(self, reason: str) -> None:
        self.skipped.append(Skipped(self.source.path, reason, partial=True))


def _undecided(
    state: TorchState, detector: HazardDetector, called: dict[Function, bool]
) -> set[Function]:
    """The forwards and loops that ran, but not in a way that shows whether they are safe."""
    forwards = {
        f for f, has_graph in called.items() if has_graph and prefilter.is_trained_on(f.name)
    }
    left = {site.frame.function for cause in detector.undecided for site in cause.stack()}
    if state.lost_a_graph and forwards:
        sites = (node.site for backward in state.tape.backwards for node in backward.reach)
        frames = {site.frame for site in sites if site.is_placed}
        callers = {s.frame for frame in frames if frame.site for s in frame.site.stack()}
        left |= forwards - {frame.function for frame in frames | callers}
    return {f for f in called if f in left and (f in forwards or prefilter.may_train(f.text))}


def _is_main(m: Machine) -> bool:
    """Whether the call that starts is like `train(args)` at the top level."""
    frame = m.frame
    if frame.depth != 1 or frame.arguments is None:
        return False
    return all(isinstance(each, Unknown) and each.is_setting for each in frame.arguments.values())


def _is_judged_alone(function: Function) -> bool:
    return prefilter.is_trained_on(function.name) or prefilter.may_train(function.text)


def _span(function: Function) -> Span:
    return function.module.source.span(function.node)


def _place(function: Function) -> FunctionPlace:
    return function.module.source.path, function.node.lineno
