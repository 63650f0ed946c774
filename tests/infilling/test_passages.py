"""A passage of some length still gets its whole token graph, on which exact sampling rests."""

import random
import re

import pytest

import constrain
from constrain import Regex, Substring
from constrain.engine.compiled import dfa_of
from constrain.infilling.witnesses import Witnesses
from support.reference import BYTES

PASSAGE = "".join(random.Random(0).choices('abcdefé, "', k=700))


def is_quoted(text):
    return len(text) > 1 and text[0] == text[-1] == '"' and text[1:-1] in PASSAGE


def is_before_letters(text):
    return any(text[:at] in PASSAGE and re.fullmatch("[a-x]+", text[at:]) for at in range(len(text)))


@pytest.mark.parametrize(
    ("constraint", "is_valid"),
    [
        (Substring(PASSAGE), PASSAGE.__contains__),
        ('"' + Substring(PASSAGE) + '"', is_quoted),
        (Substring(PASSAGE) & Regex(".{3,}"), lambda text: len(text) > 2 and text in PASSAGE),
        (Substring(PASSAGE) + Regex("[a-x]+"), is_before_letters),
    ],
    ids=["alone", "quoted", "with a pattern", "before a pattern"],
)
def test_the_graph_of_a_passage(constraint, is_valid):
    graph, rng = Witnesses(dfa_of(constrain.compile(constraint, BYTES))).graph, random.Random(0)
    assert graph is not None
    for _ in range(300):
        start, ends = rng.randrange(len(PASSAGE)), rng.choices(["", "", '"', '"', "a", "x", "z", "è"], k=2)
        text = ends[0] + PASSAGE[start : start + rng.randrange(8)] + ends[1]
        state = graph.after(text.encode())[0]
        assert bool(state >= 0 and graph.is_accepting[state]) == is_valid(text), text
