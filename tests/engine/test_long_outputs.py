"""Sets of keys and items change their form once they are long, and big schemas are indexed."""

import json
import random
import tracemalloc

import jsonschema
import pytest

import constrain
from constrain import JsonSchema
from constrain.schema.logic import sets
from constrain.schema.logic.sets import NOTHING_SEEN, LongSet
from support.positions import assert_bound_holds, consistent_walk
from support.reference import BYTES, accepts, allowed, checked_walk, vocabulary_from

WORDS = ["".join(random.Random(seed).choices("abc", k=7)) + "x" * (seed % 3) for seed in range(4000)]
WORDS = list(dict.fromkeys(WORDS))
STRINGS = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
PATTERNED = {"type": "object", "patternProperties": {"^[a-cx]+$": {"const": 1}}, "additionalProperties": False}


def test_long_sets_that_share_a_log_keep_their_own_items():
    rng, versions = random.Random(0), [(NOTHING_SEEN, ())]
    for _ in range(1500):
        (seen, items), item = rng.choice(versions[-6:]), rng.randrange(600)
        versions.append((seen.plus(item), items if item in items else (*items, item)))
    assert type(versions[-1][0]) is LongSet
    for (seen, items), (other, other_items) in zip(versions[::7], versions[1::7], strict=False):
        assert seen.ordered == items
        assert {item for item in range(600) if item in seen} == seen.intersection(range(600)) == set(items)
        assert list(seen.missing_from(range(600))) == [item for item in range(600) if item not in items]
        assert (seen == other) == (set(items) == set(other_items))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "properties": {"a": {"const": 1}}, "additionalProperties": {"const": 1}, "minProperties": 9},
        PATTERNED | {"minProperties": 9},
        PATTERNED | {"propertyNames": {"maxLength": 2}, "minProperties": 9},
        STRINGS | {"minItems": 9},
        STRINGS | {"items": {"type": "string", "pattern": "^[ab]{1,3}$"}, "minItems": 9},
        STRINGS | {"items": {"enum": [None, True, False, 1, 2, 3, "a", "b", "c", [], {}]}, "minItems": 9},
        STRINGS | {"contains": {"const": "ab"}, "minItems": 9},
        {"type": "array", "items": {"enum": list("abcdefghi")}, "not": {"uniqueItems": True}, "minItems": 9},
    ],
)
def test_masks_over_long_sets_are_those_of_the_reference(schema, monkeypatch):
    monkeypatch.setattr(sets, "_LONG", 1)
    rng = random.Random(1)
    vocabulary = vocabulary_from(['{"a":1,"b":1,"ab":1}', '["a","b","ab",""]'], rng, count=60, longest=8)
    for _ in range(2):
        text = checked_walk(JsonSchema.exact(schema, whitespace="compact"), vocabulary, rng, 45, favoured=b'",')
        assert constrain.validate(text, schema)


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("long_from", [1, 64])
def test_masks_over_many_keys_are_those_of_the_reference(is_open, long_from, monkeypatch):
    monkeypatch.setattr(sets, "_LONG", long_from)
    for module in "keys", "many_keys":
        monkeypatch.setattr(f"constrain.schema.reader.{module}.FEW_KEYS", 1)
    names = ["b", "", "ab", "abé", "a", "aba", "abb", 'a"', "ba", "never"]
    properties = {name: {"const": 1} for name in names} | {"never": False}
    schema = {"type": "object", "properties": properties, "required": names[:7], "additionalProperties": is_open}
    rng, constraint = random.Random(2), JsonSchema.exact(schema, whitespace="compact")
    vocabulary = vocabulary_from([json.dumps(dict.fromkeys(names, 1), separators=",:")], rng, count=120, longest=8)
    for _ in range(4):
        jsonschema.validate(json.loads(checked_walk(constraint, vocabulary, rng, 45, favoured=b'",ab')), schema)
    consistent_walk(constraint, vocabulary, rng, 12)
    compiled = constrain.compile(constraint, BYTES)
    for cut in range(0, len(text := b'{"ab":1,"a":1,"aba":1,"abb":1,"b":1'), 2):
        assert_bound_holds(compiled, list(text[:cut]))
    assert not accepts(compiled, json.dumps(dict.fromkeys(names[:7], 1), separators=",:")[:-1] + ',"ab":1}')


@pytest.mark.parametrize("schema", [{"type": "object"}, PATTERNED, STRINGS])
def test_nothing_comes_twice_in_a_long_output(schema):
    compiled = constrain.compile(JsonSchema.exact(schema), BYTES)
    opening, after = ("[", "") if schema is STRINGS else ("{", ":1")
    matcher = compiled.matcher()
    assert all(map(matcher.advance, (opening + "".join(f'"{word}"{after},' for word in WORDS[:100])).encode()))
    for number, word in enumerate(WORDS[:110]):
        twin = matcher.fork()
        assert all(map(twin.advance, f'"{word}'.encode()))
        assert (ord('"') in allowed(twin, BYTES)) == twin.advance(ord('"')) == (number >= 100)


@pytest.mark.parametrize("schema", [{"type": "object"}, PATTERNED, STRINGS])
def test_memory_grows_as_the_output_does(schema):
    def held(count):
        words = WORDS[:count]
        text = json.dumps(words if schema is STRINGS else dict.fromkeys(words, 1)).encode()
        matcher = constrain.compile(JsonSchema.exact(schema | {"title": str(count)}), BYTES).matcher()
        tracemalloc.start()
        try:
            assert all(map(matcher.advance, text))
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    assert held(600) < 5.5 * held(120)


@pytest.mark.parametrize("exact", [JsonSchema.exact, JsonSchema])
def test_a_long_list_of_numbers(exact):
    rng = random.Random(2)
    pool = [sign * number for number in (*range(130), 1000, 1200, 0.5, 0.05, 1.25, 12.5) for sign in (1, -1)]
    listed = rng.sample(pool, 90)
    schemas = {"enum": listed}, {"enum": [[number, at] for at, number in enumerate(listed)]}
    alone, paired = (constrain.compile(exact(schema), BYTES) for schema in schemas)
    for number in pool:
        assert accepts(alone, json.dumps(number)) == (number in listed)
        assert accepts(paired, json.dumps([number, 3])) == (number == listed[3])
        if exact is not JsonSchema:
            assert accepts(alone, f"{number * 100:.0f}e-2") == accepts(alone, f"{number:.3f}") == (number in listed)


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"properties": {key: {"minimum": at % 3}}} for at, key in enumerate("abcdefghijab")]},
        {"patternProperties": {f"^{key}": {"minimum": at % 3} for at, key in enumerate("abcdefghij")}},
        {
            "patternProperties": {
                f"{key}": {"minimum": at % 3} for at, key in enumerate(["a", *map("^{}".format, "bcdefghij")])
            }
        },
        {
            "anyOf": [
                {"properties": dict.fromkeys(keys, True), "additionalProperties": False} for keys in ("ab", "bc", "j")
            ]
        },
    ],
)
def test_many_conditions_on_keys(schema):
    rng, compiled = random.Random(3), constrain.compile(JsonSchema.exact(schema), BYTES)
    for _ in range(150):
        value = {key: rng.randrange(3) for key in rng.sample(["a", "b", "c", "j", "z", "ba", "za"], 2)}
        assert accepts(compiled, json.dumps(value)) == jsonschema.Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("member", "pool"),
    [
        ({"type": "string"}, WORDS[:12]),
        ({"type": "string", "pattern": "^[ab]{1,3}$"}, ["a", "b", "aa", "ab", "ba", "bb", "aaa", "aab", "c"]),
        ({"type": "integer", "minimum": 0, "maximum": 8}, [*range(10), 1.0, 2.0]),
        ({}, [0, 1, 10, -1, 0.5, 1.0, "1", "", "a", "b", "c", None]),
    ],
)
def test_many_objects_that_must_differ(member, pool):
    item = {"type": "object", "properties": {"a": member, "b": {"const": 1}}, "additionalProperties": False}
    schema, rng = {"type": "array", "items": item | {"required": ["a"]}, "uniqueItems": True}, random.Random(4)
    compiled, oracle = constrain.compile(JsonSchema.exact(schema), BYTES), jsonschema.Draft202012Validator(schema)
    for _ in range(15):
        values = [*rng.sample(pool, 7), rng.choice(pool)]
        items = [({"b": 1} if rng.random() < 0.8 else {}) | {"a": value} for value in values]
        assert accepts(compiled, json.dumps(items)) == oracle.is_valid(items)
    vocabulary = vocabulary_from(['[{"b":1,"a":"a"},{"b":1,"a":1}]'], rng, count=60)
    checked_walk(JsonSchema.exact(schema | {"minItems": 7}, whitespace="compact"), vocabulary, rng, 60, favoured=b'"},')


def test_the_empty_key_tells_two_long_objects_apart():
    """Its hash is 0."""
    compiled = constrain.compile(JsonSchema({"type": "object"}), BYTES)
    head, tail = ("".join(f'"{word}": 0, ' for word in words) for words in (WORDS[:65], "wxyz"))
    assert accepts(compiled, "{" + head + tail + '"": 1}')
    assert not accepts(compiled, "{" + head + '"": 0, ' + tail + '"": 1}')
