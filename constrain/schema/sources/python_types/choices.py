"""The rule for `Literal` and `Enum`."""

from __future__ import annotations

import enum
import json
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

from constrain.schema.sources.python_types.place import CHECKS, Place

_MOST_FLAGS = 10  # Their combinations are listed.
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("gt", "ge", "lt", "le")},
    "multiple_of": lambda value, step: not value % step,
    "min_length": lambda value, low: len(value) >= low,
    "max_length": lambda value, high: len(value) <= high,
    "pattern": lambda value, pattern: re.search(pattern, value),
}


def choice(place: Place) -> None:
    core = place.core
    is_enum = core["type"] == "enum"
    members = list(core["members"] if is_enum else core["expected"])
    for member in members:
        # pydantic compares what it has read with an enum's values, but with a Literal's members themselves.
        if not isinstance(member.value if is_enum else member, str | int | float | None):
            remedy = "Use values that JSON has" if is_enum else "List plain values, or members of a StrEnum or IntEnum"
            place.refuse_as_unreadable(repr(member), remedy)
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


def _values(members: list[Any]) -> list[Any]:
    values = [member.value if isinstance(member, enum.Enum) else member for member in members]
    return [value for value, _ in dict.fromkeys((value, type(value)) for value in values)]


def _passes(place: Place, member: Any) -> bool:
    value = member.value if isinstance(member, enum.Enum) else member
    try:
        return all(_TESTS[name](value, bound) for name, bound in place.core.get(CHECKS, ()) if name in _TESTS)
    except TypeError:
        return False
