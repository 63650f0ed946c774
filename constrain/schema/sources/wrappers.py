"""Take a schema out of what an API wraps it in: a `response_format`, a tool, or a request that has one of them.

Invariant: an object with a keyword of JSON Schema is never unwrapped, and no keyword is dropped by unwrapping. Where
an object is partly a wrapper and partly a schema, it is refused.
"""

from collections.abc import Mapping
from typing import Any

from constrain.errors import InvalidError
from constrain.schema.drafts import KEYWORDS

SCHEMA_KEYS = KEYWORDS | {"$schema", "$id", "$defs", "definitions"}

_TOOL_KEYS = ("parameters", "input_schema", "inputSchema")  # Those of OpenAI, Anthropic and MCP.
_LIST_KEYS = ("tools", "functions")
# A request with a format for the answer may have tools too, so the format comes first.
_OUTER_KEYS = ("response_format", "output_format", "output_config", "text", "format", "json_schema", "function")
_HOLDING_KEYS = frozenset([*_OUTER_KEYS, *_LIST_KEYS, *_TOOL_KEYS, "schema"])
_WRAPPER_TYPES = ("json_schema", "json_object", "function", "custom")
_OFTEN_MISPLACED = {"required", "additionalProperties"}
_BARE_TOOL_KEYS = {"type", "name", "title", "description", "strict"}  # Another may be `parameters`, misspelt.
_DEEPEST = 8


def unwrapped(value: dict[str, Any]) -> dict[str, Any] | bool:
    """The schema inside a wrapper. Anything else is returned as it is, and quickly."""
    if _HOLDING_KEYS.isdisjoint(value) and value.get("type") not in _WRAPPER_TYPES:
        return value
    return _inside(value, ()) if is_wrapper(value) else value


def is_wrapper(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    keywords, held = _keywords(value), _held(value)
    if value.get("type") in _WRAPPER_TYPES:  # With nothing else of a wrapper, it is a misspelt schema.
        return held is not None or not keywords
    return held is not None and (not keywords or ("name" in value and keywords <= _OFTEN_MISPLACED))


def _keywords(value: Mapping[str, Any]) -> set[str]:
    """`type` and `format` are no keywords where they have a value that only a wrapper gives them."""
    keywords = value.keys() & SCHEMA_KEYS
    if value.get("type") in _WRAPPER_TYPES:
        keywords.discard("type")
    if not isinstance(value.get("format"), str):
        keywords.discard("format")
    return keywords


def _held(value: Mapping[str, Any]) -> str | None:
    """The key under which there is a schema, another wrapper or a list of tools."""
    for key in _OUTER_KEYS:
        if isinstance(inner := value.get(key), Mapping) and (key != "text" or "format" in inner):
            return key
    is_named = "name" in value or value.get("type") in _WRAPPER_TYPES
    for key in ("schema", *_TOOL_KEYS):
        if isinstance(value.get(key), Mapping) or (is_named and key in value):
            return key
    return next((key for key in _LIST_KEYS if isinstance(value.get(key), list)), None)


def _inside(wrapper: Mapping[str, Any], path: tuple[str, ...]) -> dict[str, Any] | bool:
    key, where = _held(wrapper), "/".join(["#", *path])
    is_tool = wrapper.get("type") == "function" or path[-1:] in (("function",), ("0",))
    if stray := sorted(_keywords(wrapper)):
        problem = f"`{stray[0]}` stands in a response format or a tool, and outside its schema"
        raise InvalidError(f"{where}/{stray[0]}", problem, "Move it into the schema")
    if key is None:
        if wrapper.get("type") == "json_object":
            return {"type": "object"}
        if is_tool and "name" in wrapper and wrapper.keys() <= _BARE_TOOL_KEYS:
            return arguments_schema({}, where)
        remedy = f"Put one under `{'parameters' if is_tool else 'schema'}`"
        raise InvalidError(where, "this response format or tool holds no schema", remedy)
    inner, path, where = wrapper[key], (*path, key), f"{where}/{key}"
    if key in _TOOL_KEYS:
        return arguments_schema(inner, where)
    if key in _LIST_KEYS:
        if len(inner) != 1:
            raise InvalidError(where, f"there are {len(inner)} tools", "Pass one of them, or use Tools for a choice")
        inner, path, where = inner[0], (*path, "0"), f"{where}/0"
    if key == "schema" and isinstance(inner, bool):
        return inner
    if not isinstance(inner, Mapping):
        raise InvalidError(where, f"this is {type(inner).__name__}, not an object", "Give the schema itself")
    if len(path) > _DEEPEST:
        raise InvalidError(where, "the wrappers nest too deeply", "Give the schema itself")
    # Some servers take the schema directly under `json_schema` or `format`.
    is_direct = key not in ("function", *_LIST_KEYS) and _keywords(inner) and not _held(inner)
    if (key == "schema" or is_direct) and not is_wrapper(inner):
        return inner if isinstance(inner, dict) else dict(inner)
    return _inside(inner, path)


def parameters_key(tool: Mapping[str, Any]) -> str:
    return next((key for key in _TOOL_KEYS if key in tool), _TOOL_KEYS[0])


def arguments_schema(parameters: object, where: str) -> dict[str, Any]:
    """The schema of a tool's arguments, which are always an object."""
    parameters = parameters or {}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise InvalidError(where, "this is not a schema of an object", 'Use {"type": "object", ...}')
    schema = {"type": "object", **parameters}
    # A schema that declares no keys takes any, but a tool that declares no parameters has none.
    if not any(value for key, value in schema.items() if key not in ("type", "title", "description", "$schema")):
        schema.setdefault("additionalProperties", False)
    return schema
