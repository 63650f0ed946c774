r"""An *outline* is what a pattern or a grammar says about lengths alone, with one character for each sign.

    pattern    [a-z]+(\d{3}|none)?        outline    (x+(x③|xxxx)?)

Brackets, `|`, `*`, `?` and `+` mean what they do in a regex. `^` and `$` are empty, and blanks are passed over. Any
other ASCII character is one character of text. Past ASCII stand the counts, such as ③, and the names of rules.

It is measured by numpy, all the groups of one depth at a time, so that no Python runs for any one sign.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Lengths = NDArray[np.float64]
Indices = NDArray[np.intp]
Ints = NDArray[np.int32]

_FIRST_NUMBERED = 128
_ATOM, _OPEN, _BAR, _CLOSE, _REPEAT, _LETTER = range(6)
_SIGNS = {"(": _OPEN, "|": _BAR, ")": _CLOSE, "^": _ATOM, "$": _ATOM, "*": _REPEAT, "?": _REPEAT, "+": _REPEAT}
_KINDS = [_SIGNS.get(chr(code), _LETTER) for code in range(_FIRST_NUMBERED)]
_NUMBERS = [float(chr(code) not in "^$*?") for code in range(_FIRST_NUMBERED)]
_DEEPEST, _MOST_ROUNDS = 100, 50
_MOST_STEPS = 20_000_000  # Signs, over all rounds. They take about half a second.


class UnclearError(Exception):
    """The text has no outline."""


class Outline:
    """Hands out the signs for counts and names, and then measures a text that has them."""

    def __init__(self) -> None:
        self._kinds, self._numbers = _KINDS.copy(), _NUMBERS.copy()
        self._names: dict[str, int] = {}

    def count(self, digits: str) -> str:
        """What comes before it has to be there so many times."""
        return self._numbered(_REPEAT, float(digits or 0))

    def name(self, name: str) -> str:
        if name not in self._names:
            self._names[name] = ord(self._numbered(_ATOM, 1))
        return chr(self._names[name])

    def _numbered(self, kind: int, number: float) -> str:
        if len(self._kinds) > sys.maxunicode:
            raise UnclearError
        self._kinds.append(kind)
        self._numbers.append(number)
        return chr(len(self._kinds) - 1)

    @np.errstate(all="ignore")
    def least(self, text: str, rules: Sequence[str], start: str, most: int) -> float:
        """The length of the shortest text of `start` if that is over `most`, and otherwise zero.

        `text` has one group for each of `rules`. Their lengths begin as infinite, and each round lowers some.
        """
        levels = self._levels(text)
        codes = np.array([ord(self.name(rule)) for rule in rules])
        if start not in rules or len(levels[-1].group_starts) != len(rules):
            raise UnclearError
        lengths = np.ones(len(self._kinds))
        lengths[list(self._names.values())] = 0  # One that is not defined here may be imported.
        lengths[codes] = np.inf
        has_names = any(np.isinf(lengths[level.codes]).any() for level in levels)
        for _ in range(min(_MOST_ROUNDS, max(4, _MOST_STEPS // sum(len(level.codes) for level in levels)))):
            found = np.zeros(0)
            for level in levels:
                found = level.lengths_of_groups(lengths, found)
            is_settled = not has_names or np.array_equal(lengths[codes], found)
            lengths[codes] = found
            if (least := float(lengths[self._names[start]])) <= most or is_settled:
                return least if most < least < np.inf else 0
        return 0

    def _levels(self, text: str) -> list[_Level]:
        """The deepest first."""
        codes, kinds, letters, counts = self._signs(text)
        depths = np.cumsum((kinds == _OPEN).view(np.int8) - (kinds == _CLOSE), dtype=np.int32)
        if not len(depths) or depths[-1] or depths.min() < 0 or depths.max() > _DEEPEST:
            raise UnclearError
        depths += (kinds == _CLOSE).view(np.int8) - (kinds == _OPEN)  # An opening bracket stands for its whole group.
        if (kinds[depths == 0] != _OPEN).any():
            raise UnclearError
        order = np.argsort(depths.astype(np.uint8), kind="stable")
        found = np.split(order, np.cumsum(np.bincount(depths))[:-1])
        return [_Level.of(codes[at], kinds[at], letters[at], counts[at]) for at in found[:0:-1]]

    def _signs(self, text: str) -> tuple[NDArray[np.uint32], NDArray[np.uint8], Ints, Lengths]:
        """For each sign but the repeats: its code, its kind, the letters before it, and its repeats multiplied."""
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
        kind_of = np.array(self._kinds, np.uint8)
        codes = codes[codes > ord(" ")]
        at = np.flatnonzero(kind_of[codes] != _LETTER)
        codes, letters = codes[at], at.astype(np.int32)
        letters[1:] -= letters[:-1] + 1
        kinds, counts = kind_of[codes], np.array(self._numbers)[codes]
        if not (is_repeat := kinds == _REPEAT).any():
            return codes, kinds, letters, counts
        repeats_letter = is_repeat & (letters > 0)
        kinds[repeats_letter] = _ATOM
        kept = np.flatnonzero(kinds != _REPEAT)
        return codes[kept], kinds[kept], (letters - repeats_letter)[kept], np.multiply.reduceat(counts, kept)


class _Level(NamedTuple):
    """The signs of one depth, in their order. Each alternative ends with its `|` or `)`."""

    codes: NDArray[np.uint32]
    letters: Ints
    counts: Lengths
    inner: Indices
    alternative_starts: Indices
    group_starts: Indices
    group_counts: Lengths

    @staticmethod
    def of(codes: NDArray[np.uint32], kinds: NDArray[np.uint8], letters: Ints, counts: Lengths) -> _Level:
        ends = np.flatnonzero(kinds >= _BAR)
        last = np.flatnonzero(kinds[ends] == _CLOSE)
        starts = [np.concatenate([[0], each[:-1] + 1]) for each in (ends, last)]
        own = np.where(kinds >= _BAR, 0, counts)
        return _Level(codes, letters, own, np.flatnonzero(kinds == _OPEN), starts[0], starts[1], counts[ends[last]])

    def lengths_of_groups(self, of_code: Lengths, of_inner_groups: Lengths) -> Lengths:
        parts = of_code[self.codes]
        parts[self.inner] = of_inner_groups
        alternatives = np.add.reduceat(_times(parts, self.counts) + self.letters, self.alternative_starts)
        return _times(np.minimum.reduceat(alternatives, self.group_starts), self.group_counts)


def _times(lengths: Lengths, counts: Lengths) -> Lengths:
    """Zero times infinity is zero."""
    product: Lengths = np.fmax(lengths * counts, 0)
    return product
