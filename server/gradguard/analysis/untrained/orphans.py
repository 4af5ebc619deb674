"""Gradients that no optimizer holds. Most are meant, so each finding needs a sign of a mistake."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gradguard.analysis.events import event
from gradguard.analysis.fix_evidence import repairs, syntax_tree
from gradguard.analysis.untrained import hiding
from gradguard.analysis.untrained.facts import Facts, Found, outside_constructors
from gradguard.autograd.graph import Leaf
from gradguard.gradients import intent
from gradguard.hazards import Repair
from gradguard.interpreter.classes import Instance
from gradguard.interpreter.dictionaries import Dictionary
from gradguard.interpreter.frames import Site
from gradguard.interpreter.sequences import SequenceValue
from gradguard.interpreter.values import Const, Value, constant
from gradguard.library.naming import count_others, name_of, network_of
from gradguard.library.nn import module as nn_module
from gradguard.library.tensor.operands import operand_tensors
from gradguard.library.tensor.tensors import Tensor
from gradguard.library.training.optimizers import Optimizer


class _Suspicion(NamedTuple):
    variant: str
    blame: Site
    name: str
    parameters: list[Tensor]
    optimizer: Optimizer | None = None  # the one that should have held them
    old: frozenset[Leaf] = frozenset()  # what it steps in vain in their place
    read: Site | None = None  # it uses up the generator that had them
    repair: Repair | None = None
    assumptions: tuple[str, ...] = ()


def find(facts: Facts) -> Iterator[Found]:
    optimizers = facts.state.optimizers
    if not (facts.steps and facts.orphans) or any(each.stand_in for each in optimizers):
        return  # an optimizer whose parameters cannot be listed may hold any
    stepping = list(dict.fromkeys(step.optimizer for step in facts.steps))
    own = [each for each in optimizers if each in stepping and each.made]
    searches = (
        *(_replaced, _replaced_in_each_round, _built_again),
        *(_empty_groups, _spare_groups, _spare_lists),
    )
    for suspicions in (
        *(search(facts, each) for each in own for search in searches),
        _hidden(facts),
        _left_out(facts, own),
    ):
        for suspicion in suspicions:
            if found := _confirmed(facts, suspicion):
                yield found


def _confirmed(facts: Facts, suspicion: _Suspicion) -> Found | None:
    lost = [t for t in suspicion.parameters if t in facts.orphans and t not in facts.blamed]
    if not lost or not suspicion.blame.is_placed or any(map(facts.is_updated_by_hand, lost)):
        return None
    optimizer = suspicion.optimizer
    for backward in facts.orphans[lost[0]]:
        step = facts.step_after(backward, optimizer) if backward.entry else None
        when = backward.leaves[lost[0].leaf()]
        for leaf in suspicion.old & backward.leaves.keys():
            when = facts.logic.without(when, backward.leaves[leaf])
        if step and facts.logic.both(when, step.when):
            if facts.is_exposed(lost) or facts.may_add_groups(step):
                return None
            if optimizer and facts.is_exposed([optimizer.value], but_for_schedules=True):
                return None
            facts.blamed.update(suspicion.parameters)
            variant, blame, name = suspicion[:3]
            found = facts.passed_over(
                variant, blame, name, lost[0], backward, step, *suspicion[-2:]
            )
            others = count_others(lost) if variant.endswith("-group") else 0
            read = event(suspicion.read) if suspicion.read else None
            return found._replace(hazard=found.hazard._replace(others=others, read=read))
    return None


def _listed_modules(facts: Facts) -> list[Instance]:
    modules = (each.module for each in facts.state.listings.values())
    return [each for each in dict.fromkeys(modules) if isinstance(each, Instance)]


def _hidden(facts: Facts) -> Iterator[_Suspicion]:
    for module in _listed_modules(facts):
        for hidden in hiding.find(facts, module):
            fresh = _fresh(facts, hidden.parameters)
            is_optimised = hidden.beside and all(t.leaf() in facts.held for t in hidden.beside)
            if fresh and is_optimised and (kept := hiding.assignment_of(facts, hidden)):
                yield _Suspicion(
                    hidden.variant,
                    kept,
                    hidden.name,
                    fresh,
                    repair=hiding.repair_of(hidden, kept),
                    assumptions=hiding.assumptions_of(hidden.value) or (),
                )


def _replaced(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    """A parameter that stands where a held one stood when `parameters()` listed that."""
    assert optimizer.made
    for listing in facts.state.listings.values():
        if listing.time > optimizer.made.time or not isinstance(listing.module, Instance):
            continue
        before = {name: t for name, t, _ in listing.members if t in optimizer.ever_held}
        now = nn_module.walk(facts.m, listing.module) if before else []
        old_parts = {t for _, t, _ in listing.members}
        added = [
            (key, t)
            for key, t, _ in now
            if isinstance(t, Tensor) and t in facts.orphans and t not in old_parts
        ]
        for name, part, _ in now if added else ():  # a layer comes before its parameters
            below = [(key, t) for key, t in added if key == name or key.startswith(f"{name}.")]
            if not below:
                continue
            old = [t for key, t in before.items() if key == name or key.startswith(f"{name}.")]
            stores = list(facts.stores_of(part, optimizer.made.time)) if old else []
            if stores:
                blame, new = stores[0][0], [t for _, t in below]
                leaves = frozenset(t.leaf() for t in old if isinstance(t, Tensor))
                repair = repairs.built_later(optimizer.made.site, blame)
                full = f"{name_of(listing.module)}.{name}".lstrip(".")
                yield _Suspicion("replaced", blame, full, new, optimizer, leaves, repair=repair)


def _replaced_in_each_round(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    """The module has a later one by now, so it is known by the name under which it was stored."""
    assert optimizer.made
    held: dict[tuple[Value | None, str], Tensor] = {
        (t.owner, t.name): t for t in optimizer.ever_held if isinstance(t.owner, Instance)
    }
    for new in facts.orphans:
        if (old := held.get((new.owner, new.name))) and new not in facts.blamed:
            for blame, _ in facts.stores_of(new, optimizer.made.time):
                leaves = frozenset([old.leaf()])
                yield _Suspicion("replaced", blame, name_of(new), [new], optimizer, leaves)


def _built_again(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    """A whole network learns in place of its twin, which it has replaced or is mistaken for."""
    assert optimizer.made
    held = [t for t in optimizer.ever_held if t.history.requires]
    newest = max((t.memory.number for t in held), default=0)
    frames = {site.frame for site in optimizer.made.site.stack()}
    networks: dict[object, tuple[Site, list[Tensor]]] = {}
    for tensor in facts.orphans:
        is_known = tensor not in facts.state.guessed_weights
        if is_known and tensor.memory.number > newest and (site := tensor.leaf().site):
            beside = (each for each in site.stack() if each.frame in frames and each.is_placed)
            made = outside_constructors(next(beside, site))
            statement = made.frame, facts.tree(made).statement(made.node)
            networks.setdefault(statement, (made, []))[1].append(tensor)
    for blame, built in networks.values():
        new, old = built[: len(held)], frozenset(t.leaf() for t in held)
        if _kinds(new) == _kinds(held):
            first = facts.orphans[new[0]][0]
            step = facts.step_after(first, optimizer)
            if step and not facts.has_gradient_at(step, first, old):
                name, place = network_of(new[0]), optimizer.made.site
                if name == network_of(held[0]) and _runs_before(facts, place, blame):
                    repair = repairs.built_later(place, blame)
                    yield _Suspicion("replaced", blame, name, built, optimizer, old, repair=repair)
                else:
                    yield _Suspicion("wrong-network", place, name, built, optimizer, old)


def _runs_before(facts: Facts, first: Site, second: Site) -> bool:
    """Some run of the first does."""
    nodes: list[ast.AST] = [node for node, _, _, _ in facts.evaluations]
    if first.node not in nodes or second.node not in nodes:
        return True
    return second.node in nodes[nodes.index(first.node) :]


def _kinds(parameters: Iterable[Tensor]) -> Counter[object]:
    return Counter((getattr(t.owner, "cls", None), t.name) for t in parameters)


def _empty_groups(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    assert optimizer.made
    rates = [_rate(each.written) for each in optimizer.given_groups]
    for group in optimizer.given_groups:
        # A group that only spares biases from decay may well be empty.
        has_own_rate = len(rates) > 1 and rates.count(_rate(group.written)) == 1
        lost = group.meant if group.spent else []
        if group.is_empty and has_own_rate and not lost:
            lost = _fresh(facts, _beside(facts, optimizer))
        if any(each in facts.orphans for each in lost):
            place = next(facts.uses_of(group.written), optimizer.made.site)
            repair = repairs.listed(group.spent.made) if group.spent else None
            name, read = name_of(lost[0]), group.spent.read if group.spent else None
            yield _Suspicion("empty-group", place, name, lost, optimizer, read=read, repair=repair)


def _spare_groups(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    assert optimizer.made
    m, made = facts.m, optimizer.made.site
    listed = {t for each in facts.state.listings.values() for _, t, _ in each.members}
    if not optimizer.given_groups or listed.isdisjoint(facts.orphans):
        return
    given = {group.written for each in facts.state.optimizers for group in each.given_groups}
    frames = {site.frame for site in made.stack()}
    for node, value, frame, time in facts.evaluations:
        if not (isinstance(value, Dictionary) and "params" in value.slots) or value in given:
            continue
        given.add(value)
        if frame in frames and time <= optimizer.made.time:
            spare = [t for t, _ in operand_tensors(m, value.item(m, Const("params")))]
            is_lost = spare and all(t.leaf() not in facts.held for t in spare)
            if is_lost and not _is_used_in_skipped_code(facts, Site(node, frame)):
                yield _Suspicion("spare-group", made, name_of(spare[0]), spare, optimizer)


def _spare_lists(facts: Facts, optimizer: Optimizer) -> Iterator[_Suspicion]:
    """A list of parameters that nothing reads, beside those that became groups."""
    assert optimizer.made
    made = optimizer.made.site
    layers = {each.owner for each in optimizer.ever_held}
    for frame in dict.fromkeys(s.frame for s in made.stack()) if optimizer.given_groups else ():
        scope = frame.function.node if frame.function else frame.module.source.tree
        for name in sorted(intent.forgotten_groups(ast.walk(scope))):
            value = frame.scope.names.get(name)
            if not isinstance(value, SequenceValue):
                continue
            spare = [t for t, _ in operand_tensors(facts.m, value)]
            if any(t.leaf() in facts.held for t in spare):
                continue
            # Whole layers that were loaded may be meant to stay as they are.
            if _fresh(facts, spare) or any(t.owner in layers for t in spare):
                yield _Suspicion("spare-group", made, name_of(spare[0]), spare, optimizer)


def _beside(facts: Facts, optimizer: Optimizer) -> Iterator[Tensor]:
    """All parameters of the networks of which it holds some."""
    for module in _listed_modules(facts):
        inside = [t for _, t, _ in nn_module.state_of(facts.m, module, ("parameter",))]
        if optimizer.ever_held.keys() & inside:
            yield from inside


def _is_used_in_skipped_code(facts: Facts, group: Site) -> bool:
    """As in `if TUNES_BODY: groups.append(group)`."""
    statement = facts.tree(group).statement(group.node)
    names = syntax_tree.names([statement] if statement else [], ast.Store)
    scope = group.frame.function.node if group.frame.function else group.source.tree
    return any(
        isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names
        for node in ast.walk(scope)
        if node not in facts.evaluated
    )


def _rate(group: Dictionary) -> object:
    rate: Value | None = group.slots.get("lr")
    return constant(rate, rate)


def _left_out(facts: Facts, optimizers: list[Optimizer]) -> Iterator[_Suspicion]:
    """A new network that the program itself puts in train mode, beside the only optimizer."""
    in_use = {each.optimizer for each in facts.state.ledger.log if each.optimizer}
    if len({each.made.site.node for each in optimizers if each.made}) != 1 or in_use - {
        *optimizers
    }:
        return
    for optimizer in optimizers[:1]:
        assert optimizer.made
        for module in facts.state.put_in_training:
            inside = [t for _, t, _ in nn_module.state_of(facts.m, module, ("parameter",))]
            lost = [t for t in inside if t in facts.orphans]
            is_whole = lost and _fresh(facts, inside) == lost
            if is_whole and not any(t.leaf() in facts.held or t in facts.blamed for t in inside):
                repair = repairs.also_held(facts.uses_of(module), optimizer.made.site)
                blame, name = optimizer.made.site, name_of(module)
                yield _Suspicion("left-out", blame, name, inside, optimizer, repair=repair)


def _fresh(facts: Facts, parameters: Iterable[Tensor]) -> list[Tensor]:
    """An unknown network may well come with trained weights."""
    return [
        each
        for each in parameters
        if each in facts.orphans
        and not (facts.is_loaded(each) or each in facts.state.guessed_weights)
    ]
