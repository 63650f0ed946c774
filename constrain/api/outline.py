"""Find where each JSON value stands in a finished output, and its JSON Pointer into what the output is parsed as.

In `Tools`' output `<tool_call>\\n{"name": "f", "arguments": {"x": 12}}\\n</tool_call>`, the number has the pointer
`/0/arguments/x`. Keys are as they are written, so a field with an alias goes by its alias.

Invariant: offsets count characters of the whole output. Nothing here runs a validator.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from constrain.constraints import Constraint, JsonSchema, Tools, spans
from constrain.constraints.combinations import Alternation, Concatenation, Intersection, Repeated
from constrain.pointers import json_pointer

_LEXEME = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|[^][{}",:\s]+')


class JsonPart(NamedTuple):
    """A stretch of the output that one constraint parses."""

    path: str
    start: int
    end: int
    constraint: Constraint


@dataclass(eq=False)
class ValueSpan:
    path: str
    start: int
    end: int
    key_span: tuple[int, int] | None = None
    """Where its key stands, quotes included, if it is a member of an object."""

    name: str | int | None = None
    """Its key or its index."""

    members: list[ValueSpan] = field(default_factory=list)

    @property
    def opens(self) -> int:
        return self.key_span[1] if self.key_span else self.start


class Outline:
    def __init__(self, constraint: Constraint, text: str) -> None:
        self.text = text
        self.parts = [(part, _read_value(text, part)) for part in _json_parts(constraint, text)]

    def pointer_at(self, offset: int) -> str:
        """Outside all JSON it is empty, which stands for the whole."""
        around = self.values_at(offset)
        return around[-1].path if around else ""

    def values_at(self, offset: int) -> list[ValueSpan]:
        """The values that are open there, the outermost first.

        A member is open from the end of its key, and a number until something else follows it.
        """
        around: list[ValueSpan] = []
        candidates = [value for _, value in self.parts]
        while count := bisect_right(candidates, offset, key=lambda each: each.opens):
            value = candidates[count - 1]
            if offset >= value.end + self.text[value.end - 1].isdigit():
                break
            around.append(value)
            candidates = value.members
        return around


def _read_value(text: str, part: JsonPart) -> ValueSpan:
    opened: list[ValueSpan] = []
    key: re.Match[str] | None = None
    for lexeme in _LEXEME.finditer(text, part.start, part.end):
        if lexeme[0] in "]}":
            value = opened.pop()
            value.end = lexeme.end()
        elif opened and text[opened[-1].start] == "{" and key is None:
            key = lexeme
            continue
        else:
            value = ValueSpan(part.path, *lexeme.span(), key and key.span())
            if opened:
                value.name = json.loads(key[0]) if key else len(opened[-1].members)
                value.path = opened[-1].path + json_pointer([value.name])
                opened[-1].members.append(value)
                key = None
            if lexeme[0] in "[{":
                opened.append(value)
    return value


def _json_parts(constraint: Constraint, text: str) -> Iterator[JsonPart]:
    """In the order of the text. It follows each kind of constraint's `parse`."""
    pending = [JsonPart("", 0, len(text), constraint)]
    while pending:
        if isinstance((part := pending.pop()).constraint, JsonSchema):
            yield part
        elif part.constraint._has_value:
            inner = _inner_parts(part.constraint, text[part.start : part.end])
            pending += [JsonPart(part.path + p, part.start + a, part.start + b, c) for p, a, b, c in reversed(inner)]


def _inner_parts(constraint: Constraint, text: str) -> list[JsonPart]:
    parts = constraint._parts
    if isinstance(constraint, Tools):
        calls = enumerate(constraint._calls(text) if constraint._writes_json else ())
        return [JsonPart(f"/{index}/arguments", a, b, tool.arguments) for index, (tool, a, b, _) in calls if a < b]
    if isinstance(constraint, Alternation):
        return [JsonPart("", 0, len(text), spans.first_match(parts, text))]
    if isinstance(constraint, Intersection):
        return [JsonPart("", 0, len(text), next(part for part in parts if part._has_value))]
    if isinstance(constraint, Repeated):
        pieces = spans.of_rounds(parts[0], constraint._low, constraint._high, text)
        return _numbered(parts * len(pieces), pieces)
    if isinstance(constraint, Concatenation):
        found = _numbered(parts, spans.of_sequence(parts, text))
        return [found[0]._replace(path="")] if len(found) == 1 else found
    return []


def _numbered(parts: tuple[Constraint, ...], pieces: list[str]) -> list[JsonPart]:
    found: list[JsonPart] = []
    start = 0
    for part, piece in zip(parts, pieces, strict=True):
        if part._has_value:
            found.append(JsonPart(f"/{len(found)}", start, start + len(piece), part))
        start += len(piece)
    return found
