"""`unevaluatedProperties` and `unevaluatedItems`, as ordinary formulas.

Each subschema that applies to the same value evaluates some keys or positions, on condition that it holds.
So for each key, or class of keys: one of the subschemas that would evaluate it holds, or else its value
satisfies the keyword's schema.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import combinations

from constrain import automata
from constrain.errors import LimitError
from constrain.schema.drafts import Draft
from constrain.schema.logic.formula import FALSE, TRUE, Formula, KeySet, Members, Pattern
from constrain.schema.logic.key_classes import key_classes
from constrain.schema.logic.sets import OrderedSet
from constrain.schema.logic.values import OBJECT
from constrain.schema.translation.scopes import Target, pointer
from constrain.schema.translation.site import LISTS, Site

_MOST_SUBSCHEMAS = 10_000
_MOST_OPTIONAL_CONTAINS = 10


def tuple_keywords(site: Site) -> tuple[str | None, str | None]:
    """The keyword that lists the first items' schemas, and the one for all the other items."""
    if site.has("items") and isinstance(site.schema["items"], LISTS):
        if site.has("prefixItems"):
            raise site.invalid("items", "a schema, as it must be beside `prefixItems`")
        return "items", "additionalItems" if site.has("additionalItems") else None
    return "prefixItems" if site.has("prefixItems") else None, "items" if site.has("items") else None


def unevaluated_properties(site: Site) -> Formula:
    algebra, value = site.algebra, site.child("unevaluatedProperties")
    if value is TRUE:
        return Members({}, invites_more=True)
    every_key: list[Formula] = []
    by_name: dict[str, list[Formula]] = {}
    by_pattern: dict[Pattern, list[Formula]] = {}
    for condition, other in _in_place(site):
        if other.has("additionalProperties") or (other is not site and other.has("unevaluatedProperties")):
            every_key.append(condition)
        for name in other.mapping("properties"):
            by_name.setdefault(name, []).append(condition)
        for source in other.mapping("patternProperties"):
            by_pattern.setdefault(other.pattern(source, "patternProperties", source), []).append(condition)

    clauses = []
    for name, conditions in by_name.items():
        matching = [
            each for pattern, more in by_pattern.items() if automata.matches(pattern.surely, name) for each in more
        ]
        clauses.append(algebra.any_of([algebra.member(name, value), *conditions, *matching]))
    names = OrderedSet.of(by_name)
    for verdicts in key_classes(tuple([pattern.surely for pattern in by_pattern]), algebra.limits):
        inside = tuple([pattern for pattern, is_in in zip(by_pattern, verdicts, strict=True) if is_in])
        keys = KeySet(inside, tuple([pattern for pattern in by_pattern if pattern not in inside]), names)
        members = Members({}, ((keys, value),), invites_more=value is not FALSE)
        clauses.append(algebra.any_of([members, *(each for pattern in inside for each in by_pattern[pattern])]))
    return algebra.any_of([algebra.all_of(clauses), *every_key])


def unevaluated_items(site: Site) -> Formula:
    algebra, value = site.algebra, site.child("unevaluatedItems")
    every_item: list[Formula] = []
    prefixes: list[tuple[Formula, int]] = []
    contained: list[tuple[Formula, Formula]] = []
    for condition, other in _in_place(site):
        listed, rest = tuple_keywords(other)
        if rest or (other is not site and other.has("unevaluatedItems")):
            every_item.append(condition)
        if listed:
            prefixes.append((condition, len(other.each_below(listed))))
        if other.has("contains") and other.scope.dialect.draft >= Draft.DRAFT2020:
            contained.append((condition, site.translator.reference(other.below("contains"))))

    value = algebra.any_of([value, *(item for condition, item in contained if condition is TRUE)])
    optional = [pair for pair in contained if pair[0] is not TRUE]
    if len(optional) > _MOST_OPTIONAL_CONTAINS:
        problem = f"it depends on more than {_MOST_OPTIONAL_CONTAINS} conditional uses of `contains`"
        raise LimitError(pointer((site.path, "unevaluatedItems")), problem, "Merge some of them")
    certain = max([length for condition, length in prefixes if condition is TRUE], default=0)
    ways = []
    for condition, length in [(TRUE, certain), *(prefix for prefix in prefixes if prefix[1] > certain)]:
        for chosen in (subset for size in range(len(optional) + 1) for subset in combinations(optional, size)):
            rest_item = algebra.any_of([value, *(item for _, item in chosen)])
            ways.append(
                algebra.all_of([condition, *(each for each, _ in chosen), algebra.items((TRUE,) * length, rest_item)])
            )
    return algebra.any_of([*ways, *every_item])


def _in_place(site: Site) -> Iterator[tuple[Formula, Site]]:
    """The site and each subschema that applies to the same value, with the condition on which it counts."""
    pending = deque([(TRUE, site)])
    for _ in range(_MOST_SUBSCHEMAS):
        if not pending:
            return
        condition, current = pending.popleft()
        if not current.is_bare_reference:
            yield condition, current
        for more, target in _applied(current):
            if isinstance(target.schema, dict):
                pending.append((site.algebra.both(condition, more), Site(site.translator, *target)))
    problem = f"it depends on more than {_MOST_SUBSCHEMAS:,} subschemas, or on itself"
    raise LimitError(pointer(site.path), problem, "List the properties beside the keyword")


def _applied(site: Site) -> Iterator[tuple[Formula, Target]]:
    holds = site.translator.reference
    yield from ((TRUE, target) for target in site.referred())
    if site.is_bare_reference:
        return
    yield from ((TRUE, target) for target in site.each_below("allOf"))
    yield from ((holds(target), target) for target in site.each_below("anyOf") + site.each_below("oneOf"))
    if site.has("if"):
        condition = holds(site.below("if"))
        for keyword, when in ("if", condition), ("then", condition), ("else", site.algebra.opposite(condition)):
            if site.has(keyword):
                yield when, site.below(keyword)
    for keyword in ("dependentSchemas", "dependencies"):
        for key in site.mapping(keyword):  # `required` alone is true of an array.
            yield site.algebra.both(site.algebra.kinds(OBJECT), site.algebra.required((key,))), site.below(keyword, key)
