"""Terms against the sets of short strings that they stand for, worked out by enumeration."""

import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import islice, product

import pytest

from constrain import ConstraintError, LimitError, Limits, automata
from constrain.automata import ANY_CHAR, ANYTHING, EMPTY, NOTHING, CharSet, Term, search
from constrain.automata.charset import one_of
from constrain.automata.whole_dfa import whole_dfa

LIMITS = Limits()
DEPTH = 5
# No term names "c", so it stands for every character other than "a" and "b".
UNIVERSE = frozenset("".join(text) for length in range(DEPTH + 1) for text in product("abc", repeat=length))
A, B, DOT = automata.literal("a"), automata.literal("b"), automata.chars(ANY_CHAR)


def joined(firsts: frozenset[str], seconds: frozenset[str]) -> frozenset[str]:
    return frozenset(
        text for text in UNIVERSE if any(text[:cut] in firsts and text[cut:] in seconds for cut in range(len(text) + 1))
    )


def random_language(rng: random.Random, depth: int, plain: bool = False) -> tuple[Term, frozenset[str]]:
    if depth == 0:
        texts = frozenset(rng.sample(["", "a", "ab", "aba", "abb", "b", "bb"], 3))
        leaves = [(A, {"a"}), (B, {"b"}), (DOT, set("abc")), (EMPTY, {""}), (ANYTHING, UNIVERSE)]
        term, strings = rng.choice([*leaves, *leaves[:3], (automata.any_text(texts), texts)])
        return term, frozenset(strings)
    first, firsts = random_language(rng, depth - 1, plain)
    second, seconds = random_language(rng, rng.randrange(depth), plain)
    operator = rng.choice("..||**" if plain else "..||**&&~")
    if operator == ".":
        return automata.concat(first, second), joined(firsts, seconds)
    if operator == "|":
        return automata.union(first, second), firsts | seconds
    if operator == "&":
        return automata.intersection(first, second), firsts & seconds
    if operator == "~":
        return automata.complement(first), UNIVERSE - firsts
    low = rng.randrange(4)
    high = rng.choice([None, low, low + 1, low + 3])
    power, strings = frozenset([""]), frozenset()
    for times in range((DEPTH + low if high is None else high) + 1):
        strings |= power if times >= low else frozenset()
        power = joined(power, firsts)
    return automata.repeat(first, low, high), strings


@pytest.mark.parametrize("seed", range(4))
def test_terms_hold_the_enumerated_strings(seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(120):
        term, strings = random_language(rng, 4)
        assert {text for text in UNIVERSE if automata.matches(term, text)} == strings, term
        length, best = automata.distance(term, LIMITS), automata.shortest(term, LIMITS)
        assert automata.is_live(term, LIMITS) == (length is not None) == (best is not None)
        if strings:
            assert length == min(map(len, strings)), term
        if best is not None:
            assert len(best) == length
            assert automata.matches(term, best)
            assert automata.matches(term, automata.witness(term, LIMITS))
        over_three = automata.intersection(term, automata.repeat(automata.chars(one_of("abc")), 0, None))
        listed = list(automata.members(over_three, DEPTH, LIMITS))
        assert sorted(listed) == sorted(strings)
        assert listed == sorted(listed, key=len)


def test_a_whole_dfa_holds_the_enumerated_strings_that_have_room() -> None:
    rng = random.Random(5)
    for _ in range(200):
        term, strings = random_language(rng, 4)
        room = rng.randint(2, DEPTH)
        whole, texts = whole_dfa(term, room, 2000), {text for text in UNIVERSE if len(text) <= room}
        assert {text for text in texts if automata.matches(whole, text)} == strings & texts, term
        if strings & texts:
            assert len(best := automata.shortest(whole, LIMITS)) == min(map(len, strings)) == whole.min_length
            assert automata.matches(term, best)


def test_a_long_search_is_settled_by_the_whole_dfa(monkeypatch) -> None:
    monkeypatch.setattr(search, "_LONG_SEARCH", 0)
    monkeypatch.setattr(search, "_liveness", {})
    monkeypatch.setattr(search, "_distances", {})
    rng = random.Random(6)
    for _ in range(300):
        (first, firsts), (second, seconds) = random_language(rng, 3), random_language(rng, 3)
        term = automata.intersection(first, automata.complement(second), automata.repeat(DOT, 0, DEPTH))
        assert automata.distance(term, LIMITS) == min(map(len, firsts - seconds), default=None), term


@pytest.mark.parametrize("ending", ["(?!b+$)[ab]+$", "[ab.]+(?<!b)$", "(?=.{2}$).*"])
def test_counters_merge_beside_a_lookaround(ending) -> None:
    source = r"^(.{1,3}\.){1,3}" + ending
    term, rng = automata.ecma_pattern(source), random.Random(7)
    for _ in range(2000):
        text = "".join(rng.choices("ab..", k=rng.randrange(15)))
        assert automata.matches(term, text) == bool(re.search(source, text)), text
    state = reduce(automata.derive, b"a." * 25, automata.ecma_pattern(r"^(.{1,60}\.)+" + ending))
    assert len(state.parts) < 8


def test_moves_are_disjoint_and_refined_by_char_sets() -> None:
    rng = random.Random(0)
    for _ in range(100):
        term, _ = random_language(rng, 3)
        classes = automata.partition(automata.char_sets(term))
        while found := automata.moves(term):
            assert len({target for _, target in found} - {NOTHING}) == len(found)
            for part in classes:
                touching = [charset for charset, _ in found if charset & part]
                assert len(touching) <= 1
                assert not any(part - charset for charset in touching)
            term = rng.choice(found)[1] if rng.random() < 0.9 else NOTHING


def test_clamping_keeps_the_near_future() -> None:
    rng = random.Random(1)
    changed = 0
    for _ in range(200):
        term, _ = random_language(rng, 4, plain=True)
        horizon = rng.randrange(1, 4)
        clamped = automata.clamp(term, horizon)
        changed += clamped is not term
        for text in product(b"abc", repeat=horizon):
            original, near = term, clamped
            for code_point in text:
                original, near = automata.derive(original, code_point), automata.derive(near, code_point)
                assert (original is NOTHING, original.accepts_empty) == (near is NOTHING, near.accepts_empty)
    assert changed > 50


def test_far_counters_clamp_to_one_term() -> None:
    assert automata.clamp(automata.repeat(A, 0, 5000), 64) is automata.repeat(A, 0, None)
    assert automata.clamp(automata.repeat(A, 20000, None), 64) is automata.clamp(automata.repeat(A, 900, 1000), 64)


def test_char_sets_follow_set_algebra() -> None:
    rng = random.Random(2)
    points = [*range(8), *range(0x7E, 0x83), 0xD7FF, 0xE000, 0x10FFFF]
    for _ in range(300):
        first, second = (CharSet.of(sorted(rng.sample(points, 2)) for _ in range(rng.randrange(4))) for _ in "12")
        for point in points:
            assert (point in first & second) == (point in first and point in second)
            assert (point in first | second) == (point in first or point in second)
            assert (point in first - second) == (point in first and point not in second)
        assert ~(~first | ~second) is first & second
        assert 0xD800 not in first | ~first


def test_readable_characters_come_first() -> None:
    ranks = list(ANY_CHAR.ranks())
    assert len(ranks) == len({rank & 0x1FFFFF for rank in ranks}) == 0x110000 - 0x800
    assert "".join(islice(automata.members(DOT, None, LIMITS), 38)) == "abcdefghijklmnopqrstuvwxyz0123456789AB"
    assert chr(one_of('\n"é!').example) == "!"


def test_large_inputs_need_no_deep_stack() -> None:
    text = "ab" * 5000
    assert automata.shortest(automata.literal(text), LIMITS) == text
    assert automata.matches(automata.concat(*[automata.repeat(part, 0, 1) for part in [A, B] * 1000]), "bba")
    assert automata.shortest(automata.repeat(DOT, 20000, None), LIMITS) == "a" * 20000
    numbers = automata.any_text(str(number) for number in range(0, 150000, 3))
    assert automata.matches(numbers, "149997")
    assert not automata.matches(numbers, "149998")


def test_deep_nesting_is_refused() -> None:
    with pytest.raises(ConstraintError, match="nests"):
        reduce(lambda term, _: automata.repeat(automata.concat(B, term), 0, 1), range(1000), A)


def test_unanchored_counters_keep_states_small() -> None:
    state = automata.concat(ANYTHING, automata.repeat(automata.concat(automata.repeat(A, 1, None), DOT), 1, 500), B)
    for _ in range(300):
        state = automata.derive(state, ord("a"))
    assert len(state.children()) < 10


def test_a_search_stops_at_its_limit() -> None:
    even, odd = automata.repeat(automata.literal("aa"), 300, None), automata.repeat(automata.literal("aa"), 0, None)
    impossible = automata.intersection(even, automata.concat(A, odd))
    with pytest.raises(LimitError, match="automaton_states"):
        automata.is_live(impossible, Limits(automaton_states=100))
    assert not automata.is_live(impossible, LIMITS)


def test_threads_intern_the_same_terms() -> None:
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(automata.literal, ["threads" * 1000] * 4))) == 1


def test_far_length_bounds_agree_with_a_walk_of_the_dfa() -> None:
    rng = random.Random(3)
    for _ in range(150):
        core = automata.repeat(random_language(rng, 3)[0], 1, rng.choice([1, None, None]))
        low = rng.choice([0, rng.randrange(280, 300)])
        high = max(low, 280) + rng.randrange(3)
        states, expected = {core}, None
        for length in range(high + 1):
            if length >= low and any(state.accepts_empty for state in states):
                expected = length
                break
            states = {target for state in states for _, target in automata.moves(state)}
        term = automata.intersection(core, automata.repeat(DOT, low, high))
        assert automata.distance(term, LIMITS) == expected, term
        if expected is not None:
            assert len(automata.shortest(term, LIMITS)) == expected
            assert automata.matches(term, automata.shortest(term, LIMITS))
            assert automata.matches(term, automata.witness(term, LIMITS))


def test_far_length_bounds_are_not_counted_through() -> None:
    small = Limits(automaton_states=100)
    triples = automata.repeat(automata.literal("aab"), 0, None)
    assert (
        automata.shortest(automata.intersection(triples, automata.repeat(DOT, 100_000, None)), small) == "aab" * 33_334
    )
    doubled = automata.concat(ANYTHING, B, B, ANYTHING)
    assert not automata.is_live(automata.intersection(triples, doubled, automata.repeat(DOT, 0, 10**9)), small)


def test_examples_are_the_same_in_every_process() -> None:
    program = (
        "from constrain import automata, limits;"
        r"print(automata.shortest(automata.ecma_pattern(r'^(?=.*\d)(?=.*[A-Z])(?=.*(x|yz|_)).{6}$'), limits.Limits()))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(printed) == 1
