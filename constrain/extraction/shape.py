"""What there is to ask about a schema: its leaves, and the records and lists that they stand in.

A shape has the members of every branch of a union, and knows no condition between them. It only proposes. What is
valid is for `ValueSlot` to say.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import regex

from constrain.constraints import JsonSchema
from constrain.errors import InvalidError, LimitError
from constrain.extraction.quote import KEYWORD
from constrain.validation.subschema import Schemas, Subschema

MOST_FIELDS, MOST_LEVELS = 2000, 40
_REFERENCES = "$ref", "$dynamicRef", "$recursiveRef"
_TIME_FORMATS = {"date": "2024-11-21", "time": "09:30:00", "date-time": "2024-11-21T09:30:00", "duration": ""}
_KEYWORDS_OF_NUMBERS = "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"
_BETWEEN_WORDS = regex.compile(r"[\s_:-]+|(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})")

Key: TypeAlias = str | int
Path: TypeAlias = tuple[Key, ...]


@dataclass(eq=False, kw_only=True)
class Shape:
    name: str = ""
    """Its key, in plain words."""

    description: str = ""
    is_required: bool = False
    defaults_to_null: bool = False


@dataclass(eq=False, kw_only=True)
class Leaf(Shape):
    options: list[str] = field(default_factory=list)
    """The JSON of each listed value, but null."""

    kinds: tuple[str, ...] = ()
    """What it can be besides: "string", "number", or the format of a time. Empty for an enum or a boolean."""

    is_quoted: bool = True


@dataclass(eq=False, kw_only=True)
class RecordShape(Shape):
    members: dict[Key, Shape] = field(default_factory=dict)
    """A tuple's go by their index."""

    @property
    def is_tuple(self) -> bool:
        return 0 in self.members


@dataclass(eq=False, kw_only=True)
class Series(Shape):
    """Read one item after another. A map's item is a record of "name" and "value".

    A record that contains itself, as `manager: Person | None` does, is a series of at most one.
    """

    item: Shape
    kind: Literal["array", "map", "single"] = "array"
    most: float = float("inf")


def check_breadth(schema: JsonSchema) -> None:
    """A look at the outermost fields, before the schema is compiled."""
    declared = schema.schema.get("properties") if isinstance(schema.schema, dict) else None
    if isinstance(declared, dict) and sum([each is not False for each in declared.values()]) > MOST_FIELDS:
        raise _too_large()


def _too_large() -> LimitError:
    problem = f"it has more than {MOST_FIELDS:,} fields or {MOST_LEVELS} levels, and each field is a question"
    return LimitError("schema", problem, "Extract its parts in separate calls")


def shape_of(schema: JsonSchema) -> Shape:
    root = Schemas(schema.document, formats=schema.formats, nullable=schema.nullable).root
    node = _Reader().node([root], is_quoted=True, depth=0)
    node.is_required = True
    if not isinstance(node, RecordShape) or node.is_tuple:
        title = _annotation(_applying([root]), "title")
        node.name = in_words(title) if isinstance(title, str) else "value" if isinstance(node, Leaf) else "item"
    return node


def in_words(key: str) -> str:
    return " ".join(filter(None, _BETWEEN_WORDS.split(key))).lower() or "value"


def joined(*words: object) -> str:
    return " ".join(str(word) for word in words if word != "")


def parts_of(node: Shape, label: str = "", path: Path = ()) -> Iterator[tuple[Path, str, Leaf | Series]]:
    """The leaves and series in a record and in its records, each with the words that name it."""
    if isinstance(node, RecordShape):
        for key, member in node.members.items():
            yield from parts_of(member, joined(label, member.name), (*path, key))
    else:
        assert isinstance(node, Leaf | Series)
        yield path, label, node


def as_json(value: Any) -> str:
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=float)


class _Reader:
    def __init__(self) -> None:
        self._open: dict[frozenset[int], RecordShape | Series] = {}
        self._count = -1  # The root is no field.

    def node(self, sources: list[Subschema], is_quoted: bool, depth: int) -> Shape:
        self._count += 1
        if self._count > MOST_FIELDS or depth > MOST_LEVELS:
            raise _too_large()
        schemas = _applying(sources)
        if (mark := _annotation(schemas, KEYWORD)) is not None and type(mark) is not bool:
            raise InvalidError(f"schema, {KEYWORD}", f"{mark!r:.60} is not a boolean", "Write true or false")
        node = self._bare(sources, schemas, is_quoted if mark is None else mark, depth + 1)
        node.description = " ".join(str(_annotation(schemas, "description") or "").split())
        node.defaults_to_null = any(each.written.get("default", 0) is None for each in sources)
        return node

    def _bare(self, sources: list[Subschema], schemas: list[Subschema], is_quoted: bool, depth: int) -> Shape:
        written = [part for each in schemas for part in (each.written, *each.written.get("anyOf", ()))]
        types = {name for part in written if isinstance(part, dict) for name in _as_list(part.get("type", []))}
        members, items = _members(schemas), _children(schemas, "items")
        values = _children(schemas, "additionalProperties") + [
            each.child("patternProperties", name)
            for each in schemas
            for name in each.keywords.get("patternProperties", ())
        ]
        is_closed = bool(sources) and all(_is_closed(each, set()) for each in sources)
        if is_closed or not (members or items or values or types & {"object", "array"}):
            return _leaf(schemas, types, is_closed, is_quoted)
        inner = [child for children in members.values() for child in children] or items or values
        if inner and (identity := frozenset(id(each.contents) for each in inner)) in self._open:
            return Series(item=self._open[identity], kind="single", most=1)
        node = RecordShape() if members else Series(item=Leaf())
        self._open[identity := frozenset(id(each.contents) for each in inner)] = node
        if isinstance(node, RecordShape):
            required = {key for each in schemas for key in _as_list(each.keywords.get("required", []))}
            names = [in_words(key) if isinstance(key, str) else str(key + 1) for key in members]
            for (key, children), name in zip(members.items(), names, strict=True):
                member = node.members[key] = self.node(children, is_quoted, depth)
                member.name = name if names.count(name) == 1 else str(key)
                member.is_required = key in required or isinstance(key, int)
        elif items or "array" in types:
            node.item = self.node(items, is_quoted, depth)
            if isinstance(node.item, Series) and node.item.kind == "single":
                node.item = node.item.item
            node.most = max(
                [each.keywords["maxItems"] for each in schemas if "maxItems" in each.keywords] or [node.most]
            )
        else:
            key_leaf = self.node(_children(schemas, "propertyNames"), True, depth)
            value = self.node(values, is_quoted, depth)
            key_leaf.name, key_leaf.is_required, value.name = "name", True, "value"
            node.kind, node.item = "map", RecordShape(members={"name": key_leaf, "value": value})
        self._open.pop(identity, None)
        return node


def _leaf(schemas: list[Subschema], types: set[str], is_closed: bool, is_quoted: bool) -> Leaf:
    listed = [value for each in schemas for value in each.written.get("enum", ())]
    listed += [each.written["const"] for each in schemas if "const" in each.written]
    listed += [True, False] if "boolean" in types else []
    options = list(dict.fromkeys(as_json(value) for value in listed if value is not None))
    if is_closed:
        return Leaf(options=options, is_quoted=is_quoted)
    kinds = [name for name in _TIME_FORMATS if any(_asks_for(name, each.written) for each in schemas)]
    has_bounds = any(name in each.keywords for each in schemas for name in _KEYWORDS_OF_NUMBERS)
    is_number = bool(types & {"integer", "number"}) or (has_bounds and not types)
    is_string = not kinds and ("string" in types or not (is_number or "boolean" in types))
    return Leaf(options=options, kinds=(*kinds, *["number"] * is_number, *["string"] * is_string), is_quoted=is_quoted)


def _asks_for(time_format: str, schema: dict[str, Any]) -> bool:
    """By name, or by a pattern that takes ISO's spelling and minds its punctuation."""
    if (sample := _TIME_FORMATS[time_format]) and isinstance(pattern := schema.get("pattern"), str):
        with suppress(regex.error, TimeoutError):
            texts = sample, regex.sub("[-:]", "", sample), f"{sample}0", sample[1:]
            if [bool(regex.search(pattern, text, timeout=0.1)) for text in texts] == [True, False, False, False]:
                return True
    return schema.get("format") == time_format


def _applying(sources: list[Subschema]) -> list[Subschema]:
    """They, and all that may describe the same value."""
    found = list(dict.fromkeys(sources))
    for schema in found:
        others = [*_always(schema), *_branches(schema, "anyOf"), *_branches(schema, "oneOf")]
        others += _children([schema], "then") + _children([schema], "else")
        for keyword in "dependentSchemas", "dependencies":
            dependent = schema.keywords.get(keyword, {})
            others += [schema.child(keyword, key) for key in dependent if isinstance(dependent[key], dict)]
        found += [other for other in dict.fromkeys(others) if other not in found]
    return found


def _always(schema: Subschema) -> list[Subschema]:
    return [*(schema.follow(name) for name in _REFERENCES if name in schema.keywords), *_branches(schema, "allOf")]


def _branches(schema: Subschema, keyword: str) -> list[Subschema]:
    branches = schema.written.get(keyword) if keyword in schema.keywords else None
    return [schema.child(keyword, index) for index in range(len(branches))] if isinstance(branches, list) else []


def _children(schemas: list[Subschema], keyword: str) -> list[Subschema]:
    return [each.child(keyword) for each in schemas if isinstance(each.keywords.get(keyword), dict)]


def _members(schemas: list[Subschema]) -> dict[Key, list[Subschema]]:
    members: dict[Key, list[Subschema]] = {}
    for schema in schemas:
        for key, contents in schema.keywords.get("properties", {}).items():
            if contents is not False:
                members.setdefault(key, []).append(schema.child("properties", key))
    if members:
        return members
    for schema in schemas:
        for index, child in enumerate(_branches(schema, "prefixItems") or _branches(schema, "items")):
            members.setdefault(index, []).append(child)
    return members


def _is_closed(schema: Subschema, visited: set[Subschema]) -> bool:
    """Whether all its values are listed."""
    if schema in visited:
        return False
    keywords, visited = schema.written, visited | {schema}
    if "enum" in keywords or "const" in keywords or {*_as_list(keywords.get("type", "any"))} <= {"boolean", "null"}:
        return True
    unions = filter(None, [_branches(schema, "anyOf"), _branches(schema, "oneOf")])
    return any(_is_closed(each, visited) for each in _always(schema)) or any(
        all(_is_closed(each, visited) for each in union) for union in unions
    )


def _annotation(schemas: list[Subschema], keyword: str) -> Any:
    """The outermost that has it decides."""
    return next((each.written[keyword] for each in schemas if keyword in each.written), None)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
