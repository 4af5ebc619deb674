"""`Logic` against truth tables. A table is the set of rows in which a condition holds."""

import operator
from itertools import combinations, product

import pytest
from gradguard.guards import FALSE, FREE, TRUE, Logic

VARIABLES = 3
ROWS = frozenset(product((False, True), repeat=VARIABLES))
TABLES = [
    frozenset(rows) for size in range(len(ROWS) + 1) for rows in combinations(sorted(ROWS), size)
]


@pytest.fixture
def logic():
    return Logic()


@pytest.fixture
def variables(logic):
    return [logic.variable(FREE) for _ in range(VARIABLES)]


@pytest.fixture
def guards(logic, variables):
    """The guard of every table, spelt out row by row."""
    found = dict.fromkeys(TABLES, FALSE)
    for row in sorted(ROWS):
        in_row = TRUE
        for variable, holds in zip(variables, row, strict=True):
            in_row = logic.both(in_row, variable if holds else logic.negate(variable))
        for table in TABLES:
            if row in table:
                found[table] = logic.either(found[table], in_row)
    return found


def test_different_tables_have_different_guards(guards):
    assert len(set(guards.values())) == len(TABLES)


def test_constants_and_variables_have_their_tables(guards, variables):
    assert guards[frozenset()] == FALSE
    assert guards[ROWS] == TRUE
    for position, variable in enumerate(variables):
        assert guards[frozenset(row for row in ROWS if row[position])] == variable


def test_negate(logic, guards):
    for table in TABLES:
        assert logic.negate(guards[table]) == guards[ROWS - table]


@pytest.mark.parametrize(
    ("on_guards", "on_tables"),
    [(Logic.both, operator.and_), (Logic.either, operator.or_), (Logic.without, operator.sub)],
    ids=["both", "either", "without"],
)
def test_every_pair_of_conditions(on_guards, on_tables, logic, guards):
    for a, b in product(TABLES, repeat=2):
        assert on_guards(logic, guards[a], guards[b]) == guards[on_tables(a, b)]


def test_overlap_and_implies(logic, guards):
    logic.forget_results()
    for a, b in product(TABLES, repeat=2):
        assert logic.overlap(guards[a], guards[b]) == bool(a & b)
        assert logic.implies(guards[a], guards[b]) == (a <= b)


def test_choose(logic, guards):
    some = TABLES[::17]  # all triples would be 16 million; this keeps FALSE and TRUE
    for condition, then, otherwise in product(TABLES, some, some):
        chosen = logic.choose(guards[condition], guards[then], guards[otherwise])
        assert chosen == guards[(condition & then) | (otherwise - condition)]


def test_guards_stay_the_same_after_results_are_forgotten(logic, guards):
    logic.forget_results()
    for a, b in zip(TABLES, reversed(TABLES[:-1]), strict=False):
        assert logic.either(guards[a], guards[b]) == guards[a | b]
