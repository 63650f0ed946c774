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
from constrain.engine.protocol import State, passing
from constrain.engine.states.leading_space import LeadingSpace
from tokenizer_index.caching import ViewTable
from tokenizer_index.trie import View, bit_flags, unpack

_END = 256
"""Stands among bytes for EOS."""

_MOST_CHOICES = 8  # With more next bytes than this, the model is writing freely.
_FEW_LISTED = 512  # Bytes of token ids that are read sooner than looked up.
_SMALLEST_SHARE = 0.03
_CONTEXT_BYTES = 24  # What a tokenizer needs to see of a word to split its start.
_SELDOM_WRITTEN = frozenset(b"\t\r\\")

_FIRST_BYTES: ViewTable[None, NDArray[np.int16]] = ViewTable()
_NEXT_BYTES: ViewTable[bytes, tuple[int, ...]] = ViewTable()


class Continuation(NamedTuple):
    text: bytes
    share: float
    """Its part of the probability, if each choice on the way is an even one."""


def forced_bytes(dfa: TokenDfa, state: State) -> bytes:
    """All the text that every valid continuation starts with, up to the first control token. Needs the lock."""
    state = state.start if type(state) is LeadingSpace else state  # That space is optional, and is not text.
    completion = dfa.completions.text(state).partition(bytes([OPEN_CONTROL]))[0]
    for at, forced in enumerate(completion):
        if not _allows_no_other(state, forced):
            return completion[:at]
        state = passing(state, bytes([forced]))[1]
    return completion


def _allows_no_other(state: State, byte: int) -> bool:
    """Whether the output can neither end here, nor go on with another byte than this."""
    return not state.accepting and not any(state.step(other) for other in range(256) if other != byte)


class Lookahead:
    """Looks a token or two ahead of the states of one compiled constraint."""

    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa, self._root, self._first_bytes = dfa, dfa.trie.root, _first_bytes(dfa)
        # Elsewhere a state inside a token may have no completion, or its mask may take a search.
        self._sees_inside_tokens = not (dfa.completions.may_fail or dfa.workspace.intersects)

    def is_open(self, state: State) -> bool:
        """Whether the model writes freely here, as in a string or a number."""
        return len(self._next_bytes(state)) > _MOST_CHOICES

    def forced_text(self, state: State) -> bytes:
        """The start of the text that every valid continuation begins with."""
        return self._dfa.locked(self._forced_text, state)

    def _forced_text(self, state: State) -> bytes:
        completion = self._completion(state)
        for at, forced in enumerate(completion):
            if at == 0 or self._sees_inside_tokens:
                is_forced = self._next_bytes(state) == (forced,)
            else:
                is_forced = _allows_no_other(state, forced)
            if not is_forced:
                return completion[:at]
            state = passing(state, bytes([forced]))[1]
        return completion

    def continuations(self, state: State) -> list[Continuation]:
        """Texts that differ within the reach of one token. At an open place, they are the ways to close it."""
        return self._dfa.locked(self._continuations, state)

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
            state = passing(state, bytes([byte]))[1]
        return completion

    def _completion(self, state: State) -> bytes:
        return self._dfa.completions.text(state)[:_CONTEXT_BYTES].partition(bytes([OPEN_CONTROL]))[0]

    def _next_bytes(self, state: State) -> tuple[int, ...]:
        """The first bytes of the allowed tokens. Reading them off the mask is far quicker than trying all 256."""
        dense, listed, _ = self._dfa.mask_of(state)
        if dense is self._dfa.trie.no_tokens and len(listed) < _FEW_LISTED:
            return tuple(sorted(set(self._first_bytes[unpack(listed)].tolist())))
        if (found := _NEXT_BYTES.get(self._root, key := dense.tobytes() + listed)) is None:
            tokens = np.flatnonzero(bit_flags(dense))
            counts = np.bincount(self._first_bytes[np.concatenate([tokens, unpack(listed)])])
            found = _NEXT_BYTES.put(self._root, key, tuple(np.flatnonzero(counts).tolist()))
            self._root.hold(len(key))
        return found


@lru_cache(maxsize=256)
def _marks(options: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(byte for byte in options if byte == _END or not bytes([byte]).isalnum())


def _first_bytes(dfa: TokenDfa) -> NDArray[np.int16]:
    root, vocabulary = dfa.trie.root, dfa.vocabulary
    if (table := _FIRST_BYTES.get(root, None)) is None:
        table = np.array([piece[0] if piece else OPEN_CONTROL for piece in vocabulary.tokens], np.int16)
        table[list(vocabulary.eos_ids)] = _END
        _FIRST_BYTES.put(root, None, table)
    return table
