"""Under a budget, whatever the mask offers `advance` takes, and a completion still fits."""

import itertools
import json
import random
import re

import jsonschema
import pytest

import constrain
from constrain import BudgetError, Choice, Contains, JsonSchema, Lark, Regex, Text, Tools
from constrain.engine.compiled import dfa_of
from constrain.engine.protocol import UNKNOWN
from constrain.engine.tokens import TokenReader
from support.positions import assert_bound_holds, assert_every_offer_is_kept, taken_by_advance, with_slack
from support.random_grammars import REACHING, random_grammar
from support.random_schemas import random_schema, random_spelling, random_value
from support.reference import BYTES, allowed, vocabulary_from
from tokenizer_index import Vocabulary

VOCABULARY = Vocabulary([b"a", b"b", b"c", b"ab", b"bc", b"cca", None], eos_ids=[6])
STRING, WHOLE = {"type": "string"}, {"type": "integer"}
RECORD = JsonSchema({"properties": {"a": STRING, "n": WHOLE}, "required": ["a", "n"]})


def outputs(matcher, prefix=()):
    """Every output that a matcher lets through. No way may lead nowhere."""
    offered = allowed(matcher, VOCABULARY)
    assert offered == taken_by_advance(matcher, VOCABULARY) != set()
    for token in offered:
        assert matcher.advance(token)
        yield from [prefix] if token == 6 else outputs(matcher, (*prefix, token))
        matcher.rollback()


def enumerated(pattern, budget):
    sequences = (each for length in range(budget + 1) for each in itertools.product(range(6), repeat=length))
    return {each for each in sequences if re.fullmatch(pattern, VOCABULARY.decode(each).decode())}


@pytest.mark.parametrize("budget", range(1, 5))
@pytest.mark.parametrize("pattern", ["a*b", "[ab]*c", "(abc)*", "a?bc?"])
def test_all_that_fits_is_let_through_where_the_shortest_completion_takes_the_fewest_tokens(pattern, budget):
    assert set(outputs(constrain.compile(Regex(pattern), VOCABULARY).matcher(budget))) == enumerated(pattern, budget)


@pytest.mark.parametrize("budget", range(2, 5))
@pytest.mark.parametrize("pattern", ["[abc]{0,2}(bb|cca)", "(a|bc)+ab", "[ab]*a[bc]"])
def test_only_what_fits_is_let_through(pattern, budget):
    found = set(outputs(constrain.compile(Regex(pattern), VOCABULARY).matcher(budget)))
    assert set() < found <= enumerated(pattern, budget)


def test_a_budget_that_is_too_small_says_what_is_needed():
    compiled = constrain.compile(Regex("abccca"), VOCABULARY)
    for budget in 2, -1:
        with pytest.raises(BudgetError, match="takes 3 tokens") as raised:
            compiled.matcher(max_tokens=budget)
        assert raised.value.needed == 3
    assert not constrain.compile(Regex("abbc"), VOCABULARY).matcher(max_tokens=2).advance(0)
    assert constrain.compile(Regex("a*"), VOCABULARY).matcher(max_tokens=0).advance(6)


@pytest.mark.parametrize("budget", [2.0, "2", True])
def test_a_budget_is_an_integer(budget):
    with pytest.raises(TypeError, match="max_tokens"):
        constrain.compile(Regex("a"), VOCABULARY).matcher(max_tokens=budget)


def test_rollback_gives_tokens_back_and_a_fork_has_a_budget_of_its_own():
    matcher = constrain.compile(Regex("a*c"), VOCABULARY).matcher(max_tokens=3)
    assert matcher.advance(0)
    fork = matcher.fork()
    assert matcher.advance(0)
    assert (allowed(matcher, VOCABULARY), allowed(fork, VOCABULARY)) == ({2}, {0, 2})
    assert not matcher.advance(0)
    assert all(map(matcher.advance, [2, 6, 6]))
    matcher.rollback(5)
    assert [matcher.advance(0) for _ in range(3)] == [True, True, False]
    fork.rollback()
    assert [fork.advance(0) for _ in range(3)] == [True, True, False]


@pytest.fixture(params=["singly", "by class"])
def pricing(request, monkeypatch):
    """A small vocabulary has few tokens to a class, and would otherwise never be sorted into them."""
    if request.param == "by class":
        monkeypatch.setattr("constrain.engine.budget._PRICED_SINGLY", -1)
        monkeypatch.setattr("constrain.engine.token_classes._FEW_TOKENS", 0)


def small_vocabulary(texts, rng, count=60):
    """Stretches of some texts, and their bytes. It has the other bytes too, which the walks leave alone."""
    whole = vocabulary_from(texts, rng, count=count)
    used = {bytes([byte]) for byte in "".join(texts).encode()}
    return whole, {token for token, piece in enumerate(whole.tokens) if token >= 256 or piece in used}


def tight_walk(constraint, vocabulary, usual, rng, length, is_valid):
    """At each place, check the bound, and every offered token at a budget that is all but spent."""
    compiled, tokens = constrain.compile(constraint, vocabulary), []
    for _ in range(length):
        assert_bound_holds(compiled, tokens)
        slack = rng.choice([0, 1, 1, 2, 4])
        if (matcher := with_slack(compiled, tokens, slack)) is not None:
            _, endings = assert_every_offer_is_kept(matcher, vocabulary, matcher._at[2])
            for token in usual & endings.keys():
                text = vocabulary.decode([*tokens, token, *endings[token]]).decode()
                assert is_valid(text), text
        matcher = compiled.matcher()
        assert all(map(matcher.advance, tokens))
        if not (choices := sorted(allowed(matcher, vocabulary) & usual - set(vocabulary.eos_ids))):
            break
        marked = [token for token in choices if re.search(rb'["\[{:,]', vocabulary.tokens[token])]
        tokens.append(rng.choice(marked if marked and rng.random() < 0.5 else choices))


@pytest.mark.usefixtures("pricing")
@pytest.mark.parametrize("seed", range(3))
def test_random_schemas(seed):
    rng, walked = random.Random(seed), 0
    readings = [JsonSchema, JsonSchema.exact, lambda schema: JsonSchema(schema, whitespace="compact", extra_keys=True)]
    while walked < 8:
        texts = [random_spelling(rng, random_value(rng)) for _ in range(30)]
        vocabulary, usual = small_vocabulary([*texts, '{"a":1,"a":2,"b":["a","a"],"c":[1,1]}', '["a", {"b": 1}]'], rng)
        constraint = readings[seed % 3](schema := random_schema(rng))
        try:
            tight_walk(constraint, vocabulary, usual, rng, 6, lambda text: constrain.validate(text, schema))
        except (constrain.UnsatisfiableError, constrain.UnsupportedError):
            continue
        walked += 1


LONG = "a much longer value"
UNIQUE = {"type": "array", "uniqueItems": True, "minItems": 2}
DEAR = {"type": "object", "properties": dict.fromkeys("xyz", STRING), "required": list("xyz")}
HARD = {
    "a value that the rest relies on": (UNIQUE | {"prefixItems": [STRING, {"enum": ["red", LONG]}]}, ["red", LONG]),
    "unique strings": (UNIQUE | {"items": STRING, "minItems": 3}, ["", "a", "b", "é\n"]),
    "short unique strings": (UNIQUE | {"items": STRING | {"minLength": 1, "maxLength": 1}}, ["a", "é", "b"]),
    "unique words": (UNIQUE | {"items": {"enum": ["a", "b", LONG]}}, ["a", "b", LONG]),
    "unique integers": (UNIQUE | {"items": WHOLE | {"minimum": 8}}, [8, 9, 10]),
    "unique objects": (UNIQUE | {"items": {"properties": {"a": WHOLE}, "required": ["a"]}}, [{"a": 0}, {"a": 1}]),
    "a repeat": ({"type": "array", "items": STRING, "maxItems": 2, "not": {"uniqueItems": True}}, ["ab", "ab"]),
    "a dear member": ({"properties": {"a": STRING, "ab": DEAR}}, {"a": "b", "ab": dict.fromkeys("xyz", "")}),
    "made-up keys": ({"type": "object", "minProperties": 3}, {"": 0, "a": 1, "b": 2}),
    "a map": ({"additionalProperties": DEAR, "required": ["a"]}, {"b": {"x": ""}, "a": {}}),
    "patterns": (
        {"patternProperties": {"^(a|b|c{9})$": WHOLE}, "additionalProperties": False},
        {"a": 1, "b": 2, "c" * 9: 3},
    ),
    "a tag": (
        {
            "anyOf": [
                {"properties": {"t": {"const": 1}}},
                {"properties": {"t": {"const": 2}, "u": DEAR}, "required": ["u"]},
            ]
        },
        {"t": 2, "u": {"x": ""}},
    ),
    "a pattern": (STRING | {"pattern": "^(a|bé{5}|c\n{3})+$", "minLength": 2, "maxLength": 9}, "abéééééc\n"),
}


@pytest.mark.usefixtures("pricing")
@pytest.mark.parametrize("whitespace", ["spaced", "exact"])
@pytest.mark.parametrize("name", HARD)
def test_schemas_whose_completion_depends_on_what_was_written(name, whitespace):
    rng, (schema, example) = random.Random(0), HARD[name]
    constraint = JsonSchema(schema) if whitespace == "spaced" else JsonSchema.exact(schema, whitespace="compact")
    text = json.dumps(example, ensure_ascii=False, separators=None if whitespace == "spaced" else (",", ":"))
    vocabulary, usual = small_vocabulary([text], rng)
    validator = jsonschema.Draft202012Validator(schema)
    tight_walk(constraint, vocabulary, usual, rng, 7, lambda text: validator.is_valid(json.loads(text)))


@pytest.mark.parametrize("seed", range(4))
def test_random_grammars(seed):
    rng, walked = random.Random(seed), 0
    vocabulary, usual = small_vocabulary(["".join(rng.choices("abc ", k=60))], rng)
    while walked < 10:
        source = random_grammar(rng)[0] + rng.choice(["", '%ignore " "\n'])
        source = source.replace('"c"', f"/{rng.choice(REACHING)}/") if seed % 2 else source
        try:
            grammar = Lark(source, longest_match=rng.random() < 0.5)
            tight_walk(grammar, vocabulary, usual, rng, 6, lambda text: constrain.validate(text, grammar))  # noqa: B023
        except (constrain.InvalidError, constrain.UnsatisfiableError, constrain.UnsupportedError):
            continue
        walked += 1


@pytest.mark.usefixtures("pricing")
@pytest.mark.parametrize(
    ("constraint", "sample"),
    [
        (Regex("(?!ab)(a|b{7}|é{3}c)+!"), "abbbbbbbéééc!"),
        (Choice(["a", "ab" * 9]) + Regex("b*c{300}"), "ababbcc"),
        (Text(stop="</é>", max_tokens=3) + RECORD, 'so</é>{"a": "", "n": 1}'),
        ((JsonSchema(WHOLE) | "(é)").repeat(2, 3) + "!", "12(é)(é)!"),
        (JsonSchema(list[str]) & Contains("ab"), '["a", "ab"]'),
        (Lark('start: "(" x ")" | x\nx: start "+" v | v', embed={"v": RECORD}) + "!", '({"a": "", "n": 1})+{"a": ""}!'),
        (constrain.bundled("sql"), "SELECT (CASE WHEN a THEN 'b' END), c FROM t WHERE a IN (1)"),
        (
            Lark(
                'start: "a" _NL | "if:" _NL _INDENT start _DEDENT\n_NL: /\\n */\n%declare _INDENT _DEDENT',
                indentation=True,
            ),
            "if:\n  if:\n   a\n",
        ),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_other_constraints(constraint, sample):
    rng = random.Random(0)
    vocabulary, usual = small_vocabulary([sample], rng, count=40)
    tight_walk(constraint, vocabulary, usual, rng, 5, lambda text: True)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (JsonSchema(STRING | {"maxLength": 400}), '"Some words, and more words."'),
        (JsonSchema(UNIQUE | {"items": STRING}), '["red", "green", "blue"]'),
        (JsonSchema(UNIQUE | {"items": STRING}, whitespace="compact"), '["red","green","blue"]'),
        (JsonSchema(UNIQUE | {"items": WHOLE}), "[10, 0, 1, 234]"),
        (JsonSchema({"enum": [f"item {number}" for number in range(2000)]}), '"item 1999"'),
        (JsonSchema(dict[str, list[int]]), '{"one": [1], "two": []}'),
        (constrain.bundled("sql"), "SELECT name, COUNT(*) FROM people WHERE age > 30"),
        (Text(stop="</think>", max_tokens=20) + RECORD, 'Well, so</think>{"a": "b", "n": 1}'),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_a_distant_budget_tries_no_tokens_and_takes_none_away(constraint, text, smollm2_vocabulary, monkeypatch):
    monkeypatch.delattr("constrain.engine.budget.Budgeting._prices")
    compiled = constrain.compile(constraint, smollm2_vocabulary)
    matcher, unbudgeted = compiled.matcher(max_tokens=300), compiled.matcher()
    for token in smollm2_vocabulary.trie.tokenize(text.encode()):
        assert allowed(matcher, smollm2_vocabulary) == allowed(unbudgeted, smollm2_vocabulary)
        assert dfa_of(compiled).bounds[matcher._at[0]] < UNKNOWN
        assert (matcher.advance(token), unbudgeted.advance(token)) == (True, True)


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (Text(stop="</think>", max_tokens=9) + RECORD, "so"),
        (Text() + RECORD, 'see {"a": "'),
        (RECORD | Regex("[^!]*!"), '{"a": "x'),
        (JsonSchema(WHOLE) + Text(stop="."), "1"),
        ((Text(stop="\n", max_tokens=5) + RECORD).repeat(2, 3), '\n{"a": "", "n": 1}'),
        (RECORD & Contains(["Rome"]), '{"a": "'),
        (Tools([{"name": "f", "parameters": RECORD.schema}]), "Well"),
        (JsonSchema(HARD["a value that the rest relies on"][0]), '["'),
    ],
)
def test_a_real_vocabulary_is_priced_in_few_classes(constraint, text, smollm2_vocabulary, monkeypatch):
    vocabulary, reads, read = smollm2_vocabulary, [], TokenReader.read
    matcher = with_slack(constrain.compile(constraint, vocabulary), vocabulary.trie.tokenize(text.encode()), 1)
    monkeypatch.setattr(TokenReader, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    offered = allowed(matcher, vocabulary)
    assert len(reads) < 3000 < len(offered)
    sample = random.Random(0).sample(range(len(vocabulary)), 1500)
    marked = [token for token, piece in enumerate(vocabulary.tokens) if piece and re.search(b'["{<!.\n]|^red', piece)]
    for token in sample + marked:
        assert (token in offered) == matcher.fork().advance(token), vocabulary.tokens[token]


@pytest.mark.usefixtures("pricing")
def test_a_token_that_opens_a_string_does_not_borrow_the_completion_of_another():
    pieces = [b'["red', b'["blue', b'["green', b'","', b'"]', b"red"]
    vocabulary = Vocabulary([*BYTES.tokens[:-1], *pieces, None], eos_ids=[256 + len(pieces)])
    constraint = JsonSchema(HARD["a value that the rest relies on"][0], whitespace="compact")
    mask, _ = assert_every_offer_is_kept(constrain.compile(constraint, vocabulary).matcher(5), vocabulary, 5)
    assert {vocabulary.tokens[token] for token in mask if token > 255} == {b'["blue', b'["green'}


def test_classes_keep_apart_tokens_that_leave_a_text_at_different_places():
    vocabulary = vocabulary_from(['x{"a": "{"a": "b", "n": 1}{{"a"'], random.Random(0), count=1500, longest=14)
    compiled = constrain.compile(Text() + RECORD, vocabulary)
    for slack in range(5):
        matcher = with_slack(compiled, [], slack)
        assert allowed(matcher, vocabulary) == taken_by_advance(matcher, vocabulary)
