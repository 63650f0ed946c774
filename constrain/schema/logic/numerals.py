"""Which beginnings of a JSON number can still become a member of a set, and how.

This is the exact reading. It allows every spelling, so `1204` can still become `1204e-1`.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import count
from operator import or_
from typing import NamedTuple

from constrain.schema.logic.holes import Holes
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
_LONGEST_PLAIN = 24
_POSITIVE = Piece(low=0, low_is_open=True)
WHOLE_AND_BARE = Piece(step=1, spellings=BARE)


class Numeral(NamedTuple):
    """The beginning of a number."""

    stage: int = START
    is_negative: bool = False
    mantissa: str = ""
    """As written, without the sign."""
    exponent_sign: int = 1
    exponent: int = 0
    exponent_digits: int = 0
    """Leading zeros included."""

    def plus(self, character: str) -> Numeral | None:
        if (stage := _GRAMMAR[self.stage].get(character)) is None:
            return None
        _, is_negative, mantissa, exponent_sign, exponent, exponent_digits = self
        if stage == SIGN:
            is_negative = True
        elif stage < MARK:
            mantissa += character
        elif character == "-":
            exponent_sign = -1
        elif stage == EXPONENT:
            exponent, exponent_digits = 10 * exponent + int(character), exponent_digits + 1
        return Numeral(stage, is_negative, mantissa, exponent_sign, exponent, exponent_digits)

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
    """A union of pieces."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        whole = (piece.meet(WHOLE_AND_BARE) if piece.spellings == BARE else piece for piece in pieces)
        self.pieces = pieces = tuple(filter(None, whole))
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

    def holds(self, numeral: Numeral) -> bool:
        """Whether the numeral is complete, and a member."""
        if numeral.stage not in (ZERO, WHOLE, FRACTION, EXPONENT):
            return False
        spelling, magnitude = BARE if numeral.stage <= WHOLE else POINTED, numeral.magnitude
        if not magnitude:
            return bool(self._zero_spellings & spelling)
        pieces = self._pieces_for(numeral, spelling)
        if numeral.stage == EXPONENT:
            exponent = numeral.exponent_sign * numeral.exponent
            if abs(exponent) > _EVERYDAY_EXPONENT:
                return any(_exponents(piece, magnitude).holds(exponent) for piece in pieces)
            magnitude = reduced(magnitude * power_of_ten(exponent))
        return any(piece.holds(magnitude) for piece in pieces)

    def _pieces_for(self, numeral: Numeral, spelling: int) -> list[Piece]:
        """The magnitudes that may be spelt with this mantissa, if it is not zero."""
        return [piece for piece in self._near(numeral) if piece.spellings & spelling]

    def ending(self, numeral: Numeral) -> str | None:
        """A short text that completes the numeral to a member; None if there is none."""
        if self.holds(numeral):
            return ""
        endings = list(self._exponent_endings(numeral) if numeral.stage >= MARK else self._mantissa_endings(numeral))
        if numeral.stage == START and (negative := self.ending(Numeral(SIGN, is_negative=True))) is not None:
            endings.append("-" + negative)
        return min(endings, key=len, default=None)

    def _zero_endings(self, numeral: Numeral) -> Iterator[str]:
        spellings = self._zero_spellings & (POINTED if numeral.stage >= POINT else BARE | POINTED)
        if spellings and not numeral.digits:
            yield ("0" if spellings & BARE else "0.0")[len(numeral.mantissa) :]

    def _mantissa_endings(self, numeral: Numeral) -> Iterable[str]:
        yield from self._zero_endings(numeral)
        for piece in self._near(numeral):
            may_go_on = piece.spellings & POINTED or numeral.stage in (START, SIGN, WHOLE)
            if may_go_on and (magnitude := _member(piece, numeral)) is not None:
                ending = plain_ending(numeral, magnitude, piece.spellings)
                if ending is None or (len(numeral.mantissa + ending) > _LONGEST_PLAIN and piece.spellings & POINTED):
                    ending = ending_with_exponent(numeral, magnitude)
                yield ending

    def exponents(self, numeral: Numeral) -> list[Piece]:
        """Those that make the numeral's mantissa a member."""
        if magnitude := numeral.magnitude:
            return [_exponents(piece, magnitude) for piece in self._pieces_for(numeral, POINTED)]
        return [Piece(step=1)] if self._zero_spellings & POINTED else []

    def _exponent_endings(self, numeral: Numeral) -> Iterator[str]:
        signs = {"": 1, "-": -1} if numeral.stage == MARK else {"": numeral.exponent_sign}
        for exponents in self.exponents(numeral):
            for text, sign in signs.items():
                if (
                    digits := self._exponent_digits(numeral, exponents if sign > 0 else exponents.mirrored())
                ) is not None:
                    yield text + digits

    def _exponent_digits(self, numeral: Numeral, sizes: Piece) -> str | None:
        """What to add to the numeral's exponent so that it has one of these sizes."""
        if not numeral.exponent:
            return None if (size := sizes.least(0, None, 1)) is None else str(size)
        size = _least_starting_with(sizes, numeral.exponent, count())
        return None if size is None else str(size)[len(str(numeral.exponent)) :]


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


def plain_ending(numeral: Numeral, magnitude: Rational, spellings: int) -> str | None:
    """What to add to the numeral so that it spells the magnitude without an exponent, if it can."""
    digits, exponent = significand(magnitude)
    padded = (digits + "0" * exponent).rjust(1 - exponent, "0")
    whole, fraction = (padded[:exponent], padded[exponent:]) if exponent < 0 else (padded, "")
    if numeral.stage >= POINT or not spellings & BARE:
        fraction = fraction.ljust(max(1, numeral.decimals), "0")
    plain = f"{whole}.{fraction}" if fraction else whole
    return plain[len(numeral.mantissa) :] if plain.startswith(numeral.mantissa) else None


def ending_with_exponent(numeral: Numeral, magnitude: Rational) -> str:
    """For a magnitude whose digits start with the numeral's."""
    (digits, exponent), written = significand(magnitude), numeral.mantissa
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
