"""Token equivalence classes: the tokens that lead one state to the same place, so that one is tried for all.

Inside `"[a-z]*"`, every token of letters is in one class. Beside a second reader that counts to three, `a` and `b`
stay together, and `ab` goes to a class of its own.

Invariant: two tokens share a class only if each reader has them in one class, or can read neither.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from constrain.engine.protocol import State
from constrain.engine.scan.masks import Flags, SparseMask, by_label, flags, ids_of
from tokenizer_index.caching import per_view
from tokenizer_index.kernels import Ints
from tokenizer_index.trie import Trie, View, unpack

_FEW_TOKENS = 64  # Trying these singly is quicker than sorting them into classes.


def is_small(mask: SparseMask) -> bool:
    return not mask[1] and len(mask[0]) < 4 * _FEW_TOKENS


@per_view
def layers(view: View) -> list[View]:
    """The view split by depth. A token passes through at most one node of a layer, so it has one remainder."""
    depth = view.trie.depth.__getitem__
    return [view.trie.view(nodes) for _, nodes in groupby(sorted(view.nodes, key=depth), depth)]


class Partition:
    """A partition of the vocabulary that each `add` makes finer."""

    def __init__(self, trie: Trie) -> None:
        self._trie, self._label_count = trie, 1
        self._labels = np.zeros(32 * len(trie.no_tokens), np.int64)
        self.is_single: Flags = np.zeros(len(self._labels), bool)

    def add(self, classes: Iterable[Ints], mask: SparseMask) -> Flags:
        """Take one reader's classes into account. Returns the flags of its mask."""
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
        tokens = ids_of(is_grouped if among is None else is_grouped & among)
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
