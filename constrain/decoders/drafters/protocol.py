"""What a drafter is shown, and what it gives back.

A drafter guesses one token at a time, at any node of the tree. So drafters compose without knowing of each other:
one copies a value, another closes it and writes the next key.

Invariant: a guess may be wrong or forbidden. It costs time at most.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import NamedTuple

from constrain.decoders.drafters.rejection import Draws
from constrain.decoders.protocol import Request
from constrain.decoders.sampling.sample import Sample
from constrain.engine import Cursor
from constrain.models.protocol import Logits, Output

_MOST_GUESSES = 8


class Guess(NamedTuple):
    token: int

    kind: Hashable
    """Guesses of one kind share a record of how they fared."""

    prior: float
    """Its chance if the guesses before it are wrong, until that record says otherwise."""

    is_fallback: bool = False
    """Whether it comes after the other drafters' guesses."""


class DraftNode:
    """An output that the constraint and the budget allow. A `Check` is never asked about a draft."""

    __slots__ = ("_last", "_output", "_text", "children", "cursor", "draws", "guesses")

    def __init__(self, output: Output, text: bytes, cursor: Cursor, last: int | None = None) -> None:
        """A `last` token is added to the output and its text only when they are read. Most nodes' never are."""
        self._output, self._text, self._last, self.cursor = output, text, last, cursor
        self.children: dict[int, DraftNode | None] = {}
        self.guesses: list[Guess] | None = None
        self.draws: Draws | None = None
        """Set by a drafter whose guesses here are random draws, which `Sample` then has to verify."""

    @property
    def output(self) -> Output:
        self._add_last()
        return self._output

    @property
    def text(self) -> bytes:
        self._add_last()
        return self._text

    def _add_last(self) -> None:
        if self._last is not None:
            self._output += (self._last,)
            self._text += self.cursor.alphabet.piece(self._last) or b""
            self._last = None

    def child(self, token: int) -> DraftNode | None:
        """None where the token is not allowed, or is EOS, after which there is nothing to score."""
        if token not in self.children:
            after = self.cursor.unchecked_after(token)
            if after is None or after.is_finished:
                self.children[token] = None
            else:
                self.children[token] = DraftNode(self.output, self.text, after, token)
        return self.children[token]


class Drafting(ABC):
    """A drafter at work on one prompt."""

    @abstractmethod
    def guess(self, node: DraftNode, chance: float) -> Iterable[Guess]:
        """The next token, best first. `chance` is how likely it is that these guesses will matter."""

    def observe(self, outputs: Sequence[Output], rows: Logits) -> None:  # noqa: B027
        """See what the model made of a tree, rejected branches included."""


class Drafter:
    """To write one, define `guess`, and `begin` or `observe` if they help. Each prompt gets a shallow copy of it."""

    def begin(self, request: Request) -> None:
        """What is assigned to `self` from here on belongs to this prompt."""

    def guess(self, tokens: Output, cursor: Cursor) -> Iterable[int]:
        """Tokens that may come next in an output that begins so, the likeliest first."""
        raise NotImplementedError(f"{type(self).__name__}: it has no guess(tokens, cursor). Define one.")

    def observe(self, outputs: Sequence[Output], rows: Logits) -> None:
        """The logits after each output of a model call. The first is the decoder's own, and the others are drafts."""

    def start(self, request: Request, sample: Sample | None) -> Drafting:
        """The library's drafters define this instead. With `sample`, they may set `DraftNode.draws` at random."""
        own = copy(self)
        own.begin(request)
        return _Guessing(own)


class _Guessing(Drafting):
    def __init__(self, drafter: Drafter) -> None:
        self._drafter = drafter

    def guess(self, node: DraftNode, chance: float) -> Iterator[Guess]:
        tokens = map(int, islice(self._drafter.guess(node.output, node.cursor), _MOST_GUESSES))
        for rank, token in enumerate(tokens):
            if 0 <= token < len(node.cursor.vocabulary) and node.child(token) is not None:
                yield Guess(token, (self, rank), 0.6 / (1 + rank))

    def observe(self, outputs: Sequence[Output], rows: Logits) -> None:
        self._drafter.observe(outputs, rows)
