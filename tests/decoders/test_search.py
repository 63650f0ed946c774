"""Beam and BestFirst, against enumeration of every token sequence."""

import itertools
import json
import math
import re
from functools import cache

import numpy as np
import pytest
import torch

from constrain import (
    BudgetError,
    BudgetWarning,
    Check,
    Choice,
    Contains,
    FunctionModel,
    JsonSchema,
    LimitError,
    OutputError,
    Regex,
    Substring,
    generate,
    generate_json,
    generate_many,
    load,
)
from constrain.api.job import prepare
from constrain.decoders import Beam, BestFirst, Greedy
from constrain.engine import Cursor
from support.tiny_models import EOS, tiny_network, tiny_tokenizer
from support.toy import BITS, LANGUAGE, PATTERN, TOY, masked_distribution, probability
from tokenizer_index import Vocabulary

PIECES = Vocabulary([b"a", b"b", b"c", b"ab", b"ca", b"abc", None, None], eos_ids=[6, 7])
LETTERS = Vocabulary([*(bytes([byte]) for byte in range(32, 127)), None], eos_ids=[95])
PATTERNS = ["[abc]{0,4}", "a[bc]{1,3}|cab", "(ab|c){1,3}a?", "abcab|abc|c", "[ab]{2}c[ac]?"]
HUGE = 5000
EXHAUSTIVE = [Beam(HUGE), BestFirst(HUGE), BestFirst(HUGE, batch_size=1)]
SEARCHES = [Beam(1), Beam(3), Beam(4, groups=2, length_penalty=1), Beam(3, renormalize=True), BestFirst(20)]


def model_of(vocabulary, logits):
    row = cache(logits)
    model = FunctionModel(vocabulary, lambda ids: row(tuple(ids)), reads_trees=True)
    model.row = row
    return model


def random_model(seed, vocabulary=PIECES, spread=1.5):
    return model_of(vocabulary, lambda ids: np.random.default_rng([seed, *ids, 99]).normal(3, spread, len(vocabulary)))


def fixed_model(vocabulary, usual, **special):
    """The same logits at every step: `usual`, but for the tokens that are named."""
    row = [special.get(piece.decode() if piece else "EOS", usual) for piece in vocabulary.tokens]
    return model_of(vocabulary, lambda ids: np.array(row, dtype=float))


def spellings(vocabulary, text):
    if not text:
        yield ()
    for token, piece in enumerate(vocabulary.tokens):
        if piece and text.encode().startswith(piece):
            yield from ((token, *rest) for rest in spellings(vocabulary, text[len(piece) :]))


def logprob_of(model, tokens):
    rows = [model.row(tokens[:length]) for length in range(len(tokens))]
    return sum(row[token] - np.logaddexp.reduce(row) for row, token in zip(rows, tokens, strict=True))


def ranking(model, texts, length_penalty=0, most_tokens=99):
    """Each text with the log-probability of its best token sequence, best first."""
    best = []
    for text in texts:
        sequences = [
            (*tokens, eos)
            for tokens in spellings(model.vocabulary, text)
            for eos in model.vocabulary.eos_ids
            if len(tokens) <= most_tokens
        ]
        scored = [(logprob_of(model, tokens), len(tokens)) for tokens in sequences]
        best += sorted((-logprob / length**length_penalty, text, logprob) for logprob, length in scored)[:1]
    return [(text, pytest.approx(logprob)) for _, text, logprob in sorted(best)]


@cache
def words(pattern, letters="abc", longest=7):
    texts = ("".join(word) for length in range(longest + 1) for word in itertools.product(letters, repeat=length))
    return [text for text in texts if re.fullmatch(pattern, text)]


def results(model, constraint, decoder, n, **options):
    return [(each.text, each.logprob) for each in generate_many(model, constraint, n=n, decoder=decoder, **options)]


def questions(model, constraint, decoder, **options):
    """What the decoder asks, and its result."""
    job, asked = prepare(model, constraint, None, decoder=decoder, **options), []
    decoding, session = decoder.decode(job.request), job.open_session()
    try:
        asked.append(next(decoding))
        while True:
            asked.append(decoding.send(session.score(asked[-1].outputs)))
    except StopIteration as stop:
        return asked, stop.value


@pytest.mark.parametrize("decoder", [Beam(17), BestFirst()])
def test_the_toy_is_ranked_by_probability(decoder):
    found = generate_many(TOY, Regex(PATTERN), n=20, decoder=decoder)
    assert sorted(each.text for each in found) == LANGUAGE
    assert [math.exp(each.logprob) for each in found] == pytest.approx(sorted(map(probability, LANGUAGE))[::-1])
    assert [math.exp(each.logprob) for each in found] == pytest.approx([probability(each.text) for each in found])
    assert {each.finish for each in found} == {"complete"}


def test_raw_scores_prefer_11111_and_renormalised_ones_00000():
    assert generate(TOY, Regex(PATTERN), decoder=Beam(17)).text == "11111"
    assert generate(TOY, Regex(PATTERN), decoder=BestFirst()).text == "11111"
    found = generate_many(TOY, Regex(PATTERN), n=17, decoder=Beam(17, renormalize=True))
    masked = masked_distribution(LANGUAGE)
    assert found[0].text == "00000"
    assert [masked[each.text] for each in found] == pytest.approx(sorted(masked.values())[::-1])
    assert found[0].logprob == pytest.approx(math.log(probability("00000")))


@pytest.mark.parametrize("decoder", EXHAUSTIVE)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_search_that_drops_nothing_equals_enumeration(pattern, decoder):
    for seed in range(3):
        model = random_model(seed)
        expected = ranking(model, words(pattern))
        for n in 1, 5, 200:
            assert results(model, Regex(pattern), decoder, n) == expected[:n]


@pytest.mark.parametrize("length_penalty", [-0.5, 1, 2])
def test_the_length_penalty_divides_the_score(length_penalty):
    model, pattern = random_model(1), PATTERNS[0]
    expected = ranking(model, words(pattern), length_penalty)[:8]
    assert results(model, Regex(pattern), Beam(HUGE, length_penalty=length_penalty), 8) == expected
    assert expected != ranking(model, words(pattern))[:8]


@pytest.mark.parametrize("decoder", EXHAUSTIVE)
def test_the_best_within_a_budget(decoder):
    model = random_model(0, BITS)
    texts = words("[01]*11[01]*", "01", 5)
    assert results(model, Contains("11"), decoder, 99, max_tokens=5)[: len(texts)] == ranking(model, texts)


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_beam_of_one_is_greedy(length_penalty):
    for seed, pattern, budget in itertools.product(range(6), [*PATTERNS, "[ab]*c{3}"], (5, 30)):
        model, decoders = random_model(seed), (Greedy(), Beam(1, length_penalty=length_penalty))
        greedy, beam = (generate(model, Regex(pattern), decoder=each, max_tokens=budget) for each in decoders)
        assert (beam.token_ids, beam.finish) == (greedy.token_ids, greedy.finish)
        assert beam.logprob == pytest.approx(greedy.logprob)


@pytest.mark.parametrize("width", [2, 3, 5])
def test_a_narrow_beam_keeps_the_best_beginnings(width):
    for seed in range(10):
        model, beam = random_model(seed, BITS), [()]
        for _ in range(6):
            longer = [(*tokens, bit) for tokens in beam for bit in (0, 1)]
            beam = sorted(longer, key=lambda tokens, model=model: -logprob_of(model, tokens))[:width]
        expected = ranking(model, ["".join(map(str, tokens)) for tokens in beam])
        assert results(model, Regex("[01]{6}"), Beam(width), width) == expected


def test_a_beam_asks_once_a_step_and_settles_only_what_stays():
    for seed in range(10):
        asked, result = questions(random_model(seed), Regex("cc[abc]{4,9}"), Beam(3))
        assert [{len(output) for output in each.outputs} for each in asked] == [{step} for step in range(len(asked))]
        assert max(len(each.outputs) for each in asked) == 3
        assert all(tuple(result.token_ids[: len(each.settled)]) == each.settled for each in asked)
        assert asked[-1].settled


@pytest.mark.parametrize("decoder", [Beam(1), Beam(3), Beam(4, groups=2), BestFirst(1)])
def test_spellings_of_one_text_do_not_crowd_the_others_out(decoder):
    model, options = fixed_model(PIECES, 0, b=-3), ["abcabcabc", "bbb", "bbc"]
    for n in 3, 5:
        assert sorted(text for text, _ in results(model, Choice(options), decoder, n)) == options


def test_diverse_groups_begin_differently():
    model, constraint = fixed_model(LETTERS, -9, a=2, b=1, c=0.9), Regex("[abc]{6}")
    plain = [text for text, _ in results(model, constraint, Beam(3), 3)]
    assert [text.count("a") for text in plain] == [6, 5, 5]
    diverse = [text for text, _ in results(model, constraint, Beam(3, groups=3, diversity=2), 3)]
    assert diverse == ["aaaaaa", "bbbbbb", "cccccc"]
    assert generate(model, constraint, decoder=Beam(3, groups=3, diversity=2)).logprob == pytest.approx(
        logprob_of(model, (*next(spellings(LETTERS, "aaaaaa")), 95))
    )


def reluctant():
    """Writes w, x, y and z for ever, and would stop only after the two animals that it never cares to name."""

    def logits(ids):
        text, row = LETTERS.decode(ids), np.full(len(LETTERS), -8.0)
        row[[ord(letter) - 32 for letter in "xyzw"]] = 3, 2.9, 2.8, 2.7
        row[ord('"') - 32] = 9 if b"dog" in text and b"cat" in text else -20
        row[-1] = 20 if b"dog" in text and b"cat" in text else -20
        return row

    return model_of(LETTERS, logits)


@pytest.mark.parametrize("width", [2, 4, 14])
@pytest.mark.parametrize(
    "constraint",
    [
        Contains(["dog", "cat"]),
        Contains(["dog", "cat"]) & Regex("[a-z]+"),
        Contains(["dog", "cat"]) & Check(prefix=lambda text: "q" not in text),
        JsonSchema(str) & Contains(["dog", "cat"]),
    ],
)
def test_banks_bring_required_phrases_in_before_the_budget_does(constraint, width):
    banked = generate(reluctant(), constraint, decoder=Beam(width), max_tokens=30)
    plain = generate(reluctant(), constraint, decoder=Beam(width, banks=False), max_tokens=30)
    assert banked.value in ("dogcat", "catdog")
    assert (banked.finish, plain.finish) == ("complete", "budget")
    assert banked.logprob > plain.logprob


def test_banks_leave_a_plain_schema_alone():
    schema = JsonSchema({"properties": {"a": {"type": "string"}, "b": {"type": "string"}}, "required": ["a", "b"]})
    asked = [questions(reluctant(), schema, Beam(banks=banks), max_tokens=30)[0] for banks in (True, False)]
    assert asked[0] == asked[1]


@pytest.mark.parametrize("decoder", [Beam(2), Beam(HUGE), BestFirst()])
def test_a_phrase_is_found_after_a_false_start(decoder):
    def logits(ids):
        row = np.full(len(PIECES), -20.0)
        row[(0, 0, 0, 1, 6)[min(len(ids), 4)]] = 0
        return row

    found = generate(model_of(PIECES, logits), Contains("aab"), decoder=decoder, max_tokens=6)
    assert (found.text, found.finish) == ("aaab", "complete")


@pytest.mark.parametrize("decoder", SEARCHES)
def test_json_closes_in_time_at_every_budget(decoder):
    fields = {"a": {"type": "string"}, "b": {"type": "array", "items": {"type": "integer"}, "minItems": 1}}
    schema = JsonSchema({"type": "object", "properties": fields, "required": ["a", "b"]})
    model = fixed_model(LETTERS, -9, x=9, **{"7": 5})
    with pytest.raises(BudgetError) as error:
        generate(model, schema, decoder=decoder, max_tokens=1)
    for budget in range(error.value.needed, error.value.needed + 4):
        found = generate_many(model, schema, n=2, decoder=decoder, max_tokens=budget)
        assert len({each.text for each in found}) == 2
        for each in found:
            value = json.loads(each.text)
            assert (type(value["a"]), type(value["b"][0])) == (str, int)
            assert len(each.token_ids) <= budget
            assert each.finish != "complete"


@pytest.mark.parametrize("decoder", EXHAUSTIVE)
def test_a_check_is_obeyed_exactly(decoder):
    check = Check(prefix=lambda text: "bb" not in text, complete=lambda text: text.count("c") == 2)
    texts = [text for text in words(PATTERNS[0]) if "bb" not in text and text.count("c") == 2]
    model = random_model(3)
    assert results(model, Regex(PATTERNS[0]) & check, decoder, 6) == ranking(model, texts)[:6]


@pytest.mark.parametrize("decoder", SEARCHES)
def test_a_search_goes_back_from_a_dead_end_or_says_that_there_is_no_way(decoder):
    model = fixed_model(PIECES, -5, a=0)
    only_b = Regex("[ab]{2}") & Check(complete=lambda text: text == "bb")
    assert generate(model, only_b, decoder=decoder).text == "bb"
    never = Regex("[ab]+") & Check(complete=lambda text: False)
    with pytest.raises(OutputError, match="no token passes after"):
        generate(model, never, decoder=decoder, max_tokens=1)
    with pytest.raises(LimitError, match=r"(Beam.width|BestFirst.max_nodes): the search stopped"):
        generate(model, never, decoder=decoder, max_tokens=12)


@pytest.mark.parametrize("decoder", [Beam(1), Beam(2, groups=2), BestFirst(1)])
def test_a_search_goes_back_to_a_shorter_spelling_for_the_room_that_it_leaves(decoder):
    constraint = Regex("ab[bc]?") & Check(complete=lambda text: text == "abb")
    assert generate(fixed_model(PIECES, -5, a=0, b=0), constraint, decoder=decoder, max_tokens=2).text == "abb"


def test_a_beam_goes_back_to_the_bottom_of_a_row_that_it_has_let_go():
    vocabulary = Vocabulary([*(b"%03d" % number for number in range(400)), None], eos_ids=[400])
    check = Check(prefix=lambda text: text in ("000", "399"), complete=lambda text: text == "399")
    model = model_of(vocabulary, lambda ids: -0.01 * np.arange(401.0))
    assert generate(model, Regex("[0-9]{3}") & check, decoder=Beam(1)).text == "399"


@pytest.mark.parametrize("decoder", SEARCHES)
@pytest.mark.parametrize("method", ["fill_unbudgeted_bitmask", "unchecked_after"])
def test_a_limit_error_falls_back_on_the_kept_ending(decoder, method, monkeypatch):
    original = getattr(Cursor, method)

    def failing(cursor, argument):
        if cursor.remaining < 19 and (method.startswith("fill") or argument not in (*cursor.completion[:1], 95)):
            raise LimitError.exceeded("search_steps", 1, "masking")
        return original(cursor, argument)

    monkeypatch.setattr(Cursor, method, failing)
    model = fixed_model(LETTERS, -9, x=0)
    found = generate(model, Regex("<[a-z]+>!"), decoder=decoder, max_tokens=20)
    assert (found.text, found.finish) == ("<x>!", "limit")
    assert found.logprob == pytest.approx(logprob_of(model, (*found.token_ids, 95)))


@pytest.mark.parametrize("decoder", SEARCHES)
def test_a_model_that_bans_every_valid_output_still_gets_one(decoder):
    (found,) = generate_many(fixed_model(LETTERS, -np.inf, x=0), Regex("x[ab]c"), n=2, decoder=decoder)
    assert re.fullmatch("x[ab]c", found.text)
    assert found.logprob == -np.inf


def test_best_first_says_when_it_has_no_proof():
    finishes = set()
    for seed, nodes in itertools.product(range(5), (1, 8, 40, 1000)):
        model, constraint = random_model(seed, spread=0.7), Regex("[abc]{4}")
        asked, found = questions(model, constraint, BestFirst(nodes))
        greedy = generate(model, constraint, decoder=Greedy())
        assert found.logprob >= greedy.logprob - 1e-9
        assert sum(len(each.outputs) for each in asked) <= nodes + greedy.model_calls
        assert found.finish == "limit" or found.logprob == ranking(model, words("[abc]{4}"))[0][1]
        finishes.add((nodes, found.finish))
    assert finishes >= {(1, "limit"), (1000, "complete")}
    assert not finishes & {(1, "complete"), (1000, "limit")}


def test_a_warning_of_no_proof_names_the_option_to_raise():
    with pytest.warns(BudgetWarning, match="ruled out a likelier one.*max_nodes"):
        generate_json(random_model(0, LETTERS), {"type": "integer", "minimum": 100}, decoder=BestFirst(1))


def test_best_first_scores_several_nodes_to_a_call():
    model, constraint = random_model(0, spread=0.3), Regex("[abc]{5}")
    (alone, first), (together, second) = (questions(model, constraint, BestFirst(batch_size=size)) for size in (1, 16))
    assert first == second
    assert max(len(each.outputs) for each in together) == 16
    assert len(together) < len(alone) / 4


@pytest.mark.parametrize("spread", [0, 0.01])
def test_best_first_reaches_the_bottom_of_a_row_that_it_has_let_go(spread):
    vocabulary = Vocabulary([*(b"%03d" % number for number in range(400)), None], eos_ids=[400])

    def logits(ids):
        row = -spread * np.arange(401.0)
        row[400] = 9 if ids == (399,) else -30
        return row

    found = generate(model_of(vocabulary, logits), Regex("[0-9]{3}"), decoder=BestFirst())
    assert (found.text, found.finish) == ("399", "complete")


def test_best_first_extracts_the_most_probable_span():
    passage, beats_greedy = "cabbacabca", 0
    spans = {passage[start:end] for start in range(len(passage)) for end in range(start + 2, len(passage) + 1)}
    for seed in range(8):
        model, constraint = random_model(seed), Substring(passage) & Regex("..+")
        assert results(model, constraint, BestFirst(), 3) == ranking(model, spans)[:3]
        beats_greedy += generate(model, constraint, decoder=Greedy()).text != ranking(model, spans)[0][0]
    assert beats_greedy


@pytest.mark.parametrize("architecture", ["llama", "t5"])
@pytest.mark.parametrize("decoder", [Beam(40), BestFirst()])
def test_spans_agree_with_the_forward_pass_of_a_network(architecture, decoder):
    network, tokenizer, passage = tiny_network(architecture), tiny_tokenizer(), "xabcy12"
    model, prompt, best = load(network, tokenizer), tokenizer.encode("Which?"), {}
    for start, end in itertools.combinations(range(len(passage) + 1), 2):
        for tokens in spellings(model.vocabulary, passage[start:end]):
            answer = [*tokens, EOS]
            ids, labels = (prompt, answer) if architecture == "t5" else (prompt + answer, [-100] * len(prompt) + answer)
            with torch.no_grad():
                loss = network(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
            best[passage[start:end]] = max(-loss * len(answer), best.get(passage[start:end], -math.inf))
    expected = [(text, pytest.approx(best[text], abs=1e-4)) for text in sorted(best, key=best.get, reverse=True)]
    assert results(model, Substring(passage) & Regex(".+"), decoder, 12, prompt=prompt) == expected[:12]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Beam, {"width": 0}),
        (Beam, {"width": 2.5}),
        (Beam, {"groups": 5}),
        (Beam, {"diversity": -1}),
        (Beam, {"length_penalty": math.nan}),
        (BestFirst, {"max_nodes": True}),
        (BestFirst, {"batch_size": "8"}),
    ],
)
def test_bad_options(kind, options):
    with pytest.raises(ValueError, match=f"{kind.__name__}: {next(iter(options))} is"):
        kind(**options)
