"""Compare a record with its label, value by value. Null and absent are the same, and a list's order does not count."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from unicodedata import normalize

from constrain.extraction.document import one_line
from constrain.extraction.examples import means
from constrain.extraction.shape import Path
from constrain.pointers import json_pointer

_ANY_INDEX = "*"


class Pair(NamedTuple):
    field: str
    """A JSON Pointer, with `*` for the index of an item."""

    pointer: str
    """In the record that was found."""

    found: Any
    labelled: Any

    @property
    def is_right(self) -> bool:
        return _is_same(self.found, self.labelled)


def pairs(found: Any, labelled: Any, path: Path = ()) -> Iterator[Pair]:
    """One for each leaf that either has."""
    found, labelled = (None if each == "" else each for each in (found, labelled))
    kinds = {type(each) if isinstance(each, dict | list) else object for each in (found, labelled) if each is not None}
    if len(kinds) > 1:
        yield from pairs(found, None, path)
        yield from pairs(None, labelled, path)
    elif dict in kinds:
        found, labelled = found or {}, labelled or {}
        for key in found | labelled:
            yield from pairs(found.get(key), labelled.get(key), (*path, key))
    elif list in kinds:
        for index, (item, label) in enumerate(_aligned(found or [], labelled or [])):
            yield from pairs(item, label, (*path, index))
    elif kinds:
        field = json_pointer(_ANY_INDEX if isinstance(key, int) else key for key in path)
        yield Pair(field, json_pointer(path), found, labelled)


def _aligned(found: list[Any], labelled: list[Any]) -> list[tuple[Any, Any]]:
    """The items with most in common are paired first. Those that were found keep their indices."""
    likeness = {
        (one, other): sum(pair.is_right for pair in pairs(item, label))
        for one, item in enumerate(found)
        for other, label in enumerate(labelled)
    }
    partner: dict[int, Any] = {}
    free = dict(enumerate(labelled))
    for one, other in sorted(likeness, key=lambda both: (-likeness[both], abs(both[0] - both[1]))):
        if one not in partner and other in free:
            partner[one] = free.pop(other)
    return [(item, partner.get(one)) for one, item in enumerate(found)] + [(None, label) for label in free.values()]


def _is_same(found: Any, labelled: Any) -> bool:
    """Case and white space aside. A `Decimal` is a string in a label, so `"12.50"` is 12.5."""
    if isinstance(found, str) and isinstance(labelled, str):
        plain = {normalize("NFC", one_line(each)).casefold().replace("+00:00", "z") for each in (found, labelled)}
        return len(plain) == 1
    if found is None or labelled is None or isinstance(found, bool) or isinstance(labelled, bool):
        return found is labelled
    return means(str(found), str(labelled))
