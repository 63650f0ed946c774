"""The rule for `Literal` and `Enum`."""

from __future__ import annotations

import enum
import json
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from constrain.schema.sources.python_types.place import CHECKS, TypePlace

_MOST_FLAGS = 10  # Their combinations are listed.
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("gt", "ge", "lt", "le")},
    "multiple_of": lambda value, step: not value % step,
    "min_length": lambda value, low: len(value) >= low,
    "max_length": lambda value, high: len(value) <= high,
    "pattern": lambda value, pattern: re.search(pattern, value),
}


def choice(place: TypePlace) -> None:
    core = place.core
    is_enum = core["type"] == "enum"
    members = list(core["members"] if is_enum else core["expected"])
    if refuse_unreadable(place, _values(members) if is_enum else members):
        return
    listed = _values(members)
    if is_enum and issubclass(core["cls"], enum.Flag) and len(members) <= _MOST_FLAGS:
        members = reduce(lambda found, flag: found + [each | flag for each in found], members, [core["cls"](0)])
    values = _values([member for member in members if _passes(place, member)])
    if place.is_key:
        is_number_read = core.get("sub_type") in ("int", "float")
        if not is_number_read and not all(isinstance(value, str) for value in values):
            place.refuse_as_unreadable("a key that must be one of these numbers", "Use an IntEnum, or a bounded int")
        values = [value if isinstance(value, str) else json.dumps(value) for value in values]
    if values != listed:
        place.schema.pop("const", None)
        place.schema |= {"enum": values} | ({"type": "string"} if place.is_key else {})


def refuse_unreadable(place: TypePlace, expected: list[Any]) -> bool:
    """pydantic compares what it has read with the values of an enum, but with the very members of a `Literal`."""
    unreadable = [each for each in expected if not _is_json(each)]
    if unreadable:
        place.refuse_as_unreadable(repr(unreadable[0]), "List plain values, or members of a StrEnum or an IntEnum")
    return bool(unreadable)


def default(place: TypePlace) -> None:
    """A field that can only have its default, and cannot be read, is right if it is left out."""
    expected = place.core["schema"].get("expected")
    if expected and expected == [place.core.get("default")] and not _is_json(expected[0]) and not place.is_converted:
        place.forbid()


def _is_json(value: Any) -> bool:
    return isinstance(value, str | int | float | None)


def _values(members: list[Any]) -> list[Any]:
    values = [member.value if isinstance(member, enum.Enum) else member for member in members]
    return list({(type(value), repr(value)): value for value in values}.values())


def _passes(place: TypePlace, member: Any) -> bool:
    value = member.value if isinstance(member, enum.Enum) else member
    try:
        return all(_TESTS[name](value, bound) for name, bound in place.core.get(CHECKS, ()) if name in _TESTS)
    except TypeError:
        return False
