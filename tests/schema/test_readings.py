"""What the generating reading takes away from the exact one, and the options that give it back."""

import dataclasses
import itertools
import json
import pickle
import random

import pytest

import constrain
from constrain import InvalidError, JsonSchema, UnsupportedError
from support.reference import BYTES, accepts

INTEGER = {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}


def taken(constraint, texts):
    compiled = constrain.compile(constraint, BYTES)
    return [text for text in texts if accepts(compiled, text)]


def shortest(constraint):
    return constrain.compile(constraint, BYTES).matcher().completion().decode()


@pytest.mark.parametrize(
    ("schema", "text", "option"),
    [
        (PAIR | {"required": ["a"]}, '{"b": 1, "a": 2}', {"key_order": "any"}),
        (PAIR, '{"a": 1, "z": 2}', {"extra_keys": True}),
        (PAIR, '{"a":1,"b":2}', {"whitespace": "compact"}),
        (PAIR, '{\n  "a": 1\n}', {"whitespace": "flexible"}),
        (PAIR, ' {"a" : 1}\n', {"whitespace": "any"}),
        ({"minLength": 1}, "7", None),
        ({"const": "a"}, '"\\u0061"', None),
        (INTEGER, "1e3", None),
        ({"pattern": "^\\D$"}, '"٣"', None),
        ({"format": "date"}, '"0000-01-01"', None),
        ({"format": "date-time"}, '"1998-12-31T23:59:60Z"', None),
    ],
)
def test_only_the_exact_reading_or_an_option_allows(schema, text, option):
    assert taken(JsonSchema.exact(schema), [text])
    assert not taken(JsonSchema(schema), [text])
    assert option is None or taken(JsonSchema(schema, **option), [text])


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_what_json_dumps_writes_can_be_generated(ensure_ascii):
    value = {"a\n": ['é🍋"\\\x00\x1f\x7f\b', 1.5, 3.2e-08, None, {}], "": []}
    for schema in True, {"const": value}:
        assert taken(JsonSchema(schema), [json.dumps(value, ensure_ascii=ensure_ascii)])


@pytest.mark.parametrize("schema", [{"maxLength": 9}, {"pattern": "^<.*'$"}, {"enum": ["<é/'", "b"]}])
def test_the_escapes_of_other_libraries_can_be_generated(schema):
    assert taken(JsonSchema(schema), ['"\\u003c\\u00E9\\/\\u0027"'])


def test_any_character_of_a_free_string_may_be_escaped_and_plain_keys_are_still_dictated():
    schema = {"properties": {"first_name": {"type": "string"}}, "required": ["first_name"]}
    assert taken(JsonSchema(schema), ['{"first_name": "\\u0041\\u0020"}'])
    assert constrain.compile(JsonSchema(schema), BYTES).matcher().forced_bytes() == b'{"first_name": "'


@pytest.mark.parametrize("count", [5, 80])
@pytest.mark.parametrize("key_order", ["declared", "strict"])
@pytest.mark.parametrize("more", [{}, {"minProperties": 1}], ids=["plain", "searched"])
def test_an_optional_key_may_come_late_unless_the_order_is_strict(more, key_order, count):
    rng, keys = random.Random(count), [f"k{at:02}" for at in range(count)]
    for _ in range(6):
        required = rng.sample(keys, rng.randint(0, 3))
        schema = {"properties": dict.fromkeys(keys, INTEGER), "required": required} | more
        compiled = constrain.compile(JsonSchema(schema, key_order=key_order), BYTES)
        for _ in range(15):
            chosen = sorted({*required, *rng.sample(keys, 3)})
            written = sorted(chosen, key=lambda key: keys.index(key) + rng.gauss(0, count / 4))
            late = {later for earlier, later in itertools.combinations(written, 2) if later < earlier}
            is_allowed = not late if key_order == "strict" else late.isdisjoint(required)
            assert accepts(compiled, json.dumps(dict.fromkeys(written, 0))) == is_allowed, (required, written)


def test_flexible_whitespace_is_bounded():
    texts = ["[  1]", "[   1]", " [1]"]
    assert taken(JsonSchema(list[int], whitespace="flexible", max_whitespace=2), texts) == texts[:1]


@pytest.mark.parametrize(
    "extra",
    [
        {"additionalProperties": True},
        {"additionalProperties": INTEGER},
        {"patternProperties": {"^z": INTEGER}},
        {"required": ["z", "a"]},
    ],
)
def test_undeclared_keys_come_last_where_the_schema_invites_or_needs_them(extra):
    texts = ['{"a": 1, "z": 2}', '{"z": 2, "a": 1}']
    assert taken(JsonSchema(PAIR | {"required": ["a"]} | extra), texts) == texts[:1]


def test_an_object_stays_open_if_it_needs_more_keys_than_it_declares():
    assert len(json.loads(shortest(JsonSchema(PAIR | {"minProperties": 4})))) == 4


def test_all_of_merges_the_declared_keys_at_every_depth():
    schema = {"allOf": [{"properties": {"o": {"properties": {key: INTEGER}, "required": [key]}}} for key in "xy"]}
    texts = ['{"o": {"x": 1, "y": 2}}', '{"o": {"y": 2, "x": 1}}', '{"o": {"z": 1}}']
    assert taken(JsonSchema(schema), texts) == texts[:1]


def test_each_branch_of_a_union_keeps_its_own_keys_and_order():
    branches = [{"properties": dict.fromkeys(keys, INTEGER), "required": ["a", "b"]} for keys in ("abc", "bad")]
    texts = ['{"a": 1, "b": 1, "c": 1}', '{"b": 1, "a": 1, "d": 1}', '{"a": 1, "b": 1, "d": 1}']
    assert taken(JsonSchema({"anyOf": branches}), texts) == texts[:2]


def test_closing_objects_does_not_make_one_of_accept_what_fits_two_branches():
    schema = {"oneOf": [{"properties": {"a": INTEGER}}, {"properties": {"b": INTEGER}}], "type": "object"}
    assert not taken(JsonSchema(schema), ["{}", '{"a": 1}', '{"b": 1}'])
    assert constrain.validate(shortest(JsonSchema(schema)), schema)


def test_a_type_is_not_implied_where_that_leaves_nothing():
    assert shortest(JsonSchema({"minLength": 3, "maxLength": 2})) == "null"
    assert shortest(JsonSchema({"minItems": 1, "items": {"$ref": "#"}})) == "null"


def test_narrowing_that_leaves_nothing_names_the_way_out():
    schema = {"type": "string", "pattern": "^\\D$", "const": "٣"}
    with pytest.raises(UnsupportedError, match=r"JsonSchema\.exact"):
        shortest(JsonSchema(schema))
    assert shortest(JsonSchema.exact(schema)) == '"٣"'


@pytest.mark.parametrize("reading", [JsonSchema, JsonSchema.exact])
def test_both_readings_refuse_repeated_keys_and_lone_surrogates(reading):
    texts = ['{"a": 1, "a": 2}', '{"a": 1, "\\u0061": 2}', '"\\ud83c"', '"\\udf4b"', b'"\xed\xa0\x80"', b'"\xc0\xaf"']
    assert not taken(reading(True), texts)


@pytest.mark.parametrize("reading", [JsonSchema, JsonSchema.exact])
def test_formats_and_nullable_are_options(reading):
    schema = {"type": "string", "format": "date", "nullable": True}
    texts = ['"2023-02-29"', "null", '"2024-02-29"']
    assert taken(reading(schema), texts) == texts[2:]
    assert taken(reading(schema, nullable=True), texts) == texts[1:]
    assert taken(reading(schema, formats=False), texts) == texts[::2]


def test_a_schema_can_come_from_text_a_file_or_a_type(tmp_path):
    @dataclasses.dataclass
    class Point:
        x: int

    (tmp_path / "x.json").write_text('{"type": "integer"}')
    text = '{"type": "object", "properties": {"x": {"$ref": "x.json"}}, "required": ["x"]}'
    (tmp_path / "point.json").write_text(text)
    schemas = [JsonSchema(Point), JsonSchema(tmp_path / "point.json"), JsonSchema(text, resources={"x.json": INTEGER})]
    assert {shortest(schema) for schema in schemas} == {'{"x": 0}'}
    assert shortest(pickle.loads(pickle.dumps(schemas[2]))) == '{"x": 0}'


@pytest.mark.parametrize("option", [{"key_order": "sorted"}, {"whitespace": None}, {"max_whitespace": -1}])
def test_a_wrong_option_is_named(option):
    with pytest.raises(InvalidError, match=next(iter(option))):
        JsonSchema(True, **option)
