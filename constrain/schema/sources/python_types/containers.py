"""Rules for lists, sets, dicts and unions."""

from __future__ import annotations

from typing import Any

from constrain.schema.sources.python_types import choices, numeric
from constrain.schema.sources.python_types.annotated import MARK
from constrain.schema.sources.python_types.checks import Pusher
from constrain.schema.sources.python_types.place import Core, TypePlace

_KEYS = "constrain_keys"
_SCALARS = {"type": ["string", "number", "boolean", "null"]}
_UNHASHABLE = frozenset(["list", "deque", "set", "dict", "ordered-dict", "counter", "typed-dict"])
_NOUNS = {"string": "Length", "array": "Items", "object": "Properties"}


def _require_size(place: TypePlace, noun: str) -> None:
    for low in place.pushed("min_length"):
        place.require(f"min{noun}", low)
    for high in place.pushed("max_length"):
        place.require(f"max{noun}", high)


def array(place: TypePlace) -> None:
    _require_size(place, "Items")


def set_of_items(place: TypePlace) -> None:
    _require_size(place, "Items")
    if place.lengths[0] < 2:  # pydantic drops an item that comes again. A mask would turn it into one that is new.
        place.replace(uniqueItems=None)
    items = place.resolved(place.core.get("items_schema", {"type": "any"}))
    if items["type"] == "any" and not place.schema.get("items"):
        place.enforce({"items": _SCALARS})
    is_plain_class = items["type"] in ("model", "dataclass") and items["cls"].__hash__ is None
    if is_plain_class or items["type"] in _UNHASHABLE:
        place.refuse_as_unreadable(
            "a set of items that have no hash", "Use a list, or tuples or frozen models as items"
        )


def with_keys(core: Core, pusher: Pusher) -> Core:
    """Keep a dict's keys from pydantic, which describes them as values, or leaves some keys unbound."""
    if "keys_schema" not in core:
        return core
    others = {key: value for key, value in core.items() if key != "keys_schema"}
    return others | {_KEYS: pusher.pushed(core["keys_schema"], ("key", True))}


def mapping(place: TypePlace) -> None:
    _require_size(place, "Properties")
    if _KEYS in place.core:
        keys = {keyword: value for keyword, value in place.describe(place.core[_KEYS]).items() if keyword != "title"}
        if keys and keys != {"type": "string"}:
            place.require("propertyNames", keys)


def anything(place: TypePlace) -> None:
    """Only the schema tells what the value is, if anything does."""
    discarded = place.core.get("serialization", {}).get("schema") if place.core["type"] == "function-plain" else None
    while discarded is not None:  # A `PlainValidator` keeps what came before it only to serialize.
        if restriction := discarded.get("metadata", {}).get(MARK):
            raise restriction.misplaced(place.core["type"])
        discarded = discarded.get("schema")
    if (noun := _NOUNS.get(str(place.schema.get("type")))) is not None:
        _require_size(place, noun)
    elif "type" not in place.schema and place.lengths != (0, None):
        place.require("type", list(_NOUNS))
        for noun in _NOUNS.values():
            _require_size(place, noun)
    elif found := numeric.bounds(place) if place.schema.get("type", "number") in ("number", "integer") else {}:
        place.schema.setdefault("type", "number")
        for keyword, value in found.items():
            place.require(keyword, value)


def chain(place: TypePlace) -> None:
    last = place.core["steps"][-1]
    if last["type"] == "is-instance" and last["cls"].__name__ == "Hashable":
        place.enforce(_SCALARS)


def union(place: TypePlace) -> None:
    if possible := [branch for branch in place.schema.get("anyOf", ()) if branch != {"not": {}}]:
        place.schema["anyOf"] = possible


def tagged_union(place: TypePlace) -> None:
    schema, discriminator = place.schema, place.core["discriminator"]
    if callable(discriminator):
        if "oneOf" in schema:  # A function picks one, however many fit.
            schema["anyOf"] = schema.pop("oneOf")
        return
    choices.refuse_unreadable(place, list(place.core["choices"]))
    # A tag with a default is optional in its model, yet pydantic cannot choose the model without it.
    paths: list[Any] = [[discriminator]] if isinstance(discriminator, str) else discriminator
    paths = paths if isinstance(paths[0], list) else [paths]
    keys = [path[0] for path in paths if len(path) == 1]
    if "discriminator" in schema and keys:
        shown = schema["discriminator"]["propertyName"]
        place.enforce({"required": [shown]} if len(keys) == 1 else {"anyOf": [{"required": [key]} for key in keys]})
