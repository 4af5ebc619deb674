"""What the analysis learned about healthy code, for hovers and inlay hints."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import cache
from typing import Literal

from gradguard.analysis.detection import HazardDetector
from gradguard.analysis.events import operation_name, written_name
from gradguard.autograd.graph import AutogradTensor, Backward, Node, Slot, Write
from gradguard.findings import Span
from gradguard.hazards import Note, SavedValue
from gradguard.interpreter.frames import Site
from gradguard.interpreter.values import Value
from gradguard.library import name_guesses
from gradguard.library.naming import name_of, network_of
from gradguard.library.state import TorchState
from gradguard.library.tensor.tensors import Tensor


class HoverNotes:
    def __init__(self, state: TorchState) -> None:
        self.state = state
        self._notes: dict[tuple[str, ast.AST], Note] = {}
        self._network_of = cache(network_of)
        self._unsure: set[tuple[str, ast.AST]] = set()

    def notes(self) -> tuple[Note, ...]:
        return tuple(note for key, note in self._notes.items() if key not in self._unsure)

    def record(self, detector: HazardDetector) -> None:
        """Takes in the root that has just ended."""
        tape = self.state.tape
        real = [backward for backward in tape.backwards if not backward.is_assumed]
        troubled = {
            write.site.node for _, _, write in (f for b in tape.backwards for f in b.failures)
        }
        troubled |= {refusal.write.site.node for refusal in tape.refusals} | detector.blamed_writes
        first_run: dict[ast.AST, list[Node]] = {}
        stepped: dict[ast.AST, tuple[Site, dict[AutogradTensor, None]]] = {}
        for entry in tape.log or ():
            if not (site := entry.site).is_placed:
                continue
            if isinstance(entry, Node):
                nodes = first_run.setdefault(site.node, [])
                if entry.operation and (not nodes or nodes[0].site.frame is site.frame):
                    nodes.append(entry)
            elif entry.kind == "step":
                stepped.setdefault(site.node, (site, {}))[1][entry.variable] = None
            elif site.node in troubled or not self._note_write(entry, real):
                self._unsure.add(("safe-write", site.node))
        for nodes in first_run.values():
            if nodes and ("saves", nodes[0].site.node) not in self._notes:
                self._note_saves(nodes, real)
        for site, variables in stepped.values():
            self._add_names("step", site, variables)
        for backward in real:
            self._add_names("backward", backward.site, (leaf.variable for leaf in backward.leaves))

    def _add_names(
        self,
        kind: Literal["step", "backward"],
        site: Site,
        variables: Iterable[AutogradTensor | None],
    ) -> None:
        known = self._notes.get((kind, site.node))
        names = [self._network_of(each) for each in variables if isinstance(each, Tensor)]
        merged = tuple(dict.fromkeys(filter(None, [*(known.names if known else ()), *names])))
        if merged and (known is None or merged != known.names):
            self._notes[kind, site.node] = Note(kind, _span(site), merged)

    def _note_saves(self, nodes: list[Node], backwards: list[Backward]) -> None:
        site = nodes[0].site
        operations = dict.fromkeys(operation_name(node.operation) for node in nodes)
        is_single = len(operations) == 1
        inputs = _input_names(nodes[0])
        slots = [slot for node in nodes for slot in node.slots if slot.site is node.site]
        anywhere = [slot for slot in slots if not slot.needs_gpu]
        kept = {slot.variable for slot in anywhere}
        saved, on_gpu = (
            tuple(dict.fromkeys(_saved_value(slot, is_single, inputs) for slot in group))
            for group in (anywhere, [s for s in reversed(slots) if s.variable not in kept])
        )
        last = [b for b in backwards if nodes[0] in b.reach]
        self._notes["saves", site.node] = Note(
            "saves",
            _span(site),
            saved=saved,
            saved_on_gpu=on_gpu,
            operation=next(iter(operations)) if is_single else "Sequential",
            until=_span(last[-1].site) if last else None,
        )

    def _note_write(self, write: Write, backwards: list[Backward]) -> bool:
        variable = write.variable
        if (
            variable.memory.may_be_shared
            or getattr(variable, "is_foreign", False)
            or write.kind == "swap"
        ):
            return False  # something that we do not see may have saved it
        if not backwards and not variable.history.requires:
            return False
        key = ("safe-write", write.site.node)
        if key in self._notes and self._notes[key].reason != "unsaved":
            return True
        last = next((s for s in reversed(variable.memory.slots) if s.time < write.time), None)
        done = (
            [b for b in backwards if b.time < write.time and last.node in b.reach] if last else []
        )
        reason = "released" if done else "unreached" if last else "unsaved"
        if reason == "unreached" and not backwards:
            return False
        if last or key not in self._notes:
            until = _span(done[-1].site) if done else None
            names = tuple(filter(None, [written_name(write)]))
            self._notes[key] = Note("safe-write", _span(write.site), names, "", reason, until)
        return True


def _span(site: Site) -> Span:
    return site.source.span(site.node)


def _input_names(node: Node) -> dict[Slot, str]:
    """The code of each saved input, where it is plain which operand that is."""
    operands = [node.site.source.code(each) for each in _operands(node)]
    slots = [slot for slot in node.slots if slot.role == "input" and not slot.needs_gpu]
    slots = [slot for slot in slots if slot.site is node.site]
    names = {s: name for s in slots if (name := getattr(s.variable, "name", "")) in operands}
    # The tensors that one operand may be are saved for the same gradients.
    unnamed = list(dict.fromkeys(slot.used_by for slot in slots if slot not in names))
    left = [code for code in operands if code not in names.values()]
    if len(left) == len(unnamed):  # all are saved, so which is which does not matter
        return {slot: names.get(slot) or left[unnamed.index(slot.used_by)] for slot in slots}
    return names


def _operands(node: Node) -> list[ast.expr]:
    code, operands = node.site.node, []
    if isinstance(code, ast.BinOp):
        operands = [code.left, code.right]
    elif isinstance(code, ast.Call):
        operands = [*code.args, *(keyword.value for keyword in code.keywords)]
        if isinstance(method := code.func, ast.Attribute) and method.attr == node.operation:
            owner = getattr(method.value, "id", getattr(method.value, "attr", ""))
            operands += [] if name_guesses.is_torch_module(owner) else [method.value]
    return [each for each in operands if not isinstance(each, ast.Constant)]


def _saved_value(slot: Slot, is_single: bool, inputs: dict[Slot, str]) -> SavedValue:
    variable = slot.variable
    if slot in inputs:
        return SavedValue(inputs[slot], "input")
    if slot.role in ("weight", "buffer") and isinstance(variable, Value) and name_of(variable):
        return SavedValue(name_of(variable))
    return SavedValue("", slot.role, "" if is_single else slot.node.operation)
