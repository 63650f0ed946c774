import itertools
import re

import pytest

from constrain import Choice, Contains, JsonSchema, Limits, Regex, validate


@pytest.mark.parametrize(
    ("constraint", "text", "error"),
    [
        (Regex("[0-9]{3}-x"), "12a", 'line 1, column 3: expected "0" to "9", found "a"'),
        (Regex("a\n[éè]+"), "a\néê", 'line 2, column 2: expected "è", "é" or the end of the text, found "ê"'),
        (
            Regex("é+"),
            b"\xc3\xa9\xc3(",
            'line 1, column 2: expected "é" or the end of the text, found bytes that are not valid UTF-8',
        ),
        (Choice(["yes", "no"]), "maybe", 'line 1, column 1: expected "no" or "yes", found "m"'),
        (Choice(["yes", "no"]), "yes!", 'line 1, column 4: expected the end of the text, found "!"'),
    ],
)
def test_the_first_bad_place_and_what_could_have_come(constraint, text, error):
    report = validate(text, constraint)
    assert str(report) == error
    assert not report.truncated


@pytest.mark.parametrize("text", ["gr", b"gr\xc3"])
def test_a_text_that_could_go_on_is_cut_off(text):
    report = validate(text, Choice(["grün"]))
    assert report.truncated
    assert str(report) == 'line 1, column 3: the text is cut off where "ün" should follow'


def test_verdicts_are_those_of_re():
    pattern = r"(a|é😀)*[^a]?"
    constraint = Regex(pattern)
    for size in range(5):
        for text in map("".join, itertools.product("aé😀", repeat=size)):
            assert bool(validate(text, constraint)) == bool(re.fullmatch(pattern, text)), text


def test_a_lone_surrogate_is_not_text():
    assert not validate("\ud800", Regex("(?s).*"))


@pytest.mark.parametrize(
    ("longest", "text", "is_valid"),
    [(10, '"hello there"', False), (10, '"hello, you!"', False), (11, '"hello, you!"', True)],
)
@pytest.mark.parametrize("phrase", ["!", "hello, you!"])
def test_text_under_an_intersection_needs_no_search_for_an_ending(phrase, longest, text, is_valid):
    both = JsonSchema({"type": "string", "maxLength": longest}) & Contains([phrase])
    for constraint in both, both | "x":
        assert bool(validate(text, constraint, limits=Limits(seconds=2))) == is_valid
