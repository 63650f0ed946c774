"""Sets of numbers, in exact arithmetic. A piece is an interval on a grid, with holes."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import count
from math import gcd, lcm, log
from typing import NamedTuple

from constrain.guard import tick
from constrain.schema.logic.holes import Holes, mirrored
from constrain.schema.logic.values import Rational, reduced

BARE, POINTED = 1, 2
"""Spellings: digits alone, or with a fraction or an exponent. Only draft 4's `integer` tells them apart."""
ANY_SPELLING = BARE | POINTED
_LONG_RUN = 16


class Piece(NamedTuple):
    low: Rational | None = None
    low_is_open: bool = False
    high: Rational | None = None
    high_is_open: bool = False
    step: Rational | None = None
    non_steps: tuple[Rational, ...] = ()
    """No member is a multiple of one of these."""
    excluded: Holes = frozenset()
    spellings: int = ANY_SPELLING

    @property
    def is_point(self) -> bool:
        return self.low is not None and self.low == self.high

    @property
    def is_integral(self) -> bool:
        return self.step is not None and self.step.denominator == 1

    def holds(self, number: Rational) -> bool:
        return (
            self.is_above_low(number)
            and self.is_below_high(number)
            and (self.step is None or number % self.step == 0)
            and all(number % step for step in self.non_steps)
            and number not in self.excluded
        )

    def is_above_low(self, number: Rational) -> bool:
        return self.low is None or number > self.low or (number == self.low and not self.low_is_open)

    def is_below_high(self, number: Rational) -> bool:
        return self.high is None or number < self.high or (number == self.high and not self.high_is_open)

    def meet(self, other: Piece) -> Piece | None:
        """The intersection; None if it is plainly empty."""
        tick()
        for only, around in (self, other), (other, self):
            if only.low is not None and only.is_point:
                spellings = self.spellings & other.spellings
                if not (spellings and only.holds(only.low) and around.holds(only.low)):
                    return None
                return point(only.low, spellings, is_integer=only.is_integral or around.is_integral)
        lower = self if other.low is None or not self.is_above_low(other.low) else other
        upper = self if other.high is None or not self.is_below_high(other.high) else other
        piece = Piece(
            lower.low,
            lower.low_is_open,
            upper.high,
            upper.high_is_open,
            common_multiple(self.step, other.step) if other.step else self.step,
            tuple(sorted({*self.non_steps, *other.non_steps})),
            self.excluded | other.excluded if self.excluded and other.excluded else self.excluded or other.excluded,
            self.spellings & other.spellings,
        )
        if not piece.spellings or (piece.step and any(piece.step % step == 0 for step in piece.non_steps)):
            return None
        if piece.low is None or piece.high is None or piece.low < piece.high:
            return piece
        return point(piece.low, piece.spellings, is_integer=piece.is_integral) if piece.holds(piece.low) else None

    def complement(self) -> Iterator[Piece]:
        if self.low is not None and self.is_point:
            yield Piece(excluded=frozenset([self.low]))
        else:
            if self.low is not None:
                yield Piece(high=self.low, high_is_open=not self.low_is_open)
            if self.high is not None:
                yield Piece(low=self.high, low_is_open=not self.high_is_open)
        if self.step is not None:
            yield Piece(non_steps=(self.step,))
        yield from (Piece(step=step) for step in self.non_steps)
        yield from map(point, sorted(self.excluded))
        if self.spellings != ANY_SPELLING:
            yield Piece(spellings=ANY_SPELLING ^ self.spellings)

    def mirrored(self) -> Piece:
        return self._replace(
            low=None if self.high is None else -self.high,
            low_is_open=self.high_is_open,
            high=None if self.low is None else -self.low,
            high_is_open=self.low_is_open,
            excluded=mirrored(self.excluded),
        )

    def least(self, start: Rational, stop: Rational | None, grid: Rational | None) -> Rational | None:
        """The least member from `start` up to but without `stop` that is a multiple of `grid`.

        Where neither the piece nor the caller has a grid, it is one with few decimals. Past a long run of holes, it
        is one that is near the least.
        """
        tick()
        if self.low is not None and self.low > start:
            start = self.low
        if (stop is not None and start >= stop) or not self.is_below_high(start):
            return None
        if start == self.high:
            return start if self.holds(start) and (grid is None or start % grid == 0) else None
        step = common_multiple(self.step, grid) if grid else self.step
        if step is None:
            decimals = 0 if stop is None or start == self.low else max(0, -floor_log10(stop - start))
            while (found := self.least(start, stop, power_of_ten(-decimals))) is None:
                decimals += 1  # An interval that is more than a point has members on a fine enough grid.
            return found
        if any(step % other == 0 for other in self.non_steps):
            return None
        first = -(-start // step) * step
        leaps = (_LONG_RUN << power for power in range(len(self.excluded).bit_length()))
        for distances in (range(_LONG_RUN), leaps, count(_LONG_RUN)):
            for distance in distances:
                number = first + distance * step
                if (stop is not None and number >= stop) or not self.is_below_high(number):
                    if distance < _LONG_RUN:
                        return None
                    break
                if number not in self.excluded and self.holds(number):
                    return reduced(number)
                tick()
        return None


def point(number: Rational, spellings: int = ANY_SPELLING, *, is_integer: bool = False) -> Piece:
    """The generating reading writes one that has to be an integer without a point."""
    return Piece(low=number, high=number, step=1 if is_integer else None, spellings=spellings)


def common_multiple(first: Rational | None, second: Rational) -> Rational:
    if first is None or first == second:
        return second
    return reduced(Fraction(lcm(first.numerator, second.numerator), gcd(first.denominator, second.denominator)))


@lru_cache(maxsize=1024)
def power_of_ten(exponent: int) -> Rational:
    tick()
    power: int = 10 ** abs(exponent)
    return power if exponent >= 0 else Fraction(1, power)


def floor_log10(number: Rational) -> int:
    exponent = (number.numerator.bit_length() - number.denominator.bit_length()) * 30103 // 100_000
    while power_of_ten(exponent) > number:
        exponent -= 1
    while power_of_ten(exponent + 1) <= number:
        exponent += 1
    return exponent


def least_whole_shift(number: Rational) -> int | None:
    """The least e for which a positive number times 10**e is whole; None if there is none."""
    if (denominator := number.denominator) == 1:
        digits = decimal_digits(number.numerator)
        return len(digits.rstrip("0")) - len(digits)
    twos = (denominator & -denominator).bit_length() - 1
    fives = round(log(denominator >> twos, 5))
    return max(twos, fives) if 5**fives << twos == denominator else None


def decimal_digits(number: int) -> str:
    return f"{Decimal(number):f}"  # `str` refuses very long numbers.
