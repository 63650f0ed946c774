"""The texts whose digits lie between bounds, as plain terms. Decimals, dates and durations are made of them."""

from __future__ import annotations

import math
import string
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cache
from operator import itemgetter
from typing import Any, NamedTuple

from constrain.automata import EMPTY, NOTHING, CharSet, Term, chars, concat, literal, moves, python_regex, union
from constrain.automata.charset import NO_CHAR, one_of
from constrain.schema.formats.base import sequence
from constrain.schema.logic.values import Rational
from constrain.schema.sources.python_types.place import TypePlace

MOST_WHOLE, MOST_DECIMALS = 80, 60
"""The digits on either side of the point, at which a number in a string is made to end."""

SMALLEST = Fraction(1, 10**MOST_DECIMALS)

_DIGITS = one_of(string.digits)


class Interval(NamedTuple):
    """Both ends are in it. None is no end."""

    low: Rational | None = None
    high: Rational | None = None

    @classmethod
    def of(cls, place: TypePlace, measure: Callable[[Any], Rational | None], grain: Rational) -> Interval:
        """The multiples of `grain` that pass the bounds of a place. `measure` gives None for an infinite one."""

        def grains(name: str) -> list[Fraction]:
            return [Fraction(size, 1) / grain for size in map(measure, place.conditions(name)) if size is not None]

        lows = [*map(math.ceil, grains("ge")), *(math.floor(bound) + 1 for bound in grains("gt"))]
        highs = [*map(math.floor, grains("le")), *(math.ceil(bound) - 1 for bound in grains("lt"))]
        return cls(max(lows) * grain if lows else None, min(highs) * grain if highs else None)

    def holds(self, number: Rational) -> bool:
        return (self.low is None or self.low <= number) and (self.high is None or number <= self.high)

    def within(self, low: Rational, high: Rational) -> tuple[Rational, Rational]:
        return low if self.low is None else max(low, self.low), high if self.high is None else min(high, self.high)

    def mirrored(self) -> Interval:
        return Interval(None if self.high is None else -self.high, None if self.low is None else -self.low)

    def scaled(self, factor: Rational) -> Interval:
        return Interval(*[None if end is None else end * factor for end in self])


def common_step(steps: Iterable[Fraction]) -> Fraction | None:
    """The least number that is a multiple of all."""
    listed = list(map(abs, steps))
    if not listed:
        return None
    return Fraction(math.lcm(*[step.numerator for step in listed]), math.gcd(*[step.denominator for step in listed]))


def ordered(shape: Term, cuts: Sequence[str], tails: Sequence[Term]) -> Term:
    """Each text of `shape`, followed by `tails[n]` if it has reached `n` of the ascending `cuts`.

    Only digits are compared, from the left, and a text counts as padded with zeros. So with the shape `HH:MM`, the cuts
    `09` and `1730`, and the tails nothing, the empty text and nothing, it is the times from 09:00 to 17:29.
    """
    cuts = [cut.rstrip("0") for cut in cuts]

    @cache
    def rest(shape: Term, at: int, first: int, last: int) -> Term:
        """After `at` digits, with which the cuts from `first` to `last` begin too."""
        while first < last and len(cuts[first]) <= at:
            first += 1
        if first == last:
            return concat(shape, tails[first])
        ways: dict[Term, CharSet] = defaultdict(lambda: NO_CHAR)
        for charset, after in moves(shape):
            if others := charset - _DIGITS:
                ways[rest(after, at, first, last)] |= others
            for digit in _digits_in(charset):
                alike = [bisect(cuts, digit, first, last, key=itemgetter(at)) for bisect in (bisect_left, bisect_right)]
                ways[rest(after, at + 1, *alike)] |= one_of(digit)
        return _joined(ways, tails[first] if shape.accepts_empty else NOTHING)

    return rest(shape, 0, 0, len(cuts))


def _digits_in(charset: CharSet) -> list[str]:
    return [digit for digit in string.digits if ord(digit) in charset]


def _joined(ways: dict[Term, CharSet], ending: Term) -> Term:
    return union(ending, *[concat(chars(charset), after) for after, charset in ways.items()])


class Digits(NamedTuple):
    """How a number may be written. Zeros at the end of its fraction do not count."""

    whole: int = MOST_WHOLE
    decimals: int = MOST_DECIMALS
    total: int = MOST_WHOLE + MOST_DECIMALS
    step: Rational | None = None
    has_point: bool = True
    width: int | None = None
    """The whole part has just so many digits, and may start with zeros."""


INTEGER = Digits(decimals=0, has_point=False)


def signed(span: Interval, digits: Digits) -> Term:
    below = span.mirrored()
    negative = unsigned(Interval(max(below.low or 0, SMALLEST), below.high), digits)
    return union(unsigned(span, digits), sequence("-", negative))


def unsigned(span: Interval, digits: Digits) -> Term:
    """The numbers in the span that are not negative, with no sign and no exponent."""
    low, high = span.within(0, 10**MOST_WHOLE)
    first, stop = math.ceil(low / SMALLEST), math.floor(high / SMALLEST) + 1
    multiples = _Multiples(Fraction(digits.step or SMALLEST))
    decimals = min(digits.decimals, multiples.decimals)
    ways = []
    for length in [digits.width] if digits.width else range(min(digits.whole, digits.total) + 1):
        width = length or 1
        least = 0 if digits.width or not length else 10 ** (length - 1 + MOST_DECIMALS)
        beyond = 10 ** (length + MOST_DECIMALS)
        if max(first, least) >= min(stop, beyond):
            continue
        whole = f"[0-9]{{{width}}}" if digits.width else f"[1-9][0-9]{{{length - 1}}}" if length else "0"
        counted = min(decimals, digits.total - length)
        fraction = f"[0-9]{{1,{counted}}}0{{0,{MOST_DECIMALS - counted}}}" if counted else f"0{{1,{MOST_DECIMALS}}}"
        shape = python_regex(rf"{whole}(?:\.{fraction})?" if digits.has_point else whole)
        if digits.step:
            shape = multiples.among(shape, width - 1, 0)
        cuts = [f"{cut:0{width + MOST_DECIMALS}}" for cut in (first if first > least else 0, stop) if cut < beyond]
        ways.append(ordered(shape, cuts, [NOTHING, EMPTY, NOTHING]))
    return union(*ways)


def is_spellable(step: Fraction) -> bool:
    """Whether the multiples of a step have a small automaton. Its factors 2 and 5 concern only the last digits."""
    modulus: int = _Multiples(step).modulus
    return modulus <= 10_000 and modulus // math.gcd(modulus, 10**14) <= 100


class _Multiples:
    def __init__(self, step: Fraction) -> None:
        self.decimals = next((n for n in range(MOST_DECIMALS) if 10**n % step.denominator == 0), MOST_DECIMALS)
        self.modulus = (step * 10**self.decimals).numerator
        self.among = cache(self._among)

    def _among(self, shape: Term, power: int, remainder: int) -> Term:
        """The next digit of the shape counts ten to the `power`. Past the step's decimals, it has only zeros."""
        if self.modulus == 1 or power < -self.decimals:
            return NOTHING if remainder else shape
        ways: dict[Term, CharSet] = defaultdict(lambda: NO_CHAR)
        for charset, after in moves(shape):
            if ord(".") in charset:
                ways[self.among(after, power, remainder)] |= one_of(".")
            for digit in _digits_in(charset):
                added = int(digit) * 10 ** (power + self.decimals)
                ways[self.among(after, power - 1, (remainder + added) % self.modulus)] |= one_of(digit)
        return _joined(ways, EMPTY if shape.accepts_empty and not remainder else NOTHING)


def exactly(number: int, width: int | None = None) -> Term:
    return literal(f"{number:0{width or 1}}")
