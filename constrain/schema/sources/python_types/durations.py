"""The texts that pydantic reads as a `timedelta`: ISO 8601, as in `P1DT2H`, and what `str` writes.

Sizes are in microseconds. A duration is a sum, and whether a sum is within bounds is no regular question. But if each
unit after the first stays below the one before it, as in `PT36H59M`, the first count that differs from the bound's
decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial

from constrain.automata import EMPTY, NOTHING, Term, intersection, nonempty, python_regex, union
from constrain.schema.formats.base import optional, sequence
from constrain.schema.formats.times import DURATION_DIGITS, MOST_DECIMALS
from constrain.schema.sources.python_types.ranges import INTEGER, Digits, Interval, exactly, is_spellable, unsigned

SECOND = 10**6
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
LONGEST = 999_999_999 * DAY

_LONGEST_CLOCK = (2**32 - 1) * SECOND  # pydantic counts the seconds after the T in 32 bits.
_MOST_HOURS = 999_999
_UNITS = (("Y", 365 * DAY), ("M", 30 * DAY), ("W", 7 * DAY), ("D", DAY), ("H", HOUR), ("M", MINUTE), ("S", SECOND))
_FIRST_OF_CLOCK = 4
_CARRIES = r"P.*(?:[YMWD]T(?:2[4-9]|[3-9][0-9]|[0-9]{3,})H|[YMWD]T[0-9]{4,}[MS]|[HM](?:[6-9][0-9]|[0-9]{3,})[MS]).*"

Rest = Callable[[int, int], Term]
"""The texts for the sizes from one to another."""


def durations(span: Interval, step: int | None, is_exact: bool) -> Term:
    spelling, ways = _Spelling(step or 1), []
    for sign, (low, high) in ("+", span.within(0, LONGEST)), ("-", span.mirrored().within(1, LONGEST)):
        texts = spelling.within(int(low), int(high))
        if low <= 1 and high == LONGEST and not step:
            texts = union(texts, _any_sum(is_positive=low > 0))
        elif is_exact and low <= high:  # Those that carry over, as `PT1H90M` does, may be within the bounds.
            texts = union(texts, intersection(_any_sum(is_positive=low > 0), python_regex(_CARRIES)))
        ways.append(sequence(optional(sign) if sign == "+" else sign, texts))
    return union(*ways)


@cache
def _any_sum(is_positive: bool) -> Term:
    """Each unit may be of any size, as in `PT1H90M`."""
    first = "[1-9]" if is_positive else "[0-9]"
    counts = [f"{first}[0-9]{{0,{most - 1}}}" for most in DURATION_DIGITS]
    counts[-1] += rf"(?:\.[0-9]{{1,{MOST_DECIMALS}}})?"
    units = [python_regex(f"(?:{count}{letter})?") for count, (letter, _) in zip(counts, _UNITS, strict=True)]
    clock = sequence("T", nonempty(sequence(*units[_FIRST_OF_CLOCK:])))
    return sequence("P", nonempty(sequence(*units[:_FIRST_OF_CLOCK], optional(clock))))


class _Spelling:
    def __init__(self, step: int) -> None:
        self._step = step
        self._iso = cache(self._from_unit)

    def within(self, low: int, high: int) -> Term:
        days = self._counted(DAY, low, high, self._after_days)
        hours = min(high, (_MOST_HOURS + 1) * HOUR - 1)
        return union(sequence("P", nonempty(self._iso(0, low, high))), days, self._clock(low, hours))

    def _from_unit(self, index: int, low: int, high: int) -> Term:
        """Any of the units from this one on. They may all be left out if zero is allowed."""
        if index == len(_UNITS):
            return EMPTY if low <= 0 <= high else NOTHING
        letter, size = _UNITS[index]
        if index == _FIRST_OF_CLOCK:
            high = min(high, _LONGEST_CLOCK)

        def rest(low: int, high: int) -> Term:
            return sequence(letter, self._iso(index + 1, low, high))

        last = sequence(self._fraction(size, low, high), letter)
        texts = union(self._iso(index + 1, low, high), self._counted(size, low, high, rest), last)
        if index == _FIRST_OF_CLOCK:
            return union(sequence("T", nonempty(texts)), EMPTY if texts.accepts_empty else NOTHING)
        return texts

    def _after_days(self, low: int, high: int) -> Term:
        clock = sequence(python_regex(", ?| "), self._clock(low, high))
        return sequence(python_regex(" days?|d"), union(clock, EMPTY if low <= 0 else NOTHING))

    def _clock(self, low: int, high: int) -> Term:
        """pydantic takes `01:30` and `1:30:00`, but not `1:30`."""
        padded = self._counted(HOUR, low, min(high, DAY - 1), partial(self._minutes, False), width=2)
        return union(padded, self._counted(HOUR, low, high, partial(self._minutes, True)))

    def _minutes(self, needs_seconds: bool, low: int, high: int) -> Term:
        def seconds(low: int, high: int) -> Term:
            is_optional = low <= 0 and not needs_seconds
            return union(sequence(":", self._fraction(SECOND, low, high, 2)), EMPTY if is_optional else NOTHING)

        return sequence(":", self._counted(MINUTE, low, high, seconds, width=2))

    def _counted(self, size: int, low: int, high: int, rest: Rest, width: int | None = None) -> Term:
        """A count of a unit, and then a rest that is smaller than the unit. Each is a multiple of the step."""
        if low > high:
            return NOTHING
        every = self._step // math.gcd(self._step, size)
        first, last = -(-low // size), (high + 1) // size - 1  # The counts that any rest can follow.
        ways = []
        if first <= last:
            digits = INTEGER._replace(step=every if every > 1 else None, width=width)
            counts = unsigned(Interval(first, last), digits) if is_spellable(Fraction(every)) else NOTHING
            ways.append(sequence(counts if first else union(counts, exactly(0, width)), rest(0, size - 1)))
        for count in {low // size, high // size}:
            if not first <= count <= last and count % every == 0:
                used = count * size
                ways.append(sequence(exactly(count, width), rest(max(low - used, 0), min(high - used, size - 1))))
        return union(*ways)

    def _fraction(self, size: int, low: int, high: int, width: int | None = None) -> Term:
        """The last count, which may have decimals."""
        decimals = 6 if size == SECOND else 3
        step = Fraction(math.lcm(self._step, size // 10**decimals), size)
        if not is_spellable(step):
            return NOTHING
        return unsigned(Interval(Fraction(low, size), Fraction(high, size)), Digits(step=step, width=width))
