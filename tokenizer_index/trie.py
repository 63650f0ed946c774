"""The vocabulary as a byte trie, and views of places inside it.

A view is a set of nodes: the places inside tokens where a reader has got to. The whole vocabulary is
the view of the root. Views are interned, and hold whatever has been worked out about the tokens below
them, so that work is shared by every constraint on the vocabulary. Forgetting it changes no answer.
"""

from __future__ import annotations

import re
import threading
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokenizer_index import kernels
from tokenizer_index.codec import BETWEEN, UTF8, Codec, Partial
from tokenizer_index.kernels import Ints, Links, Nodes, ScanBuffers, Summaries

Packed = bytes
"""Token ids as native int32s. Bytes join quickly, and the cycle collector does not track them."""

_Value = TypeVar("_Value")
_ENTRY_BYTES = 300  # About what a dictionary entry and its small objects take.


def pack(token_ids: Iterable[int]) -> Packed:
    return array("i", token_ids).tobytes()


def unpack(packed: Packed) -> Ints:
    return np.frombuffer(packed, np.int32)


def bit_flags(row: Ints) -> NDArray[np.bool_]:
    """For each token, whether a bitmask has it."""
    return np.unpackbits(row.view(np.uint8), bitorder="little").view(bool)


class Trie:
    def __init__(self, pieces: Sequence[bytes | None]) -> None:
        order = sorted((token for token, piece in enumerate(pieces) if piece), key=lambda token: pieces[token] or b"")
        self.sorted_pieces = [pieces[token] or b"" for token in order]
        offsets = np.cumsum([0, *map(len, self.sorted_pieces)], dtype=np.int32)
        text = np.frombuffer(b"".join(self.sorted_pieces), np.uint8)
        byte, depth, subtree_end, first_token, parent = kernels.build_trie(text, offsets)
        self.nodes = Nodes(byte, depth, subtree_end, first_token, np.array(order, np.int32))
        self.summaries = Summaries(*kernels.summarise(self.nodes, parent, UTF8.tables))

        child = (np.argsort(parent[1:], kind="stable") + 1).astype(np.int32)
        first_child = np.searchsorted(parent[child], np.arange(len(byte) + 1)).astype(np.int32)
        self.links = Links(first_child, byte[child], child)

        self.height = int(depth.max())
        self.no_tokens = np.zeros((len(pieces) + 31) // 32, np.int32)
        # Python indexes a memoryview several times faster than an array.
        self.depth, self.subtree_end, self.first_token = depth.data, subtree_end.data, first_token.data
        self._scratch = threading.local()
        self._views: dict[tuple[int, ...], View] = {}
        self.bytes_held = 0
        self.root = self.view([0])
        self.root.beginnings(UTF8, BETWEEN, "")  # Loads the kernel now, and not in the middle of some output.

    @property
    def buffers(self) -> ScanBuffers:
        """This thread's space for a kernel's results."""
        if not hasattr(self._scratch, "buffers"):
            # The nodes of a view can lie below one another, so a scan may come to a node more than once.
            visits = int(self.nodes.depth.sum())
            finds = sum(map(len, self.sorted_pieces))
            self._scratch.buffers = ScanBuffers(
                tokens=np.empty(finds, np.int32),
                arrivals=np.empty(finds, np.int64),
                exits=np.empty((visits, 3), np.int32),
                unbuilt=np.empty(visits, np.int32),
                path=np.empty((self.height + 1, 4), np.int32),
            )
        buffers: ScanBuffers = self._scratch.buffers
        return buffers

    def view(self, nodes: Iterable[int]) -> View:
        key = tuple(sorted(set(nodes)))
        if (view := self._views.get(key)) is None:
            view = self._views[key] = View(self, key)
            self.bytes_held += 2 * _ENTRY_BYTES + 48 * len(key)
        return view

    def path(self, top: int, node: int) -> bytes:
        """The bytes from one node down to another."""
        return self.sorted_pieces[self.first_token[node]][self.depth[top] : self.depth[node]]

    def bitmask(self, packed: Packed) -> Ints:
        row = np.empty_like(self.no_tokens)
        kernels.fill_row(row, self.no_tokens, packed)
        return row

    def tokenize(self, text: bytes) -> tuple[int, ...] | None:
        """The fewest tokens that spell `text`; None if the vocabulary cannot."""
        if not text:
            return ()
        return tuple(kernels.fewest_tokens(self.nodes, self.links, text).tolist()) or None

    def trim(self, most_bytes: int) -> None:
        if self.bytes_held > most_bytes:
            for view in self._views.values():
                view.memo.clear()
            self._views = {self.root.nodes: self.root}
            self.bytes_held = 0


class View:
    __slots__ = ("array", "is_leaf", "memo", "nodes", "tokens", "trie")

    def __init__(self, trie: Trie, nodes: tuple[int, ...]) -> None:
        self.trie, self.nodes = trie, nodes
        self.array = np.array(nodes, np.int32)
        first, ids = trie.first_token, trie.nodes.tokens.data
        self.tokens: Packed = b"".join([ids[first[node] : first[node + 1]] for node in nodes])
        """The tokens that end exactly here."""
        self.is_leaf = all(trie.subtree_end[node] == node + 1 for node in nodes)
        self.memo: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, value: _Value, size: int = 0) -> _Value:
        self.memo[key] = value
        self.trie.bytes_held += _ENTRY_BYTES + size
        return value

    def branches(self) -> dict[int, tuple[int, ...]]:
        """The nodes that each next byte leads to."""
        if (branches := self.memo.get("branches")) is None:
            first_child, child_byte, child = (column.data for column in self.trie.links)
            groups: dict[int, list[int]] = {}
            for node in self.nodes:
                for link in range(first_child[node], first_child[node + 1]):
                    groups.setdefault(child_byte[link], []).append(child[link])
            branches = {byte: tuple(group) for byte, group in groups.items()}
            self.remember("branches", branches, 100 * len(branches))
        return branches

    def child(self, byte: int) -> View | None:
        child: View | None = self.memo.get(byte)
        if child is None and (nodes := self.branches().get(byte)):
            child = self.remember(byte, self.trie.view(nodes))
        return child

    def remainders(self) -> Iterator[tuple[int, bytes]]:
        """Each token that goes on below this view, with its remaining bytes."""
        trie = self.trie
        for node in self.nodes:
            for at in range(trie.first_token[node + 1], trie.first_token[trie.subtree_end[node]]):
                yield int(trie.nodes.tokens[at]), trie.sorted_pieces[at][trie.depth[node] :]

    def matching(self, pattern: re.Pattern[bytes]) -> Packed:
        """The tokens whose remainder starts with a match."""
        tokens: Packed | None = self.memo.get(pattern)
        if tokens is None:
            tokens = pack(token for token, remainder in self.remainders() if pattern.match(remainder))
            self.remember(pattern, tokens, len(tokens))
        return tokens

    def beginnings(self, codec: Codec, partial: Partial, text: str) -> Packed:
        """The tokens whose remainder spells the start of `text`, or all of it."""
        trie, found = self.trie, self.trie.buffers.tokens
        utf32 = text[: trie.height].encode("utf-32")[4:]  # Native byte order, less its mark.
        count = kernels.follow(trie.nodes, trie.links, self.array, codec.tables, *partial, utf32, found)
        return found[:count].tobytes()
