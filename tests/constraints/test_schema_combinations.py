import json
import random
import re

import jsonschema
import pytest
from pydantic import BaseModel

import constrain
from constrain import Contains, Excludes, JsonSchema, Regex, Text, UnsatisfiableError, UnsupportedError
from support.positions import consistent_walk
from support.reference import BYTES, accepts, allowed, vocabulary_from

SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "note": {"type": "string", "maxLength": 12},
        "tags": {"type": "array", "items": {"enum": ["x", "yy", None]}},
    },
    "required": ["n"],
}
RECORD, NUMBER, NEVER = JsonSchema(SCHEMA), JsonSchema({"type": "integer"}), JsonSchema(False)
SAMPLES = ['{"n": 12, "note": "Rome é", "tags": ["x", null]}\n{"n": 0}', '{"n": 7, "note": "no"}!']


class Point(BaseModel):
    x: int


@pytest.mark.parametrize(
    ("other", "holds"),
    [
        (Contains(["Rome"]), lambda text: "Rome" in text),
        (Contains(["yy", "42", "é"]), lambda text: "yy" in text and "42" in text and "é" in text),
        (Excludes(["0", '""', "[]", 'no"']), lambda text: not re.search(r'0|""|\[]|no"', text)),
        (Regex(".{20,26}"), lambda text: 20 <= len(text) <= 26),
        (Regex(r".*null\]\}"), lambda text: text.endswith("null]}")),
    ],
)
def test_both_sides_hold_and_no_mask_leads_nowhere(other, holds):
    for seed in range(3):
        rng = random.Random(seed)
        text = consistent_walk(RECORD & other, vocabulary_from(SAMPLES, rng, 200), rng, 9, slack=8)
        jsonschema.validate(json.loads(text), SCHEMA)
        assert holds(text)


def test_a_string_cannot_close_while_it_is_the_last_place_for_a_phrase():
    matcher = constrain.compile(RECORD & Contains(["Rome"]), BYTES).matcher()
    assert all(map(matcher.advance, b'{"n": 1'))
    assert allowed(matcher, BYTES) == set(b"0123456789,")
    assert all(map(matcher.advance, b', "note": "abcdefg'))
    assert ord('"') not in allowed(matcher, BYTES)
    assert matcher.advance(ord("h"))
    assert allowed(matcher, BYTES) == {ord("R")}


def test_many_placeholders_are_steered_round():
    keys = [f"k{letter}" for letter in "bcdefghijklm"]
    wide = JsonSchema({"properties": {key: {"type": "string"} for key in keys}, "required": keys})
    value = json.loads(constrain.compile(wide & Excludes(['""']), BYTES).matcher().completion())
    assert list(value) == keys
    assert all(value.values())


def test_a_phrase_is_placed_behind_several_optional_keys():
    numbers = {f"{letter}_count": {"type": "integer"} for letter in "abcdefgh"}
    schema = {"type": "array", "items": {"type": "string"}}
    for _ in range(3):
        schema = {"type": "object", "properties": {**numbers, "inner": schema}}
    matcher = constrain.compile(JsonSchema(schema) & Contains(["Rome"]), BYTES).matcher()
    assert all(map(matcher.advance, b'{"b_count": 1, "inner": {"a_count": 22, "h_count": 3, "inner": {'))
    assert allowed(matcher, BYTES) == {ord('"')}


def test_a_grammar_and_a_regex():
    constraint = constrain.bundled("sql") & Regex(r"SELECT .* WHERE .* LIMIT \d")
    query = "SELECT a, b FROM t WHERE (a > 1 OR b = 'x') ORDER BY b LIMIT 5"
    assert accepts(constrain.compile(constraint, BYTES), query)
    assert not constrain.validate(query.replace("a, b", "a,"), constraint)
    rng = random.Random(0)
    text = consistent_walk(constraint, vocabulary_from([query], rng, 100), rng, 10)
    assert re.fullmatch(r"SELECT .* WHERE .* LIMIT \d", text)
    assert constrain.validate(text, constrain.bundled("sql"))


def test_an_intersection_inside_another():
    constraint = ((RECORD & Contains(["Rome"])) + "!") & Excludes(["0"])
    rng = random.Random(0)
    assert re.fullmatch("[^0]*Rome[^0]*}!", consistent_walk(constraint, vocabulary_from(SAMPLES, rng, 60), rng, 6))
    assert not constrain.validate('{"n": 1, "note": "no", "tags": []}!', constraint)


def test_combinations_inside_a_grammar():
    parts = {"word": Text(stop=";", max_tokens=2), "record": RECORD & Contains(["7"])}
    grammar = constrain.Lark('start: "(" start ")" | word record', embed=parts)
    compiled = constrain.compile(grammar, BYTES)
    texts = '(ab;{"n": 7})', '(abc;{"n": 7})', '(ab;{"n": 1})', '(;{"n":7})'
    assert [accepts(compiled, text) for text in texts] == [True, False, False, False]
    assert [bool(constrain.validate(text, grammar)) for text in texts] == [True, True, False, True]
    rng = random.Random(0)
    assert constrain.validate(consistent_walk(grammar, vocabulary_from(texts, rng, 100), rng, 12, 9), grammar)


def test_an_intersection_can_be_followed_and_repeated():
    constraint = ((RECORD & Contains(["7"])) + "\n").repeat(2, 3) + (NUMBER & Regex("1+")) + Regex("[12]!")
    for seed in range(3):
        rng = random.Random(seed)
        *lines, last = consistent_walk(constraint, vocabulary_from([*SAMPLES, "}\n112!"], rng, 200), rng, 16).split(
            "\n"
        )
        assert len(lines) in (2, 3)
        assert all("7" in line and "n" in json.loads(line) for line in lines)
        assert re.fullmatch("1+[12]!", last)


@pytest.mark.parametrize(("low", "high"), [(1, None), (3, 3), (2, 10**6)])
def test_numbers_in_a_row_may_be_split_anywhere(low, high):
    compiled = constrain.compile(NUMBER.repeat(low, high), BYTES)
    pattern = f"(-?[1-9][0-9]*|0){{{low},{high or ''}}}"
    for text in "1", "00", "000", "0000", "12-3", "1-", "--1", "1" * 30:
        assert accepts(compiled, text) == bool(re.fullmatch(pattern, text)), text


def test_what_has_no_text_is_pruned_or_refused():
    assert constrain.compile(NEVER | Regex("a(?!)") | NUMBER, BYTES).matcher().completion() == b"0"
    assert constrain.compile(NEVER.repeat(0, 2) + "a", BYTES).matcher().completion() == b"a"
    choice = JsonSchema({"enum": ["ab", "cd"]})
    for constraint in NEVER | NEVER, "a" + NEVER, NEVER.repeat(1, 2), choice & Contains("ac"), Regex("a") & "b":
        with pytest.raises(UnsatisfiableError):
            constrain.compile(constraint, BYTES)
    with pytest.raises(constrain.LimitError, match="there may be none"):
        constrain.compile(JsonSchema({"type": "array", "items": {"$ref": "#"}}) & Contains("x"), BYTES)


def test_bad_operands_are_refused():
    for left in RECORD, RECORD & Regex(".*"), "a" + RECORD, Text(max_tokens=3):
        with pytest.raises(UnsupportedError, match="neither side is a regular"):
            left & NUMBER
    with pytest.raises(TypeError, match="JsonSchema"):
        RECORD + SCHEMA
    for bounds in (-1, 2), (3, 2), (1.0, 2), (True, None):
        with pytest.raises(constrain.InvalidError, match="repeat"):
            RECORD.repeat(*bounds)


@pytest.mark.parametrize(
    ("constraint", "text", "value"),
    [
        (Text(stop="</think>") + JsonSchema(Point), '{"x": 9}?</think>{"x": 1}', Point(x=1)),
        (Text() + JsonSchema(Point) + Text(), 'a {"x": {"x": 2} b', Point(x=2)),
        (NUMBER + "+" + NUMBER, "12+3", (12, 3)),
        ((JsonSchema(Point) + "\n").repeat(), '{"x": 1}\n{"x": 2}\n', [Point(x=1), Point(x=2)]),
        (NUMBER.repeat(3, 3), "1234", [12, 3, 4]),
        (NUMBER.repeat(), "", []),
        (NEVER | "none" | NUMBER, "5", 5),
        (NUMBER | "none", "none", "none"),
        (Excludes("0") & NUMBER, "5", 5),
        (Regex("a") + Regex("b").repeat(), "abb", "abb"),
    ],
)
def test_the_value_of_a_combination(constraint, text, value):
    assert constraint.parse(text) == value


def test_validation_reads_embedded_schemas_exactly():
    constraint = ("> " + RECORD + "\n").repeat(1, 2) & Excludes(["bad"])
    loose = '> {"more":[ ],"n":1.0}\n'
    assert not accepts(constrain.compile(constraint, BYTES), loose)
    assert constrain.validate(loose * 2, constraint)
    assert not constrain.validate(loose * 3, constraint)
    assert not constrain.validate(loose.replace("more", "bad"), constraint)
    (error,) = constrain.validate(loose + '> {"n": "1"}\n', constraint).errors
    assert (error.line, error.column) == (2, 9)
