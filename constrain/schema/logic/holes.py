"""The numbers that a long array of unique items already has, without a copy of them for each item."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from constrain.schema.logic.sets import LongSet
from constrain.schema.logic.values import NUMBER, Constant, Rational


class LongHoles:
    """The numbers among some constants, times `sign`, and a few `more`. It stands in for a frozenset."""

    __slots__ = ("_constants", "_more", "_sign")

    def __init__(self, constants: LongSet[Constant], sign: int = 1, more: frozenset[Rational] = frozenset()) -> None:
        self._constants, self._sign, self._more = constants, sign, more

    def __contains__(self, number: Rational) -> bool:
        return (NUMBER, number if self._sign > 0 else -number) in self._constants or number in self._more

    def __iter__(self) -> Iterator[Rational]:
        return chain((self._sign * payload for kind, payload in self._constants if kind == NUMBER), self._more)

    def __len__(self) -> int:
        """No fewer than it has."""
        return len(self._constants) + len(self._more)

    def __or__(self, other: Holes) -> LongHoles:
        return LongHoles(self._constants, self._sign, self._more.union(other)) if other else self

    __ror__ = __or__

    def __neg__(self) -> LongHoles:
        return LongHoles(self._constants, -self._sign, frozenset([-number for number in self._more]))


Holes = frozenset[Rational] | LongHoles


def mirrored(holes: Holes) -> Holes:
    return -holes if isinstance(holes, LongHoles) else frozenset([-number for number in holes])
