"""The JSON Schema constraint, in its two readings."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from typing import Any, Literal, get_args

from constrain.constraints.base import Constraint
from constrain.engine.protocol import Fragment
from constrain.engine.workspace import Workspace
from constrain.errors import InvalidError
from constrain.guard import guarded
from constrain.limits import Limits, checked_limits
from constrain.schema.document import Document
from constrain.schema.reading import Reading, Translation
from constrain.schema.sources.keys import limits_for, snapshot
from constrain.schema.syntax import Syntax

KeyOrder = Literal["declared", "strict", "any"]
Whitespace = Literal["spaced", "compact", "flexible", "any"]
_CHOICES = {"key_order": get_args(KeyOrder), "whitespace": get_args(Whitespace)}


class JsonSchema(Constraint):
    """JSON text that is valid under a schema, narrowed to what is worth generating.

    `schema` is a dict, a bool, JSON text, a `Path`, a pydantic model or any type annotation. `draft` applies
    where `$schema` is absent. `formats=False` makes `format` an annotation. `resources` holds the documents
    that `$ref` may name. `nullable=True` honours OpenAPI's `nullable`. The other options widen the output:
    keys in any order, keys that are not declared, and other whitespace than `json.dumps` writes, of which
    `"flexible"` allows `max_whitespace` characters in a row. An optional key may come later than it is declared,
    unless `key_order` is `"strict"`. Text and files are read at once, within `limits`.
    """

    def __init__(
        self,
        schema: object,
        *,
        draft: str | None = None,
        formats: bool = True,
        resources: Mapping[str, Any] | None = None,
        nullable: bool = False,
        key_order: KeyOrder = "declared",
        extra_keys: bool = False,
        whitespace: Whitespace = "spaced",
        max_whitespace: int = 32,
        limits: Limits | None = None,
    ) -> None:
        for name, value in ("key_order", key_order), ("whitespace", whitespace):
            if value not in _CHOICES[name]:
                raise InvalidError(name, f"{value!r} is not an option", f"Use one of {_CHOICES[name]}")
        if type(max_whitespace) is not int or max_whitespace < 0:
            raise InvalidError("max_whitespace", f"{max_whitespace!r} is not a count", "Give a whole number from 0")
        limits = None if limits is None else checked_limits(limits)
        self.document = Document.load(schema, draft=draft, resources=resources, limits=limits)
        self._reading = Reading(False, formats, nullable, key_order, extra_keys, whitespace, max_whitespace)

    @classmethod
    def exact(
        cls,
        schema: object,
        *,
        draft: str | None = None,
        formats: bool = True,
        resources: Mapping[str, Any] | None = None,
        nullable: bool = False,
        whitespace: Whitespace = "any",
        max_whitespace: int = 32,
        limits: Limits | None = None,
    ) -> JsonSchema:
        """All the JSON text that the standard calls valid, in any key order and spelling."""
        exact = cls(
            schema,
            draft=draft,
            formats=formats,
            resources=resources,
            nullable=nullable,
            whitespace=whitespace,
            max_whitespace=max_whitespace,
            limits=limits,
        )
        exact._reading = exact._reading.exactly(whitespace)
        return exact

    def __repr__(self) -> str:
        try:
            shown = f"{self.schema!r:.200}"
        except RecursionError:
            shown = "{...}"
        return f"JsonSchema{'.exact' * self._reading.is_exact}({shown})"

    @property
    def schema(self) -> dict[str, Any] | bool:
        return self.document.contents

    @property
    def formats(self) -> bool:
        return self._reading.formats

    @property
    def nullable(self) -> bool:
        return self._reading.nullable

    def parse(self, text: str) -> Any:
        return self.document.parse(text)

    def check(self, *, limits: Limits | None = None) -> None:
        """Raise for a malformed schema. One that no value satisfies is not malformed."""
        self.annotations(limits=limits)

    def annotations(self, *, limits: Limits | None = None) -> list[tuple[str, str]]:
        """The JSON pointer and name of each keyword, or format, that has no say in what is valid."""
        limits, reading = limits_for(self._fields(), checked_limits(limits)), self._reading.exactly("any")
        return guarded(limits, Translation, self.document, reading, Workspace(limits)).annotations()

    def _fields(self) -> Hashable:
        document = self.document
        # The files that a path leads to may have changed since another document read them.
        return (
            self._reading,
            document.dialect,
            document.path and document,
            snapshot((document.contents, document.resources)),
        )

    def _open(self, workspace: Workspace, syntax: Syntax | None = None) -> Fragment:
        document = self.document
        if document.path is None:  # Its index may be older than its contents, under which the result is kept.
            document = Document(document.contents, document.dialect, document.resources)
        return Translation(document, self._reading, workspace).fragment(syntax)


def read_exactly(constraint: Constraint) -> Constraint:
    """The constraint as validation reads it: every schema in it takes all that the standard calls valid."""
    if not isinstance(constraint, JsonSchema):
        return constraint._with_parts(read_exactly)
    exact = copy.copy(constraint)
    exact._reading = constraint._reading.exactly("any")
    return exact


def reread(constraint: JsonSchema, **options: Any) -> JsonSchema:
    """The same schema with other values for some fields of its `Reading`."""
    other = copy.copy(constraint)
    other._reading = constraint._reading._replace(**options)
    return other


def for_canvas(constraint: Constraint) -> Constraint:
    """With optional keys kept in their declared places. Else each set of them would be a state of the token graph."""
    if not isinstance(constraint, JsonSchema):
        return constraint._with_parts(for_canvas)
    return reread(constraint, key_order="strict") if constraint._reading.key_order == "declared" else constraint


def has_type(constraint: Constraint) -> bool:
    """Whether a schema in it came from a Python type."""
    if isinstance(constraint, JsonSchema):
        return constraint.document.adapter is not None
    found = []

    def visit(part: Constraint) -> Constraint:
        found.append(has_type(part))
        return part

    constraint._with_parts(visit)
    return any(found)
