"""One sequence's position in a compiled constraint, and the tokens that it has left.

Invariant: under a budget, the matcher always has a completion that fits. It is the state's own, or else one that it
keeps. So a mask is never empty, and its tokens can be followed to a valid end.
"""

from __future__ import annotations

from collections.abc import Iterable
from operator import index
from typing import Any, Literal, NoReturn

import numpy as np

from constrain.engine.completion import Completion
from constrain.engine.dfa import FINISHED, NUMBER_BITS, Mask, TokenDfa
from constrain.engine.lookahead import forced_bytes
from constrain.engine.protocol import UNKNOWN, State
from constrain.errors import BudgetError, LimitError
from tokenizer_index.kernels import Ints, fill_row, fill_rows
from tokenizer_index.trie import pack

_INT32 = np.dtype(np.int32)
_SKIPPED_ROW: Mask = np.zeros(0, np.int32), b"", b""

Position = tuple[int, State, int | None, Completion | None]
"""A state's number, the state, the tokens that remain, and the completion that is kept."""

_FIELDS = 4  # Of each place in a matcher's history. One flat list gives the cycle collector nothing new to track.


def checked_row(row: Any, words: int) -> Ints:
    """The row as an array that the kernel may write to: it checks no bounds itself."""
    if type(row) is not np.ndarray and hasattr(row, "numpy"):
        row = row.numpy()  # A torch tensor on the CPU shares its memory.
    if not isinstance(row, np.ndarray) or row.dtype != _INT32:
        raise TypeError(f"a bitmask row is an int32 array, not {getattr(row, 'dtype', type(row).__name__)}")
    if row.ndim != 1 or len(row) < words or not row.flags.writeable:
        raise ValueError(f"a bitmask row is writeable, 1-D and at least {words} long; this has shape {row.shape}")
    return np.asarray(row)


def checked_budget(dfa: TokenDfa, max_tokens: int | None) -> int | None:
    if max_tokens is None:
        return None
    if isinstance(max_tokens, bool) or not hasattr(max_tokens, "__index__"):
        raise TypeError(f"max_tokens: {max_tokens!r:.60} is not an integer. Pass a number of tokens, or None.")
    if (needed := len(dfa.known_completion(dfa.start))) > max_tokens:
        problem = f"the shortest known valid output takes {needed} tokens, and only {max_tokens} are allowed"
        raise BudgetError("max_tokens", problem, f"Allow at least {needed}", needed)
    return index(max_tokens)


class Matcher:
    """Made by `CompiledConstraint.matcher`. It belongs to one thread.

    Evaluation is lazy, so any call may raise `LimitError`. The matcher is then unchanged.
    """

    __slots__ = ("_at", "_dfa", "_history")

    def __init__(self, dfa: TokenDfa, at: Position) -> None:
        self._dfa, self._at = dfa, at
        self._history: list[Any] = []

    def __copy__(self) -> Matcher:
        return self.fork()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Matcher cannot be pickled: pickle its compiled constraint, and take its tokens again")

    def fill_bitmask(self, row: Ints) -> None:
        """Set bit `t % 32` of word `t // 32` for each allowed token t, and clear all other bits."""
        dfa, (number, state, remaining, _) = self._dfa, self._at
        base, listed, _ = dfa.masks.get(number) or dfa.mask(number, state, remaining)
        try:
            is_filled = fill_row(row, base, listed)
        except TypeError:  # The kernel tells a row's type quicker than Python can.
            is_filled = False
        if not is_filled:
            row = checked_row(row, len(base))
            self.fill_bitmask(usual := row if row.flags.carray else np.empty(len(row), np.int32))
            if usual is not row:
                row[:] = usual
        elif remaining is not None and dfa.bounds.get(number, UNKNOWN) >= remaining:
            self._clear_what_does_not_fit(row, remaining)

    def _clear_what_does_not_fit(self, row: Ints, remaining: int) -> None:
        dfa, (number, state, _, _) = self._dfa, self._at
        trie = dfa.trie
        if remaining == 0:
            fill_row(row, trie.no_tokens, pack(dfa.vocabulary.eos_ids))
        elif (prices := dfa.prices(number, state, remaining - 1)) is not None:
            too_long = [(tokens, dense) for length, tokens, dense in prices.dear if length >= remaining]
            way_out = pack(self._completion()[:1]) if too_long or dfa.completions.may_fail else b""
            words = row[: len(trie.no_tokens)]
            words &= ~trie.bitmask(b"".join([tokens for tokens, _ in too_long]))
            for _, dense in too_long:
                words[: len(dense)] &= ~dense
            fill_row(row, row, way_out)

    def advance(self, token: int) -> bool:
        """Take a token. False, and no change, if it is not allowed, or no completion is known to fit after it."""
        dfa, token = self._dfa, index(token)
        number, state, remaining, kept = at = self._at
        if (loop := dfa.loops.get(number)) and 0 <= token < len(loop) and loop[token]:
            to, after = number, state
        elif known := dfa.states.get(to := dfa.transitions.get(token << NUMBER_BITS | number, -1)):
            after = known
        elif found := dfa.advance(number, state, token) or self._along_completion(token):
            to, after = found
        else:
            return False
        if remaining is None or to == FINISHED:
            kept = None
        elif kept is None and dfa.bounds.get(number, UNKNOWN) < remaining:
            remaining -= 1
        elif remaining > 0 and (fitting := self._completion_after(token, after, remaining - 1)) is not False:
            remaining, kept = remaining - 1, fitting
        else:
            return False
        self._history += at
        self._at = to, after, remaining, kept
        return True

    def _along_completion(self, token: int) -> tuple[int, State] | None:
        """A mask that rests on a bounded search need not find the kept completion again."""
        dfa, (_, state, _, kept) = self._dfa, self._at
        if not kept or kept[0] != token or (after := dfa.locked(dfa.reader.read, state, token)) is None:
            return None
        return dfa.locked(dfa.number, after), after

    def _completion_after(self, token: int, after: State, room: int) -> Completion | Literal[False] | None:
        """The completion to keep after a token. None if the next state's own fits, and False if none is known to."""
        dfa, (number, state, _, kept) = self._dfa, self._at
        if kept and kept[0] == token:
            return kept[1:]
        try:
            if (own := dfa.completion(after)) is not None and len(own) <= room:
                return None
        except LimitError:
            if self._completion()[:1] != (token,):
                raise
        # This state's own completion need not be the token and then the next state's own.
        if (held := self._completion())[:1] == (token,):
            return held[1:]
        prices = dfa.prices(number, state, room)
        if prices is None or (shared := prices.shared_by(token)) is None or len(shared) > room:
            return False
        return dfa.locked(dfa.reader.ends, after, shared) and shared

    def _completion(self) -> Completion:
        _, state, _, kept = self._at
        return self._dfa.known_completion(state) if kept is None else kept

    def is_accepting(self) -> bool:
        """Whether the output may end here."""
        return self._dfa.accepts(*self._at[:2])

    def is_finished(self) -> bool:
        """Whether EOS has been taken. From then on, only EOS is allowed."""
        return self._at[0] == FINISHED

    def rollback(self, n: int = 1) -> None:
        """Take back the last `n` tokens, and give them back to the budget."""
        history, taken = self._history, len(self._history) // _FIELDS
        if not 0 <= index(n) <= taken:
            raise ValueError(f"cannot roll back {n} tokens: the matcher has taken {taken}")
        if n:
            start = len(history) - n * _FIELDS
            self._at = tuple(history[start : start + _FIELDS])
            del history[start:]

    def fork(self) -> Matcher:
        """An independent matcher at the same place, with the same history and budget."""
        twin = Matcher(self._dfa, self._at)
        twin._history = self._history.copy()
        return twin

    def forced_bytes(self) -> bytes:
        """The text that every valid continuation starts with, up to the first control token."""
        return self._dfa.locked(forced_bytes, self._dfa, self._at[1])

    def completion_tokens(self) -> list[int]:
        """The tokens of a short valid ending, without EOS. They fit the budget, and `advance` takes them."""
        number, state, remaining, _ = self._at
        completion = self._completion()
        if remaining is not None:
            self._at = number, state, remaining, completion
        return list(completion)

    def completion(self) -> bytes:
        """The bytes that `completion_tokens` adds to the text. A control token adds its name."""
        tokens = self.completion_tokens()
        return self._dfa.alphabet.text(tokens) if self._history else self._dfa.text(tokens)


def fill_bitmasks(matchers: Iterable[Matcher], rows: Any) -> None:
    """Fill one row of a 2-D int32 array for each matcher.

    One kernel call, without the GIL, fills all the rows but those that are near their budget.
    """
    matchers = list(matchers)
    if getattr(rows, "ndim", 2) != 2 or len(rows) != len(matchers):
        raise ValueError(f"{len(matchers)} matchers need a 2-D bitmask with as many rows, not shape {np.shape(rows)}")
    rows = rows.numpy() if hasattr(rows, "numpy") else rows
    masks: list[Mask] = []
    unfinished: list[int] = []
    for matcher in matchers:
        if type(matcher) is Matcher:  # Or else it is a caller's own wrapper.
            dfa, (number, state, remaining, _) = matcher._dfa, matcher._at
            mask = dfa.masks.get(number) or dfa.mask(number, state, remaining)
            if remaining is None or dfa.bounds.get(number, UNKNOWN) < remaining:
                masks.append(mask)
                continue
        unfinished.append(len(masks))
        masks.append(_SKIPPED_ROW)
    try:
        is_filled = fill_rows(rows, masks)
    except TypeError:  # Each row is then converted, or refused with a reason.
        is_filled = False
    for at in unfinished if is_filled else range(len(matchers)):
        matchers[at].fill_bitmask(rows[at])
