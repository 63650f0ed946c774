"""The outline of a regex. It holds for Python's notation and for ECMA-262, and gives up where they differ."""

import re
from functools import cache

import numpy as np

from constrain.lengths.outline import Outline, UnclearError

_HEX = "[0-9a-fA-F]"
CHARACTER_CODE = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD]{_HEX}{{3}}|x{_HEX}{{1,2}}|u{_HEX}{{4}}|U{_HEX}{{8}}"
"""After a backslash."""

_ONE_CHARACTER = re.compile(
    rf"\[\^?+[^\]]++\]?"
    rf"|\\(?:{CHARACTER_CODE}|[NpPux]\{{[\w=-]++\}}|0[0-7]{{0,2}}|[cpP][A-Za-z])"
)
_BOUNDARY = re.compile(r"\\[bBAZz]")
_LOOKAROUND = re.compile(r"\(\?<?[=!]")
_OPENING = re.compile(r"\(\?(?:P?<\w++>|[aimsu-]*+(?::|(?=\))))")
_COUNT = re.compile(r"(\{[0-9]*+(?:,[0-9]*+)?\})\??")
_AS_LETTERS = bytes(byte if ord(" ") < byte < 128 else ord("_") for byte in range(256))  # No escape begins so.
_ESCAPES_ONE = np.array([not chr(byte).isalnum() or chr(byte) in "dDsSwWafnrtv" for byte in range(128)])
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def least_of_pattern(pattern: str, most: int) -> float:
    """The length of its shortest match if that is plainly over `most`, and otherwise zero."""
    try:
        outline = Outline()
        return outline.least(outline_of_pattern(pattern, outline), [""], "", most)
    except UnclearError:
        return 0


def outline_of_pattern(pattern: str, outline: Outline) -> str:
    data = f"({pattern})".encode(errors="surrogatepass").translate(_AS_LETTERS, _CONTINUATIONS)
    text = _BOUNDARY.sub("^", _ONE_CHARACTER.sub("x", _without_short_escapes(data).decode()))
    text = _OPENING.sub("(", _LOOKAROUND.sub("(|", text))  # An empty alternative makes a group count for nothing.
    if any(sign in text for sign in ("\\", "[", "(?")):
        raise UnclearError
    pieces = _COUNT.split(text.replace("+?", "+"))
    pieces[1::2] = map(cache(lambda braces: outline.count(braces[1:-1].partition(",")[0])), pieces[1::2])
    return "".join(pieces)


def _without_short_escapes(data: bytes) -> bytes:
    """There may be millions, which `re` would take seconds to replace."""
    if b"\\" not in data:
        return data
    codes = np.frombuffer(data.replace(b"\\\\", b"x"), np.uint8).copy()
    is_escape = (codes[:-1] == ord("\\")) & _ESCAPES_ONE[codes[1:]]
    np.copyto(codes[:-1], 0, where=is_escape)
    np.copyto(codes[1:], ord("x"), where=is_escape)
    return codes.tobytes().translate(None, b"\0")
