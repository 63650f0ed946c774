"""One sequence's position in a compiled constraint."""

from __future__ import annotations

from collections.abc import Iterable
from operator import index
from typing import Any, NoReturn

import numpy as np

from constrain.engine.alphabet import OPEN_CONTROL
from constrain.engine.dfa import TokenDfa
from constrain.engine.protocol import LOCK, State, allows_no_other
from constrain.engine.states.leading_space import LeadingSpace
from constrain.guard import guarded
from tokenizer_index.kernels import Ints, fill_row

_INT32 = np.dtype(np.int32)


def checked_row(row: Any, words: int) -> Ints:
    """The row as an array that the kernel may write to: it checks no bounds itself."""
    if type(row) is not np.ndarray and hasattr(row, "numpy"):
        row = row.numpy()  # A torch tensor on the CPU shares its memory.
    if not isinstance(row, np.ndarray) or row.dtype != _INT32:
        raise TypeError(f"a bitmask row is an int32 array, not {getattr(row, 'dtype', type(row).__name__)}")
    if row.ndim != 1 or len(row) < words or not row.flags.writeable:
        raise ValueError(f"a bitmask row is writeable, 1-D and at least {words} long; this has shape {row.shape}")
    return row


class Matcher:
    """A pointer to an immutable state, and the states before it. It belongs to one thread.

    Evaluation is lazy, so any call may raise `LimitError`. The matcher is then unchanged.
    """

    __slots__ = ("_dfa", "_history", "_moves", "_state", "_words")

    def __init__(self, dfa: TokenDfa) -> None:
        self._dfa, self._moves, self._state = dfa, dfa.moves, dfa.start
        self._words = dfa.vocabulary.bitmask_words
        self._history = [self._state]

    def __copy__(self) -> Matcher:
        return self.fork()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Matcher cannot be pickled: pickle its compiled constraint, and take its tokens again")

    def fill_bitmask(self, row: Ints) -> None:
        """Set bit `t % 32` of word `t // 32` for each allowed token t, and clear all other bits."""
        if type(row) is not np.ndarray or row.dtype is not _INT32 or row.shape != (self._words,):
            row = checked_row(row, self._words)
        base, listed = self._state.recipe or self._dfa.recipe(self._state)
        if row.flags.writeable:
            fill_row(row, base, listed)
        else:
            checked_row(row, self._words)

    def advance(self, token: int) -> bool:
        """Take a token. False, and no change, if it is not allowed."""
        state = self._moves.get((self._state, token)) or self._dfa.advance(self._state, index(token))
        if state is None:
            return False
        self._state = state
        self._history.append(state)
        return True

    def is_accepting(self) -> bool:
        """Whether the output may end here."""
        return self._dfa.accepts(self._state)

    def is_finished(self) -> bool:
        """Whether EOS has been taken. From then on, only EOS is allowed."""
        return self._state is self._dfa.finished

    def rollback(self, n: int = 1) -> None:
        """Take back the last `n` tokens."""
        if not 0 <= n < len(self._history):
            raise ValueError(f"cannot roll back {n} tokens: the matcher has taken {len(self._history) - 1}")
        del self._history[len(self._history) - n :]
        self._state = self._history[-1]

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history."""
        twin = Matcher(self._dfa)
        twin._state, twin._history = self._state, self._history.copy()
        return twin

    def forced_bytes(self) -> bytes:
        """The text that every valid continuation starts with, up to the first control token."""
        with LOCK:
            return guarded(self._dfa.limits, self._forced_bytes, self._state)

    def _forced_bytes(self, state: State) -> bytes:
        state = state.start if type(state) is LeadingSpace else state  # That space is optional, and is not text.
        completion = self._dfa.completion_text(state).partition(bytes([OPEN_CONTROL]))[0]
        for at, forced in enumerate(completion):
            if not allows_no_other(state, forced):
                return completion[:at]
            state = state.passing(bytes([forced]))[1]
        return completion

    def completion_tokens(self) -> list[int]:
        """The tokens of a short valid completion, without EOS."""
        return list(self._dfa.known_completion(self._state))

    def completion(self) -> bytes:
        """The bytes that `completion_tokens` adds to the text. A control token adds its name."""
        tokens = self.completion_tokens()
        return self._dfa.text(tokens) if len(self._history) == 1 else self._dfa.alphabet.text(tokens)


def fill_bitmasks(matchers: Iterable[Matcher], rows: Any) -> None:
    """Fill one row of a 2-D int32 array for each matcher."""
    matchers = list(matchers)
    if getattr(rows, "ndim", 2) != 2 or len(rows) != len(matchers):
        raise ValueError(f"{len(matchers)} matchers need a 2-D bitmask with as many rows, not shape {np.shape(rows)}")
    rows = rows.numpy() if hasattr(rows, "numpy") else rows
    for matcher, row in zip(matchers, rows, strict=True):
        matcher.fill_bitmask(row)
