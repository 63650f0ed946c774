"""Where a subschema stands: its base URI, its dialect, and the dynamic anchors that are in force."""

from __future__ import annotations

from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from constrain.pointers import json_pointer
from constrain.schema.document import Document
from constrain.schema.drafts import Dialect, Draft
from constrain.schema.references import RECURSIVE, lookup

SchemaPath = tuple[Any, ...]
"""A JSON pointer, built only when someone reads it: a root such as ("#",), or (parent, *segments)."""


def pointer(path: SchemaPath) -> str:
    segments: list[object] = []
    while len(path) > 1:
        segments[:0], path = path[1:], path[0]
    return f"{path[0]}{json_pointer(segments)}"


class Scope(NamedTuple):
    uri: str
    dialect: Dialect
    anchors: tuple[tuple[str, str], ...]
    """Each dynamic anchor's name, and the outermost resource on the way here that has it."""


class Target(NamedTuple):
    schema: Any
    scope: Scope
    path: SchemaPath


class Scopes:
    def __init__(self, document: Document) -> None:
        self._document = document
        contents, dialect = document.contents, document.dialect
        self._root_uri = urljoin(document.uri, own) if (own := dialect.draft.base_uri(contents)) else document.uri
        self._anchors_of: dict[str, list[str]] = {}
        # The root's anchors are looked up only if a dynamic reference asks, as it is always outermost.
        self.root = Target(contents, Scope(self._root_uri, dialect, ()), ("#",))

    def inside(self, schema: dict[str, Any], scope: Scope) -> Scope:
        """The scope of a subschema that may have an identifier."""
        dialect = self._document.dialect_of(schema, scope.dialect)
        own = dialect.draft.base_uri(schema)
        return scope if own is None else self._entering(urljoin(scope.uri, own), dialect, scope)

    def follow(self, keyword: str, reference: str, scope: Scope, path: SchemaPath) -> Target:
        if keyword == "$ref" and scope.uri == self._root_uri and (schema := self._plainly_at(reference)) is not None:
            return Target(schema, scope, (reference,))
        address, _, fragment = reference.partition("#")
        is_anchor = bool(fragment) and not fragment.startswith("/")
        target = self._look_up(address if is_anchor else reference, scope, path)
        name = fragment if keyword == "$dynamicRef" and is_anchor else RECURSIVE if keyword == "$recursiveRef" else None
        if name is not None and name in self._dynamic_anchors(target.scope.uri):
            outer = self._root_uri if name in self._dynamic_anchors(self._root_uri) else dict(scope.anchors).get(name)
            if outer is not None:
                target = self._look_up("", scope._replace(uri=outer), path)
        if not is_anchor:
            return target
        if (anchor := self._document.index.anchors(target.scope.uri).get(fragment)) is None:
            return self._look_up(reference, scope, path)
        return Target(anchor.resource.contents, target.scope, (target.path[0] + fragment,))

    def _plainly_at(self, reference: str) -> Any:
        """For the usual reference, as `#/$defs/name`: no escapes, and no identifier on its way. Otherwise None."""
        if not reference.startswith("#/") or "%" in reference or "~" in reference:
            return None
        found: Any = self._document.contents
        for segment in reference[2:].split("/"):
            found = found.get(segment) if isinstance(found, dict) else None
            for name in ("$id", "id") if isinstance(found, dict) else ():
                if isinstance(identifier := found.get(name), str) and not identifier.startswith("#"):
                    return None
        return found

    def _look_up(self, reference: str, scope: Scope, path: SchemaPath) -> Target:
        document = self._document
        resolved = lookup(document.registry.resolver(scope.uri), reference, pointer(path))
        uri = resolved.resolver._base_uri  # It has no public name.
        if uri != scope.uri:
            resource = resolved.resolver.lookup("").contents
            dialect = document.dialect if uri == self._root_uri else document.dialect_of(resource, scope.dialect)
            # A document that was found under one URI can give itself another.
            own = dialect.draft.base_uri(resource)
            is_renamed = own is not None and (uri in document.resources or urlsplit(own).scheme)
            scope = self._entering(urljoin(uri, own) if is_renamed else uri, dialect, scope)
        fragment = reference.partition("#")[2]
        is_local = reference.startswith("#") and scope.uri == self._root_uri
        return Target(resolved.contents, scope, (f"{'' if is_local or uri == self._root_uri else uri}#{fragment}",))

    def _entering(self, uri: str, dialect: Dialect, outer: Scope) -> Scope:
        anchors = outer.anchors
        if dialect.draft >= Draft.DRAFT2019:
            known = dict(anchors)
            anchors += tuple([(name, uri) for name in self._dynamic_anchors(uri) if name not in known])
        return Scope(uri, dialect, anchors)

    def _dynamic_anchors(self, uri: str) -> list[str]:
        if uri not in self._anchors_of:
            self._anchors_of[uri] = self._document.index.dynamic_anchors(uri)
        return self._anchors_of[uri]
