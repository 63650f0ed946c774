"""The readers of grammars: GBNF, which has no oracle here, and each dialect of Lark against its own parser."""

import re
import warnings
from collections.abc import Callable
from itertools import product

import lark
import llguidance

from constrain import ConstraintError, Gbnf, Lark
from fuzz.target import Target, as_text, encoded
from fuzz.walks import accepts, compiled_for_bytes, outputs

_SHORT_TEXTS = ["".join(letters) for length in range(4) for letters in product("ab", repeat=length)]
_LARGE_COUNT = re.compile(r"(?:[{,~]|\.\.)[\s+]*[0-9]{2}")
_NOT_COMPARABLE = re.compile(r"max_tokens|stop|lazy|suffix|%ignore|<|\r")
_REGEX_TERMINAL = re.compile(r"/|%import")


def check_gbnf(data: bytes) -> bool:
    text = as_text(data)
    try:
        with warnings.catch_warnings(action="ignore"):
            grammar = Gbnf(text)
        grammar.warnings()
        return all(isinstance(output, str) for output in outputs(compiled_for_bytes(grammar), text, 3))
    except ConstraintError as error:
        str(error).encode()
        return False


def _lark_judge(text: str) -> Callable[[str], bool | None] | None:
    try:
        parser = lark.Lark(text, lexer="dynamic_complete", ambiguity="forest")
    except Exception:  # It has its own crashes.
        return None

    def judge(candidate: str) -> bool | None:
        try:
            parser.parse(candidate)
        except lark.UnexpectedInput:
            return False
        except RuntimeError:  # It asks for a bug report.
            return None
        return True

    return judge


def check_lark(data: bytes) -> bool:
    text = as_text(data)
    # Lark multiplies counts out, and tries only some of the ways in which a regex can match.
    is_comparable = not _LARGE_COUNT.search(text) and not _REGEX_TERMINAL.search(text) and "\r" not in text
    with warnings.catch_warnings(action="ignore"):
        try:
            grammar = Lark(text, dialect="lark")
            grammar.warnings()
            compiled = compiled_for_bytes(grammar)
            verdicts = {each: accepts(compiled, each) for each in _SHORT_TEXTS}
            verdicts |= dict.fromkeys(outputs(compiled, text, 3), True)
        except ConstraintError as error:
            str(error).encode()
            return False
        if not is_comparable or (judge := _lark_judge(text)) is None:
            return False
    for candidate, verdict in verdicts.items():
        assert len(candidate) > 12 or judge(candidate) in (verdict, None), candidate
    return True


class _Bytes:
    tokens = (*(bytes([byte]) for byte in range(256)), b"\xff<eos>")
    eos_token_id, bos_token_id, special_token_ids = 256, None, (256,)

    def __call__(self, text: bytes | str) -> list[int]:
        return list(text if isinstance(text, bytes) else text.encode())


_THEIR_BYTES = llguidance.LLTokenizer(llguidance.TokenizerWrapper(_Bytes()))


def check_llguidance(data: bytes) -> bool:
    """Its lexer never goes back, so it takes no more than we do, and often less."""
    text = as_text(data)
    with warnings.catch_warnings(action="ignore"):
        try:
            grammar = Lark(text, dialect="llguidance")
            grammar.warnings()
            compiled = compiled_for_bytes(grammar)
            refused = [each for each in _SHORT_TEXTS if not accepts(compiled, each)]
            found = list(outputs(compiled, text, 3))
        except ConstraintError as error:
            str(error).encode()
            return False
    for output in found if "<" not in text else ():
        grammar.parse(output)
    theirs = llguidance.LLMatcher(_THEIR_BYTES, text, log_level=0)
    if theirs.is_error() or _NOT_COMPARABLE.search(text):
        return False
    for candidate in refused:
        matcher = theirs.deep_copy()
        assert not (all(map(matcher.consume_token, candidate.encode())) and matcher.is_accepting()), candidate
    return True


GBNF = Target(
    check_gbnf,
    encoded(
        'root ::= item ("," item){0,2} # list\nitem ::= [a-c\\x41]+ | "\\u00e9" | "(" root ")"',
        'root ::=\n  | [^"\\\\]* . x-y?\nx-y ::= "a"{2,}',
        "root ::= <think> [z-a",
        'root ::= x.y{1, -1} !<[97]> (=[a])\nx.y[lazy, capture="c"] ::= Regex("a+", flags="i") | Substring("a", "b")',
        'root[max_tokens=2] ::= TagDispatch(("<a", r), excludes=("b",))\nr ::= "\\0"',
    ),
    ("root", " ::= ", "\n", '"a"', "[^", "[a-z]", "{2}", "{1,3}", "\\x41", "\\u00e9", "\\U0001F600", "\\ud800", "é"),
    longest=100,
)
LARK = Target(
    check_lark,
    encoded(
        'start: x+ ["b"] | A~1..2\n?x: "a" | "b" x -> y\nA.2: "a".."c" "B"i?\n%ignore " "',
        'start: t{"a", u}\nt{p, q}: p q*\nu: "b"\n%extend u: "ab"\n%override start: t{u, "a"}',
        "start: N /a+?(?!c)b/i\n%import common.INT -> N\n%import common (WS)\n%ignore WS",
        "start: X\n%declare X",
    ),
    (
        *[
            "start",
            ": ",
            "\n",
            '"a"',
            '"b"',
            '""',
            "/a/",
            "~2",
            "..",
            "->",
            "{x}",
            "A",
            "\\x41",
            "\\u00e9",
            "é",
            "\\\n",
        ],
        *["%ignore ", "%import ", "%declare ", "%extend ", "%override ", "common.", "python.", "lark.", "unicode."],
    ),
    longest=100,
)
LLGUIDANCE = Target(
    check_llguidance,
    encoded(
        'start: x{1,2} | A | ""\nx[capture, lazy]: /a*b/\nA: /[ab]+/ & ~"ab"',
        'start: p::0\np::_: "a" p::incr([0:2]) %if lt(_, 2) | "b"',
        'start: %json {"enum": [1]} | %regex {"substring_chars": "ab"} | %lark {\nstart: "b"\n}',
        'start: x ";" <[97-98]>\nx[stop=";", max_tokens=2, capture="c"]: /.*/\n%ignore " "\n%import common.INT',
    ),
    (
        *[
            "start",
            ": ",
            "\n",
            '"a"',
            '"b"',
            '""',
            "/a/",
            "{2}",
            "{,2}",
            "::",
            "::_",
            " & ",
            "~",
            "<[*]>",
            "\\x41",
            "é",
        ],
        *["[lazy]", '[suffix="a"]', "[capture]", "%if ", "bit_set(0)", "%json ", "%lark {", "%llguidance {}"],
    ),
    longest=120,
)
