"""Dates, times and durations, by RFC 3339.

Invariant: a date is in the calendar, and a leap second falls at 23:59:60 UTC.
"""

from collections.abc import Sequence
from functools import cache

from constrain.automata import UNBOUNDED, Term, any_text, deferred, python_regex, union
from constrain.automata.charset import one_of
from constrain.schema.formats.base import Format, optional, sequence

MOST_DECIMALS = 30
"""Of a second. A model that has written so many is in a loop."""

DURATION_DIGITS = 6, 7, 7, 7, 5, 7, 9
"""From years to seconds. So many keep a duration inside a `timedelta`, and its seconds inside pydantic's 32 bits."""

_MINUTES_IN_DAY = 24 * 60
_LAST_MINUTE = "23:59"
_LEAP_SECOND_SETS = (*map(one_of, "0123456789:.+-"), one_of("Zz"))
_HOUR_AND_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"


@cache
def date() -> Format:
    month_and_day = python_regex(
        "-(?:(?:0[13578]|1[02])-(?:0[1-9]|[12][0-9]|3[01])|(?:0[469]|11)-(?:0[1-9]|[12][0-9]|30)"
        "|02-(?:0[1-9]|1[0-9]|2[0-8]))"
    )
    fourth = python_regex("0[48]|[2468][048]|[13579][26]")
    leap_year = union(sequence(python_regex("[0-9]{2}"), fourth), sequence(fourth, "00"))
    year = python_regex("[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9]")
    agreed = union(sequence(year, month_and_day), sequence(leap_year, "-02-29"))
    return Format.regular(union(agreed, sequence("0000", union(month_and_day, sequence("-02-29")))), agreed)


@cache
def time() -> Format:
    clock = python_regex(f"{_HOUR_AND_MINUTE}:[0-5][0-9]")
    offset = python_regex(f"Z|[+-]{_HOUR_AND_MINUTE}")
    exact = sequence(clock, python_regex(r"(?:\.[0-9]+)?"), union(offset, sequence("z")))
    agreed = sequence(clock, python_regex(rf"(?:\.[0-9]{{1,{MOST_DECIMALS}}})?"), offset)
    return Format.regular(union(exact, _leap_second_after("")), agreed)


@cache
def date_time() -> Format:
    exact = sequence(date().exact, python_regex("[Tt]"), time().exact)
    return Format.regular(exact, sequence(date().agreed, "T", time().agreed))


def _leap_second_after(clock: str) -> Term:
    """The rest of a leap second whose "hh:mm" starts with `clock`. Each minute of the day needs its own offset."""
    shortest_end = ":60Z" if _LAST_MINUTE.startswith(clock) else ":60+00:00"
    shortest = len(_LAST_MINUTE) - len(clock) + len(shortest_end)
    return deferred(_unfold_leap_second, clock, lengths=(shortest, UNBOUNDED), sets=_LEAP_SECOND_SETS)


def _unfold_leap_second(clock: str) -> Term:
    if len(clock) < len(_LAST_MINUTE):
        digits = "0123456789"
        choices = (digits[:3], digits[:4] if clock == "2" else digits, ":", digits[:6], digits)[len(clock)]
        return union(*[sequence(choice, _leap_second_after(clock + choice)) for choice in choices])
    east = (int(clock[:2]) * 60 + int(clock[3:]) + 1) % _MINUTES_IN_DAY
    west = -east % _MINUTES_IN_DAY
    offsets = [f"+{east // 60:02}:{east % 60:02}", f"-{west // 60:02}:{west % 60:02}", *("" if east else "Zz")]
    return sequence(":60", python_regex(r"(?:\.[0-9]+)?"), any_text(offsets))


@cache
def duration() -> Format:
    return Format.regular(_duration([""] * len(DURATION_DIGITS)), _duration(DURATION_DIGITS))


def _duration(most_digits: Sequence[int | str]) -> Term:
    years, months, days, weeks, hours, minutes, seconds = (
        python_regex(f"[0-9]{{1,{digits}}}{unit}") for digits, unit in zip(most_digits, "YMDWHMS", strict=True)
    )
    clock = sequence("T", _adjacent_units(hours, minutes, seconds))
    return sequence("P", union(sequence(_adjacent_units(years, months, days), optional(clock)), clock, weeks))


def _adjacent_units(large: Term, middle: Term, small: Term) -> Term:
    from_middle = sequence(middle, optional(small))
    return union(sequence(large, optional(from_middle)), from_middle, small)
