"""What is known of each value of a record."""

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter

from constrain.extraction.mentions.mention import Span
from constrain.pointers import keys_in

Flag: TypeAlias = Literal["guessed", "ambiguous", "cut"]


@dataclass(frozen=True)
class Field:
    """One leaf of a record."""

    value: Any
    """As in JSON, so a date is its ISO text. None if the text does not state it."""

    probability: float
    """It ranks values from sure to unsure, and is not calibrated."""

    span: Span | None = None
    """Character offsets into the text. For a quote, `text[start:end]` is the value."""

    alternatives: list[tuple[Any, float]] = field(default_factory=list)
    """The most probable values and their probabilities, this one included. None stands for "not stated"."""

    flags: tuple[Flag, ...] = ()
    """"guessed": the schema needs a value, and the text seems to have none. "ambiguous": its words have other meanings,
    or lack a year or a time zone. "cut": a freely written value ran out of tokens."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """All of an extraction but its Python value."""

    fields: dict[str, Field]
    """By JSON Pointer, for each leaf of the value."""

    left_out: dict[str, Field]
    """The same for the fields that the value lacks. One that fell under the threshold has its value here."""

    text: str = field(repr=False)
    json: str = field(repr=False)
    """The value as JSON text."""


def field_name(pointer: str) -> str:
    return ".".join(keys_in(pointer)) or "value"


def flag_if(holds: bool, flag: Flag) -> tuple[Flag, ...]:
    return (flag,) if holds else ()


def fields_as_json(fields: dict[str, Field]) -> str:
    return json.dumps({pointer: asdict(each) for pointer, each in fields.items()}, ensure_ascii=False)


def fields_from_json(value: object) -> dict[str, Field]:
    return _fields_adapter().validate_python(value)


@cache
def _fields_adapter() -> TypeAdapter[dict[str, Field]]:
    return TypeAdapter(dict[str, Field])
