"""Turn a finite walk into terms, by way of its minimal automaton.

Invariant: the terms are plain, and equal languages that come from here are the same term.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from itertools import count
from typing import TypeVar
from weakref import WeakValueDictionary

from constrain.automata.algebra import ANYTHING, EMPTY, NOTHING, chars, deferred, join, union
from constrain.automata.charset import ANY_CHAR, CharSet
from constrain.automata.derivatives import moves, product, total_moves
from constrain.automata.terms import UNBOUNDED, Term
from constrain.errors import LimitError
from constrain.guard import tick
from constrain.limits import Limits
from constrain.untracked import untracked

_State = TypeVar("_State", bound=Hashable)
_Label = TypeVar("_Label", bound=Hashable)
_Row = tuple[tuple[CharSet, int], ...]


def tabulate(
    start: _State,
    moves_of: Callable[[_State], Iterable[tuple[CharSet, _State]]],
    label_of: Callable[[_State], _Label | None],
    limits: Limits,
) -> dict[_Label, Term]:
    """For each label, the texts that lead a deterministic walk to a state which has it."""
    states, numbers = [start], {start: 0}
    rows: list[_Row] = []
    sources: list[list[int]] = [[]]
    labelled: dict[_Label, list[int]] = {}
    for number, state in enumerate(states):
        if number > limits.automaton_states:
            raise LimitError.exceeded("automaton_states", limits.automaton_states, "working out where a terminal ends")
        tick()
        row = []
        for charset, target in moves_of(state):
            if target not in numbers:
                numbers[target] = len(states)
                states.append(target)
                sources.append([])
            row.append((charset, numbers[target]))
            sources[numbers[target]].append(number)
        rows.append(tuple(row))
        if (label := label_of(state)) is not None:
            labelled.setdefault(label, []).append(number)
    return {label: _minimal(rows, sources, _distances(sources, accepting)) for label, accepting in labelled.items()}


@lru_cache(maxsize=16384)
def canonical(term: Term, limits: Limits) -> Term:
    """The one term that stands for a closed term's language."""
    return tabulate(term, moves, lambda state: state.accepts_empty or None, limits).get(True, NOTHING)


def split(
    term: Term, watched: tuple[Term, ...], label_of: Callable[[tuple[Term, ...]], _Label | None], limits: Limits
) -> dict[_Label, Term]:
    """Sort a term's members by what they leave of the `watched` terms. Members without a label are dropped."""
    labels: set[_Label | None] = set()

    def label(state: tuple[Term, ...]) -> _Label | None:
        if not state[0].accepts_empty:
            return None
        labels.add(found := label_of(state[1:]))
        return found

    def steps(state: tuple[Term, ...]) -> list[tuple[CharSet, tuple[Term, ...]]]:
        return product([moves(state[0]), *[total_moves(each, ()) for each in state[1:]]])

    parts = tabulate((term, *watched), steps, label, limits)
    return dict.fromkeys(parts, term) if len(labels) == 1 and term.is_plain else parts


def _distances(sources: list[list[int]], accepting: list[int]) -> dict[int, int]:
    """The states that can reach acceptance, and in how few characters."""
    distances, queue = dict.fromkeys(accepting, 0), list(accepting)
    for state in queue:
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                queue.append(source)
    return distances


def _blocks(rows: list[_Row], sources: list[list[int]], distances: dict[int, int]) -> dict[int, int]:
    """A number for each live state, shared by those with the same language. Only a moved state's sources can split."""
    blocks, sizes, unsettled = dict(distances), Counter(distances.values()), set(distances)
    numbers = count(len(rows))
    while unsettled:
        tick()
        pieces: dict[tuple[int, _Row], list[int]] = {}
        for state in unsettled:
            pieces.setdefault((blocks[state], _merged(rows[state], blocks)), []).append(state)
        unsettled = set()
        for (block, _), piece in sorted(pieces.items(), key=lambda pair: len(pair[1])):
            if len(piece) < sizes[block]:  # If all of a block is unsettled, its largest piece stays.
                sizes[block] -= len(piece)
                sizes[number := next(numbers)] = len(piece)
                blocks.update(dict.fromkeys(piece, number))
                unsettled.update(source for state in piece for source in sources[state])
    return blocks


def _minimal(rows: list[_Row], sources: list[list[int]], distances: dict[int, int]) -> Term:
    blocks = _blocks(rows, sources, distances)
    merged = {block: _merged(rows[state], blocks) for block, state in {b: s for s, b in blocks.items()}.items()}
    # Number the blocks in the order of a walk, which depends on the language alone.
    order, places = [blocks[0]], {blocks[0]: 0}
    for block in order:
        for _, target in merged[block]:
            if target not in places:
                places[target] = len(order)
                order.append(target)
    shortest = {block: distances[state] for state, block in blocks.items()}
    key = tuple((shortest[block], tuple((cs, places[target]) for cs, target in merged[block])) for block in order)
    if (table := _tables.get(key)) is None:
        table = _tables[key] = _Table(untracked(key))
    return table.term(0)


def _merged(row: _Row, blocks: dict[int, int]) -> _Row:
    sets: dict[int, CharSet] = {}
    for charset, target in row:
        if (block := blocks.get(target)) is not None:
            sets[block] = sets[block] | charset if block in sets else charset
    return tuple(sorted(zip(sets.values(), sets, strict=True), key=lambda edge: edge[0].rank))


class _Table:
    """A minimal automaton: each state's distance from acceptance, and its moves."""

    def __init__(self, states: tuple[tuple[int, _Row], ...]) -> None:
        self.states = states
        self._sets = tuple(dict.fromkeys(charset for _, row in states for charset, _ in row))
        self._longest = self._find_longest()
        self._name = hash(tuple((distance, *[(cs.fingerprint, to) for cs, to in row]) for distance, row in states))

    def __repr__(self) -> str:
        return f"table {self._name:x}"

    def term(self, state: int) -> Term:
        distance, row = self.states[state]
        if not distance and row in ((), ((ANY_CHAR, state),)):
            return ANYTHING if row else EMPTY
        return deferred(_unfold, self, state, lengths=(distance, self._longest.get(state, UNBOUNDED)), sets=self._sets)

    def _find_longest(self) -> dict[int, int]:
        """The length of the longest text, from each state that leads to no loop."""
        unsettled = [len(row) for _, row in self.states]
        sources: list[list[int]] = [[] for _ in self.states]
        for state, (_, row) in enumerate(self.states):
            for _, target in row:
                sources[target].append(state)
        longest: dict[int, int] = {}
        ready = [state for state, left in enumerate(unsettled) if not left]
        for state in ready:
            longest[state] = max((longest[target] + 1 for _, target in self.states[state][1]), default=0)
            for source in sources[state]:
                unsettled[source] -= 1
                if not unsettled[source]:
                    ready.append(source)
        return longest


def _unfold(table: _Table, state: int) -> Term:
    distance, row = table.states[state]
    return union(NOTHING if distance else EMPTY, *[join(chars(charset), table.term(to)) for charset, to in row])


_tables: WeakValueDictionary[tuple[tuple[int, _Row], ...], _Table] = WeakValueDictionary()
