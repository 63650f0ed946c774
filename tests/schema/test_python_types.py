"""Whatever is generated for a Python type has to parse as that type, forced endings included."""

import copy
import dataclasses
import datetime
import enum
import json
import pickle
import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field

import constrain
from constrain import InvalidError, JsonSchema
from support.reference import BYTES, accepts, allowed

POOLS = b'"[]{},: ', b"0123456789.-", bytes(range(128)), bytes(range(256))


class Floor(enum.IntEnum):
    GROUND = 0
    FIRST = 1


class Letter(BaseModel):
    kind: Literal["letter"] = "letter"
    grams: int


class Link(BaseModel):
    kind: Literal["link"] = "link"
    url: pydantic.HttpUrl


class Trimmed(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)
    name: str = Field(min_length=2, alias="Name")


@dataclasses.dataclass
class Building:
    entrance: Floor
    wings: dict[Floor, "Building"]
    site: pydantic.HttpUrl | None = None


Price = Annotated[Decimal, Field(max_digits=5, decimal_places=2)]
Spring = Annotated[datetime.date, Field(gt=datetime.date(2024, 2, 28), le=datetime.date(2024, 5, 9))]
Post = Annotated[Letter | Link, Field(discriminator="kind")]

# Each type, with a text that must stay possible.
TYPES = [
    (pydantic.HttpUrl, '"https://example.com:8080/a?b=c#d"'),
    (pydantic.AnyUrl, '"mailto:someone@example.com"'),
    (pydantic.FileUrl, '"file:///srv/notes.txt"'),
    (pydantic.PostgresDsn, '"postgresql+asyncpg://me:word@db.example.com:5432/shop"'),
    (pydantic.UUID4, '"9b2f6c1e-7d3a-4c55-8e01-2a6b9c0d4f17"'),
    (pydantic.IPvAnyAddress, '"::1"'),
    (pydantic.Base64Bytes, '"aGk="'),
    (Annotated[bytes, Field(max_length=3)], '"abc"'),
    (Decimal, '"-12.50"'),
    (Price, "999.99"),
    (Annotated[Decimal, Field(max_digits=3)], "1.25"),
    (Annotated[Decimal, Field(max_digits=2, decimal_places=2)], "0.25"),
    (Annotated[Decimal, Field(gt=0, le=100)], "100"),
    (Fraction, '"1/3"'),
    (complex, '"1+2j"'),
    (pydantic.NaiveDatetime, '"2024-02-29T23:59:59.5"'),
    (pydantic.PastDate, '"1999-12-31"'),
    (Spring, '"2024-02-29"'),
    (datetime.timedelta, '"P1DT2H"'),
    (dict[int, bool], '{"-3": true, "0": false}'),
    (dict[pydantic.PositiveInt, bool], '{"12": true}'),
    (dict[Annotated[int, Field(ge=3, lt=9)], bool], '{"3": true, "8": true}'),
    (dict[float, bool], '{"0.5": true}'),
    (dict[Decimal, bool], '{"0.5": true}'),
    (dict[bool, int], '{"true": 1}'),
    (dict[pydantic.HttpUrl, int], '{"http://example.com": 1}'),
    (dict[int | str, int], '{"one": 1}'),
    (Counter[int], '{"7": 2}'),
    (set, '[1, "a"]'),
    (Post, '{"kind": "letter", "grams": 20}'),
    (Trimmed, '{"Name": "a b"}'),
    (Building, '{"entrance": 0, "wings": {"1": {"entrance": 1, "wings": {}}}}'),
]


def walk(compiled, rng, length):
    matcher, text = compiled.matcher(), b""
    while len(text) < length and (choices := sorted(allowed(matcher, BYTES) - set(BYTES.eos_ids))):
        pool = rng.choice(POOLS)
        byte = rng.choice([each for each in choices if each in pool] or choices)
        assert matcher.advance(byte)
        text += bytes([byte])
    return (text + matcher.completion()).decode()


@pytest.mark.parametrize(("annotation", "example"), TYPES, ids=[example for _, example in TYPES])
def test_every_output_parses_and_is_valid(annotation, example):
    constraint, rng = JsonSchema(annotation), random.Random(0)
    compiled = constrain.compile(constraint, BYTES)
    assert accepts(compiled, example)
    for text in example, *(walk(compiled, rng, length) for length in (0, 1, 2, 3, 5, 8, 13, 21, 34, 55) * 2):
        constraint.parse(text)
        assert constrain.validate(text, annotation), text


def test_date_bounds_are_exact():
    compiled = constrain.compile(JsonSchema(Spring), BYTES)
    days = [datetime.date(2023, 12, 1) + datetime.timedelta(count) for count in range(500)]
    taken = [day for day in days if accepts(compiled, f'"{day}"')]
    assert taken == [day for day in days if datetime.date(2024, 2, 28) < day <= datetime.date(2024, 5, 9)]


def test_the_prompt_has_a_short_pattern_in_place_of_a_hint():
    expected = Link.model_json_schema()
    expected["properties"]["url"]["pattern"] = "^(http|https)://"
    assert json.loads(json.dumps(JsonSchema(Link).schema)) == expected
    assert accepts(constrain.compile(JsonSchema.exact(pydantic.HttpUrl), BYTES), '"HTTP://example.com"')


def test_hints_survive_copies_and_embedding():
    inner = JsonSchema(pydantic.HttpUrl).schema
    for schema in inner, copy.deepcopy(inner), pickle.loads(pickle.dumps(inner)):
        assert not accepts(constrain.compile(JsonSchema({"items": schema}), BYTES), '["ftp://example.com"]')


@pytest.mark.parametrize(("mistake", "remedy"), [({"name": str}, "dataclass"), ("person.json", "Path")])
def test_a_mistaken_schema_is_refused_with_a_remedy(mistake, remedy):
    with pytest.raises(InvalidError, match=remedy):
        constrain.compile(JsonSchema(mistake), BYTES)


@pytest.mark.parametrize("schema", [True, list])
def test_nesting_too_deep_to_parse_is_a_value_error(schema):
    with pytest.raises(ValueError, match=r"too deeply|recursion limit"):
        JsonSchema(schema).parse("[" * 100_000 + "]" * 100_000)
