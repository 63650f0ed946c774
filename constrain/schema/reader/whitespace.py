"""The whitespace between JSON's tokens, and the scans of it up to a mark of punctuation."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from constrain import automata
from constrain.automata import CharSet, Term
from constrain.engine.protocol import Accept, State
from constrain.engine.scan.language import start_node
from constrain.engine.scan.masks import Scan
from constrain.engine.states.text import TextState
from constrain.limits import Limits
from tokenizer_index.caching import per_view
from tokenizer_index.trie import View

NUMBER_MARKS = b"-0123456789"
NUMBER_START = NUMBER_MARKS[0]
"""As a label: a number comes next, and none of it has been read."""


class Spaces:
    """From `low` to `high` of some characters. Interned, so that scans are shared."""

    __slots__ = ("_after", "_run", "characters", "high", "low")

    def __init__(self, characters: bytes, low: int, high: int | None) -> None:
        self.characters, self.low, self.high = characters, low, high
        self._run: Term | None = None
        self._after: Spaces | None = None

    def after(self, byte: int) -> Spaces | None:
        if byte not in self.characters or self.high == 0:
            return None
        if self._after is None:
            self._after = spaces(self.characters, max(0, self.low - 1), self.high and self.high - 1)
        return self._after

    def before(self, then: State | None, limits: Limits) -> State:
        """The state that reads this whitespace, and then whatever follows a document."""
        if not self.characters:
            return then or Accept()
        if self._run is None:
            one = automata.chars(CharSet.of((byte, byte) for byte in self.characters))
            self._run = automata.repeat(one, self.low, self.high)
        node = start_node(self._run, limits)
        assert node is not None
        return TextState(node, then)


def scan_to_marks(view: View, run: Spaces, marks: bytes) -> Scan:
    tokens, ends = _walk(view, run)
    exits = [(mark, ends.child(mark)) for mark in marks if mark not in NUMBER_MARKS]
    if NUMBER_START in marks and any(map(ends.child, NUMBER_MARKS)):
        exits.append((NUMBER_START, ends))
    return Scan(tokens, tuple([(mark, after) for mark, after in exits if after]))


@per_view
def _walk(view: View, run: Spaces) -> tuple[bytes, View]:
    """The tokens that are all whitespace, and the places where it can end."""
    tokens, ends, pending = [], list[int](), [(view, run)]
    while pending:
        here, left = pending.pop()
        ends += () if left.low else here.nodes
        for byte in left.characters:
            if (after := left.after(byte)) and (child := here.child(byte)):
                tokens.append(child.tokens)
                pending.append((child, after))
    return b"".join(tokens), view.trie.view(ends)


spaces = lru_cache(maxsize=4096)(Spaces)


class Spacing(NamedTuple):
    after_separator: Spaces
    inside: Spaces
    """Everywhere else within an array or object."""
    outside: Spaces

    @staticmethod
    def named(name: str, most: int) -> Spacing:
        none = spaces(b"", 0, 0)
        if name == "spaced":
            return Spacing(spaces(b" ", 1, 1), none, none)
        if name == "compact":
            return Spacing(none, none, none)
        free = spaces(b" \t\n\r", 0, most if name == "flexible" else None)
        return Spacing(free, free, none if name == "flexible" else free)
