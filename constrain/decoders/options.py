"""Refuse a decoder's bad options when it is made, each with what to pass instead."""

import math
from numbers import Integral, Real


def check_options(decoder: object, **rules: tuple[bool, str]) -> None:
    """For each option: whether it is valid, and what is expected of it."""
    for name, (is_valid, expected) in rules.items():
        if not is_valid:
            raise ValueError(f"{type(decoder).__name__}: {name} is {getattr(decoder, name)!r}. Pass {expected}.")


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def is_whole_number(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def is_within(value: object, lowest: float, highest: float = math.inf) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and lowest <= float(value) <= highest
