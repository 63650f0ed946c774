"""Put together the groups of several states that read the same tokens.

Invariant: two tokens share a group only if each of the states groups them together, or can read neither.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Trie, View, bit_flags, unpack

if TYPE_CHECKING:
    from constrain.engine.protocol import SparseMask, State

Flags = NDArray[np.bool_]
"""One for each token id."""

_FEW_TOKENS = 64  # Trying these singly is quicker than sorting them into groups.


def flags(trie: Trie, mask: SparseMask) -> Flags:
    """The tokens that a reach allows or leaves in doubt."""
    listed, dense, dependent = mask
    row = trie.bitmask(listed + dependent)
    for more in dense:
        row |= more
    return bit_flags(row)


def is_small(mask: SparseMask) -> bool:
    return not mask[1] and len(mask[0]) < 4 * _FEW_TOKENS


def layers(view: View) -> list[View]:
    """The view split by depth. A token passes through at most one node of a layer, so it has one remainder."""
    if len(view.nodes) == 1:
        return [view]
    found: list[View] | None = view.memo.get("layers")
    if found is None:
        depth = view.trie.depth.__getitem__
        found = [view.trie.view(nodes) for _, nodes in groupby(sorted(view.nodes, key=depth), depth)]
        view.remember("layers", found)
    return found


def by_label(tokens: Ints, labels: NDArray[np.int64]) -> list[Ints]:
    order = np.argsort(labels, kind="stable")
    return np.split(tokens[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(tokens) else []


class Partition:
    """A partition of the vocabulary that each `add` makes finer."""

    def __init__(self, trie: Trie) -> None:
        self._trie, self._label_count = trie, 1
        self._labels = np.zeros(32 * len(trie.no_tokens), np.int64)
        self.is_single: Flags = np.zeros(len(self._labels), bool)

    def add(self, classes: Iterable[Ints], mask: SparseMask) -> Flags:
        """Take one reader's groups into account. Returns the flags of its reach."""
        is_reached = flags(self._trie, mask)
        is_left = is_reached.copy()
        for members in classes:
            if len(members := members[is_reached[members]]):
                self.is_single[members[~is_left[members]]] = True
                is_left[members] = False
                self._set_apart(members)
        self.is_single |= is_left
        self.is_single[unpack(mask[2])] = True
        return is_reached

    def add_state(self, state: State, view: View) -> None:
        if is_small(mask := state.mask(view)):
            self.is_single[unpack(mask[0] + mask[2])] = True
            return
        for layer in layers(view):
            self.add(state.token_classes(layer), state.mask(layer))

    def token_classes(self, among: Flags | None = None) -> Iterator[Ints]:
        is_grouped = (self._labels > 0) & ~self.is_single
        tokens = np.flatnonzero(is_grouped if among is None else is_grouped & among).astype(np.int32)
        return iter(by_label(tokens, self._labels[tokens]))

    def _set_apart(self, members: Ints) -> None:
        old = self._labels[members]
        if (old == old[0]).all():
            self._labels[members] = self._label_count
            self._label_count += 1
        else:
            distinct, index = np.unique(old, return_inverse=True)
            self._labels[members] = self._label_count + index
            self._label_count += len(distinct)
