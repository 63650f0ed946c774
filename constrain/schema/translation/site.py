"""One schema object, as its keywords' translators see it: checked access to values and subschemas."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any, NamedTuple, Protocol

from constrain.errors import InvalidError, LimitError
from constrain.schema.drafts import Draft
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import Formula, Pattern
from constrain.schema.logic.values import ARRAY, NUMBER, OBJECT, STRING, Constant, Rational, rational
from constrain.schema.translation.scopes import SchemaPath, Scope, Scopes, Target, pointer

LISTS = list, tuple


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 10_000 else f"{Decimal(x):.3e}"


_BRIEF = _Brief()
_BRIEF.maxlevel, _BRIEF.maxstring, _BRIEF.maxother = 2, 60, 60


def brief(value: object) -> str:
    """For a message. `repr` fails on a value that is deep, and on a very long integer."""
    return _BRIEF.repr(value)[:60]


class Mentions(NamedTuple):
    """What the walk has met, for those who need to know what output may have to contain."""

    names: list[str]
    constants: list[Collection[Constant]]
    numbers: list[Rational]
    patterns: dict[Pattern, SchemaPath]
    loose_bounds: list[Rational]
    """Those that everyday numbers meet, which are not among `numbers`."""

    def scalars(self) -> Iterator[str | Rational]:
        """Those in constants, and the numbers of other keywords."""
        yield from self.numbers
        pending = [value for constants in self.constants for value in constants]
        while pending:
            kind, payload = pending.pop()
            if kind in (STRING, NUMBER):
                yield payload
            elif kind == ARRAY:
                pending += payload
            elif kind == OBJECT:
                pending += [each for key, value in payload for each in ((STRING, key), value)]


class Translating(Protocol):
    """What a keyword may ask of the translator, which in turn calls the keywords."""

    algebra: Algebra
    scopes: Scopes
    formats: bool
    nullable: bool
    needs_agreement: bool
    annotations: list[tuple[SchemaPath, str]]
    mentions: Mentions

    def subschema(self, schema: Any, scope: Scope, path: SchemaPath) -> Formula: ...

    def target(self, site: Site, keyword: str) -> Target: ...

    def reference(self, target: Target) -> Formula: ...

    def pattern(self, source: str, path: SchemaPath) -> Pattern: ...


class Site:
    __slots__ = ("algebra", "path", "schema", "scope", "translator")

    def __init__(self, translator: Translating, schema: dict[str, Any], scope: Scope, path: SchemaPath) -> None:
        self.algebra: Algebra = translator.algebra
        self.schema: dict[str, Any] = schema
        self.translator, self.scope, self.path = translator, scope, path

    def has(self, keyword: str) -> bool:
        return keyword in self.schema and keyword in self.scope.dialect.keywords

    @property
    def is_bare_reference(self) -> bool:
        """Up to draft 7, `$ref` hides the keywords beside it."""
        return "$ref" in self.schema and self.scope.dialect.draft <= Draft.DRAFT7

    def below(self, keyword: str, *segments: str | int) -> Target:
        schema = self.schema[keyword][segments[0]] if segments else self.schema[keyword]
        scope = self.translator.scopes.inside(schema, self.scope) if isinstance(schema, dict) else self.scope
        return Target(schema, scope, (self.path, keyword, *segments))

    def each_below(self, keyword: str) -> list[Target]:
        return [self.below(keyword, index) for index in self._indices(keyword)] if self.has(keyword) else []

    def referred(self) -> list[Target]:
        return [
            self.translator.target(self, name) for name in ("$ref", "$recursiveRef", "$dynamicRef") if self.has(name)
        ]

    def invalid(self, keyword: str, expected: str, *segments: str | int) -> InvalidError:
        value = self.schema[keyword]
        for segment in segments:
            value = value[segment]
        where = pointer((self.path, keyword, *segments))
        return InvalidError(where, f"{brief(value)} is not {expected}", f"Give {expected}")

    def child(self, keyword: str) -> Formula:
        return self.translator.subschema(self.schema[keyword], self.scope, (self.path, keyword))

    def child_at(self, keyword: str, segment: str | int) -> Formula:
        return self.translator.subschema(self.schema[keyword][segment], self.scope, (self.path, keyword, segment))

    def named_children(self, keyword: str) -> dict[str, Formula]:
        subschema, scope, path = self.translator.subschema, self.scope, self.path
        return {name: subschema(each, scope, (path, keyword, name)) for name, each in self.mapping(keyword).items()}

    def children(self, keyword: str) -> list[Formula]:
        return [self.child_at(keyword, index) for index in self._indices(keyword)]

    def _indices(self, keyword: str) -> range:
        if not isinstance(self.schema[keyword], LISTS):
            raise self.invalid(keyword, "a list of schemas")
        return range(len(self.schema[keyword]))

    def mapping(self, keyword: str) -> dict[str, Any]:
        """Empty if the keyword is absent."""
        if not self.has(keyword):
            return {}
        value = self.schema[keyword]
        if not isinstance(value, dict) or not all(map(str.__instancecheck__, value)):
            raise self.invalid(keyword, "an object with string keys")
        self.translator.mentions.names.extend(value)
        return value

    def names(self, keyword: str, *segments: str) -> tuple[str, ...]:
        value = self.schema[keyword][segments[0]] if segments else self.schema[keyword]
        if not isinstance(value, LISTS) or not all(map(str.__instancecheck__, value)):
            raise self.invalid(keyword, "a list of property names", *segments)
        self.translator.mentions.names.extend(value)
        return tuple(dict.fromkeys(value))

    def number(self, keyword: str) -> Rational:
        if type(value := self.schema[keyword]) is int:
            return value
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise self.invalid(keyword, "a number")
        if not isinstance(value, int) and not Decimal(value).is_finite():
            raise self.invalid(keyword, "a finite number")
        try:
            return rational(value)
        except LimitError as error:
            raise LimitError(pointer((self.path, keyword)), error.problem, error.remedy) from None

    def count(self, keyword: str) -> int | None:
        """None if the keyword is absent."""
        if not self.has(keyword):
            return None
        if not isinstance(count := self.number(keyword), int) or count < 0:
            raise self.invalid(keyword, "a whole number that is not negative")
        return count

    def pattern(self, source: str, *segments: str) -> Pattern:
        return self.translator.pattern(source, (self.path, *segments))
