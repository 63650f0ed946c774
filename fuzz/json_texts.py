"""The readers of whole and of unfinished JSON, against Python's `json`."""

import json
from itertools import pairwise
from typing import Any, NoReturn

from constrain import ConstraintError, validate
from constrain.api.partial_json import PartialJson
from constrain.schema.sources import json_syntax
from constrain.schema.sources.json_text import decode, read_json
from fuzz.target import Target, as_text, encoded


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return dict(pairs)


def _strictly(text: str) -> Any:
    """Raises ValueError also for NaN, repeated keys and lone surrogates."""
    number = json_syntax.JsonNumber
    value = json.loads(text, parse_int=number, parse_float=number, parse_constant=_refuse, object_pairs_hook=_unique)
    json.dumps(value, ensure_ascii=False, default=str).encode()
    return value


def _plain(node: json_syntax.JsonNode) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(member) for key, member in node.value.items()}
    return [_plain(item) for item in node.value] if isinstance(node.value, list) else node.value


def check_syntax(data: bytes) -> bool:
    text = decode(data)
    root, flaws = json_syntax.read(text)
    assert all(0 <= flaw.offset <= len(text) for flaw in flaws)
    assert bool(validate(text, True)) == (not flaws)
    try:
        read_json(text, "text")
    except ConstraintError:
        assert flaws or "e" in text.lower(), "only an exponent can be too large"
    try:
        expected = _strictly(text)
    except ValueError:
        assert flaws
        return False
    assert root is not None
    assert not flaws
    assert _plain(root) == expected
    return True


def _is_start_of(part: Any, whole: Any) -> bool:
    if type(part) is not type(whole):
        return False
    if isinstance(part, dict):
        return _is_start_of([*map(list, part.items())], [*map(list, whole.items())]) and part.keys() <= whole.keys()
    if isinstance(part, list):
        last = len(part) - 1
        return not part or (last < len(whole) and part[:last] == whole[:last] and _is_start_of(part[last], whole[last]))
    return bool(whole.startswith(part) if isinstance(part, str) else part == whole)


def check_partial(data: bytes) -> bool:
    """The first byte gives the size of the pieces. The reader is only ever given valid JSON."""
    text, size = as_text(data[1:]) + " ", 1 + sum(data[:1]) % 8
    try:
        _strictly(text)
    except ValueError:
        return False
    partial = PartialJson()
    values = [partial.value() for at in range(0, len(text), size) if partial.extend(text[at : at + size])]
    assert values[-1] == json.loads(text)
    assert all(_is_start_of(earlier, later) for earlier, later in pairwise(values))
    return True


_TEXTS = (
    '{"a": [1, -2.5e+3, true, null], "b\\n": {"é": "\\ud83d\\ude00\\\\"}}',
    '[[], {}, "", 0, false, {"k": [{"l": "m"}]}]',
    '"\\u00e9"',
    '{"a": 1, "a": 2,} // no',
)
_WORDS = ("true", "false", "null", "NaN", "\\u", "\\ud83d", "\\ude00", '"a":', "1e9", "-0.0", "\ufeff", "\r\n", "```")

SYNTAX = Target(check_syntax, [*encoded(*_TEXTS), _TEXTS[0].encode("utf-16"), _TEXTS[2].encode("utf-32-be")], _WORDS)
PARTIAL = Target(check_partial, encoded(*(size + text for size in "02" for text in _TEXTS)), _WORDS)
