"""The parsers against the engines whose syntax they read: `re`, `regress` and pydantic's."""

import random
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import product

import pytest
import regex
import regress
from pydantic_core import SchemaError, SchemaValidator, core_schema

from constrain import InvalidError, Limits, UnsupportedError, automata
from constrain.automata import agreed_pattern, ecma_pattern, matches, python_regex
from constrain.automata.rust_syntax import rust_search
from constrain.automata.unicode_tables import unicode_property
from support.public_data import suite_groups

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

LIMITS = Limits()
SHORT_TEXTS = ["".join(text) for length in range(5) for text in product("ab\n", repeat=length)]
ODD_CHARACTERS = "abAB1_ -\n\r\x1c\x85é٣ſ\u212a\u0301\u2028\ufeff²😀{},[]:<&pLZz\\"
ATOMS = ["a", "b", "a", "b", ".", "[ab]", "[^a]", r"\n", r"\w", r"\W", r"\s", r"\S", r"\d", r"[^\W\d]", r"[\s\S]", "k"]
ANCHORS = ["^", "$", r"\b", r"\B"]
REPEATS = ["*", "+", "?", "{2}", "{0,2}", "{2,3}", "{2,}", "*?"]
ODD_STRUCTURE = "a b A 1 - , ^ $ . * + ? | ( ) [ ] [ ] [^ { } {2} {,2} {1,} (?: (?<n> (?P<m> (?= (?<! (?i) (?i: (?s:"
ODD_ITEMS = r"\A \Z \z \a \d \W \b \- \_ \< \0 \12 \8 \x41 \x4 \u0061 \cA \c \p{L} \P{Ll} \pL \e [:alpha:] && -- ~~"
ODD_SYNTAX = [*ODD_STRUCTURE.split(), *ODD_ITEMS.split(), "{1, 2}"]


def random_pattern(rng: random.Random, depth: int, extras: tuple[str, ...] = ()) -> str:
    if depth == 0:
        return rng.choice(ANCHORS if rng.random() < 0.2 else [*ATOMS, *extras])
    first, second = random_pattern(rng, depth - 1, extras), random_pattern(rng, rng.randrange(depth), extras)
    lookaround = f"(?{rng.choice(['=', '!', '=', '!', '<=', '<!'])}{second})"
    forms = [first + second, first + second, f"(?:{first}|{second})", f"(?:{first}){rng.choice(REPEATS)}"]
    return rng.choice([*forms, *forms, lookaround + first, first + lookaround])


def sample_texts(rng: random.Random, *terms: automata.Term) -> list[str]:
    """Random texts, and walks along the terms with a character changed here and there."""
    texts = ["".join(rng.choices(ODD_CHARACTERS, k=rng.randrange(4))) for _ in range(30)]
    for term in terms * 10:
        text = ""
        while len(text) < 8 and (found := automata.moves(term)):
            charset, term = rng.choice(found)
            text += rng.choice([odd for odd in ODD_CHARACTERS if ord(odd) in charset] or [chr(charset.example)])
            texts += [text, text + rng.choice(ODD_CHARACTERS)]
    return texts


def ecma_judge(source: str) -> Callable[[str], bool] | None:
    for flags in ("u", ""):
        with suppress(regress.RegressError):
            compiled = regress.Regex(source, flags)
            return lambda text: compiled.find(text) is not None
    return None


def python_judge(source: str) -> Callable[[str], bool] | None:
    with suppress(re.error):
        compiled = re.compile(source)
        return lambda text: compiled.search(text) is not None
    return None


def rust_judge(source: str) -> Callable[[str], bool] | None:
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=source)).isinstance_python
    return None


@pytest.mark.parametrize("seed", range(2))
def test_python_regexes_match_as_re_does(seed: int) -> None:
    rng = random.Random(seed)
    extras = (r"\A", r"\Z", "(?i:[^b-k])", r"(?a:\w)", "(?m:^)", "(?:a*+)", "(?:[ab]{1,2}+)", "(?-i:s)")
    for _ in range(200):
        source, flags = (
            random_pattern(rng, 4, extras),
            rng.choice([0, 0, re.IGNORECASE, re.MULTILINE, re.DOTALL, re.ASCII | re.IGNORECASE]),
        )
        try:
            compiled = re.compile(source, flags)
        except re.error:
            with pytest.raises(InvalidError):
                python_regex(source, flags)
            continue
        term = python_regex(compiled)
        for text in SHORT_TEXTS + sample_texts(rng, term):
            assert matches(term, text) == bool(compiled.fullmatch(text)), (compiled, text)
        best = automata.shortest(term, LIMITS)
        lengths = [len(text) for text in SHORT_TEXTS if compiled.fullmatch(text)]
        assert not lengths if best is None else compiled.fullmatch(best) and len(best) <= min(lengths, default=999)


@pytest.mark.parametrize(
    "source",
    [
        "k",
        "[a-z]",
        "I",
        "[@-_]",
        r"[^\x80-\U0010ffff]",
        r"(?a)[\w]",
        "[^s]",
        "ß",
        "İ",
        "[ı-ſ]",
        "ǅ",
        "[\U00010400x]",
        r"[\Wµ]",
        "ς",
        r"\w",
        r"\s",
    ],
)
def test_cases_fold_as_in_re(source: str) -> None:
    ((charset, _),) = automata.moves(python_regex(source, re.IGNORECASE))
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20000)]))
    assert [character for character in text if ord(character) in charset] == re.findall(source, text, re.IGNORECASE)


@pytest.mark.parametrize("seed", range(2))
def test_ecma_patterns_match_as_regress_does(seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(250):
        source = random_pattern(rng, 3, (r"\p{Lu}", "[^]", "(?m:^)", "(?m:$)", "(?s:.)", "(?i:[b-k])", r"\u{1F600}"))
        term, judge = ecma_pattern(source), ecma_judge(source)
        for text in SHORT_TEXTS + sample_texts(rng, term):
            assert matches(term, text) == judge(text), (source, text)


@pytest.mark.parametrize("name", ["H", "LU", "Alnum", "Greek", "sc=GREEK", "sc=Grek", "gc=digit", "Lower", "ASCII"])
def test_only_the_properties_of_ecma_262_are_properties(name: str) -> None:
    source = rf"^\p{{{name}}}$"
    for text in " ", "a", "A", "1", "α", f"p{{{name}}}":
        assert matches(ecma_pattern(source), text) == ecma_judge(source)(text), text


def check_agreement(rng: random.Random, source: str) -> None:
    judges = [judge for make in (ecma_judge, python_judge, rust_judge) if (judge := make(source))]
    if not judges:
        with pytest.raises(InvalidError):
            agreed_pattern(source)
        return
    surely, possibly = agreed_pattern(source)
    for text in sample_texts(rng, surely, possibly):
        verdicts = [judge(text) for judge in judges]
        assert matches(surely, text) <= all(verdicts), (source, text)
        assert matches(possibly, text) >= any(verdicts), (source, text)
        if text and text.isascii() and text.isprintable():
            assert matches(surely, text) == all(verdicts), (source, text)


@pytest.mark.parametrize("seed", range(2))
def test_agreed_patterns_bound_every_dialect(seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(200):
        check_agreement(rng, random_pattern(rng, 3))


@pytest.mark.parametrize("seed", range(2))
def test_odd_syntax_is_read_as_each_dialect_reads_it(seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(600):
        source = "".join(rng.choices(ODD_SYNTAX, k=rng.randrange(1, 5)))
        source = rng.choice([source, f"^{source}$", f"^[{source}]$"])
        if re.search(r"\\b[*+?]|\\b\{[0-9]", source):
            continue  # regress lets a word boundary repeat, which ECMA-262 does not.
        if judge := ecma_judge(source):
            for text in sample_texts(rng, ecma_pattern(source)):
                assert matches(ecma_pattern(source), text) == judge(text), (source, text)
        else:
            with pytest.raises(InvalidError, match=r"column \d"):
                ecma_pattern(source)
        if judge := rust_judge(source):
            term = rust_search(source)
            for text in sample_texts(rng, term):
                assert matches(term, text) == judge(text), (source, text)
        check_agreement(rng, source)


@pytest.mark.parametrize("source", [r"^\d{3}-\w+$", "(^a$)|(^b)|c$", "^(a|b$)", r"\S.*", "(^a)?b", r"^[\s\S]{1,9}$"])
def test_ordinary_patterns_are_plain(source: str) -> None:
    assert all(term.is_plain for term in (ecma_pattern(source), python_regex(source), *agreed_pattern(source)))


@pytest.mark.parametrize(("source", "found", "missed"), [(r"\u{1}]", "u]", "\x01]"), ("(?i:s)]", "S]", "\u017f]")])
def test_patterns_without_the_unicode_flag_that_regress_misreads(source: str, found: str, missed: str) -> None:
    """The lone bracket rules out the flag. The verdicts are those of Node 20."""
    assert matches(ecma_pattern(source), found)
    assert not matches(ecma_pattern(source), missed)


def test_long_and_deep_patterns_fit_the_stack() -> None:
    assert matches(ecma_pattern("^" + "(?:a|(?=b))" * 1500 + "b$"), "b")
    for opening, closing, depth in [
        ("(?:a", ")?", 110),
        ("(?:b|", "a)", 110),
        ("(?=a?", ")", 100),
        ("(?!(?<!", "))", 35),
    ]:
        source = opening * depth + "a" + closing * depth + "a"
        for text in ("", "a", "ba"):
            assert matches(ecma_pattern(source), text) == ecma_judge(source)(text)


def test_assertions_do_not_see_past_their_own_pattern() -> None:
    term = automata.concat(python_regex(r"a+\b(?!b)"), python_regex(r"(?<!a)\bb+$"), automata.literal("c"))
    assert matches(term, "aabbc")


@pytest.mark.parametrize(
    ("parse", "source", "error", "message"),
    [
        (python_regex, r"(a)\1", UnsupportedError, "backreference"),
        (python_regex, r"(a)?(?(1)b|c)", UnsupportedError, "conditional"),
        (python_regex, r"(?>a|ab)c", UnsupportedError, "atomic"),
        (python_regex, r"(?:ab)*+", UnsupportedError, "possessive"),
        (python_regex, r"ab(c", InvalidError, "column 3"),
        (python_regex, b"a", InvalidError, "bytes"),
        (python_regex, "(a" * 2000 + ")?" * 2000, UnsupportedError, "nests"),
        (ecma_pattern, r"(a)\1", UnsupportedError, r"column 4: the backreference \\1"),
        (ecma_pattern, r"(?<x>a)\k<x>", UnsupportedError, "backreference"),
        (ecma_pattern, r"ab[z-a]", InvalidError, "column 4"),
        (ecma_pattern, r"(?<x>[\k<x>])", InvalidError, "not an escape"),
        (ecma_pattern, "(a" * 2000 + ")?" * 2000, UnsupportedError, "nests"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:20],
)
def test_refusals_name_their_cause(parse: Callable, source: str, error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        parse(source)


def test_the_official_suite_of_patterns() -> None:
    groups = [group for group in suite_groups("2020-12", optional=True) if "pattern" in group["schema"]]
    cases = [(group["schema"]["pattern"], test) for group in groups for test in group["tests"]]
    assert len(cases) > 50
    for source, test in cases:
        assert matches(ecma_pattern(source), test["data"]) == test["valid"], (source, test)


@pytest.mark.parametrize(
    "name", ["gc=Cn", "gc=Co", "gc=Cf", "Word", "Noncharacter_Code_Point", "DI", "Grapheme_Extend"]
)
def test_properties_are_right_in_the_planes_that_are_only_sampled(name: str) -> None:
    text = "".join(map(chr, range(0x40000, 0x110000)))
    runs = regex.finditer(rf"\p{{{name}}}+", text)
    expected = automata.CharSet.of((0x40000 + run.start(), 0x40000 + run.end() - 1) for run in runs)
    assert unicode_property(name) & automata.CharSet.of([(0x40000, 0x10FFFF)]) is expected
