"""The bounds on a shortest text are never too high, and are exact for ordinary patterns and grammars."""

import random
import re
import warnings
from itertools import permutations, product

import pytest
import regress

import constrain
from constrain import ConstraintError, Gbnf, Lark
from constrain.lengths import least_of_gbnf, least_of_lark, least_of_pattern, least_with_all
from support.random_grammars import random_grammar
from support.reference import BYTES

ORDINARY = [
    *"aaab.é😀 +*?|()",
    *("[ab]", r"[\]a(]", "[^|*]", r"\w", r"\\", r"\(", r"\ ", r"\b", r"\x61", r"\u00e9", "^", "$", "+?", "*?"),
    *("(a|bb)", "(?:", "(?:a|)", "(?=", "(?!", "(?<=a)", "(?i:", "{0,2}", "{2}", "{3,}?", "{12,13}"),
]
ODD = [*"[]{}\\,1^#", "[]", "[^]", "{,2}", "{}", "(?#", "(?x)", "(?i)", "(?P<n>", r"\1", r"\0", r"\141", r"\cA", "++"]


def random_patterns(pieces, count):
    rng = random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 9))) for _ in range(count)]


@pytest.mark.parametrize("is_exact", [True, False])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_pattern_beside_the_width_that_re_gives(is_exact):
    compared = 0
    for pattern in random_patterns(ORDINARY if is_exact else ORDINARY + ODD, 12_000):
        try:
            width = re._parser.parse(pattern).getwidth()[0]
        except re.error:
            continue
        bound, compared = least_of_pattern(pattern, 0), compared + bool(width)
        assert bound == width if is_exact else bound <= width, pattern
    assert compared > 1000


def test_no_match_in_ecma_262_is_shorter():
    texts, bounds = ["".join(letters) for length in range(5) for letters in product("ab", repeat=length)], []
    for pattern in random_patterns([*ORDINARY, *ODD, *"ababab", r"\u{61}", r"\p{Ll}", "(?<n>"], 12_000):
        for flags in "", "u":
            try:
                oracle = regress.Regex(pattern, flags)
            except regress.RegressError:
                continue
            bounds.append(bound := least_of_pattern(pattern, 0))
            assert not any(oracle.find(text) for text in texts if len(text) < bound), pattern
    assert sum(map(bool, bounds)) > 1000


def shortest(kind, text):
    """By the reader and the parser. None if there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return len(constrain.compile(kind(text), BYTES).matcher().completion().decode())
    except ConstraintError:
        return None


def test_a_random_grammar_beside_its_shortest_text():
    rng, lengths = random.Random(0), []
    for _ in range(300):
        lark, gbnf = random_grammar(rng)
        lengths.append(length := shortest(Lark, lark))
        assert least_of_lark(lark, "start", 0) == least_of_gbnf(gbnf, "start", 0) == (length or 0), lark
    assert None in lengths
    assert max(filter(None, lengths)) > 5


LARK = [
    *(
        '"ab"',
        '"a"i',
        r'"\n\""',
        r'"\u00e9("',
        '"a".."z"',
        '"//#"',
        "/a[b|]c{2}/",
        "/a|bcd/",
        r"/\/\x7c\d/",
        "/a b/x",
        r'/\\"/',
        r"/\<a\>/",
    ),
    *(
        "x",
        "x",
        "T",
        "INT",
        "(",
        ")",
        "[",
        "]",
        "|",
        "\n  | ",
        "?",
        "*",
        "+",
        "~3",
        "~ 0..2",
        "{2}",
        "{,2}",
        " -> name",
    ),
    *(
        ' // a "note\n  | ',
        "\nx.2: ",
        "\n?y: ",
        "\n%ignore ",
        "\n%extend x: ",
        "\nU: ",
        "U",
        "y",
        "t{x}",
        't{"}"}',
        "& ",
        "[lazy]",
    ),
]
GBNF = [
    *('"ab"', r'"\n\""', r'"\x61\u00e9("', '"#"', "[a-z]", r'[^\]"(]', ".", "x", "x", "x-y", "(", ")", "(=", "|", "\n"),
    *("?", "*", "+", "{3}", "{ 2, 4 }", "{0,2}", ' # a "note ::=\n', "\nx-y ::= ", "\nx ::= ", 'Regex("a?")', "<[1]>"),
]


@pytest.mark.parametrize(
    ("kind", "least", "form", "pieces"),
    [
        (Lark, least_of_lark, 'start: {}\nx: "123" x?\nT: {}\nt{{p}}: p | "abc"\n%import common.INT\n', LARK),
        (lambda text: Gbnf(text, start="start"), least_of_gbnf, 'x ::= "123" x? {}\nstart ::= {}', GBNF),
    ],
    ids=["lark", "gbnf"],
)
def test_no_notation_makes_the_bound_too_high(kind, least, form, pieces):
    rng, exact = random.Random(0), 0
    for _ in range(4000):
        text = form.format(*(" ".join(rng.choices(pieces, k=rng.randint(1, most))) for most in (5, 2)))
        if (bound := least(text, "start", 0)) and (length := shortest(kind, text)) is not None:
            assert bound <= length, text
            exact += bound == length
    assert exact > 50


@pytest.mark.parametrize("text", ['start: T\nT: /a|bcd/ "efg"', 'start: U\nU: T "efg"\nT: /a|bcd/'])
def test_a_bar_in_a_regex_divides_its_whole_terminal(text):
    assert least_of_lark(text, "start", 0) <= shortest(Lark, text) == 1


def shortest_superstring(phrases):
    def joined(order):
        text = ""
        for phrase in order:
            shared = max(length for length in range(len(phrase) + 1) if text.endswith(phrase[:length]))
            text += phrase[shared:]
        return text

    outer = {phrase for phrase in phrases if not any(phrase in other != phrase for other in phrases)}
    return min(len(joined(order)) for order in permutations(outer))


def test_phrases_beside_their_shortest_superstring():
    rng, bounded = random.Random(0), 0
    for _ in range(150):
        phrases = ["".join(rng.choices("abcé"[: rng.randint(2, 4)], k=rng.randint(1, 9))) for _ in range(4)]
        length = shortest_superstring(phrases)
        assert not least_with_all(phrases, length), phrases
        bounded += bool(least_with_all(phrases, length // 2))
    assert bounded > 50
