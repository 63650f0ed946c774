"""One small function for each keyword, or for keywords that only have a meaning together."""

from __future__ import annotations

from collections.abc import Callable
from difflib import get_close_matches

from constrain.errors import InvalidError
from constrain.limits import DEFAULT_LIMITS
from constrain.schema.drafts import Draft
from constrain.schema.formats import string_format
from constrain.schema.logic.formula import (
    BARE_INTEGERS,
    BARE_NUMBERS,
    FALSE,
    INTEGERS,
    KIND_SETS,
    TRUE,
    WHOLE_NUMBERS,
    Formula,
    Items,
    KeySet,
    Matches,
    Numbers,
    OneOf,
    Pattern,
    Unique,
)
from constrain.schema.logic.pieces import Piece
from constrain.schema.logic.sets import OrderedSet
from constrain.schema.logic.values import ARRAY, FALSE_KIND, NULL, NUMBER, OBJECT, STRING, TRUE_KIND, constant
from constrain.schema.sources.size import least_written_size, limits_for_size
from constrain.schema.translation.overlong import refuse_overlong
from constrain.schema.translation.property_names import property_names
from constrain.schema.translation.scopes import pointer
from constrain.schema.translation.site import LISTS, Site, brief
from constrain.schema.translation.unevaluated import tuple_keywords, unevaluated_items, unevaluated_properties

_MOSTLY_SHARED = 100
_TYPES = {
    "null": NULL,
    "boolean": TRUE_KIND | FALSE_KIND,
    "integer": NUMBER,
    "number": NUMBER,
    "string": STRING,
    "array": ARRAY,
    "object": OBJECT,
}
_TYPES_ELSEWHERE = {"float": "number", "double": "number", "list": "array", "dict": "object", "none": "null"}
LEAF_TYPES: dict[str, tuple[Formula, Formula]] = {name: (KIND_SETS[kinds],) * 2 for name, kinds in _TYPES.items()}
"""The formula of each type by itself, and that in draft 4. All schemas share them."""
LEAF_TYPES["integer"] = INTEGERS, BARE_INTEGERS


def _type(site: Site) -> Formula:
    names = site.schema["type"]
    if type(names) is str and names in LEAF_TYPES and not site.translator.nullable:
        return LEAF_TYPES[names][site.scope.dialect.draft is Draft.DRAFT4]
    names = names if isinstance(names, LISTS) else (names,)
    kinds = NULL if site.translator.nullable and site.schema.get("nullable") is True else 0
    for name in names:
        if not isinstance(name, str) or name not in _TYPES:
            raise InvalidError(pointer((site.path, "type")), f"there is no type {brief(name)}", _type_remedy(name))
        kinds |= _TYPES[name]
    if "integer" in names and "number" not in names:
        integer = BARE_NUMBERS if site.scope.dialect.draft is Draft.DRAFT4 else WHOLE_NUMBERS
        return site.algebra.both(site.algebra.kinds(kinds), integer)
    return site.algebra.kinds(kinds)


def _type_remedy(name: object) -> str:
    if name is None:  # As YAML reads a bare null.
        return 'Write "null" in quotes'
    word = name[:20].lower() if isinstance(name, str) else ""
    guesses = [_TYPES_ELSEWHERE[word]] if word in _TYPES_ELSEWHERE else get_close_matches(word, _TYPES, cutoff=0.5)
    return f"Use {guesses[0]!r}" if guesses else f"Use one of {', '.join(_TYPES)}"


def _constants(site: Site, keyword: str, values: object) -> Formula:
    if not isinstance(values, LISTS):
        raise site.invalid(keyword, "a list of values")
    if not {dict, list, tuple}.isdisjoint(map(type, values)):
        limits = max(site.algebra.limits, DEFAULT_LIMITS, key=lambda each: each.size)  # This is only for a runaway.
        limits_for_size(written := least_written_size(values, limits), limits)
        if 0 < _MOSTLY_SHARED * site.algebra.workspace.size < written:  # A small schema that is slow to translate.
            refuse_overlong(site.translator)
    try:
        constants = OrderedSet.of([(STRING, value) if type(value) is str else constant(value) for value in values])
    except (ValueError, RecursionError) as error:
        raise InvalidError(pointer((site.path, keyword)), str(error), "Give plain JSON values") from None
    site.translator.mentions.constants.append(constants)
    return site.algebra.among(constants)


def _bounds(site: Site) -> Formula:
    pieces = []
    for inclusive, exclusive, sign in ("minimum", "exclusiveMinimum", 1), ("maximum", "exclusiveMaximum", -1):
        # Draft 4's flag and the later drafts' number cannot be mistaken for each other, so both always work.
        flag = site.schema.get(exclusive)
        for keyword in (inclusive,) if isinstance(flag, bool) else (inclusive, exclusive):
            if site.has(keyword):
                bound, is_open = site.number(keyword), keyword == exclusive or flag is True
                pieces.append(Piece(bound, is_open) if sign > 0 else Piece(high=bound, high_is_open=is_open))
                # Output needs more digits only for a bound that pushes it away from the everyday sizes.
                if (sign * bound > 1) or -1 < sign * bound < 0:
                    site.translator.mentions.numbers.append(bound)
                else:
                    site.translator.mentions.loose_bounds.append(bound)
    return site.algebra.all_of([site.algebra.make(Numbers, piece) for piece in pieces])


def _multiple_of(site: Site) -> Formula:
    if (step := site.number("multipleOf")) <= 0:
        raise site.invalid("multipleOf", "a number above zero")
    site.translator.mentions.numbers.append(step)
    return site.algebra.make(Numbers, Piece(step=step))


def _size(kind: int, noun: str) -> Callable[[Site], Formula]:
    least, most = "min" + noun, "max" + noun
    return lambda site: site.algebra.size(kind, site.count(least) or 0, site.count(most))


def _pattern(site: Site) -> Formula:
    if not isinstance(source := site.schema["pattern"], str):
        raise site.invalid("pattern", "a string")
    return site.algebra.make(Matches, site.pattern(source, "pattern"))


def _format(site: Site) -> Formula:
    name, translator, algebra = site.schema["format"], site.translator, site.algebra
    if (known := string_format(name) if translator.formats and isinstance(name, str) else None) is None:
        translator.annotations.append((site.path, f"format: {name if isinstance(name, str) else brief(name)}"))
        return TRUE
    pattern = Pattern(known.agreed if translator.needs_agreement else known.exact, known.possible)
    translator.mentions.patterns.setdefault(pattern, (site.path, "format"))
    return algebra.both(algebra.make(Matches, pattern), algebra.size(STRING, 0, known.max_length))


def _items(site: Site) -> Formula:
    listed, rest = tuple_keywords(site)
    if listed is None and rest is None:
        return TRUE
    return site.algebra.make(Items, tuple(site.children(listed)) if listed else (), site.child(rest) if rest else TRUE)


def _contains(site: Site) -> Formula:
    low = site.count("minContains")
    return site.algebra.contains(site.child("contains"), 0, 1 if low is None else low, site.count("maxContains"))


def _unique_items(site: Site) -> Formula:
    if not isinstance(is_unique := site.schema["uniqueItems"], bool):
        raise site.invalid("uniqueItems", "true or false")
    return site.algebra.make(Unique) if is_unique else TRUE


def _properties(site: Site) -> Formula:
    named, rules = site.named_children("properties"), list[tuple[KeySet, Formula]]()
    for source in site.mapping("patternProperties") if "patternProperties" in site.schema else ():
        keys = KeySet(inside=(site.pattern(source, "patternProperties", source),))
        rules.append((keys, site.child_at("patternProperties", source)))
    others = site.child("additionalProperties") if site.has("additionalProperties") else None
    if others is not None and others is not TRUE:
        rules.append((KeySet(outside=tuple([keys.inside[0] for keys, _ in rules]), names=OrderedSet.of(named)), others))
    return site.algebra.members(named, tuple(rules), invites_more=others is not None and others is not FALSE)


def _required(site: Site) -> Formula:
    if isinstance(site.schema["required"], bool):
        problem = "`required` is true or false here, as in draft 3"
        remedy = "List the property's name under `required` in the object that has it"
        raise InvalidError(pointer((site.path, "required")), problem, remedy)
    return site.algebra.required(site.names("required"))


def _dependent(keyword: str) -> Callable[[Site], Formula]:
    def translate(site: Site) -> Formula:
        algebra, clauses = site.algebra, []
        for key, value in site.mapping(keyword).items():
            if keyword == "dependentRequired" or (keyword == "dependencies" and isinstance(value, LISTS)):
                consequence = algebra.required(site.names(keyword, key))
            else:
                consequence = site.child_at(keyword, key)
            clauses.append(algebra.any_of([algebra.member(key, FALSE), consequence]))
        return algebra.all_of(clauses)

    return translate


def _one_of(site: Site) -> Formula:
    branches = site.children("oneOf")
    kinds = site.algebra.any_of(branches).kinds
    return site.algebra.make(OneOf, tuple(branches), kinds) if kinds else FALSE


def _if(site: Site) -> Formula:
    algebra, condition = site.algebra, site.child("if")
    when_true = algebra.any_of([algebra.opposite(condition), site.child("then")]) if site.has("then") else TRUE
    when_false = algebra.any_of([condition, site.child("else")]) if site.has("else") else TRUE
    return algebra.both(when_true, when_false)


def _reference(keyword: str) -> Callable[[Site], Formula]:
    return lambda site: site.translator.reference(site.translator.target(site, keyword))


def _with_others(_: Site) -> Formula:
    return TRUE


TRANSLATORS: dict[str, Callable[[Site], Formula]] = {
    "type": _type,
    "enum": lambda site: _constants(site, "enum", site.schema["enum"]),
    "const": lambda site: _constants(site, "const", [site.schema["const"]]),
    **dict.fromkeys(["minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"], _bounds),
    "multipleOf": _multiple_of,
    **dict.fromkeys(["minLength", "maxLength"], _size(STRING, "Length")),
    "pattern": _pattern,
    "format": _format,
    **dict.fromkeys(["prefixItems", "items", "additionalItems"], _items),
    **dict.fromkeys(["minItems", "maxItems"], _size(ARRAY, "Items")),
    "contains": _contains,
    "uniqueItems": _unique_items,
    "unevaluatedItems": unevaluated_items,
    **dict.fromkeys(["properties", "patternProperties", "additionalProperties"], _properties),
    **dict.fromkeys(["minProperties", "maxProperties"], _size(OBJECT, "Properties")),
    "required": _required,
    "propertyNames": property_names,
    **{keyword: _dependent(keyword) for keyword in ("dependencies", "dependentRequired", "dependentSchemas")},
    "unevaluatedProperties": unevaluated_properties,
    "allOf": lambda site: site.algebra.all_of(site.children("allOf")),
    "anyOf": lambda site: site.algebra.any_of(site.children("anyOf")),
    "oneOf": _one_of,
    "not": lambda site: site.algebra.opposite(site.child("not")),
    "if": _if,
    **dict.fromkeys(["then", "else", "minContains", "maxContains"], _with_others),
    **{keyword: _reference(keyword) for keyword in ("$ref", "$recursiveRef", "$dynamicRef")},
}
