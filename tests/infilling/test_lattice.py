"""The dynamic programme against a list of all the fillings, judged by `re` and `jsonschema`."""

import json
import math
import random
import re

import jsonschema
import numpy as np
import pytest

import constrain
from constrain.constraints.json_schema import for_canvas
from constrain.infilling.canvas import MASK, PAD, Canvas
from constrain.infilling.lattice import Lattice
from support.reference import allowed
from support.small_canvases import (
    BYTES,
    fillings,
    pads_only_at_ends,
    random_canvas,
    text_of,
    vocabulary_of,
    witnesses_of,
)
from support.toy import follows

LETTERS = vocabulary_of(["a", "b", "ab", "ba", "c"])
ACCENTS = vocabulary_of(["a", "é", b"\xc3", b"\xa9", b"\xa8a"])
SPACED = vocabulary_of(["a", " a", " ", "b"], strips_leading_space=True)
JSON = vocabulary_of(["[", "]", "1", "12", ", ", "1]"])
NUMBERS = {"type": "array", "items": {"type": "integer", "maximum": 120}, "maxItems": 3}


def is_numbers(text):
    return bool(re.fullmatch(r"\[(\d+(, \d+)*)?\]", text)) and jsonschema.Draft7Validator(NUMBERS).is_valid(
        json.loads(text)
    )


def regex_case(pattern, vocabulary):
    return pytest.param(constrain.Regex(pattern), vocabulary, re.compile(pattern).fullmatch, id=pattern)


CASES = [
    regex_case("a*b*", LETTERS),
    regex_case("(ab|c)*a?|b{2,7}", LETTERS),
    regex_case("[abc]*b[abc]", LETTERS),
    regex_case("(a|é|èa)*", ACCENTS),
    regex_case("a[ ab]*| b", SPACED),
    pytest.param(constrain.Lark('start: "a" start | "b"+ "c"?'), LETTERS, re.compile("a*b+c?").fullmatch, id="grammar"),
    pytest.param(constrain.JsonSchema(NUMBERS), JSON, is_numbers, id="schema"),
]


def weighed(constraint, vocabulary, is_valid, canvas, seed):
    """The lattice under random weights, and the weight of each valid filling."""
    witnesses, masked = witnesses_of(constraint, vocabulary), canvas.masked
    table = np.random.default_rng(seed).normal(size=(len(masked), len(vocabulary)))
    column = {PAD: vocabulary.eos_ids[0]}
    weights = {
        slots: math.exp(sum(row[column.get(slots[at], slots[at])] for at, row in zip(masked, table, strict=True)))
        for slots in fillings(canvas, vocabulary)
        if pads_only_at_ends(slots, canvas) and is_valid(text_of(slots, vocabulary))
    }
    return Lattice(witnesses.graph, witnesses.dfa.alphabet, canvas, table), weights


@pytest.mark.parametrize(("constraint", "vocabulary", "is_valid"), CASES)
def test_best_total_and_marginals_equal_brute_force(constraint, vocabulary, is_valid):
    rng, feasible = random.Random(0), 0
    blanks = [Canvas.blank(size) for size in range(1, 5)]
    padded = [Canvas((MASK, MASK, MASK, PAD, MASK), (range(5),)), Canvas((MASK, PAD, 1, MASK), (range(2), range(3, 4)))]
    for seed, canvas in enumerate([*blanks, *padded, *(random_canvas(rng, vocabulary, 3) for _ in range(50))]):
        lattice, weights = weighed(constraint, vocabulary, is_valid, canvas, seed)
        assert lattice.best() == max(weights, key=weights.get, default=None), canvas
        total = sum(weights.values())
        assert math.exp(lattice.log_total) == pytest.approx(total, rel=1e-9)
        if not weights or not canvas.masked:
            continue
        feasible += 1
        expected = np.zeros((len(canvas.masked), len(vocabulary)))
        for slots, weight in weights.items():
            for row, at in enumerate(canvas.masked):
                expected[row, vocabulary.eos_ids[0] if slots[at] == PAD else slots[at]] += weight / total
        np.testing.assert_allclose(np.exp(lattice.log_marginals()), expected, atol=1e-9)
        best = [vocabulary.eos_ids[0] if lattice.best()[at] == PAD else lattice.best()[at] for at in canvas.masked]
        np.testing.assert_allclose(np.exp(lattice.log_marginals_of(lattice.best())), expected[range(len(best)), best])
    assert feasible >= 5


@pytest.mark.parametrize("canvas", [Canvas.blank(3), Canvas((MASK, MASK, 1, MASK), (range(2), range(3, 4)))])
def test_samples_follow_the_weights(canvas):
    lattice, weights = weighed(constrain.Regex("a*b*c?"), LETTERS, re.compile("a*b*c?").fullmatch, canvas, 1)
    rng, total = np.random.default_rng(0), sum(weights.values())
    draws = [lattice.sample(rng) for _ in range(4000)]
    assert len(weights) > 15
    assert follows(draws, {slots: weight / total for slots, weight in weights.items()})
    assert not follows(draws, dict.fromkeys(weights, 1 / len(weights)))


def test_unlikely_forced_tokens_do_not_underflow():
    witnesses = witnesses_of(constrain.Regex("a{40}b|c{40}a"), LETTERS)
    table = np.tile(np.array([-500, -1, -900, -900, -501, -900, -900], np.float32), (41, 1))
    lattice = Lattice(witnesses.graph, witnesses.dfa.alphabet, Canvas.blank(41), table)
    assert lattice.log_total == pytest.approx(-20001)
    assert lattice.best() == (*[0] * 40, 1)


OPTIONAL = {"properties": {name: {"enum": [1, "é", None]} for name in "abcdefghijklmnop"}}
BRANCHES = {
    "oneOf": [
        {"properties": {"a": {"type": "string", "maxLength": 3}, "b": {"type": "number"}}, "required": ["a"]},
        {"properties": {"b": {"type": "boolean"}, "a": {"type": "null"}}, "minProperties": 1},
        {"type": "array", "items": {"enum": ["x", "y", 1]}, "uniqueItems": True},
        {"type": "array", "items": {"type": "string", "pattern": "^[à-ÿ€]+$"}, "minItems": 1},
    ]
}


@pytest.mark.parametrize(
    "constraint",
    [
        for_canvas(constrain.JsonSchema(OPTIONAL)),
        constrain.JsonSchema(BRANCHES),
        constrain.JsonSchema({"properties": {"a": {"const": "\n"}, "b": True}, "required": ["a"], "maxProperties": 1}),
        constrain.JsonSchema({"properties": {name: {"type": "null"} for name in "abc"}}, key_order="any"),
        "é" + constrain.JsonSchema({"items": {"type": "integer"}}, whitespace="flexible", max_whitespace=2) + "!",
        constrain.Lark('start: ("<" /[^>]*/ ">")+\n%ignore " "'),
    ],
)
def test_the_graph_has_the_matchers_masks(constraint):
    """Merging states that differ would show as a mask that differs, somewhere on a random walk."""
    compiled, graph, rng = constrain.compile(constraint, BYTES), witnesses_of(constraint, BYTES).graph, random.Random(0)
    assert len(graph.table) < 2000  # Sixteen optional keys would make 65,536 sets.
    for _ in range(40):
        matcher, state = compiled.matcher(), 0
        for _ in range(30):
            targets = {
                token: graph.edges.target[edge]
                for edge in range(*graph.edges.starts[state : state + 2])
                for each in graph.groups.row(graph.edges.group[edge])
                for token in graph.classes.row(each).tolist()
            }
            assert targets.keys() == allowed(matcher, BYTES) - set(BYTES.eos_ids)
            assert graph.is_accepting[state] == matcher.is_accepting()
            if not targets:
                break
            state = rng.choice(sorted(set(targets.values())))
            assert matcher.advance(rng.choice([token for token, target in targets.items() if target == state]))


@pytest.mark.parametrize(
    ("constraint", "limits"),
    [
        (constrain.bundled("json"), {}),
        (constrain.JsonSchema({"type": "object"}), {}),
        (constrain.JsonSchema({"items": {"type": "string"}, "uniqueItems": True}), {}),
        (constrain.Text(max_tokens=3), {}),
        (constrain.Regex("a{200}"), {"automaton_states": 400}),
    ],
)
def test_no_graph_where_states_are_too_many(constraint, limits):
    assert witnesses_of(constraint, BYTES, **limits).graph is None
