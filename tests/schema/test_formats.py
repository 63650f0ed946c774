"""Formats against `jsonschema_rs`, `jsonschema`, pydantic, the standard library and the official suite."""

import calendar
import datetime
import ipaddress
import random
import re
import uuid
from urllib.parse import urlsplit

import jsonschema
import jsonschema_rs
import pydantic
import pytest

from constrain import Limits
from constrain.automata import NOTHING, Term, char_sets, derive, matches, moves, partition, shortest
from constrain.schema.formats import FORMAT_NAMES, string_format
from support.public_data import suite_groups

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

LIMITS = Limits()
PYTHON_READERS = {
    "date": (datetime.date, datetime.date.fromisoformat),
    "date-time": (datetime.datetime, datetime.datetime.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "duration": (datetime.timedelta, str),
    "ipv4": (ipaddress.IPv4Address, ipaddress.IPv4Address),
    "ipv6": (ipaddress.IPv6Address, ipaddress.IPv6Address),
    "regex": (re.Pattern, re.compile),
    "uri": (pydantic.AnyUrl, lambda text: urlsplit(text).port),
    "uuid": (uuid.UUID, uuid.UUID),
}
ORDINARY = {
    "date": ["2024-02-29", "0001-01-01"],
    "date-time": ["2024-02-29T23:59:59.123Z", "1999-12-31T00:00:00-08:00"],
    "duration": ["P1Y2M3DT4H5M6S", "P2W", "PT999999999S", "P999999Y9999999M9999999DT99999H9999999M999999999S"],
    "email": ["first.last+tag@mail.example.com", "a" * 64 + "@" + "b" * 63 + ".testing"],
    "hostname": ["localhost", "a-1.example.com", "a" * 63 + ".b"],
    "idn-email": ["someone@example.org"],
    "idn-hostname": ["bücher.example", "пример.рф", "例え.テスト", "مثال.com"],
    "ipv4": ["192.168.0.255"],
    "ipv6": ["2001:db8::8a2e:370:7334", "::ffff:10.0.0.1", "1:2:3:4:5:6:7:8"],
    "iri": ["https://example.org/wiki/Köln?q=é#ü"],
    "iri-reference": ["../Köln"],
    "json-pointer": ["/a~1b/0", ""],
    "regex": [r"^(?:[a-z0-9_-]{3,16}|\d+(\.\d{2})?)$"],
    "relative-json-pointer": ["10/a", "0#"],
    "time": ["23:59:59Z", "08:30:06.25+05:30"],
    "uri": ["https://me@www.example.com:8080/a/b%20c?d=e#f", "mailto:a@b.c", "file:///etc/hosts", "http://[::1]/"],
    "uri-reference": ["../a/b?c#d", "//example.com"],
    "uri-template": ["/users/{id}{?fields*,q:3}"],
    "uuid": ["123e4567-e89b-12d3-A456-426614174000"],
}


def judge(name: str):
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True).is_valid


def random_member(rng: random.Random, term: Term, start: str) -> str:
    """Follow `start` as far as the term allows, wander, and take the shortest way out."""
    text = ""
    for character in start:
        if (following := derive(term, ord(character))) is NOTHING:
            break
        text, term = text + character, following
    loyalty = rng.choice([0, 0, 0.95])
    for _ in range(rng.choice([0, 2, 10, 30, 90])):
        if not (found := moves(term)):
            break
        staying = [move for move in found if text and ord(text[-1]) in move[0]]
        charset, term = rng.choice(staying if staying and rng.random() < loyalty else found)
        low, high = rng.choice(charset.ranges)
        text += chr(rng.choice([low, high, rng.randint(low, high)]))
    return text + shortest(term, LIMITS)


def random_members(name: str, term: Term, count: int) -> list[str]:
    rng = random.Random(name)
    starts = [example[: rng.randint(0, len(example))] for example in rng.choices(ORDINARY[name], k=count)]
    return [random_member(rng, term, start) for start in starts]


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_exact_members_are_valid(name: str) -> None:
    form, is_valid = string_format(name), judge(name)
    assert form.exact.is_plain
    for text in random_members(name, form.exact, 300):
        assert is_valid(text), text
        assert matches(form.possible, text), text


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_agreed_members_pass_every_reader(name: str) -> None:
    form, is_valid = string_format(name), judge(name)
    annotation, parse = PYTHON_READERS.get(name, (str, str))
    adapter = pydantic.TypeAdapter(annotation)
    assert form.agreed.is_plain
    assert all(matches(form.agreed, text) for text in ORDINARY[name])
    for text in ORDINARY[name] + random_members(name, form.agreed, 300):
        assert is_valid(text), text
        assert matches(form.exact, text), text
        jsonschema.Draft202012Validator.FORMAT_CHECKER.check(text, name)
        adapter.validate_python(text)
        parse(text)


# The judge is looser than the standards on these, which the official suite decides instead.
@pytest.mark.parametrize("name", [name for name in FORMAT_NAMES if name not in ("idn-email", "idn-hostname", "regex")])
def test_near_misses_are_judged_alike(name: str) -> None:
    rng, form, is_valid = random.Random(0), string_format(name), judge(name)
    for text in random_members(name, form.exact, 300):
        cut = rng.randint(0, len(text))
        changed = text[:cut] + rng.choice(["", *'01269afT-+.:/@%[]{}" ']) + text[cut + rng.randrange(2) :]
        assert form.is_valid(changed) == is_valid(changed), changed


@pytest.mark.parametrize("name", ["time", "idn-email"])
def test_deferred_parts_declare_their_lengths_and_sets(name: str) -> None:
    start = string_format(name).exact
    classes = partition(char_sets(start))
    for text in random_members(name, start, 60):
        term = start
        for character in text:
            assert term.min_length == len(shortest(term, LIMITS))
            assert not any(part & charset and part - charset for charset, _ in moves(term) for part in classes)
            term = derive(term, ord(character))


def test_dates_follow_the_calendar() -> None:
    date = string_format("date")
    for year in range(10000):
        assert matches(date.exact, f"{year:04}-02-29") == calendar.isleap(year)
    for month in range(1, 13):
        days = [day for day in range(40) if matches(date.agreed, f"2023-{month:02}-{day:02}")]
        assert days == list(range(1, calendar.monthrange(2023, month)[1] + 1))
    assert not matches(date.agreed, "0000-01-01")


def test_leap_seconds_fall_at_the_end_of_the_utc_day() -> None:
    time, is_valid = string_format("time"), judge("time")
    clocks = [f"{hour:02}:{minute:02}" for hour in (0, 1, 11, 12, 22, 23) for minute in (0, 1, 29, 30, 58, 59)]
    texts = [f"{clock}:60.5{sign}{offset}" for clock in clocks for sign in "+-" for offset in clocks]
    assert [text for text in texts if matches(time.exact, text)] == list(filter(is_valid, texts)) != []
    assert not any(matches(time.agreed, text) for text in texts)


def test_unknown_formats_have_no_language() -> None:
    assert string_format("phone-number") is None


def test_the_official_suite() -> None:
    cases = [
        (form, test)
        for group in suite_groups("2020-12", optional=True)
        if group["file"].startswith("optional/format/") and (form := string_format(group["schema"].get("format")))
        for test in group["tests"]
        if isinstance(test["data"], str)
    ]
    assert len(cases) > 400
    assert [test["data"] for form, test in cases if form.is_valid(test["data"]) != test["valid"]] == []
