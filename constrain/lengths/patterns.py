"""The outline of a regex. It holds for Python's notation and for ECMA-262, and gives up where they differ."""

import re

from constrain.lengths.outline import Memo, Outline, UnclearError

_HEX = "[0-9a-fA-F]"
CHARACTER_CODE = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD]{_HEX}{{3}}|x{_HEX}{{1,2}}|u{_HEX}{{4}}|U{_HEX}{{8}}"
"""After a backslash."""

_ONE_CHARACTER = re.compile(
    rf"\[\^?+(?:[^\]\\]++|\\.?)++\]?"
    rf"|\\(?:[^\w]|[dDsSwWafnrtv_]|{CHARACTER_CODE}|[NpPux]\{{[\w=-]++\}}|0[0-7]{{0,2}}|[cpP][A-Za-z])"
)
_BOUNDARY = re.compile(r"\\[bBAZz]")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_OPENING = re.compile(r"\(\?(?:P?<\w++>|[aimsu-]*+(?::|(?=\))))")
_COUNT = re.compile(r"(\{[0-9]*+(?:,[0-9]*+)?\})\??")
_AS_LETTERS = bytes(byte if ord(" ") < byte < 128 else ord("x") for byte in range(256))
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def least_of_pattern(pattern: str, most: int) -> float:
    """The length of its shortest match if that is plainly over `most`, and otherwise zero."""
    try:
        outline = Outline()
        return outline.least(outline_of_pattern(pattern, outline), [""], "", most)
    except UnclearError:
        return 0


def outline_of_pattern(pattern: str, outline: Outline) -> str:
    text = f"({pattern})".encode(errors="surrogatepass").translate(_AS_LETTERS, _CONTINUATIONS).decode()
    text = _BOUNDARY.sub("^", _ONE_CHARACTER.sub("x", text))
    text = _OPENING.sub("(", _LOOKAROUND.sub("(|", text))  # An empty alternative makes a group count for nothing.
    if any(sign in text for sign in ("\\", "[", "(?")):
        raise UnclearError
    pieces = _COUNT.split(text.replace("+?", "+"))
    pieces[1::2] = map(Memo(lambda braces: outline.count(braces[1:-1].partition(",")[0])).__getitem__, pieces[1::2])
    return "".join(pieces)
