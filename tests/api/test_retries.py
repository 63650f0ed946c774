"""A value that a validator refuses is written again, and the others stay."""

import json
import random
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, model_validator

import constrain
from constrain import Intervention, JsonSchema, OutputError, Text, Tools, generate, generate_json
from constrain.decoders import Beam, BestFirst, Greedy, JumpForward, Sample, Speculative
from support.scripted_models import BYTES, CHUNKS, EOS, knowing, own_logprob, vocabulary_with, wanting
from tokenizer_index import Vocabulary


def where(kind, passes, seen=None):
    def validator(value):
        if seen is not None:
            seen.append(value)
        if not passes(value):
            raise ValueError("refused")
        return value

    return Annotated[kind, AfterValidator(validator)]


Even = where(int, lambda value: value % 2 == 0)


def model_of(*values, vocabulary=BYTES, **options):
    """Each value is a quarter as probable as the one before."""
    texts = {json.dumps(value, ensure_ascii=False): 0.25**rank for rank, value in enumerate(values)}
    return knowing(texts, vocabulary, **options)


class Trip(BaseModel):
    who: str
    city: where(str, lambda city: city != "New York")
    note: str


def trip(city, note):
    return {"who": "Zoë", "city": city, "note": note}


TRIPS = trip("New York", "kept"), trip("New Jersey", "rewritten"), trip("Oslo", "other")


@pytest.mark.parametrize("vocabulary", [BYTES, CHUNKS], ids=["bytes", "chunks"])
@pytest.mark.parametrize(
    "decoder", [Greedy(), Sample(0.05), Speculative(), JumpForward(), Beam(2), BestFirst()], ids=repr
)
def test_the_next_best_value_comes_and_later_fields_stay(decoder, vocabulary):
    model = model_of(*TRIPS, vocabulary=vocabulary, reads_trees=True)
    result = generate(model, JsonSchema(Trip), decoder=decoder, seed=0, retries=1)
    assert result.value == Trip(**trip("New Jersey", "kept"))
    assert (result.finish, result.interventions) == ("complete", [Intervention("/city", "retry", '"New York"')])
    assert vocabulary.decode(result.token_ids).decode() == result.text
    assert result.logprob == pytest.approx(own_logprob(model, result.token_ids))


@pytest.mark.parametrize(
    "values",
    [
        ["New York", "Oslo", "New", "New Yorker", "", "New Jersey"],
        [12, 1, 123, 7, -12, 13],
        [1.5, 1.55, 1, 15, 0.5],
        [[1, 2], [1], [1, 2, 3], [], [2, 2]],
        [True, None, 1, "true", False],
    ],
    ids=str,
)
@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: [each]], ids=["alone", "in an array"])
def test_values_come_in_the_order_of_their_probability_and_none_twice(values, wrap):
    seen = []
    kind = where(object, lambda value: False, seen)
    model = model_of(*map(wrap, values), vocabulary=vocabulary_with("New", " York", '"]', "12", "2]", "1,"))
    with pytest.raises(OutputError, match="refused") as raised:
        generate_json(model, kind if wrap(0) == 0 else list[kind], retries=len(values) - 1)
    assert list(map(repr, seen)) == list(map(repr, values))
    assert json.loads(raised.value.text) == wrap(values[-1])


def test_another_spelling_of_a_failed_value_is_no_new_value():
    seen, model = [], knowing({"7": 1, "7.0": 0.5, "7.00": 0.2, "8": 0.01})
    assert generate_json(model, where(float, lambda value: value != 7, seen), retries=1) == 8
    assert seen == [7, 8]


def test_a_few_options_are_each_tried_once():
    seen = []
    kind = where(Literal["very good", "very bad", "New York"], lambda value: False, seen)
    with pytest.raises(OutputError):
        generate_json(model_of("very good", vocabulary=CHUNKS), kind, retries=50)
    assert sorted(seen) == ["New York", "very bad", "very good"]


def test_an_option_that_the_model_is_sure_of_is_left_whatever_its_tokens():
    options = ["extraordinarily positive", "extraordinarily pleased", "negative"]
    pieces = {text[start:end] for text in options for start in range(24) for end in range(start + 2, start + 6)}
    vocabulary = vocabulary_with(*sorted(piece for piece in pieces if len(piece) > 1))
    scores = np.array([-30.0 * (piece or b"").startswith(b"n") for piece in vocabulary.tokens])
    model = constrain.FunctionModel(vocabulary, lambda ids: scores)
    assert generate_json(model, where(Literal[*options], lambda value: value == "negative"), retries=2) == "negative"


def test_sampling_draws_from_the_values_that_are_left():
    model = knowing({'"aa"': 0.6, '"ab"': 0.1, '"b"': 0.3})
    kind = where(str, lambda value: value != "aa")
    drawn = constrain.generate_many(model, JsonSchema(kind), n=400, decoder=Sample(), seed=0, retries=1)
    retried = [each.value for each in drawn if each.interventions]
    assert retried.count("ab") / len(retried) == pytest.approx(0.25, abs=0.08)


class Cat(BaseModel):
    type: Literal["cat"]
    cat: where(str, lambda name: name != "Rex")
    lives: Even


class Dog(BaseModel):
    type: Literal["dog"]
    cat: str
    lives: Even


class Aliased(BaseModel):
    number: Even = Field(alias="a/b")
    other: int


class ByName(Aliased):
    model_config = ConfigDict(loc_by_alias=False)


def pet(kind, lives):
    return {"type": kind, "cat": "Rex" if kind == "dog" else "Tom", "lives": lives}


@pytest.mark.parametrize(
    ("kind", "value", "path"),
    [
        (list[dict[str, Even]], lambda n: [{"a": 2}, {"a": 4, "b": n, "c": 6}], "/1/b"),
        (tuple[int, Even | None, int], lambda n: [7, n, 7], "/1"),
        (list[str | Even], lambda n: ["a", n, "b"], "/1"),
        (Cat | Dog, lambda n: pet("dog", n), "/lives"),
        (Annotated[Cat | Dog, Field(discriminator="type")], lambda n: pet("cat", n), "/lives"),
        (Aliased, lambda n: {"a/b": n, "other": 1}, "/a~1b"),
        (ByName, lambda n: {"a/b": n, "other": 1}, "/a~1b"),
        (dict[where(str, lambda key: key != "7"), int], lambda n: {"a": 1, str(n): 2, "b": 3}, "/7"),
    ],
)
def test_the_error_leads_to_the_value(kind, value, path):
    result = generate(model_of(value(7), value(8), vocabulary=CHUNKS), JsonSchema(kind), retries=1)
    assert result.value == TypeAdapter(kind).validate_python(value(8))
    assert [each.path for each in result.interventions] == [path]


def seat(people: Even, room: str):
    """Seat people."""


def test_in_the_second_call_of_a_tool_and_after_text():
    call = '<tool_call>\n{"name": "seat", "arguments": {"people": %d, "room": "%s"}}\n</tool_call>'
    texts = {call % (2, "a") + "\n" + call % (7, "b"): 1, call % (2, "a") + "\n" + call % (8, "c"): 0.1}
    result = generate(knowing(texts, CHUNKS), Tools([seat]), retries=1)
    assert [each["arguments"] for each in result.value] == [{"people": 2, "room": "a"}, {"people": 8, "room": "b"}]
    assert result.interventions == [Intervention("/1/arguments/people", "retry", "7")]
    both = Text(stop=":") + JsonSchema(Even) + ";" + JsonSchema(Even)
    assert generate(knowing({"é:7;2": 1, "é:18;4": 0.1}), both, retries=1).value == (18, 2)


def test_with_a_dropped_space_a_control_token_and_free_layout():
    vocabulary = Vocabulary(
        [*BYTES.tokens, b" [", b" 7", b" 8", None], eos_ids=[EOS], control={"<go>": 260}, strips_leading_space=True
    )

    def model(*outputs):
        def logits(ids):
            scores = np.zeros(len(vocabulary))
            for rank, output in enumerate(outputs[::-1]):
                if output[: len(ids)] == ids:
                    scores[[*output, EOS][len(ids)]] = 20 + 5 * rank
            return scores

        return constrain.FunctionModel(vocabulary, logits)

    assert generate_json(model([258], [259]), Even, retries=1) == 8
    assert generate(model([260, *b"7"], [260, *b"8"]), "<go>" + JsonSchema(Even), retries=1).text == "<go>8"
    assert generate(model([*b"7", 260], [*b"78", 260]), JsonSchema(Even) + "<go>", retries=1).text == "78<go>"
    spaced = model([257, *b"\n", 258, *b" ,2 ]"], [257, *b"\n", 259, *b"]"])
    assert generate(spaced, JsonSchema(list[Even], whitespace="flexible"), retries=1).text == "[\n 8 ,2 ]"


class Stay(BaseModel):
    start: int
    end: int
    note: str

    @model_validator(mode="after")
    def is_in_order(self):
        if self.start >= self.end:
            raise ValueError("the dates are out of order")
        return self


def stays(weights):
    return knowing({json.dumps(dict(zip(Stay.model_fields, each, strict=True))): p for each, p in weights.items()})


def test_an_error_across_fields_redoes_the_least_probable():
    assert generate_json(stays({(5, 3, "a"): 1, (2, 3, "b"): 0.6, (5, 9, "b"): 0.1}), Stay, retries=1).start == 2
    stay = generate_json(stays({(5, 3, "a"): 1, (2, 3, "b"): 0.1, (5, 9, "b"): 0.6}), Stay, retries=1)
    assert stay == Stay(start=5, end=9, note="a")


def test_a_change_that_did_not_help_is_undone():
    model = stays({(5, 3, "a"): 1, (5, 9, "a"): 0.3} | {(5, 3, note): 0.9 for note in "bcdefgh"})
    result = generate(model, JsonSchema(Stay), retries=3)
    assert (result.value, result.interventions) == (
        Stay(start=5, end=9, note="a"),
        [Intervention("/end", "retry", "3")],
    )


def test_a_new_value_has_to_go_with_the_rest():
    kind = Annotated[list[Even], Field(json_schema_extra={"uniqueItems": True})]
    assert generate_json(model_of([7, 2], [2, 4], [6, 8]), kind, retries=1) == [6, 2]


def test_the_budget_holds_and_every_call_counts():
    model, schema = model_of(*TRIPS), JsonSchema(Trip)
    length = len(json.dumps(TRIPS[0], ensure_ascii=False).encode())
    result = generate(model, schema, retries=1, max_tokens=length)
    assert (result.value, result.finish) == (Trip(**trip("Oslo", "kept")), "complete")
    # One call scores the refused value, one the result, and the new value takes one for each token.
    model = model_of(*TRIPS, reads_trees=True)
    assert generate(model, schema, retries=1, decoder=Greedy()).model_calls == length + 1 + 2 + len(' "New Jersey"')


def test_a_new_value_that_the_budget_cuts_is_reported():
    kind = list[where(str, lambda value: value != "no")]
    result = generate(model_of(["no"], ["a longer one"]), JsonSchema(kind), retries=1, max_tokens=10)
    assert (result.value, result.finish) == (["a long"], "budget")
    assert [(each.path, each.cause) for each in result.interventions] == [("/0", "retry"), ("/0", "budget")]


def test_a_later_field_that_was_cut_is_still_reported():
    model = wanting('[7, "the quick brown fox"]')
    result = generate(model, JsonSchema(tuple[Even, str]), retries=9, max_tokens=15)
    assert (result.value[1], result.finish) == ("the quic", "budget")
    assert ("/1", "budget") in [(each.path, each.cause) for each in result.interventions]


def test_random_outputs_change_only_where_they_were_refused():
    kind = dict[str, list[tuple[Even, where(str, lambda text: "a" not in text)]]]
    schema, plain = JsonSchema(kind), JsonSchema(TypeAdapter(kind).json_schema())
    vocabulary, mended = vocabulary_with('":', '",', '"]', "],", "]]", "a.", ' "', "2,", "[[", ', "a'), 0
    for seed in range(40):
        rng, scores = random.Random(seed), np.full(len(vocabulary), -30.0)
        for token in [*b'ab"[]{},: 1234', *range(EOS, len(vocabulary))]:
            scores[token] = rng.random()
        model = constrain.FunctionModel(vocabulary, lambda ids, scores=scores: scores)
        options = {"decoder": Sample(), "seed": seed, "max_tokens": 150, "loops": "keep"}
        first, result = generate(model, plain, **options), generate(model, schema, retries=30, **options)
        for key, pairs in first.value.items():
            for old, new in zip(pairs, result.value[key], strict=True):
                assert (old[0] == new[0], old[1] == new[1]) == (old[0] % 2 == 0, "a" not in old[1])
        assert result.logprob == pytest.approx(own_logprob(model, result.token_ids))
        mended += result.text != first.text
    assert mended > 10


def test_in_a_batch_and_not_in_a_stream():
    model, schema = model_of(*TRIPS), JsonSchema(Trip)
    assert constrain.generate_batch(model, schema, [None] * 2, retries=1) == [generate(model, schema, retries=1)] * 2
    for function in constrain.stream, constrain.stream_json:
        with pytest.raises(constrain.UnsupportedError, match="retries: a stream cannot take back"):
            function(model, schema, retries=1)


@pytest.mark.parametrize("retries", [-1, 1.5, True, None])
def test_a_bad_count_is_refused(retries):
    with pytest.raises(ValueError, match=r"retries: .* is not a count"):
        generate_json(model_of(1), int, retries=retries)
