"""Read a schema's text as JSON or as YAML.

Invariant: text counts as YAML only if its file is named so, or if it begins as no JSON does and has a keyword or is a
wrapper. YAML would take much faulty JSON in another sense.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from constrain.errors import InvalidError
from constrain.guard import guarded
from constrain.limits import Limits
from constrain.schema.sources.json_text import decode, read_bytes, read_json
from constrain.schema.sources.size import limits_for_size
from constrain.schema.sources.wrappers import SCHEMA_KEYS, is_wrapper

_YAML_SUFFIXES = (".yaml", ".yml")
_FILE_NAME = re.compile(r"[^\n]{0,4096}\.(?:json|ya?ml)", re.IGNORECASE)
_YAML_START = re.compile(r"(?:\s|#[^\r\n]*+)*+(?:%YAML\s|---\s|[\w$-]++:\s)")


def is_file_name(text: str) -> bool:
    return bool(_FILE_NAME.fullmatch(text)) and not begins_as_yaml(text)


def begins_as_yaml(text: str) -> bool:
    return bool(_YAML_START.match(text))


def read_schema_file(path: Path, limits: Limits | None = None) -> Any:
    return read_schema_text(read_bytes(path, limits), str(path), limits, path.suffix.lower())


def read_schema_text(source: str | bytes, name: str, limits: Limits | None = None, suffix: str = "") -> Any:
    """With `limits`, the text is measured first, and reading it is one step of `Limits.seconds`.

    Without, JSON is read whatever its size, as `compile` may yet be given larger limits. YAML is too slow for that.
    """
    if limits is None:
        return _read(source, name, suffix, Limits())
    return guarded(limits_for_size(len(source), limits), _read, source, name, suffix, limits)


def _read(source: str | bytes, name: str, suffix: str, yaml_limits: Limits) -> Any:
    text = source.removeprefix("\ufeff") if isinstance(source, str) else decode(source)
    is_named_yaml = suffix in _YAML_SUFFIXES
    if is_named_yaml:
        with suppress(InvalidError):  # JSON is YAML too, and far quicker to read.
            return read_json(text, name)
    elif suffix == ".json" or not begins_as_yaml(text):
        return read_json(text, name)

    from constrain.schema.sources.yaml_text import read_yaml  # ruamel.yaml is slow to import.

    value = guarded(limits_for_size(len(text), yaml_limits), read_yaml, text, name)
    # A line such as "Error: not found" is YAML too, and as a schema it would accept everything.
    if not is_named_yaml and isinstance(value, dict) and SCHEMA_KEYS.isdisjoint(value) and not is_wrapper(value):
        problem = "this is not JSON, and as YAML it has no keyword of JSON Schema"
        raise InvalidError(name, problem, 'Write a schema such as {"type": "string"}')
    return value
