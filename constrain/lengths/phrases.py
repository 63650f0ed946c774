"""How long a text has to be to hold all of some phrases, which may overlap in it."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile

import numpy as np

_BASE = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 26
_WIDEST = 32


def least_with_all(phrases: Sequence[str], most: int) -> float:
    """A lower bound if it is over `most`, and otherwise zero.

    If the first four characters of a phrase are found in no phrase but at its start, then whatever begins earlier in
    the text covers at most three of them. All its other characters add to the length. Widths from 1 up are tried by
    their hashes, where a collision only lowers the bound.
    """
    enough = phrases[: 1 + len(list(takewhile((2 * most).__ge__, accumulate(map(len, phrases)))))]
    texts = [text for text, following in pairwise([*sorted(enough), ""]) if not following.startswith(text)]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    starts = np.cumsum(lengths) - lengths
    hashes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32) * _BASE
    room = np.repeat(starts + lengths, lengths) - np.arange(len(hashes))  # To the end of each character's phrase.
    room[starts] = 0
    added, width = np.zeros_like(lengths), 1
    while width <= _WIDEST and added.sum() <= most:
        slots, is_inside = hashes >> np.uint64(64 - _SLOT_BITS), np.zeros(1 << _SLOT_BITS, bool)
        is_inside[slots[room >= width]] = True
        added = np.maximum(added, (lengths - width + 1) * ~is_inside[slots[starts]])
        hashes[:-width] = (hashes[:-width] ^ hashes[:-width] >> np.uint64(29)) * _BASE + hashes[width:]
        width *= 2
    return float(added.sum()) if added.sum() > most else 0
