"""The keywords that judge a value without a subschema: one small function for each kind.

Invariant: an array or object that is still open is faulted only for what no continuation can mend.
"""

import operator
from collections.abc import Callable, Iterator
from decimal import Decimal

from constrain.automata import ecma_pattern, matches
from constrain.schema.drafts import Draft
from constrain.schema.formats import string_format
from constrain.schema.sources.hints import BareNumber, Language
from constrain.schema.sources.json_syntax import JsonNode, JsonNumber
from constrain.validation.subschema import Fault, Subschema
from constrain.validation.values import equality_key, exact, is_multiple, listed, look_alike_note, shown, type_names

Assertion = Callable[[Subschema, str, JsonNode], Iterator[Fault]]

TYPE_PHRASES = {
    "null": "null",
    "boolean": "a boolean",
    "string": "a string",
    "number": "a number",
    "integer": "an integer",
    "array": "an array",
    "object": "an object",
}
_BOUNDS = {
    "minimum": (operator.ge, "at least"),
    "maximum": (operator.le, "at most"),
    "exclusiveMinimum": (operator.gt, "more than"),
    "exclusiveMaximum": (operator.lt, "less than"),
}
_SIZES = {"Length": (str, "character"), "Items": (list, "item"), "Properties": (dict, "key")}


def mismatch(node: JsonNode, expected: tuple[str, ...]) -> Fault:
    found = shown(node)
    message = f"expected {listed(expected) or 'nothing'}, found {found}{look_alike_note(found, expected)}"
    return Fault(node, message, expected, is_vague=True)


def with_noun(count: int | float | Decimal, noun: str) -> str:
    return f"{shown(count)} {noun}{'' if count == 1 else 's'}"


def _type(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    types = schema.keywords[keyword]
    types = [types] if isinstance(types, str) else list(types)
    if schema.schemas.nullable and schema.contents.get("nullable") is True and "null" not in types:
        types.append("null")
    if type_names[type(node.value)] not in types and not ("integer" in types and _is_integer(node, schema)):
        yield mismatch(node, tuple(TYPE_PHRASES[name] for name in types))


def _is_integer(node: JsonNode, schema: Subschema) -> bool:
    if not isinstance(node.value, JsonNumber):
        return False
    if node.value.text.removeprefix("-").isdigit():
        return True
    return schema.draft > Draft.DRAFT4 and is_multiple(exact(node.value), Decimal(1))


def _enum(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    if not node.is_open and equality_key(node) not in schema.enumerated:
        yield mismatch(node, schema.shown_enum)


def _const(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    if not node.is_open and equality_key(node) != equality_key(schema.keywords[keyword]):
        yield mismatch(node, (shown(schema.keywords[keyword]),))


def _bound(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    bound = schema.keywords[keyword]
    if isinstance(node.value, JsonNumber) and not isinstance(bound, bool):
        # In draft 4, `exclusiveMinimum: true` only changes what `minimum` means.
        exclusive = f"exclusive{keyword.capitalize()}"
        holds, phrase = _BOUNDS[exclusive if schema.keywords.get(exclusive) is True else keyword]
        if not holds(exact(node.value), exact(bound)):
            yield Fault(node, f"expected {phrase} {shown(bound)}, found {shown(node)}")


def _multiple_of(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    divisor = schema.keywords[keyword]
    if isinstance(node.value, JsonNumber) and not is_multiple(exact(node.value), exact(divisor)):
        yield Fault(node, f"expected a multiple of {shown(divisor)}, found {shown(node)}")


def _size(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    kind, noun = _SIZES[keyword[3:]]
    if type(node.value) is kind:
        size, bound = len(node.value), schema.keywords[keyword]
        if keyword.startswith("max") and size > bound:
            yield Fault(node, f"expected at most {with_noun(bound, noun)}, found {size}")
        elif keyword.startswith("min") and size < bound and not node.is_open:
            yield Fault(node, f"expected at least {with_noun(bound, noun)}, found {size}")


def _pattern(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    pattern = schema.keywords[keyword]
    if isinstance(node.value, str) and not matches(ecma_pattern(pattern), node.value):
        yield Fault(node, f"{shown(node)} does not match the pattern {pattern}")


def _format(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    name = schema.keywords[keyword]
    if schema.schemas.formats and isinstance(node.value, str) and isinstance(name, str):
        known = string_format(name)
        if known is not None and not known.is_valid(node.value):
            yield Fault(node, f"{shown(node)} is not a valid {name}")


def hint_faults(hint: object, node: JsonNode) -> Iterator[Fault]:
    """For what stands in place of a subschema in the hints of a Python type."""
    if isinstance(hint, Language) and isinstance(node.value, str) and not matches(hint.term(), node.value):
        yield Fault(node, f"{shown(node)} is not {hint.name}", is_vague=True)
    if (
        isinstance(hint, BareNumber)
        and isinstance(node.value, JsonNumber)
        and not node.value.text.lstrip("-").isdigit()
    ):
        yield Fault(node, f"expected no point and no exponent, found {shown(node)}")


def _unique_items(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    if schema.keywords[keyword] and isinstance(node.value, list):
        first_seen: dict[object, JsonNode] = {}
        for item in node.value:
            if not item.is_open and (first := first_seen.setdefault(equality_key(item), item)) is not item:
                yield Fault(item, f"items must be unique, but this one repeats item {first.key}")


def _required(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    if isinstance(node.value, dict) and not node.is_open:
        for key in schema.keywords[keyword]:
            if key not in node.value:
                yield Fault(node, f"the required key {shown(key)} is missing")


def _dependent_required(schema: Subschema, keyword: str, node: JsonNode) -> Iterator[Fault]:
    if isinstance(node.value, dict) and not node.is_open:
        for trigger, keys in schema.keywords[keyword].items():
            if trigger in node.value and isinstance(keys, list | tuple):
                for key in keys:
                    if key not in node.value:
                        yield Fault(node, f"the key {shown(key)} is missing, and {shown(trigger)} requires it")


ASSERTIONS: dict[str, Assertion] = {
    "type": _type,
    "enum": _enum,
    "const": _const,
    **dict.fromkeys(_BOUNDS, _bound),
    "multipleOf": _multiple_of,
    **{side + name: _size for side in ("min", "max") for name in _SIZES},
    "pattern": _pattern,
    "format": _format,
    "uniqueItems": _unique_items,
    "required": _required,
    "dependentRequired": _dependent_required,
    "dependencies": _dependent_required,
}
