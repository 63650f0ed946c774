"""The drafts of JSON Schema: their keywords, and how they name and nest subschemas.

Invariant: nothing here fails on a flawed schema. A keyword of the wrong shape names and holds
nothing, and whoever reaches it reports it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from referencing import Resource, Specification

from constrain.errors import InvalidError, UnsupportedError

if TYPE_CHECKING:
    from referencing._core import Resolver


class Draft(IntEnum):
    """A version of the standard. Older ones compare less."""

    DRAFT4 = 4
    DRAFT6 = 6
    DRAFT7 = 7
    DRAFT2019 = 2019
    DRAFT2020 = 2020

    @staticmethod
    def named(name: str) -> Draft:
        draft = _BY_NAME.get(str(name))
        if draft is None:
            raise InvalidError("draft", f"there is no draft {name!r}", f"Use one of {', '.join(_BY_NAME)}")
        return draft

    @property
    def specification(self) -> Specification[Any]:
        """What `Resolver.in_subresource` needs in order to apply a subschema's identifier."""
        return _SPECIFICATIONS[self]

    def identifier(self, schema: object) -> str | None:
        """The `$id` (in draft 4, `id`) of a subschema, as written."""
        if not isinstance(schema, dict):
            return None
        identifier = schema.get("id" if self is Draft.DRAFT4 else "$id")
        if not isinstance(identifier, str) or (self <= Draft.DRAFT7 and "$ref" in schema):
            return None
        try:
            if "[" in identifier or "]" in identifier or not identifier.isascii():  # Nothing else can make it fail.
                urlsplit(identifier)
        except ValueError:
            return None
        return identifier

    def base_uri(self, schema: object) -> str | None:
        """The reference by which a subschema changes the base URI, if it does."""
        identifier = self.identifier(schema)
        return (identifier and identifier.partition("#")[0]) or None


class Dialect(NamedTuple):
    """A draft, and those of its assertion and applicator keywords that are in force."""

    draft: Draft
    keywords: frozenset[str]

    def with_vocabularies(self, vocabularies: Mapping[str, object], where: str) -> Dialect:
        """The dialect of a metaschema that is written in this one and has this `$vocabulary`."""
        keywords = set(_REFERENCES)
        for uri, required in vocabularies.items():
            family, _, name = uri.rpartition("/")
            if family in _VOCABULARY_FAMILIES and name in _VOCABULARIES:
                keywords |= _VOCABULARIES[name]
                if name == "applicator" and self.draft is Draft.DRAFT2019:
                    keywords |= _VOCABULARIES["unevaluated"]
            elif required:
                raise UnsupportedError(
                    where, f"the metaschema requires the unknown vocabulary {uri}", "Mark it optional, or remove it"
                )
        return Dialect(self.draft, DIALECTS[self.draft].keywords & keywords)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BY_NAME = {"4": Draft.DRAFT4, "6": Draft.DRAFT6, "7": Draft.DRAFT7}
_BY_NAME |= {"2019-09": Draft.DRAFT2019, "2020-12": Draft.DRAFT2020}

_REFERENCES = _words("$ref $recursiveRef $dynamicRef")
_VOCABULARY_FAMILIES = {"https://json-schema.org/draft/2019-09/vocab", "https://json-schema.org/draft/2020-12/vocab"}
_VOCABULARIES = {
    "core": _REFERENCES,
    "applicator": _words(
        "allOf anyOf oneOf not if then else properties patternProperties additionalProperties propertyNames "
        "dependencies dependentSchemas prefixItems items additionalItems contains"
    ),
    "unevaluated": _words("unevaluatedItems unevaluatedProperties"),
    "validation": _words(
        "type enum const multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength pattern "
        "minItems maxItems uniqueItems minContains maxContains minProperties maxProperties required dependentRequired"
    ),
    "format": _words("format"),
    "format-annotation": _words("format"),
    "format-assertion": _words("format"),
    "content": _words(""),
    "meta-data": _words(""),
}

# Real schemas without `$schema` use `dependencies`, and `additionalItems` beside a list of `items`.
# To drop these in the later drafts would let through what their authors forbid.
KEYWORDS = frozenset[str]().union(*_VOCABULARIES.values())
_DRAFT2019 = KEYWORDS - _words("$dynamicRef prefixItems")
_DRAFT7 = _DRAFT2019 - _words(
    "$recursiveRef dependentSchemas dependentRequired minContains maxContains unevaluatedItems unevaluatedProperties"
)
_DRAFT6 = _DRAFT7 - _words("if then else")
DIALECTS = {
    Draft.DRAFT4: Dialect(Draft.DRAFT4, _DRAFT6 - _words("const contains propertyNames")),
    Draft.DRAFT6: Dialect(Draft.DRAFT6, _DRAFT6),
    Draft.DRAFT7: Dialect(Draft.DRAFT7, _DRAFT7),
    Draft.DRAFT2019: Dialect(Draft.DRAFT2019, _DRAFT2019),
    Draft.DRAFT2020: Dialect(Draft.DRAFT2020, KEYWORDS - {"$recursiveRef"}),
}


def _metaschema_uris(*folders: str) -> Iterator[str]:
    for folder in folders:
        for scheme in "http", "https":
            for name in "schema", "schema#", "hyper-schema", "hyper-schema#":
                yield f"{scheme}://json-schema.org/{folder}/{name}"


DRAFT_OF_METASCHEMA = {
    uri: draft
    for name, draft in _BY_NAME.items()
    for uri in _metaschema_uris(f"draft-0{name}" if draft <= Draft.DRAFT7 else f"draft/{name}")
}
RETIRED_METASCHEMAS = frozenset(_metaschema_uris("draft-00", "draft-01", "draft-02", "draft-03"))


def declared_draft(schema: object, default: Draft) -> Draft:
    """The draft that a subschema's `$schema` names directly."""
    uri = schema.get("$schema") if isinstance(schema, dict) else None
    return DRAFT_OF_METASCHEMA.get(uri, default) if isinstance(uri, str) else default


# One table serves all drafts, as authors mix `$defs` with `definitions`.
HOLD_BY_NAME = _words("$defs definitions properties patternProperties dependencies dependentSchemas")
HOLD_DIRECTLY = _words(
    "allOf anyOf oneOf not if then else additionalProperties propertyNames unevaluatedProperties "
    "prefixItems items additionalItems contains unevaluatedItems contentSchema"
)


def subschemas(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The objects directly below `schema` that are schemas, in the order written."""
    found: list[object] = []
    for keyword, value in schema.items():
        if keyword in HOLD_DIRECTLY:
            found += value if isinstance(value, list) else [value]
        elif keyword in HOLD_BY_NAME and isinstance(value, dict):
            found += value.values()
    return [each for each in found if isinstance(each, dict)]


def _leads_to_subschema(segments: Sequence[int | str]) -> bool:
    rest = iter(segments)
    return all(
        isinstance(segment, int)
        or segment in HOLD_DIRECTLY
        or (segment in HOLD_BY_NAME and next(rest, None) is not None)
        for segment in rest
    )


def _specification(draft: Draft) -> Specification[Any]:
    def enter(segments: Sequence[int | str], resolver: Resolver[Any], subresource: Resource[Any]) -> Resolver[Any]:
        schema = subresource.contents
        if not isinstance(schema, dict) or not ("$id" in schema or "id" in schema) or not _leads_to_subschema(segments):
            return resolver
        return resolver.in_subresource(declared_draft(schema, draft).specification.create_resource(schema))

    # `references.Index` finds subresources and anchors, as the crawl of `referencing` fails on flawed schemas.
    return Specification(
        name=draft.name,
        id_of=draft.base_uri,
        subresources_of=lambda _: (),
        anchors_in=lambda _, __: (),
        maybe_in_subresource=enter,
    )


_SPECIFICATIONS = {draft: _specification(draft) for draft in Draft}
