"""Finds the parameters that a module keeps where `parameters()` does not look."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from gradguard import limits
from gradguard.analysis.fix_evidence import repairs
from gradguard.analysis.untrained.facts import Facts
from gradguard.autograd.graph import Leaf, Node
from gradguard.hazards import Repair
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import NO, Value, constant
from gradguard.library.naming import name_of
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor.tensors import Tensor

_COPIES = "the move copies the tensor, as one to a GPU does"


class Hidden(NamedTuple):
    owner: Instance
    attribute: str
    value: Value
    parameters: list[Tensor]
    beside: list[Tensor]  # registered with the nearest module around it that has any to train

    @property
    def variant(self) -> str:
        return "cast" if isinstance(self.value, Tensor) else "container"

    @property
    def name(self) -> str:
        return f"{name_of(self.owner)}.{self.attribute}".lstrip(".")


def find(facts: Facts, root: Instance) -> Iterator[Hidden]:
    m = facts.m
    registered = {value for _, value, _ in nn_module.walk(m, root)}
    pending, seen = [(root, list[Tensor]())], {root}
    while pending:
        module, beside = pending.pop()
        if "_parameters" in module.attrs or "<computed>" in module.attrs:
            continue  # it registers in a way that is not followed
        own = [t for _, t, _ in nn_module.state_of(m, module, ("parameter",)) if t.history.requires]
        for attribute, slot in module.attrs.items():
            for value, _ in options_of(slot):
                if value in registered or attribute in nn_module.HOOKS:
                    continue
                inside = parameters_in(facts, value, limits.HIDING_DEPTH)
                if parameters := [each for each in inside if each not in registered]:
                    yield Hidden(module, attribute, value, parameters, own or beside)
        for _, child, _ in nn_module.members(m, module):
            if isinstance(child, Instance) and child not in seen:
                seen.add(child)
                pending.append((child, own or beside))


def assignment_of(facts: Facts, hidden: Hidden) -> Site | None:
    """None for `self.teacher = [teacher]`, the usual way to hide a module on purpose."""
    for site, target in facts.stores_of(hidden.value):
        if getattr(target, "attr", "") == hidden.attribute:
            items = getattr(getattr(site.node, "value", None), "elts", [])
            is_meant = len(items) == 1 and isinstance(items[0], ast.Name)
            return None if is_meant and hidden.variant == "container" else site
    return None


def repair_of(hidden: Hidden, assignment: Site) -> Repair | None:
    if hidden.variant == "cast":
        assert isinstance(assignment.node, ast.Assign | ast.AnnAssign)
        assert assignment.node.value
        return repairs.inside_parameter(Site(assignment.node.value, assignment.frame))
    return repairs.registered(assignment, hidden.attribute, hidden.value)


def assumptions_of(tensor: Value) -> tuple[str, ...] | None:
    """What it takes for a tensor to be no leaf. None if it likely is one, as after `.float()`."""
    if not isinstance(tensor, Tensor):
        return ()
    nodes = [to for to, _ in tensor.history.edges if isinstance(to, Node)]
    if not nodes or nodes[0].operation != "to" or not nodes[0].inputs:
        return ()
    source = nodes[0].inputs[0]
    if not tensor.memory.may_be_shared or not isinstance(source, Tensor):
        return ()
    if source.is_float32 and "float16" in nodes[0].site.source.code(nodes[0].site.node):
        return ()
    if not source.history.leaf and (earlier := assumptions_of(source)) is not None:
        return earlier
    places = {constant(each) for each, _ in options_of(tensor.device or NO)}
    if tensor.device is source.device or places == {"cpu"}:
        return None
    is_to_gpu = all(str(each).startswith("cuda") for each in places)
    return () if is_to_gpu and constant(source.device) == "cpu" else (_COPIES,)


def parameters_in(facts: Facts, value: Value, depth: int) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield from _parameter_behind(value)
    elif isinstance(value, Instance) and nn_module.is_module(value):
        if value.attrs.get("training") is not NO:  # one in eval mode is hidden to keep it there
            yield from (t for _, t, _ in nn_module.state_of(facts.m, value, ("parameter",)))
    elif depth and isinstance(value, SequenceValue | Dictionary):
        parts = value.slots.values() if isinstance(value, Dictionary) else value.frozen_parts()
        for part, _ in (option for each in parts for option in options_of(each)):
            yield from parameters_in(facts, part, depth - 1)


def _parameter_behind(tensor: Tensor) -> Iterator[Tensor]:
    """The parameter itself, `nn.Parameter(...).to(...)`, or a few more such steps."""
    if tensor.kind == "parameter":
        yield tensor
    elif assumptions_of(tensor) is not None:
        edges = tensor.history.edges
        for _ in range(limits.HIDING_DEPTH + 1):
            if len(targets := {to for to, _ in edges}) != 1:
                return
            if isinstance(target := targets.pop(), Leaf):
                if isinstance(target.variable, Tensor) and target.variable.kind == "parameter":
                    yield target.variable
                return
            edges = target.edges
