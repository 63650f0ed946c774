"""The loops whose length grows with the vocabulary. numba checks no bounds: callers size every buffer.

They call no numpy function, `min` or `max`, each of which numba would have to compile too.
"""

# ruff: noqa: FURB136, SIM109

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.codec import CLOSE, CodecTables
from tokenizer_index.native import Matrix, Out, Words, kernel, nogil_kernel

Ints = NDArray[np.int32]

DEAD = -1
UNBUILT = -2
"""In `Automaton.labels`: the state's row has not been filled in yet."""
UNLIMITED = 1 << 30
NO_DETAIL, BY_STATE, BY_LENGTH = range(3)
"""What a scan's arrivals tell apart: nothing, the states that tokens end in, or their lengths too."""

_UNSEEN = -3  # In place of a state.
_wide = cast(Callable[[Any], int], np.int64)  # numba compiles a callee again for each width of integer.


class Nodes(NamedTuple):
    """A byte trie in preorder, root first, so that a subtree is one index range."""

    byte: NDArray[np.uint8]
    depth: Ints
    subtree_end: Ints
    first_token: Ints  # A node's tokens are tokens[first_token[node] : first_token[node + 1]].
    tokens: Ints


class Summaries(NamedTuple):
    """What lies below each node, so that a state which loops on all of it can take the subtree whole."""

    kinds: Matrix[NDArray[np.int64]]  # [node, 3]: a set of characters, as `character_kinds` packs one.
    height: Ints  # In characters.


class Links(NamedTuple):
    """The same trie with each node's children side by side, for walks that visit few of them."""

    first_child: Ints
    child_byte: NDArray[np.uint8]
    child: Ints


class Automaton(NamedTuple):
    """A deterministic automaton over classes of code points. Every state but DEAD can reach acceptance."""

    ascii_class: Ints
    interval_start: Ints  # Ascending from 0, and ending with CLOSE.
    interval_class: Ints
    targets: Matrix[Ints]  # [state, class]
    labels: Ints  # DEAD where the text cannot end.
    distances: Ints  # The fewest characters to acceptance.
    loops: Matrix[NDArray[np.int64]]  # [state, 3]: the characters that lead back to the state.
    # [state, 2]: after any n characters the distance is at most max(first - n, second). Or UNLIMITED.
    tails: Matrix[Ints]


class ScanBuffers(NamedTuple):
    tokens: Out[Ints]
    arrivals: Out[NDArray[np.int64]]  # Equal for tokens that end in the same state.
    exits: Out[Matrix[Ints]]  # [exit, 3]: its node, the node that the walk began at, and its label.
    unbuilt: Out[Ints]
    path: Out[Matrix[Ints]]  # [depth, 4]: automaton state, codec state, codec sum, characters read.
    pending: Out[Matrix[Ints]]  # [entry, 4], for `follow`: node, characters read, codec state, codec sum.


def _interval_of(interval_start: Ints, code_point: int) -> int:
    low, high = 0, len(interval_start) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if interval_start[middle] <= code_point:
            low = middle
        else:
            high = middle
    return low


@kernel
def scan(
    nodes: Nodes,
    below: Summaries,
    view: Ints,
    codec: CodecTables,
    automaton: Automaton,
    room: int,
    detail: int,
    out: ScanBuffers,
) -> tuple[int, int, int, int]:
    """Read every token below `view`, starting as `out.path[0]` says, within `room` characters.

    A text exits at CLOSE if its codec has one, and otherwise wherever it is labelled. `detail` says what arrivals
    tell apart. Returns how many tokens, exits and unbuilt states it wrote, and a room that gives the same result.
    """
    byte, depth, subtree_end, first_token, tokens = nodes
    ascii_class, interval_start, interval_class, targets, labels, distances, loops, tails = automaton
    codec_target, codec_amount, first_span, spans, verbatim, is_closed = codec
    kinds, height = below
    found, arrivals, exits, unbuilt, path, _ = out
    found_count = exit_count = unbuilt_count = room_used = 0
    counts_lengths = detail == BY_LENGTH
    for top in view:
        node = top + 1
        while node < subtree_end[top]:
            level = depth[node] - depth[top]
            before, here, next_byte = path[level - 1], path[level], byte[node]
            state, codec_state, length = _wide(before[0]), _wide(before[1]), _wide(before[3])
            total = before[2] + codec_amount[codec_state, next_byte]
            codec_state = _wide(codec_target[codec_state, next_byte])
            needed, arrival = UNLIMITED, 0
            if codec_state > 0:
                # An unfinished character: the least distance after it, and its target if it can have only one.
                nearest, only = UNLIMITED, _UNSEEN
                for span in range(first_span[codec_state], first_span[codec_state + 1]):
                    interval = _interval_of(interval_start, total + spans[span, 0])
                    while interval_start[interval] <= total + spans[span, 1]:
                        target = targets[state, interval_class[interval]]
                        if target != DEAD and distances[target] < nearest:
                            nearest = distances[target]
                        only = target if only == _UNSEEN or only == target else DEAD
                        interval += 1
                needed = length + 1 + nearest
                arrival = (only << 8 | codec_state) << 21 if only != DEAD else (state << 8 | codec_state) << 21 | total
                arrival = arrival << 1 | (only == DEAD)
            elif codec_state == 0 and total != CLOSE:
                kind = ascii_class[total] if total < 128 else interval_class[_interval_of(interval_start, total)]
                state, total, length = _wide(targets[state, kind]), 0, length + 1
                if state != DEAD and labels[state] == UNBUILT:
                    unbuilt[unbuilt_count] = state
                    unbuilt_count += 1
                elif state != DEAD:
                    needed, arrival = length + distances[state], state << 30
            is_inside = needed <= room and needed < UNLIMITED
            if codec_state == 0 and (total == CLOSE or (is_inside and not is_closed)) and labels[state] >= 0:
                exits[exit_count, 0], exits[exit_count, 1], exits[exit_count, 2] = node, top, labels[state]
                exit_count += 1
            if not is_inside:
                node = subtree_end[node]
                continue
            after = node + 1
            if codec_state == 0 and not counts_lengths:
                # The whole subtree is inside if the state loops on all of it, or if no text can kill the state.
                escaped = leaving = 0
                for word in range(3):
                    escaped |= kinds[node, word] & ~verbatim[word]
                    leaving |= kinds[node, word] & ~loops[state, word]
                most = UNLIMITED
                if not escaped and not leaving and (is_closed or labels[state] < 0):
                    most = needed + height[node]
                elif not escaped and is_closed and detail == NO_DETAIL:
                    near, far = tails[state, 0], height[node] + tails[state, 1]
                    most = length + (near if near > far else far)
                if most <= room and most < UNLIMITED:
                    after, needed = subtree_end[node], most
            room_used = needed if needed > room_used else room_used
            for at in range(first_token[node], first_token[after]):
                found[found_count] = tokens[at]
                if detail != NO_DETAIL:
                    arrivals[found_count] = arrival << 10 | counts_lengths * (length if length < 1023 else 1023)
                found_count += 1
            here[0], here[1], here[2], here[3] = state, codec_state, total, length
            node = after
    return found_count, exit_count, unbuilt_count, room_used


@kernel
def follow(
    nodes: Nodes,
    links: Links,
    codec: CodecTables,
    view: Ints,
    codec_state: int,
    total: int,
    utf32: Words,
    pending: Out[Matrix[Ints]],
    found: Out[Ints],
) -> int:
    """Write the tokens below `view` that spell the start of a text, in any of its spellings. Returns their count."""
    _, _, _, first_token, tokens = nodes
    first_child, child_byte, children = links
    targets, amounts, first_span, spans, _, _ = codec
    count, height = 0, len(view)
    for top in range(height):
        pending[top, 0], pending[top, 1], pending[top, 2], pending[top, 3] = view[top], 0, codec_state, total
    while height:
        height -= 1
        node, at, state, so_far = pending[height, 0], pending[height, 1], pending[height, 2], pending[height, 3]
        if at == len(utf32):
            continue
        character = utf32[at]
        for link in range(first_child[node], first_child[node + 1]):
            target = targets[state, child_byte[link]]
            if target < 0:
                continue
            child, amount = children[link], so_far + amounts[state, child_byte[link]]
            for span in range(first_span[target], first_span[target + 1]):
                if spans[span, 0] <= character - amount <= spans[span, 1]:
                    pending[height, 0], pending[height, 1] = child, at + (target == 0)
                    pending[height, 2], pending[height, 3] = target, amount if target else 0
                    height += 1
                    for token in range(first_token[child], first_token[child + 1]):
                        found[count] = tokens[token]
                        count += 1
    return count


@kernel
def spell(nodes: Nodes, links: Links, text: bytes, out: Out[Matrix[Ints]]) -> int:
    """Write the fewest tokens that spell `text`, longest first, into `out[0]`, and their count at `out[1, 0]`.

    Returns the most tokens that any end of the text takes. A count is UNLIMITED where there is no tokenization.
    """
    _, _, _, first_token, tokens = nodes
    first_child, child_byte, children = links
    chosen, cost, end = out[0], out[1], out[2]
    cost[len(text)] = most = 0
    for start in range(len(text) - 1, -1, -1):
        node, cost[start] = 0, UNLIMITED
        for at in range(start, len(text)):
            low, high = _wide(first_child[node]), _wide(first_child[node + 1])
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if child_byte[middle] <= text[at] else (low, middle)
            if low == high or child_byte[low] != text[at]:
                break
            node = children[low]
            if first_token[node] < first_token[node + 1] and cost[at + 1] < cost[start]:
                # Of equal spellings the last is taken: byte fallback tokens come first in a vocabulary.
                cost[start], chosen[start], end[start] = cost[at + 1] + 1, tokens[first_token[node + 1] - 1], at + 1
        if cost[start] > most:
            most = cost[start]
    start = 0
    for position in range(cost[0] if cost[0] < UNLIMITED else 0):
        chosen[position] = chosen[start]
        start = end[start]
    return most


@kernel
def fill_row(row: Out[Ints], base: Ints, tokens: Words) -> bool:
    """Make `row` the bits of `base` and those of the tokens, and clear the rest. False if the row is too short."""
    return _fill(row, base, tokens)


@nogil_kernel
def fill_rows(rows: Out[Matrix[Ints]], masks: list[tuple[Ints, Words, bytes]]) -> bool:
    """`fill_row` for a batch. A mask begins with its base and its tokens. With no base, its row is left alone."""
    for at in range(len(masks)):
        base, tokens, _ = masks[at]
        if len(base) and not _fill(rows[at], base, tokens):
            return False
    return True


def _fill(row: Ints, base: Ints, tokens: Words) -> bool:
    if len(row) < len(base):
        return False
    for word in range(len(base)):
        row[word] = base[word]
    for word in range(len(base), len(row)):
        row[word] = 0
    for token in tokens:
        row[token >> 5] |= 1 << (token & 31)
    return True


@nogil_kernel
def fill_forbidden(
    logits: Out[Matrix[NDArray[np.int16]]], rows: Matrix[Ints], bit_of: Ints, value: NDArray[np.int16]
) -> None:
    """Write a value over each logit whose bit is clear. Logits past the end of their row are left alone.

    So that one kernel serves every type of float, logits come in 16-bit pieces. For the pieces of one word's 32 logits,
    `bit_of` has the bit that decides each, and `value` what it is to become.
    """
    for index in range(len(logits)):
        pieces, start = logits[index], np.uint64(0)  # Unsigned, and with no branch inside, the last loop vectorises.
        size, left = np.uint64(len(value)), np.uint64(len(pieces))
        for word in rows[index]:
            size = size if size < left else left
            if word != -1:
                for at in range(size):
                    is_kept = np.int16(np.int32(word & bit_of[at]) != 0)
                    pieces[start + at] = value[at] ^ (pieces[start + at] ^ value[at]) & -is_kept
            start, left = start + size, left - size
