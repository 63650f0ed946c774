"""If the model sets out to write a valid value, that value comes out, or a report names the field."""

import json
import random
import re
import struct

import numpy as np
import pytest
from jsonschema import Draft202012Validator

import constrain
from constrain import BudgetWarning, FunctionModel, JsonSchema, OutputError, Text, Tools
from constrain.decoders import Beam, Greedy, Sample, Speculative
from support.random_schemas import random_schema, random_value
from support.scripted_models import knowing
from tokenizer_index import Vocabulary

LONGER = ['{"', '":', '",', '"}', "\\u", "00", "e-", "123", ".5", "é", ', "', '": "', '"\n', "type"]
PIECES = [*(bytes([byte]) for byte in range(256)), *(piece.encode() for piece in LONGER)]
VOCABULARY = Vocabulary([*PIECES, None], eos_ids=[len(PIECES)])
INTEGER, NUMBER, STRING = {"type": "integer"}, {"type": "number"}, {"type": "string"}
LEXEME = re.compile(rb'("(?:[^"\\]|\\.)*+(?:"|\\?\Z))|\s+', re.DOTALL)


def wanting(text):
    """It follows its text whatever is done to the layout. Once it is off it, it closes what it can."""
    target = text.encode()
    marks = [at for at, byte in enumerate(LEXEME.sub(lambda m: m[1] or bytes(len(m[0])), target)) if byte]
    bare = LEXEME.sub(rb"\1", target)

    def logits(ids):
        scores, written = np.zeros(len(VOCABULARY)), b"".join(PIECES[token] for token in ids)
        scores[[len(PIECES), *b'"}], ']] = [3, 2.5, 2, 1.5, 1, 0.5]
        if bare.startswith(done := LEXEME.sub(rb"\1", written)):
            rest = target[marks[len(done) - 1] + 1 :] if done else target
            following = rest.lstrip() if written[-1:].isspace() and done[-1:] != written[-1:] else rest
            for token, piece in enumerate(PIECES):
                if following.startswith(piece):
                    scores[token] = 20 + 3 * len(piece)
                elif following.lstrip().startswith(piece):
                    scores[token] = 15
            scores[len(PIECES)] += 30 * (not rest)
        return scores

    return FunctionModel(VOCABULARY, logits)


def generated(schema, text, **options):
    constraint = schema if isinstance(schema, constrain.Constraint) else JsonSchema(schema)
    return constrain.generate(wanting(text), constraint, max_tokens=600, **options)


def reports(generation):
    return [(each.path, each.cause) for each in generation.interventions]


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def spellings(value):
    yield json.dumps(value)
    yield json.dumps(value, ensure_ascii=False)
    yield json.dumps(value, ensure_ascii=False, separators=",:")
    yield json.dumps(value, indent=1)


def any_float(rng):
    number = struct.unpack("d", rng.randbytes(8))[0]
    return rng.choice([number if np.isfinite(number) else -0.0, rng.random(), rng.gauss(0, 1e-7), rng.random() * 1e20])


def any_text(rng):
    return "".join(rng.choices('aZ9 é€🍋"\\/\n\t\x00\x7f\u2028<', k=rng.randint(0, 8)))


def ordinary(rng, depth=2):
    """A schema as people write them, and a value of it whose optional keys come in any order."""
    if depth and (roll := rng.random()) < 0.6:
        parts = [ordinary(rng, depth - 1) for _ in range(rng.randint(1, 4))]
        if roll < 0.15:
            return {"type": "array", "items": {"anyOf": [schema for schema, _ in parts]}}, [each for _, each in parts]
        members = {f"{at}{any_text(rng)}": part for at, part in enumerate(parts)}
        required = [key for key in members if rng.random() < 0.5]
        late = [key for key in members if key not in required and rng.random() < 0.8]
        schema = record(*required, **{key: schema for key, (schema, _) in members.items()})
        return schema, {key: members[key][1] for key in required + rng.sample(late, len(late))}
    number, whole, text = any_float(rng), rng.randint(-(10 ** rng.randint(1, 80)), 10**30), any_text(rng)
    return rng.choice(
        [
            (NUMBER, number),
            (NUMBER | {"minimum": min(number, 0), "maximum": max(number, 1)}, number),
            (NUMBER | {"exclusiveMinimum": 0, "exclusiveMaximum": 1}, rng.random() ** 40),
            (NUMBER | {"multipleOf": 0.25}, rng.randint(-999, 999) / 4),
            ({"type": ["integer", "null"]}, whole),
            (INTEGER | {"maximum": whole}, whole),
            (STRING, text),
            (STRING | {"maxLength": len(text)}, text),
            (STRING | {"pattern": "^[^b]*$"}, text),
            ({"enum": [text, text + "é", 1e-7, 1e22]}, rng.choice([text, 1e-7, 1e22])),
            ({}, rng.choice([number, whole, text, [number], {text: None}])),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_values_come_out_whole_and_with_no_report(seed):
    rng = random.Random(seed)
    for schema, value in (ordinary(rng) for _ in range(12)):
        for text in spellings(value):
            result = generated(schema, text)
            assert (json.dumps(result.value), result.finish) == (json.dumps(value), "complete"), (schema, text)


@pytest.mark.parametrize("seed", range(3))
def test_any_valid_value_comes_out_or_a_report_names_where_it_did_not(seed):
    rng, kept, reported = random.Random(seed), 0, 0
    for schema in (random_schema(rng) for _ in range(40)):
        valid = filter(Draft202012Validator(schema).is_valid, (random_value(rng) for _ in range(12)))
        for value in list(valid)[:3]:
            result = generated(schema, rng.choice(list(spellings(value))))
            if result.value == value:
                kept += 1
                continue
            reported += 1
            assert result.interventions, (schema, value, result.text)
            inner = result.value
            for name in result.interventions[0].path.split("/")[1:]:
                inner = inner[int(name) if isinstance(inner, list) else name]
    assert kept > 25
    assert reported > 5


@pytest.mark.parametrize(
    ("schema", "text", "value", "report"),
    [
        (record("n", n=INTEGER), '{"n": 1%s}' % ("0" * 200), {"n": 10**99}, ("/n", "digits")),
        (record("n", n=NUMBER), '{"n": 0.%s}' % ("3" * 99), {"n": 1 / 3}, ("/n", "digits")),
        ({"uniqueItems": True}, "[0.12345678901234567]", [0.123456789012345], ("/0", "digits")),
        (record("n", n=INTEGER), '{"n": 2e6}', {"n": 2}, ("/n", "number")),
        (record("n", n=NUMBER | {"maximum": 1}), '{"n": 250e-3}', None, ("/n", "number")),
        (record("n", n=NUMBER | {"minimum": 0, "maximum": 1}), '{"n": 5}', None, ("/n", "number")),
        (record("s", s={"pattern": "^\\D$"}), '{"s": "٣"}', None, ("/s", "string")),
        (record("s", s={"minLength": 1}), '{"s": 7}', None, ("/s", "type")),
        (record("a", "b", a=INTEGER, b=INTEGER), '{"b": 1, "a": 2}', None, ("/a", "key_order")),
        (record("a", a=INTEGER, b=INTEGER), '{"a": 1, "z": 2}', None, ("/b", "other_key")),
    ],
)
def test_what_stays_narrow_is_reported_as_a_forced_ending_is(schema, text, value, report):
    model = wanting(text)
    result = constrain.generate(model, JsonSchema(schema))
    assert (reports(result)[0], result.finish) == (report, "limit")
    assert value is None or result.value == value
    with pytest.warns(BudgetWarning, match=report[0]):
        constrain.generate_json(model, schema)
    with pytest.raises(OutputError):
        constrain.generate_json(model, schema, on_budget="raise")


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (record("a", a=INTEGER), '{"a": 1, "z": 2}', [("", "extra_keys")]),
        (record("a", a=INTEGER), '{"z": 2, "a": 1}', [("/a", "extra_keys")]),
        (record(a=INTEGER), '{"type": "object"}', []),
        (record("a", a=INTEGER) | {"additionalProperties": False}, '{"a": 1, "z": 2}', []),
        (record("a", a={"enum": ["x", "y"]}), '{"a": "z"}', []),
        (record("a", a=INTEGER), '```json\n{"a": 1}', []),
    ],
)
def test_an_invalid_wish_or_a_key_that_nobody_asked_for_gives_no_warning(schema, text, expected):
    result = generated(schema, text)
    assert (reports(result), result.finish) == (expected, "complete")


def test_a_key_that_the_model_fills_by_itself_out_of_turn_gives_no_warning():
    model = knowing({'{"b": 1, "a": 2}': 0.9, '{"a": 2, "b": 1}': 0.1})
    result = constrain.generate(model, JsonSchema(record("a", "b", a=INTEGER, b=INTEGER)))
    assert (result.value, reports(result), result.finish) == ({"a": 2, "b": 1}, [("/a", "reordered")], "complete")


def test_a_logit_past_the_vocabulary_is_no_wish():
    scores = np.append(np.zeros(len(VOCABULARY)), 50.0)
    result = constrain.generate(FunctionModel(VOCABULARY, lambda ids: scores), JsonSchema(bool))
    assert (reports(result), result.finish) == ([], "complete")


def test_infill_names_what_the_model_wanted():
    result = constrain.infill(wanting('["x"]'), JsonSchema(list[int]), ["[", constrain.Hole(2), "]"], explain=True)
    assert [each.text for each in result.wanted_tokens[:2]] == ["[", '"']
    assert result.removed_mass[1] > 0.9


def liking(*rows):
    """At each step it likes the bytes of one row, the first most. The last row is for all later steps."""

    def logits(ids):
        scores, row = np.zeros(len(VOCABULARY)), rows[min(len(ids), len(rows) - 1)]
        scores[list(row)] = [30, 20][: len(row)]
        return scores

    return FunctionModel(VOCABULARY, logits)


def test_a_value_that_goes_on_for_want_of_a_line_break_is_reported():
    result = constrain.generate(liking(b"[", b"3", b"\n0", b"]"), JsonSchema(list[int]))
    assert (result.value, reports(result), result.finish) == ([30], [("/0", "layout")], "limit")


def test_a_run_of_whitespace_stops_and_is_reported():
    result = constrain.generate(liking(b"[", b" ]"), JsonSchema(list[int], whitespace="flexible"))
    assert (result.text, reports(result), result.finish) == (f"[{' ' * 32}]", [("", "whitespace")], "limit")


@pytest.mark.parametrize("decoder", [Greedy(), Sample(), Speculative(), Beam(2)], ids=repr)
def test_a_run_of_digits_with_no_favourite_stops_and_is_reported(decoder):
    def logits(ids):
        scores = np.full(len(VOCABULARY), -1000.0)
        scores[list(b"12" if isinstance(decoder, Sample | Greedy) else b"1")] = 0
        return scores

    result = constrain.generate(FunctionModel(VOCABULARY, logits), JsonSchema(int), decoder=decoder, seed=0)
    assert (len(result.text), result.finish, reports(result)) == (100, "limit", [("", "digits")])


def test_the_field_is_named_within_a_tool_call_or_a_combination():
    tools = Tools([{"name": "f", "parameters": record("n", n=INTEGER)}], tool_choice="required")
    call = '<tool_call>\n{"name": "f", "arguments": {"n": 2e6}}\n</tool_call>'
    assert reports(generated(tools, call)) == [("/0/arguments/n", "number")]
    assert reports(generated(Text(stop="é") + JsonSchema(list[int]), "aé[1, 2e6]")) == [("/1", "number")]
