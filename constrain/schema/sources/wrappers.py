"""Take a schema out of what an API wraps it in: a `response_format`, a tool, or a request that has one of them.

Invariant: an object with a keyword of JSON Schema is never unwrapped, and no keyword is dropped by unwrapping. Where
an object is partly a wrapper and partly a schema, or its schema is not found, it is refused.
"""

import re
from collections.abc import Mapping
from typing import Any

from constrain.errors import InvalidError
from constrain.limits import Limits
from constrain.schema.drafts import KEYWORDS
from constrain.schema.sources.json_text import read_json
from constrain.schema.sources.keys import limits_for, snapshot
from constrain.schema.sources.openapi import from_gemini, from_openapi, with_nulls

SCHEMA_KEYS = KEYWORDS | {"$schema", "$id", "$defs", "definitions"}

PARAMETER_KEYS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
TOOL_KEYS = ("function", "toolSpec", "tool_spec")
LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")

_ANSWER_KEYS = ("responseSchema", "response_schema", "responseJsonSchema", "response_json_schema")  # Gemini's.
_FORMAT_KEYS = (
    "response_format",
    "output_format",
    "output_config",
    "format",
    "json_schema",
    "jsonSchema",
    "textFormat",
)
# These hold other settings too, or are common words, so they count only with a schema or a tool further down.
_SETTINGS_KEYS = ("text", "generationConfig", "generation_config", "config", "outputConfig", "toolConfig")
_HOLDING_KEYS = frozenset(
    [*PARAMETER_KEYS, *TOOL_KEYS, *LIST_KEYS, *_ANSWER_KEYS, *_FORMAT_KEYS, *_SETTINGS_KEYS, "schema", "name"]
)
_WRAPPER_TYPES = ("json_schema", "json_object", "function", "custom")
_OFTEN_MISPLACED = {"required", "additionalProperties"}
_NOT_ARGUMENTS = frozenset(
    [*_ANSWER_KEYS, "response", "return", "outputSchema", "output_schema", "input_examples", "allowed_callers"]
) | {"annotations", "cache_control", "execution", "icons", "_meta", "meta", "metadata", "tags"}
_LIKE_PARAMETERS = re.compile("param|schema|^arg|^input", re.IGNORECASE)
_NOTES = ("type", "title", "description", "$schema", "$comment", "$id", "default", "examples", "nullable", "strict")
_DEEPEST = 8


def unwrapped(value: dict[str, Any], limits: Limits | None = None) -> dict[str, Any] | bool:
    """The schema inside a wrapper, measured before it is rewritten. Anything else is returned as it is, and quickly."""
    if _HOLDING_KEYS.isdisjoint(value) and value.get("type") not in _WRAPPER_TYPES:
        return value
    return _inside(value, (), limits) if is_wrapper(value) else value


def is_wrapper(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    keywords, held = _keywords(value), _held(value)
    if value.get("type") in _WRAPPER_TYPES:  # With nothing else of a wrapper, it is a misspelt schema.
        return held is not None or not keywords
    if held is None:  # A tool of some other API, with its schema under a key that is not known here.
        return not keywords and isinstance(value.get("name"), str) and any(map(_declares_keys, value.values()))
    return not keywords or ("name" in value and keywords <= _OFTEN_MISPLACED)


def _declares_keys(value: object) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("properties"), Mapping)


def _keywords(value: Mapping[str, Any]) -> set[str]:
    """`type` and `format` are no keywords where they have a value that only a wrapper gives them."""
    keywords = value.keys() & SCHEMA_KEYS
    if value.get("type") in _WRAPPER_TYPES:
        keywords.discard("type")
    if not isinstance(value.get("format"), str):
        keywords.discard("format")
    return keywords


def _held(value: Mapping[str, Any], depth: int = 0) -> str | None:
    """The key under which there is a schema, another wrapper or a list of tools. A format comes before tools."""
    is_named = "name" in value or value.get("type") in _WRAPPER_TYPES
    for key in (*_FORMAT_KEYS, *(["structure"] if is_named else _ANSWER_KEYS), *TOOL_KEYS):
        if isinstance(value.get(key), Mapping):
            return key
    for key in _SETTINGS_KEYS:
        if isinstance(inner := value.get(key), Mapping) and depth < 2 and _held(inner, depth + 1):
            return key
    for key in ("schema", *PARAMETER_KEYS):
        if isinstance(value.get(key), Mapping) or (is_named and key in value):
            return key
    return next((key for key in LIST_KEYS if isinstance(value.get(key), list)), None)


def _inside(
    wrapper: Mapping[str, Any], path: tuple[str, ...], limits: Limits | None, is_tool: bool = False
) -> dict[str, Any] | bool:
    key, where = _held(wrapper), "/".join(["#", *path])
    if path[-1:] == ("jsonSchema",) and isinstance(wrapper.get("schema"), str):  # Bedrock takes it as text.
        key, wrapper = "schema", {**wrapper, "schema": read_json(wrapper["schema"], f"{where}/schema")}
    is_tool = is_tool or wrapper.get("type") == "function"
    check_no_keywords(wrapper, where)
    if limits is not None and key in (*PARAMETER_KEYS, *_ANSWER_KEYS):
        limits_for(snapshot(wrapper[key]), limits)
    if key in PARAMETER_KEYS or (key is None and is_tool and "name" in wrapper):
        return with_nulls(parameters_of(wrapper, where))
    if key is None:
        if wrapper.get("type") == "json_object":
            return {"type": "object"}
        remedy = f"Put one under `{'parameters' if is_tool else 'schema'}`"
        raise InvalidError(where, "no schema is found in this response format or tool", remedy)
    if key in TOOL_KEYS:
        check_no_parameters(wrapper, where, besides=key)
    inner, path, where = wrapper[key], (*path, key), f"{where}/{key}"
    if key in LIST_KEYS:
        tools = [at for at, each in enumerate(inner) if not is_cache_point(each)]
        if len(tools) != 1:
            raise InvalidError(where, f"there are {len(tools)} tools", "Pass one of them, or use Tools for a choice")
        inner, path, where = inner[tools[0]], (*path, str(tools[0])), f"{where}/{tools[0]}"
    if key == "schema" and isinstance(inner, bool):
        return inner
    if not isinstance(inner, Mapping):
        raise InvalidError(where, f"this is {type(inner).__name__}, not an object", "Give the schema itself")
    if len(path) > _DEEPEST:
        raise InvalidError(where, "the wrappers nest too deeply", "Give the schema itself")
    if key in _ANSWER_KEYS:
        return from_openapi(dict(inner))
    is_tool = key in (*TOOL_KEYS, *LIST_KEYS)
    # Some servers take the schema directly under `json_schema` or `format`.
    is_direct = not is_tool and _keywords(inner) and not _held(inner)
    if (key == "schema" or is_direct) and not is_wrapper(inner):
        return inner if isinstance(inner, dict) else dict(inner)
    return _inside(inner, path, limits, is_tool)


def is_cache_point(entry: object) -> bool:
    """Bedrock lists these marks among its tools."""
    return isinstance(entry, Mapping) and list(entry) == ["cachePoint"]


def check_no_keywords(wrapper: Mapping[str, Any], where: str) -> None:
    if stray := sorted(_keywords(wrapper)):
        problem = f"`{stray[0]}` stands in a response format or a tool, and outside its schema"
        raise InvalidError(f"{where}/{stray[0]}", problem, "Move it into the schema")


def check_no_parameters(tool: Mapping[str, Any], where: str, besides: str = "") -> None:
    """Refuse what may be the schema of the arguments, in a place where none is looked for."""
    for key, value in tool.items():
        is_suspect = isinstance(value, Mapping | list | tuple) or _LIKE_PARAMETERS.search(str(key))
        if value and is_suspect and key != besides and key not in _NOT_ARGUMENTS:
            problem = f"`{key}` is not where the schema of a tool's arguments is looked for"
            remedy = 'Put the schema under `parameters`, beside the name, or write "parameters": {} there for none'
            raise InvalidError(where, problem, remedy)


def parameters_of(tool: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The schema of a tool's arguments, which are always an object. `with_nulls` has yet to read its `nullable`."""
    keys = [key for key in PARAMETER_KEYS if tool.get(key) is not None]
    if len(given := [key for key in keys if tool[key]]) > 1:
        raise InvalidError(where, f"it has both `{given[0]}` and `{given[1]}`", "Keep one")
    if not keys:
        check_no_parameters(tool, where)
    key = (given or keys or PARAMETER_KEYS)[0]
    parameters, where = tool.get(key), f"{where}/{key}"
    if isinstance(parameters, Mapping) and list(parameters) == ["json"]:  # Bedrock's.
        parameters, where = parameters["json"], f"{where}/json"
        parameters = read_json(parameters, where) if isinstance(parameters, str) else parameters
    if parameters is None or parameters == []:
        parameters = {}
    if isinstance(parameters, Mapping):
        parameters = from_gemini(dict(parameters))
    if not isinstance(parameters, dict) or parameters.get("type", "object") != "object":
        raise InvalidError(where, "this is not a schema of an object", 'Use {"type": "object", ...}')
    schema = {"type": "object", **parameters}
    schema.pop("nullable", None)
    stated = [key for key, value in schema.items() if value and key not in _NOTES and not str(key).startswith("x-")]
    if not stated:  # A schema that declares no keys takes any, but a tool that declares no parameters has none.
        schema.setdefault("additionalProperties", False)
    elif (SCHEMA_KEYS - {"required"}).isdisjoint(stated) and (unknown := [k for k in stated if k != "required"]):
        problem = f"`{unknown[0]}` is no keyword of JSON Schema, and no argument is declared"
        raise InvalidError(where, problem, 'Describe the arguments under "properties"')
    return schema
