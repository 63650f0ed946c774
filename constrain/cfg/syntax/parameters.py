"""The parameter of a rule in llguidance's dialect: 64 bits, with functions that change it and conditions on it."""

import operator
from collections.abc import Callable
from typing import Any

OfParameter = Callable[[int], int]
"""Of the rule's own parameter."""

ALL_BITS = range(64)
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _ones(bits: range) -> int:
    return (1 << len(bits)) - 1


def _field(value: int, bits: range) -> int:
    return value >> bits.start & _ones(bits)


def _comparing(compare: Callable[[int, int], bool], measure: OfParameter) -> Callable[[int, range, int], bool]:
    return lambda value, bits, other: compare(measure(_field(value, bits)), other)


Signatures = dict[str, tuple[tuple[str, ...], Callable[..., Any]]]
"""The kinds of a function's arguments, and what it makes of the parameter and of them."""

CHANGES: Signatures = {
    "set_bit": (("bit",), lambda value, bit: value | 1 << bit),
    "clear_bit": (("bit",), lambda value, bit: value & ~(1 << bit)),
    "bit_and": (("value",), operator.and_),
    "bit_or": (("value",), operator.or_),
    "incr": (("bits",), lambda value, bits: value + ((_field(value, bits) != _ones(bits)) << bits.start)),
    "decr": (("bits",), lambda value, bits: value - ((_field(value, bits) != 0) << bits.start)),
}
CONDITIONS: Signatures = {
    "true": ((), lambda _: True),
    "bit_clear": (("bit",), lambda value, bit: not value >> bit & 1),
    "bit_set": (("bit",), lambda value, bit: value >> bit & 1),
    "is_ones": (("bits",), lambda value, bits: _field(value, bits) == _ones(bits)),
    "is_zeros": (("bits",), lambda value, bits: not _field(value, bits)),
    "and": (("condition", "condition"), lambda value, one, other: one(value) and other(value)),
    "or": (("condition", "condition"), lambda value, one, other: one(value) or other(value)),
    "not": (("condition",), lambda value, one: not one(value)),
    **{name: (("bits", "value"), _comparing(each, int)) for name, each in _COMPARISONS.items()},
    **{f"bit_count_{name}": (("bits", "bit"), _comparing(each, int.bit_count)) for name, each in _COMPARISONS.items()},
}
