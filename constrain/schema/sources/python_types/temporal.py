"""Rules for dates and times, in the spellings that pydantic reads.

A moment is a count of microseconds on the wall clock since the start of the year 1. pydantic compares two moments
by the wall clock unless both have an offset.
"""

from __future__ import annotations

import datetime as dt
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import pydantic

from constrain.automata import EMPTY, NOTHING, Term, any_text, python_regex, union
from constrain.schema.formats import times
from constrain.schema.formats.base import optional, sequence
from constrain.schema.sources.hints import Language
from constrain.schema.sources.python_types.durations import DAY, LONGEST, MINUTE, SECOND, durations
from constrain.schema.sources.python_types.numeric import BOUND_KEYWORDS
from constrain.schema.sources.python_types.place import Schema, TypePlace
from constrain.schema.sources.python_types.ranges import Interval, common_step, ordered

_MICROSECOND = dt.timedelta(microseconds=1)
_END = (dt.datetime.max - dt.datetime.min) // _MICROSECOND + 1
_EPOCH = (dt.datetime(1970, 1, 1) - dt.datetime.min) // _MICROSECOND
_CIVIL_OFFSETS = range(-14 * 60, 14 * 60 + 1, 15)  # In minutes.
_HOUR = "(?:[01][0-9]|2[0-3])"
_LAST_IN_SECONDS = 2 * 10**10  # pydantic reads a larger timestamp as milliseconds.
_FIRST_TIMESTAMP = 10**8  # In 1973. A smaller number is more likely a year, or a date without its hyphens.


class _Bound(NamedTuple):
    is_low: bool
    cut: int
    """The first moment that a low bound allows, or that a high one does not."""

    offset: int | None
    """In microseconds."""

    def allows(self, moment: int, offset: int | None) -> bool:
        return (moment >= self.cut_at(offset)) == self.is_low

    def cut_at(self, offset: int | None) -> int:
        return self.cut if offset is None or self.offset is None else self.cut - self.offset + offset


class _Clock(NamedTuple):
    """What decides the texts of a time, or of a date with a time."""

    has_date: bool
    bounds: tuple[_Bound, ...]
    zone: str | int | None
    """ "aware", "naive", an offset in seconds, or None for any."""

    is_lax: bool
    decimals: int | None
    is_exact: bool = False


@cache
def _adapter(kind: type) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def _conditions(place: TypePlace, kind: type) -> list[tuple[str, Any]]:
    """The bounds, which pydantic takes in any form that it reads as the type. They are shown as Ajv names them."""
    found = [(name, _adapter(kind).validate_python(each)) for name in BOUND_KEYWORDS for each in place.conditions(name)]
    for name, bound in found:
        keyword = BOUND_KEYWORDS[name]
        place.schema.setdefault(
            f"format{keyword[0].upper()}{keyword[1:]}", _adapter(kind).dump_python(bound, mode="json")
        )
    return found


def _is_comparable(place: TypePlace, kind: type) -> bool:
    """A function compares as Python does, which raises for a date beside a datetime."""
    is_comparable = all(type(bound) is kind for name in BOUND_KEYWORDS for bound in place.pushed(name))
    if not is_comparable:
        place.enforce(False)
    return is_comparable


def _moment(value: dt.datetime) -> int:
    return (value.replace(tzinfo=None) - dt.datetime.min) // _MICROSECOND


def _bound(name: str, value: dt.datetime) -> _Bound:
    offset = value.utcoffset()
    cut = _moment(value) + (name in ("gt", "le"))
    return _Bound(name.startswith("g"), cut, None if offset is None else offset // _MICROSECOND)


def _now(place: TypePlace) -> dt.datetime:
    offset = place.core.get("now_utc_offset")
    return dt.datetime.now(dt.UTC).astimezone(None if offset is None else dt.timezone(dt.timedelta(seconds=offset)))


def date(place: TypePlace) -> None:
    if not _is_comparable(place, dt.date):
        return
    conditions = _conditions(place, dt.date)
    if "now_op" in place.core:
        conditions.append(("lt" if place.core["now_op"] == "past" else "gt", _now(place).date()))
    bounds = [
        _Bound(name[0] == "g", (day.toordinal() - (name in ("ge", "lt"))) * DAY, None) for name, day in conditions
    ]
    place.drop_format("date")
    is_lax = place.is_lax and not any(map(place.pushed, BOUND_KEYWORDS))  # In a union, a datetime would get that text.
    place.enforce(Language.of("a valid date", _dates, tuple(bounds), is_lax))


def _dates(bounds: tuple[_Bound, ...], is_lax: bool) -> Term:
    cuts = sorted({bound.cut for bound in bounds if 0 < bound.cut < _END})
    midnight = sequence(python_regex(r"[Tt ]00:00(?::00(?:\.0{1,9})?)?"), optional(_any_offset(False)))
    ending = optional(midnight) if is_lax else EMPTY
    tails = [ending if all(bound.allows(cut, None) for bound in bounds) else NOTHING for cut in (0, *cuts)]
    return ordered(times.date().agreed, list(map(_digits, cuts)), tails)


def time(place: TypePlace) -> None:
    if _is_comparable(place, dt.time):
        conditions = [(name, dt.datetime.combine(dt.date.min, each)) for name, each in _conditions(place, dt.time)]
        clock = _clock(place, "time", conditions)
        place.enforce(*[Language.of("a valid time", _clocks, clock._replace(is_exact=each)) for each in (False, True)])


def date_time(place: TypePlace) -> None:
    if not _is_comparable(place, dt.datetime):
        return
    conditions = _conditions(place, dt.datetime)
    if "now_op" in place.core:
        # To the minute, so that the compiled constraint can be used again. The future has to outlast the generation.
        minute = _now(place).replace(second=0, microsecond=0)
        conditions.append(
            ("lt", minute) if place.core["now_op"] == "past" else ("gt", minute + dt.timedelta(minutes=10))
        )
    clock = _clock(place, "date-time", conditions)
    usual, exact = (Language.of("a valid date-time", _clocks, clock._replace(is_exact=each)) for each in (False, True))
    place.string_or_number(usual, _timestamps(clock, _FIRST_TIMESTAMP), (exact, _timestamps(clock, -_LAST_IN_SECONDS)))


def _clock(place: TypePlace, shown_format: str, conditions: list[tuple[str, dt.datetime]]) -> _Clock:
    zone, is_lax, has_date = place.core.get("tz_constraint"), place.is_lax, shown_format == "date-time"
    for bound in (bound for name in BOUND_KEYWORDS for bound in place.pushed(name)):
        # Python does not compare an aware value with a naive one. In a union, a date would get a text with no time.
        zone, is_lax = zone or ("naive" if bound.utcoffset() is None else "aware"), False
    if zone == "naive" and place.schema.get("format") == shown_format:
        del place.schema["format"]  # It demands the offset that this type forbids.
        if "pattern" not in place.schema:
            place.schema["pattern"] = "^" + r"\d{4}-\d\d-\d\dT" * has_date + r"\d\d:\d\d:\d\d(\.\d+)?$"
            place.replace(pattern=None)
    place.drop_format(shown_format)
    decimals = 6 if place.core.get("microseconds_precision") == "error" else None
    return _Clock(has_date, tuple([_bound(*each) for each in conditions]), zone, is_lax, decimals)


def _clocks(clock: _Clock) -> Term:
    """The texts are cut wherever the set of offsets that keep a moment within the bounds changes."""
    decimals = clock.decimals or ("" if clock.is_exact else times.MOST_DECIMALS)
    shape = python_regex(rf"{_HOUR}:[0-5][0-9](?::[0-5][0-9](?:[.,][0-9]{{1,{decimals}}})?)?")
    end = _END if clock.has_date else DAY
    if clock.has_date:
        shape = sequence(times.date().agreed, python_regex("[Tt _]"), shape)
    fixed = clock.zone * SECOND if isinstance(clock.zone, int) else None
    offsets = [] if clock.zone == "naive" else [each * MINUTE for each in _CIVIL_OFFSETS] if fixed is None else [fixed]
    farthest = [-DAY + MINUTE, DAY - MINUTE] if offsets and fixed is None else []
    cuts = sorted({bound.cut_at(offset) for bound in clock.bounds for offset in (None, *offsets, *farthest)})
    cuts = [cut for cut in cuts if 0 < cut < end]

    def allows(moment: int, offset: int | None) -> bool:
        return all(bound.allows(moment, offset) for bound in clock.bounds)

    def naive(moment: int) -> Term:
        return EMPTY if clock.zone in (None, "naive") and allows(moment, None) else NOTHING

    def aware(moment: int) -> Term:
        if farthest and all(allows(moment, offset) for offset in farthest):
            return _any_offset(clock.is_exact)
        return any_text(text for offset in offsets if allows(moment, offset) for text in _spellings(offset))

    digits = [_digits(cut) if clock.has_date else _digits(cut)[8:] for cut in cuts]
    texts = ordered(shape, digits, [union(naive(cut), aware(cut)) for cut in (0, *cuts)])
    if clock.has_date and clock.is_lax:
        return union(texts, ordered(times.date().agreed, digits, list(map(naive, (0, *cuts)))))
    return texts


def _digits(moment: int) -> str:
    return "".join(filter(str.isdigit, (dt.datetime.min + moment * _MICROSECOND).isoformat(timespec="microseconds")))


def _any_offset(is_exact: bool) -> Term:
    minus = "\N{MINUS SIGN}" * is_exact
    return python_regex(f"[Zz]|[{minus}+-]{_HOUR}:?[0-5][0-9]")


@cache
def _spellings(offset: int) -> list[str]:
    hours, minutes = divmod(abs(offset) // MINUTE, 60)
    signs = "+" if offset > 0 else "-" if offset else "+-"
    return [f"{sign}{hours:02}{colon}{minutes:02}" for sign in signs for colon in (":", "")] + ["Z", "z"] * (not offset)


def _timestamps(clock: _Clock, first: int) -> Schema | bool:
    """Seconds or milliseconds since 1970, which pydantic reads as UTC."""
    if not clock.is_lax or clock.zone not in (None, "aware", 0) or clock.decimals:
        return False
    low = max([0, *(bound.cut_at(0) for bound in clock.bounds if bound.is_low)]) - _EPOCH
    high = min([_END, *(bound.cut_at(0) for bound in clock.bounds if not bound.is_low)]) - 1 - _EPOCH
    low, high = -(-low // SECOND), high // SECOND
    seconds = {"minimum": max(low, first), "maximum": min(high, _LAST_IN_SECONDS)}
    milliseconds = {"type": "integer", "minimum": max(low, _FIRST_TIMESTAMP) * 1000, "maximum": high * 1000}
    return {"anyOf": [seconds, milliseconds]}


def duration(place: TypePlace) -> None:
    if not _is_comparable(place, dt.timedelta):
        return
    _conditions(place, dt.timedelta)

    def measure(value: Any) -> int:
        return int(_adapter(dt.timedelta).validate_python(value) // _MICROSECOND)

    span = Interval.of(place, measure, 1)
    step = common_step(Fraction(measure(each)) for each in place.conditions("multiple_of"))
    low, high = map(int, span.within(-LONGEST, LONGEST))
    seconds: Schema = {"minimum": -_most_seconds(-low), "maximum": _most_seconds(high)}
    if step:
        seconds["multipleOf"] = _most_seconds(int(step))
    place.drop_format("duration")
    usual, exact = (
        Language.of("a valid duration", durations, span, step and int(step), each) for each in (False, True)
    )
    numbers = seconds if place.is_lax else False
    place.string_or_number(usual, numbers, (exact, numbers))


def _most_seconds(size: int) -> int | float:
    """The seconds in so many microseconds, rounded down where a float has too few digits for them."""
    return size / SECOND if size % SECOND and abs(size) < 10**15 else size // SECOND
