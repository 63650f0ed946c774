"""A large schema whose shortest value is too long is refused before it is translated, and no answer changes."""

import random

import pytest

import constrain
from constrain import ConstraintError, JsonSchema, LimitError, Limits
from constrain.schema import reading
from constrain.schema.translation.translator import Translator
from support.random_schemas import random_schema, random_value
from support.reference import BYTES

MANY = 60_000
LIMITS = Limits(instance_length=MANY - 1)
LONG_LIST = {"const": [1] * MANY}
NAMES = [f"key{number}" for number in range(MANY // 4)]


@pytest.fixture
def untranslated(monkeypatch):
    monkeypatch.setattr(Translator, "formula", lambda *_: pytest.fail("it was translated"))


@pytest.mark.parametrize(
    "schema",
    [
        LONG_LIST,
        {"const": [[1] * (MANY // 2), [2] * (MANY // 2 - 9)]},
        {"enum": [[None] * MANY, dict.fromkeys(NAMES, "word")]},
        {"type": "array", "minItems": MANY // 4, "prefixItems": [{}] * MANY},
        {"type": "array", "minItems": MANY, "items": [{"type": "integer"}] * MANY},
        {"type": "array", "minItems": 1000, "items": {"const": [1] * 100}, "description": "a" * 2 * MANY},
        {"type": "object", "required": NAMES},
        {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": LONG_LIST}},
        {
            "type": "array",
            "minItems": 1,
            "items": {"allOf": [{}, {"anyOf": [LONG_LIST, {"type": "string", "minLength": MANY}]}]},
        },
        {"type": "string", "pattern": "^" + r"[ab]\d+(c|de)f?" * (MANY // 2) + "$"},
    ],
    ids=lambda schema: "-".join(schema),
)
@pytest.mark.parametrize("read", [JsonSchema, JsonSchema.exact])
def test_it_is_not_translated(schema, read, untranslated):
    with pytest.raises(LimitError, match=r"^Limits\.instance_length"):
        constrain.compile(read(schema), BYTES, limits=LIMITS)


@pytest.mark.parametrize(
    ("schema", "options", "first"),
    [
        (LONG_LIST, {"draft": "4"}, "0"),
        (LONG_LIST | {"$ref": "#/definitions/a", "definitions": {"a": {}}}, {"draft": "7"}, "0"),
        ({"const": "a" * 2 * MANY}, {}, '"'),
        ({"const": "a" * 2 * MANY, "type": "string", "minLength": MANY}, {}, '"'),
        ({"allOf": [{"type": "string", "minLength": MANY}, {"enum": ["a" * 2 * MANY]}]}, {}, '"'),
    ],
    ids=range(5),
)
def test_what_the_solver_does_not_count(schema, options, first):
    assert constrain.compile(JsonSchema.exact(schema, **options), BYTES, limits=LIMITS).matcher().advance(ord(first))


def test_a_pattern_that_matches_nothing_is_not_called_long():
    schema = {"type": "string", "pattern": "[]", "description": "a" * 2 * MANY}
    with pytest.raises(constrain.UnsatisfiableError):
        constrain.compile(JsonSchema(schema), BYTES)


def demanding_schema(rng, depth):
    """Most of its parts are required, and some keywords beside them change what that takes."""
    if not depth:
        kind = rng.choice(["null", "boolean", "string", "integer", "array", "object", ["array", "integer"]])
        text = {"type": "string", "minLength": rng.randrange(9), "pattern": rng.choice(["", "a[bc]+d?", "(a|bc)xy"])}
        return rng.choice([{}, True, {"type": kind}, text, {"const": random_value(rng)}, {"$ref": "#"}])
    parts = [demanding_schema(rng, rng.randrange(depth)) for _ in range(rng.randint(1, 4))]
    forms = [
        {"type": "array", "minItems": rng.randrange(6), rng.choice(["prefixItems", "items"]): parts},
        {"type": "array", "minItems": rng.randrange(6), "items": parts[0]},
        {"type": "object", "required": rng.sample("abcde", 4), "properties": dict(zip("abcd", parts, strict=False))},
        {rng.choice(["allOf", "anyOf", "oneOf"]): parts},
        {"enum": [[random_value(rng) for _ in range(4)] for _ in parts]},
    ]
    digit, digits = {"type": "integer"}, {"items": {"type": "integer"}, "additionalProperties": {"type": "integer"}}
    extras = [{"allOf": [digits]}, {"patternProperties": {"": digit}}, {"additionalItems": digit}, {"nullable": True}]
    return rng.choice([*extras, {"additionalProperties": digit}, {"unevaluatedItems": digit}, *[{}] * 6]) | rng.choice(
        forms
    )


@pytest.mark.parametrize("seed", range(4))
def test_it_refuses_nothing_that_the_solver_takes(seed, monkeypatch):
    rng, refused = random.Random(seed), 0
    for _ in range(600):
        schema = demanding_schema(rng, 3) if rng.random() < 0.9 else random_schema(rng)
        options = {"draft": rng.choice(["4", "7", "2020-12"]), "nullable": rng.random() < 0.5}
        constraint = rng.choice([JsonSchema, JsonSchema.exact])(schema, **options)
        errors, limits = [], Limits(instance_length=rng.randint(1, 30))
        for size in 0, 10**9:
            monkeypatch.setattr(reading, "_SLOW_TO_TRANSLATE", size)
            try:
                constraint.start(limits)
            except ConstraintError as error:
                errors.append(error)
        assert len(errors) != 1, (schema, options, limits)
        refused += any(
            "overlong" in str(entry.path)
            for each in errors
            for entry in pytest.ExceptionInfo.from_exception(each).traceback
        )
    assert refused > 50
