"""The start of an output whose tokenizer drops one leading space, as SentencePiece does."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from constrain.engine.protocol import Pricer, State
from constrain.engine.scan.masks import Scan
from constrain.engine.states.lexeme import Lexeme
from tokenizer_index.caching import per_view
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import View, bit_flags

_SPACE = 0x20


class LeadingSpace(Lexeme):
    """A first space is not part of the text. Any other first byte is."""

    __slots__ = ("start",)

    def __init__(self, start: State) -> None:
        self.start = start

    @property
    def accepting(self) -> bool:
        return self.start.accepting

    def step(self, byte: int) -> State | None:
        return self.start if byte == _SPACE else self.start.step(byte)

    def scan(self, view: View) -> Scan:
        listed, dense, dependent = self.start.mask(view)
        row = np.bitwise_or.reduce([view.trie.bitmask(listed), *dense])
        if (spaced := view.child(_SPACE)) is None:
            return Scan(dense=(row,), dependent=dependent)
        return Scan(exits=((None, spaced),), dense=(row & ~_tokens_from(spaced),), dependent=dependent)

    def shift(self, label: None) -> State:
        return self.start

    def bound(self, view: View, pricer: Pricer) -> int:
        return max([self.start.bound(each, pricer) for each in (view, view.child(_SPACE)) if each])

    def token_classes(self, view: View) -> Iterator[Ints]:
        if (spaced := view.child(_SPACE)) is not None:
            yield from self.start.token_classes(spaced)
            is_spaced = bit_flags(_tokens_from(spaced))
            yield from (members[~is_spaced[members]] for members in self.start.token_classes(view))
        else:
            yield from self.start.token_classes(view)

    def completion_step(self) -> tuple[bytes, State]:
        return b" ", self.start


@per_view
def _tokens_from(view: View) -> Ints:
    """A bitmask of the tokens at and below a view."""
    return view.trie.bitmask(view.tokens + view.tokens_below())
