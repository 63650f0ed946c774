"""Whole masks where scans take shortcuts: tokens that run far into a string, or through several members and items."""

import random
from functools import partial
from itertools import product

import jsonschema
import pytest

import constrain
from constrain import JsonSchema
from support.reference import BYTES, accepts, allowed, checked_walk, feed, reference_mask, vocabulary_from
from tokenizer_index import Vocabulary

TWO_OBJECTS = {"enum": [{"a": 1}, {"b": 1}, {}]}
SCHEMAS = [
    {"type": "string", "minLength": 7},
    {"type": "string", "minLength": 9, "maxLength": 11},
    {"type": "string", "pattern": "ab1"},
    {"type": "string", "pattern": "^.{3,18}$"},
    {"type": "string", "pattern": "^[ab1é]{0,20}$", "minLength": 17, "not": {"const": "a" * 20}},
    {"type": "string", "pattern": "ab1$", "maxLength": 12},
    {"type": "string", "pattern": "^[\\s\\S]{4,}b1|^aa$", "maxLength": 9},
    {"type": "object", "properties": {"a": {"const": 1}}, "required": ["b"], "additionalProperties": {"maxLength": 1}},
    {"type": "array", "items": {"type": "object", "properties": {"a": True, "b": True}, "required": ["a"]}},
    {"type": "array", "uniqueItems": True, "items": TWO_OBJECTS},
    {"type": "array", "uniqueItems": True, "items": TWO_OBJECTS, "minItems": 3},
    {"type": "array", "uniqueItems": True, "items": {"type": "object", "additionalProperties": {"const": 1}}},
]
TEXTS = [
    '[{"a":1},{"b":1},{},{"a":1}]',
    '[{"a": 1}, {"b": 1}, {}]',
    '{"c":"","b":1,"c":{},"a":1}',
    '"aab1é🍋ab ab1\\nb1"',
]


@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema], ids=["exact", "generating"])
@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_masks_equal_the_reference(schema, reading):
    rng = random.Random(0)
    vocabulary = vocabulary_from(TEXTS, rng, count=500, longest=12)
    for _ in range(8):
        checked_walk(reading(schema), vocabulary, rng, 8, b"a1{}:,")


@pytest.mark.parametrize("leaves_the_member", [False, True])
def test_objects_share_the_mask_of_an_unlisted_key_only_where_it_is_the_same(leaves_the_member):
    pieces = ['":', '":"', '":"",', '":"","', '":[{"', '":-1', '": 1', '":1e5', '":"\\/', '":' + "9" * 40]
    pieces += ['":1}', '":1}]', '":1,"a":'] * leaves_the_member
    vocabulary = Vocabulary([*BYTES.tokens, *map(str.encode, pieces)], BYTES.eos_ids)
    objects = [{}, {"required": ["a"]}, {"additionalProperties": {"type": "string"}}, {"maxProperties": 1}]
    readings = JsonSchema.exact, JsonSchema, partial(JsonSchema, whitespace="compact", key_order="any", extra_keys=True)
    for reading, each, is_nested in product(readings, objects, [False, True]):
        schema = {"type": "object"} | each
        constraint = reading({"items": schema} if is_nested else schema)
        start = b"[" * is_nested + b'{"x'
        matcher = constrain.compile(constraint, vocabulary).matcher()
        if all(map(matcher.advance, start)):
            state = feed(constraint.start(constrain.Limits()), start)
            assert allowed(matcher, vocabulary) == reference_mask(state, vocabulary)
        else:
            assert reading is JsonSchema


@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema], ids=["exact", "generating"])
def test_every_window_of_lengths_has_the_mask_of_the_reference(reading):
    vocabulary = vocabulary_from([*TEXTS, '"\\ud83c\\udf4b\\u00e9é", "a"'], random.Random(1), count=300, longest=12)
    for low, high in product([0, 1, 3, 40], [0, 1, 2, 3, 7, 40, 2000, None]):
        if high is None or low <= high:
            sizes = {"minLength": low} | ({} if high is None else {"maxLength": high})
            constraint = reading({"type": "array", "items": {"type": "string"} | sizes})
            matcher = constrain.compile(constraint, vocabulary).matcher()
            assert all(matcher.advance(vocabulary.tokens.index(byte)) for byte in (b"[", b'"'))
            state = feed(constraint.start(constrain.Limits()), b'["')
            assert allowed(matcher, vocabulary) == reference_mask(state, vocabulary)


@pytest.mark.parametrize("sizes", [{}, {"minLength": 19}, {"maxLength": 18}, {"maxLength": 30}, {"minLength": 21}])
def test_a_long_counted_run_takes_the_lengths_that_jsonschema_does(sizes):
    schema = {"type": ["string", "null"], "pattern": "^[a-z]{3,20}$"} | sizes
    compiled, validator = constrain.compile(JsonSchema(schema), BYTES), jsonschema.Draft202012Validator(schema)
    for length in range(24):
        assert accepts(compiled, f'"{"a" * length}"') == validator.is_valid("a" * length)
