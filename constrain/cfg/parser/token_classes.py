"""Sort tokens by the state that they lead to, stepping each state over each byte once and not once for each token."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from constrain.engine.protocol import State
from constrain.engine.scan.masks import by_label
from tokenizer_index.kernels import DEAD, Ints
from tokenizer_index.trie import View


def token_classes(start: State, view: View) -> list[Ints]:
    """Walks the trie a level at a time, holding the number of the state at each node."""
    trie = view.trie
    states, numbers = [start], {start.key: 0}

    def number_after(move: int) -> int:
        if (after := states[move >> 8].step(move & 255)) is None:
            return DEAD
        future: Hashable = after.key
        if future not in numbers:
            numbers[future] = len(states)
            states.append(after)
        return numbers[future]

    nodes, held = view.array, np.zeros(len(view.array), np.int64)
    tokens, arrivals = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    while len(nodes):
        links, sizes = _ranges(trie.links.first_child, nodes)
        moves, which = np.unique(held.repeat(sizes) << 8 | trie.links.child_byte[links], return_inverse=True)
        held = np.array([number_after(move) for move in moves.tolist()], np.int64)[which]
        nodes, held = trie.links.child[links][held != DEAD], held[held != DEAD]
        places, sizes = _ranges(trie.nodes.first_token, nodes)
        tokens.append(trie.nodes.tokens[places])
        arrivals.append(held.repeat(sizes))
    return by_label(np.concatenate(tokens), np.concatenate(arrivals))


def _ranges(starts: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """The indices from `starts[node]` up to `starts[node + 1]` for each node, end to end, and how many each has."""
    sizes = starts[nodes + 1] - starts[nodes]
    return np.arange(sizes.sum()) + (starts[nodes + 1] - sizes.cumsum()).repeat(sizes), sizes
