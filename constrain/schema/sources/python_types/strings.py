"""Rules for `str`, and for the types that are one simple pattern."""

from __future__ import annotations

import re
import zoneinfo
from functools import cache

from constrain.automata import ANY_CHAR, Term, any_text, chars, concat, intersection, python_regex, repeat, union
from constrain.automata.charset import one_of
from constrain.automata.python_syntax import python_search
from constrain.automata.rust_syntax import rust_class, rust_search
from constrain.automata.unicode_tables import cased_characters
from constrain.schema.formats import patterns
from constrain.schema.formats.base import optional
from constrain.schema.sources.hints import Language
from constrain.schema.sources.python_types.place import TypePlace

_FLAG_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}
_MOST_COUNTED = 32  # Characters. Inside a term each count is a state with a mask of its own.
_MOST_PADDING = 32


def string(place: TypePlace) -> None:
    low = max([place.setting("min_length", "str_min_length") or 0, *place.pushed("min_length")])
    highs = [place.setting("max_length", "str_max_length"), *place.pushed("max_length")]
    high = min([each for each in highs if each is not None], default=None)
    found = [_pattern(place, each) for each in place.conditions("pattern")]
    if low:
        place.require("minLength", low)
    if high is not None:
        place.require("maxLength", high)
    if place.setting("strip_whitespace", "str_strip_whitespace") and (found or low or high is not None):
        _require_stripped(place, found, low, high)
    else:
        for language in found:
            place.enforce(language)
    if place.conditions("ascii_only"):
        place.enforce(Language.of("ASCII", python_regex, r"[\x00-\x7f]*"))
    _keep_from_changing(place, low)
    for restriction in place.pushed("restriction"):
        shown = {keyword: value for keyword, value in restriction.shown.items() if keyword not in place.schema}
        place.schema |= shown
        place.replace(**dict.fromkeys(shown))


def _pattern(place: TypePlace, pattern: str | re.Pattern[str]) -> Language:
    """Show a pattern, and give its language in the dialect in which pydantic runs it."""
    source, flags = (pattern, 0) if isinstance(pattern, str) else (pattern.pattern, pattern.flags & ~re.UNICODE)
    if place.schema.setdefault("pattern", source) == source:
        added = flags & ~re.compile(source).flags if flags and not flags & re.VERBOSE else flags
        letters = "".join(letter for flag, letter in _FLAG_LETTERS.items() if added & flag)
        place.schema["pattern"] = f"(?{letters}){source}" if letters else source
        place.replace(pattern=None)
    name = f"a match for the pattern {source}"
    if isinstance(pattern, str) and place.setting("regex_engine") != "python-re":
        return Language.of(name, _rust_search, source)
    return Language.of(name, python_search, source, flags)


def _rust_search(source: str) -> Term:
    term = rust_search(source)
    assert term is not None, "pydantic has compiled it"
    return term


def _require_stripped(place: TypePlace, found: list[Language], low: int, high: int | None) -> None:
    """The lengths and patterns hold for the text without the spaces around it."""
    place.replace(minLength=None, maxLength=None)
    name = "valid once it is stripped of spaces"
    exact = Language.of(name, _padded, tuple(found), low, high, None, None)
    if high is None or high <= _MOST_COUNTED:
        place.enforce(Language.of(name, _padded, tuple(found), low, high, _MOST_PADDING, _MOST_PADDING), exact)
    else:  # Spaces before the text would use up its room.
        usual = Language.of(name, _padded, tuple(found), low, None, 0, _MOST_PADDING)
        place.enforce({"maxLength": high, "allOf": [usual]}, exact)


def _padded(found: tuple[Language, ...], low: int, high: int | None, before: int | None, after: int | None) -> Term:
    space, other = chars(rust_class("s")), chars(~rust_class("s"))
    inner = repeat(chars(ANY_CHAR), max(low - 2, 0), None if high is None else high - 2)
    longer = concat(other, inner, other)
    stripped = union(longer, repeat(other, low, 1 if high is None else min(high, 1)))
    text = intersection(stripped, *[language.term() for language in found])
    return concat(repeat(space, 0, before), text, repeat(space, 0, after))


def _keep_from_changing(place: TypePlace, low: int) -> None:
    """Where pydantic first changes the text and then checks it, only text that stays the same is sure to pass."""
    has_pattern = bool(place.pushed("pattern"))
    for change in "lower", "upper":
        if has_pattern and (place.setting(f"to_{change}", f"str_to_{change}") or place.pushed(f"to_{change}")):
            place.narrow(Language.of(f"in {change} case", _unchanged_by, change))
    if place.pushed("strip_whitespace") and (has_pattern or low):
        place.narrow(Language.of("without spaces around it", _padded, (), 0, None, 0, 0))


def _unchanged_by(change: str) -> Term:
    changed = "".join(letter for letter in cased_characters() if getattr(letter, change)() != letter)
    return repeat(chars(~one_of(changed)), 0, None)


def uuid(place: TypePlace) -> None:
    version = place.core.get("version")
    digit = "[0-9A-Fa-f]"
    groups = [f"{digit}{{8}}", f"{digit}{{4}}", f"{version or digit}{digit}{{3}}"]
    groups += [f"{'[89ABab]' if version else digit}{digit}{{3}}", f"{digit}{{12}}"]
    usual = "-".join(groups)
    place.drop_format("uuid", f"uuid{version}")
    pattern = rf"(?:urn:uuid:)?{usual}|\{{{usual}\}}|{''.join(groups)}"
    place.enforce(Language.of(f"a valid uuid{version or ''}", python_regex, pattern))


def regex(place: TypePlace) -> None:
    place.drop_format("regex")
    place.narrow(Language.of("a valid regex", _regexes))


def _regexes() -> Term:
    return concat(optional(python_regex(r"\(\?[ims]{1,3}\)")), patterns.regex().agreed)


def time_zone(place: TypePlace) -> None:
    place.enforce(Language.of("the name of a time zone", _time_zones))


@cache
def _time_zones() -> Term:
    return any_text(zoneinfo.available_timezones())
