"""Tell from the outline of a large schema that its shortest value is past `Limits.instance_length`.

The solver finds that out too, but only once every subschema is translated, which takes seconds for megabytes. This
visits just the parts that a value must have, and stops when they add up to the limit.

Invariant: it refuses nothing that the solver would take. So what it cannot tell counts as one character, and an array
or an object is measured as the solver does it: by its values, without its own keys and commas.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from math import inf
from typing import Any

from constrain.automata import UNBOUNDED, ecma_pattern
from constrain.errors import ConstraintError, LimitError
from constrain.guard import tick
from constrain.lengths import least_of_pattern
from constrain.schema.translation.scopes import Scope
from constrain.schema.translation.site import LISTS, Site, Translating
from constrain.schema.translation.unevaluated import tuple_keywords

_DEEPEST = 40
_MOST_ALTERNATIVES = 100  # Each takes a visit and adds nothing.
_QUICKER_TO_READ = 200  # Characters of a pattern. Up to here, reading beats an outline.
_FREE_VALUE = len("null")  # What the solver writes where no keyword applies.
_SHORTEST_OF_TYPE = {"null": 4, "boolean": 4, "string": 2, "array": 2, "object": 2}
# Beside these alone, a value and each of its items or members has one schema.
_SEPARATE = frozenset(["type", "properties", "required", "prefixItems", "items", "minItems", "maxItems"])
_SEPARATE |= {"minLength", "maxLength", "pattern"}
# Without these, only a subschema's type tells how long its value is.
_TELLING = frozenset(["$ref", "$schema", "allOf", "anyOf", "oneOf", "const", "enum", "nullable"])
_TELLING |= {"required", "minItems", "minLength", "pattern"}


def refuse_overlong(translator: Translating) -> None:
    limit = translator.algebra.limits.instance_length
    schema, scope, path = translator.scopes.root
    if type(schema) is dict and _Outline(limit).least(Site(translator, schema, scope, path), True, 0) == inf:
        raise LimitError.exceeded("instance_length", limit, "the shortest valid value")


def _least_of_pattern(pattern: str) -> float:
    if len(pattern) > _QUICKER_TO_READ:
        return least_of_pattern(pattern, 0)
    with suppress(ConstraintError):  # The translator says where.
        if (length := ecma_pattern(pattern).min_length) < UNBOUNDED:  # Otherwise it matches nothing.
            return length
    return 0


class _Outline:
    """Its methods give a lower bound on the length of a value, or infinity for one that the solver would refuse."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._known: dict[tuple[int, Scope, bool], float] = {}
        self._of_values: dict[int, float] = {}

    def least(self, site: Site, is_alone: bool, depth: int) -> float:
        """`is_alone` says that no other schema applies to the same value."""
        if (place := (id(site.schema), site.scope, is_alone)) not in self._known:
            self._known[place] = 1  # For a reference that comes back here.
            if depth < _DEEPEST:
                self._known[place] = self._measured(site, is_alone, depth + 1)
        return self._known[place]

    def _measured(self, site: Site, is_alone: bool, depth: int) -> float:
        in_force = site.schema.keys() & ({"$ref"} if site.is_bare_reference else site.scope.dialect.keywords)
        found: list[float] = [1]
        if "$ref" in in_force:
            schema, scope, path = site.translator.target(site, "$ref")
            if type(schema) is dict:
                target = Site(site.translator, schema, scope, path)
                found.append(self.least(target, is_alone and len(in_force) == 1, depth))
        if "type" in in_force and not (site.translator.nullable and site.schema.get("nullable")):
            found.append(self._typed(site, is_alone and in_force <= _SEPARATE, depth))
        if "const" in in_force:
            found.append(self._written(site.schema["const"], depth))
        for keyword in in_force & {"enum", "allOf", "anyOf", "oneOf"}:
            if isinstance(listed := site.schema[keyword], LISTS) and 0 < len(listed) <= _MOST_ALTERNATIVES:
                lengths = [
                    self._written(each, depth) if keyword == "enum" else self._below(site, False, depth, keyword, index)
                    for index, each in enumerate(listed)
                ]
                found.append(max(lengths) if keyword == "allOf" else min(lengths))
        return max(found)

    def _typed(self, site: Site, is_alone: bool, depth: int) -> float:
        match site.schema["type"]:
            case "string":
                pattern = site.schema["pattern"] if site.has("pattern") else None
                length = max(site.count("minLength") or 0, _least_of_pattern(pattern) if type(pattern) is str else 0)
                # The solver takes a string of any length from a `const`, which another schema may have.
                return inf if length > self._limit and is_alone else length + 2
            case "array":
                (listed, rest), count = tuple_keywords(site), site.count("minItems") or 0
                head = min(count, len(site.schema[listed])) if listed and isinstance(site.schema[listed], LISTS) else 0
                each = self._below(site, is_alone, depth, rest) if rest and count > head else 1
                first = (self._below(site, is_alone, depth, listed or "", index) for index in range(head))
                return self._container(count, chain([each * min(count - head, self._limit + 1)], first))
            case "object" if site.has("required"):
                names, declared = site.names("required"), site.mapping("properties")
                free = _FREE_VALUE if is_alone else 1
                values = (
                    self._below(site, is_alone, depth, "properties", name) if name in declared else free
                    for name in names
                )
                return self._container(len(names), values, names)
        return _of_type(site.schema["type"])

    def _below(self, site: Site, is_alone: bool, depth: int, keyword: str, *segment: str | int) -> float:
        schema = site.schema[keyword][segment[0]] if segment else site.schema[keyword]
        if schema is True or (type(schema) is dict and not schema):
            return _FREE_VALUE if is_alone else 1
        if type(schema) is not dict:
            return 1
        if _TELLING.isdisjoint(schema):  # There may be a million such, and a Site is slow.
            return _of_type(schema.get("type")) if site.has("type") else 1
        return self.least(Site(site.translator, *site.below(keyword, *segment)), is_alone, depth)

    def _written(self, value: Any, depth: int) -> float:
        if type(value) is int:
            return len(str(value)) if abs(value) < 10**15 else 1
        if isinstance(value, dict | list | tuple) and depth < _DEEPEST:
            if id(value) not in self._of_values:
                values, keys = (value.values(), map(str, value)) if isinstance(value, dict) else (value, ())
                lengths = (self._written(each, depth + 1) for each in values)
                self._of_values[id(value)] = self._container(len(value), lengths, keys)
            return self._of_values[id(value)]
        return len(value) + 2 if type(value) is str else 4 if value is None or type(value) is bool else 1

    def _container(self, count: int, lengths: Iterable[float], keys: Iterable[str] = ()) -> float:
        tick()
        total: float = 0
        if count > self._limit or any((total := total + length) > self._limit for length in lengths):
            return inf
        return total + count + 1 + sum(len(key) + len('"":') for key in keys)


def _of_type(name: object) -> int:
    return _SHORTEST_OF_TYPE.get(name, 1) if type(name) is str else 1
