"""Find the places where the generating reading kept the model from text that its schema allows.

A mask cannot refuse, only make the model write something else. So each token that the model wanted and could not have
is put to ever wider readings of the schema, and the first that takes it names the cause. With `a` required and declared
first, `{"b` is taken once keys are free: the cause is "key_order". No reading takes `{b`, so that wish was invalid.

Invariant: whatever only the exact reading takes is reported, so a narrowing that is added needs no change here.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import cache
from typing import Any

from constrain.api.interventions import Departure, Intervention, departures
from constrain.api.outline import JsonPart, Outline, ValueSpan
from constrain.constraints import JsonSchema
from constrain.constraints.json_schema import reread
from constrain.decoders.protocol import Decoded
from constrain.engine import State
from constrain.engine.alphabet import Alphabet
from constrain.errors import ConstraintError
from constrain.guard import guarded
from constrain.limits import Limits
from constrain.schema.logic.float_numerals import FLOAT_DIGITS

_MEANT = math.log(0.5)
"""A token was meant if the model gave it more probability than all others together."""

_DIGITS = frozenset("0123456789")
_SPACES = b" \t\n\r"
_STARTS_OF_NUMBERS = "-0123456789"
_STARTS_OF_VALUES = '{["tfn' + _STARTS_OF_NUMBERS
_ECHO = re.compile(rb'\{\s*"(type|title|description|properties|\$)')
"""A small model that is shown a schema starts each object as if to copy it. It means no value by that."""

_WIDER: dict[str, dict[str, Any]] = {
    "none": {},
    "layout": {"whitespace": "any"},
    "key_order": {"whitespace": "any", "key_order": "any"},
    "extra_keys": {"whitespace": "any", "key_order": "any", "extra_keys": True},
    "exact": {"whitespace": "any", "key_order": "any", "extra_keys": True, "is_exact": True},
}


def narrowed_fields(
    decoded: Decoded, text: str, alphabet: Alphabet, outline: Callable[[], Outline], limits: Limits
) -> list[Intervention]:
    """One for each value and cause."""
    refused = [each for each in decoded.overruled if each.cause == "constraint"]
    departed = list(departures(refused, decoded.token_ids, text, alphabet))
    judge = cache(lambda index: _Judge(text, outline().parts[index][0], [each.offset for each in departed], limits))
    found: dict[tuple[str, str], Intervention] = {}
    for departure in departed:
        # In a number, the model's wish may be spread over ten digits or several ways to end it.
        if departure.overruled.logprob <= _MEANT and text[departure.offset - 1 : departure.offset] not in _DIGITS:
            continue
        for index, (part, whole) in enumerate(outline().parts):
            if part.start <= departure.offset <= part.end:
                if named := judge(index).intervention(departure, outline().values_at(departure.offset) or [whole]):
                    found.setdefault((named.path, named.cause), named)
                break
    return list(found.values())


class _Judge:
    """For the JSON of one schema within an output. It is asked about its places from left to right."""

    def __init__(self, text: str, part: JsonPart, overruled_at: list[int], limits: Limits) -> None:
        schema, self._overruled_at = part.constraint, overruled_at
        assert isinstance(schema, JsonSchema)
        self._text, self._part, self._schema, self._limits = text, part, schema, limits
        self._data, self._start = text[: part.end].encode(), len(text[: part.start].encode())
        self._first_state = cache(lambda reading: reread(schema, **_WIDER[reading]).start(limits))
        self._places: dict[str, tuple[int, State | None]] = {}

    def intervention(self, departure: Departure, around: list[ValueSpan]) -> Intervention | None:
        """`around` are the values that are open there."""
        value = around[-1]
        if (cause := self._cause(departure, value)) is None:
            return None
        if cause in ("key_order", "extra_keys"):  # Name the member that came instead, if any did.
            if self._text[value.start] != "{" or departure.offset <= value.start:
                value = around[-2]  # The wish was for a comma, after a number.
            at = bisect_right(value.members, departure.offset, key=lambda member: member.opens)
            if at == 0 and _ECHO.match(self._text[value.start : departure.offset].encode() + departure.rest):
                return None
            if at < len(value.members):
                if cause == "extra_keys" and self._is_optional(value, at):
                    cause = "other_key"
                elif cause == "key_order" and self._is_own(value.members[at]):
                    cause = "reordered"
                value = value.members[at]
        return Intervention(value.path, cause, departure.wanted)

    def _is_own(self, value: ValueSpan) -> bool:
        """Whether the model, once it was given the key, began a value by itself and put something in it."""
        is_forced = value.start in self._overruled_at or value.start - 1 in self._overruled_at
        return not is_forced and self._text[value.start : value.end] not in ('""', "[]", "{}")

    def _is_optional(self, value: ValueSpan, at: int) -> bool:
        """Whether the JSON would be valid without this member of an object."""
        members, text, part = value.members, self._text, self._part
        starts = [member.key_span[0] for member in members[at : at + 2] if member.key_span]
        start, end = starts if len(starts) == 2 else (members[at - 1].end if at else starts[0], members[at].end)
        without = (text[part.start : start] + text[end : part.end]).encode()
        state = guarded(self._limits, self._first_state("exact").read, without)
        return state is not None and state.accepting

    def _cause(self, departure: Departure, value: ValueSpan) -> str | None:
        offset, rest, first = departure.offset, departure.rest, self._text[value.start]
        has_begun, is_number = offset > value.start, first in _STARTS_OF_NUMBERS
        if is_number and rest[:1].isdigit() and offset - value.start >= FLOAT_DIGITS:
            return "digits" if self._takes("exact", departure) else None
        if is_number and has_begun and "e" in self._text[offset : value.end].lower():
            return "number"  # It had begun one that only an exponent could bring into range.
        if departure.overruled.logprob <= _MEANT or not rest:
            return None
        mark = rest.lstrip(_SPACES)[:1].decode("latin-1")
        if offset == self._part.start and mark not in _STARTS_OF_VALUES:
            return None  # A fence or a greeting is so common that it is not worth a second reading of the schema.
        if not self._takes("exact", departure):
            return None
        match next(name for name in _WIDER if self._takes(name, departure)):
            case "none":  # What follows the JSON refused it.
                return None
            case "layout":
                goes_on = has_begun and first not in "[{" and offset < value.end - (first == '"')
                return "layout" if goes_on or self._departs_beyond_layout(departure) else self._whitespace(departure)
            case "exact" if has_begun:
                return "number" if is_number else "string"
            case "exact":
                return "number" if is_number and mark in _STARTS_OF_NUMBERS else "type"
            case name:
                return name

    def _departs_beyond_layout(self, departure: Departure) -> bool:
        marks = departure.rest.translate(None, _SPACES)
        return not self._data[departure.cut :].translate(None, _SPACES).startswith(marks[:1])

    def _whitespace(self, departure: Departure) -> str | None:
        """Other whitespace leaves the value as it is, so only a run that reaches its cap is reported."""
        is_inside = self._start < departure.cut < len(self._data)
        return "whitespace" if is_inside and self._schema._reading.whitespace == "flexible" else None

    def _takes(self, reading: str, departure: Departure) -> bool:
        try:
            return guarded(self._limits, self._after, reading, departure) is not None
        except ConstraintError:  # The wider reading is past a limit, and so has no say.
            self._places[reading] = 0, None
            return False

    def _after(self, reading: str, departure: Departure) -> State | None:
        """The state after the wanted token, or after as much of it as is JSON."""
        read, state = self._places.get(reading) or (self._start, self._first_state(reading))
        state = state and state.read(self._data[read : departure.cut])
        self._places[reading] = departure.cut, state
        for count, byte in enumerate(departure.rest):
            if state is None or ((after := state.step(byte)) is None and count and state.accepting):
                break
            state = after
        return state
