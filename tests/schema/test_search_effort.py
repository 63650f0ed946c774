"""Overlapping unions against `jsonschema`, and the work that they and absurd sizes take."""

import json
import random
from itertools import product

import pytest
from jsonschema import Draft202012Validator

import constrain
from constrain import JsonSchema, LimitError, UnsatisfiableError, automata
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.solver import Solver
from support.reference import BYTES, accepts, allowed

INTEGER = {"type": "integer"}
MEMBERS = [{"const": "x"}, {"enum": ["x", "y"]}, {"type": "string"}, {"const": 0}, {"$ref": "#/$defs/pair"}, {}]
VALUES = ["x", "y", 0, {}, {"p": 0}]


@pytest.fixture
def steps(monkeypatch):
    spent, spend = [], Solver.spend
    monkeypatch.setattr(Solver, "spend", lambda solver, steps=1: (spent.append(steps), spend(solver, steps)))
    return spent


def random_branch(rng):
    properties = {key: rng.choice(MEMBERS) for key in rng.sample("abc", 2)}
    closed = {"additionalProperties": False} if rng.random() < 0.3 else {}
    return {"properties": properties, "required": rng.sample("abc", rng.randint(0, 1)), **closed}


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_branches_offer_the_bytes_of_valid_objects(seed):
    rng = random.Random(seed)
    rows = (zip("abc", values, strict=True) for values in product([*VALUES, None], repeat=3))
    candidates = [{key: value for key, value in row if value is not None} for row in rows]
    for _ in range(10):
        schema = {
            "$defs": {"pair": {"type": "object", "required": ["p"]}},
            "oneOf": [random_branch(rng) for _ in "1234"],
        }
        schema |= {"type": "object", "propertyNames": {"enum": list("abc")}, "additionalProperties": {"enum": VALUES}}
        is_valid = Draft202012Validator(schema).is_valid
        try:
            compiled = constrain.compile(JsonSchema.exact(schema, whitespace="compact"), BYTES)
        except UnsatisfiableError:
            assert not any(map(is_valid, candidates)), schema
            continue
        for value in rng.sample(candidates, 40):
            text, matcher = json.dumps(value, separators=",:").encode(), compiled.matcher()
            assert accepts(compiled, text) == is_valid(value), (schema, text)
            for at, byte in enumerate(text):
                assert is_valid(json.loads(text[:at] + matcher.completion())), (schema, text[:at])
                if byte not in allowed(matcher, BYTES):
                    break
                assert matcher.advance(byte)


def test_a_member_that_all_branches_declare_alike_is_read_once(steps):
    def work(count):
        items = {"type": "array", "items": {"properties": dict.fromkeys("pqrs", INTEGER), "required": ["p"]}}
        branches = [{"properties": {"items": items, "tag": {"const": at}}} for at in range(count)]
        matcher = constrain.compile(JsonSchema.exact({"type": "object", "oneOf": branches}), BYTES).matcher()
        assert all(map(matcher.advance, b'{"items": [{'))
        steps.clear()
        assert all(map(matcher.advance, b'"q": 1, "p": 2}, {"s": 3, "r": 4, "p": 5}'))
        return sum(steps)

    assert work(12) <= work(3)


@pytest.mark.parametrize(
    ("schema", "limit"),
    [
        ({"type": "object", "minProperties": 10**7}, "instance_length"),
        ({"type": "object", "minProperties": 10**6}, "search_steps"),
        ({"type": "array", "minItems": 10**6}, "instance_length"),
        ({"type": "array", "contains": INTEGER, "minContains": 10**7}, "instance_length"),
        ({"type": "array", "contains": INTEGER, "minItems": 10**5}, "search_steps"),
        ({"type": "array", "uniqueItems": True, "minItems": 10**4}, "search_steps"),
    ],
)
def test_a_size_past_a_limit_is_refused_long_before_the_limit_is_reached(schema, limit, steps):
    with pytest.raises(LimitError, match=limit):
        constrain.compile(JsonSchema.exact(schema), BYTES)
    assert sum(steps) < 5000


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object", "minProperties": 10**7, "propertyNames": {"pattern": "^[ab]{1,3}$"}},
        {"type": "array", "minItems": 10**4, "uniqueItems": True, "items": {"enum": list(range(20))}},
    ],
)
def test_a_size_that_the_values_cannot_fill_is_unsatisfiable(schema):
    with pytest.raises(UnsatisfiableError):
        constrain.compile(JsonSchema.exact(schema), BYTES)


@pytest.mark.parametrize("pattern", [lambda at: "abcdefghijklm"[at], "key{}_".format, "^.{{{}}}a".format])
def test_too_many_overlaps_are_refused_without_a_search_for_each(pattern, monkeypatch):
    searches, is_live = [], automata.is_live
    monkeypatch.setattr(automata, "is_live", lambda *arguments: (searches.append(1), is_live(*arguments))[1])
    schema = {"type": "object", "patternProperties": {pattern(at): INTEGER for at in range(13)}}
    with pytest.raises(LimitError, match="overlap in more than 4,096 ways"):
        accepts(constrain.compile(JsonSchema.exact(schema), BYTES), '{"a": 1}')
    assert len(searches) < 500


@pytest.mark.parametrize("schema", [INTEGER | {"enum": [1, 2]}, INTEGER | {"minimum": 1, "maximum": 1}])
def test_a_listed_integer_is_generated_without_a_point(schema):
    assert [accepts(constrain.compile(JsonSchema(schema), BYTES), text) for text in ("1", "1.0")] == [True, False]
    assert accepts(constrain.compile(JsonSchema.exact(schema), BYTES), "1.0")


@pytest.mark.parametrize("max_tokens", [None, 1000])
def test_a_key_is_put_only_to_the_branches_that_name_it(max_tokens, monkeypatch):
    asked, value_at = [], Algebra.value_at
    monkeypatch.setattr(Algebra, "value_at", lambda *arguments: asked.append(1) or value_at(*arguments))
    schema = {"type": "object", "allOf": [{"properties": {f"k{at}": {"type": "integer"}}} for at in range(200)]}
    matcher = constrain.compile(JsonSchema.exact(schema), BYTES).matcher(max_tokens)
    for byte in b'{"k7":':
        assert byte in allowed(matcher, BYTES)
        assert matcher.advance(byte)
    assert ord('"') not in allowed(matcher, BYTES)
    assert len(asked) < 5 * 200
