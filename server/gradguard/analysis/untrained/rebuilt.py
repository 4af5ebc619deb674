"""Layers and parameters that a forward builds anew each time, so that they learn nothing."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from gradguard.analysis.untrained.facts import Facts, Found, outside_constructors
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Frame, Site
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor.tensors import Tensor

# A parameter that is made of any other tensor has values that were chosen.
_NEW_VALUES = re.compile(r"torch\.(randn?|normal|zeros|ones|empty|(Float)?Tensor\((?!\[|np))")
_RANDOM = re.compile("uniform|normal|orthogonal|reset")


def find(facts: Facts) -> Iterator[Found]:
    built: dict[ast.AST, list[tuple[Tensor, Site, Frame]]] = {}
    for tensor in facts.orphans:
        site = tensor.leaf().site
        if site and tensor not in facts.state.guessed_weights and (frame := _forward_around(site)):
            blame = outside_constructors(site)
            built.setdefault(blame.node, []).append((tensor, blame, frame))
    for made in built.values():
        parameters = [tensor for tensor, _, _ in made]
        tensor, blame, frame = made[0]
        if not all(_is_new(facts, each) for each in parameters):
            continue
        module = frame.arguments.get(0) if frame.arguments else None
        calls = {f for _, _, f in made if f.arguments and f.arguments.get(0) is module}
        kept = facts.reach.from_values([module] if module else [])
        if any(each in kept for each in parameters) and not (
            len(calls) > 1 and _is_unconditional(facts, blame, frame)
        ):
            continue  # it may be built on first use
        if facts.is_exposed(parameters) or _optimises_in_a_forward(facts):
            continue
        backward = facts.orphans[tensor][0]
        facts.blamed.update(parameters)
        yield facts.passed_over("rebuilt", blame, "", tensor, backward, facts.step_after(backward))


def _forward_around(site: Site) -> Frame | None:
    for frame in (each.frame for each in site.stack()):
        is_forward = frame.function and frame.function.name == "forward"
        if is_forward and frame.arguments and nn_module.is_module(frame.arguments.get(0)):
            return frame
    return None


def _is_new(facts: Facts, tensor: Tensor) -> bool:
    """A convolution that is given a fixed kernel is only a way to apply that."""
    site, layer = tensor.leaf().site, tensor.owner
    assert site
    if facts.is_updated_by_hand(tensor):
        return False
    if not (isinstance(layer, Instance) and layer.cls.node is None):
        is_fresh = _NEW_VALUES.search(site.source.code(site.node))
        return bool(is_fresh) and not facts.is_loaded(tensor)
    parts = [each for each in layer.attrs.values() if isinstance(each, Tensor)]
    return all(
        not facts.is_loaded(part)
        and (part.name == "bias" or all(_RANDOM.search(w.operation) for w in part.memory.writes))
        and (part.kind == "buffer" or _is_beside(part, site))
        for part in parts
    )


def _is_beside(part: Tensor, site: Site) -> bool:
    made = part.leaf().site
    return made is not None and made.is_same_code(site) and bool(part.history.requires)


def _is_unconditional(facts: Facts, blame: Site, forward: Frame) -> bool:
    for site in blame.stack():
        if any(isinstance(s, ast.If | ast.Try) for s in facts.tree(site).statements(site.node)):
            return False
        if site.frame is forward:
            break
    return True


def _optimises_in_a_forward(facts: Facts) -> bool:
    """With an optimizer whose parameters cannot be listed."""
    made = (each.made for each in facts.state.optimizers if each.stand_in)
    return any(each and _forward_around(each.site) for each in made)
