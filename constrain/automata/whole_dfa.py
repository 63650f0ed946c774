"""Build the whole DFA of a boolean combination from those of its operands, in arrays.

A derivative of `(A & B) | ~C` is a new term, and it takes a search to tell whether it has a member. A vocabulary can
reach thousands of them from one place. The operands alone have few states, and numpy makes their product, with every
distance, at a fraction of a microsecond a transition.

Invariant: every `_Dfa` is complete, and starts at state 0.
"""

from __future__ import annotations

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.automata.algebra import NOTHING
from constrain.automata.charset import CharSet, partition
from constrain.automata.derivatives import char_sets, moves
from constrain.automata.horizon import without_idle_maxima
from constrain.automata.terms import UNBOUNDED, Complement, Indexed, Intersection, Term, Union, node
from constrain.guard import tick

_Ints = NDArray[np.int32]
NEVER = 1 << 30
"""The distance of a dead state."""
_MOST_DERIVATIVES, _MOST_TRANSITIONS = 2000, 4_000_000  # Each takes some tenths of a second.
_ROUND = 300  # A round of calls to numpy costs as much as so many transitions, however small its arrays.


class _Dfa(NamedTuple):
    targets: _Ints  # [state, class]
    distances: _Ints


class _TooLargeError(Exception):
    pass


class WholeDfa:
    """Its classes of characters are in the order of preference."""

    def __init__(self, source: Term, classes: list[CharSet], dfa: _Dfa) -> None:
        self.fingerprint, self.classes = source.fingerprint, tuple(classes)
        self.targets, self.distances = dfa
        self.farthest = int(self.distances.max(where=self.distances < NEVER, initial=0))
        self.best_classes = self.distances[self.targets].argmin(axis=1)

    def term(self, state: int) -> Term:
        return NOTHING if self.distances[state] == NEVER else node(DfaState, self, state)


class DfaState(Indexed):
    __slots__ = ("dfa", "state")

    def __init__(self, dfa: WholeDfa, state: int) -> None:
        self.dfa, self.state = dfa, state
        distance = int(dfa.distances[state])
        self._summarise(distance == 0, distance, UNBOUNDED, 0, 14, dfa.fingerprint, state)

    def __repr__(self) -> str:
        return f"dfa {self.dfa.fingerprint:x}({self.state})"

    @property
    def sets(self) -> tuple[CharSet, ...]:
        return self.dfa.classes

    def edges(self) -> list[tuple[CharSet, Term]]:
        return list(zip(self.dfa.classes, map(self.dfa.term, self.dfa.targets[self.state].tolist()), strict=True))

    def witness(self) -> str:
        dfa, state, characters = self.dfa, self.state, []
        for _ in range(self.min_length):
            best = dfa.best_classes.item(state)
            characters.append(chr(dfa.classes[best].example))
            state = dfa.targets.item(state, best)
        return "".join(characters)

    @property
    def longest_witness(self) -> int:
        return self.dfa.farthest


@lru_cache(maxsize=64)
def whole_dfa(term: Term, room: int, most_derivatives: int) -> Term | None:
    """A plain term with the same members of up to `room` characters. None if it would take too long to build."""
    term = without_idle_maxima(term, room)
    classes = partition(char_sets(term))
    try:
        dfa = _Builder(classes, min(most_derivatives, _MOST_DERIVATIVES)).build(term)
    except _TooLargeError:
        return None
    return WholeDfa(term, classes, dfa).term(0)


class _Builder:
    def __init__(self, classes: list[CharSet], derivatives: int) -> None:
        self._examples = [charset.example for charset in classes]
        self._derivatives_left, self._transitions_left = derivatives, _MOST_TRANSITIONS
        self._parts: dict[Term, _Dfa] = {}
        self._classes_in: dict[CharSet, list[int]] = {}

    def build(self, term: Term) -> _Dfa:
        if type(term) is Complement:
            return _complement(self._part(term.body))
        if type(term) is Intersection:
            return self._all_of([self._part(part) for part in term.parts])
        if type(term) is Union:
            return _complement(self._all_of([_complement(self._part(part)) for part in term.parts]))
        return self._operand(term)

    def _part(self, term: Term) -> _Dfa:
        if term not in self._parts:
            self._parts[term] = self._minimal(self.build(term))
        return self._parts[term]

    def _operand(self, term: Term) -> _Dfa:
        states, numbers, rows = [term, NOTHING], {term: 0, NOTHING: 1}, []
        for state in states:
            row = [1] * len(self._examples)
            for charset, target in moves(state):
                if target not in numbers:
                    numbers[target] = len(states)
                    states.append(target)
                if charset not in self._classes_in:
                    self._classes_in[charset] = [at for at, example in enumerate(self._examples) if example in charset]
                for number in self._classes_in[charset]:
                    row[number] = numbers[target]
            rows.append(row)
            self._spend(len(row))
            if len(states) > self._derivatives_left:
                raise _TooLargeError
        self._derivatives_left -= len(states)
        return _dfa(np.array(rows, np.int32), np.array([state.accepts_empty for state in states]))

    def _all_of(self, operands: list[_Dfa]) -> _Dfa:
        """The largest goes last, so that it is multiplied once. To minimise that product would seldom pay."""
        *others, largest = sorted(operands, key=lambda dfa: len(dfa.targets))
        return self._both(reduce(lambda first, second: self._minimal(self._both(first, second)), others), largest)

    def _both(self, first: _Dfa, second: _Dfa) -> _Dfa:
        """Breadth first. A pair of states is one number, and all pairs with a dead half are the same pair."""
        width, is_dead = len(second.targets), (first.distances == NEVER, second.distances == NEVER)
        numbers, layers, fresh = {0: 0}, [], [0]
        while fresh:
            self._spend(_ROUND + len(fresh) * len(self._examples))
            mine, theirs = np.divmod(fresh, width)
            mine, theirs = first.targets[mine], second.targets[theirs]
            pairs = mine.astype(np.int64) * width + theirs
            if (dead := is_dead[0][mine] | is_dead[1][theirs]).any():
                pairs[dead] = is_dead[0].argmax() * width if is_dead[0].any() else is_dead[1].argmax()
            distinct, places = np.unique(pairs, return_inverse=True)
            fresh = [pair for pair in distinct.tolist() if pair not in numbers]
            numbers.update(zip(fresh, range(len(numbers), len(numbers) + len(fresh)), strict=True))
            row_numbers = np.array([numbers[pair] for pair in distinct.tolist()], np.int32)
            layers.append(row_numbers[places].reshape(pairs.shape))
        mine, theirs = np.divmod(list(numbers), width)
        return _dfa(np.concatenate(layers), (first.distances[mine] == 0) & (second.distances[theirs] == 0))

    def _minimal(self, dfa: _Dfa) -> _Dfa:
        """Moore's algorithm. Starting from the distances saves the round that each count of a counter would take."""
        targets, distances = dfa
        blocks, count = distances.astype(np.intp), len(np.unique(distances))
        while True:
            self._spend(_ROUND + targets.size // 4)
            rows = np.column_stack([blocks, blocks[targets]]).astype(np.int32)
            _, firsts, blocks = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
            if len(firsts) == count:
                break
            count = len(firsts)
        kept = np.sort(firsts)
        numbers = np.searchsorted(kept, firsts)[blocks].astype(np.int32)
        return _Dfa(numbers[targets[kept]], distances[kept])

    def _spend(self, transitions: int) -> None:
        tick()
        self._transitions_left -= transitions
        if self._transitions_left < 0:
            raise _TooLargeError


def _complement(dfa: _Dfa) -> _Dfa:
    return _dfa(dfa.targets, dfa.distances != 0)


def _dfa(targets: _Ints, accepting: NDArray[np.bool_]) -> _Dfa:
    """The distances are found breadth first from the accepting states, against the arrows."""
    sources = np.argsort(targets, axis=None) // targets.shape[1]
    counts = np.bincount(targets.ravel(), minlength=len(targets))
    ends = np.cumsum(counts)
    distances, layer, depth = np.full(len(targets), NEVER, np.int32), np.flatnonzero(accepting), 0
    while len(layer):
        tick()
        distances[layer], sizes = depth, counts[layer]
        before = sources[np.repeat(ends[layer] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())]
        layer, depth = np.unique(before[distances[before] == NEVER]), depth + 1
    return _Dfa(targets, distances)
