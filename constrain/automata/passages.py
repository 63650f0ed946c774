"""The substrings of a passage, by an FM-index of its UTF-8 bytes.

Sort the passage's prefixes by their last byte, then by the one before, and so on. Those that end with any one text then
stand side by side, so a *run* of rows says where that text occurs. For `abab`:

    row   prefix   following
    0              a
    1     a        b            the run of `a` is rows 1 and 2
    2     aba      b
    3     ab       a            that of `b`, and of `ab`, is rows 3 and 4
    4     abab

The rows that one byte follows keep their order when it is added to them. So a step from run to run is two binary
searches, and the index takes 9 bytes for each of the passage's.

Invariant: texts that end at the same places have the same run.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from constrain.automata.algebra import EMPTY
from constrain.automata.charset import CharSet, single, singles
from constrain.automata.terms import Indexed, Term, node
from constrain.guard import tick
from constrain.locks import cached_property

Run = tuple[int, int]
"""The first row, and the one after the last."""
_Numbers = NDArray[np.int64]

_END = 0xFF  # UTF-8 has no such byte.


class Passage:
    def __init__(self, text: str) -> None:
        data = text.encode() + bytes([_END])
        self.text, self.everywhere = text, (0, len(data))
        """The run of the empty text."""
        self.fingerprint = int.from_bytes(blake2b(data, digest_size=7).digest())
        following = np.frombuffer(data, np.uint8)[_sorted_prefixes(data[:-1])]
        self.following = following.tobytes()
        rows = np.argsort(following, kind="stable")[:-1]
        # `byte << 32 | row`, ascending. The prefix that the nth of them makes is in row n + 1.
        self._steps: _Numbers = following[rows].astype(np.int64) << 32 | rows
        self._step_list = self._steps.data  # Python indexes a memoryview several times faster than an array.

    @cached_property
    def sets(self) -> tuple[CharSet, ...]:
        return singles(self.text)

    def is_between_characters(self, run: Run) -> bool:
        return not _continues(self.following[run[0]])

    def step(self, run: Run, byte: int) -> Run | None:
        """None if the byte never follows."""
        if run == self.everywhere and _continues(byte):
            return None
        low = bisect_left(self._step_list, byte << 32 | run[0])
        high = bisect_left(self._step_list, byte << 32 | run[1], low, min(low + run[1] - run[0], len(self._steps)))
        return (low + 1, high + 1) if low < high else None

    def step_all(self, lows: _Numbers, highs: _Numbers, data: NDArray[np.uint8]) -> tuple[_Numbers, _Numbers]:
        """`step` for many runs, each with its own byte. Where that never follows, the run is empty."""
        shifted = data.astype(np.int64) << 32
        highs = np.where((lows == 0) & (data >> 6 == 2), 0, highs)
        return self._steps.searchsorted(shifted | lows) + 1, self._steps.searchsorted(shifted | highs) + 1

    def are_between_characters(self, lows: _Numbers) -> NDArray[np.bool_]:
        are_between: NDArray[np.bool_] = np.frombuffer(self.following, np.uint8)[lows] >> 6 != 2
        return are_between

    def next_bytes(self, run: Run) -> list[int]:
        """All that `step` takes, and perhaps a few more."""
        return sorted(set(self.following[run[0] : run[1]]))

    def characters_after(self, run: Run, begun: bytes = b"") -> Iterator[tuple[bytes, Run]]:
        """Each way to the next end of a character, with the run after it."""
        for byte in self.next_bytes(run):
            if (after := self.step(run, byte)) is None:
                continue
            if self.is_between_characters(after):
                yield begun + bytes([byte]), after
            else:
                yield from self.characters_after(after, begun + bytes([byte]))

    def term(self, run: Run) -> Term:
        is_over = run[1] - run[0] == 1 and self.following[run[0]] == _END
        return EMPTY if is_over else node(Excerpt, self, run)


class Excerpt(Indexed):
    """The texts that follow in a passage, from any of the places of a run."""

    __slots__ = ("passage", "run")

    def __init__(self, passage: Passage, run: Run) -> None:
        self.passage, self.run = passage, run
        self._summarise(True, 0, len(passage.text), 0, 12, passage.fingerprint, *run)

    def __repr__(self) -> str:
        return f"passage {self.passage.fingerprint:x}{self.run}"

    @property
    def sets(self) -> tuple[CharSet, ...]:
        return self.passage.sets

    @property
    def longest_witness(self) -> int:
        return 0

    def edges(self) -> list[tuple[CharSet, Term]]:
        passage = self.passage
        return [(single(ord(data.decode())), passage.term(run)) for data, run in passage.characters_after(self.run)]


def substrings(text: str) -> Term:
    passage = Passage(text)
    return passage.term(passage.everywhere)


def _continues(byte: int) -> bool:
    return byte >> 6 == 2


def _sorted_prefixes(data: bytes) -> _Numbers:
    """The prefixes' lengths, by row. Each round sorts the rows that are still tied by twice as many last bytes."""
    padded = bytes(8) + (np.frombuffer(data, np.uint8) + np.uint8(1)).tobytes()
    keys = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,)).copy()  # Each prefix's last 8 bytes.
    order, tied, ranks = np.arange(len(keys)), np.arange(len(keys)), np.empty(len(keys), np.uint64)
    compared = 8
    while len(tied):
        tick()
        by_key = keys.argsort()
        keys, lengths = keys[by_key], order[tied][by_key]
        is_first = np.concatenate([[True], keys[1:] != keys[:-1], [True]])
        order[tied], ranks[lengths] = lengths, np.maximum.accumulate(np.where(is_first[:-1], tied, 0))
        is_tied = ~(is_first[:-1] & is_first[1:])
        tied, lengths = tied[is_tied], lengths[is_tied]
        keys = ranks[lengths] << np.uint64(32) | ranks[lengths - compared]
        compared *= 2
    return order
