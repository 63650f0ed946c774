"""Rules for bytes, which JSON holds as UTF-8, base64 or hex. Their lengths count bytes, and not characters."""

from __future__ import annotations

import string
from collections import defaultdict
from functools import cache

import pydantic.types

from constrain.automata import (
    ANYTHING,
    EMPTY,
    NOTHING,
    UNBOUNDED,
    CharSet,
    Term,
    chars,
    concat,
    deferred,
    repeat,
    union,
)
from constrain.automata.charset import ANY_CHAR, NO_CHAR, one_of
from constrain.schema.formats.base import optional, sequence
from constrain.schema.sources.hints import Language
from constrain.schema.sources.python_types.place import TypePlace

_BY_WIDTH = tuple(ANY_CHAR & CharSet.of([span]) for span in ((0, 127), (128, 2047), (2048, 65535), (65536, 0x10FFFF)))
_SHARED_DIGITS = string.ascii_uppercase + string.ascii_lowercase + string.digits
_LAST_DIGITS = {pydantic.types.Base64Encoder: "+/", pydantic.types.Base64UrlEncoder: "-_"}

Pending = tuple[tuple[int, int], ...]
"""The range of each byte that UTF-8 still needs for the character in hand."""

_ANY_FOLLOWER = (0x80, 0xBF)
_SECOND_BYTES = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}


def raw_bytes(place: TypePlace) -> None:
    (low, high), spelling = place.lengths, place.config.get("val_json_bytes", "utf8")
    if place.schema.get("format") in ("binary", "base64url"):  # pydantic shows how it writes, not how it reads.
        place.schema["format"] = {"utf8": "binary", "base64": "base64url", "hex": "hex"}[spelling]
    if spelling != "utf8":
        place.schema.pop("minLength", None)
        place.schema.pop("maxLength", None)
    if spelling == "hex":
        place.enforce(Language.of("valid hex of the right length", _hex, low, high))
    elif spelling == "base64":
        place.enforce(Language.of("valid base64 of the right length", _either_base64, low, high))
    elif low or high is not None:
        place.replace(minLength=None, maxLength=None)
        place.enforce(Language.of("of the right length in bytes", utf8, low, high))


def utf8(low: int, high: int | None) -> Term:
    """The texts of so many bytes."""
    low = max(low, 0)
    if high is not None and high < max(low, 1):
        return EMPTY if high == low == 0 else NOTHING
    if not low and high is None:
        return ANYTHING
    lengths = -(-low // 4), UNBOUNDED if high is None else high
    return deferred(_unfold_utf8, low, high, lengths=lengths, sets=_BY_WIDTH)


def _unfold_utf8(low: int, high: int | None) -> Term:
    ways = [concat(chars(each), utf8(low - width, high and high - width)) for width, each in enumerate(_BY_WIDTH, 1)]
    return union(*ways, NOTHING if low else EMPTY)


def _hex(low: int, high: int | None) -> Term:
    return repeat(repeat(chars(one_of(string.hexdigits)), 2, 2), low, high)


def _either_base64(low: int, high: int | None) -> Term:
    return union(*[_base64(last_digits, low, high, needs_padding=False) for last_digits in _LAST_DIGITS.values()])


def _base64(last_digits: str, low: int, high: int | None, needs_padding: bool = True) -> Term:
    digits = _SHARED_DIGITS + last_digits
    digit, pad = chars(one_of(digits)), sequence if needs_padding else optional
    one_byte = sequence(digit, chars(one_of(digits[::16])), pad("=="))
    two_bytes = sequence(digit, digit, chars(one_of(digits[::4])), pad("="))
    ways = []
    for odd, end in enumerate([EMPTY, one_byte, two_bytes]):  # Four digits hold three bytes.
        if high is None or high >= odd:
            most = None if high is None else (high - odd) // 3
            ways.append(concat(repeat(repeat(digit, 4, 4), -((odd - low) // 3), most), end))
    return union(*ways)


def encoded(place: TypePlace) -> None:
    """`Base64Bytes`, `Base64Str` and their kin. Any other encoder is a function of the user's."""
    annotation = place.core["function"]["function"].__self__
    if (last_digits := _LAST_DIGITS.get(annotation.encoder)) is None:
        return
    low, high = place.lengths
    if not isinstance(annotation, pydantic.types.EncodedStr):
        place.enforce(Language.of("valid base64 of the right length", _base64, last_digits, low, high))
        return
    if low or high is not None:
        place.refuse("the characters of a text cannot be counted in its base64", "Use Base64Bytes, or drop the length")
    place.enforce(Language.of("valid base64 of a UTF-8 text", _base64_of_text, last_digits, ()))


def _base64_of_text(last_digits: str, pending: Pending) -> Term:
    """From the start of a group of four digits. One group can always finish the character in hand."""
    sets = tuple(map(one_of, f"{_SHARED_DIGITS}{last_digits}="))
    return deferred(_group, last_digits, pending, 0, 0, lengths=(4 if pending else 0, UNBOUNDED), sets=sets)


@cache
def _group(last_digits: str, pending: Pending, done: int, spare: int) -> Term:
    """After `done` digits of a group, with the bits that are not yet part of a byte in `spare`."""
    if done == 4:
        return _base64_of_text(last_digits, pending)
    ways: dict[Term, CharSet] = defaultdict(lambda: NO_CHAR)
    for value, digit in enumerate(_SHARED_DIGITS + last_digits):
        byte, left = divmod(spare << 6 | value, 1 << (6 - 2 * done))
        if (after := _after(pending, byte) if done else pending) is not None:
            ways[_group(last_digits, after, done + 1, left if done else value)] |= one_of(digit)
    may_end = done != 1 and not pending and not spare
    ending = sequence("=" * (-done % 4)) if may_end else NOTHING
    return union(ending, *[concat(chars(charset), after) for after, charset in ways.items()])


def _after(pending: Pending, byte: int) -> Pending | None:
    """None if UTF-8 does not allow the byte."""
    if pending:
        return pending[1:] if pending[0][0] <= byte <= pending[0][1] else None
    if byte < 0x80:
        return ()
    more = (byte >= 0xE0) + (byte >= 0xF0)
    return (_SECOND_BYTES.get(byte, _ANY_FOLLOWER), *[_ANY_FOLLOWER] * more) if 0xC2 <= byte <= 0xF4 else None
