"""Numbers and times are read as the text writes them. Babel's formatting is the oracle for the locales."""

import datetime as dt
import json
import random
from decimal import Decimal

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal

from constrain.extraction.document import Conventions, SourceText
from constrain.extraction.mentions.numbers import without_parts

TODAY = dt.date(2024, 11, 21)


def read(kind, text, locale=None, today=None):
    """The words, the readings and the doubt of each longest mention."""
    document = SourceText(text, Conventions.of(locale, today))
    found = {}
    for each in without_parts(document.mentions(kind)):
        found.setdefault(each.span, (document[each.span], [*map(json.loads, each.readings)], each.is_ambiguous))
    return list(found.values())


@pytest.mark.parametrize(
    ("text", "words", "value"),
    [
        ("It costs $1,099.", "1,099", 1099),
        ("Summe 1.234,50 EUR", "1.234,50", 1234.5),
        ("CHF 1'250.75", "1'250.75", 1250.75),
        ("₹12,34,567 in all", "12,34,567", 1234567),
        ("We need two.", "two", 2),
        ("Twenty-two came", "Twenty-two", 22),
        ("three hundred and five sheep", "three hundred and five", 305),
        ("a loss of -$40.5", "-$40.5", -40.5),
        ("it was minus four", "minus four", -4),
        ("raised $2.5 million", "2.5 million", 2_500_000),
        ("pays 85k", "85k", 85_000),
        ("add 1 1/2 cups", "1 1/2", 1.5),
        ("about 3.2e-08", "3.2e-08", 3.2e-08),
        ("a 34-year-old", "34", 34),
        ("only .5 left", ".5", 0.5),
    ],
)
def test_a_number(text, words, value):
    assert read("number", text) == [(words, [value], False)]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("date", "7 June 2023", "2023-06-07"),
        ("date", "21.11.2024", "2024-11-21"),
        ("date", "Sept 12, 2022", "2022-09-12"),
        ("date", "5th of May 2024", "2024-05-05"),
        ("date", "3. März 2021", "2021-03-03"),
        ("date", "11/21/24", "2024-11-21"),
        ("date", "17-Nov-23", "2023-11-17"),
        ("date", "2024年3月5日", "2024-03-05"),
        ("time", "8:30 pm", "20:30:00"),
        ("time", "12 a.m.", "00:00:00"),
        ("time", "14:05 CET", "14:05:00+01:00"),
        ("time", "noon", "12:00:00"),
        ("date-time", "March 3, 2025 at 9am UTC", "2025-03-03T09:00:00+00:00"),
        ("date-time", "2025-03-03T09:15:00-05:00", "2025-03-03T09:15:00-05:00"),
        ("duration", "two hours and 15 minutes", "PT2H15M0S"),
        ("duration", "3 weeks", "P21D"),
    ],
)
def test_a_time(kind, text, value):
    assert read(kind, f"It is {text} now") == [(text, [value], False)]


@pytest.mark.parametrize(
    ("kind", "text", "values"),
    [
        ("date", "03/04/2024", ["2024-03-04", "2024-04-03"]),
        ("number", "1.234", [1.234, 1234]),
        ("number", "($75.00)", [75, -75]),
        ("time", "7:30", ["07:30:00", "19:30:00"]),
        ("time", "9:00 am CST", ["09:00:00"]),
        ("date-time", "7 June 2023", ["2023-06-07T00:00:00"]),
    ],
)
def test_what_is_ambiguous_is_flagged(kind, text, values):
    assert [each[1:] for each in read(kind, text)] == [(values, True)]


def test_the_rest_of_the_text_settles_the_order_and_the_decimal_mark():
    assert read("date", "03/04/2024 to 21/04/2024")[0][1:] == (["2024-04-03"], False)
    assert read("number", "1.234 or 0,5")[0][1:] == ([1234], False)


@pytest.mark.parametrize(("text", "day"), [("tomorrow", "2024-11-22"), ("3 March", "2024-03-03")])
def test_today_settles_what_is_relative(text, day):
    assert read("date", text, today=TODAY) == [(text, [day], False)]
    assert read("date", text)[0][2]


@pytest.mark.parametrize("text", ["31 June 2023", "version 1.2.3", "192.168.10.20", "555-0142", "you may 300"])
def test_what_is_no_date(text):
    assert read("date", text) == []


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "en_IN", "de_DE", "de_CH", "fr_FR", "es_ES", "pt_BR", "nl", "ja"])
def test_what_a_locale_writes_is_read_back(locale):
    draws = random.Random(locale)
    for _ in range(40):
        number = Decimal(draws.randrange(10 ** draws.randint(1, 9))).scaleb(-draws.randint(0, 3))
        written = format_decimal(number, locale=locale)
        assert read("number", f"x {written} x", locale) == [(written, [float(number)], False)]
        day = dt.date(2000, 1, 1) + dt.timedelta(draws.randrange(11_000))
        written = format_date(day, draws.choice(["short", "medium", "long"]), locale)
        assert read("date", f"x {written} x", locale) == [(written, [day.isoformat()], False)]
