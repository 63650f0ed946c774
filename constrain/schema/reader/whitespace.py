"""The whitespace between JSON's tokens, and the states that wait in it for a mark of punctuation."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

from constrain import automata
from constrain.automata import CharSet, Term
from constrain.engine.protocol import Accept, Pricer, State
from constrain.engine.scan.language import start_node
from constrain.engine.scan.masks import Scan, SparseMask
from constrain.engine.states.lexeme import Lexeme
from constrain.engine.states.text import TextState
from constrain.limits import Limits
from tokenizer_index.caching import per_view
from tokenizer_index.trie import View

NUMBER_MARKS = b"-0123456789"
NUMBER_START = NUMBER_MARKS[0]
"""As a label: a number comes next, and none of it has been read."""


class Spaces:
    """From `low` to `high` of some characters. Interned, so that scans are shared."""

    __slots__ = ("_run", "characters", "high", "low")

    def __init__(self, characters: bytes, low: int, high: int | None) -> None:
        self.characters, self.low, self.high = characters, low, high
        self._run: Term | None = None

    def after(self, byte: int) -> Spaces | None:
        if byte not in self.characters or self.high == 0:
            return None
        return spaces(self.characters, max(0, self.low - 1), self.high and self.high - 1)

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


@per_view
def _scan(view: View, run: Spaces, marks: bytes) -> Scan:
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


class Layout(NamedTuple):
    after_separator: Spaces
    inside: Spaces
    """Everywhere else within an array or object."""
    outside: Spaces

    @staticmethod
    def named(name: str, most: int) -> Layout:
        none = spaces(b"", 0, 0)
        if name == "spaced":
            return Layout(spaces(b" ", 1, 1), none, none)
        if name == "compact":
            return Layout(none, none, none)
        free = spaces(b" \t\n\r", 0, most if name == "flexible" else None)
        return Layout(free, free, none if name == "flexible" else free)


class Gap(Lexeme):
    """Whitespace, then one of `marks`. Every state inside a value leads through the gap after it, so gaps remember."""

    __slots__ = ("_masks", "marks", "spaces")

    def __init__(self, spaces: Spaces, marks: bytes) -> None:
        self.spaces, self.marks = spaces, marks
        self._masks: dict[View, SparseMask] = {}

    @property
    def site(self) -> Hashable:
        return self

    @abstractmethod
    def close(self) -> tuple[bytes, State]:
        """Like `completion_step`, from the mark on."""

    def step(self, byte: int) -> State | None:
        if byte in self.marks:
            if self.spaces.low:
                return None
            return self.shift(NUMBER_START).step(byte) if byte in NUMBER_MARKS else self.shift(byte)
        left = self.spaces.after(byte)
        return self if left is self.spaces else None if left is None else self._with_spaces(left)

    def scan(self, view: View) -> Scan:
        return _scan(view, self.spaces, self.marks)

    def mask(self, view: View) -> SparseMask:
        if (mask := self._masks.get(view)) is None:
            mask = self._masks[view] = Lexeme.mask(self, view)
        return mask

    def bound(self, view: View, pricer: Pricer) -> int:
        return pricer.once(self, view, super().bound)

    def completion_step(self) -> tuple[bytes, State]:
        text, state = self.close()
        return b" " * self.spaces.low + text, state

    def past_spaces(self) -> State:
        return self._with_spaces(spaces(b"", 0, 0)) if self.spaces.low else self

    def _with_spaces(self, left: Spaces) -> Gap:
        return PartGap(left, self)


class PartGap(Gap):
    """A gap some of whose whitespace has been read."""

    __slots__ = ("whole",)

    def __init__(self, left: Spaces, whole: Gap) -> None:
        super().__init__(left, whole.marks)
        self.whole = whole

    @property
    def key(self) -> Hashable:
        return self.spaces, self.whole

    @property
    def site(self) -> Hashable:
        return self.whole.site

    def shift(self, label: int) -> State:
        return self.whole.shift(label)

    def close(self) -> tuple[bytes, State]:
        return self.whole.close()

    def _with_spaces(self, left: Spaces) -> Gap:
        return PartGap(left, self.whole)
