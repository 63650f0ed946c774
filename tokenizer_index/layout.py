"""Lay a vocabulary out as the arrays of a trie.

This is done once, so it is numpy's work: a kernel would take far longer to compile than it saves.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.codec import BROKEN, UTF8, character_kinds
from tokenizer_index.kernels import Ints, Links, Nodes, Summaries

_KINDS_OF_BYTE = np.array([character_kinds(1 << byte, False) for byte in range(128)] + [character_kinds(0, True)] * 128)


def sorted_tokens(pieces: Sequence[bytes | None]) -> tuple[Ints, tuple[bytes, ...]]:
    """The ids and the bytes of the tokens that are text, by their bytes and then by their ids."""
    order = sorted(compress(range(len(pieces)), pieces), key=pieces.__getitem__)  # type: ignore[arg-type]
    return np.array(order, np.int32), tuple(map(pieces.__getitem__, order))  # type: ignore[arg-type]


def lay_out(tokens: Ints, pieces: Sequence[bytes]) -> tuple[Nodes, Links, Summaries]:
    """In sorted order, each token adds a node for each byte that it does not share with the token before it.

    So `ab`, `abc` and `ad` add the nodes a and b, then c, then d. That is the preorder.
    """
    text, lengths = np.frombuffer(b"".join(pieces), np.uint8), np.fromiter(map(len, pieces), np.int32, len(pieces))
    starts = lengths.cumsum() - lengths
    added = lengths - _shared_lengths(text, starts, lengths)
    token = np.arange(len(pieces)).repeat(added)
    depth = np.arange(1, len(token) + 1) + (lengths - added.cumsum()).take(token)
    byte = np.r_[np.uint8(0), text.take(starts.take(token) + depth - 1)]
    depth, first_token = np.r_[0, depth].astype(np.int32), np.r_[0, token, len(pieces)].astype(np.int32)

    # Level by level, siblings are side by side, and their groups are in the order of their parents.
    by_level = depth.astype(np.min_scalar_type(depth.max())).argsort(kind="stable")
    is_eldest = np.r_[True, depth[1:] > depth[:-1]].take(by_level)
    levels = [
        (by_level[start:stop], np.flatnonzero(is_eldest[start:stop]))
        for start, stop in pairwise(np.bincount(depth).cumsum().tolist())
    ]
    parent, subtree_end = np.zeros(len(byte), np.int32), np.arange(1, len(byte) + 1, dtype=np.int32)
    for level, eldest in reversed(levels):
        parents = level[eldest] - 1
        parent[level] = parents.repeat(np.diff(eldest, append=len(level)))
        subtree_end[parents] = np.maximum.reduceat(subtree_end[level], eldest)

    child = by_level[1:].take(parent.take(by_level[1:]).argsort(kind="stable")).astype(np.int32)
    first_child = np.r_[0, np.bincount(parent[1:], minlength=len(byte)).cumsum()].astype(np.int32)
    nodes = Nodes(byte, depth, subtree_end, first_token, tokens)
    return nodes, Links(first_child, byte.take(child), child), _summaries(nodes, parent, levels)


def _shared_lengths(text: NDArray[np.uint8], starts: NDArray[np.int64], lengths: Ints) -> Ints:
    """How many bytes each token has in common with the one before it."""
    shared, alike, at = np.zeros(len(starts), np.int32), np.arange(1, len(starts)), 0
    while len(alike := alike[lengths.take(alike - 1) > at]):  # A token never comes after a longer one that it begins.
        alike = alike[text.take(starts.take(alike) + at) == text.take(starts.take(alike - 1) + at)]
        shared[alike] = at = at + 1
    return shared


def _summaries(nodes: Nodes, parent: Ints, levels: list[tuple[NDArray[np.intp], NDArray[np.intp]]]) -> Summaries:
    """A level is its nodes, and the places among them of those that are first children."""
    codec_state = np.zeros(len(parent), np.int32)
    for level, _ in levels:
        before = codec_state.take(parent.take(level))
        codec_state[level] = np.where(before < 0, before, UTF8.tables.target[before, nodes.byte.take(level)])
    is_between, ends_token = codec_state == 0, np.diff(nodes.first_token) > 0
    is_broken = (codec_state < 0) | (ends_token & ~is_between)

    kinds, height = np.zeros((len(parent), 3), np.int64), np.zeros(len(parent), np.int32)
    for level, eldest in reversed(levels):
        own = kinds.take(level, axis=0) | _KINDS_OF_BYTE.take(nodes.byte.take(level), axis=0)
        own[:, 2] |= BROKEN * is_broken.take(level)
        kinds[level[eldest] - 1] = np.bitwise_or.reduceat(own, eldest)
        height[level[eldest] - 1] = np.maximum.reduceat(height.take(level) + is_between.take(level), eldest)
    kinds[~is_between, 2] |= BROKEN  # For a reader who began inside the token, and is between characters here.
    return Summaries(kinds, height)
