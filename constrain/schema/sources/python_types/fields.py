"""The rule for the fields of a model, a dataclass or a typed dict: the keys under which pydantic looks for each."""

from __future__ import annotations

from collections import Counter
from itertools import combinations
from typing import Any, NamedTuple

from constrain.schema.sources.python_types.place import Core, Schema, TypePlace

AliasPath = tuple[str | int, ...]

_MOST_MIXED = 4  # Fields that each choose among their keys. With more, every mask would take a search.


class _Field(NamedTuple):
    schema: Schema
    is_required: bool
    paths: list[AliasPath]
    """The first is the one that is shown."""


def record(place: TypePlace) -> None:
    core, schema = place.core, place.schema
    if "properties" not in schema:
        return
    named = core["fields"].items() if isinstance(core["fields"], dict) else [(f["name"], f) for f in core["fields"]]
    fields, own_keys, is_as_shown = [], [], True
    for name, field in named:
        paths = _paths(place, name, field.get("validation_alias"))
        key = next(filter(schema["properties"].__contains__, [*(p[0] for p in paths if len(p) == 1), name]), None)
        if key is None:
            if _is_required(core, field) and not place.is_converted:
                place.refuse(f"the field {name!r} is required, and is left out of the schema", "Give it a default")
            continue
        own_keys.append(key)
        is_as_shown &= paths == [(key,)] and field.get("init", True)
        if field.get("init", True):
            fields.append(_Field(schema["properties"][key], key in schema.get("required", ()), paths))
    if not is_as_shown:
        _rename(place, fields, own_keys)
    if "extras_keys_schema" in core:
        declared = [path[0] for field in fields for path in field.paths]
        place.enforce({"propertyNames": {"anyOf": [{"enum": declared}, place.describe(core["extras_keys_schema"])]}})


def _is_required(core: Core, field: Core) -> bool:
    return field["schema"]["type"] != "default" and bool(field.get("required", core.get("total", True)))


def _paths(place: TypePlace, name: str, alias: Any) -> list[AliasPath]:
    if alias is None or place.config.get("validate_by_alias") is False:
        return [(name,)]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    by_name = [(name,)] if place.config.get("validate_by_name") or place.config.get("populate_by_name") else []
    return list(dict.fromkeys(sorted([*map(tuple, paths), *by_name], key=lambda path: len(path) > 1)))


def _rename(place: TypePlace, fields: list[_Field], own_keys: list[Any]) -> None:
    """Show each field at its first path, and allow it at any one of them."""
    schema = place.schema
    added = {key: each for key, each in schema["properties"].items() if key not in own_keys}
    schema["properties"] = _properties([field._replace(paths=field.paths[:1]) for field in fields]) | added
    required = [field.paths[0][0] for field in fields if field.is_required]
    schema["required"] = list(dict.fromkeys([*required, *(key for key in schema.get("required", ()) if key in added)]))
    if not schema["required"]:
        del schema["required"]
    if not (several := [field for field in fields if len(field.paths) > 1]):
        return
    sole = [field.paths[0][0] for field in fields if field.is_required and len(field.paths) == 1]
    place.replace(properties=_properties(fields) | added, required=sole)
    choices = [(list(dict.fromkeys(path[0] for path in field.paths)), field.is_required) for field in several]
    needed = [{"anyOf": [{"required": [key]} for key in keys]} for keys, is_required in choices if is_required]
    if len(several) > _MOST_MIXED:
        styles = [_in_one_style(fields, index) for index in range(max(len(field.paths) for field in several))]
        place.enforce({"anyOf": styles}, {"allOf": needed})
        return
    # pydantic would drop the value under a field's second key.
    uses = Counter(path[0] for field in fields for path in field.paths)
    pairs = [pair for keys, _ in choices for pair in combinations([key for key in keys if uses[key] == 1], 2)]
    place.enforce({"allOf": [*needed, *({"not": {"required": list(pair)}} for pair in pairs)]}, {"allOf": needed})


def _in_one_style(fields: list[_Field], index: int) -> Schema:
    """Every field is at its path of this rank, or else its last: all have their aliases, say, or all their names."""
    keys = [field.paths[min(index, len(field.paths) - 1)][0] for field in fields]
    every = {path[0]: path[0] in keys for field in fields for path in field.paths}
    return {"properties": every, "required": [key for key, f in zip(keys, fields, strict=True) if f.is_required]}


def _properties(fields: list[_Field]) -> Schema:
    found: dict[Any, list[Schema]] = {}
    for field in fields:
        for key, *steps in field.paths:
            found.setdefault(key, []).append(_nested(field, steps))
    return {key: each[0] if len(each) == 1 else {"allOf": each} for key, each in found.items()}


def _nested(field: _Field, steps: list[str | int]) -> Schema:
    if not steps:
        return field.schema
    step, inner = steps[0], _nested(field, steps[1:])
    if isinstance(step, str):
        return {"type": "object", "properties": {step: inner}} | ({"required": [step]} if field.is_required else {})
    if step < 0:  # No keyword counts from the end, so every item has to fit.
        return {"type": "array", "items": inner, "minItems": -step}
    return {"type": "array", "prefixItems": [*[{}] * step, inner]} | (
        {"minItems": step + 1} if field.is_required else {}
    )
