"""The GBNF reader, which has no oracle here, and the Lark reader, against Lark's Earley parser."""

import re
import warnings
from collections.abc import Callable
from itertools import product

import lark

from constrain import ConstraintError, Gbnf, Lark
from fuzz.target import Target, as_text, encoded
from fuzz.walks import accepts, compiled_for_bytes, outputs

_SHORT_TEXTS = ["".join(letters) for length in range(4) for letters in product("ab", repeat=length)]
_LARGE_COUNT = re.compile(r"(?:[{,~]|\.\.)[\s+]*[0-9]{2}")
_REGEX_TERMINAL = re.compile(r"/|%import")


def check_gbnf(data: bytes) -> bool:
    text = as_text(data)
    try:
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
            grammar = Lark(text)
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


GBNF = Target(
    check_gbnf,
    encoded(
        'root ::= item ("," item){0,2} # list\nitem ::= [a-c\\x41]+ | "\\u00e9" | "(" root ")"',
        'root ::=\n  | [^"\\\\]* . x-y?\nx-y ::= "a"{2,}',
        "root ::= <think> [z-a",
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
