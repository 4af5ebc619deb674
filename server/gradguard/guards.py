"""Guards: the conditions under which something happens, as a binary decision diagram.

A guard is an int, and equal conditions are equal ints. The newest variable is on top, so that
entering a branch adds one node. Nodes are made in pairs, so that `guard ^ 1` is the negation.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Protocol

from gradguard import limits
from gradguard.gaps import GiveUp, Reason
from gradguard.shortcuts import Shortcuts

Guard = int
FALSE, TRUE = 0, 1
_BITS = 30  # of a guard; the budgets end a run long before

# What a finding may ask of a variable. A value computed from several has the largest kind.
FREE = 0  # an option or the data decides: either value can happen
LIKELY_FREE = 1  # only a guess says that it is an option: a finding that needs that is a warning
OPAQUE = 2  # we cannot tell: the finding must hold for both values
ASSUMED = 3  # probably true: the finding may lean on it, and is then a warning
LOST = 4  # stands for a condition that grew too complex: no finding may depend on it


# For a hazard and its context: guards that hold wherever real values give those tests' outcomes.
Witnessed = Callable[[Guard, Guard], Iterable[Guard]]


class LikelyOptions(Protocol):
    """Knows the values behind the variables that are `LIKELY_FREE`."""

    def at_default(self, subject: object) -> Guard | None: ...
    def claim(self, subjects: list[object]) -> str: ...


class _TooComplex(Exception):
    pass


class Logic:
    """Makes and combines guards. Node `n` tests variable `_top[n]`, then goes low or high."""

    def __init__(self) -> None:
        self._top = [-1, -1]
        self._low = [FALSE, TRUE]
        self._high = [FALSE, TRUE]
        # Each key packs its numbers into one int: a large run has too many of them for tuples.
        self._nodes: dict[int, Guard] = {}
        self._conjunctions: dict[int, Guard] = {}
        self._overlapping: set[int] = set()  # the pairs that are known to hold together
        self._kinds: list[int] = []
        self._subjects: list[object] = []
        self._claims: dict[int, str] = {}
        self._guesses: set[int] = set()  # the variables that may yet become assumptions
        self._usual: dict[int, tuple[Guard, str]] = {}  # by the newest variable in the test
        self._ruled_out: list[tuple[float, Guard]] = []
        self.shortcuts = Shortcuts()
        self._rough: dict[Guard, Guard] = {}
        self.clock: Callable[[], float] = lambda: 0
        self.give_up: GiveUp = lambda reason: None
        self._stand_ins: dict[tuple[Guard, int], Guard] = {}
        self._originals: dict[int, tuple[Guard, Guard]] = {}  # by variable: what it simplifies
        self.is_sparing = False  # each operation gets less work; the budget decides
        self._has_lost = False
        self._lost: dict[Guard, bool] = {}
        self._fuel = self._fuel_per_operation = limits.GUARD_OPERATION

    def variable(self, kind: int, subject: object = None) -> Guard:
        """`subject` is the value whose test this variable decides."""
        self._kinds.append(kind)
        self._subjects.append(subject)
        return self._node(len(self._kinds) - 1, FALSE, TRUE)

    def assumption(self, claim: str) -> Guard:
        return self.assume(self.variable(ASSUMED), claim)

    def assume(self, variable: Guard, claim: str) -> Guard:
        """Turns a variable into an assumption, now that there is a reason to believe it."""
        self._kinds[self._top[variable]] = ASSUMED
        self._claims[self._top[variable]] = claim
        return variable

    def guess(self, claim: str) -> Guard:
        """An assumption for which there is no reason yet. Until `believe`, no hazard has it."""
        variable = self.variable(OPAQUE)
        self._claims[self._top[variable]] = claim
        self._guesses.add(self._top[variable])
        return variable

    def believe(self, guard: Guard) -> None:
        """The program expects this to hold, so the newest guesses that it needs are assumed."""
        if self._guesses:
            for variable in self._needed(guard, self._support(guard) & self._guesses):
                self._guesses.remove(variable)
                self._kinds[variable] = ASSUMED

    def without_guesses(self, guard: Guard) -> Guard:
        """The guard if none of the guesses that are not believed holds."""
        if not self._guesses:
            return guard
        return self._remove(guard, self._guesses.__contains__, lambda low, _: low, {})

    def awaits_preference(self, guard: Guard) -> bool:
        """Whether the test cannot be told, and has no usual outcome yet."""
        top = self._top[guard]
        return guard > TRUE and self._kinds[top] == OPAQUE and top not in self._usual

    def prefer(self, guard: Guard, claim: str) -> None:
        """Marks the usual outcome of such a test, which a warning may assume."""
        self._usual[self._top[guard]] = guard, claim

    def rule_out(self, guard: Guard) -> None:
        """Marks paths that no run completes. Keeping them out of the guards keeps those small."""
        if guard:
            self._ruled_out.append((self.clock(), guard))

    def start_afresh(self) -> None:
        self.forget_results()
        self._ruled_out.clear()

    def forget_results(self) -> None:
        self._conjunctions.clear()
        self._overlapping.clear()

    @property
    def work(self) -> int:
        return len(self._conjunctions) + len(self._overlapping)

    def both(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return b if a else FALSE
        if a | 1 == b | 1:
            return a if a == b else FALSE
        result = self._conjunctions.get(key := a << _BITS | b)
        if result is None:
            if len(self._conjunctions) > limits.GUARD_WORK:
                self.give_up(Reason.BUDGET_SPENT)
                raise limits.BudgetSpent("too many branch conditions")
            self._fuel = self._fuel_per_operation
            if self.is_sparing or self.work > limits.SOFT_GUARD_WORK:
                self._fuel //= limits.GUARD_OPERATION_DIVISOR_OVER_SOFT_LIMIT
            try:
                result = self._conjoin(a, b)
            except _TooComplex:
                self.give_up(Reason.COMPLEX_CONDITION)
                self._has_lost = True
                simple, complicated = sorted((a, b), key=self._size)
                result = self._conjunctions[key] = self.both(simple, self._lose(complicated))
        return result

    def overlap(self, a: Guard, b: Guard) -> bool:
        """Whether `both` would be more than FALSE. One path shows that, so it costs far less."""
        if a <= TRUE or b <= TRUE:
            return bool(a and b)
        self._fuel = self._fuel_per_operation
        try:
            return self._overlap(a, b)
        except _TooComplex:
            return self.both(a, b) != FALSE

    def implies(self, a: Guard, b: Guard) -> bool:
        return not self.overlap(a, b ^ 1)

    def is_complex(self, guard: Guard, beyond: Guard, size: int = limits.CONDITION_SIZE) -> bool:
        """Whether the guard adds much to an older one."""
        if guard - beyond <= size:
            return False
        seen, pending = set[Guard](), [guard]
        while pending and len(seen) <= size:
            if (node := pending.pop()) > beyond and node not in seen:
                seen.add(node)
                pending += (self._low[node], self._high[node])
        return len(seen) > size

    def simplified(self, condition: Guard, size: int = limits.CONDITION_SIZE) -> Guard:
        """The condition, or if it is complex one that stands for it and relates to nothing."""
        return (
            self._lose(condition, OPAQUE) if self.is_complex(condition, TRUE, size) else condition
        )

    def roughly(self, guard: Guard) -> Guard:
        """In a quick run, a complex condition is taken to hold."""
        if guard <= TRUE or not self.shortcuts.are_allowed:
            return guard
        if guard not in self._rough:
            is_large = self.is_complex(guard, TRUE, limits.ROUGH_CONDITION_SIZE)
            is_likely = is_large and self.without_guesses(guard)
            self._rough[guard] = TRUE if is_likely and self.shortcuts.take() else guard
        return self._rough[guard]

    def negate(self, a: Guard) -> Guard:
        return a ^ 1

    def either(self, a: Guard, b: Guard) -> Guard:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def without(self, a: Guard, b: Guard) -> Guard:
        return self.both(a, b ^ 1)

    def choose(self, condition: Guard, then: Guard, otherwise: Guard) -> Guard:
        if condition == TRUE or then == otherwise:
            return then
        return self.either(self.both(condition, then), self.without(otherwise, condition))

    def subjects(self, *guards: Guard) -> list[object]:
        """The values that these conditions test, oldest first."""
        variables = sorted(set[int]().union(*map(self._support, guards)))
        return list(dict.fromkeys(filter(None, (self._subjects[v] for v in variables))))

    def whatever(self, guard: Guard, subjects: Container[object]) -> Guard:
        """Where the guard holds however the tests of these values turn out."""
        return self._remove(guard, lambda v: self._subjects[v] in subjects, self.both, {})

    def has_own_unsure_tests(self, guard: Guard, other: Guard) -> bool:
        """Whether it hangs on something that cannot be told, and that the other does not."""
        own = self._support(guard) - self._support(other) - self._originals.keys()
        return any(self._kinds[variable] in (OPAQUE, LIKELY_FREE) for variable in own)

    def is_lost(self, guard: Guard) -> bool:
        if not self._has_lost or guard <= TRUE:
            return False
        if guard not in self._lost:
            self._lost[guard] = (
                self._kinds[self._top[guard]] == LOST
                or self.is_lost(self._low[guard])
                or self.is_lost(self._high[guard])
            )
        return self._lost[guard]

    def unassumed(self, guard: Guard) -> Guard:
        """The guard with all assumptions false."""
        return self._remove(guard, self._is_assumed, lambda low, _: low, {})

    def claims_behind(self, guard: Guard) -> tuple[str, ...]:
        """The assumptions without which the guard cannot hold."""
        guard = self.without_guesses(guard)
        needed = self._needed(guard, filter(self._is_assumed, self._support(guard)))
        return tuple(self._claims[variable] for variable in needed)

    def assumptions_for(
        self,
        hazard: Guard,
        context: Guard,
        time: float,
        witnessed: Witnessed,
        options: LikelyOptions,
    ) -> tuple[str, ...] | None:
        """The assumptions under which a hazard can happen, or None if it cannot be shown to.

        `context` is the path of the statement that suffers. Its author wrote it, so it counts as
        reachable whatever it depends on. A path that is ruled out after `time` still counts.
        """
        if self.is_lost(context) or self.is_lost(hazard):
            self.give_up(Reason.UNDECIDED_HAZARD)
            return None
        self._fuel_per_operation = limits.GUARD_OPERATION_FOR_A_HAZARD
        try:
            return self._assumptions_for(hazard, context, time, witnessed, options)
        finally:
            self._fuel_per_operation = limits.GUARD_OPERATION

    def _assumptions_for(
        self,
        hazard: Guard,
        context: Guard,
        time: float,
        witnessed: Witnessed,
        options: LikelyOptions,
    ) -> tuple[str, ...] | None:
        hazard, context = self.without_guesses(hazard), self.without_guesses(context)
        involved, kinds = self._support(hazard), self._kinds
        # The variable on top is the last thing that was tested before the raise.
        relevant = [
            dead for at, dead in self._ruled_out if at < time and self._top[dead] in involved
        ]
        if len(relevant) > limits.RULED_OUT_PATHS:
            self.give_up(Reason.MANY_RAISING_PATHS)
        for dead in relevant[-limits.RULED_OUT_PATHS :]:
            if not self.is_lost(dead):
                hazard, context = self.without(hazard, dead), self.without(context, dead)
        for variable in sorted(self._support(context) & involved & self._originals.keys()):
            stand_in, original = self._originals[variable]
            agrees = self.choose(stand_in, original, self.negate(original))
            hazard, context = self.both(hazard, agrees), self.both(context, agrees)
        for possible in witnessed(hazard, context) if hazard else ():
            hazard = self.both(hazard, possible)
            context = self.both(context, self._remove(possible, self._is_assumed, self.either, {}))
        if self.is_lost(hazard) or self.is_lost(context):
            self.give_up(Reason.UNDECIDED_HAZARD)
            return None
        claims = sorted(v for v in self._support(hazard) if kinds[v] == ASSUMED)
        usual: list[str] = []
        tests = [self._usual[v] for v in sorted(self._support(hazard) & self._usual.keys())]
        while not self._holds(hazard, context, set(claims)):
            if not tests:
                if hazard:  # else no run gets there
                    self.give_up(Reason.UNDECIDED_HAZARD)
                return None
            way, text = tests.pop()
            if self.both(hazard, way) and self.without(context, way):
                hazard, context = self.both(hazard, way), self.both(context, way)
                usual.append(text)
        needed = set(claims)
        for claim in claims:
            if self._holds(hazard, context, needed - {claim}):
                needed.remove(claim)
        texts = [*(self._claims[each] for each in claims if each in needed), *usual]
        if guessed := self._options_needed(hazard, context, needed, options):
            texts.append(options.claim(guessed))
        return tuple(dict.fromkeys(texts))

    def _options_needed(
        self, hazard: Guard, context: Guard, granted: set[int], options: LikelyOptions
    ) -> list[object]:
        """The values that must really be options for the hazard to happen. A default is real."""
        variables = sorted(self._support(hazard) | self._support(context))
        needed = list(
            dict.fromkeys(self._subjects[v] for v in variables if self._kinds[v] == LIKELY_FREE)
        )
        fixed: list[object] = []
        for subject in list(needed):
            others = [each for each in needed if each is not subject]
            if self._holds(hazard, context, granted, [*others, *fixed]):
                needed = others
            elif default := options.at_default(subject):
                narrowed = self.both(hazard, default), self.both(context, default)
                if self._holds(*narrowed, granted, [*needed, *fixed]):
                    (hazard, context), needed = narrowed, others
                    fixed.append(subject)
        return needed

    def _needed(self, guard: Guard, variables: Iterable[int]) -> Iterator[int]:
        """Takes each for false, oldest first, and gives those for which the guard then fails."""
        for variable in sorted(variables):
            if rest := self._remove(guard, variable.__eq__, lambda low, _: low, {}):
                guard = rest
            else:
                yield variable

    def _is_assumed(self, variable: int) -> bool:
        return self._kinds[variable] == ASSUMED

    def _conjoin(self, a: Guard, b: Guard) -> Guard:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return b if a else FALSE
        if a | 1 == b | 1:
            return a if a == b else FALSE
        result = self._conjunctions.get(key := a << _BITS | b)
        if result is None:
            self._fuel -= 1
            if self._fuel < 0:
                raise _TooComplex
            top_a, top_b, low, high = self._top[a], self._top[b], self._low, self._high
            conjoin = self._conjoin
            if top_a == top_b:
                result = self._node(top_a, conjoin(low[a], low[b]), conjoin(high[a], high[b]))
            elif top_a > top_b:
                result = self._node(top_a, conjoin(low[a], b), conjoin(high[a], b))
            else:
                result = self._node(top_b, conjoin(a, low[b]), conjoin(a, high[b]))
            self._conjunctions[key] = result
        return result

    def _overlap(self, a: Guard, b: Guard) -> bool:
        if a > b:
            a, b = b, a
        if a <= TRUE:
            return a == TRUE
        if a | 1 == b | 1:
            return a == b
        if (key := a << _BITS | b) in self._overlapping:
            return True
        if (known := self._conjunctions.get(key)) is not None:
            return known != FALSE
        self._fuel -= 1
        if self._fuel < 0:
            raise _TooComplex
        top_a, top_b, low, high = self._top[a], self._top[b], self._low, self._high
        if top_a == top_b:
            found = self._overlap(low[a], low[b]) or self._overlap(high[a], high[b])
        elif top_a > top_b:
            found = self._overlap(low[a], b) or self._overlap(high[a], b)
        else:
            found = self._overlap(a, low[b]) or self._overlap(a, high[b])
        if found:
            self._overlapping.add(key)
        else:
            self._conjunctions[key] = FALSE
        return found

    def _lose(self, guard: Guard, kind: int = LOST) -> Guard:
        if (guard, kind) not in self._stand_ins:
            opposite = self._stand_ins.get((guard ^ 1, kind))
            stand_in = self.negate(opposite) if opposite else self.variable(kind)
            self._stand_ins[guard, kind] = stand_in
            if kind == OPAQUE and not opposite:
                self._originals[self._top[stand_in]] = stand_in, guard
        return self._stand_ins[guard, kind]

    def _size(self, guard: Guard) -> int:
        return len(self._nodes_of(guard))

    def _holds(
        self, hazard: Guard, context: Guard, granted: set[int], options: list[object] | None = None
    ) -> bool:
        """`options` are those of the likely ones that count as free; by default, all."""

        def grant(guard: Guard) -> Guard:
            return self._remove(guard, granted.__contains__, lambda _, high: high, {})

        def unsure(variable: int) -> bool:
            if self._kinds[variable] == LIKELY_FREE:
                return options is not None and self._subjects[variable] not in options
            return self._kinds[variable] != FREE

        hazard, context = grant(hazard), grant(context)
        happens = self._remove(hazard, unsure, self.either, {})
        is_spared = self._remove(self.without(context, hazard), unsure, self.either, {})
        shown = self.without(happens, is_spared)
        return shown != FALSE and not any(map(unsure, self._support(shown)))

    def _remove(
        self,
        guard: Guard,
        chosen: Callable[[int], bool],
        merge: Callable[[Guard, Guard], Guard],
        done: dict[Guard, Guard],
    ) -> Guard:
        if guard <= TRUE:
            return guard
        if guard not in done:
            low = self._remove(self._low[guard], chosen, merge, done)
            high = self._remove(self._high[guard], chosen, merge, done)
            top = self._top[guard]
            done[guard] = merge(low, high) if chosen(top) else self._node(top, low, high)
        return done[guard]

    def _support(self, guard: Guard) -> set[int]:
        return {self._top[node] for node in self._nodes_of(guard)}

    def _nodes_of(self, guard: Guard) -> set[Guard]:
        seen, pending = set[Guard](), [guard]
        while pending:
            if (node := pending.pop()) > TRUE and node not in seen:
                seen.add(node)
                pending += (self._low[node], self._high[node])
        return seen

    def _node(self, top: int, low: Guard, high: Guard) -> Guard:
        if low == high:
            return low
        if low & 1:
            return self._node(top, low ^ 1, high ^ 1) ^ 1
        node = self._nodes.get(key := (top << _BITS | low) << _BITS | high)
        if node is None:
            node = self._nodes[key] = len(self._top)
            self._top += top, top
            self._low += low, low ^ 1
            self._high += high, high ^ 1
        return node
