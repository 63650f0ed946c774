"""A schema in few tokens, for a prompt: `{"name": string, "age"?: integer (minimum 0), "tags": [string, ...]}`.

Invariant: it says all that the schema does, but for titles that repeat a key. One that it cannot say is shown whole.
"""

import json
from typing import Any

_NOTED = {
    *("format", "pattern", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "default", "examples"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_SILENT = {"$schema", "$defs", "definitions", "$comment", "title", "description", "x-quote"}
_DEEPEST, _MOST_PARTS = 12, 2000


class _NotBriefError(Exception):
    pass


def in_few_tokens(schema: Any) -> str:
    """Only for records: a bare `string` would read as the answer."""
    whole = _as_json(schema)
    try:
        brief = _Brief(schema).of(schema, "", 0)
        return min(whole, brief, key=len) if brief.lstrip("[").startswith("{") else whole
    except (_NotBriefError, LookupError, TypeError, AttributeError):  # If it is malformed, compiling says so.
        return whole


class _Brief:
    def __init__(self, root: Any) -> None:
        self._root, self._parts = root, 0

    def of(self, schema: Any, key: str, depth: int) -> str:
        self._parts += 1
        if not isinstance(schema, dict) or depth > _DEEPEST or self._parts > _MOST_PARTS:
            raise _NotBriefError
        title = schema.get("title", "") if depth else ""
        notes = [title * (_letters(title) != _letters(key)), " ".join(schema.get("description", "").split())]
        notes += [f"{name} {_as_json(value)}" for name, value in schema.items() if name in _NOTED and value is not None]
        bare = self._bare(
            {name: value for name, value in schema.items() if name not in _NOTED | _SILENT}, key, depth + 1
        )
        return f"{bare} ({'; '.join(filter(None, notes))})" if any(notes) else bare

    def _bare(self, schema: dict[str, Any], key: str, depth: int) -> str:
        names, kind = schema.keys() - {"type"}, schema.get("type", "any")
        if schema.keys() == {"$ref"} and schema["$ref"].startswith(("#/$defs/", "#/definitions/")):
            _, group, name = schema["$ref"].split("/", 2)
            return self.of(self._root[group][name], name, depth)
        if schema.keys() == {"anyOf"}:
            return " | ".join(self.of(each, key, depth) for each in schema["anyOf"])
        if names in ({"enum"}, {"const"}):
            return " | ".join(map(_as_json, schema.get("enum") or [schema["const"]]))
        if not names:
            return kind if isinstance(kind, str) else " | ".join(kind)
        if kind == "array" and names == {"items"}:
            return f"[{self.of(schema['items'], key, depth)}, ...]"
        is_record = names - {"required", "additionalProperties"} == {"properties"} and not schema.get(
            "additionalProperties"
        )
        if (
            kind in ("object", "any")
            and is_record
            and {*(required := schema.get("required", ()))} <= {*schema["properties"]}
        ):
            members = schema["properties"].items()
            lines = [
                f"{_as_json(name)}{'?' * (name not in required)}: {self.of(each, name, depth)}"
                for name, each in members
            ]
            return f"{{{', '.join(lines)}}}"
        raise _NotBriefError


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
