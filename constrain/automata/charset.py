"""Sets of Unicode scalar values.

Invariant: equal sets are the same object, and no set holds a surrogate.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from weakref import WeakValueDictionary

from constrain.locks import new_lock
from constrain.untracked import untracked

SURROGATE = re.compile(r"[\ud800-\udfff]")
"""No text that can be written has one."""

Range = tuple[int, int]

LAST_CODE_POINT = 0x10FFFF
_PAST_ASCII, _BELOW_SURROGATES, _ABOVE_SURROGATES = 0x80, 0xD7FF, 0xE000

# Every scalar value once, best first: readable ASCII, then the rest by its length in a JSON string.
_PREFERENCE: tuple[Range, ...] = (
    *((ord(first), ord(last)) for first, last in ("az", "09", "AZ", "-/", "_`", "#,", ":@", "[[", "]^", "{~", " !")),
    (0x7F, 0x7F),
    (0xA1, 0x7FF),
    *((ord(first), ord(last)) for first, last in ('""', "\\\\", "\t\n", "\f\r", "\b\b")),
    (0x80, 0xA0),
    (0x800, _BELOW_SURROGATES),
    (_ABOVE_SURROGATES, LAST_CODE_POINT),
    (0x01, 0x07),
    (0x0B, 0x0B),
    (0x0E, 0x1F),
    (0x00, 0x00),
)


class CharSet:
    """An immutable set of characters. Make one with `of`, `single` or the operators."""

    __slots__ = ("__weakref__", "_bounds", "fingerprint", "ranges", "rank", "sketch")

    def __init__(self, ranges: tuple[Range, ...]) -> None:
        self.ranges = ranges
        self.fingerprint = hash(ranges)  # The same in every process, unlike the identity hash.
        self._bounds = tuple([bound for low, high in ranges for bound in (low, high + 1)])
        self.rank = self._best_rank()
        self.sketch = 0
        """A bit for each member in ASCII, and bit 128 if it has any other."""
        for low, high in ranges:
            self.sketch |= (2 << min(high, _PAST_ASCII)) - (1 << min(low, _PAST_ASCII))
            if high >= _PAST_ASCII:
                break

    @staticmethod
    def of(ranges: Iterable[Range]) -> CharSet:
        """The scalar values in these inclusive ranges, which may overlap and come in any order."""
        merged: list[Range] = []
        for low, high in sorted(ranges):
            if low > high:
                continue
            if not merged or low > merged[-1][1] + 1:
                merged.append((low, high))
            elif high > merged[-1][1]:
                merged[-1] = (merged[-1][0], high)
        return _intern(tuple(_without_surrogates(merged)))

    @property
    def example(self) -> int:
        """The most readable member."""
        if not self.ranges:
            raise ValueError("An empty CharSet has no example")
        return self.rank & _CODE_POINT_MASK

    def ranks(self) -> Iterator[int]:
        """The members' places in the order of preference, ascending. `ranked_character` reads one."""
        for tier, preferred in enumerate(_PREFERENCE):
            for low, high in (self & CharSet.of([preferred])).ranges:
                yield from range(tier << _TIER_SHIFT | low, (tier << _TIER_SHIFT | high) + 1)

    def _best_rank(self) -> int:
        bounds = self._bounds
        for tier, (low, high) in enumerate(_PREFERENCE):
            index = bisect_right(bounds, low)
            if index & 1:
                return tier << _TIER_SHIFT | low
            if index < len(bounds) and bounds[index] <= high:
                return tier << _TIER_SHIFT | bounds[index]
        return len(_PREFERENCE) << _TIER_SHIFT

    def __contains__(self, code_point: int) -> bool:
        return bisect_right(self._bounds, code_point) & 1 == 1

    def __bool__(self) -> bool:
        return self is not NO_CHAR

    def __and__(self, other: CharSet) -> CharSet:
        if not (shared := self.sketch & other.sketch):
            return NO_CHAR
        if other is self or other is ANY_CHAR or (shared == self.sketch and not shared >> _PAST_ASCII):
            return self
        return other if shared == other.sketch and not shared >> _PAST_ASCII else _common(self, other)

    def __or__(self, other: CharSet) -> CharSet:
        return self if other is self else _either(self, other)

    def __sub__(self, other: CharSet) -> CharSet:
        return self & _others(other)

    def __invert__(self) -> CharSet:
        return _others(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _intern, (self.ranges,)

    def __repr__(self) -> str:
        if self is ANY_CHAR:
            return "[^]"
        if self.ranges and self.ranges[-1][1] == LAST_CODE_POINT:
            return "[^" + repr(~self)[1:]
        shown = "".join(chr(low) if low == high else f"{chr(low)}-{chr(high)}" for low, high in self.ranges[:8])
        return f"[{ascii(shown)[1:-1]}{'...' if len(self.ranges) > 8 else ''}]"


_TIER_SHIFT = 21
_CODE_POINT_MASK = (1 << _TIER_SHIFT) - 1
_interned: WeakValueDictionary[tuple[Range, ...], CharSet] = WeakValueDictionary()
_interning = new_lock()


def ranked_character(rank: int) -> str:
    return chr(rank & _CODE_POINT_MASK)


def _intern(ranges: tuple[Range, ...]) -> CharSet:
    with _interning:
        charset = _interned.get(ranges)
        if charset is None:
            charset = _interned[ranges] = untracked(CharSet(ranges))
        return charset


def _without_surrogates(ranges: Iterable[Range]) -> Iterator[Range]:
    for low, high in ranges:
        if low <= _BELOW_SURROGATES:
            yield low, min(high, _BELOW_SURROGATES)
        if high >= _ABOVE_SURROGATES and low <= LAST_CODE_POINT:
            yield max(low, _ABOVE_SURROGATES), min(high, LAST_CODE_POINT)


NO_CHAR = CharSet.of([])
ANY_CHAR = CharSet.of([(0, LAST_CODE_POINT)])


@lru_cache(maxsize=4096)
def single(code_point: int) -> CharSet:
    return CharSet.of([(code_point, code_point)])


def singles(text: str) -> tuple[CharSet, ...]:
    """A set for each distinct character, in an order that is the same in every process."""
    return tuple([single(ord(character)) for character in sorted(set(text))])


def one_of(characters: str) -> CharSet:
    return CharSet.of((code_point, code_point) for code_point in map(ord, characters))


@lru_cache(maxsize=16384)
def _common(first: CharSet, second: CharSet) -> CharSet:
    if len(first.ranges) > len(second.ranges):
        first, second = second, first
    bounds = second._bounds
    kept: list[Range] = []
    for low, high in first.ranges:
        start, stop = bisect_right(bounds, low) // 2, (bisect_right(bounds, high) + 1) // 2
        if start < stop:
            at = len(kept)
            kept += second.ranges[start:stop]
            kept[at] = (max(low, kept[at][0]), kept[at][1])
            kept[-1] = (kept[-1][0], min(high, kept[-1][1]))
    return _intern(tuple(kept))


@lru_cache(maxsize=8192)
def _either(first: CharSet, second: CharSet) -> CharSet:
    return CharSet.of(first.ranges + second.ranges)


@lru_cache(maxsize=4096)
def _others(charset: CharSet) -> CharSet:
    bounds = (0, *charset._bounds, LAST_CODE_POINT + 1)
    return CharSet.of((start, stop - 1) for start, stop in zip(bounds[::2], bounds[1::2], strict=True))


@lru_cache(maxsize=1024)
def regions(sets: tuple[CharSet, ...]) -> tuple[tuple[CharSet, tuple[int, ...]], ...]:
    """The minterms inside the sets' union, best example first, each with the indices of the sets that hold it."""
    toggles: dict[int, int] = {}
    for index, charset in enumerate(sets):
        bit = 1 << index
        for bound in charset._bounds:
            toggles[bound] = toggles.get(bound, 0) ^ bit
    ranges_by_holders: dict[int, list[Range]] = {}
    holders = start = 0
    for bound in sorted(toggles):
        if holders:
            ranges_by_holders.setdefault(holders, []).append((start, bound - 1))
        holders ^= toggles[bound]
        start = bound
    found = [(_intern(tuple(ranges)), tuple(_set_bits(holders))) for holders, ranges in ranges_by_holders.items()]
    return untracked(tuple(sorted(found, key=lambda region: region[0].rank)))


def _set_bits(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def partition(sets: Iterable[CharSet]) -> list[CharSet]:
    """The coarsest split of `ANY_CHAR` in which each of the sets is a union of parts."""
    distinct = sorted(set(chain(sets, [ANY_CHAR])), key=lambda charset: charset.fingerprint)
    return [charset for charset, _ in regions(tuple(distinct))]
