"""Numbers in the generating reading: the spellings that end, and that stay valid once they are read as floats.

Under `exclusiveMaximum: 1`, the text `0.99999999999999999` is valid, but `json.loads` makes it `1.0`. So the bounds of
a number with a point or an exponent are moved inwards to floats, past which no rounding can take it. Rounding could
also take it off a `multipleOf`, or make it equal to another number. Where that matters, it gets so few digits that it
is not rounded at all.

An exponent can rescue almost any mantissa: `85` is too large for a maximum of 10, but `85e-1` is not. To keep a model
that wants 85 from being led there, only a mantissa such as `8.5` is offered for the sake of its exponent.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from sys import float_info
from typing import NamedTuple

from constrain.locks import cached_property
from constrain.schema.logic.holes import LongHoles
from constrain.schema.logic.numerals import (
    EXPONENT,
    MARK,
    POINT,
    SIGN,
    WHOLE,
    WHOLE_AND_BARE,
    NumberSet,
    Numeral,
    ending_with_exponent,
    plain_ending,
    significand,
    whole_number,
)
from constrain.schema.logic.pieces import BARE, POINTED, Piece, floor_log10, least_whole_shift, power_of_ten
from constrain.schema.logic.values import Rational, rational

FLOAT_DIGITS = 15
"""Decimals with no more significant digits than this survive the trip through a float."""

LONGEST_EXPONENT = 3
_MOST_DIGITS = 32
_LARGEST = int(rational(float_info.max))
_LARGEST_EXACT = 10**FLOAT_DIGITS  # Somewhat below 2**53, where floats start to skip whole numbers.
_LEAST, _LEAST_PRECISE = Fraction(5, 10**324), Fraction(5, 10**308)
RANGE_DIGITS = sorted({significand(end)[0] for end in (_LARGEST, _LEAST, _LEAST_PRECISE)})
"""Which exponents a mantissa can take depends on how its digits compare with these."""

_SAFE_EXPONENTS = Piece(low=-99, high=99, step=1)
"""For a mantissa that is not as in `8.5e1`. With these, no mantissa leaves the range of floats."""

_MANTISSA_DECADES = range(-2, 6)
"""An exponent may follow a mantissa from 0.01 up to a million. Others need not remember their size."""


class DigitLimits(NamedTuple):
    bare: int = 100
    """Digits of a number that has neither a point nor an exponent."""
    pointed: int = _MOST_DIGITS
    """Digits in the mantissa of any other, zeros included."""
    precision: int = FLOAT_DIGITS
    """Significant digits among those."""
    floats: frozenset[Rational] = frozenset()
    """Numbers of the schema that a reader takes for a neighbour, as it takes 1e23 for 99999999999999991611392."""

    def widened(self, number: Rational) -> DigitLimits:
        """With room for numbers of this one's size and precision."""
        if not number:
            return self
        size = max(number, -number)
        whole, decimals = max(1, floor_log10(size) + 2), max(1, (least_whole_shift(size) or 0) + 1)
        return self._replace(bare=max(self.bare, whole), pointed=max(self.pointed, whole + decimals))

    def uncompared(self) -> DigitLimits:
        """For a number on whose exact value nothing else in the document depends."""
        return self._replace(precision=_MOST_DIGITS)


def is_scientific(numeral: Numeral) -> bool:
    """Whether its mantissa has one digit before the point, and that is not zero."""
    return numeral.mantissa[:1] > "0" and numeral.mantissa[1:2] in ("", ".")


class FloatSafeSet(NumberSet):
    def __init__(self, pieces: Iterable[Piece], limits: DigitLimits) -> None:
        super().__init__(part for piece in pieces for part in _float_safe(piece, limits.floats) if part)
        self._limits = limits

    def holds(self, numeral: Numeral) -> bool:
        if numeral.stage == EXPONENT and not is_scientific(numeral) and not _SAFE_EXPONENTS.holds(numeral.exponent):
            return False
        return self._fits(numeral) and super().holds(numeral)

    def ending(self, numeral: Numeral) -> str | None:
        return super().ending(numeral) if self._fits(numeral) else None

    def _fits(self, numeral: Numeral) -> bool:
        if numeral.stage >= MARK and numeral.digits and _decade(numeral) not in _MANTISSA_DECADES:
            return False
        most = self._limits.bare if numeral.stage <= WHOLE else self._limits.pointed
        return _length(numeral) + (numeral.stage == POINT) <= most and numeral.exponent_digits <= LONGEST_EXPONENT

    def _pieces_for(self, numeral: Numeral, spelling: int) -> list[Piece]:
        pieces, limits = super()._pieces_for(numeral, spelling), self._limits
        if spelling == BARE:
            return pieces
        pieces = [piece for piece in pieces if len(numeral.digits) <= _precision(piece, limits)]
        return pieces if numeral.stage < MARK else [*filter(None, (_as_floats(piece, limits) for piece in pieces))]

    def _mantissa_endings(self, numeral: Numeral) -> Iterable[str]:
        # A minus sign is offered only for the sake of negative members, though `-0` may follow it.
        endings = [] if numeral.stage == SIGN else list(self._zero_endings(numeral))
        for piece in self._near(numeral):
            if (magnitude := _plain_member(piece, numeral, self._limits)) is not None:
                endings.append(plain_ending(numeral, magnitude, piece.spellings) or "")
        return endings or list(self._scientific_endings(numeral))

    def _scientific_endings(self, numeral: Numeral) -> Iterator[str]:
        if numeral.stage <= SIGN:
            for first in "123456789":
                longer = numeral._replace(stage=WHOLE, mantissa=first)
                yield from (first + ending for ending in self._scientific_endings(longer))
        elif is_scientific(numeral):
            for piece in self._pieces_for(numeral, POINTED):
                if (magnitude := _scaled_member(piece, numeral, self._limits)) is not None:
                    point = "." if numeral.stage == WHOLE and len(significand(magnitude)[0]) > 1 else ""
                    yield point + ending_with_exponent(numeral._replace(mantissa=numeral.mantissa + point), magnitude)

    def exponents(self, numeral: Numeral) -> list[Piece]:
        found = super().exponents(numeral)
        return found if is_scientific(numeral) else [*filter(None, map(_SAFE_EXPONENTS.meet, found))]

    def _exponent_digits(self, numeral: Numeral, sizes: Piece) -> str | None:
        for more in range(1, LONGEST_EXPONENT - numeral.exponent_digits + 1):
            first = numeral.exponent * 10**more
            if (size := sizes.least(first, first + 10**more, 1)) is not None:
                return f"{size - first:0{more}}"
        return None

    def future_of_exponent(self, numeral: Numeral) -> Hashable:
        """Equal for numerals past their `e` that can go on alike, whatever their mantissas."""
        exponents = self.exponents(numeral) if self._fits(numeral) else []
        if numeral.stage < EXPONENT or any(each.excluded for each in exponents):
            return numeral.exponent_sign, numeral.exponent, numeral.exponent_digits, *exponents
        windows = set()
        for sizes in exponents if numeral.exponent_sign > 0 else map(Piece.mirrored, exponents):
            for more in range(LONGEST_EXPONENT - numeral.exponent_digits + 1):
                first = numeral.exponent * 10**more
                low, high = max((sizes.low or 0) - first, 0), min((sizes.high or 0) - first, 10**more - 1)
                windows |= {(more, low, high)} if low <= high else set()
        return frozenset(windows)

    def future_of_mantissa(self, numeral: Numeral) -> Hashable:
        """Equal for mantissas that can go on alike, if the set takes them whatever follows."""
        room, digits = self._limits.pointed - _length(numeral), numeral.digits
        if numeral.stage <= WHOLE:
            return len(digits)
        if not digits:
            return room
        return min(room, self._limits.precision - len(digits)), _decade(numeral) in _MANTISSA_DECADES

    def side_of_bounds(self, numeral: Numeral) -> int:
        """-1 or 1 if it stays smaller or larger than every bound but zero, whatever follows. Else 0."""
        if numeral.stage < POINT or not numeral.digits or (decade := _decade(numeral)) in _MANTISSA_DECADES:
            return 0
        return (decade > self._decades_of_bounds[1]) - (decade < self._decades_of_bounds[0])

    @cached_property
    def _decades_of_bounds(self) -> tuple[int, int]:
        decades = [floor_log10(max(end, -end)) for piece in self.pieces for end in (piece.low, piece.high) if end]
        return min(decades, default=0), max(decades, default=0)


@lru_cache(maxsize=4096)
def number_set(pieces: tuple[Piece, ...], limits: DigitLimits | None) -> NumberSet:
    """In the exact reading if there are no limits."""
    return NumberSet(pieces) if limits is None else FloatSafeSet(pieces, limits)


@lru_cache(maxsize=4096)
def shortest_number(pieces: tuple[Piece, ...], limits: DigitLimits | None) -> str | None:
    return number_set(pieces, limits).ending(Numeral())


def _length(numeral: Numeral) -> int:
    return len(numeral.mantissa) - ("." in numeral.mantissa)


def _decade(numeral: Numeral) -> int:
    return len(numeral.digits) - numeral.decimals - 1


def _float_safe(piece: Piece, floats: frozenset[Rational]) -> list[Piece | None]:
    """The members that a reader of floats finds valid too. Integers are bare, so that they are read as integers."""
    if piece.is_point and piece.low in floats:
        return [piece.meet(Piece(spellings=POINTED))]  # With a point, it is read as that same float.
    bare = _clear_of(floats, piece) if floats else piece
    if piece.is_integral and piece.spellings & BARE:
        return [bare and bare.meet(WHOLE_AND_BARE)]
    if piece.is_point or piece.step:
        return [bare]
    low = _first_float(piece.low, piece.low_is_open, floats)
    high = _first_float(piece.high and -piece.high, piece.high_is_open, floats, sign=-1)
    pointed = piece.meet(Piece(low, False, high and -high, False, spellings=POINTED))
    if bare is piece and pointed == piece._replace(spellings=POINTED):
        return [piece]
    return [bare and bare.meet(WHOLE_AND_BARE), pointed]


def _clear_of(floats: frozenset[Rational], piece: Piece) -> Piece | None:
    """Without the members that compare otherwise with a float than with its decimal."""
    low, high = (
        int(float(bound)) if bound is not None and bound in floats else None for bound in (piece.low, piece.high)
    )
    excluded = frozenset([int(float(number)) for number in floats if number in piece.excluded])
    return piece.meet(Piece(low, True, high, True, excluded=excluded))


def _first_float(bound: Rational | None, is_open: bool, floats: frozenset[Rational], sign: int = 1) -> Rational | None:
    """The decimal of the least float that meets a lower bound. `sign` times the bound is what the schema has."""
    if not bound or not -_LARGEST <= bound <= _LARGEST:  # `_as_floats` keeps clear of zero and of infinity.
        return None
    nearest = float(bound)
    decimal = rational(nearest)
    # Python compares a float with a large integer by its binary value.
    is_short = decimal < bound or (abs(nearest) > _LARGEST_EXACT and nearest < bound and sign * bound not in floats)
    if is_open or is_short:
        nearest = math.nextafter(nearest, math.inf)
    return rational(nearest) if math.isfinite(nearest) else 10 * _LARGEST


def _precision(piece: Piece, limits: DigitLimits) -> int:
    """How many significant digits a member with a point may have. A constant that is a float keeps its own."""
    if piece.low and piece.is_point:
        return _precision_of_point(piece.low, piece.spellings)
    return FLOAT_DIGITS if piece.step or piece.non_steps or piece.excluded else limits.precision


@lru_cache(maxsize=4096)
def _precision_of_point(number: Rational, spellings: int) -> int:
    if number > _LARGEST or rational(float(number)) != number:
        return FLOAT_DIGITS
    length_with_point = floor_log10(number) + 2 if spellings == POINTED else 0
    return max(FLOAT_DIGITS, len(significand(number)[0]), length_with_point)


@lru_cache(maxsize=4096)
def _as_floats(piece: Piece, limits: DigitLimits) -> Piece | None:
    """The magnitudes that may have an exponent: no infinity, no zero, and no rounding where that matters."""
    least = _LEAST if piece.is_point or _precision(piece, limits) > FLOAT_DIGITS else _LEAST_PRECISE
    is_whole = piece.low and piece.is_point and piece.spellings & BARE and piece.low < min(10**limits.bare, _LARGEST)
    is_inexact = is_whole and float(piece.low or 0) != piece.low
    if piece.step or piece.non_steps or is_inexact:
        return piece.meet(Piece(least, high=_LARGEST_EXACT, high_is_open=True))
    return piece.meet(Piece(least, high=_LARGEST))


_Window = tuple[Rational, Rational, int]
"""From a number up to another, and how many digits those have before the point."""


def _windows(piece: Piece, numeral: Numeral, whole: int, decimals: int) -> Iterator[_Window]:
    """What the numeral can become, as far as the piece reaches: `12` gives 12 to 13, then 120 to 130, and so on."""
    digits, size, written = whole_number(numeral.digits), len(numeral.digits), numeral.decimals
    if digits:
        upwards = range(whole - size + 1) if numeral.stage == WHOLE else range(-written, 1 - written)
    else:
        upwards = range(whole if numeral.stage <= SIGN else 0)
    first, last, size = (digits, digits + 1, size) if digits else (1, 10, 1)
    for shift in upwards:
        if not piece.is_below_high(start := first * power_of_ten(shift)):
            break
        yield start, last * power_of_ten(shift), size + shift
    for decade in () if digits else range(-written - 1, -decimals - 1, -1):
        if not piece.is_above_low(stop := power_of_ten(decade + 1)):
            break
        yield power_of_ten(decade), stop, decade + 1


def _plain_member(piece: Piece, numeral: Numeral, limits: DigitLimits) -> Rational | None:
    """A member that the numeral can become without an exponent; a whole one if there is any."""
    if piece.spellings & BARE and numeral.stage < POINT:
        crowded = []  # A window that the holes cannot fill spares a walk through them all.
        for start, stop, _ in _windows(piece, numeral, limits.bare, 0):
            if isinstance(piece.excluded, LongHoles) and stop - start <= len(piece.excluded):
                crowded.append((start, stop))
            elif (member := piece.least(start, stop, 1)) is not None:
                return member
        for start, stop in crowded:
            if (member := piece.least(start, stop, 1)) is not None:
                return member
    if piece.spellings & POINTED:
        precision = _precision(piece, limits)
        for start, stop, whole in _windows(piece, numeral, precision - 1, limits.pointed - 1):
            most = min(limits.pointed - max(1, whole), precision - whole)
            if (member := _roundest(piece, start, stop, range(max(1, numeral.decimals), most + 1))) is not None:
                return member
    return None


def _scaled_member(piece: Piece, numeral: Numeral, limits: DigitLimits) -> Rational | None:
    """A member that a scientific mantissa can become with an exponent, if it is too large or too small without one."""
    start = numeral.magnitude
    stop = start + power_of_ten(-numeral.decimals)
    if (floats := _as_floats(piece, limits)) is None or not floats.low or floats.high is None:
        return None
    lowest = floor_log10(Fraction(max(floats.low, floats.step or 0), stop))
    exponents = range(lowest, floor_log10(Fraction(floats.high, start)) + 1)
    if not floats.is_below_high(start):
        exponents = exponents[::-1]
    elif stop > floats.low:
        return None
    fewest, most = numeral.decimals + (numeral.stage == POINT), min(limits.pointed, _precision(piece, limits)) - 1
    for exponent in exponents:
        scale = power_of_ten(exponent)
        if member := _roundest(floats, start * scale, stop * scale, range(fewest - exponent, most - exponent + 1)):
            return member
    return None


def _roundest(piece: Piece, start: Rational, stop: Rational, decimals: range) -> Rational | None:
    """A member of a window that has as few decimals as can be."""
    if not decimals or piece.least(start, stop, power_of_ten(-decimals[-1])) is None:
        return None
    return next(filter(None, (piece.least(start, stop, power_of_ten(-each)) for each in decimals)))
