"""Read a Python callable or a record type as a tool.

Invariant: `source(**arguments)` is the call that the model wrote. An argument that the caller has bound is neither
shown nor writable.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import typing
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

import typing_extensions
from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from constrain.constraints.json_schema import JsonSchema
from constrain.constraints.tool_definitions import Tool
from constrain.errors import InvalidError, UnsupportedError

_Parameter = inspect.Parameter
_UNPACK = typing.Unpack, typing_extensions.Unpack
_UNREADABLE = "Define its types at the top of the module, or pass an OpenAI-style definition"


def read_callable(source: Callable[..., Any], where: str) -> Tool:
    return _from_record(source, where) if _is_record(source) else _from_function(source, where)


def as_keywords(source: Callable[..., Any], value: Any, text: str) -> dict[str, Any]:
    """The arguments that `text` holds, given its parsed `value`, which for a record type is an instance."""
    if isinstance(value, dict):
        return value
    written: dict[str, Any] = json.loads(text)
    fields = getattr(source, "__pydantic_fields__", {})
    names = {field.validation_alias: name for name, field in fields.items() if isinstance(field.validation_alias, str)}

    def fields_of(instance: Any) -> dict[str, Any]:
        return {key: getattr(instance, names.get(key, key)) for key in written}

    # A validator that changes its value would do so again when the caller makes the instance.
    with suppress(AttributeError, TypeError, ValueError):
        if fields_of(source(**(converted := fields_of(value)))) == converted:
            return converted
    return written


def _is_record(source: object) -> bool:
    return isinstance(source, type) and (
        issubclass(source, BaseModel) or dataclasses.is_dataclass(source) or typing_extensions.is_typeddict(source)
    )


def _from_record(record: Any, where: str) -> Tool:
    arguments = JsonSchema(record)
    schema = dict(typing.cast(dict[str, Any], arguments.schema))
    if str(schema.get("$ref")).startswith("#/$defs/"):  # A recursive type. Chat templates look for its properties.
        target = schema["$defs"][schema.pop("$ref").removeprefix("#/$defs/")]
        schema |= target
    if schema.get("type") != "object" or getattr(record, "__pydantic_root_model__", False):
        raise UnsupportedError(where, f"{record.__name__} has no fields to be its arguments", "Put it in a field")
    description = schema.pop("description", "")
    if schema.get("properties") == {} and not schema.get("additionalProperties"):  # As a schema, it takes any keys.
        arguments = JsonSchema({"type": "object", "additionalProperties": False})
    return _tool(record.__name__, description, arguments, schema)


def _from_function(source: Callable[..., Any], where: str) -> Tool:
    layers = _layers(source)
    named = (getattr(layer, "__name__", None) or _class_name(layer) for layer in layers)
    name = next(filter(None, named), "")
    if not name.isidentifier():
        raise InvalidError(where, f"{source!r:.60} has no name", "Define it with def")
    partials = [layer for layer in layers if isinstance(layer, functools.partial)]
    bound = {keyword for each in partials for keyword in each.keywords}
    parameters = _parameters(layers[-1], [value for each in partials for value in each.args], name, where)
    free = [each for each in parameters if each.name not in bound]
    arguments = JsonSchema(_arguments_type(name, parameters, bound, where))
    schema = dict(typing.cast(dict[str, Any], arguments.schema))
    if "properties" in schema:
        defaults = {each.name: _shown_default(each.default) for each in free}
        schema["properties"] = {key: each | defaults.get(key, {}) for key, each in schema["properties"].items()}
    # An object's own docstring is about its class, so that of its `__call__` comes first.
    described = map(_own_doc, sorted(layers, key=lambda each: not hasattr(each, "__name__") and each not in partials))
    return _tool(name, next(filter(None, described), ""), arguments, schema)


def _tool(name: str, description: str, arguments: JsonSchema, shown: dict[str, Any]) -> Tool:
    function = {"name": name, "description": description, "parameters": shown}
    return Tool(name, arguments, {"type": "function", "function": function})


def _layers(source: Any) -> list[Any]:
    """The callable, and what it calls in turn through partials, decorators and `__call__`.

    `inspect.signature` shows a bound keyword as a default, and loses a partial that has been given a name.
    """
    layers = [source]
    while not hasattr(layer := layers[-1], "__signature__") and not isinstance(layer, type):
        if isinstance(layer, functools.partial):
            inner = layer.func
        elif inspect.ismethod(layer):
            break
        elif hasattr(layer, "__wrapped__"):
            inner = layer.__wrapped__
        elif inspect.isroutine(layer):
            break
        else:
            inner = layer.__call__
        if any(inner is each for each in layers):
            break
        layers.append(inner)
    return layers


def _class_name(layer: object) -> str:
    return "" if isinstance(layer, functools.partial) else type(layer).__name__


def _own_doc(layer: object) -> str | None:
    """A partial, and a `__call__` with no docstring, would give one of Python's."""
    if isinstance(layer, functools.partial):
        return inspect.cleandoc(vars(layer).get("__doc__") or "")
    is_own = isinstance(layer, type) or getattr(layer, "__name__", "__call__") == "__call__"
    return inspect.cleandoc(layer.__doc__ or "") if is_own else inspect.getdoc(layer)


def _parameters(function: Callable[..., Any], positional: list[Any], name: str, where: str) -> list[_Parameter]:
    try:
        signature = inspect.signature(functools.partial(function, *positional), eval_str=True)
    except (NameError, TypeError, ValueError) as error:
        raise InvalidError(where, f"the signature of {name} cannot be read ({error})", _UNREADABLE) from error
    return list(signature.parameters.values())


def _arguments_type(name: str, parameters: list[_Parameter], bound: set[str], where: str) -> Any:
    fields: dict[str, Any] = {}
    for parameter in parameters:
        kind, default = parameter.kind, parameter.default
        hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
        if kind is parameter.POSITIONAL_ONLY and default is parameter.empty:
            problem = f"{name} takes {parameter.name} only by position"
            raise UnsupportedError(where, problem, "Let it be passed by name")
        if kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            if default is None and hint is not Any:  # The model is shown this default, and may write it.
                hint = typing.Optional[hint]  # noqa: UP045 - not every annotation has `|`.
            if isinstance(default, FieldInfo):
                hint, default = Annotated[hint, default], parameter.empty if default.is_required() else None
            fields[parameter.name] = hint if default is parameter.empty else typing.NotRequired[hint]
        elif kind is parameter.VAR_KEYWORD and typing.get_origin(hint) in _UNPACK:
            (record,) = typing.get_args(hint)
            for key, each in typing.get_type_hints(record, include_extras=True).items():
                is_marked = typing.get_origin(each) in (typing.Required, typing.NotRequired)
                fields[key] = each if is_marked or key in record.__required_keys__ else typing.NotRequired[each]
        elif kind is parameter.VAR_KEYWORD and len(parameters) == 1:
            barred: Any = {"propertyNames": {"not": {"enum": sorted(bound)}}} if bound else None
            return Annotated[dict[str, hint], Field(json_schema_extra=barred)]
    if not fields and any(each.kind is each.VAR_POSITIONAL for each in parameters):
        remedy = "Name its parameters, or apply functools.wraps in its decorator"
        raise UnsupportedError(where, f"the signature of {name} names none of its arguments", remedy)
    record = typing.cast(Any, typing_extensions.TypedDict)(name, {k: v for k, v in fields.items() if k not in bound})
    record.__pydantic_config__ = ConfigDict(extra="forbid")
    return record


def _shown_default(default: object) -> dict[str, Any]:
    """Nothing for a default that JSON cannot write. pydantic shows that of a `Field` itself."""
    if default is not _Parameter.empty and not isinstance(default, FieldInfo | typing.Iterator):
        with suppress(TypeError, ValueError):
            return {"default": json.loads(json.dumps(to_jsonable_python(default), allow_nan=False))}
    return {}
