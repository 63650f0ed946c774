"""How the bytes between a JSON string's quotes spell its characters."""

import string

from tokenizer_index.codec import CLOSE, Codec, utf8_edges

_SHORT_ESCAPES = {'"': '"', "\\": "\\", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "/": "/"}
_NEVER_ESCAPED = frozenset((string.ascii_letters + string.digits + " _-.,:").encode())
_Row = dict[int, tuple[str, int]]


def _hex(digits: range, target: str, weight: int, base: int = 0) -> _Row:
    """Edges to `target` for these digits in either case. Each adds `base + digit * weight` to the code point."""
    return {ord(letter): (target, base + digit * weight) for digit in digits for letter in f"{digit:x}{digit:X}"}


def _every_edge() -> dict[str, _Row]:
    """A surrogate is allowed only as half of a pair."""
    edges, any_digit = utf8_edges(), range(16)
    edges[""] = {byte: edge for byte, edge in edges[""].items() if byte >= 0x20}
    edges[""] |= {ord('"'): ("", CLOSE), ord("\\"): ("\\", 0)}
    edges["\\"] = {ord(letter): ("", ord(character)) for letter, character in _SHORT_ESCAPES.items()}
    edges["\\"][ord("u")] = ("\\u", 0)
    edges["\\u"] = _hex(any_digit, "3 digits", 0x1000) | _hex(range(0xD, 0xE), "\\uD", 0)
    edges["3 digits"] = _hex(any_digit, "2 digits", 0x100)
    edges["2 digits"] = _hex(any_digit, "1 digit", 0x10)
    edges["1 digit"] = _hex(any_digit, "", 1)
    # A pair spells 0x10000 + (high - 0xD800) * 0x400 + (low - 0xDC00). Each digit adds its share of that as it is read.
    high_surrogate = _hex(range(0x8, 0xC), "high 2", 0x40000, 0x10000 - 0x800 * 0x400)
    edges["\\uD"] = _hex(range(8), "2 digits", 0x100, 0xD000) | high_surrogate
    edges["high 2"] = _hex(any_digit, "high 1", 0x4000)
    edges["high 1"] = _hex(any_digit, "high", 0x400)
    edges["high"] = {ord("\\"): ("high \\", 0)}
    edges["high \\"] = {ord("u"): ("high \\u", 0)}
    edges["high \\u"] = _hex(range(0xD, 0xE), "high \\uD", 0)
    edges["high \\uD"] = _hex(range(12, 16), "2 digits", 0x100, -0xC00)
    return edges


def _customary_edges() -> dict[str, _Row]:
    edges = _every_edge()
    edges["\\u"][ord("0")] = ("\\u0", 0)
    edges["\\u0"] = edges["3 digits"] | {ord("0"): ("\\u00", 0)}
    edges["\\u00"] = dict(edges["2 digits"])
    for digit in range(2, 8):
        edges["\\u00"] |= _hex(range(digit, digit + 1), name := f"\\u00{digit}", 0x10)
        edges[name] = {byte: to for byte, to in edges["1 digit"].items() if 0x10 * digit + to[1] not in _NEVER_ESCAPED}
    return edges


EVERY_SPELLING = Codec(_every_edge())

CUSTOMARY_SPELLING = Codec(_customary_edges())
"""Without the escapes that no JSON library writes, such as `\\u0061` for `a`.

It is for keys, enums and patterns, whose text is then dictated, and can be drafted or jumped over.
"""

AFTER_BACKSLASH = EVERY_SPELLING.edges[0][ord("\\")][0]
"""A state of either codec. Those with higher numbers lie inside `\\u`."""
