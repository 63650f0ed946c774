"""Where a pattern can end when a scanner matches it in the middle of a text.

A lookahead, or a better match that may yet succeed, makes a match depend on what comes after it. So the answer is a set
of *cuts*: languages of matched texts, each under the language that all the rest of the input must then be in.

Invariant: a pattern with a lazy repeat ends only where `re.match` would end it. Any other ends wherever it can.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from constrain.automata.algebra import ANYTHING, NOTHING, complement, concat, intersection, repeat, union
from constrain.automata.charset import ANY_CHAR, CharSet
from constrain.automata.derivatives import condition_of, lookbehinds_of, moves, moves_in, product, scope, total_moves
from constrain.automata.tables import canonical, tabulate
from constrain.automata.terms import OPEN, Behind, Chars, Term, Watchers
from constrain.errors import UnsupportedError
from constrain.limits import Limits

Cuts = dict[Term, Term]
"""What must follow -> the texts that match on that condition."""


@dataclass(frozen=True, eq=False)
class Ordered:
    """A part of a pattern that remembers which way `re` tries first."""

    term: Term


class OrderedAtom(Ordered):
    """One character, or an assertion."""


@dataclass(frozen=True, eq=False)
class OrderedSequence(Ordered):
    parts: tuple[Ordered, ...]


@dataclass(frozen=True, eq=False)
class OrderedChoice(Ordered):
    parts: tuple[Ordered, ...]


@dataclass(frozen=True, eq=False)
class OrderedRepeat(Ordered):
    body: Ordered
    low: int
    high: int | None
    is_lazy: bool


class ScannerPattern(NamedTuple):
    term: Term
    """Open, if the pattern has assertions."""
    order: Ordered | None = None
    """Kept only if a repeat is lazy."""

    @property
    def lookbehinds(self) -> tuple[Behind, ...]:
        found = lookbehinds_of(self.term) if self.term.traits else ()
        return tuple(sorted(found, key=lambda lookbehind: lookbehind.fingerprint))


@lru_cache(maxsize=2048)
def cuts(pattern: ScannerPattern, before: tuple[Term, ...] | None, limits: Limits) -> Cuts:
    """`before` is what earlier text has left of each lookbehind's prefix. None is the start of the input."""
    lookbehinds = pattern.lookbehinds
    watchers = tuple(zip(lookbehinds, before or [each.prefix for each in lookbehinds], strict=True))
    if pattern.order is not None:
        race = _Race(limits)
        return tabulate(race.settle([(((pattern.order, 0),), ANYTHING)], watchers), race.moves, race.condition, limits)
    if not pattern.term.traits & OPEN:
        return {} if pattern.term is NOTHING else {ANYTHING: pattern.term}

    def steps(state: tuple[Term, Watchers]) -> list[tuple[CharSet, tuple[Term, Watchers]]]:
        return [
            (common, (target, after))
            for charset, after in _watcher_moves(state[1])
            for own, target in moves_in(*state)
            if (common := charset & own)
        ]

    def condition(state: tuple[Term, Watchers]) -> Term | None:
        return _if_possible(scope(condition_of(*state), state[1]), limits)

    return tabulate((pattern.term, watchers), steps, condition, limits)


def sees_earlier_text(pattern: ScannerPattern, limits: Limits) -> bool:
    """Whether what it matches depends on the text before it."""
    if not (lookbehinds := pattern.lookbehinds):
        return False
    start = tuple((each, each.prefix) for each in lookbehinds)
    pasts = tabulate(start, _watcher_moves, lambda watchers: tuple(left for _, left in watchers), limits)
    if all(cuts(pattern, past, limits) == cuts(pattern, None, limits) for past in pasts):
        return False
    if any(each.prefix.traits & OPEN for each in lookbehinds):
        problem = "an assertion inside a lookbehind that reaches before the terminal cannot be enforced"
        raise UnsupportedError("regex", problem, "Move the inner assertion out of the lookbehind")
    return True


def _if_possible(condition: Term, limits: Limits) -> Term | None:
    condition = canonical(condition, limits)
    return None if condition is NOTHING else condition


@lru_cache(maxsize=1024)
def _watcher_moves(watchers: Watchers) -> list[tuple[CharSet, Watchers]]:
    lookbehinds = [lookbehind for lookbehind, _ in watchers]
    steps = product([total_moves(left, watchers) for _, left in watchers])
    return [(charset, tuple(zip(lookbehinds, targets, strict=True))) for charset, targets in steps]


_Stack = tuple[tuple[Ordered, int], ...]
"""The parts that are still to match, each with the rounds that it has made if it is a loop."""
_Thread = tuple[_Stack, Term]
"""One way through the pattern, and the language that the input from here on must be in for it to count."""
_Field = tuple[tuple[_Thread, ...], Watchers]


class _Race:
    """All the ways through a pattern side by side, in the order in which backtracking would try them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def settle(self, threads: list[_Thread], watchers: Watchers) -> _Field:
        """Move each thread on to its next character, or to the end. One that ends beats all those after it."""
        settled: dict[_Thread, None] = {}
        pending, seen, unbeaten = threads[::-1], set(), ANYTHING
        while pending and unbeaten is not NOTHING:
            stack, condition = thread = pending.pop()
            if thread in seen or condition is NOTHING:
                continue
            seen.add(thread)
            if not stack or (type(stack[0][0]) is OrderedAtom and type(stack[0][0].term) is Chars):
                settled[stack, self._both(condition, unbeaten)] = None
                unbeaten = unbeaten if stack else self._both(unbeaten, complement(condition))
            elif type(stack[0][0]) is OrderedAtom:
                asserted = scope(condition_of(stack[0][0].term, watchers), watchers)
                pending.append((stack[1:], self._both(condition, asserted)))
            else:
                pending += [((*way, *stack[1:]), condition) for way in reversed(_ways(*stack[0]))]
        return tuple(thread for thread in settled if thread[1] is not NOTHING), watchers

    def moves(self, field: _Field) -> list[tuple[CharSet, _Field]]:
        threads, watchers = field
        regions: list[tuple[CharSet, list[_Thread]]] = [(ANY_CHAR, [])]
        for stack, condition in threads:
            if not stack:
                continue
            taken = product([moves(stack[0][0].term), moves(condition)])
            others = ~CharSet.of(span for charset, _ in taken for span in charset.ranges)
            outcomes = [(others, []), *[(charset, [(stack[1:], left)]) for charset, (_, left) in taken]]
            regions = [(both, old + new) for one, old in regions for two, new in outcomes if (both := one & two)]
        return [
            (common, self.settle(moved, after))
            for region, moved in regions
            for charset, after in _watcher_moves(watchers)
            if moved and (common := region & charset)
        ]

    def condition(self, field: _Field) -> Term | None:
        """What must follow for the match to end here: a thread has ended, and no better one goes on to succeed."""
        threads, watchers = field
        winning = better = NOTHING
        for stack, condition in threads if any(not stack for stack, _ in threads) else ():
            if stack:
                rest = concat(*[_remaining(*entry) for entry in stack], ANYTHING)
                better = union(better, intersection(condition, scope(rest, watchers)))
            else:
                winning = union(winning, intersection(condition, complement(better)))
        return _if_possible(winning, self._limits)

    def _both(self, first: Term, second: Term) -> Term:
        return canonical(intersection(first, second), self._limits)


def _ways(part: Ordered, rounds: int) -> list[_Stack]:
    """What a part can stand for, best first."""
    if type(part) is OrderedSequence:
        return [tuple((each, 0) for each in part.parts)]
    if type(part) is OrderedChoice:
        return [((each, 0),) for each in part.parts]
    assert type(part) is OrderedRepeat
    again: _Stack = (part.body, 0), (part, min(rounds + 1, part.low) if part.high is None else rounds + 1)
    if rounds < part.low:
        return [again]
    if rounds == part.high:
        return [()]
    return [(), again] if part.is_lazy else [again, ()]


def _remaining(part: Ordered, rounds: int) -> Term:
    if type(part) is OrderedRepeat:
        return repeat(part.body.term, part.low - rounds, None if part.high is None else part.high - rounds)
    return part.term
