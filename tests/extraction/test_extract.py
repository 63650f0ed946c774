"""`extract` and `extract_batch`, on a model whose beliefs are known."""

import datetime as dt
import enum
import json
import pickle
import random
import re
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pydantic import BaseModel, Field, NaiveDatetime, field_validator

import constrain
from constrain import Quote, extract, extract_batch
from extraction.readers import BYTES, DATE, NUMBER, STRING, believing, by_pattern, record

ORDER = "Ana Lima of Oslo ordered two lamps and 12 chairs on 7 June 2023, for $1,099.50."


class Item(BaseModel):
    product: str
    quantity: int = Field(ge=1)


class Buyer(BaseModel):
    name: str
    city: str | None = None


class Order(BaseModel):
    buyer: Buyer
    items: list[Item]
    placed_on: dt.date
    total: Decimal
    phone: str | None = None
    is_gift: bool | None = None


BELIEFS = {
    "buyer name": "Ana Lima",
    "buyer city": "Oslo",
    "items 1 product": "lamps",
    "items 1 quantity": "two",
    "items 2 product": "chairs",
    "items 2 quantity": "12",
    "placed on": "7 June 2023",
    "total": "$1,099.50",
}


def test_a_nested_record_with_a_list():
    result = extract(believing(BELIEFS), Order, ORDER)
    assert result.value == Order(
        buyer=Buyer(name="Ana Lima", city="Oslo"),
        items=[Item(product="lamps", quantity=2), Item(product="chairs", quantity=12)],
        placed_on=dt.date(2023, 6, 7),
        total=Decimal("1099.50"),
    )
    words = {at: field.span and ORDER[slice(*field.span)] for at, field in result.fields.items()}
    assert words == {
        "/buyer/name": "Ana Lima",
        "/buyer/city": "Oslo",
        "/items/0/product": "lamps",
        "/items/0/quantity": "two",
        "/items/1/product": "chairs",
        "/items/1/quantity": "12",
        "/placed_on": "7 June 2023",
        "/total": "1,099.50",
        "/phone": None,
        "/is_gift": None,
    }
    assert all(field.probability > 0.8 and not field.flags for field in result.fields.values())
    assert pickle.loads(pickle.dumps(result)) == result


ABOUT_SIZES = {"words about small": "lamps", "words about large": "chairs"}


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


@pytest.mark.parametrize(
    ("kind", "beliefs", "value"),
    [
        (str, {"value": "Oslo"}, "Oslo"),
        (int, {"value": "two"}, 2),
        (bool, {"value": "no"}, False),
        (Size, {"size": "large"}, Size.LARGE),
        (Literal[1, "none", None], {"value": '"none"', "words about value": "lamps"}, "none"),
        (dt.datetime, {"value": "7 June 2023"}, dt.datetime(2023, 6, 7)),
        (NaiveDatetime, {"value": "7 June 2023"}, dt.datetime(2023, 6, 7)),
        (str | None, {}, None),
        (list[str], {"item 1": "chairs", "item 2": "lamps"}, ["lamps", "chairs"]),
        (list[str], {}, []),
        (set[Size], {"item 1": "small", "item 2": "large", "item 3": "small"} | ABOUT_SIZES, {Size.SMALL, Size.LARGE}),
        (list[Size], {"item 1": "small", "item 2": "large", "words about small": "lamps"}, [Size.SMALL]),
        (tuple[str, int], {"item 1": "chairs", "item 2": "12"}, ("chairs", 12)),
        (dict[str, int], {"item 1 name": "lamps", "item 1 value": "two"}, {"lamps": 2}),
        (list[list[str]], {"item 1 1": "Ana", "item 1 2": "Oslo", "item 2 1": "lamps"}, [["Ana", "Oslo"], ["lamps"]]),
        (record(on={"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"}), {"on": "7 June 2023"}, {"on": "2023-06-07"}),
    ],
)
def test_any_type(kind, beliefs, value):
    assert extract(believing(beliefs), kind, ORDER).value == value


class Person(BaseModel):
    name: str
    manager: "Person | None" = None


def test_a_record_inside_itself():
    result = extract(believing({"name": "Ann", "manager name": "Bo"}), Person, "Ann reports to Bo.")
    assert result.value == Person(name="Ann", manager=Person(name="Bo"))


def test_a_bare_number_is_no_duration():
    model = believing({"wait": {"5": 0.9, "two hours": 0.1}})

    class Trip(BaseModel):
        wait: dt.timedelta

    assert extract(model, Trip, "Gate 5, in two hours").value.wait == dt.timedelta(hours=2)


def test_a_string_that_the_text_lacks_is_not_written():
    result = extract(believing({"city": {"Bergen": 0.9, "Oslo": 0.1}}), record(city=STRING), ORDER)
    assert result.value == {"city": "Oslo"}
    assert extract(believing({"city": "Bergen"}), record(city=STRING), ORDER).value == {}


def test_a_quote_keeps_the_texts_own_characters():
    text = 'She wrote:\n"Grüße  aus\tKöln" 🙂 and left.'
    result = extract(believing({"said": '"Grüße aus Köln" 🙂'}), record(said=STRING), text)
    assert result.value["said"] == text[slice(*result.fields["/said"].span)] == '"Grüße  aus\tKöln" 🙂'


@pytest.mark.parametrize("rule", [{"pattern": "^[A-Z][a-z]+$"}, {"maxLength": 5}])
def test_a_quote_meets_its_pattern_and_length(rule):
    model = believing({"name": {"Ana Lima": 0.8, "Ana": 0.2}})
    assert extract(model, record(name=STRING | rule), ORDER).value == {"name": "Ana"}


def test_a_number_is_never_bent_to_fit():
    model, schema = believing({"total": "1,099.50"}), record(total={"type": "integer", "maximum": 1099})
    assert extract(model, schema, ORDER).value == {}


def test_a_field_can_opt_out_of_quoting():
    class Note(BaseModel):
        summary: Annotated[str, Quote(False)]
        pieces: Annotated[int, Quote(False)]

    model = believing({"summary": 'A "big" order', "pieces": "14"})
    result = extract(model, Note, ORDER)
    assert result.value == Note(summary='A "big" order', pieces=14)
    assert result.fields["/summary"].span is None
    assert extract(model, record(summary=STRING | {"x-quote": False}), ORDER).value == {"summary": 'A "big" order'}


def test_a_choice_that_may_be_absent_needs_words_that_speak_of_it():
    schema, beliefs = record(is_big={"type": "boolean"}), {"is big": "yes"}
    assert extract(believing(beliefs), schema, ORDER).value == {}
    assert extract(believing(beliefs | {"words about is big": "12 chairs"}), schema, ORDER).value == {"is_big": True}
    assert extract(believing(beliefs), schema | {"x-quote": False}, ORDER).value == {"is_big": True}
    assert extract(believing(beliefs), schema, ORDER, examples=[("A pin", {"is_big": False})]).value == {"is_big": True}


def test_two_fields_do_not_share_words():
    model = believing({"city": "Oslo", "region": {"Oslo": 0.3, "none": 0.7}})
    assert extract(model, record(city=STRING, region=STRING), ORDER).value == {"city": "Oslo"}


def test_a_required_field_that_is_not_stated_is_flagged():
    schema = record("phone", "fax", "code", phone=STRING, fax={"type": ["string", "null"]}, code=DATE)
    result = extract(believing({}), schema, "No number here.")
    assert {at: field.flags for at, field in result.fields.items()} == {
        "/phone": ("guessed",),
        "/fax": (),
        "/code": ("guessed",),
    }
    assert result.value["fax"] is None
    assert result.fields["/phone"].probability < 0.01


@pytest.mark.parametrize(
    ("locale", "day", "flags"),
    [("en_GB", "2024-04-03", ()), ("en-US", "2024-03-04", ()), (None, "2024-03-04", ("ambiguous",))],
)
def test_the_locale_settles_what_is_otherwise_flagged(locale, day, flags):
    field = extract(believing({"on": "03/04/2024"}), record(on=DATE), "Due 03/04/2024.", locale=locale).fields["/on"]
    assert (field.value, field.flags) == (day, flags)


def test_a_threshold_leaves_out_what_is_unsure():
    model = believing({"name": "Ana Lima", "thing": {"lamps": 0.6, "chairs": 0.4}})
    result = extract(model, record(name=STRING, thing=STRING), ORDER, threshold=0.7)
    assert result.value == {"name": "Ana Lima"}
    assert result.left_out["/thing"].value == "lamps"
    assert extract(model, record("thing", thing=STRING), ORDER, threshold=0.7).fields["/thing"].flags == ("guessed",)


def test_the_least_sure_gives_way_to_a_rule_between_fields():
    schema = record(a=STRING, b=STRING) | {"not": {"required": ["a", "b"]}}
    assert extract(believing({"a": {"Ana": 0.6, "Lima": 0.4}, "b": "Oslo"}), schema, ORDER).value == {"b": "Oslo"}


def test_a_validators_refusal_brings_the_next_value():
    class Picky(BaseModel):
        thing: str

        @field_validator("thing")
        @classmethod
        def no_lamps(cls, value):
            assert value != "lamps"
            return value

    assert extract(believing({"thing": {"lamps": 0.6, "chairs": 0.4}}), Picky, ORDER).value.thing == "chairs"


def test_the_prompt_has_the_descriptions_the_instructions_and_the_examples():
    schema = record(placedOn=DATE | {"description": "When it was ordered", "title": "Ignored"})
    examples, prompts = [("Sent 2 May 2020.", {"placedOn": "2020-05-02"})], []
    extract(believing({}, prompts), schema, ORDER, examples=examples, instructions="Mind the year.")
    assert "Mind the year.\nFields:\n- placed on (When it was ordered; date)\nText: Sent 2 May 2020." in prompts[0]
    assert "placed on: 2 May 2020" in prompts[0]
    assert "Ignored" not in prompts[0]


def test_a_long_document_is_read_in_pieces():
    filler = "Nothing happened here. " * 25
    text = f"{filler}Code K-17. {filler}Met Dr Wu. {filler}Met Dr Okafor. {filler}Met Dr Silva."

    def beliefs(piece):
        doctors = re.findall(r"Dr \w+", piece.partition("\n")[0])
        return by_pattern(code=r"K-\d+")(piece) | {f"met {n}": dict.fromkeys(doctors or ["none"], 1) for n in (1, 2, 3)}

    schema, prompts = record(code=STRING, met={"type": "array", "items": STRING}), []
    result = extract(believing(beliefs, prompts, context_length=600), schema, text)
    assert result.value == {"code": "K-17", "met": ["Dr Wu", "Dr Okafor", "Dr Silva"]}
    assert all(text[slice(*field.span)] == field.value for field in result.fields.values())
    assert max(map(len, prompts)) <= 600


def random_schema(draws, depth=0):
    leaves = [
        STRING,
        NUMBER,
        DATE,
        {"type": "boolean"},
        {"type": ["string", "null"], "minLength": 3, "maxLength": 9},
        {"type": "string", "pattern": "^[0-9]+x$"},
        {"type": "integer", "minimum": 5, "multipleOf": 3},
        {"enum": ["a", 1, None, [2]]},
        {"type": "string", "x-quote": False, "maxLength": 4},
        {},
    ]
    inner = lambda: random_schema(draws, depth + 1)  # noqa: E731
    match draws.randrange(6) if depth < 2 else 5:
        case 0 | 1:
            rule = draws.choice([{}, {"minProperties": 2}, {"dependentRequired": {"a": ["c"]}}])
            return record(*draws.sample("abc", draws.randint(0, 2)), a=inner(), b=inner(), c=inner()) | rule
        case 2:
            rule = draws.choice([{}, {"minItems": 1}, {"minItems": 2, "maxItems": 2}, {"uniqueItems": True}])
            return {"type": "array", "items": inner(), "maxItems": 3} | rule
        case 3:
            return {"anyOf": [inner(), inner()]}
        case 4:
            return draws.choice(
                [{"type": "object", "additionalProperties": inner()}, {"prefixItems": [inner(), inner()]}]
            )
    return draws.choice(leaves)


@pytest.mark.parametrize("seed", range(60))
def test_whatever_the_model_believes_the_record_is_valid_and_its_quotes_are_true(seed):
    draws, text = random.Random(seed), "Bo paid 12 on 2024-03-18, or 9x."
    schema, answers = random_schema(draws), ["none", "Bo", "paid 12", "12", "2024-03-18", "9x", "yes", "a", "1"]
    beliefs = {" ".join(words): draws.choice(answers) for words in labels_up_to(3)}
    result = extract(believing(beliefs), schema, text)
    jsonschema.validate(result.value, schema, format_checker=jsonschema.FormatChecker())
    assert json.loads(result.json) == result.value
    for field in result.fields.values():
        assert 0 <= field.probability <= 1 + 1e-9
        if field.span and isinstance(field.value, str):
            assert text[slice(*field.span)] == field.value


def labels_up_to(length):
    words = "a", "b", "c", "1", "2", "value", "name"
    labels = [(word,) for word in ("a", "b", "c", "item", "value")]
    for label in labels:
        labels += [(*label, word) for word in words if len(label) < length]
    return labels


def test_a_batch_gives_what_single_calls_give_and_a_bad_row_fails_alone():
    def beliefs(text):
        if "poison" in text:
            raise RuntimeError("choked")
        return by_pattern(city="Oslo|Lima")(text)

    model, schema = believing(beliefs, reads_trees=True), record(city=STRING)
    texts = ["To Oslo", "", float("nan"), "poison", None, 7, "To Lima", "x\ud800"]
    results = extract_batch(model, schema, texts)
    assert [results[0], results[6]] == [extract(model, schema, texts[0]), extract(model, schema, texts[6])]
    problems = [
        "texts[1]: it is empty",
        "texts[2]: it is missing",
        "choked",
        "texts[4]: it is missing",
        "7 is int",
        "not text",
    ]
    for error, problem in zip([*results[1:6], results[7]], problems, strict=True):
        assert isinstance(error, Exception)
        assert problem in str(error)


@pytest.mark.parametrize("column", [pd.Series, pa.array, lambda rows: pa.chunked_array([rows]), np.array, iter])
def test_a_column_goes_in_and_a_table_comes_out(column):
    results = extract_batch(believing(BELIEFS), Order, column([ORDER, None]))
    frame = pd.DataFrame(results.table())
    assert frame.loc[0, ["buyer.name", "placed_on", "total"]].tolist() == ["Ana Lima", "2023-06-07", 1099.5]
    assert frame.loc[0, "items"][1] == {"product": "chairs", "quantity": 12}
    assert frame.loc[0, "total.probability"] == pytest.approx(results[0].fields["/total"].probability, abs=1e-4)
    assert "missing" in frame.loc[1, "error"]
    assert pa.table(results.table()).num_rows == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"examples": [("Oslo", {"city": "Oslo"}), ("x", {"city": 3})]},
            r"examples\[1\]: .* breaks the schema \(..city",
        ),
        ({"examples": [("", {})]}, r"examples\[0\], text: it is empty"),
        ({"examples": ["Oslo"]}, "not a pair"),
        ({"locale": "elvish"}, "locale: 'elvish' is not known"),
        ({"today": "today"}, "not a date"),
        ({"threshold": 50}, "not a probability"),
        ({"piece_tokens": 0}, "Pass 16 or more"),
    ],
)
def test_a_mistake_that_would_fail_every_row_is_raised(options, message):
    with pytest.raises(constrain.InvalidError, match=message):
        extract_batch(believing({}), record(city=STRING), ["To Oslo"], **options)


def test_other_mistakes():
    model, schema = believing({}), record(city=STRING)
    with pytest.raises(constrain.InvalidError, match="text: it is empty"):
        extract(model, schema, " \n")
    for texts in "To Oslo", pd.DataFrame({"id": [1], "text": ["To Oslo"]}):
        with pytest.raises((constrain.InvalidError, TypeError), match="texts: "):
            extract_batch(model, schema, texts)
    with pytest.raises(TypeError, match="decoder: extraction has no such option"):
        extract(model, schema, "To Oslo", decoder=None)
    with pytest.raises(constrain.UnsupportedError, match="cannot read text"):
        extract(constrain.FunctionModel(BYTES, lambda ids: np.zeros(257)), schema, "To Oslo")
    with pytest.raises(constrain.BudgetError, match="longer context"):
        extract(believing({}, context_length=80), schema, "To Oslo")
    with pytest.warns(UserWarning, match="does not have 'Bergen'"):
        extract(model, schema, "To Oslo", examples=[("To Oslo", {"city": "Bergen"})])
