"""`repair` keeps every valid value. Oracles: the document before it was damaged, `json`, `repr` and jsonschema."""

import json
import pprint
import random

import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, field_validator

from constrain import (
    BudgetError,
    Check,
    FunctionModel,
    JsonSchema,
    OutputError,
    Regex,
    Tools,
    UnsatisfiableError,
    UnsupportedError,
    repair,
    validate,
)
from constrain.decoders import Beam, Sample, Speculative
from support.random_schemas import random_schema, random_value
from support.reference import BYTES
from support.toy import TOY


class Person(BaseModel):
    name: str
    age: int

    @field_validator("age")
    @classmethod
    def _is_born(cls, age):
        assert age >= 0
        return age


def copier(prompts):
    """Would write the sketch again, and passes over what the constraint refuses. It adds its prompts to the list."""

    def encode(text):
        prompts.append(text)
        return [*text.partition("\n\n")[2].encode(), 256]

    def logits(ids):
        sketch, at, row = ids[: ids.index(256) + 1], 0, np.zeros(257)
        for byte in ids[len(sketch) :]:
            at = sketch.index(byte, at) + 1 if byte in sketch[at:] else at
        for place in reversed(range(at, len(sketch))):
            row[sketch[place]] = 200 - place
        return row

    return FunctionModel(BYTES, logits, encode=encode)


@pytest.mark.parametrize(
    ("constraint", "sketch", "value"),
    [
        (Person, '{\n "age":34, "name" : "\\u0041da", "more": 1}\n', Person(name="Ada", age=34)),
        (JsonSchema(Person), '{"age": 34,"name": "Ada"}', Person(name="Ada", age=34)),
        ("Answer: " + JsonSchema(list[int]), "Answer: [1,\n2]", [1, 2]),
        (JsonSchema(list[int]) & Check(complete=lambda text: "1" in text), "[ 1 ]", [1]),
        (Regex("a*"), "", ""),
    ],
)
def test_a_valid_sketch_comes_back_with_no_model(constraint, sketch, value):
    result = repair(object(), constraint, sketch)
    assert (result.text, result.value, result.model_calls, result.finish) == (sketch, value, 0, "complete")


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def changes(result):
    return [(each.path, each.cause, each.wanted) for each in result.interventions]


SCORES = np.zeros(257)
SCORES[128:256], SCORES[list(b'"}],')] = -4, 3
BABBLER = FunctionModel(BYTES, lambda ids: SCORES)
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
WORDS = [
    *"\"'\\/{}[],:#\n\t\f é😀\u2028\x00\x7f“”",
    "```",
    "\n```json\n",
    "//",
    "/*",
    "*/",
    '", "k": ',
    "None",
    "\\n",
    "ab ",
]
NUMBERS = [0, -1, 10**30 + 1, 3.2e-08, 1e22, -0.1, 0.30000000000000004, 1.0]


def draw(rng, depth=0):
    kind = rng.choice("ol" if depth == 0 else "ssnw" + "ol" * (depth < 3))
    if kind == "o":
        return {draw_text(rng): draw(rng, depth + 1) for _ in range(rng.randint(0, 4))}
    if kind == "l":
        return [draw(rng, depth + 1) for _ in range(rng.randint(0, 3))] * rng.randint(1, 2)
    return draw_text(rng) if kind == "s" else rng.choice(NUMBERS if kind == "n" else [True, False, None])


def draw_text(rng):
    return "".join(rng.choices(WORDS, k=rng.choice([0, 1, 3, 12])))


def with_commas(value):
    if isinstance(value, dict):
        return "{" + "".join(f"{json.dumps(key)}: {with_commas(each)}, // c\n" for key, each in value.items()) + "}"
    return (
        "[" + "".join(f"{with_commas(each)}, " for each in value) + "]"
        if isinstance(value, list)
        else json.dumps(value)
    )


WRITERS = [
    json.dumps,
    lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    with_commas,
    repr,
    ascii,
    lambda value: pprint.pformat(value, width=20, sort_dicts=False),
]
SURROUNDINGS = [
    "%s",
    "```json\n%s\n```",
    "It's here: %s Anything else?",
    "See [the docs](x) on {name}:\n```\n%s\n```\nBye",
]


def test_damaged_syntax_is_mended_exactly_with_no_model():
    rng = random.Random(0)
    for _ in range(400):
        value = draw(rng)
        sketch = rng.choice(SURROUNDINGS) % rng.choice(WRITERS)(value)
        result = repair(None, True, sketch)
        assert (json.dumps(result.value), result.model_calls, changes(result)) == (json.dumps(value), 0, []), sketch


def test_a_cut_text_is_never_taken_for_a_whole_one():
    rng = random.Random(1)
    for _ in range(150):
        text = rng.choice(WRITERS)({"first": (first := draw(rng)), "second": draw(rng), "last": 1})
        sketch = text[: rng.randrange(text.index("second"), len(text))]
        with pytest.raises(OutputError, match="cut off") as caught:
            repair(None, True, sketch)
        assert caught.value.text == sketch
        result = repair(BABBLER, True, sketch, max_tokens=2000)
        assert result.value["first"] == first, sketch
        assert "truncated" in [each.cause for each in result.interventions]


@pytest.mark.parametrize(
    ("sketch", "text"),
    [
        ("[12345678901234567890.123456789, 1E+400, -0.0,]", "[12345678901234567890.123456789, 1E+400, -0.0]"),
        ("{a: .5, /* c */ b: +1_000 \"c\": (1,), d: {2, 3}, 'a': .5}", '{"a": 0.5, "b": 1000, "c": [1], "d": [2, 3]}'),
        ('["\\d+", "a\nb", “c”, "\\/"]', '["\\\\d+", "a\\nb", "c", "/"]'),
        ('As in [1], or {}:\n{"a":\n 1}}', '{"a":\n 1}'),
        ('{"a": 1}, that is {"a": 1}', '{"a": 1}'),
        ("```\nNone\n```", "null"),
        ("'a [1]'", '"a [1]"'),
    ],
)
def test_other_spellings(sketch, text):
    assert repair(None, True, sketch).text == text


@pytest.mark.parametrize(
    ("sketch", "where"),
    [
        *((f'{{"b": 1, "a": {value}}}', "$.a") for value in ("1,000", "NaN", "007", '"x "y" z"', r'"C:\dir\new"', "")),
        ('{"a": 1, "a": 2}', "$.a"),
        ('{"a": [1, ...]}', "$.a[1]"),
        ('Use {"a": 1}\nor {"a": 2}', "line 1, column 5"),
        ('{"a": 1}, "b": 2}', "line 1, column 9"),
        ('"a": 1, "b": {"c": 2}}', "line 1, column 1"),
        ('{"a": [{"b": 1}, "c": 3}', "line 1, column 21"),
        ('So:\n```\n{"a": [{"b": 1}, "c": 3}\n```', "line 3, column 21"),
        ('{"n": "3",}', "$.n"),
    ],
)
def test_what_has_no_one_meaning_is_refused_with_no_model(sketch, where):
    with pytest.raises(OutputError) as caught:
        repair(None, record([], n=INTEGER), sketch)
    assert (caught.value.where, caught.value.text) == (f"sketch, {where}", sketch)


def test_a_value_that_is_passed_over_is_reported():
    result = repair(None, record(a=INTEGER), 'Not {"b": 1}, but {"a": 2}.')
    assert (result.value, changes(result)) == ({"a": 2}, [("", "dropped", '{"b": 1}')])


LINE = record(["sku", "count"], sku=STRING, count={"type": "integer", "minimum": 1}, note=STRING)
CAT, DOG = record(kind={"const": "cat"}, lives=INTEGER), record(kind={"const": "dog"}, bark=STRING)
ORDER = record(
    ["id", "lines"],
    id=STRING,
    note=STRING,
    total={"type": "number"},
    lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
    pet={"oneOf": [CAT, DOG]},
    next={"$ref": "#"},
) | {"$defs": {"line": LINE}}


def draw_order(rng, depth=0):
    line = {"count": rng.randint(1, 9), "sku": draw_text(rng)} | rng.choice([{}, {"note": "n"}])
    pet = rng.choice([{"lives": 9, "kind": "cat"}, {"kind": "dog", "bark": draw_text(rng)}])
    optional = {"note": draw_text(rng), "total": rng.choice(NUMBERS), "pet": pet, "other": draw(rng, 2)}
    optional |= {} if depth else {"next": draw_order(rng, 1)}
    pairs = [("id", "A-1"), ("lines", [dict(line) for _ in range(rng.randint(1, 3))])]
    pairs += rng.sample(list(optional.items()), rng.randint(0, len(optional)))
    return dict(rng.sample(pairs, len(pairs)))


def places(order, path=""):
    """Each required scalar, with the object that holds it."""
    yield order, "id", f"{path}/id"
    for index, line in enumerate(order["lines"]):
        yield from ((line, key, f"{path}/lines/{index}/{key}") for key in ("sku", "count"))
    if "pet" in order:
        yield order["pet"], "kind", f"{path}/pet/kind"
    if "next" in order:
        yield from places(order["next"], f"{path}/next")


@pytest.mark.parametrize("decoder", [None, Sample(), Beam(2), Speculative()])
def test_the_model_writes_only_what_is_invalid(decoder):
    rng = random.Random(repr(type(decoder)))
    for seed in range(20 if decoder is None else 4):
        order = draw_order(rng)
        damaged, expected = rng.sample(list(places(order)), rng.randint(1, 3)), set()
        for holder, key, path in damaged:
            holder[key] = [False]
            if is_missing := rng.random() < 0.5:
                del holder[key]
            expected.add((path, "added" if is_missing else "rewritten"))
        sketch = rng.choice(WRITERS)(order)
        result = repair(BABBLER, ORDER, sketch, decoder=decoder, seed=seed)
        jsonschema.validate(result.value, ORDER)
        assert {change[:2] for change in changes(result)} == expected, sketch
        written = {path: holder[key] for holder, key, path in places(result.value)}
        for holder, key, path in damaged:
            holder[key] = written[path]
        assert result.value == order
        assert BYTES.decode(result.token_ids).decode() == result.text


def test_the_model_is_not_called_for_kept_text():
    lines = [{"sku": "K-1", "count": 3}] * 100
    result = repair(copier([]), ORDER, json.dumps({"total": "7", "lines": lines, "id": "A"}))
    assert result.value == {"total": 7, "lines": lines, "id": "A"}
    assert result.model_calls < 10


@pytest.mark.parametrize(
    ("schema", "sketch", "text", "expected"),
    [
        (
            record(a=INTEGER) | {"additionalProperties": False},
            '{"a": 1.50e1, "b": [2]}',
            '{"a": 1.50e1}',
            [("/b", "dropped", "[2]")],
        ),
        ({"uniqueItems": True}, "[1, 1.0, 2]", "[1, 2]", [("/1", "dropped", "1.0")]),
        ({"maxItems": 2}, "[1, 1, 3]", "[1, 1]", [("/2", "dropped", "3")]),
        ({"contains": {"const": 5}}, "[1, 1]", "[1, 1, 5]", [("/2", "added", "")]),
        (
            record(a={"const": 1}, b={"type": "number"}),
            '{"b": 0.1234567890123456789012345678901234567890, "a": 2}',
            '{"b": 0.1234567890123456789012345678901234567890, "a": 1}',
            [("/a", "rewritten", "2")],
        ),
        (
            {"if": record(a={"const": 1}), "then": record(b={"const": 2})},
            '{"a": 1, "c": 1e3}',
            '{"a": 1, "c": 1e3, "b": 2}',
            [("/b", "added", "")],
        ),
        (
            {"anyOf": [record(a=INTEGER, b=INTEGER, c=INTEGER), record(a={"type": "null"}, b=STRING, c=STRING)]},
            '{"a": 1, "b": "p", "c": "q"}',
            '{"a": null, "b": "p", "c": "q"}',
            [("/a", "rewritten", "1")],
        ),
        (
            {"$schema": "http://json-schema.org/draft-04/schema#", "items": {"type": "integer", "enum": [1]}},
            "[1, 1.0]",
            "[1, 1]",
            [("/1", "rewritten", "1.0")],
        ),
        (JsonSchema({"items": {"const": 1}}, whitespace="compact"), "[1, NaN]", "[1,1]", [("/1", "rewritten", "NaN")]),
    ],
)
def test_the_least_is_changed(schema, sketch, text, expected):
    result = repair(BABBLER, schema, sketch)
    assert (result.text, changes(result)) == (text, expected)


def test_a_long_array_is_abridged_only_where_that_is_safe():
    prompts, items = [], [*range(100, 150), "7", *range(150, 200)]
    result = repair(copier(prompts), {"items": INTEGER}, json.dumps(items))
    assert (result.value, changes(result)) == (list(map(int, items)), [("/50", "rewritten", '"7"')])
    assert any(prompt.endswith('\n[100, 101, 102, 103, "7"]') for prompt in prompts)
    for more in {"uniqueItems": True}, {"uniqueItems": True, "minItems": 7}:
        result = repair(BABBLER, {"items": {"enum": list(range(7))}} | more, "[6, 5, 4, 3, 0, 1, 9]")
        assert result.value == [6, 5, 4, 3, 0, 1, 2]


def test_any_schema_and_any_value():
    """What is not reported stays, and the result is valid."""
    rng, repaired = random.Random(2), 0
    for _ in range(150):
        schema, value = (
            random_schema(rng),
            rng.choice([list, lambda items: dict(zip("abc", items, strict=False))])(
                random_value(rng) for _ in range(3)
            ),
        )
        try:
            result = repair(BABBLER, schema, repr(value), max_tokens=150)
        except (UnsatisfiableError, UnsupportedError):
            continue
        assert jsonschema.Draft202012Validator(schema).is_valid(result.value), (schema, value)
        touched = {
            each.path.partition("/")[2].partition("/")[0] for each in result.interventions if each.cause != "budget"
        }
        if "" not in touched and isinstance(value, dict):
            repaired += bool(touched)
            assert {key: value[key] for key in value.keys() - touched} == {
                key: result.value[key] for key in result.value.keys() - touched
            }
    assert repaired > 5


def test_references_to_files_are_followed(tmp_path):
    (tmp_path / "one.json").write_text('{"const": 1}')
    (tmp_path / "list.json").write_text('{"items": {"anyOf": [{"$ref": "one.json"}, {"type": "array", "$ref": "#"}]}}')
    assert repair(copier([]), tmp_path / "list.json", "[[1], 1, 21]").value == [[1], 1, 1]


def test_the_json_inside_other_text_is_mended():
    tools = Tools([{"name": "f", "parameters": record(a=STRING)}])
    result = repair(None, tools, "<tool_call>\n{'name': 'f', 'arguments': {'a': 'x',}}\n</tool_call>")
    assert result.value == [{"name": "f", "arguments": {"a": "x"}}]


def test_a_sketch_that_cannot_be_read_is_rewritten_whole():
    result = repair(copier([]), Person, sketch := '\ud800 {"name": ["Ada", "age": 3}', max_tokens=60)
    assert validate(result.text, Person)
    assert changes(result)[0] == ("", "rewritten", sketch)


def test_repair_takes_any_constraint_and_an_instruction():
    prompts, even = [], Regex("[0-9]+") & Check(prefix=lambda text: set(text) <= set("02468"))
    assert repair(copier(prompts), even, "12345678", instruction="Keep the even digits.").text == "2468"
    assert prompts == ["Keep the even digits.\n\n12345678"]
    assert repair(TOY, Regex("1[01]"), "0").text == "11"


def test_a_fence_is_left_out_only_if_it_is_all_that_is_wrong():
    prompts, sketch = [], "Here:\n```text\n12\n```"
    assert repair(None, Regex("[0-9]+"), sketch).text == "12"
    repair(copier(prompts), Regex("Here: [0-9]+"), sketch, instruction="Mend:", max_tokens=10)
    assert prompts == [f"Mend:\n\n{sketch}"]


def test_a_value_that_a_validator_refuses_is_retried():
    sketch = '{"name": "Ada", "age": -1}'
    with pytest.raises(OutputError, match="not valid"):
        repair(copier([]), Person, sketch)
    result = repair(copier([]), Person, sketch, retries=30)
    assert (result.value.name, changes(result)[0]) == ("Ada", ("/age", "rewritten", "-1"))
    assert result.value.age >= 0


def test_explain_covers_the_whole_result():
    result = repair(copier([]), record(a=INTEGER, b=INTEGER), '{"a": 1, "b": "2"}', explain=True)
    assert len(result.wanted_tokens) == len(result.removed_mass) == len(result.text) + 1
    at = result.text.index("2")
    assert (result.wanted_tokens[at].text, result.removed_mass[at] > 0.5) == ('"', True)
    assert repair(None, True, "[1,]", explain=True).wanted_tokens == []


def test_what_repair_refuses():
    with pytest.raises(TypeError, match="sketch: dict"):
        repair(TOY, Person, {"name": "Ada"})
    with pytest.raises(TypeError, match="Give it encode"):
        repair(TOY, Regex("1"), "one")
    with pytest.raises(BudgetError, match="max_tokens"):
        repair(copier([]), Person, "{", max_tokens=3)
    with pytest.raises(OutputError, match=r"sketch, \$.age: assertion failed"):
        repair(None, Person, '{"name": "Ada", "age": -1}')


def test_a_real_model_repairs_faithfully(smollm2_model):
    sketch = "Sure!\n```json\n{'name': 'Ada Byron', age: '36',}\n```"
    assert repair(smollm2_model, Person, sketch).value == Person(name="Ada Byron", age=36)
    lines = [{"sku": "K-1", "count": 3}, {"sku": "K-1", "count": 3}, {"sku": "M-2", "count": "12"}]
    result = repair(smollm2_model, ORDER, repr({"lines": lines, "id": "A-7"}))
    assert result.value == {"lines": [*lines[:2], {"sku": "M-2", "count": 12}], "id": "A-7"}
    assert changes(result) == [("/lines/2/count", "rewritten", '"12"')]
    assert result.model_calls < 10
