"""The vocabulary as a byte trie, and views of places inside it.

A view is a set of nodes: the places inside tokens where a reader has got to. The whole vocabulary is
the view of the root. Views are interned, and hold whatever has been worked out about the tokens below
them, so that work is shared by every constraint on the vocabulary. Forgetting it changes no answer.
"""

from __future__ import annotations

import copy
import re
import threading
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenizer_index import kernels, native
from tokenizer_index.caching import per_view
from tokenizer_index.codec import Codec, Partial
from tokenizer_index.kernels import UNLIMITED, Ints, ScanBuffers
from tokenizer_index.layout import lay_out

Packed = bytes
"""Token ids as native int32s. Bytes join quickly, and the cycle collector does not track them."""

_VIEW_BYTES, _BYTES_A_NODE = 700, 48
_serials = count()


def pack(token_ids: Iterable[int]) -> Packed:
    return array("i", token_ids).tobytes()


def unpack(packed: Packed) -> Ints:
    return np.frombuffer(packed, np.int32)


def bit_flags(row: Ints) -> NDArray[np.bool_]:
    """For each token, whether a bitmask has it."""
    return np.unpackbits(row.view(np.uint8), bitorder="little").view(bool)


class Trie:
    """Its arrays never change. Its views are a cache, and a `twin` has its own."""

    def __init__(self, pieces: Sequence[bytes | None]) -> None:
        self._pieces = tuple([piece or b"" for piece in pieces])
        self.nodes, self.links, self.summaries = lay_out(self._pieces)
        _, depth, subtree_end, first_token, tokens = self.nodes
        self._bytes = int(depth @ np.diff(first_token).astype(np.int64))
        self.height = int(depth.max())
        self.no_tokens = np.zeros((len(pieces) + 31) // 32, np.int32)
        # Python indexes a memoryview several times faster than an array.
        self.depth, self.subtree_end, self.first_token = depth.data, subtree_end.data, first_token.data
        self.tokens = tokens.data
        self._scratch = threading.local()
        self._start_cache()
        native.load(kernels)

    def _start_cache(self) -> None:
        self._views: dict[tuple[int, ...], View] = {}
        self.bytes_held = 0
        self.root = self.view([0])

    def twin(self) -> Trie:
        twin = copy.copy(self)
        twin._start_cache()
        return twin

    @property
    def buffers(self) -> ScanBuffers:
        """This thread's space for a kernel's results."""
        if not hasattr(self._scratch, "buffers"):
            # The nodes of a view can lie below one another, so a scan may come to a node more than once.
            visits = int(self.nodes.depth.sum())
            self._scratch.buffers = ScanBuffers(
                tokens=np.empty(self._bytes, np.int32),
                arrivals=np.empty(self._bytes, np.int64),
                exits=np.empty((visits, 3), np.int32),
                unbuilt=np.empty(visits, np.int32),
                path=np.empty((self.height + 1, 4), np.int32),
                pending=np.empty((visits + len(self.depth), 4), np.int32),
            )
        buffers: ScanBuffers = self._scratch.buffers
        return buffers

    def view(self, nodes: Iterable[int]) -> View:
        key = tuple(sorted(set(nodes)))
        if (view := self._views.get(key)) is None:
            view = self._views.setdefault(key, View(self, key))
            self.bytes_held += _VIEW_BYTES + _BYTES_A_NODE * len(key) + len(view.tokens)
        return view

    def path(self, top: int, node: int) -> bytes:
        """The bytes from one node down to another."""
        return self._pieces[self.tokens[self.first_token[node]]][self.depth[top] : self.depth[node]]

    def bitmask(self, packed: Packed) -> Ints:
        row = np.empty_like(self.no_tokens)
        kernels.fill_row(row, self.no_tokens, packed)
        return row

    def tokenize(self, text: bytes) -> tuple[int, ...] | None:
        """The fewest tokens that spell `text`; None if the vocabulary cannot."""
        kernels.spell(self.nodes, self.links, text, out := np.empty((3, len(text) + 1), np.int32))
        return None if (count := out.item(1, 0)) == UNLIMITED else tuple(out[0, :count].tolist())

    def most_tokens(self, text: bytes) -> int:
        """The most tokens that `tokenize` takes for `text`, or for any end of it. `UNLIMITED` if it fails for one."""
        return kernels.spell(self.nodes, self.links, text, np.empty((3, len(text) + 1), np.int32))

    def forget(self) -> None:
        views, self._views, self.bytes_held = self._views, {self.root.nodes: self.root}, 0
        for view in list(views.values()):
            view.tables, view._children = defaultdict(dict), {}


class View:
    __slots__ = ("_children", "array", "is_leaf", "is_root", "nodes", "rank", "tables", "tokens", "trie")

    def __init__(self, trie: Trie, nodes: tuple[int, ...]) -> None:
        self.trie, self.nodes = trie, nodes
        self.rank = (nodes[0] if nodes else 0) << 48 | next(_serials)
        """No other view ever has it, and the views below this one have higher ones."""
        self.array = np.array(nodes, np.int32)
        first, ids = trie.first_token, trie.tokens
        self.tokens: Packed = b"".join([ids[first[node] : first[node + 1]] for node in nodes])
        """The tokens that end exactly here."""
        self.is_leaf = all(trie.subtree_end[node] == node + 1 for node in nodes)
        self.is_root = nodes == (0,)
        """Whether it is the start of every token, and nothing else."""
        self.tables: defaultdict[object, dict[Any, Any]] = defaultdict(dict)
        """The entries of each `ViewTable`."""
        self._children: dict[int, View] = {}

    def hold(self, size: int) -> None:
        """Count some bytes that are kept on this view."""
        self.trie.bytes_held += size

    @per_view
    def branches(self) -> dict[int, tuple[int, ...]]:
        """The nodes that each next byte leads to."""
        first_child, child_byte, child = (column.data for column in self.trie.links)
        groups: dict[int, list[int]] = {}
        for node in self.nodes:
            for link in range(first_child[node], first_child[node + 1]):
                groups.setdefault(child_byte[link], []).append(child[link])
        return {byte: tuple(group) for byte, group in groups.items()}

    def child(self, byte: int) -> View | None:
        if (child := self._children.get(byte)) is None and (nodes := self.branches().get(byte)):
            child = self._children[byte] = self.trie.view(nodes)
        return child

    def along(self, data: bytes) -> list[View]:
        """This view, and the one after each byte of `data`, for as long as some token has them."""
        views = [self]
        for byte in data:
            if (view := views[-1].child(byte)) is None:
                break
            views.append(view)
        return views

    def remainders(self) -> Iterator[tuple[int, bytes]]:
        """Each token that goes on below this view, with its remaining bytes."""
        trie = self.trie
        for node in self.nodes:
            for token in trie.tokens[trie.first_token[node + 1] : trie.first_token[trie.subtree_end[node]]]:
                yield token, trie._pieces[token][trie.depth[node] :]

    @per_view
    def matching(self, pattern: re.Pattern[bytes]) -> Packed:
        """The tokens whose remainder starts with a match."""
        return pack(token for token, remainder in self.remainders() if pattern.match(remainder))

    @per_view
    def tokens_below(self) -> Packed:
        """The tokens that go on below this view."""
        first, end, ids = self.trie.first_token, self.trie.subtree_end, self.trie.tokens
        return b"".join([ids[first[node + 1] : first[end[node]]] for node in self.nodes])

    def beginnings(self, codec: Codec, partial: Partial, text: str) -> Packed:
        """The tokens whose remainder spells the start of `text`, or all of it."""
        trie, (found, *_, pending) = self.trie, self.trie.buffers
        utf32 = text[: trie.height].encode("utf-32-le")
        count = kernels.follow(trie.nodes, trie.links, codec.tables, self.array, *partial, utf32, pending, found)
        return found[:count].tobytes()
