"""The loops whose length grows with the vocabulary. numba checks no bounds: callers size every buffer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from tokenizer_index.codec import BROKEN, CLOSE, NON_ASCII, CodecTables

Ints = NDArray[np.int32]
_Function = TypeVar("_Function", bound=Callable[..., Any])

DEAD = -1
UNBUILT = -2
"""In `Automaton.labels`: the state's row has not been filled in yet."""
UNLIMITED = 1 << 30
NO_DETAIL, BY_STATE, BY_LENGTH = range(3)
"""What a scan's arrivals tell apart: nothing, the states that tokens end in, or their lengths too."""


def kernel(function: _Function, *, nogil: bool = False) -> _Function:
    """Compile on first use, and keep the result on disk if there is anywhere to write it."""
    try:
        return cast(_Function, numba.njit(cache=True, nogil=nogil)(function))
    except RuntimeError:
        return cast(_Function, numba.njit(nogil=nogil)(function))


class Nodes(NamedTuple):
    """A byte trie in preorder, root first, so that a subtree is one index range."""

    byte: NDArray[np.uint8]
    depth: Ints
    subtree_end: Ints
    first_token: Ints  # A node's tokens are tokens[first_token[node] : first_token[node + 1]].
    tokens: Ints


class Summaries(NamedTuple):
    """What lies below each node, so that a state which loops on all of it can take the subtree whole."""

    kinds: NDArray[np.int64]  # [node, 3]: a set of characters, as `character_kinds` packs one.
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
    targets: Ints  # [state, class]
    labels: Ints  # DEAD where the text cannot end.
    distances: Ints  # The fewest characters to acceptance.
    loops: NDArray[np.int64]  # [state, 3]: the characters that lead back to the state.
    tails: Ints  # [state, 2]: after any n characters the distance is at most max(first - n, second). Or UNLIMITED.


class ScanBuffers(NamedTuple):
    tokens: Ints
    arrivals: NDArray[np.int64]  # Equal for tokens that end in the same state.
    exits: Ints  # [exit, 3]: its node, the node that the walk began at, and its label.
    unbuilt: Ints
    path: Ints  # [depth, 4]: automaton state, codec state, codec sum, characters read.


@kernel
def build_trie(text: NDArray[np.uint8], offsets: Ints) -> tuple[NDArray[np.uint8], Ints, Ints, Ints, Ints]:
    """Byte, depth, subtree end, first token and parent of each node, for sorted tokens laid end to end."""
    most = len(text) + 2
    byte, depth = np.zeros(most, np.uint8), np.zeros(most, np.int32)
    subtree_end, first_token, parent = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most, np.int32)
    tip, count = 0, 1
    for token in range(len(offsets) - 1):
        start, length = offsets[token], offsets[token + 1] - offsets[token]
        shared = 0
        while shared < min(depth[tip], length) and text[start + shared] == text[offsets[token - 1] + shared]:
            shared += 1
        while depth[tip] > shared:
            subtree_end[tip] = count
            tip = parent[tip]
        for at in range(shared, length):
            byte[count], depth[count], first_token[count], parent[count] = text[start + at], at + 1, token, tip
            tip = count
            count += 1
    while tip:
        subtree_end[tip] = count
        tip = parent[tip]
    subtree_end[0] = count
    first_token[count] = len(offsets) - 1
    return (
        byte[:count].copy(),
        depth[:count].copy(),
        subtree_end[:count].copy(),
        first_token[: count + 1].copy(),
        parent[:count].copy(),
    )


@kernel
def summarise(nodes: Nodes, parent: Ints, utf8: CodecTables) -> tuple[NDArray[np.int64], Ints]:
    codec_state = np.zeros(len(parent), np.int32)
    for node in range(1, len(parent)):
        before = codec_state[parent[node]]
        codec_state[node] = before if before < 0 else utf8.target[before, nodes.byte[node]]
    kinds, height = np.zeros((len(parent), 3), np.int64), np.zeros(len(parent), np.int32)
    for node in range(len(parent) - 1, 0, -1):
        above, byte = parent[node], nodes.byte[node]
        for word in range(3):
            kinds[above, word] |= kinds[node, word]
        if byte < 128:
            kinds[above, byte >> 6] |= np.int64(1) << np.int64(byte & 63)
        else:
            kinds[above, 2] |= NON_ASCII
        ends_token = nodes.first_token[node] < nodes.first_token[node + 1]
        if codec_state[node] < 0 or (codec_state[node] and ends_token):
            kinds[above, 2] |= BROKEN
        if codec_state[node]:
            kinds[node, 2] |= BROKEN  # For a reader who began inside the token, and is between characters here.
        height[above] = max(height[above], height[node] + (codec_state[node] == 0))
    return kinds, height


@kernel
def _interval_of(automaton: Automaton, code_point: int) -> int:
    low, high = 0, len(automaton.interval_start) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if automaton.interval_start[middle] <= code_point:
            low = middle
        else:
            high = middle
    return low


@kernel
def _nearest_finish(
    automaton: Automaton, state: int, codec: CodecTables, codec_state: int, total: int
) -> tuple[int, int]:
    """For an unfinished character: the least distance after it, and its target if it can have only one."""
    nearest, only, is_first = UNLIMITED, DEAD, True
    for span in range(codec.first_span[codec_state], codec.first_span[codec_state + 1]):
        interval = _interval_of(automaton, total + codec.spans[span, 0])
        while automaton.interval_start[interval] <= total + codec.spans[span, 1]:
            target = automaton.targets[state, automaton.interval_class[interval]]
            if target != DEAD:
                nearest = min(nearest, automaton.distances[target])
            only = target if is_first or target == only else DEAD
            is_first = False
            interval += 1
    return nearest, only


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
    ascii_class, _, interval_class, targets, labels, distances, loops, tails = automaton
    codec_target, codec_amount, verbatim, is_closed = codec.target, codec.amount, codec.verbatim, codec.closes
    kinds, height = below
    found, arrivals, exits, unbuilt, path = out
    found_count = exit_count = unbuilt_count = room_used = 0
    counts_lengths = detail == BY_LENGTH
    for top in view:
        node = top + 1
        while node < subtree_end[top]:
            level = depth[node] - depth[top]
            state, codec_state = path[level - 1, 0], path[level - 1, 1]
            total, length = path[level - 1, 2] + codec_amount[codec_state, byte[node]], path[level - 1, 3]
            codec_state = codec_target[codec_state, byte[node]]
            needed, arrival = UNLIMITED, 0
            if codec_state > 0:
                nearest, only = _nearest_finish(automaton, state, codec, codec_state, total)
                needed = length + 1 + nearest
                arrival = (only << 8 | codec_state) << 21 if only != DEAD else (state << 8 | codec_state) << 21 | total
                arrival = arrival << 1 | (only == DEAD)
            elif codec_state == 0 and total != CLOSE:
                kind = ascii_class[total] if total < 128 else interval_class[_interval_of(automaton, total)]
                state, total, length = targets[state, kind], 0, length + 1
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
            if (
                codec_state == 0
                and not counts_lengths
                and not (kinds[node, 0] & ~verbatim[0] | kinds[node, 1] & ~verbatim[1] | kinds[node, 2] & ~verbatim[2])
            ):
                # The whole subtree is inside if the state loops on all of it, or if no text can kill the state.
                most = UNLIMITED
                if not (
                    kinds[node, 0] & ~loops[state, 0]
                    | kinds[node, 1] & ~loops[state, 1]
                    | kinds[node, 2] & ~loops[state, 2]
                ):
                    most = needed + height[node] if is_closed or labels[state] < 0 else UNLIMITED
                elif is_closed and detail == NO_DETAIL:
                    most = length + max(tails[state, 0], height[node] + tails[state, 1])
                if most <= room and most < UNLIMITED:
                    after, needed = subtree_end[node], most
            room_used = max(room_used, needed)
            for at in range(first_token[node], first_token[after]):
                found[found_count] = tokens[at]
                if detail != NO_DETAIL:
                    arrivals[found_count] = arrival << 10 | (min(length, 1023) if counts_lengths else 0)
                found_count += 1
            path[level, 0], path[level, 1], path[level, 2], path[level, 3] = state, codec_state, total, length
            node = after
    return found_count, exit_count, unbuilt_count, room_used


@kernel
def follow(
    trie: tuple[Ints, Ints, Ints, NDArray[np.uint8], Ints],
    codec: tuple[Ints, Ints, Ints, Ints],
    view: Ints,
    codec_state: int,
    total: int,
    utf32: bytes,
    found: Ints,
) -> int:
    """Write the tokens below `view` that spell the start of a text, in any of its spellings. Returns their count.

    It is called for every key, and numba types a plain tuple several times faster than a named one.
    """
    first_token, tokens, first_child, child_byte, children = trie
    targets, amounts, first_span, spans = codec
    text = np.frombuffer(utf32, np.int32)
    count = 0
    pending = [(int(top), 0, codec_state, total) for top in view]
    while pending:
        node, at, codec_state, total = pending.pop()
        if at == len(text):
            continue
        for link in range(first_child[node], first_child[node + 1]):
            target = targets[codec_state, child_byte[link]]
            if target < 0:
                continue
            child, so_far = int(children[link]), total + amounts[codec_state, child_byte[link]]
            for span in range(first_span[target], first_span[target + 1]):
                if spans[span, 0] <= text[at] - so_far <= spans[span, 1]:
                    pending.append((child, at, int(target), so_far) if target else (child, at + 1, 0, 0))
                    for token in range(first_token[child], first_token[child + 1]):
                        found[count] = tokens[token]
                        count += 1
    return count


@kernel
def _spell(first_token: Ints, links: Links, text: bytes) -> tuple[Ints, Ints, Ints]:
    """For each start in `text`: the fewest tokens from there on, and the node and end of the first of them."""
    cost = np.full(len(text) + 1, UNLIMITED, np.int32)
    first, end = np.zeros(len(text), np.int32), np.zeros(len(text), np.int32)
    cost[len(text)] = 0
    for start in range(len(text) - 1, -1, -1):
        node = 0
        for at in range(start, len(text)):
            link, last = links.first_child[node], links.first_child[node + 1]
            link += np.searchsorted(links.child_byte[link:last], text[at])
            if link == last or links.child_byte[link] != text[at]:
                break
            node = links.child[link]
            if first_token[node] < first_token[node + 1] and cost[at + 1] < cost[start]:
                cost[start], first[start], end[start] = cost[at + 1] + 1, node, at + 1
    return cost, first, end


@kernel
def most_tokens(first_token: Ints, first_child: Ints, child_byte: NDArray[np.uint8], child: Ints, text: bytes) -> int:
    """The most that `fewest_tokens` takes for any end of `text`. Plain arrays are quicker to pass than a tuple."""
    return int(_spell(first_token, Links(first_child, child_byte, child), text)[0].max())


@kernel
def fewest_tokens(nodes: Nodes, links: Links, text: bytes) -> Ints:
    """A tokenization of non-empty `text` with the fewest tokens, longest first; empty if there is none."""
    cost, first, end = _spell(nodes.first_token, links, text)
    chosen = np.zeros(cost[0] if cost[0] < UNLIMITED else 0, np.int32)
    start = 0
    for position in range(len(chosen)):
        # Of equal spellings the last is taken: byte fallback tokens come first in a vocabulary.
        chosen[position] = nodes.tokens[nodes.first_token[first[start] + 1] - 1]
        start = end[start]
    return chosen


@kernel
def fill_row(row: Ints, base: Ints, packed_tokens: bytes) -> None:
    """Make `row` the bits of `base` and those of the tokens. Anything past `base` is cleared."""
    for word in range(len(base)):
        row[word] = base[word]
    for word in range(len(base), len(row)):
        row[word] = 0
    for token in np.frombuffer(packed_tokens, np.uint32):
        row[token >> 5] |= 1 << (token & 31)


@kernel
def clear_bits(row: Ints, dense: Ints, packed_tokens: bytes) -> None:
    """Take the bits of `dense`, and those of the tokens, out of `row`."""
    for word in range(len(dense)):
        row[word] &= ~dense[word]
    for token in np.frombuffer(packed_tokens, np.uint32):
        row[token >> 5] &= ~(1 << (token & 31))
