"""Python types, each with a way to draw JSON texts as models write them. Some of the texts are not valid."""

import base64
import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Hashable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Strict,
    StringConstraints,
    Tag,
    WithJsonSchema,
    WrapValidator,
)
from pydantic_core import to_jsonable_python
from typing_extensions import TypeAliasType, TypedDict

from constrain import Choice, Contains, Excludes, Regex, Substring

AFTER, BEFORE = AfterValidator(lambda value: value), BeforeValidator(lambda value: value)
AROUND = WrapValidator(lambda value, handler: handler(value))
NOON = dt.datetime(2024, 2, 29, 12)
EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))
ZONES = [None, None, dt.UTC, EAST, *(dt.timezone(dt.timedelta(hours=hours)) for hours in (-11, -3.5, 1, 14))]


def where(kind, *more, **conditions):
    return Annotated[kind, *more, Field(**conditions)]


def configured(kind, **config):
    return pydantic.TypeAdapter(kind, config=ConfigDict(**config))


def among(*values):
    """Each is tried. A model may write any of them."""
    return lambda rng: values


def around(rng, sizes=(0, 1, 10**6, 6 * 10**7, 36 * 10**8, 864 * 10**8, 10**14)):
    return dt.timedelta(microseconds=rng.choice(sizes) * rng.randint(-20, 20))


def moments(rng):
    moment = (NOON + around(rng)).replace(tzinfo=rng.choice(ZONES))
    spelt = [moment.isoformat(timespec=unit) for unit in ("auto", "minutes", "milliseconds")]
    compact = moment.strftime("%Y-%m-%dT%H:%M:%S%z")
    return [to_jsonable_python(moment), str(moment), *spelt, compact, spelt[0].lower(), spelt[0][:10]]


def zoned_moments(rng):
    return moments(rng)[:-1]


def timestamps(rng):
    seconds = max(int((NOON + around(rng)).replace(tzinfo=dt.UTC).timestamp()), 10**8)
    return [*moments(rng), seconds, seconds * 1000]


def clocks(rng):
    return [text[11:] for text in zoned_moments(rng)]


def days(rng):
    day = (NOON + around(rng, [864 * 10**8, 10**14])).date()
    return [str(day), "2024-03-09", f"{day}T00:00:00", f"{day}T00:00:00Z", "2023-02-29"]


def spans(rng):
    span = dt.timedelta(hours=1) + around(rng)
    seconds = span.total_seconds()
    whole = [f"PT{int(seconds) // size}{unit}" for unit, size in (("H", 3600), ("M", 60), ("S", 1))]
    return [to_jsonable_python(span), str(span), seconds, *whole, f"P{span.days}D", "PT1.5H", "P2W", "01:30", "2 days"]


def decimals(rng):
    number = Decimal(rng.randint(-30, 1100) * rng.choice([0, 1, 1, 5, 25])).scaleb(-rng.choice([0, 1, 2, 2, 3, 8]))
    numbers = [float(number) if number % 1 else int(number)] if abs(number) > 0.001 else []
    return [str(number), f"{number:f}", f"{number:.2f}", str(number.normalize()), *numbers, "1.123456789012345678"]


def numbers(rng):
    return [rng.randint(-3, 13), rng.randint(-30, 130) / 10, rng.randint(0, 40) / 4, 0, 10, 85]


def words(rng):
    letters = rng.choice(["ab", "abAB", "ab12", "aé٣_", "ab \n", "a😀ß"])
    return ["".join(rng.choices(letters, k=rng.randint(0, 5))), "Lisbon", " ab ", "1234", "north", None]


def lists(rng):
    return [rng.choices([1, 2, 3, 4], k=rng.randint(0, 4)), "abc", "a"]


def distinct_lists(rng):
    return [rng.sample([1, 2, 3, 4], k=rng.randint(0, 4))]


def keyed(draw):
    return lambda rng: [{str(key): 1} for key in draw(rng) if key is not None]


def encoded(encode):
    def draw(rng):
        texts = [text.encode() for text in words(rng)[:3]]
        return [encode(data).decode() for data in (*texts, rng.randbytes(rng.randint(0, 5)))]

    return draw


def identifiers(rng):
    value = uuid.UUID(int=rng.getrandbits(128), version=rng.choice([1, 4]))
    return [str(value), str(value).upper(), value.hex, value.urn]


def networks(rng):
    texts = []
    for kind, bits in (ipaddress.IPv4Address, 32), (ipaddress.IPv6Address, 128):
        zeros = rng.randint(0, bits)
        address = kind((rng.getrandbits(bits) & ~(0xFFFFFFFF << rng.choice([64, 200]))) >> zeros << zeros)
        prefix = min(max(bits - zeros + rng.randint(-3, 3), 0), bits)
        texts += [str(address), f"{address}/{prefix}", f"{address.exploded}/{prefix}"]
    return texts


URLS = among(
    "https://example.com",
    "HTTP://Example.COM:8080/a?b=c#d",
    "https://de.wikipedia.org/wiki/Köln",
    "https://www.münchen.de/",
    "https://r3---sn.example.com/a b?q=[1]|100%",
    "https://163.com/東京",
    "http://[::1]/",
    "ftp://me:word@10.0.0.1/x",
    "mailto:someone@example.com",
    "file:///C:/My Files/notes.txt",
    "s3://bucket/key",
    "postgresql+asyncpg://me:word@one.example.com:5432,two.example.com/shop",
    "example.com",
    "https://example.com:99999",
)
PLAIN_URLS = among("https://example.com", "https://example.com/a?b#c", "https://example.com/abcdefghijklmnopqrstuv")
EMAILS = "first.last+tag@mail.example.com", "José.Ñu@example.es", "info@bücher.de", "иван@пример.рф", "a@b", "a..b@c.de"


class Floor(enum.IntEnum):
    GROUND = 0
    FIRST = 1


class Colour(enum.StrEnum):
    RED = "red"
    YELLOW = "yellow"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Letter(BaseModel):
    kind: Literal["letter"] = "letter"
    grams: int


class Link(BaseModel):
    kind: Literal["link"] = "link"
    link: pydantic.HttpUrl


class Flat(BaseModel):
    x: int


class Raised(BaseModel):
    x: int
    z: int


class Renamed(BaseModel, populate_by_name=True, extra="forbid"):
    first_name: str = Field(alias="firstName")
    age: int = Field(0, validation_alias=AliasChoices("years", "age_in_years"), ge=0)


class Shouted(BaseModel, alias_generator=str.upper, populate_by_name=True, extra="forbid"):
    a: int
    b: int = 0
    c: int = 0
    d: int = 0
    e: int


class Nested(BaseModel):
    city: str = Field(validation_alias=AliasPath("address", "city"))
    second: int = Field(validation_alias=AliasPath("address", "floors", 1))
    note: bool = Field(False, validation_alias=AliasChoices(AliasPath("more", "note"), "note"))


class Trimmed(BaseModel, str_strip_whitespace=True, str_max_length=40):
    name: str = Field(min_length=2, alias="Name")


@dataclasses.dataclass
class Building:
    entrance: Floor
    wings: dict[Floor, "Building"]
    name: str = ""
    area: int = dataclasses.field(default=0, init=False)


class Estate(BaseModel, str_max_length=3, extra="forbid"):
    main: Building


class Point(NamedTuple):
    x: where(int | float, ge=0)
    when: dt.time | None = None


class Shift(TypedDict):
    starts: dt.datetime


Score = TypeAliasType("Score", int | float)
Address = TypeAliasType("Address", ipaddress.IPv4Network)
Post = Annotated[Letter | Link, Field(discriminator="kind")]
Shape = Annotated[
    Annotated[Flat, Tag("flat")] | Annotated[Raised, Tag("raised")],
    Discriminator(lambda value: "raised" if "z" in value else "flat"),
]
HOUR = dt.timedelta(hours=1)

CASES = {
    "datetime": (dt.datetime, timestamps),
    "strict datetime": (Annotated[dt.datetime, Strict()], timestamps),
    "naive datetime": (pydantic.NaiveDatetime, timestamps),
    "aware datetime": (pydantic.AwareDatetime, timestamps),
    "past datetime": (pydantic.PastDatetime, moments),
    "future datetime": (pydantic.FutureDatetime, among("2999-01-01T00:00", "2999-01-01T00:00Z", "2001-01-01T00:00")),
    "naive bounds": (where(dt.datetime, gt=NOON - HOUR, le=NOON + 30 * HOUR), timestamps),
    "aware bound": (where(dt.datetime, le=NOON.replace(tzinfo=EAST)), timestamps),
    "datetime after a validator": (where(dt.datetime, AFTER, ge=NOON), zoned_moments),
    "time": (dt.time, clocks),
    "time bounds": (where(dt.time, ge=dt.time(9), lt=dt.time(12, 0, 5)), clocks),
    "aware time bound": (where(dt.time, gt=dt.time(11, tzinfo=dt.UTC)), clocks),
    "date": (dt.date, days),
    "strict date": (Annotated[dt.date, Strict()], days),
    "past date": (pydantic.PastDate, days),
    "date bounds": (where(dt.date, gt=dt.date(2024, 2, 28), le=dt.date(2024, 3, 9)), days),
    "timedelta": (dt.timedelta, spans),
    "positive timedelta": (where(dt.timedelta, gt=dt.timedelta(0)), spans),
    "timedelta bounds": (where(dt.timedelta, ge=-2 * HOUR, lt=400 * 24 * HOUR + HOUR / 2), spans),
    "short timedelta": (where(dt.timedelta, Strict(), gt=HOUR / 2, le=HOUR), spans),
    "decimal": (Decimal, decimals),
    "price": (where(Decimal, max_digits=5, decimal_places=2), decimals),
    "few digits": (where(Decimal, max_digits=3), decimals),
    "no whole digit": (where(Decimal, max_digits=2, decimal_places=2), decimals),
    "many digits": (where(Decimal, max_digits=30, decimal_places=18), decimals),
    "decimal bounds": (where(Decimal, gt=Decimal("-0.25"), le=100), decimals),
    "decimal step": (where(Decimal, multiple_of=Decimal("0.15"), ge=0), decimals),
    "decimal after a validator": (where(Decimal, AFTER, ge=0.1, max_digits=4, decimal_places=2), decimals),
    "fraction": (Fraction, among("1/3", "-22/7", "0.5", 0.25, 2, "1/0")),
    "fraction bounds": (where(Fraction, gt=0, le=Fraction(1, 3)), among("1/3", "1/2", "0.3", 0.25, "0/4", "7/100")),
    "complex": (complex, among("1+2j", "(1-2.5j)", "1e-08j", "3", 1.5, "1 + 2j")),
    "int": (int, among(0, -20, 10**30, 1.5)),
    "finite float": (pydantic.FiniteFloat, among(3.2e-08, 1e300, 0.1 + 0.2, 5)),
    "open bounds": (where(float, gt=0, lt=1), among(1e-300, 0.9999999999999999, 0, 1)),
    "strict int": (pydantic.StrictInt, among(1, -20, 1.5, "1")),
    "float step": (where(float, multiple_of=0.1), among(0.3, 123456.7, 20_000_000, 0.35)),
    "bounds on a union": (where(int | float, ge=0, le=10), numbers),
    "bounds on an alias": (tuple[where(Score, gt=0), Score], lambda rng: [[each, -1] for each in numbers(rng)]),
    "bounds after validators": (where(int, Field(ge=1), AFTER, AROUND, ge=3, lt=9, multiple_of=2), among(*range(12))),
    "bounds on an enum": (where(Floor, ge=1), among(0, 1, 2)),
    "lengths on a union": (where(str | list[int], min_length=2, max_length=3), lists),
    "lengths after a validator": (where(dict[str, int], BEFORE, max_length=1), among({}, {"a": 1}, {"a": 1, "b": 2})),
    "lengths of a sequence": (where(Sequence[int], min_length=1, max_length=2), lists),
    "lengths of a deque": (where(collections.deque[int], AFTER, max_length=2), lists),
    "lengths of a secret": (where(pydantic.SecretStr, min_length=2, max_length=4), words),
    "own schema": (Annotated[str, Field(max_length=3), AFTER, WithJsonSchema({"type": "string"})], words),
    "flags": (where(str, pattern=re.compile("^[a-z]+$", re.IGNORECASE)), words),
    "Python's dialect": (where(str, pattern=re.compile(r"\A(?!b)[a-z]{2,8}\Z")), words),
    "Python's end": (configured(where(str, pattern="^[ab]*$"), regex_engine="python-re"), words),
    "Rust's dialect": (where(str, pattern=r"^\w+\d?$"), words),
    "Rust's classes": (where(str, pattern=r"(?i)^[[:alpha:]\p{So}]+\z"), words),
    "pattern after a validator": (where(str, AFTER, pattern="^[^A]", max_length=4), words),
    "stripped": (Annotated[str, StringConstraints(strip_whitespace=True, pattern="^a", max_length=2)], words),
    "limits of a config": (configured(str | None, str_min_length=2, str_max_length=4), words),
    "bytes": (where(bytes, min_length=3, max_length=5), words),
    "bytes in base64": (
        configured(where(bytes, max_length=4), val_json_bytes="base64", ser_json_bytes="base64"),
        encoded(base64.b64encode),
    ),
    "bytes in hex": (
        configured(where(bytes, min_length=2), val_json_bytes="hex", ser_json_bytes="hex"),
        encoded(base64.b16encode),
    ),
    "Base64Bytes": (where(pydantic.Base64Bytes, min_length=2, max_length=4), encoded(base64.b64encode)),
    "Base64Str": (pydantic.Base64Str, encoded(base64.b64encode)),
    "Base64UrlStr": (pydantic.Base64UrlStr, encoded(base64.urlsafe_b64encode)),
    "ByteSize": (pydantic.ByteSize, among("1KB", "1.5 GiB", "20", 5, "1 kilo", -1)),
    "ByteSize bounds": (
        where(pydantic.ByteSize, ge=1000, le=2**20),
        among("1KB", "1 MiB", "1.1MB", "0.5 MB", 999, 1000),
    ),
    "UUID": (uuid.UUID, identifiers),
    "UUID4": (pydantic.UUID4, identifiers),
    "AnyUrl": (pydantic.AnyUrl, URLS),
    "HttpUrl": (pydantic.HttpUrl, URLS),
    "FileUrl": (pydantic.FileUrl, URLS),
    "PostgresDsn": (pydantic.PostgresDsn, URLS),
    "strict URL": (Annotated[pydantic.AnyHttpUrl, Strict()], PLAIN_URLS),
    "short URL": (where(pydantic.HttpUrl, max_length=30), PLAIN_URLS),
    "EmailStr": (pydantic.EmailStr, among(*EMAILS)),
    "NameEmail": (pydantic.NameEmail, among(*EMAILS, "Ada King <ada@example.com>", '"King, A." <ada@example.com>')),
    "IP address": (pydantic.IPvAnyAddress, networks),
    "IP interface": (pydantic.IPvAnyInterface, networks),
    "IP network": (pydantic.IPvAnyNetwork, networks),
    "IPv4 network": (tuple[Address, Address], lambda rng: [[text, text] for text in networks(rng)]),
    "IPv6 network": (ipaddress.IPv6Network, networks),
    "ZoneInfo": (zoneinfo.ZoneInfo, among("Europe/Lisbon", "UTC", "America/Argentina/Salta", "Mars/Olympus")),
    "Path": (pathlib.Path, among("/srv/é.txt", "C:\\notes", "")),
    "Pattern": (re.Pattern, among(r"^\d+$", "(?i)ab", "(")),
    "Flag": (Access, among(0, 1, 3, 4)),
    "members in a Literal": (Literal[Colour.RED, Floor.FIRST], among("red", "yellow", 0, 1)),
    "Hashable": (Hashable, among(1, "a", [1])),
    "set": (set[int], lists),
    "set of anything": (set, among([1, "a"], [[1]])),
    "set with lengths": (where(frozenset[int], min_length=2, max_length=3), distinct_lists),
    "int keys": (collections.Counter[int], keyed(among(-3, 0, 10**25, "x"))),
    "int keys with bounds": (dict[where(int, gt=2, le=5000, multiple_of=3), int], keyed(among(0, 3, 4, 4998, 5001))),
    "float keys": (dict[where(float, ge=0.5, lt=10), int], keyed(numbers)),
    "decimal keys": (dict[where(Decimal, decimal_places=1), int], keyed(decimals)),
    "bool keys": (dict[bool, int], keyed(among("true", "False", "maybe"))),
    "enum keys": (dict[Colour | Floor, int], keyed(among("red", 1, 2, "blue"))),
    "datetime keys": (dict[dt.datetime | None, int], keyed(moments)),
    "keys with a pattern": (dict[where(str, pattern="^a", max_length=3), int], keyed(words)),
    "tags": (Post, among({"kind": "letter", "grams": 20}, {"grams": 20}, {"kind": "link", "link": "a"})),
    "function for tags": (Shape, among({"x": 1}, {"x": 1, "z": 2}, {"z": 2})),
    "aliases": (
        Renamed,
        among({"firstName": "A", "years": 3}, {"first_name": "A", "age": 3}, {"firstName": "A", "age": -1}, {"age": 3}),
    ),
    "many aliases": (Shouted, among({"A": 1, "C": 2, "E": 3}, {"a": 1, "d": 2, "e": 3}, {"a": 1}, {"A": 1, "E": "x"})),
    "alias paths": (
        Nested,
        among(
            {"address": {"city": "Oslo", "floors": ["any", 2]}, "more": {"note": True}},
            {"address": {"city": "Oslo", "floors": [1, 2, 3]}, "note": True},
            {"address": {"city": "Oslo", "floors": [1]}},
            {"city": "Oslo", "second": 2},
        ),
    ),
    "model with stripping": (Trimmed, among({"Name": "a b "}, {"Name": "a "}, {"name": "ab"})),
    "inherited config": (
        Estate,
        among(*({"main": {"entrance": 0, "wings": {}} | more} for more in ({"name": "abc"}, {"name": "abcd"}, {}))),
    ),
    "named tuple": (Point, among([1], [0.5, "09:30"], [-1])),
    "typed dict": (Shift, lambda rng: [{"starts": each} for each in moments(rng)]),
    "Regex": (Annotated[str, Regex("[0-9]{4}|[a-b]*")], words),
    "Regex with lengths": (where(str, Field(min_length=2), Regex(r"\w+"), max_length=4, pattern="^[^b]"), words),
    "Choice or None": (Annotated[str | None, Choice(["Lisbon", "north"])], words),
    "combination": (list[Annotated[str, Contains("a") & Excludes("b") | "1234"]], lambda rng: [words(rng)[:1]]),
    "Substring": (where(str, Substring('He said "ab" in\nLisbon, aé 1234'), min_length=1), words),
    "Regex on keys": (dict[Annotated[str, Regex("[a-z]+")], int], keyed(words)),
    "Regex on an enum": (Annotated[Colour, Regex("r.*")], among("red", "yellow")),
    "Regex on a secret": (Annotated[pydantic.SecretStr, Regex("[ab]+"), AFTER], words),
    "Any with bounds": (where(Any, ge=2), numbers),
}


def adapter_of(annotation):
    return annotation if isinstance(annotation, pydantic.TypeAdapter) else pydantic.TypeAdapter(annotation)


def texts_of(draw, rng, rounds):
    return list(dict.fromkeys(json.dumps(value, ensure_ascii=False) for _ in range(rounds) for value in draw(rng)))


def is_read(adapter, text):
    try:
        adapter.validate_json(text)
    except (pydantic.ValidationError, TypeError):
        return False
    return True
