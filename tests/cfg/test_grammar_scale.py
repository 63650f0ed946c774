"""Long outputs, large grammars, forgetful caches and token budgets."""

import random

import numpy as np
import pytest

import constrain
from constrain import Gbnf, Lark
from constrain.engine.cursor import Cursor
from support.grammars import calls_in, language, word_vocabulary
from support.reference import BYTES, allowed, checked_walk, vocabulary_from


@pytest.mark.parametrize(
    ("rules", "unit"),
    [
        ('start: "a" more\nmore: "," start |', "a,"),
        ('start: items\nitems: start "a" |', "a"),
        ('start: "(" start ")" |', "("),
        ('start: "a" start "b" | "a" start "c" |', "a"),
    ],
)
def test_a_token_costs_the_same_however_long_the_output(rules, unit):
    matcher = constrain.compile(Lark(rules + '\n%ignore " "'), BYTES).matcher()

    def write(count):
        for byte in unit.encode() * count:
            allowed(matcher, BYTES)
            assert matcher.advance(byte)

    write(20)
    early = calls_in(lambda: write(100))
    write(4000)
    assert calls_in(lambda: write(100)) < 1.5 * early
    assert all(map(matcher.advance, matcher.completion_tokens()))
    assert matcher.is_accepting()


def test_ambiguous_stacks_do_not_multiply_inside_long_tokens():
    grammar = Lark('start: A start "x" | B start "y" |\nA: "a"\nB: /aa?/\n%ignore " "')
    rng = random.Random(0)
    checked_walk(grammar, vocabulary_from(["a" * 60 + "xy" * 9], rng, count=30, longest=50), rng, 4, favoured=b"a")


def test_large_grammars():
    chain = "".join(f'r{n} ::= "a" r{n + 1} | "(" root ")"\n' for n in range(1500))
    assert language(Gbnf(f'root ::= r0\n{chain}r1500 ::= "z"'))("a" * 1500 + "z")
    optional = " ".join(f'"k{n};"?' for n in range(300))
    takes = language(Lark(f'start: {optional} "end"\n%ignore " "'))
    assert takes("k3; k299;end")
    assert not takes("k4;k3;end")


@pytest.mark.parametrize(("kind", "head", "tail"), [(Gbnf, "start ::=", ""), (Lark, "start:", '\n%ignore " "')])
def test_a_long_list_of_strings(kind, head, tail):
    words = " | ".join(f'"w{n}"' for n in range(1000))
    grammar, rng = kind(f'{head} {words} | "(" start ")"{tail}', start="start"), random.Random(0)
    assert [text for text in ("(w999)", "w1000", "w 1", "w1w2") if language(grammar)(text)] == ["(w999)"]
    checked_walk(grammar, vocabulary_from(["((w12 )) (w999)"], rng, count=60), rng, 6, favoured=b"(")


def test_an_ending_of_exponential_length_is_a_limit_error():
    doubling = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(50))
    matcher = constrain.compile(Gbnf(f'root ::= "z" | "b" r0\n{doubling}r50 ::= "a"'), BYTES).matcher()
    assert matcher.completion() == b"z"
    assert all(map(matcher.advance, b"baaa"))
    with pytest.raises(constrain.LimitError, match="instance_length"):
        matcher.completion()


WORDS = ["select", "from", "where", "(", ")", "),", "x", "sel", "1", "'a", "'", "case", "+", "in", "order", "by"]


def test_forgetting_changes_no_answer():
    vocabulary, rng = word_vocabulary(WORDS), random.Random(0)
    limits = [constrain.Limits(), constrain.Limits(cache_entries=1)]
    keeping, forgetting = (constrain.compile(constrain.bundled("sql"), vocabulary, limits=each) for each in limits)
    for _ in range(30):
        one, other = keeping.matcher(), forgetting.matcher()
        for _ in range(30):
            mask = allowed(one, vocabulary)
            assert mask == allowed(other, vocabulary)
            assert one.completion() == other.completion()
            token = rng.choice(sorted(token for token in mask if token > 255 and vocabulary.tokens[token]) or [32])
            assert one.advance(token) == other.advance(token)


@pytest.mark.parametrize("longest_match", [False, True])
def test_the_budgeted_mask_holds_the_tokens_after_which_an_ending_fits(longest_match):
    source = 'start: "select" e "from" NAME\ne: NAME | "(" e ")" | e "in" e | /\'[^\']*\'/\nNAME: /[a-z]+/\n%ignore " "'
    rng = random.Random(0)
    vocabulary = vocabulary_from(["select ((a in 'é b')) in binx from t", "selectafromb"], rng, count=300)
    compiled = constrain.compile(Lark(source, longest_match=longest_match), vocabulary)
    row, was_bound = np.zeros(vocabulary.bitmask_words, np.int32), False
    for _ in range(6):
        cursor = Cursor.start(compiled, 9)
        while not cursor.is_finished:
            cursor.fill_bitmask(row)
            offered = np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist()
            assert offered == [token for token in range(len(vocabulary)) if cursor.after(token)]
            was_bound |= len(offered) < len(allowed(cursor.without_budget(), vocabulary))
            cursor = cursor.after(rng.choice(offered))
    assert was_bound


def test_whole_masks_on_a_real_vocabulary(gpt2_vocabulary):
    checked_walk(constrain.bundled("sql"), gpt2_vocabulary, random.Random(1), 6, favoured=b"('_")
