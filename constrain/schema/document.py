"""A JSON Schema from any source, with its dialect and the means to follow its references.

Invariant: loading a dict looks at its own keys alone and copies nothing, as it is on the way to the first mask.
Flaws are reported by whoever reaches them.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from constrain.errors import InvalidError, UnsupportedError
from constrain.limits import Limits
from constrain.schema.drafts import DIALECTS, DRAFT_OF_METASCHEMA, RETIRED_METASCHEMAS, Dialect, Draft
from constrain.schema.references import Index
from constrain.schema.sources.schema_text import is_file_name, read_schema_file, read_schema_text
from constrain.schema.sources.wrappers import unwrapped

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from referencing import Registry
    from referencing._core import Resolver

__all__ = ["Dialect", "Document"]


@dataclass(eq=False, slots=True)
class Document:
    contents: dict[str, Any] | bool
    """Numbers are ints, Decimals, or floats that stand for the decimal of their `repr`."""

    dialect: Dialect
    resources: Mapping[str, Any]
    path: Path | None = None
    _adapter: TypeAdapter[Any] | None = None
    _annotation: object = None
    _index: Index | None = None
    _registry: Registry[Any] | None = None

    @classmethod
    def load(
        cls,
        source: object,
        *,
        draft: str | None = None,
        resources: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
    ) -> Document:
        """Take a dict, a bool, JSON or YAML, a path or a Python type. `draft` applies where `$schema` is absent.

        Text and files are read within `limits`. A document that is loaded already stays as it is.
        """
        if type(source) is Document:
            return source
        default = DIALECTS[Draft.DRAFT2020 if draft is None else Draft.named(draft)]
        resources = {} if resources is None else _checked_resources(resources, limits)
        if isinstance(source, dict):
            document = cls(unwrapped(source, limits), default, resources)
        elif isinstance(source, bool):
            document = cls(source, default, resources)
        elif isinstance(source, str) and is_file_name(source):
            raise InvalidError("schema", f"a string is read as JSON or YAML, and {source!r:.80} is none", "Pass a Path")
        elif isinstance(source, str | bytes):
            document = cls(_as_schema(read_schema_text(source, "schema", limits), "schema"), default, resources)
        elif isinstance(source, os.PathLike):
            path = Path(source)
            document = cls(_as_schema(read_schema_file(path, limits), str(path)), default, resources, path.resolve())
        elif isinstance(source, Mapping):
            document = cls(unwrapped(dict(source), limits), default, resources)
        else:
            from constrain.schema.sources.python_types import describe

            adapter, contents = describe(source)
            # pydantic writes 2020-12 without saying so.
            document = cls(contents, DIALECTS[Draft.DRAFT2020], resources, None, adapter, source)
        document.dialect = document.dialect_of(document.contents, document.dialect)
        return document

    @property
    def uri(self) -> str:
        """Where the root came from: a file URI, or nothing."""
        return "" if self.path is None else self.path.as_uri()

    @property
    def adapter(self) -> TypeAdapter[Any] | None:
        """If the schema came from a Python type."""
        return self._adapter

    @property
    def index(self) -> Index:
        if self._index is None:
            folder = None if self.path is None else self.path.parent
            self._index = Index(self.contents, self.dialect.draft, self.uri, self.resources, folder)
        return self._index

    @property
    def registry(self) -> Registry[Any]:
        if self._registry is None:
            self._registry = self.index.registry()
        return self._registry

    def resolver(self) -> Resolver[Any]:
        """A resolver at the root, the root's own `$id` applied."""
        return self.registry.resolver(self.index.base_uri)

    def dialect_of(self, contents: object, default: Dialect) -> Dialect:
        """The dialect that a subschema's `$schema` names, or `default` if it names no known one."""
        uri = contents.get("$schema") if isinstance(contents, dict) else None
        return self._dialect_named(uri, default, ()) if isinstance(uri, str) else default

    def parse(self, text: str) -> Any:
        """The value of a valid text: an instance of the caller's type, if the schema came from one."""
        try:
            return json.loads(text) if self._adapter is None else self._adapter.validate_json(text)
        except RecursionError:  # As a ValueError, it reaches the caller together with the text.
            raise ValueError("it is nested too deeply for Python's JSON parser") from None

    def parsed_as(self, other: Document) -> Document:
        """The same schema, whose values are those of the other's Python type."""
        return replace(self, _adapter=other._adapter, _annotation=other._annotation)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._adapter is not None:
            return _load_type, (self._annotation, self.resources)
        return Document, (self.contents, self.dialect, self.resources, self.path)

    def _dialect_named(self, uri: str, default: Dialect, visited: tuple[str, ...]) -> Dialect:
        if uri in DRAFT_OF_METASCHEMA:
            return DIALECTS[DRAFT_OF_METASCHEMA[uri]]
        if uri in RETIRED_METASCHEMAS:
            raise UnsupportedError("#/$schema", f"{uri} is older than draft 4", "Convert the schema to a later draft")
        metaschema = self.resources.get(uri.rstrip("#"))
        if not isinstance(metaschema, dict) or uri in visited:
            return default
        dialect = self._dialect_named(str(metaschema.get("$schema")), default, (*visited, uri))
        vocabularies = metaschema.get("$vocabulary")
        if isinstance(vocabularies, dict) and dialect.draft >= Draft.DRAFT2019:
            return dialect.with_vocabularies(vocabularies, f"{uri}#/$vocabulary")
        return dialect


def _load_type(annotation: object, resources: Mapping[str, Any]) -> Document:
    return Document.load(annotation, resources=resources)


def _as_schema(value: object, where: str) -> dict[str, Any] | bool:
    if not isinstance(value, dict | bool):
        raise InvalidError(where, "a schema is a JSON object, true or false", 'Write one such as {"type": "string"}')
    return unwrapped(value) if isinstance(value, dict) else value


def _checked_resources(resources: object, limits: Limits | None) -> dict[str, Any]:
    if not isinstance(resources, Mapping) or not all(isinstance(uri, str) for uri in resources):
        raise InvalidError("resources", "this is not a mapping from URIs to schemas", "Pass {uri: schema}")
    return {uri.rstrip("#"): _resource_contents(uri, source, limits) for uri, source in resources.items()}


def _resource_contents(uri: str, source: object, limits: Limits | None) -> object:
    if isinstance(source, str | bytes):
        return read_schema_text(source, uri, limits)
    return read_schema_file(source, limits) if isinstance(source, Path) else source
