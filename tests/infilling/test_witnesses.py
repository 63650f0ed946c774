"""Whether a text with holes can be completed, against a list of all the fillings."""

import itertools
import random
import re
from functools import cache

import lark
import pytest

import constrain
from constrain.infilling.canvas import MASK, PAD, Canvas
from constrain.infilling.grammar_holes import HoleChart
from constrain.limits import DEFAULT_LIMITS
from support.small_canvases import BYTES, fillings, random_canvas, text_of, vocabulary_of, witnesses_of

BRACKETS = 'start: ("(" start ")")*'
STRINGS = 'start: STRING | "(" start start ")"\nSTRING: /"a*"/'
WORDS = 'start: WORD | "(" WORD start ")"\nWORD: /a+(?!a)/\n%ignore " "'
GRAMMARS = [(BRACKETS, "()"), (STRINGS, '()"a'), (WORDS, "() a"), ('start: "a" start "b" | "b" start "a" | "c"', "abc")]


@cache
def judge(grammar):
    parser = lark.Lark(grammar)

    @cache
    def is_valid(text):
        try:
            parser.parse(text)
        except lark.LarkError:
            return False
        return True

    return is_valid


def chart(grammar, template, *, has_lookarounds=True, **options):
    """The shortest text that fits a template whose holes are written □, or False."""
    fragments = template.split("□")
    offsets = list(itertools.accumulate(map(len, fragments[:-1])))
    analysis = constrain.Lark(grammar, **options)._analysis(DEFAULT_LIMITS)
    texts = HoleChart(analysis, "".join(fragments), dict.fromkeys(offsets, 1), has_lookarounds=has_lookarounds).solve(
        10**6
    )
    assert texts is not None
    return texts and "".join(itertools.chain(*zip(fragments, [*texts.values(), ""], strict=True)))


@pytest.mark.parametrize(("grammar", "alphabet"), GRAMMARS)
def test_the_chart_finds_the_shortest_completion(grammar, alphabet):
    longest, rng, is_valid = {2: 10, 3: 7, 4: 6}[len(alphabet)], random.Random(0), judge(grammar)
    texts = ("".join(each) for length in range(longest + 1) for each in itertools.product(alphabet, repeat=length))
    language, verdicts = list(filter(is_valid, texts)), set()
    for _ in range(150):
        template = re.sub("□+", "□", "".join(rng.choices(alphabet + "□□", k=rng.randint(1, 5))))
        if "□" not in template:
            continue
        fits = re.compile(".*".join(map(re.escape, template.split("□")))).fullmatch
        shortest, found = next(filter(fits, language), None), chart(grammar, template)
        verdicts.add(found is False)
        if found is False:
            assert shortest is None, template
        else:
            assert is_valid(found), template
            assert fits(found), template
            assert len(found) > longest if shortest is None else len(found) == len(shortest), template
    assert verdicts == {True, False}


def test_a_lexeme_spans_holes_and_minds_its_neighbours():
    assert chart(STRINGS, '"a□a□a"') == '"aaa"'
    assert [chart(BRACKETS, template) for template in ("((□", ")□", "□(")] == ["(())", False, False]
    grammar = 'start: "if" NAME | "(" start ")"\nNAME: /[a-z]+/\n%ignore " "'
    assert chart(grammar, "i□x", longest_match=True) == "if x"
    assert chart(grammar, "i□x", longest_match=True, has_lookarounds=False) == "ifx"
    assert chart(grammar, "□ifx", longest_match=True) == "if ifx"
    assert chart(grammar, "(ifx□", longest_match=True) is False


def is_doubled(text):
    return judge(BRACKETS)(text) and "))" in text


def is_set(text):
    items = re.fullmatch(r'\[(?:"(\w*)"(?:, "(\w*)")*)?\]', text) and re.findall(r'"(\w*)"', text)
    return items is not None and len(set(items)) == len(items)


@pytest.mark.parametrize(
    ("constraint", "pieces", "is_valid"),
    [
        (constrain.Lark(BRACKETS), ["(", ")", "))", "()("], judge(BRACKETS)),
        (constrain.Lark(STRINGS), ["(", ")", '"', "a", '""'], judge(STRINGS)),
        (constrain.Lark(WORDS), ["(", ")", "a", " a", " "], judge(WORDS)),
        (constrain.Regex("(ab|c)*a"), ["a", "b", "c", "ba"], re.compile("(ab|c)*a").fullmatch),
        (constrain.Lark(BRACKETS) & constrain.Contains(["))"]), ["(", ")", "()"], is_doubled),
        (
            constrain.JsonSchema({"items": {"type": "string", "pattern": "^a*$"}, "uniqueItems": True}),
            ['["', '"]', '", "', "a"],
            is_set,
        ),
    ],
)
def test_a_witness_is_found_exactly_where_one_fits(constraint, pieces, is_valid):
    vocabulary, rng, verdicts = vocabulary_of(pieces), random.Random(0), []
    witnesses = witnesses_of(constraint, vocabulary, search_steps=20_000)
    for _ in range(120):
        canvas = random_canvas(rng, vocabulary, 3)
        if any(MASK in (own := [canvas.slots[at] for at in hole]) and max(own) >= 0 for hole in canvas.holes):
            canvas = Canvas(canvas.slots, tuple(range(gap.slots[0], gap.slots[-1] + 1) for gap in canvas.gaps()[1]))
        verdicts.append(any(is_valid(text_of(slots, vocabulary)) for slots in fillings(canvas, vocabulary)))
        if verdicts[-1]:
            witness = witnesses.first(canvas, "parts")
            assert canvas.agrees_with(witness)
            assert MASK not in witness
            assert is_valid(text_of(witness, vocabulary))
        else:
            # An intersection rests on a bounded search, so it has no proofs.
            with pytest.raises(constrain.ConstraintError if is_valid is is_doubled else constrain.UnsatisfiableError):
                witnesses.first(canvas, "parts")
    assert 3 < sum(verdicts) < len(verdicts)


def canvas_of(*parts):
    slots = [slot for part in parts for slot in ([MASK] * part if isinstance(part, int) else part.encode())]
    return Canvas(tuple(slots), (range(len(slots)),))


def test_a_proposal_can_change_the_witness_of_an_earlier_gap():
    witnesses, before = witnesses_of(constrain.bundled("c"), BYTES), canvas_of("int x = ", 2, "1 + ", 1, "2", 1, ";")
    witness = witnesses.first(before, "parts")
    assert text_of(witness, BYTES) == "int x = 1 + 2;"
    at = before.masked[-1]
    closed = before.with_token(at, ord(")"))
    closed = closed.with_token(before.masked[-2], PAD)
    assert text_of(witnesses.revised(closed, witness, at), BYTES) == "int x = (1 + 2);"
    assert witnesses.revised(before.with_token(at, ord("{")), witness, at) is None


def test_a_search_that_cannot_tell_does_not_say_impossible():
    canvas = canvas_of(12, "]}]}")
    assert witnesses_of(constrain.bundled("json"), BYTES).first(canvas, "parts")
    with pytest.raises(constrain.LimitError, match=r"parts: .* was not found within the limit"):
        witnesses_of(constrain.bundled("json"), BYTES, search_steps=20).first(canvas, "parts")
