"""Unique numbers, arrays and objects, against the enumeration of the items that are left."""

import json
import random
from itertools import permutations, product

import pytest

import constrain
from constrain import JsonSchema
from constrain.engine.compiled import dfa_of
from constrain.schema.logic import sets
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.numerals import Numeral
from support.positions import assert_bound_holds, assert_every_offer_is_kept, with_slack
from support.reference import BYTES, accepts, allowed, feed, reference_mask, vocabulary_from
from tokenizer_index import Vocabulary

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
DIGIT_RUNS = ["".join(digits).encode() for length in (2, 3) for digits in product("0123456789", repeat=length)]
ABSENT = object()


def compact(value):
    return json.dumps(value, separators=",:")


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def record(required="", **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def objects(**pools):
    rows = (zip(pools, values, strict=True) for values in product(*pools.values()))
    return [{key: value for key, value in row if value is not ABSENT} for row in rows]


def between(low, high):
    return INTEGER | {"minimum": low, "maximum": high}


FINITE = [
    (between(-12, 120), list(range(-12, 121))),
    (between(0, 300) | {"multipleOf": 7}, list(range(0, 301, 7))),
    (record("xy", x=between(0, 11), y=between(0, 2)), objects(x=range(12), y=range(3))),
    (
        record(a={"enum": ["p", "pq", "r", None]}, b={"type": "boolean"}, c=between(1, 3)),
        objects(a=["p", "pq", "r", None, ABSENT], b=[True, False, ABSENT], c=[1, 2, 3, ABSENT]),
    ),
    (
        record("n", n=record(i=between(0, 1), s={"enum": ["", "t", []]}), m={"enum": [None, {}]}),
        objects(n=objects(i=[0, 1, ABSENT], s=["", "t", [], ABSENT]), m=[None, {}, ABSENT]),
    ),
    (
        {
            "anyOf": [
                {"type": "array", "items": between(8, 11), "maxItems": 2},
                record("k", k=between(0, 5)),
                between(0, 3),
            ]
        },
        [list(each) for size in range(3) for each in product(range(8, 12), repeat=size)]
        + objects(k=range(6))
        + [0, 1, 2, 3],
    ),
]


def spellings(value, key_order):
    """In `FINITE`, the keys x and n are required and have one other key after them, so those objects have one order."""
    if not isinstance(value, dict):
        return [compact(value)]
    members = [[f'"{key}":{text}' for text in spellings(each, key_order)] for key, each in value.items()]
    fixed = key_order == "declared" and not value.keys().isdisjoint("xn")
    orders = (order for chosen in product(*members) for order in ([chosen] if fixed else permutations(chosen)))
    return ["{" + ",".join(order) + "}" for order in orders]


@pytest.mark.parametrize(("key_order", "long_from"), [("declared", 64), ("any", 1)])
@pytest.mark.parametrize(("item", "values"), FINITE)
def test_a_byte_is_offered_if_an_unused_item_goes_on_with_it(item, values, key_order, long_from, monkeypatch):
    monkeypatch.setattr(sets, "_LONG", long_from)
    rng, left = random.Random(long_from), list(values)
    rng.shuffle(left)
    schema = JsonSchema(unique(item, title=str(long_from)), whitespace="compact", key_order=key_order)
    matcher = constrain.compile(schema, BYTES).matcher()
    assert matcher.advance(ord("["))
    while left:
        texts = [text + end for each in left for text in spellings(each, key_order) for end in ",]"[len(left) == 1 :]]
        texts += "]" * (len(left) == len(values))
        text = rng.choice(spellings(left.pop(), key_order)) + ",]"[not left]
        for at, character in enumerate(text):
            texts = [each for each in texts if each.startswith(text[:at])]
            minus_zero = {ord("0")} if text[:at] == "-" and 0 in left else set()
            assert allowed(matcher, BYTES) == {ord(each[at]) for each in texts} | minus_zero, (text[:at], left)
            assert matcher.advance(ord(character))
    assert matcher.is_accepting()


def few(rng, *pool):
    return rng.choice(pool)


ENDLESS = [
    (INTEGER, lambda rng: rng.choice([rng.randrange(12), rng.randrange(-5, 130)])),
    (between(0, 1200), lambda rng: rng.choice([rng.randrange(12), rng.randrange(100, 125)])),
    ({"type": "number"}, lambda rng: rng.randrange(-3, 30) / rng.choice([1, 4, 10])),
    (record("xy", x=INTEGER, y=INTEGER), lambda rng: {"x": rng.randrange(4), "y": few(rng, 0, 1, 10, 12)}),
    (
        record("s", s=STRING, t={"type": "boolean"}),
        lambda rng: rng.choice(objects(s=["", "a", "ab", "b"], t=[True, ABSENT])),
    ),
    ({"type": "array", "items": INTEGER}, lambda rng: [rng.randrange(3) for _ in range(few(rng, 0, 1, 2, 2, 2))]),
    (
        record("uv", u=unique(record("i", i=INTEGER)), v=INTEGER),
        lambda rng: {"u": objects(i=range(few(rng, 1, 5))), "v": rng.randrange(4)},
    ),
]


@pytest.mark.parametrize("reading", [JsonSchema.exact, JsonSchema], ids=["exact", "generating"])
@pytest.mark.parametrize("seed", range(len(ENDLESS)))
def test_masks_bounds_and_budgets_hold_among_earlier_items(seed, reading, monkeypatch):
    monkeypatch.setattr(sets, "_LONG", 4)
    (item, draw), rng = ENDLESS[seed], random.Random(seed)
    values = list({compact(value): value for value in (draw(rng) for _ in range(12))}.values())
    values = [value for at, value in enumerate(values) if value not in values[:at]]
    text = json.dumps(values)
    pieces = vocabulary_from([text, text.replace(",", " ,")], rng, count=90).tokens
    pieces = [piece for piece in pieces if piece and not (len(piece) > 1 and piece[:1].isdigit() and seed % 2)]
    pieces = list(dict.fromkeys(pieces + [run for run in DIGIT_RUNS if len(run) == 2 or b"10" < run < b"12"]))
    vocabulary = Vocabulary([*pieces, None], eos_ids=[len(pieces)])
    constraint = reading(unique(item, minItems=few(rng, 0, len(values))))
    compiled, state = constrain.compile(constraint, vocabulary), constraint.start(constrain.Limits())
    matcher, tokens = compiled.matcher(), []
    for byte in text.encode():
        if rng.random() < 40 / len(text):
            assert allowed(matcher, vocabulary) == reference_mask(state, vocabulary), text[: len(tokens)]
        if rng.random() < 1.5 / len(text):
            assert_bound_holds(compiled, tokens)
            if tight := with_slack(compiled, tokens, slack := rng.randrange(3)):
                _, endings = assert_every_offer_is_kept(tight, vocabulary, len(matcher.completion_tokens()) + slack)
                for token, ending in list(endings.items())[::7]:
                    output = json.loads(b"".join(pieces[each] for each in [*tokens, token, *ending]))
                    assert all(each not in output[:at] for at, each in enumerate(output)), output
        tokens.append(pieces.index(bytes([byte])))
        assert matcher.advance(tokens[-1])
        state = feed(state, bytes([byte]))
    assert not any(accepts(constrain.compile(constraint, BYTES), json.dumps([*values, again])) for again in values)


def test_the_strings_of_a_branch_whose_tag_has_come_are_not_tried_one_by_one():
    branches = [record(["tag", "text"], text=STRING | {"pattern": f"^{tag}"}, tag={"const": tag}) for tag in "abcd"]
    words = ["".join(letters).encode() for letters in product("abcdef", repeat=3)]
    vocabulary = Vocabulary([*BYTES.tokens[:256], *words, None], eos_ids=[256 + len(words)])
    compiled = constrain.compile(JsonSchema(unique({"anyOf": branches}), whitespace="compact"), vocabulary)
    earlier = compact([{"text": tag, "tag": tag} for tag in "abc"])
    matcher = compiled.matcher()
    assert all(map(matcher.advance, f'{earlier[:-1]},{{"text":"'.encode()))
    assert not dfa_of(compiled).mask(*matcher._at[:2])[2]
    assert 256 in allowed(matcher, vocabulary)


def test_another_spelling_is_the_same_item():
    points = objects(x=range(10, 15), y=[0.5, "é"])
    compiled = constrain.compile(JsonSchema.exact(unique({})), BYTES)
    start = json.dumps([*points, *range(100)])[:-1] + ","
    for again in '{"y":5e-1,"x":1.10e1}', '{ "\\u0078":12, "y":"\\u00e9" }', "0.99e2", "-0":
        assert not accepts(compiled, start + again + "]")
    for new in '{"y":5e-1,"x":1.11e1}', '{"x":12}', '{"x":12,"y":0.5,"z":0}', "0.99e3", "-1":
        assert accepts(compiled, start + new + "]")


@pytest.mark.parametrize("max_tokens", [None, 100_000])
@pytest.mark.parametrize(
    ("item", "value"),
    [
        (INTEGER, lambda at: at * 7919 % 100_003),
        (record("ab", a=INTEGER, b=STRING), lambda at: {"a": at, "b": f"t{at % 3}"}),
        ({"type": "array", "items": INTEGER}, lambda at: [at % 2, at]),
    ],
)
def test_an_item_costs_no_more_late_than_early(item, value, max_tokens, monkeypatch):
    def work(count):
        calls.clear()
        matcher = constrain.compile(JsonSchema(unique(item, title=f"{count} {max_tokens}")), vocabulary).matcher(
            max_tokens
        )
        for byte in json.dumps(list(map(value, range(count)))).encode():
            allowed(matcher, vocabulary)
            assert matcher.advance(byte)
        return len(calls)

    calls, vocabulary = [], Vocabulary([*BYTES.tokens[:256], *DIGIT_RUNS, None], eos_ids=[256 + len(DIGIT_RUNS)])
    for owner, name in (Algebra, "make"), (Algebra, "any_of"), (Numeral, "plus"):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, call=original: (calls.append(1), call(*arguments))[1])
    work(5)
    assert work(240) < 5 * work(80)
