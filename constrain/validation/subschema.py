"""A subschema in its scope, with the keywords that are in force there.

Invariant: one schema in one scope is one object, so outcomes can be remembered by identity.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from constrain.locks import cached_property
from constrain.schema.document import Document
from constrain.schema.drafts import Draft
from constrain.schema.sources.hints import Hinted
from constrain.schema.sources.json_syntax import JsonNode
from constrain.schema.translation.scopes import Scope, Scopes, Target
from constrain.validation.values import equality_key, shown


class Fault(NamedTuple):
    """A value that a keyword rejects."""

    node: JsonNode
    message: str
    expected: tuple[str, ...] = ()
    """The types or values that would have done, where that is all that is wrong."""

    is_about_key: bool = False
    is_vague: bool = False
    """It says what the value should be, and not which of that kind's conditions it fails."""


class Schemas:
    """The subschemas of a well-formed document, made as they are reached, and the options for reading them."""

    def __init__(self, document: Document, *, formats: bool, nullable: bool) -> None:
        self.scopes, self.formats, self.nullable = Scopes(document), formats, nullable
        self._known: dict[tuple[int, Scope], Subschema] = {}
        self.root = self.at(self.scopes.root)

    def at(self, target: Target) -> Subschema:
        if (subschema := self._known.get(key := (id(target.schema), target.scope))) is None:
            subschema = self._known[key] = Subschema(self, target)
        else:
            subschema.is_shared = isinstance(target.schema, dict)
        return subschema


class Subschema:
    def __init__(self, schemas: Schemas, target: Target) -> None:
        self.schemas = schemas
        self.is_shared = False
        """Whether there are several ways to it, so that it may be asked about one value twice."""
        self.contents, self._scope, self.path = target
        self.written: dict[str, Any] = self.contents if isinstance(self.contents, dict) else {}
        """As a prompt shows it: with annotations, and without what a Python type enforces in its place."""
        if type(self.contents) is Hinted:
            keywords = self.contents.keywords
            self.contents = keywords | {"allOf": [*keywords.get("allOf", ()), self.contents.exact]}
        self.draft = self._scope.dialect.draft
        self._reached: dict[tuple[str | int, ...], Subschema] = {}
        self.keywords: dict[str, Any] = {}
        if isinstance(self.contents, dict):
            hides_the_rest = "$ref" in self.contents and self.draft <= Draft.DRAFT7
            in_force = {"$ref"} if hides_the_rest else self._scope.dialect.keywords
            self.keywords = {keyword: value for keyword, value in self.contents.items() if keyword in in_force}

    @cached_property
    def enumerated(self) -> frozenset[object]:
        return frozenset(map(equality_key, self.keywords["enum"]))

    @cached_property
    def shown_enum(self) -> tuple[str, ...]:
        return tuple(map(shown, self.keywords["enum"]))

    def child(self, *steps: str | int) -> Subschema:
        if steps not in self._reached:
            contents = self.contents
            for step in steps:
                contents = contents[step]
            scope = self.schemas.scopes.inside(contents, self._scope)
            self._reached[steps] = self.schemas.at(Target(contents, scope, (self.path, *steps)))
        return self._reached[steps]

    def follow(self, keyword: str) -> Subschema:
        """Where `$ref`, `$dynamicRef` or `$recursiveRef` leads from here."""
        steps = (keyword,)
        if steps not in self._reached:
            target = self.schemas.scopes.follow(keyword, self.keywords[keyword], self._scope, (self.path, keyword))
            self._reached[steps] = self.schemas.at(target)
        return self._reached[steps]
