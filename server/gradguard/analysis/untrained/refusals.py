"""What an optimizer raises for: no parameter at all, or a tensor that is no leaf."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gradguard.analysis.events import event
from gradguard.analysis.fix_evidence import repairs
from gradguard.analysis.untrained import hiding
from gradguard.analysis.untrained.facts import RULE, Facts, Found
from gradguard.autograd.graph import Leaf, Node, behind
from gradguard.guards import FALSE, Guard
from gradguard.hazards import FixEvidence, Hazard, Repair
from gradguard.interpreter.choice import options_of
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.frames import Site
from gradguard.interpreter.symbols import Unknown
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor.operands import reachable_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.given import Refused

# These are views in the model, and may give the tensor itself in torch.
_MAY_GIVE_ITSELF = re.compile(r"\.(contiguous|flatten|conj|real|resolve_\w+)\b")


def find(facts: Facts) -> Iterator[Found]:
    for refused in facts.state.refused_by_optimizers:
        site = refused.event.site
        if site.is_placed:
            tensor = refused.tensor
            if found := _non_leaf(facts, refused, tensor) if tensor else _empty(facts, refused):
                yield found


def _non_leaf(facts: Facts, refused: Refused, tensor: Tensor) -> Found | None:
    graph = behind(tensor.history.edges)
    copies = hiding.assumptions_of(tensor)
    nodes = [to for to, _ in tensor.history.edges if isinstance(to, Node)]
    blame = nodes[0].site if nodes else next(facts.uses_of(tensor), None)
    if copies is None or blame is None or not blame.is_placed:
        return None
    is_known = any(isinstance(each, Leaf) for each in graph) and not tensor.is_foreign
    texts = (site.source.text for site in (blame, *refused.event.site.stack()))
    if not is_known or any("retain_grad" in text for text in texts):  # torch accepts such a one
        return None
    if not nodes and _MAY_GIVE_ITSELF.search(blame.source.code(blame.node)):
        return None
    if (assumptions := _witness(facts, refused, refused.when)) is None:
        return None
    names = (use.source.code(use.node) for use in facts.uses_of(tensor))
    name = next((each for each in names if each.replace(".", "").isidentifier()), "")
    repair = repairs.inside_parameter(blame) or repairs.made_a_leaf(blame)
    found = _found(refused, "non-leaf", blame, name, (*copies, *assumptions), repair)
    return found if copies else found._replace(refused=frozenset(graph))


def _empty(facts: Facts, refused: Refused) -> Found | None:
    if (assumptions := _witness(facts, refused, refused.event.when)) is None:
        return None
    if spent := refused.spent:
        found = _found(refused, "spent", spent.made, "", assumptions, repairs.listed(spent.made))
        return found._replace(hazard=found.hazard._replace(read=event(spent.read)))
    listings = [each for each in facts.state.listings.values() if each.time <= refused.event.time]
    own = facts.state.listings.get(refused.given)
    # A list that the program has filtered or joined comes from the latest listings.
    modules = [each.module for each in ([own] if own else listings[-1:])]
    if not (modules and facts.is_complete) or facts.is_exposed(modules):
        return None
    for module in modules:
        if not isinstance(module, Instance) or not _is_fully_known(facts, module):
            return None
        for hidden in hiding.find(facts, module):
            if not hidden.beside and (kept := hiding.assignment_of(facts, hidden)):
                assumptions += hiding.assumptions_of(hidden.value) or ()
                repair = hiding.repair_of(hidden, kept)
                return _found(refused, "no-parameters", kept, hidden.name, assumptions, repair)
    if refused.event.synthetic_call in facts.made_up:
        return None  # its real caller may build the model otherwise
    if all(isinstance(each, Instance) and _is_unfinished(facts, each) for each in modules):
        return None
    return _found(refused, "no-parameters", refused.event.site, "", assumptions, None)


def _is_unfinished(facts: Facts, module: Instance) -> bool:
    """As in an exercise: it keeps no tensor, and none of its methods gets to see a weight."""
    m = facts.m
    if module.cls.node is None and module.contents is None:
        return False  # one of torch's own, which was taken for a layer with weights
    parts = [module, *(p for _, p, _ in nn_module.walk(m, module) if isinstance(p, Instance))]
    kept = (value for part in parts for value in (*part.attrs.values(), part.contents) if value)
    if any(reachable_tensors(m, value) for value in kept):
        return False
    methods = {node for p in parts for cls in p.cls.mro if cls.node for node in cls.node.body}
    seen = {
        option
        for _, value, frame, _ in facts.evaluations
        if frame.function and frame.function.node in methods
        for option, _ in options_of(value)
    }
    return not any(any(hiding.parameters_in(facts, each, 0)) for each in seen)


def _is_fully_known(facts: Facts, module: Instance) -> bool:
    for _, part, _ in nn_module.walk(facts.m, module):
        if isinstance(part, Unknown):
            return False
        if isinstance(part, Instance):
            has_unknown = any(isinstance(v, Unknown) and v.made_by for v in part.attrs.values())
            is_open = part.cls.open or getattr(part.contents, "open", False)
            if has_unknown or is_open or {"_parameters", "<computed>"} & part.attrs.keys():
                return False
    return True


def _witness(facts: Facts, refused: Refused, when: Guard) -> tuple[str, ...] | None:
    if when == FALSE or facts.is_caught(refused.event.site):
        return None
    return facts.assumptions_for(when, refused.event.when, refused.event)


def _found(
    refused: Refused,
    variant: str,
    blame: Site,
    name: str,
    assumptions: tuple[str, ...],
    repair: Repair | None,
) -> Found:
    made = refused.event.site
    hazard = Hazard(
        RULE,
        event(blame),
        variant,
        name,
        origin=None if blame is made else event(made),
        assumptions=assumptions,
        evidence=FixEvidence(repair=repair),
    )
    return Found(hazard, blame, refused.event.synthetic_call)
