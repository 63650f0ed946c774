"""The arrays in which the scanning kernel reads an automaton, over the classes of characters that it tells apart."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from constrain import automata
from constrain.automata import NOTHING, CharSet, Term
from constrain.automata.algebra import distance_bounds
from constrain.automata.whole_dfa import NEVER, DfaState, WholeDfa
from constrain.guard import tick
from tokenizer_index.codec import CLOSE, character_kinds
from tokenizer_index.kernels import DEAD, UNBUILT, UNLIMITED, Automaton

Terms = tuple[Term, ...]
"""A state: the derivative of a language, then those of its observers."""

Distance = Callable[[Terms], int | None]
"""None for a dead state."""


class LazyTable:
    """A state gets its row once a scan reaches it."""

    def __init__(self, start: Terms) -> None:
        self.states: list[Terms] = []
        self.labels: list[tuple[bool, ...]] = []
        """What the numbers in the kernel's exits stand for."""
        self._indices: dict[Terms, int] = {}
        classes = automata.partition(set().union(*map(automata.char_sets, start)))
        self._examples = [charset.example for charset in classes]
        self._classes_in: dict[CharSet, tuple[int, ...]] = {}
        self.automaton = _blank(classes, 16)

    def index(self, state: Terms) -> int:
        if state not in self._indices:
            self.states.append(state)
            self._indices[state] = len(self.states) - 1
        return self._indices[state]

    def term(self, index: int) -> Term:
        return self.states[index][0]

    def build(self, missing: list[int], most: int, distance: Distance) -> int:
        """Fill in up to `most` rows, breadth first from the missing ones. Returns how many."""
        queue, built = deque(missing), 0
        while queue and built < most:
            if (index := queue.popleft()) < len(self.automaton.labels) and self.automaton.labels[index] != UNBUILT:
                continue
            tick()
            term, *observers = state = self.states[index]
            row = list(zip(*map(self._targets_by_class, state), strict=True))
            live = {target: far for target in dict.fromkeys(row) if (far := distance(target)) is not None}
            indices = {target: self.index(target) for target in live}
            verdicts = tuple([observer.accepts_empty for observer in observers])
            if term.accepts_empty and verdicts not in self.labels:
                self.labels.append(verdicts)
            automaton = self._reserve(len(self.states))
            automaton.targets[index] = targets = [indices.get(target, DEAD) for target in row]
            if index in targets:
                automaton.loops[index] = _kinds(automaton, automaton.targets[index] == index)
            automaton.distances[index] = distance(state) or 0
            for target, far in live.items():
                automaton.distances[indices[target]] = far
            automaton.tails[index] = [min(bound, UNLIMITED) for bound in distance_bounds(term)]
            automaton.labels[index] = self.labels.index(verdicts) if term.accepts_empty else DEAD
            queue += indices.values()
            built += 1
        return built

    def _reserve(self, count: int) -> Automaton:
        old = self.automaton
        if count > len(old.labels):
            self.automaton = old._replace(
                targets=np.concatenate([old.targets, np.empty((count, len(self._examples)), np.int32)]),
                labels=np.concatenate([old.labels, np.full(count, UNBUILT, np.int32)]),
                distances=np.concatenate([old.distances, np.zeros(count, np.int32)]),
                loops=np.concatenate([old.loops, np.zeros((count, 3), np.int64)]),
                tails=np.concatenate([old.tails, np.zeros((count, 2), np.int32)]),
            )
        return self.automaton

    def _targets_by_class(self, term: Term) -> list[Term]:
        targets = [NOTHING] * len(self._examples)
        for charset, target in automata.moves(term):
            if (classes := self._classes_in.get(charset)) is None:
                classes = tuple([number for number, example in enumerate(self._examples) if example in charset])
                self._classes_in[charset] = classes
            for number in classes:
                targets[number] = target
        return targets


class WholeTable:
    """For a language whose DFA is in arrays already. Every row is there from the start."""

    def __init__(self, dfa: WholeDfa) -> None:
        self.states: list[Terms] = []
        self.labels: list[tuple[bool, ...]] = [()]
        self.term = dfa.term
        self.automaton = automaton = _blank(dfa.classes, len(dfa.targets))
        automaton.targets[:] = np.where(dfa.distances[dfa.targets] == NEVER, DEAD, dfa.targets)
        automaton.labels[:] = np.where(dfa.distances == 0, 0, DEAD)
        automaton.distances[:] = dfa.distances
        automaton.tails[:] = UNLIMITED
        stays = automaton.targets == np.arange(len(dfa.targets))[:, None]
        looping = np.flatnonzero(stays.any(axis=1))
        distinct, places = np.unique(stays[looping], axis=0, return_inverse=True)
        kinds = np.array([_kinds(automaton, classes) for classes in distinct], np.int64).reshape(-1, 3)
        automaton.loops[looping] = kinds[places.ravel()]

    def index(self, state: Terms) -> int:
        assert type(state[0]) is DfaState
        return state[0].state

    def build(self, missing: list[int], most: int, distance: Distance) -> int:
        return 0


KernelTable = LazyTable | WholeTable


def table_for(start: Terms) -> KernelTable:
    return WholeTable(start[0].dfa) if len(start) == 1 and type(start[0]) is DfaState else LazyTable(start)


def _blank(classes: Sequence[CharSet], rows: int) -> Automaton:
    starts = sorted((low, number) for number, charset in enumerate(classes) for low, _ in charset.ranges)
    interval_start = np.array([*(low for low, _ in starts), CLOSE], np.int32)
    interval_class = np.array([number for _, number in starts], np.int32)
    return Automaton(
        ascii_class=interval_class[np.searchsorted(interval_start, np.arange(128), "right") - 1],
        interval_start=interval_start,
        interval_class=interval_class,
        targets=np.empty((rows, len(classes)), np.int32),
        labels=np.full(rows, UNBUILT, np.int32),
        distances=np.zeros(rows, np.int32),
        loops=np.zeros((rows, 3), np.int64),
        tails=np.zeros((rows, 2), np.int32),
    )


def _kinds(automaton: Automaton, is_chosen: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The characters of some classes, in the form of the trie's summaries."""
    ascii_bits = int.from_bytes(np.packbits(is_chosen[automaton.ascii_class], bitorder="little").tobytes(), "little")
    first_other = np.searchsorted(automaton.interval_start, 128, "right") - 1
    return character_kinds(ascii_bits, bool(is_chosen[automaton.interval_class[first_other:]].all()))
