"""Walk every subschema that can be reached, once, and report whatever is malformed with its JSON pointer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from constrain import automata
from constrain.errors import ConstraintError, InvalidError, UnsupportedError, placed_in
from constrain.guard import tick
from constrain.schema.document import Document
from constrain.schema.drafts import Dialect, Draft
from constrain.schema.logic.algebra import Algebra
from constrain.schema.logic.formula import (
    BARE_NUMBERS,
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Atom,
    Formula,
    Matches,
    Not,
    OneOf,
    Pattern,
    Reference,
)
from constrain.schema.sources.hints import BareNumber, Hinted, Language, Refusal
from constrain.schema.translation.keywords import LEAF_TYPES, TRANSLATORS
from constrain.schema.translation.scopes import SchemaPath, Scope, Scopes, Target, pointer
from constrain.schema.translation.site import Mentions, Site, brief

_REF_ALONE = frozenset(["$ref"])


class Translator:
    def __init__(
        self, document: Document, algebra: Algebra, *, formats: bool, nullable: bool, needs_agreement: bool
    ) -> None:
        """With `needs_agreement`, patterns and formats hold only where ECMA-262, Python and pydantic agree."""
        self.algebra, self.scopes = algebra, Scopes(document)
        self.formats, self.nullable, self.needs_agreement = formats, nullable, needs_agreement
        self.annotations: list[tuple[SchemaPath, str]] = []
        self.mentions = Mentions([], [], [], {}, [])

        self._targets: dict[tuple[str, str, Scope], Target] = {}
        self._references: dict[tuple[int, Scope], Reference] = {}
        self._referred: dict[Reference, Target] = {}
        self._untranslated: list[Reference] = []
        self._translated: dict[tuple[int, Scope], tuple[object, Formula]] = {}

    def formula(self, target: Target) -> Formula:
        """The formula of a schema whose own identifier is already in its scope."""
        formula = self._translate(*target)
        if self._untranslated:
            while self._untranslated:
                tick()
                reference = self._untranslated.pop()
                reference.target = self._translate(*self._referred[reference])
            self._refuse_endless_references()
        return formula

    def subschema(self, schema: Any, scope: Scope, path: SchemaPath) -> Formula:
        if type(schema) is dict and (formula := self._leaf(schema, scope.dialect, path)):
            return formula
        if isinstance(schema, dict) and ("$id" in schema or "id" in schema):
            scope = self.scopes.inside(schema, scope)
        return self.algebra.depth.call(self._translate, schema, scope, path)

    def target(self, site: Site, keyword: str) -> Target:
        if not isinstance(text := site.schema[keyword], str):
            raise site.invalid(keyword, "a URI reference")
        key = keyword, text, site.scope
        if key not in self._targets:
            self._targets[key] = self.scopes.follow(keyword, text, site.scope, (site.path, keyword))
        return self._targets[key]

    def reference(self, target: Target) -> Formula:
        """A schema's formula, without translating it yet: it may be the one that is being translated."""
        if (reference := self._references.get((id(target.schema), target.scope))) is None:
            reference = self._references[id(target.schema), target.scope] = Reference()
            self._referred[reference] = target
            self._untranslated.append(reference)
        return reference

    def pattern(self, source: str, path: SchemaPath) -> Pattern:
        try:
            if self.needs_agreement:
                pattern = Pattern(*automata.agreed_pattern(source))
            else:
                pattern = Pattern(term := automata.ecma_pattern(source), term)
        except ConstraintError as error:
            raise placed_in(pointer(path), error) from None
        self.mentions.patterns.setdefault(pattern, path)
        return pattern

    def _leaf(self, schema: dict[str, Any], dialect: Dialect, path: SchemaPath) -> Formula | None:
        """Half of all subschemas are a type with some prose. None for any other."""
        if type(name := schema.get("type")) is not str or name not in LEAF_TYPES or "$schema" in schema:
            return None
        for keyword, value in schema.items():
            if type(value) is not str or (keyword in dialect.keywords) != (keyword == "type"):
                return None
        for keyword in schema:
            if keyword != "type":
                self.annotations.append((path, keyword))
        return LEAF_TYPES[name][dialect.draft is Draft.DRAFT4]

    def _translate(self, schema: Any, scope: Scope, path: SchemaPath) -> Formula:
        if schema is True or schema is False:
            return TRUE if schema else FALSE
        if not isinstance(schema, dict):
            return self._hint(schema, path)
        if (known := self._translated.get(place := (id(schema), scope))) is not None:
            return known[1]
        if type(schema) is Hinted:
            both = schema.keywords, schema.hint if self.needs_agreement else schema.exact
            formula = self.algebra.all_of([self._translate(each, scope, path) for each in both])
            self._translated[place] = schema, formula
            return formula
        site = Site(self, schema, scope, path)
        in_force = _REF_ALONE if "$ref" in schema and site.is_bare_reference else scope.dialect.keywords
        translators: dict[Callable[[Site], Formula], None] = {}
        for keyword in schema:
            if keyword in in_force:
                translators[TRANSLATORS[keyword]] = None
            elif isinstance(schema[keyword], type):
                # As an unknown keyword, the field of {"name": str} would be ignored, and anything would pass.
                problem = f"{schema[keyword].__name__} is a Python type, which a schema cannot hold"
                remedy = 'Pass a dataclass or a pydantic model, or describe the fields under "properties"'
                raise InvalidError(pointer((path, keyword)), problem, remedy)
            else:
                self.annotations.append((path, keyword))
        parts = [translate(site) for translate in translators]
        formula = parts[0] if len(parts) == 1 else self.algebra.all_of(parts)
        self._translated[place] = schema, formula  # Holding the schema keeps its id its own.
        return formula

    def _hint(self, hint: object, path: SchemaPath) -> Formula:
        if type(hint) is BareNumber:
            return BARE_NUMBERS
        if type(hint) is Refusal:
            raise UnsupportedError(pointer(path), hint.problem, hint.remedy)
        if type(hint) is not Language:
            raise InvalidError(pointer(path), f"{brief(hint)} is not a schema", "Give an object, true or false")
        try:
            pattern = Pattern(term := hint.term(), term)
        except ConstraintError as error:
            raise placed_in(pointer(path), error) from None
        self.mentions.patterns.setdefault(pattern, path)
        return self.algebra.make(Matches, pattern)

    def _refuse_endless_references(self) -> None:
        """A reference that comes back to itself without going into a member or item gives no verdict."""
        is_finished: dict[Formula, bool] = {}
        stack: list[tuple[Formula, bool]] = [(reference, False) for reference in self._referred]
        trail: list[Formula] = []
        while stack:
            formula, is_leaving = stack.pop()
            if is_leaving:
                is_finished[trail.pop()] = True
            elif is_finished.get(formula) is False:
                reference = next(each for each in reversed(trail) if type(each) is Reference)
                raise endless_reference(self._referred[reference].path)
            elif formula not in is_finished and (parts := _in_place_parts(formula)):
                is_finished[formula] = False
                trail.append(formula)
                stack += [(formula, True), *[(part, False) for part in parts if not isinstance(part, Atom)]]


def endless_reference(path: SchemaPath) -> InvalidError:
    problem = "it refers to itself without going into a property or an item"
    return InvalidError(pointer(path), problem, "Remove the circular `$ref`")


def _in_place_parts(formula: Formula) -> tuple[Formula, ...]:
    if type(formula) is AllOf or type(formula) is AnyOf or type(formula) is OneOf:
        return formula.parts
    return (formula.target,) if type(formula) is Reference else (formula.part,) if type(formula) is Not else ()
