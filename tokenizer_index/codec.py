"""How bytes spell characters: UTF-8, or any other prefix code, such as a quoted string's escapes.

A codec is a small automaton whose edges add to a number. Back in state 0 the number is a code point.
In between, it tells which characters the bytes so far can still become.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenizer_index.native import Matrix

CLOSE = 0x110000
"""Not a character: what a codec reads from the byte that ends the text, such as a closing quote."""

Edges = Mapping[str, Mapping[int, tuple[str, int]]]
"""State name -> byte -> (next state's name, amount added). The state between characters is named ''."""

Partial = tuple[int, int]
"""A codec state, and the sum so far."""

BETWEEN: Partial = (0, 0)


class CodecTables(NamedTuple):
    target: Matrix[NDArray[np.int32]]  # [state, byte]; -1 where there is no edge.
    amount: Matrix[NDArray[np.int32]]  # [state, byte]
    first_span: NDArray[np.int32]  # [state]; a state's spans run up to the next state's first.
    spans: Matrix[NDArray[np.int32]]  # [span, 2]: what the rest of the character can add, as inclusive ranges.
    verbatim: NDArray[np.int64]  # The characters that are spelt as in UTF-8, as `character_kinds` packs them.
    closes: bool


NON_ASCII, BROKEN = 1, 2
"""Flags in a packed set of characters: everything beyond ASCII, and bytes that are not whole characters."""


def character_kinds(ascii_bits: int, has_all_others: bool) -> NDArray[np.int64]:
    """A set of characters in three words: a bit for each of ASCII, then flags."""
    return np.array([ascii_bits & (1 << 64) - 1, ascii_bits >> 64, NON_ASCII * has_all_others], np.uint64).view(
        np.int64
    )


class Codec:
    def __init__(self, edges: Edges) -> None:
        number = {name: i for i, name in enumerate(["", *(name for name in edges if name)])}
        self.edges = [{byte: (number[to], add) for byte, (to, add) in edges[name].items()} for name in number]
        verbatim = sum(1 << byte for byte in range(128) if self.edges[0].get(byte) == (0, byte))
        has_utf8 = all(edges.get(name, {}).items() >= row.items() for name, row in _non_ascii_edges().items())
        self._spans: dict[int, list[tuple[int, int]]] = {0: [(0, 0)]}
        spans = [self._spans_of(state) for state in range(len(number))]
        self.longest = self._longest_from(0)
        """The most bytes that one character takes."""
        self.tables = CodecTables(
            target=np.full((len(number), 256), -1, np.int32),
            amount=np.zeros((len(number), 256), np.int32),
            first_span=np.cumsum([0, *map(len, spans)], dtype=np.int32),
            spans=np.array([span for group in spans for span in group], np.int32),
            verbatim=character_kinds(verbatim, has_utf8),
            closes=(0, CLOSE) in self.edges[0].values(),
        )
        for state, row in enumerate(self.edges):
            for byte, (target, amount) in row.items():
                self.tables.target[state, byte], self.tables.amount[state, byte] = target, amount

    def candidates(self, partial: Partial) -> list[tuple[int, int]]:
        """The ranges of code points that an unfinished character can become."""
        state, total = partial
        return [(total + low, total + high) for low, high in self._spans[state]]

    def can_become(self, partial: Partial, code_point: int) -> bool:
        state, total = partial
        return any(low <= code_point - total <= high for low, high in self._spans[state])

    def complete(self, partial: Partial, code_point: int) -> bytes:
        """The bytes that turn an unfinished character into one of its candidates."""
        state, total = partial
        spelling = bytearray()
        while state:
            byte, state, total = next(
                (byte, target, total + amount)
                for byte, (target, amount) in self.edges[state].items()
                if self.can_become((target, total + amount), code_point)
            )
            spelling.append(byte)
        return bytes(spelling)

    def decode(self, partial: Partial, data: bytes) -> str:
        """The characters that well-formed `data` finishes."""
        state, total = partial
        characters = []
        for byte in data:
            state, amount = self.edges[state][byte]
            total += amount
            if not state:
                characters.append(chr(total))
                total = 0
        return "".join(characters)

    def _longest_from(self, state: int) -> int:
        targets = {target for target, _ in self.edges[state].values()} - {0}
        return 1 + max(map(self._longest_from, targets), default=0)

    def _spans_of(self, state: int) -> list[tuple[int, int]]:
        if state not in self._spans:
            self._spans[state] = _merged(
                (amount + low, amount + high)
                for target, amount in self.edges[state].values()
                for low, high in self._spans_of(target)
            )
        return self._spans[state]


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def utf8_edges() -> dict[str, dict[int, tuple[str, int]]]:
    """Strict UTF-8: no overlong forms, no surrogates, nothing past U+10FFFF."""
    edges = _non_ascii_edges()
    edges[""] = {byte: ("", byte) for byte in range(0x80)} | edges[""]
    return edges


def _non_ascii_edges() -> dict[str, dict[int, tuple[str, int]]]:
    def trailing(first: int, last: int, left: int) -> dict[int, tuple[str, int]]:
        return {byte: (f"{left} left" if left else "", (byte & 0x3F) << 6 * left) for byte in range(first, last + 1)}

    edges = {f"{left} left": trailing(0x80, 0xBF, left - 1) for left in (1, 2, 3)}
    edges[""] = {}
    narrowed = {0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}
    for lead in range(0xC2, 0xF5):
        left = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        name = f"after {lead:X}" if lead in narrowed else f"{left} left"
        edges[""][lead] = (name, (lead & 0x3F >> left) << 6 * left)
        if lead in narrowed:
            edges[name] = trailing(*narrowed[lead], left - 1)
    return edges


UTF8 = Codec(utf8_edges())

SEALED = Codec({**utf8_edges(), "": {**utf8_edges()[""], 0xFF: ("", CLOSE)}})
"""UTF-8 that only the byte 0xFF closes. Its scans list no other exits, of which free text has one at every node."""
