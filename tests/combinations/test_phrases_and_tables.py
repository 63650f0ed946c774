import itertools
import pickle
import random
import re

import interegular
import pytest

import constrain
from constrain import Contains, Excludes, InvalidError, Regex, Substring, UnsatisfiableError
from constrain.constraints.tables import _suffix_automaton
from support.reference import BYTES, accepts, checked_walk, vocabulary_from

TEXTS = ["".join(each) for length in range(7) for each in itertools.product("abé", repeat=length)]


def members(constraint):
    compiled = constrain.compile(constraint, BYTES)
    return [text for text in TEXTS if accepts(compiled, text)]


@pytest.mark.parametrize("phrases", [[], ["aab"], ["ab", "ba"], ["aé", "é", "bb"], ["aba", "bab", "aba"]])
def test_contains_has_all_phrases_and_excludes_has_none(phrases):
    assert members(Contains(phrases)) == [text for text in TEXTS if all(each in text for each in phrases)]
    assert members(Excludes(phrases)) == [text for text in TEXTS if not any(each in text for each in phrases)]
    rng = random.Random(0)
    vocabulary = vocabulary_from(TEXTS[-300:], rng)
    assert all(map(checked_walk(Contains(phrases), vocabulary, rng, 6, b"ab").__contains__, phrases))
    assert not any(map(checked_walk(Excludes(phrases), vocabulary, rng, 6, b"ab").__contains__, phrases))


@pytest.mark.parametrize("seed", range(12))
def test_substring_is_pythons_in(seed):
    rng = random.Random(seed)
    passage = "".join(rng.choices("aabé", k=seed * 3))
    assert members(Substring(passage)) == [text for text in TEXTS if text in passage]
    assert members(Substring(passage) & Regex("..+") + "" | "bbbbbb") == [
        text for text in TEXTS if (text in passage and len(text) > 1) or text == "bbbbbb"
    ]
    assert checked_walk(Substring(passage), vocabulary_from([passage], rng), rng, 3) in passage


def test_a_passage_takes_linear_space():
    rng = random.Random(0)
    for passage in "".join(rng.choices("ab", k=20_000)), "a" + "b" * 19_999:
        rows = _suffix_automaton(passage)
        assert len(rows) <= 2 * len(passage)
        assert sum(map(len, rows)) <= 3 * len(passage)
        assert accepts(constrain.compile(Substring(passage), BYTES), passage[7000:9000])


@pytest.mark.parametrize("pattern", ["a*b", "[^a]é?", "(ab|é){1,2}", ".*ab.*", ".?", "(?i:A)[^é]+"])
def test_an_fsm_keeps_its_language(pattern):
    fsm = interegular.parse_pattern(pattern).to_fsm()
    assert members(Regex.from_fsm(fsm)) == [text for text in TEXTS if re.fullmatch(pattern, text)]
    others = Regex.from_fsm(fsm.everythingbut())
    assert members(others) == [text for text in TEXTS if not re.fullmatch(pattern, text)]
    rng = random.Random(0)
    assert not re.fullmatch(pattern, checked_walk(others, vocabulary_from(TEXTS, rng), rng, 3))


def test_the_limits_of_an_fsm():
    fsm = interegular.parse_pattern("(ab|c){100}").to_fsm()
    far = Regex.from_fsm(interegular.parse_pattern("a{400}").to_fsm())
    assert constrain.compile(far, BYTES).matcher().completion() == b"a" * 400
    with pytest.raises(UnsatisfiableError):
        constrain.compile(Regex.from_fsm(fsm & fsm.everythingbut()), BYTES)
    with pytest.raises(InvalidError, match="not an interegular FSM"):
        Regex.from_fsm("a*")


def test_phrases_are_checked():
    assert members(Contains("ab")) == members(Contains(["ab"]))
    for phrases in [""], [b"a"], ["\ud800"], None:
        with pytest.raises(InvalidError, match="Excludes"):
            Excludes(phrases)


def test_constraints_can_be_pickled_after_use():
    constraint = (Substring("abéa") | Contains("bb")).repeat(1, 2) & Excludes("aa") + "é"
    assert members(constraint) == members(pickle.loads(pickle.dumps(constraint))) != []
