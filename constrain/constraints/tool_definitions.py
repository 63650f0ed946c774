"""Read one tool, from an OpenAI, Anthropic or MCP definition or a Python function, as a name and a schema."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from constrain.constraints.base import Constraint
from constrain.constraints.json_schema import JsonSchema
from constrain.constraints.regular import checked_text
from constrain.errors import InvalidError, UnsupportedError
from constrain.schema.sources.wrappers import arguments_schema, parameters_key


class Tool(NamedTuple):
    name: str
    arguments: Constraint
    definition: dict[str, Any]


def read_tool(source: object, where: str) -> Tool:
    if isinstance(source, Mapping):
        return _from_definition(source, where)
    if callable(source):
        return _from_function(source, where)
    raise InvalidError(where, f"{source!r:.60} is not a tool", "Pass a function, or an OpenAI-style definition")


def _from_definition(source: Mapping[str, Any], where: str) -> Tool:
    if source.get("type", "function") != "function":
        raise UnsupportedError(where, f"its type is {source['type']!r}", 'Pass only tools of type "function"')
    function = source.get("function", source)
    if not isinstance(function, Mapping) or not function.get("name"):
        raise InvalidError(where, "it has no name", 'Write {"type": "function", "function": {"name": ..., ...}}')
    held = parameters_key(function)
    schema = arguments_schema(function.get(held), f"{where}, {held}")
    fields = {"parameters" if key == held else key: value for key, value in function.items() if key != "type"}
    return Tool(checked_text(function["name"], where), JsonSchema(schema), {"type": "function", "function": fields})


def _from_function(function: Callable[..., Any], where: str) -> Tool:
    from pydantic import ConfigDict
    from pydantic.fields import FieldInfo
    from typing_extensions import TypedDict

    described = function.func if isinstance(function, functools.partial) else function
    name = getattr(described, "__name__", "")
    if not name.isidentifier():
        raise InvalidError(where, f"{function!r:.60} has no name", "Define it with def")
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, ValueError) as error:
        remedy = "Define its types at the top of the module, or pass an OpenAI-style definition"
        raise InvalidError(where, f"the signature of {name} cannot be read ({error})", remedy) from error
    fields = {}
    for parameter in signature.parameters.values():
        kind, default = parameter.kind, parameter.default
        if kind is parameter.POSITIONAL_ONLY and default is parameter.empty:
            problem = f"{name} takes {parameter.name} only by position"
            raise UnsupportedError(where, problem, "Let it be passed by name")
        if kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], parameter.empty if default.is_required() else None
            fields[parameter.name] = hint if default is parameter.empty else typing.NotRequired[hint]
    record = typing.cast(Any, TypedDict)(name, fields)
    record.__pydantic_config__ = ConfigDict(extra="forbid")
    arguments = JsonSchema(record)
    definition = {"name": name, "description": inspect.getdoc(described) or "", "parameters": arguments.schema}
    return Tool(name, arguments, {"type": "function", "function": definition})
