"""Random combinations, of operands that hide their regularity, against plain set arithmetic."""

import itertools
import random
import re

import pytest

import constrain
from constrain import Constraint, Regex, UnsatisfiableError
from support.positions import taken_by_advance
from support.reference import BYTES, accepts, allowed
from tokenizer_index import Vocabulary

LONGEST = 5
TEXTS = ["".join(letters) for length in range(LONGEST + 1) for letters in itertools.product("abé", repeat=length)]
PATTERNS = ["a", "b", "é", "ab", "a*", "b+", "a?", "", "a|ab", "[ab]{2}", "(ab)*", "[abé]*b", "é?a{1,2}", "b[aé]*"]
PIECES = [*(text.encode() for text in TEXTS if 0 < len(text) <= 4), b"\xc3", b"\xa9", b"a\xc3", b"\xa9b", b"\xa9\xc3"]
VOCABULARY = Vocabulary([*BYTES.tokens[:-1], *PIECES, None], eos_ids=[256 + len(PIECES)])


class Opaque(Constraint):
    """A regex that does not fold, so the engine has to join it as it would a schema or a grammar."""

    def __init__(self, pattern):
        self.regex = Regex(pattern)

    def __repr__(self):
        return f"Opaque({self.regex.pattern!r})"

    def _open(self, workspace):
        return self.regex._open(workspace)


def joined(first, second):
    return {a + b for a in first for b in second if len(a + b) <= LONGEST}


def random_combination(rng, depth):
    """One language three times: in opaque parts, in regular parts, and as its short members."""
    kind = rng.choice("+|&r") if depth else "leaf"
    if kind == "leaf":
        pattern = rng.choice(PATTERNS)
        members = {text for text in TEXTS if re.fullmatch(pattern, text)}
        return rng.choice([Opaque, Opaque, Regex])(pattern), Regex(pattern), members
    opaque, regular, members = random_combination(rng, depth - 1)
    if kind == "r":
        low = rng.randint(0, 2)
        high = rng.choice([None, low, low + 1, low + 2])
        rounds = list(itertools.accumulate([members] * (LONGEST + 2), joined, initial={""}))
        return (
            opaque.repeat(low, high),
            regular.repeat(low, high),
            set().union(*rounds[low : None if high is None else high + 1]),
        )
    other_opaque, other_regular, others = random_combination(rng, rng.randrange(depth))
    if kind == "+":
        return opaque + other_opaque, regular + other_regular, joined(members, others)
    if kind == "|":
        return opaque | other_opaque, regular | other_regular, members | others
    return opaque & other_regular, regular & other_regular, members & others


@pytest.mark.parametrize("seed", range(320))
def test_a_combination_has_the_members_and_masks_of_its_language(seed):
    rng = random.Random(seed)
    opaque, regular, members = random_combination(rng, 1 + seed % 3)
    try:
        folded = constrain.compile(regular, VOCABULARY)
    except UnsatisfiableError:
        assert not members
        with pytest.raises(UnsatisfiableError):
            constrain.compile(opaque, VOCABULARY)
        return
    compiled = constrain.compile(opaque, VOCABULARY)
    assert {text for text in TEXTS if accepts(folded, text)} == members, regular
    assert {text for text in TEXTS if accepts(compiled, text)} == members, opaque

    matcher, twin = compiled.matcher(), folded.matcher()
    budgeted = compiled.matcher(max_tokens=len(matcher.completion_tokens()) + 2)
    for _ in range(5):
        mask = allowed(matcher, VOCABULARY)
        assert mask == allowed(twin, VOCABULARY) == taken_by_advance(matcher, VOCABULARY), opaque
        assert matcher.forced_bytes() == twin.forced_bytes()
        ended = twin.fork()
        assert all(map(ended.advance, matcher.completion_tokens()))
        assert ended.is_accepting()
        fit = allowed(budgeted, VOCABULARY)
        assert fit == taken_by_advance(budgeted, VOCABULARY), opaque
        if not (choices := sorted(fit - set(VOCABULARY.eos_ids))):
            break
        token = rng.choice(choices)
        assert matcher.advance(token)
        assert twin.advance(token)
        assert budgeted.advance(token)


@pytest.mark.parametrize(
    ("pattern", "low", "high"), [("a?", 10**9, 10**9), ("a*", 0, None), ("a|aa", 40, 10**9), ("a|b", 1500, 1500)]
)
def test_large_counts_and_empty_rounds_neither_loop_nor_blow_up(pattern, low, high):
    body = Opaque(pattern) if pattern != "a|b" else Opaque("a") | Opaque("b")
    matcher = constrain.compile(body.repeat(low, high) + ";", VOCABULARY).matcher()
    for _ in range(20):
        assert ord("a") in allowed(matcher, VOCABULARY)
        assert matcher.advance(256 + PIECES.index(b"aaa"))
    assert len(matcher.completion()) == (1441 if low == 1500 else 1)


def test_a_long_sequence_of_choices_has_an_ending():
    constraint = Opaque("")
    for _ in range(60):
        constraint += Opaque("aa") | Opaque("b")
    assert constrain.compile(constraint, BYTES).matcher().completion() == b"b" * 60
