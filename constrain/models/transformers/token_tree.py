"""The outputs that a cache holds, as a trie whose nodes are numbered in the order of their slots.

Invariant: a node's number is above its parent's, and the numbers have no gaps. Node 0 is the prompt's last token.
Dropping a node costs time if it is asked about again, and changes no answer.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.models.protocol import Output

# How many nodes off the paths now asked about are kept, for a search that comes back. Attention pays for each.
SPARE_NODES = 256
_END = 32  # Tokens. Outputs of one length seldom have more in common at their ends.


class Growth(NamedTuple):
    """What the cache must do to follow the tree: first move, then read."""

    moved: list[int]
    """The old numbers of the nodes that close the gaps. They are now numbered from `first_moved`."""

    first_moved: int
    unread: list[int]
    """The nodes to read, in order: the new ones, and old ones whose logits are wanted again."""

    asked: list[int]
    """The node of each output."""


class _Node:
    __slots__ = ("last_used", "lineage", "parent", "token")

    def __init__(self, token: int, parent: int, lineage: int) -> None:
        self.token, self.parent = token, parent
        self.lineage = lineage  # A bit for itself and each ancestor.
        self.last_used = 0


class _Asked:
    """The outputs of one question, with their nodes. They are listed by their ends: a hash would read every token."""

    def __init__(self) -> None:
        self._by_end: dict[tuple[int, Output], list[tuple[Output, int]]] = {}

    def add(self, output: Output, node: int) -> None:
        self._by_end.setdefault((len(output), output[-_END:]), []).append((output, node))

    def node_of_start(self, output: Output, length: int) -> int | None:
        if not (alike := self._by_end.get((length, output[max(0, length - _END) : length]))):
            return None
        start = output[:length]
        return next((node for each, node in alike if each == start), None)

    def longest_below(self, most: int) -> int:
        return max([length for length, _ in self._by_end if length < most], default=0)


class TokenTree:
    def __init__(self, last_prompt_token: int) -> None:
        self.nodes = [_Node(last_prompt_token, -1, 1)]
        self.depths = array("q", [0])
        """Of each node. numpy reads an array without a step in Python for each."""
        self._recent = _Asked()
        """The outputs of the last question. Most of the next go on from these, and need no walk from the root."""
        self._children: dict[tuple[int, int], int] = {}
        self._drafts: list[int] = []
        self._clock = 0

    @property
    def is_straight(self) -> bool:
        return self.depths[-1] == len(self.nodes) - 1

    def grow(self, outputs: Sequence[Output]) -> Growth:
        """Add what `outputs` lack, and drop the branches that are unlikely to be asked about again."""
        known = len(self.nodes)
        found, drafts, nodes = _Asked(), [], [0] * len(outputs)
        for index, output in sorted(enumerate(outputs), key=lambda each: len(each[1])):
            if (parent := found.node_of_start(output, len(output) - 1)) is not None:
                # Asked about before its parent's logits are known, so it is a guess, and dead if not taken up next.
                drafts.append(node := self._descend(parent, output[-1:]))
            else:
                node = self._find(output)
            nodes[index] = node
            found.add(output, node)
        dead = self._dead(nodes)
        numbers = self._drop(dead)
        first_moved = min(dead, default=known)
        moved = [old for old in numbers if old < known]
        asked = [numbers.get(node, node) for node in nodes]
        self._recent = _Asked()
        for output, node in zip(outputs, asked, strict=True):
            self._recent.add(output, node)
        self._drafts = [numbers.get(node, node) for node in drafts]
        return Growth(moved, first_moved, sorted({*asked, *range(known - len(dead), len(self.nodes))}), asked)

    def sight(self, nodes: Sequence[int]) -> NDArray[np.bool_]:
        """For each of `nodes`, which nodes it attends to."""
        width = (len(self.nodes) + 7) // 8
        packed = b"".join(self.nodes[node].lineage.to_bytes(width, "little") for node in nodes)
        rows = np.frombuffer(packed, np.uint8).reshape(len(nodes), width)
        return np.unpackbits(rows, axis=1, count=len(self.nodes), bitorder="little").view(np.bool_)

    def _find(self, output: Output) -> int:
        length = self._recent.longest_below(len(output))
        if (node := self._recent.node_of_start(output, length)) is None:
            return self._descend(0, output)
        return self._descend(node, output[length:])

    def _descend(self, node: int, tokens: Output) -> int:
        children = self._children
        for token in tokens:
            node = children.get((node, token)) or self._add(node, token)
        return node

    def _add(self, parent: int, token: int) -> int:
        number, above = len(self.nodes), self.nodes[parent]
        self.nodes.append(_Node(token, parent, above.lineage | 1 << number))
        self.depths.append(self.depths[parent] + 1)
        self._children[parent, token] = number
        return number

    def _dead(self, asked: list[int]) -> set[int]:
        """The drafts that were not taken up and, if too many other nodes are idle, the longest unused of those."""
        nodes, live = self.nodes, 0
        self._clock += 1
        for node in asked:
            live |= nodes[node].lineage
            nodes[node].last_used = self._clock
        dead = {node for node in self._drafts if not live >> node & 1}
        if dead:  # A draft that was asked about again may have older descendants.
            dead.update(node for node in range(min(dead), len(nodes)) if nodes[node].parent in dead)
        if len(nodes) - live.bit_count() - len(dead) > SPARE_NODES:
            for below in reversed(nodes[1:]):
                nodes[below.parent].last_used = max(nodes[below.parent].last_used, below.last_used)
            idle = [node for node in range(len(nodes)) if not live >> node & 1 and node not in dead]
            idle.sort(key=lambda node: -nodes[node].last_used)  # Stable, so a parent stays before its children.
            dead.update(idle[SPARE_NODES // 2 :])
        return dead

    def _drop(self, dead: set[int]) -> dict[int, int]:
        """Close the gaps, and return the new number of each node that moved."""
        numbers: dict[int, int] = {}
        first = min(dead, default=len(self.nodes))
        tail = self.nodes[first:]
        del self.nodes[first:], self.depths[first:]
        for node in tail:
            del self._children[node.parent, node.token]
        for old, node in enumerate(tail, first):
            if old not in dead:
                numbers[old] = self._add(numbers.get(node.parent, node.parent), node.token)
                self.nodes[-1].last_used = node.last_used
        return numbers
