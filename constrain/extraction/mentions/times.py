"""Dates, times and durations as people write them: `7 June 2023`, `21.11.2024`, `8:30 pm`, `two hours`.

A pattern finds each one, Babel knows the months and the order of day and month, and dateutil reads it.
"""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex
from babel import Locale
from dateutil import parser

from constrain.extraction.mentions.mention import Mention, Span
from constrain.extraction.mentions.numbers import without_parts

_LANGUAGES = "en_GB", "en", "de", "fr", "es", "it", "pt", "nl", "sv", "da", "pl", "ru", "uk", "tr", "id"
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?:,?\s+(?:de\s+|of\s+)?(?P<year>\d{4})|,?\s+['’](?P<year>\d\d))?"
_FORMS = (
    r"(?P<year>\d{4})(?P<mark>[-/.])(?P<number>\d{1,2})(?P=mark)(?P<day>\d{1,2})",
    r"(?P<year>\d{4}) ?[年년] ?(?P<number>\d{1,2}) ?[月월] ?(?P<day>\d{1,2}) ?[日일]",
    r"(?P<first>\d{1,2})(?P<mark>[-/]|\. ?)(?P<second>\d{1,2})(?P=mark)(?P<year>\d{4}|\d\d)",
    r"(?P<day>\d{1,2})(?P<mark>[-/]?)(?P<month>\L<months>)(?P=mark)(?P<year>\d{4}|\d\d)",
    rf"{_DAY}\s+(?:of\s+|de\s+)?(?P<month>\L<months>)(?!\p{{L}})(?:\.(?=,? (?:de )?\d))?{_YEAR}",
    rf"(?P<month>\L<months>)\.?\s+(?:the\s+)?(?P<day>\d{{1,2}})(?:st|nd|rd|th)?{_YEAR}",
    r"(?:the day (?P<further>after|before) )?(?P<relative>yesterday|today|tonight|tomorrow)",
    r"(?P<weekday>(?:mon|tues|wednes|thurs|fri|satur|sun)day)(?<=(?P<last>last \w+)|)",
)
_OFFSETS = {"yesterday": -1, "today": 0, "tonight": 0, "tomorrow": 1}
_CLOCK = regex.compile(
    r"""(?ix) (?<![\d:.+]) (?<!:\d\d-(?=\d\d:\d\d)(?<=T.{8,16}))
    (?: (?P<hour>\d{1,2}) (?:[:.](?P<minute>\d\d))? (?::(?P<second>\d\d))? \ ?(?P<half>[ap])(?:m|\.m\.)
      | (?P<hour>\d{1,2}) : (?P<minute>\d\d) (?::(?P<second>\d\d(?:\.\d{1,9})?))? (?P<whole>\ uhr)?
      | (?P<hour>\d{1,2}) (?P<whole>h(?P<minute>\d\d)|(?:\.(?P<minute>\d\d))?\ uhr)
      | (?P<hour>\d{1,2}) \ o['’]clock
      | (?<!\p{L}) (?P<named>noon|midday|midnight) )
    (?-i: (?P<zone>Z|\ ?(?:UTC|GMT)(?:[-+]\d\d?(?::?\d\d)?)?
      | (?<=:\d\d:[\d.]+|(?=\ ?\+))\ ?[-+]\d\d:?\d\d(?!:)|\ [A-Z]{1,3}[SDE]?T) )?
    (?![\d\p{Latin}])"""
)
_HOURS_OF_ZONE = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_JOINT = regex.compile(r"(?i)T|[\s,]*(?:at|on|from|um|à|a las|@|[-–])?\s*")
_UNIT = regex.compile(r"(?i)[ -]?(w(?:eeks?|ks?)|d(?:ays?)?|h(?:ours?|rs?)?|min(?:ute)?s?|s(?:ec(?:ond)?s?)?)(?!\p{L})")
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}


class _Found(NamedTuple):
    span: Span
    readings: list[str]
    """In ISO's form."""

    is_assumed: bool


def dates_in(text: str, locale: Locale | None, today: dt.date | None) -> list[Mention]:
    return [_mention(each) for each in _dates(text, locale, today)]


def times_in(text: str, locale: Locale | None) -> list[Mention]:
    return [mention for each in _times(text, locale) for mention in _with_zones(each)]


def moments_in(text: str, locale: Locale | None, today: dt.date | None) -> list[Mention]:
    """A date with the time that stands beside it. With none, midnight is assumed."""
    dates, times = _dates(text, locale, today), _times(text, locale)
    moments = {date.span: _Found(date.span, [f"{day}T00:00:00" for day in date.readings], True) for date in dates}
    pairs = pairwise(sorted([*dates, *times]))
    for one, other in sorted(pairs, key=lambda pair: pair[0].span in moments):  # A time after its date wins.
        date, time = (one, other) if one.span in moments else (other, one)
        is_pair = date.span in moments and time.span not in moments
        if is_pair and _JOINT.fullmatch(text, one.span[1], other.span[0]):
            readings = [f"{day}T{clock}" for day in date.readings for clock in time.readings]
            moments[date.span] = _Found((one.span[0], other.span[1]), readings, date.is_assumed or time.is_assumed)
    return [mention for each in moments.values() for mention in _with_zones(each)]


def durations_in(text: str, numbers: list[Mention]) -> list[Mention]:
    found: list[tuple[Span, Decimal, bool]] = []
    for (start, end), readings, is_ambiguous in without_parts(numbers):
        if unit := _UNIT.match(text, end):
            seconds = Decimal(readings[0]) * _SECONDS[unit[1][0].lower()]
            if found and regex.fullmatch(r",? ?(?:and )?", text[found[-1][0][1] : start]):
                (start, _), earlier, was_ambiguous = found.pop()
                seconds, is_ambiguous = earlier + seconds, is_ambiguous or was_ambiguous
            found.append(((start, unit.end()), seconds, is_ambiguous))
    return [Mention(span, (f'"{_iso_duration(seconds)}"',), is_ambiguous) for span, seconds, is_ambiguous in found]


def _iso_duration(seconds: Decimal) -> str:
    days, hours, minutes = int(seconds // 86_400), int(seconds % 86_400 // 3600), int(seconds % 3600 // 60)
    clock = f"T{hours}H{minutes}M{(seconds % 60).normalize():f}S" if seconds % 86_400 else ""
    return f"P{days}D{clock}" if days or not clock else f"P{clock}"


def _mention(found: _Found) -> Mention:
    readings = tuple(f'"{each}"' for each in dict.fromkeys(found.readings))
    return Mention(found.span, readings, found.is_assumed or len(readings) > 1)


def _with_zones(found: _Found) -> Iterator[Mention]:
    """RFC 3339 wants an offset. Where the text has none and the schema insists, UTC is assumed."""
    yield _mention(found)
    if not regex.search(r"[-+]\d\d:\d\d$", found.readings[0]):
        yield _mention(_Found(found.span, [f"{each}Z" for each in found.readings], True))


@cache
def _months(locale: Locale | None) -> dict[str, int]:
    """The names in many languages. The locale's own come last, and so decide."""
    locales = [*map(Locale.parse, reversed(_LANGUAGES)), *filter(None, [locale])]
    return {
        name.lower().rstrip("."): number
        for each in locales
        for width in (("wide", "abbreviated") if each is locale or each.language in ("en", "de", "fr") else ("wide",))
        for context in ("format", "stand-alone")
        for number, name in each.months[context][width].items()
        if not name[0].isdigit()
    }


@cache
def _date_pattern(locale: Locale | None) -> regex.Pattern[str]:
    forms = "|".join(_FORMS)
    return regex.compile(
        rf"(?i)(?<![\d\p{{Latin}}]|\d[./])(?:{forms})(?!\d|[.:/]\d|(?!T\d)\p{{Latin}})", months=_months(locale)
    )


def _dates(text: str, locale: Locale | None, today: dt.date | None) -> list[_Found]:
    """`03/04/2024` is settled by the locale, or else by the text's other dates, such as `21/11/2024`."""
    matches = list(_date_pattern(locale).finditer(text))
    if locale:
        pattern = locale.date_formats["short"].pattern
        day_first = {pattern.index("d") < pattern.index("M")}
    else:
        pairs = [(int(each["first"]), int(each["second"])) for each in matches if each["first"]]
        day_first = {first > 12 for first, second in pairs if (first > 12) != (second > 12)}
    found: list[_Found] = []
    for each, following in pairwise([*matches, None]):
        if each is None or (each["weekday"] and following and not text[each.end() : following.start()].strip(", the")):
            continue  # The weekday of a date that is written out.
        if days := _days(each, locale, today or dt.date.today(), day_first):
            is_assumed = bool(each["weekday"]) or (not each["year"] and today is None)
            found.append(_Found(each.span(), [day.isoformat() for day in days], is_assumed))
    return found


def _days(found: regex.Match[str], locale: Locale | None, today: dt.date, day_first: set[bool]) -> list[dt.date]:
    default = dt.datetime.combine(today, dt.time())
    if found["relative"]:
        return [today + dt.timedelta(_OFFSETS[found["relative"].lower()] * (2 if found["further"] else 1))]
    if found["weekday"]:
        return [parser.parse(found["weekday"], default=default).date() - dt.timedelta(7 if found["last"] else 0)]
    if found["first"]:
        usual = "." in found["mark"] if len(day_first) != 1 else next(iter(day_first))
        orders = [(found["second"], found["first"]), (found["first"], found["second"])][:: 1 if usual else -1]
    else:
        orders = [(found["number"] or str(_months(locale).get(found["month"].lower(), 0)), found["day"])]
    year = parser.parserinfo().convertyear(int(found["year"] or today.year), len(found["year"] or "") != 2)
    days = []
    for month, day in orders:
        with suppress(ValueError):
            days.append(dt.date(year, int(month), int(day)))
    is_settled = len(day_first) == 1 or "." in (found["mark"] or "")
    return days[:1] if is_settled else days


def _times(text: str, locale: Locale | None) -> list[_Found]:
    has_24_hours = locale is not None and "H" in locale.time_formats["short"].pattern and locale.language != "en"
    found = []
    for each in _CLOCK.finditer(text):
        hour = int(each["hour"]) if each["hour"] else 0 if each["named"].lower() == "midnight" else 12
        is_plain = not (each["half"] or each["whole"] or each["named"] or each["second"] or has_24_hours)
        hours = [hour, hour + 12] if is_plain and 0 < hour < 12 and len(each["hour"]) == 1 else [hour]
        if each["half"] and hour <= 12:
            hours = [hour % 12 + 12 * (each["half"].lower() == "p")]
        zone = (each["zone"] or "").strip()
        offset = f"{_HOURS_OF_ZONE[zone]:+03}" if zone in _HOURS_OF_ZONE else regex.sub("^(?:UTC|GMT|Z)", "", zone)
        is_unknown = offset.isalpha()  # Such as CST, which is three zones.
        offset = "" if is_unknown else offset or ("+00" if zone else "")
        with suppress(ValueError):
            clocks = [parser.parse(f"{one}:{each['minute'] or '00'}:{each['second'] or '00'}{offset}") for one in hours]
            found.append(_Found(each.span(), [clock.timetz().isoformat() for clock in clocks], is_unknown))
    return found
