"""JSON values in a hashable form that is equal exactly when JSON Schema says so: 1 is 1.0, and not true."""

from __future__ import annotations

import json
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

from constrain.automata.charset import SURROGATE
from constrain.errors import LimitError
from constrain.guard import tick
from constrain.schema.logic.sets import OrderedSet

NULL, NUMBER, STRING, TRUE_KIND, FALSE_KIND, ARRAY, OBJECT = KINDS = tuple(1 << bit for bit in range(7))
ANY_KIND = sum(KINDS)
KINDS_IN = tuple(tuple(kind for kind in KINDS if kinds & kind) for kinds in range(ANY_KIND + 1))
CONTAINERS = ARRAY | OBJECT
WORDS = {NULL: "null", TRUE_KIND: "true", FALSE_KIND: "false"}

Rational = int | Fraction
Constant = tuple[int, Any]
"""A kind, and: nothing, a rational, a string, a tuple of constants, or an `OrderedSet` of (key, constant)."""

DEEPEST_COMPARED = 220
"""Python compares nested tuples by recursion."""

_LARGEST_EXPONENT = 100_000


class RoundedFloat(int):
    """The decimal of a float so large that it is a different whole number in binary, as 1e23 is."""

    __slots__ = ()


def rational(number: int | float | Decimal) -> Rational:
    """A float stands for the decimal that Python prints for it."""
    if isinstance(number, int):
        return int(number)
    decimal = Decimal(repr(float(number))) if isinstance(number, float) else number
    if not decimal.is_finite():
        raise ValueError(f"{number} is not a JSON number")
    if decimal and abs(decimal.adjusted()) > _LARGEST_EXPONENT:
        raise LimitError(f"{decimal:.3e}", f"the exponent is beyond ±{_LARGEST_EXPONENT:,}", "Use a smaller one")
    exact = reduced(Fraction(decimal)) if decimal else 0
    return RoundedFloat(exact) if isinstance(number, float) and type(exact) is int and exact != number else exact


def reduced(number: Rational) -> Rational:
    """Whole numbers as ints, whose arithmetic is far quicker."""
    return number.numerator if number.denominator == 1 else number


def constant(value: object, depth: int = 0) -> Constant:
    """Raises ValueError for what JSON cannot hold."""
    if isinstance(value, str):
        return STRING, str.__str__(value)  # Members of a string Enum print otherwise.
    if value is None or isinstance(value, bool):
        return NULL if value is None else TRUE_KIND if value else FALSE_KIND, None
    if isinstance(value, int | float | Decimal):
        return NUMBER, rational(value)
    if depth > DEEPEST_COMPARED:
        raise too_deep_to_compare()
    tick()
    if isinstance(value, list | tuple):
        return ARRAY, tuple([constant(item, depth + 1) for item in value])
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return OBJECT, OrderedSet.of([(key, constant(member, depth + 1)) for key, member in value.items()])
    raise ValueError(f"{value!r} is not a JSON value")


def parse_constant(text: str | bytes) -> Constant:
    try:
        return constant(json.loads(text, parse_float=Decimal, parse_int=Decimal))
    except ArithmeticError:
        raise LimitError("uniqueItems", "an exponent is too large to compare", "Use a smaller one") from None
    except RecursionError:
        raise too_deep_to_compare() from None


def too_deep_to_compare() -> LimitError:
    return LimitError("a value that is compared", f"it nests more than {DEEPEST_COMPARED} levels deep", "Flatten it")


def quoted(text: str) -> str:
    return json.encoder.encode_basestring(text)


def is_writable(text: str) -> bool:
    """False for text with a lone surrogate, which neither reading allows."""
    return text.isascii() or not SURROGATE.search(text)
