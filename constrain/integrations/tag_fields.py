"""The objects of a structural tag, whose fields are checked as they are taken."""

from __future__ import annotations

from typing import Any, TypeVar

from constrain.constraints.regular import checked_text
from constrain.errors import InvalidError, UnsupportedError
from constrain.guard import tick

# A list of tags is compiled twice, for the first tag and for the others, so nesting multiplies the work.
_DEEPEST = 16
_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false", int: "a whole number"}

T = TypeVar("T")


class TagFields:
    """A JSON object whose fields are taken one by one, so that none goes unnoticed. Null is the same as absent."""

    def __init__(self, value: object, where: str, depth: int) -> None:
        tick()
        if not isinstance(value, dict):
            raise InvalidError(where, f"{value!r:.60} is not an object", "Write one")
        if depth > _DEEPEST:
            raise UnsupportedError(where, f"this nests more than {_DEEPEST} levels deep", "Send a grammar instead")
        self.where, self._depth = where, depth
        self._left = {name: field for name, field in value.items() if field is not None}

    def has(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = self._left.pop(name, default)
        if type(value) is not kind:
            problem = "it is missing" if value is None else f"{value!r:.60} is the wrong type"
            raise InvalidError(f"{self.where}/{name}", problem, f"Give {_KINDS[kind]}")
        return value

    def strings(self, name: str, default: list[str] | None = None) -> list[str]:
        """One string is a list of one."""
        strings = [self.take(name, str)] if isinstance(self._left.get(name), str) else self.take(name, list, default)
        if not all(isinstance(string, str) for string in strings):
            raise InvalidError(f"{self.where}/{name}", f"{strings!r:.60} is not a list of strings", "Give one")
        return strings

    def count(self, name: str) -> int | None:
        if (count := self.take(name, int) if self.has(name) else None) is not None and count < 0:
            raise InvalidError(f"{self.where}/{name}", f"{count} is not a count", "Give a whole number from 0")
        return count

    def is_object(self, name: str) -> bool:
        return isinstance(self._left.get(name), dict)

    def tokens(self, name: str) -> tuple[str | range, ...]:
        """One or a list, each by name or by id."""
        value = self._left.pop(name, [])
        return tuple(
            [as_token(each, f"{self.where}/{name}") for each in (value if isinstance(value, list) else [value])]
        )

    def pairs(self, name: str) -> list[tuple[object, TagFields]]:
        if not all(isinstance(each, list) and len(each) == 2 for each in _listed(self._left.get(name))):
            raise InvalidError(f"{self.where}/{name}", "this is not a list of pairs", "Give [[pattern, format], ...]")
        pairs = enumerate(self.take(name, list))
        return [(key, TagFields(value, f"{self.where}/{name}/{at}/1", self._depth + 1)) for at, (key, value) in pairs]

    def schema(self, name: str) -> dict[str, Any] | bool:
        return self.take(name, bool) if isinstance(self._left.get(name), bool) else self.take(name, dict, {})

    def child(self, name: str) -> TagFields:
        return TagFields(self.take(name, dict), f"{self.where}/{name}", self._depth + 1)

    def children(self, name: str) -> list[TagFields]:
        if not (values := self.take(name, list)):
            raise InvalidError(f"{self.where}/{name}", "it is empty", "List at least one")
        return [TagFields(value, f"{self.where}/{name}/{at}", self._depth + 1) for at, value in enumerate(values)]

    def refuse_rest(self) -> None:
        for name, value in self._left.items():
            if value is not False and value != []:
                raise UnsupportedError(f"{self.where}/{name}", "this field cannot be enforced", "Leave it out")


def as_token(value: object, where: str) -> str | range:
    if type(value) is int and 0 <= value < 2**31:
        return range(value, value + 1)
    if not isinstance(value, str) or not value:
        raise InvalidError(where, f"{value!r:.60} is not a token", "Give its name or its id")
    return checked_text(value, where)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) and value else [None]
