"""Strings whose patterns are too many, or count too much, to be scanned one derivative at a time."""

import json
import random
import re

import jsonschema
import pytest

import constrain
from constrain import JsonSchema, automata
from constrain.automata import large_patterns
from constrain.automata.whole_dfa import DfaState, whole_dfa
from support.positions import assert_bound_holds, consistent_walk
from support.reference import BYTES, accepts, allowed, checked_walk, vocabulary_from

DOMAIN = r"^(?!.*--)(?=.{1,99}$)(.{1,30}\.){1,49}(?![0-9]*$)[a-z0-9]+$"
PHRASES = ["xy1", "y12", "yz1", "z12", "zx1", "x12"]
ALL_PHRASES = {"allOf": [{"pattern": each} for each in ["^\\w{24}$", "1.*2", *PHRASES]]}
SOME_PHRASES = {
    "oneOf": [
        {"allOf": [{"pattern": first}, {"not": {"pattern": second}}]}
        for first, second in [PHRASES[:2], PHRASES[2:4], PHRASES[4:]]
    ],
    "pattern": "[xX][12].*z.*q",
    "minLength": 6,
    "maxLength": 14,
}
SCHEMAS = {
    "domain": {"type": "string", "pattern": DOMAIN},
    "lookbehind": {"type": "string", "pattern": r"^(?=.{1,99}$)(.{1,30}\.){1,49}[a-z-]+(?<!-)$"},
    "all": {"type": "string", **ALL_PHRASES},
    "some": {"type": "string", **SOME_PHRASES},
    "unique": {"type": "array", "minItems": 2, "uniqueItems": True, "items": {"type": "string", **ALL_PHRASES}},
    "keys": {"type": "object", "minProperties": 2, "propertyNames": SOME_PHRASES, "additionalProperties": {"const": 0}},
}
TEXTS = ['"xy12yz12zx12Xz"', '["a.b-c.é..9z--1", "x1"]', '{"x1z":0, "é"']


@pytest.fixture
def built(monkeypatch):
    found = []
    monkeypatch.setattr(large_patterns, "whole_dfa", lambda *each: found.append(whole_dfa(*each)) or found[-1])
    return found


@pytest.mark.parametrize("name", SCHEMAS)
def test_masks_bounds_and_outputs(name, built):
    rng, schema = random.Random(name), SCHEMAS[name]
    vocabulary, constraint = vocabulary_from(TEXTS, rng, count=150), JsonSchema(schema)
    for text in (
        checked_walk(constraint, vocabulary, rng, 25, b"xyz12."),
        consistent_walk(constraint, vocabulary, rng, 5),
    ):
        jsonschema.validate(json.loads(text), schema)
    compiled = constrain.compile(constraint, vocabulary)
    assert_bound_holds(compiled, compiled.matcher().completion_tokens()[:2])
    assert DfaState in map(type, built)


def test_a_domain_is_read_as_re_reads_it():
    rng, compiled = random.Random(0), constrain.compile(JsonSchema.exact(SCHEMAS["domain"]), BYTES)
    labels = ["", "a", "7", "-", "a" * 14, "a" * 29, "a" * 30, "a" * 31]
    texts = [".".join(rng.choices(labels, k=rng.randint(1, 6))) for _ in range(400)]
    texts += ["a." * 49 + "a", "a." * 49 + "aa", "a." * 50 + "a"]
    verdicts = [accepts(compiled, json.dumps(text)) for text in texts]
    assert verdicts == [bool(re.search(DOMAIN, text)) for text in texts]
    assert 50 < sum(verdicts) < 350


@pytest.mark.parametrize("name", ["domain", "all", "some"])
def test_a_mask_takes_no_derivatives(name):
    vocabulary = vocabulary_from(TEXTS, random.Random(1), count=2000, longest=14)
    matcher = constrain.compile(JsonSchema(SCHEMAS[name]), vocabulary).matcher()
    assert matcher.advance(ord('"'))
    before = automata.moves.cache_info().misses
    assert len(allowed(matcher, vocabulary)) > 200
    assert automata.moves.cache_info().misses - before < 10


def test_the_whole_dfa_is_the_same_language_as_the_lazy_one(monkeypatch):
    vocabulary = vocabulary_from(TEXTS, rng := random.Random(2))
    whole = constrain.compile(JsonSchema(SCHEMAS["some"]), vocabulary).matcher()
    masks, tokens = [], []
    while choices := sorted((mask := allowed(whole, vocabulary)) - set(vocabulary.eos_ids)):
        masks.append(mask)
        tokens.append(rng.choice(choices))
        assert whole.advance(tokens[-1])
    monkeypatch.setattr(large_patterns, "whole_dfa", lambda *_: None)
    limits = constrain.Limits(pattern_states=10**6)
    lazy = constrain.compile(JsonSchema(SCHEMAS["some"]), vocabulary, limits=limits).matcher()
    for mask, token in zip(masks, tokens, strict=True):
        assert allowed(lazy, vocabulary) == mask
        assert lazy.advance(token)
