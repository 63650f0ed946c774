"""Sets of tokens in their sparse form, and the scans that they are put together from."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Packed, Trie, View, bit_flags

Dense = tuple[Ints, ...]
"""Bitmasks, whose union is meant. They are shared, and never written to."""

SparseMask = tuple[Packed, Dense, Packed]
"""The tokens that a state allows below a view: listed ones, dense ones, and context-dependent ones.

A token is context-dependent if a scan cannot tell its fate, because a scan keeps no text. In an object whose key
`"id` is being read, `":1,"id":` passes the scan of "any key, a value, any key", and repeats the key. So the DFA reads
each such token against the real state.
"""

Flags = NDArray[np.bool_]
"""One for each token id."""

NO_TOKENS: SparseMask = b"", (), b""
_DENSE_FROM = 1500  # Tokens. Setting more bits than this, one by one, is slower than copying a row.
_SCAN_BYTES, _BYTES_AN_EXIT = 250, 130


class Scan:
    """What one lexeme makes of the tokens below a view, whatever comes after it.

    Take a JSON string, and the tokens `ab`, `b"` and `b",`. The first is `inside`. The other two close the string:
    `exits` has the view of the nodes after their quote, under a label that says how the lexeme ended. `b"` ends at the
    exit, so it is `listed` too. `b",` goes on below it, so the exit is `onward`, and the next state decides.
    """

    __slots__ = ("dense", "dependent", "exits", "inside", "listed", "mask", "onward")

    def __init__(
        self,
        inside: Packed = b"",
        exits: tuple[tuple[Hashable, View], ...] = (),
        dense: Dense = (),
        dependent: Packed = b"",
    ) -> None:
        self.inside, self.exits, self.dense, self.dependent = inside, exits, dense, dependent
        self.listed = inside + b"".join([view.tokens for _, view in exits]) if exits else inside
        self.onward = tuple([each for each in exits if not each[1].is_leaf]) if exits else ()
        self.mask: SparseMask = self.listed, dense, dependent
        """The tokens that need no other state."""

    @property
    def nbytes(self) -> int:
        tokens = len(self.inside) + len(self.listed) * bool(self.exits) + sum([row.nbytes for row in self.dense])
        return _SCAN_BYTES + _BYTES_AN_EXIT * len(self.exits) + tokens


def listed_or_dense(trie: Trie, tokens: Packed) -> tuple[Packed, Dense]:
    """The form of some tokens that is quicker to fill a row from."""
    return (tokens, ()) if len(tokens) < 4 * _DENSE_FROM else (b"", (trie.bitmask(tokens),))


def united(masks: Iterable[SparseMask]) -> SparseMask:
    listed, dense, dependent = zip(*masks, strict=True)
    return b"".join(listed), sum(dense, ()), b"".join(dependent)


def flags(trie: Trie, mask: SparseMask) -> Flags:
    """The tokens of a mask, the context-dependent ones included."""
    listed, dense, dependent = mask
    row = trie.bitmask(listed + dependent)
    for more in dense:
        row |= more
    return bit_flags(row)


def ids_of(is_chosen: Flags) -> Ints:
    return np.flatnonzero(is_chosen).astype(np.int32)


def by_label(tokens: Ints, labels: NDArray[np.int64]) -> list[Ints]:
    """The tokens, in one array for each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(tokens[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(tokens) else []
