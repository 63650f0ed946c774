import itertools
import random
import re

import pytest

import constrain
from constrain import BudgetError, Contains, JsonSchema, Regex, Text, Tools
from constrain.engine import Progress
from support.positions import fitting
from support.reference import vocabulary_from
from tokenizer_index import Vocabulary

VOCABULARY = Vocabulary([b"a", b"b", b"c", b"ab", b"bc", b"cca", None], eos_ids=[6])
RECORD = JsonSchema({"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}, "required": ["a", "n"]})


def outputs(progress, prefix=()):
    """Every output that a position lets through. No way may lead nowhere."""
    offered = fitting(progress, VOCABULARY)
    assert offered == {token for token in range(7) if progress.after(token) is not None}
    assert offered
    for token in offered:
        yield from [prefix] if token == 6 else outputs(progress.after(token), (*prefix, token))


def enumerated(pattern, budget):
    sequences = (each for length in range(budget + 1) for each in itertools.product(range(6), repeat=length))
    return {each for each in sequences if re.fullmatch(pattern, VOCABULARY.decode(each).decode())}


@pytest.mark.parametrize("budget", range(1, 5))
@pytest.mark.parametrize("pattern", ["a*b", "[ab]*c", "(abc)*", "a?bc?"])
def test_all_that_fits_is_let_through_where_the_shortest_ending_takes_the_fewest_tokens(pattern, budget):
    start = Progress.start(constrain.compile(Regex(pattern), VOCABULARY), budget)
    assert set(outputs(start)) == enumerated(pattern, budget)


@pytest.mark.parametrize("budget", range(2, 5))
@pytest.mark.parametrize("pattern", ["[abc]{0,2}(bb|cca)", "(a|bc)+ab", "[ab]*a[bc]"])
def test_only_what_fits_is_let_through(pattern, budget):
    start = Progress.start(constrain.compile(Regex(pattern), VOCABULARY), budget)
    assert set() < set(outputs(start)) <= enumerated(pattern, budget)


def test_a_budget_that_is_too_small_says_what_is_needed():
    compiled = constrain.compile(Regex("abccca"), VOCABULARY)
    with pytest.raises(BudgetError, match="takes 3 tokens") as raised:
        Progress.start(compiled, 2)
    assert raised.value.needed == 3
    assert Progress.start(compiled, 3).after(2) is None
    assert Progress.start(constrain.compile(Regex("a*"), VOCABULARY), 0).after(6).is_finished


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (Text(stop="</think>", max_tokens=9) + RECORD, "so"),
        (Text() + RECORD, 'see {"a": "'),
        (RECORD | Regex("[^!]*!"), '{"a": "x'),
        (JsonSchema({"type": "integer"}) + Text(stop="."), "1"),
        ((Text(stop="\n", max_tokens=5) + RECORD).repeat(2, 3), '\n{"a": "", "n": 1}'),
        (RECORD & Contains(["Rome"]), '{"a": "'),
        (Tools([{"name": "f", "parameters": RECORD.schema}]), "Well"),
    ],
)
def test_a_vocabulary_is_checked_in_few_groups_whose_tokens_share_their_ending(
    constraint, text, smollm2_vocabulary, monkeypatch
):
    vocabulary = smollm2_vocabulary
    compiled = constrain.compile(constraint, vocabulary)
    progress = Progress.start(compiled, 100)
    for token in vocabulary.trie.tokenize(text.encode()):
        progress = progress.after(token)
    dfa, reads = progress.dfa, []
    progress = Progress(dfa, progress._state, len(progress.completion) + 1, progress.completion)
    read = dfa.read
    monkeypatch.setattr(dfa, "read", lambda *arguments: reads.append(arguments) or read(*arguments))
    fit = fitting(progress, vocabulary)
    assert len(reads) < 3000 < len(fit)
    sample = random.Random(0).sample(range(len(vocabulary)), 1500)
    marked = [token for token, piece in enumerate(vocabulary.tokens) if piece and re.search(b'["{<!.\n]', piece)]
    for token in sample + marked:
        assert (token in fit) == (progress.after(token) is not None), vocabulary.tokens[token]


def test_groups_keep_apart_tokens_that_leave_a_text_at_different_places():
    vocabulary = vocabulary_from(['x{"a": "{"a": "b", "n": 1}{{"a"'], random.Random(0), count=1500, longest=14)
    progress = Progress.start(constrain.compile(Text() + RECORD, vocabulary), 100)
    for slack in range(1, 6):
        tight = Progress(progress.dfa, progress._state, len(progress.completion) + slack - 1, progress.completion)
        assert fitting(tight, vocabulary) == {token for token in range(len(vocabulary)) if tight.after(token)}
