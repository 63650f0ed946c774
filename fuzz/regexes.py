"""The three regex readers, against the engines whose syntax they read: `regress`, `re` and pydantic's."""

import random
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import regress
from pydantic_core import SchemaError, SchemaValidator, core_schema

from constrain import ConstraintError, InvalidError, automata
from constrain.automata.ecma_syntax import is_unicode_pattern
from constrain.automata.rust_syntax import rust_search
from fuzz.target import Target, as_text, encoded

_Judge = Callable[[str], object]

_CHARACTERS = "abAB1_ -\n\r\x1cé٣ſ\u212a\u2028😀{},[]:<&kpLz\\"
_LONGEST_TEXT = 6
_REPEAT = re.compile(r"[*+]|\{[0-9,\s]+\}")
_REGRESS_IS_WRONG = re.compile(r"\\[bB][*+?{]|\\u[dD][89a-fA-F]..[*?{]")
"""It lets a word boundary be repeated, and finds no match where a lone surrogate is optional."""

_REGRESS_NEEDS_UNICODE = re.compile(r"\\u\{|\(\?[ms]*i|\[.*\\k", re.DOTALL)
"""Without the `u` flag it reads braces as a code point, folds the long s to ASCII, and lets a class name a group."""

_LARGE_COUNT = re.compile(r"[{,]\s*[0-9]{2}")


def _stalls_backtracking(source: str) -> bool:
    """The oracles could take exponential time or memory."""
    return len(_REPEAT.findall(source)) > 3 or bool(_LARGE_COUNT.search(source))


def _texts(source: str, term: automata.Term) -> set[str]:
    """Random texts, and walks along the term with a wrong turn at each step."""
    rng, alphabet = random.Random(source), _CHARACTERS + source
    texts = {"".join(rng.choices(alphabet, k=rng.randrange(4))) for _ in range(10)}
    for rest in [term] * 3:
        text = ""
        while len(text) < _LONGEST_TEXT and (moves := automata.moves(rest)):
            charset, rest = rng.choice(moves)
            text += rng.choice([each for each in alphabet if ord(each) in charset] or [chr(charset.example)])
            texts |= {text, text + rng.choice(alphabet)}
    return texts


def _ecma_judge(source: str) -> _Judge | None:
    for flags in "u", "":
        with suppress(regress.RegressError):
            return regress.Regex(source, flags).find
    return None


def _python_judge(source: str) -> _Judge | None:
    with suppress(re.error, OverflowError, ValueError):
        return re.compile(source).fullmatch
    return None


def _rust_judge(source: str) -> _Judge | None:
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=source)).isinstance_python
    return None


def _compare(source: str, read: Callable[[str], automata.Term | None], oracle: Callable[[str], _Judge | None]) -> bool:
    with warnings.catch_warnings(action="ignore"):  # `re` warns of syntax that may change.
        try:
            term = read(source)
        except InvalidError:
            term = None
        except ConstraintError:
            return False
        if _stalls_backtracking(source):
            return False
        judge = oracle(source)
    assert term is None or judge is not None, "the oracle refuses this pattern"
    assert term is not None or judge is None, "the oracle takes this pattern"
    if term is None or judge is None:
        return False
    for text in _texts(source, term):
        assert automata.matches(term, text) == bool(judge(text)), text
    return True


def check_ecma(data: bytes) -> bool:
    source = as_text(data)
    with suppress(ConstraintError):
        automata.agreed_pattern(source)
    if _REGRESS_NEEDS_UNICODE.search(source) and not is_unicode_pattern(source):
        return False
    return not _REGRESS_IS_WRONG.search(source) and _compare(source, automata.ecma_pattern, _ecma_judge)


def check_python(data: bytes) -> bool:
    return _compare(as_text(data), automata.python_regex, _python_judge)


def check_rust(data: bytes) -> bool:
    return _compare(as_text(data), rust_search, _rust_judge)


_SHARED = (r"^[a-f\d]{2,3}(?:x|y+)*$", r"\bé.\B[^\s-]?", r"(?i:k[b-z])\W\x41")
_WORDS = r"(?: (?i: (?-i: (?s: (?m: {2} {1,} {0,2} {,2} *? [^ a-z \b \B \d \W \s \x41 \u0061 é ſ 😀"
_LOOKAROUNDS = r"(?= (?! (?<= (?<! \1 \0"

ECMA = Target(
    check_ecma,
    encoded(*_SHARED, r"(?<n>\p{Lu})(?=a)(?<!b)[^]", r"\u{1F600}\cA\12{,2}]", r"(a)\1", "a)"),
    f"{_WORDS} {_LOOKAROUNDS} (?<n> \\k<n> \\p{{L}} \\P{{sc=Greek}} \\c \\u{{61}} \\ud83d \\ude00".split(),
    longest=32,
)
PYTHON = Target(
    check_python,
    encoded(*_SHARED, r"(?ax) \A(?P<n>\w) a*+ \Z", r"(?m)(?=a)a$\n(?<!b)", r"(a)\1", "a)"),
    f"{_WORDS} {_LOOKAROUNDS} (?P<n> (?a) (?a: (?u: (?i) (?x) (?m) (?> (?# *+ \\A \\Z".split(),
    longest=32,
)
RUST = Target(
    check_rust,
    encoded(*_SHARED, r"[[:alpha:]&&[^a]--b]\pL{1, 2}{2}", r"(?i)\<a\x{41}\>\z", "(?x)a b", "a)"),
    f"{_WORDS} (?P<n> (?i) (?U) (?R) [:alpha:] [:^punct:] && -- ~~ \\pL \\p{{Greek}} \\b{{end}} \\< \\A \\z".split(),
    longest=32,
)
