"""Read the start of a valid JSON text as the value that is certain so far.

Invariant: the whole value has every key and item that a partial one has, with a string that begins the same, or an
equal scalar. So a number waits for its end, as 1 may become 1e-9, and a key for the start of its value.
pydantic's partial parser shows unfinished numbers, which is why it is not used.
"""

import json
import re
from typing import Any

# Whole characters only: an escape that is cut short, or half of a surrogate pair, is left for later.
_CHARACTERS = re.compile(r'(?:[^"\\]+|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*')
_SCALAR = re.compile(r"true|false|null|[-+.0-9eE]+(?=[^-+.0-9eE])")


class PartialJson:
    def __init__(self) -> None:
        self._text = ""
        self._read = 0
        self._closers = ""  # Of the open arrays and objects, the innermost first.
        self._is_in_string = self._is_at_key = False
        self._certain = 0, ""  # How much of the text can be shown, and what would close it.

    def extend(self, piece: str) -> bool:
        """Read more text, and say whether `value` has grown."""
        before = self._certain
        self._text += piece
        while self._read < len(self._text) and self._step():
            pass
        return self._certain != before

    def value(self) -> Any:
        """A new object each time, so that a caller may keep it or change it."""
        length, closers = self._certain
        return json.loads(self._text[:length] + closers)

    def _step(self) -> bool:
        character = self._text[self._read]
        if self._is_in_string:
            return self._read_string()
        if character in "{[":
            self._closers = ("}" if character == "{" else "]") + self._closers
        elif character in "}]":
            self._closers = self._closers[1:]
        elif character not in '",: \t\r\n':
            if (scalar := _SCALAR.match(self._text, self._read)) is None:
                return False
            self._read = scalar.end() - 1
        self._read += 1
        if character in "{[,:]}":
            self._is_at_key = character in "{," and self._closers[0] == "}"
        self._is_in_string = character == '"'
        if character not in ",:]} \t\r\n":
            self._settle()
        return True

    def _read_string(self) -> bool:
        characters = _CHARACTERS.match(self._text, self._read)
        assert characters is not None, "it matches the empty text"
        self._read = characters.end()
        self._settle()
        self._is_in_string = not self._text.startswith('"', self._read)
        self._read += not self._is_in_string
        return not self._is_in_string

    def _settle(self) -> None:
        if not (self._is_in_string and self._is_at_key):
            self._certain = self._read, '"' * self._is_in_string + self._closers
