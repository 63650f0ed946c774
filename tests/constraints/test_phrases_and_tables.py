import itertools
import pickle
import random
import re

import interegular
import pytest

import constrain
from constrain import Contains, Excludes, InvalidError, Limits, Regex, Substring, UnsatisfiableError, automata
from constrain.automata import stops
from constrain.engine.compiled import dfa_of
from constrain.engine.states import excerpt
from support.positions import assert_bound_holds, consistent_walk
from support.reference import BYTES, accepts, allowed, checked_walk, vocabulary_from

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


@pytest.mark.parametrize("seed", range(6))
def test_long_phrases_are_found_as_str_finds_them(seed, monkeypatch):
    monkeypatch.setattr(stops, "_LONGEST_LISTED", 0)
    rng = random.Random(seed)
    phrases = list({"".join(rng.choices("aabé", k=rng.randint(2, 4))): None for _ in range(rng.randint(1, 3))})
    limits, vocabulary = Limits(cache_bytes=(1 << 24) + seed), vocabulary_from(TEXTS[-300:], rng)

    def has_phrase(text):
        return any(each in text for each in phrases)

    for constraint, is_member in [
        (Excludes(phrases), lambda text: not has_phrase(text)),
        (Contains(phrases[:1]), lambda text: phrases[0] in text),
        (constrain.Text(stop=phrases), lambda text: has_phrase(text) and not has_phrase(text[:-1])),
    ]:
        compiled = constrain.compile(constraint, BYTES, limits=limits)
        assert [text for text in TEXTS if accepts(compiled, text)] == list(filter(is_member, TEXTS))
        assert is_member(checked_walk(constraint, vocabulary, rng, 6, b"ab"))
        assert_bound_holds(constrain.compile(constraint, vocabulary, limits=limits), [])


def test_a_phrase_that_repeats_itself_has_one_state_for_each_place():
    matcher = constrain.compile(constrain.Text(stop="a" * 5000), BYTES).matcher()
    assert all(map(matcher.advance, b"a" * 4000))
    assert matcher.completion() == b"a" * 1000
    with pytest.raises(constrain.LimitError, match="instance_length"):
        constrain.compile(Contains("a" * 3_000_000), BYTES)


@pytest.mark.parametrize("seed", range(12))
def test_substring_is_pythons_in(seed):
    rng = random.Random(seed)
    passage = "".join(rng.choices("aabé", k=seed * 3))
    assert members(Substring(passage)) == [text for text in TEXTS if text in passage]
    assert members(Substring(passage) & Regex("..+") + "" | "bbbbbb") == [
        text for text in TEXTS if (text in passage and len(text) > 1) or text == "bbbbbb"
    ]
    assert checked_walk(Substring(passage), vocabulary_from([passage], rng), rng, 3) in passage


def test_a_long_passage_that_repeats_itself():
    rng = random.Random(0)
    for passage in "".join(rng.choices("ab", k=20_000)), "a" + "b" * 19_999, "".join(rng.choices("a\0é", k=300)) * 60:
        compiled = constrain.compile(Substring(passage), BYTES)
        for start, length in (0, 2000), (7000, 2000), (len(passage) - 40, 40), (5, 12):
            for text in (passage[start : start + length] + more for more in ("", "a", "b", "\0")):
                assert accepts(compiled, text) == (text in passage)


AROUND_A_PASSAGE = [
    lambda part: part,
    lambda part: part & Regex("(?s).+"),
    lambda part: "a" + part + "éb",
    lambda part: Regex("[ab]*") + (part & Regex("(?s).+")) + Regex("è?"),
    lambda part: part + part + part,
    lambda part: (part | "bèèè") + "😀",
    lambda part: (part & Excludes("ab")) + "b",
    lambda part: part & Excludes(["é", "ba"]) & Regex(".{1,5}"),
    lambda part: "a" + (part & Regex("a.{2,}[b😀]|è+")) + Regex("[aé]?"),
    lambda part: part & Contains(["a", "b"]),
    lambda part: part & Substring("😀aabaébèa"),
    lambda part: (part + "😀").repeat(1, 2),
]


@pytest.mark.parametrize("few_places", [0, 1000])
@pytest.mark.parametrize("around", AROUND_A_PASSAGE)
def test_masks_in_a_passage_are_those_of_a_list_of_its_substrings(around, few_places, monkeypatch):
    monkeypatch.setattr(excerpt, "_FEW_PLACES", few_places)
    rng = random.Random(few_places)
    passage = "".join(rng.choices("aabéè😀", k=14))
    listed = constrain.Choice([passage[start:stop] for start in range(15) for stop in range(start, 15)])
    vocabulary = vocabulary_from([passage, f"a{passage}éb", "".join(rng.choices("aabéè😀", k=40))], rng, count=150)
    compiled, oracle = (constrain.compile(around(part), vocabulary) for part in (Substring(passage), listed))
    for _ in range(6):
        matcher, expected, tokens = compiled.matcher(), oracle.matcher(), []
        while len(tokens) < 8:
            mask = allowed(matcher, vocabulary)
            assert mask == allowed(expected, vocabulary)
            assert_bound_holds(compiled, tokens)
            if not (mask := mask - set(vocabulary.eos_ids)):
                break
            tokens.append(rng.choice(sorted(mask)))
            assert matcher.advance(tokens[-1])
            assert expected.advance(tokens[-1])
    assert constrain.validate(consistent_walk(around(Substring(passage)), vocabulary, rng, 5), around(listed))


def test_a_passage_needs_no_automaton():
    rng = random.Random(0)
    passage = "".join(rng.choices("abcdé ", k=5000))
    vocabulary = vocabulary_from([passage], rng, count=2000)
    compiled = constrain.compile('"' + Substring(passage) + '"', vocabulary, limits=Limits(automaton_states=20))
    matcher = compiled.matcher(max_tokens=9)
    assert matcher.advance(ord('"'))
    assert len(allowed(matcher, vocabulary)) > 1500
    assert len(dfa_of(compiled).states) < 5


@pytest.mark.parametrize("seed", range(30))
def test_phrases_that_overlap(seed):
    rng, limits = random.Random(seed), Limits()
    phrases = ["".join(rng.choices("abé", k=rng.randint(1, 4))) for _ in range(rng.randint(2, 4))]
    pattern = rng.choice(["(?s).*", "[ab]*", ".*aé", ".{0,6}", "a.*", "[^b]*b[^b]*"])
    whole = automata.intersection(automata.containing_all(phrases), automata.python_regex(pattern))
    apart = automata.intersection(*map(automata.containing_any, zip(phrases)), automata.python_regex(pattern))

    def is_valid(text):
        return all(phrase in text for phrase in phrases) and bool(re.fullmatch(pattern, text))

    assert [text for text in TEXTS if automata.matches(whole, text)] == list(filter(is_valid, TEXTS))
    for text in TEXTS[:40]:
        ours, theirs = (automata.derivatives.after_text(term, text) for term in (whole, apart))
        assert (distance := automata.distance(ours, limits)) == automata.distance(theirs, limits)
        assert distance is None or is_valid(text + automata.witness(ours, limits))


@pytest.mark.parametrize("other", ["(?s).*", "[abc]{0,40}", "(?s).{20,45}", ".*c", "[abc]{0,12}"])
def test_masks_and_bounds_of_phrases(other):
    rng = random.Random(0)
    constraint = Contains(["abc", "bca", "ccb", "aa", "b"]) & Regex(other)
    vocabulary = vocabulary_from(["".join(rng.choices("aabbccé", k=200))], rng, count=100, longest=6)
    for each in constraint, constraint + "c", constraint + constrain.JsonSchema({"type": "null"}):
        checked_walk(each, vocabulary, rng, 25, b"abc")
        consistent_walk(each, vocabulary, rng, 4)
        for start in b"", b"a", b"ab", b"abcc":
            assert_bound_holds(constrain.compile(each, vocabulary), list(start))


@pytest.mark.parametrize("after", ["!", constrain.JsonSchema({"type": "null"})])
def test_many_phrases_before_something_else_need_few_states(after):
    rng = random.Random(0)
    phrases = ["".join(rng.choices("abcdef", k=6)) for _ in range(70)]
    vocabulary = vocabulary_from([" ".join(phrases)], rng)
    matcher = constrain.compile(Contains(phrases) + after, vocabulary, limits=Limits(automaton_states=40)).matcher()
    assert allowed(matcher, vocabulary) == allowed(constrain.compile(Regex("(?s).+"), vocabulary).matcher(), vocabulary)


def test_many_phrases_need_few_states():
    rng = random.Random(0)
    phrases = ["".join(rng.choices("abcdef", k=5)) for _ in range(70)]
    text, limits = " ".join(phrases), Limits(automaton_states=40)
    vocabulary = vocabulary_from([text], rng)
    matcher = constrain.compile(Contains(phrases), vocabulary, limits=limits).matcher(max_tokens=1000)
    for byte in text.encode():
        assert not matcher.is_accepting()
        assert set(range(128)) < allowed(matcher, vocabulary)
        assert matcher.advance(byte)
    assert matcher.is_accepting()
    ending = constrain.compile(Contains(phrases) & Regex("[a-f]*!"), BYTES, limits=limits).matcher().completion()
    assert all(phrase.encode() in ending for phrase in phrases)
    with pytest.raises(UnsatisfiableError):
        constrain.compile(Contains([*phrases, "g"]) & Regex("[a-f ]*"), BYTES, limits=limits)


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
