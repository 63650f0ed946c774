"""Rules for numbers, as JSON numbers and as the strings that hold decimals, fractions and keys."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import Any

from constrain.automata import NOTHING, Term, any_text, derive, python_regex, union
from constrain.schema.formats.base import optional, sequence
from constrain.schema.logic.float_numerals import FLOAT_DIGITS
from constrain.schema.logic.values import Rational
from constrain.schema.sources.hints import BareNumber, Language
from constrain.schema.sources.python_types.place import Schema, TypePlace
from constrain.schema.sources.python_types.ranges import (
    INTEGER,
    MOST_DECIMALS,
    MOST_WHOLE,
    SMALLEST,
    Digits,
    Interval,
    common_step,
    is_spellable,
    signed,
    unsigned,
)

BOUND_KEYWORDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}

_DECIMAL_CONTEXT = 28  # pydantic divides a decimal by its step, to so many digits.
_SMALL_TERMS = 100
_UNSIGNED = rf"(?:[0-9]{{1,{MOST_WHOLE}}}(?:\.[0-9]{{0,{MOST_DECIMALS}}})?|\.[0-9]{{1,{MOST_DECIMALS}}})"
_SCIENTIFIC = _UNSIGNED + "(?:[eE][+-]?[0-9]{1,3})?"
_ANY_DECIMAL = r"\s*[+-]?(?:\d[\d_]*(?:\.[\d_]*)?|\.\d[\d_]*)(?:[eE][+-]?\d{1,17})?\s*"


def _rational(number: Any) -> Fraction | None:
    """A float stands for the decimal that Python prints for it. None for an infinity."""
    if isinstance(number, float | Decimal) and not math.isfinite(number):
        return None
    return Fraction(repr(number) if isinstance(number, float) else number)


def _as_json(number: Rational) -> int | float | Decimal:
    if number.denominator == 1:
        return int(number)
    if _rational(float(number)) == number:
        return float(number)
    with localcontext(prec=MOST_WHOLE + MOST_DECIMALS):
        return Decimal(number.numerator) / number.denominator


def _step(place: TypePlace) -> Fraction | None:
    return common_step(filter(None, map(_rational, place.conditions("multiple_of"))))


def bounds(place: TypePlace) -> Schema:
    """The keywords for the bounds and the step of a place."""
    found: Schema = {}
    for name, keyword in BOUND_KEYWORDS.items():
        if sizes := [size for size in map(_rational, place.conditions(name)) if size is not None]:
            found[keyword] = _as_json(max(sizes) if name.startswith("g") else min(sizes))
    return found | ({"multipleOf": _as_json(step)} if (step := _step(place)) else {})


def _require_bounds(place: TypePlace) -> None:
    for keyword, value in bounds(place).items():
        place.require(keyword, value)


def _as_key(place: TypePlace, shown: str, language: Language) -> None:
    place.schema.clear()
    place.schema |= {"type": "string", "pattern": shown}
    place.replace(pattern=None)
    place.enforce(language)


def boolean(place: TypePlace) -> None:
    if place.is_key:
        place.schema |= {"type": "string", "enum": ["true", "false"]}
        place.replace(enum=["true", "false", "True", "False"])


def integer(place: TypePlace) -> None:
    if place.is_key:
        step = _step(place)
        if step and not is_spellable(step):
            place.refuse("the multiples of this step cannot be told in a key", "Use a list of pairs")
            return
        digits = INTEGER._replace(step=step)
        _as_key(place, "^-?[0-9]+$", Language.of("a valid integer", signed, Interval.of(place, _rational, 1), digits))
        return
    _require_bounds(place)
    if not place.is_lax:
        place.enforce(BareNumber())


def real(place: TypePlace) -> None:
    step = _step(place)
    if any(Fraction(each) != _rational(each) for each in place.pushed("multiple_of")):
        problem = "on a union or after a validator, pydantic tests multiple_of with %, which rounds for such a float"
        place.refuse(problem, "Put multiple_of on the float itself, before any validator")
    if place.is_key:
        if step:
            place.refuse("the multiples of a float cannot be told in a key", "Use Decimal keys")
            return
        span = Interval.of(place, _rational, SMALLEST)
        digits = Digits() if span == Interval() else Digits(total=FLOAT_DIGITS)
        _as_key(place, r"^-?[0-9]+(\.[0-9]+)?$", Language.of("a valid number", _decimals, span, digits))
        return
    _require_bounds(place)
    if step:
        place.narrow(_safe_multiples(step))


def _below(limit: Rational) -> Schema:
    return {"exclusiveMinimum": -_as_json(limit), "exclusiveMaximum": _as_json(limit)}


def _safe_multiples(step: Fraction) -> Schema:
    """pydantic multiplies the step back in floats, and lets that be 1e-9 off. From 2**23 on, floats are coarser."""
    error = abs(Fraction(float(step)) / step - 1)
    if not error:
        return _below(2**53 // step.denominator)
    if error > Fraction(1, 2**54):
        return _below(2**22)
    whole = [{"type": "integer"} | _below(int(2**50 * step))] if step.numerator == 1 else []
    return {"anyOf": [_below(2**23), *whole]}


def decimal(place: TypePlace) -> None:
    total, places = (min(place.conditions(name), default=None) for name in ("max_digits", "decimal_places"))
    span, step = Interval.of(place, _compared_exactly(place), SMALLEST), _step(place)
    digits = Digits(step=step)
    if places is not None:
        digits = digits._replace(decimals=min(places, MOST_DECIMALS))
    if total is not None:
        digits = digits._replace(total=total, whole=min(max(total - (places or 0), 0), MOST_WHOLE))
    if step:
        digits = digits._replace(whole=min(digits.whole, _DECIMAL_CONTEXT - 1 + min(0, math.floor(math.log10(step)))))
    strings = Language.of("a valid decimal", _decimals, span, digits)
    numbers = {"allOf": [bounds(place), _as_numbers(digits), _without_floats_error(place)]}
    is_free = span == Interval() and digits == Digits()
    _show_decimal(place, places)
    place.replace(anyOf=None)
    any_decimal = Language.of(strings.name, python_regex, _ANY_DECIMAL)
    is_narrow = is_free or (step is not None and not is_spellable(step))
    place.string_or_number(strings, numbers, (any_decimal, numbers) if is_narrow else None)


def _compared_exactly(place: TypePlace) -> Any:
    """In a function, Python compares a decimal with the very value of a float: 0.1 is less than the float 0.1."""
    floats = [bound for name in BOUND_KEYWORDS for bound in place.pushed(name) if isinstance(bound, float)]
    return lambda bound: Fraction(bound) if bound in floats and math.isfinite(bound) else _rational(bound)


def _without_floats_error(place: TypePlace) -> Schema:
    measure = _compared_exactly(place)
    lows = [bound for bound in place.pushed("ge") if measure(bound) and measure(bound) > _rational(bound)]
    highs = [bound for bound in place.pushed("le") if measure(bound) and measure(bound) < _rational(bound)]
    return {"not": {"enum": [*lows, *highs]}} if lows or highs else {}


def _show_decimal(place: TypePlace, places: int | None) -> None:
    for branch in place.schema.get("anyOf", ()):
        if branch.get("type") == "number":
            shown = {"multipleOf": float(f"1e-{places}")} if places is not None else {}
            branch |= shown | {key: float(value) for key, value in bounds(place).items() if key not in branch}


def _as_numbers(digits: Digits) -> Schema:
    def fixed_point(places: int) -> Schema:
        whole = min(digits.whole, digits.total - places)
        step = {"multipleOf": Decimal(1).scaleb(-places)} if places < MOST_DECIMALS else {}
        return step | (_below(10**whole) if whole < MOST_WHOLE else {})

    most = min(digits.decimals, digits.total)
    least = max(0, min(most, digits.total - digits.whole))
    zero = {} if digits.whole else {"not": {"const": 0}}  # pydantic counts a whole digit in it.
    return {"anyOf": list(map(fixed_point, range(least, most + 1)))} | zero


def _decimals(span: Interval, digits: Digits) -> Term:
    if span == Interval() and digits == Digits():
        return python_regex(f"[+-]?{_SCIENTIFIC}")
    if digits.step and not is_spellable(Fraction(digits.step)):
        return NOTHING
    below = span.mirrored()
    nearest = 0 if span.holds(-SMALLEST) else SMALLEST  # "-0.00" is how a small negative number is rounded.
    negative = _unsigned_decimals(Interval(max(below.low or 0, nearest), below.high), digits)
    return union(sequence(optional("+"), _unsigned_decimals(span, digits)), sequence("-", negative))


def _unsigned_decimals(span: Interval, digits: Digits) -> Term:
    zero = NOTHING
    if digits.whole and span.holds(0):
        zero = python_regex("0[eE][+-]?[0-9]{1,2}")
    elif span.holds(0):  # With no whole digit to spare, pydantic takes zero only as a fraction.
        zero, span = python_regex(rf"0\.0{{1,{MOST_DECIMALS}}}|0[eE]-[1-9][0-9]?"), Interval(SMALLEST, span.high)
    plain = unsigned(span, digits)
    bare_fraction = sequence(".", derive(derive(plain, ord("0")), ord(".")))
    return union(sequence(python_regex("0{0,9}"), plain), bare_fraction, zero, _scientific(span, digits))


def _scientific(span: Interval, digits: Digits) -> Term:
    """As `str` writes a decimal that is very small, or that has been normalized: 1.5E-7, 1E+3."""
    exponents: dict[tuple[Interval, Digits], list[str]] = defaultdict(list)
    for exponent in range(-min(digits.decimals, digits.total), min(digits.whole, digits.total)):
        scale = Fraction(10) ** -exponent
        low, high = span.scaled(scale).within(1, 10 - SMALLEST)
        step = digits.step and digits.step * scale
        decimals = min(digits.decimals + exponent, digits.total + min(exponent, -1), MOST_DECIMALS)
        if low <= high and (not step or is_spellable(Fraction(step))):
            signs = ["-"] if exponent < 0 else ["+", ""]
            spellings = [f"{sign}{abs(exponent):0{width}}" for sign in signs for width in (1, 2)]
            exponents[Interval(low, high), Digits(1, decimals, step=step)] += spellings
    mark = python_regex("[eE]")
    return union(*[sequence(unsigned(*mantissa), mark, any_text(each)) for mantissa, each in exponents.items()])


def fraction(place: TypePlace) -> None:
    span, step = Interval.of(place, _rational, SMALLEST / 10**20), _step(place)
    if step:
        place.refuse("the multiples of a fraction cannot be told in a string", "Use a Decimal")
    exact = tuple((name, _rational(bound)) for name in BOUND_KEYWORDS for bound in place.conditions(name))
    strings = Language.of("a valid fraction", _fractions, span, exact)
    # pydantic takes the very value of a float, which may lie on either side of a bound.
    opened = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
    inside = {"allOf": [{opened.get(keyword, keyword): value} for keyword, value in bounds(place).items()]}
    numbers = {"anyOf": [{"type": "integer"} | bounds(place), inside]}
    place.replace(anyOf=None)
    place.string_or_number(strings, numbers, (Language.of(strings.name, _fractions, Interval(), ()), bounds(place)))


def _fractions(span: Interval, conditions: tuple[tuple[str, Fraction | None], ...]) -> Term:
    if not any(bound for _, bound in conditions):  # Only the sign matters.
        ratios = sequence(signed(span, INTEGER), "/", unsigned(Interval(1), INTEGER))
    else:
        terms = range(-_SMALL_TERMS, _SMALL_TERMS + 1)
        limits = [(name, bound) for name, bound in conditions if bound is not None]
        ratios = any_text(
            f"{above}/{below}"
            for above in terms
            for below in terms[_SMALL_TERMS + 1 :]
            if all(_passes(above * bound.denominator - bound.numerator * below, name) for name, bound in limits)
        )
    return union(ratios, _decimals(span, Digits()))


def _passes(difference: int, comparison: str) -> bool:
    return comparison.endswith("e") if not difference else (difference > 0) == comparison.startswith("g")


def complex_number(place: TypePlace) -> None:
    body = f"[+-]?{_SCIENTIFIC}|(?:[+-]?{_SCIENTIFIC}[+-]|[+-]?)(?:{_SCIENTIFIC})?[jJ]"
    place.schema.setdefault("format", "complex")
    strings = Language.of("a valid complex number", python_regex, rf"{body}|\((?:{body})\)")
    place.string_or_number(strings, place.is_lax and _below(2**63))


def byte_size(place: TypePlace) -> None:
    sizes = tuple(place.core["function"]["function"].__self__.byte_sizes.items())
    if place.conditions("multiple_of"):
        place.refuse("the multiples of a ByteSize cannot be told in a string", "Use an int")
    strings = Language.of("a valid size in bytes", _byte_sizes, Interval.of(place, _rational, 1), sizes)
    any_size = Language.of(strings.name, _byte_sizes, Interval(), sizes)
    place.enforce({"allOf": [strings, bounds(place)]}, {"allOf": [any_size, bounds(place)]})
    for branch in place.schema.get("anyOf", ()):
        if branch.get("type") == "integer":
            branch |= bounds(place)
    if not place.is_key:
        place.replace(anyOf=[{"type": "string"}, {"type": "integer", "minimum": 0}])


def _byte_sizes(span: Interval, sizes: tuple[tuple[str, float], ...]) -> Term:
    """pydantic multiplies floats and rounds down, so a fraction may come out one byte short."""
    ways = []
    for unit, size in (*sizes, ("", 1)):
        counts = span.scaled(1 / Fraction(size))
        with_margin = Interval(span.low and span.low + 1, span.high).scaled(1 / Fraction(size))
        number = union(
            unsigned(counts, INTEGER._replace(whole=FLOAT_DIGITS)), unsigned(with_margin, Digits(total=FLOAT_DIGITS))
        )
        ways.append(sequence(number, python_regex(f"(?ai: ?{re.escape(unit)})" if unit else "")))
    return union(*ways)
