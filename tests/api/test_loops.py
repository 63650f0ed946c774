"""A loop that uses the budget up is closed and reported, and a repeat that ends is left alone."""

import json
import random

import jsonschema
import pytest

import constrain
from constrain import Check, Intervention, JsonSchema, Regex, Text, Tools, UnsupportedError, generate
from constrain.api import repetition
from constrain.decoders import Asap, Beam, BestFirst, Cars, Greedy, JumpForward, Sample, Smc, Speculative
from support.scripted_models import BYTES, CHUNKS, knowing, own_logprob, wanting

STRING, ARRAY = {"type": "string"}, {"type": "array"}
BUDGET = 200


def review(field):
    return {"type": "object", "properties": {"it": field, "stars": {"type": "integer"}}, "required": ["it", "stars"]}


def text_of(value):
    return json.dumps({"it": value, "stars": 4}, ensure_ascii=False)


def looping(endless, closed, vocabulary=BYTES, form=text_of, **options):
    """It would write `endless`, and knows how to go on after `closed`."""
    return knowing({form(endless): 1, form(closed): 1e-6}, vocabulary, **options)


def nested(depth):
    return {"name": "node", "children": [nested(depth - 1)] if depth else []}


VERY = "It is" + " very" * 300
KINDS = {
    "words": (STRING, VERY, "It is very"),
    "inside a word": (STRING, "cats " + "bats " * 300, "cats bats"),
    "digits": (STRING, "id " + "0" * 900, "id 0"),
    "escapes": (STRING, 'é"\n' * 300, 'é"\n'),
    "a string that counts": (STRING, "".join(f"step {n}, " for n in range(300)), "step 0, "),
    "items": (ARRAY, ["a", *["b", "c"] * 300], ["a", "b", "c"]),
    "records": (ARRAY, [{"sku": "K-1", "n": 3}] * 99, [{"sku": "K-1", "n": 3}]),
    "items that count": (ARRAY, [f"v{n}" for n in range(5, 900, 2)], ["v5"]),
    "keys that count": ({"type": "object"}, {f"k{n}": "x" for n in range(300)}, {"k0": "x"}),
    "keys that grow": ({"type": "object"}, {"a" + "_b" * n: 1 for n in range(99)}, {"a": 1}),
    "nesting": ({"type": "object"}, nested(40), nested(0)),
    "minItems": (ARRAY | {"minItems": 5}, [0] * 900, [0] * 5),
    "minLength": (STRING | {"minLength": 17}, VERY, "It is very very very"),
    "pattern": (STRING | {"pattern": "^(ababab)*$"}, "ab" * 900, "ababab"),
}


@pytest.mark.parametrize("vocabulary", [BYTES, CHUNKS], ids=["bytes", "chunks"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_is_closed_after_its_first_round_and_the_rest_is_written(kind, vocabulary):
    field, endless, closed = KINDS[kind]
    model = looping(endless, closed, vocabulary)
    result = generate(model, JsonSchema(review(field)), max_tokens=BUDGET)
    assert result.value == {"it": closed, "stars": 4}
    assert [(each.path, each.cause) for each in result.interventions] == [
        ("/it/children" if kind == "nesting" else "/it", "loop")
    ]
    assert (result.finish, result.logprob) == ("budget", pytest.approx(own_logprob(model, result.token_ids)))


@pytest.mark.parametrize(
    "decoder",
    [Greedy(), Sample(0.5), Speculative(), JumpForward(), Speculative(base=Beam(1)), Beam(1)],
    ids=repr,
)
def test_with_each_decoder(decoder):
    model, options = looping(VERY, "It is very", CHUNKS, reads_trees=True), {"max_tokens": 60, "seed": 0}
    result = generate(model, JsonSchema(review(STRING)), decoder=decoder, loops="close", **options)
    assert result.text == text_of("It is very")
    assert result.interventions == [Intervention("/it", "loop", " very")]
    assert result.logprob == pytest.approx(own_logprob(model, result.token_ids))


def test_in_each_function():
    model, schema, closed = looping(VERY, "It is very"), JsonSchema(review(STRING)), text_of("It is very")
    with pytest.warns(constrain.BudgetWarning, match=r"loops: the model repeated itself .*\(at /it\).*penalty"):
        assert constrain.generate_json(model, schema, max_tokens=BUDGET) == json.loads(closed)
    with pytest.raises(constrain.OutputError, match="/it"):
        constrain.generate_json(model, schema, max_tokens=BUDGET, on_budget="raise")
    results = [
        *constrain.generate_many(model, schema, n=2, max_tokens=BUDGET),
        *constrain.generate_batch(model, [schema, schema], [None, None], max_tokens=BUDGET, loops="close"),
    ]
    assert [each.text for each in results] == [closed] * 4
    kept = generate(model, schema, max_tokens=BUDGET, loops="keep")
    assert (len(kept.token_ids), [each.path for each in kept.interventions]) == (BUDGET, ["/it", "/stars"])
    assert results[0].model_calls > kept.model_calls


def test_a_stream_holds_a_loop_back_and_closes_it_after_what_it_has_shown():
    texts = {text_of(VERY): 1} | {text_of("It is" + " very" * n): 1e-6 for n in range(20)}
    model, schema = knowing(texts), JsonSchema(review(STRING))
    with pytest.warns(constrain.BudgetWarning, match="repeated itself"):
        value = json.loads("".join(constrain.stream(model, schema, max_tokens=400)))
    assert value["stars"] == 4
    assert 1 <= value["it"].count("very") <= 13
    *growing, last = constrain.stream_json(model, schema, max_tokens=400, on_budget="ignore")
    assert last == value
    assert all(value["it"].startswith(each.get("it", "")) for each in growing)


def test_a_stream_lets_go_of_a_repeat_that_ends():
    text = json.dumps([*[0] * 60, *random.Random(0).sample(range(999), 30)])
    pieces = list(constrain.stream(wanting(text), JsonSchema(ARRAY)))
    assert "".join(pieces) == text
    assert all(len(piece) == 1 for piece in pieces[-50:])


def test_two_loops_in_one_output():
    texts = {json.dumps(value): 1e-4**at for at, value in enumerate([[VERY], ["It is very", "no " * 200]])}
    model = knowing(texts | {'["It is very", "no ", "end"]': 1e-8})
    result = generate(model, JsonSchema(ARRAY), max_tokens=BUDGET)
    assert result.value == ["It is very", "no ", "end"]
    assert [each.path for each in result.interventions] == ["/0", "/1"]


def rate(it: str, stars: int):
    """Rate something."""


@pytest.mark.parametrize(
    ("constraint", "form", "path"),
    [
        (Tools([rate]), 'Hm. <tool_call>\n{"name": "rate", "arguments": %s}\n</tool_call>', "/0/arguments/it"),
        (Text(stop=":") + JsonSchema(review(STRING)) + "!", "Voilà:%s!", "/it"),
        (JsonSchema(review(STRING)) & Check(prefix=lambda text: "x" not in text), "%s", "/it"),
    ],
)
def test_inside_a_combination(constraint, form, path):
    model = looping(VERY, "It is very", form=lambda value: form % text_of(value))
    result = generate(model, constraint, max_tokens=300)
    assert (result.text, result.interventions[0].path) == (form % text_of("It is very"), path)


def test_after_a_healed_prompt():
    model = knowing({"x" + text_of(VERY): 1, "x" + text_of("It is very"): 1e-6})
    result = generate(model, JsonSchema(review(STRING)), [ord("x")], heal=True, max_tokens=BUDGET)
    assert result.text == text_of("It is very")


@pytest.mark.parametrize("value", [[0] * 300, "ha" * 400, [{"sku": "K-1"}] * 40, list(range(200))], ids=type)
def test_a_repeat_that_the_model_ends_is_right_however_long(value):
    result = generate(wanting(text_of(value)), JsonSchema(review({})), loops="close")
    assert (result.value["it"], result.finish, result.interventions) == (value, "complete", [])


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (ARRAY, [{"count": n} for n in random.Random(0).choices(range(100), k=99)]),
        (ARRAY, random.Random(0).choices([0, 1], k=300)),
        (ARRAY, [*[0] * 50, "the quick brown fox jumps over the lazy dog, and then it goes home"]),
        (ARRAY, [*random.Random(0).sample(range(100, 999), 31), *[0] * 99]),
        ({"type": "array", "items": {"type": "integer"}, "minItems": 60}, [0] * 99),
        (STRING | {"pattern": "^(very )+good$"}, "very " * 99 + "good"),
    ],
    ids=["numbers differ", "bits", "it has stopped", "it took little", "it is demanded", "it cannot be closed"],
)
def test_other_forced_endings_stay_as_they_are(field, value):
    model, schema = wanting(text_of(value)), review(field)
    closing, keeping = (generate(model, JsonSchema(schema), max_tokens=BUDGET, loops=each) for each in (None, "keep"))
    assert closing == keeping
    assert closing.finish == "budget"
    jsonschema.validate(closing.value, schema)


def test_rounds_are_those_that_trying_every_period_finds():
    rng = random.Random(0)
    for _ in range(1500):
        text = "".join("".join(rng.choices("ab", k=rng.randint(1, 4))) * rng.randint(1, 6) for _ in range(2))
        text, least, expected = text * rng.randint(1, 4), rng.randint(3, 30), None
        for period in range(len(text) // 3, 0, -1):
            first = next(at for at in range(len(text)) if text[at + period :] == text[at : len(text) - period])
            expected = (first, period) if len(text) - first >= max(least, 3 * period) else expected
        assert repetition._rounds(repetition._characters(text + ".", 0, len(text) + 1), least) == expected


def test_the_search_for_rounds_is_linear(monkeypatch):
    steps, step = [], repetition._step
    monkeypatch.setattr(repetition, "_step", lambda *units: steps.append(1) or step(*units))
    text = "".join(random.Random(0).choices("bcdefg", k=5000)) + "a" * 1000
    assert repetition._rounds(repetition._characters(text, 0, len(text)), 1200) is None
    assert len(steps) < len(text)


def test_a_search_keeps_its_outputs_unless_it_is_asked():
    model, schema = looping(VERY, "It is very", CHUNKS), JsonSchema(review(STRING))
    assert len(generate(model, schema, decoder=Beam(1), max_tokens=60).token_ids) > 50
    assert generate(model, schema, decoder=BestFirst(), max_tokens=60, loops="close").text == text_of("It is very")


def test_what_cannot_be_honoured_is_refused_before_the_model_runs():
    model, schema = constrain.FunctionModel(BYTES, lambda ids: 1 / 0), JsonSchema(STRING)
    for decoder in Asap(), Speculative(base=Cars()), Smc():
        for option in {"loops": "close"}, {"retries": 1}:
            with pytest.raises(UnsupportedError, match=f"{next(iter(option))}: .* would lose the distribution"):
                constrain.generate_batch(model, [schema], [None], decoder=decoder, **option)
    with pytest.raises(UnsupportedError, match="loops: it closes a JSON value"):
        constrain.stream(model, Regex("a*"), loops="close")
    with pytest.raises(ValueError, match="loops: True is not a choice"):
        generate(model, schema, loops=True)
