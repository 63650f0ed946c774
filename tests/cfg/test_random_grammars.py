"""Random small grammars against Lark's Earley parser, a brute-force reading by `re`, and the reference mask."""

import random
import re
from functools import cache

import lark
import pytest

import constrain
from support.grammars import all_texts, assert_agrees
from support.random_grammars import REACHING, random_bnf, random_grammar
from support.reference import checked_walk, vocabulary_from


def earley(source):
    # Lark fails an internal check if its start rule is recursive and the text ends in ignored text.
    parser = lark.Lark(f"top: start\n{source}", start="top", lexer="dynamic_complete", ambiguity="forest")

    @cache
    def is_valid(text):
        try:
            parser.parse(text)
        except lark.UnexpectedInput:
            return False
        return True

    return is_valid


@pytest.mark.parametrize("seed", range(6))
def test_grammars_agree_with_lark_and_their_masks_with_the_reference(seed):
    rng, checked = random.Random(seed), 0
    while checked < 6:
        source, as_gbnf = random_grammar(rng)
        source += (ignore := rng.choice(["", '%ignore "c"\n']))
        try:
            is_valid, ours = earley(source), constrain.Lark(source)
        except (lark.GrammarError, constrain.UnsatisfiableError):
            continue  # Lark refuses some repeated alternatives, and we a rule that never finishes.
        checked += 1
        valid = assert_agrees(ours, is_valid, "abc", 4, source)
        if not ignore:
            assert_agrees(constrain.Gbnf(as_gbnf, start="start"), is_valid, "abc", 4, as_gbnf)
        vocabulary = vocabulary_from([*sorted(valid), "abcabccbaaab"], rng, count=60, longest=5)
        assert is_valid(checked_walk(ours, vocabulary, rng, 3))


def derives(rules, ends, text, skipped):
    """Whether `start` spans the text, by a fixed point. `ends(name, text, at)` gives where a terminal can end."""

    def after_gaps(places):
        for at in range(len(text)):
            if at in places and skipped:
                places = places | ends(skipped, text, at)
        return places

    spans = {(name, at): set() for name in rules for at in range(len(text) + 1)}
    while True:
        size = sum(map(len, spans.values()))
        for name, start in spans:
            for body in rules[name]:
                places = {start}
                for symbol in body:
                    if symbol in rules:
                        places = {end for at in places for end in spans[symbol, at]}
                    else:
                        places = {end for at in after_gaps(places) for end in ends(symbol, text, at)}
                spans[name, start] |= places
        if size == sum(map(len, spans.values())):
            return len(text) in after_gaps(spans["start", 0])


@cache
def match_ends(pattern, text, at):
    if re.search(r"[*+?]\?", pattern):
        found = re.compile(pattern).match(text, at)
        return {found.end()} if found else set()
    ending_at = (re.compile(rf"(?:{pattern})(?=[\s\S]{{{len(text) - end}}}\Z)") for end in range(len(text) + 1))
    return {found.end() for each in ending_at if (found := each.match(text, at))}


@pytest.mark.parametrize("seed", range(6))
def test_lookarounds_and_lazy_repeats_see_what_re_sees(seed):
    rng, checked = random.Random(seed), 0
    while checked < 12:
        rules, terminals, source = random_bnf(rng, REACHING)
        skipped = rng.choice([None, None, "T0"])
        try:
            ours = constrain.Lark(source + (f"%ignore {skipped}\n" if skipped else ""))
        except constrain.UnsatisfiableError:
            continue

        def is_valid(text, rules=rules, terminals=terminals, skipped=skipped):
            return derives(rules, lambda name, *place: match_ends(terminals[name], *place), text, skipped)

        if valid := assert_agrees(ours, cache(is_valid), "abc", 4, (source, skipped)):
            checked += len(valid) > 1
            vocabulary = vocabulary_from([*sorted(valid), "abcabccbaaab"], rng, count=60, longest=4)
            assert is_valid(checked_walk(ours, vocabulary, rng, 3))


@pytest.mark.parametrize("seed", range(3))
def test_longest_match_has_no_dead_ends_and_takes_only_longest_terminals(seed):
    rng, checked = random.Random(seed), 0
    while checked < 10:
        rules, terminals, source = random_bnf(rng, ["a+", "b", "bc*", "(ab)+", "c", "abc", "[bc]+", "a(bb)?"])
        skipped = rng.choice([None, "T0"])

        def is_valid(text, rules=rules, terminals=terminals, skipped=skipped):
            return derives(rules, lambda name, *at: set(sorted(match_ends(terminals[name], *at))[-1:]), text, skipped)

        try:
            ours = constrain.Lark(source + (f"%ignore {skipped}\n" if skipped else ""), longest_match=True)
            vocabulary = vocabulary_from(all_texts("abc", 3), rng, count=60, longest=3)
            texts = [checked_walk(ours, vocabulary, rng, length) for length in range(5)]
        except constrain.UnsatisfiableError:
            continue
        checked += 1
        assert all(map(is_valid, texts)), (source, skipped, texts)
