import random
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import constrain
from constrain import Choice, Contains, JsonSchema, LimitError, Limits, Regex, Text
from support.reference import BYTES, allowed, vocabulary_from
from tokenizer_index import Vocabulary

EOS = 256
RECORD = {
    "properties": {"id": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string", "maxLength": 6}}},
    "required": ["id", "tags"],
}
MIXED = [
    JsonSchema(RECORD),
    Regex(r"(\w{1,4} ){3,}é"),
    Text(stop="\n", max_tokens=4) + (JsonSchema(RECORD) + "\n").repeat(1, 2),
    JsonSchema(RECORD) & Contains(["ab"]),
]
SAMPLE = '{"id": 12, "tags": ["ab", "é c"]}\n'


def matcher_after(constraint, text, **options):
    matcher = constrain.compile(constraint, BYTES, **options).matcher()
    assert all(map(matcher.advance, text.encode()))
    return matcher


def trace(compiled, seed, length=25):
    """All that a matcher answers along a random walk."""
    rng, matcher, answers = random.Random(seed), compiled.matcher(), []
    for _ in range(length):
        mask = allowed(matcher, compiled.vocabulary)
        answers.append((mask, matcher.completion_tokens(), matcher.is_accepting(), matcher.forced_bytes()))
        longer = sorted(token for token in mask if token > 255)
        assert matcher.advance(rng.choice(longer if longer and rng.random() < 0.7 else sorted(mask)))
    return answers


def test_a_refused_token_changes_nothing():
    matcher = matcher_after(Regex("ab+"), "a")
    assert not any(map(matcher.advance, [ord("a"), EOS, 257, 10**6]))
    assert allowed(matcher, BYTES) == {ord("b")}
    matcher.rollback()
    assert allowed(matcher, BYTES) == {ord("a")}


def test_after_eos_only_eos_is_allowed():
    vocabulary = Vocabulary([b"a", None, None, None], eos_ids=[1, 3], control={"<pad>": 2})
    matcher = constrain.compile(Regex("a+"), vocabulary).matcher()
    assert allowed(matcher, vocabulary) == {0}
    assert matcher.advance(0)
    assert (allowed(matcher, vocabulary), matcher.is_finished()) == ({0, 1, 3}, False)
    assert matcher.advance(3)
    assert (allowed(matcher, vocabulary), matcher.is_finished(), matcher.is_accepting()) == ({1, 3}, True, True)
    assert (matcher.completion_tokens(), matcher.forced_bytes()) == ([], b"")
    assert [matcher.advance(token) for token in (0, 2, 1)] == [False, False, True]
    matcher.rollback(2)
    assert not matcher.is_finished()
    assert matcher.advance(0)


def test_rollback_stays_within_the_history():
    matcher = matcher_after(Choice(["abc"]), "ab")
    for count in -1, 3:
        with pytest.raises(ValueError, match="has taken 2"):
            matcher.rollback(count)
    matcher.rollback(0)
    assert matcher.completion() == b"c"
    matcher.rollback(2)
    assert matcher.completion() == b"abc"


def test_a_fork_has_the_history_and_goes_its_own_way():
    matcher = matcher_after(Choice(["abx", "acy"]), "a")
    fork = matcher.fork()
    assert matcher.advance(ord("b"))
    assert fork.advance(ord("c"))
    assert (matcher.completion(), fork.completion()) == (b"x", b"y")
    fork.rollback(2)
    assert (matcher.completion(), fork.forced_bytes()) == (b"x", b"a")


@pytest.mark.parametrize(
    ("constraint", "text", "forced"),
    [
        (Choice(["north east", "north west"]), "", b"north "),
        (Choice(["north", "north west"]), "no", b"rth"),
        (Regex("x[éè]"), "", b"x\xc3"),
        (Regex("a*"), "", b""),
        (JsonSchema(RECORD), "", b'{"id": '),
        (JsonSchema(RECORD) + "!", '{"id": 1, "tags": []', b"}!"),
    ],
)
def test_forced_bytes(constraint, text, forced):
    assert matcher_after(constraint, text).forced_bytes() == forced


def test_a_completion_takes_the_fewest_tokens():
    vocabulary = Vocabulary([b"a", b"b", b"c", b"d", b"ab", b"bcd", None], eos_ids=[6])
    assert constrain.compile(Choice(["abcd"]), vocabulary).matcher().completion_tokens() == [0, 5]


def test_ids_may_be_any_integers_but_not_negative():
    matcher = matcher_after(Regex("a+"), "")
    assert matcher.advance(np.int64(ord("a")))
    with pytest.raises(ValueError, match="not a token id"):
        matcher.advance(-1)
    for token in "a", 98.5, None:
        with pytest.raises(TypeError):
            matcher.advance(token)


def test_a_longer_row_has_its_tail_cleared_and_a_strided_one_is_written_in_place():
    matcher = matcher_after(Choice(["!"]), "")
    expected = [0, 2, *[0] * 18]
    row = np.full(20, -1, np.int32)
    matcher.fill_bitmask(row)
    assert row.tolist() == expected
    columns = np.full((20, 2), -1, np.int32)
    matcher.fill_bitmask(columns[:, 0])
    assert columns.T.tolist() == [expected, [-1] * 20]


@pytest.mark.parametrize(
    ("row", "error"),
    [
        (np.zeros(8, np.int32), ValueError),
        (np.zeros((1, 9), np.int32), ValueError),
        (np.frombuffer(bytes(36), np.int32), ValueError),
        (np.zeros(9, np.int64), TypeError),
        (np.zeros(9, np.float32), TypeError),
        (np.zeros(9, np.uint32), TypeError),
        (np.zeros(9, ">i4"), TypeError),
        ([0] * 9, TypeError),
    ],
)
def test_a_bad_row_is_refused(row, error):
    with pytest.raises(error, match="bitmask row"):
        matcher_after(Regex("a"), "").fill_bitmask(row)


def test_fill_bitmasks_gives_each_matcher_its_row():
    matchers = [matcher_after(Choice([text]), "") for text in " !"]
    rows = np.full((2, 9), -1, np.int32)
    constrain.fill_bitmasks(matchers, rows)
    assert (rows[:, 1].tolist(), np.count_nonzero(rows)) == ([1, 2], 2)
    constrain.fill_bitmasks([SimpleNamespace(fill_bitmask=each.fill_bitmask) for each in matchers[::-1]], rows)
    assert rows[:, 1].tolist() == [2, 1]
    with pytest.raises(ValueError, match="2 matchers"):
        constrain.fill_bitmasks(matchers, rows[:1])


@pytest.mark.parametrize("layout", ["usual", "wide", "strided", "tensor"])
def test_a_batch_is_filled_as_its_rows_would_be_one_by_one(layout):
    rng = random.Random(layout)
    vocabularies = [vocabulary_from([SAMPLE], rng), BYTES]
    matchers = []
    for _ in range(60):
        vocabulary = rng.choice(vocabularies)
        matcher = constrain.compile(rng.choice(MIXED), vocabulary).matcher(rng.choice([None, 45, 60, 500]))
        for _ in range(rng.randrange(50)):
            assert matcher.advance(rng.choice(sorted(allowed(matcher, vocabulary))))
        matchers.append(matcher)
    words = max(each.bitmask_words for each in vocabularies) + 3 * (layout == "wide")
    rows = np.full((60, 2, words), -1, np.int32)[:, 0] if layout == "strided" else np.full((60, words), -1, np.int32)
    constrain.fill_bitmasks(matchers, pytest.importorskip("torch").from_numpy(rows) if layout == "tensor" else rows)
    expected = np.zeros((60, words), np.int32)
    for matcher, row in zip(matchers, expected, strict=True):
        matcher.fill_bitmask(row)
    assert np.array_equal(rows, expected)


@pytest.mark.parametrize(
    ("rows", "error"),
    [
        (np.zeros((1, 8), np.int32), ValueError),
        (np.frombuffer(bytes(36), np.int32)[None], ValueError),
        (np.zeros((1, 9), np.int64), TypeError),
        (np.zeros((1, 9), ">i4"), TypeError),
    ],
)
def test_a_bad_batch_is_refused(rows, error):
    with pytest.raises(error, match="bitmask row"):
        constrain.fill_bitmasks([matcher_after(Regex("a"), "")], rows)


def test_a_limit_leaves_the_matcher_unchanged():
    # After "x", only a long search can tell whether the two halves have a text in common.
    hard = r"(?=(?:[ab]{11})*$)(?=(?:[ab]{13})*$)[ab]{7}(?:[ab]{17})*"
    matcher = matcher_after(Regex(f"s(?:t|x{hard})"), "", limits=Limits(automaton_states=60))
    assert matcher.advance(ord("s"))
    for _ in range(2):
        with pytest.raises(LimitError, match="automaton_states"):
            matcher.advance(ord("x"))
        with pytest.raises(LimitError):
            allowed(matcher, BYTES)
    assert matcher.advance(ord("t"))
    assert matcher.is_accepting()
    with pytest.raises(ValueError, match="has taken 2"):
        matcher.rollback(3)


@pytest.mark.parametrize("constraint", MIXED)
def test_forgetting_changes_no_answer(constraint, monkeypatch):
    vocabulary = vocabulary_from([SAMPLE], random.Random(0))
    expected = [trace(constrain.compile(constraint, vocabulary), seed) for seed in range(3)]
    monkeypatch.setattr("constrain.engine.dfa._MISSES_BETWEEN_TRIMS", 2)
    forgetful = constrain.compile(constraint, vocabulary, limits=Limits(cache_entries=1, cache_bytes=1))
    assert [trace(forgetful, seed) for seed in range(3)] == expected


def test_threads_share_compiled_constraints():
    jobs = [(index, seed) for seed in range(4) for index in range(len(MIXED))]

    def run(pool_map):
        vocabulary = vocabulary_from([SAMPLE], random.Random(1))
        compiled = [constrain.compile(each, vocabulary, limits=Limits(cache_entries=50)) for each in MIXED]
        return list(pool_map(lambda job: trace(compiled[job[0]], job[1]), jobs))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            threaded = run(pool.map)
    finally:
        sys.setswitchinterval(interval)
    assert threaded == run(map)


def test_a_batch_leaves_the_row_of_a_callers_own_matcher_to_it():
    unconstrained = SimpleNamespace(fill_bitmask=lambda row: None)
    matcher, rows = constrain.compile(Regex("a"), BYTES).matcher(), np.full((2, BYTES.bitmask_words), -1, np.int32)
    constrain.fill_bitmasks([unconstrained, matcher], rows)
    assert (rows[0] == -1).all()
    assert np.unpackbits(rows[1].view(np.uint8), bitorder="little").nonzero()[0].tolist() == [ord("a")]
