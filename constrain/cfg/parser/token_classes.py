"""Sort tokens by the state that they lead to, stepping each state over each byte once and not once for each token."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from constrain.engine.protocol import State
from constrain.engine.scan.masks import by_label
from tokenizer_index.kernels import DEAD, Ints
from tokenizer_index.trie import View

_UNTRIED = DEAD - 1
_EVERY_BYTE = (1 << 256) - 1


def token_classes(start: State, view: View, first_bytes: Callable[[State], int]) -> list[Ints]:
    """Walks the trie a level at a time, holding the number of the state at each node.

    `first_bytes` has a bit for each byte that a state may take.
    """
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

    nodes, held, targets = view.array, np.zeros(len(view.array), np.int32), np.empty(0, np.int32)
    tokens, arrivals = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    while len(nodes):
        if fresh := states[len(targets) >> 8 :]:
            rows = b"".join([(first_bytes(state) & _EVERY_BYTE).to_bytes(32, "little") for state in fresh])
            may_take = np.unpackbits(np.frombuffer(rows, np.uint8), bitorder="little")
            targets = np.concatenate([targets, np.where(may_take, _UNTRIED, DEAD).astype(np.int32)])
        links, sizes = _ranges(trie.links.first_child, nodes)
        moves = held.repeat(sizes) << 8 | trie.links.child_byte.take(links)
        if len(untried := np.unique(moves[(held := targets.take(moves)) == _UNTRIED])):
            targets[untried] = [number_after(move) for move in untried.tolist()]
            held = targets.take(moves)
        nodes, held = trie.links.child.take(links[is_live := held != DEAD]), held[is_live]
        places, sizes = _ranges(trie.nodes.first_token, nodes)
        tokens.append(trie.nodes.tokens.take(places))
        arrivals.append(held.repeat(sizes))
    labels = np.concatenate(arrivals).astype(np.min_scalar_type(len(states)))  # Small integers sort in linear time.
    return by_label(np.concatenate(tokens), labels)


def _ranges(starts: Ints, nodes: Ints) -> tuple[Ints, Ints]:
    """The indices from `starts[node]` up to `starts[node + 1]` for each node, end to end, and how many each has."""
    stops = starts.take(nodes + 1)
    sizes = stops - starts.take(nodes)
    return np.arange(sizes.sum()) + (stops - sizes.cumsum()).repeat(sizes), sizes
