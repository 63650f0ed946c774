"""Read JSON strictly, keeping the place of every value and saying plainly what is wrong.

Invariant: `JsonReading.flaws` is empty exactly when the text is one JSON value without duplicate keys or
lone surrogates. Reading needs no recursion and rounds no number.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from constrain.automata.charset import SURROGATE


@dataclass(slots=True)
class JsonNumber:
    """A number, as written."""

    text: str


@dataclass(eq=False, slots=True)
class JsonNode:
    """A value in its place."""

    value: Any
    """None, a bool, a str, a `JsonNumber`, a list of nodes or a dict of nodes."""

    offset: int
    parent: JsonNode | None = field(default=None, repr=False)
    key: str | int = ""
    key_offset: int = 0
    is_open: bool = False
    """The text ends, or goes wrong, before this array or object closes."""


class Flaw(NamedTuple):
    offset: int
    problem: str
    inside: JsonNode | None
    kind: Literal["syntax", "cut", "duplicate", "surrogate"] = "syntax"


class JsonReading(NamedTuple):
    root: JsonNode | None
    flaws: list[Flaw]
    """In the order of the text. Reading goes on after a duplicate key or a lone surrogate, and after nothing else."""


_SPACE = re.compile(r"[ \t\n\r]*")
_STRING_START = re.compile(r'"(?:[^"\\\x00-\x1f\ud800-\udfff]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+')
_UNFINISHED_ESCAPE = re.compile(r"(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?")
_WORD = re.compile(r"[\w.+-]*")
_LITERALS = {"true": True, "false": False, "null": None}

# What people write in place of JSON.
_MISTAKES = [
    (re.compile(pattern), problem)
    for pattern, problem in [
        (r"//|/\*|#", "JSON has no comments"),
        (r"```|~~~", "a Markdown fence is not part of JSON"),
        (r"['“”‘’]", "JSON strings take straight double quotes"),
        (r"[+-]?(?:NaN|Infinity|nan|inf)\b", "JSON has no NaN or infinity"),
        (r"(?:True|False|None|TRUE|FALSE|NULL)\b", "JSON spells true, false and null in lower case"),
        ("\ufeff", "a byte order mark is not part of JSON"),
        (SURROGATE.pattern, "this is not valid UTF-8"),
    ]
]


def read(text: str) -> JsonReading:
    reader = _Reader(text.rstrip("\r\n"))  # Text that is cut off often gains a final newline when it is saved.
    try:
        reader.read()
    except _FatalError as error:
        reader.flaws.append(error.args[0])
    return JsonReading(reader.root, reader.flaws)


class _FatalError(Exception):
    """Carries the flaw that ends a reading."""


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.root: JsonNode | None = None
        self.inside: JsonNode | None = None
        self.flaws: list[Flaw] = []

    def read(self) -> None:
        self.root = self._value()
        while (container := self.inside) is not None:
            members = container.value
            closer = "]" if isinstance(members, list) else "}"
            if self._take(closer):
                container.is_open, self.inside = False, container.parent
                continue
            if members:
                self._comma(closer)
            if isinstance(members, list):
                item = self._value()
                item.key = len(members)
                members.append(item)
            else:
                self._member(members)
        if self._next_character():
            another = self._next_character() in '{["'
            raise self._unexpected("the end of the text", "a second JSON value starts here" if another else "")

    def _comma(self, closer: str) -> None:
        if not self._take(","):
            raise self._unexpected(f"',' or '{closer}'")
        comma = self.at - 1
        if self._next_character() == closer:
            raise _FatalError(Flaw(comma, f"JSON allows no trailing comma before '{closer}'", self.inside))

    def _member(self, members: dict[str, JsonNode]) -> None:
        if self._next_character() != '"':
            raise self._unexpected("a key in double quotes")
        key_offset = self.at
        key = self._string()
        if key in members:
            problem = f"the key {json.dumps(key, ensure_ascii=False)} appears twice"
            self.flaws.append(Flaw(key_offset, problem, self.inside, "duplicate"))
        if not self._take(":"):
            raise self._unexpected("':'")
        member = members[key] = self._value()
        member.key, member.key_offset = key, key_offset

    def _value(self) -> JsonNode:
        """Read a scalar, or open a container."""
        first = self._next_character()
        node = JsonNode(None, self.at, self.inside)
        if first == '"':
            node.value = self._string()
        elif first in ("[", "{"):
            node.value, node.is_open = [] if first == "[" else {}, True
            self.inside = node
            self.at += 1
        else:
            node.value = self._bare_word()
        return node

    def _bare_word(self) -> JsonNumber | bool | None:
        end = self._end_of(_WORD)
        word = self.text[self.at : end]
        is_number = _NUMBER.fullmatch(word)
        # A number at the very end of an open container may have lost digits.
        if word in _LITERALS or (is_number and (end < len(self.text) or self.inside is None)):
            self.at = end
            return JsonNumber(word) if is_number else _LITERALS[word]
        could_go_on = is_number or _NUMBER.fullmatch(word + "0") or any(each.startswith(word) for each in _LITERALS)
        if word and could_go_on and end == len(self.text):
            raise self._cut_off("in the middle of a value")
        looks_numeric = word.lstrip("+-.")[:1].isdigit()
        raise self._unexpected("a value", f"{word[:40]} is not how JSON writes a number" if looks_numeric else "")

    def _string(self) -> str:
        start, end = self.at, self._end_of(_STRING_START)
        if not self.text.startswith('"', end):
            if _UNFINISHED_ESCAPE.match(self.text, end):
                raise self._cut_off("inside a string")
            raise _FatalError(Flaw(end, _problem_in_string(self.text[end : end + 6]), self.inside))
        self.at = end + 1
        body = self.text[start + 1 : end]
        if "\\" in body:
            body = json.loads(self.text[start : self.at])
            if lone := SURROGATE.search(body):
                problem = f"the string holds the lone surrogate \\u{ord(lone[0]):04x}"
                self.flaws.append(Flaw(start, problem, self.inside, "surrogate"))
        return body

    def _end_of(self, pattern: re.Pattern[str]) -> int:
        found = pattern.match(self.text, self.at)
        return found.end() if found else self.at

    def _next_character(self) -> str:
        self.at = self._end_of(_SPACE)
        return self.text[self.at : self.at + 1]

    def _take(self, character: str) -> bool:
        found = self._next_character() == character
        self.at += found
        return found

    def _cut_off(self, where: str) -> _FatalError:
        return _FatalError(Flaw(len(self.text), f"the text is cut off {where}", self.inside, "cut"))

    def _unexpected(self, expected: str, problem: str = "") -> _FatalError:
        if self.at == len(self.text):
            self.text = self.text.rstrip(" \t\n\r")
            if not self.text:
                return _FatalError(Flaw(0, "the text is empty", None, "cut"))
            return self._cut_off(f"where {expected} should follow")
        found = self.text[self.at : max(self._end_of(_WORD), self.at + 1)][:20]
        problem = problem or f"expected {expected}, found {found!r}"
        problem = next((known for pattern, known in _MISTAKES if pattern.match(self.text, self.at)), problem)
        return _FatalError(Flaw(self.at, problem, self.inside))


def _problem_in_string(rest: str) -> str:
    if rest.startswith("\\u"):
        return "\\u needs four hexadecimal digits"
    if rest.startswith("\\"):
        return f"JSON has no escape \\ before {rest[1]!r}; a backslash itself is written \\\\"
    if SURROGATE.match(rest):
        return "this is not valid UTF-8"
    if rest[0] in "\r\n":
        return "the string is still open at the end of the line; a line break in it is written \\n"
    return f"a control character in a string must be written {json.dumps(rest[0])[1:-1]}"
