"""Precomputing changes no answer, spares outputs the work, and keeps to its budget."""

import json
import random
import tracemalloc

import pytest

import constrain
from constrain import Contains, JsonSchema, Limits, Regex, Text
from constrain.engine.compiled import dfa_of
from constrain.engine.dfa import TokenDfa
from support.random_schemas import random_schema, random_spelling, random_value
from support.reference import BYTES, allowed, checked_walk, vocabulary_from
from tokenizer_index import Vocabulary

SMALL = Limits(precomputed_bytes=150_000)
OPTIONAL_FIELDS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        **{f"flag_{letter}": {"type": "boolean"} for letter in "abcdefghijklmnopqrst"},
        "pets": {"type": "array", "items": {"properties": {"kind": {"enum": ["cat", "dog"]}, "anything": {}}}},
    },
}


def sample_vocabulary(rng):
    return vocabulary_from([random_spelling(rng, random_value(rng)) for _ in range(200)], rng)


@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema], ids=["exact", "generating"])
def test_masks_of_random_schemas_equal_the_reference(reading):
    rng, walked = random.Random(1), 0
    vocabulary = sample_vocabulary(rng)
    for _ in range(30):
        constraint = reading(random_schema(rng))
        try:
            compiled = constrain.compile(constraint, vocabulary, limits=SMALL, precompute=True)
        except (constrain.UnsatisfiableError, constrain.UnsupportedError):
            continue
        walked += 1
        for _ in range(3):
            checked_walk(constraint, vocabulary, rng, 10, b'"[]{}:,', compiled)
    assert walked > 15


@pytest.mark.parametrize(
    "constraint",
    [
        Regex(r"\w{2,80}é"),
        constrain.bundled("arithmetic"),
        Text(stop="}", max_tokens=3) + JsonSchema(list[int]),
        JsonSchema(list[str]) & Contains("ab"),
    ],
    ids=lambda constraint: repr(constraint)[:20],
)
@pytest.mark.parametrize("lacking", [None, b"0"])
def test_other_constraints_answer_as_they_do_without(constraint, lacking):
    rng = random.Random(2)
    whole = sample_vocabulary(rng)
    vocabulary = Vocabulary([None if piece == lacking else piece for piece in whole.tokens], whole.eos_ids)
    both = constrain.compile(constraint, vocabulary, limits=SMALL, precompute=True)
    both = both, constrain.compile(constraint, vocabulary)
    for _ in range(6):
        ahead, lazy = (compiled.matcher() for compiled in both)
        for _ in range(8):
            mask = allowed(ahead, vocabulary)
            assert mask == allowed(lazy, vocabulary)
            assert {token for token in range(len(vocabulary)) if ahead.fork().advance(token)} == mask
            token = rng.choice(sorted(mask))
            assert (ahead.advance(token), lazy.advance(token)) == (True, True)


def test_a_usual_output_meets_no_new_mask(smollm2_vocabulary, smollm2_tokenizer, monkeypatch):
    schema = JsonSchema(OPTIONAL_FIELDS, key_order="strict")
    matcher = constrain.compile(schema, smollm2_vocabulary, precompute=True).matcher()
    monkeypatch.delattr(TokenDfa, "_store_mask")
    value = {"name": "Maria Lopez", "age": 34, "flag_c": True, "flag_t": False, "pets": [{"kind": "cat"}, {}]}
    for token in [*smollm2_tokenizer.encode(json.dumps(value)), *smollm2_vocabulary.eos_ids]:
        assert token in allowed(matcher, smollm2_vocabulary)
        assert matcher.advance(token)


@pytest.mark.parametrize("max_tokens", [None, 500])
def test_an_output_comes_back_to_the_precomputed_masks_after_keys_of_its_own(max_tokens, monkeypatch):
    properties = {"free": {"type": "object"}, "name": {"type": "string"}, "flag": {"type": "boolean"}}
    compiled = constrain.compile(JsonSchema({"properties": properties}), BYTES, precompute=True)
    dfa_of(compiled).forget()
    matcher = compiled.matcher(max_tokens)
    assert all(map(matcher.advance, b'{"free": {"made up": 1}'))
    monkeypatch.delattr(TokenDfa, "_store_mask")
    monkeypatch.delattr(TokenDfa, "_store_prices")
    for token in b', "name": "Ada", "flag": true}':
        assert token in allowed(matcher, BYTES)
        assert matcher.advance(token)


def test_an_endless_constraint_stops_near_the_budget():
    vocabulary, budget = sample_vocabulary(random.Random(3)), 1_000_000
    nested = {"type": "array", "prefixItems": [{"$ref": "#"}, {"$ref": "#"}, {"type": "string"}], "items": False}
    constrain.compile(JsonSchema(nested), vocabulary, limits=SMALL, precompute=True)  # Fills the vocabulary's scans.
    tracemalloc.start()
    try:
        constrain.compile(JsonSchema(nested), vocabulary, limits=Limits(precomputed_bytes=budget), precompute=True)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert budget / 4 < held < 2 * budget
