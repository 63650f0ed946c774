"""The string formats of JSON Schema as regular languages, each built on first use."""

from collections.abc import Callable
from functools import cache, partial

from constrain.automata import python_regex
from constrain.schema.formats import hosts, patterns, times, uris
from constrain.schema.formats.base import Format

__all__ = ["FORMAT_NAMES", "Format", "string_format"]

_JSON_POINTER = "(?:/(?:[^~]|~[01])*)?"
_RELATIVE = f"(?:#|{_JSON_POINTER})"


def _matching(pattern: str, agreed: str | None = None) -> Callable[[], Format]:
    return cache(lambda: Format.regular(python_regex(pattern), python_regex(agreed or pattern)))


_BUILDERS: dict[str, Callable[[], Format]] = {
    "date": times.date,
    "date-time": times.date_time,
    "duration": times.duration,
    "email": hosts.email,
    "hostname": hosts.hostname,
    "idn-email": hosts.idn_email,
    "idn-hostname": hosts.idn_hostname,
    "ipv4": hosts.ipv4,
    "ipv6": hosts.ipv6,
    "iri": partial(uris.uri, international=True),
    "iri-reference": partial(uris.uri_reference, international=True),
    "json-pointer": _matching(_JSON_POINTER),
    "regex": patterns.regex,
    # `jsonschema` takes any zero before a digit for a leading one.
    "relative-json-pointer": _matching(f"(?:0|[1-9][0-9]*){_RELATIVE}", f"(?:0|[1-9]+0?){_RELATIVE}"),
    "time": times.time,
    "uri": uris.uri,
    "uri-reference": uris.uri_reference,
    "uri-template": uris.uri_template,
    "uuid": _matching("[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"),
}
FORMAT_NAMES = tuple(_BUILDERS)


def string_format(name: str) -> Format | None:
    """The format of this name, or None if the standard defines none."""
    build = _BUILDERS.get(name)
    return build() if build else None
