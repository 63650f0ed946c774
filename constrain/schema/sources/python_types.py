"""Turn a Python type into a schema and a parser, through pydantic.

Only a caller who passes a type pays for importing this module.

pydantic's schemas allow much that its parsers refuse: any scheme in an `HttpUrl`, any key in a
`dict[int, str]`. Hints keep generated output to what parses.
"""

import datetime
import json
import math
import re
import types
import typing
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema

from constrain.errors import InvalidError
from constrain.schema.sources.hints import Hinted

Schema = dict[str, Any]

_REMEDY = "Pass a dict, JSON text, a Path, or a type that pydantic can describe"


def describe(annotation: Any) -> tuple[pydantic.TypeAdapter[Any], dict[str, Any]]:
    """The adapter that parses instances of `annotation`, and their schema."""
    is_type = isinstance(annotation, type) or typing.get_origin(annotation) is not None
    name = getattr(annotation, "__name__", "schema") if is_type else "schema"
    if isinstance(annotation, list | tuple | set | int | float | pydantic.BaseModel):
        raise InvalidError(name, f"a value of type {type(annotation).__name__} is not a schema", _REMEDY)
    try:
        adapter = annotation if isinstance(annotation, pydantic.TypeAdapter) else _adapter(annotation)
        return adapter, _with_hints(adapter.json_schema(schema_generator=_Generator))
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


_HINT = "x-constrain-hint"
_BOUNDS = "gt", "ge", "lt", "le", "multiple_of"
_MOST_LISTED_KEYS = 1000
_ASCII = r"[\x00-\x7f]*"
_FRACTIONAL = r"-?(?:0|[1-9][0-9]{0,27})(?:\.[0-9]{1,28})?"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DATE = (
    "(?:(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
    "-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
    f"|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
)
_CLOCK = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:\.[0-9]{1,6})?"


def _whole(pattern: str) -> Schema:
    return {"pattern": f"^(?:{pattern})$"}


def _base64(last_digits: str) -> Schema:
    digit = f"[A-Za-z0-9{last_digits}]"
    return _whole(f"(?:{digit}{{4}})*(?:{digit}[AQgw]==|{digit}{{2}}[AEIMQUYcgkosw048]=)?")


_HINT_OF_FORMAT = {
    "base64": _base64("+/"),
    "base64url": _base64("_-"),
    "fraction": _whole("-?[0-9]{1,18}(?:/[1-9][0-9]{0,17})?"),
    "ipvanyaddress": {"anyOf": [{"format": "ipv4"}, {"format": "ipv6"}]},
}


class _Generator(GenerateJsonSchema):
    """Leaves each hint under the key `_HINT`, as pydantic copies the dicts that it is given."""

    def build_schema_type_to_method(self) -> dict[Any, Any]:
        return {kind: partial(self._hinted, method) for kind, method in super().build_schema_type_to_method().items()}

    def _hinted(self, method: Callable[[Any], Schema], core: Schema) -> Schema:
        schema, kind = method(core), core["type"]
        if "keys_schema" in core:
            hint = self._keys(core, schema)
        elif kind == "str":
            hint = self._text(core, schema)
        else:
            hint = _HINT_OF_KIND[kind](core, schema) if kind in _HINT_OF_KIND else {}
        return schema | {_HINT: hint} if hint else schema

    def _keys(self, core: Schema, schema: Schema) -> Schema:
        keys = self.generate_inner(core["keys_schema"])
        if "$ref" in keys:
            keys = self.get_schema_from_definitions(keys["$ref"]) or {}
        if (spelled := _spelled_as_key(keys)) is None:
            # pydantic moves the keys' pattern there, where it does not bind the other keys.
            patterns = list(schema.get("patternProperties", ()))
            return {"propertyNames": {"pattern": patterns[0]}} if patterns else {}
        schema.pop("propertyNames", None)  # It asks for keys that are numbers, which no key is.
        return {"propertyNames": spelled}

    def _text(self, core: Schema, schema: Schema) -> Schema:
        patterns = [_ASCII] if core.get("ascii_only") else []
        if core.get("strip_whitespace", self._config.str_strip_whitespace) and schema.keys() & {"minLength", "pattern"}:
            patterns.append(r"(?:[^\s\x85](?:[\s\S]*[^\s\x85])?)?")
        return {"allOf": list(map(_whole, patterns))} if patterns else {}


def _with_hints(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_with_hints, value))
    if not isinstance(value, dict):
        return value
    schema = {key: _with_hints(each) for key, each in value.items() if key != _HINT}
    if not (hint := _HINT_OF_FORMAT.get(str(value.get("format"))) or value.get(_HINT)):
        return schema
    hinted = Hinted(schema)
    hinted.hint = hint
    return hinted


def _spelled_as_key(keys: Schema) -> Schema | None:
    """The strings that pydantic reads as keys of this schema. None if the keys are strings anyway."""
    kinds = {str(each.get("type")) for each in keys.get("anyOf", [keys])}
    if "enum" in keys and kinds <= {"integer", "number"}:
        return {"enum": list(map(json.dumps, keys["enum"]))}
    if kinds == {"boolean"}:
        return {"enum": ["true", "false"]}
    if kinds == {"integer"}:
        low = max(keys.get("minimum", -math.inf), keys.get("exclusiveMinimum", -math.inf) + 1)
        high = min(keys.get("maximum", math.inf), keys.get("exclusiveMaximum", math.inf) - 1)
        if high - low <= _MOST_LISTED_KEYS:
            return {"enum": list(map(str, range(math.ceil(low), math.floor(high) + 1)))}
        signs = {"-[1-9][0-9]{0,17}": low < 0, "0": low <= 0 <= high, "[1-9][0-9]{0,17}": high > 0}
        return _whole("|".join(pattern for pattern, is_possible in signs.items() if is_possible))
    is_decimal = "number" in kinds and _HINT in keys
    return _whole(_FRACTIONAL) if is_decimal or kinds <= {"integer", "number"} else None


def _url(core: Schema, _: Schema) -> Schema:
    schemes = "|".join(re.sub(r"[+.]", r"\\\g<0>", scheme) for scheme in core.get("allowed_schemes") or ())
    if not schemes and not core.get("host_required") and core["type"] == "url":
        return {}
    start = "[a-z0-9]" if core.get("host_required") else ""
    if core["type"] != "url":  # A comma parts hosts there, and none of them may be empty.
        host = "[a-z][a-z0-9_-]*(?:[.][a-z][a-z0-9_-]*)*|[0-9]{1,3}(?:[.][0-9]{1,3}){3}"
        start = f"(?:[^,/?#@]+@)?(?:{host})(?::[0-9]+)?(?:[/?#]|$)"
    return {"format": "uri", "pattern": f"^(?:{schemes or '[a-z]+'})://{start}"}


def _uuid(core: Schema, _: Schema) -> Schema:
    version = core.get("version")
    return {"format": "uuid", "pattern": f"^[0-9A-Fa-f-]{{14}}{version}[0-9A-Fa-f-]{{4}}[89ABab]"} if version else {}


def _decimal(core: Schema, _: Schema) -> Schema:
    """No keyword bounds the value of a string, so a constrained decimal is written as a number."""
    digits, places = core.get("max_digits"), core.get("decimal_places")

    def fixed_point(places: int) -> Schema:
        step = {"type": "number", "multipleOf": Decimal(1).scaleb(-places)}
        if digits is None:
            return step
        limit = 10 ** max(digits - places, 0)
        zero = {} if digits > places else {"not": {"const": 0}}  # pydantic counts a whole digit in it.
        return step | {"exclusiveMinimum": -limit, "exclusiveMaximum": limit} | zero

    if places is not None:
        return fixed_point(places if digits is None else min(places, digits))
    if digits is not None:
        return {"anyOf": list(map(fixed_point, range(digits)))}
    return {"type": "number"} if core.keys() & _BOUNDS else _whole(_FRACTIONAL)


def _date(core: Schema, _: Schema) -> Schema:
    bounds = [(name, core[name]) for name in _BOUNDS if isinstance(core.get(name), datetime.date)]
    if "now_op" in core:
        bounds.append(("lt" if core["now_op"] == "past" else "gt", datetime.date.today()))
    return {"allOf": [_sorted_beyond(name, bound.isoformat()[:10]) for name, bound in bounds]} if bounds else {}


def _sorted_beyond(comparison: str, bound: str) -> Schema:
    """The texts of the bound's shape that compare so with it: the first digit that differs decides."""
    starts = [bound] if comparison in ("ge", "le") else []
    for at, digit in enumerate(bound):
        below, _, above = "0123456789".partition(digit)
        if digit.isdigit() and (others := above if comparison in ("gt", "ge") else below):
            starts.append(f"{bound[:at]}[{others}]")
    return {"pattern": f"^(?:{'|'.join(starts)})"}


def _naive(shown: str, enforced: str, core: Schema, schema: Schema) -> Schema:
    if core.get("tz_constraint") != "naive":
        return {}
    del schema["format"]  # It demands the offset that this type forbids.
    schema |= _whole(shown + r"\d\d:\d\d:\d\d(\.\d+)?")
    return _whole(enforced + _CLOCK)


def _set(_: Schema, schema: Schema) -> Schema:
    return {} if schema.get("items") else {"items": {"type": ["string", "number", "boolean", "null"]}}


def _tagged_union(_: Schema, schema: Schema) -> Schema:
    """A tag with a default is optional in its model, yet pydantic cannot choose the model without it."""
    return {"required": [schema["discriminator"]["propertyName"]]} if "discriminator" in schema else {}


_HINT_OF_KIND: dict[str, Callable[[Schema, Schema], Schema]] = {
    "url": _url,
    "multi-host-url": _url,
    "uuid": _uuid,
    "decimal": _decimal,
    "complex": lambda *_: _whole(rf"{_FRACTIONAL}(?:j|[+-][0-9]{{1,17}}(?:\.[0-9]{{1,17}})?j)?"),
    "date": _date,
    "datetime": partial(_naive, r"\d{4}-\d\d-\d\dT", _DATE + "T"),
    "time": partial(_naive, "", ""),
    "bytes": lambda core, _: _whole(_ASCII) if "max_length" in core else {},  # The limit counts bytes.
    "set": _set,
    "frozenset": _set,
    "tagged-union": _tagged_union,
}
