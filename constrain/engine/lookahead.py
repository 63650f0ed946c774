"""The text that a constraint dictates next, and the few ways in which it can go on.

Invariant: `forced_text` is exact. `continuations` are guesses, which ignore the budget: try their tokens.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from constrain.engine.alphabet import OPEN_CONTROL
from constrain.engine.dfa import TokenDfa
from constrain.engine.progress import Progress
from constrain.engine.protocol import LOCK, State, allows_no_other
from constrain.guard import guarded
from tokenizer_index.trie import View, bit_flags, unpack

_END = 256
"""Stands among bytes for EOS."""

_MOST_CHOICES = 8  # With more next bytes than this, the model is writing freely.
_FEW_LISTED = 512  # Bytes of token ids that are read sooner than looked up.
_SMALLEST_SHARE = 0.03
_CONTEXT_BYTES = 24  # What a tokenizer needs to see of a word to split its start.
_SELDOM_WRITTEN = frozenset(b"\t\r\\")


class Continuation(NamedTuple):
    text: bytes
    share: float
    """Its part of the probability, if each choice on the way is an even one."""


def state_of(progress: Progress) -> State:
    """Positions with the same state have the same lookahead."""
    return progress._state


class Lookahead:
    """Looks ahead of the positions of one compiled constraint."""

    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa, self._root = dfa, dfa.trie.root
        # Elsewhere a state inside a token may have no completion, or its mask may take a search.
        self._sees_inside_tokens = not (dfa.checks_completions or dfa.workspace.intersects)
        with LOCK:
            self._first_bytes = _first_bytes(dfa)

    def is_open(self, progress: Progress) -> bool:
        """Whether the model writes freely here, as in a string or a number."""
        with LOCK:
            return len(self._next_bytes(progress._state)) > _MOST_CHOICES

    def forced_text(self, progress: Progress) -> bytes:
        """The start of the text that every valid continuation begins with."""
        with LOCK:
            return guarded(self._dfa.limits, self._forced_text, progress._state)

    def _forced_text(self, state: State) -> bytes:
        completion = self._completion(state)
        for at, forced in enumerate(completion):
            if at == 0 or self._sees_inside_tokens:
                is_forced = self._next_bytes(state) == (forced,)
            else:
                is_forced = allows_no_other(state, forced)
            if not is_forced:
                return completion[:at]
            state = state.passing(bytes([forced]))[1]
        return completion

    def continuations(self, progress: Progress) -> list[Continuation]:
        """Texts that differ within the reach of one token. At an open place, they are the ways to close it."""
        with LOCK:
            return guarded(self._dfa.limits, self._continuations, progress._state)

    def _continuations(self, start: State) -> list[Continuation]:
        found: list[Continuation] = []
        waiting: list[tuple[bytes, State, View, float]] = [(b"", start, self._root, 1.0)]
        while waiting:
            text, state, view, share = waiting.pop()
            choices = self._choices(state, may_close=not text)
            if text and (not choices or _END in choices):
                found.append(Continuation(text, share / max(1, len(choices))))
            for byte in choices:
                if byte == _END or (after := state.step(byte)) is None:
                    continue
                longer, below, part = text + bytes([byte]), view.child(byte), share / len(choices)
                if not self._sees_inside_tokens:
                    is_own = self._completion(state)[:1] == longer
                    found.append(Continuation(self._until_open(state) if is_own else longer, part))
                elif below is None or part < _SMALLEST_SHARE:
                    found.append(Continuation(longer + self._completion(after), part))
                else:
                    waiting.append((longer, after, below, part))
        return found

    def _choices(self, state: State, *, may_close: bool) -> list[int]:
        """The next bytes that are worth a guess."""
        options = self._next_bytes(state)
        if len(options) > _MOST_CHOICES:
            if not may_close:
                return []
            options = _marks(options)
            if len(options) > _MOST_CHOICES:
                options = _marks(tuple(self._completion(state)[:1]))
        if len(options) > 1:
            options = tuple(byte for byte in options if byte not in _SELDOM_WRITTEN)
        return [byte for byte in options if byte != OPEN_CONTROL]

    def _until_open(self, state: State) -> bytes:
        """The state's own completion, up to where a letter or a digit could be written instead."""
        completion = self._completion(state)
        for at, byte in enumerate(completion):
            if at and any(state.step(other) for other in b"e12" if other != byte):
                return completion[:at]
            state = state.passing(bytes([byte]))[1]
        return completion

    def _completion(self, state: State) -> bytes:
        return self._dfa.completion_text(state)[:_CONTEXT_BYTES].partition(bytes([OPEN_CONTROL]))[0]

    def _next_bytes(self, state: State) -> tuple[int, ...]:
        """The first bytes of the allowed tokens. Reading them off the mask is far quicker than trying all 256."""
        dense, listed = state.recipe or self._dfa.recipe(state)
        if dense is self._dfa.trie.no_tokens and len(listed) < _FEW_LISTED:
            return tuple(sorted(set(self._first_bytes[unpack(listed)].tolist())))
        key = ("first bytes", dense.tobytes(), listed)
        found: tuple[int, ...] | None = self._root.memo.get(key)
        if found is None:
            tokens = np.flatnonzero(bit_flags(dense))
            counts = np.bincount(self._first_bytes[np.concatenate([tokens, unpack(listed)])])
            found = self._root.remember(key, tuple(np.flatnonzero(counts).tolist()), dense.nbytes + len(listed))
        return found


@lru_cache(maxsize=256)
def _marks(options: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(byte for byte in options if byte == _END or not bytes([byte]).isalnum())


def _first_bytes(dfa: TokenDfa) -> NDArray[np.int16]:
    root, vocabulary = dfa.trie.root, dfa.vocabulary
    table: NDArray[np.int16] | None = root.memo.get("first bytes")
    if table is None:
        table = np.array([piece[0] if piece else OPEN_CONTROL for piece in vocabulary.tokens], np.int16)
        table[list(vocabulary.eos_ids)] = _END
        root.remember("first bytes", table, table.nbytes)
    return table
