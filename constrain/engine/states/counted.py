"""Text with a limit on the tokens that it takes.

Invariant: a character that is begun can be finished within the limit, even at one byte a token.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator

from constrain import automata
from constrain.automata import Term
from constrain.engine.protocol import Accept, State
from constrain.engine.scan.language import TermNode, start_node
from constrain.engine.scan.masks import SparseMask
from constrain.engine.states.either import whole_completion
from constrain.engine.states.exact_bytes import ExactBytes
from constrain.engine.states.text import TextState
from tokenizer_index.codec import BETWEEN, UTF8, Partial
from tokenizer_index.kernels import UNLIMITED, Ints
from tokenizer_index.trie import View

_LONGEST_CHARACTER = 4
_MAY_SPLIT_CHARACTER = re.compile(
    rb"(?:.*(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})|[\x80-\xbf]{1,2})\Z", re.DOTALL
)


class CountedText(TextState):
    """For `Text(max_tokens=...)`. After `left` more tokens, at least one, only a member of `closing` may follow."""

    __slots__ = ("_closing", "_is_in_token", "_left")

    def __init__(
        self,
        node: TermNode,
        then: State | None,
        closing: Term,
        left: int,
        partial: Partial = BETWEEN,
        *,
        is_in_token: bool = False,
    ) -> None:
        super().__init__(node, then, partial)
        self._closing, self._left, self._is_in_token = closing, left, is_in_token

    @property
    def key(self) -> Hashable:
        return super().key, self._closing, self._left, self._is_in_token

    def step_inside(self, byte: int) -> TextState | None:
        inside = super().step_inside(byte)
        if inside is None or (inside is self and self._is_in_token):
            return inside
        return CountedText(inside.node, self.then, self._closing, self._left, inside.partial, is_in_token=True)

    def after_token(self) -> State | None:
        if not self._is_in_token:
            return self
        missing = len(UTF8.complete(self.partial, UTF8.candidates(self.partial)[0][0])) if self.partial[0] else 0
        if self._left > max(1, missing):
            return CountedText(self.node, self.then, self._closing, self._left - 1, self.partial)
        return self.closed()

    def closed(self) -> TextState | None:
        """The state in which no more free text is allowed."""
        node = start_node(automata.intersection(self.node.terms[0], self._closing), self.node.language.limits)
        if node is None or (self.partial[0] and not any(node.continuations(UTF8, self.partial, UNLIMITED))):
            return None
        return TextState(node, self.then, self.partial)

    def mask(self, view: View) -> SparseMask:
        listed, dense, dependent = super().mask(view)
        return (
            listed,
            dense,
            dependent + (view.matching(_MAY_SPLIT_CHARACTER) if self._left < _LONGEST_CHARACTER else b""),
        )

    def _bound_inside(self, view: View, enough: int) -> int:
        """Its completion ends a character, and goes on with a member of `closing`."""
        widths = [len(chr(charset.example).encode()) for charset in automata.char_sets(self._closing)]
        return _LONGEST_CHARACTER - 1 + self._closing.max_length * max(widths, default=0)

    def completion_step(self) -> tuple[bytes, State]:
        closed = self.closed()
        return super().completion_step() if closed is None else (b"", closed)


class CappedText(TextState):
    """For a grammar's `max_tokens`. After `left` more tokens, at least one, only its own completion may follow."""

    __slots__ = ("_is_in_token", "_left")

    def __init__(
        self, node: TermNode, then: State | None, partial: Partial = BETWEEN, *, left: int, is_in_token: bool = False
    ) -> None:
        super().__init__(node, then, partial)
        self._left, self._is_in_token = left, is_in_token

    @property
    def key(self) -> Hashable:
        return super().key, self._left, self._is_in_token

    def step_inside(self, byte: int) -> TextState | None:
        inside = super().step_inside(byte)
        if inside is None or (inside is self and self._is_in_token):
            return inside
        return CappedText(inside.node, self.then, inside.partial, left=self._left, is_in_token=True)

    def after_token(self) -> State | None:
        if not self._is_in_token:
            return self
        if self._left > 1:
            return CappedText(self.node, self.then, self.partial, left=self._left - 1)
        rest, then = whole_completion(TextState(self.node, None, self.partial))[0], self.then or Accept()
        return ExactBytes(rest, then) if rest else then


class CappedPart(State):
    """`CappedText` for a constraint of any kind. `own` reads it alone, and `whole` reads on into `then`."""

    __slots__ = ("_is_in_token", "_left", "_own", "_then", "_whole")

    def __init__(self, own: State, whole: State, then: State, left: int, is_in_token: bool = False) -> None:
        self._own, self._whole, self._then, self._left, self._is_in_token = own, whole, then, left, is_in_token

    @property
    def accepting(self) -> bool:
        return self._whole.accepting

    @property
    def key(self) -> Hashable:
        return CappedPart, self._own.key, self._whole.key, self._then, self._left, self._is_in_token

    @property
    def remembers_text(self) -> bool:  # type: ignore[override]
        return self._whole.remembers_text

    def step(self, byte: int) -> State | None:
        own, whole = self._own.step(byte), self._whole.step(byte)
        return whole if own is None or whole is None else CappedPart(own, whole, self._then, self._left, True)

    def after_token(self) -> State | None:
        own, whole = self._own.after_token(), self._whole.after_token()
        if own is None or whole is None:
            return whole
        if left := self._left - self._is_in_token:
            return CappedPart(own, whole, self._then, left)
        return ExactBytes(rest, self._then) if (rest := whole_completion(own)[0]) else self._then

    def mask(self, view: View) -> SparseMask:
        return self._whole.mask(view)

    def token_classes(self, view: View) -> Iterator[Ints]:
        return self._whole.token_classes(view)

    def completion_step(self) -> tuple[bytes, State]:
        return whole_completion(self._own)[0], self._then
