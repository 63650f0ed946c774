"""JSON values as the standard compares them, and as messages show them.

Invariant: arithmetic is exact, and its cost follows the digits written, not the size of the number.
"""

import json
import re
import unicodedata
from collections.abc import Iterable
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from itertools import islice
from typing import Any

from constrain.schema.sources.json_syntax import JsonNode, JsonNumber

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_FARTHEST_EXPONENT = Decimal(MAX_EMAX // 2)
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SHOWN_LENGTH = 60
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=float)

type_names = {type(None): "null", bool: "boolean", str: "string", JsonNumber: "number", list: "array", dict: "object"}


def exact(number: JsonNumber | int | float | Decimal) -> Decimal:
    """The number, with an exponent beyond Decimal's reach pulled in: it still lies beyond every bound."""
    if not isinstance(number, JsonNumber):
        return Decimal(repr(number) if isinstance(number, float) else number)
    mantissa, exponent = _split(number)
    return mantissa.scaleb(max(_FARTHEST_EXPONENT.copy_negate(), min(exponent, _FARTHEST_EXPONENT)), _EXACT)


def is_multiple(number: Decimal, divisor: Decimal) -> bool:
    (digits, exponent), (divisor_digits, divisor_exponent) = _digits(number), _digits(divisor)
    if not digits:
        return True
    if exponent < divisor_exponent:  # `digits` has no factor of ten to make up the difference.
        return False
    modulus = int(divisor_digits)
    return int(_EXACT.remainder(digits, divisor_digits)) * pow(10, exponent - divisor_exponent, modulus) % modulus == 0


def equality_key(value: Any) -> tuple[object, ...]:
    """A flat key that is the same for equal values: 1 equals 1.0 but not true, and key order is nothing."""
    parts: list[object] = []
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, JsonNode):
            value = value.value
        if isinstance(value, str | bool | None):
            parts.append(value)
        elif isinstance(value, JsonNumber | int | float | Decimal):
            mantissa, exponent = _split(value) if isinstance(value, JsonNumber) else (exact(value), Decimal(0))
            digits, shift = _digits(mantissa)
            parts.append((digits, _EXACT.add(exponent, shift) if digits else 0))
        elif isinstance(value, dict):
            keys = sorted(value)
            parts.append(("object", *keys))
            pending += (value[key] for key in keys)
        else:
            parts.append(("array", len(value)))
            pending += value
    return tuple(parts)


def shown(value: Any) -> str:
    """A value of the text or of the schema, short enough for a message."""
    if isinstance(value, JsonNode):
        if isinstance(value.value, list | dict):
            return f"an {type_names[type(value.value)]}"
        value = value.value
    if isinstance(value, JsonNumber):
        text = value.text
    elif isinstance(value, Decimal) or type(value) is int:
        text = str(Decimal(value))
    else:  # Lazily, as a subschema can be large and deep.
        text = "".join(islice(_ENCODER.iterencode(value), _SHOWN_LENGTH + 1))
    return text if len(text) <= _SHOWN_LENGTH else f"{text[: _SHOWN_LENGTH - 3]}..."


def listed(options: list[str] | tuple[str, ...], conjunction: str = "or", most: int = 10) -> str:
    words = list(options) if len(options) <= most else [*options[: most - 1], f"{len(options) - most + 1:,} more"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def look_alike_note(text: str, others: Iterable[str]) -> str:
    """For a message that would otherwise show two texts that differ invisibly, as é does from e with an accent."""
    if text.isascii():
        return ""
    composed = unicodedata.normalize("NFC", text)
    is_alike = any(other != text and unicodedata.normalize("NFC", other) == composed for other in others)
    return " (the same letters, in another Unicode normal form)" if is_alike else ""


def json_path(node: JsonNode | None) -> str:
    """Where a value is, as in `$.people[2]["first name"]`."""
    steps = []
    while node is not None and node.parent is not None:
        is_plain = isinstance(node.key, str) and _PLAIN_KEY.fullmatch(node.key)
        steps.append(f".{node.key}" if is_plain else f"[{json.dumps(node.key, ensure_ascii=False)}]")
        node = node.parent
    return "$" + "".join(reversed(steps))


def _split(number: JsonNumber) -> tuple[Decimal, Decimal]:
    mantissa, _, exponent = number.text.lower().partition("e")
    return Decimal(mantissa), Decimal(exponent or 0)


def _digits(number: Decimal) -> tuple[Decimal, int]:
    """An integer without trailing zeros, and the power of ten that makes it `number`."""
    exponent = _EXACT.normalize(number).as_tuple().exponent
    if not isinstance(exponent, int):  # An infinity or NaN in a schema that was built in Python.
        return number, 0
    return number.scaleb(-exponent, _EXACT), exponent
