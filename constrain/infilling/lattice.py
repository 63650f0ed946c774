"""The valid ways to fill a canvas, weighed by a product of one distribution for each masked slot.

This is the dynamic programme of DINGO (Suresh et al., 2025), with sums beside its maxima. A hole holds text and then
padding, so each state of the graph has a twin in which only padding can follow. All weights are logarithms: a few
dozen forced tokens that the model finds unlikely would underflow anything else.

Invariant: the answers are exact for that product, restricted to the fillings that make a complete, valid output.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from constrain.engine.alphabet import Alphabet
from constrain.infilling.canvas import MASK, PAD, Canvas, Slots
from constrain.infilling.token_graph import TokenGraph, owners
from constrain.locks import cached_property
from tokenizer_index.kernels import DEAD, Ints
from tokenizer_index.native import Out, kernel

Weights: TypeAlias = NDArray[np.floating[Any]]
_Doubles: TypeAlias = NDArray[np.float64]

_NEGLIGIBLE = -40.0  # A term this far below the largest changes no bit of a float64 sum.


class _Column(NamedTuple):
    """A masked slot."""

    at: int
    entry: Ints | None
    """Where the tokens since the last masked slot lead from each state, if there are any."""
    continues_hole: bool
    takes_text: bool
    padding: float


class _Sweep(NamedTuple):
    """The weights of a column's classes and groups, and of all that follows it from each state and from its twin."""

    classes: _Doubles
    groups: _Doubles
    after_text: _Doubles
    after_padding: _Doubles


class Lattice:
    """`weights` has a row for each masked slot and a column for each token. The first EOS stands for padding."""

    def __init__(self, graph: TokenGraph, alphabet: Alphabet, canvas: Canvas, weights: Weights) -> None:
        self._graph, self._canvas, self._weights = graph, canvas, weights
        self._eos = alphabet.vocabulary.eos_ids[0]
        self._group_of = owners(graph.groups.starts)
        self._columns: list[_Column] = []
        slots, read = canvas.slots, 0

        def entry(stop: int) -> Ints | None:
            pieces = [alphabet.piece(token) for token in slots[read:stop] if token >= 0]
            if None in pieces:
                return np.full(len(graph.table) + 1, DEAD, np.int32)
            return graph.after(b"".join(filter(None, pieces))) if pieces else None

        for hole in canvas.holes:
            last_text = max((at for at in hole if slots[at] >= 0), default=-1)
            first_padding = next((at for at in hole if slots[at] == PAD), hole.stop)
            for number, at in enumerate(at for at in hole if slots[at] == MASK):
                can_pad = at > last_text and canvas.can_pad(at)
                padding = float(weights[len(self._columns), self._eos]) if can_pad else -np.inf
                self._columns.append(_Column(at, entry(at), number > 0, at < first_padding, padding))
                read = at + 1
        self._final = _through(entry(len(slots)), np.append(np.where(graph.is_accepting, 0.0, -np.inf), -np.inf))

    @property
    def log_total(self) -> float:
        """The partition function: the weight of all the valid fillings together."""
        return self._summed[1]

    def best(self) -> Slots | None:
        """The heaviest valid filling, or None if there is none."""
        sweeps, weight = self._backward(is_max=True)
        return None if weight == -np.inf else self._trace(sweeps, lambda weights: int(weights.argmax()))

    def sample(self, rng: np.random.Generator) -> Slots | None:
        sweeps, total = self._summed
        return None if total == -np.inf else self._trace(sweeps, lambda weights: draw(weights, rng))

    def log_marginals(self) -> Weights:
        """For each masked slot and token, the share of the valid fillings that have it there. There must be one."""
        class_shares, padding_shares = self._shares
        marginals: Weights = self._weights + class_shares[:, self._graph.class_of]
        marginals[:, self._eos] = padding_shares
        return marginals

    def log_marginals_of(self, slots: Slots) -> Weights:
        """The same, only for the tokens of one filling."""
        class_shares, padding_shares = self._shares
        rows, tokens = np.arange(len(self._columns)), np.array([slots[column.at] for column in self._columns], int)
        text = self._weights[rows, tokens] + class_shares[rows, self._graph.class_of[tokens]]
        return np.where(tokens == PAD, padding_shares, text)

    @cached_property
    def _class_weights(self) -> list[tuple[_Doubles, _Doubles]]:
        """For each column, the heaviest token of each class, and all of its tokens together."""
        starts, tokens = self._graph.classes
        firsts, sizes, found = starts[:-1], np.diff(starts), list[tuple[_Doubles, _Doubles]]()
        for row in self._weights:
            ordered = row.take(tokens)
            highest = np.maximum.reduceat(ordered, firsts)
            ordered -= highest.repeat(sizes)
            sums = np.add.reduceat(np.exp(ordered, out=ordered), firsts)
            found.append((highest.astype(np.float64), highest + np.log(sums, dtype=np.float64)))
        return found

    @cached_property
    def _summed(self) -> tuple[list[_Sweep], float]:
        return self._backward(is_max=False)

    def _backward(self, *, is_max: bool) -> tuple[list[_Sweep], float]:
        graph, edges, sweeps = self._graph, self._graph.edges, []
        combine = np.maximum if is_max else np.logaddexp
        text = padding = self._final
        for column, (highest, summed) in zip(self._columns[::-1], self._class_weights[::-1], strict=True):
            classes = highest if is_max else summed
            classes = classes if column.takes_text else np.full_like(classes, -np.inf)
            groups = _fold(self._group_of, classes[graph.groups.members], len(graph.groups.starts), is_max)
            sweeps.append(_Sweep(classes, groups, text, padding))
            padding = padding + column.padding
            text = _relax(edges.source, groups, edges.group, text, edges.target, len(text), is_max)
            text = _through(column.entry, combine(text, padding))
            padding = _through(column.entry, padding) if column.continues_hole else text
        return sweeps[::-1], float(text[0])

    def _trace(self, sweeps: list[_Sweep], choose: Callable[[Weights], int]) -> Slots:
        graph, edges, slots = self._graph, self._graph.edges, list(self._canvas.slots)
        state, is_padding = 0, False
        for column, sweep, row in zip(self._columns, sweeps, self._weights, strict=True):
            state = state if column.entry is None else column.entry[state]
            slots[column.at] = PAD
            if is_padding and column.continues_hole:
                continue
            own = slice(edges.starts[state], edges.starts[state + 1])
            ways = sweep.groups[edges.group[own]] + sweep.after_text[edges.target[own]]
            way = choose(np.append(ways, column.padding + sweep.after_padding[state]))
            if not (is_padding := way == len(ways)):
                classes = graph.groups.row(edges.group[own][way])
                tokens = graph.classes.row(classes[choose(sweep.classes[classes])])
                slots[column.at], state = int(tokens[choose(row[tokens])]), edges.target[own][way]
        return tuple(slots)

    @cached_property
    def _shares(self) -> tuple[Weights, Weights]:
        """For each column: what a token's weight is multiplied by to give its marginal, by class; and padding's own."""
        graph, edges, (sweeps, total) = self._graph, self._graph.edges, self._summed
        size, class_count = len(self._final), len(graph.classes.starts) - 1
        class_shares, padding_shares = np.full((len(sweeps), class_count), -np.inf), np.empty(len(sweeps))
        text, padding = np.full(size, -np.inf), np.full(size, -np.inf)
        text[0] = -total
        for number, (column, sweep) in enumerate(zip(self._columns, sweeps, strict=True)):
            if not column.continues_hole or column.entry is not None:
                text, padding = np.logaddexp(text, padding), np.full(size, -np.inf)
            if column.entry is not None:
                text = _fold(column.entry, text, size, False)
            padding = np.logaddexp(text, padding) + column.padding
            padding_shares[number] = _fold(np.zeros(size, np.int32), padding + sweep.after_padding, 1, False)[0]
            if column.takes_text:
                count = len(sweep.groups)
                groups = _relax(edges.group, text, edges.source, sweep.after_text, edges.target, count, False)
                class_shares[number] = _fold(graph.groups.members, groups[self._group_of], class_count, False)
            text = _relax(edges.target, text, edges.source, sweep.groups, edges.group, size, False)
        return class_shares, padding_shares


def any_filling(graph: TokenGraph, alphabet: Alphabet, canvas: Canvas) -> Slots | None:
    weights = np.broadcast_to(np.float32(0), (canvas.slots.count(MASK), len(alphabet.vocabulary)))
    return Lattice(graph, alphabet, canvas, weights).best()


def draw(weights: Weights, rng: np.random.Generator) -> int:
    """An index, in proportion to the exponentials of `weights`."""
    totals = np.exp(weights - weights.max(), dtype=np.float64).cumsum()
    return int(totals.searchsorted(rng.random() * totals[-1], side="right"))


def _through(entry: Ints | None, weights: _Doubles) -> _Doubles:
    return weights if entry is None else weights[entry]


def _relax(
    into: Ints, left: _Doubles, at_left: Ints, right: _Doubles, at_right: Ints, size: int, is_max: bool
) -> _Doubles:
    """One step of the recurrence: each edge brings the product of two weights to its entry of `into`."""
    _multiply(left, at_left, right, at_right, terms := np.empty(len(into)))
    return _fold(into, terms, size, is_max)


def _fold(into: Ints, terms: _Doubles, size: int, is_max: bool) -> _Doubles:
    """For each number below `size`, the largest or the sum of the terms that `into` gives it."""
    _take_largest(into, terms, folded := np.full(size, -np.inf))
    if not is_max:
        _add_the_rest(into, terms, folded, np.zeros(size))
    return folded


@kernel
def _multiply(left: _Doubles, at_left: Ints, right: _Doubles, at_right: Ints, terms: Out[_Doubles]) -> None:
    for edge in range(len(terms)):
        terms[edge] = left[at_left[edge]] + right[at_right[edge]]


@kernel
def _take_largest(into: Ints, terms: _Doubles, largest: Out[_Doubles]) -> None:
    for at in range(len(into)):
        largest[into[at]] = max(largest[into[at]], terms[at])


@kernel
def _add_the_rest(into: Ints, terms: _Doubles, largest: Out[_Doubles], sums: Out[_Doubles]) -> None:
    for at in range(len(into)):
        below = terms[at] - largest[into[at]]  # Not a number where there is no weight at all.
        if below > _NEGLIGIBLE:
            sums[into[at]] += math.exp(below) if below else 1.0
    for at in range(len(sums)):
        if sums[at] > 1:
            largest[at] += math.log(sums[at])
