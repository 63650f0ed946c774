"""Read tools as the providers' APIs define them: one definition, a group of them, and the choice among them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from constrain.constraints.base import Constraint
from constrain.constraints.json_schema import JsonSchema
from constrain.constraints.regular import checked_text
from constrain.errors import InvalidError, UnsupportedError
from constrain.lists import has_items, items_of
from constrain.schema.sources import wrappers
from constrain.schema.sources.keys import snapshot
from constrain.schema.sources.openapi import with_nulls

_MODES = {"auto": "auto", "validated": "auto", "any": "required", "required": "required", "none": "none"}


class Tool(NamedTuple):
    name: str
    arguments: Constraint
    definition: dict[str, Any]


class ToolChoice(NamedTuple):
    mode: str
    """"auto", "required", "none", or "named" for exactly one call."""

    names: list[str]
    is_parallel: bool = True


def listed_tools(tools: object) -> Iterator[tuple[object, str]]:
    """Each tool with its place, from a list or from the part of a request that holds one."""
    request = _plain(tools)
    if isinstance(request, Mapping):
        tools = _first(_settings(request), *wrappers.LIST_KEYS) or request
    if isinstance(tools, str | bytes | Mapping | type) or not has_items(tools):
        raise InvalidError("Tools", f"a {type(tools).__name__} is not a list of tools", "Pass a list")
    for index, entry in enumerate(map(_plain, items_of(tools, "Tools"))):
        where = f"tools[{index}]"
        group = next((key for key in wrappers.LIST_KEYS[2:] if isinstance(entry, Mapping) and key in entry), None)
        if group is None:
            if not wrappers.is_cache_point(entry):
                yield entry, where
        elif others := [key for key, value in entry.items() if key != group and value is not None]:
            raise UnsupportedError(where, f"`{others[0]}` is not a function", "Pass only function declarations")
        elif not isinstance(entry[group], list | tuple):
            raise InvalidError(f"{where}/{group}", "this is not a list of tools", "Pass a list")
        else:
            yield from ((_plain(each), f"{where}/{group}/{at}") for at, each in enumerate(entry[group]))


def unread_schemas(sources: list[object], choice: object, request: object) -> Hashable:
    """A key that has the size of the schemas, as they are given, of the definitions that may be called."""
    functions = [_first(each, *wrappers.TOOL_KEYS) or each for each in sources if isinstance(each, Mapping)]
    named = {str(each.get("name")): each for each in functions if isinstance(each, Mapping)}
    try:
        chosen = read_choice(choice, request, list(named)).names
    except InvalidError:  # It may name a Python callable.
        return None
    return snapshot([_first(named[name], *wrappers.PARAMETER_KEYS) for name in chosen])


def read_definition(source: Mapping[str, Any], where: str) -> Tool:
    is_custom = source.get("type") == "custom" and "input_schema" in source  # Anthropic's word for a function.
    if source.get("type") not in (None, "function") and not is_custom:
        raise UnsupportedError(where, f"its type is {source['type']!r}", 'Pass only tools of type "function"')
    key = next((key for key in wrappers.TOOL_KEYS if key in source), None)
    function = source if key is None else source[key]
    if not isinstance(function, Mapping) or not function.get("name"):
        raise InvalidError(where, "it has no name", 'Write {"type": "function", "function": {"name": ..., ...}}')
    if key is not None:
        wrappers.check_no_parameters(source, where, besides=key)
        where = f"{where}/{key}"
    fields = {key: value for key, value in function.items() if key != "type" and value is not None}
    wrappers.check_no_keywords(fields, where)
    schema = wrappers.parameters_of(fields, where)
    shown = {key: value for key, value in fields.items() if key not in wrappers.PARAMETER_KEYS}
    if len(shown) < len(fields):
        # As the caller wrote it, where that is OpenAI's form already.
        given = _first(fields, *wrappers.PARAMETER_KEYS) or {}
        is_plain = all(key in schema and schema[key] is value for key, value in given.items())
        shown["parameters"] = given if is_plain else schema
    name = checked_text(function["name"], where)
    return Tool(name, JsonSchema(with_nulls(schema)), {"type": "function", "function": shown})


def read_choice(choice: object, tools: object, names: list[str]) -> ToolChoice:
    """`tools` may be a request with a choice of its own, which then takes the place of "auto"."""
    chosen, request = _choice(_plain(choice), names), _plain(tools)
    if not isinstance(request, Mapping):
        return chosen
    settings = _settings(request)
    own = _first(settings, "tool_choice", "toolChoice", "function_call", "toolConfig", "tool_config")
    asked = chosen if own is None else _choice(own, names)
    if choice != "auto" and asked != chosen:
        raise InvalidError("Tools, tool_choice", f"the request has another, {own!r:.80}", "Leave one of them out")
    return asked._replace(is_parallel=False) if settings.get("parallel_tool_calls") is False else asked


def _choice(choice: object, names: list[str]) -> ToolChoice:
    mode, chosen, is_parallel = choice, names, True
    if not isinstance(choice, Mapping):
        if choice not in ("auto", "required", "none"):
            mode, chosen = "named", [choice]  # type: ignore[list-item]
    elif isinstance(config := _first(choice, "functionCallingConfig", "function_calling_config") or choice, Mapping):
        tool = _first(config, "function", "tool") or config
        is_parallel = not config.get("disable_parallel_tool_use")
        if isinstance(tool, Mapping) and "name" in tool:
            mode, chosen = "named", [tool["name"]]
        else:  # Gemini has a mode, Anthropic a type, and Bedrock an empty object under the mode's name.
            mode = _MODES.get(str(_first(config, "mode", "type") or next(iter(config), "")).lower())
            chosen = _first(config, "allowedFunctionNames", "allowed_function_names") or names
    is_known = chosen is names or (isinstance(chosen, list) and all(name in names for name in chosen))
    if not isinstance(mode, str) or not is_known:
        remedy = f'Pass "auto", "required", "none" or one of {names!r:.200}'
        raise InvalidError("Tools, tool_choice", f"{choice!r:.80} names no tool", remedy)
    return ToolChoice(mode, chosen, is_parallel and mode != "named")


def _settings(request: Mapping[str, Any]) -> Mapping[str, Any]:
    """Bedrock's `toolConfig` holds the tools, and so does the `config` of Google's SDK. Gemini's holds the choice."""
    inner = [_plain(request.get(key)) for key in ("toolConfig", "config")]
    return next((each for each in inner if isinstance(each, Mapping) and "tools" in each), request)


def _first(mapping: Mapping[str, Any], *keys: str) -> Any:
    return next((mapping[key] for key in keys if mapping.get(key)), None)


def _plain(source: Any) -> Any:
    """The SDKs of Google, OpenAI and MCP define tools as instances of pydantic models."""
    is_instance = hasattr(source, "model_dump") and not callable(source)
    return source.model_dump(mode="json", by_alias=True, exclude_none=True) if is_instance else source
