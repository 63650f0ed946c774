"""Objects with many small choices, against the enumeration of all that they allow."""

import json
import random
from itertools import permutations, product

import pytest
from jsonschema import Draft202012Validator

import constrain
from constrain import JsonSchema, UnsatisfiableError
from constrain.schema.logic import clusters
from constrain.schema.logic.solver import Solver
from support.reference import BYTES, accepts, allowed

KEYS = "abcde"
OBJECTS = [
    {key: value for key, value in zip(KEYS, values, strict=True) if value is not None}
    for values in product([None, 0, 1], repeat=len(KEYS))
]


def random_choice(rng):
    key, other = rng.sample(rng.choice(["ab", "cd", "ab", "cd", KEYS]), 2)
    has, is_one = {"required": [key]}, {"properties": {other: {"const": 1}}}
    return rng.choice(
        [
            {"dependentRequired": {key: [other]}},
            {"dependentSchemas": {key: is_one}},
            {"not": {"required": [key, other]}},
            {"anyOf": [has, {"required": [other]}]},
            {"if": is_one, "then": has, "else": {"not": has}},
        ]
    )


def compact(value):
    return json.dumps(value, separators=",:").encode()


def is_in_turn(keys, required):
    return not any(key > each for at, key in enumerate(keys) for each in required if each in list(keys)[at:])


def prefixes(texts):
    following = {}
    for text in texts:
        for end in range(len(text)):
            following.setdefault(text[:end], set()).add(text[end])
    return following


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ordered", [False, True])
def test_a_key_is_offered_if_some_valid_object_goes_on_with_it(ordered, seed, monkeypatch):
    monkeypatch.setattr(clusters, "_FEW_CLAUSES", 0)
    rng, checked = random.Random(seed), 0
    for _ in range(8):
        schema = {"type": "object", "properties": {key: {"type": "integer", "enum": [0, 1]} for key in KEYS}}
        schema |= {"additionalProperties": False, "required": rng.sample(KEYS, rng.randint(0, 1))}
        schema |= {"allOf": [random_choice(rng) for _ in range(rng.randint(2, 4))]}
        schema |= rng.choice([{}, {}, {}, {"maxProperties": 3}])
        valid = filter(Draft202012Validator(schema).is_valid, OBJECTS)
        objects = [dict(each) for value in valid for each in permutations(value.items())]
        texts = [compact(each) for each in objects if not ordered or is_in_turn(each, schema["required"])]
        # A branch of a choice may require more keys, and order those too. It still takes them as declared.
        sure = [compact(each) for each in objects if list(each) == sorted(each)] if ordered else texts
        constraint = JsonSchema(schema, whitespace="compact", key_order="declared" if ordered else "any")
        if not texts:
            with pytest.raises(UnsatisfiableError):
                constrain.compile(constraint, BYTES)
            continue
        compiled, most, least = constrain.compile(constraint, BYTES), prefixes(texts), prefixes(sure)
        for text in rng.sample(sure, min(len(sure), 20)):
            matcher = compiled.matcher()
            for end, byte in enumerate(text):
                assert least[text[:end]] <= allowed(matcher, BYTES) <= most[text[:end]], schema
                assert matcher.advance(byte)
                checked += 1
    assert checked > 500


def test_no_search_goes_through_the_dependencies_of_other_keys(monkeypatch):
    def steps(count):
        spent.clear()
        schema = {"dependentRequired": {f"key{at}": [f"other{at}"] for at in range(count)}}
        assert accepts(constrain.compile(JsonSchema.exact(schema), BYTES), '{"key3": 1, "other3": 2}')
        return sum(spent)

    spent, spend = [], Solver.spend
    monkeypatch.setattr(Solver, "spend", lambda solver, steps=1: (spent.append(steps), spend(solver, steps)))
    assert steps(200) < 12 * steps(20)
