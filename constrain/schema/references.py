"""Find what a reference names: in the schema, the caller's resources, the metaschemas or nearby files.

Invariant: nothing is fetched from the network, and files are read only below the folder of a
schema that was given as a path. A document is walked at most once, and not at all while
references are JSON pointers into the root.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

from referencing import Anchor, Registry, Resource, Specification
from referencing.exceptions import NoSuchResource, Unresolvable

from constrain.errors import ConstraintError, InvalidError
from constrain.locks import new_lock
from constrain.schema.drafts import Draft, declared_draft, subschemas
from constrain.schema.sources.schema_text import read_schema_file
from constrain.schema.sources.wrappers import is_wrapper

if TYPE_CHECKING:
    from referencing._core import Resolved, Resolver


RECURSIVE = ""
"""The name that a `$recursiveAnchor` has among the dynamic anchors."""

_ELSEWHERE = (
    "Correct it, or pass that document in `resources`. Only a schema that is given as a path can refer to files, "
    "and only to those in or below its folder"
)


def lookup(resolver: Resolver[Any], reference: str, where: str) -> Resolved[Any]:
    """`resolver.lookup`, with every failure turned into a `ConstraintError` at `where`."""
    found = _found(resolver, reference)
    if found is None and reference.startswith("#/"):
        # Tools that merge files into one schema keep the parts' identifiers, yet point from the root.
        found = _found(resolver._registry.resolver(""), reference)
    if found is None:
        remedy = "Correct it" if reference.startswith("#") else _ELSEWHERE
        raise InvalidError(where, f"the reference {reference!r} leads nowhere", remedy)
    address, _, fragment = reference.partition("#")
    if address and not fragment and is_wrapper(found.contents):  # As a schema, it would accept everything.
        problem = f"{reference!r} is a response format or a tool, not a schema"
        raise InvalidError(where, problem, f"Point at the schema inside it, as in '{address}#/parameters'")
    return found


def _found(resolver: Resolver[Any], reference: str) -> Resolved[Any] | None:
    try:
        return resolver.lookup(reference)
    except (Unresolvable, ValueError, TypeError) as error:  # The last two: a pointer into a list or a scalar.
        cause: BaseException | None = error
        while cause := cause and cause.__cause__:
            if isinstance(cause, ConstraintError):  # The file is there, but broken.
                raise cause from None
        return None


class Index:
    """The identifiers and anchors of a root schema and of all that it can refer to. The first of a name wins."""

    def __init__(self, root: Any, draft: Draft, uri: str, resources: Mapping[str, Any], folder: Path | None) -> None:
        self._root, self._draft, self._uri, self._folder = root, draft, uri, folder
        self.base_uri = _joined(uri, draft.base_uri(root))
        self.files: list[Path] = []
        """Those that references have led to so far."""
        self._given = resources
        self._resources: dict[str, Resource[Any]] = {}
        self._anchors: dict[str, dict[str, Anchor[Any]]] = {}
        self._given_are_added = False
        self._lock = new_lock()

    def registry(self) -> Registry[Any]:
        """It holds the root, and asks this index for the rest. The empty URI names the root too."""
        root = self._resource(self.base_uri, self._root, self._draft)
        registry: Registry[Any] = Registry(retrieve=self._retrieve).with_resource(self.base_uri, root)
        return registry

    def anchors(self, uri: str) -> Mapping[str, Anchor[Any]]:
        """The anchors, by name, of a resource that has been reached."""
        with self._lock:
            self._add_root()
            return self._anchors.get(uri, {})

    def dynamic_anchors(self, uri: str) -> list[str]:
        """The names of those that are dynamic. A lookup treats them as plain: the caller knows the dynamic scope."""
        anchors = self.anchors(uri).items()
        names = [name for name, anchor in anchors if anchor.resource.contents.get("$dynamicAnchor") == name]
        contents = self._resources[uri].contents if uri in self._resources else None
        is_recursive = isinstance(contents, dict) and contents.get("$recursiveAnchor") is True
        return [*names, RECURSIVE] if is_recursive else names

    def _retrieve(self, uri: str) -> Resource[Any]:
        with self._lock:
            self._add_root()
            for source in self._add_given, self._add_metaschema, self._add_file:
                if uri not in self._resources:
                    source(uri)
            if uri not in self._resources:
                raise NoSuchResource(uri)
            return self._resources[uri]

    def _add_root(self) -> None:
        if not self._resources:
            self._add(self._uri, self._root, self._draft)
            self._resources.setdefault("", self._resources[self._uri])

    def _add_given(self, _: str) -> None:
        if not self._given_are_added:
            documents = [
                (uri.rstrip("#"), each, declared_draft(each, self._draft)) for uri, each in self._given.items()
            ]
            for uri, document, draft in documents:  # The caller's names come before those inside the documents.
                self._resources.setdefault(uri, self._resource(uri, document, draft))
            for uri, document, draft in documents:
                self._add(uri, document, draft)
            self._given_are_added = True

    def _add_metaschema(self, uri: str) -> None:
        address = uri.partition("://")[2]
        if address.startswith("json-schema.org/"):
            from jsonschema_specifications import REGISTRY  # Reads files on import.

            for scheme in "http", "https":
                if (known := f"{scheme}://{address}") in REGISTRY:
                    document = REGISTRY.contents(known)
                    self._add(uri, document, declared_draft(document, self._draft))

    def _add_file(self, uri: str) -> None:
        if self._folder is None:
            return
        # The root's `$id` says where its folder is published, so siblings there are siblings here.
        for prefix in urljoin(self._uri, "."), urljoin(self.base_uri, "."), "":
            relative = uri.removeprefix(prefix)
            if not uri.startswith(prefix) or urlsplit(relative).scheme:
                continue
            path = (self._folder / os.fsdecode(unquote_to_bytes(relative))).resolve()  # The same file in any locale.
            if path.is_relative_to(self._folder) and path.is_file():
                document = read_schema_file(path)
                self.files.append(path)
                self._add(uri, document, declared_draft(document, self._draft))
                return

    def _add(self, uri: str, document: Any, draft: Draft) -> None:
        # A lookup leaves the base at the URI that it asked for, so that one needs the anchors too.
        for base in dict.fromkeys([_joined(uri, draft.base_uri(document)), uri]):
            self._walk(base, document, draft)

    def _walk(self, uri: str, document: Any, draft: Draft) -> None:
        self._resources.setdefault(uri, self._resource(uri, document, draft))
        pending = [(uri, document, document, draft)] if isinstance(document, dict) else []
        seen = set()  # A dict built in Python can contain itself.
        while pending:
            uri, owner, schema, draft = pending.pop()
            if (uri, id(schema)) in seen:
                continue
            seen.add((uri, id(schema)))
            if self._resources[uri].contents is owner:
                self._add_anchors(uri, schema, draft)
            for child in reversed(subschemas(schema)):
                child_draft = declared_draft(child, draft)
                child_uri = _joined(uri, child_draft.base_uri(child))
                if child_uri != uri and child_uri not in self._resources:
                    self._resources[child_uri] = self._resource(child_uri, child, child_draft)
                pending.append((child_uri, owner if child_uri == uri else child, child, child_draft))

    def _add_anchors(self, uri: str, schema: dict[str, Any], draft: Draft) -> None:
        dynamic = schema.get("$dynamicAnchor") if draft >= Draft.DRAFT2020 else None
        plain = schema.get("$anchor") if draft >= Draft.DRAFT2019 else None
        for name in dynamic, plain, (draft.identifier(schema) or "").partition("#")[2]:
            if name and isinstance(name, str):
                self._anchors.setdefault(uri, {}).setdefault(name, Anchor(name, Resource.opaque(schema)))

    def _resource(self, uri: str, contents: Any, draft: Draft) -> Resource[Any]:
        """A resource that is already at its URI: a crawl of it only asks this index for its anchors."""
        return Specification(
            name=draft.name,
            id_of=Specification.OPAQUE.id_of,
            subresources_of=Specification.OPAQUE.subresources_of,
            anchors_in=lambda _, __: self.anchors(uri).values(),
            maybe_in_subresource=draft.specification.maybe_in_subresource,
        ).create_resource(contents)


def _joined(base: str, reference: str | None) -> str:
    return urljoin(base, reference) if reference else base
