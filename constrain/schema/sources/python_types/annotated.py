"""A constraint in `Annotated`: a validator for pydantic, with a mark that the generator finds."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from pydantic import GetCoreSchemaHandler
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from constrain.automata import matches
from constrain.errors import InvalidError, UnsupportedError
from constrain.guard import guarded
from constrain.limits import DEFAULT_LIMITS
from constrain.schema.sources.hints import Language

MARK = "constrain_restriction"
"""The key of a `Restriction` in a core schema's metadata."""


class Restriction(NamedTuple):
    field: str | None
    name: str
    language: Language | None
    """None if the constraint is not regular. That is refused where the type is used, and not where it is defined."""

    shown: dict[str, Any]

    def checked_language(self) -> Language:
        if self.language is None:
            problem = f"{self.name} is not a regular language, so it cannot be enforced inside a JSON string"
            raise UnsupportedError(self._where, problem, "Use Regex, Choice, Substring, Contains or Excludes there")
        return self.language

    def misplaced(self, kind: str) -> InvalidError:
        problem = f"{self.name} applies to strings, and pydantic's kind for this type is {kind!r}"
        return InvalidError(self._where, problem, "Put it on the str itself, as in list[Annotated[str, ...]]")

    @property
    def _where(self) -> str:
        return f"field {self.field!r}" if self.field else "Annotated"


def restricted(
    name: str, language: Language | None, shown: dict[str, Any], source: Any, handler: GetCoreSchemaHandler
) -> CoreSchema:
    """The validator runs first, so it sees the string as it was written, before any stripping or change of case."""
    mark = {MARK: Restriction(handler.field_name, name, language, shown)}
    return core_schema.no_info_before_validator_function(partial(_check, language), handler(source), metadata=mark)


def _check(language: Language | None, value: object) -> object:
    if language and isinstance(value, str) and not guarded(DEFAULT_LIMITS, lambda: matches(language.term(), value)):
        raise PydanticCustomError("constraint", "String should be {name}", {"name": language.name})
    return value
