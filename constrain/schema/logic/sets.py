"""Immutable sets that have an order, so that no choice depends on the process's hash seed.

An output's keys, or its unique items, are a set that grows by one at a time, and every version stays in use for
rollback. Short ones are copied. Long ones share a log, so that a step costs the same however long the output is.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Set
from itertools import chain, filterfalse, islice, repeat
from typing import Any, Generic, TypeVar

_Item = TypeVar("_Item")
_LONG = 64
_UNLOGGED = 4  # Masks try out items that never come. Those must not reach the log, or it would have to be copied.


class OrderedSet(frozenset[_Item], Generic[_Item]):
    __slots__ = ("ordered",)
    ordered: tuple[_Item, ...]

    @staticmethod
    def of(items: Iterable[_Item]) -> OrderedSet[_Item]:
        unique = dict.fromkeys(items)
        result: OrderedSet[_Item] = OrderedSet(unique)
        result.ordered = tuple(unique)
        return result

    def plus(self, item: _Item) -> Seen[_Item]:
        if item in self:
            return self
        if len(self) >= _LONG:
            log = {each: position for position, each in enumerate(self.ordered)}
            return LongSet(log, len(log), (item,), sum(map(hash, self), hash(item)))
        result: OrderedSet[_Item] = OrderedSet(self | {item})
        result.ordered = (*self.ordered, item)
        return result

    def missing_from(self, items: Iterable[_Item]) -> Iterator[_Item]:
        return filterfalse(self.__contains__, items)


class LongSet(Set[_Item]):
    """The first `logged` items of a log, which others may have lengthened, and a few more. Needs the DFA's lock."""

    __slots__ = ("_checksum", "_latest", "_log", "_logged")

    def __init__(self, log: dict[_Item, int], logged: int, latest: tuple[_Item, ...], checksum: int) -> None:
        self._log, self._logged, self._latest, self._checksum = log, logged, latest, checksum

    def __contains__(self, item: Any) -> bool:
        return self._log.get(item, self._logged) < self._logged or item in self._latest

    def __iter__(self) -> Iterator[_Item]:
        return iter(self.ordered)

    def __len__(self) -> int:
        return self._logged + len(self._latest)

    def __hash__(self) -> int:
        return hash(self._checksum)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LongSet) or self._checksum != other._checksum:
            return False
        is_same = self._log is other._log and (self._logged, self._latest) == (other._logged, other._latest)
        return is_same or set(self) == set(other)

    @property
    def ordered(self) -> tuple[_Item, ...]:
        return (*islice(self._log, self._logged), *self._latest)

    def plus(self, item: _Item) -> LongSet[_Item]:
        if item in self:
            return self
        log, logged, latest = self._log, self._logged, (*self._latest, item)
        if len(latest) > _UNLOGGED:
            if log.get(latest[0], len(log)) != logged:  # Another output has gone on differently from here.
                log = dict(islice(log.items(), logged))
            log[latest[0]] = logged
            logged, latest = logged + 1, latest[1:]
        return LongSet(log, logged, latest, self._checksum + hash(item))

    def intersection(self, items: Iterable[_Item]) -> set[_Item]:
        asked = set(items)
        logged = self._log.keys() & asked
        if len(self._log) > self._logged:
            logged = set(filter(self.__contains__, logged))
        return logged.union(asked.intersection(self._latest))

    def missing_from(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """The items that it does not have, in their order."""
        if len(self._log) > self._logged:
            return filterfalse(self.__contains__, items)
        return filterfalse(set(self._latest).__contains__, filterfalse(self._log.__contains__, items))


Seen = OrderedSet[_Item] | LongSet[_Item]
NOTHING_SEEN: OrderedSet[Any] = OrderedSet.of(())


class Payloads(Collection[Any]):
    """Of a long set of pairs, the second parts of those that have this first part."""

    __slots__ = ("_pairs", "_tag")

    def __init__(self, pairs: LongSet[tuple[int, Any]], tag: int) -> None:
        self._pairs, self._tag = pairs, tag

    def __contains__(self, payload: object) -> bool:
        return (self._tag, payload) in self._pairs

    def __iter__(self) -> Iterator[Any]:
        return (payload for tag, payload in self._pairs if tag == self._tag)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def ordered(self) -> tuple[Any, ...]:
        return tuple(iter(self))

    def intersection(self, payloads: Iterable[Any]) -> set[Any]:
        return {payload for _, payload in self._pairs.intersection(zip(repeat(self._tag), payloads))}


TextSet = frozenset[str] | LongSet[str] | Payloads


class Remainders(Collection[str]):
    """What remains, after `start`, of the texts in some sets that are too long to go through. It is never falsy."""

    __slots__ = ("_sets", "_start")

    def __init__(self, *sets: TextSet, start: str = "") -> None:
        self._sets, self._start = sets, start

    def __bool__(self) -> bool:
        return True

    def __contains__(self, rest: Any) -> bool:
        return any(self._start + rest in texts for texts in self._sets)

    def __iter__(self) -> Iterator[str]:
        return (text[len(self._start) :] for text in chain(*self._sets) if text.startswith(self._start))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def after(self, more: str) -> Remainders:
        return Remainders(*self._sets, start=self._start + more)

    def intersection(self, rests: Iterable[str]) -> set[str]:
        asked = list(map(self._start.__add__, rests))
        return {text[len(self._start) :] for texts in self._sets for text in texts.intersection(asked)}
