"""A trie of output prefixes, each with an upper bound on the probability that the model goes on to a valid ending.

Invariant: between attempts, a node's bound is its `log_rest` plus, over its children, their probability times their
bound; a leaf has bound 1. So a walk that chooses by those terms reaches a valid output with its probability under
the model divided by the root's bound, whatever has been learned or forgotten. Everything is a logarithm.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable
from itertools import count

import numpy as np

from constrain.engine import Cursor
from tokenizer_index.trie import Packed, pack

_NODE_BYTES = 400


class PrefixNode:
    __slots__ = ("children", "cursor", "log_bound", "log_rest", "log_step", "logprob", "refused", "token")

    def __init__(self, cursor: Cursor | None, token: int = -1, log_step: float = 0.0, logprob: float = 0.0) -> None:
        """Most nodes are never walked to. They hold nothing that the cycle collector would have to follow."""
        self.cursor, self.token = cursor, token
        self.log_step, self.logprob = log_step, logprob
        """The token's probability after its parent, with the temperature and without."""

        self.children: tuple[PrefixNode, ...] = ()
        self.refused: Packed = b""
        """Tokens that the mask allows, but that are known to lead to nothing valid."""

        self.log_rest = 0.0
        """The probability of the tokens that are neither children nor known to be invalid."""

        self.log_bound = 0.0

    @property
    def size(self) -> int:
        """Its memory, in plain nodes."""
        return 1 + (len(self.refused) + (len(self.cursor.checked_text) if self.cursor else 0)) // _NODE_BYTES

    def draw_child(self, rng: np.random.Generator) -> PrefixNode | None:
        """None stands for the rest."""
        share = rng.random()
        for child in self.children:
            share -= math.exp(child.log_step + child.log_bound - self.log_bound)
            if share < 0:
                return child
        return None if self.log_rest > -math.inf else self.children[-1]  # The shares were rounded down.

    def update(self) -> None:
        """Take in the children's bounds."""
        if dead := [child.token for child in self.children if child.log_bound == -math.inf]:
            self.refused += pack(dead)
            self.children = tuple([child for child in self.children if child.log_bound > -math.inf])
        self.log_bound = _log_sum([self.log_rest, *(child.log_step + child.log_bound for child in self.children)])


def forget(root: PrefixNode, most: int) -> int:
    """Keep the nodes below which most probability is ruled out, up to a size of `most`, and return that size.

    A forgotten child goes back into its parent's rest with the bound of a leaf, which keeps the invariant.
    """
    kept: dict[PrefixNode, None] = {}
    size, order = 0, count()
    queue = [(0.0, next(order), 0.0, root)]
    while queue and (not kept or size + queue[0][-1].size <= most):
        _, _, log_prefix, node = heapq.heappop(queue)
        kept[node] = None
        size += node.size
        for child in node.children:
            reach = log_prefix + child.log_step
            ruled_out = reach + math.log(-math.expm1(child.log_bound)) if child.log_bound < 0 else -math.inf
            heapq.heappush(queue, (-ruled_out, next(order), reach, child))
    for node in reversed(kept):  # Children first.
        node.log_rest = _log_sum([node.log_rest, *(child.log_step for child in node.children if child not in kept)])
        node.children = tuple([child for child in node.children if child in kept])
        node.update()
    return size


def _log_sum(terms: Iterable[float]) -> float:
    finite = [term for term in terms if term > -math.inf]
    highest = max(finite, default=-math.inf)
    return highest + math.log(sum([math.exp(term - highest) for term in finite])) if finite else highest
