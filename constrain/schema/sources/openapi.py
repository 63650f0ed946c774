"""Read the dialects of OpenAPI in which tools are defined, as plain JSON Schema.

Gemini writes `{"type": "ARRAY", "min_items": "1", "nullable": true}` for `{"type": ["array", "null"], "minItems": 1}`.

Invariant: the caller's schema is never changed, and one that is plain already is returned itself. What is malformed
stays so, for the translator to report.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from constrain.schema.drafts import HOLD_BY_NAME, HOLD_DIRECTLY, subschemas
from constrain.schema.sources.json_text import read_json

Schema = dict[str, Any]

_TYPES = {name.upper(): name for name in ("string", "number", "integer", "boolean", "array", "object", "null")}
_COUNTS = {f"{side}_{of.lower()}": side + of for side in ("min", "max") for of in ("Items", "Length", "Properties")}
_RENAMED = _COUNTS | {
    "additional_properties": "additionalProperties",
    "any_of": "anyOf",
    "defs": "$defs",
    "format_": "format",
    "property_ordering": "propertyOrdering",
    "type_": "type",
}
_COUNT = re.compile("[0-9]{1,19}")  # Protobuf writes a 64-bit integer as a string.
_SCALAR = re.compile(r"true|false|-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,3})?")
_BLIND_TO_TYPE = frozenset(["$ref", "allOf", "anyOf", "oneOf", "not", "if", "const"])


def from_openapi(schema: Schema) -> Schema:
    return with_nulls(from_gemini(schema))


def from_gemini(schema: Schema) -> Schema:
    """`nullable` stays, as chat templates know it."""
    return _rewritten(schema, _respelt)


def with_nulls(schema: Schema) -> Schema:
    return _rewritten(schema, _with_null)


def _respelt(schema: Schema) -> Schema:
    is_dump = {"any_of", "property_ordering"} <= schema.keys() or {"anyOf", "propertyOrdering"} <= schema.keys()
    # Google's SDK dumps each field that is not set as None.
    new = {_RENAMED.get(key, key): value for key, value in schema.items() if not (is_dump and value is None)}
    if isinstance(kind := new.get("type"), str) and kind in _TYPES:
        new["type"] = _TYPES[kind]
    elif kind == "TYPE_UNSPECIFIED":
        del new["type"]
    if isinstance(new.get("ref"), str) and new["ref"].startswith("#/"):
        new["$ref"] = new.pop("ref")
    if isinstance(new.get("$ref"), str) and new["$ref"].startswith("#/defs/"):
        new["$ref"] = "#/$" + new["$ref"][2:]
    for key in _COUNTS.values():
        if isinstance(new.get(key), str) and _COUNT.fullmatch(new[key]):
            new[key] = int(new[key])
    if new.get("type") in ("integer", "number", "boolean") and isinstance(values := new.get("enum"), list):
        spelt = [isinstance(each, str) and _SCALAR.fullmatch(each) for each in values]
        if values and all(spelt):  # Gemini lists the values of every type as strings.
            new["enum"] = [read_json(each, "enum") for each in values]
    order, properties = new.get("propertyOrdering"), new.get("properties")
    if isinstance(order, list) and isinstance(properties, dict):
        first = {key: properties[key] for key in order if isinstance(key, str) and key in properties}
        new["properties"] = first | properties
    return new


def _with_null(schema: Schema) -> Schema:
    """Null is allowed whatever else the schema says: that is what Gemini and transformers mean beside an `enum`."""
    if schema.get("nullable") is not True:
        return schema
    new = {key: value for key, value in schema.items() if key != "nullable"}
    if not _BLIND_TO_TYPE.isdisjoint(new):
        beside = {key: new.pop(key) for key in ("$schema", "$id", "$defs", "definitions") if key in new}
        return beside | {"anyOf": [new, {"type": "null"}]}
    if isinstance(new.get("type"), str):
        new["type"] = [new["type"]]
    for key, null in ("type", "null"), ("enum", None):
        if isinstance(new.get(key), list) and null not in new[key]:
            new[key] = [*new[key], null]
    return new if "type" in new or "enum" in new else {"anyOf": [new, {"type": "null"}]}


def _rewritten(root: Schema, rewrite: Callable[[Schema], Schema]) -> Schema:
    """Each subschema is rewritten once, without recursion, as a schema may be deep or share its parts."""
    if all(_is_same(each, rewrite(each)) for each in _each_schema(root)):
        return root
    copies: dict[int, tuple[Schema, Schema]] = {}  # Holding the original keeps its id its own.
    pending: list[Schema] = []

    def copy(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if id(value) not in copies:
            copies[id(value)] = value, dict(rewrite(value))
            pending.append(copies[id(value)][1])
        return copies[id(value)][1]

    result: Schema = copy(root)
    for schema in pending:
        for key, value in schema.items():
            if key in HOLD_DIRECTLY:
                schema[key] = list(map(copy, value)) if isinstance(value, list) else copy(value)
            elif key in HOLD_BY_NAME and isinstance(value, dict):
                schema[key] = {name: copy(each) for name, each in value.items()}
    return result


def _each_schema(root: Schema) -> Iterator[Schema]:
    pending, seen = [root], set()
    while pending:
        if id(schema := pending.pop()) not in seen:
            seen.add(id(schema))
            yield schema
            pending += subschemas(schema)


def _is_same(old: Schema, new: Schema) -> bool:
    return old.keys() == new.keys() and all(new[key] is value for key, value in old.items())
