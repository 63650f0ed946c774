"""Lay a vocabulary out as the arrays of a trie.

This is done once, so it is numpy's work: a kernel would take far longer to compile than it saves.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.codec import BROKEN, UTF8, character_kinds
from tokenizer_index.kernels import Ints, Links, Nodes, Summaries

_KINDS_OF_BYTE = np.array([character_kinds(1 << byte, False) for byte in range(128)] + [character_kinds(0, True)] * 128)
_KEY_BYTES = 7


def lay_out(pieces: Sequence[bytes]) -> tuple[Nodes, Links, Summaries]:
    """In sorted order, each token adds a node for each byte that it does not share with the token before it.

    So `ab`, `abc` and `ad` add the nodes a and b, then c, then d. That is the preorder. An empty piece is left out.
    """
    text = np.frombuffer(b"".join(pieces) + bytes(8), np.uint8)
    lengths = np.fromiter(map(len, pieces), np.int32, len(pieces))
    starts = lengths.cumsum() - lengths
    tokens = _sorted_tokens(text, starts, lengths)
    starts, lengths = starts.take(tokens), lengths.take(tokens)
    added = lengths - _shared_lengths(text, starts, lengths)
    token = np.arange(len(tokens)).repeat(added)
    depth = np.arange(1, len(token) + 1) + (lengths - added.cumsum()).take(token)
    byte = np.r_[np.uint8(0), text.take(starts.take(token) + depth - 1)]
    depth, first_token = np.r_[0, depth].astype(np.int32), np.r_[0, token, len(tokens)].astype(np.int32)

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


def _sorted_tokens(text: NDArray[np.uint8], starts: NDArray[np.int64], lengths: Ints) -> Ints:
    """By their bytes, and then by their ids. Each round sorts those that are still tied by a few bytes more."""
    eight_bytes_at = np.ndarray(len(text) - 7, ">u8", text, strides=(1,))
    tokens = np.flatnonzero(lengths)
    tied, group, at = np.arange(len(tokens)), np.zeros(len(tokens), np.uint8), 0
    while len(tied):
        ids = tokens.take(tied)
        size = np.minimum(lengths.take(ids) - at, _KEY_BYTES).astype(np.uint64)
        unused = 64 - 8 * size
        key = eight_bytes_at[starts.take(ids) + at] >> unused << unused | size  # The size tells `a` from `a\0`.
        order = np.lexsort((key, group))
        tokens[tied], key = ids.take(order), key.take(order)
        ties_next = (key[1:] == key[:-1]) & (group[1:] == group[:-1]) & (key[1:] & 0xFF == _KEY_BYTES)
        ties_last = np.r_[False, ties_next]
        is_tied = ties_last | np.r_[ties_next, False]
        tied, group, at = tied[is_tied], (~ties_last[is_tied]).cumsum(), at + _KEY_BYTES
    return tokens.astype(np.int32)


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
        parents = level.take(eldest) - 1
        kinds[parents] = np.bitwise_or.reduceat(own, eldest)
        height[parents] = np.maximum.reduceat(height.take(level) + is_between.take(level), eldest)
    kinds[~is_between, 2] |= BROKEN  # For a reader who began inside the token, and is between characters here.
    return Summaries(kinds, height)
