"""Turn a Python type into a schema and a parser, through pydantic.

Only a caller who passes a type pays for importing this package.

pydantic's JSON Schema is not what pydantic accepts. It allows any scheme in an `HttpUrl`, and forbids a `datetime`
without a time zone. So `generator` reads the core schema, from which pydantic validates, and hangs the truth on the
JSON Schema as hints.

Invariant: the generating reading allows only what pydantic accepts, but for validator functions that a user wrote.
"""

import types
import typing
from typing import Any

import pydantic
import typing_extensions

from constrain.errors import InvalidError
from constrain.schema.sources.python_types.generator import schema_of

_REMEDY = "Pass a dict, JSON text, a Path, or a type that pydantic can describe"


def describe(annotation: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    """The adapter that parses instances of `annotation`, and their schema."""
    is_type = isinstance(annotation, type) or typing.get_origin(annotation) is not None
    name = getattr(annotation, "__name__", "schema") if is_type else "schema"
    if isinstance(annotation, list | tuple | set | int | float | pydantic.BaseModel):
        raise InvalidError(name, f"a value of type {type(annotation).__name__} is not a schema", _REMEDY)
    try:
        adapter = annotation if isinstance(annotation, pydantic.TypeAdapter) else _adapter(annotation)
        return adapter, schema_of(adapter)
    except (pydantic.PydanticUserError, NameError, TypeError, RecursionError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InvalidError(name, f"pydantic has no JSON Schema for this: {reason}", _REMEDY) from error


def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    try:
        return pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
        return pydantic.TypeAdapter(_with_backported_typed_dicts(annotation, ()))


def _with_backported_typed_dicts(annotation: Any, enclosing: tuple[Any, ...]) -> Any:
    """On Python 3.11 pydantic takes only the `TypedDict` of `typing_extensions`, so rebuild those of `typing`."""
    if typing.is_typeddict(annotation) and annotation not in enclosing:
        fields = {}
        for key, hint in typing.get_type_hints(annotation, include_extras=True).items():
            field = _with_backported_typed_dicts(hint, (*enclosing, annotation))
            is_marked = typing.get_origin(hint) in (typing.Required, typing.NotRequired)
            fields[key] = field if is_marked or key in annotation.__required_keys__ else typing.NotRequired[field]
        rebuilt = typing_extensions.TypedDict(annotation.__name__, fields)  # type: ignore[misc]
        rebuilt.__doc__ = annotation.__doc__
        return rebuilt
    arguments = typing.get_args(annotation)
    changed = tuple(_with_backported_typed_dicts(each, enclosing) for each in arguments)
    if changed == arguments:
        return annotation
    origin: Any = typing.Union if isinstance(annotation, types.UnionType) else typing.get_origin(annotation)
    return origin[changed if len(changed) > 1 else changed[0]]
