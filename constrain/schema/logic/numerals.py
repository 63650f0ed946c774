"""Which beginnings of a JSON number can still become a member of a set, and how.

The exact reading allows every spelling, so `1204` can still become `1204e-1`. The generating reading has
no exponents and bounded digits, and so few of them after a point that a float keeps the value.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import count
from operator import or_
from sys import float_info
from typing import NamedTuple

from constrain.schema.logic.holes import Holes, LongHoles
from constrain.schema.logic.pieces import (
    BARE,
    POINTED,
    Piece,
    decimal_digits,
    floor_log10,
    least_whole_shift,
    power_of_ten,
)
from constrain.schema.logic.values import Rational, reduced

FLOAT_DIGITS = 15
"""Decimals with no more significant digits than this survive the trip through a float."""

START, SIGN, ZERO, WHOLE, POINT, FRACTION, MARK, EXPONENT_SIGN, EXPONENT = range(9)
_DIGITS = "0123456789"
_GRAMMAR: dict[int, dict[str, int]] = {
    START: dict.fromkeys(_DIGITS, WHOLE) | {"0": ZERO, "-": SIGN},
    SIGN: dict.fromkeys(_DIGITS, WHOLE) | {"0": ZERO},
    ZERO: {".": POINT, "e": MARK, "E": MARK},
    WHOLE: dict.fromkeys(_DIGITS, WHOLE) | {".": POINT, "e": MARK, "E": MARK},
    POINT: dict.fromkeys(_DIGITS, FRACTION),
    FRACTION: dict.fromkeys(_DIGITS, FRACTION) | {"e": MARK, "E": MARK},
    MARK: dict.fromkeys(_DIGITS, EXPONENT) | {"+": EXPONENT_SIGN, "-": EXPONENT_SIGN},
    EXPONENT_SIGN: dict.fromkeys(_DIGITS, EXPONENT),
    EXPONENT: dict.fromkeys(_DIGITS, EXPONENT),
}
_FEW_PIECES = 8
_EVERYDAY_EXPONENT = 30
_POSITIVE = Piece(low=0, low_is_open=True)


class DigitLimits(NamedTuple):
    """The generating reading's most digits before and after the point."""

    whole: int = 20
    decimals: int = 20
    floats: frozenset[Rational] = frozenset()
    """Numbers of the schema that a reader takes for a neighbour, as it takes 1e23 for 99999999999999991611392."""

    def widened(self, number: Rational) -> DigitLimits:
        """With room for numbers of this one's size and precision."""
        if not number:
            return self
        size = max(number, -number)
        whole, decimals = floor_log10(size) + 2, (least_whole_shift(size) or 0) + 1
        return self._replace(whole=max(self.whole, whole), decimals=max(self.decimals, decimals))


class Numeral(NamedTuple):
    """The beginning of a number."""

    stage: int = START
    is_negative: bool = False
    mantissa: str = ""
    """As written, without the sign."""
    exponent_sign: int = 1
    exponent: int = 0

    def plus(self, character: str) -> Numeral | None:
        if (stage := _GRAMMAR[self.stage].get(character)) is None:
            return None
        _, is_negative, mantissa, exponent_sign, exponent = self
        if stage == SIGN:
            is_negative = True
        elif stage < MARK:
            mantissa += character
        elif character == "-":
            exponent_sign = -1
        elif stage == EXPONENT:
            exponent = 10 * exponent + int(character)
        return Numeral(stage, is_negative, mantissa, exponent_sign, exponent)

    @property
    def digits(self) -> str:
        """The significant ones, trailing zeros included."""
        return self.mantissa.replace(".", "").lstrip("0")

    @property
    def decimals(self) -> int:
        return len(self.mantissa.partition(".")[2])

    @property
    def magnitude(self) -> Rational:
        if "." not in self.mantissa:
            return whole_number(self.mantissa)
        return reduced(whole_number(self.digits) * power_of_ten(-self.decimals))


def whole_number(digits: str) -> int:
    return int(digits or 0) if len(digits) < 600 else int(Decimal(digits))  # `int` refuses very long texts.


@lru_cache(maxsize=4096)
def significand(magnitude: Rational) -> tuple[str, int]:
    """Digits without trailing zeros, and the power of ten to multiply them by."""
    shift = least_whole_shift(magnitude) or 0
    return decimal_digits(int(magnitude * power_of_ten(shift))), -shift


class _DigitIndex:
    """The single numbers among some positive pieces, sorted by their digits, as a long `enum` needs."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self._ranges = [at for at, piece in enumerate(pieces) if not piece.is_point]
        self._points = sorted((significand(piece.low or 0)[0], at) for at, piece in enumerate(pieces) if piece.is_point)

    def near(self, digits: str) -> list[Piece]:
        """In their own order: the ranges, and the numbers that start with these digits once zeros are added."""
        points, bare = self._points, digits.rstrip("0")
        found = points[bisect_left(points, (digits,)) : bisect_left(points, (digits + ":",))]  # ":" sorts after "9".
        if bare != digits:
            found += points[bisect_left(points, (bare,)) : bisect_left(points, (bare + "0",))]
        return [self._pieces[at] for at in sorted([*self._ranges, *(at for _, at in found)])]


class NumberSet:
    """A union of pieces, in the exact reading if there are no digit limits."""

    def __init__(self, pieces: tuple[Piece, ...], limits: DigitLimits | None) -> None:
        self.pieces, self.limits = pieces, limits
        pieces = tuple(self._as_written(pieces))
        self.holes: Holes = reduce(or_, {id(piece.excluded): piece.excluded for piece in pieces}.values(), frozenset())
        """Of any piece."""
        self._zero_spellings = 0
        for piece in pieces:
            self._zero_spellings |= piece.spellings if piece.holds(0) else 0
        # The magnitudes of the positive members, and those of the negative ones.
        self._sides = [
            [part for piece in side if (part := piece.meet(_POSITIVE))]
            for side in (pieces, [piece.mirrored() for piece in pieces])
        ]
        self._indexes = [_DigitIndex(side) if len(side) > _FEW_PIECES else None for side in self._sides]

    def _near(self, numeral: Numeral) -> list[Piece]:
        """The pieces that the numeral may lead into."""
        index = self._indexes[numeral.is_negative]
        return index.near(numeral.digits) if index and numeral.digits else self._sides[numeral.is_negative]

    def _as_written(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        floats = self.limits.floats if self.limits else frozenset()
        for piece in filter(None, (_clear_of(floats, piece) for piece in pieces)) if floats else pieces:
            if piece.spellings == BARE or (self.limits and piece.is_integral and piece.spellings & BARE):
                yield from filter(None, [piece.meet(Piece(step=1, spellings=BARE))])
            else:
                yield piece

    def holds(self, numeral: Numeral) -> bool:
        """Whether the numeral is complete, and a member."""
        if numeral.stage not in (ZERO, WHOLE, FRACTION, EXPONENT) or not self._is_within_limits(numeral):
            return False
        spelling, magnitude = BARE if numeral.stage <= WHOLE else POINTED, numeral.magnitude
        if not magnitude:
            return bool(self._zero_spellings & spelling) and not (self.limits and numeral.is_negative)
        pieces = [piece for piece in self._near(numeral) if piece.spellings & spelling]
        if numeral.stage == EXPONENT:
            exponent = numeral.exponent_sign * numeral.exponent
            if abs(exponent) > _EVERYDAY_EXPONENT:
                return any(_exponents(piece, magnitude).holds(exponent) for piece in pieces)
            magnitude = reduced(magnitude * power_of_ten(exponent))
        length = len(numeral.digits) if self.limits and spelling == POINTED else 0
        return any(piece.holds(magnitude) and length <= _precision(piece) for piece in pieces)

    def ending(self, numeral: Numeral) -> str | None:
        """A short text that completes the numeral to a member; None if there is none."""
        if self.holds(numeral):
            return ""
        if not self._is_within_limits(numeral):
            return None
        endings = list(self._exponent_endings(numeral) if numeral.stage >= MARK else self._mantissa_endings(numeral))
        if numeral.stage == START and (negative := self.ending(Numeral(SIGN, is_negative=True))) is not None:
            endings.append("-" + negative)
        return min(endings, key=len, default=None)

    def _is_within_limits(self, numeral: Numeral) -> bool:
        return self.limits is None or (
            numeral.stage < MARK
            and len(numeral.mantissa.partition(".")[0]) <= self.limits.whole
            and numeral.decimals <= self.limits.decimals
        )

    def _mantissa_endings(self, numeral: Numeral) -> Iterator[str]:
        zero_spellings = self._zero_spellings & (POINTED if numeral.stage >= POINT else BARE | POINTED)
        if zero_spellings and not numeral.digits and not (self.limits and numeral.is_negative):
            yield ("0" if zero_spellings & BARE else "0.0")[len(numeral.mantissa) :]
        for piece in self._near(numeral):
            if piece.spellings & POINTED or numeral.stage in (START, SIGN, WHOLE):
                magnitude = _bounded_member(piece, numeral, self.limits) if self.limits else _member(piece, numeral)
                if magnitude is not None:
                    yield _spelling(numeral, magnitude, piece.spellings, may_shift=self.limits is None)

    def _exponent_endings(self, numeral: Numeral) -> Iterator[str]:
        if magnitude := numeral.magnitude:
            pieces = self._near(numeral)
            choices = [_exponents(piece, magnitude) for piece in pieces if piece.spellings & POINTED]
        else:
            choices = [Piece(step=1)] if self._zero_spellings & POINTED else []
        signs = {"": 1, "-": -1} if numeral.stage == MARK else {"": numeral.exponent_sign}
        for exponents in choices:
            for text, sign in signs.items():
                sizes = exponents if sign > 0 else exponents.mirrored()
                if not numeral.exponent:
                    if (size := sizes.least(0, None, 1)) is not None:
                        yield f"{text}{size}"
                elif (size := _least_starting_with(sizes, numeral.exponent, count())) is not None:
                    yield str(size)[len(str(numeral.exponent)) :]


@lru_cache(maxsize=4096)
def number_set(pieces: tuple[Piece, ...], limits: DigitLimits | None) -> NumberSet:
    return NumberSet(pieces, limits)


@lru_cache(maxsize=4096)
def shortest_number(pieces: tuple[Piece, ...], limits: DigitLimits | None) -> str | None:
    return number_set(pieces, limits).ending(Numeral())


def _clear_of(floats: frozenset[Rational], piece: Piece) -> Piece | None:
    """Without the members that compare otherwise with a float than with its decimal."""
    if piece.low in floats and piece.is_point:
        return piece.meet(Piece(spellings=POINTED))  # With a point, it is read as that same float.
    low, high = (
        int(float(bound)) if bound is not None and bound in floats else None for bound in (piece.low, piece.high)
    )
    excluded = frozenset([int(float(number)) for number in floats if number in piece.excluded])
    return piece.meet(Piece(low, True, high, True, excluded=excluded))


def _precision(piece: Piece) -> int:
    """How many significant digits a member with a point may have. A constant that is a float keeps its own."""
    return _precision_of_point(piece.low, piece.spellings) if piece.low and piece.low == piece.high else FLOAT_DIGITS


@lru_cache(maxsize=4096)
def _precision_of_point(number: Rational, spellings: int) -> int:
    if number > float_info.max or Fraction(repr(float(number))) != number:
        return FLOAT_DIGITS
    length_with_point = floor_log10(number) + 2 if spellings == POINTED else 0
    return max(FLOAT_DIGITS, len(significand(number)[0]), length_with_point)


def _least_starting_with(piece: Piece, digits: int, shifts: Iterable[int]) -> Rational | None:
    """A member whose digits start with these, at the first of the ascending shifts that has one."""
    for shift in shifts:
        unit = power_of_ten(shift)
        if not piece.is_below_high(digits * unit):
            break
        if (member := piece.least(digits * unit, (digits + 1) * unit, None)) is not None:
            return member
    return None


def _member(piece: Piece, numeral: Numeral) -> Rational | None:
    """A member that the numeral can become, with an exponent if need be."""
    if not (digits := whole_number(numeral.digits)):
        if numeral.mantissa and (member := piece.least(0, power_of_ten(-numeral.decimals), None)):
            return member
        return piece.least(0, None, None)
    natural, size = -numeral.decimals, len(numeral.digits)
    floor = piece.low or piece.step
    lowest = floor_log10(floor) - size if floor else None
    upwards = count(natural if lowest is None else max(natural, lowest))
    if (member := _least_starting_with(piece, digits, upwards)) is not None or not piece.spellings & POINTED:
        return member
    highest = natural - 1 if piece.high is None else min(natural - 1, floor_log10(piece.high) - size + 1)
    for shift in count(highest, -1) if lowest is None else range(highest, lowest - 1, -1):
        if (member := _least_starting_with(piece, digits, [shift])) is not None:
            break
    return member


_Window = tuple[Rational, Rational, int]
"""From a number up to another, and how many digits those have before the point."""


def _windows(piece: Piece, numeral: Numeral, limits: DigitLimits, *, has_fractions: bool) -> Iterator[_Window]:
    """What the numeral can become, as far as the piece reaches: `12` gives 12 to 13, then 120 to 130, and so on."""
    digits, size, written = whole_number(numeral.digits), len(numeral.digits), numeral.decimals
    if digits:
        upwards = range(limits.whole - size + 1) if numeral.stage == WHOLE else range(-written, 1 - written)
    else:
        upwards = range(limits.whole if numeral.stage <= SIGN else 0)
    first, last, size = (digits, digits + 1, size) if digits else (1, 10, 1)
    for shift in upwards:
        if not piece.is_below_high(start := first * power_of_ten(shift)):
            break
        yield start, last * power_of_ten(shift), size + shift
    for decade in range(-written - 1, -limits.decimals - 1, -1) if has_fractions and not digits else ():
        if not piece.is_above_low(stop := power_of_ten(decade + 1)):
            break
        yield power_of_ten(decade), stop, decade + 1


def _bounded_member(piece: Piece, numeral: Numeral, limits: DigitLimits) -> Rational | None:
    """A member that the numeral can become within the limits; a whole one if there is any."""
    written = numeral.decimals
    if piece.spellings & BARE and numeral.stage < POINT:
        windows: Iterable[_Window] = _windows(piece, numeral, limits, has_fractions=False)
        if isinstance(piece.excluded, LongHoles):  # A window that they cannot fill spares a walk through them all.
            windows = sorted(windows, key=lambda window: window[1] - window[0] <= len(piece.excluded))
        for start, stop, _ in windows:
            if (member := piece.least(start, stop, 1)) is not None:
                return member
    for start, stop, whole_digits in (
        _windows(piece, numeral, limits, has_fractions=True) if piece.spellings & POINTED else ()
    ):
        fewest, most = max(1, written), min(limits.decimals, _precision(piece) - whole_digits)
        if fewest <= most and piece.least(start, stop, power_of_ten(-most)) is not None:
            return next(filter(None, (piece.least(start, stop, power_of_ten(-n)) for n in range(fewest, most + 1))))
    return None


def _spelling(numeral: Numeral, magnitude: Rational, spellings: int, may_shift: bool) -> str:
    """What to add to the numeral so that it spells the magnitude, whose digits start with its own."""
    digits, exponent = significand(magnitude)
    written = numeral.mantissa
    padded = (digits + "0" * exponent).rjust(1 - exponent, "0")
    whole, fraction = (padded[:exponent], padded[exponent:]) if exponent < 0 else (padded, "")
    if numeral.stage >= POINT or not spellings & BARE:
        fraction = fraction.ljust(max(1, numeral.decimals), "0")
    plain = f"{whole}.{fraction}" if fraction else whole
    if plain.startswith(written) and (len(plain) < 25 or not may_shift or not spellings & POINTED):
        return plain[len(written) :]
    more = digits[len(numeral.digits) :] or "0" * (numeral.stage == POINT)
    longer = Numeral(mantissa=written + "." * (numeral.stage == ZERO) + more)
    return f"{longer.mantissa[len(written) :]}e{exponent + len(digits) - len(longer.digits) + longer.decimals}"


@lru_cache(maxsize=1024)
def _exponents(piece: Piece, mantissa: Rational) -> Piece:
    """The exponents that make a positive mantissa a member of a positive piece."""
    lows, highs = [], []
    if piece.low:
        exponent = floor_log10(Fraction(piece.low, mantissa))
        lows.append(exponent + (not piece.is_above_low(mantissa * power_of_ten(exponent))))
    if piece.high is not None:
        exponent = floor_log10(Fraction(piece.high, mantissa))
        highs.append(exponent - (not piece.is_below_high(mantissa * power_of_ten(exponent))))
    if piece.step is not None:
        if (shift := least_whole_shift(Fraction(mantissa, piece.step))) is None:
            return Piece(low=1, high=0, step=1)
        lows.append(shift)
    shifts = (least_whole_shift(Fraction(mantissa, step)) for step in piece.non_steps)
    highs += [shift - 1 for shift in shifts if shift is not None]
    ratios = (Fraction(number, mantissa) for number in piece.excluded if number > 0)
    holes = frozenset(exponent for ratio in ratios if power_of_ten(exponent := floor_log10(ratio)) == ratio)
    return Piece(low=max(lows, default=None), high=min(highs, default=None), step=1, excluded=holes)
