import itertools
import random

import pytest

import constrain
from constrain import Choice, Contains, Excludes, InvalidError, JsonSchema, Regex, Text, UnsupportedError
from support.positions import consistent_walk, taken_by_advance, takes, text_of
from support.reference import BYTES, accepts, allowed
from tokenizer_index import Vocabulary

START, STOP, OTHER, EOS = 256, 257, 258, 259
CONTROL = {"<think>": START, "</think>": STOP, "<other>": OTHER, "<eos>": EOS}
MARKED = Vocabulary([*BYTES.tokens[:-1], None, None, None, None, b"ab", b"\xff</think>\xfe"], [EOS], CONTROL)
NUMBER = JsonSchema({"type": "integer"})


@pytest.mark.parametrize("stops", [["a"], ["aab"], ["aba", "bb"], ["ab", "cab", "abc"]])
def test_text_runs_to_the_first_stop(stops):
    compiled = constrain.compile(Text(stop=stops), BYTES)
    for text in ("".join(each) for length in range(7) for each in itertools.product("abc", repeat=length)):
        first_end = min((text.find(stop) + len(stop) for stop in stops if stop in text), default=None)
        assert accepts(compiled, text) == (first_end == len(text)), text


@pytest.mark.parametrize("limit", range(4))
@pytest.mark.parametrize("stop", ["", "a;", ";;"])
def test_the_limit_counts_the_tokens_that_hold_free_text(stop, limit):
    pieces = [b"a", b";", b"aa", b"a;", b";!", b"!", b"\xc3", b"\xa9"]
    vocabulary = Vocabulary([*pieces, *BYTES.tokens], [len(pieces) + 256])
    compiled = constrain.compile(Text(stop=stop or None, max_tokens=limit) + "!", vocabulary)
    for tokens in (each for length in range(5) for each in itertools.product(range(8), repeat=length)):
        data = vocabulary.decode(tokens)
        free = data[: -len(stop) - 1]
        is_text = data == free + f"{stop}!".encode() and data.decode(errors="ignore").encode() == data
        is_first_stop = not stop or data.find(stop.encode()) == len(free)
        fits = len(vocabulary.decode(tokens[:limit])) >= len(free)
        assert takes(compiled, tokens) == (is_text and is_first_stop and fits), tokens


@pytest.mark.parametrize("stop", [None, "。", "</think>", ["\n", "</think>"]])
@pytest.mark.parametrize("vocabulary", [BYTES, MARKED])
def test_limited_text_has_no_dead_ends_inside_characters(stop, vocabulary):
    for seed in range(8):
        constraint = Text(stop=stop, max_tokens=1 + seed % 5) + NUMBER
        assert constrain.validate(consistent_walk(constraint, vocabulary, random.Random(seed), 8, 7), constraint)


def test_only_a_named_control_token_is_allowed_and_only_in_its_place():
    matcher = constrain.compile("<think>" + Text(stop="</think>", max_tokens=2) + NUMBER, MARKED).matcher()
    assert (allowed(matcher, MARKED), matcher.forced_bytes()) == ({START}, b"")
    assert (matcher.completion_tokens(), matcher.completion()) == ([START, STOP, ord("0")], b"<think></think>0")
    for token, controls in (START, {STOP}), (260, {STOP}), (ord("x"), {STOP}), (STOP, set()), (ord("1"), {EOS}):
        assert matcher.advance(token)
        mask = allowed(matcher, MARKED)
        assert mask == taken_by_advance(matcher, MARKED)
        assert mask & {*CONTROL.values(), 0xFF, 261} == controls
        assert (mask == {STOP}) == (token == ord("x"))


def test_a_marker_is_a_token_or_text_as_the_vocabulary_has_it():
    constraint = Text(stop="</think>") + NUMBER
    spelt = list(b"so</think>1")
    assert takes(constrain.compile(constraint, BYTES), spelt)
    assert not takes(constrain.compile(constraint, MARKED), spelt)
    assert takes(constrain.compile(constraint, MARKED), [*b"so", STOP, *b"1"])
    assert takes(constrain.compile(Choice(["</think>"]) + NUMBER, MARKED), spelt[2:])
    assert constrain.validate(text_of([*b"so", STOP, *b"1"], MARKED), constraint)


def test_the_other_side_of_an_intersection_sees_the_name_of_a_control_token():
    either = ("<think>" + Regex("a?") | "<other>" + Regex("b?")) & Excludes(["k>"])
    assert allowed(constrain.compile(either, MARKED).matcher(), MARKED) == {OTHER}
    for seed in range(4):
        constraint = (Text(stop="</think>") + NUMBER) & Contains(["ab", ">7"])
        assert constrain.validate(consistent_walk(constraint, MARKED, random.Random(seed), 6), constraint)


def test_a_limit_and_a_phrase_must_both_be_met():
    for seed in range(4):
        assert "abab" in consistent_walk(Text(max_tokens=3) & Contains(["abab"]), MARKED, random.Random(seed), 4, 9)
    with pytest.raises(constrain.UnsatisfiableError, match="max_tokens"):
        constrain.compile(Text(max_tokens=3) & Contains(["abab"]), BYTES)


def test_each_round_has_its_own_limit():
    compiled = constrain.compile(Text(stop=";", max_tokens=2).repeat(1, None), BYTES)
    assert [accepts(compiled, text) for text in ("ab;c;;de;", "ab;cde;", "abc;")] == [True, False, False]


def test_a_real_control_token(llama3_vocabulary):
    vocabulary, tag = llama3_vocabulary, llama3_vocabulary.control["<|python_tag|>"]
    matcher = constrain.compile(Text(stop="<|python_tag|>") + NUMBER, vocabulary).matcher()
    assert allowed(matcher, vocabulary) & set(vocabulary.control.values()) == {tag}
    assert matcher.completion_tokens()[0] == tag


def test_bad_options_are_refused():
    for options in {"stop": ""}, {"stop": [1]}, {"stop": b"x"}, {"max_tokens": -1}, {"max_tokens": 2.0}:
        with pytest.raises(InvalidError, match="Text"):
            Text(**options)
    with pytest.raises(UnsupportedError, match="EOS"):
        constrain.compile(Text(stop="<eos>"), MARKED)
