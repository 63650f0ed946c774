"""Estimate in how many ways some languages overlap, from random texts, with no search.

Invariant: the estimate is never too high, as each way that it counts is that of a text.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from constrain.automata.charset import partition
from constrain.automata.derivatives import after_text, char_sets
from constrain.automata.search import witness
from constrain.automata.terms import Term
from constrain.guard import tick
from constrain.limits import Limits

_TEXTS, _STEPS, _FAVOURITES = 8192, 32, 3
_MOST_DERIVATIVES = 2000  # Of any one term.


def overlaps_exceed(terms: Sequence[Term], most: int, limits: Limits) -> bool:
    """Whether texts are found that are in more than `most` different sets of the terms.

    All texts grow side by side. A step adds a character, or a term's witness with or without its last character. Each
    text favours a few characters, since patterns such as `^.{5}a` tell little else apart.
    """
    characters = [chr(charset.example) for charset in partition(set().union(*map(char_sets, terms)))]
    witnesses = [text for term in terms if (text := witness(term, limits))]
    steps = list(dict.fromkeys([*characters, *witnesses, *[text[:-1] for text in witnesses if len(text) > 1]]))
    rng, readers, found = np.random.default_rng(0), [_Reader(term, steps) for term in terms], set[int]()
    favourites, loyalty = rng.integers(len(characters), size=(_FAVOURITES, _TEXTS)), 2 * rng.random(_TEXTS) - 0.5
    weights = rng.integers(1 << 62, size=len(terms))  # A set of terms is known by the sum of theirs.
    for _ in range(_STEPS):
        favoured = rng.integers(_FAVOURITES, size=_TEXTS).choose(favourites)
        chosen = np.where(rng.random(_TEXTS) < loyalty, favoured, rng.integers(len(steps), size=_TEXTS))
        sums = np.zeros(_TEXTS, np.int64)
        for reader, weight in zip(readers, weights, strict=True):
            sums += weight * reader.read(chosen)
        found.update(sums.tolist())
        if len(found) > most or any(len(reader.derivatives) > _MOST_DERIVATIVES for reader in readers):
            break
    return len(found) > most


class _Reader:
    """One term's state in each of the texts."""

    def __init__(self, term: Term, steps: list[str]) -> None:
        self.derivatives, self._numbers, self._steps = [term], {term: 0}, steps
        self._states, self._targets = np.zeros(_TEXTS, np.int64), np.empty(0, np.int64)

    def read(self, chosen: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Add a step to each text, and say which are members."""
        tick()
        width, derivatives = len(self._steps), self.derivatives
        self._targets = np.concatenate([self._targets, np.full(len(derivatives) * width - len(self._targets), -1)])
        places = self._states * width + chosen
        for place in np.unique(places[self._targets[places] < 0]).tolist():
            target = after_text(derivatives[place // width], self._steps[place % width])
            if self._numbers.setdefault(target, len(derivatives)) == len(derivatives):
                derivatives.append(target)
            self._targets[place] = self._numbers[target]
        self._states = self._targets[places]
        return np.array([term.accepts_empty for term in derivatives])[self._states]
